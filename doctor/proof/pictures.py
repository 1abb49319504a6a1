"""A picture file as one sample of an input."""

from pathlib import Path

import numpy as np

from doctor.errors import UsageError
from doctor.ports import Port

SUFFIXES = {".bmp", ".gif", ".jfif", ".jpe", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
# The value of white in Pillow's deep grey modes. Its own conversion to eight bits clips them instead of scaling.
_WHITES = {"I;16": 65535, "I;16B": 65535, "I;16L": 65535, "I": 65535, "F": 1}


def read_picture(path: Path, port: Port, channels: str | None, is_scaled: bool) -> np.ndarray:
    """Its pixels on the 0 to 255 scale, in the input's size and layout."""
    from PIL import Image, ImageOps

    if not channels or not (is_scaled or port.dtype == "uint8"):
        raise UsageError(
            "pictures need their preprocessing spelt out: --channels rgb|bgr|gray, and --mean and --std on the "
            "0 to 255 scale (--mean 0 --std 255 gives 0 to 1)"
        )
    depth = 1 if channels == "gray" else 3
    shape = port.shape or (None,) * 4
    if len(shape) not in (3, 4):
        raise UsageError(f"a picture cannot feed `{port}`")
    channels_first = shape[-3] == depth and shape[-1] != depth
    height, width = shape[-2:] if channels_first else shape[-3:-1]
    try:
        with Image.open(path) as opened:
            image = ImageOps.exif_transpose(opened)
            if white := _WHITES.get(image.mode):
                image = Image.fromarray(_up_to_255(np.asarray(image), white, path))
            else:
                image = image.convert("L" if depth == 1 else "RGB")
    except (OSError, Image.DecompressionBombError) as error:
        raise UsageError(f"cannot read the picture {path}: {error}") from error
    image = image.resize((width or image.width, height or image.height), Image.Resampling.BILINEAR)
    pixels = np.broadcast_to(np.atleast_3d(np.asarray(image)), (image.height, image.width, depth))
    pixels = pixels if is_scaled else pixels.round()
    pixels = pixels[..., ::-1] if channels == "bgr" else pixels
    pixels = pixels.transpose(2, 0, 1) if channels_first else pixels
    return pixels[None] if len(shape) == 4 else pixels


def _up_to_255(pixels: np.ndarray, white: int, path: Path) -> np.ndarray:
    if not (pixels.min() >= 0 and pixels.max() <= white):
        raise UsageError(f"{path} has values outside 0 to {white}, so its scale is unknown; give it as a .npy file")
    return np.asarray(pixels * (255 / white), np.float32)
