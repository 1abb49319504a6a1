"""Turns the instructions of a function with no branch and no loop back into statements. Nothing is executed."""

import ast
import keyword
from collections.abc import Mapping
from typing import Any

from doctor.formats.keras.instructions import Reading
from doctor.formats.keras.marshalled import NotUnderstood, text_of
from doctor.workers.keras_names import ROOTS

# In the order of BINARY_OP's argument. The in-place forms follow in the same order, and then the subscript.
_OPERATORS: dict[str, type[ast.operator] | None] = {
    "ADD": ast.Add, "AND": ast.BitAnd, "FLOOR_DIVIDE": ast.FloorDiv, "LSHIFT": None, "MATRIX_MULTIPLY": ast.MatMult,
    "MULTIPLY": ast.Mult, "MODULO": ast.Mod, "OR": ast.BitOr, "POWER": ast.Pow, "RSHIFT": None, "SUBTRACT": ast.Sub,
    "TRUE_DIVIDE": ast.Div, "XOR": ast.BitXor,
}  # fmt: skip
_COMPARISONS = (ast.Lt, ast.LtE, ast.Eq, ast.NotEq, ast.Gt, ast.GtE)
_WITHOUT_EFFECT = ("COPY_FREE_VARS", "EXTENDED_ARG", "NOP", "PRECALL", "PUSH_NULL", "RESUME")
# Those of Python 3.15's own that are no class or function.
_COMMON_CONSTANTS = {7: None, 8: "", 9: True, 10: False, 11: -1}
_MOST_INSTRUCTIONS = 2000
_MOST_LITERALS = 100_000


def literal(value: Any, budget: list[int] | None = None) -> ast.expr:
    """`budget` counts the items, since a few bytes of references can stand for a very large tuple."""
    budget = budget or [_MOST_LITERALS]
    budget[0] -= 1
    if budget[0] < 0:
        raise NotUnderstood("it holds a very large constant")
    if isinstance(value, tuple | list):
        return (ast.Tuple if isinstance(value, tuple) else ast.List)([literal(item, budget) for item in value])
    if isinstance(value, slice):
        return _slice(*(literal(item, budget) for item in (value.start, value.stop, value.step)))
    if isinstance(value, int | float) and value < 0:
        return ast.UnaryOp(ast.USub(), ast.Constant(-value))
    if value is None or value is Ellipsis or isinstance(value, int | float | str | bytes):
        return ast.Constant(text_of(value))
    raise NotUnderstood("it holds an object or a function, and not only numbers")


def identifier(name: str) -> str:
    if not (isinstance(name, str) and name.isidentifier()) or keyword.iskeyword(name):
        raise NotUnderstood("it uses a name that Python does not allow")
    return name


def dotted(name: str) -> ast.expr:
    first, *others = map(identifier, name.split("."))
    result: ast.expr = ast.Name(first)
    for other in others:
        result = ast.Attribute(result, other)
    return result


def _slice(*bounds: ast.expr | None) -> ast.expr:
    return ast.Slice(*(None if isinstance(bound, ast.Constant) and bound.value is None else bound for bound in bounds))


