import numpy as np

from fixtures.lowering_checks import EDGES, INFINITIES, case, check, each_lowering
from fixtures.onnx_models import normal

CODES = np.uint8([0, 255, 128, 127, *np.random.default_rng(0).integers(0, 256, 92)])
SIGNED = CODES.view(np.int8)
STEPS = {"s": np.float32(0.05), "t": np.float32(0.13), "big": np.float32(1.7), "z": np.uint8(128), "o": np.int8(0)}
PICTURE, ROWS = CODES[:32].reshape(1, 2, 4, 4), CODES[:12].reshape(3, 4)


def rounded(text, **arrays):
    """A value halfway between two codes may go to either."""
    return case(f"y = {text}", atol=1, **STEPS, **arrays)


CASES = [
    case("y = DequantizeLinear<axis=0>(x, s, z)", x=ROWS, s=np.float32([1e-8, 1, 100]), z=CODES[:3]),
    case(
        "y = DequantizeLinear<output_dtype=10>(x, s)",
        23,
        x=ROWS,
        s=np.float32(0.5),
        expected=[ROWS.astype(np.float16) / 2],
    ),
    *(
        case("y = QuantizeLinear(x, s, z)", x=x, s=np.float32(1), z=z)
        for x in (EDGES, INFINITIES)
        for z in (np.uint8(3), np.int8(-3))
    ),
    *(case("y, s, z = DynamicQuantizeLinear(x)", x=x) for x in (EDGES[:, :-1] + 1, EDGES[0], EDGES[1], EDGES * 0)),
    case("y = ConvInteger<pads=[1,1,1,1]>(x, w, z)", x=PICTURE, w=SIGNED[:16].reshape(2, 2, 2, 2), **STEPS),
    case("y = MatMulInteger(x, w, z, z)", x=ROWS, w=ROWS.T, **STEPS),
    rounded(
        "QLinearConv(x, s, z, w, s, z, big, z, b)", x=PICTURE, w=CODES[:16].reshape(2, 2, 2, 2), b=np.int32([-900, 7])
    ),
    rounded("QLinearMatMul(x, s, z, w, s, z, big, z)", x=ROWS, w=ROWS.T),
    rounded(
        "com.microsoft.QGemm<transB=1, alpha=0.5>(x, s, z, w, s, z, b, big, z)",
        x=ROWS,
        w=ROWS,
        b=np.int32([-900, 7, 0]),
    ),
    *(rounded(f"com.microsoft.QLinear{op}(x, s, z, w, s, z, t, z)", x=ROWS, w=CODES[:4]) for op in ("Add", "Mul")),
    *(
        rounded(f"com.microsoft.QLinear{op}(x, s, z, s, z)", x=PICTURE)
        for op in ("Sigmoid", "LeakyRelu<alpha=0.2>", "GlobalAveragePool", "AveragePool<kernel_shape=[2,2]>")
    ),
    *(
        rounded(
            f"com.microsoft.QLinearSoftmax<axis=1, opset={opset}>(x, s, z, u, n)",
            x=PICTURE,
            u=np.float32(1 / 256),
            n=np.uint8(0),
        )
        for opset in (11, 13)
    ),
    rounded("com.microsoft.QLinearConcat<axis=0>(t, z, x, s, z, x, t, z)", x=ROWS),
    case("y = com.microsoft.DynamicQuantizeMatMul(x, w, s, z)", x=normal(3, 4), w=ROWS.T, **STEPS),
    case("y = com.microsoft.MatMulIntegerToFloat(x, w, s, t, z, z)", x=ROWS, w=ROWS.T, **STEPS),
    rounded("com.microsoft.QLinearWhere(c, x, s, z, x2, t, z, t, z)", c=ROWS > 99, x=ROWS, x2=ROWS[::-1].copy()),
    case("y = com.microsoft.NhwcMaxPool<kernel_shape=[2,2]>(x)", x=CODES[:32].reshape(1, 4, 4, 2)),
    rounded("com.microsoft.QLinearGlobalAveragePool<channels_last=1>(x, s, z, s, z)", x=PICTURE),
    case(
        "y = com.microsoft.QAttention<num_heads=2>(x, w, b, s, s)",
        x=CODES[:12].reshape(1, 3, 4) // 32,
        w=CODES[:48].reshape(4, 12) // 8,
        b=normal(12),
        s=STEPS["s"],
        atol=1e-5,
    ),
    case(
        'y, n = com.microsoft.QEmbedLayerNormalization(x, x2, w, w, w, g, g, "", s, t, s, s, s, z, z, z, z, z)',
        x=np.int32([[1, 2, 0]]),
        x2=np.int32([[0, 1, 1]]),
        w=ROWS,
        g=CODES[4:8],
        **STEPS,
        atol=1e-4,
    ),
    # ONNX Runtime also rounds the input and the state to 8 bits at each step.
    case(
        "y = com.microsoft.DynamicQuantizeLSTM<hidden_size=3>(x, w, r, , , , , , s, z, s, z)",
        x=normal(5, 1, 4),
        w=SIGNED[:48].reshape(1, 4, 12) // 2,
        r=SIGNED[:36].reshape(1, 3, 12) // 2,
        s=np.float32([0.01]),
        z=np.int8([0]),
        atol=0.01,
    ),
]


@each_lowering(__file__)
def test_keeps_the_numbers(lowering):
    check(lowering, CASES)
