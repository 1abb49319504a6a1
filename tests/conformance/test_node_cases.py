"""A fixed slice of ONNX's own operator tests goes through `fix`. benchmarks/conformance.py runs all of them."""

import zlib
from functools import cache

import pytest

from fixtures.conformance import conform
from fixtures.onnx_suite import plain_cases
from fixtures.workbench import TARGETS

# By a hash of the name, so that a new test in ONNX moves no other into or out of the slice.
SLICE = [name for name in plain_cases() if zlib.crc32(name.encode()) % 20 == 0]
OPENCV_4 = ("opencv@4.6", "opencv@4.14")
# For each test that is missed: the targets, and why.
GAPS = {}
verdicts_of = cache(conform)


def pair(name, target):
    targets, reason = GAPS.get(name, ((), ""))
    # A false claim is an AssertionError, which no gap excuses.
    return pytest.param(
        name, target, marks=pytest.mark.xfail(target in targets, reason=reason, raises=pytest.fail.Exception)
    )


@pytest.mark.parametrize(("name", "target"), [pair(name, target) for name in SLICE for target in TARGETS])
def test_node_case(name, target, workbench):
    verdict = verdicts_of(workbench, name)[target]
    assert verdict.kind != "false claim", verdict.detail
    if verdict.kind != "match":
        pytest.fail(f"{verdict.kind}: {verdict.detail}")


def test_every_gap_is_in_the_slice():
    assert set(GAPS) <= set(SLICE)
