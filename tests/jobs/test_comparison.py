import json

import numpy as np

import doctor
from fixtures import graphs
from fixtures.onnx_models import build, classifier, normal


def test_the_faulty_node_is_named_across_renaming(saved):
    first = classifier("m = LeakyRelu<alpha=0.1>(a) b = Exp(m)")
    second = classifier("renamed = LeakyRelu<alpha=0.2>(a) b = Exp(renamed)")
    result = doctor.compare(saved(first), saved(second))
    assert not result.ok and (result.divergence.node, result.counterpart.node) == ("renamed_node", "m_node")
    assert result.layers["a"] == 0 and result.layers["renamed"] > 0.01


def test_across_formats_and_layouts(tmp_path, fixed):
    source = graphs.save(graphs.graph_def(graphs.plain), tmp_path)
    same = doctor.compare(source, fixed(source, "opencv").model)
    assert same.ok and all(latency.median_ms > 0 for latency in same.latencies)
    leaky = graphs.graph_def(graphs.plain)
    next(node for node in leaky.node if node.op == "MaxPool").op = "AvgPool"
    for node in leaky.node:
        node.attr.pop("explicit_paddings", None)
    result = doctor.compare(source, fixed(leaky, "litert").model)
    assert (result.divergence.op, result.counterpart.op) == ("AVERAGE_POOL_2D", "MaxPool")


def test_one_model_in_two_runtimes(saved, cli):
    path = saved(build("(float[1,20] x) => (y) { a = Mul(x, k) i = Cast<to=6>(a) y = Cast<to=1>(i) }", k=np.float32(9)))
    assert cli("compare", path, "-t", "ort@1.16", "-t", "ort").returncode == 0
    done = cli("compare", path, "-t", "opencv@4.6", "--json")
    assert done.returncode == 1 and json.loads(done.stdout)["divergence"]["node"] == "i_node"


def test_nan_is_traced_to_its_origin_and_never_agrees(saved):
    model = classifier("l = Log(a) b = Neg(l)")
    result = doctor.compare(saved(model), saved(model))
    assert not result.ok and {place.node for place in result.not_finite} == {"l_node"}


def test_outputs_pair_up_by_value_not_position(saved):
    first = build("(float[1,9] x) => (a, b) { a = Sin(x) b = Cos(x) }")
    second = build("(float[1,9] input) => (p, q) { p = Cos(input) q = Sin(input) }")
    result = doctor.compare(saved(first), saved(second), data={"": normal(1, 9)})
    assert result.ok and result.pairs == {"a": "q", "b": "p"}
