"""Constants, attributes and descriptors, from Python."""

import dataclasses

import ml_dtypes
import numpy as np
import pytest
from editing import CONV, LOOP, dims, load, saved
from onnx import numpy_helper
from oracle import assert_close, parse, run

import graphlathe as gl


def test_a_constant_is_a_copy_or_a_read_only_view(model):
    conv = model.graph.find_node("conv")
    conv.constant("W")[:] = 0
    view = conv.constant("W", copy=False)
    assert_close(view, np.array([2, -3], np.float32).reshape(2, 1, 1, 1))
    with pytest.raises(ValueError, match="read-only"):
        view[:] = 0
    with pytest.raises(ValueError, match="WRITEABLE"):
        view.flags.writeable = True


def test_constants_reach_subgraphs_by_name_and_as_unchanged_arguments():
    model = load(LOOP)
    steady, live, changing, outer = (model.graph.find_node("deep").constant(port) for port in range(4))
    assert (steady.tolist(), live, changing, outer.tolist()) == ([3, 4], None, None, [1, 2])
    loop = model.graph.find_node("loop")
    assert loop.input(1) is None
    assert [graph.name for graph in model.graph.find_node("branch").subgraphs] == ["t", "e"]
    assert loop.subgraph(0).parent == loop


def test_an_overridable_initializer_is_no_constant():
    text = (
        "g (float[1] x, float[1] w = {2}) => (float[1] y) { k = Constant <value_floats=[7.0]> ()\n y = Sum(x, w, k) }"
    )
    model = load(text)
    total = model.graph.nodes[1]
    assert (total.constant(1), total.input(1).data().tolist(), total.constant(2).tolist()) == (None, [2], [7])
    model.graph.remove_input(total.input(1))
    assert total.constant(1).tolist() == [2]
    assert [each.name for each in saved(model).graph.input] == ["x"]


@pytest.mark.parametrize(
    "array",
    [
        *(np.arange(-2, 3).astype(dtype) for dtype in ("f2", "f8", "i1", "i8", "?", "c8")),
        *(np.array([1, 0, 1, 1, 0]).astype(getattr(ml_dtypes, name)) for name in ("bfloat16", "float8_e5m2", "uint2")),
        np.array([-8, 7, -1], ml_dtypes.int4),
        np.array([0.5, -6, 3], ml_dtypes.float4_e2m1fn),
        np.arange(6, dtype=np.uint16).reshape(2, 3).T,
        np.array(1.5, np.float32),
        np.zeros((0, 3), np.int32),
        np.array([["a", "é"]], object),
    ],
    ids=lambda array: f"{array.dtype}{list(array.shape)}",
)
def test_arrays_go_in_and_out_as_onnx_has_them(array):
    model = gl.Model(opset=25)
    model.graph.add_output(model.graph.add_initializer("w", array))
    proto = saved(model)
    np.testing.assert_array_equal(numpy_helper.to_array(proto.graph.initializer[0]), array, strict=True)
    proto.graph.initializer[0].CopyFrom(numpy_helper.from_array(array, "w"))
    loaded = gl.load(proto)
    np.testing.assert_array_equal(loaded.graph.initializers[0].constant(), array, strict=True)


ATTRIBUTES = [
    (int, -3),
    (float, 0.5),
    (bool, True),
    (str, "é"),
    (bytes, b"text"),
    (bytes, b"\xff\x00"),
    (gl.ElementType, gl.ElementType.INT8),
    (list[int], [1, 2]),
    (list[float], [0.5]),
    (list[float], []),
    (list[bool], [True, False]),
    (list[str], ["a", ""]),
    (list[bytes], [b"a"]),
    (list[gl.ElementType], [gl.ElementType.BOOL]),
    (list[list[int]], [[1], [], [2, 3]]),
]


@pytest.mark.parametrize(("kind", "value"), ATTRIBUTES, ids=str)
@pytest.mark.parametrize("domain", ["", "example"])
def test_an_attribute_survives_saving_with_its_type(model, x, kind, value, domain):
    model.graph.add_node("Relu", model.graph.inputs, name="noted", domain=domain).set_attribute(
        "note", value, None if value else kind
    )
    loaded = gl.load(saved(model))
    node = loaded.graph.find_node("noted")
    assert node.attribute_names == ["note"]
    assert repr(node.attribute("note")) == repr(node.attribute("note", kind)) == repr(value)
    assert node.attributes == {"note": value}
    with pytest.raises(gl.UsageError, match="is of type [a-z ]+, not tensor"):
        node.attribute("note", np.ndarray)
    if not domain:
        assert_close(run(loaded, {"x": x}), run(parse(CONV), {"x": x}))
    node.remove_attribute("note")
    assert not node.has_attribute("note")


