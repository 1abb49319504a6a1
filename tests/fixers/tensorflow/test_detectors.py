import json
import subprocess
from functools import partial
from importlib import resources

import jsonschema
import numpy as np
import pytest

import doctor
from doctor.runtimes.environments import python_for
from doctor.targets import parse_target
from fixtures import detectors, graphs

X = np.random.default_rng(5).integers(0, 256, (1, 40, 50, 3), dtype=np.uint8)
# OpenCV's own wrapper, which resizes the picture and insists that the last layer is DetectionOutput.
DETECTION_MODEL = """
import sys, cv2, numpy as np
model = cv2.dnn_DetectionModel("text-graph/model.pb", "text-graph/graph.pbtxt")
model.setInputSize(50, 40)
classes, scores, _ = model.detect(np.load(sys.argv[1])[0], confThreshold=0)
net = cv2.dnn.readNetFromTensorflow("text-graph/model.pb", "text-graph/graph.pbtxt")
net.setInput(cv2.dnn.blobFromImage(np.load(sys.argv[1])[0]))
rows = net.forward()[0, 0]
assert list(np.ravel(classes)) == list(rows[:, 1])
np.save(sys.argv[2], rows)
"""


def saved_with_answers(builder, folder, outputs=detectors.OUTPUTS, x=X):
    graph = graphs.graph_def(builder)
    return graphs.save(graph, folder), graphs.run(graph, {"image:0": x}, outputs)


def fixers(result):
    return {step["fixer"] for step in result.manifest["steps"]}


def text_graph_rows(result, folder):
    np.save(folder / "x.npy", X)
    python = python_for(parse_target(result.target), print)
    subprocess.run([python, "-c", DETECTION_MODEL, folder / "x.npy", folder / "y.npy"], cwd=result.folder, check=True)
    return np.load(folder / "y.npy")


@pytest.mark.parametrize(
    "builder",
    [
        partial(detectors.ssd, classes=30, per_class=60, total=60),
        partial(detectors.ssd, per_class=3, threshold=0.6, form="early"),
        partial(detectors.ssd, form="combined"),
    ],
    ids=["more picks than can be unrolled", "clipped first, with rows to spare", "one operator"],
)
def test_an_ssd_runs_whole_in_every_runtime(builder, tmp_path, run_script):
    extra = [] if builder.keywords.get("form") == "combined" else ["detection_multiclass_scores:0"]
    path, expected = saved_with_answers(builder, tmp_path, outputs := detectors.OUTPUTS + extra)
    assert expected[3] > 2
    targets = ["opencv@4.6", "opencv", "ort", "litert"]
    for result in doctor.fix(
        path, targets, out_dir=tmp_path / "out", inputs={"image": X.shape}, outputs=outputs
    ).targets:
        assert result.status == "fixed" and "fuse-suppression" in fixers(result), result.manifest
        for got, want in zip(run_script(result, X), expected, strict=True):
            np.testing.assert_allclose(got, want, atol=1e-4)


def test_equal_scores_keep_tensorflows_order(tmp_path, run_script):
    path, expected = saved_with_answers(
        partial(detectors.ssd, per_class=360, total=40, levels=16, overlap=1.0), tmp_path
    )
    assert len(np.unique(expected[1])) < 8
    hints = {"inputs": {"image": X.shape}, "outputs": detectors.OUTPUTS}
    for result in doctor.fix(path, ["opencv@4.6", "ort", "litert"], out_dir=tmp_path / "out", **hints).targets:
        assert "fuse-suppression" in fixers(result), result.manifest
        np.testing.assert_allclose(run_script(result, X)[0], expected[0], atol=1e-4, err_msg=result.target)


