"""Branches, loops, calls and resource variables."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from doctor.formats.tflite import listed, operator_name, text
from doctor_fixers.onnx.build import make, op
from doctor_fixers.onnx.graph import Decline, Graph, Value, constant
from doctor_fixers.onnx.shaping import require, reshape
from doctor_fixers.sources.tflite.reader.operation import Operation, reads
from doctor_fixers.sources.tflite.reader.operators.indexing import look_up
from doctor_fixers.sources.tflite.reader.operators.lists import EmptyList
from doctor_fixers.sources.tflite.reader.scales import scale_of
from doctor_fixers.sources.tflite.reader.storage import dtype_of
from doctor_fixers.sources.tflite.reader.variables import Handle


def _arguments(operation: Operation, first: int = 0) -> list[Any]:
    return [operation.content(position) for position in range(first, len(operation.inputs))]


def _is_computed(content: Any) -> bool:
    return isinstance(content, Value) and content.const is None


def _stand_in(content: Any) -> Any:
    """What a body sees of a value from outside. Constants and handles need no passing."""
    return Value(content.dtype, content.shape) if _is_computed(content) else content


def _call(operation: Operation, number: int, contents: Sequence[Any]) -> list[Any]:
    """Variables go through a body as further arguments and results, which `contents` ends with."""
    variables = operation.scope.variables
    outside, count = variables.current, len(contents) - len(variables.current)
    variables.current = dict(zip(outside, contents[count:], strict=True))
    try:
        results = operation.scope.call(number, contents[:count])
        require(len(variables.current) == len(outside), "a variable is first used inside a loop or a branch")
        return [*results, *variables.current.values()]
    finally:
        variables.current = outside


def _returned(operation: Operation, contents: list[Any]) -> list[Any]:
    count, variables = len(operation.results), operation.scope.variables
    variables.current = dict(zip(variables.current, contents[count:], strict=True))
    return contents[:count]


@reads("IF")
def branch(operation: Operation) -> list[Any]:
    condition = reshape(operation[0], [])
    numbers = {
        "then_branch": operation.option("thenSubgraphIndex"),
        "else_branch": operation.option("elseSubgraphIndex"),
    }
    if condition.const is not None:
        return operation.scope.call(
            numbers["then_branch" if condition.const else "else_branch"], _arguments(operation, 1)
        )
    given = [*_arguments(operation, 1), *operation.scope.variables.current.values()]
    branches = {}
    for name, number in numbers.items():
        formals = list(map(_stand_in, given))
        results = _call(operation, number, formals)
        require(all(isinstance(result, Value) for result in results), "a branch gives what is not a real tensor")
        branches[name] = Graph(list(filter(_is_computed, formals)), results)
    outer = list(filter(_is_computed, given))
    return _returned(operation, make("If", [condition, *outer], branches, len(results), captures=len(outer)))


@reads("WHILE")
def loop(operation: Operation) -> list[Any]:
    """ONNX's Loop tests after each round, so the test is also made once before it."""
    test, body = operation.option("condSubgraphIndex"), operation.option("bodySubgraphIndex")
    starts = [*_arguments(operation), *operation.scope.variables.current.values()]
    carried = _carried_values(operation, body, starts)
    formals = [carried.get(place) or _stand_in(start) for place, start in enumerate(starts)]
    results = _call(operation, body, formals)
    again, first = (reshape(_call(operation, test, contents)[0], []) for contents in (results, starts))
    fixed = [place for place, start in enumerate(starts) if place not in carried and _is_computed(start)]
    inputs = [Value(np.int64, ()), Value(np.bool_, ()), *(formals[place] for place in (*carried, *fixed))]
    attrs = {"body": Graph(inputs, [again, *(results[place] for place in carried)])}
    operands = [None, first, *(starts[place] for place in (*carried, *fixed))]
    ends = dict(zip(carried, make("Loop", operands, attrs, len(carried), captures=len(fixed)), strict=True))
    return _returned(operation, [ends.get(place, start) for place, start in enumerate(starts)])


