"""The ai.onnx.ml operators that scikit-learn pipelines export."""

import numpy as np

from doctor_fixers.onnx.build import Results, op
from doctor_fixers.onnx.domains import CLASSICAL
from doctor_fixers.onnx.graph import Node, Value, constant
from doctor_fixers.onnx.lowering import lowering
from doctor_fixers.onnx.shaping import as_float, cast, indicator, require, reshape, with_rank


def transformed(scores: Value, node: Node) -> Value:
    transform = node.attr("post_transform", "NONE")
    if transform == "SOFTMAX":
        return op.Softmax(scores, axis=1)
    if transform == "LOGISTIC":
        return op.Sigmoid(scores)
    require(transform == "NONE", f"it has no formula for {transform}")
    return scores


def best_label(scores: Value, labels: list[int] | None) -> Value:
    require(labels, "its labels are strings")
    index = op.ArgMax(scores, axis=1, keepdims=0)
    return index if labels == list(range(len(labels or []))) else op.Gather(constant(labels, np.int64), index)


@lowering(
    "ZipMap",
    limit="class probabilities come as a matrix, not as a list of maps",
    domain=CLASSICAL,
    ignores=["classlabels_int64s", "classlabels_strings"],
)
def drop_zip_map(node: Node) -> Results:
    """Return the probabilities that ZipMap would have put in maps."""
    return node[0]


@lowering("Scaler", domain=CLASSICAL)
def scaler(node: Node) -> Results:
    """Scaler as a subtraction and a product."""
    return (as_float(node[0]) - node.attr("offset", 0)) * node.attr("scale", 1)


@lowering("Normalizer", domain=CLASSICAL)
def normalizer(node: Node) -> Results:
    """Normalizer from a reduction."""
    x = as_float(node[0])
    norm = {"MAX": op.ReduceMax, "L1": op.ReduceL1, "L2": op.ReduceL2}[node.attr("norm")](x, [-1])
    return x / (norm + indicator(op.Equal(norm, 0)))


@lowering("Binarizer", domain=CLASSICAL)
def binarizer(node: Node) -> Results:
    """Binarizer as a comparison."""
    return cast(op.Greater(node[0], node.attr("threshold")), node[0].dtype)


@lowering("Imputer", domain=CLASSICAL, ignores=["replaced_value_int64"])
def imputer(node: Node) -> Results:
    """Imputer as Where."""
    require(node[0].is_float)
    missing = node.attr("replaced_value_float")
    return op.Where(
        op.IsNaN(node[0]) if np.isnan(missing) else op.Equal(node[0], missing),
        node.attr("imputed_value_floats"),
        node[0],
    )


@lowering("ArrayFeatureExtractor", domain=CLASSICAL)
def feature_extractor(node: Node) -> Results:
    """ArrayFeatureExtractor as Gather."""
    return op.Gather(with_rank(node[0], 2), reshape(node[1], [-1]), axis=-1)


@lowering("LinearRegressor", "LinearClassifier", domain=CLASSICAL, ignores=["multi_class", "targets"])
def linear_model(node: Node) -> Results:
    """A linear model as MatMul."""
    x = as_float(with_rank(node[0], 2))
    scores = x @ np.reshape(node.attr("coefficients"), (-1, x.dim(1))).T + node.attr("intercepts", 0)
    if node.name == "LinearRegressor":
        return transformed(scores, node)
    require(scores.dim(1) > 1)
    return [best_label(scores, node.attr("classlabels_ints")), transformed(scores, node)]
