import numpy as np

from fixtures.lowering_checks import case, check, each_lowering
from fixtures.onnx_models import normal


def layer(op, settings, ways=1, scale=1, lengths=(4, 1)):
    gates = {"LSTM": 4, "GRU": 3, "RNN": 1}[op] * 3
    weights = {
        "w": normal(ways, gates, 5),
        "r": normal(ways, gates, 3),
        "b": normal(ways, 2 * gates),
        "p": normal(ways, 9),
    }
    operands = "x, w, r, b, x2, x3" + ", x3, p" * (op == "LSTM")
    feeds = {"x": normal(4, 2, 5) * scale, "x2": np.int32(lengths), "x3": normal(ways, 2, 3)}
    return case(f"y, h = {op}<hidden_size=3, {settings}>({operands})", atol=2e-5, **feeds, **weights)


CASES = [
    *(layer(op, 'direction="bidirectional"', 2, scale) for op in ("LSTM", "GRU", "RNN") for scale in (0, 1, 100)),
    *(layer(op, 'direction="reverse"', lengths=(0, 3)) for op in ("LSTM", "GRU")),
    layer("LSTM", 'activations=["Sigmoid", "Tanh", "Tanh"]'),
    case(
        "y = GRU<hidden_size=3>(x, w, r, b, n, h)",
        x=normal(4, 2, 5),
        w=normal(1, 9, 5),
        r=normal(1, 9, 3),
        b=normal(1, 18),
        n=np.int32([4, 4]),
        h=np.zeros((1, 2, 3), np.float32),
        atol=2e-5,
    ),
    layer("GRU", "linear_before_reset=1"),
    layer("LSTM", "clip=0.5"),
    layer("LSTM", "input_forget=1"),
    layer("LSTM", 'activations=["HardSigmoid", "Relu", "Softsign"], activation_alpha=[0.2], activation_beta=[0.5]'),
]


@each_lowering(__file__)
def test_keeps_the_numbers(lowering):
    check(lowering, CASES)
