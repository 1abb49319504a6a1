"""`check`: what the rules predict, and what the runtime does."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from doctor import registry
from doctor.errors import Unrepairable, UsageError, contained
from doctor.formats.reader import format_title
from doctor.formats.source import Source
from doctor.hints import Hints
from doctor.jobs.causes import causes_of
from doctor.results import SOURCE_TARGET, Finding, TargetCheck
from doctor.targets import Target, parse_targets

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


def diagnose(
    source: Source, hints: Hints, targets: Sequence[Target], rules: list[registry.Rule], session: Session | None
) -> list[TargetCheck]:
    """With no targets, the default runtimes that read the format. With no session, by the rules alone."""
    targets = targets or [target for target in parse_targets(()) if source.format in target.formats]
    if not targets:
        return [_in_own_framework(source, hints, rules, session)]
    if not session:
        return predict(source, hints, targets, rules)
    start_workers(session, source, [target for target in targets if source.format in target.formats])
    return observe(source, hints, targets, predict(source, hints, targets, rules), session)


def start_workers(session: Session, source: Source, targets: Sequence[Target]) -> None:
    """Runtimes take a while to import, so they all start side by side, the slowest first."""
    if targets and (framework := registry.readers()[source.family].framework):
        session.worker(framework)
    for target in targets:
        session.runtime(target)


def _in_own_framework(source: Source, hints: Hints, rules: list[registry.Rule], session: Session | None) -> TargetCheck:
    """No default runtime reads a Keras file or a SavedModel. Such a model is sound if `fix` could start from it."""
    general = [rule for rule in rules if rule.family and not rule.runtimes]
    [predicted] = predict(source, hints, parse_targets(())[:1], general)
    findings = [found if found.repairable is False else _as_warning(found) for found in predicted.findings]
    unread = f"no default runtime reads this {format_title(source.format)}"
    advice = "`fix` converts it, and --target checks one release"
    findings.append(Finding("FILE002", "warning", unread, note=advice, repairable=True))
    check = TargetCheck(SOURCE_TARGET, "its own framework", "predicted-ok", tuple(findings))
    if not session:
        is_broken = any(found.severity == "error" for found in findings)
        return replace(check, verdict="predicted-broken") if is_broken else check
    evidence = _reference(source, hints, session)
    if failure := _source_failure(evidence):
        return replace(check, verdict="broken", findings=(failure, *findings))
    return replace(check, verdict="ok", findings=tuple(map(_as_warning, findings)), observed="it loads and runs")


def _as_warning(finding: Finding) -> Finding:
    return replace(finding, severity="warning")


def _reference(source: Source, hints: Hints, session: Session) -> Evidence | Unrepairable:
    from doctor.proof.evidence import Evidence
    from doctor.proof.subject import open_subject

    try:
        with contained():
            return Evidence(open_subject(source, hints, session))
    except Unrepairable as error:
        return error


def _source_failure(evidence: Evidence | Unrepairable) -> Finding | None:
    """Without a source that runs, no conversion can be proved."""
    error = evidence if isinstance(evidence, Unrepairable) else evidence.no_reference
    if isinstance(error, Unrepairable):
        return Finding("RUN006", "error", str(error), (error.node,) if error.node else (), error.advice, False)
    return Finding("RUN006", "error", str(error), repairable=False) if error else None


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
    evidence, checks = _reference(source, hints, session), []
    for target, check in zip(targets, predicted, strict=True):
        if source.format not in target.formats:
            checks.append(_unread(check, evidence))
        elif isinstance(evidence, Unrepairable):
            checks.append(replace(check, verdict="broken", observed=f"not run: {evidence}"))
        else:
            checks.append(run_untouched(target, evidence, check))
    return checks


def _unread(check: TargetCheck, evidence: Evidence | Unrepairable) -> TargetCheck:
    """The target has no reader, so what is left to say is whether `fix` has something to convert."""
    if failure := _source_failure(evidence):
        return replace(check, verdict="broken", findings=(failure, *check.findings))
    return replace(check, verdict="broken", observed="the source runs in its own framework, and has to be converted")


def run_untouched(target: Target, evidence: Evidence, check: TargetCheck) -> TargetCheck:
    try:
        with contained():
            return _run_untouched(target, evidence, check)
    except Unrepairable as error:
        return replace(check, verdict="broken", observed=f"not run: {error}")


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
        likely = [cause.rule for cause in causes_of(proof.outcome.message) if not cause.is_guess]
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
    warnings = list(map(_as_warning, check.findings))
    if proof.resize_failure:
        warnings.append(Finding("RUN002", "warning", "it fails at another input size", note=proof.resize_failure))
    return replace(
        check,
        verdict="unverified" if proof.doubt else "ok",
        findings=tuple(warnings),
        observed=f"it runs, but {proof.doubt}" if proof.doubt else f"it matches {evidence.subject.framework}",
        errors=proof.outcome.errors,
        latency_ms=proof.outcome.seconds * 1000 if target.home.has_true_latency() else None,
        arena_bytes=proof.interface.get("arena_bytes"),
        notes=target.home.notes(proof.interface),
        limits=tuple(limits_of(trial, candidate, replace(proof, resize_failure=None))),
        unreached=tuple(evidence.unreached),
    )
