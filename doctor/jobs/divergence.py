"""Finds where two models part, whatever their tensors are called and whichever layout they are in."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from doctor.ports import TO_NCHW, TO_NHWC
from doctor.proof.agreement import error_between
from doctor.proof.subject import Tensor


def layouts(array: np.ndarray, like: np.ndarray) -> Iterator[np.ndarray]:
    """The ways in which `array` may be the same tensor as `like`."""
    yield array
    squeezed = [size for size in like.shape if size > 1]
    for order in {4: (TO_NCHW, TO_NHWC), 3: ((0, 2, 1),)}.get(array.ndim, ()):
        if [size for size in array.transpose(order).shape if size > 1] == squeezed:
            yield array.transpose(order)


def closest_error(array: np.ndarray, like: np.ndarray) -> float:
    return min(error_between(layout, like) for layout in layouts(array, like))


def layer_errors(own: Sequence[Tensor], others: Sequence[Tensor]) -> dict[str, float]:
    """Each tensor's error against its counterpart: the one of the same name, or else the likeliest of its size."""
    by_name = {tensor.name: tensor.value for tensor in others}
    by_size = defaultdict(list)
    for tensor in others:
        by_size[tensor.value.size].append((_fingerprint(tensor.value), tensor.value))
    errors = {}
    for tensor in own:
        value, mark = tensor.value, _fingerprint(tensor.value)
        if (
            tensor.name in by_name
            and by_name[tensor.name].shape == value.shape
            and error_between(value, by_name[tensor.name]) < 1e-6
        ):
            errors[tensor.name] = error_between(value, by_name[tensor.name])
        elif alike := sorted(by_size[value.size], key=lambda other: np.abs(other[0] - mark).sum())[:4]:
            errors[tensor.name] = min(closest_error(value, other) for _, other in alike)
    return errors


def _fingerprint(array: np.ndarray) -> np.ndarray:
    """The same in any layout."""
    if not array.size or array.dtype.kind not in "biuf":
        return np.zeros(3)
    with np.errstate(all="ignore"):
        return np.nan_to_num([array.mean(dtype=np.float64), array.std(dtype=np.float64), float(array.max())])


def first_divergence(own: Sequence[Tensor], errors: dict[str, float], tolerance: float) -> Tensor | None:
    """The first tensor that is wrong for good.

    One with no counterpart may only be a step that the other model fuses, so it counts only if nothing after it agrees.
    """
    recovers: set[str] = set()
    for tensor in reversed(own):
        is_telling = (
            tensor.value.dtype.kind == "f" and tensor.value.size > 1 and tensor.value.min() != tensor.value.max()
        )
        if tensor.name in recovers or (is_telling and errors.get(tensor.name, np.inf) <= tolerance):
            recovers.update((tensor.name, *tensor.inputs))
    lost = [
        tensor
        for tensor in own
        if tensor.name not in recovers
        and errors.get(tensor.name, np.inf) > tolerance
        and tensor.value.dtype.kind == "f"
    ]
    return lost[0] if lost else None


def first_not_finite(tensors: Sequence[Tensor]) -> Tensor | None:
    """Where the NaN or infinity in the last such tensor comes from."""
    bad = {
        tensor.name: tensor
        for tensor in tensors
        if tensor.value.dtype.kind == "f" and not np.isfinite(tensor.value).all()
    }
    origin = next(reversed(bad.values()), None)
    while origin and (
        earlier := next((bad[name] for name in origin.inputs if name in bad and bad[name] is not origin), None)
    ):
        del bad[origin.name]
        origin = earlier
    return origin
