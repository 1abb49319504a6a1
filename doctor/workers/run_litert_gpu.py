"""LiteRT's GPU accelerator."""

from __future__ import annotations

import functools
import re
from typing import Any

import ai_edge_litert
import numpy as np
from ai_edge_litert.compiled_model import CompiledModel
from ai_edge_litert.environment import Environment
from ai_edge_litert.hardware_accelerator import HardwareAccelerator
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from ai_edge_litert.options import GpuOptions, Options

from .calls import LeftOnCpu, run_all
from .logs import logged

_REFUSALS = re.compile(
    r"not supported by GPU delegate:\n(.*?)\n((?:\d+|No) operations will run on the GPU[^\n]*)", re.S
)
_ERRORS = re.compile(r"^(?:ERROR:|E\d{4} \S+ +\d+ \S+\]) *(?!\[|Following)(.+)", re.M)


def version() -> str:
    return str(ai_edge_litert.__version__)


def run(
    model: str,
    feeds: list[dict[str, Any]],
    outputs: list[str],
    states: list[dict[str, Any]] | None = None,
    rounds: int = 1,
    allow_cpu: bool = False,
) -> dict[str, Any]:
    interpreter = _interpreter(model)
    compiled = _compile(model, interpreter, allow_cpu)
    signature = compiled.get_signature_by_index(0)
    sent, fetched = compiled.create_input_buffers(0), compiled.create_output_buffers(0)
    given = _by_name(interpreter, "inputs", signature["inputs"])
    made = _by_name(interpreter, "outputs", signature["outputs"])

    def predict(feed: dict[str, Any]) -> list[Any]:
        for name, value in feed.items():
            if list(value.shape) != given[name]["shape"]:
                raise ValueError(f"the GPU compiles `{name}` for one shape, {given[name]['shape']}")
            sent[given[name]["position"]].write(value)
        compiled.run_by_index(0, sent, fetched)
        return [_read(fetched, **made[name]) for name in outputs]

    return run_all(predict, feeds, outputs, states, rounds)


def buffers(model: str) -> dict[str, Any]:
    """For the calling code: the position, shape and type of each input and output."""
    interpreter = _interpreter(model)
    with logged():
        signature = CompiledModel.from_file(model, options=Options(HardwareAccelerator.CPU)).get_signature_by_index(0)
    return {side: _by_name(interpreter, side, signature[side]) for side in ("inputs", "outputs")}


def _read(fetched: list[Any], position: int, shape: list[int], dtype: str) -> Any:
    return fetched[position].read(int(np.prod(shape)), np.dtype(dtype).type).reshape(shape)


def _interpreter(model: str) -> Any:
    return Interpreter(model, experimental_op_resolver_type=OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES)


@functools.lru_cache(None)
def _environment() -> Any:
    return Environment.create()


def _compile(model: str, interpreter: Any, allow_cpu: bool) -> Any:
    accelerators = HardwareAccelerator.GPU | HardwareAccelerator.CPU if allow_cpu else HardwareAccelerator.GPU
    options = Options(accelerators, gpu_options=GpuOptions(enforce_f32=True))
    with logged() as read:
        try:
            return CompiledModel.from_file(model, options=options, environment=_environment())
        except RuntimeError as error:
            log = read()
            refused = _REFUSALS.search(log)
            if refused and not allow_cpu:
                reasons = refused[1].splitlines()
                message = f"not supported by GPU delegate: {'; '.join(reasons)}. {refused[2]}"
                raise LeftOnCpu(message, _nodes_of(interpreter, reasons) or reasons) from error
            raise RuntimeError(" ".join(dict.fromkeys(_ERRORS.findall(log))) or str(error)) from error


def _nodes_of(interpreter: Any, reasons: list[str]) -> list[str]:
    """The accelerator names only kinds of operator, so these are all the nodes of those kinds."""
    kinds = {reason.partition(":")[0] for reason in reasons}
    names = {tensor["index"]: tensor["name"] for tensor in interpreter.get_tensor_details()}
    operators = (op for op in interpreter._get_ops_details() if op["op_name"] in kinds and len(op["outputs"]))
    return [names.get(op["outputs"][0]) or op["op_name"] for op in operators]


def _by_name(interpreter: Any, side: str, names: list[str]) -> dict[str, dict[str, Any]]:
    """Under the signature's name for each tensor, and under its own."""
    details = interpreter.get_input_details() if side == "inputs" else interpreter.get_output_details()
    signatures = list(interpreter._get_full_signature_list().values())
    signed = signatures[0][side] if signatures else {}
    found = {}
    for position, name in enumerate(names):
        tensor = next(each for each in details if each["index"] == signed.get(name) or each["name"] == name)
        entry = {"position": position, "shape": tensor["shape"].tolist(), "dtype": np.dtype(tensor["dtype"]).name}
        found[name] = found[tensor["name"]] = entry
    return found
