import numpy as np

from fixtures.lowering_checks import EDGES, MASKED, WHOLE, case, check, each_lowering

CASES = [
    *(
        case(f'y = Pad<mode="{mode}">(x, p)', x=MASKED, p=pads)
        for mode in ("constant", "reflect", "edge")
        for pads in ([1, 2, 0, 3], [0, -1, 1, 2])
    ),
    case('y = Pad<mode="wrap">(x, p)', x=MASKED, p=[1, 2, 0, 3]),
    case("y = Pad(x, p, x2)", x=EDGES, p=[0, 1, 1, 0], x2=np.float32(-np.inf)),
    case("y = Pad(x, p, v)", x=WHOLE, p=[1, 1, 0, 0], v=-7),
]


@each_lowering(__file__)
def test_keeps_the_numbers(lowering):
    check(lowering, CASES)
