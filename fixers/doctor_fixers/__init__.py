"""The built-in repairs. Only their names are registered here, so that `check --static` loads none of them."""

from doctor.registry import add_hook, add_leeway

add_leeway("doctor_fixers.engine.rankings:RankedRows")
add_hook("has-lowering", "doctor_fixers.onnx.lowering:has_lowering")
add_hook("quantize", "doctor_fixers.quantize.job:quantize")
