"""Which lowerings a node gets, and in what order."""

from pathlib import Path

import numpy as np
import onnx
import pytest

from doctor_fixers.onnx.choices import choices_of
from doctor_fixers.onnx.graph import Decline
from doctor_fixers.onnx.load import load
from doctor_fixers.onnx.lowering import ANY, Lowering, Stage, all_lowerings, lowerings_for
from fixtures.onnx_models import build, normal

LOWERINGS = {entry.id: entry for entry in all_lowerings()}


def node_of(text, edge="float[2,3]", opset=24, **weights):
    return load(build(f"({edge} x) => (y) {{ y = {text} }}", opset, **weights))[0].nodes[-1]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Swish(x)", ["swish"]),
        ("org.openvinotoolkit.Swish(x)", ["openvino-swish"]),
        ("acme.Swish(x)", []),
        ("Rsqrt(x)", ["tensorflow-formula"]),
        ("tensorflow.Rsqrt(x)", ["tensorflow-formula"]),
        ("acme.Rsqrt(x)", []),
        ("com.microsoft.BiasAdd(x, x, x)", []),
    ],
)
def test_a_name_means_nothing_without_its_domain(text, expected):
    own = [entry.id for entry in lowerings_for(node_of(text)) if ANY not in entry.ops and len(entry.ops) < 40]
    assert own == expected


def test_our_own_lowerings_name_their_domains():
    loose = {name for entry in all_lowerings() for name in entry.operators if name.startswith("*:")}
    assert loose == {f"*:{ANY}"}


def test_openvinos_swish_has_a_beta_of_one(saved, fixed, run_script):
    model, x = build("(float[2,3] x) => (float[2,3] y) { y = org.openvinotoolkit.Swish(x) }"), normal(2, 3)
    result = fixed(saved(model), "ort")
    np.testing.assert_allclose(run_script(result, x)[0], x / (1 + np.exp(-x)), rtol=1e-5)


def test_an_attribute_that_is_not_read_is_refused():
    with pytest.raises(Decline, match="attribute `threshold`"):
        LOWERINGS["softplus"].apply(node_of("Softplus<threshold=20.0>(x)"))


def test_an_unknown_word_is_refused():
    with pytest.raises(Decline, match="`approximate` = sigmoid"):
        LOWERINGS["gelu"].apply(node_of('Gelu<approximate="sigmoid">(x)'))


def test_every_choice_of_a_lowered_operator_is_listed():
    lowered = {name for entry in all_lowerings() for name in entry.operators}
    unlisted = [
        (schema.name, name)
        for schema in onnx.defs.get_all_schemas()
        for name, attribute in schema.attributes.items()
        if f"{schema.domain}:{schema.name}".lstrip(":") in lowered
        and attribute.type.name == "STRING"
        and not choices_of(schema.name, name)
    ]
    assert unlisted == [("Einsum", "equation")]


@pytest.mark.parametrize("edge", ["double[2,3]", "int64[2,3]"])
def test_exact_lowerings_come_first(edge):
    node = node_of("ReduceMax(x)", edge)
    exact = [entry.is_exact(node) for entry in lowerings_for(node) if entry.stage != Stage.CONTEXT]
    assert exact == sorted(exact, reverse=True) and not exact[-1]


def test_float64_stays_float64_where_it_can(saved, fixed):
    result = fixed(saved(build("(double[2,3] x) => (y) { y = Softsign(x) }")), "ort@1.16")
    assert not result.manifest["limits"]


def test_no_detour_is_taken_to_the_same_limit(saved, fixed):
    """ONNX Runtime has no float64 Conv. Padding first is exact, but leaves one."""
    model = build("(double[1,1,H,W] x) => (y) { y = Conv<pads=[1,1,1,1]>(x, w) }", w=normal(1, 1, 3, 3, dtype=float))
    assert [node.op_type for node in onnx.load(fixed(saved(model), "ort").model).graph.node] == ["Cast", "Conv", "Cast"]


def test_every_file_of_lowerings_has_its_tests():
    modules = {entry.rewrite.__module__.rpartition(".")[2] for entry in all_lowerings()}
    tested = {path.stem.removeprefix("test_") for path in Path(__file__).with_name("lowerings").glob("test_*.py")}
    assert modules <= tested


def test_our_own_exception_is_an_internal_error(monkeypatch):
    monkeypatch.setattr("doctor_fixers.onnx.lowering.internal", lambda error: f"internal {error!r}")
    with pytest.raises(Decline, match="internal IndexError"):
        Lowering("faulty", "", lambda node: node.inputs[7]).apply(node_of("Relu(x)"))


def test_a_node_that_makes_no_sense_is_malformed():
    with pytest.raises(Decline, match=r"malformed.*axis"):
        LOWERINGS["along-rows"].apply(node_of("Softmax<axis=5>(x)"))
