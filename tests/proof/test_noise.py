"""A quantised source needs no --tolerance, and its noise hides no wrong layer."""

from dataclasses import replace

import numpy as np
import pytest

import doctor
from doctor_fixers.onnx import lowering as lowerings
from doctor_fixers.onnx.lowerings import quantised
from fixtures.onnx_models import build, normal

DEPTH = 6


def deep_int8(shift=0.0):
    """Each layer is rounded to eight bits. `shift` is added in the third."""
    lines, weights = ["q0 = QuantizeLinear(x, step, zero) d0 = DequantizeLinear(q0, step, zero)"], {}
    for n in range(1, DEPTH + 1):
        lines.append(f"m{n} = MatMul(d{n - 1}, w{n}) a{n} = Add(m{n}, b{n}) t{n} = Erf(a{n})")
        lines.append(f"q{n} = QuantizeLinear(t{n}, step, zero) d{n} = DequantizeLinear(q{n}, step, zero)")
        weights[f"w{n}"] = normal(64, 64, seed=n) / 2
        weights[f"b{n}"] = normal(64, seed=n) / 9 + np.float32(shift * (n == 3) * (np.arange(64) == 5))
    text = f"(float[64,64] x) => (d{DEPTH}) {{ {' '.join(lines)} }}"
    return build(text, step=np.float32(1 / 100), zero=np.int8(0), **weights)


@pytest.mark.parametrize("target", ["opencv@4.6", "litert", "ort@1.16"])
def test_a_sound_model_needs_no_tolerance(target, saved, tmp_path):
    [result] = doctor.fix(saved(deep_int8()), [target], out_dir=tmp_path / "out").targets
    checked = result.manifest["verification"]
    assert result.ok and checked["tolerance_is_measured"] and checked["tolerance"] > 0.01


def test_a_wrong_layer_below_the_noise_is_refused(saved, fixed, monkeypatch):
    """The fault is planted in our own lowering: the third layer's result comes out three steps high in one place."""

    def planted(node):
        is_third = node.origin == "q3_node"
        wrong = replace(node, inputs=(node[0] + np.float32(0.03 * is_third * (np.arange(64) == 5)), *node.inputs[1:]))
        return quantised.quantize(wrong)

    changed = [replace(each, rewrite=planted) if each.id == "quantize" else each for each in lowerings.all_lowerings()]
    monkeypatch.setattr(lowerings, "all_lowerings", lambda: changed)
    tried = " ".join(fixed(saved(deep_int8()), "opencv@4.6", "failed").manifest["tried"])
    assert "`q3_node` is more than a step off" in tried


def test_compare_finds_a_wrong_layer_below_the_noise(saved):
    assert doctor.compare(saved(deep_int8()), saved(deep_int8())).ok
    result = doctor.compare(saved(deep_int8()), saved(deep_int8(shift=0.05)))
    assert max(result.errors.values()) < result.tolerance
    assert not result.ok and result.divergence.node == "q3_node"
