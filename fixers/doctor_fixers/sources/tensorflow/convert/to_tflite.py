"""TensorFlow to TFLite through TFLiteConverter, after our repairs."""

import re
from collections.abc import Iterator

from ai_edge_litert import schema_py_generated as schema

from doctor.errors import RuntimeFailure
from doctor.formats.tflite import DTYPES, operator_name, parse
from doctor.ports import Binding
from doctor.proof.candidate import Candidate, Step
from doctor.proof.trial import Trial
from doctor_fixers.backends.tflite.flatbuffer import save_model, sign
from doctor_fixers.onnx.graph import Decline
from doctor_fixers.sources.tensorflow.convert.foreign import declare_foreign
from doctor_fixers.sources.tensorflow.frozen.prepare import Frozen

_IN_EVERY_RUNTIME = "TFLite_Detection_PostProcess"


def convert_to_tflite(frozen: Frozen, trial: Trial, pinned: bool) -> Iterator[Candidate]:
    network, goal, what = frozen.network, trial.goal, f"TFLiteConverter{' at a fixed shape' if pinned else ''}"
    converted, folder = trial.session.folder() / "converted.tflite", trial.session.folder()
    trial.session.progress(f"{trial.target.label}: running {what}")
    try:
        if goal.allow_custom_ops:
            declare_foreign(network, trial.session.worker("tensorflow"))
        trial.session.worker("tensorflow").call(
            "to_tflite",
            graph=network.proto.SerializeToString(),
            inputs=list(network.inputs.values()),
            outputs=list(network.outputs.values()),
            path=str(converted),
            select_tf_ops=goal.select_tf_ops,
            allow_custom_ops=goal.allow_custom_ops,
        )
        model = parse(converted)
        sign(model, list(network.inputs), list(network.outputs))
        save_model(model, folder / "model.tflite")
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
