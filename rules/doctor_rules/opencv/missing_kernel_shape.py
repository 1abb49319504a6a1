from collections.abc import Iterator

from doctor.formats.onnx import label
from doctor.formats.onnx_view import OnnxView
from doctor.registry import Problem, rule
from doctor.targets import Target


@rule(
    "CV011",
    family="onnx",
    runtimes=["opencv"],
    fixers=["write-onnx"],
    messages=[r"kernel_size \(or kernel_h and kernel_w\) not specified"],
)
def missing_kernel_shape(view: OnnxView, target: Target) -> Iterator[Problem]:
    """A convolution has no `kernel_shape`.

    The attribute is optional, and PyTorch's newer exporter leaves it out, but OpenCV up to 4.12 needs it.

    `fix` fills it in from the weights.
    """
    for node in view.nodes if target.version < (4, 13) else ():
        if node.op_type in ("Conv", "ConvTranspose") and all(
            attribute.name != "kernel_shape" for attribute in node.attribute
        ):
            yield Problem(f"`{node.op_type}` has no `kernel_shape`", label(node))
