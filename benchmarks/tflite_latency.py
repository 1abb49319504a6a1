"""Our TFLite file beside onnx2tf's: python -m benchmarks.tflite_latency ONNX2TF MODEL.onnx[=1x3x224x224] ..."""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter

import doctor
from doctor.hints import parse_input

ROUNDS, LOADS = 100, 12


def milliseconds(paths: list[Path]) -> list[float]:
    """Medians, with the models taking turns so that both meet the same noise."""
    interpreters = [Interpreter(model_path=str(path), num_threads=1) for path in paths]
    times: list[list[float]] = [[] for _ in paths]
    for interpreter in interpreters:
        interpreter.allocate_tensors()
    for _ in range(ROUNDS):
        for interpreter, own in zip(interpreters, times, strict=True):
            for tensor in interpreter.get_input_details():
                interpreter.set_tensor(tensor["index"], np.full(tensor["shape"], 0.5, tensor["dtype"]))
            start = time.perf_counter()
            interpreter.invoke()
            own.append(time.perf_counter() - start)
    return [statistics.median(own) * 1000 for own in times]


def main(onnx2tf: str, models: list[str]) -> None:
    for name, shape in map(parse_input, models):
        with tempfile.TemporaryDirectory() as folder:
            [port] = doctor.inspect(name).inputs
            sizes = shape or tuple(size or 1 for size in port.shape or ())
            ours = doctor.fix(name, ["litert"], out_dir=folder, inputs={port.name: sizes}).targets[0].model
            # onnx2tf rewrites its input, so it gets a copy.
            command = [
                onnx2tf,
                "-i",
                shutil.copyfile(name, Path(folder, "copy.onnx")),
                "-o",
                folder,
                "-n",
                "-ois",
                f"{port.name}:{','.join(map(str, sizes))}",
            ]
            path = f"{Path(onnx2tf).parent}{os.pathsep}{os.environ['PATH']}"
            subprocess.run(command, capture_output=True, check=True, cwd=folder, env=os.environ | {"PATH": path})
            # Where a load happens to put its buffers moves the time by more than the calls differ among themselves.
            pair, turns = [ours, Path(folder, "copy_float32.tflite")], [1, -1] * (LOADS // 2)
            loads = np.array([milliseconds(pair[::turn])[::turn] for turn in turns])
            (own, theirs), ratios = np.median(loads, axis=0), loads[:, 0] / loads[:, 1]
            spread = f"{np.median(ratios):.3f} ({ratios.min():.3f} to {ratios.max():.3f})"
            print(f"{Path(name).name:44} ours {own:.3f} ms, onnx2tf {theirs:.3f} ms, ratio {spread}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2:])
