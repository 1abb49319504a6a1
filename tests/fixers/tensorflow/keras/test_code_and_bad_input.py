import zipfile

import h5py
import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from tf_keras import backend as K

import doctor
from fixtures import old_keras
from fixtures.onnx_models import normal

pytestmark = pytest.mark.usefixtures("warm")
X = normal(2, 3)
SCALE = 3
CODE = """
from tensorflow import keras

SCALE = 3

class Gain(keras.layers.Layer):
    def build(self, shape):
        self.gain = self.add_weight(name="gain", shape=shape[1:], initializer="random_normal")

    def call(self, x):
        return x * self.gain

def squash(x):
    return x / (1 + abs(x))

def branching(x):
    return x if x.shape[1] > 5 else -x
"""
FORMS = [(tf_keras, "model.h5"), (tf_keras, "model.keras"), (keras, "model.h5"), (keras, "model.keras")]


def save(library, path, *layers):
    (model := library.Sequential([library.Input((3,), name="x"), *layers])).save(path)
    return model


@pytest.mark.parametrize(("library", "name"), FORMS)
def test_a_lambda_is_read_and_shown(library, name, tmp_path, fixed, run_ort):
    shift = 0.5
    first = library.layers.Lambda(lambda x, by: x / by - shift, arguments={"by": 255}, name="scale")
    second = library.layers.Lambda(lambda x: tf.concat([K.sum(x, axis=1, keepdims=True), x[:, ::-1]], 1))
    model = save(library, tmp_path / name, first, second, library.layers.Dense(2))
    result = fixed(tmp_path / name, "ort")
    assert "`scale`, without running it, as `x / 255 - 0.5`" in result.manifest["steps"][1]["summary"]
    np.testing.assert_allclose(run_ort(result.model, x=X)[0], model(X), atol=1e-5)


@pytest.mark.parametrize(("library", "name"), FORMS)
def test_a_lambda_is_never_run(library, name, tmp_path, fixed):
    marker = tmp_path / "marker"
    layer = library.layers.Lambda(lambda x, path=str(marker): (__import__("os").mknod(path), x)[1], (3,), name="writer")
    save(library, tmp_path / name, layer)
    marker.unlink(missing_ok=True)
    failure = fixed(tmp_path / name, "ort", "failed").manifest["failure"]
    assert failure["node"] == "writer" and "--custom-objects" in failure["advice"]
    assert not marker.exists()


def test_no_module_is_imported_on_a_files_word(tmp_path, fixed):
    save(tf_keras, path := tmp_path / "model.h5", tf_keras.layers.Dense(2))
    foreign = {"module": "fractions", "class_name": "Fraction", "registered_name": "Fraction"}
    old_keras.edit_architecture(path, lambda config: config["config"]["layers"][1].update(foreign))
    assert "`Fraction`, whose code is not in the file" in fixed(path, "ort", "failed").manifest["failure"]["reason"]


def test_a_named_function_that_does_more_than_compute(tmp_path, fixed):
    x = tf_keras.Input((3,))
    tf_keras.Model(x, tf.tanh(x)).save(path := tmp_path / "model.h5")
    old_keras.edit_architecture(path, lambda config: config["config"]["layers"][1]["config"].update(function="print"))
    assert "calls `tf.print`" in fixed(path, "ort", "failed").manifest["failure"]["reason"]


@pytest.mark.parametrize(("library", "name"), FORMS)
def test_custom_objects(library, name, tmp_path, fixed, run_ort):
    exec(CODE.replace("from tensorflow import keras", ""), own := {"keras": library, "__name__": "training"})
    layers = library.layers
    scaled = layers.Lambda(lambda x: x * SCALE)
    model = save(
        library, tmp_path / name, own["Gain"](), layers.Dense(3, own["squash"]), scaled, layers.Lambda(own["branching"])
    )
    failure = fixed(tmp_path / name, "ort", "failed").manifest["failure"]
    assert "define `Gain`, `squash`, `SCALE`, `branching` in a Python file" in failure["advice"]
    (code := tmp_path / "my layers.py").write_text(CODE)
    np.testing.assert_allclose(
        run_ort(fixed(tmp_path / name, "ort", custom_objects=code).model, x=X)[0], model(X), atol=1e-6
    )


def test_custom_objects_that_do_not_run(tmp_path):
    save(keras, path := tmp_path / "model.keras", keras.layers.Dense(2))
    with pytest.raises(doctor.DoctorError, match="no such file"):
        doctor.fix(path, ["ort"], out_dir=tmp_path / "out", custom_objects=tmp_path / "code.py")
    (tmp_path / "code.py").write_text("\nimport not_installed\n")
    with pytest.raises(doctor.DoctorError, match=r"not_installed' \(line 2\)"):
        doctor.fix(path, ["ort"], out_dir=tmp_path / "out", custom_objects=tmp_path / "code.py")


def test_what_is_missing_is_named_with_the_file_that_would_supply_it(tmp_path):
    model = tf_keras.Sequential([tf_keras.Input((3,)), tf_keras.layers.Dense(2)])
    for folder in "abcd":
        (tmp_path / folder).mkdir()
    model.save_weights(weights := tmp_path / "a/net.h5")
    (architecture := tmp_path / "b/net.json").write_text(model.to_json())
    with h5py.File(data := tmp_path / "c/train.h5", "w") as file:
        file["pictures"] = X
    with zipfile.ZipFile(hollow := tmp_path / "d/net.keras", "w") as archive:
        archive.writestr("config.json", model.to_json())
    for path, message in (
        (weights, r"weights but no architecture; .* as net\.json"),
        (architecture, r"architecture but no weights; .* as net\.h5"),
        (data, r"no Keras network in it \(only pictures\)"),
        (hollow, r"no weights: it lacks model\.weights\.h5"),
    ):
        with pytest.raises(doctor.DoctorError, match=message):
            doctor.inspect(path)


@pytest.mark.parametrize(("library", "name"), [(tf_keras, "net.h5"), (keras, "net.weights.h5")])
def test_weights_of_another_model(library, name, tmp_path, fixed):
    one, other = (library.Sequential([library.Input((3,)), library.layers.Dense(units)]) for units in (2, 5))
    one.save_weights(tmp_path / name)
    (tmp_path / "net.json").write_text(other.to_json())
    reason = fixed(tmp_path / "net.json", "ort", "failed").manifest["failure"]["reason"]
    assert reason.startswith(f"the weights in {name} do not fit") and "(3, 2)" in reason and len(reason) < 400


def test_a_setting_that_keras_refuses_is_told_in_a_line(tmp_path, fixed):
    save(keras, path := tmp_path / "model.h5", keras.layers.Dense(2))
    old_keras.edit_architecture(path, lambda config: config["config"]["layers"][1]["config"].update(colour="red"))
    reason = fixed(path, "ort", "failed").manifest["failure"]["reason"]
    assert "Keras 3 cannot build" in reason and "colour" in reason and len(reason) < 250


def test_weights_are_not_taken_from_another_file(tmp_path):
    save(tf_keras, path := tmp_path / "model.h5", tf_keras.layers.Dense(2, name="last"))
    (other := tmp_path / "notes.txt").write_bytes(bytes(8))
    with h5py.File(path, "r+") as file:
        del file[bias := "model_weights/last/last/bias:0"]
        file.create_dataset(bias, (2,), "float32", external=[(str(other), 0, 8)])
    with pytest.raises(doctor.DoctorError, match="from another file"):
        doctor.fix(path, ["ort"], out_dir=tmp_path / "out")
