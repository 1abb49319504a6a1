"""The architecture that Keras is given: with no stored code in it, and with the meaning that it was trained with."""

import copy
from dataclasses import asdict, dataclass, field

from doctor.errors import Unrepairable
from doctor.formats.keras.lambdas import formula_of, function_name, plain
from doctor.formats.keras.marshalled import NotUnderstood
from doctor.formats.keras.source import Entry, KerasSource, input_shape_of
from doctor.hints import Hints
from doctor.proof.candidate import Step
from doctor.workers.keras_names import entries, refusal
from doctor_fixers.sources.tensorflow.keras import first_generation

EXPORT_IT = "export it as a SavedModel or to ONNX from the program that defines it"
_LOW_PRECISION = ("mixed_float16", "mixed_bfloat16", "float16", "bfloat16")
_CUDNN = {"CuDNNLSTM": {}, "CuDNNGRU": {"reset_after": True}}
_LAYER_SETTINGS = ("name", "dtype", "batch_input_shape", "output_shape")


@dataclass
class Architecture:
    """`repairs` change what the reference computes. `unread` says, by layer, why a Lambda has no formula."""

    config: Entry
    flips_kernels: bool = False
    repairs: list[Step] = field(default_factory=list)
    unread: dict[str, str] = field(default_factory=dict)


def prepare_architecture(source: KerasSource, hints: Hints) -> Architecture:
    architecture = Architecture(copy.deepcopy(source.config))
    _give_input(architecture.config, source.generation, hints)
    lowered = []
    for entry in entries(architecture.config):
        if not isinstance(settings := entry.get("config"), dict):
            continue
        if reason := refusal(entry):
            raise Unrepairable(reason, settings.get("name"), EXPORT_IT)
        try:
            _upgrade(entry, source.generation, is_nested=entry is not architecture.config)
        except (KeyError, TypeError, IndexError) as error:
            raise Unrepairable(f"this layer's settings are damaged: {error!r}", settings.get("name")) from error
        if _compute_in_float32(entry):
            lowered.append(str(settings.get("name")))
        if entry["class_name"] == "Lambda":
            _as_formula(entry, architecture.unread)
    if lowered:
        summary = "computed the 16-bit layers in float32, as their weights allow"
        architecture.repairs.append(Step("compute-in-float32", summary, tuple(lowered)))
    _follow_theano(architecture, source)
    return architecture


def _upgrade(entry: Entry, generation: int, is_nested: bool) -> None:
    if entry["class_name"] == "Merge":
        first_generation.upgrade_merge(entry)
    elif generation == 1 and entry["class_name"] != "Lambda":
        first_generation.upgrade(entry)
    kind, settings = entry["class_name"], entry["config"]
    if (dtype := settings.pop("input_dtype", None)) and kind == "InputLayer":
        settings["dtype"] = dtype
    if kind == "Embedding" and str(settings.get("dtype")).startswith("int"):
        # Keras 2.0 meant the type of the ids. Now it would be that of the weights.
        settings["dtype"] = "float32"
    if isinstance(settings.get("vocabulary"), str):
        # A path on the author's machine. The words themselves are with the weights.
        settings["vocabulary"] = None
    if kind in _CUDNN:
        # Keras converts the weights as it loads them.
        entry["class_name"] = kind.removeprefix("CuDNN")
        settings.update(activation="tanh", recurrent_activation="sigmoid", **_CUDNN[kind])
    if kind in ("GRU", "GRUCell"):
        # It was off until it existed, and is now on by default.
        settings.setdefault("reset_after", False)
    if kind in ("LeakyReLU", "ELU", "ReLU", "ThresholdedReLU"):
        # Some releases stored these numbers as arrays.
        settings.update({key: _number(value) for key, value in settings.items() if key != "dtype"})
    ends = settings.get("output_layers")
    if generation == 3 and is_nested and isinstance(ends, list) and len(ends) == 1:
        # Early releases of Keras 3 wrote one tensor so. Later ones read it as a list, which the next layer refuses.
        settings["output_layers"] = ends[0]


