import numpy as np

from fixtures.lowering_checks import EDGES, MASKED, case, check, each_lowering
from fixtures.onnx_models import normal

FRAMES = np.arange(0, 4000, 100)[:, None] + np.arange(200)
CASES = [
    *(case("y = Gather<axis=1>(x, i)", x=EDGES, i=i) for i in (-1, [0, -12, 11], [[1, 3], [5, 7]])),
    case("y = Gather<axis=1>(x, x2)", x=EDGES, x2=[[-1, 0], [-12, 11]], atol=0),
    case("y = Gather<axis=1>(x, x2)", x=MASKED, x2=[0, 1, -1], beyond="infinite"),
    case("y = Gather(w, x)", w=MASKED, x=[0, -1], beyond="infinite"),
    case("y = Gather(x, i)", x=normal(5000, 2), i=FRAMES),
    case("y = Gather(x, x2)", x=normal(5000, 2), x2=[0, 4999, -1, -5000, 63, 64]),
    *(
        case(f"y = GatherElements<axis=1>(x, {name})", x=MASKED, **{name: [[-1, 0, 0], [5, -6, 1]]})
        for name in ("i", "x2")
    ),
    *(case(f"y = GatherND<batch_dims={batch}>(x, x2)", x=MASKED, x2=[[-1], [0]]) for batch in (0, 1)),
    case("y = ScatterND(x, i, x2)", x=MASKED, i=[[-1, 1], [0, 0]], x2=np.float32([7, np.inf])),
    case("y = ReverseSequence<batch_axis=0, time_axis=1>(x, n)", x=MASKED, n=[1, 5]),
    *(case("y = Compress<axis=1>(x, x2)", x=MASKED, x2=np.arange(5) < count) for count in (0, 3)),
    *(
        case("y = OneHot(x, d, v)", x=[0, 3, 4, -1, -4, -5], d=4, v=np.float32(v))
        for v in ([0, 1], [-1e9, 0.5], [-np.inf, 0])
    ),
    case("y = OneHot(x, d, v)", x=[0, -1], d=3, v=[-1, 2**24 + 1]),
    *(case(f"y = Trilu<upper={upper}>(x, k)", x=MASKED, k=k) for upper in (0, 1) for k in (-1, 2)),
]


@each_lowering(__file__)
def test_keeps_the_numbers(lowering):
    check(lowering, CASES)
