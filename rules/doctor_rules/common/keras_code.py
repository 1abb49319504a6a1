from collections.abc import Iterator

from doctor.formats.keras import KerasSource
from doctor.registry import Problem, rule
from doctor.targets import Target


@rule(
    "FILE005",
    family="keras",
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

    A custom layer is stored by name only, a Lambda is Python bytecode, and a weights-only file has no architecture.
    model-doctor never runs stored code.

    Export a SavedModel or ONNX from the program that defines the model, and check that.
    """
    for layer in source.stored_code():
        yield Problem("this layer holds Python code, which is never run", layer)
    for entry in source.objects():
        module = entry.get("module")
        if isinstance(module, str) and not module.startswith(("keras", "tf_keras", "builtins")):
            yield Problem(f"the class `{entry['class_name']}` is not part of Keras")
