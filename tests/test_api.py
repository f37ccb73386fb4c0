"""Reading and editing graphs from Python."""

import dataclasses
import gc
import threading

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from oracle import assert_close, parse, run

import graphlathe as gl

CONV = """g (float[n,1,4,4] x) => (float[n,2,4,4] y) <float[2,1,1,1] w = {2, -3}, float[n,2,4,4] c> {
    [conv] c = Conv <group=1> (x, w)
    [relu] r = Relu(c)
    [add] y = Add(c, r)
}"""

LOOP = """g (float[2] x, float[2] live, bool flag) => (float[2] y)
<float[2] outer = {1, 2}, float[2] steady = {3, 4}, float[2] first = {5, 6}, int64 n = {3}> {
    [loop] a, b, y = Loop(n, "", steady, first, live) <body = body (int64 i, bool c, float[2] s, float[2] f, float[2] l)
            => (bool c2, float[2] s2, float[2] f2, float[2] l2) {
        c2 = Identity(c)
        s2 = Identity(s)
        [changes] f2 = Add(f, outer)
        [branch] l2 = If(flag) <
            then_branch = t () => (float[2] tr) { [deep] tr = Sum(s, l, f, outer) },
            else_branch = e () => (float[2] er) { er = Add(l, x) }>
    }>
}"""


def load(text, **header):
    return gl.load(parse(text, **header))


def saved(model):
    """The model as a ModelProto, which ONNX's full checker has passed."""
    proto = onnx.load_from_string(model.to_bytes())
    onnx.checker.check_model(proto, full_check=True)
    return proto


def refusal(model, call, *arguments, **keywords):
    """The error of an edit that must leave the model as it was."""
    before = model.to_bytes()
    with pytest.raises(gl.UsageError) as caught:
        call(*arguments, **keywords)
    assert model.to_bytes() == before
    return caught.value


def dims(value_info):
    return [dim.dim_param or dim.dim_value or None for dim in value_info.type.tensor_type.shape.dim]


@pytest.fixture
def model():
    return load(CONV)


@pytest.fixture
def x():
    return np.linspace(-1, 1, 16, dtype=np.float32).reshape(1, 1, 4, 4)


def test_a_node_knows_its_neighbours(model):
    conv, relu, add = model.graph.nodes
    assert (conv.type, conv.domain, conv.name, conv.input_count, conv.output_count) == ("Conv", "", "conv", 2, 1)
    assert add.producer(1) == (relu, 0)
    assert conv.consumers("Y") == [(relu, 0), (add, 0)]
    assert (conv.input_index("W"), conv.input_index("B"), conv.output_index("Y")) == (1, 2, 0)
    assert conv.producer("X") is None
    assert (conv.input("B"), conv.producer("B"), conv.constant("B"), conv.constant("X")) == (None,) * 4
    assert add.output().is_output
    assert add.consumers() == []
    assert len({conv, model.graph.find_node("conv"), relu}) == 2
    assert conv != model.clone().graph.find_node("conv")


