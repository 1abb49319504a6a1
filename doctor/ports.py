"""A source's inputs and outputs, and how a written model's map to them."""

from dataclasses import asdict, dataclass, field
from itertools import zip_longest
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import numpy as np

Dims = tuple[int | None, ...]
Arrays = dict[str, "np.ndarray"]
TO_NCHW = (0, 3, 1, 2)
TO_NHWC = (0, 2, 3, 1)


def show_shape(shape: tuple[Any, ...] | None) -> str:
    return "[any shape]" if shape is None else f"[{','.join('?' if size is None else str(size) for size in shape)}]"


@dataclass(frozen=True)
class Port:
    """An input or output of the source.

    `bound` is the size of the table that an integer input indexes. `usual` is the height and width that the model
    resizes a picture to. `channels` is the size that a convolution needs an open last axis to have. `example` is the
    shape that the model was made for, where it takes others too. A sequence of tensors is one array, with its
    elements along the first axis. `size_names` has the model's name for each open size, such as `past + sequence`.
    """

    name: str
    dtype: str | None = None
    shape: Dims | None = None
    bound: int | None = None
    usual: tuple[int, ...] | None = None
    channels: int | None = None
    example: tuple[int, ...] | None = None
    is_sequence: bool = False
    size_names: tuple[str | None, ...] = field(default=(), compare=False)

    def accepts(self, shape: tuple[int, ...]) -> bool:
        if self.shape is None:
            return True
        return len(shape) == len(self.shape) and all(a in (None, b) for a, b in zip(self.shape, shape, strict=True))

    def __str__(self) -> str:
        return f"{self.name}: {self.dtype or 'unknown type'}{show_shape(self.named_shape)}"

    @property
    def named_shape(self) -> tuple[int | str | None, ...] | None:
        return self.shape and tuple(name or size for size, name in zip_longest(self.shape, self.size_names))


@dataclass(frozen=True)
class Binding:
    """One entry of the manifest's `inputs` or `outputs`. `quantization` is (scale, zero point), for integer edges."""

    source: str
    name: str | None
    transpose: tuple[int, ...] | None = None
    reshape: tuple[int, ...] | None = None
    dtype: str | None = None
    quantization: tuple[float, int] | None = None
    sequence: bool | None = None

    def apply(self, array: np.ndarray) -> np.ndarray:
        if self.transpose:
            array = array.transpose(self.transpose)
        if self.reshape:
            array = array.reshape(self.reshape)
        if self.quantization:
            low, high = (0, 255) if self.dtype == "uint8" else (-128, 127)
            array = (array / self.quantization[0] + self.quantization[1]).round().clip(low, high)
        return array.astype(self.dtype or array.dtype, order="C", copy=False)

    def fed(self, array: np.ndarray) -> np.ndarray | list[np.ndarray]:
        return list(self.apply(array)) if self.sequence else self.apply(array)

    def restore(self, array: np.ndarray) -> np.ndarray:
        """An output, as the source gives it."""
        if self.quantization:
            array = (array.astype("float32") - self.quantization[1]) * self.quantization[0]
        return array.transpose(self.transpose) if self.transpose and array.ndim == len(self.transpose) else array

    def to_json(self) -> dict[str, Any]:
        return {key: value for key, value in asdict(self).items() if value is not None or key == "name"}


@dataclass(frozen=True)
class State:
    """A variable that became an input. It starts as zeros, and the output `next` feeds it on the following call."""

    name: str
    shape: tuple[int, ...]
    dtype: str
    next: str
