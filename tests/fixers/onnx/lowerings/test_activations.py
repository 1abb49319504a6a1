import numpy as np

from fixtures.lowering_checks import EDGES, INFINITIES, MASKED, WHOLE, case, check, each_lowering
from fixtures.onnx_models import normal

PLAIN = [
    "Softplus",
    "Softsign",
    "Elu",
    "Selu",
    "Celu<alpha=2.0>",
    "LeakyRelu",
    "ThresholdedRelu",
    "HardSigmoid",
    "HardSwish",
    "Mish",
    "Gelu",
    'Gelu<approximate="tanh">',
    "com.microsoft.QuickGelu",
    "Softmax",
    "LogSoftmax",
]
BOUNDS = np.float32([0, 1e-7, -1e-7, 0.1, 6, -5])
CASES = [
    *(case(f"y = {op}(x)", x=EDGES) for op in PLAIN),
    *(case(f"y = {op}(x)", x=INFINITIES) for op in ("Elu", "LeakyRelu", "ThresholdedRelu", "HardSigmoid")),
    *(case(f"y = {op}(x)", x=MASKED) for op in ("Softmax", "LogSoftmax")),
    case("y = Swish<alpha=0.5>(x)", 24, x=EDGES),
    case("y = org.openvinotoolkit.Swish(x, b)", x=EDGES, b=np.float32(2), expected=[EDGES * (1 + np.tanh(EDGES)) / 2]),
    case("y = PRelu(x, w)", x=EDGES, w=normal(12)),
    case("y = Relu(x)", x=WHOLE.astype(np.int32)),
    *(
        case(f"y = Clip(x, {bounds})", x=EDGES, a=np.float32(-1), b=np.float32(6))
        for bounds in ("a, b", "a", ", b", "b, a")
    ),
    *(
        case(f"y = {op}(x, w)", x=x, w=bound, atol=0, beyond="far beyond")
        for op in ("Max", "Min")
        for bound in BOUNDS
        for x in (EDGES, INFINITIES)
    ),
    *(
        case(f"y = {op}(x, w)", x=EDGES, w=np.abs(normal(12)) * sign, atol=0, beyond="far beyond")
        for op, sign in (("Max", 1), ("Min", -1))
    ),
    *(case(f"y = {op}(x, x2)", x=normal(2, 12), x2=normal(12)) for op in ("Max", "Min")),
]


@each_lowering(__file__)
def test_keeps_the_numbers(lowering):
    check(lowering, CASES)
