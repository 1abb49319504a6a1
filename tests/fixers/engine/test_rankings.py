"""What rounding may do to a ranked list, and what it may not."""

import numpy as np
import pytest

from doctor.proof.leeway import Leeway, errors_of

TOLERANCE = 1e-3


@pytest.fixture
def want():
    scores = np.linspace(0.9, 0.1, 40, dtype=np.float32)
    scores[11] = scores[10] - 1e-6
    boxes = np.random.default_rng(0).random((1, 40, 4), np.float32)
    return {"scores": scores[None], "boxes": boxes, "classes": np.arange(40, dtype=np.float32)[None]}


def swapped(want, first, second, rounding=1e-6):
    got = {name: value.copy() for name, value in want.items()}
    for name in ("boxes", "classes"):
        got[name][0, [first, second]] = got[name][0, [second, first]]
    return got | {"scores": want["scores"] + np.float32(rounding)}


def agrees(got, want):
    errors = errors_of(got, want, TOLERANCE)
    return None if isinstance(errors, Leeway) else max(errors.values()) <= TOLERANCE


def test_rows_within_rounding_may_change_places(want):
    assert agrees(swapped(want, 10, 11), want)


def test_rows_further_apart_may_not(want):
    assert not agrees(swapped(want, 20, 21), want)


def test_an_exact_tie_must_keep_its_order(want):
    want["scores"][0, 11] = want["scores"][0, 10]
    assert not agrees(swapped(want, 10, 11), want)
    assert agrees(swapped(want, 10, 11, rounding=0), want) is False


def test_a_row_must_move_whole(want):
    assert not agrees(swapped(want, 10, 11) | {"boxes": want["boxes"]}, want)


@pytest.mark.parametrize(("rows", "verdict"), [(1, None), (8, False)])
def test_a_few_other_rows_are_no_test_and_more_are_a_fault(want, rows, verdict):
    got = swapped(want, 0, 0)
    got["boxes"][0, -rows:] += 0.5
    assert agrees(got, want) is verdict


def test_a_list_is_no_excuse_for_another_output(want):
    extra = np.random.default_rng(1).random((1, 30, 2), np.float32)
    assert agrees(swapped(want, 10, 11) | {"extra": extra + 0.1}, want | {"extra": extra}) is False


def test_scores_in_another_order_are_a_fault():
    want = {"scores": np.float32([[0.7, 0.2, 0.1]])}
    assert agrees({"scores": want["scores"][:, ::-1]}, want) is False
