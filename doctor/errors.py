"""Errors that callers see, and the two kinds of failure that are results."""

import difflib
import logging
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Literal

INTERNAL_ERROR = "internal error in model-doctor"
FailureKind = Literal["refused", "partly on the CPU", "crash", "timeout"]


class DoctorError(Exception):
    """The job cannot start. The command line prints the message and exits with 2."""


class UsageError(DoctorError):
    """An option does not fit the model, or another option."""


class UnavailableTarget(DoctorError):
    """The runtime is not installed, and cannot be."""


class UnreadableModel(DoctorError):
    """The file is not a model that can be read. `rule` is the id that `explain` knows it by."""

    def __init__(self, message: str, rule: str = "FILE001") -> None:
        super().__init__(message)
        self.rule = rule


class RuntimeFailure(Exception):
    """A runtime refused a model, crashed on it or did not answer. `on_cpu` are nodes that a device left behind."""

    def __init__(self, message: str, kind: FailureKind = "refused", on_cpu: Iterable[str] = ()) -> None:
        super().__init__(message)
        self.kind = kind
        self.on_cpu = tuple(on_cpu)


class Unrepairable(Exception):
    """No repair exists along this route. `node` is a name in the user's file."""

    def __init__(self, reason: str, node: str | None = None, advice: str = "") -> None:
        super().__init__(reason)
        self.node = node
        self.advice = advice


def internal(error: Exception) -> str:
    """What to tell the user about an exception in our own code. It is logged, so that it fails any test."""
    logging.getLogger("doctor.internal").debug("%s", "".join(traceback.format_exception(error)))
    return f"{INTERNAL_ERROR} ({error!r}); --verbose shows where, and a bug report would help"


@contextmanager
def contained() -> Iterator[None]:
    """An exception in our own code ends one target's work, and not the others'."""
    try:
        yield
    except DoctorError, Unrepairable, OSError:
        raise
    except RuntimeFailure as failure:
        raise Unrepairable(str(failure)) from failure
    except Exception as error:
        raise Unrepairable(internal(error)) from error


def unknown_name(kind: str, name: str, known: Iterable[str]) -> UsageError:
    """The error for a mistyped name, with the nearest real ones."""
    names = list(known)
    near = (
        difflib.get_close_matches(name, names, n=3) or [other for other in names if name.lower() in other.lower()][:3]
    )
    if near:
        return UsageError(f"no {kind} named `{name}`; did you mean {', '.join(f'`{other}`' for other in near)}?")
    listed = f"; there are: {', '.join(names)}" if 0 < len(names) <= 8 else ""
    return UsageError(f"no {kind} named `{name}`{listed}")
