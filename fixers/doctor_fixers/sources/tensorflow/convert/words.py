"""Strings in ONNX. It cannot delete punctuation from a text, so each word becomes a number: a hash of its letters.

A vocabulary is hashed in the same way. The graph that tf2onnx gets has operators of ours where strings were read.
"""

import re
import string
from collections.abc import Iterable
from typing import Any

import numpy as np

from doctor.formats.graphdef.graph import GraphIndex, attr, data_inputs, stored, tensor
from doctor.formats.tensorflow_protos import DTYPES
from doctor.runtimes.session import Worker
from doctor_fixers.onnx.build import Results, make, op, simplifier
from doctor_fixers.onnx.graph import Node, Value
from doctor_fixers.onnx.shaping import cast, item, part, require, reshape, stack
from doctor_fixers.sources.tensorflow.convert.exact_mappings import DOMAIN
from doctor_fixers.sources.tensorflow.frozen.edit import add_node, become, become_const, dtype_name, rewire
from doctor_fixers.sources.tensorflow.frozen.interface import Network
from doctor_fixers.sources.tensorflow.frozen.tables import FILL, FIND, Table, table_of

_SPLIT = "HashWords"
_SPACE, _DELETED = -1, 0
# A hash is a sum of products of two numbers below this, so int64 holds the running sum of a long text.
_FACTOR_BOUND = 2**20
_ONE_CLASS = re.compile(r"\[(?!\^)(?:\\[^A-Za-z0-9]|[^\]\[\\])+\]")
_KINDS = {"O": "strings", "i": "int64s", "f": "floats"}


def without_strings(network: Network, worker: Worker) -> tuple[Network, list[str]]:
    """Also gives the names of our operators in it. What is not understood stays, and then has no conversion."""
    if not any(node.op == FIND for node in network.proto.node):
        return network, []
    network, ours = network.pruned(), {}
    graph = GraphIndex(network.proto)
    tables = {node.name: table for node in network.proto.node if node.op == FIND and (table := table_of(graph, node))}
    for split in [node for node in network.proto.node if node.op == "StringSplitV2"]:
        if _hash_words(network.proto, graph, split, tables):
            ours[_SPLIT] = split, ["string", "int32", "int64", "int64"], ["int64"] * 3
    for node in list(network.proto.node):
        is_text = node.op in ("Equal", "NotEqual") and DTYPES.get(attr(node, "T").type) == "str"
        if is_text and (word := stored(graph, node.input[1])) is not None and word.shape == ():
            # Equal takes strings only from opset 19.
            one = become_const(add_node(network.proto, f"{node.name}/one"), np.array(1)).name
            find = become(add_node(network.proto, f"{node.name}/find"), FIND, ["", node.input[0], f"{node.name}/zero"])
            become_const(add_node(network.proto, f"{node.name}/zero"), np.array(0))
            tables[find.name] = Table(word[None], np.array([1]))
            become(node, node.op, [find.name, one], T="int64")
    nodes = GraphIndex(network.proto).nodes
    for name, table in tables.items():
        lookup, types = _look_up(network.proto, nodes[name], table)
        ours[lookup.op] = lookup, [types[0], *types, types[1]], types[1:]
    for node, inputs, outputs in ours.values():
        worker.call("declare_operator", node=node.SerializeToString(), inputs=inputs, outputs=outputs)
    for node in network.proto.node:
        node.input[:] = [name for name in node.input if name[0] != "^" or nodes[name[1:]].op != FILL]
    return network.pruned(), list(ours)


def _look_up(proto: Any, find: Any, table: Table) -> tuple[Any, list[str]]:
    """An operator that is only declared has no shape, so a Reshape follows it."""
    _, queries, default = find.input[:3]
    types = [dtype_name(column) for column in table]
    columns = [become_const(add_node(proto, f"{find.name}/{n}"), column).name for n, column in enumerate(table)]
    lookup = become(add_node(proto, f"{find.name}/lookup"), _lookup_name(*types), [queries, *columns, default])
    shape = become(add_node(proto, f"{find.name}/shape"), "Shape", [queries], T=types[0], out_type="int32").name
    become(find, "Reshape", [lookup.name, shape], T=types[1], Tshape="int32")
    return lookup, ["string" if name == "str" else name for name in types]


