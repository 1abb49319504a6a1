"""Finds the code for each object in a Keras architecture: in Keras itself, or in the user's own file."""

from __future__ import annotations

import contextlib
import importlib
import importlib.machinery
import importlib.util
import inspect
import os
import sys
from pathlib import Path
from typing import Any, Iterator

import tensorflow as tf

from .keras_names import entries
from .tf_formulas import Formula

_DATA = (
    "__bytes__", "__dtype__", "__ellipsis__", "__keras_tensor__", "__numpy__", "__slice__", "__tensor__", "__tuple__",
    "CompositeTensor", "TensorShape", "TypeSpec",
)  # fmt: skip
# Settings that some release stored and a later one refuses, with the value at which they mean nothing.
_OBSOLETE = {
    "groups": 1, "implementation": None, "input_length": None, "kernel_initializer": None, "optional": False,
    "quantization_config": None, "renorm": False, "renorm_clipping": None, "renorm_momentum": None, "time_major": False,
}  # fmt: skip
# What older releases of Keras, and TensorFlow's own functions, call an activation that they share.
_ACTIVATIONS = {"softmax_v2": "softmax", "log_softmax_v2": "log_softmax", "swish_impl": "swish", "silu": "swish"}
_TENSORFLOW_ACTIVATIONS = ("relu6", "leaky_relu", "log_softmax")
_MODULES = ("layers", "models", "initializers", "regularizers", "constraints", "mixed_precision", "dtype_policies")
# Keras's own code that it does not list: the layers of its pretrained models, and its operators as layers.
_UNLISTED = {
    "keras": (
        "applications.convnext", "applications.inception_resnet_v2", "ops.numpy", "ops.nn", "ops.core", "ops.math",
        "ops.image", "ops.linalg", "models.functional",
    ),
    "tf_keras": ("applications.convnext", "applications.inception_resnet_v2", "engine.functional"),
}  # fmt: skip
_OPTIMISED = ("Quantize", "Prune", "Cluster")


@contextlib.contextmanager
def known_as_keras(keras: Any) -> Iterator[None]:
    """Lets the user's code for a Keras 2 model say `keras` or `tf.keras`, as it did when the model was made."""
    if keras.__name__ == "keras":
        yield
        return

    def take_out() -> dict[str, Any]:
        names = [name for name in sys.modules if f"{name}.".startswith(("keras.", "tensorflow.keras."))]
        return {name: sys.modules.pop(name) for name in names}

    modules, lazy = take_out(), vars(tf)["keras"]
    tf.keras = sys.modules["keras"] = sys.modules["tensorflow.keras"] = keras
    try:
        yield
    finally:
        take_out()
        sys.modules.update(modules)
        tf.keras = lazy


def load_code(path: str) -> dict[str, Any]:
    """The user's own file, which is run. Its modules are left out, so that a model cannot reach into them."""
    loader = importlib.machinery.SourceFileLoader("custom_objects", path)
    spec: Any = importlib.util.spec_from_loader(loader.name, loader)
    module = sys.modules[loader.name] = importlib.util.module_from_spec(spec)
    sys.path.append(str(Path(path).parent))
    loader.exec_module(module)
    names = {**vars(module), **getattr(module, "custom_objects", {})}
    return {name: value for name, value in names.items() if not name.startswith("__") and not inspect.ismodule(value)}


