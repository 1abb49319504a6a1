import numpy as np

from doctor_fixers.onnx.graph import Graph, Value
from doctor_fixers.onnx.suppression import suppress
from fixtures.lowering_checks import Case, check, each_lowering
from fixtures.onnx_models import normal


def overlap_of(a, b):
    shared = np.prod(np.maximum(np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]), 0))
    return shared / (np.prod(a[2:] - a[:2]) + np.prod(b[2:] - b[:2]) - shared)


def by_definition(boxes, scores, per_class, total, overlap, threshold):
    """Greedy suppression in plain Python. The rows are the box's number, its class, its score, and 1."""
    rows = []
    for label, column in enumerate(scores.T):
        kept = []
        for number in np.argsort(-column, kind="stable"):
            if column[number] > threshold and all(overlap_of(boxes[number], boxes[other]) <= overlap for other in kept):
                kept.append(number)
        rows += [(number, label, column[number], 1) for number in kept[:per_class]]
    rows = sorted(rows, key=lambda row: -row[2]) + [(0, 0, 0, 0)] * total
    return list(np.float32(rows[:total]).T[:, None])


def detector(threshold):
    corners = normal(20, 2)
    boxes, scores = np.concatenate([corners, corners + 1], axis=1), normal(20, 3).round(1)
    feeds, settings = {"boxes": boxes[None, :, None], "scores": scores[None]}, (4, 9, 0.3, threshold)
    inputs = [Value(array.dtype, array.shape, name) for name, array in feeds.items()]
    graph = Graph(inputs, suppress(*inputs, None, *settings))
    return Case(f"above {threshold}", feeds, lambda: by_definition(boxes, scores, *settings), lambda _: graph)


# Every box, the cap, a few, and none.
CASES = [detector(threshold) for threshold in (-np.inf, 0.05, 0.75, 9)]


@each_lowering(__file__)
def test_keeps_the_numbers(lowering):
    check(lowering, CASES)