@pytest.mark.parametrize(
    ("call", "code"),
    [
        (lambda node: node.input(2), "out-of-range"),
        (lambda node: node.producer(-1), "out-of-range"),
        (lambda node: node.consumers(1), "out-of-range"),
        (lambda node: node.constant(7), "out-of-range"),
        (lambda node: node.set_input(4, None), "out-of-range"),
        (lambda node: node.subgraph(0), "out-of-range"),
        (lambda node: node.subgraph(-1), "out-of-range"),
        (lambda node: node.graph.remove_output(1), "out-of-range"),
        (lambda node: node.input_index("weights"), "unknown-port"),
        (lambda node: node.output("W"), "unknown-port"),
        (lambda node: node.input_descriptor("B"), "omitted-port"),
        (lambda node: node.attribute("pads"), "missing-attribute"),
        (lambda node: node.remove_attribute("pads"), "missing-attribute"),
        (lambda node: node.set_attribute("group", "two"), "attribute-type"),
        (lambda node: node.add_subgraph("group"), "attribute-type"),
        (lambda node: node.set_attribute("__x", 1), "bad-name"),
        (lambda node: node.remove_control_predecessor(node), "missing-edge"),
        (lambda node: node.output().set_data([1.0]), "not-initializer"),
        (lambda node: node.graph.remove_input(node.output()), "not-input"),
        (lambda node: node.graph.add_input("y", "float32"), "bad-name"),
        (lambda node: node.graph.add_output(node.output(), "x"), "bad-name"),
        (lambda node: setattr(node.input(0), "name", "y"), "bad-name"),
        (lambda node: node.graph.add_input("z", "float32", [-2]), "bad-descriptor"),
        (lambda node: node.set_input_descriptor("W", gl.Descriptor("int8")), "bad-descriptor"),
        (lambda node: node.erase(), "dangling-use"),
        (lambda node: node.graph.nodes[2].erase(), "dangling-use"),
        (lambda node: node.graph.remove_input(node.input(0)), "dangling-use"),
        (lambda node: node.graph.remove_initializer(node.input(1)), "dangling-use"),
        (lambda node: node.set_input(0, node.output()), "cycle"),
        (lambda node: node.set_inputs([node.input(1), node.graph.outputs[0]]), "cycle"),
        (lambda node: node.output().replace_uses_with(node.graph.nodes[1].output()), "cycle"),
        (lambda node: node.replace_with(node.graph.nodes[1]), "cycle"),
        (lambda node: node.add_control_predecessor(node.graph.nodes[2]), "cycle"),
        (lambda node: node.graph.insert_after(node.output(), "Add", node.graph.outputs), "cycle"),
    ],
)
def test_a_wrong_call_is_refused_and_changes_nothing(model, call, code):
    assert refusal(model, call, model.graph.find_node("conv")).code == code


def test_two_models_do_not_mix(model):
    other = model.clone()
    ours, theirs = model.graph.nodes[1], other.graph.nodes[0]
    for call, *arguments in [
        (ours.set_input, 0, theirs.output()),
        (ours.replace_with, theirs),
        (ours.add_control_predecessor, theirs),
        (ours.set_attribute, "body", other.graph),
        (ours.output().replace_uses_with, theirs.output()),
        (model.graph.add_node, "Neg", [theirs.output()]),
        (model.graph.add_output, theirs.output()),
    ]:
        assert refusal(model, call, *arguments).code == "other-model"


def test_a_handle_raises_once_its_node_or_its_model_is_gone():
    model = load(CONV)
    graph, (conv, relu, add) = model.graph, model.graph.nodes
    result, weights = relu.output(), conv.constant("W", copy=False)
    add.set_input(1, conv.output())
    relu.erase()
    assert (relu.valid, result.valid, conv.valid) == (False, False, True)
    for call in (lambda: relu.name, relu.erase, lambda: result.descriptor, lambda: add.set_input(0, result)):
        assert refusal(model, call).code == "stale-handle"
    del model
    gc.collect()
    for call in (lambda: conv.type, lambda: graph.nodes):
        with pytest.raises(gl.UsageError, match="destroyed"):
            call()
    assert repr(conv) == "<Node that is gone>"
    assert weights.ravel().tolist() == [2, -3]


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


def test_a_loop_is_built_from_nothing():
    model = gl.Model()
    graph = model.graph
    x = graph.add_input("x", "float32", ["n"])
    loop = graph.add_node("Loop", [graph.add_initializer("trips", np.int64(3)), None, x], outputs=["power"])
    body = loop.add_subgraph("body")
    body.add_input("i", np.int64, [])
    body.add_output(body.add_input("go", bool, []))
    body.add_output(body.add_node("Mul", [body.add_input("carried", np.float32, ["n"]), x]).output())
    graph.add_output(loop.output())
    assert gl.check(model).diagnostics == []
    assert_close(run(saved(model), {"x": np.array([2, 3], np.float32)}), [np.array([16, 81], np.float32)])


def test_scopes_hold():
    model = load(LOOP)
    graph = model.graph
    loop, changes, deep = (graph.find_node(name) for name in ("loop", "changes", "deep"))
    assert refusal(model, graph.add_node, "Neg", [changes.output()]).code == "out-of-scope"
    assert refusal(model, graph.add_output, deep.output(), "z").code == "out-of-scope"
    assert refusal(model, deep.add_control_predecessor, changes).code == "out-of-scope"
    assert refusal(model, loop.set_attribute, "copy", deep.graph).code == "out-of-scope"
    assert refusal(model, deep.set_input, 0, loop.output(2)).code == "cycle"
    assert refusal(model, deep.graph.add_node, "Neg", [loop.output()]).code == "cycle"
    assert refusal(model, deep.graph.set_output, 0, graph.find_node("branch").output()).code == "cycle"
    assert refusal(model, graph.remove_initializer, graph.find_value("outer")).code == "dangling-use"


