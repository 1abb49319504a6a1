"""The real TFLite Micro, built for this machine."""

import re
import subprocess

import numpy as np
import pytest

import doctor
from doctor.formats.tflite import OPERATOR_NAMES
from doctor.runtimes.micro.operators import RESOLVER_METHODS
from doctor_rules.tables import read_table
from fixtures.onnx_models import build, classifier, normal

REFUSED = {
    "a power": build("(float[2,6] x) => (y) { a = Abs(x) y = Pow(a, p) }", p=np.float32(3)),
    "a long concatenation": build(f"(float[2,6] x) => (y) {{ y = Concat<axis=1>({', '.join('x' * 12)}) }}"),
    "a class as int64": build("(float[2,6] x) => (y) { y = ArgMax<axis=1>(x) }"),
    "a sign": build("(float[2,6] x) => (y) { y = Sign(x) }"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_micro_refuses_comes_to_run(name, saved, fixed, run_script, run_ort, tmp_path):
    model, x = REFUSED[name], normal(2, 6)
    plain = doctor.convert(saved(model), "tflite", tmp_path / "plain.tflite").targets[0].model
    assert doctor.check(plain, ["micro"]).targets[0].verdict == "broken"
    np.testing.assert_allclose(run_script(fixed(plain, "micro"), x)[0], run_ort(model, x=x)[0], atol=1e-5)


def test_the_arena_is_enough_and_hardly_more(saved, fixed, run_script):
    result = fixed(saved(classifier()), "micro")
    arena, script = result.manifest["arena_bytes"], result.folder / "run.py"
    assert arena >= sum(tensor["bytes"] for tensor in result.manifest["micro"]["peak_tensors"]) > 0
    run_script(result, normal(1, 3, 8, 10))
    script.write_text(script.read_text().replace(f"arena_size={arena}", f"arena_size={arena * 3 // 4}"))
    with pytest.raises(subprocess.CalledProcessError):
        run_script(result, normal(1, 3, 8, 10))


def test_a_limit_on_the_arena(saved, fixed, cli):
    result = fixed(path := saved(classifier()), "micro")
    arena = result.manifest["arena_bytes"]
    assert cli("check", result.model, "-t", "micro", "--max-arena", arena).returncode == 0
    assert cli("check", result.model, "-t", "micro", "--max-arena", arena - 1).returncode == 1
    done = cli("fix", path, "-t", "micro", "--max-arena", 100)
    assert done.returncode == 1 and f"an arena of {arena:,} bytes" in done.stdout


def test_the_c_array_is_the_file_and_the_resolver_has_its_operators(saved, fixed, tmp_path):
    result = fixed(saved(classifier()), "micro")
    (main := tmp_path / "main.cpp").write_text(
        "#include <cstdio>\nextern const unsigned char model_data[]; extern const unsigned int model_data_size;\n"
        "int main() { fwrite(model_data, 1, model_data_size, stdout); }"
    )
    subprocess.run(["g++", main, result.folder / "model_data.cpp", "-o", tmp_path / "dump"], check=True)
    assert subprocess.check_output(tmp_path / "dump") == result.model.read_bytes()
    added = re.findall(r"resolver\.(\w+)\(\)", (result.folder / "run.cpp").read_text())
    assert sorted(added) == sorted(RESOLVER_METHODS[name] for name in doctor.inspect(result.model).operators)


def test_int8_makes_the_arena_smaller(saved, fixed, tmp_path):
    path = saved(
        build(
            "(float[1,3,32,32] x) => (y) { f = Conv(x, w) r = Relu(f) y = Conv(r, k) }",
            w=normal(32, 3, 3, 3),
            k=normal(2, 32, 30, 30),
        )
    )
    [small] = doctor.quantize(
        path, "int8", ["micro"], out_dir=tmp_path / "q", data={"x": normal(30, 3, 32, 32)}
    ).targets
    assert small.manifest["arena_bytes"] < fixed(path, "micro").manifest["arena_bytes"] / 2


def test_the_resolvers_methods_are_those_of_the_probed_kernels():
    builtins = {name for name in OPERATOR_NAMES.values() if not name.startswith(("STABLEHLO", "CUSTOM", "PLACEHOLDER"))}
    assert builtins - set(read_table("micro@2026.10.23")["refused"].split()) == builtins & set(RESOLVER_METHODS)
