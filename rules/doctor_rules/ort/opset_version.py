from collections.abc import Iterator

from doctor.formats.onnx_view import OnnxView
from doctor.registry import Problem, rule
from doctor.targets import Target
from doctor_rules.tables import table_for


@rule(
    "ORT002",
    family="onnx",
    runtimes=["ort"],
    fixers=["write-onnx"],
    messages=[
        "is under development and support for this is limited",
        "opset version 7 or above",
        r"implementation for BatchNormalization\(6\)",
        "No Adapter From Version",
    ],
)
def opset_version(view: OnnxView, target: Target) -> Iterator[Problem]:
    """The opset is too new, or too old, for this ONNX Runtime.

    The runtime refuses a newer stamp even for a domain that no node uses, and has few kernels from before opset 7.
    ONNX's own version converter lacks most downward steps.

    `fix` rewrites each node for an opset that the runtime has, and lowers those that have no older form.
    `convert --opset N` does the same for an opset of your choice.
    """
    table = table_for(target)
    for domain, version in view.opsets.items():
        if version > table["opsets"].get(domain, version):
            message = f"opset {f'{domain} {version}'.strip()} is past the limit of {table['opsets'][domain]}"
            yield Problem(message, note=table.note, severity="warning" if table.is_older else None)
    if view.opsets.get("", 7) < 7:
        yield Problem(f"opset {view.opsets['']} is older than the runtime guarantees", severity="warning")
