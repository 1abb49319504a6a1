import onnx

import doctor
from fixtures.onnx_models import build


def test_a_rewritten_file_says_what_the_source_said(saved, tmp_path):
    model = build("(float[batch,3] x) => (float[rows,3] y) { y = Softplus(x) }")
    model.doc_string, model.domain, model.model_version = "Scores fruit", "com.example", 7
    model.graph.name, model.graph.doc_string, model.graph.output[0].doc_string = "fruit", "The graph", "The scores"
    onnx.helper.set_model_props(model, {"names": "apple, pear, fig"})
    doctor.convert(saved(model), "onnx", tmp_path / "out.onnx", opset=13)
    written = onnx.load(tmp_path / "out.onnx")
    assert written.producer_name == "model-doctor"
    assert (written.doc_string, written.domain, written.model_version) == ("Scores fruit", "com.example", 7)
    assert (written.graph.name, written.graph.doc_string) == ("fruit", "The graph")
    assert written.metadata_props == model.metadata_props
    assert (written.graph.input, written.graph.output) == (model.graph.input, model.graph.output)
