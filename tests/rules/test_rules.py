"""Each rule fires on a model that has its fault, and is silent on the nearest one that does not.

What it says of a repair is checked against what `fix` does.
"""

import json
from functools import partial
from pathlib import Path

import keras
import numpy as np
import onnx
import pytest
import tensorflow as tf

import doctor
import doctor_fixers
from doctor import registry
from doctor_fixers.backends.tflite import operators
from doctor_fixers.onnx.lowering import all_lowerings
from doctor_rules.repairs import LOWERINGS
from doctor_rules.tables import read_table
from fixtures import graphs, layered_models, tflite_builder, tflite_models, tflite_programs
from fixtures.onnx_models import build, classifier, normal


def as_onnx(model, **options):
    def write(folder):
        copy = onnx.ModelProto.FromString(model.SerializeToString())
        onnx.save(copy, folder / "model.onnx", **options)
        return folder / "model.onnx"

    return write


def edited(model, edit):
    edit(model)
    return as_onnx(model)


def as_graph(builder, edit=None, text_too=False):
    def write(folder):
        graph = graphs.graph_def(builder)
        if edit:
            edit({node.name: node for node in graph.node})
        return graphs.save(graph, folder, text_too)

    return write


def as_tflite(builder, *arguments, **options):
    return lambda folder: builder(folder / "model.tflite", *arguments, **options)


def foreign_text(folder):
    (folder / "graph.pbtxt").write_text(
        'node { name: "image" op: "Placeholder" } node { name: "c" op: "Conv2D" input: ["image", "gone"] }'
    )
    return as_graph(graphs.plain)(folder)


def with_lrn(settings):
    text = layered_models.inputs(x=(1, 3, 4, 4)) + layered_models.layer("LRN", "norm", "x", settings)
    return lambda folder: layered_models.caffe(folder, text)


def hybrid(folder):
    return tflite_builder.write(
        tflite_builder.build(tflite_programs.quantised_network(hybrid=True)), folder / "model.tflite"
    )


def with_call():
    return tf.function(lambda x: x * 2)(graphs.plain())


def with_lambda(folder):
    keras.Sequential([keras.Input((3,)), keras.layers.Lambda(lambda x: x if x.shape[1] else -x)]).save(
        folder / "model.keras"
    )
    return folder / "model.keras"


def without_lambda(folder):
    keras.Sequential([keras.Input((3,)), keras.layers.Dense(2)]).save(folder / "model.keras")
    return folder / "model.keras"


def divided_by_width():
    scores = graphs.plain()
    return scores / tf.cast(tf.shape(scores)[1], tf.float32)


def with_flex(folder):
    graph = graphs.graph_def(lambda: tf.math.sinh(graphs.image()))
    return doctor.convert(graph, "tflite", folder / "model.tflite", select_tf_ops=True).targets[0].model


def unary(op, kind="float[1,4]", opset=13):
    return as_onnx(build(f"({kind} x) => (y) {{ y = {op}(x) }}", opset))


