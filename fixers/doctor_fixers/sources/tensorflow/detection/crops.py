"""Crops of proposed boxes that end on the picture's edge.

TensorFlow adds up a crop's last position from the box's corners, and fills in zeros if the sum is past the edge. For a
box that was clipped to the picture, that turns on the last digit of the other corner, which no two runtimes share.
"""

from collections.abc import Iterator

import numpy as np

from doctor.formats.graphdef.graph import GraphIndex, node_of
from doctor.proof.candidate import Step
from doctor_fixers.sources.tensorflow.frozen.edit import add_node, become, become_const
from doctor_fixers.sources.tensorflow.frozen.interface import Network

KEEP_CROPS_INSIDE = "keep-crops-inside"
UNSTEADY = (
    "TensorFlow decides by rounding whether a crop's edge is in the picture, so this matches it only with its crops "
    "kept inside"
)
_JUST_UNDER_ONE = np.float32(1 - 2**-20)


def keep_crops_inside(network: Network) -> Iterator[Step]:
    graph, done = GraphIndex(network.proto), []
    for crop in [node for node in network.proto.node if node.op == "CropAndResize"]:
        if any("NonMaxSuppression" in node.op for node in graph.upstream(crop.input[1:2])):
            factor = become_const(add_node(network.proto, f"{crop.name}/inside/factor"), np.array(_JUST_UNDER_ONE))
            # In a loop, a constant needs a place.
            factor.input.append(f"^{node_of(crop.input[1])}")
            inside = become(
                add_node(network.proto, f"{crop.name}/inside"), "Mul", [crop.input[1], factor.name], T="float32"
            )
            crop.input[1] = inside.name
            done.append(crop.name)
    if done:
        yield Step(KEEP_CROPS_INSIDE, "kept the crops of proposed boxes from rounding past the edge", tuple(done))
