"""Graphs of any number of nodes, those of subgraphs included: python bench/synthetic_graphs.py KIND N OUT.onnx"""

import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

WIDTH, HEADS, SEQ, IF_DEPTH = 8, 2, 4, 8
SHAPE = ["batch", SEQ, WIDTH]


class Builder:
    """Collects nodes and initializers under fresh names."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.initializers: list[onnx.TensorProto] = []
        self.count = 0
        self.rng = np.random.default_rng(0)

    def op(self, op_type: str, *inputs: str, **attributes: object) -> str:
        self.count += 1
        name = f"v{self.count}"
        self.nodes.append(helper.make_node(op_type, inputs, [name], name=f"n{self.count}", **attributes))
        return name

    def ints(self, value: int | list[int]) -> str:
        return self.op("Constant", value=numpy_helper.from_array(np.array(value, np.int64)))

    def weight(self, *shape: int) -> str:
        name = f"w{len(self.initializers)}"
        self.initializers.append(numpy_helper.from_array(self.rng.normal(0, 0.3, shape).astype(np.float32), name))
        return name

    def subgraph(self, body: Callable[[], str]) -> onnx.GraphProto:
        outer, self.nodes = self.nodes, []
        result = body()
        graph = helper.make_graph(self.nodes, f"g_{result}", [], [tensor(result)])
        self.nodes = outer
        return graph


def tensor(name: str) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, SHAPE)


def transformer(b: Builder, n: int) -> str:
    """Attention + MLP blocks whose Reshape targets are computed from Shape, as exporters write them."""

    def dim(x: str, axis: int) -> str:
        return b.op("Unsqueeze", b.op("Gather", b.op("Shape", x), b.ints(axis)), b.ints([0]))

    def linear(x: str) -> str:
        return b.op("Add", b.op("MatMul", x, b.weight(WIDTH, WIDTH)), b.weight(WIDTH))

    def norm(x: str) -> str:
        return b.op("LayerNormalization", x, b.weight(WIDTH), b.weight(WIDTH))

    def heads(x: str, perm: list[int]) -> str:
        size = b.op("Div", dim(x, 2), b.ints([HEADS]))
        target = b.op("Concat", dim(x, 0), dim(x, 1), b.ints([HEADS]), size, axis=0)
        return b.op("Transpose", b.op("Reshape", linear(x), target), perm=perm)

    x = "x"
    while b.count < n:
        h = norm(x)
        q, k, v = heads(h, [0, 2, 1, 3]), heads(h, [0, 2, 3, 1]), heads(h, [0, 2, 1, 3])
        scale = b.op("Sqrt", b.op("Cast", b.ints(WIDTH // HEADS), to=TensorProto.FLOAT))
        mixed = b.op("MatMul", b.op("Softmax", b.op("Div", b.op("MatMul", q, k), scale)), v)
        target = b.op("Concat", dim(h, 0), dim(h, 1), b.ints([WIDTH]), axis=0)
        x = b.op("Add", x, linear(b.op("Reshape", b.op("Transpose", mixed, perm=[0, 2, 1, 3]), target)))
        x = b.op("Add", x, linear(b.op("Relu", linear(norm(x)))))
    return x


def chain(b: Builder, n: int) -> str:
    """One path; three nodes in five do nothing."""
    x = "x"
    while b.count < n:
        x = b.op("Identity", b.op("Tanh", b.op("Add", x, b.weight(WIDTH))))
        x = b.op("Transpose", b.op("Transpose", x, perm=[0, 2, 1]), perm=[0, 2, 1])
    return x


def fanout(b: Builder, n: int) -> str:
    """One value read by n/2 nodes, every second of them a duplicate, all joined by one Sum."""
    hub, leaves = b.op("Relu", "x"), []
    while b.count < n:
        w = b.weight(WIDTH)
        leaves += [b.op("Tanh", b.op("Mul", hub, w)) for _ in range(2)]
    return b.op("Sum", *leaves)


def ifs(b: Builder, n: int) -> str:
    """Towers of nested Ifs that read outer values; every second condition is a constant."""

    def tower(x: str, depth: int) -> str:
        if depth == 0:
            return b.op("Tanh", x)
        cond = "flag" if depth % 2 else b.op("Less", b.ints(0), b.ints(depth))
        inner = b.op("Sin", x)
        then_branch = b.subgraph(lambda: tower(inner, depth - 1))
        return b.op("If", cond, then_branch=then_branch, else_branch=b.subgraph(lambda: b.op("Neg", x)))

    x = "x"
    while b.count < n:
        x = tower(x, IF_DEPTH)
    return x


KINDS = {f.__name__: f for f in (transformer, chain, fanout, ifs)}


def make(kind: str, n: int) -> onnx.ModelProto:
    b = Builder()
    result = KINDS[kind](b, n)
    inputs = [tensor("x")] + ([helper.make_tensor_value_info("flag", TensorProto.BOOL, [])] if kind == "ifs" else [])
    graph = helper.make_graph(b.nodes, kind, inputs, [tensor(result)], b.initializers)
    return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])


def write(kind: str, n: int, path: Path) -> None:
    onnx.save(make(kind, n), path)


if __name__ == "__main__":
    write(sys.argv[1], int(sys.argv[2]), Path(sys.argv[3]))
