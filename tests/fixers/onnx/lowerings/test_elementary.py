import numpy as np

from fixtures.lowering_checks import EDGES, INFINITIES, MASKED, WHOLE, case, check, each_lowering

FUNCTIONS = [
    "Neg",
    "Abs",
    "Reciprocal",
    "Sqrt",
    "Ceil",
    "Tan",
    "Cosh",
    "Sinh",
    "Asinh",
    "Acosh",
    "Atanh",
    "Asin",
    "Sign",
    "Atan",
]
# Adding zero turns -0 into 0: at a pole, the sign of the infinity is not kept.
BASES = EDGES + 0
CASES = [
    # With no absolute tolerance, small results must have their digits too.
    *(case(f"y = {op}(x)", x=x, atol=0) for op in FUNCTIONS for x in (EDGES, INFINITIES)),
    *(case(f"y = {op}(x)", 29, x=x, atol=0) for op in ("Log1p", "Expm1") for x in (EDGES, INFINITIES)),
    *(case(f"y = {op}(x)", x=EDGES) for op in ("Acos", "Erf", "Round")),
    case("y = Erf(x)", x=INFINITIES),
    *(case(f"y = Mod<fmod={fmod}>(x, w)", 28, x=EDGES[:, 2:], w=np.float32(w)) for fmod in (0, 1) for w in (2, -0.5)),
    *(case(f"y = Mod<fmod={fmod}>(x, w)", 28, x=EDGES, w=np.float32(-0.1), beyond="quotient") for fmod in (0, 1)),
    *(case(f"y = Mod<fmod={fmod}>(x, w)", x=WHOLE, w=w) for fmod in (0, 1) for w in (7, -2)),
    *(case("y = Pow(x, w)", x=BASES, w=np.float32(w)) for w in (0, 0.01, 0.5, -0.5, -1, 2, 3, 5, -2)),
    case("y = Pow(x, x2)", x=BASES.reshape(-1, 1), x2=np.float32([0, 0.01, 1, 2, 3, -1, -2.5])),
    *(case(f"y = {op}(x, x2, w)", x=MASKED, x2=MASKED[0], w=np.float32(2)) for op in ("Sum", "Mean", "Max", "Min")),
]


@each_lowering(__file__)
def test_keeps_the_numbers(lowering):
    check(lowering, CASES)
