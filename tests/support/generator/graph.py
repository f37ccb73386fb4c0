"""A graph under construction that runs each node on ONNX Runtime as it is added.

So it knows every value in each of a few *worlds* (sizes of the dynamic dimensions, with data), and a node that is not
valid in all of them is refused. It shares no knowledge of operators with graphlathe.
"""

import random
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import onnx
import oracle
from onnx import helper, numpy_helper
from oracle import RUNTIME_ERRORS


class UnfitError(Exception):
    """What was asked for cannot be built from the values at hand."""


def require(condition):
    if not condition:
        raise UnfitError


@dataclass(eq=False)
class Value:
    name: str
    data: list  # An array for each world.

    @property
    def dtype(self):
        return self.data[0].dtype

    @property
    def element(self):
        return helper.np_dtype_to_tensor_dtype(self.dtype)

    @property
    def rank(self):
        return self.data[0].ndim

    @property
    def shape(self):
        """A number for a size that all worlds share, and otherwise the sizes in the first two."""
        sizes = zip(*(array.shape for array in self.data), strict=True)
        return [size[0] if len(set(size)) == 1 else f"d{size[0]}_{size[1]}" for size in sizes]

    def info(self, shape=None):
        return helper.make_tensor_value_info(self.name, self.element, shape)


def make_model(nodes, inputs, outputs, constants, opset):
    imports = [helper.make_opsetid("", opset)]
    graph = helper.make_graph(nodes, "random", inputs, outputs, constants)
    return helper.make_model(graph, opset_imports=imports, ir_version=max(4, helper.find_min_ir_version_for(imports)))


@lru_cache(maxsize=2048)
def session_for(node_bytes, elements, opset):
    node = onnx.NodeProto.FromString(node_bytes)
    inputs = [helper.make_tensor_value_info(name, element, None) for name, element in elements]
    return oracle.session(make_model([node], inputs, [onnx.ValueInfoProto(name=n) for n in node.output], [], opset))


def names_read(node):
    """The values from outside that a node and its subgraphs read."""
    names = set(node.input)
    for graph in (attribute.g for attribute in node.attribute if attribute.HasField("g")):
        own = {each.name for each in (*graph.input, *graph.initializer)} | {o for n in graph.node for o in n.output}
        names |= {name for inner in graph.node for name in names_read(inner)} - own
    return names - {""}


def is_standard(node, operands):
    """ONNX Runtime takes some nodes on empty tensors that the standard forbids."""
    attributes = {attribute.name: attribute.i for attribute in node.attribute}
    if node.op_type == "Concat":
        return len({tuple(np.delete(array.shape, attributes["axis"])) for array in operands}) == 1
    return not (node.op_type == "Reshape" and attributes.get("allowzero") and {0, -1} <= set(operands[1]))


