import numpy as np

from fixtures.lowering_checks import case, check, each_lowering
from fixtures.onnx_models import normal

PICTURE = normal(1, 2, 4, 5)
# On the border, between two pixels, and far outside.
PLACES = np.float32([-100, -1.5, -1, -0.3, 0, 1e-8, 0.5, 1, 2.25])
GRID = np.stack(np.meshgrid(PLACES, PLACES), -1)[None]
# The whole picture, a point, an inverted region, and one that leaves the picture.
REGIONS = np.float32([[0, 0, 10, 8], [3, 3, 3, 3], [7, 6, 2, 1], [-9, 3, 21, 17]])
CASES = [
    *(
        case(
            f'y = RoiAlign<output_height=2, output_width=3, sampling_ratio=2, spatial_scale=0.5, coordinate_transformation_mode="{centres}">(x, x2, x3)',
            x=normal(2, 2, 4, 5),
            x2=REGIONS,
            x3=[1, 0, 1, 0],
            atol=1e-5,
        )
        for centres in ("half_pixel", "output_half_pixel")
    ),
    *(
        case(
            f'y = GridSample<mode="{mode}", padding_mode="{padding}", align_corners={aligned}>(x, x2)',
            x=PICTURE,
            x2=GRID,
            atol=1e-4,
        )
        for mode in ("linear", "nearest", "cubic")
        for padding in ("zeros", "border", "reflection")
        for aligned in (0, 1)
    ),
    *(
        case(
            "y = DeformConv<pads=[1,0,1,0]>(x, w, x2, b)",
            x=PICTURE,
            w=normal(3, 2, 2, 2),
            x2=normal(1, 8, 5, 4) * scale,
            b=normal(3),
            atol=1e-5,
        )
        for scale in (0, 3, 100)
    ),
    *(case(f"y = AffineGrid<align_corners={aligned}>(x, s)", x=normal(2, 2, 3), s=[2, 1, 3, 4]) for aligned in (0, 1)),
]


@each_lowering(__file__)
def test_keeps_the_numbers(lowering):
    check(lowering, CASES)
