import numpy as np
import pytest

from doctor import formats
from doctor.hints import Hints
from doctor.proof.batch import Batch
from doctor.proof.evidence import Evidence
from doctor.proof.judging import judge_call
from doctor.proof.subject import open_subject
from fixtures.onnx_models import build


@pytest.mark.parametrize(("value", "is_tie"), [(0.5, True), (0.4, False)])
def test_one_more_find_is_excused_only_at_a_tie(value, is_tie, saved, session):
    path = saved(build("(float[40] x) => (y) { g = Greater(x, half) y = NonZero(g) }", half=np.float32(0.5)))
    subject = open_subject(formats.read(path, Hints(), session.folder), Hints(), session)
    feed = {"x": np.float32([1] + [value] * 39)}
    outcome = judge_call(Evidence(subject), {"y": np.int64([[0, 1]])}, Batch([feed], subject.evaluate([feed])), 0)
    assert (outcome.works, bool(outcome.toss_ups)) == (is_tie, is_tie)
