"""Tables, strings, branches, resource operators and cuDNN layers, as SavedModels and Keras files hold them."""

import json

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from tensorflow.compiler.mlir.stablehlo import stablehlo
from tensorflow.compiler.tf2xla.python import xla
from tf_keras.src.layers.rnn import gru, lstm

import doctor
from fixtures import graphs
from fixtures.onnx_models import normal

pytestmark = pytest.mark.usefixtures("warm")
SENTENCES = np.array(["The dog's  BONE, the\tcafé!", "", "...", "dogs bone-dry do g", "ünknown café"])[:, None]


@pytest.fixture
def exported(tmp_path):
    def export(function, example, *held):
        module = tf.Module()
        module.held = list(held)
        spec = tf.TensorSpec(example.shape, tf.as_dtype(example.dtype), "x")
        tf.saved_model.save(module, tmp_path / "model", tf.function(lambda x: {"y": function(x)}, [spec]))
        return tmp_path / "model"

    return export


@pytest.fixture
def agrees(tmp_path, run_script):
    def check(path, function, *samples, targets=("opencv@4.6", "ort", "litert")):
        for result in doctor.fix(path, targets, out_dir=tmp_path / "out").targets:
            assert result.status == "fixed", result.manifest.get("failure") or result.manifest
            for x in samples:
                np.testing.assert_allclose(run_script(result, x)[0], function(x), atol=1e-5)

    return check


def test_an_integer_table_and_gathers_from_variables(exported, agrees):
    table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer([3, -2, 7], [1, 2, 3]), 0)
    weights = tf.Variable(normal(4, 4))

    def function(x):
        ids = table.lookup(tf.convert_to_tensor(x))
        return weights.gather_nd(tf.stack([ids, 3 - ids], 1)) + tf.gather(weights, ids, batch_dims=1)

    agrees(exported(function, np.zeros(4, np.int32), table, weights), function, np.int32([3, -2, 99, -9]))


def test_a_case_and_the_sign_of_zero(exported, agrees):
    weights = tf.Variable(normal(4))

    def function(x):
        branches = [lambda: x * weights, lambda: tf.tanh(x), lambda: x + weights, lambda: -x]
        chosen = tf.switch_case(keras.ops.argmax(x), branches)
        return chosen + tf.cast(keras.ops.signbit(x), tf.float32)

    path = exported(function, normal(4), weights)
    agrees(path, function, np.float32([0, 0, 1, -1]), targets=["opencv@4.6", "litert"])
    agrees(path, function, *np.eye(4, dtype=np.float32), np.float32([-0.0, 0, -1, -2]), targets=["ort"])


def test_a_variable_that_is_updated_in_place_is_a_state(exported, fixed):
    total = tf.Variable(normal(3))
    assert len(fixed(exported(lambda x: total.assign_add(x) * 2, normal(3), total), "ort").manifest["states"]) == 1


@pytest.mark.parametrize("library", [tf_keras, keras])
def test_text_in_onnx_runtime_and_ids_elsewhere(library, tmp_path, run_script):
    words = library.layers.TextVectorization(vocabulary=["the", "dogs", "bone", "café", "do"], output_sequence_length=5)
    text, scores = library.Input((1,), dtype="string", name="text"), library.layers.Embedding(7, 2)
    (model := library.Model(text, scores(words(text)))).save(tmp_path / "model.keras")
    whole, cut = doctor.fix(tmp_path / "model.keras", ["ort", "litert"], out_dir=tmp_path / "out").targets
    assert (whole.status, cut.status) == ("fixed", "fixed"), (whole.manifest, cut.manifest)
    for sentences in (SENTENCES, SENTENCES[1:3]):
        np.testing.assert_array_equal(run_script(whole, sentences)[0], model(tf.constant(sentences)))
    vocabulary = json.loads((cut.folder / cut.manifest["vocabulary"]).read_text(encoding="utf-8"))["text_ids"]
    ids = np.array([[vocabulary["ids"]["café"], vocabulary["unknown"], 0, 0, 0]])
    assert any("no strings" in limit for limit in cut.manifest["limits"])
    np.testing.assert_array_equal(run_script(cut, ids)[0], model(tf.constant([["Café noir"]])))


