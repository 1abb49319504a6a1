"""A Keras model the size of BERT-base to ONNX and to the zip form, and a model above 2 GB through `fix`."""

import tempfile
from pathlib import Path

from benchmarks.measuring import CLI, measure
from benchmarks.scale import save_heavy
from fixtures.keras_models import encoder


def report(label: str, *arguments: object) -> None:
    seconds, peak, status = measure([CLI, *arguments])
    print(f"{label}: {seconds:.0f} s, {peak / 1000:.1f} GB, exit {status}", flush=True)


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        encoder(layers=12, width=768, length=512, vocabulary=30_522).save(bert := folder / "bert.keras")
        for suffix in ("onnx", "zip"):
            report(
                f"{bert.stat().st_size / 1e6:.0f} MB encoder to .{suffix}",
                "convert",
                bert,
                "--to",
                "onnx",
                "-o",
                folder / f"bert.{suffix}",
            )
        report("the archive beside the Keras model", "compare", bert, folder / "bert.zip")
        save_heavy(heavy := folder / "heavy.onnx", 2400)
        report("2.4 GB model for ort@1.16", "fix", heavy, "-t", "ort@1.16", "--out-dir", folder / "out")


if __name__ == "__main__":
    main()
