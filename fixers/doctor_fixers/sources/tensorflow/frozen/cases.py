"""A Case as a chain of Ifs, which every converter knows."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from doctor.formats.graphdef.graph import attr
from doctor.formats.tensorflow_protos import DTYPE_CODES, NodeDef
from doctor.proof.candidate import Step
from doctor_fixers.sources.tensorflow.frozen.edit import become, become_const
from doctor_fixers.sources.tensorflow.frozen.interface import Network

_INDEX = "branch_index"


def chain_cases(network: Network) -> Iterator[Step]:
    """Inside a function a reference names the output that it reads, and at the top it does not."""
    library, done = network.proto.library, []
    pending = [(network.proto.node, False), *((function.node_def, True) for function in library.function)]
    while pending:
        nodes, is_function = pending.pop()
        for case in [node for node in nodes if node.op in ("Case", "StatelessCase")]:
            known = len(library.function)
            _chain(case, nodes, library, is_function)
            pending += [(function.node_def, True) for function in library.function[known:]]
            done.append(case.name)
    if done:
        yield Step("chain-cases", "wrote each Case as a chain of Ifs", tuple(done))


def _chain(case: Any, nodes: Any, library: Any, is_function: bool) -> None:
    """Each branch gets the index as a last argument. An index out of range takes the last branch."""
    functions = {function.signature.name: function for function in library.function}
    branches = []
    for named in attr(case, "branches").list.func:
        branches.append(branch := library.function.add())
        branch.CopyFrom(functions[named.name])
        branch.signature.name = f"{named.name}_in_chain_{len(library.function)}"
        branch.signature.input_arg.add(name=_INDEX, type=DTYPE_CODES["int32"])
        branch.attr.pop("_input_shapes", None)
    rest = branches[-1].signature
    for number in range(len(branches) - 2, 0, -1):
        link = library.function.add(signature=rest)
        link.signature.name = f"{rest.name}_or_{number}"
        del link.signature.control_output[:]
        choice = NodeDef(name="choice", op=case.op, attr=case.attr)
        choice.input[:] = [_INDEX, *(argument.name for argument in rest.input_arg[:-1])]
        _as_if(choice, link.node_def, True, number, branches[number].signature.name, rest.name)
        link.node_def.append(choice)
        link.ret.update({result.name: f"choice:output:{port}" for port, result in enumerate(rest.output_arg)})
        rest = link.signature
    _as_if(case, nodes, is_function, 0, branches[0].signature.name, rest.name)


def _as_if(case: Any, nodes: Any, is_function: bool, number: int, then: str, otherwise: str) -> None:
    index, *operands = [name for name in case.input if name[0] != "^"]
    controls = [name for name in case.input if name[0] == "^"]
    own = become_const(nodes.add(name=f"{case.name}/number"), np.array(number, np.int32)).name
    test = become(nodes.add(name=f"{case.name}/is_taken"), "Equal", T="int32")
    test.input[:] = [index, f"{own}:output:0" if is_function else own]
    case.op = case.op.replace("Case", "If")
    case.input[:] = [f"{test.name}:z:0" if is_function else test.name, *operands, index, *controls]
    del case.attr["branches"]
    case.attr["Tcond"].type = DTYPE_CODES["bool"]
    case.attr["Tin"].list.type.append(DTYPE_CODES["int32"])
    case.attr["then_branch"].func.name, case.attr["else_branch"].func.name = then, otherwise