def test_a_table_from_an_asset(tmp_path, exported, agrees):
    (tmp_path / "colours.txt").write_bytes(b"red\r\ngreen\r\nblue\r\n")
    lines = tf.lookup.TextFileInitializer(str(tmp_path / "colours.txt"), tf.string, -2, tf.int64, -1)
    table, x = tf.lookup.StaticHashTable(lines, -1), np.array(["blue", "Blue", "red"])
    agrees(exported(table.lookup, x, table), lambda _: [2, -1, 0], x, targets=["ort"])


def test_a_table_with_no_contents_is_named(fixed):
    def unfilled():
        handle = tf.raw_ops.HashTableV2(key_dtype=tf.int64, value_dtype=tf.int64, name="ids")
        return tf.raw_ops.LookupTableFindV2(table_handle=handle, keys=graphs.image(tf.int64), default_value=np.int64(0))

    failure = fixed(graphs.graph_def(unfilled), "ort", "failed").manifest["failure"]
    assert failure["node"] == "ids" and "contents are not in the file" in failure["reason"]


@pytest.mark.parametrize(("kind", "has_lengths"), [("lstm", False), ("lstm", True), ("gru", False)])
def test_cudnn_layers_give_what_keras_gives_on_a_cpu(kind, has_lengths, exported, agrees, monkeypatch):
    # Keras orders a GRU's gates for cuDNN only in a build that has it.
    monkeypatch.setattr(gru.tf.sysconfig, "get_build_info", lambda: {"is_cuda_build": True, "is_rocm_build": False})
    gates, lengths = (4 if kind == "lstm" else 3), np.int32([5, 3])
    arguments = {
        "init_h": normal(2, 4),
        "kernel": normal(3, 4 * gates),
        "recurrent_kernel": normal(4, 4 * gates) / 2,
        "bias": normal(4 * gates) if kind == "lstm" else normal(2, 4 * gates),
    } | ({"init_c": normal(2, 4, seed=1)} if kind == "lstm" else {})
    arguments = {name: tf.constant(value) for name, value in arguments.items()}
    arguments |= {"time_major": False, "go_backwards": False, "return_sequences": True, "mask": None}
    arguments["sequence_lengths"] = tf.constant(lengths) if has_lengths else None
    on_gpu, on_cpu = (lstm.gpu_lstm, lstm.standard_lstm) if kind == "lstm" else (gru.gpu_gru, gru.standard_gru)
    masked = arguments | {"mask": tf.sequence_mask(lengths) if has_lengths else None, "zero_output_for_mask": True}
    path = exported(lambda x: on_gpu(x, **arguments)[1], x := normal(2, 5, 3))
    agrees(path, lambda x: on_cpu(tf.constant(x), **masked)[1], x, targets=["ort"])


def program(body):
    text = f"func.func @main(%x: tensor<2x3xf32>) -> tensor<2x3xf32> {{ %y = {body} return %y : tensor<2x3xf32> }}"
    module = stablehlo.serialize_portable_artifact_str(text, stablehlo.get_minimum_version())
    return lambda x: xla.call_module(
        [x], version=9, module=module, Tout=[tf.float32], Sout=[(2, 3)], platforms=["CPU"]
    )[0]


def test_an_xla_program(exported, agrees):
    agrees(exported(program("stablehlo.tanh %x : tensor<2x3xf32>"), x := normal(2, 3)), np.tanh, x, targets=["ort"])


def test_an_xla_program_with_a_custom_call_is_not_run(exported, fixed):
    path = exported(program("stablehlo.custom_call @own(%x) : (tensor<2x3xf32>) -> tensor<2x3xf32>"), normal(2, 3))
    assert "is not run" in fixed(path, "ort", "failed").manifest["failure"]["reason"]


def test_a_decided_branch_inside_a_loop_keeps_its_constants_there(tmp_path):
    """As in the padding of boxes that the Object Detection API exported in 2017."""

    def padded(row):
        size = graphs.tf.cond(tf.constant(1) > 0, lambda: tf.constant([2, 3]), lambda: tf.constant([3, 2]))
        return row[:2, 0] + tf.fill(size, 1.5)

    graph = graphs.graph_def(lambda: tf.map_fn(padded, graphs.image()))
    path = tmp_path / "frozen.pb"
    assert doctor.convert(graph, "pb", path).ok
    frozen, x = graphs.tf.GraphDef.FromString(path.read_bytes()), normal(*graphs.SHAPE)
    np.testing.assert_allclose(graphs.run(frozen, {"image:0": x}), x[:, :2, 0] + 1.5)