def _lookup_name(keys: str, values: str) -> str:
    return f"LookUp{keys.title()}To{values.title()}"


def _hash_words(proto: Any, graph: GraphIndex, split: Any, tables: dict[str, Table]) -> bool:
    """For a split at white space whose words are only looked up, or compared with constants."""
    words = f"{split.name}:1"
    readers = [node for node in graph.readers[split.name] if words in data_inputs(node)]
    compared = {node.name: stored(graph, node.input[1]) for node in readers if node.op in ("Equal", "NotEqual")}
    columns = {node.name: tables[node.name].keys for node in readers if node.name in tables} | compared
    separator = stored(graph, split.input[1])
    if len(columns) < len(readers) or any(column is None for column in columns.values()):
        return False
    if separator is None or separator.item() or attr(split, "maxsplit").i > 0:
        return False
    texts = {name: [word.decode(errors="replace") for word in np.ravel(column)] for name, column in columns.items()}  # type: ignore[arg-type]
    hasher = _Hasher(word for column in texts.values() for word in column)
    for node in readers:
        hashes = np.array(list(map(hasher, texts[node.name])), np.int64)
        if node.name in tables:
            tables[node.name] = Table(hashes, tables[node.name].values)
        else:
            constant = become_const(add_node(proto, f"{node.name}/hash"), hashes.reshape(np.shape(columns[node.name])))  # type: ignore[arg-type]
            become(node, node.op, [words, constant.name], T="int64")
    letters = hasher.letters(_absorb_cleaning(proto, graph, split))
    arrays = np.array(list(map(ord, letters)), np.int32), np.array(list(letters.values())), hasher.places
    constants = [become_const(add_node(proto, f"{split.name}/{n}"), array).name for n, array in enumerate(arrays)]
    become(split, _SPLIT, [split.input[0], *constants])
    for port, shape in enumerate(([-1, 2], [-1], [2])):
        sizes = become_const(add_node(proto, f"{split.name}/sizes_{port}"), np.array(shape, np.int32)).name
        shaped = add_node(proto, f"{split.name}/shaped_{port}")
        rewire(proto, {f"{split.name}:{port}": shaped.name})
        become(shaped, "Reshape", [f"{split.name}:{port}", sizes], T="int64", Tshape="int32")
    return True


def _absorb_cleaning(proto: Any, graph: GraphIndex, split: Any) -> dict[str, str]:
    """Bypasses the lowering of case and the deleting of characters before a split. Gives what each one becomes."""
    changes: dict[str, str] = {}
    node = graph.producer(split.input[0])
    while node is not None and len(graph.readers[node.name]) == 1:
        pattern = attr(node, "pattern").s.decode(errors="replace")
        is_global = "replace_global" not in node.attr or attr(node, "replace_global").b
        is_deletion = is_global and not attr(node, "rewrite").s and pattern.isascii() and _ONE_CLASS.fullmatch(pattern)
        if node.op == "StringLower" and not attr(node, "encoding").s:
            earlier = {letter: letter.lower() for letter in string.ascii_uppercase}
        elif node.op == "StaticRegexReplace" and is_deletion:
            earlier = dict.fromkeys(re.findall(pattern, bytes(range(128)).decode()), "")
        elif node.op in ("Squeeze", "Identity", "Reshape"):
            node = graph.producer(node.input[0])
            continue
        else:
            break
        changes |= {letter: changes.get(result, result) for letter, result in earlier.items()}
        rewire(proto, {tensor(node.name): node.input[0]})
        node = graph.producer(node.input[0])
    return changes


