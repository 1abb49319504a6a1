"""The typed API. The command line only wraps it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Literal, TypedDict, Unpack

from doctor import formats, registry
from doctor.errors import UnreadableModel, UsageError
from doctor.formats.source import Source
from doctor.hints import Hints, Shape
from doctor.jobs.budget import Budget
from doctor.jobs.causes import causes_of
from doctor.jobs.diagnose import diagnose, select_rules, start_workers
from doctor.proof.goal import Goal
from doctor.results import Baseline, CheckResult, Comparison, Explanation, FixResult, Profile, Summary, TargetFix
from doctor.runtimes.environments import is_at_hand
from doctor.runtimes.session import Session
from doctor.targets import Target, can_be_named, parse_targets

PathLike = Path | str
Progress = Callable[[str], None] | None


class HintOptions(TypedDict, total=False):
    """The keyword arguments that every function takes. They are the command line's options of the same names."""

    config: PathLike | None
    inputs: Mapping[str, Shape | None] | Sequence[str]
    outputs: Sequence[str]
    data: Mapping[str, Any]
    pins: Mapping[str, Any]
    tolerance: float | None
    mean: Mapping[str, Sequence[float]]
    std: Mapping[str, Sequence[float]]
    channels: str | None
    labels: Path | str | None
    signature: str | None
    tags: Sequence[str]
    custom_op_library: PathLike | None
    custom_objects: PathLike | None


def inspect(model: Any, **options: Unpack[HintOptions]) -> Summary:
    """A model's inputs, outputs, operators, versions and size. Runs nothing."""
    with Session() as session:
        source, hints = open_model(model, options, session)
        return source.summary(hints)


def check(
    model: Any,
    targets: Sequence[str] = (),
    *,
    static: bool = False,
    python: PathLike | None = None,
    select: Sequence[str] = (),
    ignore: Sequence[str] = (),
    max_size_mb: float | None = None,
    max_latency_ms: float | None = None,
    max_arena: int | None = None,
    progress: Progress = None,
    **options: Unpack[HintOptions],
) -> CheckResult:
    """What is wrong with the model, as it is, in each target: by default, those that read its format.

    With `static`, by the rules alone.
    """
    parsed, rules = parse_targets(targets, python), select_rules(select, ignore)
    budget = Budget(max_size_mb, max_latency_ms, max_arena)
    with Session(progress) as session:
        source, hints = open_model(model, options, session)
        hints.refuse_metadata()
        checks = diagnose(source, hints, parsed if targets else (), rules, None if static else session)
        checks = [budget.applied(check, source.size) for check in checks]
        return CheckResult(_label(model), source.format, tuple(checks))


def fix(
    model: Any,
    targets: Sequence[str] = (),
    *,
    out_dir: PathLike | None = None,
    max_arena: int | None = None,
    python: PathLike | None = None,
    progress: Progress = None,
    on_result: Callable[[TargetFix], None] | None = None,
    **options: Unpack[HintOptions],
) -> FixResult:
    """Repair or convert the model until it runs correctly in each target, and write it to `out_dir/<target>/`.

    `on_result` is told of each target as soon as its folder is written.
    """
    from doctor.jobs.deliver import default_folder, deliver_each
    from doctor.jobs.repair import repair

    parsed, budget = parse_targets(targets, python), Budget(arena_bytes=max_arena)
    with Session(progress) as session:
        source, hints = open_model(model, options, session, parsed)
        folder = Path(out_dir or default_folder(source, "fixed", session))
        return FixResult(_label(model), deliver_each(source, hints, parsed, folder, session, repair, budget, on_result))


def convert(
    model: Any,
    to: Literal["onnx", "tflite", "pb"],
    output: PathLike,
    *,
    target: str | None = None,
    opset: int | None = None,
    inputs_as_nchw: Sequence[str] = (),
    outputs_as_nchw: Sequence[str] = (),
    custom_ops: Mapping[str, str] | None = None,
    select_tf_ops: bool = False,
    allow_custom_ops: bool = False,
    python: PathLike | None = None,
    progress: Progress = None,
    **options: Unpack[HintOptions],
) -> FixResult:
    """Write the model in this format, verified in `target`: by default, the format's own runtime."""
    from doctor.jobs.deliver import deliver_file

    path = Path(output)
    goal = Goal(
        "graphdef" if to == "pb" else to,
        opset,
        inputs_as_nchw,
        outputs_as_nchw,
        custom_ops or {},
        select_tf_ops,
        allow_custom_ops,
        f"{path.name}.data",
        to == "onnx" and path.suffix.lower() == ".zip",
    )
    runtime = goal.verified_in(target, python)
    with Session(progress) as session:
        source, hints = open_model(model, options, session, [runtime])
        if source.family not in ("tensorflow", "keras") and (
            to == "pb" or custom_ops or select_tf_ops or allow_custom_ops
        ):
            raise UsageError(
                "--to pb, --custom-ops, --select-tf-ops and --allow-custom-ops need a TensorFlow or Keras source"
            )
        return FixResult(_label(model), (deliver_file(source, hints, runtime, path, session, goal),))