class RandomGraph:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.numbers = np.random.default_rng(seed)
        self.opset = self.pick([9, 11, 12, 13, 14, 17, 17, 18, 18, 20, 21, 23, 24])
        self.float = np.dtype(self.pick(["float32"] * 6 + ["float16", "float64"]))
        # The last world has an empty dimension, and is given up if a node cannot run in it.
        self.worlds = [
            {"N": 2, "M": 3},
            {"N": 4, "M": 5},
            {"N": 1, "M": 1},
            self.pick([{"N": 3, "M": 1}, {"N": 1, "M": 2}]),
        ]
        self.worlds.append(self.pick([{"N": 0, "M": 3}, {"N": 2, "M": 0}, {"N": 0, "M": 3}, {"N": 0, "M": 0}]))
        self.values, self.inputs, self.constants = {}, {}, {}
        self.nodes, self.pool, self.depth = [], [], 0

    def pick(self, options):
        options = list(options)
        require(options)
        return self.random.choice(options)

    def chance(self, probability):
        return self.random.random() < probability

    def define(self, stem, data):
        value = Value(f"{stem}{len(self.values)}", list(data))
        self.values[value.name] = value
        return value

    def draw(self, dtype, shape, positive=False):
        if np.dtype(dtype).kind == "b":
            return np.array(self.numbers.random(shape) < 0.5)
        size = (
            self.numbers.integers(1, 6, shape) if np.dtype(dtype).kind in "iu" else self.numbers.uniform(0.1, 2, shape)
        )
        return np.array(size if positive else size * self.numbers.choice([-1, 1], shape), dtype)

    def input(self, shape, dtype=None, positive=False):
        sizes = [[world.get(dim, dim) for dim in shape] for world in self.worlds]
        value = self.define("x", [self.draw(dtype or self.float, size, positive) for size in sizes])
        self.inputs[value.name] = [None if isinstance(dim, str) and self.chance(0.1) else dim for dim in shape]
        return value

    def constant(self, data, dtype=np.int64):
        array = np.array(data, dtype)
        value = self.define("k", [array] * len(self.worlds))
        if array.dtype.kind == "f" or self.chance(0.7):
            self.constants[value.name] = numpy_helper.from_array(array, value.name)
        else:
            self.nodes.append(helper.make_node("Constant", [], [value.name], value=numpy_helper.from_array(array)))
        return value

    def weight(self, shape, dtype, positive=False):
        return self.constant(self.draw(dtype, shape, positive), dtype)

    def op(self, op_type, *inputs, results=1, **keywords):
        """A keyword is an attribute or an input, as the opset has it. Gives a list if there are several results."""
        require(onnx.defs.has(op_type, self.opset))
        schema, inputs, attributes = onnx.defs.get_schema(op_type, self.opset), list(inputs), {}
        ports = [parameter.name for parameter in schema.inputs]
        for key, given in keywords.items():
            if given is None:
                continue
            if key in ports:
                inputs += [None] * (ports.index(key) + 1 - len(inputs))
                inputs[ports.index(key)] = given if isinstance(given, Value) else self.constant(given)
            else:
                require(key in schema.attributes and not isinstance(given, Value) and given != [])
                attributes[key] = given
        node = helper.make_node(op_type, [value.name if value else "" for value in inputs], [], **attributes)
        values = [self.define("v", data) for data in self.run(node, results)]
        node.output.extend(value.name for value in values)
        self.nodes.append(node)
        return values[0] if results == 1 else values

    def run(self, node, results):
        """For each output, its data in each world."""
        alone = onnx.NodeProto()
        alone.CopyFrom(node)
        alone.input[:] = [name and f"in{port}" for port, name in enumerate(node.input)]
        read = {name: self.values[name] for name in sorted(names_read(alone) - set(alone.input))}
        read |= {new: self.values[old] for new, old in zip(alone.input, node.input, strict=True) if old}
        alone.output[:] = [f"out{port}" for port in range(results)]
        rows = []
        try:
            session = session_for(alone.SerializeToString(), tuple((n, v.element) for n, v in read.items()), self.opset)
            for world in range(len(self.worlds)):
                rows.append(session.run(None, {name: value.data[world] for name, value in read.items()}))
        except RUNTIME_ERRORS:
            require(len(rows) == len(self.worlds) - 1 and 0 in self.worlds[-1].values())
            self.worlds.pop()
            for value in self.values.values():
                value.data.pop()
        # The world with an empty dimension may lean on the runtime's leniency, as real models do.
        for world in (world for world, sizes in enumerate(self.worlds) if 0 not in sizes.values()):
            require(is_standard(node, [self.values[name].data[world] for name in node.input if name]))
        columns = list(zip(*rows, strict=True))
        require(all(array.ndim == column[0].ndim <= 6 and array.size <= 4096 for column in columns for array in column))
        return columns

    @contextmanager
    def scope(self):
        """Nodes that are added meanwhile go to the list that this gives, and their values are forgotten after it."""
        outer, self.nodes, self.pool = (self.nodes, self.pool), [], list(self.pool)
        self.depth += 1
        try:
            yield self.nodes
        finally:
            self.nodes, self.pool = outer
            self.depth -= 1

    def model(self, outputs, cuts=()):
        """What `outputs` need, with the values named in `cuts` as further inputs."""
        needed, nodes = {value.name for value in outputs}, []
        for node in reversed(self.nodes):
            if needed & set(node.output) - set(cuts):
                nodes.insert(0, node)
                needed |= names_read(node)
        shapes = self.inputs | {name: self.values[name].shape for name in cuts}
        return make_model(
            nodes,
            [self.values[name].info(shape) for name, shape in shapes.items() if name in needed],
            [value.info([None] * value.rank) for value in outputs],
            [tensor for name, tensor in self.constants.items() if name in needed],
            self.opset,
        )

    def feeds(self, model):
        names = [each.name for each in model.graph.input]
        return [{name: self.values[name].data[world] for name in names} for world in range(len(self.worlds))]
