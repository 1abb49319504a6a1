"""Random draws from other ones, and for a runtime that has none, their typical value."""

import numpy as np

from doctor_fixers.onnx.build import Results, op
from doctor_fixers.onnx.graph import Node
from doctor_fixers.onnx.lowering import Stage, lowering
from doctor_fixers.onnx.shaping import as_float, exact_cast, require

_NOT_RANDOM = "it no longer samples: each random number is replaced by its mean"
_LEAST_DRAW = 1e-20


@lowering("Multinomial", ignores=["seed"])
def sample_by_noisy_maximum(node: Node) -> Results:
    """Multinomial as the largest of the scores with Gumbel noise added."""
    scores = op.Expand(op.Unsqueeze(as_float(node[0]), [1]), [1, node.attr("sample_size"), 1])
    noise = op.Log(-op.Log(op.Max(op.RandomUniformLike(scores), _LEAST_DRAW)))
    return exact_cast(op.ArgMax(scores - noise, axis=2, keepdims=0), node.output.dtype)


@lowering(
    "RandomNormal",
    "RandomNormalLike",
    "RandomUniform",
    "RandomUniformLike",
    stage=Stage.LAST_RESORT,
    limit=_NOT_RANDOM,
    ignores=["seed", "scale"],
)
def mean_for_noise(node: Node) -> Results:
    """A random draw as its mean."""
    require(node.output.is_float)
    mean = node.attr("mean") if "Normal" in node.op else (node.attr("low") + node.attr("high")) / 2
    shape = op.Shape(node[0]) if node.inputs else node.attr("shape")
    return op.Expand(np.asarray(mean, node.output.dtype), shape)
