import shutil
import subprocess
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import doctor
from fixtures import graphs, rare_operators

X = np.random.default_rng(1).random(graphs.SHAPE, dtype=np.float32)
# The faulty graph, and the graph and feeds that say what it should compute.
FAULTS = {
    "switch": (graphs.training_switch, None, {"mode:0": False}),
    "switch that defaults to training": (partial(graphs.training_switch, True), None, {"mode:0": False}),
    "switch that means inference": (graphs.inverted_switch, None, {"mode:0": True}),
    "keep probability": (graphs.dropout, None, {"amount:0": 1}),
    "drop rate": (partial(graphs.dropout, True), None, {"amount:0": 0}),
    "live dropout": (graphs.live_dropout, graphs.plain, {}),
    "asserts": (graphs.asserts, graphs.plain, {}),
    "queue": (graphs.queue, graphs.plain, {}),
    "computed weights": (graphs.computed_weights, graphs.plain, {}),
    "computed shape": (graphs.computed_shape, graphs.plain, {}),
    "channels first": (graphs.channels_first, graphs.plain, {}),
    "exotic operators": (graphs.exotic_operators, None, {}),
    "region proposals": (graphs.region_proposals, None, {}),
    "detector": (graphs.detector, None, {}),
}
OPENCV_TAKES = {"switch", "switch that defaults to training", "computed shape", "channels first"}


@pytest.mark.parametrize("name", FAULTS)
def test_fixed_without_hints(name, tmp_path, run_script):
    faulty, healthy, settings = FAULTS[name]
    path = graphs.save(graphs.graph_def(faulty), tmp_path)
    expected = graphs.run(graphs.graph_def(healthy or faulty), {"image:0": X, **settings})
    for result in doctor.fix(path, ["opencv@4.6", "ort", "litert"], out_dir=tmp_path / "out").targets:
        # `fixed` means that the untouched graph was tried, and failed.
        assert result.status == ("ok" if result.target == "opencv@4.6" and name in OPENCV_TAKES else "fixed"), (
            result.manifest
        )
        assert [port["source"] for port in result.manifest["inputs"]] == ["image:0"]
        np.testing.assert_allclose(run_script(result, X)[0], expected, atol=2e-4)


@pytest.mark.parametrize(
    ("builder", "x", "tolerance"),
    [
        (graphs.map_fn, (X * 255).astype(np.uint8), None),
        (graphs.speech, np.random.default_rng(0).uniform(-1, 1, (1600, 1)).astype(np.float32), None),
        (graphs.eight_bit, X, 0.01),
        (graphs.appending_loop, X, None),
    ],
)
def test_what_tf2onnx_lacks(builder, x, tolerance, tmp_path, fixed, run_script):
    result = fixed(graphs.save(graph := graphs.graph_def(builder), tmp_path), "ort", tolerance=tolerance)
    np.testing.assert_allclose(run_script(result, x)[0], graphs.run(graph, {"image:0": x}), atol=5e-3)


def test_updates_of_frozen_variables_are_removed(tmp_path, fixed, run_script):
    with pytest.raises(ValueError, match="incompatible with expected float_ref"):
        graphs.run(graph := graphs.with_frozen_update(), {"image:0": X})
    result = fixed(graphs.save(graph, tmp_path), "ort", outputs=["scores"])
    assert "drop-side-effects" in {step["fixer"] for step in result.manifest["verification"]["reference_repairs"]}
    np.testing.assert_allclose(
        run_script(result, X)[0], graphs.run(graphs.graph_def(graphs.plain), {"image:0": X}), atol=1e-5
    )


def test_a_pb_with_its_text_dump_stays_a_pb_for_opencv_4_1(tmp_path, fixed, run_script, opencv_4_1):
    path = graphs.save(graph := graphs.graph_def(graphs.tensorpack), tmp_path, text_too=True)
    [check] = doctor.check(path, [opencv_4_1], config=tmp_path / "graph.pbtxt").targets
    assert "addConstNodes" in check.observed and check.findings[0].rule == "CV001"
    result = fixed(path, opencv_4_1, config=tmp_path / "graph.pbtxt")
    assert (result.manifest["model"], result.manifest["config"]) == ("model.pb", "graph.pbtxt")
    np.testing.assert_allclose(run_script(result, X)[0], graphs.run(graph, {"image:0": X}), atol=1e-5)


@pytest.mark.parametrize(
    ("builder", "message", "rule"), [(graphs.asserts, "nodesMapIt", "TF016"), (graphs.detector, "", "TF003")]
)
def test_opencv_4_1_messages_are_explained(builder, message, rule, tmp_path, opencv_4_1):
    [check] = doctor.check(graphs.save(graphs.graph_def(builder), tmp_path), [opencv_4_1]).targets
    assert check.verdict == "broken" and message in check.observed
    assert rule in {finding.rule for finding in check.findings if finding.severity == "error"}


@pytest.mark.skipif(
    not (shutil.which("g++") and Path("/usr/include/opencv4/opencv2/dnn.hpp").exists()),
    reason="needs libopencv-dnn-dev",
)
@pytest.mark.parametrize(
    ("builder", "model"), [(graphs.tensorpack, "model.pb"), (graphs.exotic_operators, "model.onnx")]
)
def test_the_cpp_program_gives_tensorflows_numbers(builder, model, tmp_path, fixed):
    path = graphs.save(graph := graphs.graph_def(builder), tmp_path, text_too=True)
    result = fixed(path, "opencv@4.6", config=tmp_path / "graph.pbtxt")
    assert result.manifest["model"] == model
    X.transpose(result.manifest["inputs"][0].get("transpose", range(4))).tofile(result.folder / "input.raw")
    command = next(line for line in (result.folder / "run.cpp").read_text().splitlines() if "g++" in line)
    printed = subprocess.check_output(
        command[2:].replace("[INPUT.raw ...]", "input.raw"), shell=True, cwd=result.folder
    )
    np.testing.assert_allclose(np.float32(printed.split()), graphs.run(graph, {"image:0": X}).ravel(), atol=2e-4)


