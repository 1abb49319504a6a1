import numpy as np

from fixtures.lowering_checks import MASKED, case, check, each_lowering
from fixtures.onnx_models import normal

PICTURE = np.abs(normal(1, 2, 5, 6)) * 255
CENTRES = ("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric")
MODES = (
    'mode="linear"',
    'mode="cubic"',
    'nearest_mode="floor"',
    'nearest_mode="round_prefer_ceil"',
    'nearest_mode="round_prefer_floor"',
)
CASES = [
    *(
        case(
            f'y = Resize<{mode}, coordinate_transformation_mode="{centres}">(x, , , s)',
            x=PICTURE,
            s=[1, 2, *size],
            atol=1e-3,
        )
        for mode in MODES
        for centres in CENTRES
        for size in ((10, 12), (1, 4), (7, 9))
    ),
    case(
        'y = Resize<coordinate_transformation_mode="tf_half_pixel_for_nn", nearest_mode="floor">(x, r, r, s)',
        11,
        x=PICTURE,
        r=np.float32([]),
        s=[1, 2, 8, 4],
    ),
    case("y = Resize(x, , s)", x=MASKED[None, None], s=np.float32([1, 1, 2, 1.5])),
]


@each_lowering(__file__)
def test_keeps_the_numbers(lowering):
    check(lowering, CASES)
