"""The options that every command shares, and what every command does around its job."""

import functools
import inspect
import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from doctor.errors import DoctorError

Many = list[str] | None
Model = Annotated[
    Path,
    typer.Argument(metavar="MODEL", help="A file, a SavedModel's folder, or any file of a checkpoint.", readable=False),
]
Targets = Annotated[
    Many,
    Option(
        "--target",
        "-t",
        metavar="TARGET",
        help="opencv, ort, litert, litert-gpu, micro or ort-webgpu, with an optional release: opencv@4.6, opencv@*.",
    ),
]
Python = Annotated[Path | None, Option(help="Use the runtime in this interpreter's environment.")]
MaxArena = Annotated[int | None, Option(metavar="BYTES", min=1, help="For micro: fail if the arena is larger.")]
Report = Annotated[Path | None, Option(metavar="FILE.html", help="Also write a report as one HTML page.")]
OutDir = Annotated[Path | None, Option(help="Each target gets a folder here. [default: MODEL-fixed]")]


@dataclass
class Shared:
    """`hints` are the API's keyword arguments, and `words` the options as the user could type them again."""

    hints: dict[str, Any]
    words: list[str]
    progress: Callable[[str], None] | None = field(default=None, repr=False)
    # The options as they were given, by their names.
    given: dict[str, Any] = field(default_factory=dict)

    def with_defaults(self, defaults: dict[str, Any]) -> Shared:
        return _shared(**defaults | {name: value for name, value in self.given.items() if value not in (None, [], ())})


def as_words(options: dict[str, Any]) -> list[str]:
    """Options as they are typed. A value may be a list, a flag, or None for one that was left out."""
    words = []
    for name, given in options.items():
        for value in given if isinstance(given, list | tuple) else [given]:
            if value is True:
                words.append(name)
            elif value is not None and value is not False:
                words += [name, str(value)]
    return words


def _shared(
    config: Annotated[
        Path | None,
        Option(metavar="FILE", help="A frozen graph's pbtxt, or a Caffe or Darknet model's prototxt or cfg."),
    ] = None,
    input: Annotated[
        Many, Option(metavar="NAME[=1x3x224x224]", help="An input, or any tensor to cut the graph at.")
    ] = None,
    output: Annotated[Many, Option(metavar="NAME", help="An output, or any tensor to end the graph at.")] = None,
    data: Annotated[
        Many, Option(metavar="[NAME=]PATH", help="Real inputs: .npy, .npz, or a folder of .npy files or pictures.")
    ] = None,
    pin: Annotated[Many, Option(metavar="NAME=JSON", help="Replace an input with a constant.")] = None,
    tolerance: Annotated[
        float | None, Option(help="The largest error, as a share of an output's size. [default: 0.001, or measured]")
    ] = None,
    mean: Annotated[Many, Option(metavar="[NAME=]X[,X,X]", help="Subtract this from the data.")] = None,
    std: Annotated[Many, Option(metavar="[NAME=]X[,X,X]", help="Then divide by this.")] = None,
    channels: Annotated[str | None, Option(metavar="rgb|bgr|gray", help="The channel order for pictures.")] = None,
    labels: Annotated[
        Path | None, Option(metavar="FILE", help="Class names, one on each line, to store in the model.")
    ] = None,
    signature: Annotated[str | None, Option(help="A SavedModel's or a TFLite file's signature.")] = None,
    tag: Annotated[Many, Option(help="A SavedModel's tag.")] = None,
    custom_op_library: Annotated[
        Path | None, Option(help="Load this library of operators into ONNX Runtime.", exists=True)
    ] = None,
    custom_objects: Annotated[
        Path | None, Option(metavar="FILE.py", help="Run this file of yours for a Keras model's custom layers.")
    ] = None,
    verbose: Annotated[bool, Option("--verbose", "-v", help="Show each step, and what the libraries print.")] = False,
) -> Shared:
    from doctor import hints

    given: dict[str, Any] = {
        "--config": [config],
        "--input": input,
        "--output": output,
        "--data": data,
        "--pin": pin,
        "--tolerance": [tolerance],
        "--labels": [labels],
    }
    given |= {"--mean": mean, "--std": std, "--channels": [channels], "--signature": [signature], "--tag": tag}
    given |= {"--custom-objects": custom_objects, "--custom-op-library": custom_op_library}
    options = {
        "config": config,
        "inputs": dict(map(hints.parse_input, input or ())),
        "outputs": output or (),
        "data": dict(map(hints.parse_data, data or ())),
        "pins": dict(map(hints.parse_pin, pin or ())),
        "tolerance": tolerance,
        "mean": dict(hints.parse_numbers("--mean", text) for text in mean or ()),
        "std": dict(hints.parse_numbers("--std", text) for text in std or ()),
        "channels": channels,
        "labels": labels,
        "signature": signature,
        "tags": tag or (),
        "custom_op_library": custom_op_library,
        "custom_objects": custom_objects,
    }
    return Shared(options, as_words(given))


class _PlainLines(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        from doctor.report.text import printable

        print("\n".join(map(printable, record.getMessage().splitlines())), file=sys.stderr)


@contextmanager
def _progress(verbose: bool) -> Iterator[Callable[[str], None] | None]:
    log = logging.getLogger("doctor")
    log.handlers, log.propagate = [_PlainLines()], False
    log.setLevel(logging.DEBUG if verbose else logging.WARNING)
    if verbose or not sys.stderr.isatty():
        yield None
        return
    from rich.console import Console
    from rich.text import Text

    from doctor.report.text import printable

    with Console(stderr=True).status("reading") as status:
        yield lambda step: status.update(Text(printable(step)))


def job(command: Callable[..., tuple[Any, int]]) -> Callable[..., None]:
    """Give a command the shared options. It takes them as `shared`, and returns what to print and the exit status."""
    own = [parameter for name, parameter in inspect.signature(command).parameters.items() if name != "shared"]
    common = inspect.signature(_shared).parameters

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        try:
            with _progress(arguments["verbose"]) as progress:
                given = {name: arguments.pop(name) for name in common}
                shared = _shared(**given)
                shared.progress, shared.given = progress, given
                report, status = command(shared=shared, **arguments)
        except (DoctorError, OSError) as error:
            from doctor.report.text import printable

            print(f"error: {printable(str(error))}", file=sys.stderr)
            raise typer.Exit(2) from None
        show(report)
        raise typer.Exit(status)

    parameters = [parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY) for parameter in (*own, *common.values())]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run


def show(report: Any) -> None:
    """A string is for a program, and is printed as it is."""
    if isinstance(report, str):
        print(report)
        return
    from rich.console import Console

    console = Console(highlight=False)
    for part in report if isinstance(report, list) else [report]:
        # The terminal wraps long lines itself, so that a command can be copied whole.
        console.print(part, soft_wrap=hasattr(part, "plain"))
