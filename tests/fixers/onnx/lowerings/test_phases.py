from fixtures.lowering_checks import EDGES, case, check, each_lowering
from fixtures.onnx_models import normal

CASES = [
    case(
        f"y = ConvTranspose<group=2, strides=[{stride},{stride}], pads={pads}>(x, w, b)",
        x=EDGES.reshape(1, 2, 3, 4),
        w=normal(2, 1, *kernel),
        b=normal(2),
        atol=1e-4,
    )
    for stride, kernel, pads in ((2, (4, 4), [1, 1, 1, 1]), (2, (3, 2), [0, 1, 1, 0]), (3, (2, 5), [0, 0, 0, 0]))
]


@each_lowering(__file__)
def test_keeps_the_numbers(lowering):
    check(lowering, CASES)
