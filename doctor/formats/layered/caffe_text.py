"""A prototxt in today's form, for inference: old layers are brought up to date, and training layers are taken out."""

from doctor.formats.layered.prototxt import Message, quoted

# Old types are spelt in capitals and with underscores. These are the ones that are not simply capitalised today.
_OLD_KINDS = {
    "ABSVAL": "AbsVal", "ARGMAX": "ArgMax", "BNLL": "BNLL", "HDF5_DATA": "HDF5Data", "HDF5_OUTPUT": "HDF5Output",
    "LRN": "LRN", "MVN": "MVN", "RELU": "ReLU", "SOFTMAX_LOSS": "SoftmaxWithLoss", "TANH": "TanH",
}  # fmt: skip
_ONLY_FOR_LEARNING = ("blobs_lr", "weight_decay", "blob_share_mode", "param")
_ENGINES = ("DEFAULT", "CAFFE", "CUDNN")
_SCORERS = ("Accuracy", "DetectionEvaluate", "HDF5Output")
# Caffe has these defaults, and OpenCV refuses a layer that relies on them.
_DEFAULTS = {
    "DetectionOutput": (
        "detection_output_param",
        {"share_location": "true", "background_label_id": "0", "code_type": "CORNER"},
    ),
    "PriorBox": ("prior_box_param", {"variance": "0.1"}),
}


def kind_of(layer: Message) -> str:
    return str(layer.value("type", ""))


def name_of(layer: Message) -> str:
    return str(layer.value("name", ""))


def layers_of(net: Message) -> list[Message]:
    return [_up_to_date(layer) for layer in net.messages("layers")] or net.messages("layer")


def _up_to_date(layer: Message) -> Message:
    if layer.messages("layer"):
        raise ValueError("it has Caffe's first format, whose weights OpenCV loses; use Caffe's upgrade_net_proto tools")
    kind = _OLD_KINDS.get(kind_of(layer), kind_of(layer).title().replace("_", ""))
    return layer.without(*_ONLY_FOR_LEARNING).replacing("type", quoted(kind))


def declared_inputs(net: Message, layers: list[Message]) -> dict[str, list[int | None] | None]:
    """Each input's shape, from any of the three ways to declare one."""
    sizes = net.values("input_dim")
    shapes = [sizes[start : start + 4] for start in range(0, len(sizes), 4)]
    shapes = shapes or [shape.values("dim") for shape in net.messages("input_shape")]
    inputs: dict[str, list[int | None] | None] = dict.fromkeys(net.names("input"))
    inputs.update(zip(net.names("input"), shapes, strict=False))
    for layer in layers:
        if kind_of(layer) == "Input":
            shapes = [shape.values("dim") for shape in layer.message("input_param").messages("shape")]
            for index, name in enumerate(layer.names("top")):
                inputs[name] = shapes[min(index, len(shapes) - 1)] if shapes else None
    return inputs


def is_loader(layer: Message) -> bool:
    kind = kind_of(layer)
    return (kind.endswith("Data") or kind == "Python") and not layer.values("bottom")


def _is_scorer(layer: Message) -> bool:
    return kind_of(layer) in _SCORERS or kind_of(layer).endswith("Loss")


def is_for_training(layers: list[Message]) -> bool:
    return any(is_loader(layer) or _is_scorer(layer) or not _runs_in_tests(layer) for layer in layers)


def _runs_in_tests(layer: Message) -> bool:
    def matches(rule: Message) -> bool:
        return rule.value("phase", "TEST") == "TEST" and not rule.values("stage")

    if rules := layer.messages("include"):
        return any(map(matches, rules))
    return not any(map(matches, layer.messages("exclude")))


def for_inference(layers: list[Message]) -> tuple[list[Message], dict[str, list[int | None] | None]]:
    """The layers that need no labels, and the inputs that stand for the loaders."""
    loaders = [layer for layer in layers if is_loader(layer) and layer.values("top")]
    tested = [layer for layer in loaders if _runs_in_tests(layer)] or loaders
    # A loader gives its data first. A second loader may give labels alone, and then no kept layer reads it.
    inputs = {layer.names("top")[0]: _loaded_shape(layer) for layer in tested}
    labels = {name for layer in loaders for name in layer.names("top")[1:]} - set(inputs)
    has_softmax = any(kind_of(layer) == "Softmax" and _runs_in_tests(layer) for layer in layers)
    kept = []
    for layer in filter(_runs_in_tests, layers):
        if kind_of(layer) == "SoftmaxWithLoss" and not has_softmax:
            layer = _as_softmax(layer)
        if _is_scorer(layer) or labels.intersection(layer.names("bottom")):
            labels.update(layer.names("top"))
        elif not is_loader(layer) and kind_of(layer) != "Silence":
            kept.append(_with_stored_statistics(layer))
    return kept, inputs


def _as_softmax(loss: Message) -> Message:
    softmax = loss.without("loss_param", "loss_weight", "propagate_down").replacing("type", quoted("Softmax"))
    return softmax.replacing("bottom", *map(quoted, loss.names("bottom")[:1])).replacing("top", quoted(name_of(loss)))


def _with_stored_statistics(layer: Message) -> Message:
    settings = layer.messages("batch_norm_param")
    return layer.replacing("batch_norm_param", *(each.without("use_global_stats") for each in settings))


def _loaded_shape(loader: Message) -> list[int | None] | None:
    """As much of a picture's shape as the loader says. The weights give the channels."""
    if kind_of(loader) in ("HDF5Data", "Python"):
        return None
    if shapes := loader.message("dummy_data_param").messages("shape"):
        return shapes[0].values("dim")
    settings = Message([field for _, part in loader.fields if isinstance(part, Message) for field in part.fields])
    # The SSD fork resizes in a message of its own.
    settings.fields += settings.message("resize_param").fields
    height, width = (
        settings.value("crop_size") or settings.value(f"new_{side}") or settings.value(side)
        for side in ("height", "width")
    )
    return [1, settings.value("channels"), height, width]


def with_defaults(layer: Message) -> Message:
    """The same object, unless OpenCV needs one of Caffe's defaults spelt out."""
    key, defaults = _DEFAULTS.get(kind_of(layer), ("", {}))
    if kind_of(layer) == "Pooling" and layer.message("pooling_param").value("global_pooling"):
        key, defaults = "pooling_param", {"pool": "MAX"}
    settings = layer.message(key)
    missing = [(name, value) for name, value in defaults.items() if not settings.values(name)]
    return layer.replacing(key, Message([*settings.fields, *missing])) if missing else layer


def in_opencv_terms(layer: Message) -> Message:
    """OpenCV refuses a window with a setting that it does not know, and these two are common."""
    for key in ("convolution_param", "pooling_param"):
        settings = known = layer.message(key)
        if settings.value("engine", "DEFAULT") not in _ENGINES:
            known = known.without("engine")
        if rounding := settings.value("round_mode"):
            known = known.without("round_mode").replacing("ceil_mode", "false" if rounding in ("FLOOR", 1) else "true")
        if known is not settings:
            layer = layer.replacing(key, known)
    return layer


def text_of(inputs: dict[str, list[int | None] | None], layers: list[Message]) -> str:
    """OpenCV wants a shape for every input or for none."""
    net = Message().replacing("input", *map(quoted, inputs))
    shapes = [shape for shape in inputs.values() if shape and None not in shape]
    if len(shapes) == len(inputs):
        net = net.replacing("input_shape", *(Message().replacing("dim", *map(str, shape)) for shape in shapes))
    return "".join(net.replacing("layer", *layers).lines())
