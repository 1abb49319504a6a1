"""What `convert` asks of the result, beyond running correctly."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from doctor import registry
from doctor.errors import UsageError
from doctor.runtimes.litert import FLEX_TARGET
from doctor.targets import Target, parse_targets, target_of


@dataclass(frozen=True)
class Goal:
    """`custom_ops` maps a TensorFlow operator to the ONNX domain that it is kept in.

    ONNX weights go to `data_file` when they are too large for one file, or always if the result is to be `zipped`.
    """

    format: str | None = None
    opset: int | None = None
    inputs_as_nchw: Sequence[str] = ()
    outputs_as_nchw: Sequence[str] = ()
    custom_ops: Mapping[str, str] = field(default_factory=dict)
    select_tf_ops: bool = False
    allow_custom_ops: bool = False
    data_file: str = "model.onnx.data"
    zipped: bool = False
    # Whether a higher opset than `opset` will do.
    is_least_opset: bool = False
    # For a quantiser, which takes only plain float weights, and whose layouts are those of `fix`.
    is_for_quantizer: bool = False

    @property
    def reshapes_model(self) -> bool:
        """Whether the untouched model cannot be the answer, even if it runs."""
        return bool(self.opset or self.inputs_as_nchw or self.outputs_as_nchw or self.zipped)

    def excuses(self, refusal: str) -> bool:
        """Whether the runtime lacks only an operator that the user asked to keep, and will supply."""
        kept = (f"{domain}:{name}(-1) is not a registered" for name, domain in self.custom_ops.items())
        return any(sign in refusal for sign in kept) or (self.allow_custom_ops and "unresolved custom op" in refusal)

    def verified_in(self, label: str | None, python: Path | str | None) -> Target:
        """The target to convert for. Refuses options that do not go together."""
        own = {"onnx": "ort", "tflite": FLEX_TARGET if self.select_tf_ops else "litert", "graphdef": None}
        if self.format not in own:
            raise UsageError(f"--to is onnx, tflite or pb, not `{self.format}`")
        if self.format != "onnx" and (self.opset or self.inputs_as_nchw or self.outputs_as_nchw or self.custom_ops):
            raise UsageError("--opset, --inputs-as-nchw, --outputs-as-nchw and --custom-ops go with --to onnx")
        if self.format != "tflite" and (self.select_tf_ops or self.allow_custom_ops):
            raise UsageError("--select-tf-ops and --allow-custom-ops go with --to tflite")
        if self.opset is not None:
            from onnx.defs import onnx_opset_version

            if not 7 <= self.opset <= onnx_opset_version():
                raise UsageError(f"--opset must be from 7 to {onnx_opset_version()}")
        name = label or own[self.format]
        targets = parse_targets(name, python) if name else [target_of(registry.runtimes()["tensorflow"])]
        if len(targets) > 1:
            raise UsageError("convert writes one file, so it takes one target; `fix` takes several")
        # Frozen graphs are written by the TensorFlow source itself, for whatever reads them.
        if self.format not in targets[0].formats or self.format not in (targets[0].home.written_format, "graphdef"):
            raise UsageError(f"that format cannot be written for {targets[0].title}; `fix` chooses one that can")
        return targets[0]
