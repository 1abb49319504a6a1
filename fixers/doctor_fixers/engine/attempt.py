"""One draft on its way to one target: written as it is, then with its nodes probed, then bisected."""

import contextlib
import math
import shutil
from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from doctor.errors import RuntimeFailure, UsageError, unknown_name
from doctor.formats.reader import format_title
from doctor.hints import DEFAULT_TOLERANCE
from doctor.jobs.limitations import NARROWED_FLOAT64
from doctor.ports import TO_NCHW, TO_NHWC, Arrays, Port, show_shape
from doctor.proof.candidate import Candidate, Step
from doctor.proof.trial import Attempts, Culprit, Trial
from doctor_fixers.engine.audit import audit
from doctor_fixers.engine.backend import Backend
from doctor_fixers.engine.draft import Draft
from doctor_fixers.engine.float16 import fitted_to_float16
from doctor_fixers.engine.layers import check_layers
from doctor_fixers.engine.locate import repair_in_context
from doctor_fixers.engine.probe import Known, isolate
from doctor_fixers.engine.search import STRICT_TOLERANCE, Search, Stuck
from doctor_fixers.engine.traced_batch import reopened
from doctor_fixers.onnx import layout, save
from doctor_fixers.onnx.graph import Decline, Graph, Value
from doctor_fixers.onnx.lowerings.quantised import GROWS

_MOST_CONTEXT_REPAIRS = 12
# The verifier may find new hard inputs for each model that it is shown.
_MOST_PROBINGS = 3
# An error within this many tolerances may be rounding alone.
_DRIFT = 4
# An error that the user may want to live with.
_NEAR = 0.2
# The few layers that bisection runs at a time gather less rounding noise than a whole quantised model.
_STRETCH_NOISE = 0.05
_HARDLY_LARGER = 1.5


