"""How far the source differs from itself: by other kernels, or on an input that only rounding tells apart."""

import contextlib
import math
import statistics
from collections.abc import Mapping

import numpy as np

from doctor.errors import RuntimeFailure
from doctor.hints import DEFAULT_TOLERANCE
from doctor.ports import Arrays
from doctor.proof.agreement import error_between, where_defined
from doctor.proof.batch import Batch, Edge
from doctor.proof.edges import nudged
from doctor.proof.subject import Subject

# Another runtime is one more twin, met on more inputs than these.
_TYPICAL_MARGIN, _WORST_MARGIN = 3, 1.5
# Past this, a tolerance would let anything through.
MOST_TOLERANCE = 0.9
# Enough to tip some of the first layer's roundings, after which the rest tip by themselves.
_QUANTISED_NUDGE = 1e-4
# A few steps of float32. A runtime rounds at every layer and not only at the input, hence the larger margin.
_NUDGE, _NUDGE_MARGIN, _NUDGES = 1e-6, 8, 4
_FLOAT16_STEPS = 2 * float(np.finfo(np.float16).eps)


def measured_tolerance(subject: Subject, batch: Batch) -> float:
    """For a quantised or float16 source, which has no one right answer."""
    rng, twins = np.random.default_rng(0), list(subject.twins(batch.feeds))
    floats = [{name: a for name, a in feed.items() if a.dtype == np.float32} for feed in batch.feeds]
    if any(floats):
        with contextlib.suppress(RuntimeFailure):
            pairs = zip(batch.feeds, floats, strict=True)
            twins.append(subject.evaluate([feed | nudged(own, own, [0], _QUANTISED_NUDGE, rng) for feed, own in pairs]))
    spreads = [_spread([twin[place] for twin in twins], expected) for place, expected in enumerate(batch.expected)]
    if not spreads:
        return DEFAULT_TOLERANCE
    spread = max(_TYPICAL_MARGIN * statistics.median(spreads), _WORST_MARGIN * max(spreads))
    steps = [_one_step(want) for expected in batch.expected for want in expected.values()]
    return float(f"{min(max(spread, DEFAULT_TOLERANCE, *steps), MOST_TOLERANCE):.2g}")


def _spread(twins: list[Arrays], expected: Arrays) -> float:
    errors = (error_between(*where_defined(got[name], want)) for got in twins for name, want in expected.items())
    return max(filter(math.isfinite, errors), default=0)


def _one_step(output: np.ndarray) -> float:
    """The error of an output that only rounds the other way, with room for the rounding of the figure itself."""
    if output.dtype in (np.int8, np.uint8) and output.size:
        return 1.1 / max(np.abs(output.astype(int)).max(), 16)
    return _FLOAT16_STEPS if output.dtype == np.float16 else 0


def is_ill_conditioned(
    subject: Subject, edge: Edge, typical: Arrays, expected: Arrays, errors: Mapping[str, float]
) -> bool:
    """Whether a last digit of the input moves the source's own outputs about as far as these errors."""
    moved = edge.sensitivities
    for turn in range(_NUDGES):
        if turn == len(moved):
            moved.append({})
            with contextlib.suppress(RuntimeFailure):
                [outputs] = subject.evaluate(
                    [nudged(edge.feed, typical, edge.exact, _NUDGE, np.random.default_rng(turn))]
                )
                moved[-1] = {
                    name: error_between(*where_defined(outputs[name], want)) for name, want in expected.items()
                }
        if all(error <= _NUDGE_MARGIN * max(each.get(name, 0) for each in moved) for name, error in errors.items()):
            return True
    return False
