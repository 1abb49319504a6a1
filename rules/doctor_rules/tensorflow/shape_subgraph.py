from collections.abc import Iterator

from doctor.formats.graphdef.view import GraphView
from doctor.registry import Problem, rule
from doctor.targets import Target


@rule(
    "TF001",
    family="tensorflow",
    runtimes=["opencv"],
    severity="warning",
    fixers=["pin-shapes", "fold-constants", "convert-to-onnx"],
    messages=[
        r"(Unknown layer type|Can't create layer.*of type) \W*(Shape|StridedSlice|Pack)\b",
        "Input layer not found.*(Shape|strided_slice|stack)",
    ],
)
def shape_subgraph(view: GraphView, target: Target) -> Iterator[Problem]:
    """The graph works out a size at run time.

    Flatten, Reshape, upsampling and transposed convolutions do this when the batch size is open. OpenCV's importer
    knows a few such patterns, and no Shape operator.

    `fix` folds the computation, at a fixed input shape if it must.
    """
    for node in view.live if "graphdef" in target.formats else ():
        if node.op in ("Shape", "ShapeN", "Size"):
            yield Problem("a size is computed at run time", node.name)