def _carried_values(operation: Operation, body: int, starts: list[Any]) -> dict[int, Value]:
    """A stand-in for each value that the body changes, with the sizes that hold in every round.

    A list in `starts` gets its shape here, from the first item that the body puts in it.
    """
    carried: dict[int, Value] = {}
    while True:
        formals = [carried.get(place) or _stand_in(start) for place, start in enumerate(starts)]
        known = {place: value.shape for place, value in carried.items()}
        for place, (before, after) in enumerate(zip(formals, _call(operation, body, formals), strict=True)):
            if after is before:
                continue
            if isinstance(before, EmptyList):
                before = starts[place] = starts[place].like(after)
            if not isinstance(before, Value) or not isinstance(after, Value):
                raise Decline("it carries what is not a real tensor")
            shape = None
            if before.shape is not None and after.shape is not None and before.rank == after.rank:
                shape = tuple(a if a == b else None for a, b in zip(before.shape, after.shape, strict=True))
            carried[place] = Value(after.dtype, shape)
        if known == {place: value.shape for place, value in carried.items()}:
            return carried


@reads("STABLEHLO_COMPOSITE")
def composite(operation: Operation) -> list[Any]:
    return operation.scope.call(operation.option("decompositionSubgraphIndex"), _arguments(operation))


@reads("CALL_ONCE")
def initialise(operation: Operation) -> list[Any]:
    """What the subgraph assigns are the initial values. A variable that only this assigns is a constant."""
    scope, number = operation.scope, operation.option("initSubgraphIndex")
    before = set(scope.variables.current)
    scope.call(number, [])
    changing = _assigned_variables(scope.model, number)
    for handle in [key for key in scope.variables.current if key not in before]:
        if isinstance(handle, Handle) and (changing is None or handle in changing):
            scope.variables.open(handle, handle.name, scope.variables.current.pop(handle).array)
    return []


def _handle(options: Any) -> Handle:
    return Handle(text(options.sharedName), text(options.container))


def _assigned_variables(model: Any, initialiser: int) -> set[Handle] | None:
    """None if a handle is passed from one subgraph to another, and so may be any."""
    assigned = set()
    for number, subgraph in enumerate(model.subgraphs):
        handles = {}
        for raw in listed(subgraph.operators) if number != initialiser else ():
            name = operator_name(model.operatorCodes[raw.opcodeIndex])
            if name == "VAR_HANDLE":
                handles[raw.outputs[0]] = _handle(raw.builtinOptions)
            elif name == "ASSIGN_VARIABLE":
                if raw.inputs[0] not in handles:
                    return None
                assigned.add(handles[raw.inputs[0]])
    return assigned


@reads("VAR_HANDLE")
def variable(operation: Operation) -> Handle:
    return _handle(operation.options)


@reads("READ_VARIABLE")
def read_variable(operation: Operation) -> Value:
    handle, tensor = operation.content(0), operation.results[0]
    zeros = np.zeros(listed(tensor.shape), np.float32 if scale_of(tensor) else dtype_of(tensor))
    return operation.scope.variables.open(handle, handle.name, zeros)


@reads("ASSIGN_VARIABLE")
def assign_variable(operation: Operation) -> list[Any]:
    operation.scope.variables.current[operation.content(0)] = operation[1]
    return []


@reads("HASHTABLE")
def table(operation: Operation) -> Handle:
    return Handle(str(operation.option("tableId")))


@reads("HASHTABLE_IMPORT")
def fill_table(operation: Operation) -> list[Any]:
    operation.scope.variables.tables.setdefault(operation.content(0), (operation[1].array, operation[2].array))
    return []


def _table(operation: Operation) -> tuple[np.ndarray, np.ndarray]:
    require(operation.content(0) in operation.scope.variables.tables, "nothing fills its table")
    return operation.scope.variables.tables[operation.content(0)]


@reads("HASHTABLE_SIZE")
def table_size(operation: Operation) -> Value:
    return constant([_table(operation)[0].size], np.int64)


@reads("HASHTABLE_FIND")
def find(operation: Operation) -> Value:
    keys, values = (constant(array.ravel()) for array in _table(operation))
    found, is_there = look_up(keys, values, operation[1])
    return op.Where(is_there, found, reshape(operation[2], []))
