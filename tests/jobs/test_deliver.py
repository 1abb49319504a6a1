import numpy as np
import onnx

import doctor
from fixtures.onnx_models import build, classifier, normal


def test_a_target_that_needs_no_repair_is_written_first(saved, tmp_path):
    seen = []
    result = doctor.fix(
        saved(classifier()),
        ["litert", "ort"],
        out_dir=tmp_path / "out",
        on_result=lambda done: seen.append((done.target, sorted(path.name for path in (tmp_path / "out").iterdir()))),
    )
    assert seen == [("ort", ["ort"]), ("litert", ["litert", "ort"])]
    assert [target.target for target in result.targets] == ["litert", "ort"]


def test_a_folder_of_onnx_files_stands_for_each(cli, tmp_path):
    (tmp_path / "export").mkdir()
    for name in ("encoder", "decoder"):
        onnx.save(classifier(), tmp_path / "export" / f"{name}.onnx")
    assert cli("fix", "export", "-t", "litert").returncode == 0
    assert sorted(path.parts[-3] for path in tmp_path.glob("export-fixed/*/litert/model.tflite")) == [
        "decoder",
        "encoder",
    ]


def test_a_much_larger_file_is_something_given_up(saved, fixed):
    codes = np.random.default_rng(0).integers(0, 256, (1024, 4, 64), np.uint8)
    text = "(float[1,512] x) => (float[1,1024] y) { y = com.microsoft.MatMulNBits<K=512, N=1024, bits=4, block_size=128>(x, w, s) }"
    manifest = fixed(saved(build(text, w=codes, s=normal(4096))), "litert").manifest
    assert manifest["cost"]["size"] > 7 * manifest["cost"]["source_size"] and manifest["cost"]["source_latency_ms"] > 0
    assert any("times as large" in limit for limit in manifest["limits"])


def test_a_decoder_is_verified_over_steps_of_generation(saved, fixed):
    text = """(int64[B,S] input_ids, float[B,P,4] past_key) => (float[B,S,9] logits, float[B,T,4] present_key) {
        e = Gather(table, input_ids) present_key = Concat<axis=1>(past_key, e)
        seen = ReduceMean<axes=[1]>(present_key) h = Add(e, seen) logits = MatMul(h, w)
    }"""
    result = fixed(saved(build(text, table=normal(9, 4), w=normal(4, 9))), "litert")
    assert result.manifest["verification"]["generated_steps"] >= 3
    assert result.manifest["inputs"][1]["source_shape"] == [None, None, 4]
