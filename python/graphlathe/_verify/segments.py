"""Comparing two ONNX graphs in segments, each of which starts from the original's values.

A value may have kept its name and changed its meaning, as where a Transpose was moved past it. So one that differs is
only a suspect, and the result goes on from its own value. The suspect is cleared where a later segment makes up for
the difference. It is the fault where the difference reaches an output, or where later nodes merely hide it.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from time import monotonic
from typing import Any, Literal

import numpy as np

from .empty_tensors import EmptyTensors, aborting_operators
from .graph import SHAPE_READERS, Graph, Node, label
from .onnx_graph import RANDOM_OPERATORS
from .pairing import Pairing, Step
from .program import Execution, LoadError, brief, chunks_of
from .rounding import JITTER, SATURATING, SATURATION_ERROR, SWAMPED, Jittered, within_rounding
from .runner import Array, MismatchError, RefusedError, Values
from .subgraphs import Body, Coverage, bodies_of, note_unchanged
from .tolerance import (
    RELATIVE,
    Finding,
    Tolerance,
    agrees,
    compare_draws,
    describe,
    is_inexact,
    leaves,
    relative_error,
    scale,
)
from .weights import differing_weights
from .widths import converted

_PATIENCE, _PATIENCE_BEHIND_SUSPECT = 10, 2
_MOST_NAMED = 4096
_LEAST_LOOP_TIME, _LOOP_TIME_FACTOR = 5, 20  # Seconds, and times what the walk has taken.


@dataclass
class Context:
    """What the comparisons of a model's graphs share."""

    running: Callable[..., None]
    """Hears which model is about to run, and the case where that is a new one."""
    coarsest: np.dtype[Any]
    is_narrowed: bool
    """Whether only the result rounds to the `coarsest` type."""
    empty: EmptyTensors
    coverage: Coverage = field(default_factory=Coverage)
    time_limit: float | None = None
    """For a run of the original on guessed inputs, where a loop may not end."""
    all: list["Segments"] = field(default_factory=list)
    compared_elements: int = 0
    ignores_nan: bool = False
    """Whether the result may give anything where the original gives NaN."""
    rounds_to_steps: bool = False
    """Whether both quantise. Steps that fall either way pile up in a loop, which is then judged by its body alone."""

    def where_defined(self, expected: Any, actual: Any) -> Any:
        are_arrays = isinstance(expected, np.ndarray) and isinstance(actual, np.ndarray)
        if self.ignores_nan and are_arrays and describe(expected) == describe(actual) and actual.dtype.kind == "f":
            return np.where(np.isnan(expected), expected, actual)
        return actual


@dataclass(eq=False)
class Suspect:
    error: MismatchError
    may_be_other_value: bool
    is_cleared: bool = False
    is_hidden: bool = False


