import numpy as np

from fixtures.lowering_checks import case, check, each_lowering

ROWS = np.float32([[0, 0, 0], [-1, -2, -4], [1e4, -100, 1e-8], [0.1, 0.1, -3]])
HOLES = np.float32([[np.nan, 0, 1], [np.inf, np.nan, -1]])
LINE = "coefficients=[1.0,2.0,3.0,-1.0,0.5,0.0], intercepts=[0.5,0.5]"
CASES = [
    # ONNX Runtime gives these numbers as a list of maps.
    case("y = ai.onnx.ml.ZipMap<classlabels_int64s=[0,1,2]>(x)", x=ROWS, expected=[ROWS]),
    case("y = ai.onnx.ml.Scaler<offset=[1.0,2.0,3.0], scale=[2.0,1.0,0.5]>(x)", x=ROWS),
    *(case(f'y = ai.onnx.ml.Normalizer<norm="{norm}">(x)', x=ROWS) for norm in ("MAX", "L1", "L2")),
    case("y = ai.onnx.ml.Binarizer<threshold=0.1>(x)", x=ROWS),
    *(
        case(f"y = ai.onnx.ml.Imputer<imputed_value_floats=[7.0,8.0,9.0], replaced_value_float={hole}>(x)", x=HOLES)
        for hole in ("0.0", "nan")
    ),
    case("y = ai.onnx.ml.ArrayFeatureExtractor(x, i)", x=HOLES, i=[2, 0]),
    case(f"y = ai.onnx.ml.LinearRegressor<{LINE}, targets=2>(x)", x=ROWS),
    *(
        case(f'y, p = ai.onnx.ml.LinearClassifier<{LINE}, classlabels_ints=[5,9], post_transform="{last}">(x)', x=ROWS)
        for last in ("NONE", "SOFTMAX", "LOGISTIC")
    ),
]


@each_lowering(__file__)
def test_keeps_the_numbers(lowering):
    check(lowering, CASES)
