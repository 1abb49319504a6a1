"""A text decoder that is fed the keys and values of the tokens before, and gives them back one step longer."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from doctor.hints import Shape
from doctor.ports import Arrays, Port
from doctor.proof import roles

_PAST = re.compile(r"^past(_key_values)?")
# What attends to an encoder keeps its length.
_FROM_ENCODER = re.compile(r"encoder|cross")


@dataclass(frozen=True)
class Cache:
    past: str
    present: str
    axis: int


@dataclass(frozen=True)
class Decoder:
    """`masks` cover the past and the new tokens, and `positions` number the new ones. All are names of inputs."""

    tokens: str
    caches: tuple[Cache, ...]
    masks: tuple[str, ...]
    positions: tuple[str, ...]
    # A merged export's switch between its first step and the later ones.
    switches: tuple[str, ...]

    def fitted(self, shapes: Mapping[str, Shape]) -> dict[str, Shape]:
        """The shapes of the masks. Their names often say `past + 1`, however many tokens there are."""
        batch, count = shapes[self.tokens]
        return dict.fromkeys(self.masks, (batch, count + shapes[self.caches[0].past][self.caches[0].axis]))

    def first_step(self, feed: Arrays) -> Arrays:
        """The same tokens, with nothing before them."""
        empty = {cache.past: np.take(feed[cache.past], [], cache.axis) for cache in self.caches}
        return self._numbered(feed | empty)

    def next_step(self, feed: Arrays, outputs: Arrays) -> Arrays:
        """The likeliest token, after all that the last step has seen."""
        scores, tokens = next(iter(outputs.values())), feed[self.tokens]
        picked = scores[:, -1:].argmax(-1) if scores.ndim == 3 else tokens[:, -1:]
        grown = {cache.past: outputs[cache.present] for cache in self.caches}
        return self._numbered(feed | grown | {self.tokens: picked.astype(tokens.dtype)})

    def _numbered(self, feed: Arrays) -> Arrays:
        batch, count = feed[self.tokens].shape
        past = feed[self.caches[0].past].shape[self.caches[0].axis]
        values = dict.fromkeys(self.masks, np.ones((batch, past + count)))
        values |= dict.fromkeys(self.positions, np.tile(np.arange(past, past + count), (batch, 1)))
        values |= {name: np.full(feed[name].shape, past > 0) for name in self.switches}
        return feed | {name: value.astype(feed[name].dtype) for name, value in values.items()}


def decoder_of(inputs: Sequence[Port], outputs: Sequence[Port]) -> Decoder | None:
    """By the names that the exporters of Hugging Face and ONNX Runtime give."""
    own = [port for port in inputs if not _FROM_ENCODER.search(port.name)]
    rows = [port for port in own if port.shape and len(port.shape) == 2]
    given = {port.name for port in outputs}
    caches = []
    for port in (port for port in own if _PAST.match(port.name)):
        open_axes = [axis for axis, size in enumerate(port.shape or ()) if size is None and axis > 0]
        if open_axes and (present := _PAST.sub("present", port.name)) in given:
            caches.append(Cache(port.name, present, open_axes[-1]))
    tokens = next((port.name for port in rows if port.name.endswith("input_ids")), None)
    if not (caches and tokens):
        return None
    return Decoder(
        tokens,
        tuple(caches),
        masks=tuple(port.name for port in rows if roles.is_mask(port) and None in (port.shape or ())[1:]),
        positions=tuple(port.name for port in rows if "position" in port.name),
        switches=tuple(port.name for port in own if port.dtype == "bool" and "cache" in port.name),
    )
