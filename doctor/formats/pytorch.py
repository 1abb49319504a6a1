"""Names a PyTorch file, and the line that exports it. Such a file can hold code, so it is never unpickled."""

import zipfile
from pathlib import Path, PurePosixPath

from doctor.errors import UnreadableModel

RULE = "FILE015"
SUFFIXES = (".pt", ".pt2", ".pth", ".ptl", ".torchscript")
_PICKLE_STARTS = tuple(bytes([0x80, protocol]) for protocol in range(2, 6))
_CHECKPOINT = (
    "a PyTorch checkpoint or another pickle, which needs its model's code",
    "model.load_state_dict(torch.load({}, weights_only=True)); "
    "torch.onnx.export(model.eval(), (example_input,), 'model.onnx')",
)
_SCRIPT = (
    "a PyTorch TorchScript file",
    "torch.onnx.export(torch.jit.load({}), (example_input,), 'model.onnx', dynamo=False)",
)
_PROGRAM = ("a PyTorch exported program", "torch.onnx.export(torch.export.load({}), f='model.onnx', dynamo=True)")
# By a member of the archive, the most telling first.
_ARCHIVES = {
    "archive_format": _PROGRAM,
    "serialized_exported_program.json": _PROGRAM,
    "constants.pkl": _SCRIPT,
    "data.pkl": _CHECKPOINT,
}


def refuse_pytorch(path: Path, head: bytes) -> None:
    kind = _CHECKPOINT if head.startswith(_PICKLE_STARTS) else None
    if head.startswith(b"PK") and zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            members = {PurePosixPath(name).name for name in archive.namelist()}
        kind = next((found for member, found in _ARCHIVES.items() if member in members), None)
    if kind:
        what, line = kind
        raise UnreadableModel(f"{path} is {what}; export it to ONNX first: {line.format(ascii(str(path)))}", RULE)
