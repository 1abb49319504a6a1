"""A Darknet source."""

from doctor.errors import Unrepairable
from doctor.formats.layered.darknet import INPUT
from doctor.ports import Arrays
from doctor.proof.candidate import Candidate
from doctor.proof.trial import Attempts, Trial
from doctor_fixers.engine import route
from doctor_fixers.sources.caffe.subject import CaffeSubject
from doctor_fixers.sources.darknet import layers  # noqa: F401 (registers them)


class DarknetSubject(CaffeSubject):
    """A cfg has no way to start at an inner layer, so OpenCV cannot run a model that is cut at its inputs."""

    # Darknet's pictures are always from 0 to 1.
    pixel_ranges = ((0, 1),)

    @property
    def _is_cut(self) -> bool:
        return any(port.name != INPUT for port in self.source.inputs)

    def evaluate(self, feeds: list[Arrays]) -> list[Arrays]:
        if self._is_cut:
            raise Unrepairable("OpenCV cannot start a Darknet model at an inner layer")
        return super().evaluate(feeds)

    def untouched(self, trial: Trial) -> Candidate | None:
        return None if self._is_cut else super().untouched(trial)

    def candidates(self, trial: Trial) -> Attempts:
        return route.candidates(trial, lambda pinned: self.draft) if self._is_cut else super().candidates(trial)
