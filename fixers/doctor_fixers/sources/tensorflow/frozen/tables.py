"""Lookup tables that never change. Their contents are read from the files, and the graph's init op never runs."""

from collections.abc import Iterator, Mapping
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple

import numpy as np

from doctor.errors import Unrepairable
from doctor.formats.graphdef.graph import GraphIndex, attr, const_array, data_inputs, node_of, stored
from doctor.formats.tensorflow_protos import DTYPES
from doctor.proof.candidate import Step
from doctor.runtimes.session import Worker
from doctor_fixers.sources.tensorflow.frozen.edit import add_node, become, become_const, dtype_name
from doctor_fixers.sources.tensorflow.frozen.interface import Network

FILL, FIND = "LookupTableImportV2", "LookupTableFindV2"
_TABLES = ("HashTableV2", "MutableHashTableV2")
_FROM_TEXT = "InitializeTableFromTextFileV2"
_WHOLE_LINE, _LINE_NUMBER = -2, -1
# Integer keys index an array directly, as long as it is not much longer than the table.
_LONGEST_SPAN, _MOST_SPREAD = 2**16, 4


class Table(NamedTuple):
    keys: np.ndarray
    values: np.ndarray


def read_tables(
    whole: GraphIndex, network: Network, folder: Path, prefix: Path | None, worker: Worker
) -> dict[str, Table]:
    """The contents of the piece's tables, by node name. `folder` is the SavedModel's."""
    names = {node.name for node in network.proto.node if node.op in _TABLES}
    tables = {}
    for fill, operands in _fills(whole) if names else ():
        table, *sources = operands
        if table[0].name in names and table[0].name not in tables:
            if fill.op == _FROM_TEXT:
                tables[table[0].name] = _from_text(fill, table[0], sources[0][0], folder / "assets")
            else:
                keys, values = (_contents(*source, prefix, worker) for source in sources)
                if keys is not None and values is not None:
                    tables[table[0].name] = Table(keys, values)
    if lacking := names - tables.keys():
        advice = "export the model again with its table's initializer, or cut the graph after the lookup with --input"
        raise Unrepairable("this is a lookup table, and its contents are not in the file", lacking.pop(), advice)
    return tables


_Source = tuple[Any, int, Mapping[str, Any]]


def _fills(graph: GraphIndex) -> Iterator[tuple[Any, list[_Source]]]:
    """Each node that fills a table, with the node, port and scope that each of its operands comes from."""
    scopes: list[tuple[Mapping[str, Any], dict[str, _Source]]] = [(graph.nodes, {})]
    seen = set()
    while scopes:
        nodes, arguments = scopes.pop(0)
        for node in nodes.values():
            function = graph.functions.get(attr(node, "f").func.name)
            if node.op in (FILL, "InitializeTableV2", _FROM_TEXT):
                yield node, [_source(name, nodes, arguments) for name in node.input if name[0] != "^"]
            elif function and (call := (function.signature.name, *node.input)) not in seen:
                seen.add(call)
                given = zip(function.signature.input_arg, node.input, strict=False)
                inner = {formal.name: _source(name, nodes, arguments) for formal, name in given}
                scopes.append(({each.name: each for each in function.node_def}, inner))


def _source(reference: str, nodes: Mapping[str, Any], arguments: Mapping[str, _Source]) -> _Source:
    for _ in nodes:
        if reference in arguments or nodes[node_of(reference)].op not in ("Identity", "Cast"):
            break
        reference = nodes[node_of(reference)].input[0]
    port = int(reference.rpartition(":")[2]) if ":" in reference else 0
    return arguments.get(reference) or (nodes[node_of(reference)], port, nodes)


def _contents(node: Any, port: int, scope: Mapping[str, Any], prefix: Path | None, worker: Worker) -> np.ndarray | None:
    if node.op == "Range":
        bounds: list[Any] = [const_array(scope[node_of(name)]) for name in node.input[:3] if node_of(name) in scope]
        return np.arange(*bounds) if len(bounds) == 3 and all(bound is not None for bound in bounds) else None
    if node.op == "RestoreV2" and prefix and (keys := const_array(scope[node_of(node.input[1])])) is not None:
        key = keys.ravel()[port].decode()
        return worker.call("read_checkpoint", prefix=str(prefix.absolute()), keys=[key]).get(key)
    return const_array(node) if node.op == "Const" else None


