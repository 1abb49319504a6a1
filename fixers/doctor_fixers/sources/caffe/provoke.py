"""Makes a picture in which a detector finds things. In noise most find nothing, and empty results prove nothing."""

from collections.abc import Iterator, Sequence

import numpy as np

from doctor.ports import Arrays
from doctor.runtimes.session import Session
from doctor_fixers.onnx import save
from doctor_fixers.onnx.build import op
from doctor_fixers.onnx.gradient import gradient
from doctor_fixers.onnx.graph import Graph, Value
from doctor_fixers.onnx.suppression import with_standard_operators
from doctor_fixers.sources.caffe.heads import Head

# The boxes that each head should find, and should suppress.
ENOUGH = 8
_ENOUGH_SUPPRESSED = 4
# Each step raises this many of the best scores that are still too low, and as many of their rivals'.
_RAISED = 24
_MOST_STEPS = 24
_STEP = 0.06
_MOMENTUM = 0.5
_TINY = 1e-30
_OPSET = 21
# Detectors reduce a picture by this factor or a smaller one, so after such a shift they find the same things.
_STRIDE = 32
_NOISE = 0.03


class _Climb:
    """A graph that gives the heads' values, and the slope at the input `name` of the scores that its masks mark."""

    def __init__(self, graph: Graph, heads: Sequence[Head], name: str, session: Session) -> None:
        self._heads, self._name, self._session = heads, name, session
        masks = [Value(np.float32, head.scores.shape, f"mask {index}") for index, head in enumerate(heads)]
        # The slope of a score's logarithm does not vanish where the score does.
        seeds = {head.scores: mask / op.Max(head.scores, _TINY) for head, mask in zip(heads, masks, strict=True)}
        slope = gradient(graph, seeds, next(value for value in graph.inputs if value.name == name))
        climb = Graph([*graph.inputs, *masks], [slope, *(value for head in heads for value in head.values)])
        self._masks, self._path, self._outputs = masks, session.folder() / "climb.onnx", save.output_names(climb)
        save.save(with_standard_operators(climb), self._path, _OPSET)

    def pictures(self, feed: Arrays, low: float, high: float) -> Iterator[tuple[np.ndarray, float]]:
        """Each step's picture, and how much of what is wanted it has: 1 is all."""
        start = feed[self._name]
        place, velocity = (start - start.min()) / max(np.ptp(start), _TINY), np.zeros_like(start)
        marks = {mask.name: np.ones(mask.dims, np.float32) for mask in self._masks}
        for _ in range(_MOST_STEPS):
            picture = (low + (high - low) * place).astype(np.float32)
            values = self._run(feed | marks | {self._name: picture})
            uphill, shares = next(values), []
            for head, mask in zip(self._heads, self._masks, strict=True):
                share, marks[mask.name] = _judged(head, *(next(values) for _ in head.values))
                shares.append(share)
            yield picture, float(np.mean(shares))
            velocity = _MOMENTUM * velocity + uphill / max(np.abs(uphill).mean(), _TINY)
            place = (place + _STEP * np.sign(velocity)).clip(0, 1)

    def _run(self, feed: Arrays) -> Iterator[np.ndarray]:
        reply = self._session.worker("ort").call(
            "run", model=str(self._path), feeds=[feed], outputs=self._outputs, keep=True
        )
        return (np.nan_to_num(reply["outputs"][0][name]) for name in self._outputs)


def _judged(head: Head, scores: np.ndarray, boxes: np.ndarray | None = None) -> tuple[float, np.ndarray]:
    """How much of what is wanted the head has, and a mask of the scores to raise next."""
    # Clear of the threshold, so that it is still passed in a noisy copy of the picture.
    goal = head.threshold + (1 - head.threshold) / 4
    is_clear, is_low = scores > goal, scores < (1 + goal) / 2
    shares = [np.count_nonzero(scores > head.threshold) / ENOUGH, np.count_nonzero(is_clear) / ENOUGH]
    # A head that has plenty leaves the picture to the others.
    marks = _best(scores * is_low) * (shares[-1] < 2)
    if boxes is not None:
        rivals = head.rivals(scores, boxes)
        shares.append(np.count_nonzero(rivals & is_clear) / _ENOUGH_SUPPRESSED)
        marks |= _best(scores * (rivals & is_low))
    return float(np.minimum(shares, 1).mean()), marks.astype(np.float32)


def _best(scores: np.ndarray) -> np.ndarray:
    marks = np.zeros(scores.shape, bool)
    marks.flat[np.argpartition(-scores.ravel(), min(_RAISED, scores.size - 1))[:_RAISED]] = True
    return marks & (scores > 0)


def provoking_picture(
    graph: Graph, heads: Sequence[Head], feed: Arrays, name: str, ranges: list[tuple[float, float]], session: Session
) -> np.ndarray | None:
    """Climbs from `feed[name]`, in each range of values until one is enough. Raises Decline if there is no slope."""
    climb, best, most = _Climb(graph, heads, name, session), None, 0.0
    for low, high in ranges:
        for picture, share in climb.pictures(feed, low, high):
            if share == 1:
                return picture
            if share > most:
                best, most = picture, share
    return best


def variation(picture: np.ndarray, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    """The picture moved about, repeated or cut to this shape, and with noise of its own."""
    copies = []
    for _ in range(shape[0]):
        copy = picture[0]
        for axis, length in enumerate(shape[2:], 1):
            copy = copy.take(np.arange(length) + _STRIDE * rng.integers(-1, 2), axis, mode="wrap")
        copies.append(copy)
    noise = (rng.random(shape, dtype=np.float32) - 0.5) * (_NOISE * np.ptp(picture))
    return (np.stack(copies) + noise).clip(picture.min(), picture.max())
