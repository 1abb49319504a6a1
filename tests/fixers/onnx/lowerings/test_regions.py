import numpy as np

from fixtures.lowering_checks import case, check, each_lowering
from fixtures.onnx_models import normal

# The whole map, one cell, corners at halves, an inverted region, and one that leaves the map.
REGIONS = np.float32([[0, 0, 0, 12, 9], [0, 4, 4, 4, 4], [0, 1, 3, 9, 7], [0, 8, 8, 2, 2], [0, -6, 5, 40, 30]])
CASES = [
    case("y = MaxRoiPool<pooled_shape=[2,3], spatial_scale=0.5>(x, x2)", x=x, x2=REGIONS)
    for x in (normal(1, 2, 5, 7), -np.abs(normal(1, 2, 5, 7)) * 1e4)
]


@each_lowering(__file__)
def test_keeps_the_numbers(lowering):
    check(lowering, CASES)