def test_subgraphs_nest_only_as_deep_as_files_may():
    model = gl.Model()
    graph, x = model.graph, model.graph.add_input("x", "float32", [])
    with pytest.raises(gl.UsageError, match="too-deep"):
        for _ in range(100):
            graph = graph.add_node("Holder", [x], domain="example").add_subgraph("body")
    assert gl.check(model.to_bytes()).ok


def test_rewiring_keeps_the_names_of_the_outputs(model, x):
    graph = model.graph
    [original] = run(model, {"x": x})
    graph.insert_after(graph.outputs[0], "Neg")
    assert graph.output_names == [graph.outputs[0].name] == ["y"]
    assert graph.find_value("y").producer.node.type == "Neg"
    assert_close(run(saved(model), {"x": x}), [-original])
    graph.set_output(0, graph.inputs[0])
    assert graph.erase_unused() == 4
    assert graph.initializers == []
    assert [each.name for each in saved(model).graph.output] == ["y"]
    assert_close(run(saved(model), {"x": x}), [x])


def test_an_output_that_was_an_input_gets_a_name_of_its_own():
    model = load("g (float[1] x) => (float[1] x) {}")
    model.graph.insert_after(model.graph.inputs[0], "Neg")
    assert_close(run(saved(model), {"x": np.ones(1, np.float32)}), [-np.ones(1, np.float32)])


def test_iterating_skips_what_is_erased_on_the_way(model):
    visited = []
    for node in model.graph:
        visited.append(node.type)
        if node.type == "Conv":
            model.graph.nodes[1].replace_with(model.graph.add_node("Abs", [node.output()]))
    assert visited == ["Conv", "Add"]
    assert [node.op_type for node in saved(model).graph.node] == ["Conv", "Abs", "Add"]


def test_control_edges_order_the_file_and_pass_to_a_replacement():
    model = load("g (float[1] x) => (float[1] a, float[1] b) { a = Abs(x)\n b = Neg(x) }")
    first, second = model.graph.nodes
    first.add_control_predecessor(second)
    assert (first.control_predecessors, second.control_successors) == ([second], [first])
    assert [node.op_type for node in saved(model).graph.node] == ["Neg", "Abs"]
    assert refusal(model, second.set_input, 0, first.output()).code == "cycle"
    second.replace_with(replacement := model.graph.add_node("Exp", second.inputs))
    assert [node.op_type for node in saved(model).graph.node] == ["Exp", "Abs"]
    first.remove_control_predecessor(replacement)
    assert first.control_predecessors == replacement.control_successors == []


def test_patterns_give_their_nodes_and_values(model):
    conv, relu, add = model.graph.nodes
    [match] = model.graph.find_pattern("Relu(Conv(A,const1))")
    assert match == ([relu, conv], {"A": conv.input(0), "const1": conv.input(1)})
    assert [each.nodes[0] for each in model.graph.find_pattern("Add(A,Relu(A))")] == [add]
    assert model.graph.find_pattern("Relu(Relu(A))") == []
    refusal(model, model.graph.find_pattern, "Relu(")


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
        '<ir_version: 10, opset_import: ["" : 18, "com.microsoft" : 1]>\n'
        "g (float[2] x) => (float[2] y) <float[2] t> { t = com.microsoft.Gelu(x)\n y = Neg(t) }"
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


def test_reading_changes_no_byte():
    model = load(LOOP)
    before = model.to_bytes()
    assert all(repr(value) for node in model.graph for value in node.outputs)
    assert gl.check(model).ok
    assert model.to_bytes() == before


def test_element_types_are_those_of_onnx():
    for number in set(onnx.TensorProto.DataType.values()) - {0}:
        assert gl.ElementType(number).dtype == onnx.helper.tensor_dtype_to_np_dtype(number)
        assert gl.ElementType.of(gl.ElementType(number).dtype) == number