class Objects:
    """Edits an architecture in place. `custom` is then what Keras needs, unless something is `missing`."""

    def __init__(self, keras: Any, config: dict[str, Any], code: dict[str, Any], is_old: bool) -> None:
        self._keras, self._code, self._is_old = keras, code, is_old
        self.custom: dict[str, Any] = {"Formula": self._formula_class()}
        self.missing: list[list[str]] = []
        self.supplied: dict[str, None] = {}
        self.formulas: dict[str, str] = {}
        kinds = [str(entry["class_name"]) for entry in entries(config)]
        self._optimised = _optimisation_objects(keras) if any(kind.startswith(_OPTIMISED) for kind in kinds) else {}
        layer = ""
        for entry in entries(config):
            settings = entry.get("config")
            layer = str(settings.get("name", layer)) if isinstance(settings, dict) else layer
            if entry["class_name"] in _DATA:
                # Keras 2 would import the module of a kind of data that it does not know.
                entry.pop("module", None)
            else:
                self._resolve(entry, layer)

    def _resolve(self, entry: dict[str, Any], layer: str) -> None:
        kind, settings = str(entry["class_name"]), entry.get("config")
        if kind == "Formula":
            self._check_formula(settings, layer)
            self._point_at(entry, kind, self.custom[kind])
        elif kind == "function":
            self._point_at(entry, str(settings), self._from_user(str(settings), layer))
        elif kind.rpartition(">")[2] in self._code and not self._is_keras_own(self._code[kind.rpartition(">")[2]]):
            self._point_at(entry, kind, self._from_user(kind, layer))
        elif kind in self._optimised:
            self._point_at(entry, kind, self._optimised[kind])
        elif self._own_class(entry):
            if self._keras.__name__ == "tf_keras":
                self._name_activations(settings, layer)
            self._adapt(entry, self._own_class(entry), layer)
        else:
            self._point_at(entry, kind, self._from_user(entry.get("registered_name") or kind, layer))

    def _name_activations(self, settings: Any, layer: str) -> None:
        """Keras 2 can write the user's activation to an .h5 file as a table, but reads only a name from one."""
        for key in ("activation", "recurrent_activation") if isinstance(settings, dict) else ():
            stored = settings.get(key)
            if isinstance(stored, dict) and stored.get("class_name") == "function" and stored["config"] in self._code:
                settings[key] = name = stored["config"]
                self.custom[name] = self._from_user(name, layer)

    def _point_at(self, entry: dict[str, Any], name: str, code: Any) -> None:
        """With no module to import, Keras can only take the object that it is given."""
        self.custom[name] = code
        if "module" in entry:
            entry.update(module=None if entry["class_name"] != "function" else "builtins", registered_name=name)

    def _from_user(self, name: str, layer: str) -> Any:
        """A registered name is `package>Name`."""
        short = name.rpartition(">")[2]
        found = self._code.get(short) or self._keras.saving.get_custom_objects().get(name)
        if found is None:
            self.missing.append([layer, short])
        self.supplied[f"`{short}`"] = None
        return found

    def _is_keras_own(self, code: Any) -> bool:
        return str(getattr(code, "__module__", "")).startswith(("keras.", "tf_keras."))

    def _own_class(self, entry: dict[str, Any]) -> Any:
        kind, module = str(entry["class_name"]), entry.get("module", "keras")
        if kind.startswith("_") or kind == "Lambda" or not f"{module}.".startswith(("keras.", "tf_keras.")):
            return None
        return next(filter(inspect.isclass, self._candidates(kind, entry)), None)

    def _candidates(self, kind: str, entry: dict[str, Any]) -> Iterator[Any]:
        library, settings = self._keras.__name__, entry.get("config") or {}
        # Keras 3 has an operator and a layer of the same name, such as Add. Only the layer says if it is trainable.
        is_operator = library == "keras" and "inbound_nodes" in entry and not {"trainable", "dtype"} & settings.keys()
        for module in () if is_operator and "layers" not in settings else _MODULES:
            yield getattr(getattr(self._keras, module, None), kind, None)
        if library == "tf_keras":
            yield importlib.import_module("tf_keras.src.layers.serialization").get_builtin_layer(kind)
        for module in _UNLISTED[library]:
            found = getattr(importlib.import_module(f"{library}.src.{module}"), kind, None)
            yield found if hasattr(found, "from_config") else None

    def _adapt(self, entry: dict[str, Any], own: Any, layer: str) -> None:
        kind, settings = entry["class_name"], entry.get("config") or {}
        is_operator = ".src.ops." in own.__module__
        is_layer = issubclass(own, self._keras.layers.Layer)
        if is_operator or ("module" in entry and (is_layer or self._keras.__name__ == "tf_keras")):
            # Classes have moved between modules.
            entry.update(module=own.__module__, class_name=own.__name__, registered_name=None)
        elif ".applications." in own.__module__:
            self.custom[kind] = own
        if not is_layer:
            return
        taken = inspect.signature(own.__init__).parameters
        for key, value in list(settings.items()):
            is_idle = key in _OBSOLETE and key not in taken and _OBSOLETE[key] in (None, value)
            is_idle = is_idle and (key != "quantization_config" or value is None)
            # What served training alone may need code of its own.
            if is_idle or key.endswith(("_regularizer", "_constraint")):
                del settings[key]
            elif key.endswith("_initializer") and value is not None:
                settings[key] = "zeros"
            elif key in ("dropout", "recurrent_dropout") and settings.get("stateful"):
                # Keras 3 advances its seed even in inference, which would make the seed a state.
                settings[key] = 0.0
            elif key.endswith("activation") and value:
                settings[key] = self._activation(value, layer)
        if kind == "TimeDistributed" and self._keras.__name__ == "keras":
            # Keras 3 reads the wrapped layer as it would read one of its own files.
            settings["layer"].setdefault("module", "keras.layers")

    def _activation(self, stored: Any, layer: str) -> Any:
        if isinstance(stored, dict) and stored.get("class_name") != "function":
            return stored
        name = str(stored["config"] if isinstance(stored, dict) else stored)
        is_users = name.rpartition(">")[2] in self._code and not self._is_keras_own(self._code[name.rpartition(">")[2]])
        usual = _ACTIVATIONS.get(name, name)
        if not is_users and inspect.isfunction(getattr(self._keras.activations, usual, None)):
            return usual if usual not in ("get", "serialize", "deserialize") else self._from_user(name, layer)
        if not is_users and usual in _TENSORFLOW_ACTIVATIONS:
            self.custom[name] = getattr(tf.nn, usual)
        elif not is_users and inspect.isclass(getattr(self._keras.layers, name, None)):
            return name
        elif isinstance(stored, dict) and self._keras.__name__ == "keras":
            return stored
        else:
            self.custom[name] = self._from_user(name, layer)
        return name

    def _check_formula(self, settings: Any, layer: str) -> None:
        """The user's function is preferred: one named as the stored function was, or as the layer is."""
        formula, own = settings["formula"], settings.pop("function_name")
        chosen = next((name for name in (layer, own) if callable(self._code.get(name))), None)
        if chosen or not formula:
            settings["supplied"] = chosen or own or layer
            self._from_user(settings["supplied"], layer)
            return
        settings["arguments"] = {}
        for name in formula["unknown"]:
            if name not in self._code:
                self.missing.append([layer, name])
            self.supplied[f"`{name}`"] = None
        self.formulas[layer] = formula["text"]

    def _formula_class(self) -> Any:
        keras, code, is_old = self._keras, self._code, self._is_old

        class FormulaLayer:
            """Gives a real Lambda, so that it treats masks, types and the names of weights as the stored one did."""

            @staticmethod
            def from_config(config: dict[str, Any]) -> Any:
                settings = dict(config)
                formula, shape = settings.pop("formula"), settings.pop("output_shape", None)
                if "supplied" in settings:
                    function = code[settings.pop("supplied")]
                else:
                    supplied = {name: code[name] for name in formula["unknown"]}
                    function = Formula(formula["parameters"], formula["text"], keras, supplied, is_old).as_function()
                if keras.__name__ == "keras":
                    settings.pop("batch_input_shape", None)
                return keras.layers.Lambda(function, output_shape=shape and tuple(shape), **settings)

        return FormulaLayer


def _optimisation_objects(keras: Any) -> dict[str, Any]:
    """The wrappers of quantisation-aware, pruned and clustered models."""
    if keras.__name__ != "tf_keras":
        return {}
    import tensorflow_model_optimization as toolkit

    # Importing it sets this, which would make a later Keras 3 model's `tf.keras` the old one.
    os.environ.pop("TF_USE_LEGACY_KERAS", None)
    found: dict[str, Any] = {}
    for scope in (
        toolkit.quantization.keras.quantize_scope,
        toolkit.sparsity.keras.prune_scope,
        toolkit.clustering.keras.cluster_scope,
    ):
        for objects in scope().custom_objects:
            found.update(objects)
    return found
