"""TensorFlow to TFLite through TFLiteConverter, after our repairs."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from ai_edge_litert import schema_py_generated as schema

from doctor.errors import RuntimeFailure, Unrepairable
from doctor.formats.tflite import DTYPES, operator_name, parse, read_tflite
from doctor.ports import Binding
from doctor.proof.candidate import Candidate, Step
from doctor.proof.goal import Goal
from doctor.proof.trial import Trial
from doctor.runtimes.session import Session
from doctor_fixers.backends.tflite.flatbuffer import save_model, sign
from doctor_fixers.onnx.graph import Decline, Graph
from doctor_fixers.sources.tensorflow.convert.foreign import declare_foreign
from doctor_fixers.sources.tensorflow.frozen.interface import Network
from doctor_fixers.sources.tensorflow.frozen.prepare import Frozen

_IN_EVERY_RUNTIME = "TFLite_Detection_PostProcess"


def convert_to_tflite(frozen: Frozen, trial: Trial, pinned: bool) -> Iterator[Candidate]:
    network, goal, what = frozen.network, trial.goal, f"TFLiteConverter{' at a fixed shape' if pinned else ''}"
    folder = trial.session.folder()
    trial.session.progress(f"{trial.target.label}: running {what}")
    try:
        if goal.allow_custom_ops:
            declare_foreign(network, trial.session.worker("tensorflow"))
        model = _converted(network, trial.session, folder / "model.tflite", goal)
    except (RuntimeFailure, Decline) as failure:
        trial.note(what, _in_users_names(str(failure)))
        return
    graph = model.subgraphs[0]
    dtypes = {key: DTYPES[graph.tensors[index].type] for key, index in zip(network.inputs, graph.inputs, strict=True)}
    subject = trial.evidence.subject
    candidate = Candidate(
        folder,
        "model.tflite",
        tuple(Binding(port.name, port.name, dtype=dtypes[port.name]) for port in subject.inputs),
        tuple(Binding(port.name, port.name) for port in subject.outputs),
        states=frozen.states,
        steps=(*frozen.steps, Step("convert-to-tflite", "converted with TFLiteConverter", limit=_linking(model))),
        pinned=pinned,
    )
    if trial.run(candidate, what).works:
        yield candidate


def graph_through_tflite(network: Network, session: Session) -> Graph:
    """TFLiteConverter knows what tf2onnx does not, such as the XLA program in a model from JAX."""
    # Imported here, because a TFLite file's Flex operators in turn take TensorFlow's route.
    from doctor_fixers.sources.tflite.flex import translate_node
    from doctor_fixers.sources.tflite.reader.walk import read_model

    path = session.folder() / "model.tflite"
    try:
        _converted(network, session, path, Goal())
    except (RuntimeFailure, Decline) as failure:
        raise Unrepairable(f"TFLiteConverter failed: {_in_users_names(str(failure))}") from failure
    graph = read_model(read_tflite(path), partial(translate_node, session))[0]
    results = dict(zip(graph.names, graph.outputs, strict=True))
    return replace(graph, outputs=[results[name] for name in network.outputs], names=list(network.outputs))


def _converted(network: Network, session: Session, path: Path, goal: Goal) -> schema.ModelT:
    """Written to `path`, with the source's names as its signature."""
    unsigned = session.folder() / "converted.tflite"
    session.worker("tensorflow").call(
        "to_tflite",
        graph=network.proto.SerializeToString(),
        inputs=list(network.inputs.values()),
        outputs=list(network.outputs.values()),
        path=str(unsigned),
        select_tf_ops=goal.select_tf_ops,
        allow_custom_ops=goal.allow_custom_ops,
    )
    model = parse(unsigned)
    sign(model, list(network.inputs), list(network.outputs))
    save_model(model, path)
    return model


def _linking(model: schema.ModelT) -> str | None:
    names = sorted({operator_name(code) for code in model.operatorCodes if code.customCode} - {_IN_EVERY_RUNTIME})
    if not names:
        return None
    library = (
        "the Select TensorFlow ops (Flex) library" if all(name.startswith("Flex") for name in names) else "kernels"
    )
    return f"the app must link {library} for {', '.join(names)}"


def _in_users_names(message: str) -> str:
    """The converter's errors are pages of MLIR."""
    refused = re.findall(r'loc\((?:callsite\()?(?:fused\[)?(?:"\w+:", )?"([^"@]+)[^\']*\'tf\.(\w+)\' op', message)
    listed = ", ".join(f"`{node}` ({op})" for node, op in dict.fromkeys(refused))
    return f"no builtin for {listed}" if refused else message