SOUND, PLAIN, DENSE = as_onnx(classifier(batch="1")), as_graph(graphs.plain), as_tflite(tflite_models.dense)
SHAPED = "(float[1,3,{}] x) => (y) {{ s = Shape(x) r = Relu(x) y = Reshape(r, s) }}"
CUSTOM = {"builtinCode": 32, "deprecatedBuiltinCode": 32}
# The rule, the target, the faulty model and its sound neighbour.
CASES = [
    ("FILE002", "ort", PLAIN, SOUND),
    ("FILE005", "ort", with_lambda, without_lambda),
    ("ONNX001", "ort", as_onnx(classifier("b = Relu(lost)")), SOUND),
    (
        "ONNX002",
        "ort",
        as_onnx(classifier("b = Add(a, k)", k=np.float64(1))),
        as_onnx(classifier("b = Add(a, k)", k=np.float32(1))),
    ),
    (
        "ONNX003",
        "opencv@4.14",
        as_onnx(classifier("b = Dropout(a, , t)", t=True)),
        as_onnx(classifier("b = Dropout(a, , t)", t=False)),
    ),
    (
        "ONNX012",
        "ort",
        as_onnx(build("(float[1,T,4] x) => (y) { y = Reshape(x, s) }", s=[1, 16, 2, 2])),
        as_onnx(build("(float[1,T,4] x) => (y) { y = Reshape(x, s) }", s=[1, -1, 2, 2])),
    ),
    (
        "ONNX004",
        "ort",
        as_onnx(classifier("b = Reshape(a, s)", s=[1, 4, 8, 10])),
        as_onnx(classifier("b = Reshape(a, s)", s=[-1, 4, 8, 10])),
    ),
    ("ORT001", "ort@1.16", edited(classifier(), lambda model: setattr(model, "ir_version", 10)), SOUND),
    ("ORT002", "ort@1.16", as_onnx(classifier(opset=20)), as_onnx(classifier(opset=19))),
    ("ORT003", "ort", unary("Erfc"), unary("Erf")),
    ("ORT004", "ort@1.16", unary("Erf", "double[3]"), unary("Erf", "float[3]")),
    ("ORT005", "ort", unary("Exp", "int32[3]"), unary("Abs", "int32[3]")),
    ("ORT006", "ort", unary("Unsqueeze<axes=[0]>"), unary("Unsqueeze<axes=[0]>", opset=11)),
    (
        "ORT007",
        "ort",
        edited(classifier(), lambda m: m.graph.value_info.append(onnx.helper.make_tensor_value_info("a", 10, None))),
        SOUND,
    ),
    ("CV001", "opencv@4.6", as_graph(graphs.plain, text_too=True), PLAIN),
    ("CV002", "opencv@4.6", as_onnx(build(SHAPED.format("H,W"))), as_onnx(build(SHAPED.format("4,4")))),
    ("CV004", "opencv@4.6", as_graph(lambda: tf.math.erfc(graphs.plain())), PLAIN),
    ("CV005", "opencv@4.6", as_onnx(classifier("b = Gather<axis=1>(a, i)", i=[3, 2, 1, 0])), SOUND),
    ("CV006", "opencv@4.6", foreign_text, as_graph(graphs.plain, text_too=True)),
    ("CV007", "opencv@4.6", as_graph(graphs.computed_weights), PLAIN),
    ("CV008", "opencv", unary("Relu", "float[1,8,8,3]"), unary("Relu", "float[1,3,8,8]")),
    ("CV009", "opencv@4.14", as_tflite(tflite_models.unary, "ZEROS_LIKE"), as_tflite(tflite_models.unary, "RELU")),
    *(
        (
            "CV022",
            target,
            as_tflite(tflite_models.quantised, *form),
            as_tflite(tflite_models.quantised, form[0], np.float32, np.float32),
        )
        for target, *form in (
            ("opencv@4.14", "CONV_2D", np.uint8, np.uint8),
            ("opencv@4.14", "CONV_2D", np.float32, np.int8),
            ("opencv@4.14", "MUL", np.int8, np.int8),
            ("opencv@5.1", "FULLY_CONNECTED", np.int8, np.int8),
        )
    ),
    ("CV010", "opencv@4.14", unary("NonZero"), SOUND),
    ("CV011", "opencv@4.6", as_onnx(classifier("b = Conv(a, k)", k=normal(4, 4, 1, 1))), SOUND),
    (
        "CV012",
        "opencv@4.14",
        as_onnx(classifier(), save_as_external_data=True, size_threshold=0, location="weights"),
        SOUND,
    ),
    ("CV013", "opencv", unary("Affine", opset=9), SOUND),
    ("CV017", "opencv@4.6", unary("Softmax", "float[1,3,4,4]", 11), unary("Softmax", "float[1,3,4,4]", 13)),
    ("TF001", "opencv@4.6", as_graph(graphs.computed_shape), PLAIN),
    ("TF002", "opencv@4.6", as_graph(graphs.training_switch), PLAIN),
    ("TF003", "opencv@4.6", as_graph(graphs.detector), as_graph(graphs.map_fn)),
    ("TF005", "opencv@4.6", as_graph(graphs.dropout), as_graph(lambda: graphs.plain() * tf.random.uniform([5]))),
    ("TF006", "opencv@4.6", as_graph(with_call), PLAIN),
    ("TF007", "opencv@4.6", as_graph(graphs.queue), PLAIN),
    ("TF008", "ort", as_graph(graphs.channels_first), PLAIN),
    ("TF009", "opencv@4.6", as_graph(graphs.plain, lambda nodes: setattr(nodes["Relu"], "op", "Mystery")), PLAIN),
    ("TF010", "opencv@4.6", lambda folder: graphs.save(graphs.with_frozen_update(), folder), PLAIN),
    (
        "TF011",
        "opencv@4.6",
        as_graph(lambda: graphs.head(graphs.features(graphs.image(), tf.Variable(normal(3, 3, 3, 4))))),
        PLAIN,
    ),
    ("TF013", "opencv@4.6", as_graph(graphs.map_fn), PLAIN),
    ("TF015", "opencv@4.6", as_graph(graphs.plain, lambda nodes: nodes["conv"].input.__setitem__(1, "gone")), PLAIN),
    ("TF016", "opencv@4.6", as_graph(graphs.asserts), PLAIN),
    ("TF017", "ort", as_graph(graphs.asserts), PLAIN),
    ("TF018", "opencv@4.6", as_graph(partial(graphs.reads_a_file, "notes.txt")), PLAIN),
    ("TF019", "opencv@4.6", as_graph(graphs.map_fn), PLAIN),
    ("LITE001", "litert", as_tflite(tflite_models.unary, "ABS", customCode="FlexErf", **CUSTOM), DENSE),
    ("LITE002", "litert", as_tflite(tflite_models.unary, "ABS", customCode="edgetpu-custom-op", **CUSTOM), DENSE),
    ("LITE003", "litert", as_tflite(tflite_models.dense, version=9), DENSE),
    ("CV030", "opencv@4.14", with_lrn("lrn_param { k: 2 }"), with_lrn("lrn_param { k: 1 }")),
    ("LITE004", "litert", as_tflite(tflite_models.dense, None), DENSE),
    ("LITE005", "litert", as_tflite(tflite_models.unary, "ABS", shape=(1, None)), DENSE),
    ("LITE006", "litert", as_tflite(tflite_models.unary, "ABS", np.int64), as_tflite(tflite_models.unary, "ABS")),
    ("GPU001", "litert-gpu", as_tflite(tflite_models.unary, "LOG_SOFTMAX"), DENSE),
    ("GPU002", "litert-gpu", as_tflite(tflite_models.unary, "ABS", shape=(2, 2, 2, 2, 2)), DENSE),
    ("MICRO001", "micro", as_tflite(tflite_models.unary, "SIGN"), DENSE),
    ("MICRO002", "micro", hybrid, DENSE),
    ("WEB001", "ort-webgpu", unary("LogSoftmax"), SOUND),
    ("LITE007", "litert", as_graph(graphs.exotic_operators), PLAIN),
]
# The installed LiteRT can tell nothing about a Flex model that its reference environment would not.
STATIC_ONLY = {"LITE001"}


