"""A model on disk that may be the answer, with what was done to get it."""

from __future__ import annotations

import shutil
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from doctor.ports import Arrays, Binding, State
from doctor.session import Session, Worker



@dataclass(frozen=True)
class Step:
    """One repair. `nodes` are names in the user's file; `limit` says what the repair gave up."""

    fixer: str
    summary: str
    nodes: tuple[str, ...] = ()
    limit: str | None = None


@dataclass(frozen=True)
class Candidate:
    """Every file in `folder` belongs to the model."""

    folder: Path
    model: str
    inputs: tuple[Binding, ...]
    outputs: tuple[Binding, ...]
    config: str | None = None
    states: tuple[State, ...] = ()
    steps: tuple[Step, ...] = ()
    pinned: bool = False
    run_options: Mapping[str, Any] = field(default_factory=dict)

    def after(self, *steps: Step) -> Candidate:
        return replace(self, steps=(*steps, *self.steps))

    def run(self, worker: Worker, feeds: list[Arrays], rounds: int = 1, **options: Any) -> tuple[list[Arrays], list[float]]:
        """Load afresh and run. Arrays go in and come out under the source's names; also gives each call's seconds."""
        fed = [{port.name: self._fit(port, feed) for port in self.inputs if port.name is not None} for feed in feeds]
        fetched = [port.name for port in self.outputs] + [state.next for state in self.states]
        if self.config:
            options["config"] = str(self.folder / self.config)
        reply = worker.call(
            "run",
            model=str(self.folder / self.model),
            feeds=fed,
            outputs=list(dict.fromkeys(fetched)),
            states=[asdict(state) for state in self.states],
            rounds=rounds,
            **self.run_options,
            **options,
        )
        results = [{port.source: self._fetch(port, raw) for port in self.outputs} for raw in reply["outputs"]]
        return results, reply["seconds"]

    @staticmethod
    def _fit(port: Binding, feed: Arrays) -> Any:
        array = feed[port.source]
        if port.quantization:
            scale, zero = port.quantization
            low, high = (0, 255) if port.dtype == "uint8" else (-128, 127)
            array = (array / scale + zero).round().clip(low, high)
        return port.apply(array)

    @staticmethod
    def _fetch(port: Binding, raw: Arrays) -> Any:
        array = raw[str(port.name)]
        if port.quantization:
            array = (array.astype("float32") - port.quantization[1]) * port.quantization[0]
        return array.transpose(port.transpose) if port.transpose and array.ndim == len(port.transpose) else array


def copy_files(session: Session, files: Mapping[str, Path]) -> Path:
    """Runtimes only ever see copies: under plain names, and with no link to follow."""
    folder = session.folder()
    for name, path in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, folder / name)
    return folder
