"""TensorFlow has no CPU kernels for most channels-first layers, so they are run channels-last between transposes."""

from collections.abc import Iterator

import numpy as np

from doctor.formats.graphdef.graph import attr, tensor
from doctor.ports import TO_NCHW, TO_NHWC
from doctor.proof.candidate import Step
from doctor_fixers.sources.tensorflow.frozen.edit import add_node, become, become_const
from doctor_fixers.sources.tensorflow.frozen.interface import Network

_LAYERS = (
    "Conv2D",
    "DepthwiseConv2dNative",
    "Conv2DBackpropInput",
    "MaxPool",
    "AvgPool",
    "DepthToSpace",
    "SpaceToDepth",
)


def run_channels_last(network: Network) -> Iterator[Step]:
    proto = network.proto
    nodes = [node for node in proto.node if node.op in _LAYERS and attr(node, "data_format").s == b"NCHW"]
    for node in nodes:
        name, dtype = node.name, attr(node, "T")
        to_last, to_first = (
            become_const(add_node(proto, f"{name}/{n}"), np.array(p, np.int32)).name
            for n, p in (("to_nhwc", TO_NHWC), ("to_nchw", TO_NCHW))
        )
        layer = add_node(proto, "")
        layer.CopyFrom(node)
        layer.name, layer.attr["data_format"].s = f"{name}/channels_last", b"NHWC"
        position = 2 if node.op == "Conv2DBackpropInput" else 0
        layer.input[position] = become(
            add_node(proto, f"{name}/input"), "Transpose", [node.input[position], to_last], T=dtype, Tperm="int32"
        ).name
        if position:
            layer.input[0] = become(
                add_node(proto, f"{name}/sizes"), "Gather", [node.input[0], to_last], Tparams="int32", Tindices="int32"
            ).name
        for key in ("strides", "ksize", "dilations", "explicit_paddings"):
            if values := list(attr(layer, key).list.i):
                layer.attr[key].list.i[:] = np.reshape(values, (4, -1))[list(TO_NHWC)].ravel()
        become(node, "Transpose", [tensor(layer.name), to_first], T=layer.attr["T"], Tperm="int32")
    if nodes:
        yield Step("run-channels-last", "ran channels-first layers channels-last", tuple(node.name for node in nodes))
