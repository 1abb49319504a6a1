import numpy as np

from fixtures.lowering_checks import EDGES, case, check, each_lowering
from fixtures.onnx_models import normal

LOOP = "body = b (int64 i, bool c, float[3] a) => (bool d, float[3] o) { o = Add(a, x) m = ReduceMax<keepdims=0>(o) d = Less(m, top) }"
SCAN = "body = b (float[2] s, float[2] r) => (float[2] t, float[2] o) { t = Add(s, r) o = Mul(t, r) }"
# The branch that is not taken gives NaN.
BRANCHES = (
    "then_branch = t () => (float[2,12] a) { a = Log(x2) }, else_branch = e () => (float[2,12] b) { b = Abs(x2) }"
)
CASES = [
    *(case(f"y = If<{BRANCHES}>(x)", x=np.array([taken]), x2=EDGES) for taken in (True, False)),
    *(
        case(f"y = Loop<{LOOP}>(n, x2, x)", x=np.float32([step, 0, -1]), x2=np.array(go), n=6, top=np.float32(1))
        for step in (0, 0.25, 100)
        for go in (True, False)
    ),
    case(
        f"e, y = Scan<num_scan_inputs=1, scan_input_axes=[1], scan_input_directions=[1], scan_output_axes=[1], {SCAN}>(s, x)",
        x=EDGES,
        s=normal(2),
    ),
]


@each_lowering(__file__)
def test_keeps_the_numbers(lowering):
    check(lowering, CASES)
