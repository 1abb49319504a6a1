import numpy as np

from fixtures.lowering_checks import EDGES, MASKED, case, check, each_lowering
from fixtures.onnx_models import normal

PICTURE, TOKENS = EDGES.reshape(1, 2, 3, 4), normal(2, 4, 8)
PACKED = {"x": TOKENS, "w": normal(8, 24), "b": normal(24)}
CASES = [
    *(
        case(
            f"y = com.microsoft.FusedConv<{activation}>(x, w)",
            x=normal(1, 2, 5, 5) * 9,
            w=normal(3, 2, 3, 3),
            atol=1e-5,
        )
        for activation in (
            'activation="Relu"',
            'activation="LeakyRelu", activation_params=[0.2]',
            'activation="Clip", activation_params=[0.0, 6.0]',
        )
    ),
    case(
        'y = com.microsoft.FusedGemm<activation="LeakyRelu", activation_alpha=0.3, transB=1>(x, w, b)',
        x=EDGES,
        w=normal(3, 12),
        b=normal(3),
    ),
    *(
        case("y = com.microsoft.Attention<num_heads=2>(x, w, b, x2)", x2=np.int32(mask), **PACKED)
        for mask in ([[1, 1, 1, 0], [1, 0, 0, 0]], [4, 1])
    ),
    case("y = com.microsoft.Attention<num_heads=2, unidirectional=1>(x, w, b)", **PACKED),
    case("y = com.microsoft.MultiHeadAttention<num_heads=2>(x, x2, x2, b)", x=TOKENS, x2=normal(2, 3, 8), b=normal(24)),
    case("y = com.microsoft.Trilu<upper=0>(x)", x=MASKED),
    case("y = com.microsoft.GatherND(x, i)", x=MASKED, i=[[1, -1], [0, 1]]),
    case('y = com.microsoft.GridSample<mode="bilinear">(x, x2)', x=PICTURE, x2=normal(1, 2, 2, 2)),
    # No runtime has these three any more. The formulas are those of their last definitions.
    case(
        "y = ImageScaler<scale=2.0, bias=[1.0,2.0]>(x)",
        9,
        x=PICTURE,
        expected=[PICTURE * 2 + np.float32([1, 2])[:, None, None]],
    ),
    case("y = Affine<alpha=2.0, beta=0.5>(x)", 9, x=EDGES, expected=[EDGES * 2 + 0.5]),
    case("y = Crop<border=[1,2,1,0]>(x)", 9, x=PICTURE, expected=[PICTURE[:, :, 2:, 1:-1]]),
    case("y = ScaledTanh<alpha=2.0, beta=0.5>(x)", 9, x=EDGES, expected=[2 * np.tanh(EDGES / 2)]),
    case("y = ParametricSoftplus<alpha=2.0, beta=0.5>(x)", 9, x=EDGES, expected=[2 * np.logaddexp(0, EDGES / 2)]),
]


@each_lowering(__file__)
def test_keeps_the_numbers(lowering):
    check(lowering, CASES)
