"""A graph with the user's hints applied: its interface, and the nodes that inference needs."""

from functools import cached_property
from typing import Any

from doctor.errors import UsageError, unknown_name
from doctor.formats.graphdef.graph import GraphIndex, NodeDef, data_inputs, dims_of, node_of, tensor
from doctor.formats.graphdef.outputs import PIPELINE, rank_outputs
from doctor.formats.graphdef.switches import Branches, decide, live_nodes
from doctor.formats.graphdef.training import PLACEHOLDERS, Dropout, find_dropouts, inference_settings
from doctor.formats.tensorflow_protos import DTYPES
from doctor.hints import Hints
from doctor.ports import Port

_MOST_RUNNERS_UP = 5


def _quoted(names: list[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


class GraphView:
    """`inputs` and `outputs` map the user's names to tensors. `config` is the text graph given beside a binary one."""

    def __init__(
        self, proto: Any, hints: Hints, signature: Any = None, config: Any = None, is_frozen: bool = True
    ) -> None:
        self.graph = GraphIndex(proto)
        self.config = None if config is None else GraphIndex(config)
        self.is_frozen = is_frozen
        self._signature = signature
        self._named_inputs = {key: info.name for key, info in sorted(signature.inputs.items())} if signature else {}
        named_outputs = {key: info.name for key, info in sorted(signature.outputs.items())} if signature else {}
        self.given = dict(self._resolve(name, self._named_inputs) for name in hints.inputs)
        self.pins = {self._resolve(name, self._named_inputs)[1]: value for name, value in hints.pins.items()}
        self.outputs = dict(self._resolve(name, named_outputs) for name in hints.outputs) or named_outputs
        self._is_guessed = not self.outputs
        self.outputs = self.outputs or {name: name for name in self._guess[1]}
        if not self.outputs:
            raise UsageError("no output could be found in the graph; name one with --output")

    def _resolve(self, name: str, named: dict[str, str]) -> tuple[str, str]:
        if name in named:
            return name, named[name]
        port = name.rpartition(":")[2] if ":" in name else "0"
        if node_of(name) not in self.graph.nodes or not port.isdigit() or name.count(":") > 1 or name[0] == "^":
            raise unknown_name("tensor", name, [*named, *self.graph.nodes])
        return next((key for key, other in named.items() if other == tensor(name)), tensor(name)), tensor(name)

    @cached_property
    def _guess(self) -> tuple[list[str], list[str]]:
        return rank_outputs(self.graph, set(self.given.values()))

    @property
    def ranked_outputs(self) -> list[str]:
        return self._guess[0]

    @property
    def output_guess(self) -> str | None:
        """What to tell the user, unless the outputs are named or are all the loose ends that the graph has."""
        if not self._is_guessed:
            return None
        chosen = set(map(node_of, self.outputs.values()))
        loose = {name for name, node in self.graph.nodes.items() if name not in self.graph.readers and node.input}
        others = [name for name in self.ranked_outputs if node_of(name) not in chosen]
        if not others and loose == chosen:
            return None
        runners_up = f"; runners-up: {_quoted(others[:_MOST_RUNNERS_UP])}" if others else ""
        return f"the output is {_quoted(list(self.outputs))}{runners_up}; choose with --output"

    @cached_property
    def pipeline_tensors(self) -> list[str]:
        """Where data from a queue, an iterator or a decoder enters the network, short of the user's own cuts."""
        found: dict[str, None] = {}
        seen, pending = {*self.given.values(), *self.pins}, list(self.outputs.values())
        while pending:
            name = pending.pop()
            if name not in seen and (node := self.graph.producer(name)) is not None:
                seen.add(name)
                # A placeholder whose default is computed is there to be fed in place of that pipeline.
                default = (
                    self.graph.producer(node.input[0]) if node.op == "PlaceholderWithDefault" and node.input else None
                )
                if PIPELINE.match(node.op) or (
                    default is not None and self.graph.shape(name) != () and default.op != "Const"
                ):
                    found[self._renamed(name)] = None
                else:
                    pending += data_inputs(node)
        return list(found)

    def _renamed(self, name: str) -> str:
        """The name that the author gave a pipeline's tensor, with an Identity."""
        readers = [node for node in self.graph.readers.get(node_of(name), ()) if name in data_inputs(node)]
        return tensor(readers[0].name) if [node.op for node in readers] == ["Identity"] else name

    @cached_property
    def fed(self) -> set[str]:
        signed = set(self._named_inputs.values()) - set(self.pins)
        return {
            *self.given.values(),
            *self.pipeline_tensors,
            *(name for name in signed if self.graph.shape(name) != ()),
        }

    @cached_property
    def cuts(self) -> set[str]:
        return self.fed | set(self.pins)

    @cached_property
    def settings(self) -> dict[str, Any]:
        """Training switches and dropout rates, with their values at inference."""
        return inference_settings(self.graph, list(self.outputs.values()), self.fed, self.pins)

    @cached_property
    def reached(self) -> list[NodeDef]:
        """Everything that a run would touch, control edges and both sides of every branch included."""
        return self.graph.upstream(self.outputs.values(), self.cuts)

    @cached_property
    def branches(self) -> Branches:
        scalars = {name: value for name, value in self.pins.items() if isinstance(value, int | float)}
        return decide(self.reached, scalars | self.settings, self.fed)

    @cached_property
    def live(self) -> list[NodeDef]:
        """What inference needs."""
        return live_nodes(self.graph, list(self.outputs.values()), self.cuts, self.branches)

    @cached_property
    def live_with_functions(self) -> list[NodeDef]:
        return self.live + [
            node for function in self.graph.functions_of(self.live).values() for node in function.node_def
        ]

    @cached_property
    def dropouts(self) -> list[Dropout]:
        return list(find_dropouts(self.graph, self.live))

    @cached_property
    def inputs(self) -> dict[str, str]:
        read = {name for node in self.live for name in data_inputs(node)} | set(self.outputs.values())
        found = [
            tensor(node.name)
            for node in self.graph.nodes.values()
            if node.op in PLACEHOLDERS
            and (node.op != "PlaceholderWithDefault" or self.graph.shape(node.name) != ())
            and self.graph.dtype(node.name) != "resource"
        ]
        keys = {name: key for key, name in self._named_inputs.items()}
        needed = [name for name in (*keys, *found, *self.pipeline_tensors) if name in read]
        others = [name for name in needed if name not in (*self.pins, *self.settings, *self.given.values())]
        return self.given | {keys.get(name, name): name for name in others}

    @property
    def input_ports(self) -> list[Port]:
        return [self._port(key, name, "inputs") for key, name in self.inputs.items()]

    @property
    def output_ports(self) -> list[Port]:
        return [self._port(key, name, "outputs") for key, name in self.outputs.items()]

    def _port(self, key: str, name: str, side: str) -> Port:
        if self._signature and key in (entries := getattr(self._signature, side)):
            return Port(key, DTYPES.get(entries[key].dtype), dims_of(entries[key].tensor_shape))
        return Port(key, self.graph.dtype(name), self.graph.shape(name))