@pytest.mark.parametrize(("rule", "target", "faulty", "sound"), CASES, ids=[case[0] for case in CASES])
def test_rule(rule, target, faulty, sound, tmp_path, warm):
    def check(write, name, static):
        (folder := tmp_path / name).mkdir()
        path, config = write(folder), folder / "graph.pbtxt"
        return doctor.check(path, [target], static=static, config=config if config.exists() else None).targets[0]

    found = [finding for finding in check(faulty, "faulty", static=True).findings if finding.rule == rule]
    assert found
    assert rule not in {finding.rule for finding in check(sound, "sound", static=True).findings}
    if found[0].severity == "error" and rule not in STATIC_ONLY:
        assert check(faulty, "run", static=False).verdict == "broken"


UNSORTED = as_onnx(build("(float[1,4] x) => (float[1,4] y) { y = Relu(a) a = Tanh(x) }"))
UNKNOWN = as_onnx(classifier("b = acme.Mystery(a)"))
COUNTED = as_onnx(build("(float[2,5] x) => (y) { r = Relu(x) n = NonZero(r) f = Cast<to=1>(n) y = ReduceSum(f) }"))
# Where the case above needs no repair, or is too crude a stand-in to have one: the target, the model and the hints.
TO_REPAIR = {
    "ONNX004": ("ort", as_onnx(classifier("b = Reshape(a, s)", s=[1, 4, 8, 10])), {"inputs": {"x": (3, 3, 8, 10)}}),
    "TF001": ("opencv@4.6", as_graph(divided_by_width), {}),
    "TF002": ("ort", as_graph(graphs.training_switch), {}),
    "LITE001": ("litert", with_flex, {}),
    "LITE004": ("litert", as_tflite(tflite_models.dense, None), {"inputs": {"x": (4, 2, 3)}}),
}
REPAIRS = [
    *((rule, *TO_REPAIR.get(rule, (target, faulty, {}))) for rule, target, faulty, _ in CASES),
    # These rules have both findings that can be repaired and findings that cannot.
    ("ONNX001", "opencv@4.6", UNSORTED, {}),
    ("ORT003", "ort", UNKNOWN, {}),
    ("CV013", "opencv@4.6", UNKNOWN, {}),
    ("CV010", "opencv@4.14", COUNTED, {}),
]