def quantize(
    model: Any,
    mode: str,
    targets: Sequence[str] = (),
    *,
    out_dir: PathLike | None = None,
    io_type: str = "float",
    per_channel: bool = True,
    keep_float: Sequence[str] = (),
    keep_integers: bool = False,
    sparse: bool = False,
    input_stats: Mapping[str, Sequence[float]] | None = None,
    default_range: Sequence[float] = (),
    metric: Callable[[list[Any], list[Any]], float] | None = None,
    max_arena: int | None = None,
    python: PathLike | None = None,
    progress: Progress = None,
    **options: Unpack[HintOptions],
) -> FixResult:
    """Like `fix`, with a smaller model. Here `tolerance` is the loss allowed.

    `metric(outputs, references)` replaces our measure of the loss. Each has a mapping by output name for every sample.
    """
    from doctor.jobs.deliver import default_folder, deliver_each
    from doctor.jobs.quantization import Recipe

    parsed, budget = parse_targets(targets, python), Budget(arena_bytes=max_arena)
    with Session(progress) as session:
        source, hints = open_model(model, options, session, parsed)
        recipe = Recipe(
            mode,
            hints.tolerance,
            io_type,
            per_channel,
            keep_float,
            sparse,
            input_stats or {},
            default_range,
            metric,
            keep_integers,
        )
        folder, job = (
            Path(out_dir or default_folder(source, mode, session)),
            partial(registry.hook("quantize"), recipe=recipe),
        )
        hints = replace(hints, tolerance=None, rows_are_samples=True)
        return FixResult(_label(model), deliver_each(source, hints, parsed, folder, session, job, budget))


def compare(
    first: Any,
    second: Any = None,
    targets: Sequence[str] = (),
    *,
    python: PathLike | None = None,
    progress: Progress = None,
    **options: Unpack[HintOptions],
) -> Comparison:
    """Each model runs in its own framework; one target is where the second runs instead, and two are one for each."""
    from doctor.jobs.comparison import compare_sources

    parsed = parse_targets(targets, python) if targets else []
    with Session(progress) as session:
        source, hints = open_model(first, options, session, parsed)
        hints.refuse_metadata()
        is_same = second is None or (isinstance(second, Path | str) and str(second) == str(first))
        return compare_sources(
            source, source if is_same else open_model(second, {}, session)[0], hints, parsed, session
        )


def profile(
    model: Any,
    target: str | None = None,
    *,
    python: PathLike | None = None,
    progress: Progress = None,
    **options: Unpack[HintOptions],
) -> Profile:
    """Where a call's time goes in the target: by default, the format's own runtime."""
    from doctor.jobs.profiling import profile_in

    parsed = parse_targets(target, python) if target else []
    with Session(progress) as session:
        source, hints = open_model(model, options, session, parsed)
        hints.refuse_metadata()
        return profile_in(source, hints, parsed, session)


def explain(text: str, model: Any = None, targets: Sequence[str] = (), **options: Unpack[HintOptions]) -> Explanation:
    """The causes of an error message, or one rule. With a model, which of them apply; with `data`, what is off."""
    from doctor.jobs.explanation import explain_for

    if model is None:
        return Explanation(tuple(causes_of(text)))
    with Session() as session:
        try:
            source, hints = open_model(model, options, session)
        except UnreadableModel as error:
            return Explanation(
                tuple(replace(cause, doc=f"{error}.\n\n{cause.doc}") for cause in causes_of(error.rule, [error.rule]))
            )
        return explain_for(text, source, hints, targets, session)


def baseline(
    model: PathLike, targets: Sequence[str], *, python: PathLike | None = None, **options: Unpack[HintOptions]
) -> Baseline:
    """The source's findings, size and latency, which a report sets beside those of its repairs."""
    from doctor.jobs.baseline import baseline_of

    with Session() as session:
        source, hints = open_model(model, options, session)
        named = [target for label in filter(can_be_named, targets) for target in parse_targets(label, python)]
        return baseline_of(source, hints, named, session)


def open_model(model: Any, options: HintOptions, session: Session, warm: Sequence[Target] = ()) -> tuple[Source, Hints]:
    inputs, outputs = options.get("inputs", {}), options.get("outputs", ())
    inputs = inputs if isinstance(inputs, Mapping) else dict.fromkeys([inputs] if isinstance(inputs, str) else inputs)
    hints = Hints(**{**options, "inputs": inputs, "outputs": [outputs] if isinstance(outputs, str) else outputs})  # type: ignore[arg-type]
    if not isinstance(model, Path | str):
        from doctor.formats.objects import save_object

        model = save_object(model, hints, session.folder())
    # Runtimes take a while to import, so those that need no installing start while the model is read.
    for target in filter(is_at_hand, warm):
        session.runtime(target)
    source = formats.read(Path(model), hints, session.folder)
    if warm:
        start_workers(session, source, warm)
    return source, hints


def _label(model: Any) -> str:
    return str(model) if isinstance(model, Path | str) else type(model).__name__
