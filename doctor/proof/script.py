"""A candidate, called through the run.py that will be delivered with it."""

import contextlib
from collections.abc import Mapping
from typing import Any, Self

from doctor.errors import RuntimeFailure
from doctor.ports import Arrays
from doctor.proof.candidate import Candidate
from doctor.proof.trial import Trial
from doctor.runtimes.snippets import snippets


class Script:
    """The model is loaded once, as in an app. One with state is loaded again for each sequence of calls."""

    def __init__(self, trial: Trial, candidate: Candidate, interface: Mapping[str, Any]) -> None:
        self._worker, self._is_stateful = trial.worker, trial.evidence.subject.is_stateful
        self._path = candidate.folder / "run.py"
        self._path.write_text(snippets(trial.target, interface)["run.py"], encoding="utf-8")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        self._path.unlink()
        if not error:
            self.unload()

    def unload(self) -> None:
        with contextlib.suppress(RuntimeFailure):
            self._worker.call("close_script")

    def run(self, feeds: list[Arrays]) -> tuple[list[Arrays], list[float]]:
        reply = self._worker.call("run_script", path=str(self._path), feeds=feeds, afresh=self._is_stateful)
        return reply["outputs"], reply["seconds"]

    def run_twice(self, feeds: list[Arrays]) -> tuple[list[Arrays], list[float]]:
        (first, early), (second, late) = self.run(feeds), self.run(feeds)
        return first + second, early + late
