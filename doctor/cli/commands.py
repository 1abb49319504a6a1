"""The commands. Each imports what it needs when it runs, so that `--help` is quick."""

import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import doctor
from doctor.cli.options import Many, MaxArena, Model, OutDir, Python, Report, Shared, Targets, as_words, job, show
from doctor.errors import UsageError

app = typer.Typer(
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


class Format(StrEnum):
    text = "text"
    json = "json"
    sarif = "sarif"


AsJson = Annotated[bool, Option("--json", help="Print JSON.")]


def _print_version(asked: bool) -> None:
    if asked:
        from importlib import metadata

        print("model-doctor", metadata.version("model-doctor"))
        raise typer.Exit


@app.callback()
def root(
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Find out why a model will not load in OpenCV, ONNX Runtime or LiteRT, repair it, and prove the repair.

    \b
    model-doctor check model.onnx --target opencv@4.6
    model-doctor fix model.pb --config graph.pbtxt --target opencv@4.1.1
    model-doctor explain "Input layer not found"

    Exit status: 0 if all is well, 1 if problems remain, 2 for bad usage or an unreadable file.
    """


def _settings() -> Any:
    from doctor.cli.settings import load_settings

    return load_settings(Path.cwd())


def _check_report_path(report: Path | None) -> None:
    if report and (report.suffix.lower() not in (".html", ".htm") or report.is_dir()):
        raise UsageError(f"--report names an .html file, not {report}")


def _write_report(report: Path | None, results: Any) -> None:
    if report:
        from doctor.report.html import write_report

        write_report(report, results)


def _words(name: str, model: str, shared: Shared, options: dict[str, Any]) -> list[str]:
    """The user's command without its targets, from which a failure suggests the next one."""
    return ["model-doctor", name, model, *shared.words, *as_words(options)]


def _write_fix_report(report: Path | None, result: Any, shared: Shared, python: Path | None, words: list[str]) -> None:
    if report:
        from doctor.api import baseline
        from doctor.report.html import write_report

        labels = [target.target for target in result.targets]
        write_report(report, [result], baseline(result.model, labels, python=python, **shared.hints), words)


def _fix_outcome(
    result: Any, shared: Shared, report: Path | None, python: Path | None, name: str, options: dict[str, Any]
) -> tuple[Any, int]:
    from doctor.report.terminal import fix_report

    words = _words(name, result.model, shared, options | {"--python": python})
    _write_fix_report(report, result, shared, python, words)
    return fix_report(result, words, shared.given["verbose"]), int(not result.ok)


@app.command()
@job
def check(
    shared: Shared,
    models: Annotated[
        list[Path] | None,
        Argument(metavar="[MODEL]...", help="Files or folders. By default, the project's models.", readable=False),
    ] = None,
    target: Targets = None,
    static: Annotated[bool, Option("--static", help="Use the rules alone, and run nothing.")] = False,
    format: Annotated[Format, Option(case_sensitive=False)] = Format.text,
    jobs: Annotated[int, Option("--jobs", "-j", min=1, help="Models to check at once.")] = 1,
    select: Annotated[Many, Option(metavar="RULE", help="Use only the rules whose id starts like this.")] = None,
    ignore: Annotated[Many, Option(metavar="RULE", help="Leave these rules out.")] = None,
    max_arena: MaxArena = None,
    python: Python = None,
    report: Report = None,
) -> tuple[Any, int]:
    """Say what is wrong with a model, by rules and by running it.

    \b
    model-doctor check model.onnx --target 'opencv@*'
    model-doctor check models/ --static --format sarif
    """
    from doctor.cli.checking import models_to_check, request_for, run_checks

    _check_report_path(report)
    settings = _settings()
    given: dict[str, Any] = {"targets": target, "static": static, "python": python}
    given |= {"select": select, "ignore": ignore, "max-arena": max_arena}
    planned = [request_for(model, settings, shared, given) for model in models_to_check(models or (), settings)]
    requests = [request for request, _ in planned]
    if len(requests) == 1 and format == Format.text and not report:
        results = [requests[0].run(shared.progress)]
    else:
        results = run_checks(requests, jobs, shared)
    _write_report(report, results)
    status = 2 if any(result.error for result in results) else int(not all(result.ok for result in results))
    if format != Format.text:
        from doctor.report.machine import check_json
        from doctor.report.sarif import check_sarif

        return (check_json if format == Format.json else check_sarif)(results), status
    from doctor.report.terminal import check_report, check_table

    reports = [check_report(result, words) for result, (_, words) in zip(results, planned, strict=True)]
    if len(results) <= 1:
        return reports, status
    faulty = [text.append("\n") for text, result in zip(reports, results, strict=True) if not result.ok]
    return [*faulty, check_table(results)], status


@app.command()
@job
def fix(
    shared: Shared,
    model: Model,
    target: Targets = None,
    out_dir: OutDir = None,
    max_arena: MaxArena = None,
    python: Python = None,
    report: Report = None,
) -> tuple[Any, int]:
    """Repair or convert a model until it runs correctly. A folder of ONNX files stands for each of them.

    \b
    model-doctor fix model.onnx --target opencv@4.6 --input images=1x3x640x640
    model-doctor fix saved_model/ --target ort --target litert --out-dir fixed
    """
    from doctor.batch import parts_of
    from doctor.report.terminal import fix_report
    from doctor.results import FixResult

    _check_report_path(report)
    parts, shown, status = parts_of(model), list[Any](), 0
    if parts and report:
        raise UsageError(f"--report is for one model, and {model} has {len(parts)}")
    for path in parts or [model]:
        folder = (out_dir or Path(f"{model.absolute().name}-fixed")) / path.stem if parts else out_dir
        words = _words("fix", str(path), shared, {"--out-dir": folder, "--max-arena": max_arena, "--python": python})

        def show_at_once(done: Any, path: Path = path, words: list[str] = words) -> None:
            shown.append(done)
            text = fix_report(FixResult(str(path), (done,)), words, shared.given["verbose"])
            show(["", text] if shown[1:] else text)

        result = doctor.fix(
            path,
            target or _settings().targets,
            out_dir=folder,
            max_arena=max_arena,
            python=python,
            progress=shared.progress,
            on_result=show_at_once,
            **shared.hints,
        )
        _write_fix_report(report, result, shared, python, words)
        status |= not result.ok
    return [], status


@app.command()
@job
def convert(
    shared: Shared,
    model: Model,
    to: Annotated[str, Option(metavar="onnx|tflite|pb")],
    file: Annotated[
        Path, Option("-o", metavar="FILE", help="Where to write. For ONNX, a .zip holds the model and its weights.")
    ],
    target: Annotated[str | None, Option("--target", "-t", help="The runtime to convert for, and verify in.")] = None,
    opset: Annotated[int | None, Option(help="The ONNX opset.")] = None,
    inputs_as_nchw: Annotated[Many, Option(metavar="NAME", help="Make this NHWC input NCHW.")] = None,
    outputs_as_nchw: Annotated[Many, Option(metavar="NAME", help="Make this NHWC output NCHW.")] = None,
    custom_ops: Annotated[
        Many, Option(metavar="NAME[:DOMAIN]", help="Keep this TensorFlow operator, in a custom domain.")
    ] = None,
    select_tf_ops: Annotated[bool, Option("--select-tf-ops", help="Allow Flex operators in TFLite.")] = False,
    allow_custom_ops: Annotated[bool, Option("--allow-custom-ops", help="Allow custom operators in TFLite.")] = False,
    python: Python = None,
    report: Report = None,
) -> tuple[Any, int]:
    """Convert a model to one format, and verify the result.

    \b
    model-doctor convert model.keras --to onnx -o model.onnx --opset 13
    model-doctor convert model.onnx --to tflite -o model.tflite
    """
    _check_report_path(report)
    named = [entry.partition(":") for text in custom_ops or () for entry in text.split(",")]
    result = doctor.convert(
        model,
        to.lower(),  # type: ignore[arg-type]
        file,
        target=target,
        opset=opset,
        inputs_as_nchw=inputs_as_nchw or (),
        outputs_as_nchw=outputs_as_nchw or (),
        custom_ops={name: domain or "ai.onnx.converters.tensorflow" for name, _, domain in named},
        select_tf_ops=select_tf_ops,
        allow_custom_ops=allow_custom_ops,
        python=python,
        progress=shared.progress,
        **shared.hints,
    )
    options: dict[str, Any] = {"--to": to, "-o": file, "--opset": opset, "--custom-ops": custom_ops}
    options |= {"--inputs-as-nchw": inputs_as_nchw, "--outputs-as-nchw": outputs_as_nchw}
    options |= {"--select-tf-ops": select_tf_ops, "--allow-custom-ops": allow_custom_ops}
    return _fix_outcome(result, shared, report, python, "convert", options)


@app.command()
@job
def quantize(
    shared: Shared,
    model: Model,
    mode: Annotated[str, Option(metavar="float16|dynamic|int8|int16x8")],
    target: Targets = None,
    out_dir: Annotated[Path | None, Option(help="Each target gets a folder here. [default: MODEL-MODE]")] = None,
    io_type: Annotated[
        str, Option(metavar="float|int8|uint8", help="The type of an int8 model's inputs and outputs.")
    ] = "float",
    per_channel: Annotated[bool, Option("--per-channel/--per-tensor", help="The weights' scales.")] = True,
    keep_float: Annotated[Many, Option(metavar="NAME", help="A node or an operator to keep in float.")] = None,
    keep_integers: Annotated[
        bool, Option("--keep-integers", help="Even where they are slower than float on this machine.")
    ] = False,
    sparse: Annotated[bool, Option("--sparse", help="Store TFLite weights that are mostly zero sparsely.")] = False,
    input_stats: Annotated[Many, Option(metavar="[NAME=]MEAN,STD", help="For a quantisation-aware graph.")] = None,
    default_range: Annotated[str | None, Option(metavar="MIN,MAX", help="For its tensors that have no range.")] = None,
    max_arena: MaxArena = None,
    python: Python = None,
    report: Report = None,
) -> tuple[Any, int]:
    """Make a model smaller, and measure what that costs.

    Here --tolerance is the loss allowed: by default 0.01 for float16, 0.05 for int16x8, and 0.1 otherwise.

    \b
    model-doctor quantize model.onnx --mode int8 --target ort --data samples.npy
    """
    from doctor.hints import parse_numbers

    _check_report_path(report)
    result = doctor.quantize(
        model,
        mode.lower(),
        target or _settings().targets,
        out_dir=out_dir,
        io_type=io_type.lower(),
        per_channel=per_channel,
        keep_float=keep_float or (),
        keep_integers=keep_integers,
        sparse=sparse,
        input_stats=dict(parse_numbers("--input-stats", text) for text in input_stats or ()),
        default_range=parse_numbers("--default-range", default_range)[1] if default_range else (),
        max_arena=max_arena,
        python=python,
        progress=shared.progress,
        **shared.hints,
    )
    return _fix_outcome(result, shared, report, python, "quantize", {"--mode": mode})


@app.command()
@job
def compare(
    shared: Shared,
    first: Annotated[Path, Argument(metavar="A", help="The reference. The hints use its names.", readable=False)],
    second: Annotated[Path | None, Argument(metavar="[B]", help="By default, A again.", readable=False)] = None,
    target: Annotated[
        Many, Option("--target", "-t", metavar="TARGET", help="Where B runs; given twice, where A and B run.")
    ] = None,
    json: AsJson = False,
    python: Python = None,
    report: Report = None,
) -> tuple[Any, int]:
    """Compare two models, or one model in two runtimes.

    \b
    model-doctor compare saved_model/ model.onnx --data samples.npy
    model-doctor compare model.onnx --target opencv@4.6
    """
    from doctor.report.machine import result_json
    from doctor.report.terminal import comparison_report

    _check_report_path(report)
    result = doctor.compare(first, second, target or (), python=python, progress=shared.progress, **shared.hints)
    _write_report(report, [result])
    return (result_json if json else comparison_report)(result), int(not result.ok)


@app.command()
@job
def profile(
    shared: Shared,
    model: Model,
    target: Annotated[str | None, Option("--target", "-t", help="By default, the format's own runtime.")] = None,
    json: AsJson = False,
    python: Python = None,
) -> tuple[Any, int]:
    """Say where a call's time goes, and what to do about it.

    \b
    model-doctor profile model.tflite --target litert
    """
    from doctor.report.machine import result_json
    from doctor.report.terminal import profile_report

    result = doctor.profile(model, target, python=python, progress=shared.progress, **shared.hints)
    return (result_json if json else profile_report)(result), 0


@app.command()
@job
def inspect(shared: Shared, model: Model, json: AsJson = False) -> tuple[Any, int]:
    """List a model's inputs, outputs, operators, versions and size."""
    from doctor.report.machine import result_json
    from doctor.report.terminal import summary_report

    return (result_json if json else summary_report)(doctor.inspect(model, **shared.hints)), 0


@app.command()
@job
def explain(
    shared: Shared,
    words: Annotated[Many, Argument(metavar="[RULE | MESSAGE]", help="Read from standard input if left out.")] = None,
    model: Annotated[
        Path | None, Option(help="Check this model, and say which cause applies; with --data, what is off with it.")
    ] = None,
    target: Targets = None,
) -> tuple[Any, int]:
    """Explain a rule, or a runtime's error message.

    \b
    model-doctor explain ORT004
    model-doctor explain "Got invalid dimensions for input" --model model.onnx --data image.npy
    """
    from doctor.report.terminal import explanation_report

    is_piped = words == ["-"] or (not words and not model and not sys.stdin.isatty())
    text = sys.stdin.buffer.read().decode(errors="replace") if is_piped else " ".join(words or ())
    if not text.strip() and not model:
        raise UsageError("give a rule's id or an error message, as an argument or on standard input")
    result = doctor.explain(text, model, target or (), **shared.hints)
    return explanation_report(result, shared.words), int(not result.has_answer)


@app.command()
def targets() -> None:
    """List the runtimes that are installed or cached."""
    from doctor.registry import runtimes
    from doctor.runtimes.environments import cache_folder, cached_labels
    from doctor.targets import known_releases

    cached = cached_labels()
    lines = [
        f"{name:10} {runtime.title} {runtime.installed_version() or 'is not installed'}"
        for name, runtime in runtimes().items()
        if runtime.is_public
    ]
    lines += ["", f"cached in {cache_folder() / 'envs'}: {', '.join(cached) or 'nothing yet'}"]
    probed = [f"{name}@{release}" for name, known in known_releases().items() for release in known]
    lines.append(f"with support tables: {', '.join(probed)}")
    show("\n".join([*lines, "Any release with a wheel can be a target, and is installed on first use."]))
