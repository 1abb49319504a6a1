import numpy as np

from fixtures.lowering_checks import EDGES, WHOLE, case, check, each_lowering
from fixtures.onnx_models import normal

SINGULAR = np.float32([[[1, 2, 3], [2, 4, 6], [0, 0, 1]], [[0, 100, 0], [1e4, 0, 0], [0, 0, -1]]])
CASES = [
    case("y = Gemm<transA=1, alpha=0.5, beta=-2.0>(x, w, b)", x=EDGES.T, w=normal(12, 3), b=normal(3)),
    case("y = com.microsoft.FusedMatMul<transB=1, alpha=0.5>(x, x2)", x=normal(2, 3, 4), x2=normal(2, 5, 4)),
    *(case("y = MatMul(x, w)", x=x, w=normal(12, 3)) for x in (EDGES, EDGES[0], EDGES[None])),
    case("y = MatMul(w, x)", x=EDGES.T, w=normal(3, 12)),
    *(case("y = MatMul(x, x2)", x=normal(*left), x2=normal(2, 4, 5)) for left in ((2, 3, 4), (3, 1, 3, 4))),
    case("y = MatMul(x, x2)", x=WHOLE[:, :5], x2=WHOLE.T[:5]),
    case('y = Einsum<equation="...ij,kj->...ki">(x, w)', x=normal(2, 3, 4), w=normal(5, 4)),
    case('y = Einsum<equation="iik,kl,lm">(x, w, v)', x=normal(3, 3, 2), w=normal(2, 4), v=normal(4, 5)),
    case("y = Det(x)", x=SINGULAR),
]


@each_lowering(__file__)
def test_keeps_the_numbers(lowering):
    check(lowering, CASES)
