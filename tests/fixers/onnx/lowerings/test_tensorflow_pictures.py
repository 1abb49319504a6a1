from dataclasses import replace

import numpy as np
import tensorflow as tf

from fixtures.lowering_checks import check, each_lowering
from fixtures.onnx_models import normal
from fixtures.tensorflow_cases import tensorflow_case

PICTURE = np.abs(normal(1, 6, 8, 2)) * 255
PADS, KERNEL = np.int32([[0, 0], [1, 2], [2, 1], [0, 0]]), normal(3, 3, 2, 2)
SMOOTHINGS = ("lanczos1", "lanczos3", "lanczos5", "gaussian", "box", "triangle", "keyscubic", "mitchellcubic")
WARP = np.float32([[1.03, 0.21, -1.4, -0.13, 0.91, 0.7, 0.003, 0.002]])


def on_picture(name, *operands, **attrs):
    """The tolerance is 4e-6 of the picture's range."""
    return tensorflow_case(name, PICTURE, *operands, atol=1e-3, **attrs)


def first_batch_norm():
    """TensorFlow has withdrawn this kernel, and documents `batch_normalization` as its replacement."""
    mean, variance, shift, gain = normal(2), np.float32([0, 1e4]), normal(2, seed=1), normal(2, seed=2)
    withdrawn = on_picture(
        "BatchNormWithGlobalNormalization",
        mean,
        variance,
        shift,
        gain,
        variance_epsilon=0.01,
        scale_after_normalization=True,
    )
    return replace(withdrawn, reference=lambda: [tf.nn.batch_normalization(PICTURE, mean, variance, shift, gain, 0.01)])


CASES = [
    *(
        on_picture(
            "ScaleAndTranslate", np.int32([4, 13]), np.float32([0.7, 1.6]), np.float32([0, -1.2]), kernel_type=kind
        )
        for kind in SMOOTHINGS
    ),
    *(
        on_picture("ResizeArea", np.int32(size), align_corners=aligned)
        for size in ([1, 1], [5, 11])
        for aligned in (False, True)
    ),
    on_picture("FusedPadConv2D", PADS, KERNEL, mode="SYMMETRIC", strides=[1, 2, 2, 1], padding="SAME"),
    on_picture(
        "FusedResizeAndPadConv2D", np.int32([9, 10]), PADS, KERNEL, mode="REFLECT", strides=[1] * 4, padding="VALID"
    ),
    first_batch_norm(),
    *(
        tensorflow_case(
            "Dilation2D", -PICTURE, normal(2, 3, 2), strides=[1, 2, 1, 1], rates=[1, 1, 2, 1], padding=padding
        )
        for padding in ("SAME", "VALID")
    ),
    *(
        on_picture(
            "ImageProjectiveTransformV3", WARP, np.int32([7, 9]), np.float32(0.5), interpolation=kind, fill_mode=fill
        )
        for kind in ("BILINEAR", "NEAREST")
        for fill in ("CONSTANT", "NEAREST")
    ),
]


@each_lowering(__file__)
def test_keeps_the_numbers(lowering):
    check(lowering, CASES)
