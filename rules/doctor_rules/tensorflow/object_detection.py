from collections.abc import Iterator

from doctor.formats.graphdef.view import GraphView
from doctor.registry import Problem, rule
from doctor.targets import Target


@rule(
    "TF003",
    family="tensorflow",
    runtimes=["opencv"],
    fixers=["fuse-suppression", "unroll-loop", "bound-sizes"],
    messages=[
        "Cast in op ToFloat",
        "Input layer not found.*(Preprocessor|Postprocessor|BoxPredictor|map/while)",
        r"graph_def\.node\[0\]\.op == 'Placeholder'",
        "KeyError: 'ssd'",
        "graph_transforms",
    ],
)
def object_detection(view: GraphView, target: Target) -> Iterator[Problem]:
    """An Object Detection API export wraps its network in loops.

    It resizes each picture in one loop, and suppresses boxes in another. OpenCV's importer has no loops, and says
    "Input layer not found" for a node inside one. OpenCV's sample scripts that write a text graph for such a model
    each know one detector family and TensorFlow 1.

    `fix` converts the whole model to ONNX, suppression included. For OpenCV 4 it also writes a text graph, with the
    anchors and thresholds that are in the graph, so no `pipeline.config` is needed.
    """
    operators = {node.op for node in view.live_with_functions}
    if any(op.startswith(("NonMaxSuppression", "CombinedNonMax")) for op in operators) and not view.config:
        for node in view.live if "graphdef" in target.formats else ():
            if node.op in ("LoopCond", "While", "StatelessWhile"):
                yield Problem('a loop of the detector, for which OpenCV says "Input layer not found"', node.name)
