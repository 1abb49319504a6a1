"""Every lowering keeps the numbers: on ONNX's own operator tests, and on cases for what those leave out."""

from collections import Counter

import numpy as np
import pytest

from doctor.errors import RuntimeFailure
from doctor.proof.agreement import error_between
from doctor_fixers.engine.probe import evaluate
from doctor_fixers.onnx.graph import Decline
from doctor_fixers.onnx.load import load
from doctor_fixers.onnx.lowering import all_lowerings, lowerings_for
from fixtures import probes
from fixtures.onnx_models import build, normal

U8 = {"s": np.float32(0.05), "z": np.uint8(128)}
CODES = np.random.default_rng(0).integers(0, 255, 4096).astype(np.uint8)
TREE = """nodes_treeids=[0,0,0,0,0], nodes_nodeids=[0,1,2,3,4], nodes_featureids=[0,0,2,0,0],
    nodes_modes=["BRANCH_LEQ","LEAF","BRANCH_GT","LEAF","LEAF"], nodes_values=[0.1,0.0,-0.2,0.0,0.0],
    nodes_truenodeids=[1,0,3,0,0], nodes_falsenodeids=[2,0,4,0,0]"""
LOOP_BODY = "body = b (int64 i, bool c, float[3] a) => (bool d, float[3] o) { o = Add(a, x) m = ReduceMax<keepdims=0>(o) d = Less(m, top) }"
# The input, the node, and its constants.
CASES = [
    ("float[2,3]", "y = com.microsoft.BiasGelu(x, b)", {"b": normal(3)}),
    ("float[2,3]", "y = com.microsoft.QuickGelu(x)", {}),
    (
        "float[1,2,5,5]",
        'y = com.microsoft.FusedConv<activation="LeakyRelu", activation_params=[0.2]>(x, w)',
        {"w": normal(3, 2, 3, 3)},
    ),
    (
        "float[1,4,8]",
        "y = com.microsoft.SkipLayerNormalization(x, k, g, b)",
        {"k": normal(1, 4, 8), "g": normal(8), "b": normal(8, seed=1)},
    ),
    (
        "float[1,4,8]",
        "y = com.microsoft.Attention<num_heads=2>(x, w, b, m)",
        {"w": normal(8, 24), "b": normal(24), "m": np.int32([[1, 1, 1, 0]])},
    ),
    (
        "float[3,32]",
        "y = com.microsoft.MatMulNBits<K=32, N=4, bits=4, block_size=16>(x, w, s)",
        {"w": CODES[:64].reshape(4, 2, 8), "s": normal(8)},
    ),
    ("float[3,4]", "y = com.microsoft.DynamicQuantizeMatMul(x, w, s, z)", {"w": CODES[:8].reshape(4, 2), **U8}),
    (
        "uint8[2,3]",
        "y = com.microsoft.QLinearAdd(x, s, z, w, s, z, t, z)",
        {"w": CODES[:3], "t": np.float32(0.13), **U8},
    ),
    ("uint8[2,3]", "y = com.microsoft.QLinearSigmoid(x, s, z, s, z)", U8),
    ("uint8[2,3]", "y = com.microsoft.QLinearConcat<axis=0>(t, z, x, s, z, x, t, z)", {"t": np.float32(0.13), **U8}),
    ("uint8[1,2,4,4]", "y = ConvInteger(x, w)", {"w": CODES[:16].view(np.int8).reshape(2, 2, 2, 2)}),
    ("float[1,3,4,4]", "y = ImageScaler<scale=2.0, bias=[1.0,2.0,3.0]>(x)", {}),
    ("float[2,3]", "y = Affine<alpha=2.0, beta=0.5>(x)", {}),
    ("float[1,1,5,6]", "y = Crop<border=[1,2,1,0]>(x)", {}),
    ("float[4,3]", "y = ai.onnx.ml.Scaler<offset=[1.0,2.0,3.0], scale=[2.0,1.0,0.5]>(x)", {}),
    ("float[4,3]", 'y = ai.onnx.ml.Normalizer<norm="L2">(x)', {}),
    ("float[4,3]", "y = ai.onnx.ml.Binarizer<threshold=0.1>(x)", {}),
    ("float[4,3]", "y = ai.onnx.ml.Imputer<imputed_value_floats=[7.0], replaced_value_float=0.0>(x)", {}),
    ("float[4,3]", "y = ai.onnx.ml.ArrayFeatureExtractor(x, i)", {"i": [2, 0]}),
    ("float[4,2]", "y = ai.onnx.ml.LinearRegressor<coefficients=[1.0,2.0], intercepts=[0.5]>(x)", {}),
    (
        "float[40,3]",
        f"y = ai.onnx.ml.TreeEnsembleRegressor<{TREE}, n_targets=1, target_treeids=[0,0,0], target_nodeids=[1,3,4], target_ids=[0,0,0], target_weights=[1.0,2.0,4.0]>(x)",
        {},
    ),
    (
        "float[40,3]",
        f"y, p = ai.onnx.ml.TreeEnsembleClassifier<{TREE}, classlabels_int64s=[5,9], class_treeids=[0,0,0], class_nodeids=[1,3,4], class_ids=[0,0,0], class_weights=[0.1,0.8,0.4]>(x)",
        {},
    ),
    ("float[3]", f"y = Loop<{LOOP_BODY}>(n, go, x)", {"n": 6, "go": True, "top": np.float32(1)}),
    (
        "bool[1]",
        "y = If<then_branch = t () => (float[3] a) { a = Neg(w) }, else_branch = e () => (float[3] b) { b = Abs(w) }>(x)",
        {"w": normal(3)},
    ),
    ("float[2,3,4]", "y = CumSum<reverse=1, exclusive=1>(x, a)", {"a": 1}),
    ("float[2,3]", "y = IsInf(x)", {}),
    ("bool[2,3]", "y = Where(x, a, b)", {"a": np.float32([1, np.inf, 2]), "b": np.float32(-np.inf)}),
    ("float[2,3,4]", 'y = Einsum<equation="...ij,kj->...ki">(x, w)', {"w": normal(5, 4)}),
    ("float[3,3,2]", 'y = Einsum<equation="iik,kl,lm">(x, w, v)', {"w": normal(2, 4), "v": normal(4, 5)}),
    ("float[5000,2]", "y = Gather(x, i)", {"i": np.arange(0, 5000, 7) ** 2 % 5000}),
    ("float[1,40]", "y, i = TopK(x, k)", {"k": [12]}),
    ("float[1,40]", "y, i = TopK<largest=0>(x, k)", {"k": [3]}),
    ("float[2,3]", "y = Concat<axis=0>(x, x, x, x, x, x, x, x, x, x)", {}),
    ("float[2,3]", "y = Mul(x, x)", {}),
    ("float[2,3]", "y = Mul(x, w)", {"w": np.full((2, 3), 3, np.float32)}),
    ("float[2,3]", "y = Div(x, w)", {"w": np.float32(4)}),
    ("float[2,3]", "y = Cast<to=7>(x)", {}),
    ("int32[2,3]", "y = Relu(x)", {}),
    ("double[2,3]", "y = Tanh(x)", {}),
    ("float16[2,3]", "y = Sqrt(x)", {}),
    ("float[2,1,3,2,2,3]", "y = Transpose<perm=[5,0,3,2,1,4]>(x)", {}),
    ("float[1,4,6,6]", "y = Conv<group=2>(x, w)", {"w": normal(6, 2, 3, 3)}),
    ("float[1,2,3,3]", "y = ConvTranspose<strides=[2,2], output_shape=[8,8]>(x, w)", {"w": normal(2, 3, 3, 3)}),
    ("float[2,6]", "y = Pad(x, p)", {"p": [0, -1, 1, 2]}),
    ("float[1,2,3,3]", "y = Resize(x, , , s)", {"s": [1, 2, 6, 9]}),
    ("float[1,64,1]", "y = STFT(x, step, w)", {"step": 8, "w": np.hanning(16).astype(np.float32)}),
]
# Checked where the runtime or the framework that has them is: in test_repairs.py, test_sources.py,
# test_frozen_graphs.py and test_detectors.py.
ELSEWHERE = {
    "top-k-in-detection-layer",
    "suppress-and-sort",
    "suppress-in-detection-layers",
    "lstm-in-float",
    "drop-zip-map",
    "fold-constants",
} | {entry.id for entry in all_lowerings() if ".tensorflow_" in entry.rewrite.__module__}