def test_a_cut_at_an_inner_tensor_is_reported(tmp_path, fixed):
    manifest = fixed(graphs.save(graphs.graph_def(graphs.plain), tmp_path), "ort", inputs=["conv"]).manifest
    assert manifest["inputs"][0]["source_shape"] == [None, 12, 16, 4]
    assert "cut off (Conv2D" in manifest["limits"][0]


def test_a_mistyped_name_gets_near_matches(tmp_path):
    with pytest.raises(doctor.DoctorError, match="did you mean `scores`"):
        doctor.inspect(graphs.save(graphs.graph_def(graphs.plain), tmp_path), outputs=["score"])


def test_a_file_is_neither_written_nor_read_by_a_graph(tmp_path, fixed):
    marker = tmp_path / "marker"
    fixed(graphs.save(graphs.graph_def(partial(graphs.writes_a_file, marker)), tmp_path), "ort", outputs=["scores"])
    assert not marker.exists()
    failure = fixed(
        graphs.save(graphs.graph_def(partial(graphs.reads_a_file, marker)), tmp_path), "ort", "failed"
    ).manifest["failure"]
    assert failure["node"] == "ReadFile" and "can touch files" in failure["reason"]


def test_a_random_mask_on_a_product_of_two_tensors_is_not_dropout(tmp_path, fixed):
    def sampling():
        x = graphs.image()
        return x * graphs.tf.tanh(x) * graphs.tf.floor(0.5 + graphs.tf.random.uniform(graphs.SHAPE))

    assert (
        "random"
        in fixed(graphs.save(graphs.graph_def(sampling), tmp_path), "ort", "unverified").manifest["verification"][
            "doubt"
        ]
    )


def test_a_list_of_boxes_that_may_be_empty(tmp_path, run_script):
    path = graphs.save(graph := graphs.graph_def(graphs.cascade), tmp_path)
    for result in doctor.fix(path, ["ort", "litert"], out_dir=tmp_path / "out", data={"": X}).targets:
        expected = graphs.run(graph, {"image:0": X})
        assert result.status == "fixed" and len(expected), result.manifest
        np.testing.assert_allclose(run_script(result, X)[0], expected, atol=1e-5)


@pytest.mark.parametrize("family", ["RECURRENT", "PICTURES", "ARRAYS"])
def test_rare_operators(family, tmp_path, run_script):
    builders = getattr(rare_operators, family)
    path = graphs.save(graph := graphs.graph_def(partial(rare_operators.every, builders)), tmp_path)
    outputs = [f"out/{name}:0" for name in builders]
    for result in doctor.fix(path, ["opencv@4.6", "ort", "litert"], out_dir=tmp_path / "out", outputs=outputs).targets:
        assert result.status == "fixed", result.manifest
        for name, got, want in zip(
            outputs, run_script(result, X), graphs.run(graph, {"image:0": X}, outputs), strict=True
        ):
            np.testing.assert_allclose(got, want, atol=1e-4, rtol=1e-5, err_msg=name)


def test_the_first_batch_normalisation(tmp_path, fixed, run_script):
    """As in the Inception graph of 2015. TensorFlow reads it only in a graph of that age."""
    graph = graphs.graph_def(lambda: graphs.norm(graphs.features(graphs.image())))
    expected = graphs.run(graph, {"image:0": X})
    node = next(node for node in graph.node if node.op == "FusedBatchNormV3")
    node.op, node.input[:] = "BatchNormWithGlobalNormalization", [node.input[n] for n in (0, 3, 4, 2, 1)]
    node.attr["variance_epsilon"].f, node.attr["scale_after_normalization"].b = node.attr["epsilon"].f, True
    for key in set(node.attr) - {"T", "variance_epsilon", "scale_after_normalization"}:
        del node.attr[key]
    graph.ClearField("versions")
    result = fixed(graphs.save(graph, tmp_path), "ort", inputs={"image": X.shape})
    np.testing.assert_allclose(run_script(result, X)[0], expected, atol=1e-4)


@pytest.mark.parametrize(
    ("builder", "shape", "channels"),
    [
        (partial(graphs.open_channels, None, 2, 40), (50, 40), 40),
        (partial(graphs.open_channels, (None, None, None), 3, 13), (1, 50, 13), 13),
        (partial(graphs.open_channels, (None, None, None, None), 4, 8), (2, 9, 50, 8), 8),
        (graphs.open_channels_after_scaling, (1, 9, 50, 8), 8),
        (graphs.open_channels_of_depthwise, (1, 9, 50, 13), 13),
        (graphs.open_last_axis, (1, 50), None),
    ],
)
def test_channels_come_from_the_filter_and_other_axes_stay_open(builder, shape, channels, tmp_path, fixed, run_script):
    result = fixed(graphs.save(graph := graphs.graph_def(builder), tmp_path), "ort")
    x = np.random.default_rng(0).random(shape, dtype=np.float32)
    assert not result.manifest.get("limits")
    assert result.manifest["inputs"][0]["source_shape"][-1] == channels
    np.testing.assert_allclose(run_script(result, x)[0], graphs.run(graph, {"image:0": x}), atol=2e-4)


def test_with_protobuf_in_pure_python(tmp_path, cli):
    path = graphs.save(graphs.graph_def(graphs.dropout), tmp_path)
    done = cli("fix", path, "-t", "ort", PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION="python")
    assert done.returncode == 0 and "matches TensorFlow" in done.stdout, done.stdout + done.stderr
