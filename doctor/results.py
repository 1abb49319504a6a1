"""What the API returns. The terminal, JSON, SARIF and HTML reports are all made from these."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from doctor.ports import Port

Severity = Literal["error", "warning"]
Status = Literal["ok", "fixed", "unverified", "failed"]
# The target of a check whose model no default runtime reads, and that was run in its own framework.
SOURCE_TARGET = "source"


@dataclass(frozen=True)
class Finding:
    """What a rule predicts for one target. `nodes` are names in the user's file.

    `repairable` says whether `fix` has a repair for it, and is None where only trying can tell.
    """

    rule: str
    severity: Severity
    message: str
    nodes: tuple[str, ...] = ()
    note: str = ""
    repairable: bool | None = None


@dataclass(frozen=True)
class TargetCheck:
    """`predicted-ok` and `predicted-broken` come from rules alone; the other verdicts were observed."""

    target: str
    runtime: str
    verdict: Literal["ok", "unverified", "broken", "predicted-ok", "predicted-broken"]
    findings: tuple[Finding, ...] = ()
    observed: str = ""
    errors: Mapping[str, float] = field(default_factory=dict)
    latency_ms: float | None = None
    limits: tuple[str, ...] = ()
    unreached: tuple[str, ...] = ()
    notes: Mapping[str, str] = field(default_factory=dict)
    arena_bytes: int | None = None

    @property
    def ok(self) -> bool:
        return self.verdict in ("ok", "predicted-ok")

    @property
    def fix_may_help(self) -> bool:
        """It is broken, and by nothing that is known to have no repair."""
        is_hopeless = any(found.severity == "error" and found.repairable is False for found in self.findings)
        return self.verdict.endswith("broken") and not is_hopeless


@dataclass(frozen=True)
class CheckResult:
    """`error` is set, and `targets` empty, for a file that could not be read in a batch."""

    model: str
    format: str | None
    targets: tuple[TargetCheck, ...] = ()
    error: str | None = None

    @property
    def ok(self) -> bool:
        return self.error is None and all(target.ok for target in self.targets)


@dataclass(frozen=True)
class TargetFix:
    """`manifest` is the content of manifest.json, and `model` the written model, if there is one."""

    target: str
    status: Status
    folder: Path
    model: Path | None
    manifest: Mapping[str, Any]

    @property
    def ok(self) -> bool:
        return self.status in ("ok", "fixed")


@dataclass(frozen=True)
class FixResult:
    model: str
    targets: tuple[TargetFix, ...]

    @property
    def ok(self) -> bool:
        return all(target.ok for target in self.targets)

    def __getitem__(self, label: str) -> TargetFix:
        return {target.target: target for target in self.targets}[label]


@dataclass(frozen=True)
class Baseline:
    """The source before any repair. `findings` are by target, and `latency_ms` is in its own `framework`."""

    size: int
    findings: Mapping[str, tuple[Finding, ...]]
    framework: str = ""
    latency_ms: float | None = None


@dataclass(frozen=True)
class Summary:
    """What `inspect` reads from a file. `other_outputs` are the less likely candidates, best first."""

    format: str
    size: int
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    operators: Mapping[str, int]
    versions: Mapping[str, str] = field(default_factory=dict)
    other_outputs: tuple[str, ...] = ()


@dataclass(frozen=True)
class Place:
    model: str
    node: str
    op: str
    tensor: str


@dataclass(frozen=True)
class Latency:
    """`spread_ms` is the interquartile range, after a warm-up whose first call is `first_ms`."""

    first_ms: float
    median_ms: float
    spread_ms: float


@dataclass(frozen=True)
class Comparison:
    """`errors` and `pairs` are by the first model's output names; `layers` by the second model's tensors."""

    first: str
    second: str
    ok: bool
    errors: Mapping[str, float] = field(default_factory=dict)
    pairs: Mapping[str, str] = field(default_factory=dict)
    tolerance: float = 0.0
    problem: str | None = None
    divergence: Place | None = None
    counterpart: Place | None = None
    not_finite: tuple[Place, ...] = ()
    layers: Mapping[str, float] = field(default_factory=dict)
    latencies: tuple[Latency, ...] = ()


@dataclass(frozen=True)
class NodeTime:
    node: str
    op: str
    ms: float


@dataclass(frozen=True)
class Profile:
    """`nodes` are slowest first, and were timed as `method` says. Each of the `remarks` is a cause with its advice."""

    model: str
    runtime: str
    latency_ms: float
    method: str
    nodes: tuple[NodeTime, ...]
    remarks: tuple[str, ...] = ()


@dataclass(frozen=True)
class Cause:
    """`confirmed` means that the rule also fires on the user's model. A guess matches none of the rule's messages."""

    rule: str
    doc: str
    confirmed: bool = False
    is_guess: bool = False


@dataclass(frozen=True)
class Explanation:
    """`check` is what the user's model did when it was run."""

    causes: tuple[Cause, ...]
    misfits: tuple[str, ...] = ()
    call: str = ""
    check: CheckResult | None = None

    @property
    def has_answer(self) -> bool:
        is_known = any(cause.confirmed or not cause.is_guess for cause in self.causes)
        return is_known or bool(self.call or self.misfits)
