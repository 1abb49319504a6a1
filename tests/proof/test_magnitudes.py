import numpy as np
import pytest

from doctor.jobs.quantization import measure_loss
from doctor.proof.agreement import error_between
from fixtures.onnx_models import normal

LOGITS = normal(20, 10)
MASKED = np.random.default_rng(0).random(LOGITS.shape) < 0.3


@pytest.mark.parametrize("mask", [-1e4, -9990, -1e9, -3.4e38, -np.inf, 1e6])
def test_a_mask_sets_no_scale(mask):
    want = np.where(MASKED, mask, LOGITS).astype(np.float32)
    assert error_between(np.where(MASKED, want, LOGITS + 0.01), want) > 1e-3
    assert error_between(want * np.float32(1 - 1e-6), want) < 1e-5
    assert error_between(np.where(MASKED, 0, want), want) > 0.9


@pytest.mark.parametrize("turn", [np.asarray, np.transpose])
def test_boxes_do_not_hide_scores(turn):
    want = np.hstack([np.abs(normal(50, 4)) * 400, np.full((50, 80), 1 / 80, np.float32)])
    got = want + np.float32(np.arange(84) >= 4) * 0.005
    assert error_between(turn(got), turn(want)) > 1e-3


def test_a_dead_channel_may_carry_the_rounding_of_the_others():
    want = np.maximum(normal(1, 8, 6, 6), 0) * 100 * np.float32(np.arange(8) > 0)[:, None, None]
    assert error_between(want + 2e-3, want) < 1e-3


def test_a_mask_does_not_hide_a_ruined_policy_from_quantize():
    want = [np.where(MASKED, -1e4, LOGITS).astype(np.float32)]
    loss = measure_loss([np.where(MASKED, -1e4, 0).astype(np.float32)], want)
    assert loss.groups["all"] > 0.9 and loss.upsets > 0.5
    assert measure_loss(want, want).worst == 0
