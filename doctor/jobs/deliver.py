"""Runs a job for each target, and writes its folder: the model, the manifest and the code that calls it."""

import contextlib
import itertools
import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from doctor import output
from doctor.errors import Unrepairable, UsageError, contained
from doctor.formats import ZIPPED_ONNX
from doctor.formats.source import Source
from doctor.hints import Hints
from doctor.jobs import folders, manifest
from doctor.jobs.advice import advise, later_release
from doctor.jobs.annotation import files_beside, read_labels
from doctor.jobs.budget import Budget
from doctor.jobs.limitations import changed_edges
from doctor.jobs.repair import repair
from doctor.proof.candidate import Candidate
from doctor.proof.evidence import Evidence
from doctor.proof.goal import Goal
from doctor.proof.subject import open_subject
from doctor.proof.trial import Culprit, Trial
from doctor.proof.verify import Proof
from doctor.results import TargetFix
from doctor.runtimes.session import Session
from doctor.runtimes.snippets import snippets
from doctor.targets import Target

Job = Callable[[Trial], tuple[Candidate, Proof] | Culprit]
Files = dict[str, Path | str]


def gather_evidence(source: Source, hints: Hints, session: Session) -> Evidence | Culprit:
    read_labels(hints)
    session.progress("running the source for reference outputs")
    try:
        with contained():
            return Evidence(open_subject(source, hints, session))
    except Unrepairable as error:
        return Culprit.of(error)


def attempt(
    source: Source,
    hints: Hints,
    evidence: Evidence | Culprit,
    target: Target,
    job: Job,
    goal: Goal | None = None,
    trial: Trial | None = None,
) -> tuple[dict[str, Any], Files]:
    """The manifest, and the files that go with it."""
    if isinstance(evidence, Culprit):
        content = manifest.failure(target, source.name, evidence, [])
        if job is repair:
            content["failure"] |= advise(source, hints, target, evidence, goal)
        return content, {}
    trial = trial or Trial(target, evidence, goal)
    trial.start()
    try:
        with contained():
            found = job(trial)
            if isinstance(found, Culprit) and job is repair and not goal and evidence.substitute:
                return attempt(source, hints, evidence.substitute, target, job)
    except Unrepairable as error:
        found = Culprit.of(error)
    if isinstance(found, Culprit):
        content = manifest.failure(target, source.name, found, trial.tried)
        content |= manifest.guesses(evidence.subject)
        if job is repair:
            trial.session.progress(f"{target.label}: trying what to advise")
            content["failure"] |= advise(source, hints, target, found, goal)
            content["failure"]["later_release"] = None if goal else later_release(evidence, target)
        content["failure"]["advice"] = _advice(evidence, content["failure"])
        reproducer = found.reproducer
        return content, {content["failure"]["reproducer"]: reproducer} if reproducer else {}
    folder = found[0].folder
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    entries, more = evidence.subject.companions(trial) if job is repair and not goal else ({}, {})
    beside: Files = {**more}
    if not goal:
        beside = {**more, **files_beside(evidence.subject), **target.home.companions(folder / found[0].model)}
    content = manifest.success(trial, *found) | entries
    if goal and found[1].outcome.verdict == "works":
        content["limits"] += changed_edges(trial, found[0])
    return content, {**{p.relative_to(folder).as_posix(): p for p in files}, **beside}


def _advice(evidence: Evidence, failure: dict[str, Any]) -> str:
    if evidence.refused_guesses and not failure["advice"]:
        return "the source took none of the shapes that were guessed: give one with --input NAME=SHAPE"
    return str(failure["advice"])


def deliver_file(source: Source, hints: Hints, target: Target, path: Path, session: Session, goal: Goal) -> TargetFix:
    """`convert`: the model alone, at the path that the user chose."""
    if path.is_dir():
        raise UsageError(f"{path} is a folder; -o names the file to write")
    output.check_file(path, protected := _users_files(source, hints))
    content, files = attempt(source, hints, gather_evidence(source, hints, session), target, repair, goal)
    if content["status"] == "failed":
        content["failure"]["reproducer"] = None
        return TargetFix(target.label, "failed", path.parent, None, content)
    model = files.pop(content["model"])
    if goal.zipped:
        with zipfile.ZipFile(archive := session.folder() / "model.zip", "w") as packed:
            for name, file in {ZIPPED_ONNX: model, **files}.items():
                packed.write(file, name)
        model, files = archive, {}
    for name in files:
        output.check_file(path.parent / name, protected)
    for name, file in {**files, path.name: model}.items():
        output.write_file(path.parent / name, file)
    return TargetFix(target.label, content["status"], path.parent, path, content | {"model": path.name})


def deliver_each(
    source: Source,
    hints: Hints,
    targets: Sequence[Target],
    out_dir: Path,
    session: Session,
    job: Job,
    budget: Budget,
    on_result: Callable[[TargetFix], None] | None = None,
) -> tuple[TargetFix, ...]:
    protected, origin = [source.path, *_users_files(source, hints)], origin_of(source, session)
    for target in targets:
        folders.check_folder(out_dir / target.label, protected)
    evidence, results = gather_evidence(source, hints, session), {}
    trials = {} if isinstance(evidence, Culprit) else {target: Trial(target, evidence) for target in targets}
    # Those in which the model runs as it is come first, so that no search keeps them waiting.
    sound = [target for target, trial in trials.items() if job is repair and _runs_untouched(trial)]
    for target in dict.fromkeys([*sound, *targets]):
        content, files = attempt(source, hints, evidence, target, job, trial=trials.get(target))
        if excess := budget.arena_excess(content.get("arena_bytes"), content.get("notes", {})):
            advice = "`quantize --mode int8` and a smaller --input both shrink it"
            content, files = manifest.failure(target, source.name, Culprit(excess, advice=advice), []), {}
        folder, model = out_dir / target.label, content.get("model")
        folders.publish(folder, files | (snippets(target, content) if model else {}), content, origin, protected)
        results[target] = TargetFix(target.label, content["status"], folder, folder / model if model else None, content)
        if on_result:
            on_result(results[target])
    return tuple(results[target] for target in targets)


def _runs_untouched(trial: Trial) -> bool:
    """An error is met again, and reported, in that target's turn."""
    with contextlib.suppress(Unrepairable), contained():
        return trial.untouched is not None
    return False


def origin_of(source: Source, session: Session) -> folders.Origin:
    path = source.archive or source.path
    return folders.Origin(source.name, None if session.holds(path) else path, source.files)


def default_folder(source: Source, suffix: str, session: Session) -> Path:
    """`model-fixed`; or, if that has another model's results, `model-2-fixed` and so on."""
    stem, origin = Path(source.name).stem, origin_of(source, session)
    names = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
    options = (Path(f"{name}-{suffix}") for name in names)
    return next(path for path in options if not any(folders.has_other_source(each, origin) for each in path.glob("*/")))


def _users_files(source: Source, hints: Hints) -> list[Path]:
    """All that the run reads, and so must never write."""
    named = [*hints.data.values(), hints.config, hints.custom_op_library, hints.custom_objects]
    return [*source.files, *(Path(path) for path in named if isinstance(path, Path | str) and Path(path).is_file())]
