"""The request `observe`: running a model for its inner values, and the ranges that float16 is planned from."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .adapter import Adapter
from .graph import Graph, Node, label
from .model_file import ModelFile
from .program import chunks_of
from .runner import Array, Case, Values
from .subgraphs import first_iteration

_MOST_ITERATIONS = 32
_SECONDS_FOR_UNTAKEN = 2


class _Observer:
    def __init__(self, graph: Graph, note: Callable[[Values], None], runs_all: bool) -> None:
        self._graph, self._note, self._runs_all = graph, note, runs_all
        self._taken: set[tuple[Node, str]] = set()
        self._bodies: dict[tuple[Node, str], _Observer] = {}
        self._parts = chunks_of(graph, lambda node: bool(node.bodies))
        self._last_reads = {name: index for index, (_, part) in enumerate(self._parts) for name in part.inputs}

    def run(self, feed: Values, limit: float | None = None) -> Values:
        values = dict(feed)
        self._note({name: feed.get(name) for name in self._graph.inputs})
        for index, (first, program) in enumerate(self._parts):
            values = {name: each for name, each in values.items() if self._last_reads.get(name, index) >= index}
            self._enter(first, values, limit)
            self._note(made := program.run(values, limit))
            values |= {name: made[name] for name in made if name in self._last_reads or name in self._graph.outputs}
        return {name: values[name] for name in self._graph.outputs}

    def _body(self, node: Node, name: str) -> "_Observer":
        if (node, name) not in self._bodies:
            body = node.bodies[name]
            graph = Graph(self._graph.file, body, [value.name for value in body.output], self._graph)
            self._bodies[node, name] = _Observer(graph, self._note, self._runs_all)
        return self._bodies[node, name]

    def _enter(self, node: Node, values: Values, limit: float | None) -> None:
        """Runs the branch that is taken, or a loop's first iterations, for the values within."""

        def value(name: str) -> Any:
            return values[name] if name in values else self._graph.file.array(self._graph.constants[name])

        if node.op == "If":
            taken, other = ("then_branch", "else_branch")[:: 1 if np.all(value(node.inputs[0])) else -1]
            self._taken.add((node, taken))
            self._body(node, taken).run(values, limit)
            if self._runs_all and (node, other) not in self._taken:
                with contextlib.suppress(Exception):  # The condition may guard it against just these values.
                    self._body(node, other).run(values, _SECONDS_FOR_UNTAKEN)
        elif node.op == "Loop":
            feed, goes_on = first_iteration(node, value)
            count = value(node.inputs[0]).item() if node.inputs[0] else _MOST_ITERATIONS
            for _ in range(min(count, _MOST_ITERATIONS)):
                if not goes_on:
                    break
                outputs = self._body(node, "body").run(values | feed, limit).values()
                counter = next(iter(feed.values()))
                feed = dict(zip(feed, [np.asarray(counter + 1), *outputs], strict=False))
                goes_on = bool(np.all(list(feed.values())[1]))


def observing(file: ModelFile, note: Callable[[Values], None], runs_all: bool = False) -> Callable[[Values], Values]:
    """A function that runs the model, and shows `note` each value on the way, a few at a time.

    With `runs_all`, it also runs each branch that no input has taken so far, as verifying will.
    """
    observers: dict[frozenset[str], _Observer] = {}

    def compute(feed: Values) -> Values:
        if (fed := frozenset(feed)) not in observers:
            observers[fed] = _Observer(Graph.main(file, fed), note, runs_all)
        return {label(name): value for name, value in observers[fed].run(feed).items()}

    return compute


def finite_ends(values: Array) -> tuple[float, float]:
    """Infinite and in the wrong order where no element is finite."""
    if not np.isfinite(ends := (values.min(initial=np.inf), values.max(initial=-np.inf))).all():
        finite = values[np.isfinite(values)]
        ends = finite.min(initial=np.inf), finite.max(initial=-np.inf)
    return float(ends[0]), float(ends[1])


def observe(result: Adapter, cases: Sequence[Case], names: Sequence[str]) -> list[list[float] | None]:
    """For each name, the least and the greatest finite element; None for a value that had none, or never ran."""
    ranges: dict[str, tuple[float, float]] = {}

    def note(values: Values) -> None:
        for name, value in values.items():
            if isinstance(value, np.ndarray) and value.dtype.kind == "f":
                (least, most), ends = ranges.get(name, (np.inf, -np.inf)), finite_ends(value)
                ranges[name] = min(least, ends[0]), max(most, ends[1])

    observed = result.computing(observing(result.result.file, note, runs_all=True))
    for case in cases:
        observed.play(case)
    result.result.close()
    found = (ranges.get(name, (np.inf, -np.inf)) for name in names)
    return [[least, most] if least <= most else None for least, most in found]
