"""What `convert` asks of the result, beyond running correctly."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Goal:
    """`custom_ops` maps a TensorFlow operator to the ONNX domain that it is kept in."""

    format: str | None = None
    opset: int | None = None
    inputs_as_nchw: Sequence[str] = ()
    outputs_as_nchw: Sequence[str] = ()
    custom_ops: Mapping[str, str] = field(default_factory=dict)
    select_tf_ops: bool = False
    allow_custom_ops: bool = False

    @property
    def reshapes_model(self) -> bool:
        """Whether the untouched model cannot be the answer, even if it runs."""
        return bool(self.opset or self.inputs_as_nchw or self.outputs_as_nchw)
