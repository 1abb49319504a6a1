"""A detector's last stage, seen from before its threshold and its suppression."""

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np

from doctor_fixers.onnx.graph import SUPPRESS, Graph, Value

# Only this many of the best boxes are compared with all the others.
_MOST_LEADERS = 32


@dataclass(frozen=True)
class Head:
    """`boxes` are [batch, boxes, 1 or classes, 4], if the layer suppresses those that overlap past `overlap`."""

    scores: Value
    threshold: float
    boxes: Value | None = None
    overlap: float = 0.0

    @property
    def values(self) -> list[Value]:
        return [self.scores, self.boxes] if self.boxes else [self.scores]

    def rivals(self, scores: np.ndarray, boxes: np.ndarray) -> np.ndarray:
        """Marks the scores of the boxes that a better box, which has passed the threshold, would suppress."""
        table = scores.reshape(*boxes.shape[:2], -1)
        marks = np.zeros(table.shape, bool)
        for leader in np.argsort(-table, axis=None)[:_MOST_LEADERS]:
            picture, box, label = np.unravel_index(leader, table.shape)
            if (best := table[picture, box, label]) > self.threshold:
                others = boxes[picture, :, label % boxes.shape[2]]
                is_close = _overlaps(others[box], others) > self.overlap
                marks[picture, :, label] |= is_close & (table[picture, :, label] < best)
        return marks.reshape(scores.shape)

    def count_suppressed(self, scores: np.ndarray, boxes: np.ndarray) -> int:
        return int(np.count_nonzero(self.rivals(scores, boxes) & (scores > self.threshold)))


def _overlaps(box: np.ndarray, others: np.ndarray) -> np.ndarray:
    with np.errstate(all="ignore"):
        shared = (np.minimum(box[2:], others[:, 2:]) - np.maximum(box[:2], others[:, :2])).clip(0).prod(axis=1)
        return np.asarray(shared / ((box[2:] - box[:2]).prod() + (others[:, 2:] - others[:, :2]).prod(axis=1) - shared))


def heads_of(graph: Graph, layers: Collection[str]) -> dict[str, Head]:
    """Those of these layers, in a graph with fixed shapes."""
    heads: dict[str, Head] = {}
    for node in graph.nodes:
        if node.origin in layers and node.op == "ThresholdedRelu":
            heads[node.origin] = Head(node[0], node.attr("alpha"))
        elif node.origin in layers and node.op == SUPPRESS:
            head = heads.get(node.origin, Head(node[1], node.attr("threshold")))
            heads[node.origin] = replace(head, boxes=node[0], overlap=node.attr("overlap"))
    return heads
