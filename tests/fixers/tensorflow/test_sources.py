"""Checkpoints, SavedModels, Keras files and objects in memory."""

import json
import runpy
import shutil
import zipfile

import h5py
import keras
import numpy as np
import onnx
import pytest
import tensorflow as tf

import doctor
from doctor.runtimes.environments import environment
from fixtures import graphs, keras_models
from fixtures.onnx_models import normal

pytestmark = pytest.mark.usefixtures("warm")
X = np.random.default_rng(1).random(graphs.SHAPE, dtype=np.float32)


def test_a_training_checkpoint_by_any_of_its_pieces(tmp_path, fixed, run_script):
    graphs.save_training_checkpoint(prefix := tmp_path / "run" / "model.ckpt")
    for network in (prefix, prefix.parent, *prefix.parent.iterdir()):
        summary = doctor.inspect(network)
        assert [port.name for port in (*summary.inputs, *summary.outputs)] == ["image:0", "scores:0"]
    expected = graphs.run(graphs.graph_def(graphs.plain), {"image:0": X})
    np.testing.assert_allclose(run_script(fixed(prefix.parent, "opencv@4.6"), X)[0], expected, atol=1e-5)
    prefix.with_suffix(".ckpt.meta").unlink()
    with pytest.raises(doctor.DoctorError, match=r"no graph: model\.ckpt\.meta is missing"):
        doctor.inspect(prefix)


def test_a_saved_model_with_a_loop_as_a_folder_a_file_and_an_archive(tmp_path, run_script):
    model, x = keras_models.recurrent(), normal(1, 6, 3)
    model.export(folder := tmp_path / "exported", verbose=False)
    archive = shutil.make_archive(tmp_path / "hub", "gztar", folder)
    assert (
        doctor.inspect(folder).inputs
        == doctor.inspect(folder / "saved_model.pb").inputs
        == doctor.inspect(archive).inputs
    )
    for result in doctor.fix(archive, ["opencv@4.6", "ort", "litert"], out_dir=tmp_path / "out").targets:
        assert result.status == "fixed" and result.manifest["inputs"][0]["source"] == "series"
        np.testing.assert_allclose(run_script(result, x)[0], model(x), atol=1e-5)


def test_the_init_op_of_a_saved_model_never_runs(tmp_path, fixed):
    marker, v1 = tmp_path / "marker", tf.compat.v1
    with v1.Graph().as_default(), v1.Session() as session:
        scores = graphs.plain()
        signature = v1.saved_model.predict_signature_def(
            {"x": session.graph.get_tensor_by_name("image:0")}, {"y": scores}
        )
        builder = v1.saved_model.Builder(str(tmp_path / "model"))
        builder.add_meta_graph_and_variables(
            session, ["other"], {"only": signature}, main_op=v1.write_file(str(marker), "x")
        )
        builder.save()
    fixed(tmp_path / "model", "litert")
    assert not marker.exists()


@pytest.mark.parametrize("suffix", [".keras", ".h5"])
def test_keras_in_inference_mode(suffix, tmp_path, run_script):
    model, x = keras_models.convolutional(), normal(1, 8, 10, 3)
    model.save(path := tmp_path / f"model{suffix}")
    if suffix == ".h5":
        with h5py.File(path, "r+") as file:
            # As Keras 2 wrote it.
            file.attrs["model_config"] = file.attrs["model_config"].replace(
                '"depth_multiplier"', '"groups": 1, "depth_multiplier"'
            )
    for result in doctor.fix(
        path.rename(tmp_path / "MODEL.bin"), ["opencv", "litert"], out_dir=tmp_path / "out"
    ).targets:
        assert result.status == "fixed" and result.manifest["outputs"][0]["source"] == "scores"
        np.testing.assert_allclose(run_script(result, x)[0], model(x, training=False), atol=1e-5)


def test_state_is_carried_from_call_to_call(fixed):
    model = keras_models.recurrent(stateful=True)
    result = fixed(model, "ort")
    predict = runpy.run_path(result.folder / "run.py")["predict"]
    assert len(result.manifest["states"]) == 2
    for x in (normal(1, 6, 3), normal(1, 6, 3), normal(1, 6, 3, seed=1)):
        np.testing.assert_allclose(predict({"series": x})["scores"], model(x), atol=1e-5)


def test_objects_in_memory(fixed, run_script):
    weights = tf.Variable(normal(3, 2))
    function = tf.function(lambda x: tf.tanh(x @ weights), input_signature=[tf.TensorSpec((None, 3), name="x")])
    np.testing.assert_allclose(run_script(fixed(function, "ort"), normal(4, 3))[0], function(normal(4, 3)), atol=1e-6)
    assert doctor.inspect(graphs.graph_def(graphs.plain)).format == "graphdef"
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        tf.identity(graphs.features(graphs.image(), variable := tf.Variable(normal(3, 3, 3, 4))), "result")
        session.run(variable.initializer)
        assert "VarHandleOp" not in doctor.inspect(session, outputs=["result"]).operators


def test_convert_with_nchw_edges_leaves_no_transpose(tmp_path, run_ort):
    graph = graphs.graph_def(lambda: tf.nn.relu(graphs.features(graphs.image()) + normal(4)))
    result = doctor.convert(
        graph, "onnx", path := tmp_path / "m.onnx", opset=11, inputs_as_nchw=["image"], outputs_as_nchw=["scores"]
    )
    model = onnx.load(path)
    assert result.ok and model.opset_import[0].version == 11
    assert "Transpose" not in {node.op_type for node in model.graph.node}
    [got] = run_ort(model, **{"image:0": X.transpose(0, 3, 1, 2)})
    np.testing.assert_allclose(got.transpose(0, 2, 3, 1), graphs.run(graph, {"image:0": X}), atol=1e-5)