def _number(value: object) -> object:
    if isinstance(value, dict) and "value" in (inner := value.get("config", value)):
        return inner["value"]
    return value


def _compute_in_float32(entry: Entry) -> bool:
    """Whether the layer was 16-bit. No target has bfloat16, and two runs in float16 do not agree with each other."""
    settings = entry["config"]
    policy = settings.get("dtype")
    name = policy.get("config", {}).get("name") if isinstance(policy, dict) else policy
    if name not in _LOW_PRECISION or (entry["class_name"] == "InputLayer" and name == "float16"):
        return False
    settings["dtype"] = "float32"
    return True


def _as_formula(entry: Entry, unread: dict[str, str]) -> None:
    """Only the settings named here reach Keras, so no bytecode does."""
    old = entry["config"]
    new = {key: old[key] for key in _LAYER_SETTINGS if key in old}
    shape = plain(new.pop("output_shape", None))
    if isinstance(shape, list | tuple) and all(isinstance(size, int | None) for size in shape):
        new["output_shape"] = shape
    new |= {"function_name": function_name(old), "arguments": old.get("arguments") or {}}
    try:
        new["formula"] = asdict(formula_of(old))
    except NotUnderstood as reason:
        new["formula"], unread[str(old.get("name"))] = None, str(reason)
    entry.update(class_name="Formula", config=new)


def _give_input(model: Entry, generation: int, hints: Hints) -> None:
    """A Sequential with no InputLayer gets one. Keras 3.16 would give its first layer's shape an extra axis."""
    settings = model["config"]
    layers = settings.get("layers")
    if model["class_name"] != "Sequential" or not layers or layers[0]["class_name"] in ("InputLayer", "Merge"):
        return
    first = layers[0]
    name = f"{first['config'].get('name')}_input"
    shape = input_shape_of(first) or plain(settings.get("build_input_shape"))
    shape = shape or (model.get("build_config") or {}).get("input_shape") or _first_shape_inside(first)
    if not shape and len(hints.inputs) == 1 and (given := next(iter(hints.inputs.values()))):
        name, shape = next(iter(hints.inputs)), [None, *given[1:]]
    if not shape:
        raise Unrepairable(
            "the model was saved before it was built, so the shape of its input is unknown",
            advice=f"give it with --input, as in --input {name}=1x28x28x1",
        )
    dtype = first["config"].get("input_dtype") or first["config"].get("dtype")
    own = {"name": name, "dtype": dtype if isinstance(dtype, str) else "float32"}
    own["batch_shape" if generation == 3 else "batch_input_shape"] = shape
    layers.insert(0, {"class_name": "InputLayer", "config": own})
    if "module" in first:
        layers[0]["module"] = "keras.layers"


def _first_shape_inside(layer: Entry) -> list[int | None] | None:
    """That of a nested model, or of a wrapped layer."""
    inner = layer["config"].get("layers") or [layer["config"].get("layer")]
    if not inner[0] or layer["class_name"] == "TimeDistributed":
        return None
    return input_shape_of(inner[0]) or _first_shape_inside(inner[0])


def _follow_theano(architecture: Architecture, source: KerasSource) -> None:
    """Theano convolves, and TensorFlow correlates. Keras 1 did not record which of them it ran on."""
    kernels = [entry["config"] for entry in entries(architecture.config) if "Conv" in entry["class_name"]]
    names = tuple(str(settings.get("name")) for settings in kernels)
    is_guess = source.backend is None and source.generation == 1
    looks_like_theano = any(settings.get("data_format") == "channels_first" for settings in kernels)
    architecture.flips_kernels = bool(kernels) and (source.backend == "theano" or (is_guess and looks_like_theano))
    if architecture.flips_kernels:
        limit = "the file does not name its backend; its channels-first layout suggests Theano" if is_guess else None
        architecture.repairs.append(Step("flip-kernels", "flipped the kernels that Theano trained", names, limit))
