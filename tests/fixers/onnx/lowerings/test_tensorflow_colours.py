import numpy as np

from fixtures.lowering_checks import check, each_lowering
from fixtures.tensorflow_cases import tensorflow_case

# Black, white, grey, and each channel as the largest, with ties.
LEVELS = np.float32([0, 0.25, 1])
COLOURS = np.stack(np.meshgrid(LEVELS, LEVELS, LEVELS), -1)
CASES = [
    *(tensorflow_case("RGBToHSV", COLOURS * scale) for scale in (1, 255)),
    tensorflow_case("HSVToRGB", COLOURS),
    *(tensorflow_case("AdjustHue", COLOURS * 255, np.float32(turn), atol=1e-3) for turn in (0, -0.3, 1)),
    *(tensorflow_case("AdjustSaturation", COLOURS, np.float32(factor)) for factor in (0, 1.4)),
]


@each_lowering(__file__)
def test_keeps_the_numbers(lowering):
    check(lowering, CASES)
