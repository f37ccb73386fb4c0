"""What a graph tells about the inputs that it can take."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

import onnx

from . import onnx_graph

_KEEPS_SHAPE = {"Cast", "DequantizeLinear", "Identity", "QuantizeLinear"}
_KEEPS_VALUES = _KEEPS_SHAPE | {
    "Concat",
    "Expand",
    "Flatten",
    "Gather",
    "Reshape",
    "Slice",
    "Squeeze",
    "Transpose",
    "Unsqueeze",
    "Where",
}
_SCALES = _KEEPS_SHAPE | {"Add", "Div", "Mul", "Sub"}


@dataclass
class Hints:
    rows: dict[str, int] = field(default_factory=dict)
    """By input: the size of the smallest table that it indexes."""
    sizes: dict[tuple[str, int], int] = field(default_factory=dict)
    """By input and axis, which may count from the end: the size that a weight demands."""


class _Graph:
    def __init__(self, graph: onnx.GraphProto) -> None:
        self.dims = {name: list(tensor.dims) for name, tensor in onnx_graph.constants(graph)}
        self.uses: dict[str, list[tuple[onnx.NodeProto, int]]] = defaultdict(list)
        for node in onnx_graph.nodes(graph):
            if node.op_type in _KEEPS_SHAPE and node.input and node.input[0] in self.dims:
                self.dims[node.output[0]] = self.dims[node.input[0]]
            for port, name in enumerate(node.input):
                self.uses[name].append((node, port))

    def readers(self, name: str, through: set[str]) -> Iterator[tuple[onnx.NodeProto, int]]:
        """The nodes that read a value, directly or behind operators of these types."""
        waiting, seen = [name], {name}
        while waiting:
            for node, port in self.uses[waiting.pop()]:
                yield node, port
                carries = port == 0 or node.op_type in ("Concat", "Where", "Add", "Mul")
                if node.op_type in through and carries and node.output[0] not in seen:
                    seen.add(node.output[0])
                    waiting.append(node.output[0])


def _integer(node: onnx.NodeProto, name: str, default: int) -> int:
    return next((int(each.i) for each in node.attribute if each.name == name), default)


def find_hints(model: onnx.ModelProto) -> Hints:
    graph, hints = _Graph(model.graph), Hints()
    for name in (value.name for value in model.graph.input if value.name not in graph.dims):
        for node, port in graph.readers(name, _KEEPS_VALUES):
            if node.op_type in ("Gather", "GatherBlockQuantized") and port == 1 and graph.dims.get(node.input[0]):
                table = graph.dims[node.input[0]]
                rows = table[_integer(node, "axis", 0) % len(table)]
                hints.rows[name] = min(rows, hints.rows.get(name, rows))
        for node, port in graph.readers(name, _SCALES):
            weight = graph.dims.get(node.input[1], []) if port == 0 and len(node.input) > 1 else []
            if node.op_type == "Conv" and len(weight) > 2:
                hints.sizes[name, 1] = weight[1] * _integer(node, "group", 1)
            elif node.op_type in ("MatMul", "Gemm") and len(weight) == 2 and not _integer(node, "transA", 0):
                hints.sizes[name, -1] = weight[_integer(node, "transB", 0)]
    return hints