def _from_text(fill: Any, table: Any, name: Any, assets: Path) -> Table:
    """Only the SavedModel's own assets are read, whatever path the graph gives."""
    files = [file for file in assets.glob("*") if file.is_file() and not file.is_symlink()]
    if name.op == "Const" and (text := attr(name, "value").tensor.string_val):
        files = [file for file in files if file.name == PureWindowsPath(text[0].decode(errors="replace")).name]
    if len(files) != 1:
        raise Unrepairable("this table is read from a file that is not among the model's assets", table.name)
    lines = files[0].read_bytes().replace(b"\r\n", b"\n").removesuffix(b"\n").split(b"\n")
    lines = lines[:size] if (size := attr(fill, "vocab_size").i) > 0 else lines

    def column(side: str) -> np.ndarray:
        index, dtype = attr(fill, f"{side}_index").i, DTYPES[attr(table, f"{side}_dtype").type]
        if index == _LINE_NUMBER:
            return np.arange(len(lines)) + attr(fill, "offset").i
        cells = (
            lines if index == _WHOLE_LINE else [line.split(attr(fill, "delimiter").s or b"\t")[index] for line in lines]
        )
        return np.array(cells, object) if dtype == "str" else np.array(cells).astype(dtype)

    try:
        return Table(column("key"), column("value"))
    except (IndexError, ValueError) as error:
        raise Unrepairable(f"{files[0].name} does not fit this table: {error}", table.name) from error


def fill_tables(network: Network, tables: Mapping[str, Table]) -> Network:
    """Each table's node then stands for a table that is filled before it is read."""
    proto, nodes = network.proto, GraphIndex(network.proto).nodes
    for name, table in tables.items():
        node = nodes[name]
        types = [DTYPES.get(attr(node, key).type) for key in ("key_dtype", "value_dtype")]
        arrays = [
            array if kind in (None, "str") else array.astype(kind) for array, kind in zip(table, types, strict=True)
        ]
        keys, values = (
            become_const(add_node(proto, f"{name}/{side}"), a).name
            for side, a in zip(Table._fields, arrays, strict=True)
        )
        key_dtype, value_dtype = map(dtype_name, arrays)
        handle = become(add_node(proto, f"{name}/table"), "HashTableV2", key_dtype=key_dtype, value_dtype=value_dtype)
        fill = become(
            add_node(proto, f"{name}/fill"), FILL, [handle.name, keys, values], Tin=key_dtype, Tout=value_dtype
        )
        become(node, "Identity", [handle.name, f"^{fill.name}"], T="resource")
    return network.pruned() if tables else network


def table_of(graph: GraphIndex, reader: Any) -> Table | None:
    """The contents of the table that a node reads, after `fill_tables`."""
    handle: Any = graph.producer(reader.input[0])
    while handle.op == "Identity":
        handle = graph.producer(handle.input[0])
    fill = next((node for node in graph.readers.get(handle.name, ()) if node.op == FILL), None)
    keys, values = (stored(graph, name) for name in fill.input[1:3]) if fill else (None, None)
    return None if keys is None or values is None else Table(keys, values)


def index_tables(network: Network) -> Iterator[Step]:
    """A table of numbers becomes an array, which every target can read."""
    graph, done = GraphIndex(network.proto), []
    for node in [node for node in network.proto.node if node.op in (FIND, "LookupTableSizeV2")]:
        if not (table := table_of(graph, node)):
            continue
        if node.op != FIND:
            become_const(node, np.array(len(table.keys), np.int64))
        elif (default := stored(graph, node.input[2])) is not None and _is_dense(table):
            _gather(network.proto, node, table, default)
            done.append(node.name)
    if done:
        yield Step("index-tables", "turned constant lookup tables into arrays", tuple(done))


def _is_dense(table: Table) -> bool:
    if table.keys.dtype == object or table.values.dtype == object or table.values.ndim != 1 or not table.keys.size:
        return False
    return int(table.keys.max()) - int(table.keys.min()) < max(_LONGEST_SPAN, _MOST_SPREAD * table.keys.size)


def _gather(proto: Any, find: Any, table: Table, default: np.ndarray) -> None:
    """The array has the default at both ends, for the keys that are out of its range."""
    low, high, dtype = table.keys.min() - 1, table.keys.max() + 1, table.keys.dtype.name
    array = np.full(high - low + 1, default.item(), table.values.dtype)
    array[table.keys - low] = table.values

    def new(name: str) -> Any:
        return add_node(proto, f"{find.name}/{name}")

    least, most = (become_const(new(name), np.array(end, dtype)).name for name, end in (("low", low), ("high", high)))
    raised = become(new("raised"), "Maximum", [data_inputs(find)[1], least], T=dtype).name
    clipped = become(new("clipped"), "Minimum", [raised, most], T=dtype).name
    places = become(new("places"), "Sub", [clipped, least], T=dtype).name
    become(find, "Gather", [become_const(new("array"), array).name, places], Tparams=array.dtype.name, Tindices=dtype)
