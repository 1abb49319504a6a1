"""Tree ensembles with no branches: all the tests at once, and then the leaves that their answers lead to."""

import functools
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from doctor_fixers.onnx.build import Results, op
from doctor_fixers.onnx.domains import CLASSICAL
from doctor_fixers.onnx.graph import Node, Value
from doctor_fixers.onnx.lowering import lowering
from doctor_fixers.onnx.lowerings.classical import best_label, transformed
from doctor_fixers.onnx.shaping import affordable, as_float, indicator, require, with_rank

# What each leaf adds to the scores, by its tree and its number there.
Votes = dict[Any, np.ndarray]
# A block's path matrix grows with the square of this.
_TESTS_PER_BLOCK = 512
# Whether the true branch is taken below, at and above the threshold.
_TAKEN = {"LEQ": (1, 1, 0), "LT": (1, 0, 0), "GTE": (0, 1, 1), "GT": (0, 0, 1), "EQ": (0, 1, 0), "NEQ": (1, 0, 1)}


def _numbers(node: Node, name: str, default: Any = None) -> Any:
    return node.attrs.get(name, node.attrs.get(f"{name}_as_tensor", default))


_of_trees = lowering(
    "TreeEnsembleClassifier",
    "TreeEnsembleRegressor",
    limit="tree ensembles no longer route missing (NaN) features",
    domain=CLASSICAL,
    ignores=["nodes_hitrates", "nodes_hitrates_as_tensor", "nodes_missing_value_tracks_true"],
)


@_of_trees
def trees_by_gathers(node: Node) -> Results:
    """A tree ensemble as gathers, one level of all the trees at a time."""
    return _ensemble(node, _level_by_level)


@_of_trees
def trees_by_products(node: Node) -> Results:
    """A tree ensemble as matrix products."""
    return _ensemble(node, _block_by_block)


def _ensemble(node: Node, total: Callable[[Node, Value, Votes], Value]) -> Results:
    x, labels = as_float(with_rank(node[0], 2)), node.attr("classlabels_int64s")
    prefix = "class" if node.name == "TreeEnsembleClassifier" else "target"
    require(node.attr("aggregate_function", "SUM") in ("SUM", "AVERAGE") and (labels or prefix == "target"))
    columns, weights = node.attr(f"{prefix}_ids"), _numbers(node, f"{prefix}_weights")
    is_binary = prefix == "class" and len(labels) == 2 and len(set(columns)) == 1
    width = 1 if is_binary else node.attr("n_targets") or len(labels)
    votes: Votes = defaultdict(lambda: np.zeros(width))
    for tree, leaf, column, weight in zip(
        node.attr(f"{prefix}_treeids"), node.attr(f"{prefix}_nodeids"), columns, weights, strict=True
    ):
        votes[tree, leaf][0 if is_binary else column] += weight
    scores = total(node, x, votes)
    if node.attr("aggregate_function") == "AVERAGE":
        scores = scores / len(set(node.attr("nodes_treeids")))
    scores = scores + np.asarray(_numbers(node, "base_values", [0]))[-width:]
    if prefix == "target":
        return transformed(scores, node)
    if is_binary:
        is_probability = min(weights) >= 0 and node.attr("post_transform") == "NONE"
        scores = op.Concat(1 - scores if is_probability else -scores, scores, axis=1)
    return [best_label(scores, labels), transformed(scores, node)]


def _taken(node: Node, x: Value, tests: list[int]) -> Value:
    """For each row of x and each test, 1 if its true branch is taken."""
    modes = node.attr("nodes_modes")
    features = op.Gather(x, np.take(node.attr("nodes_featureids"), tests), axis=1)
    thresholds = np.take(_numbers(node, "nodes_values"), tests)[None]
    answers = np.array([_TAKEN[modes[row].removeprefix("BRANCH_")] for row in tests])
    below, at_threshold, above = (answers[:1] if (answers == answers[0]).all() else answers).T[:, None]
    taken = indicator(op.Greater(features, thresholds)) * (above - at_threshold) + at_threshold
    if (below != at_threshold).any():
        taken = taken + indicator(op.Less(features, thresholds)) * (below - at_threshold)
    return taken


def _level_by_level(node: Node, x: Value, votes: Votes) -> Value:
    """`reached` has a 1 for each test of the level that a row of x comes to."""
    trees, modes = node.attr("nodes_treeids"), node.attr("nodes_modes")
    keys = list(zip(trees, node.attr("nodes_nodeids"), strict=True))
    rows = {key: row for row, key in enumerate(keys)}
    sides = [list(zip(trees, node.attr(f"nodes_{side}nodeids"), strict=True)) for side in ("true", "false")]
    children = {side[row] for side in sides for row, mode in enumerate(modes) if mode != "LEAF"}
    roots = [row for row, key in enumerate(keys) if key not in children]
    level, reached, visited = [row for row in roots if modes[row] != "LEAF"], None, 0
    require(level)
    total: Any = sum(votes[keys[row]] for row in roots if modes[row] == "LEAF")
    while level:
        require((visited := visited + len(level)) <= len(keys), "its trees share branches")
        taken = _taken(node, x, level)
        ways = op.Concat(*(way * reached if reached else way for way in (taken, 1 - taken)), axis=1)
        following = [rows[side[row]] for side in sides for row in level]
        leaves = [place for place, row in enumerate(following) if modes[row] == "LEAF"]
        tests = [place for place, row in enumerate(following) if modes[row] != "LEAF"]
        if leaves:
            weights = np.array([votes[keys[row]] * (modes[row] == "LEAF") for row in following])
            total = ways @ weights + total
        level, reached = [following[place] for place in tests], op.Gather(ways, tests, axis=1) if tests else None
    return total


def _block_by_block(node: Node, x: Value, votes: Votes) -> Value:
    return functools.reduce(op.Add, (_block(node, x, block, votes) for block in _blocks(node)))


def _blocks(node: Node) -> Iterator[list[int]]:
    trees = defaultdict(list)
    for row, tree in enumerate(node.attr("nodes_treeids")):
        trees[tree].append(row)
    block: list[int] = []
    for rows in trees.values():
        if block and len(block) + len(rows) > 2 * _TESTS_PER_BLOCK:
            yield block
            block = []
        block += rows
    yield block


def _block(node: Node, x: Value, rows: list[int], votes: Votes) -> Value:
    trees, ids, modes = (node.attr(f"nodes_{name}") for name in ("treeids", "nodeids", "modes"))
    tests, leaves = ([row for row in rows if (modes[row] == "LEAF") == is_leaf] for is_leaf in (False, True))
    require(tests)
    affordable(len(tests), len(leaves))
    parents = {
        (trees[row], node.attr(f"nodes_{side}nodeids")[row]): (position, sign, ids[row])
        for position, row in enumerate(tests)
        for side, sign in (("true", 1), ("false", -1))
    }
    paths = np.zeros((len(tests), len(leaves)), np.float32)
    for column, row in enumerate(leaves):
        at = ids[row]
        while (trees[row], at) in parents and not paths[parents[trees[row], at][0], column]:
            position, paths[position, column], at = parents[trees[row], at]
    reached = op.Relu(_taken(node, x, tests) @ paths + (1 - (paths > 0).sum(axis=0)))
    return reached @ np.array([votes[trees[row], ids[row]] for row in leaves])
