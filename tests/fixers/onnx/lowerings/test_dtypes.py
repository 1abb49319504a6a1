import numpy as np

from fixtures.lowering_checks import EDGES, WHOLE, case, check, each_lowering

INT32 = WHOLE.astype(np.int32)
CASES = [
    case("y = Sqrt(x)", x=EDGES.astype(np.float16)),
    case("y = Tanh(x)", x=EDGES.astype(np.float64)),
    *(
        case(f"y = {op}(x, w)", x=WHOLE, w=w)
        for op in ("Add", "Div", "Mod", "Max", "Less", "Equal")
        for w in (1, -1, 7, -100)
    ),
    case("y = Div(x, x2)", x=INT32, x2=INT32[::-1, 1:2]),
    case("y = Pow(x, x2)", x=np.int64([[-3], [0], [1], [7]]), x2=np.arange(8)),
    case("y = ReduceMean<keepdims=0>(x, a)", x=INT32[:, :6], a=[1]),
    case("y = Add(x, x)", x=np.uint8([0, 100, 200])),
    case("y = Max(x, w)", x=np.int8([-128, 0, 127]), w=np.int8(-3)),
    case("y = Equal(x, w)", x=np.int32([2**24, 2**24 + 1]), w=np.int32(2**24), beyond="16,777,216"),
    *(case(f"y = Cast<to={to}>(x)", x=x) for to in (1, 6, 7, 9) for x in (EDGES, WHOLE, EDGES > 1, np.int8([-128, 5]))),
    case("y = Cast<to=6>(x)", x=np.int64([2**24 + 1]), beyond="16,777,216"),
    case("y = Cast<to=1>(x)", x=np.int64([2**40]), beyond="32 bits"),
    case("y = Cast<to=2>(x)", x=np.int32([-1, 256, 300])),
]


@each_lowering(__file__)
def test_keeps_the_numbers(lowering):
    check(lowering, CASES)
