"""What `fix` calls right is right on inputs that it did not choose. benchmarks/differential.py tries more seeds."""

import numpy as np
import pytest

from fixtures.differential import try_seed
from fixtures.judging import judge
from fixtures.onnx_models import build, normal

# Seed 20 overflows OpenCV 4.6's LogSumExp. Seed 21 has two Max nodes that differ only in their bounds.
SEEDS = [0, 2, 3, 6, 20, 21]


@pytest.mark.parametrize("seed", SEEDS)
def test_no_false_claim(seed, workbench):
    verdicts = try_seed(workbench, seed)
    assert not {
        target: found for target, found in verdicts.items() if found.kind not in ("match", "beyond a stated limit")
    }


def test_the_judge_sees_a_small_error_beside_large_values(workbench, saved):
    result = workbench.fix(saved(build("(float[2,3] x) => (y) { y = Neg(x) }")), ["ort"])["ort"]
    x = normal(2, 3) * np.float32([1, 1, 100])
    assert judge(workbench, result, {"x": x}, {"y": -x}).kind == "match"
    assert judge(workbench, result, {"x": x}, {"y": -x * np.float32([1.05, 1, 1])}).kind == "false claim"