def test_without_hints_sizes_stay_free_or_are_the_networks_own(tmp_path, run_script):
    pair = np.concatenate([X, X[:, ::-1]])
    path, expected = saved_with_answers(detectors.ssd, tmp_path, x=pair)
    result = doctor.fix(path, ["ort", "litert"], out_dir=tmp_path / "out", outputs=detectors.OUTPUTS)
    assert result.ok and "fuse-suppression" in fixers(result["ort"])
    assert result["litert"].manifest["inputs"][0]["source_shape"] == [1, *detectors.SIZE, 3]
    for got, want in zip(run_script(result["ort"], pair), expected, strict=True):
        np.testing.assert_allclose(got, want, atol=1e-4)


def test_a_scope_that_computes_something_else_is_not_replaced(tmp_path, fixed, run_script):
    path, expected = saved_with_answers(partial(detectors.ssd, power=2), tmp_path)
    result = fixed(path, "ort", inputs={"image": X.shape}, outputs=detectors.OUTPUTS)
    assert "fuse-suppression" not in fixers(result)
    np.testing.assert_allclose(run_script(result, X)[1], expected[1], atol=1e-4)


@pytest.mark.parametrize("form", ["early", "late"])
def test_the_text_graph_finds_what_tensorflow_finds(form, tmp_path, fixed):
    path, (boxes, scores, classes, _) = saved_with_answers(partial(detectors.ssd, per_class=12, form=form), tmp_path)
    result = fixed(path, "opencv@4.6", inputs={"image": X.shape}, outputs=detectors.OUTPUTS)
    manifest = json.loads((result.folder / "manifest.json").read_text())
    jsonschema.validate(manifest, json.loads((resources.files("doctor") / "schemas/manifest.json").read_text()))
    entry = manifest["text_graph"]
    assert entry["size"] == list(detectors.SIZE)
    assert any("clip them" in limit for limit in entry["limits"]) == (form == "late")
    assert (result.folder / entry["config"]).read_text().count('op: "PriorBox"') == 2
    rows = text_graph_rows(result, tmp_path)
    np.testing.assert_array_equal(rows[:, 1], classes[0])
    np.testing.assert_allclose(rows[:, 2], scores[0], atol=1e-4)
    np.testing.assert_allclose(rows[:, [4, 3, 6, 5]].clip(0, 1), boxes[0], atol=1e-4)


def test_finding_nothing_proves_nothing(tmp_path, fixed):
    path, expected = saved_with_answers(partial(detectors.ssd, threshold=0.9999), tmp_path)
    manifest = fixed(path, "opencv@4.6", "unverified", outputs=detectors.OUTPUTS).manifest
    assert not expected[3] and "--data" in manifest["verification"]["doubt"]
    assert (
        "nothing to check it on" in manifest["text_graph"]["failure"] and "text-graph/model.pb" not in manifest["files"]
    )


def test_a_faster_rcnn_is_not_called_fixed_where_tensorflow_rounds_at_the_edge(tmp_path):
    path = graphs.save(graphs.graph_def(detectors.faster_rcnn), tmp_path)
    hints = {"inputs": {"image": X.shape}, "outputs": detectors.OUTPUTS}
    results = doctor.fix(path, ["opencv@4.6", "ort", "litert"], out_dir=tmp_path / "out", **hints)
    for result in results.targets:
        checked = result.manifest["verification"]
        assert result.status == "unverified" and "crop's edge" in checked["doubt"], result.manifest
        assert len(checked["errors"]) == 4 and max(checked["errors"].values()) < 1e-4
    assert results["opencv@4.6"].manifest["text_graph"]["error"] < 1e-4


@pytest.mark.parametrize("settings", [{"form": "early", "per_class": 12}, {"classes": 1}])
def test_an_opencv_too_old_for_the_onnx_file_gets_its_own_layers(settings, tmp_path, fixed, run_script, opencv_4_1):
    path, expected = saved_with_answers(partial(detectors.ssd, **settings), tmp_path)
    result = fixed(path, opencv_4_1, inputs={"image": X.shape}, outputs=detectors.OUTPUTS)
    assert result.manifest["config"] == "graph.pbtxt" and "opencv-detector" in fixers(result)
    for got, want in zip(run_script(result, X), expected, strict=True):
        np.testing.assert_allclose(got, want, atol=1e-4)
