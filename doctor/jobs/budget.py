"""A project's own limits on a model's size, latency and memory."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from doctor.errors import UsageError
from doctor.results import Finding, TargetCheck


@dataclass(frozen=True)
class Budget:
    size_mb: float | None = None
    latency_ms: float | None = None
    arena_bytes: int | None = None

    def __post_init__(self) -> None:
        for limit in (self.size_mb, self.latency_ms, self.arena_bytes):
            if limit is not None and not limit > 0:
                raise UsageError(f"a limit on size, latency or memory must be above 0, not {limit}")

    def arena_excess(self, needed: int | None, notes: Mapping[str, str]) -> str | None:
        if not (self.arena_bytes and needed) or needed <= self.arena_bytes:
            return None
        return f"it needs an arena of {needed:,} bytes, over {self.arena_bytes:,}; at its peak: {notes['peak']}"

    def applied(self, check: TargetCheck, size: int) -> TargetCheck:
        excesses = []
        if self.size_mb and size > self.size_mb * 1e6:
            excesses.append(f"it has {size / 1e6:.3g} MB, and the limit is {self.size_mb:g} MB")
        if self.latency_ms and check.latency_ms and check.latency_ms > self.latency_ms:
            excesses.append(f"a call takes {check.latency_ms:.3g} ms, and the limit is {self.latency_ms:g} ms")
        if excess := self.arena_excess(check.arena_bytes, check.notes):
            excesses.append(excess)
        if not excesses:
            return check
        findings = (*(Finding("RUN007", "error", text, repairable=False) for text in excesses), *check.findings)
        is_predicted = check.verdict.startswith("predicted")
        return replace(check, verdict="predicted-broken" if is_predicted else "broken", findings=findings)
