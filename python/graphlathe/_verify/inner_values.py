"""Looking at the inner values of ONNX models, and comparing those that two have in common by name."""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx

from . import onnx_graph
from .adapter import Adapter
from .onnx_runner import OnnxRunner, own_name, peak_name
from .runner import Case, Values
from .tolerance import Tolerance, compare, describe

# Operators that can make much of a change in the last bit of their input.
_MAGNIFIERS = {
    *("ArgMax", "ArgMin", "Atan", "Cast", "Ceil", "Cos", "Div", "DynamicQuantizeLinear", "Equal", "Floor", "Greater"),
    *("GreaterOrEqual", "Less", "LessOrEqual", "Log", "Mod", "NonMaxSuppression", "NonZero", "QuantizeLinear"),
    *("Reciprocal", "Round", "Sign", "Sin", "Tan", "TopK"),
}
_MOST_ROUNDS = 4


def _producers(graph: onnx.GraphProto) -> dict[str, onnx.NodeProto]:
    return {name: node for node in graph.node if node.op_type != "Constant" for name in node.output if name}


def _reads(node: onnx.NodeProto) -> list[str]:
    inner = [name for body in onnx_graph.subgraphs(node) for each in body.node for name in each.input]
    return [*node.input, *inner]


def _earliest(output: str, producers: dict[str, onnx.NodeProto], differs: Callable[[str], bool | None]) -> str:
    """Goes back through values that differ, and through those of which nothing is known.

    A value that kept its name and changed its meaning is so not blamed, as long as what is made of it agrees.
    """
    order = {name: index for index, name in enumerate(producers)}
    first, waiting, seen = output, [output], {output}
    while waiting:
        node = producers.get(waiting.pop())
        for name in _reads(node) if node else ():
            if name in seen or name not in producers:
                continue
            seen.add(name)
            verdict = differs(name)
            if verdict is not False:
                waiting.append(name)
            if verdict and order[name] < order[first]:
                first = name
    return first


def first_difference(original: OnnxRunner, result: Adapter, output: str, feed: Values, tolerance: Tolerance) -> str:
    """A note on the first value that both models have by name, and that leads to `output`."""
    producers = _producers(result.result.model.graph)
    shared = sorted(producers.keys() & _producers(original.model.graph).keys())
    expected = original.with_outputs(shared).run(feed)
    actual = result.around(result.result.with_outputs(shared)).run(feed)

    def differs(name: str) -> bool | None:
        a, b = expected.get(name), actual.get(name)
        if not isinstance(a, np.ndarray) or not isinstance(b, np.ndarray) or describe(a) != describe(b):
            return None
        return bool(compare(name, a, b, tolerance).faults)

    name = _earliest(output, producers, differs)
    node = producers.get(name)
    maker = "" if node is None else f", from the {node.op_type} node" + (f' "{node.name}"' if node.name else "")
    return f'the first value that differs is "{name}"{maker}'


def _is_float(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind == "f"


def find_cuts(original: OnnxRunner, result: OnnxRunner) -> list[str]:
    """The inner values of both models that go into an operator that magnifies rounding errors."""
    graph = result.model.graph
    inner = (_producers(graph).keys() & _producers(original.model.graph).keys()) - {each.name for each in graph.output}
    return sorted(inner & {name for node in graph.node if node.op_type in _MAGNIFIERS for name in node.input})


def agrees_in_pieces(
    expected: Values, result: Adapter, cuts: list[str], output: str, feed: Values, tolerance: Tolerance
) -> bool:
    """Compares at each cut, and lets the result go on from the expected value there, so that errors do not add up."""
    given = {name: expected[name] for name in cuts if _is_float(expected[name])}
    for _ in range(_MOST_ROUNDS):
        actual = result.around(result.result.with_cuts(given)).run(feed | given)
        # A value that differs may only have kept its name, so the pieces on both sides of it become one.
        wrong = [name for name in given if compare(name, given[name], actual[own_name(name)], tolerance).faults]
        if not wrong:
            return not compare(output, expected[output], actual[output], tolerance).faults
        given = {name: value for name, value in given.items() if name not in wrong}
    return False


class OverflowWatch:
    """Finds float16 values that overflow. ONNX Runtime's CPU provider hides them: it carries on in float32."""

    def __init__(self, result: Adapter) -> None:
        graph = result.result.model.graph
        halves = {each.name for each in graph.value_info if each.type.tensor_type.elem_type == onnx.TensorProto.FLOAT16}
        self._names = [name for name in _producers(graph) if name in halves]
        self._watched = result.around(result.result.with_peaks(self._names))

    def overflows(self, case: Case) -> list[str]:
        """In the order of the graph."""
        runs, largest = self._watched.play(case), np.finfo(np.float16).max
        return [name for name in self._names if any(run[peak_name(name)] > largest for run in runs)]
