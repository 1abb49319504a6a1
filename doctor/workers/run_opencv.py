"""OpenCV DNN."""

from __future__ import annotations

import re
from functools import lru_cache, partial
from typing import Any

import cv2
import numpy as np

from .calls import run_all


def version() -> str:
    return str(cv2.__version__)


def _load(model: str, config: str | None) -> Any:
    read = cv2.dnn.readNetFromTensorflow if model.endswith(".pb") else cv2.dnn.readNet
    return read(model, config or "")


@lru_cache(maxsize=1)
def _reference(model: str, config: str | None, shapes: tuple[Any, ...]) -> Any:
    """Loaded again for other shapes, since PriorBox keeps the steps of the first size that it meets."""
    net = _load(model, config)
    net.enableFusion(False)
    net.enableWinograd(False)
    return net


def layer_names(model: str, config: str | None) -> list[str]:
    return list(_load(model, config).getLayerNames())


def run(
    model: str,
    feeds: list[dict[str, Any]],
    outputs: list[str],
    config: str | None = None,
    states: list[dict[str, Any]] | None = None,
    rounds: int = 1,
    is_reference: bool = False,
) -> dict[str, Any]:
    if is_reference:
        net = _reference(model, config, tuple(value.shape for value in feeds[0].values()))
    else:
        net = _load(model, config)

    return run_all(partial(_predict, net, outputs), feeds, outputs, states, rounds)


def _predict(net: Any, outputs: list[str], feed: dict[str, Any]) -> list[Any]:
    for name, value in feed.items():
        # Unwrapped, a 3-D array would become a 2-D image with channels.
        blob = cv2.Mat(value, wrap_channels=False) if value.ndim == 3 and hasattr(cv2, "Mat") else value
        net.setInput(blob, name if len(feed) > 1 else "")
    results = list(net.forward(outputs))
    if len(results) != len(outputs) or any(result is None for result in results):
        raise ValueError("forward() did not return one array for each output")
    return results


def profile(
    model: str, feed: dict[str, Any], outputs: list[str], calls: int, config: str | None = None
) -> dict[str, Any]:
    net, ticks = _load(model, config), []
    for _ in range(calls):
        _predict(net, outputs, feed)
        ticks.append(np.ravel(net.getPerfProfile()[1]))
    seconds = np.min(ticks, axis=0) / cv2.getTickFrequency()
    if not seconds.any():
        raise ValueError("this release keeps no times for its layers")
    nodes = [
        (re.sub(r"^onnx_node(_output_\d+)?!", "", name), net.getLayer(net.getLayerId(name)).type, float(own))
        for name, own in zip(net.getLayerNames(), seconds)
    ]
    return {"nodes": nodes, "method": "OpenCV's own timers; a layer that it fused counts with the one before"}
