"""Single random changes to a valid ONNX model. Each returns the node that it changed, or None."""

import onnx
from onnx import TensorProto, helper

ELEMENT_TYPES = [
    getattr(TensorProto, name) for name in ("FLOAT", "DOUBLE", "INT64", "INT32", "UINT8", "BOOL", "STRING")
]
OPERATORS = [
    "Relu",
    "Add",
    "MatMul",
    "Conv",
    "Concat",
    "Not",
    "Shape",
    "Gather",
    "Where",
    "If",
    "Upsample",
    "Relux",
    "",
]


def graphs(graph):
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from graphs(attribute.g)


def name_nodes(model):
    """Gives each node a name that can be found in any message."""
    for number, node in enumerate(node for graph in graphs(model.graph) for node in graph.node):
        node.name = f"N{number}N"
    return model


class Mutator:
    """A method raises IndexError where the model has nothing of its kind to change."""

    def __init__(self, model, rng):
        self.model, self.rng = model, rng
        self.graph = rng.choice(list(graphs(model.graph)))
        self.node = rng.choice(self.graph.node)

    def _index(self, items):
        return self.rng.choice(range(len(items)))

    def _any_name(self):
        defined = [*(each.name for each in (*self.graph.input, *self.graph.initializer))]
        return self.rng.choice(defined + [name for node in self.graph.node for name in node.output])

    def _attribute(self, *types):
        return self.rng.choice([each for each in self.node.attribute if not types or each.type in types])

    def _declared(self):
        return self.rng.choice([*self.graph.input, *self.graph.output, *self.graph.value_info])

    def change_operator(self):
        self.node.op_type = self.rng.choice(OPERATORS)
        return self.node

    def change_domain(self):
        self.node.domain = self.rng.choice(["example", "ai.onnx.ml"])
        return self.node

    def rewire_input(self):
        self.node.input[self._index(self.node.input)] = self.rng.choice(["", "nowhere", *[self._any_name()] * 3])
        return self.node

    def drop_input(self):
        del self.node.input[self._index(self.node.input)]
        return self.node

    def add_input(self):
        self.node.input.append(self._any_name())
        return self.node

    def swap_inputs(self):
        self.node.input[0], self.node.input[1] = self.node.input[1], self.node.input[0]
        return self.node

    def add_output(self):
        self.node.output.append("extra")
        return self.node

    def rename_output(self):
        self.node.output[self._index(self.node.output)] = self.rng.choice(["", "other", self._any_name()])

    def drop_node(self):
        self.graph.node.remove(self.node)

    def move_node(self):
        moved = onnx.NodeProto.FromString(self.node.SerializeToString())
        self.graph.node.remove(self.node)
        self.graph.node.insert(0, moved)
        return moved

    def repeat_node_name(self):
        self.node.name = self.rng.choice(self.graph.node).name
        return self.node

    def drop_attribute(self):
        self.node.attribute.remove(self._attribute())
        return self.node

    def misspell_attribute(self):
        self._attribute().name += "s"
        return self.node

    def repeat_attribute(self):
        self.node.attribute.append(self._attribute())
        return self.node

    def retype_attribute(self):
        attribute = self._attribute()
        attribute.CopyFrom(helper.make_attribute(attribute.name, self.rng.choice([1, 0.5, "text", [1, 2], [0.5]])))
        return self.node

    def mislabel_attribute(self):
        self._attribute().type = self.rng.randrange(8)
        return self.node

    def change_number(self):
        attribute = self._attribute(onnx.AttributeProto.INT, onnx.AttributeProto.INTS)
        number = self.rng.choice([-9, -1, 0, 1, 2, 7, 99])
        if attribute.ints:
            attribute.ints[self._index(attribute.ints)] = number
        else:
            attribute.i = number
        return self.node

    def change_length(self):
        numbers = self._attribute(onnx.AttributeProto.INTS).ints
        numbers.append(1) if self.rng.random() < 0.5 else numbers.pop()
        return self.node

    def change_word(self):
        self._attribute(onnx.AttributeProto.STRING).s = b"other"
        return self.node

    def retype_declaration(self):
        self._declared().type.tensor_type.elem_type = self.rng.choice([0, *ELEMENT_TYPES])

    def resize_declaration(self):
        self.rng.choice(self._declared().type.tensor_type.shape.dim).dim_value = self.rng.choice([1, 7])

    def change_rank(self):
        dims = self._declared().type.tensor_type.shape.dim
        dims.add(dim_value=3) if self.rng.random() < 0.5 or not dims else dims.pop()

    def drop_type(self):
        declared = self._declared()
        declared.ClearField("type") if self.rng.random() < 0.5 else declared.type.tensor_type.ClearField("shape")

    def drop_port(self):
        ports = self.rng.choice([self.graph.input, self.graph.output])
        del ports[self._index(ports)]

    def repeat_port(self):
        ports = self.rng.choice([self.graph.input, self.graph.output, self.graph.initializer])
        ports.append(self.rng.choice(ports))

    def rename_port(self):
        self.rng.choice([*self.graph.input, *self.graph.output]).name = self.rng.choice(["", "other"])

    def resize_tensor(self):
        dims = self.rng.choice(self.graph.initializer).dims
        dims[self._index(dims)] += self.rng.choice([-9, 1])

    def reshape_tensor(self):
        self.rng.choice(self.graph.initializer).dims.append(1)

    def retype_tensor(self):
        self.rng.choice(self.graph.initializer).data_type = self.rng.choice([0, 99, *ELEMENT_TYPES])

    def change_header(self):
        self.rng.choice(
            [
                lambda: setattr(self.model, "ir_version", self.rng.choice([0, 2, 3, 99])),
                lambda: setattr(self.model.opset_import[0], "version", self.rng.choice([1, 7, 10, 12, 99])),
                lambda: self.model.ClearField("opset_import"),
                lambda: self.graph.ClearField("name"),
                lambda: self.model.metadata_props.extend([onnx.StringStringEntryProto(key="k")] * 2),
            ]
        )()


KINDS = [name for name in vars(Mutator) if not name.startswith("_")]


def mutate(model, rng):
    """A changed copy of `model`, the kind of the change, and the name of the node that it is in, if any."""
    while True:
        copy, kind = onnx.ModelProto.FromString(model.SerializeToString()), rng.choice(KINDS)
        try:
            node = getattr(Mutator(copy, rng), kind)()
        except IndexError:
            continue
        if copy != model:
            return copy, kind, node.name if node else None
