from collections.abc import Iterator

from doctor.formats.onnx import label
from doctor.formats.onnx_view import OnnxView
from doctor.registry import Problem, rule
from doctor.targets import Target

SELECTING = ("NonZero", "NonMaxSuppression", "Unique", "Compress", "If", "Loop", "Scan")


@rule(
    "CV010",
    family="onnx",
    runtimes=["opencv"],
    fixers=["bound-sizes", "unroll-loop", "unroll-scan", "compute-both-branches"],
    messages=[r"(TopK|NonMaxSuppression|NonZero).*parse error", "'Graph' is not supported"],
)
def data_dependent_size(view: OnnxView, target: Target) -> Iterator[Problem]:
    """OpenCV 4 has no control flow, and no tensors whose size depends on the data.

    End-to-end detectors select their boxes inside the graph in this way.

    `fix` unrolls loops, and pads to a bound where the outputs still have a fixed size. Otherwise cut the model before
    the node with `--output`, and select in your own code.
    """
    for node in view.model.graph.node if target.is_float_only else ():
        if node.op_type in SELECTING and node.output and node.output[0] not in view.constants:
            yield Problem(f"what `{node.op_type}` does depends on the data", label(node), repairable=None)
