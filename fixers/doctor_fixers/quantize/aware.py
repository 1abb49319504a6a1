"""A graph that was trained with FakeQuant nodes carries its own ranges, which TFLiteConverter reads."""

from doctor.errors import UsageError
from doctor.formats.tflite import TFLiteSource, parse
from doctor.jobs.quantization import Recipe
from doctor.ports import Binding, Port
from doctor.proof.candidate import Candidate
from doctor.proof.data import by_input
from doctor.proof.trial import Trial
from doctor_fixers.backends.tflite.flatbuffer import save_model, sign
from doctor_fixers.quantize.edges import with_quantised_bindings
from doctor_fixers.sources.tensorflow.subject import TensorFlowSubject


def convert_aware_graph(trial: Trial, recipe: Recipe) -> Candidate:
    subject, shapes = trial.evidence.subject, trial.evidence.shapes
    if not isinstance(subject, TensorFlowSubject) or not any(
        node.op.startswith("FakeQuant") for node in subject.frozen.network.proto.node
    ):
        raise UsageError(
            "--input-stats is for a TensorFlow graph with FakeQuant nodes; calibrate other models with --data"
        )
    stats = by_input(subject, recipe.input_stats, "--input-stats")
    if missing := [port.name for port in subject.inputs if port.name not in stats]:
        raise UsageError(f"--input-stats is missing for `{missing[0]}`")
    frozen = subject.frozen.with_shapes([Port(port.name, port.dtype, shapes[port.name]) for port in subject.inputs])
    network, converted, folder = frozen.network, trial.session.folder() / "converted.tflite", trial.session.folder()
    dtype = "uint8" if recipe.io_type == "float" else recipe.io_type
    trial.session.worker("tensorflow").call(
        "aware_to_tflite",
        graph=network.proto.SerializeToString(),
        stats={name: stats[key] for key, name in network.inputs.items()},
        outputs=list(network.outputs.values()),
        path=str(converted),
        dtype=dtype,
        default_range=recipe.default_range,
    )
    sign(model := parse(converted), list(network.inputs), list(network.outputs))
    save_model(model, path := folder / "model.tflite")
    inputs, outputs = (tuple(Binding(name, name) for name in side) for side in (network.inputs, network.outputs))
    candidate = Candidate(folder, path.name, inputs, outputs, steps=frozen.steps, pinned=True)
    return with_quantised_bindings(candidate, TFLiteSource(path, "tflite", [], parse(path)), dtype)
