import numpy as np

from fixtures.lowering_checks import case, check, each_lowering
from fixtures.onnx_models import normal

CODES = np.random.default_rng(0).integers(0, 256, 64, np.uint8)
CASES = [
    case(
        "y = com.microsoft.MatMulNBits<K=32, N=4, bits=4, block_size=16>(x, w, s)",
        x=normal(3, 32),
        w=CODES.reshape(4, 2, 8),
        s=normal(8),
        atol=1e-5,
    ),
    *(
        case(
            f"y = com.microsoft.MatMulBnb4<K=32, N=4, block_size=16, quant_type={kind}>(x, w, s)",
            x=normal(3, 32),
            w=CODES,
            s=normal(8),
            atol=1e-5,
        )
        for kind in (0, 1)
    ),
    case(
        "y = com.microsoft.GatherBlockQuantized<block_size=16>(w, x, s)",
        x=np.int64([3, 0]),
        w=CODES.reshape(4, 16),
        s=normal(4, 2),
    ),
]


@each_lowering(__file__)
def test_keeps_the_numbers(lowering):
    check(lowering, CASES)
