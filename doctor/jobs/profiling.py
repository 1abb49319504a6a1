"""`profile`: where a call's time goes in one target, and what fell off its fast path."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from doctor import registry
from doctor.errors import RuntimeFailure, Unrepairable, UsageError, contained
from doctor.formats.reader import format_title
from doctor.formats.source import Source
from doctor.hints import Hints
from doctor.proof.evidence import Evidence
from doctor.proof.subject import open_subject
from doctor.proof.trial import Trial
from doctor.report.text import listed
from doctor.results import NodeTime, Profile
from doctor.runtimes.session import Session
from doctor.targets import Target, target_of

_CALLS = 10
# A kind of node is remarked on from this share of the time.
_NOTICEABLE = 0.05
_TRANSPOSES = re.compile("(?i)^(transpose|permute|reorder(in|out)put)$")
_CONVERSIONS = re.compile("(?i)^(de)?quantize(linear)?$")
_FLOAT_LAYERS = re.compile("^(Fused|Nhwc)*(Conv|Gemm|MatMul)$| in float$")


def profile_in(source: Source, hints: Hints, targets: Sequence[Target], session: Session) -> Profile:
    target = _target_for(source, targets)
    try:
        with contained():
            trial = Trial(target, evidence := Evidence(open_subject(source, hints, session)))
            if not (candidate := evidence.subject.untouched(trial)):
                raise UsageError("these hints need a rewritten model; run `fix`, and profile its result")
            feed = evidence.search.feeds[0]
            seconds = min(candidate.run(trial.worker, [feed], _CALLS)[1])
            session.progress(f"{target.label}: timing each node")
            found = candidate.profile(trial.worker, feed, _CALLS)
    except (RuntimeFailure, Unrepairable) as error:
        raise UsageError(f"{target.title} cannot time this model ({error}); `check` says more") from error
    nodes = sorted((NodeTime(node, op, own * 1000) for node, op, own in found["nodes"]), key=lambda node: -node.ms)
    remarks = (*_off_the_delegate(nodes, found), *_remarks(nodes))
    return Profile(source.name, target.title, seconds * 1000, found["method"], tuple(nodes), remarks)


def _target_for(source: Source, targets: Sequence[Target]) -> Target:
    own = registry.runtimes().get(registry.readers()[source.family].framework or "")
    if len(targets) != 1 and not (own and own.is_public and not targets):
        raise UsageError("name one runtime to profile in, with --target")
    target = targets[0] if targets else target_of(own)  # type: ignore[arg-type]
    if source.format not in target.formats:
        kind = format_title(source.format)
        raise UsageError(f"{target.title} has no reader for this {kind}; run `fix`, and profile its result")
    if not target.home.times_nodes:
        raise UsageError(f"{target.title} cannot time single nodes; `check` names those that it leaves to the CPU")
    return target


def _off_the_delegate(nodes: Sequence[NodeTime], found: dict[str, Any]) -> Iterator[str]:
    left = [node for node in nodes if node.node in found.get("off_delegate", ())]
    if left:
        yield (
            f"the delegate takes the model in {found['partitions']} parts, and leaves {_account(left, nodes)} to "
            "slower kernels; fixed shapes, float32 and at most four axes keep most nodes on it"
        )


def _remarks(nodes: Sequence[NodeTime]) -> Iterator[str]:
    def matching(pattern: re.Pattern[str]) -> list[NodeTime]:
        chosen = [node for node in nodes if pattern.search(node.op)]
        return chosen if _share(chosen, nodes) >= _NOTICEABLE else []

    if moves := matching(_TRANSPOSES):
        yield f"{_account(moves, nodes)} only change the layout; `fix` on the original model cancels most of them"
    if any(_CONVERSIONS.search(node.op) for node in nodes) and (islands := matching(_FLOAT_LAYERS)):
        yield f"{_account(islands, nodes)} compute in float in a quantised model; try `quantize` on the float model"
    if conversions := matching(_CONVERSIONS):
        yield f"{_account(conversions, nodes)} only convert between float and integers; `quantize` leaves fewer"


def _share(chosen: Sequence[NodeTime], nodes: Sequence[NodeTime]) -> float:
    return sum(node.ms for node in chosen) / (sum(node.ms for node in nodes) or 1)


def _account(chosen: Sequence[NodeTime], nodes: Sequence[NodeTime]) -> str:
    return f"{listed([node.node for node in chosen])} ({_share(chosen, nodes):.0%} of the time)"
