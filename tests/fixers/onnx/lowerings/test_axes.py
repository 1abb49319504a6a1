import numpy as np

from fixtures.lowering_checks import EDGES, MASKED, case, check, each_lowering
from fixtures.onnx_models import normal

CUBE = np.stack([MASKED, -MASKED, MASKED[::-1]])
CASES = [
    *(case(f"y = {op}<axis=1>(x)", x=CUBE) for op in ("ArgMax", "ArgMin")),
    case("y = Softmax<axis=0>(x)", x=EDGES),
    case("y, i = TopK<axis=0>(x, k)", x=CUBE, k=[2]),
    case("y = Gather<axis=2>(x, i)", x=CUBE, i=[[-1, 0], [1, -6]]),
    case(f"y = Concat<axis=0>({', '.join('x' * 10)})", x=CUBE),
    case("y = Concat<axis=1>(w, x, w)", x=MASKED, w=-MASKED),
    case("a, b, c = Split<axis=2>(x, s)", x=CUBE, s=[1, 3, 2]),
    *(
        case("y = Slice(x, s, e, a, t)", x=CUBE, s=[start], e=[end], a=[-1], t=[step])
        for start, end, step in ((1, -1, 1), (0, 99, 2), (-1, -99, -2))
    ),
    case("y = Transpose<perm=[5,0,3,2,1,4]>(x)", x=normal(2, 1, 3, 2, 2, 3)),
    *(case(f'y = DepthToSpace<blocksize=2, mode="{mode}">(x)', x=normal(1, 8, 2, 3)) for mode in ("DCR", "CRD")),
    case("y = SpaceToDepth<blocksize=2>(x)", x=normal(1, 2, 4, 6)),
]


@each_lowering(__file__)
def test_keeps_the_numbers(lowering):
    check(lowering, CASES)
