"""Some outputs can differ from the reference's and still be right. A pack says how, with `registry.add_leeway`."""

from abc import ABC, abstractmethod

from doctor import registry
from doctor.ports import Arrays
from doctor.proof.agreement import error_between


class Leeway(ABC):
    # Completes "on 2 of 9 inputs …", for inputs that are toss-ups.
    toss_up: str

    @abstractmethod
    def aligned(self, got: Arrays, want: Arrays, tolerance: float) -> Arrays:
        """`got`, with what rounding may rearrange put as the reference has it."""

    @abstractmethod
    def is_toss_up(self, got: Arrays, want: Arrays, wrong: list[str], tolerance: float) -> bool:
        """Whether rounding alone can explain the outputs that are still wrong, so that the input is no test."""

    def may_stay_flat(self, expected: list[Arrays], flat: list[str]) -> list[str]:
        """Those of the outputs that did not move which need not."""
        return []


def errors_of(got: Arrays, want: Arrays, tolerance: float) -> dict[str, float] | Leeway:
    """Each output's error, or the leeway by which this input counts neither way."""
    errors = {name: error_between(got[name], value) for name, value in want.items()}
    for leeway in registry.leeways() if tolerance < max(errors.values(), default=0) < float("inf") else ():
        aligned = leeway.aligned(got, want, tolerance)
        errors = {name: error_between(aligned[name], value) for name, value in want.items()}
        wrong = [name for name, error in errors.items() if error > tolerance]
        if wrong and leeway.is_toss_up(got, want, wrong, tolerance):
            return leeway
        got = aligned
    return errors
