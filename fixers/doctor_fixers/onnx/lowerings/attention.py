"""ONNX Runtime's attention operators as products and Softmax. Batches and lengths may stay open."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from doctor_fixers.onnx.build import Results, make, op
from doctor_fixers.onnx.domains import MICROSOFT
from doctor_fixers.onnx.graph import Node, Value
from doctor_fixers.onnx.lowering import lowering
from doctor_fixers.onnx.shaping import (
    END,
    as_float,
    cast,
    exact_cast,
    indicator,
    item,
    move_axis,
    part,
    require,
    reshape,
)

_HIDDEN = -1e30


def _length(value: Value, axis: int) -> Value:
    return op.Gather(op.Shape(value), axis % value.rank)


def _places(count: Value) -> Value:
    return as_float(op.Range(np.int64(0), count, np.int64(1)))


def _split_heads(tokens: Value, heads: int) -> Value:
    """[batch, tokens, heads * size] as [batch, heads, tokens, size]."""
    return move_axis(reshape(tokens, [0, 0, heads, tokens.dim(2) // heads]), 2, 1)


def _joined_heads(heads: Value) -> Value:
    return reshape(move_axis(heads, 1, 2), [0, 0, heads.dim(1) * heads.dim(3)])


def _split(packed: Value, sizes: Sequence[int]) -> list[Value]:
    return make("Split", [packed, list(sizes)], {"axis": packed.rank - 1}, len(sizes))


def _scale(node: Node, query: Value) -> float:
    return float(node.attr("scale") or 1 / math.sqrt(query.dim(3)))


def _typed_like(like: Value, results: Sequence[Value]) -> list[Value]:
    return [cast(result, like.dtype) for result in results]


def _attended(node: Node, query: Value, key: Value, value: Value, mask: Value | None, bias: Value | None) -> Value:
    scores = query @ move_axis(key, 3, 2) * _scale(node, query)
    scores = scores + as_float(bias) if bias else scores
    keys, queries = _length(key, 2), _length(query, 2)
    if mask:
        scores = scores + (1 - _unmasked(mask, query, keys)) * node.attr("mask_filter_value", -10000.0)
    if node.attr("unidirectional"):
        own = reshape(_places(queries) + as_float(keys - queries), [-1, 1])
        scores = scores + indicator(op.Greater(reshape(_places(keys), [1, -1]), own)) * _HIDDEN
    return _joined_heads(op.Softmax(scores, axis=3) @ value)


def _unmasked(mask: Value, query: Value, keys: Value) -> Value:
    """1 for the keys that count, in a shape that broadcasts over the scores."""
    if mask.rank > 1:
        require(mask.rank < 4)
        return op.Unsqueeze(as_float(mask), [1, 2] if mask.rank == 2 else [1])
    # A mask of one axis holds each row's length.
    require(mask.shape == (query.shape or ())[:1], "its mask holds more than the rows' lengths")
    return indicator(op.Less(reshape(_places(keys), [1, 1, 1, -1]), reshape(as_float(mask), [-1, 1, 1, 1])))


@lowering("Attention", domain=MICROSOFT, ignores=["mask_filter_value", "rotary_embedding_dim"])
def unfuse_attention(node: Node) -> Results:
    """ONNX Runtime's Attention as products and Softmax."""
    require(not node.attr("do_rotary") and not node.attr("past_present_share_buffer"))
    packed = as_float(node[0]) @ as_float(node[1])
    packed = packed + as_float(node[2]) if node.input(2) else packed
    return _typed_like(node[0], self_attention(node, packed, node.input(3), node.input(4), node.input(5)))


