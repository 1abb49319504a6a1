"""An operator's name means nothing without its domain: OpenVINO's Swish is not ONNX's."""

from doctor_fixers.onnx.graph import schema_of

Domains = tuple[str, ...]

STANDARD: Domains = ("",)
MICROSOFT: Domains = ("com.microsoft",)
CLASSICAL: Domains = ("ai.onnx.ml",)
OPENVINO: Domains = ("org.openvinotoolkit",)
TENSORRT: Domains = ("", "TRT", "trt.plugins")
MMCV: Domains = ("mmcv", "mmdeploy")
ATEN: Domains = ("", "org.pytorch.aten")
OURS: Domains = ("doctor",)
# tf2onnx leaves what it cannot map in the standard domain, and what it is told to keep in its own domain or in that of
# ONNX Runtime Extensions. "tensorflow" is the one that our own conversion uses.
TENSORFLOW: Domains = ("", "tensorflow", "ai.onnx.converters.tensorflow", "ai.onnx.contrib")
ANY_DOMAIN = "*"


def qualified(name: str, domains: Domains | None) -> list[str]:
    """The `Node.op` values that a lowering means by this name."""
    if ":" in name:
        return [name]
    if domains is None:
        return [name] if schema_of(name) else [f"{ANY_DOMAIN}:{name}"]
    if domains == TENSORFLOW and schema_of(name):
        # In the standard domain such a name is ONNX's operator, which may differ.
        domains = domains[1:]
    return [f"{domain}:{name}" if domain else name for domain in domains]
