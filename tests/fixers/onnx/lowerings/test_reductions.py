import numpy as np

from doctor_fixers.onnx.shaping import REDUCTIONS
from fixtures.lowering_checks import EDGES, MASKED, WHOLE, case, check, each_lowering

CUBE = EDGES.reshape(2, 3, 4)
CASES = [
    *(
        case(f"y = {op}<keepdims={keep}>(x, a)", x=CUBE, a=axes)
        for op in REDUCTIONS
        for keep, axes in ((0, [1]), (1, [-1]))
    ),
    *(case(f"y = Reduce{kind}(x, a)", x=MASKED, a=[0]) for kind in ("Max", "Min", "Sum")),
    case(
        "y = ReduceLogSumExp(x, a)",
        x=np.float32([[-np.inf, -np.inf], [-np.inf, 2]]),
        a=[1],
        expected=[np.float32([[-np.inf], [2]])],
    ),
    *(case(f"y = Reduce{kind}(x, a)", x=WHOLE, a=[1]) for kind in ("Max", "Min", "L1")),
    *(case(f"y = {op}(x)", x=CUBE) for op in ("GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool")),
    *(
        case(f"y = CumSum<reverse={back}, exclusive={back}>(x, a)", x=x, a=-1)
        for back in (0, 1)
        for x in (EDGES, WHOLE)
    ),
    *(
        case("y = LogCumSumExp<axis=-1>(x)", 29, x=x, expected=[np.logaddexp.accumulate(x, -1)])
        for x in (EDGES, MASKED)
    ),
    case("y = CumProd<reverse=1>(x, a)", 26, x=EDGES, a=1),
]


@each_lowering(__file__)
def test_keeps_the_numbers(lowering):
    check(lowering, CASES)
