"""An assertion for test suites."""

from collections.abc import Sequence
from typing import Any

from doctor.api import check


def assert_runs(model: Any, targets: Sequence[str] = (), **options: Any) -> None:
    """Fail with the full report unless the model, as it is, runs correctly in each target. Takes `check`'s options."""
    __tracebackhide__ = True
    if not (result := check(model, targets, **options)).ok:
        from doctor.report.terminal import check_report

        raise AssertionError(check_report(result).plain)
