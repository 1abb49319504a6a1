"""Models that take strings: texts to try them on, and the model after its lookups, for a target with no strings."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from doctor.formats.graphdef.graph import GraphIndex, node_of, stored, tensor
from doctor.ports import Arrays, Port
from doctor.proof.candidate import Candidate, Step
from doctor.proof.subject import Subject, Tensor
from doctor.proof.trial import Attempts, Trial
from doctor_fixers.sources.tensorflow.frozen.edit import become_placeholder
from doctor_fixers.sources.tensorflow.frozen.prepare import Frozen
from doctor_fixers.sources.tensorflow.frozen.tables import FIND, Table, table_of
from doctor_fixers.sources.tensorflow.routes import Routes, as_candidate, time_frozen

_VOCABULARY = "vocabulary.json"
_STRANGERS = ("zqx", "Ünïcode", "don't", "42")
_GAPS = (" ", " ", " ", ", ", "!  ", "\t", "-", ".\n")
_MOST_WORDS = 12
# How far after a string input its last string is looked for.
_MOST_TEXT_NODES = 400


def _after(graph: GraphIndex, name: str) -> list[Any]:
    """The nodes that a tensor reaches, in the graph's order."""
    reached = {node_of(name)}
    for node in graph.nodes.values():
        if reached.intersection(map(node_of, node.input)):
            reached.add(node.name)
    return [node for node in graph.nodes.values() if node.name in reached and node.input]


def _first_table(graph: GraphIndex, name: str) -> tuple[Any, Table] | None:
    finds = (node for node in _after(graph, name) if node.op == FIND)
    return next(((node, table) for node in finds if (table := table_of(graph, node))), None)


class Texts:
    """Made of the model's own words, with capitals, punctuation and words that it does not know."""

    def __init__(self, frozen: Frozen, ports: Sequence[Port]) -> None:
        self._rng = np.random.default_rng(0)
        self._words: dict[str, list[str]] = {}
        self._are_sentences = False
        for port in [port for port in ports if port.dtype == "str"]:
            graph = GraphIndex(frozen.network.proto)
            found = _first_table(graph, frozen.network.inputs[port.name])
            keys = found[1].keys if found and found[1].keys.dtype == object else ()
            self._words[port.name] = [key.decode(errors="replace") for key in keys] or list(_STRANGERS)
            self._are_sentences |= any(node.op.startswith("StringSplit") for node in graph.nodes.values())

    def fill(self, feed: Arrays) -> Arrays:
        texts = {name: [self._text(words) for _ in range(feed[name].size)] for name, words in self._words.items()}
        return feed | {name: np.array(made, str).reshape(feed[name].shape) for name, made in texts.items()}

    def _text(self, words: list[str]) -> str:
        if not self._are_sentences:
            return self._word(words)
        count = self._rng.integers(1, _MOST_WORDS)
        return "".join(self._word(words) + self._rng.choice(_GAPS) for _ in range(count)).removesuffix(" ")

    def _word(self, words: list[str]) -> str:
        chance, word = self._rng.random(), words[self._rng.integers(len(words))]
        if chance < 0.15:
            return str(self._rng.choice(_STRANGERS))
        return word.title() if chance < 0.3 else word


