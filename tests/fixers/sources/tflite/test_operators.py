"""Each operator's translation, against LiteRT's own kernel."""

import numpy as np
import pytest

from doctor.errors import Unrepairable
from fixtures import tflite_operators
from fixtures.onnx_models import normal
from fixtures.tflite_builder import Subgraph, Tensor, fed, stored, table
from fixtures.tflite_operators import codes, op

CASES = [
    pytest.param(family.__name__, operator, id=f"{family.__name__}-{operator.name}-{number}")
    for family in tflite_operators.FAMILIES
    for number, operator in enumerate(family())
]
NEED_FIXED_SIZES = ("SQUEEZE", "MATRIX_SET_DIAG", "TFLite_Detection_PostProcess", "Mfcc")


def check(pairs, operator):
    for (ours, theirs), result in zip(pairs, operator.outputs, strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        if result.scale is not None:
            gaps = np.abs(ours.astype(int) - theirs)
            assert gaps.max() <= 1 and len(np.unique(theirs)) > 2
        elif theirs.dtype.kind == "f":
            typical = np.median(np.abs(theirs[np.isfinite(theirs)]))
            np.testing.assert_allclose(ours, theirs, rtol=2e-5, atol=1e-5 * min(max(typical, 0.1), 100))
        else:
            np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize(("family", "operator"), CASES)
def test_it_gives_what_litert_gives(family, operator, both):
    # The delegate, which LiteRT uses by default, has its own way to round the input of a hybrid layer.
    delegate = family == "hybrid_layers"
    check(both(Subgraph([operator]), delegate=delegate), operator)
    if not any(tensor and tensor.is_fed and len(tensor.shape) > 2 for tensor in operator.inputs):
        return
    try:
        check(both(Subgraph([operator]), open_sizes=True, delegate=delegate), operator)
    except Unrepairable as error:
        assert operator.name in NEED_FIXED_SIZES and "fixed shape" in str(error)


@pytest.mark.parametrize(
    "operator",
    [
        op("RANDOM_UNIFORM", fed([20_000]), kind="Random"),
        op("RANDOM_STANDARD_NORMAL", fed([20_000]), kind="Random"),
        op("MULTINOMIAL", fed([[0.0, 2, -1, 1]]), 20_000, gives=np.int64, kind="Random"),
    ],
    ids=lambda operator: operator.name,
)
def test_random_values_have_litert_s_distribution(operator, both):
    [(ours, theirs)] = both(Subgraph([operator]))
    assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
    np.testing.assert_allclose([ours.mean(), ours.std()], [theirs.mean(), theirs.std()], atol=0.06)


def test_weights_that_are_quantised_in_blocks(both):
    steps = stored(np.arange(1, 9).reshape(4, 2) / 16, np.float16)
    details = table("BlockwiseQuantization", scales=3, zeroPoints=-1, blockSize=32)
    parameters = table("QuantizationParameters", detailsType=2, details=details)
    weights = Tensor("int4", (4, 64), codes(128), fields={"quantization": parameters})
    layer = op("FULLY_CONNECTED", fed(normal(3, 64)), weights, None, kind="FullyConnected")
    # The builder numbers tensors as it meets them, and this makes it meet the scales fourth.
    layer.intermediates = [steps]
    check(both(Subgraph([layer]), delegate=True), layer)
