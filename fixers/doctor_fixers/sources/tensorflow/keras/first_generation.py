"""Keras 1's architectures in Keras 2's words. Keras 2 itself converts their weights."""

from doctor.errors import Unrepairable
from doctor.formats.keras.source import Entry

_CLASSES = {
    **{f"Convolution{rank}D": f"Conv{rank}D" for rank in (1, 2, 3)},
    **{f"AtrousConvolution{rank}D": f"Conv{rank}D" for rank in (1, 2)},
    "Deconvolution2D": "Conv2DTranspose",
    "SeparableConvolution2D": "SeparableConv2D",
}
_SETTINGS = {
    "atrous_rate": "dilation_rate", "bias": "use_bias", "border_mode": "padding", "dim_ordering": "data_format",
    "filter_length": "kernel_size", "inner_activation": "recurrent_activation", "length": "size",
    "nb_filter": "filters", "p": "rate", "pool_length": "pool_size", "sigma": "stddev", "stride": "strides",
    "subsample": "strides", "subsample_length": "strides",
}  # fmt: skip
_LAYOUTS = {"th": "channels_first", "tf": "channels_last", "default": "channels_last"}
_WITH_UNITS = ("Dense", "GRU", "LSTM", "SimpleRNN")
_KERNEL_SIZES = ("nb_row", "nb_col", "kernel_dim1", "kernel_dim2", "kernel_dim3")
# These served training, or repeat the input's shape.
_NEEDLESS = ("consume_less", "dropout_U", "dropout_W", "forget_bias_init", "init", "inner_init", "mode", "output_shape")
_MERGES = {"ave": "Average", "concat": "Concatenate", "max": "Maximum", "mul": "Multiply", "sum": "Add"}


def upgrade(entry: Entry) -> None:
    kind, old = entry["class_name"], entry["config"]
    name = old.get("name")
    if kind == "BatchNormalization" and old.get("mode"):
        raise Unrepairable("this layer normalises by the statistics of its input, which Keras 2 dropped", name)
    if kind == "TimeDistributedDense":
        kind = "Dense"
    needless = (*_NEEDLESS, *(["dropout"] if kind == "Embedding" else ["input_dim", "input_length"]))
    new = {
        _SETTINGS.get(key, key): value
        for key, value in old.items()
        if key not in (*needless, *_KERNEL_SIZES) and not key.endswith(("_regularizer", "_constraint", "_init"))
    }
    if sizes := [old[key] for key in _KERNEL_SIZES if key in old]:
        new["kernel_size"] = sizes
    if "data_format" in new:
        new["data_format"] = _LAYOUTS[new["data_format"]]
    if kind in _WITH_UNITS:
        new["units"] = new.pop("output_dim")
    if kind == "ZeroPadding2D" and len(new["padding"]) == 4:
        new["padding"] = [new["padding"][:2], new["padding"][2:]]
    if new.get("padding") == "full":
        raise Unrepairable("this layer pads in Theano's `full` mode, which TensorFlow lacks", name)
    entry.update(class_name=_CLASSES.get(kind, kind), config=new)


def upgrade_merge(entry: Entry) -> None:
    """Merge lived on until Keras 2.1, with a mode for what are now separate layers."""
    old = entry["config"]
    mode, new = old.get("mode"), {"name": old.get("name")}
    if "layers" in old:
        raise Unrepairable(
            "this Merge joins whole Sequential models, which Keras 2 dropped",
            old.get("name"),
            "rebuild it as a functional model, load the weights and save that",
        )
    if old.get("mode_type", "raw") != "raw":
        entry.update(class_name="Lambda", config=new | {"function": mode, "function_type": old["mode_type"]})
    elif mode in ("dot", "cos"):
        entry.update(class_name="Dot", config=new | {"axes": old["dot_axes"], "normalize": mode == "cos"})
    else:
        entry.update(class_name=_MERGES[mode], config=new | ({"axis": old["concat_axis"]} if mode == "concat" else {}))