class Attempt:
    def __init__(self, trial: Trial, backend: Backend, draft: Draft) -> None:
        self.trial, self.backend, self.draft = trial, backend, draft
        self._tried: set[tuple[object, ...]] = set()
        self._least_error, self._has_worked = math.inf, False
        self.perm, self.turned_inputs, self.turned_outputs = self._layouts()
        graph = layout.transposed_outputs(draft.graph, self.turned_outputs, TO_NCHW)
        if self.turned_inputs:
            graph = layout.transposed_inputs(graph, self.turned_inputs, self.perm)
        self.graph, bindings = backend.adapt(graph)
        self.inputs = layout.with_transposes(bindings, self.turned_inputs, self.perm)
        self.what = format_title(trial.target.home.written_format).removesuffix(" model")
        self.what += f" after {draft.steps[-1].fixer}" if draft.steps else ""

    def candidates(self, is_last: bool) -> Attempts:
        """`is_last` says that no later draft will have more of its shapes fixed."""
        trial = self.trial
        try:
            quick = Search(self.backend, probing=False, check_deadline=trial.check_deadline)
            yield from self._try(self._settled(quick), quick, self.what)
            # If it runs and is right on typical inputs, open sizes are not what is in the way.
            is_hopeless = not (is_last or self.backend.takes_open_sizes or self._has_worked or self.draft.traced_batch)
            # No lowering frees the sizes that a traced draft has fixed.
            is_as_free_as_can_be = self.draft.traced_batch and trial.has_free_sizes and not self._has_flaws_to_mend()
            if self.draft.run_options or trial.goal.custom_ops or is_hopeless or is_as_free_as_can_be:
                return
            trial.session.progress(f"{trial.target.label}: probing each kind of node")
            search, graph = yield from self._probed()
            if is_last and 0 < self._least_error < _DRIFT * min(trial.evidence.tolerance, DEFAULT_TOLERANCE):
                yield from self._most_exact()
            if is_last or self.backend.is_fully_dynamic:
                yield from self._bisected(search, graph)
        except Stuck as stuck:
            trial.note(self.what, f"`{stuck.node.origin}`: {stuck}")
            yield from [] if self.draft.traced_batch else [self._blame(stuck)]
        except RuntimeFailure as failure:
            trial.note(self.what, f"ONNX Runtime cannot evaluate it: {failure}")

    def _has_flaws_to_mend(self) -> bool:
        """Hard inputs of the draft's own shapes are edges that a model has got wrong."""
        typical = self.trial.evidence.shapes
        return any(all(feed[name].shape == shape for name, shape in typical.items()) for feed in self.trial.hard_inputs)

    def _probed(self) -> Generator[Candidate, None, tuple[Search, Graph]]:
        """Lowers the nodes that fail alone, and again for each input that the verifier finds against the result."""
        trial = self.trial
        for _ in range(_MOST_PROBINGS):
            inputs = trial.batch, trial.hard_inputs
            search = Search(self.backend, probing=True, check_deadline=trial.check_deadline)
            search.close_enough = max(search.close_enough, trial.evidence.subject.hints.tolerance or 0)
            try:
                graph = self._settled(search)
            except Stuck as stuck:
                if stuck.failure.outcome.on_cpu:
                    yield from self._split(search)
                raise
            yield from self._try(graph, search, f"{self.what}, with the failing nodes lowered")
            if trial.batch is inputs[0] and len(trial.hard_inputs) == len(inputs[1]):
                break
        return search, graph

    def _split(self, search: Search) -> Iterator[Candidate]:
        """With all else lowered, for the trial to fall back on."""
        search.allows_cpu, search.applied = True, {}
        with contextlib.suppress(Stuck):
            yield from self._try(self._settled(search), search, f"{self.what}, with the other nodes lowered")

    def _most_exact(self) -> Iterator[Candidate]:
        """Rounding that adds up has no one node to blame, so each must be as exact as it can."""
        strict = Search(self.backend, probing=True, check_deadline=self.trial.check_deadline)
        strict.tolerance = STRICT_TOLERANCE
        exact = self._settled(strict)
        yield from self._try(exact, strict, f"{self.what}, with the least exact nodes lowered")

    def _bisected(self, search: Search, graph: Graph) -> Iterator[Candidate]:
        trial, evidence = self.trial, self.trial.evidence
        tolerance = min(evidence.tolerance, _STRETCH_NOISE) if evidence.is_measured else evidence.tolerance
        for _ in range(_MOST_CONTEXT_REPAIRS):
            trial.session.progress(f"{trial.target.label}: bisecting")
            feeds = self._known(trial.batch.feeds + ([] if trial.has_sound_model else self._fitting(trial.hard_inputs)))
            if not (repaired := repair_in_context(search, graph, feeds, tolerance)):
                return
            graph = repaired
            yield from self._try(graph, search, f"{self.what}, with a fault located by bisection")

    def _settled(self, search: Search) -> Graph:
        known, edges = None, list[Known]()
        if search.probing:
            known, edges = self._known(self.trial.batch.feeds)[-1], self._known(self._fitting(self.trial.hard_inputs))
        graph = search.settle(self.graph, known, edges)
        # Lowering may reveal that an output is constant, which some runtimes cannot return as it is.
        is_constant = any(value.const is not None for value in graph.outputs)
        return search.settle(self.backend.with_fetched_outputs(graph), known) if is_constant else graph

    def _check_layers(self, search: Search, feed: Arrays) -> str | None:
        subject, alike = self.trial.evidence.subject, Search(self.backend, search.probing, self.trial.check_deadline)
        alike.plans, alike.close_enough = dict(search.plans), search.close_enough
        feed = feed | {state.name: np.zeros(state.shape, state.dtype) for state in self.draft.states}
        if not (codes := subject.codes(feed)):
            return None
        return check_layers(self.backend, self.draft.graph, feed, codes, self.trial.batch.expected[0], alike.settle)

    def _try(self, graph: Graph, search: Search, what: str) -> Iterator[Candidate]:
        if (form := tuple(node.signature for node in graph.nodes)) in self._tried:
            return
        self._tried.add(form)
        try:
            if batch := self.draft.traced_batch:
                graph = reopened(graph, batch, declares_fixed=not self.backend.takes_open_sizes)
            candidate = self._written(graph, search)
        except Decline as reason:
            self.trial.note(what, str(reason))
            return
        outcome = self.trial.run(candidate, what)
        self._least_error = min(self._least_error, max(outcome.errors.values(), default=math.inf))
        if not outcome.works:
            shutil.rmtree(candidate.folder)
            return
        self._has_worked = True
        if self.trial.target.home.prefers_float16:
            graph, candidate = self._for_float16(graph, candidate, search)
        yield self._smallest(graph, candidate, what)

    def _for_float16(self, graph: Graph, candidate: Candidate, search: Search) -> tuple[Graph, Candidate]:
        trial, troubles = self.trial, list[str]()
        edges = [edge.feed for edge, _ in trial.evidence.edges if edge.is_ordinary]
        with contextlib.suppress(Decline, RuntimeFailure, Stuck):
            feeds = self._known(trial.batch.feeds + self._fitting(edges))
            fitted, steps, troubles = fitted_to_float16(trial.session, graph, feeds)
            if steps:
                fitted = search.settle(fitted, feeds[0])
                safer = self._written(fitted, search, *steps)
                if trial.run(safer, f"{self.what}, kept in float16's range").works:
                    graph, candidate = fitted, safer
        return graph, replace(candidate, float16_troubles=tuple(troubles))

    def _written(self, graph: Graph, search: Search, *steps: Step) -> Candidate:
        states = {name for state in self.draft.states for name in (state.name, state.next)}
        written = self.backend.candidate(graph, list(self.inputs))
        fed = {port.source: port for port in written.inputs}
        sources = [port.name for port in self.trial.evidence.subject.inputs]
        outputs = [port for port in written.outputs if port.source not in states]
        shapes = {value.name: value for value in graph.inputs}
        return replace(
            written,
            inputs=tuple(fed.get(name) or replace(written.outputs[0], source=name, name=None) for name in sources),
            outputs=layout.with_transposes(outputs, self.turned_outputs, TO_NHWC),
            states=tuple(
                replace(state, shape=tuple(shapes[state.name].dims), dtype=shapes[state.name].dtype.name)
                for state in self.draft.states
                if fed[state.name].name
            ),
            steps=(*self.draft.steps, *search.steps, *steps, self._writing_step()),
            pinned=self.draft.pinned,
            run_options=self.draft.run_options,
            settings=self.draft.settings,
            audit=partial(audit, self.trial) if self.trial.target.home.written_format == "onnx" else None,
            check_layers=partial(self._check_layers, search),
        )

    def _smallest(self, graph: Graph, candidate: Candidate, what: str) -> Candidate:
        packed = self.backend.packed(graph, candidate)
        if packed and self.trial.run(packed, f"{what}, with packed weights").works:
            candidate = packed
        if candidate.size > _HARDLY_LARGER * self.trial.evidence.subject.source.size:
            return candidate
        steps = [replace(step, limit=None) if step.limit == GROWS else step for step in candidate.steps]
        return replace(candidate, steps=tuple(steps))

    def _writing_step(self) -> Step:
        is_narrowed = self.backend.has_only_float32 and any(
            n.output.dtype == np.float64 for n in self.draft.graph.nodes
        )
        return replace(self.backend.writing_step, limit=NARROWED_FLOAT64 if is_narrowed else None)

    def _layouts(self) -> tuple[tuple[int, ...], Sequence[str], Sequence[str]]:
        """Pictures enter in the layout that the runtime's users have them in, unless `convert` says which."""
        graph, goal = self.draft.graph, self.trial.goal
        if goal.format and not goal.is_for_quantizer:
            inputs = dict(zip((value.name for value in graph.inputs), graph.inputs, strict=True))
            outputs = dict(zip(graph.names, graph.outputs, strict=True))
            return TO_NCHW, _four_axes(goal.inputs_as_nchw, inputs), _four_axes(goal.outputs_as_nchw, outputs)
        states = {state.name for state in self.draft.states}
        if self.backend.picture_layout == "NCHW" and self.draft.channels_last:
            return TO_NCHW, [name for name in layout.picture_inputs(graph, 3) if name not in states], ()
        if self.backend.picture_layout == "NHWC" and not self.draft.channels_last:
            return TO_NHWC, layout.picture_inputs(graph, 1), ()
        return TO_NCHW, (), ()

    def _fitting(self, feeds: Sequence[Arrays]) -> list[Arrays]:
        """Those that this draft's shapes take."""
        ports = [Port(value.name, None, value.shape) for value in self.draft.graph.inputs]
        feeds = [self._repeated(feed) for feed in feeds]
        return [feed for feed in feeds if all(p.accepts(feed[p.name].shape) for p in ports if p.name in feed)]

    def _repeated(self, feed: Arrays) -> Arrays:
        """One sample, as often as a traced batch has rows."""
        batch = self.draft.traced_batch
        traced = [value.name for value in self.draft.graph.inputs if batch and value.dims[:1] == [batch]]
        return feed | {name: np.resize(feed[name], (batch or 1, *feed[name].shape[1:])) for name in traced}

    def _known(self, feeds: Sequence[Arrays]) -> list[Known]:
        """The source's inputs as the graph is fed them."""
        rng = np.random.default_rng(0)
        states: Arrays = {s.name: rng.uniform(-0.5, 0.5, s.shape).astype(s.dtype) for s in self.draft.states}
        return [
            {
                value: port.apply((feed | states)[port.source])
                for value, port in zip(self.graph.inputs, self.inputs, strict=True)
            }
            for feed in map(self._repeated, feeds)
        ]

    def _blame(self, stuck: Stuck) -> Culprit:
        node, path = stuck.node, self.trial.session.folder() / "reproducer.onnx"
        piece = replace(isolate(node)[0], opsets=self.graph.opsets)
        try:
            save.save(piece, path, save.lowest_opset(piece, getattr(self.backend, "opset", 13)))
        except Decline:
            path.unlink(missing_ok=True)
        for attempt in stuck.failure.tried:
            self.trial.note(f"lowering `{node.origin}`", attempt)
        reason = f"{self.trial.target.title} cannot run this {node.name}, or any rewrite of it"
        if not node.output.is_static and node.output.dtype is not None and all(v.is_static for v in self.graph.inputs):
            reason += ", and the size of its result is not known beforehand"
        is_near = self.trial.evidence.tolerance < self._least_error < _NEAR
        return Culprit(
            f"{reason}. {stuck}",
            node.origin,
            node.name,
            reproducer=path if path.exists() else None,
            closest_error=self._least_error if is_near else None,
        )


def _four_axes(names: Sequence[str], values: Mapping[str, Value]) -> list[str]:
    resolved = []
    for name in names:
        if (full := name if name in values else f"{name}:0") not in values:
            raise unknown_name("input or output", name, values)
        if len(values[full].shape or ()) != 4:
            raise UsageError(f"`{name}` has the shape {show_shape(values[full].shape)}, and NCHW needs four axes")
        resolved.append(full)
    return resolved
