from collections import Counter

import numpy as np
import pytest

from doctor.formats.tflite import DTYPES, operator_name, read_tflite
from doctor.formats.tflite_files import entries_of
from fixtures import tflite_programs
from fixtures.onnx_models import build, normal
from fixtures.tflite_builder import build as build_tflite
from fixtures.tflite_builder import write
from fixtures.tflite_operators import codes


def versions(model):
    return {operator_name(code): code.version for code in model.operatorCodes}


def test_versions_are_those_that_tfliteconverter_gives(saved, fixed, tmp_path):
    import tensorflow as tf

    kernel, matrix = normal(3, 3, 2, 4), normal(4, 5)

    @tf.function(input_signature=[tf.TensorSpec([1, 6, 6, 4])])
    def network(x):
        grouped = tf.nn.conv2d(x, kernel, 1, "SAME")
        larger = tf.image.resize(grouped, [9, 9])
        return tf.transpose(tf.reshape(tf.nn.gelu(larger) @ matrix, [1, 3, 3, 9, 5]), [0, 4, 2, 1, 3])

    converter = tf.lite.TFLiteConverter.from_concrete_functions([network.get_concrete_function()], network)
    (path := tmp_path / "theirs.tflite").write_bytes(converter.convert())
    ours, theirs = read_tflite(fixed(fixed(path, "ort").model, "litert").model).model, read_tflite(path).model
    for name in ("CONV_2D", "RESIZE_BILINEAR", "GELU", "TRANSPOSE"):
        assert versions(ours)[name] == versions(theirs)[name]
    assert versions(ours)["CONV_2D"] == 6
    assert entries_of(ours)["min_runtime_version"] == entries_of(theirs)["min_runtime_version"]


@pytest.mark.parametrize(
    ("shape", "text", "builtin"),
    [
        ("2,3", "a = Div(x, root) b = Erf(a) c = Add(b, one) d = Mul(x, c) y = Mul(d, half)", "GELU"),
        ("2,3", "a = Div(x, root) b = Erf(a) c = Add(one, b) d = Mul(half, x) y = Mul(c, d)", "GELU"),
        ("2,3", "y = Pow(x, two)", "SQUARE"),
        ("2,3", "y = Atan(x)", "ATAN2"),
        ("2,3", "a = Exp(x) b = Sqrt(a) y = Reciprocal(b)", "RSQRT"),
        ("2,3", "a = Greater(x, half) y = ReduceMax(a, last)", "REDUCE_ANY"),
        ("1,5,2,3", "y = LRN<size=3, alpha=0.5>(x)", "LOCAL_RESPONSE_NORMALIZATION"),
        ("1,2,3,4,5", "y = Conv<pads=[1,0,1,0,1,1], strides=[1,2,1]>(x, w)", "CONV_3D"),
    ],
)
def test_a_builtin_is_used_where_there_is_one(shape, text, builtin, saved, fixed):
    numbers = {name: np.float32(n) for name, n in {"root": 2**0.5, "one": 1, "two": 2, "half": 0.5}.items()}
    model = build(f"(float[{shape}] x) => (y) {{ {text} }}", 20, last=[1], w=normal(3, 2, 2, 2, 3), **numbers)
    names = [operator.name for operator in read_tflite(fixed(saved(model), "litert").model).operators()]
    assert builtin in names and len(names) <= 4


def layer_types(result):
    layers = [op for op in read_tflite(result.model).operators() if op.name.endswith(("CONV_2D", "CONNECTED", "MEAN"))]
    return Counter(DTYPES[layer.inputs[0].type] for layer in layers)


def test_quantised_onnx_gets_integer_kernels(fixed, tmp_path):
    path = write(build_tflite(tflite_programs.quantised_network()), tmp_path / "m.tflite")
    result = fixed(fixed(path, "ort").model, "litert")
    assert layer_types(result) == {"int8": 5} and not result.manifest["limits"]
    assert result.model.stat().st_size < 1.1 * path.stat().st_size


def test_fused_quantised_onnx_gets_integer_kernels(saved, fixed):
    text = """(float[1,3,8,8] x) => (y) {
        q = QuantizeLinear(x, s, z) c = QLinearConv<pads=[2,0,0,1]>(q, s, z, w, steps, zeros, s, z, b)
        y = DequantizeLinear(c, s, z)
    }"""
    weights = {"w": codes(4, 3, 3, 3) // 2, "steps": np.float32([2, 3, 4, 5]) / 1e3, "zeros": np.zeros(4, np.int8)}
    weights["w"][:, 0, 0, 0] = 127
    model = build(text, s=np.float32(0.05), z=np.int8(-5), b=np.int32([900, -70, 0, 5]), **weights)
    assert layer_types(fixed(saved(model), "litert")) == {"int8": 1}
