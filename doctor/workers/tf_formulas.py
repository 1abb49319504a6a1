"""Computes the formula of a Lambda layer. Python never compiles it: it can only reach the names that are offered."""

from __future__ import annotations

import ast
import builtins
import functools
import math
import operator
from typing import Any, Callable

import numpy as np
import tensorflow as tf

from .keras_names import MEMBERS, is_offered, path_of

_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv, ast.Mod: operator.mod, ast.Pow: operator.pow, ast.MatMult: operator.matmul,
    ast.BitAnd: operator.and_, ast.BitOr: operator.or_, ast.BitXor: operator.xor, ast.USub: operator.neg,
    ast.Invert: operator.invert, ast.Lt: operator.lt, ast.LtE: operator.le, ast.Eq: operator.eq,
    ast.NotEq: operator.ne, ast.Gt: operator.gt, ast.GtE: operator.ge,
}  # fmt: skip


class Formula:
    """`supplied` are the user's own functions and constants. `is_old` says that its `tf` was TensorFlow 1."""

    def __init__(self, parameters: list[str], text: str, keras: Any, supplied: dict[str, Any], is_old: bool) -> None:
        self._parameters, self._statements = parameters, ast.parse(text).body
        self._keras, self._supplied, self._is_old = keras, supplied, is_old

    def as_function(self) -> Callable[..., Any]:
        """Keras passes `mask` and `training` to a function whose signature has them."""

        def function(inputs: Any, mask: Any = None, training: Any = None) -> Any:
            variables = {"mask": mask, "training": training, self._parameters[0]: inputs}
            variables = {name: variables[name] for name in self._parameters}
            statement: Any
            for statement in self._statements:
                result = self._value(statement.value, variables)
                if isinstance(statement, ast.Assign):
                    variables[str(path_of(statement.targets[0]))] = result
            return result

        return function

    def _value(self, node: Any, variables: dict[str, Any]) -> Any:
        def of(part: Any) -> Any:
            return None if part is None else self._value(part, variables)

        path = path_of(node)
        if path and path.split(".")[0] not in variables:
            return self._named(path)
        if isinstance(node, ast.Name):
            return variables[node.id]
        if isinstance(node, ast.Constant):
            return node.value
        if isinstance(node, (ast.Tuple, ast.List)):
            return (tuple if isinstance(node, ast.Tuple) else list)(map(of, node.elts))
        if isinstance(node, ast.Slice):
            return slice(of(node.lower), of(node.upper), of(node.step))
        if isinstance(node, ast.Subscript):
            return of(node.value)[of(node.slice)]
        if isinstance(node, ast.UnaryOp):
            return _OPERATORS[type(node.op)](of(node.operand))
        if isinstance(node, ast.BinOp):
            return _OPERATORS[type(node.op)](of(node.left), of(node.right))
        if isinstance(node, ast.Compare):
            return _OPERATORS[type(node.ops[0])](of(node.left), of(node.comparators[0]))
        if isinstance(node, ast.Attribute) and node.attr in MEMBERS:
            return _member(of(node.value), node.attr)
        if isinstance(node, ast.Call):
            return of(node.func)(*map(of, node.args), **{str(key.arg): of(key.value) for key in node.keywords})
        raise PermissionError(f"a formula cannot hold {type(node).__name__}")

    def _named(self, path: str) -> Any:
        if path in self._supplied:
            return self._supplied[path]
        if not is_offered(path):
            raise PermissionError(f"a formula cannot use `{path}`")
        root, *members = path.split(".")
        if not members:
            return getattr(builtins, root)
        if path == "np.float":
            return float
        for library in self._libraries(root):
            try:
                return functools.reduce(getattr, members, library)
            except AttributeError:
                continue
        raise AttributeError(f"there is no `{path}`")

    def _libraries(self, root: str) -> list[Any]:
        if root == "tf":
            return [tf.compat.v1, tf] if self._is_old else [tf, tf.compat.v1]
        if root == "K":
            import tf_keras

            return [tf_keras.backend]
        if root == "ops":
            return [self._keras.ops]
        return [{"keras": self._keras, "math": math, "np": np}[root]]


def _member(owner: Any, name: str) -> Any:
    # These two are from before TensorFlow 2, where a size was an object and Keras kept a shape of its own.
    if name == "_keras_shape":
        return tuple(owner.shape)
    if name == "value" and (owner is None or isinstance(owner, int)):
        return owner
    return getattr(owner, name)
