"""OpenCV's DNN module."""

from pathlib import Path

from doctor.runtimes.base import NUMPY_1, NUMPY_2, WORKERS, Runtime
from doctor.targets import Target, Version

_HERE = Path(__file__).parent


class OpenCv(Runtime):
    name = "opencv"
    title = "OpenCV"
    backend = "doctor_fixers.backends.opencv:OpenCvBackend"
    written_format = "onnx"
    worker = WORKERS / "run_opencv.py"
    snippets = {"run.py": _HERE / "run.py.jinja", "run.cpp": _HERE / "run.cpp.jinja"}
    distributions = (
        "opencv-python-headless",
        "opencv-python",
        "opencv-contrib-python-headless",
        "opencv-contrib-python",
    )
    releases = ("4.1.1", "4.6", "4.10", "4.14", "5.1")
    signature = r"OpenCV\((?P<release>\d{1,2}\.\d{1,2})|cv2\.error"
    is_default = True
    times_nodes = True
    imports_channels_first = True
    changes_output_types = True

    def formats(self, version: Version) -> tuple[str, ...]:
        readers = {"onnx": True, "graphdef": version < (5,), "tflite": version >= (4, 8)}
        readers |= dict.fromkeys(("caffe", "darknet"), version < (5,))
        return tuple(name for name, is_present in readers.items() if is_present)

    def is_float_only(self, version: Version) -> bool:
        return version < (5,)

    def requirements(self, target: Target) -> list[str]:
        return [f"opencv-python-headless=={target.release}.*", NUMPY_1 if target.version < (4, 10) else NUMPY_2]