class Segments:
    """One graph of each model, over all the inputs that they are compared on."""

    def __init__(
        self, original: Graph, result: Graph, given: Mapping[str, str], context: Context, place: str = ""
    ) -> None:
        self.pairing, self.context, self.place = Pairing(original, result, given), context, place
        self.chunks = chunks_of(original, lambda node: bool(aborting_operators([node])))
        self.hidden: dict[str, Suspect] = {}
        self.judged: set[str] = set()
        self.swamped: set[str] = set()
        self.jittered: dict[tuple[str, float], Jittered] = {}
        self.inner: dict[tuple[Node, str], Segments] = {}
        context.all.append(self)

    def compare(self, feed: Values, own: Values) -> Values:
        """Returns the original's outputs. `own` has the result's inputs that have no twin."""
        walk = _Walk(self, feed, own)
        try:
            walk.run()
        finally:
            walk.finish_original()  # A fault counts only on inputs that the original takes.
        if renamed := walk.conclude():
            self.pairing.drop(renamed)
            self.jittered.clear()
            self.inner.clear()
            self.hidden = {name: suspect for name, suspect in self.hidden.items() if name not in renamed}
        return {label(name): walk.original.values[name] for name in self.pairing.original.outputs}

    def fault(self, step: Step, name: str, cause: str, *notes: str) -> MismatchError:
        originals = self.pairing.original_segment(name) if name in self.pairing.twins else []
        values, replaced = (
            [label(each) for node in nodes[::-1] for each in node.values] for nodes in (step.nodes, originals)
        )
        maker = step.nodes[-2 if name in self.pairing.result.outputs and len(step.nodes) > 1 else -1]
        where = f'the first value that differs is "{label(name)}", from {maker}' + (self.place and f", in {self.place}")
        return MismatchError(cause, *notes, where, values=[*values[:_MOST_NAMED], *replaced[:_MOST_NAMED]])

    def conclude(self) -> None:
        """Raises for the differences that no input took to an output."""
        for suspect in self.hidden.values():
            raise suspect.error.noting("later nodes hid the difference on these inputs")
        for step in self.pairing.steps:
            if step.cuts and not step.is_unchanged and (faults := differing_weights(self.pairing, step.nodes[-1])):
                raise self.fault(
                    step, step.cuts[0], f"a weight of {step.nodes[-1]} differs from the original's", *faults
                )


def _as_type(value: Any, dtype: np.dtype[Any] | None) -> Any:
    """A float in the width that the result has for it."""
    return value if dtype is None else converted(value, dtype)


def _overflows(value: Array, narrowed: Array) -> bool:
    is_ordinary = max(-value.min(initial=0), value.max(initial=0)) <= np.finfo(np.float16).max
    return not (is_ordinary and narrowed.itemsize > 1) and bool((np.isinf(narrowed) & np.isfinite(value)).any())


