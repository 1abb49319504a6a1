"""Each kind of failure prints a next step. These tests take it as it is printed."""

import re
import shlex

import numpy as np
import onnx
import pytest
from typer.testing import CliRunner

from doctor.cli.commands import app
from doctor.formats import read
from doctor.formats.source import Link
from doctor.formats.tflite import parse
from doctor.hints import Hints
from doctor.jobs.advice import advise
from doctor.jobs.cuts import ends_before, users_node
from doctor.proof.trial import Culprit
from doctor.report.failure import next_steps
from doctor.targets import parse_target
from doctor_fixers.backends.tflite.builtins import builtin
from doctor_fixers.backends.tflite.flatbuffer import Writer, save_model
from doctor_fixers.onnx.graph import Graph, Value
from fixtures import graphs, keras_models
from fixtures.onnx_models import build, classifier


@pytest.fixture
def typed(tmp_path, monkeypatch, warm):
    monkeypatch.chdir(tmp_path)

    def run(line):
        done = CliRunner().invoke(app, shlex.split(line)[1:], catch_exceptions=False)
        return done.exit_code, done.stdout

    return run


def commands(report):
    return re.findall(r"^  (?:next:|or:  ) (model-doctor .*)", report, re.MULTILINE)


def onnx_file(model):
    def write(folder):
        onnx.save(model, path := folder / "my model.onnx")
        return path

    return write


def custom_tflite(folder):
    x = Value(np.float32, (1, 4), "x")
    Writer().save(Graph([x], [builtin("ABS", [builtin("TANH", [x], x)], x)]), ["y"], folder / "plain.tflite")
    model = parse(folder / "plain.tflite")
    vars(model.operatorCodes[1]).update(customCode="Mystery", builtinCode=32, deprecatedBuiltinCode=32)
    save_model(model, path := folder / "model.tflite")
    return path


def foreign_graph(folder):
    return graphs.save(graphs.with_foreign_operator("Mystery", 1), folder)


COUNTING = onnx_file(build("(float[2,5] x) => (y) { t = Tanh(x) r = Relu(t) y = NonZero(r) }"))
EARLY = build("(float[1,4] x) => (float[1,4] y) { a = acme.Mystery(x) b = Tanh(a) c = Neg(b) y = Relu(c) }")
EARLY.graph.value_info.append(onnx.helper.make_tensor_value_info("a", onnx.TensorProto.FLOAT, [1, 4]))
FAILURES = {
    "a node that the target lacks": (COUNTING, "fix {} -t opencv@4.6 --output y", "y_node", "--output r"),
    "an unknown operator": (onnx_file(classifier("b = acme.Mystery(a)")), "fix {} -t litert", "b_node", "--output a"),
    "an unknown first node": (onnx_file(EARLY), "convert {} --to tflite -o out.tflite", "a_node", "--input a"),
    "a custom TFLite operator": (custom_tflite, "fix {} -t ort", "y", "--output"),
    "a foreign TensorFlow operator": (foreign_graph, "fix {} -t ort", "found", "--output"),
}


@pytest.mark.parametrize(("write", "line", "node", "option"), FAILURES.values(), ids=FAILURES)
def test_the_printed_command_works(write, line, node, option, typed, tmp_path):
    status, report = typed("model-doctor " + line.format(shlex.quote(write(tmp_path).name)))
    assert status == 1 and f"--> `{node}`" in report and "tried:" not in report, report
    assert len(report.splitlines()) <= 10 and option in commands(report)[0], report
    for command in commands(report):
        status, report = typed(command)
        assert status == 0, report


def test_a_custom_layer_needs_its_code(typed, tmp_path):
    code = "import keras\nclass Decode(keras.layers.Layer):\n    def call(self, x):\n        return x * 2\n"
    exec(code, defined := {})
    keras = keras_models.keras
    keras.Sequential([keras.Input((3,)), keras.layers.Dense(2), defined["Decode"](name="decode")]).save("model.h5")
    status, report = typed("model-doctor fix model.h5 -t ort")
    assert status == 1 and "--> `decode`" in report
    assert "next: define `Decode` in a Python file, and pass it with --custom-objects" in report
    (tmp_path / "layers.py").write_text(code)
    assert typed("model-doctor fix model.h5 -t ort --custom-objects layers.py")[0] == 0


def test_a_release_is_named_only_if_the_model_ran_there(typed, tmp_path):
    assert "opencv@5.1" in commands(typed(f"model-doctor fix '{COUNTING(tmp_path)}' -t opencv@4.6")[1])[1]
    # The rules find no error in this model, and it runs nowhere at the shapes that are guessed.
    path = onnx_file(build("(float[1,N] x) => (y) { y = Gather<axis=1>(x, far) }", far=[0, 99_999]))(tmp_path)
    status, report = typed(f"model-doctor fix '{path}' -t ort@1.16 --verbose")
    assert status == 1 and "ort@1.32" not in report and "tried:" in report and "--input NAME=SHAPE" in report
    assert typed(f"model-doctor fix '{path}' -t ort@1.16 --input x=1x100000")[0] == 0


def test_a_near_miss_is_offered_a_tolerance_that_holds(typed, tmp_path, session):
    path = onnx_file(classifier())(tmp_path)
    words = ["model-doctor", "fix", path.name, "--tolerance", "1e-12"]
    assert typed(shlex.join([*words, "-t", "litert"]))[0] == 1
    hints = Hints(tolerance=1e-12)
    source = read(path, hints, session.folder)
    failure = advise(source, hints, parse_target("litert"), Culprit("", closest_error=1e-5), None)
    [(command, _)] = next_steps({"target": "litert", "failure": failure}, words)
    assert "1e-12" not in command and typed(command)[0] == 0


def test_a_converted_node_is_traced_to_its_layer():
    links = [Link("dense", "Dense", []), Link("dense_1", "Dense", ["dense"])]
    assert users_node(links, "model_1/dense_1/MatMul__3", keras=3).name == "dense"
    assert users_node(links, "model/dense_1/MatMul", keras=2).name == "dense_1"
    assert users_node(links, "dense/inner") is None


def test_a_cut_keeps_what_the_rest_needs_and_no_constant():
    links = [
        Link("x", "Placeholder", []),
        Link("w", "Const", []),
        Link("w/read", "Identity", ["w"]),
        Link("a", "Split", ["x"]),
        Link("bad", "Mystery", ["a", "w/read"], ["a:1", "w/read"]),
        Link("sum", "Add", ["bad", "a"]),
    ]
    assert ends_before(links, users_node(links, "bad__12:0")) == [["a:1", "a"], ["a:1"]]
