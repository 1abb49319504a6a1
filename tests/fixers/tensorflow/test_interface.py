"""Outputs, input shapes and signatures that the user did not name."""

import zipfile

import numpy as np
import pytest
import tensorflow as tf2

import doctor
from fixtures import graphs, keras_models, training_graphs
from fixtures.graphs import tf
from fixtures.onnx_models import normal

pytestmark = pytest.mark.usefixtures("warm")


@pytest.mark.parametrize(
    ("name", "inputs"),
    [
        ("clipped_cross_entropy", 1),
        ("frozen_with_accuracy", 1),
        ("autoencoder", 1),
        ("picture_before_arg_max", 1),
        ("masked_policy", 2),
    ],
)
def test_a_loss_or_a_metric_is_not_the_output(name, inputs):
    graph, result = training_graphs.meta_graph(getattr(training_graphs, name))
    summary = doctor.inspect(graph)
    outputs = [port.name for port in summary.outputs]
    assert result in outputs and len(outputs) <= 2 and len(summary.inputs) == inputs
    assert not any(word in output for output in outputs for word in ("Log", "Mean", "Cast", "Sum"))


def test_a_guess_is_said_to_be_one(tmp_path, cli, fixed):
    def with_a_second_end():
        tf.reduce_max(graphs.image(), name="brightest")
        return graphs.head(graphs.features(tf.get_default_graph().get_tensor_by_name("image:0")))

    path = graphs.save(graphs.graph_def(with_a_second_end), tmp_path)
    assert "guessed: the output is `scores:0`; runners-up: `brightest:0`" in cli("fix", path, "-t", "ort").stdout
    assert "guesses" not in fixed(path, "ort", outputs=["scores"]).manifest
    assert "guesses" not in fixed(graphs.graph_def(graphs.plain), "ort").manifest


def pictures(x):
    pooled = tf.nn.max_pool2d(tf.nn.conv2d(x, normal(3, 3, 2, 4), 1, "VALID"), 2, 2, "SAME")
    return tf.reshape(pooled, [-1, 5 * 5 * 4]) @ normal(100, 3)


@pytest.mark.parametrize(
    ("declared", "network", "shape"),
    [
        (None, lambda x: tf.matmul(x * 2, normal(8, 3)), [1, 8]),
        (None, lambda x: pictures(tf.reshape(x, [-1, 12, 12, 2])), [1, 288]),
        (None, pictures, [1, 12, 12, 2]),
        ((None, None, None, 2), pictures, [1, 12, 12, 2]),
    ],
)
def test_open_sizes_come_from_the_operators_that_read_them(declared, network, shape, fixed):
    graph = graphs.graph_def(lambda: network(tf.placeholder(tf.float32, declared, "x")))
    assert fixed(graph, "ort").manifest["inputs"][0]["example_shape"] == shape


def test_the_signature_with_no_side_effect_is_chosen(tmp_path, fixed):
    module, spec = tf2.Module(), [tf2.TensorSpec((1, 3), name="x")]
    module.weights = tf2.Variable(normal(1, 3))
    signatures = {
        "adapt": tf2.function(lambda x: {"moved": module.weights.assign_add(x)}, spec),
        "run": tf2.function(lambda x: {"y": x * module.weights}, spec),
        "dump": tf2.function(lambda: {"weights": module.weights + 0}, []),
    }
    tf2.saved_model.save(module, tmp_path / "model", signatures)
    manifest = fixed(tmp_path / "model", "ort").manifest
    assert manifest["outputs"][0]["source"] == "y" and "runners-up: `adapt`, `dump`" in manifest["guesses"][0]


def test_a_tensor_inside_a_function_can_be_named(tmp_path, fixed, run_ort):
    module, x = tf2.Module(), normal(2, 3)
    module.weights = tf2.Variable(normal(3, 4))
    function = tf2.function(lambda x: tf.tanh(tf.nn.top_k(x @ module.weights, 2, name="best").values))
    tf2.saved_model.save(module, tmp_path / "model", function.get_concrete_function(tf2.TensorSpec((2, 3))))
    with pytest.raises(doctor.DoctorError, match="StatefulPartitionedCall/StatefulPartitionedCall/best"):
        doctor.inspect(tmp_path / "model", outputs=["best"])
    result = fixed(tmp_path / "model", "ort", outputs=["StatefulPartitionedCall/StatefulPartitionedCall/best:1"])
    np.testing.assert_array_equal(run_ort(result.model, x=x)[0], np.argsort(-x @ normal(3, 4))[:, :2])


def test_a_cut_at_a_float64_tensor(fixed):
    def doubled():
        return tf.tanh(tf.linalg.norm(tf.cast(graphs.image(), tf.float64), axis=3, name="inner") * 0.5)

    graph, x = graphs.graph_def(doubled), normal(1, 12, 16).astype(np.float64)
    assert (
        fixed(graph, "ort", inputs=["inner/Squeeze"], data={"": x}).manifest["inputs"][0]["source_dtype"] == "float64"
    )


def test_a_sharded_checkpoint_of_the_first_format(tmp_path, fixed):
    (tmp_path / "run").mkdir()
    with tf.Graph().as_default(), tf.Session() as session:
        tf.identity(graphs.features(graphs.image(), tf.Variable(normal(3, 3, 3, 4))), "scores")
        session.run(tf.global_variables_initializer())
        tf.train.Saver(sharded=True, write_version=1).save(session, str(tmp_path / "run" / "model.ckpt"))
    assert (tmp_path / "run" / "model.ckpt-00000-of-00001").is_file()
    fixed(tmp_path / "run", "ort")


def test_an_archive_with_two_keras_models_says_which_it_took(tmp_path, caplog):
    keras_models.recurrent().save(tmp_path / "model.h5")
    with zipfile.ZipFile(tmp_path / "both.zip", "w") as archive:
        for name in ("__MACOSX/._a.h5", "a.h5", "b.h5", "tokenizer.pkl"):
            archive.write(tmp_path / "model.h5", name)
    assert doctor.inspect(tmp_path / "both.zip").format == "keras"
    assert "taking a.h5, and not b.h5" in caplog.text