class _Hasher:
    """Each letter and each place in a word has a random factor. A letter that no word has gets the same one, 1."""

    def __init__(self, vocabulary: Iterable[str]) -> None:
        words, rng = set(vocabulary), np.random.default_rng(0)
        alphabet = sorted({letter for word in words for letter in word})
        factors = 2 + rng.choice(_FACTOR_BOUND, len(alphabet), replace=False)
        self._factors = dict(zip(alphabet, factors.tolist(), strict=True))
        self.places = rng.integers(1, _FACTOR_BOUND, max(map(len, words), default=0) + 1)

    def __call__(self, word: str) -> int:
        return sum(self._factors[letter] * int(place) for letter, place in zip(word, self.places, strict=False))

    def letters(self, changes: dict[str, str]) -> dict[str, int]:
        plain = self._factors | dict.fromkeys(string.whitespace, _SPACE)
        return plain | {letter: plain.get(result, 1) if result else _DELETED for letter, result in changes.items()}


def _encoded(queries: Value, keys: np.ndarray, values: np.ndarray, default: Any, dtype: Any) -> Value:
    def listed(array: np.ndarray) -> list[Any]:
        return [item.decode(errors="replace") if isinstance(item, bytes) else item for item in array.tolist()]

    key_kind, value_kind = _KINDS[keys.dtype.kind], _KINDS[values.dtype.kind]
    attrs = {f"keys_{key_kind}": listed(keys), f"values_{value_kind}": listed(values)}
    attrs[f"default_{value_kind[:-1]}"] = listed(np.array([default], values.dtype))[0]
    queries = cast(queries, np.int64) if key_kind == "int64s" else queries
    [found] = make("ai.onnx.ml:LabelEncoder", [queries], attrs)
    return found if value_kind == "strings" else cast(found, dtype)


_TYPES = ("str", "int32", "int64", "float32")


@simplifier(*(f"{DOMAIN}:{_lookup_name(keys, values)}" for keys in _TYPES for values in _TYPES))
def look_up(node: Node) -> Results:
    require(node[2].rank == 1)
    return _encoded(node[0], node[1].array, node[2].array, node[3].array.item(), node[2].dtype)


@simplifier(f"{DOMAIN}:{_SPLIT}")
def hash_words(node: Node) -> Results:
    """Like StringSplitV2, it gives each word's row and column, the words, and the shape that would hold them."""
    settings = {"mark": 0, "mincharnum": 1, "pad_value": "", "separators": [""]}
    [letters] = make("com.microsoft:Tokenizer", [node[0]], settings, [Value(object, (None, None))])
    known = np.array(["", *map(chr, node[1].ints)], object)
    factors = _encoded(letters, known, np.append(_DELETED, node[2].array), 1, np.int64)
    # All the texts in one row, with a space at each end of each.
    factors = op.Pad(factors, [0, 1, 0, 1], _SPACE)
    count, width = (op.Gather(op.Shape(factors), axis) for axis in (0, 1))
    kept = item(op.NonZero(reshape(factors, [-1])), 0, 0)
    factors = op.Gather(reshape(factors, [-1]), kept)
    is_letter = cast(op.Greater(factors, 0), np.int64)
    rises = part(is_letter, 0, 1, 2**62) - part(is_letter, 0, 0, -1)
    # The space before each word, and its last letter.
    before, last = (item(op.NonZero(op.Equal(rises, sign)), 0, 0) for sign in (1, -1))
    numbers = op.CumSum(op.Pad(op.Max(rises, 0), [1, 0]), 0)
    places = op.Range(0, op.Size(factors), 1) - op.Gather(op.Pad(before, [1, 0]), numbers) - 1
    sums = op.CumSum(factors * is_letter * op.Gather(node[3], op.Clip(places, 0, node[3].size - 1)), 0)
    rows = op.Gather(kept, before) / width
    lengths = op.ReduceSum(
        cast(op.Equal(op.Unsqueeze(op.Pad(rows, [1, 0], -1), [1]), op.Range(0, count, 1)), np.int64), [0], keepdims=0
    )
    columns = op.Range(0, op.Size(rows), 1) - op.Gather(op.CumSum(lengths, 0, exclusive=1), rows)
    shape = stack([count, op.ReduceMax(lengths, keepdims=0)], 0)
    return [stack([rows, columns], 1), op.Gather(sums, last) - op.Gather(sums, before), shape]