@pytest.mark.parametrize(("rule", "target", "faulty", "hints"), REPAIRS, ids=[case[0] for case in REPAIRS])
def test_the_repair_is_the_declared_one(rule, target, faulty, hints, workbench, tmp_path):
    path, config = faulty(tmp_path), tmp_path / "graph.pbtxt"
    hints = {**hints, "config": config if config.exists() else None}
    findings = doctor.check(path, [target], static=True, **hints).targets[0].findings
    finding = next(finding for finding in findings if finding.rule == rule)
    result = workbench.fix(path, [target], **hints)[target]
    if finding.repairable is False or result.status == "failed":
        assert not finding.repairable, result.manifest
        # A mere warning about the caller's side leaves nothing to repair in the file.
        assert result.status == "failed" or (result.status, finding.severity) == ("ok", "warning")
        return
    taken = {step["fixer"] for step in result.manifest["steps"]}
    if taken & {lowering.id for lowering in all_lowerings()}:
        taken.add(LOWERINGS)
    assert taken & set(registry.rules()[rule].fixers)


def test_every_declared_fixer_exists():
    source = "".join(path.read_text() for path in Path(doctor_fixers.__file__).parent.rglob("*.py"))
    known = {LOWERINGS, *(lowering.id for lowering in all_lowerings())}
    declared = {fixer for rule in registry.rules().values() if rule.check for fixer in rule.fixers}
    assert not {fixer for fixer in declared - known if f'"{fixer}"' not in source}


@pytest.mark.parametrize(("model", "repairable"), [(unary("Erfc"), True), (UNKNOWN, False)])
def test_fix_is_suggested_only_where_it_can_help(model, repairable, cli, tmp_path):
    command = ("check", model(tmp_path), "--static", "--target", "ort")
    [finding] = json.loads(cli(*command, "--format", "json").stdout)["models"][0]["targets"][0]["findings"]
    text = cli(*command).stdout
    assert finding["repairable"] == ("model-doctor fix" in text) == ("not repairable" not in text) == repairable


def test_the_tflite_writer_keeps_to_the_probed_ranks():
    probed = [limits["rank"] for limits in read_table("tflite@2.14")["limits"].values()]
    assert min(probed) == operators._MOST_AXES


def test_every_rule_has_a_case():
    assert {case[0] for case in CASES} == {id for id, rule in registry.rules().items() if rule.check}


def test_the_runtime_overrules_the_rules(tmp_path):
    path = edited(
        classifier(batch="1"),
        lambda model: model.graph.node.append(onnx.helper.make_node("Conv", ["x", "w"], ["unused"])),
    )(tmp_path)
    assert not doctor.check(path, ["opencv@4.10"], static=True).ok
    assert doctor.check(path, ["opencv@4.14"]).ok


def test_rules_see_into_subgraphs_and_functions(saved):
    branch = "b () => (double[3] r) { r = Erf(x) }"
    model = build(
        f"(double[3] x, bool c) => (y, z) {{ y = If<then_branch = {branch}, else_branch = {branch}>(c) z = acme.Wrap(x) }}"
    )
    model.functions.append(
        onnx.parser.parse_function('<domain: "acme", opset_import: ["": 13]> Wrap (a) => (b) { b = Atan(a) }')
    )
    messages = [
        finding.message for finding in doctor.check(saved(model), ["ort@1.16"], static=True).targets[0].findings
    ]
    assert sorted(messages) == ["no double kernel for `Atan`", "no double kernel for `Erf`"]


def test_another_release_uses_the_nearest_table_and_says_so(saved):
    [finding] = doctor.check(saved(classifier(opset=22)), ["ort@1.15"], static=True).targets[0].findings
    assert "release 1.16" in finding.note