class _Walk:
    """Both graphs on one set of inputs."""

    def __init__(self, segments: Segments, feed: Values, own: Values) -> None:
        self.segments, self.pairing, self.context = segments, segments.pairing, segments.context
        self.original = Execution(segments.chunks, feed, self.pairing.kept_until)
        self.own = dict(own)
        """The result's values that have no twin, or differ from it."""
        self.dtypes: dict[str, np.dtype[Any]] = {}
        """Of the result's floats that have another width than their twins."""
        for name, value in own.items():
            self._note_width(name, value)
        self.suspects: dict[str, Suspect] = {}
        self.behind: dict[str, list[Suspect]] = {}
        """By value: the suspects that it was computed from, the earliest first."""
        self.sound: Values = {}
        """For those of them that have no twin: what they are without the suspects."""
        self.is_refused = False
        self.started = monotonic()

    def run(self) -> None:
        for time, step in enumerate(self.pairing.steps):
            self._advance(step.ready, time)
            suspects = list(dict.fromkeys(each for name in step.inputs for each in self.behind.get(name, ())))[:8]
            if suspects or not self._is_unchanged(step):
                self._run_step(step, suspects)
            elif step.nodes[0].op == "If":
                note_unchanged(
                    step.nodes[0], self.value(step.nodes[0].inputs[0]), self.segments.place, self.context.coverage
                )
            for name in step.inputs:
                if self.pairing.last_reads[name] == time:
                    self.own.pop(name, None)

    def _is_unchanged(self, step: Step) -> bool:
        return step.is_unchanged and self.dtypes.keys().isdisjoint(step.inputs)

    def _note_width(self, name: str, value: Any) -> None:
        twin: Any = self.original.values.get(self.pairing.twins.get(name, ""))
        are_floats = all(isinstance(each, np.ndarray) and is_inexact(each.dtype) for each in (value, twin))
        if are_floats and value.dtype != twin.dtype:
            self.dtypes[name] = value.dtype

    def finish_original(self) -> None:
        if not self.is_refused:
            self._advance(len(self.pairing.original.nodes), len(self.pairing.steps))

    def _advance(self, position: int, time: int) -> None:
        if self.original.is_behind(position):
            self.context.running("original")
            try:
                self.original.advance(position, time, self.context.time_limit, self.context.empty.guard_original)
            except Exception as error:
                self.is_refused = True
                raise RefusedError(brief(error), isinstance(error, LoadError)) from None

    def conclude(self) -> set[str]:
        """Returns the values that are not what their twins are, and rightly so."""
        faulty = {name: each for name, each in self.suspects.items() if each.is_hidden and not each.is_cleared}
        faulty = {name: each for name, each in faulty.items() if not each.may_be_other_value}
        self.segments.hidden = faulty | self.segments.hidden
        innocent = (name for name, suspects in self.behind.items() if not any(s in faulty.values() for s in suspects))
        return {name for name in innocent if name in self.pairing.twins}

    def twin_value(self, name: str) -> Any:
        twin, result = self.pairing.twins[name], self.pairing.result
        if container := self.pairing.original.containers.get(twin):
            result.containers.setdefault(name, container)
        return _as_type(self.original.values[twin], self.dtypes.get(name))

    def value(self, name: str) -> Any:
        result = self.pairing.result
        if name in result.constants:
            return result.file.array(result.constants[name])
        return self.own[name] if name in self.own else self.twin_value(name)

    def original_value(self, name: str) -> Any:
        graph = self.pairing.original
        return graph.file.array(graph.constants[name]) if name in graph.constants else self.original.values[name]

    def _run_step(self, step: Step, suspects: list[Suspect]) -> None:
        inner = None if suspects else self._compare_bodies(step)
        if inner is True:
            return
        feed = {name: self.value(name) for name in step.inputs}
        self.context.empty.avoid_abort(step.nodes)
        self.context.running("result")
        # A fault in its body may keep a loop from ending. A suspect may be innocent, so it sets no limit.
        limit = _LEAST_LOOP_TIME + _LOOP_TIME_FACTOR * (monotonic() - self.started) if inner else None
        try:
            actual = step.program.run(feed, limit)
        except MemoryError:
            raise
        except Exception as error:
            raise (inner or self._failure(step, suspects, error)) from None
        differing = False
        for name, value in actual.items():
            self._note_width(name, value)
            finding = self._judge(step, name, value, bool(suspects)) if name in step.cuts else Finding()
            if finding.faults or name not in step.cuts:
                self.own[name] = value
            if finding.faults:
                differing = True
                self._suspect(step, name, finding, suspects, inner)
            elif suspects and name not in step.cuts:
                self.behind[name] = suspects
        if inner and not differing:
            raise inner
        if suspects:
            self._settle(step, suspects, feed, not differing)

    def _failure(self, step: Step, suspects: list[Suspect], error: Exception) -> MismatchError:
        if suspects:
            return suspects[0].error.noting(f"the result then fails: {brief(error)}")
        if isinstance(error, LoadError):
            return self.segments.fault(step, step.outputs[0], "ONNX Runtime does not load the result", brief(error))
        self.context.empty.excuse_failure(error)
        cause = "the result fails on inputs that the original takes"
        return self.segments.fault(step, step.outputs[0], cause, brief(error))

    def _suspect(
        self, step: Step, name: str, finding: Finding, earlier: list[Suspect], inner: MismatchError | None
    ) -> None:
        may_be_other_value = name in self.pairing.guessed or not finding.wrong
        if not earlier or (not may_be_other_value and all(each.may_be_other_value for each in earlier)):
            cause = f'"{label(name)}" differs from the original\'s'
            error = earlier[0].error if earlier else inner or self.segments.fault(step, name, cause, *finding.faults)
            self.suspects[name] = Suspect(error, may_be_other_value)
            earlier = [*earlier, self.suspects[name]]
        self.behind[name] = earlier
        if name in self.pairing.result.outputs:
            error = min(earlier, key=lambda each: each.may_be_other_value).error
            cause = f'the output "{label(name)}" differs from the original\'s'
            raise error if self.segments.place else error.caused(cause)

    def _without_suspects(self, step: Step, feed: Values) -> Values | None:
        """What a step gives if the suspects are as in the original; None if it is not made for those values."""
        try:
            differing = (name for name in step.inputs if name in self.behind)
            sound = {
                name: self.twin_value(name) if name in self.pairing.twins else self.sound[name] for name in differing
            }
            return step.program.run(feed | sound)
        except MemoryError:
            raise
        except Exception:
            return None

    def _settle(self, step: Step, suspects: list[Suspect], feed: Values, is_right: bool) -> None:
        """A step that agrees on the original's values too did not make up for the difference: it hides it."""
        passed_on = [name for name in step.outputs if name not in step.cuts]
        is_decisive = is_right and bool(step.cuts)
        if not (passed_on or is_decisive) or all(each.may_be_other_value for each in suspects):
            return
        again = {} if self._is_unchanged(step) else self._without_suspects(step, feed)
        self.sound |= {name: again[name] for name in passed_on if again}
        readers = (node for node in step.nodes if not self.behind.keys().isdisjoint(node.reads))
        if is_decisive and not all(node.op in SHAPE_READERS for node in readers):
            hides = again is not None and not any(
                self._judge(step, n, again[n], True).faults for n in step.cuts if again
            )
            for suspect in suspects:
                suspect.is_hidden |= hides
                suspect.is_cleared |= not hides

    def _is_redrawn(self, step: Step, name: str) -> bool:
        maker = self.pairing.original.producers.get(self.pairing.twins[name])
        drawn_by = {node.op for node in step.nodes if node.is_random}
        return maker is not None and maker.op in RANDOM_OPERATORS and drawn_by == {"Dropout"}

    def _coarsest(self, step: Step, name: str) -> np.dtype[Any]:
        """A model's 16-bit floats loosen only the segments that compute on them."""
        coarsest, pairing = self.context.coarsest, self.pairing
        if coarsest.itemsize >= 4 or self.context.is_narrowed or not self.own.keys().isdisjoint(step.inputs):
            return coarsest
        nodes = pairing.original_segment(name)
        given = [*map(self.value, step.inputs), *map(self.original.values.get, pairing.original.inputs_of(nodes))]
        is_given = any(array.itemsize < 4 and is_inexact(array.dtype) for _, array in leaves("", given))
        is_made = pairing.result.may_make_halves(step.nodes) or pairing.original.may_make_halves(nodes)
        return coarsest if is_given or is_made else np.dtype(np.float32)

    def _judge(self, step: Step, name: str, actual: Any, is_behind_suspect: bool) -> Finding:
        twin = self.original.values[self.pairing.twins[name]]
        expected, coarsest = self.twin_value(name), self._coarsest(step, name)
        actual = self.context.where_defined(expected, actual)
        self.context.compared_elements += getattr(expected, "size", 0)
        if self._is_redrawn(step, name):
            self.segments.judged.add(name)
            return compare_draws(label(name), expected, actual)
        if expected is not twin and _overflows(twin, expected):
            cause = f'the value "{name}" overflows {expected.dtype}'
            raise self.segments.fault(step, name, cause, "`ship --dtype fp16` keeps such values in float32")
        saturates = any(node.op in SATURATING for node in step.nodes) and coarsest != np.float64
        tolerance = Tolerance(least_rtol=RELATIVE[coarsest.name], slack=SATURATION_ERROR * saturates)
        if (
            coarsest.itemsize < 4
            and isinstance(expected, np.ndarray)
            and any(node.op == "Attention" for node in step.nodes)
        ):
            # It mixes all its values, so its errors go by their usual size. Learning that by sampling takes minutes.
            tolerance = replace(tolerance, slack=tolerance.least_rtol * scale(expected))
        finding = agrees(label(name), expected, actual, tolerance)
        if finding.faults and self.context.empty.excuses_shape(expected, actual, step.nodes[-1].op):
            return Finding()
        if finding.faults and not self._is_unchanged(step) and (finding.wrong or name not in self.pairing.guessed):
            finding = self._allow_rounding(step, name, (expected, actual), tolerance, is_behind_suspect) or finding
            # What a narrowed result loses is its own doing, and the final run judges it.
            if not finding.faults and not self.context.is_narrowed and relative_error(expected, actual) > SWAMPED:
                self.segments.swamped.add(name)
                return finding
        self.segments.judged.add(name)
        return finding

    def _allow_rounding(
        self, step: Step, name: str, values: tuple[Any, Any], tolerance: Tolerance, is_behind_suspect: bool
    ) -> Finding | None:
        twins, twin = self.pairing.twins, self.pairing.twins[name]
        if (key := (name, JITTER[self._coarsest(step, name).name])) not in self.segments.jittered:
            if not (nodes := self.pairing.original_segment(name)):
                return None
            self.segments.jittered[key] = Jittered(self.pairing.original, nodes, [twin], jitter=key[1])
        loose = {twins[each] for each in step.inputs if each in self.behind and each in twins}

        def sample() -> tuple[Any, Any]:
            moved = self.segments.jittered[key].run(self.original.values, loose)[twin]
            return values[0], _as_type(moved, self.dtypes.get(name))

        self.context.running("original")
        try:
            patience = _PATIENCE_BEHIND_SUSPECT if is_behind_suspect else _PATIENCE
            return within_rounding(label(name), values, tolerance, sample, patience)
        except (MemoryError, KeyError):
            raise
        except Exception:  # Moved values may be out of an operator's range, and then explain nothing.
            return None

    def _compare_bodies(self, step: Step) -> MismatchError | Literal[True] | None:
        """True where that leaves nothing of the step to be run; else the fault within, if there is one."""
        node, coverage = step.nodes[-1], self.context.coverage
        other = self.pairing.counterpart(node) if node.bodies else None
        if other and node.op == "If" and not self.pairing.same_condition(node, other):
            other = None
        place = self.segments.place
        bodies = (
            list(bodies_of(node, other, self.pairing.twins, self.value, self.original_value, place)) if other else []
        )
        if not bodies and node.op == "If":
            coverage.note_unpaired(node, self.value(node.inputs[0]), place)
        for body in bodies:
            if not body.is_reached:
                coverage.defer(body, partial(self._inner(node, body).compare, *self._feeds(step, body)))
                continue
            try:
                self._inner(node, body).compare(*self._feeds(step, body))
            except MismatchError as error:
                return error
            except RefusedError:
                return None
            coverage.reached.add(body.place)
        if not (node.op == "If" or self.context.rounds_to_steps) or not bodies or step.outputs != step.cuts:
            return None
        self.segments.judged.update(step.cuts)
        return True

    def _inner(self, node: Node, body: Body) -> Segments:
        if (node, body.key) not in self.segments.inner:
            original, result = self.pairing.original, self.pairing.result
            given = {name: twin for name in node.captured if (twin := self.pairing.twins.get(name))}
            self.segments.inner[node, body.key] = Segments(
                Graph(original.file, body.original, [twin for twin, _ in body.outputs], original),
                Graph(result.file, body.result, [name for _, name in body.outputs], result),
                given | body.given,
                self.context,
                body.place,
            )
        return self.segments.inner[node, body.key]

    def _feeds(self, step: Step, body: Body) -> tuple[Values, Values]:
        twins = {name: self.pairing.twins.get(name) for name in step.inputs}
        outer = self.pairing.original.inputs_of([body.parent])
        feed = {name: self.original.values[name] for name in (*outer, *filter(None, twins.values()))}
        own = {name: self.value(name) for name in step.inputs}
        return feed | body.original_feed, own | body.result_feed