def test_convert_to_a_frozen_graph(tmp_path):
    graphs.save_training_checkpoint(tmp_path / "run" / "model")
    assert doctor.convert(tmp_path / "run", "pb", tmp_path / "frozen.pb").ok
    frozen = tf.compat.v1.GraphDef.FromString((tmp_path / "frozen.pb").read_bytes())
    np.testing.assert_allclose(
        graphs.run(frozen, {"image:0": X}), graphs.run(graphs.graph_def(graphs.plain), {"image:0": X})
    )


def test_the_zip_form_is_written_and_read(tmp_path):
    assert doctor.convert(keras_models.encoder(1, 32, 8, 100), "onnx", path := tmp_path / "encoder.zip").ok
    assert zipfile.ZipFile(path).namelist() == ["__MODEL_PROTO.onnx", "encoder.zip.data"]
    assert doctor.check(path, ["ort"]).ok


def test_a_custom_operator_is_kept_and_verified_with_its_library(tmp_path):
    # The package has no wheel for this Python. Only its library of operators is needed, which this one can load too.
    python = environment("onnxruntime-extensions", ["onnxruntime-extensions==0.15.*"], print)
    [library] = python.parent.parent.rglob("_extensions_pydll*.so")
    graph = graphs.graph_def(lambda: tf.math.segment_sum(tf.reshape(graphs.image(), [4, -1]), np.array([0, 0, 1, 1])))
    options = {"custom_ops": {"SegmentSum": "ai.onnx.contrib"}, "inputs": {"image": graphs.SHAPE}}
    [alone] = doctor.convert(graph, "onnx", tmp_path / "m.onnx", **options).targets
    assert alone.status == "unverified" and "was not run" in alone.manifest["verification"]["doubt"]
    assert ("ai.onnx.contrib", "SegmentSum") in {
        (node.domain, node.op_type) for node in onnx.load(alone.model).graph.node
    }
    assert doctor.convert(graph, "onnx", tmp_path / "m.onnx", custom_op_library=library, **options).ok


def test_a_keras_input_is_pinned(fixed, run_script):
    x, gain = keras.Input((3,), name="x"), keras.Input((1,), name="gain")
    result = fixed(keras.Model([x, gain], x * gain), "ort", pins={"gain": 2})
    np.testing.assert_allclose(run_script(result, normal(1, 3))[0], normal(1, 3) * 2)


def test_large_weights_that_pass_the_converter_by_are_in_the_file(tmp_path, run_ort):
    weights = normal(576, 100) / 24
    graph = graphs.graph_def(lambda: tf.reshape(graphs.image(), [-1, 576]) @ tf.identity(weights))
    assert doctor.convert(graph, "onnx", tmp_path / "m.onnx").ok
    np.testing.assert_allclose(run_ort(tmp_path / "m.onnx", **{"image:0": X})[0], X.reshape(1, -1) @ weights, atol=1e-5)


def test_tflites_own_detection_operator_is_carried_over(tmp_path):
    from ai_edge_litert.interpreter import Interpreter

    scales = {f"{axis}_scale": 5.0 for axis in "yxhw"}
    settings = {"max_detections": 6, "max_classes_per_detection": 1, "num_classes": 3, "nms_iou_threshold": 0.5}
    graph = graphs.with_foreign_operator(
        "TFLite_Detection_PostProcess", 4, nms_score_threshold=0.1, **settings, **scales
    )
    failure = doctor.convert(graph, "tflite", tmp_path / "m.tflite").targets[0].manifest["failure"]
    assert failure["node"] == "found" and "--allow-custom-ops" in failure["advice"]
    [result] = doctor.convert(graph, "tflite", tmp_path / "m.tflite", allow_custom_ops=True).targets
    assert result.status == "unverified" and "no reference" in result.manifest["verification"]["doubt"]
    found = Interpreter(model_path=str(result.model)).get_signature_runner()(**{"image:0": X})
    best = np.sort(
        graphs.run(graphs.graph_def(lambda: tf.sigmoid(graphs.features(graphs.image()))), {"image:0": X})[..., 1:], None
    )[-1]
    assert found["found:0"].shape == (1, 6, 4) and found["found:2"][0, 0] == pytest.approx(best, abs=1e-5)


def test_a_plug_ins_operator_is_kept_in_onnx(tmp_path):
    graph = graphs.with_foreign_operator("MyDecoder", 2, radius=3)
    [result] = doctor.convert(graph, "onnx", tmp_path / "m.onnx", custom_ops={"MyDecoder": "my.ops"}).targets
    [node] = [node for node in onnx.load(result.model).graph.node if node.domain == "my.ops"]
    assert result.status == "unverified" and (len(node.input), len(node.output)) == (3, 2)
    assert [(entry.name, entry.i) for entry in node.attribute] == [("radius", 3)]


def test_a_wrapped_layer_in_a_keras_2_file(tmp_path, fixed, run_script):
    x = keras.Input((3, 4), name="x")
    model = keras.Model(x, keras.layers.TimeDistributed(keras.layers.Dense(2))(x))
    model.save(path := tmp_path / "model.h5")
    with h5py.File(path, "r+") as file:
        config = json.loads(file.attrs["model_config"])
        wrapped = config["config"]["layers"][1]["config"]["layer"]
        for key in set(wrapped) - {"class_name", "config"}:
            del wrapped[key]
        file.attrs["model_config"] = json.dumps(config)
    with pytest.raises(TypeError, match="Dense"):
        keras.saving.load_model(path)
    series = normal(1, 3, 4)
    np.testing.assert_allclose(run_script(fixed(path, "ort"), series)[0], model(series), atol=1e-5)
