import numpy as np

from fixtures.lowering_checks import EDGES, MASKED, case, check, each_lowering
from fixtures.onnx_models import normal

PICTURE = normal(1, 4, 5, 6)
# All below zero, so that padding with zeros would win; and with ties.
DARK = -np.abs(PICTURE * 4).round() * 100 - 1
WINDOW = "kernel_shape=[3,2], strides=[2,2], pads=[1,0,1,1]"
CASES = [
    case("y = Conv<pads=[2,0], dilations=[2]>(x, w)", x=EDGES[None], w=normal(3, 2, 2)),
    case("y = Conv<pads=[1,1,1,1]>(x, w, b)", x=PICTURE, w=normal(2, 4, 3, 3), b=normal(2)),
    case("y = Conv<group=2, strides=[2,1]>(x, x2)", x=PICTURE, x2=normal(6, 2, 3, 3)),
    case("y = ConvTranspose<strides=[2,2], output_shape=[12,14]>(x, w)", x=PICTURE, w=normal(4, 3, 3, 3)),
    case("y = ConvTranspose<group=2, pads=[1,0,0,1]>(x, w, b)", x=PICTURE, w=normal(4, 3, 3, 2), b=normal(6)),
    *(
        case(f"y = {pool}, {WINDOW}>(x)", x=DARK)
        for pool in (
            "MaxPool<ceil_mode=0",
            "MaxPool<ceil_mode=1",
            "AveragePool<ceil_mode=1",
            "AveragePool<count_include_pad=1",
            "LpPool<p=3",
        )
    ),
    case(f"y, i = MaxPool<{WINDOW}>(x)", x=DARK),
    case("y = MaxPool<kernel_shape=[4], pads=[1,1]>(x)", x=MASKED[None]),
    case("y = Col2Im<strides=[2,1]>(x, s, k)", x=normal(1, 8, 8), s=[5, 5], k=[2, 2]),
    case("y = LRN<size=3>(x)", x=EDGES.reshape(1, 6, 2, 2)),
]


@each_lowering(__file__)
def test_keeps_the_numbers(lowering):
    check(lowering, CASES)
