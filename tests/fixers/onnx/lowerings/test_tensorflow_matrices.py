import numpy as np

from fixtures.lowering_checks import EDGES, MASKED, check, each_lowering
from fixtures.onnx_models import normal
from fixtures.tensorflow_cases import tensorflow_case

# Well conditioned, with a first pivot of zero.
SQUARE = np.float32(normal(2, 4, 4) * (1 - np.eye(4)) / 4 + np.roll(np.eye(4), 1, 0) * 2)
DEFINITE = SQUARE @ SQUARE.mT
CASES = [
    *(tensorflow_case("MatrixInverse", SQUARE * scale, atol=1e-6 / scale) for scale in (1e-4, 1, 1e4)),
    tensorflow_case("MatrixSolve", SQUARE, normal(2, 4, 3), fed=2, adjoint=True),
    *(
        tensorflow_case("MatrixTriangularSolve", DEFINITE, normal(2, 4, 3), fed=2, lower=lower)
        for lower in (True, False)
    ),
    *(tensorflow_case("LogMatrixDeterminant", SQUARE * scale) for scale in (-1e-8, 1e4)),
    *(tensorflow_case("Cholesky", DEFINITE * scale, atol=1e-6 * scale**0.5) for scale in (1e-8, 1e4)),
    tensorflow_case("Diag", MASKED),
    tensorflow_case("DiagPart", EDGES[:, :8].reshape(2, 2, 2, 2)),
]


@each_lowering(__file__)
def test_keeps_the_numbers(lowering):
    check(lowering, CASES)
