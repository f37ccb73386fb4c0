"""From an output that differs back to the first inner value that does."""

from collections.abc import Callable

import onnx

from . import onnx_graph
from .adapter import Adapter
from .onnx_runner import OnnxRunner
from .runner import Values
from .tolerance import Tolerance, compare, describe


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
        if a is None or b is None or not hasattr(a, "shape") or not hasattr(b, "shape") or describe(a) != describe(b):
            return None
        return bool(compare(name, a, b, tolerance).faults)

    name = _earliest(output, producers, differs)
    node = producers.get(name)
    maker = "" if node is None else f", from the {node.op_type} node" + (f' "{node.name}"' if node.name else "")
    return f'the first value that differs is "{name}"{maker}'
