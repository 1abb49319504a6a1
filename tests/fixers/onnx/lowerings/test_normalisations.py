import numpy as np

from fixtures.lowering_checks import EDGES, case, check, each_lowering
from fixtures.onnx_models import normal

# Ordinary, constant, all zero, and far from zero.
PICTURES = [
    normal(2, 4, 3, 2),
    np.full((2, 4, 3, 2), 3, np.float32),
    np.zeros((2, 4, 3, 2), np.float32),
    normal(2, 4, 3, 2) * 100 + 100,
]
SCALES = {"g": normal(4), "b": normal(4, seed=1), "v": np.float32([0, 1e-8, 1, 1e4]), "k": normal(2)}
NODES = [
    "y = BatchNormalization(x, g, b, b, v)",
    "y = LayerNormalization<axis=2>(x, s, s)",
    "y = SimplifiedLayerNormalization<axis=-1, epsilon=0.01>(x, k)",
    "y = InstanceNormalization(x, g, b)",
    "y = GroupNormalization<num_groups=2>(x, g, b)",
    "y = LpNormalization<axis=1, p=1>(x)",
    "y = LpNormalization<axis=1, p=2>(x)",
]
CASES = [
    *(case(text, x=x, s=normal(3, 2), atol=1e-4, **SCALES) for text in NODES for x in PICTURES),
    *(
        case(f"y = MeanVarianceNormalization<epsilon={epsilon}>(x)", 29, x=x, atol=1e-5)
        for epsilon in (1e-9, 0.5)
        for x in PICTURES
    ),
    case(
        "y = com.microsoft.SkipLayerNormalization(x, x2, g, b, b)",
        x=EDGES.reshape(1, 6, 4),
        x2=normal(1, 6, 4),
        atol=1e-5,
        **SCALES,
    ),
    case(
        "y = com.microsoft.SkipSimplifiedLayerNormalization(x, x2, g)",
        x=EDGES.reshape(1, 6, 4),
        x2=normal(1, 6, 4),
        **SCALES,
    ),
]


@each_lowering(__file__)
def test_keeps_the_numbers(lowering):
    check(lowering, CASES)
