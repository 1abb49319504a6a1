from collections.abc import Iterator

from doctor.formats.graphdef.graph import data_inputs
from doctor.formats.graphdef.view import GraphView
from doctor.registry import Problem, rule
from doctor.targets import Target

_WEIGHTED = ("Conv2D", "DepthwiseConv2dNative", "MatMul", "Conv2DBackpropInput")


@rule(
    "CV007",
    family="tensorflow",
    runtimes=["opencv"],
    fixers=["fold-constants"],
    messages=["More than one input is Const op", "Const kernel input not found", r"inputs\.size\(\).*getMemoryShapes"],
)
def computed_weights(view: GraphView, target: Target) -> Iterator[Problem]:
    """A layer's weights are computed from constants, and OpenCV wants them stored.

    Weight normalisation, an unfused batch normalisation or a Transpose of the kernel all leave arithmetic between a
    constant and its layer.

    `fix` folds the arithmetic.
    """
    for node in view.live if "graphdef" in target.formats else ():
        if node.op in _WEIGHTED and len(inputs := data_inputs(node)) > 1:
            source = view.graph.producer(inputs[1])
            for _ in range(8):
                source = (
                    view.graph.producer(source.input[0])
                    if source is not None and source.op in ("Identity", "Dequantize") and source.input
                    else source
                )
            if (
                source is not None
                and source.op not in ("Const", "ReadVariableOp", "VariableV2", "Variable", "Enter")
                and node.op != "MatMul"
            ):
                yield Problem(f"its weights come from a `{source.op}`, not from a constant", node.name)
