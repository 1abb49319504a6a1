import numpy as np
import pytest

from fixtures.onnx_models import build, normal

RECURRENT = build(
    """(float[N,6,4] x) => (y) {
        t = Transpose<perm=[1,0,2]>(x) all, last = GRU<hidden_size=8>(t, w, r) s = Squeeze(last, first) y = Softsign(s)
    }""",
    w=normal(1, 24, 4),
    r=normal(1, 24, 8),
    first=[0],
)
COMPUTED = build(
    """(float[N,2,4] x) => (y) {
        s = Shape(x) n = Slice(s, zero, one) to = Concat<axis=0>(n, rest) f = Reshape(x, to)
        m = ReduceMax<axes=[1], keepdims=0>(f) c = Unsqueeze(m, one) y = Sub(f, c)
    }""",
    zero=[0],
    one=[1],
    rest=[-1],
)


@pytest.mark.parametrize(
    ("model", "target"), [(RECURRENT, "litert"), (RECURRENT, "opencv@4.14"), (COMPUTED, "opencv@4.14")]
)
def test_the_batch_stays_free_where_lowerings_need_fixed_shapes(model, target, saved, fixed, run_script, run_ort):
    result = fixed(saved(model), target)
    [port] = result.manifest["inputs"]
    assert port["source_shape"][0] is None
    x = normal(9, *port["source_shape"][1:])
    np.testing.assert_allclose(run_script(result, x)[0], run_ort(model, x=x)[0], atol=1e-5)


def test_a_model_that_counts_its_rows_is_not_called_free(saved, fixed):
    text = "(float[N,4] x) => (y) { s = Shape(x) n = Gather(s, zero) f = Cast<to=1>(n) y = Mul(x, f) }"
    assert fixed(saved(build(text, zero=0)), "opencv@4.6").manifest["inputs"][0]["source_shape"] == [1, 4]