def test_tensors_and_graphs_are_attributes_too():
    model = load(LOOP)
    holder = model.graph.find_node("branch")
    holder.set_attribute("tensors", [np.eye(2), np.array(3)])
    holder.set_attribute("graphs", holder.subgraphs)
    loaded = gl.load(saved(model))
    holder = loaded.graph.find_node("branch")
    assert_close(holder.attribute("tensors", list[np.ndarray]), [np.eye(2), np.array(3)])
    assert [graph.nodes[0].type for graph in holder.attribute("graphs", list[gl.Graph])] == ["Sum", "Add"]
    assert holder.attribute("then_branch", gl.Graph) == holder.subgraph(0)


def test_an_attribute_takes_the_type_of_its_signature(model, x):
    graph = model.graph
    graph.insert_after(graph.outputs[0], "LeakyRelu", [], {"alpha": 2})
    graph.insert_after(graph.outputs[0], "ReduceMax", [], {"keepdims": False})
    cast = graph.insert_after(graph.outputs[0], "Cast", [], {"to": np.float64})
    assert cast.attribute("to", gl.ElementType) is gl.ElementType.FLOAT64
    assert_close(run(saved(model), {"x": x}), [np.array(6.0)])


@pytest.mark.parametrize("value", [None, {}, [1, "a"], [[0.5]], Ellipsis, [[[1]]]], ids=repr)
def test_what_is_no_attribute_is_a_type_error(model, value):
    with pytest.raises(TypeError):
        model.graph.nodes[0].set_attribute("note", value)


@pytest.mark.parametrize("simplified", [False, True])
def test_stored_shapes_follow_an_edit(model, x, simplified):
    model = gl.simplify(model) if simplified else model
    conv = model.graph.find_node("conv")
    assert conv.output_descriptor() == gl.Descriptor("float32", ["n", 2, 4, 4])
    conv.input("W").set_data(np.ones((5, 1, 3, 3), np.float32))
    assert model.graph.outputs[0].descriptor.shape == ("n", 5, 2, 2)
    conv.set_attribute("strides", [2, 2])
    conv.set_input_descriptor("X", gl.Descriptor("float32", [1, 1, 4, 4]))
    proto = saved(model)
    assert dims(proto.graph.output[0]) == dims(proto.graph.value_info[0]) == [1, 5, 1, 1]
    assert run(proto, {"x": x})[0].shape == (1, 5, 1, 1)


def test_a_size_behind_an_unknown_operator_is_dropped_when_its_input_changes():
    model = load(
        '<ir_version: 10, opset_import: ["" : 18, "custom" : 1]>\n'
        "g (float[2] x) => (float[2] y) <float[2] t> { t = custom.Gelu(x)\n y = Neg(t) }"
    )
    model.graph.inputs[0].descriptor = gl.Descriptor("float32", [3])
    proto = saved(model)
    assert dims(proto.graph.output[0]) == dims(proto.graph.value_info[0]) == [None]


def test_what_a_user_declares_behind_an_unknown_operator_is_saved_and_used(model):
    graph = model.graph
    custom = graph.insert_after(graph.find_value("c"), "Gelu", domain="com.microsoft")
    custom.set_output_descriptor(0, gl.Descriptor("float32", [None, 2, 4, 4]))
    assert graph.find_value("r").descriptor.element_type is gl.ElementType.FLOAT32
    assert {each.name: dims(each) for each in saved(model).graph.value_info}[custom.output().name] == [None, 2, 4, 4]
    assert model.opset("com.microsoft") == 1


def test_a_descriptor_is_read_back_as_it_was_set(model):
    conv, relu, _ = model.graph.nodes
    changed = dataclasses.replace(
        conv.output_descriptor(),
        shape=[1, 2, 4, 4],
        layout="NCHW",
        origin_element_type=np.int8,
        origin_shape=[1, 4, 4, None],
        origin_layout=gl.Layout.NHWC,
        quantization=gl.Quantization([0.5, 0.25], [0, 1], axis=1),
    )
    conv.set_output_descriptor("Y", changed)
    assert relu.input_descriptor(0) == changed
