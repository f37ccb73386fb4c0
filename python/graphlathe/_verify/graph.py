"""An ONNX graph as the nodes that its outputs need, in an order in which they can run."""

from collections import ChainMap
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cached_property

import numpy as np
import onnx
from onnx import helper

from . import onnx_graph
from .model_file import ModelFile
from .tolerance import is_inexact

_OUTPUT_MARK = "/as_output"
_LEAST_WEIGHTS = 8  # Smaller tensors are settings, such as the scales of a Resize.
SHAPE_READERS = {"Shape", "Size", "EyeLike", "RandomNormalLike", "RandomUniformLike"}


class Node:
    """Reading a message's fields is slow, so those that are needed often are kept."""

    def __init__(self, proto: onnx.NodeProto) -> None:
        self.proto, self.op = proto, proto.op_type
        self.inputs, self.outputs = list(proto.input), [name for name in proto.output if name]
        self.bodies = {each.name: each.g for each in proto.attribute if each.type == each.GRAPH}
        self.captured = list(dict.fromkeys(onnx_graph.captured_names(proto))) if self.bodies else []
        self.reads = [name for name in dict.fromkeys(self.inputs + self.captured) if name]
        self.position = -1

    def __str__(self) -> str:
        return f"the {self.op} node" + (f' "{self.proto.name}"' if self.proto.name else "")

    @property
    def marks_output(self) -> bool:
        return self.op == "Identity" and _OUTPUT_MARK in self.outputs[0]

    @property
    def values(self) -> list[str]:
        """Its outputs, and the values within its subgraphs."""
        inner = (name for body in self.bodies.values() for node in onnx_graph.nodes(body) for name in node.output)
        return [*self.outputs, *inner]

    @property
    def operators(self) -> set[str]:
        """Its own, and those within its subgraphs."""
        return {self.op, *(node.op_type for body in self.bodies.values() for node in onnx_graph.nodes(body))}

    @property
    def is_random(self) -> bool:
        inner = (node for body in self.bodies.values() for node in onnx_graph.nodes(body))
        return onnx_graph.is_random(self.proto) or any(map(onnx_graph.is_random, inner))


def label(name: str) -> str:
    """The name that the model has for a value."""
    return name.partition(_OUTPUT_MARK)[0]


class Graph:
    """Each output comes from an Identity of its own, so that no output is an input, a constant or another output."""

    def __init__(
        self,
        file: ModelFile,
        proto: onnx.GraphProto,
        outputs: Sequence[str],
        outer: "Graph | None" = None,
        fed: Collection[str] = (),
    ) -> None:
        """`fed` are initializers that are overridden."""
        self.file, self._outer = file, outer
        own = {tensor.name: tensor for tensor in proto.initializer if tensor.name not in fed}
        self.constants: ChainMap[str, onnx.TensorProto] = outer.constants.new_child(own) if outer else ChainMap(own)
        self.inputs = [value.name for value in proto.input if value.name not in own]
        # The types that a value does not show: those of sequences and optionals.
        self.containers: dict[str, onnx.TypeProto] = outer.containers if outer else {}
        self.containers |= {each.name: each.type for each in proto.input if onnx_graph.to_port(each).containers}
        self.outputs = [f"{name}{_OUTPUT_MARK}{index}" for index, name in enumerate(outputs)]
        added = [helper.make_node("Identity", [old], [new]) for old, new in zip(outputs, self.outputs, strict=True)]
        added += [helper.make_node("Constant", [], [s.values.name], sparse_value=s) for s in proto.sparse_initializer]
        nodes = []
        for each in (*proto.node, *added):
            if (tensor := onnx_graph.constant_of(each)) is None:
                nodes.append(Node(each))
            else:
                own[each.output[0]] = tensor
        self.producers = {name: node for node in nodes for name in node.outputs}
        self.nodes = self._in_order(nodes)
        for position, node in enumerate(self.nodes):
            node.position = position
        self.producers = {name: node for node in self.nodes for name in node.outputs}

    @classmethod
    def main(cls, file: ModelFile, fed: Collection[str] = ()) -> "Graph":
        return cls(file, file.model.graph, [value.name for value in file.model.graph.output], fed=fed)

    def _reach(self, names: Iterable[str], stops: Callable[[Node, str], bool]) -> set[Node]:
        waiting, found = [self.producers[name] for name in names], set()
        while waiting:
            if (node := waiting.pop()) not in found:
                found.add(node)
                makers = ((self.producers.get(name), name) for name in node.reads)
                waiting += [maker for maker, name in makers if maker and not stops(maker, name)]
        return found

    def _in_order(self, nodes: list[Node]) -> list[Node]:
        """The file's order, as far as that is topological."""
        left, order = self._reach(self.outputs, lambda _node, _name: False), []
        waiting = [(node, False) for node in reversed(nodes)]
        while waiting:
            node, is_ready = waiting.pop()
            if is_ready:
                order.append(node)
            elif node in left:
                left.remove(node)
                waiting += [(node, True), *((self.producers[n], False) for n in node.reads if n in self.producers)]
        return order

    def cone(self, names: Iterable[str], stops: Callable[[Node, str], bool]) -> list[Node]:
        """The nodes that compute these values, back to those for which `stops(producer, name)` holds."""
        return sorted(self._reach(names, stops), key=lambda node: node.position)

    def inputs_of(self, nodes: Sequence[Node]) -> list[str]:
        """What these nodes read, other than constants and each other."""
        own = {name for node in nodes for name in node.outputs}
        read = dict.fromkeys(name for node in nodes for name in node.reads)
        return [name for name in read if name not in own and name not in self.constants]

    def may_make_halves(self, nodes: Sequence[Node]) -> bool:
        """Whether 16-bit floats can come into being among these nodes."""
        kinds = {self.constants[name].data_type for node in nodes for name in node.reads if name in self.constants}
        for attribute in (each for node in nodes for each in node.proto.attribute):
            kinds.add(attribute.i if attribute.name in ("to", "dtype", "output_dtype") else attribute.t.data_type)
        return bool(kinds & {onnx.TensorProto.FLOAT16, onnx.TensorProto.BFLOAT16}) or any(n.bodies for n in nodes)

    @cached_property
    def measured(self) -> set[str]:
        """The values that come from inputs or weights. The others come from sizes and settings, and must be exact."""
        found = {*self.inputs, *(self._outer.measured if self._outer else ())}
        for name, tensor in self.constants.maps[0].items():
            if np.prod(tensor.dims) >= _LEAST_WEIGHTS and is_inexact(helper.tensor_dtype_to_np_dtype(tensor.data_type)):
                found.add(name)
        for node in self.nodes:
            if node.is_random or (node.op not in SHAPE_READERS and not found.isdisjoint(node.reads)):
                found.update(node.outputs)
        return found