class Decompiler:
    """`known` has the values of the closure's variables, and of the parameters that are not fed a tensor."""

    def __init__(self, reading: Reading, known: Mapping[str, ast.expr]) -> None:
        self._python, self._code, self._instructions = reading
        self._stack: list[ast.expr] = []
        self._keywords: list[str] = []
        self._statements: list[ast.stmt] = []
        self._taken = {*ROOTS, *self._code.names}
        self._variables = dict(known)
        self.parameters = [self._fresh(name) for name in self._code.parameters if name not in known]

    def statements(self) -> list[ast.stmt]:
        """Assignments, and last the result."""
        if not self._code.is_plain:
            raise NotUnderstood("it takes *args, **kwargs or keyword-only arguments")
        if len(self._instructions) > _MOST_INSTRUCTIONS:
            raise NotUnderstood("it is too long")
        try:
            for name, argument in self._instructions:
                if name == "RETURN_VALUE":
                    return [*self._statements, ast.Expr(self._stack.pop())]
                if name not in _WITHOUT_EFFECT:
                    self._step(name, argument)
        except (IndexError, KeyError, AttributeError, ValueError) as error:
            raise NotUnderstood("its bytecode is damaged") from error
        raise NotUnderstood("it returns a constant")

    def _step(self, name: str, argument: int) -> None:
        if "FAST" in name:
            self._use_locals(name, argument)
        elif name == "UNPACK_SEQUENCE":
            whole = self._assign("items", self._stack.pop())
            self._stack += [ast.Subscript(whole, literal(index)) for index in reversed(range(argument))]
        elif name == "KW_NAMES":
            self._keywords = list(self._code.constants[argument])
        elif name == "POP_TOP" and _is_name(self._stack[-1]):
            self._stack.pop()
        elif name in ("SWAP", "ROT_TWO"):
            other = -argument if name == "SWAP" else -2
            self._stack[-1], self._stack[other] = self._stack[other], self._stack[-1]
        else:
            self._stack.append(self._load(name, argument) or self._compute(name, argument))

    def _use_locals(self, name: str, argument: int) -> None:
        """From Python 3.13 on, one instruction may stand for two."""
        actions = [word for word in name.split("_") if word in ("LOAD", "STORE")]
        if not actions or name.endswith("CLEAR"):
            raise NotUnderstood(_reason(name))
        for action, index in zip(actions, divmod(argument, 16) if len(actions) == 2 else [argument], strict=True):
            local = self._code.locals[index]
            if action == "LOAD":
                self._stack.append(self._variables[local])
            else:
                self._variables[local] = self._assign(local, self._stack.pop())

    def _load(self, name: str, argument: int) -> ast.expr | None:
        code = self._code
        if name == "LOAD_CONST":
            return literal(code.constants[argument])
        if name == "LOAD_SMALL_INT":
            return literal(argument)
        if name == "LOAD_COMMON_CONSTANT" and argument in _COMMON_CONSTANTS:
            return literal(_COMMON_CONSTANTS[argument])
        if name == "LOAD_DEREF":
            return self._variables[code.cells[argument]]
        if name == "LOAD_GLOBAL":
            word = code.names[argument >> (self._python >= (3, 11))]
            # In Python 2 these two are variables.
            return literal(word == "True") if word in ("True", "False") else ast.Name(identifier(word))
        if name in ("LOAD_ATTR", "LOAD_METHOD"):
            return ast.Attribute(self._stack.pop(), identifier(code.names[argument >> (self._python >= (3, 12))]))
        if name == "IMPORT_NAME":
            _, members = self._pop(2)
            module = code.names[argument >> 2 * (self._python >= (3, 15))]
            return dotted(module if isinstance(members, ast.Tuple) else module.split(".")[0])
        if name == "IMPORT_FROM":
            return ast.Attribute(self._stack[-1], identifier(code.names[argument]))
        return None

    def _compute(self, name: str, argument: int) -> ast.expr:
        family, _, kind = name.partition("_")
        if name == "BINARY_OP":
            kind = "SUBSCR" if argument == 2 * len(_OPERATORS) else list(_OPERATORS)[argument % len(_OPERATORS)]
        if family in ("BINARY", "INPLACE"):
            return self._binary(kind)
        if family == "CALL" and kind in ("", "KW", "FUNCTION", "FUNCTION_KW", "METHOD"):
            return self._call(name, argument)
        if name in ("UNARY_NEGATIVE", "UNARY_INVERT"):
            return ast.UnaryOp(ast.USub() if kind == "NEGATIVE" else ast.Invert(), self._stack.pop())
        if name == "COMPARE_OP":
            index = argument >> (5 if self._python >= (3, 13) else 4 * (self._python == (3, 12)))
            if index < len(_COMPARISONS):
                left, right = self._pop(2)
                return ast.Compare(left, [_COMPARISONS[index]()], [right])
        if name in ("BUILD_TUPLE", "BUILD_LIST"):
            return (ast.Tuple if kind == "TUPLE" else ast.List)(self._pop(argument))
        if name == "BUILD_SLICE":
            return _slice(*self._pop(argument))
        if name == "LIST_EXTEND" and argument == 1:
            start, rest = self._pop(2)
            if isinstance(start, ast.List) and isinstance(rest, ast.Tuple):
                return ast.List(start.elts + rest.elts)
        if name.startswith("SLICE+"):
            upper = self._stack.pop() if int(name[-1]) & 2 else None
            lower = self._stack.pop() if int(name[-1]) & 1 else None
            return ast.Subscript(self._stack.pop(), _slice(lower, upper))
        raise NotUnderstood(_reason(name))

    def _binary(self, kind: str) -> ast.expr:
        if kind == "SLICE":
            value, *bounds = self._pop(3)
            return ast.Subscript(value, _slice(*bounds))
        left, right = self._pop(2)
        if kind == "SUBSCR":
            return ast.Subscript(left, right)
        if kind == "DIVIDE":
            # Python 2 rounds the quotient of two integers down, and so does this function.
            if not any(isinstance(getattr(side, "value", None), float) for side in (left, right)):
                return ast.Call(dotted("tf.div"), [left, right], [])
            kind = "TRUE_DIVIDE"
        if not (operator := _OPERATORS.get(kind)):
            raise NotUnderstood(_reason(kind))
        return ast.BinOp(left, operator(), right)

    def _call(self, name: str, count: int) -> ast.expr:
        keys, self._keywords = self._keywords, []
        if self._python < (3, 6):
            if name != "CALL_FUNCTION":
                raise NotUnderstood(_reason(name))
            pairs = self._pop(2 * (count >> 8))
            keys, values = list(map(ast.literal_eval, pairs[::2])), pairs[1::2]
            count &= 0xFF
        else:
            keys = list(ast.literal_eval(self._stack.pop())) if name.endswith("_KW") else keys
            values = self._pop(len(keys))
            count -= len(keys)
        arguments = self._pop(count)
        keywords = [ast.keyword(identifier(key), value) for key, value in zip(keys, values, strict=True)]
        return ast.Call(self._stack.pop(), arguments, keywords)

    def _assign(self, name: str, value: ast.expr) -> ast.expr:
        """Each variable is assigned once. A module, or another variable, just gets a second name."""
        if _is_name(value):
            return value
        fresh = self._fresh(name)
        self._statements.append(ast.Assign([ast.Name(fresh)], value, lineno=0))
        return ast.Name(fresh)

    def _fresh(self, name: str) -> str:
        fresh, count = identifier(name), 1
        while fresh in self._taken:
            count += 1
            fresh = f"{name}{count}"
        self._taken.add(fresh)
        self._variables.setdefault(name, ast.Name(fresh))
        return fresh

    def _pop(self, count: int) -> list[ast.expr]:
        return [self._stack.pop() for _ in range(count)][::-1]


def _is_name(value: ast.expr) -> bool:
    return isinstance(value, ast.Name) or (isinstance(value, ast.Attribute) and _is_name(value.value))


def _reason(instruction: str) -> str:
    if any(word in instruction for word in ("JUMP", "ITER", "LOOP", "TO_BOOL", "IS_OP", "CLEAR")):
        return "it has a branch or a loop"
    return f"it does something that a formula cannot say ({instruction})"
