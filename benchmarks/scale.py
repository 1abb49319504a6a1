"""How time and memory grow with the number of nodes and with the weights, through the CLI and the API."""

import tempfile
import time
from pathlib import Path

import numpy as np

import doctor
from benchmarks.measuring import CLI, measure, median_seconds
from doctor_fixers.onnx.build import op
from doctor_fixers.onnx.graph import Graph, Value
from doctor_fixers.onnx.save import save
from fixtures.onnx_models import chain

WIDTH = 2500


def save_heavy(path: Path, megabytes: int) -> None:
    """Dense layers of 25 MB each, at an opset that ONNX Runtime 1.16 refuses."""
    rng = np.random.default_rng(0)
    x = value = Value(np.float32, (1, WIDTH), "x")
    for _ in range(megabytes // 25):
        value = op.Sin(value @ (rng.standard_normal((WIDTH, WIDTH), np.float32) / 40))
    save(Graph([x], [value], ["y"]), path, 22)


def report(label: str, path: Path, target: str) -> None:
    static = median_seconds([CLI, "check", "--static", path], 3)
    seconds, peak, status = measure([CLI, "fix", path, "-t", target, "--out-dir", path.parent / "out"])
    start = time.perf_counter()
    result = doctor.fix(path, [target], out_dir=path.parent / "out")
    through_api = time.perf_counter() - start
    outcome = f"{result.targets[0].status}, exit {status}"
    print(
        f"{label:13} static {static:.2f} s; fix for {target}: CLI {seconds:.1f} s, {peak:.0f} MB;",
        f"API {through_api:.1f} s; {outcome}",
        flush=True,
    )


def main() -> None:
    print(f"--help {median_seconds([CLI, '--help']):.2f} s")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        for count in (5_000, 15_000, 50_000):
            path.write_bytes(chain(count).SerializeToString())
            report(f"{count} nodes", path, "litert")
        for megabytes in (100, 300, 1000):
            save_heavy(path, megabytes)
            report(f"{megabytes} MB", path, "ort@1.16")


if __name__ == "__main__":
    main()
