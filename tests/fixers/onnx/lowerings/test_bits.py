import numpy as np

from fixtures.lowering_checks import WHOLE, case, check, each_lowering


def extremes(dtype):
    bounds = np.iinfo(dtype)
    return np.array([[0], [1], [6], [85], [bounds.max], [bounds.min], [bounds.min // 3]], dtype)


TYPES = (np.uint8, np.int8, np.int32)
CASES = [
    *(
        case(f'y = BitShift<direction="{way}">(x, n)', 29, x=extremes(dtype), n=dtype([0, 1, 6, 7, 8, 31, 40]))
        for way in ("LEFT", "RIGHT")
        for dtype in TYPES
    ),
    *(case("y = BitwiseNot(x)", x=extremes(dtype)) for dtype in TYPES),
    *(
        case(f"y = Bitwise{kind}(x, x2)", x=extremes(dtype), x2=extremes(dtype).T)
        for kind in ("And", "Or", "Xor")
        for dtype in TYPES
    ),
    case("y = BitwiseAnd(x, m)", x=WHOLE, m=0xFF0),
    case("y = BitCast<to=2>(x)", 26, x=extremes(np.int8)),
]


@each_lowering(__file__)
def test_keeps_the_numbers(lowering):
    check(lowering, CASES)
