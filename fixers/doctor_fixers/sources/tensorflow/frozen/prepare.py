"""From a cut graph to a frozen inference graph, which every route out of TensorFlow starts from."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from doctor.errors import RuntimeFailure, Unrepairable
from doctor.formats.graphdef.graph import GraphIndex, node_of
from doctor.formats.tensorflow_protos import GraphDef, registered_operators
from doctor.ports import Port, State
from doctor.proof.candidate import Step
from doctor.runtimes.session import Worker
from doctor.workers.screen import node_reaches_out
from doctor_fixers.sources.tensorflow.frozen.cases import chain_cases
from doctor_fixers.sources.tensorflow.frozen.channels_last import run_channels_last
from doctor_fixers.sources.tensorflow.frozen.edit import become_placeholder, every_node
from doctor_fixers.sources.tensorflow.frozen.interface import Network
from doctor_fixers.sources.tensorflow.frozen.strip_training import (
    bypass_dropout,
    drop_side_effects,
    take_decided_branches,
    use_moving_statistics,
)
from doctor_fixers.sources.tensorflow.frozen.tables import index_tables
from doctor_fixers.sources.tensorflow.frozen.variables import freeze

_CUDNN = re.compile(r"CudnnRNN(V\d)?")


@dataclass(frozen=True)
class Frozen:
    network: Network
    steps: tuple[Step, ...] = ()
    states: tuple[State, ...] = ()

    def with_shapes(self, ports: list[Port]) -> Frozen:
        network = self.network.pruned()
        nodes = GraphIndex(network.proto).nodes
        for port in ports:
            become_placeholder(nodes[node_of(network.inputs[port.name])], port)
        return replace(self, network=network)


def prepare(cut: Network, variables: Mapping[str, np.ndarray], worker: Worker) -> Frozen:
    network, steps, states = cut.pruned(), list[Step](), list[State]()
    steps += take_decided_branches(network)
    steps += chain_cases(network)
    network = network.pruned()
    functions = GraphIndex(network.proto).functions
    if any(node.op.endswith("PartitionedCall") or node.op in functions for node in network.proto.node):
        screen(network)
        try:
            inlined = worker.call(
                "inline_functions",
                graph=network.proto.SerializeToString(),
                keep=[*network.ends, *variables.keys() & GraphIndex(network.proto).nodes],
            )
        except RuntimeFailure as failure:
            raise Unrepairable(f"TensorFlow cannot inline the graph's functions: {failure}") from failure
        network = replace(network, proto=GraphDef.FromString(inlined)).pruned()
        steps.append(Step("inline-functions", "inlined function calls"))
    if variables:
        network, states = freeze(network, variables)
        summary = f"froze {len(variables) - len(states)} variables" + (
            f", and made {len(states)} into states" if states else ""
        )
        steps.append(Step("freeze", summary))
    for fixer in (take_decided_branches, drop_side_effects, bypass_dropout, use_moving_statistics, run_channels_last):
        steps += fixer(network)
    steps += index_tables(network)
    network = network.pruned()
    screen(network)
    if recurrent := tuple(node.name for node in network.proto.node if _CUDNN.fullmatch(node.op)):
        try:
            replaced = worker.call("replace_cudnn", graph=network.proto.SerializeToString())
        except RuntimeFailure as failure:
            raise Unrepairable(f"this cuDNN layer cannot be rewritten: {failure}", recurrent[0]) from failure
        network = replace(network, proto=GraphDef.FromString(replaced)).pruned()
        steps.append(Step("replace-cudnn", "wrote cuDNN's recurrent layers as loops", recurrent))
    return Frozen(network, tuple(steps), tuple(states))


def screen(network: Network) -> None:
    for node in every_node(network.proto):
        if node_reaches_out(node):
            advice = "cut the graph after it with --input"
            raise Unrepairable(
                f"this {node.op} can touch files, the network or Python, so the graph is not run", node.name, advice
            )


def unregistered(network: Network) -> Unrepairable | None:
    known = registered_operators() | GraphIndex(network.proto).functions.keys()
    for node in every_node(network.proto):
        if node.op not in known:
            advice = "to keep the operator, use convert with --custom-ops or --allow-custom-ops"
            return Unrepairable(f"TensorFlow has no operator {node.op}", node.name, advice)
    return None