def own_probes():
    for edge, node, weights in CASES:
        graph = load(
            build(
                f"({edge} x) => (y) {{ {node} }}",
                9 if "= Image" in node or "= Affine" in node or "= Crop" in node else 17,
                **weights,
            )
        )[0]
        [x] = graph.inputs
        array = (
            normal(*x.dims) * 2
            if x.is_float
            else CODES[: x.size].reshape(x.dims).astype(int) - 100 * (x.dtype.kind == "i")
        )
        yield graph, {x: (np.abs(array) if x.dtype == np.float16 else array).astype(x.dtype)}


def values(session, graph, feeds):
    """Only typed values are fetched, and ONNX infers no type for an operator that it does not define."""
    for value in graph.outputs:
        if value.dtype is None:
            value.dtype = np.dtype(np.uint8 if "QLinear" in value.node.op else np.float32)
    known = evaluate(session, graph, feeds, graph.outputs)
    return [known.get(value, value.const) for value in graph.outputs]


def withdrawn_values(node, x):
    formulas = {
        "ImageScaler": lambda: x * 2 + np.float32([1, 2, 3])[:, None, None],
        "Affine": lambda: x * 2 + 0.5,
        "Crop": lambda: x[:, :, 2:, 1:-1],
    }
    return [formulas[node.op]()] if node.op in formulas else None


