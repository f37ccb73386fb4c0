"""Reading and editing graphs from Python."""

import gc
import threading

import numpy as np
import onnx
import pytest
from editing import CONV, LOOP, load, refusal, saved
from oracle import assert_close, parse, run

import graphlathe as gl


def test_nodes_with_equal_attributes_change_one_at_a_time():
    text = """g (float[4] x) => (float[4] y) {
      a = LeakyRelu<alpha = 0.5>(x)  b = LeakyRelu<alpha = 0.5>(a)  y = LeakyRelu<alpha = 0.5>(b) }"""
    model = gl.load(parse(text))
    copy = model.clone()
    first, second, _ = model.graph.nodes
    first.set_attribute("alpha", 0.25)
    second.remove_attribute("alpha")

    def slopes(of):
        return [[each.f for each in node.attribute] for node in onnx.load_from_string(of.to_bytes()).graph.node]

    assert slopes(model) == [[0.25], [], [0.5]]
    assert slopes(copy) == [[0.5]] * 3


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
