"""Each operator's translation, against LiteRT's own kernel."""

import numpy as np
import pytest

from doctor.errors import Unrepairable
from fixtures import tflite_operators
from fixtures.tflite_builder import Subgraph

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
