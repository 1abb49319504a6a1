"""What every runtime's `run` does once the model is loaded."""

from __future__ import annotations

import time
from typing import Any, Callable

import numpy as np


class LeftOnCpu(Exception):
    """What a device's `run` raises for a model that it would not run whole, unless it is given `allow_cpu=True`."""

    def __init__(self, message: str, nodes: list[str]) -> None:
        super().__init__(message)
        self.on_cpu = nodes


def as_array(value: Any) -> Any:
    """ZipMap's rows become a matrix, and a sequence its elements end to end, and an absent optional is empty."""
    if value is None:
        return np.zeros(0)
    if not isinstance(value, list):
        return value
    if value and isinstance(value[0], dict):
        return np.array([list(row.values()) for row in value], np.float32)
    return np.concatenate([np.ravel(item) for item in value] or [np.zeros(0)])


def run_all(
    predict: Callable[[dict[str, Any]], list[Any]],
    feeds: list[dict[str, Any]],
    outputs: list[str],
    states: list[dict[str, Any]] | None,
    rounds: int,
) -> dict[str, Any]:
    """Call the model on each feed in turn, `rounds` times over. Each round starts from zero states."""
    results, seconds = [], []
    for _ in range(rounds):
        carried = {state["name"]: np.zeros(state["shape"], state["dtype"]) for state in states or []}
        for feed in feeds:
            start = time.perf_counter()
            values = predict({**feed, **carried})
            seconds.append(time.perf_counter() - start)
            # Copied, because runtimes write the next call's results into the same memory.
            named = {name: np.array(value) for name, value in zip(outputs, values)}
            for state in states or []:
                carried[state["name"]] = named[state["next"]].reshape(state["shape"]).astype(state["dtype"])
            results.append(named)
    return {"outputs": results, "seconds": seconds}
