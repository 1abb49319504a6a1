"""What a Lambda layer computes, as a formula. Its bytecode is read as data, and only what is fully known is taken."""

import ast
import base64
import contextlib
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from doctor.formats.keras.decompile import Decompiler, dotted, identifier, literal
from doctor.formats.keras.instructions import Reading, readings
from doctor.formats.keras.marshalled import NotUnderstood
from doctor.workers.keras_names import MEMBERS, ROOTS, canonical, is_offered, path_of

_MOST_BYTES = 2**20
# Keras passes these to a function that has them.
_FROM_KERAS = ("mask", "training")
_STORED_MODULES = (
    (r"(?:tf_)?keras\.(?:src\.)?(applications\.\w+|activations)\b.*", r"keras.\1"),
    (r"keras\.(?:src\.)?ops\b.*", "ops"),
    (r"(?:tf_)?keras\.(?:src\.)?(?:legacy\.)?backend", "K"),
    (r"tensorflow\.python\.ops\.\w*nn_\w+", "tf.nn"),
    (r"tensorflow\.python\.ops\.\w*(math|array)_ops", "tf"),
)


@dataclass(frozen=True)
class Formula:
    """`text` is Python: assignments, and last the result. `unknown` are its names that only the user's code has."""

    parameters: tuple[str, ...]
    text: str
    unknown: tuple[str, ...] = ()


def formula_of(settings: Mapping[str, Any]) -> Formula:
    """`settings` is the layer's configuration."""
    if settings.get("mask") is not None:
        raise NotUnderstood("it computes a mask")
    function = plain(settings.get("function"))
    try:
        arguments = {identifier(key): _stored(value) for key, value in (settings.get("arguments") or {}).items()}
        if name := _named_function(settings):
            keywords = [ast.keyword(key, value) for key, value in arguments.items()]
            return _checked(["x"], [ast.Expr(ast.Call(dotted(name), [ast.Name("x")], keywords))])
        return _from_bytecode(*_pieces(function), arguments)
    except (RecursionError, TypeError, ValueError, KeyError, AttributeError) as error:
        raise NotUnderstood("its stored function is damaged") from error


def function_name(settings: Mapping[str, Any]) -> str | None:
    """The name that the function had in its author's code."""
    with contextlib.suppress(NotUnderstood, TypeError, ValueError, KeyError, AttributeError, StopIteration):
        name = _named_function(settings) or next(readings(_pieces(plain(settings["function"]))[0])).code.name
        return name if name.isidentifier() else None
    return None


def plain(value: Any) -> Any:
    """Keras wraps a tuple in JSON."""
    if isinstance(value, dict) and value.get("class_name") == "__tuple__":
        return tuple(map(plain, value["items"] if "items" in value else value["config"]["value"]))
    return list(map(plain, value)) if isinstance(value, list) else value


def _named_function(settings: Mapping[str, Any]) -> str | None:
    function = settings.get("function")
    if isinstance(function, dict) and function.get("class_name") == "function":
        name, module = function["config"], function.get("module")
    elif settings.get("function_type") == "function":
        name, module = function, settings.get("module")
    else:
        return None
    for pattern, prefix in _STORED_MODULES:
        if found := re.fullmatch(pattern, module or ""):
            return f"{found.expand(prefix)}.{name.removesuffix('_v2')}"
    return str(name).rpartition(">")[2]


def _pieces(function: Any) -> tuple[bytes, Any, Any]:
    """The marshalled code, the default values and the closure."""
    if isinstance(function, dict):
        inner = function["config"]
        function = (
            plain(inner["value"]) if "value" in inner else [inner[key] for key in ("code", "defaults", "closure")]
        )
    text, defaults, closure = (function, None, None) if isinstance(function, str) else function
    if len(text) > _MOST_BYTES:
        raise NotUnderstood("it is too long")
    # Before 2.1.2, Keras stored each byte as one character.
    is_base64 = re.fullmatch(r"[A-Za-z0-9+/=\s]*", text)
    return base64.b64decode(text) if is_base64 else text.encode("raw_unicode_escape"), plain(defaults), plain(closure)


def _stored(value: Any) -> ast.expr:
    """A default value, an argument, or a variable of the closure."""
    if isinstance(value, dict):
        inner = value.get("config", value)
        if isinstance(inner, dict) and "value" in inner and value.get("class_name") != "__tuple__":
            kind = value.get("class_name") or value.get("type")
            if kind in ("__numpy__", "__tensor__", "ndarray"):
                dtype = literal(inner.get("dtype", "float32"))
                return ast.Call(dotted("np.array"), [literal(inner["value"]), dtype], [])
    return literal(plain(value))


def _from_bytecode(content: bytes, defaults: Any, closure: Any, arguments: dict[str, ast.expr]) -> Formula:
    formulas, reason = set(), NotUnderstood("its bytecode is damaged, or from a Python that is not known")
    for reading in readings(content):
        try:
            formulas.add(_decompiled(reading, defaults or (), closure or (), arguments))
        except NotUnderstood as error:
            reason = error
    if len(formulas) > 1:
        raise NotUnderstood("its bytecode means different things in different versions of Python")
    if not formulas:
        raise reason
    return formulas.pop()


def _decompiled(reading: Reading, defaults: Any, closure: Any, arguments: dict[str, ast.expr]) -> Formula:
    first, *others = reading.code.parameters
    known = dict(zip(reversed(others), map(_stored, reversed(defaults)), strict=False)) | arguments
    known = {name: value for name, value in known.items() if name not in (first, *_FROM_KERAS)}
    if lacking := set(others) - {*known, *_FROM_KERAS}:
        raise NotUnderstood(f"nothing gives its parameter `{lacking.pop()}`")
    decompiler = Decompiler(reading, known | dict(zip(reading.code.free, map(_stored, closure), strict=True)))
    if set(decompiler.parameters[1:]) - set(_FROM_KERAS):
        raise NotUnderstood("it uses `mask` or `training` in two senses")
    return _checked(decompiler.parameters, decompiler.statements())


def _checked(parameters: list[str], statements: list[ast.stmt]) -> Formula:
    assigned = [statement.targets[0] for statement in statements if isinstance(statement, ast.Assign)]
    names = _Names({*parameters, *map(ast.unparse, assigned)})
    text = "; ".join(ast.unparse(names.visit(statement)) for statement in statements)
    try:
        ast.parse(text)
    except SyntaxError as error:
        raise NotUnderstood("it uses a slice outside square brackets") from error
    return Formula(tuple(parameters), text, tuple(names.unknown))


class _Names(ast.NodeTransformer):
    """Gives each library one name, and refuses what the worker does not offer."""

    def __init__(self, variables: set[str]) -> None:
        self._variables = variables
        self.unknown: dict[str, None] = {}

    def visit(self, node: Any) -> Any:
        path = path_of(node)
        if path and path.split(".")[0] not in self._variables:
            name = canonical(path)
            if is_offered(name):
                return dotted(name)
            if "." in name or name in ROOTS:
                raise NotUnderstood(f"it uses `{path}`, which is not among the functions that a formula may call")
            self.unknown[name] = None
            return node
        if isinstance(node, ast.Attribute) and node.attr not in MEMBERS:
            raise NotUnderstood(f"it uses the attribute `{node.attr}`")
        return self.generic_visit(node)
