from fixtures.lowering_checks import EDGES, MASKED, case, check, each_lowering

# Too large to be folded while the graph is made.
LONG = 4_200_000
CASES = [
    case("y = ConstantOfShape<value=float[1]{-2}>(s)", s=[LONG]),
    case("y = Shrink<lambd=1.5, bias=0.5>(x)", x=EDGES),
    case("y = HardSwish(x)", x=EDGES),
    case("y = Max(x, x2)", x=MASKED, x2=-MASKED),
    case("y = Reshape(x, s)", x=MASKED, s=[3, -1]),
]


@each_lowering(__file__)
def test_keeps_the_numbers(lowering):
    check(lowering, CASES)
