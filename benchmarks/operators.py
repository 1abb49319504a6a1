"""Takes each Keras layer, each `keras.ops` function and each of TensorFlow's inference operators through `fix`.

    python -m benchmarks.operators [--target T]... [GLOB]...

The names are `layers/Dense`, `ops/tanh` and `tensorflow/FloorMod`. It prints each one that is not `fixed`, and totals.
"""

import argparse
import fnmatch
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import keras

from doctor.api import open_model
from doctor.jobs.deliver import deliver_each
from doctor.jobs.repair import repair
from doctor.runtimes.session import Session
from doctor.targets import parse_targets
from fixtures import keras_operators, tensorflow_operators


def _save_keras(use: keras_operators.Use, folder: Path) -> Path:
    keras.utils.set_random_seed(0)
    x = keras.Input(use[0], batch_size=1, name="x")
    keras.Model(x, use[1](x)).save(folder / "model.keras")
    return folder / "model.keras"


def _save_graph(name: str, folder: Path) -> Path:
    graph = tensorflow_operators.graph_of({name: tensorflow_operators.OPERATORS[name]})
    (folder / "model.pb").write_bytes(graph.SerializeToString())
    return folder / "model.pb"


def cases() -> Iterator[tuple[str, Callable[[Path], Path], list[str]]]:
    """Each name, what saves its model, and its outputs."""
    for name, use in keras_operators.layers():
        yield f"layers/{name}", partial(_save_keras, use), []
    for name, use in keras_operators.functions():
        yield f"ops/{name}", partial(_save_keras, use), []
    for name in tensorflow_operators.OPERATORS:
        yield f"tensorflow/{name}", partial(_save_graph, name), [f"out/{name}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", action="append")
    parser.add_argument("globs", nargs="*", default=["*"])
    options = parser.parse_args()
    targets, totals = parse_targets(options.target or ["ort"], None), Counter[tuple[str, str, str]]()
    with Session() as session:
        for name, save, outputs in cases():
            if not any(fnmatch.fnmatch(name, glob) for glob in options.globs):
                continue
            family = name.partition("/")[0]
            try:
                path = save(session.folder())
            except Exception:  # It takes no tensor, or needs arguments that the fixtures cannot make up.
                totals[family, "-", "not tried"] += 1
                print(f"not tried: {name}", flush=True)
                continue
            source, hints = open_model(path, {"outputs": outputs}, session)
            for result in deliver_each(source, hints, targets, session.folder(), session, repair):
                totals[family, result.target, result.status] += 1
                manifest = result.manifest
                if not result.ok:
                    why = manifest["failure"]["reason"] if "failure" in manifest else manifest["verification"]["doubt"]
                    print(f"{result.status}: {name} {result.target}: {why[:200]}", flush=True)
    for key, count in sorted(totals.items()):
        print(*key, count, sep="\t")


if __name__ == "__main__":
    main()
