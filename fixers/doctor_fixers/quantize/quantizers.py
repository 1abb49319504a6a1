"""The forms that each runtime may take, and the quantiser that writes them."""

import logging
from abc import ABC, abstractmethod
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from doctor.formats.tflite import parse, text
from doctor.jobs.quantization import Recipe
from doctor.ports import Arrays
from doctor.proof.candidate import Candidate
from doctor.runtimes.environments import environment
from doctor.runtimes.session import Session, Worker
from doctor_fixers.backends.tflite.flatbuffer import save_model, sign
from doctor_fixers.quantize.edges import Ranges, integer_onnx_edges, integer_tflite_edges

Form = dict[str, Any]
_LITERT_QUANTIZER = "ai-edge-quantizer==0.10.*"


@dataclass(frozen=True)
class Plan:
    """The nodes to `keep` computing in float, those of them whose weights are `stored_small`, and the ranges."""

    keep: list[str]
    stored_small: list[str]
    ranges: Ranges


class Quantizer(ABC):
    """`model` is the float model as the quantiser reads it, and `floating` runs it."""

    worker: Worker
    forms: list[Form]

    def __init__(self, floating: Candidate, recipe: Recipe, session: Session) -> None:
        self.recipe, self.session = recipe, session
        self.floating = replace(floating, folder=session.folder())
        self.model = self.floating.folder / floating.model

    def write(self, form: Form, plan: Plan, feed: Arrays) -> Candidate:
        """The makers' quantisers need a `feed` to learn the tensors from."""
        candidate = replace(self.floating, folder=self.session.folder())
        path, recipe = candidate.folder / candidate.model, self.recipe
        self.worker.call(
            "quantize",
            model=str(self.model),
            path=str(path),
            mode=recipe.mode,
            form=form,
            per_channel=recipe.per_channel,
            feed=feed if recipe.is_calibrated else {},
            **asdict(plan),
        )
        return self.finish(candidate, path, plan.ranges)

    @abstractmethod
    def finish(self, candidate: Candidate, path: Path, ranges: Ranges) -> Candidate: ...


class OnnxQuantizer(Quantizer):
    def __init__(self, floating: Candidate, recipe: Recipe, session: Session) -> None:
        super().__init__(floating, recipe, session)
        self.worker = session.tool("ort_quantizer")
        self.worker.call("prepare", model=str(floating.folder / floating.model), path=str(self.model))
        # On x86 without VNNI, signed weights of all 8 bits saturate, and unsigned ones are slow.
        kind = "int8" if recipe.io_type == "float" else recipe.io_type
        weights: list[Form] = [{"weights": "int8"}, {"weights": "int8", "seven_bits": True}]
        forms: dict[str, list[Form]] = {
            "float16": [{}],
            "dynamic": [*weights, {"weights": "uint8"}],
            "int8": [
                *({"format": "QDQ", "activations": kind, **form} for form in weights),
                {"format": "QOperator", "activations": kind, "weights": kind},
            ],
            "int16x8": [{"format": "QDQ", "activations": "int16", "weights": "int8"}],
        }
        self.forms = forms[recipe.mode]

    def finish(self, candidate: Candidate, path: Path, ranges: Ranges) -> Candidate:
        dtype = self.recipe.io_type
        return candidate if dtype == "float" else integer_onnx_edges(candidate, path, dtype, ranges)


class TFLiteQuantizer(Quantizer):
    def __init__(self, floating: Candidate, recipe: Recipe, session: Session) -> None:
        super().__init__(floating, recipe, session)
        python = environment("litert-quantizer", [_LITERT_QUANTIZER, "numpy<2.6"], logging.getLogger("doctor").warning)
        self.worker = session.tool("litert_quantizer", python)
        model = parse(floating.folder / floating.model)
        if not model.signatureDefs:
            graph = model.subgraphs[0]
            sign(
                model, *([text(graph.tensors[index].name) for index in side] for side in (graph.inputs, graph.outputs))
            )
        save_model(model, self.model)
        key = model.signatureDefs[0].signatureKey
        # Older interpreters load the dynamic form and give wrong numbers; weight-only is right there.
        self.forms = (
            [{}, {"weight_only": True}]
            if recipe.mode == "dynamic"
            else [{"signature": key if isinstance(key, str) else text(key)}]
        )

    def finish(self, candidate: Candidate, path: Path, ranges: Ranges) -> Candidate:
        if self.recipe.sparse:
            self.session.worker("tensorflow").call("sparsify", path=str(path))
        return (
            candidate
            if self.recipe.io_type == "float"
            else integer_tflite_edges(candidate, path, self.recipe.io_type, ranges)
        )
