"""Each generation of Keras, in each of its forms, against the Keras that made the model."""

import json
import shutil
import zipfile

import h5py
import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
import yaml

import doctor
from fixtures import old_keras
from fixtures.onnx_models import normal

pytestmark = pytest.mark.usefixtures("warm")
old = tf_keras.layers
SERIES = normal(2, 6, 3) * 2


@pytest.fixture
def agrees(fixed, run_ort):
    def check(path, expected, x=SERIES, atol=1e-5, **options):
        result = fixed(path, "ort", **options)
        got = run_ort(result.model, **{result.manifest["inputs"][0]["name"]: x})[0]
        np.testing.assert_allclose(got, expected, atol=atol)
        return result.manifest

    return check


def sequential(library, *layers):
    library.utils.set_random_seed(0)
    return library.Sequential([library.Input((6, 3), name="series"), *layers])


@pytest.mark.parametrize("name", ["model.h5", "model.keras"])
def test_keras_2_keeps_its_hard_sigmoid(name, tmp_path, agrees):
    model = sequential(tf_keras, old.Bidirectional(old.LSTM(4, recurrent_activation="hard_sigmoid")))
    model.save(tmp_path / name)
    manifest = agrees(tmp_path / name, model(SERIES))
    assert manifest["verification"]["reference"] == "Keras 2"
    assert f"with tf_keras {tf_keras.__version__}" in manifest["steps"][0]["summary"]


def test_keras_2_0(tmp_path, agrees):
    def as_in_2017(config):
        config["config"] = config["config"]["layers"][1:]
        gru, leaky = (layer["config"] for layer in config["config"])
        gru.update(batch_input_shape=[None, 6, 3], implementation=0, kernel_initializer="one_of_my_own")
        del gru["reset_after"], gru["time_major"]
        leaky["alpha"] = {"type": "ndarray", "value": 0.25}

    model = sequential(tf_keras, old.GRU(4, reset_after=False, name="gru"), old.LeakyReLU(0.25))
    model.save(path := tmp_path / "model.h5")
    assert (
        agrees(old_keras.edit_architecture(path, as_in_2017, "2.0.8"), model(SERIES))["inputs"][0]["source"]
        == "gru_input"
    )


def test_keras_1_on_theano(tmp_path, agrees):
    compute, x = old_keras.theano_classifier(tmp_path / "model.h5"), normal(2, 2, 5, 6)
    assert "suggests Theano" in agrees(tmp_path / "model.h5", compute(x), x)["limits"][0]


def test_keras_1_with_an_embedding_and_an_lstm(tmp_path, agrees):
    model = tf_keras.Sequential([old.Embedding(5, 3, input_length=4), old.LSTM(2, recurrent_activation="hard_sigmoid")])
    table, *joined = model.get_weights()
    # Keras 1 kept each gate apart, with the cell's before the forget gate's.
    gates = [np.split(array, 4, -1)[gate] for gate in (0, 2, 1, 3) for array in joined]
    first = {"batch_input_shape": [None, 4], "input_dtype": "int32", "input_dim": 5, "output_dim": 3, "dropout": 0.0}
    second = {"output_dim": 2, "inner_activation": "hard_sigmoid", "inner_init": "orthogonal", "dropout_W": 0.2}
    old_keras.save_keras_1(tmp_path / "model.h5", [("Embedding", first, [table]), ("LSTM", second, gates)])
    agrees(tmp_path / "model.h5", model(ids := np.int32([[4, 0, 2, 2]])), ids, atol=1e-7)


def test_cudnn_layers(tmp_path, agrees):
    def on_cudnn(config):
        config["config"]["layers"][1].update(class_name="CuDNNLSTM", config={"name": "memory", "units": 4})

    model = sequential(tf_keras, old.LSTM(4, name="memory"))
    model.save(path := tmp_path / "model.h5")
    with h5py.File(old_keras.edit_architecture(path, on_cudnn), "r+") as file:
        # cuDNN stores each gate's matrix turned, and two biases.
        group, (kernel, recurrent, bias) = file["model_weights/memory"], model.get_weights()
        stored = [np.hstack([gate.T.reshape(gate.shape) for gate in np.hsplit(m, 4)]) for m in (kernel, recurrent)]
        for name, array in zip(group.attrs["weight_names"], [*stored, np.tile(bias / 2, 2)], strict=True):
            del group[name]
            group[name] = array
    agrees(path, model(SERIES))


def test_operators_between_layers_and_nested_models(tmp_path, agrees):
    for library, operators in ((tf_keras, tf), (keras, keras.ops)):
        x = library.Input((6, 3))
        inner = sequential(library, library.layers.Dense(4, tf.nn.softmax))
        model = library.Model(x, operators.tanh(inner(x / 2.5 - 1))[:, 1:, ::2])
        model.save(tmp_path / "model.h5")
        agrees(tmp_path / "model.h5", model(SERIES))