def self_attention(
    node: Node,
    packed: Value,
    mask: Value | None,
    past: Value | None,
    bias: Value | None,
) -> list[Value]:
    """The output and the cache, from the queries, keys and values side by side."""
    sizes = node.attr("qkv_hidden_sizes") or [packed.dim(2) // 3] * 3
    query, key, value = (_split_heads(tokens, node.attr("num_heads")) for tokens in _split(packed, sizes))
    if past:
        key, value = (op.Concat(as_float(item(past, 0, place)), new, axis=2) for place, new in enumerate((key, value)))
    results = [_attended(node, query, key, value, mask, bias)]
    if len(node.outputs) > 1:
        results.append(op.Concat(op.Unsqueeze(key, [0]), op.Unsqueeze(value, [0]), axis=0))
    return results


@lowering("MultiHeadAttention", domain=MICROSOFT, ignores=["mask_filter_value"])
def unfuse_multi_head_attention(node: Node) -> Results:
    """MultiHeadAttention as products and Softmax."""
    require(node[0].rank == 3 and not any(node.inputs[8:]))
    given, heads = [as_float(node[place]) for place in range(3)], node.attr("num_heads")
    if node.input(3):
        sizes = [tokens.dim(2) if tokens.rank == 3 else heads * tokens.dim(3) for tokens in given]
        # Keys and values that come split into heads are a cache, and have their bias already.
        biases = zip(given, _split(as_float(node[3]), sizes), strict=True)
        given = [tokens + bias if tokens.rank == 3 else tokens for tokens, bias in biases]
    query, key, value = (_split_heads(tokens, heads) if tokens.rank == 3 else tokens for tokens in given)
    if node.input(6):
        key, value = op.Concat(as_float(node[6]), key, axis=2), op.Concat(as_float(node[7]), value, axis=2)
    return _typed_like(node[0], [_attended(node, query, key, value, node.input(4), node.input(5)), key, value])


def _rotated(heads: Value, positions: Value, tables: Sequence[Value], width: int, is_interleaved: Any) -> Value:
    """The first `width` values of each head, turned in pairs by the angles at the positions [batch or 1, tokens]."""
    half, size = width // 2, heads.dim(3)
    cos, sin = (op.Unsqueeze(part(as_float(op.Gather(table, positions)), 2, 0, half), [1]) for table in tables)
    if is_interleaved:
        real, imaginary = part(heads, 3, 0, width, 2), part(heads, 3, 1, width, 2)
    else:
        real, imaginary = part(heads, 3, 0, half), part(heads, 3, half, width)
    halves = real * cos - imaginary * sin, real * sin + imaginary * cos
    if is_interleaved:
        turned = reshape(op.Concat(*(op.Unsqueeze(each, [4]) for each in halves), axis=4), [0, 0, 0, width])
    else:
        turned = op.Concat(*halves, axis=3)
    return turned if width == size else op.Concat(turned, part(heads, 3, width, END), axis=3)


@lowering("RotaryEmbedding", domain=MICROSOFT, ignores=["num_heads"])
def unfuse_rotary_embedding(node: Node) -> Results:
    """ONNX Runtime's RotaryEmbedding as a look-up of the angles, and products."""
    require(node.attr("scale", 1) == 1 and not node.attr("is_packed_batching"))
    x, positions = as_float(node[0]), node[1]
    width = node.attr("rotary_embedding_dim") or 2 * node[2].dim(1)
    if x.rank == 3:
        x = _split_heads(x, node.attr("num_heads") if node.attr("rotary_embedding_dim") else x.dim(2) // width)
    if positions.rank < 2:
        # One number is the first token's position.
        positions = exact_cast(reshape(_places(_length(x, 2)) + as_float(positions), [1, -1]), np.int64)
    turned = _rotated(x, positions, [node[2], node[3]], width, node.attr("interleaved"))
    return cast(_joined_heads(turned) if node[0].rank == 3 else turned, node[0].dtype)


@lowering("GroupQueryAttention", domain=MICROSOFT, ignores=["rotary_interleaved", "qk_norm_epsilon"])
def unfuse_group_query_attention(node: Node) -> Results:
    """GroupQueryAttention as products and Softmax, with its cache, its rotation and its sinks."""
    require(not any(node.inputs[12:14]) and not any(node.inputs[16:]) and node.attr("causal", 1))
    require(not any(map(node.attr, ("qk_output", "sliding_window_cache", "kv_cache_bit_width"))))
    require({node.attr("k_quant_type", "NONE"), node.attr("v_quant_type", "NONE")} == {"NONE"})
    query, key, value = _grouped_heads(node)
    count, total = _length(query, 2), exact_cast(reshape(node[6], []), np.int64)
    lengths = reshape(as_float(node[5]), [-1, 1]) + 1
    # A first prompt is padded at its end. Later tokens are the last of their row.
    starts = (lengths - as_float(count)) * indicator(op.Greater(total, count))
    positions = starts + reshape(_places(count), [1, -1])
    if node.attr("do_rotary"):
        angles = node.input(9) or exact_cast(positions, np.int64)
        rotation = angles, [node[7], node[8]], 2 * node[7].dim(1), node.attr("rotary_interleaved")
        query, key = _rotated(query, *rotation), _rotated(key, *rotation)
    own = op.Unsqueeze(positions, [1, 3])
    if node.input(3):
        slots = op.Max(_length(node[3], 2), total)
        key, value = (_cached(as_float(node[3 + n]), new, slots, starts, own) for n, new in enumerate((key, value)))
    weights = _weights(node, _by_group(query, move_axis(key, 3, 2)) * _scale(node, query), own, lengths)
    return _typed_like(node[0], [_joined_heads(_by_group(weights, value)), key, value])


def _grouped_heads(node: Node) -> list[Value]:
    counts = [node.attr("num_heads"), *[node.attr("kv_num_heads")] * 2]
    if node.input(1):
        given = [node[0], node[1], node[2]]
    else:
        given = _split(node[0], [count * node[0].dim(2) // sum(counts) for count in counts])
    heads = [_split_heads(as_float(tokens), count) for tokens, count in zip(given, counts, strict=True)]
    for place, name in enumerate("qk") if node.input(14) else ():
        epsilon = node.attr(f"{name}_norm_epsilon", node.attr("qk_norm_epsilon", 1e-6))
        heads[place] = op.RMSNormalization(heads[place], as_float(node[14 + place]), epsilon=epsilon)
    return heads


def _cached(past: Value, new: Value, slots: Value, starts: Value, own: Value) -> Value:
    """A cache of so many slots: each row's past, its new tokens at their `own` places, and then zeros."""
    spare = reshape(slots - _length(past, 2), [1])
    padded = op.Pad(past, op.Concat(np.zeros(6, np.int64), spare, [0], axis=0))
    places = reshape(_places(slots), [1, 1, -1, 1])
    kept = padded * indicator(op.Less(places, reshape(starts, [-1, 1, 1, 1])))
    return kept + indicator(op.Equal(places, move_axis(own, 2, 3))) @ new


def _by_group(rows: Value, shared: Value) -> Value:
    """Each head's rows times the matrix of its group, which is not copied for each."""
    heads, groups = rows.dim(1), shared.dim(1)
    if heads == groups:
        return rows @ shared
    count, width = reshape(_length(rows, 2), [1]), reshape(_length(shared, 3), [1])
    return op.Reshape(reshape(rows, [0, groups, -1, 0]) @ shared, op.Concat([0, heads], count, width, axis=0))


def _weights(node: Node, scores: Value, own: Value, lengths: Value) -> Value:
    if cap := node.attr("softcap"):
        scores = op.Tanh(scores * (1 / cap)) * cap
    places = reshape(_places(_length(scores, 3)), [1, 1, 1, -1])
    scores = scores + as_float(node[10]) if node.input(10) else scores
    last = op.Min(own, reshape(lengths, [-1, 1, 1, 1]) - 1)
    hidden = indicator(op.Greater(places, last))
    if (window := node.attr("local_window_size", -1)) >= 0:
        hidden = hidden + indicator(op.Less(places, last - (window - 1)))
    scores = scores + hidden * _HIDDEN
    if not (node.attr("smooth_softmax", 0) == 1 or node.input(11)):
        return op.Softmax(scores, axis=3)
    # A sink is one more score, whose share of the weights is thrown away.
    sink = reshape(as_float(node[11]), [1, -1, 1, 1]) if node.input(11) else np.float32(0)
    top = op.Max(op.ReduceMax(scores, [3]), sink)
    powers = op.Exp(scores - top)
    return powers / (op.ReduceSum(powers, [3]) + op.Exp(sink - top))
