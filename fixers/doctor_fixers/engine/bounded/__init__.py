"""Pads tensors whose length depends on the data to their bound, for models whose outputs still have a fixed size."""

from doctor_fixers.engine.bounded.padding import bound_sizes

__all__ = ["bound_sizes"]
