"""Quantised models on real data, beside each maker's defaults: python -m benchmarks.quantization FOLDER [MODEL...]

FOLDER holds what docs/figures.md lists: the models, MiniLM's tokenizer.json, and `pictures/` with photographs. The
sentences are from the licence of this project. It needs `tokenizers<1`.
"""

import re
import runpy
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
from PIL import Image, ImageOps

import doctor
from doctor.runtimes.environments import environment

Samples = dict[str, np.ndarray]
Outputs = list[np.ndarray]
_GIVEN, _TOKENS = 90, 32
_MEAN, _STD = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])


def pictures(name: str, size: tuple[int, int], scale: Callable[[np.ndarray], Any], count: int, folder: Path) -> Samples:
    paths = np.random.default_rng(0).permutation(np.array(sorted((folder / "pictures").glob("*.JPEG"))))[:count]
    pixels = np.float32([np.asarray(ImageOps.fit(Image.open(path).convert("RGB"), size)) for path in paths])
    return {name: np.ascontiguousarray(scale(pixels).transpose(0, 3, 1, 2))}


def sentences(folder: Path) -> Samples:
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))

    text = " ".join((Path(__file__).parent.parent / name).read_text() for name in ("LICENSE", "docs/rules.md"))
    chosen = [each for each in re.split(r"\.\s", text) if len(each.split()) > 4][:300]
    rows = [tokenizer.encode(sentence).ids[:_TOKENS] for sentence in chosen]
    ids = np.int64([[*row, *[0] * (_TOKENS - len(row))] for row in rows])
    return {"input_ids": ids, "attention_mask": np.int64(ids > 0), "token_type_ids": ids * 0}


def top1_agreement(got: Outputs, want: Outputs, _: Samples) -> float:
    return float(np.mean([a.argmax() == b.argmax() for a, b in zip(got, want, strict=True)]))


def detections_kept(scores: Callable[[np.ndarray], np.ndarray], got: Outputs, want: Outputs, _: Samples) -> float:
    """Of the (anchor, class) pairs that score 0.5 or more in float, those that still pass a threshold of 0.3."""
    ours, theirs = (np.concatenate([scores(rows[0]) for rows in side]) for side in (got, want))
    return float(np.mean(ours[theirs >= 0.5] >= 0.3))


def least_cosine(got: Outputs, want: Outputs, samples: Samples) -> float:
    """A sentence's embedding is the mean over its tokens."""
    ours, theirs = ((np.concatenate(side) * samples["attention_mask"][..., None]).sum(axis=1) for side in (got, want))
    return float(np.min((ours * theirs).sum(axis=1) / np.linalg.norm(ours, axis=1) / np.linalg.norm(theirs, axis=1)))


@dataclass(frozen=True)
class Task:
    mode: str
    samples: Callable[[Path], Samples]
    score: Callable[[Outputs, Outputs, Samples], float]


TASKS = {
    "minilm": Task("dynamic", sentences, least_cosine),
    "resnet18": Task(
        "int8", partial(pictures, "x", (224, 224), lambda x: (x / 255 - _MEAN) / _STD, 590), top1_agreement
    ),
    "yolox_nano": Task(
        "int8",
        partial(pictures, "images", (416, 416), lambda x: x[..., ::-1], 290),
        partial(detections_kept, lambda rows: rows[:, 4:5] * rows[:, 5:]),
    ),
    "ultraface": Task(
        "int8",
        partial(pictures, "input", (320, 240), lambda x: (x - 127) / 128, 1000),
        partial(detections_kept, lambda rows: rows[:, 1]),
    ),
}


def rows_of(samples: Samples) -> list[Samples]:
    return [{name: rows[n : n + 1] for name, rows in samples.items()} for n in range(min(map(len, samples.values())))]


def predictions(folder: Path, samples: Samples) -> tuple[Outputs, float]:
    """The first output for each sample, and the seconds of the quickest call."""
    predict, outputs, seconds = runpy.run_path(str(folder / "run.py"))["predict"], [], []
    for feed in rows_of(samples):
        start = time.perf_counter()
        outputs.append(next(iter(predict(feed).values())).copy())
        seconds.append(time.perf_counter() - start)
    return outputs, min(seconds)


_LITERT_DEFAULTS = """
import sys, numpy
from ai_edge_quantizer import quantizer, recipe
path, samples, mode = sys.argv[1:]
job = quantizer.Quantizer(path, recipe.static_wi8_ai8() if mode == "int8" else recipe.dynamic_wi8_afp32())
for edge in ("INPUT", "OUTPUT"):
    job.update_quantization_recipe(".*", edge, algorithm_key="no_quantize")
feeds = [dict(zip(file, rows)) for file in [numpy.load(samples)] for rows in zip(*file.values())]
content = bytes(job.quantize(job.calibrate({"serving_default": feeds}) if mode == "int8" else None).quantized_model)
open(path, "wb").write(content)
"""


def with_defaults(fixed: Any, mode: str, calibration: Samples) -> None:
    """Replace the float model with what the maker's quantiser gives when nothing is tuned."""

    def fed(port: dict[str, Any], array: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(array.transpose(port.get("transpose") or range(array.ndim)))

    ports = fixed.manifest["inputs"]
    feeds = [{port["name"]: fed(port, row[port["source"]]) for port in ports} for row in rows_of(calibration)]
    if fixed.target == "ort":
        from onnxruntime.quantization import quantize_dynamic, quantize_static

        reader = SimpleNamespace(get_next=partial(next, iter(feeds), None))
        (quantize_dynamic if mode == "dynamic" else partial(quantize_static, calibration_data_reader=reader))(
            fixed.model, fixed.model
        )
        return
    np.savez(samples := fixed.folder / "samples.npz", **{name: [feed[name] for feed in feeds] for name in feeds[0]})
    python = environment("litert-quantizer", ["ai-edge-quantizer==0.10.*", "numpy<2.6"], print)
    subprocess.run([python, "-c", _LITERT_DEFAULTS, fixed.model, samples, mode], check=True, capture_output=True)


def rows(model: Path, task: Task, folder: Path) -> Iterator[str]:
    samples = task.samples(model.parent)
    given, unseen = ({name: rows[part] for name, rows in samples.items()} for part in np.s_[:_GIVEN, _GIVEN:])
    for target in ("ort", "litert"):
        floating = doctor.fix(model, [target], out_dir=folder / "float", data=rows_of(given)[0])[target]
        (want, seconds), size = predictions(floating.folder, unseen), floating.model.stat().st_size
        ours = doctor.quantize(model, task.mode, [target], out_dir=folder / "ours", data=given)[target]
        with_defaults(floating, task.mode, {name: rows[::3] for name, rows in given.items()})
        for label, result in (("ours", ours), ("its defaults", floating)):
            if not result.model:
                yield f"{target:7}{label:13} failed: {result.manifest['failure']['reason']}"
                continue
            got, own_seconds = predictions(result.folder, unseen)
            share, score = result.model.stat().st_size / size, task.score(got, want, unseen)
            yield f"{target:7}{label:13}{score:7.1%}; size {share:.0%}, time {own_seconds / seconds:.0%}"
        yield from (f"       {step['summary']}" for step in ours.manifest.get("steps", ())[-1:])


def main(folder: Path, names: list[str]) -> None:
    for name in names or TASKS:
        with tempfile.TemporaryDirectory() as scratch:
            print(name, flush=True)
            for row in rows(folder / f"{name}.onnx", TASKS[name], Path(scratch)):
                print(" ", row, flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
