from collections.abc import Iterator

from doctor.formats.keras.source import KerasSource
from doctor.registry import Problem, rule
from doctor.targets import Target


@rule(
    "FILE005",
    family="keras",
    fixers=[],
    messages=[
        "Unknown layer:",
        "bad marshal data",
        "No model config found",
        "Could not locate class",
        "deserialization of a .?Lambda",
    ],
)
def keras_code(source: KerasSource, target: Target) -> Iterator[Problem]:
    """The Keras file needs code that it does not hold, or that is unsafe to run.

    A custom layer is stored by name only, and a weights-only file has no architecture. A Lambda is Python bytecode:
    model-doctor reads it as a formula where it can, and never runs it.

    Pass your own code with `--custom-objects FILE.py`, and put the JSON or YAML architecture beside the weights.
    """
    for layer, reason in source.stored_code():
        yield Problem(reason, layer)
    for entry in source.objects():
        module = entry.get("module")
        if isinstance(module, str) and not module.startswith(("keras", "tf_keras", "tensorflow", "builtins")):
            yield Problem(f"the class `{entry['class_name']}` is not part of Keras")
