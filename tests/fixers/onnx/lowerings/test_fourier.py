import numpy as np

from fixtures.lowering_checks import case, check, each_lowering
from fixtures.onnx_models import normal

CASES = [
    *(
        case(f"y = DFT<{form}>(x, n, a)", x=normal(2, 6, 1), n=length, a=1, atol=1e-5)
        for form in ("onesided=1", "inverse=1")
        for length in (4, 9)
    ),
    case("y = DFT(x)", x=normal(2, 5, 2) * 1e4, atol=0.1),
    case("y = STFT(x, step, w)", x=normal(1, 64, 1), step=8, w=np.hanning(16).astype(np.float32), atol=1e-5),
    case("y = STFT<onesided=0>(x, step, , n)", x=np.zeros((1, 20, 1), np.float32), step=3, n=7, atol=0),
]


@each_lowering(__file__)
def test_keeps_the_numbers(lowering):
    check(lowering, CASES)
