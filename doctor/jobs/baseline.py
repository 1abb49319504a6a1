"""The source before any repair, for a report to set beside the result."""

import statistics
from collections.abc import Sequence

from doctor.errors import Unrepairable, contained
from doctor.formats.source import Source
from doctor.hints import Hints
from doctor.jobs.diagnose import predict, select_rules
from doctor.proof.evidence import Evidence
from doctor.proof.subject import open_subject
from doctor.results import Baseline
from doctor.runtimes.session import Session
from doctor.targets import Target

_CALLS = 5


def baseline_of(source: Source, hints: Hints, targets: Sequence[Target], session: Session) -> Baseline:
    findings = {check.target: check.findings for check in predict(source, hints, targets, select_rules())}
    try:
        with contained():
            evidence = Evidence(open_subject(source, hints, session))
            if evidence.no_reference:
                return Baseline(source.size, findings)
            seconds = evidence.subject.time(evidence.search.feeds[0], _CALLS)
    except Unrepairable:
        return Baseline(source.size, findings)
    return Baseline(source.size, findings, evidence.subject.framework, statistics.median(seconds) * 1000)
