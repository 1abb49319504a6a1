"""`check`: what the rules predict, and what the runtime does."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from doctor import registry
from doctor.errors import Unrepairable, UsageError, contained
from doctor.formats.source import Source
from doctor.hints import Hints
from doctor.jobs.causes import causes_of
from doctor.results import Finding, TargetCheck
from doctor.targets import Target

if TYPE_CHECKING:
    from doctor.proof.evidence import Evidence
    from doctor.runtimes.session import Session


def select_rules(select: Sequence[str] = (), ignore: Sequence[str] = ()) -> list[registry.Rule]:
    """Rules by id or by the start of it."""
    rules = registry.rules()
    select, ignore = (tuple(prefix.upper() for prefix in prefixes) for prefixes in (select, ignore))
    for prefix in (*select, *ignore):
        if not any(id.startswith(prefix) for id in rules):
            raise UsageError(f"no rule has an id that starts with `{prefix}`")
    return [rule for id, rule in rules.items() if id.startswith(select or "") and not id.startswith(ignore)]


def predict(source: Source, hints: Hints, targets: Sequence[Target], rules: list[registry.Rule]) -> list[TargetCheck]:
    view, by_id = source.view(hints), {rule.id: rule for rule in rules}
    checks = []
    for target in targets:
        grouped: dict[tuple[str, str], list[registry.Problem]] = {}
        for rule in rules:
            if (
                rule.check
                and rule.family in (None, source.family)
                and target.runtime in (rule.runtimes or [target.runtime])
            ):
                for problem in rule.check(view if rule.family else source, target):
                    problem = replace(problem, severity=problem.severity or rule.severity)
                    grouped.setdefault((rule.id, problem.message), []).append(problem)
        findings = [_finding(by_id[id], alike) for (id, _), alike in grouped.items()]
        findings.sort(key=lambda finding: finding.severity)
        broken = any(finding.severity == "error" for finding in findings)
        checks.append(
            TargetCheck(target.label, target.title, "predicted-broken" if broken else "predicted-ok", tuple(findings))
        )
    return checks


def _finding(rule: registry.Rule, alike: list[registry.Problem]) -> Finding:
    first, nodes = alike[0], tuple(dict.fromkeys(problem.node for problem in alike if problem.node))
    repairable = None if rule.fixers is None else bool(rule.fixers) and first.repairable
    return Finding(rule.id, first.severity or "error", first.message, nodes, first.note, repairable)


def observe(
    source: Source, hints: Hints, targets: Sequence[Target], predicted: list[TargetCheck], session: Session
) -> list[TargetCheck]:
    """Run the untouched model in each target that has a reader for it. The runtime overrules the rules."""
    from doctor.proof.evidence import Evidence
    from doctor.proof.subject import open_subject

    evidence, checks = None, []
    for target, check in zip(targets, predicted, strict=True):
        if source.format not in target.formats:
            checks.append(replace(check, verdict="broken"))
            continue
        try:
            with contained():
                evidence = evidence or Evidence(open_subject(source, hints, session))
                checks.append(_run_untouched(target, evidence, check))
        except Unrepairable as error:
            checks.append(replace(check, verdict="broken", observed=f"not run: {error}"))
    return checks


def _run_untouched(target: Target, evidence: Evidence, check: TargetCheck) -> TargetCheck:
    from doctor.jobs.limitations import limits_of
    from doctor.proof.trial import Trial
    from doctor.proof.verify import Proof, Verifier

    trial = Trial(target, evidence)
    if not (candidate := evidence.subject.untouched(trial)):
        return replace(check, verdict="broken", observed="not run: these hints need a rewritten model")
    outcome = trial.run(candidate, "the untouched model")
    proof = Verifier(trial).prove(candidate) if outcome.works else Proof(outcome)
    if not proof.outcome.works:
        # What explains the runtime's own message comes first.
        likely = [cause.rule for cause in causes_of(proof.outcome.message)]
        places = {id: place for place, id in enumerate(likely)}
        findings = tuple(
            sorted(check.findings, key=lambda found: (found.severity, places.get(found.rule, len(likely))))
        )
        if check.ok and (culprit := evidence.subject.locate(trial)):
            findings = (Finding("RUN001", "error", culprit.reason, (culprit.node,) if culprit.node else ()), *findings)
        return replace(check, verdict="broken", findings=findings, observed=str(proof.outcome), errors=outcome.errors)
    if flaws := proof.serious_flaws:
        guilty = {flaw.node for flaw in flaws}
        confirmed = [finding for finding in check.findings if guilty.intersection(finding.nodes)]
        found = [Finding("RUN001", "error", flaw.text, (flaw.node,) if flaw.node else ()) for flaw in flaws]
        return replace(
            check, verdict="broken", findings=(*confirmed, *found), observed=f"wrong numbers: {flaws[0].text}"
        )
    # The runtime has overruled these. Those that predict wrong numbers had their nodes probed.
    warnings = [replace(finding, severity="warning") for finding in check.findings]
    if proof.resize_failure:
        warnings.append(Finding("RUN002", "warning", "it fails at another input size", note=proof.resize_failure))
    return replace(
        check,
        verdict="unverified" if proof.doubt else "ok",
        findings=tuple(warnings),
        observed=f"it runs, but {proof.doubt}" if proof.doubt else f"it matches {evidence.subject.framework}",
        errors=proof.outcome.errors,
        latency_ms=proof.outcome.seconds * 1000,
        limits=tuple(limits_of(trial, candidate, replace(proof, resize_failure=None))),
        unreached=tuple(evidence.unreached),
    )
