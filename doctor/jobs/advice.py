"""What to do after a failure. Options and other releases are named only if they were tried, and worked."""

from dataclasses import dataclass, replace
from typing import Any

from doctor import limits
from doctor.errors import DoctorError, Unrepairable, contained
from doctor.formats.keras.source import KerasSource
from doctor.formats.source import Link, Source
from doctor.hints import Hints
from doctor.jobs import cuts
from doctor.jobs.diagnose import predict, run_untouched, select_rules
from doctor.jobs.limitations import doubt_of
from doctor.jobs.repair import repair
from doctor.proof.evidence import Evidence
from doctor.proof.goal import Goal
from doctor.proof.subject import open_subject
from doctor.proof.trial import Culprit, Trial
from doctor.runtimes.environments import is_at_hand
from doctor.runtimes.session import Session
from doctor.targets import Target, known_releases, parse_target

# New inputs may be further off than the search's were.
_HEADROOM = 3
_LOOSEST = 0.5


@dataclass(frozen=True)
class _Remedy:
    """`options` are the command line's words for what `hints` changes."""

    options: list[str]
    hints: Hints
    effect: str


def advise(source: Source, hints: Hints, target: Target, culprit: Culprit, goal: Goal | None) -> dict[str, Any]:
    """The entries of the manifest's `failure` that a retry settles."""
    links, keras = source.links(), source.generation if isinstance(source, KerasSource) else 0
    node = cuts.users_node(links, culprit.node, keras) if culprit.node else None
    entries: dict[str, Any] = {"node": node.name if node else culprit.node, "retry": None}
    remedies = _looser(hints, culprit.closest_error) + (_cuts(hints, links, node) if node else [])
    if not remedies:
        return entries
    # Workers of its own, since those of the run hold the reference that the next target needs.
    with Session() as session:
        for remedy in remedies:
            if status := _status(source, remedy.hints, target, goal, session):
                return entries | {"retry": {"options": remedy.options, "effect": remedy.effect, "status": status}}
    return entries


def _looser(hints: Hints, closest_error: float | None) -> list[_Remedy]:
    if not closest_error:
        return []
    tolerance = min(float(f"{closest_error * _HEADROOM:.1g}"), _LOOSEST)
    effect = f"allows the error of the closest result, which is {closest_error:.2g}"
    return [_Remedy(["--tolerance", f"{tolerance:g}"], replace(hints, tolerance=tolerance), effect)]


def _cuts(hints: Hints, links: list[Link], node: Link) -> list[_Remedy]:
    before = []
    for ends in cuts.ends_before(links, node):
        effect = "ends the model before the node, and leaves the rest to your code"
        before.append(_Remedy(_words("--output", ends), replace(hints, outputs=ends), effect))
    after = []
    if starts := cuts.starts_after(links, node):
        effect = "starts the model after the node, and leaves what comes before to your code"
        after.append(_Remedy(_words("--input", starts), replace(hints, inputs=dict.fromkeys(starts)), effect))
    # The cut that keeps more of the model comes first.
    is_early = links.index(node) < len(links) // 2
    return after + before if is_early else before + after


def _words(option: str, names: list[str]) -> list[str]:
    return [word for name in names for word in (option, name)]


def _status(source: Source, hints: Hints, target: Target, goal: Goal | None, session: Session) -> str | None:
    """What `fix` would give with these hints, or None if it would fail."""
    try:
        with contained():
            evidence = Evidence(open_subject(source, hints, session))
            found = repair(Trial(target, evidence, goal, seconds=limits.RETRY_SECONDS))
    except DoctorError, Unrepairable:
        return None
    if isinstance(found, Culprit):
        return None
    if doubt_of(found[1]):
        return "unverified"
    return "fixed" if found[0].steps else "ok"


def later_release(evidence: Evidence, target: Target) -> str | None:
    """The first later release in which the untouched model ran correctly. None is installed to find out."""
    source, hints = evidence.subject.source, evidence.subject.hints
    known = [parse_target(f"{target.series}@{release}") for release in known_releases().get(target.series, ())]
    later = [other for other in known if other.version[:2] > target.version[:2] and is_at_hand(other)]
    for other, check in zip(later, predict(source, hints, later, select_rules()), strict=True):
        if check.ok and run_untouched(other, evidence, check).ok:
            return other.label
    return None