def after_lookups(subject: Subject, frozen: Frozen) -> Subject | None:
    """None unless each string input has become one tensor of numbers."""
    network, ports, vocabularies = frozen.network.pruned(), [], {}
    graph, inputs = GraphIndex(network.proto), dict(network.inputs)
    for port in subject.inputs:
        if port.dtype != "str":
            ports.append(port)
            continue
        name = inputs.pop(port.name)
        lookup = _first_table(graph, name)
        if not lookup or not (ids := _first_numbers(subject, frozen, graph, name)):
            return None
        find, table = lookup
        ports.append(replace(ids, name=f"{port.name}_ids", bound=int(table.values.max()) + 1))
        inputs[ports[-1].name] = ids.name
        keys, default = [key.decode(errors="replace") for key in table.keys], stored(graph, find.input[2])
        before = graph.upstream(find.input[1:2], control=False)
        vocabularies[ports[-1].name] = {
            "made_by": [node.op for node in before if node.op.startswith(("String", "Static", "Regex", "Unicode"))],
            "unknown": None if default is None else default.item(),
            "ids": dict(sorted(zip(keys, table.values.tolist(), strict=True), key=lambda pair: pair[1])),
        }
    if not vocabularies:
        return None
    for port in [port for port in ports if port.name in vocabularies]:
        become_placeholder(graph.nodes[node_of(inputs[port.name])], port)
    names = ", ".join(f"`{name}`" for name in vocabularies)
    limit = f"this runtime has no strings: feed {names} with what the model's lookup gives, from {_VOCABULARY}"
    step = Step("cut-after-lookup", "cut the model after its lookup of strings", limit=limit)
    cut = replace(frozen, network=replace(network, inputs=inputs).pruned(), steps=(*frozen.steps, step))
    return _AfterLookups(subject, cut, ports, vocabularies)


def _first_numbers(subject: Subject, frozen: Frozen, graph: GraphIndex, name: str) -> Port | None:
    """The first tensor of numbers that everything from this input passes through."""
    outputs = list(frozen.network.outputs.values())
    narrows = [
        tensor(node.name)
        for node in _after(graph, name)[:_MOST_TEXT_NODES]
        if all(other.name != node_of(name) for other in graph.upstream(outputs, {tensor(node.name)}, control=False))
    ]
    worker = subject.session.worker("tensorflow")
    described = worker.call("describe", graph=frozen.network.proto.SerializeToString(), tensors=narrows)
    for narrow, (dtype, shape) in zip(narrows, described, strict=True):
        if dtype != "str" and shape is not None and narrow not in outputs:
            return Port(narrow, dtype, tuple(shape))
    return None


class _AfterLookups(Subject):
    """The reference is TensorFlow, on the frozen graph with the same cut."""

    framework = "TensorFlow"

    def __init__(self, whole: Subject, frozen: Frozen, ports: list[Port], vocabularies: dict[str, Any]) -> None:
        def is_numeric(name: str) -> bool:
            return bool(name) and whole.input_named(name) in ports

        hints = whole.hints
        inputs, data = ({k: v for k, v in given.items() if is_numeric(k)} for given in (hints.inputs, hints.data))
        super().__init__(whole.source, replace(hints, inputs=inputs, data=data), whole.session)
        self.inputs, self.outputs, self.states, self.guesses = ports, whole.outputs, whole.states, whole.guesses
        self.operators = {node.op for node in frozen.network.proto.node}
        self.reference_repairs = [frozen.steps[-1]]
        self._frozen, self._vocabularies = frozen, vocabularies
        self._routes = Routes(self, frozen)

    def evaluate(self, feeds: list[Arrays]) -> list[Arrays]:
        return self._file.run(self.session.worker("tensorflow"), feeds)[0]

    def untouched(self, trial: Trial) -> Candidate | None:
        return None

    def candidates(self, trial: Trial) -> Attempts:
        return self._routes.candidates(trial)

    def tensors(self, feed: Arrays) -> Sequence[Tensor]:
        return ()

    def time(self, feed: Arrays, calls: int) -> list[float]:
        return time_frozen(self._frozen, feed, calls, self.session)

    def companions(self, trial: Trial) -> tuple[dict[str, Any], Mapping[str, Path]]:
        path = self.session.folder() / _VOCABULARY
        path.write_text(json.dumps(self._vocabularies, ensure_ascii=False, indent=1), encoding="utf-8")
        return {"vocabulary": _VOCABULARY}, {_VOCABULARY: path}

    @cached_property
    def _file(self) -> Candidate:
        return as_candidate(self._frozen, self.session)
