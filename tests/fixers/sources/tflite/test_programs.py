"""Models of several operators or subgraphs, over several calls, against LiteRT itself."""

import numpy as np
import pytest

from fixtures import tflite_programs as programs

PROGRAMS = {
    "lstm": programs.lstm(cellClip=0.4),
    "lstm-time-major": programs.lstm(timeMajor=True, fusedActivationFunction=programs.RELU),
    "lstm-coupled-peepholes": programs.lstm({"coupled": True, "peepholes": True}),
    "lstm-projected-normalised": programs.lstm({"projected": 2}, normalised=True, projClip=0.3),
    "lstm-hybrid": programs.lstm({"hybrid": True}),
    "lstm-hybrid-asymmetric": programs.lstm({"hybrid": True}, asymmetricQuantizeInputs=True),
    "lstm-cell": programs.lstm_cell(),
    "lstm-both-ways": programs.bidirectional_lstm(merged=False),
    "lstm-both-ways-merged": programs.bidirectional_lstm(merged=True),
    "rnn-cell": programs.rnn("RNN"),
    "rnn-hybrid": programs.rnn("UNIDIRECTIONAL_SEQUENCE_RNN", hybrid=True),
    "rnn-both-ways": programs.rnn("BIDIRECTIONAL_SEQUENCE_RNN"),
    "svdf": programs.svdf(),
    "variables": programs.running_total(),
    "branch": programs.branch(),
    "loop": programs.growing_loop(),
    "composite": programs.composite(),
    "spectrum-of-rows": programs.spectrum(rows=1),
    "spectrum-of-a-plane": programs.spectrum(rows=4),
    "sparse": programs.sparse(),
    "vocabulary": programs.vocabulary(),
    "unpooled": programs.unpooled(),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_three_calls_give_what_litert_gives(name, both):
    # Only the delegate has MediaPipe's operators.
    for ours, theirs in both(*PROGRAMS[name], calls=3, delegate=name == "unpooled"):
        assert ours.shape == theirs.shape and theirs.any()
        np.testing.assert_allclose(ours, theirs, atol=1e-5 * np.abs(theirs).max())


@pytest.mark.parametrize("program", [programs.integer_lstm, programs.integer_svdf])
def test_an_integer_recurrent_layer_stays_within_two_steps(program, both):
    for ours, theirs in both(*program(), calls=3):
        assert np.abs(ours.astype(int) - theirs).max() <= 2 and np.ptp(theirs.astype(int)) > 50
