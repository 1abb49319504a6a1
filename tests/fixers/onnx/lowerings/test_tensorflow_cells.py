import numpy as np

from fixtures.lowering_checks import check, each_lowering
from fixtures.onnx_models import normal
from fixtures.tensorflow_cases import tensorflow_case

PEEPHOLES = [normal(5, seed=seed) for seed in range(3)]


def block_lstm(name, scale, **attrs):
    operands = [
        np.int64(4),
        normal(4, 2, 3) * scale,
        normal(2, 5),
        -normal(2, 5),
        normal(8, 20),
        *PEEPHOLES,
        normal(20),
    ]
    return tensorflow_case(name, *operands, fed=4, atol=2e-5, **attrs)


CASES = [
    *(block_lstm("BlockLSTM", scale, use_peephole=True, cell_clip=0.8) for scale in (0, 1, 100)),
    block_lstm("BlockLSTMV2", 1),
    *(
        tensorflow_case(
            "GRUBlockCell",
            normal(2, 3) * scale,
            normal(2, 5),
            normal(8, 10),
            normal(8, 5),
            normal(10),
            normal(5),
            fed=2,
            atol=2e-5,
        )
        for scale in (0, 1, 100)
    ),
]


@each_lowering(__file__)
def test_keeps_the_numbers(lowering):
    check(lowering, CASES)