def test_quantisation_aware(tmp_path, agrees, monkeypatch):
    # Importing the toolkit sets this variable.
    monkeypatch.setenv("TF_USE_LEGACY_KERAS", "0")
    import tensorflow_model_optimization as toolkit

    monkeypatch.setenv("TF_USE_LEGACY_KERAS", "0")
    model = toolkit.quantization.keras.quantize_model(sequential(tf_keras, old.Flatten(), old.Dense(4, "relu")))
    model(SERIES, training=True)
    model.save(tmp_path / "model.h5")
    agrees(tmp_path / "model.h5", model(SERIES))


@pytest.mark.parametrize(("library", "policy"), [(tf_keras, "mixed_float16"), (keras, "mixed_bfloat16")])
def test_mixed_precision(library, policy, tmp_path, agrees):
    model = sequential(library, library.layers.Dense(4, dtype=policy))
    model.save(tmp_path / "model.keras")
    manifest = agrees(tmp_path / "model.keras", SERIES @ model.get_weights()[0])
    assert manifest["verification"]["reference_repairs"][0]["fixer"] == "compute-in-float32"


def test_architecture_beside_weights_by_either_name(tmp_path, agrees):
    model = sequential(tf_keras, old.Conv1D(2, 3))
    model.save_weights(tmp_path / "weights.h5")
    (tmp_path / "net.json").write_text(json.dumps(model.to_json()), encoding="utf-8-sig")
    for name in ("net.json", "weights.h5"):
        agrees(tmp_path / name, model(SERIES))
    config = json.loads(model.to_json())
    config["config"]["layers"][1]["config"]["kernel_size"] = (3,)
    (tmp_path / "net.yaml").write_text(yaml.dump(config))
    agrees(tmp_path / "net.yaml", model(SERIES))
    with pytest.raises(doctor.DoctorError, match=r"net\.json, net\.yaml; say which"):
        doctor.inspect(tmp_path / "weights.h5")
    agrees(tmp_path / "weights.h5", model(SERIES), config=tmp_path / "net.yaml")


def test_keras_3_unzipped_and_in_parts(tmp_path, agrees):
    model = sequential(keras, keras.layers.Dense(2))
    model.save(tmp_path / "folder", zipped=False)
    agrees(tmp_path / "folder", model(SERIES))
    model.save_weights(tmp_path / "net.weights.h5")
    (tmp_path / "net.json").write_text(model.to_json())
    agrees(tmp_path / "net.weights.h5", model(SERIES))


def test_keras_3_sequential_with_no_input_layer(tmp_path, agrees):
    def without_it(config):
        config["config"]["layers"].pop(0)
        config["config"]["layers"][0]["config"]["batch_input_shape"] = config["config"].pop("build_input_shape")

    model = sequential(keras, keras.layers.Dense(2))
    model.save(path := tmp_path / "model.h5")
    manifest = agrees(old_keras.edit_architecture(path, without_it), model(SERIES))
    assert manifest["inputs"][0]["source_shape"] == [None, 6, 3]


def test_a_dropout_seed_is_no_state(tmp_path, agrees):
    layer = keras.layers.LSTM(4, stateful=True, dropout=0.2, recurrent_dropout=0.2)
    keras.Sequential([keras.Input((6, 3), 1), layer, keras.layers.Dropout(0.5)]).save(tmp_path / "model.keras")
    [result] = doctor.fix(tmp_path / "model.keras", ["ort"], out_dir=tmp_path / "out").targets
    assert result.status == "fixed" and [state["dtype"] for state in result.manifest["states"]] == ["float32"] * 2


def test_augmentation_leaves_no_state(tmp_path, agrees):
    keras.Sequential([keras.Input((2, 6, 3)), keras.layers.RandomHue(0.2)]).save(tmp_path / "model.keras")
    assert "states" not in agrees(tmp_path / "model.keras", SERIES[None], SERIES[None])


def test_a_masked_recurrent_layer(tmp_path, agrees):
    model = sequential(tf_keras, old.Masking(), old.LSTM(4, recurrent_activation="hard_sigmoid"))
    model.save(tmp_path / "model.h5")
    padded = SERIES * (np.arange(6) < 4)[:, None].astype(np.float32)
    agrees(tmp_path / "model.h5", model(padded), padded)


def test_a_file_from_windows(tmp_path, agrees):
    model = sequential(tf_keras, old.Dense(2))
    model.save(path := tmp_path / "model.keras")
    shutil.unpack_archive(path, folder := tmp_path / "parts", "zip")
    with h5py.File(folder / "model.weights.h5", "r+") as file:
        file.move("layers/dense", "layers\\dense")
    with zipfile.ZipFile(path, "w") as archive:
        for part in folder.iterdir():
            archive.write(part, part.name)
    agrees(path, model(SERIES))
