import numpy as np

from fixtures.lowering_checks import EDGES, check, each_lowering
from fixtures.tensorflow_cases import tensorflow_case

CASES = [
    *(tensorflow_case(name, EDGES + 0, atol=1e-5) for name in ("Lgamma", "Digamma")),
    *(tensorflow_case(name, EDGES) for name in ("Erfinv", "BesselI0e", "BesselI1e")),
    *(tensorflow_case(name, EDGES[:, :10]) for name in ("BesselI0", "BesselI1")),
    tensorflow_case("Ndtri", np.float32([0, 1e-3, 0.25, 0.5, 0.99, 1])),
]


@each_lowering(__file__)
def test_keeps_the_numbers(lowering):
    check(lowering, CASES)
