import numpy as np

from fixtures.lowering_checks import case, check, each_lowering
from fixtures.onnx_models import normal

TOKENS = normal(2, 4, 8)
PACKED = {"x": TOKENS, "w": normal(8, 24), "b": normal(24)}
ANGLES = np.outer(np.arange(16), 0.5 ** np.arange(8)).astype(np.float32)
TABLES = {"cos": np.cos(ANGLES), "sin": np.sin(ANGLES)}


def grouped(settings="", more="", past=3, new=1, **stored):
    """Four heads of queries share two of keys and values."""
    feeds = {"x": normal(1, new, 64), "x2": normal(1, new, 32), "x3": normal(1, new, 32, seed=1)}
    feeds |= {"x4": normal(1, 2, past, 16), "x5": normal(1, 2, past, 16, seed=1)}
    feeds |= {"x6": np.int32([past + new - 1]), "x7": np.int32(past + new)}
    text = f"y, k, v = com.microsoft.GroupQueryAttention<num_heads=4, kv_num_heads=2{settings}>(x, x2, x3, x4, x5, x6, x7{more})"
    return case(text, atol=1e-5, **feeds, **stored)


CASES = [
    *(
        case("y = com.microsoft.Attention<num_heads=2>(x, w, b, x2)", x2=np.int32(mask), **PACKED)
        for mask in ([[1, 1, 1, 0], [1, 0, 0, 0]], [4, 1])
    ),
    case("y = com.microsoft.Attention<num_heads=2, unidirectional=1>(x, w, b)", **PACKED),
    case(
        "y, p = com.microsoft.Attention<num_heads=2, unidirectional=1>(x, w, b, x2, x3)",
        x2=np.ones((2, 7), np.int32),
        x3=normal(2, 2, 2, 3, 4),
        **PACKED,
    ),
    case("y = com.microsoft.MultiHeadAttention<num_heads=2>(x, x2, x2, b)", x=TOKENS, x2=normal(2, 3, 8), b=normal(24)),
    case(
        'y, k, v = com.microsoft.MultiHeadAttention<num_heads=2>(x, x, x, "", "", "", x2, x2)',
        x=TOKENS,
        x2=normal(2, 2, 3, 4),
    ),
    *(
        case(
            f"y = com.microsoft.RotaryEmbedding<interleaved={way}>(x, x2, cos, sin)",
            x=normal(1, 3, 32),
            x2=np.int64(places),
            **TABLES,
        )
        for way in (0, 1)
        for places in ([2], [[5, 1, 3]])
    ),
    grouped(),
    grouped(past=2, new=3),
    grouped(", local_window_size=2"),
    grouped(", softcap=0.5, smooth_softmax=1"),
    grouped(", do_rotary=1", ", cos, sin", **TABLES),
    grouped("", ', "", "", "", "", sinks', sinks=normal(4)),
]


@each_lowering(__file__)
def test_keeps_the_numbers(lowering):
    check(lowering, CASES)
