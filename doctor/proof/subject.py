"""What a family of formats gives the pipeline: an interface, a reference, and candidates for a target."""

import pkgutil
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from doctor import registry
from doctor.errors import UsageError
from doctor.ports import Arrays, Dims, Port, State, show_shape
from doctor.proof.candidate import Candidate, Step
from doctor.proof.decoder import Decoder, decoder_of

if TYPE_CHECKING:
    from doctor.formats.source import Source
    from doctor.hints import Hints, Shape
    from doctor.proof.decisions import Watch
    from doctor.proof.trial import Attempts, Culprit, Trial
    from doctor.runtimes.session import Session
    from doctor.targets import Target


@dataclass(frozen=True)
class Tensor:
    """A value inside a model, with the node that made it and the names of the tensors that it read."""

    name: str
    node: str
    op: str
    value: np.ndarray
    inputs: Sequence[str] = ()


def open_subject(source: Source, hints: Hints, session: Session) -> Subject:
    subject: Subject = pkgutil.resolve_name(registry.readers()[source.family].subject)(source, hints, session)
    return subject


def pinned_array(name: str, content: Any, port: Port) -> np.ndarray:
    """The value of a --pin, in the type and shape of the tensor that it replaces."""
    try:
        given = np.asarray(content)
        array = given.astype(port.dtype or given.dtype)
        if given.dtype.kind not in "biuf" or (array.dtype.kind != "f" and not np.array_equal(array, given)):
            raise ValueError
        return array if port.accepts(array.shape) else np.broadcast_to(array, [size or 1 for size in port.shape or ()])
    except ValueError, TypeError:
        raise UsageError(f"--pin {name}: {content} does not fit {port.dtype}{show_shape(port.shape)}") from None


def row_by_row(run: Callable[[list[Arrays]], list[Arrays]], feed: Arrays) -> Arrays:
    """The reference for a model whose batch size is baked in."""
    singles = run(
        [{name: array[row : row + 1] for name, array in feed.items()} for row in range(max(map(len, feed.values())))]
    )
    return {name: np.concatenate([np.atleast_1d(single[name]) for single in singles]) for name in singles[0]}


class Subject(ABC):
    """A source, opened with the user's hints.

    Subclasses set `inputs` and `outputs`, and list in `reference_repairs` what the source needed before it would run.
    """

    framework: str
    inputs: list[Port]
    outputs: list[Port]

    def __init__(self, source: Source, hints: Hints, session: Session) -> None:
        self.source = source
        self.hints = hints
        self.session = session
        self.states: list[State] = []
        self.reference_repairs: list[Step] = []
        # The operators, if any, that nothing but our own lowerings can run.
        self.own_definitions: str | None = None
        # Choices that the user did not make and the file does not settle, each as a sentence.
        self.guesses: list[str] = []

    @abstractmethod
    def evaluate(self, feeds: list[Arrays]) -> list[Arrays]:
        """The reference: one call after another from a fresh state. Raises RuntimeFailure or Unrepairable."""

    @abstractmethod
    def untouched(self, trial: Trial) -> Candidate | None:
        """The user's own files, if the target has a reader for them."""

    @abstractmethod
    def candidates(self, trial: Trial) -> Attempts:
        """Repaired models that passed `trial.run`, the smallest change first, and why each route ended."""

    @abstractmethod
    def tensors(self, feed: Arrays) -> Sequence[Tensor]:
        """The values inside the model, in the order of execution."""

    @abstractmethod
    def time(self, feed: Arrays, calls: int) -> list[float]:
        """The seconds of each call in the source's framework, with its default settings."""

    @cached_property
    def operators(self) -> set[str]:
        return set(self.source.summary(self.hints).operators)

    @cached_property
    def decoder(self) -> Decoder | None:
        return decoder_of(self.inputs, self.outputs)

    def has_operator(self, pattern: str) -> bool:
        return any(re.search(pattern, name, re.IGNORECASE) for name in self.operators)

    @property
    def is_stateful(self) -> bool:
        """Whether a call depends on those before it, through `states` or through variables inside the model."""
        return bool(self.states)

    @property
    def is_approximate(self) -> bool:
        """Whether it computes in integers or in float16, where each kernel rounds in its own way."""
        has_narrow_ends = any(port.dtype == "float16" for port in (*self.inputs, *self.outputs))
        return has_narrow_ends or self.has_operator("quant|qlinear|qgemm|integer|nbits")

    @property
    def may_be_random(self) -> bool:
        return self.has_operator("random|multinomial|bernoulli")

    @property
    def sizes_depend_on_data(self) -> bool:
        return self.has_operator("^(NonZero|Compress|Unique|Dynamic.?Partition|.*Non.?Max.?Suppression|Range|Where)")

    def fixed_sizes(self, shapes: Mapping[str, Shape]) -> dict[str, Dims | None]:
        """At these input shapes, the output sizes that no data can change, with None for those that it may.

        An output that is left out has the sizes that the samples show.
        """
        return {port.name: port.shape for port in self.outputs} if self.sizes_depend_on_data else {}

    def shapes_that_fit(self, refused: Mapping[str, Shape], given: Collection[str]) -> dict[str, Shape] | None:
        """Shapes that the weights ask for, in place of a guess that the source refused. The `given` inputs' stay."""
        return None

    def watch(self) -> Watch | None:
        """The model's comparisons and branches, so that inputs can be found for both of their sides."""
        return None

    def twins(self, feeds: list[Arrays]) -> Iterator[list[Arrays]]:
        """For an approximate source, `evaluate` by each other set of kernels that is just as right."""
        return iter(())

    def codes(self, feed: Arrays) -> Arrays:
        """For an approximate source, the rounded tensors between its layers, by name and as they are stored."""
        return {}

    def first_wrong_layer(self, target: Target, feed: Arrays, codes: Arrays) -> str | None:
        """The first layer that, in the target, is more than a step from these codes when it is given them.

        "" if there is none, and None if that cannot be told.
        """
        return None

    def steadied(self, feed: Arrays) -> tuple[Arrays, str] | None:
        """Where the source itself decides something by rounding: its outputs with that settled, and what it is."""
        return None

    def provoked(self, feed: Arrays) -> Arrays:
        """A generated input, changed so that the model has something to say: a detector finds nothing in noise."""
        return feed

    def aligned(self, got: Arrays, expected: Arrays) -> Arrays | None:
        """A target's outputs with what rounding alone decides put right, or None if that makes this input no test."""
        return got

    def paired(self, got: Arrays, expected: Arrays) -> Arrays:
        """A quantised model's outputs, with rows that have changed places put beside the reference's."""
        return got

    def doubt(self, expected: Sequence[Arrays]) -> str | None:
        """Why agreement with these reference outputs proves too little, if only the source can tell."""
        return None

    def companions(self, trial: Trial) -> tuple[dict[str, Any], Mapping[str, Path]]:
        """Further verified forms of a repaired model: their entries in the manifest, and their files."""
        return {}, {}

    def substitute(self) -> Subject | None:
        """A part of the model with other inputs, for a target in which no repair of the whole works."""
        return None

    def release(self) -> None:  # noqa: B027
        """Free the reference's memory. It is loaded again if it is needed."""

    def locate(self, trial: Trial) -> Culprit | None:
        """The node to blame for the untouched model's failure, if it can be found."""
        return None

    def constant_outputs(self) -> set[str]:
        """Outputs that do not depend on the inputs' values, such as anchors."""
        return set()

    def input_named(self, name: str) -> Port | None:
        return next((port for port in self.inputs if port.name in (name, f"{name}:0")), None)
