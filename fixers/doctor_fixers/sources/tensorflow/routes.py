"""The routes from a frozen graph to a target, the smallest change first."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from doctor.errors import RuntimeFailure
from doctor.ports import Arrays, Binding, Port
from doctor.proof.candidate import Candidate, Step
from doctor.proof.subject import Subject
from doctor.proof.trial import Attempts, Culprit, Trial
from doctor.runtimes.session import Session
from doctor_fixers.engine import route
from doctor_fixers.engine.backend import backend_class
from doctor_fixers.sources.tensorflow import opencv_route
from doctor_fixers.sources.tensorflow.convert.to_onnx import OnnxDrafts
from doctor_fixers.sources.tensorflow.convert.to_tflite import convert_to_tflite
from doctor_fixers.sources.tensorflow.detection.crops import keep_crops_inside
from doctor_fixers.sources.tensorflow.detection.route import DetectorRoute
from doctor_fixers.sources.tensorflow.frozen.eight_bit import compute_in_float
from doctor_fixers.sources.tensorflow.frozen.lookups import index_directly
from doctor_fixers.sources.tensorflow.frozen.open_lengths import accumulate_in_loop, open_empty_branches
from doctor_fixers.sources.tensorflow.frozen.prepare import Frozen
from doctor_fixers.sources.tensorflow.frozen.sign_bits import read_signs_by_arithmetic


class Routes:
    """Conversions are kept, and shared by the targets of a run."""

    def __init__(self, subject: Subject, frozen: Frozen) -> None:
        self._subject = subject
        self._frozen = frozen
        network = frozen.network.pruned()
        steps = (
            *compute_in_float(network),
            *accumulate_in_loop(network),
            *index_directly(network),
            *open_empty_branches(network),
            *keep_crops_inside(network),
            *read_signs_by_arithmetic(network),
        )
        self.convertible = replace(frozen, network=network.pruned(), steps=frozen.steps + steps) if steps else frozen
        self._drafts: OnnxDrafts | None = None
        self.detector: DetectorRoute | None = None

    def candidates(self, trial: Trial) -> Attempts:
        if trial.target.home.written_format == "graphdef":
            yield from self._cleaned_graph(trial)
            return
        texts = [port.name for port in self._subject.inputs if port.dtype == "str"]
        if texts and not backend_class(trial.target).is_fully_dynamic:
            advice = "cut the graph at its first numeric tensor with --input"
            yield Culprit("this input is a string, which the target cannot work on", texts[0], advice=advice)
            return
        self.detector = self.detector or DetectorRoute(self.convertible, trial)
        yield from self.detector.candidates(trial)
        for frozen, pinned in self._shapings(trial):
            try:
                # A user of readNetFromTensorflow has a frozen graph; the others are better served by ONNX.
                if trial.wants("graphdef") and (
                    trial.goal.format or self._subject.source.format.startswith("graphdef")
                ):
                    yield from opencv_route.candidates(
                        frozen, trial, bool(self._subject.hints.config) and not trial.goal.format, pinned
                    )
                if trial.target.home.written_format == "tflite":
                    yield from convert_to_tflite(frozen, trial, pinned)
            except RuntimeFailure as failure:
                trial.note("TensorFlow's converter", str(failure))
        if route.is_open_to(trial):
            self._drafts = self._drafts or OnnxDrafts(self.convertible, trial.evidence, trial.goal)
            yield from route.candidates(trial, partial(self._drafts.offer, trial))

    def _shapings(self, trial: Trial) -> Iterator[tuple[Frozen, bool]]:
        """With open dimensions left open, and then with the shapes fixed."""
        shapes, ports = trial.evidence.shapes, self._subject.inputs
        step, asked = route.pinning_step(trial, shapes), route.asked_shapes(trial)
        if not step or (len(asked) < len(shapes) and not trial.target.home.needs_fixed_sizes):
            ranked = [
                Port(p.name, p.dtype, asked.get(p.name) or p.shape or (None,) * len(shapes[p.name])) for p in ports
            ]
            yield self.convertible.with_shapes(ranked), False
        if step:
            fixed = self.convertible.with_shapes([Port(port.name, port.dtype, shapes[port.name]) for port in ports])
            yield replace(fixed, steps=(*fixed.steps, step)), True

    def _cleaned_graph(self, trial: Trial) -> Iterator[Candidate]:
        candidate = as_candidate(self._frozen, trial.session)
        if trial.run(candidate, "a frozen graph").works:
            yield candidate


def as_candidate(frozen: Frozen, session: Session) -> Candidate:
    """The frozen graph as a file that TensorFlow runs."""
    network, folder = frozen.network, session.folder()
    (folder / "model.pb").write_bytes(network.proto.SerializeToString())
    carried = {name for state in frozen.states for name in (state.name, state.next)}
    inputs, outputs = (
        tuple(Binding(*names) for names in side.items() if names[0] not in carried)
        for side in (network.inputs, network.outputs)
    )
    states = tuple(
        replace(state, name=network.inputs[state.name], next=network.outputs[state.next]) for state in frozen.states
    )
    return Candidate(
        folder,
        "model.pb",
        inputs,
        outputs,
        states=states,
        steps=(*frozen.steps, Step("write-frozen-graph", "wrote a frozen graph")),
    )


def time_frozen(frozen: Frozen, feed: Arrays, calls: int, session: Session) -> list[float]:
    return as_candidate(frozen, session).run(session.worker("tensorflow"), [feed], calls)[1]
