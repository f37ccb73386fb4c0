"""Every way to encode an ONNX model that protobuf allows. Its own parser says what each means."""

import random

import numpy as np
import onnx
import oracle
import pytest
from google.protobuf.descriptor import FieldDescriptor as Field
from onnx import TensorProto, helper, numpy_helper

import graphlathe as gl

VARINT, FIXED64, BYTES, GROUP, GROUP_END, FIXED32 = range(6)
FIXED = {Field.TYPE_FLOAT: (FIXED32, "<f4"), Field.TYPE_DOUBLE: (FIXED64, "<f8")}


def varint(number, spare=0):
    """With `spare` bytes more than it needs, as far as there is room."""
    number %= 1 << 64
    length = min(10, max(1, -(-number.bit_length() // 7)) + spare)
    return bytes(number >> 7 * i & 127 | (128 if i + 1 < length else 0) for i in range(length))


def field(number, kind, payload=b"", spare=0):
    return varint(number << 3 | kind, spare) + (varint(len(payload), spare) if kind == BYTES else b"") + payload


class Respeller:
    """Encodes a message with its fields shuffled, split, overridden, packed or not, and in more bytes than needed."""

    def __init__(self, seed):
        self.rng = random.Random(seed)

    def scalar(self, described, value):
        if described.type in FIXED:
            return FIXED[described.type][0], np.array(value, FIXED[described.type][1]).tobytes()
        if isinstance(value, str | bytes):
            return BYTES, value.encode() if isinstance(value, str) else value
        return VARINT, varint(value, self.rng.choice([0, 0, 9]))

    def occurrences(self, described, value):
        """The kind and payload of each, in the order that they must keep."""
        if described.message_type and described.is_repeated:
            return [(BYTES, b"".join(self.fields(each))) for each in value]
        if described.message_type:
            parts = self.fields(value)
            cut = self.rng.randint(0, len(parts))
            return [(BYTES, b"".join(half)) for half in (parts[:cut], parts[cut:])]
        if not described.is_repeated:
            stale = "stale" if isinstance(value, str | bytes) else 1
            return [self.scalar(described, each) for each in [stale, value][self.rng.randrange(2) :]]
        items = [self.scalar(described, each) for each in value]
        start, end = sorted(self.rng.randint(0, len(items)) for _ in range(2))
        if items[0][0] != BYTES:
            items[start:end] = [(BYTES, b"".join(payload for _, payload in items[start:end]))]
        return items

    def fields(self, message):
        queues = []
        for described, value in message.ListFields():
            queue = self.occurrences(described, value)
            queues.append([field(described.number, *each, spare=self.rng.choice([0, 0, 2])) for each in queue])
            if described.name == "tensor_type":
                queues[-1][:0] = [field(1, BYTES, field(2, BYTES, field(1, BYTES))), field(4, BYTES)]
            if described.name == "dim_value":
                queues[-1].insert(0, field(2, BYTES, b"stale"))
        turns = [queue for queue in queues for _ in queue]
        self.rng.shuffle(turns)
        return [queue.pop(0) for queue in turns]


def everything():
    model = oracle.parse("""<ir_version: 10, opset_import: ["": 18, "local": 1], producer_name: "two
lines", metadata_props: ["a": "b"]>
        g (float[n,3] x, bool flag, seq(float[2]) list) => (float[n,3] y, float[2] item)
          <int64 zero = {0}, double[2] d = {1, -2}, int32[3] i = {1, -2, 3}, string[2] s = {"a", ""}, float[n,3] r> {
            k = Constant <value = float[3] {1, 2, 3}> ()
            list_of = Constant <value_floats = [0.5, 1.5, 2.5]> ()
            r = local.Scaled <alpha = 0.25> (x)
            t = Transpose <perm = [0, 1]> (r)
            item = SequenceAt(list, zero)
            y = If(flag) <then_branch = a () => (float[n,3] p) { p = Add(t, k) },
                          else_branch = b () => (float[n,3] q) { q = Mul(t, list_of) }>
        }
        <domain: "local", opset_import: ["": 18]>
        Scaled <alpha> (a) => (b) { b = LeakyRelu <alpha: float = @alpha> (a) }""")
    model.graph.initializer.append(numpy_helper.from_array(np.arange(300, dtype="f"), "large"))
    model.graph.initializer[-1].data_location = TensorProto.DEFAULT
    parts = numpy_helper.from_array(np.ones(2, "f"), "sparse"), numpy_helper.from_array(np.array([1, 5]))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, [2, 4]))
    return model


def test_any_spelling_is_the_same_model():
    model = everything()
    for seed in range(200):
        content = b"".join(Respeller(seed).fields(model))
        assert onnx.ModelProto.FromString(content) == model
        assert oracle.to_proto(gl.load(content)) == model, seed


def test_unknown_fields_of_every_wire_type_are_carried_through():
    inner = field(5, GROUP) + field(1, BYTES, b"x") + field(5, GROUP_END)
    unknown = field(100, VARINT, b"\x01") + field(101, FIXED64, bytes(8)) + field(102, FIXED32, bytes(4))
    unknown += field(103, BYTES, b"new") + field(104, GROUP) + inner + field(104, GROUP_END)
    model = everything()
    graph, function = model.graph, model.functions[0]
    messages = [model, model.opset_import[0], function, function.node[0], graph, graph.input[0], graph.input[0].type]
    messages += [graph.node[0], graph.node[0].attribute[0], graph.node[0].attribute[0].t, graph.initializer[0]]
    for message in [*messages, graph.sparse_initializer[0], graph.value_info[0], graph.output[0]]:
        message.MergeFromString(unknown)
    model.training_info.add().algorithm.name = "training"
    assert oracle.to_proto(gl.load(model)) == model


@pytest.mark.parametrize(
    "tail",
    [
        field(100, GROUP),
        field(100, GROUP_END),
        field(100, GROUP) + field(101, GROUP_END),
        field(100, VARINT, b"\x80" * 10 + b"\x00"),
        field(100, 6),
        field(0, VARINT, b"\x00"),
        field(7, BYTES, field(5, BYTES, field(2, VARINT, b"\x01") + field(4, BYTES, bytes(5)))),
    ],
)
def test_what_protobuf_refuses_is_refused(tail):
    content = everything().SerializeToString() + tail
    with pytest.raises(Exception, match="pars"):
        onnx.ModelProto.FromString(content)
    with pytest.raises(gl.Error, match="damaged-file"):
        gl.load(content)
