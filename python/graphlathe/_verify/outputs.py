"""Comparing the outputs of whole models: where no inner values correspond, or the user has set a tolerance."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from .adapter import Adapter
from .graph import Graph, Node, label
from .onnx_runner import OnnxRunner
from .program import Program, brief
from .quantised import QuantisedSegments
from .rounding import JITTER, SATURATING, SATURATION_ERROR, SWAMPED, Jittered, within_rounding
from .runner import Case, KeptTensor, MismatchError, Port, RefusedError, Runner, UnverifiedError, Values
from .segments import Context
from .tolerance import Finding, Tolerance, compare, relative_error

_PATIENCE = 6
_MOST_UNCONFIRMED = 1e-3  # Of an output's usual size, as a root mean square.
_INPUT_JITTER, _TIMES_NOISE = 2.0**-15, 4


def with_jitter(graph: Graph, jitter: float) -> Callable[[Values], Values]:
    """The whole graph, with other rounding errors in each run."""
    jittered = Jittered(graph, graph.nodes, graph.outputs, jitter)
    return lambda feed: {label(name): value for name, value in jittered.run(feed).items()}


def steps_allowed(port: Port, spread: dict[str, float]) -> float:
    """For a quantised output."""
    return 2 * max(port.step, spread.get(port.name, 0)) * (1 + 1e-4)


class Outputs:
    def __init__(self, original: Runner, result: Adapter, tolerance: Tolerance, context: Context) -> None:
        self._original, self._result, self._tolerance, self._context = original, result, tolerance, context
        self.judged: set[str] = set()
        self.swamped: set[str] = set()
        self.largest_error = 0.0
        self.spread: dict[str, float] = {}
        """By output: the furthest that the original's own kernels were apart."""
        self.quantised: QuantisedSegments | None = None

    @cached_property
    def _graph(self) -> Graph:
        return Graph.main(self._result.result.file)

    @cached_property
    def _jittered(self) -> Adapter:
        """Another format's graph cannot be changed here, so the result stands in for it."""
        return self._result.computing(with_jitter(self._graph, JITTER[self._context.coarsest.name]))

    def compare(self, case: Case) -> Case:
        """Returns the original's outputs."""
        self._context.running("original")
        try:
            self._original.reset()
            runs = [(self._original.run(feed), self._original.spread(), self._original.kept_tensors()) for feed in case]
        except UnverifiedError:
            raise
        except Exception as error:
            raise RefusedError(brief(error), False) from None
        actual = self._play_result(case, [kept for _, _, kept in runs])
        for run, (expected, spread, _) in enumerate(runs):
            for port in self._original.outputs:
                self.spread[port.name] = max(spread.get(port.name, 0), self.spread.get(port.name, 0))
                tolerance = replace(self._tolerance, slack=steps_allowed(port, spread))
                values = expected[port.name], self._context.where_defined(expected[port.name], actual[run][port.name])
                if faults := self._judge(port.name, values, tolerance, case[: run + 1]).faults:
                    raise MismatchError(f'the output "{port.name}" differs from the original\'s', *faults)
        return [expected for expected, _, _ in runs]

    def _play_result(self, case: Case, kept: list[list[KeptTensor]]) -> Case:
        self._context.empty.avoid_abort(self._graph.nodes)
        self._context.running("result")
        compute, actual = self._result.result.run, []
        if any(kept) and not self._tolerance.is_users:
            self.quantised = self.quantised or QuantisedSegments(self._graph)
            compute = self.quantised.run
        else:
            start(self._result.result)
        result = self._result.computing(lambda feed: self._noting_branches(compute(feed), feed))
        result.reset()
        for feed, tensors in zip(case, kept, strict=True):
            if self.quantised:
                self.quantised.kept = tensors
            try:
                actual.append(result.run(feed))
            except (MismatchError, MemoryError):
                raise
            except Exception as error:
                self._context.empty.excuse_failure(error)
                raise MismatchError("the result fails on inputs that the original takes", brief(error)) from None
        return actual

    @cached_property
    def _conditions(self) -> tuple[list[Node], Program]:
        """The If nodes of the result's main graph, and what computes their conditions."""
        graph = self._graph
        branching = [node for node in graph.nodes if node.op == "If" and node.inputs[0] not in graph.constants]
        computed = {node.inputs[0] for node in branching} & graph.producers.keys()
        return branching, Program(graph, graph.cone(computed, lambda _node, _name: False), sorted(computed))

    def _noting_branches(self, outputs: Values, feed: Values) -> Values:
        branching, program = self._conditions
        values = feed | program.run(dict.fromkeys(program.inputs) | feed) if program.outputs else feed
        for node in branching:
            self._context.coverage.note_unpaired(node, values[node.inputs[0]], within="")
        return outputs

    def _judge(self, name: str, values: tuple[Any, Any], tolerance: Tolerance, case: Case) -> Finding:
        if not tolerance.is_users and not tolerance.slack and any(node.op in SATURATING for node in self._graph.nodes):
            finding = compare(name, *values, replace(tolerance, slack=SATURATION_ERROR))
        else:
            finding = compare(name, *values, tolerance)
        if finding.faults and self._context.empty.excuses_shape(*values, f'"{name}"'):
            return Finding()
        if finding.faults:
            self._context.running("original")
            if compare(name, values[0], self._original.play(case)[-1][name], tolerance).faults:
                self.swamped.add(name)  # The original does not even agree with itself.
                return Finding()
        if finding.faults and not tolerance.is_users and not tolerance.slack:
            allowed = self._allow_rounding(name, values, tolerance, case)
            finding = allowed if allowed and self._is_as_unstable(name, values, case) else finding
            is_lost = np.isinf(finding.error) or (not self._context.is_narrowed and relative_error(*values) > SWAMPED)
            if not finding.faults and is_lost:
                self.swamped.add(name)
                return finding
        self.judged.add(name)
        self.largest_error = max(self.largest_error, finding.error if np.isfinite(finding.error) else 0)
        return finding

    def _is_as_unstable(self, name: str, values: tuple[Any, Any], case: Case) -> bool:
        """Whether the original magnifies rounding too. Otherwise an unstable result would excuse its own error."""
        error, rng = relative_error(*values), np.random.default_rng(0)
        floats = {key for key, value in case[-1].items() if isinstance(value, np.ndarray) and value.dtype.kind == "f"}
        if error <= _MOST_UNCONFIRMED or self._context.coarsest.itemsize < 4 or not floats:
            return True

        def moved(value: Any) -> Any:
            return np.asarray(value * (1 + _INPUT_JITTER * rng.uniform(-1, 1, value.shape)), value.dtype)

        self._context.running("original")
        for _ in range(_PATIENCE):
            try:
                outputs = self._original.play([feed | {key: moved(feed[key]) for key in floats} for feed in case])
            except Exception:  # It fails on so small a change.
                return True
            if error <= _TIMES_NOISE * relative_error(values[0], outputs[-1][name]):
                return True
        return False

    def _allow_rounding(self, name: str, values: tuple[Any, Any], tolerance: Tolerance, case: Case) -> Finding | None:
        self._context.running("verifier")
        try:
            return within_rounding(
                name, values, tolerance, lambda: (values[1], self._jittered.play(case)[-1][name]), _PATIENCE
            )
        except MemoryError:
            raise
        except Exception:  # Moved values may be out of an operator's range, and then explain nothing.
            return None


def start(result: OnnxRunner) -> None:
    try:
        result.start()
    except MemoryError:
        raise
    except Exception as error:
        raise MismatchError("ONNX Runtime does not load the result", brief(error)) from None
