import numpy as np

import doctor
from fixtures import graphs
from fixtures.tensorflow_operators import EDGES, GAPS, OPERATORS, graph_of


def test_each_operator_is_right_on_edge_values(tmp_path, run_ort):
    builders = {name: builder for name, builder in OPERATORS.items() if name not in GAPS}
    graph, outputs = graph_of(builders), [f"out/{name}:0" for name in builders]
    feeds = {f"{name}:0": values for name, values in EDGES.items()}
    # Some outputs are constant on ordinary values, so the verdict is no evidence here.
    [result] = doctor.convert(graph, "onnx", tmp_path / "model.onnx", outputs=outputs).targets
    pairs = zip(run_ort(result.model, **feeds), graphs.run(graph, feeds, outputs), strict=True)
    for name, (got, want) in zip(builders, pairs, strict=True):
        assert got.dtype == want.dtype, name
        np.testing.assert_allclose(got, want, rtol=1e-4, atol=2e-5, err_msg=name)
