"""A model on disk that may be the answer, with what was done to get it."""

import shutil
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from doctor.ports import Arrays, Binding, State
from doctor.runtimes.session import Session, Worker


@dataclass(frozen=True)
class Step:
    """One repair. `nodes` are names in the user's file; `limit` says what the repair gave up."""

    fixer: str
    summary: str
    nodes: tuple[str, ...] = ()
    limit: str | None = None


@dataclass(frozen=True)
class Flaw:
    """Where a model that is right on typical inputs goes wrong. One that few users will meet `is_extreme`.

    One that is only a little past the tolerance, as rounding is on unusual values, `is_slight`.
    """

    text: str
    is_extreme: bool = False
    node: str | None = None
    is_slight: bool = False


@dataclass(frozen=True)
class Candidate:
    """Every file in `folder` belongs to the model. `settings` are inputs of which it has one value built in.

    The verifier asks for two more kinds of evidence where a route can give them. `audit` probes single nodes on edge
    values. `check_layers` holds each layer of an approximate source against the reference on one input, and gives
    the first wrong one, "" if none is, or None if it cannot tell.
    """

    folder: Path
    model: str
    inputs: tuple[Binding, ...]
    outputs: tuple[Binding, ...]
    config: str | None = None
    states: tuple[State, ...] = ()
    steps: tuple[Step, ...] = ()
    pinned: bool = False
    run_options: Mapping[str, Any] = field(default_factory=dict)
    settings: Arrays = field(default_factory=dict)
    audit: Callable[[Candidate], list[Flaw]] | None = None
    check_layers: Callable[[Arrays], str | None] | None = None
    # The nodes that a device may leave to the CPU.
    on_cpu: tuple[str, ...] = ()
    # Where float16 loses this model's numbers, if a route has looked.
    float16_troubles: tuple[str, ...] | None = None

    @property
    def size(self) -> int:
        """With the weights that lie beside it."""
        return sum(path.stat().st_size for path in self.folder.rglob("*") if path.is_file())

    def after(self, *steps: Step) -> Candidate:
        return replace(self, steps=(*steps, *self.steps))

    def run(
        self, worker: Worker, feeds: list[Arrays], rounds: int = 1, **options: Any
    ) -> tuple[list[Arrays], list[float]]:
        """Load afresh and run. Arrays go in and come out under the source's names; also gives each call's seconds."""
        fed = [
            {port.name: port.fed(feed[port.source]) for port in self.inputs if port.name is not None} for feed in feeds
        ]
        fetched = [port.name for port in self.outputs] + [state.next for state in self.states]
        if self.config:
            options["config"] = str(self.folder / self.config)
        if self.on_cpu:
            options["allow_cpu"] = True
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
        results = [{port.source: port.restore(raw[port.name]) for port in self.outputs} for raw in reply["outputs"]]
        return results, reply["seconds"]

    def profile(self, worker: Worker, feed: Arrays, calls: int) -> Any:
        """The worker's `method`, and its `nodes` as (name, operator, seconds)."""
        fed = {port.name: port.fed(feed[port.source]) for port in self.inputs if port.name is not None}
        options = {**self.run_options, **({"config": str(self.folder / self.config)} if self.config else {})}
        outputs = [port.name for port in self.outputs]
        return worker.call(
            "profile", model=str(self.folder / self.model), feed=fed, outputs=outputs, calls=calls, **options
        )


def copy_files(session: Session, files: Mapping[str, Path]) -> Path:
    """Runtimes only ever see copies: under plain names, and with no link to follow."""
    folder = session.folder()
    for name, path in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, folder / name)
    return folder
