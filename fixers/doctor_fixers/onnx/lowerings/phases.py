"""A grouped transposed convolution, with which Caffe's models enlarge pictures, at the cost of a plain one."""

import itertools

import numpy as np

from doctor_fixers.onnx.build import Results, op
from doctor_fixers.onnx.graph import Node
from doctor_fixers.onnx.lowering import Stage, lowering
from doctor_fixers.onnx.lowerings.convolutions import geometry
from doctor_fixers.onnx.shaping import require

# The count of convolutions is the stride's square.
_LONGEST_STRIDE = 4
_END = 2**31 - 1


@lowering("ConvTranspose", stage=Stage.RESHAPE)
def transposed_by_phases(node: Node) -> Results:
    """A depthwise transposed convolution as one plain convolution for each place in a block, and DepthToSpace."""
    kernel, strides, dilations, pads = geometry(node)
    weights, groups, stride = node[1].array, node.attr("group"), strides[0]
    require(strides == [stride] * 2 and 1 < stride <= _LONGEST_STRIDE and dilations == [1, 1])
    require(groups > 1 and weights.shape[:2] == (groups, 1) and not any(node.attr("output_padding", ())))
    spare = -np.array(kernel) % stride
    weights = np.pad(weights, ((0, 0), (0, 0), (0, spare[0]), (0, spare[1])))
    reach = [size // stride - 1 for size in weights.shape[2:]]
    padded = op.Pad(node[0], [0, 0, *reach] * 2)
    phases = [
        op.Conv(padded, weights[:, :, row::stride, column::stride][:, :, ::-1, ::-1], node.input(2), group=groups)
        for row, column in itertools.product(range(stride), repeat=2)
    ]
    whole = op.DepthToSpace(op.Concat(*phases, axis=1), blocksize=stride)
    return op.Slice(whole, pads[:2], [-crop or _END for crop in (spare + pads[2:]).tolist()], [2, 3])
