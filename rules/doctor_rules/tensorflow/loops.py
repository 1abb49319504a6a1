from collections.abc import Iterator

from doctor.formats.graphdef.view import GraphView
from doctor.registry import Problem, rule
from doctor.targets import Target


@rule(
    "TF013",
    family="tensorflow",
    runtimes=["opencv"],
    fixers=["unroll-loop", "unroll-recurrence"],
    messages=["Input layer not found.*(lstm|gru|rnn|while)", r"\bEnter\b", "TensorArrayV3", "TensorList"],
)
def loops(view: GraphView, target: Target) -> Iterator[Problem]:
    """The graph has a while loop, as recurrent layers and `map_fn` make.

    OpenCV's TensorFlow importer has no loops.

    `fix` unrolls it at a fixed length, through ONNX. For a length that really varies, use ONNX Runtime.
    """
    for node in view.live_with_functions if "graphdef" in target.formats and not view.config else ():
        if node.op in ("LoopCond", "While", "StatelessWhile"):
            yield Problem("this is a while loop", node.name)
