import numpy as np

from fixtures.lowering_checks import EDGES, INFINITIES, MASKED, WHOLE, check, each_lowering
from fixtures.onnx_models import normal
from fixtures.tensorflow_cases import tensorflow_case

# Every pair of edge values.
LEFT, RIGHT = EDGES.reshape(-1, 1) + 0, EDGES.reshape(1, -1) + 0
UNARY = ["Erfc", "Inv", "Relu6", "Rint", "Rsqrt", "Snapshot", "Square", "StopGradient"]
BINARY = [
    "AddV2",
    "DivNoNan",
    "FloorDiv",
    "Maximum",
    "Minimum",
    "MulNoNan",
    "RealDiv",
    "SquaredDifference",
    "Xdivy",
    "Xlog1py",
    "Xlogy",
]
PICTURE, SOUND = normal(2, 5, 6, 2), np.sin(np.arange(200, dtype=np.float32) ** 1.5 / 9)[:, None]
# The whole picture, a flipped box, a point, and one that leaves the picture.
BOXES = np.float32([[0, 0, 1, 1], [0.9, 0.8, 0.1, 0.2], [0.5, 0.4, 0.5, 0.4], [-0.3, 0.5, 0.6, 1.4]])
CASES = [
    tensorflow_case("SelectV2", LEFT > 0, LEFT, RIGHT, fed=3),
    tensorflow_case("Select", np.array([True, False]), normal(2, 3), normal(2, 3, seed=1), fed=3),
    *(tensorflow_case(name, x) for name in UNARY for x in (LEFT, INFINITIES)),
    *(tensorflow_case(name, LEFT, RIGHT, fed=2) for name in BINARY),
    *(tensorflow_case("FloorDiv", WHOLE, np.int64(divisor)) for divisor in (7, -2)),
    tensorflow_case("MulNoNan", INFINITIES, np.float32([0, 0, 2]), fed=2),
    tensorflow_case("Select", np.array([True, False]), MASKED, -MASKED, fed=3),
    tensorflow_case("SelectV2", MASKED[0] > 0, MASKED, np.float32(np.nan), fed=3),
    tensorflow_case("ApproximateEqual", EDGES, EDGES[::-1], fed=2, tolerance=0.5),
    *(
        tensorflow_case(
            "ExtractImagePatches",
            PICTURE,
            ksizes=[1, 2, 3, 1],
            strides=[1, 2, 1, 1],
            rates=[1, 1, 2, 1],
            padding=padding,
        )
        for padding in ("SAME", "VALID")
    ),
    *(
        tensorflow_case("AudioSpectrogram", x, window_size=50, stride=30, magnitude_squared=squared, atol=1e-4)
        for x in (SOUND, SOUND * 0)
        for squared in (False, True)
    ),
    *(tensorflow_case("Mfcc", normal(1, 2, 257) ** 2 * scale, np.int32(16000), atol=1e-3) for scale in (0, 1, 1e4)),
    tensorflow_case("BiasAdd", EDGES, normal(12)),
    *(
        tensorflow_case(
            "CropAndResize",
            PICTURE,
            BOXES,
            np.int32([0, 1, 1, 0]),
            np.int32(size),
            fed=3,
            method=method,
            extrapolation_value=0.5,
        )
        for method in ("bilinear", "nearest")
        for size in ([3, 4], [1, 1])
    ),
]


@each_lowering(__file__)
def test_keeps_the_numbers(lowering):
    check(lowering, CASES)
