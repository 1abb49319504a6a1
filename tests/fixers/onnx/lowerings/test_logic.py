import numpy as np

from fixtures.lowering_checks import EDGES, MASKED, WHOLE, case, check, each_lowering

FLAGS = {"x": np.array([[True], [False]]), "x2": np.array([[True, False]])}
ODD = np.float32([[np.nan, np.inf, -np.inf, 0, 1, 3e38]])
COMPARISONS = ("Greater", "Less", "Equal", "GreaterOrEqual", "LessOrEqual")
CASES = [
    *(case(f"y = {op}(x, x2)", x=x.reshape(-1, 1), x2=x.reshape(1, -1)) for op in COMPARISONS for x in (EDGES, WHOLE)),
    *(case(f"y = {op}(x, x2)", x=MASKED.T[:, :1], x2=MASKED[:1], beyond="infinit") for op in COMPARISONS),
    *(case(f"y = {op}(x, x2)", x=ODD.T, x2=ODD, beyond="NaN") for op in COMPARISONS),
    *(case(f"y = {op}(x, x2)", **FLAGS) for op in ("And", "Or", "Xor")),
    case("y = Not(x)", x=FLAGS["x"]),
    case("y = Where(x, x2, x3)", x=EDGES > 0.5, x2=EDGES, x3=EDGES[::-1, ::-1], atol=0),
    case("y = Where(x, x2, w)", x=EDGES > 0.5, x2=EDGES, w=np.float32(-np.inf), beyond="infinit"),
    case("y = Where(x, a, b)", x=FLAGS["x"], a=np.float32([1, np.inf, 2]), b=np.float32(-np.inf), beyond="infinit"),
    # A safe divide: what is not chosen is NaN or infinite.
    case("y = Where(x, x2, w)", x=np.isfinite(ODD), x2=ODD, w=np.float32(0), beyond="NaN"),
    *(case(f"y = {op}(x)", x=ODD) for op in ("IsNaN", "IsInf", "IsInf<detect_positive=0>", "IsInf<detect_negative=0>")),
]


@each_lowering(__file__)
def test_keeps_the_numbers(lowering):
    check(lowering, CASES)
