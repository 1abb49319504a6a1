"""A fixed slice of ONNX's own operator tests goes through `fix`. benchmarks/conformance.py runs all of them."""

import zlib
from functools import cache

import pytest

from fixtures.conformance import conform
from fixtures.onnx_suite import plain_cases
from fixtures.workbench import TARGETS

# By a hash of the name, so that a new test in ONNX moves no other into or out of the slice.
SLICE = [name for name in plain_cases() if zlib.crc32(name.encode()) % 40 == 0]
OPENCV_4 = ("opencv@4.6", "opencv@4.14")
# For each test that is missed: the targets, and why.
GAPS = {
    "bitshift_right_int32_negative_input": (OPENCV_4, "OpenCV 4 computes the integer quotients in float32"),
    "causal_conv_with_state_kernel_size_one": (TARGETS, "one output is empty, which proves nothing"),
    "linear_attention_state_trajectory_gated_length_3": (TARGETS, "one output does not depend on the fed input"),
    "shape": (TARGETS, "the output is constant, which proves nothing"),
    "split_zero_size_splits_opset13": (TARGETS, "a declared size of 0 is taken for an open one"),
    "tril_out_neg": (TARGETS, "the output is constant, which proves nothing"),
}
# These are called fixed, and their run.py raises an error on the test's input.
FALSE_CLAIMS = {"expm1_empty": (OPENCV_4, "a free size is never tried at 0, and OpenCV 4 has no empty tensors")}
verdicts_of = cache(conform)


def pair(name, target):
    """A miss fails through `pytest.fail` and a false claim through `assert`, so a known gap excuses no false claim."""
    for known, error in ((GAPS, pytest.fail.Exception), (FALSE_CLAIMS, AssertionError)):
        targets, reason = known.get(name, ((), ""))
        if target in targets:
            return pytest.param(name, target, marks=pytest.mark.xfail(reason=reason, raises=error))
    return name, target


@pytest.mark.parametrize(("name", "target"), [pair(name, target) for name in SLICE for target in TARGETS])
def test_node_case(name, target, workbench):
    verdict = verdicts_of(workbench, name)[target]
    assert verdict.kind != "false claim", verdict.detail
    if verdict.kind != "match":
        pytest.fail(f"{verdict.kind}: {verdict.detail}")


def test_every_gap_is_in_the_slice():
    assert {*GAPS, *FALSE_CLAIMS} <= set(SLICE)