def test_every_lowering_keeps_the_numbers(session):
    checked, wrong = Counter(), []
    for graph, feeds in (*own_probes(), *probes.onnx_tests(), *list(probes.grid())[::9]):
        if (
            len(graph.nodes) != 1
            or "Sequence" in graph.nodes[0].op.replace("ReverseSequence", "")
            or graph.nodes[0].op == "Optional"
        ):
            continue
        [node] = graph.nodes
        # Here ONNX Runtime departs from ONNX's definition: in the window's constants, and in how it shows a mask.
        if node.op == "HammingWindow" or node.attrs.get("qk_matmul_output_mode") == 2:
            continue
        try:
            expected = withdrawn_values(node, *list(feeds.values())[:1]) or values(session, graph, feeds)
        except RuntimeFailure:
            continue
        if node.op.startswith(("Random", "Bernoulli")) or not all(
            np.isfinite(array).all() for array in feeds.values() if array.dtype.kind == "f"
        ):
            continue
        if node.op == "MeanVarianceNormalization" and np.isnan(expected[0]).all():
            continue  # On a constant input ONNX Runtime lacks the definition's epsilon.
        for lowering in lowerings_for(node):
            try:
                results = dict(zip(node.outputs, lowering.apply(node), strict=True))
                got = values(session, graph.giving([results.get(value, value) for value in graph.outputs]), feeds)
            except (Decline, RuntimeFailure):
                continue
            checked[lowering.id] += 1
            if lowering.id in ("where-by-products", "where-by-clamps") and np.isinf(expected[0]).any():
                continue  # They stand the largest finite number in for infinity.
            for a, b in zip(got, expected, strict=True):
                if a.shape != b.shape or error_between(a, b) > (
                    5e-3 if b.dtype in (np.float16, np.uint8, np.int8) else 1e-4
                ):
                    wrong.append(f"{lowering.id}: {node} {node.attrs}: {a.shape} {error_between(a, b):.2g}")
    assert not wrong, "\n".join(wrong)
    assert {lowering.id for lowering in all_lowerings()} - set(checked) == ELSEWHERE


@pytest.mark.parametrize(
    ("op", "formula"),
    [
        ("Softplus", lambda x: np.logaddexp(0, x)),
        ("Elu", lambda x: np.where(x > 0, x, np.expm1(np.minimum(x, 0)))),
        ("Atan", np.arctan),
    ],
)
def test_tails_stay_right(session, op, formula):
    graph = load(build(f"(float[1,7] x) => (y) {{ y = {op}(x) }}"))[0]
    x = np.float32([[-200, -20, -1, 0, 1, 20, 200]])
    lowering = next(entry for entry in lowerings_for(graph.nodes[0]) if op in entry.ops and len(entry.ops) < 5)
    [got] = values(session, graph.giving(lowering.apply(graph.nodes[0])), {graph.inputs[0]: x})
    np.testing.assert_allclose(got, formula(x), rtol=1e-5, atol=1e-6)