def test_reprs(model):
    conv = model.graph.nodes[0]
    conv.name = "\x1b[2J"
    assert repr(model) == "<Model onnx opset 18, 3 nodes: (x) -> (y)>"
    assert repr(model.graph) == '<Graph "g": 1 input, 3 nodes, 1 output>'
    assert repr(model.graph.nodes[2]) == '<Node "add" Add(c, r) -> y>'
    assert repr(conv.output()) == '<Value "c" float32[n,2,4,4]>'
    assert repr(conv.output_descriptor()) == "Descriptor('float32', ('n', 2, 4, 4))"
    assert "\x1b" not in repr(conv)


def test_metadata_and_domains(model):
    model.set_metadata("author", "me")
    model.import_domain("example", 3)
    assert refusal(model, model.import_domain, "", 13).code == "bad-argument"
    loaded = gl.load(saved(model))
    assert (dict(loaded.metadata), loaded.opset("example"), loaded.opset()) == ({"author": "me"}, 3, 18)


def test_a_long_chain_is_edited_node_by_node():
    """Any step that recursed would overflow the stack here, and any that walked the graph would not finish."""
    model = gl.Model()
    graph = model.graph
    value = graph.add_input("x", "float32", [2])
    for _ in range(10_000):
        value = graph.add_node("Neg", [value]).output()
    graph.add_output(value, "y")
    for node in graph:
        assert node.output_descriptor().shape == (2,)
        node.replace_with(graph.add_node("Abs", node.inputs))
    assert refusal(model, graph.nodes[0].set_input, 0, graph.outputs[0]).code == "cycle"
    assert len(graph.find_nodes("Abs")) == 10_000


def test_one_thread_saves_while_another_edits(model, x):
    done = threading.Event()

    def edit():
        while not done.is_set():
            node = model.graph.insert_after(model.graph.find_value("r"), "Identity")
            node.output().replace_uses_with(node.input(0))
            node.erase()

    editor = threading.Thread(target=edit)
    editor.start()
    try:
        copies = [copy for _ in range(20) for copy in (model.to_bytes(), gl.simplify(model).to_bytes())]
        assert all(gl.check(model).ok for _ in range(20))
    finally:
        done.set()
        editor.join()
    for copy in set(copies):
        assert_close(run(copy, {"x": x}), run(parse(CONV), {"x": x}))


GRAPH_DEF = b"""
node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } }
       attr { key: "shape" value { shape { dim { size: 2 } } } } }
node { name: "two" op: "Const" attr { key: "dtype" value { type: DT_FLOAT } }
       attr { key: "value" value { tensor { dtype: DT_FLOAT tensor_shape {} float_val: 2 } } } }
node { name: "product" op: "Mul" input: "x" input: "two" attr { key: "T" value { type: DT_FLOAT } } }
node { name: "y" op: "LeakyRelu" input: "product" input: "^two" attr { key: "T" value { type: DT_FLOAT } } }
"""


def test_a_tensorflow_graph_is_read_and_edited_in_its_own_terms():
    model = gl.load(GRAPH_DEF)
    two, product, leaky = (model.graph.find_node(name) for name in ("two", "product", "y"))
    assert (product.domain, product.constant("y"), product.attribute("T")) == ("tensorflow", 2, gl.ElementType.FLOAT32)
    assert leaky.control_predecessors == [two]
    with pytest.raises(gl.UsageError, match="alpha"):
        leaky.set_attribute("alpha", "steep")
    leaky.set_attribute("alpha", 3)
    leaky.set_attribute("note", [[1], [2]])
    assert_close(run(gl.convert(model), {"x:0": np.array([-1, 1], np.float32)}), [np.array([-6, 2], np.float32)])


def test_a_tensorflow_graph_that_an_edit_broke_is_not_converted():
    model = gl.load(GRAPH_DEF)
    model.graph.find_node("product").set_input("y", None)
    with pytest.raises(gl.Error, match="product"):
        gl.convert(model)


def test_a_tflite_graph_that_an_edit_broke_is_not_converted(public):
    model = gl.load(public / "tflite/hello_world_float.tflite")
    dense = model.graph.find_nodes("FULLY_CONNECTED")[0]
    assert dense.constant(1).shape == dense.input_descriptor(1).shape == (16, 1)
    dense.set_input(1, None)
    with pytest.raises(gl.Error, match="FULLY_CONNECTED"):
        gl.convert(model)
