import numpy as np

from fixtures.lowering_checks import EDGES, MASKED, case, check, each_lowering
from fixtures.onnx_models import normal

PICTURE = EDGES.reshape(1, 2, 3, 4)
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
    *(case(f"y = com.microsoft.{name}(x)", x=EDGES, atol=1e-5) for name in ("Gelu", "FastGelu")),
    case("y = com.microsoft.BiasGelu(x, b)", x=EDGES, b=normal(12), atol=1e-5),
    case(
        "y, n = com.microsoft.EmbedLayerNormalization(x, x2, w, p, s, g, b, x3)",
        x=np.int32([[1, 4, 0]]),
        x2=np.int32([[0, 1, 1]]),
        x3=np.int32([[1, 1, 0]]),
        w=normal(5, 8),
        p=normal(4, 8),
        s=normal(2, 8),
        g=normal(8),
        b=normal(8, seed=1),
        atol=1e-5,
    ),
    *(
        case(f'y = com.microsoft.CDist<metric="{metric}">(x, w)', x=normal(3, 4), w=normal(5, 4), atol=1e-5)
        for metric in ("euclidean", "sqeuclidean")
    ),
    case("y = com.microsoft.ExpandDims(x, a)", x=EDGES, a=np.int32(-1)),
    case("y = com.microsoft.Range(x, a)", x=np.int32(2), a=np.int32(6)),
    case("y = DynamicSlice(x, a, b)", 9, x=EDGES, a=[1, 2], b=[2, 5], expected=[EDGES[1:, 2:5]]),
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
