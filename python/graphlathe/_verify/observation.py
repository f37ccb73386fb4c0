"""The request `observe`: statistics of a model's values, over the inputs that it was compared on."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .adapter import Adapter
from .graph import Graph, Node, label
from .program import chunks_of
from .runner import Case, Values
from .subgraphs import first_iteration

_MOST_ITERATIONS = 32


class _Observer:
    def __init__(self, graph: Graph, ranges: dict[str, tuple[float, float]]) -> None:
        self._graph, self._ranges = graph, ranges
        self._bodies: dict[tuple[Node, str], _Observer] = {}
        self._parts = chunks_of(graph, lambda node: bool(node.bodies))
        self._last_reads = {name: index for index, (_, part) in enumerate(self._parts) for name in part.inputs}

    def run(self, feed: Values) -> Values:
        values = dict(feed)
        self._note({name: feed.get(name) for name in self._graph.inputs})
        for index, (first, program) in enumerate(self._parts):
            values = {name: each for name, each in values.items() if self._last_reads.get(name, index) >= index}
            self._enter(first, values)
            self._note(made := program.run(values))
            values |= {name: made[name] for name in made if name in self._last_reads or name in self._graph.outputs}
        return {name: values[name] for name in self._graph.outputs}

    def _note(self, values: Values) -> None:
        for name, value in values.items():
            if isinstance(value, np.ndarray) and value.dtype.kind == "f" and value.size:
                ends = value.min(), value.max()
                if not np.isfinite(ends).all():
                    ends = value[np.isfinite(value)].min(initial=np.inf), value[np.isfinite(value)].max(initial=-np.inf)
                least, most = self._ranges.get(name, (np.inf, -np.inf))
                self._ranges[name] = min(least, float(ends[0])), max(most, float(ends[1]))

    def _body(self, node: Node, name: str) -> "_Observer":
        if (node, name) not in self._bodies:
            body = node.bodies[name]
            graph = Graph(self._graph.file, body, [value.name for value in body.output], self._graph)
            self._bodies[node, name] = _Observer(graph, self._ranges)
        return self._bodies[node, name]

    def _enter(self, node: Node, values: Values) -> None:
        """Runs the branch that is taken, or a loop's first iterations, for the values within."""

        def value(name: str) -> Any:
            return values[name] if name in values else self._graph.file.array(self._graph.constants[name])

        if node.op == "If":
            self._body(node, "then_branch" if np.all(value(node.inputs[0])) else "else_branch").run(values)
        elif node.op == "Loop":
            feed, goes_on = first_iteration(node, value)
            count = value(node.inputs[0]).item() if node.inputs[0] else _MOST_ITERATIONS
            for _ in range(min(count, _MOST_ITERATIONS)):
                if not goes_on:
                    break
                outputs = self._body(node, "body").run(values | feed).values()
                counter = next(iter(feed.values()))
                feed = dict(zip(feed, [np.asarray(counter + 1), *outputs], strict=False))
                goes_on = bool(np.all(list(feed.values())[1]))


def observe(result: Adapter, cases: Sequence[Case], names: Sequence[str]) -> list[list[float] | None]:
    """For each name, the least and the greatest finite element; None for a value that had none, or never ran."""
    ranges: dict[str, tuple[float, float]] = {}
    observers: dict[frozenset[str], _Observer] = {}

    def compute(feed: Values) -> Values:
        if (fed := frozenset(feed)) not in observers:
            observers[fed] = _Observer(Graph.main(result.result.file, fed), ranges)
        return {label(name): value for name, value in observers[fed].run(feed).items()}

    for case in cases:
        result.computing(compute).play(case)
    result.result.close()
    found = (ranges.get(name, (np.inf, -np.inf)) for name in names)
    return [[least, most] if least <= most else None for least, most in found]
