import numpy as np

from fixtures.lowering_checks import EDGES, MASKED, case, check, each_lowering

REPEATED = np.int64([[0, -12, 11], [-1, 3, 3]])
UPDATES = np.float32([[-2, 0, 100], [1e-3, 7, -7]])
CASES = [
    *(
        case(f'y = ScatterElements<axis=1, reduction="{kind}">(x, x2, x3)', 29, x=EDGES, x2=REPEATED, x3=UPDATES)
        for kind in ("add", "mul", "max", "min", "mean")
    ),
    case("y = ScatterND(x, x2, x3)", x=EDGES, x2=[[-1, -1], [0, 0]], x3=np.float32([1e-8, -1e9]), atol=0),
    case("y = ScatterElements<axis=1>(x, x2, x3)", x=MASKED, x2=[[1], [-1]], x3=UPDATES[:, :1], beyond="infinite"),
    case(
        "y = MaxUnpool<kernel_shape=[2,2], strides=[2,2]>(x, x2)",
        x=UPDATES[None, None, :, 1:],
        x2=[[[[0, 7], [13, 10]]]],
    ),
]


@each_lowering(__file__)
def test_keeps_the_numbers(lowering):
    check(lowering, CASES)
