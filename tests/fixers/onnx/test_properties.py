"""Random shapes and attributes, against numpy and ONNX Runtime."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from doctor_fixers.engine.probe import evaluate
from doctor_fixers.onnx.build import rebuild
from doctor_fixers.onnx.graph import Decline
from doctor_fixers.onnx.load import load
from doctor_fixers.onnx.lowering import lowerings_for
from doctor_fixers.onnx.save import save
from fixtures.onnx_models import build, normal

seeded = settings(max_examples=40, derandomize=True, deadline=None, database=None)
shapes = st.lists(st.integers(1, 4), min_size=1, max_size=6)


def all_forms_match(session, run_ort, shape, text, opset=19, **weights):
    model, x = build(f"(float{shape} x) => (y) {{ {text} }}", opset, **weights), normal(*shape)
    [expected], graph = run_ort(model, x=x), load(model)[0]
    forms = [graph.outputs]
    for node in graph.nodes[-1:]:
        for lowering in lowerings_for(node):
            try:
                forms.append(lowering.apply(node))
            except Decline:
                continue
    known = evaluate(session, graph, {graph.inputs[0]: x}, [form[0] for form in forms])
    for form in forms:
        np.testing.assert_allclose(known.get(form[0], form[0].const), expected, atol=2e-5, rtol=1e-4, strict=True)
    assert rebuild(once := rebuild(graph)).nodes == once.nodes


@seeded
@given(shape=shapes, data=st.data())
def test_transposes(session, run_ort, shape, data):
    all_forms_match(session, run_ort, shape, f"y = Transpose<perm={data.draw(st.permutations(range(len(shape))))}>(x)")


@seeded
@given(
    shape=shapes,
    start=st.integers(-6, 6),
    end=st.integers(-6, 6),
    step=st.sampled_from([1, 2, 3, -1, -2]),
    data=st.data(),
)
def test_slices(session, run_ort, shape, start, end, step, data):
    axis = data.draw(st.integers(-len(shape), len(shape) - 1))
    all_forms_match(session, run_ort, shape, "y = Slice(x, s, e, a, t)", s=[start], e=[end], a=[axis], t=[step])


@seeded
@given(
    shape=shapes,
    op=st.sampled_from(["Sum", "Mean", "Max", "Min", "Prod", "L2", "LogSumExp"]),
    keep=st.integers(0, 1),
    data=st.data(),
)
def test_reductions(session, run_ort, shape, op, keep, data):
    axes = sorted(data.draw(st.sets(st.integers(0, len(shape) - 1), min_size=1)))
    all_forms_match(session, run_ort, shape, f"y = Reduce{op}<keepdims={keep}>(x, a)", a=axes)


@seeded
@given(shape=shapes, op=st.sampled_from(["Add", "Sub", "Mul", "Max", "Less"]), flipped=st.booleans(), data=st.data())
def test_broadcasts(session, run_ort, shape, op, flipped, data):
    other = [data.draw(st.sampled_from([1, size if size > 1 else 3])) for size in shape][
        data.draw(st.integers(0, len(shape))) :
    ]
    all_forms_match(session, run_ort, shape, f"y = {op}({'w, x' if flipped else 'x, w'})", w=normal(*other, seed=1))


@seeded
@given(op=st.sampled_from(["Conv", "ConvTranspose", "MaxPool", "AveragePool"]), count=st.integers(1, 2), data=st.data())
def test_windows(session, run_ort, op, count, data):
    def each(low, high, times=1):
        return data.draw(st.lists(st.integers(low, high), min_size=count * times, max_size=count * times))

    kernel = each(2, 3)
    attrs = f"kernel_shape={kernel}, strides={each(1, 2)}, pads={each(0, 1, 2)}"
    attrs += f", dilations={each(1, 2)}" if "Conv" in op else f", ceil_mode={each(0, 1)[0]}"
    text = f"y = {op}<{attrs}>({'x, w' if 'Conv' in op else 'x'})"
    all_forms_match(session, run_ort, [2, 2, *each(5, 8)], text, w=normal(2, 2, *kernel))


@seeded
@given(opset=st.integers(9, 22), axis=st.integers(0, 2))
def test_a_model_keeps_its_numbers_at_any_opset(run_ort, tmp_path_factory, opset, axis):
    text = f"(float[2,3,4] x) => (y) {{ a = Softmax<axis={axis}>(x) b = Clip<min=0.05>(a) c = ReduceSum<axes=[1]>(b) y = Squeeze<axes=[1]>(c) }}"
    model, path, x = build(text, 9), tmp_path_factory.mktemp("opset") / "model.onnx", normal(2, 3, 4)
    save(load(model)[0], path, opset)
    np.testing.assert_allclose(run_ort(path, x=x)[0], run_ort(model, x=x)[0], rtol=1e-5)


def test_an_epsilon_is_not_taken_for_zero():
    graph = load(build("(float[3] x) => (y) { s = Add(x, e) y = Div(x, s) }", e=np.float32(1e-9)))[0]
    assert [node.op for node in graph.nodes] == ["Add", "Div"]
