import numpy as np

from fixtures.lowering_checks import EDGES, MASKED, WHOLE, case, check, each_lowering
from fixtures.onnx_models import normal

TIES = np.concatenate([EDGES, EDGES[:, 3:8]], axis=1)
BOXES = np.float32([[[0, 0, 1, 1], [1, 1, 0, 0], [0, 0.5, 1, 1.5], [5, 5, 5, 5], [100, 100, 1e4, 1e4], [0, 0, 1, 2]]])
SCORES = np.float32([[[0.9, 0.9, 0.5, 0.7, 0.2, 0.6], [0, -1, -2, 0, 0.2, -3]]])
CASES = [
    *(
        case(f"y = {op}<axis=1, select_last_index={last}>(x)", x=x)
        for op in ("ArgMax", "ArgMin")
        for last in (0, 1)
        for x in (TIES, MASKED, EDGES * 0)
    ),
    case("y = Hardmax(x)", x=MASKED),
    *(
        case(f"y, i = TopK<largest={largest}>(x, k)", x=x, k=[k], atol=0)
        for largest in (0, 1)
        for x, k in ((TIES, 8), (TIES, 17), (normal(1, 2100).round(1), 12))
    ),
    *(
        case("y, i = TopK(x, k)", x=x, k=[k], beyond="infinite")
        for x, k in ((MASKED, 4), (np.pad(MASKED, [(0, 0), (0, 2000)], constant_values=-np.inf), 9))
    ),
    *(
        case(
            "y = NonMaxSuppression(x, x2, n, o, t)",
            x=BOXES,
            x2=SCORES,
            n=[most],
            o=np.float32([0.5]),
            t=np.float32([least]),
        )
        for most in (2, 9)
        for least in (-5, 0.2, 1)
    ),
    *(case(f"y, i, j, c = Unique<sorted={order}>(x)", x=x) for order in (0, 1) for x in (TIES[0], MASKED, WHOLE)),
]


@each_lowering(__file__)
def test_keeps_the_numbers(lowering):
    check(lowering, CASES)
