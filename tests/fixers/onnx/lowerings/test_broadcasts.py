import numpy as np

from fixtures.lowering_checks import EDGES, INFINITIES, WHOLE, case, check, each_lowering
from fixtures.onnx_models import normal

OPS = ("Add", "Sub", "Mul", "Div", "Max", "Min", "Less", "Equal")
CASES = [
    *(
        case(f"y = {op}({operands})", x=EDGES, w=w)
        for op in OPS
        for operands in ("x, w", "w, x")
        for w in (EDGES[1], np.full((2, 12), 4, np.float32))
    ),
    *(case(f"y = {op}(x, x)", x=x) for op in OPS for x in (EDGES, INFINITIES)),
    *(case(f"y = {op}(w, x)", x=WHOLE[:, 1:], w=-7) for op in OPS),
    case("y = Add(x, x2)", x=normal(2, 1, 3, 2, 2), x2=normal(4, 1, 1, 2)),
    case("y = Where(x, x2, w)", x=EDGES > 1, x2=EDGES[0], w=np.float32([-np.inf])),
    case("y = Clip(x, a)", x=EDGES[0], a=np.float32(1)),
    case("y = Expand(x, s)", x=INFINITIES.T, s=[2, 3, 37]),
    case("y = Tile(x, s)", x=WHOLE, s=[17, 2]),
]


@each_lowering(__file__)
def test_keeps_the_numbers(lowering):
    check(lowering, CASES)
