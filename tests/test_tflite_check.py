"""Checking TFLite files: damage, faults in what they say, and each rule of control flow and of NNAPI broken alone."""

import struct
from dataclasses import replace

import numpy as np
import pytest
from oracle import parse

import graphlathe as gl

pytest.importorskip("ai_edge_litert")

from tflite_cases import q, qbias, qw, w, window, x
from tflite_models import SAME, VALID, Spec, assert_converts, constant, new_model, schema, single

DATA, FLAG = Spec(shape=(2,)), Spec("bool", (1,))
INTEGERS, LONGER = Spec("int32", (2,)), Spec(shape=(3,))
STEPS = Spec("int8", (2,), scale=0.5)


def codes(model, target=""):
    content = model if isinstance(model, bytes) or not hasattr(model, "table") else model.to_bytes()
    return {diagnostic.code for diagnostic in gl.check(content, target=target).errors}


def region(graph, inputs, outputs):
    """A subgraph. An output is a Spec to compute, the number of an input to pass through, or a constant."""
    part = graph.subgraph()
    arguments = [part.input(spec) for spec in inputs]
    for spec in outputs:
        if isinstance(spec, int):
            part.output(arguments[spec])
        elif spec.role == "constant":
            part.output(part.tensor(spec))
        else:
            part.output(part.op("CAST", arguments[:1], spec))
    return part.index


def branch(condition=FLAG, operands=(DATA,), takes=None, gives=(DATA,), results=(DATA,), **indices):
    """An IF that is sound but for what the arguments change in its `then` branch."""
    graph = new_model()
    indices = {
        "thenSubgraphIndex": region(graph, takes or operands, gives),
        "elseSubgraphIndex": region(graph, operands, results),
    } | indices
    return graph.output(*graph.op("IF", [graph.input(s) for s in (condition, *operands)], list(results), **indices))


def loop(values=(DATA,), asks=None, decides=(FLAG,), takes=None, gives=None, results=None, used=1, **indices):
    """A WHILE that is sound but for what the arguments change. Its first `used` results are the model's."""
    graph = new_model()
    indices = {
        "condSubgraphIndex": region(graph, asks or values, decides),
        "bodySubgraphIndex": region(graph, takes or values, gives or values),
    } | indices
    outputs = graph.op("WHILE", [graph.input(spec) for spec in values], list(results or values), **indices)
    return graph.output(*outputs[:used])


def call_once(operands=(), takes=()):
    graph = new_model()
    value = graph.input(DATA)
    graph.op("CALL_ONCE", [value for _ in operands], [], initSubgraphIndex=region(graph, takes, []))
    return graph.output(graph.op("NEG", [value], DATA))


def per_channel(scales, axis=0):
    return Spec("int8", (2, 2), scale=scales, axis=axis)


CONTROL_FLOW = [
    ("branch-condition", branch(condition=Spec("int32", (1,)))),
    ("branch-condition", branch(condition=Spec("bool", (2,)))),
    ("branch-argument-count", branch(takes=(DATA, DATA))),
    ("branch-argument-type", branch(takes=(INTEGERS,))),
    ("branch-result-count", branch(gives=(DATA, DATA))),
    ("branch-result-type", branch(gives=(INTEGERS,))),
    ("boundary-quantization", branch(operands=(STEPS,), takes=(replace(STEPS, scale=0.25),))),
    ("boundary-quantization", branch(gives=(replace(STEPS, zero=1),), results=(STEPS,))),
    ("boundary-quantization", branch(operands=(per_channel([1, 2]),), takes=(per_channel([1, 3]),))),
    ("boundary-quantization", branch(operands=(per_channel([1, 2]),), takes=(per_channel([1, 2], axis=1),))),
    ("subgraph-out-of-range", branch(thenSubgraphIndex=3)),
    ("subgraph-out-of-range", loop(bodySubgraphIndex=-1)),
    ("subgraph-cycle", branch(elseSubgraphIndex=0)),
    ("while-condition", loop(decides=(Spec("int32", (1,)),))),
    ("while-condition", loop(decides=(Spec("bool", (1, 1)),))),
    ("while-condition", loop(decides=(FLAG, FLAG))),
    ("while-argument-count", loop(asks=(DATA, DATA))),
    ("while-argument-count", loop(takes=(DATA, DATA))),
    ("while-argument-type", loop(asks=(INTEGERS,))),
    ("while-result-count", loop(gives=(DATA, DATA))),
    ("while-result-count", loop(results=(DATA, DATA))),
    ("while-carried-type", loop(gives=(INTEGERS,))),
    ("while-result-type", loop(results=(INTEGERS,))),
    ("boundary-quantization", loop(values=(STEPS,), gives=(replace(STEPS, scale=0.25),))),
    ("while-same-subgraph", loop(values=(FLAG,), bodySubgraphIndex=1)),
    ("call-once-operands", call_once(operands=(DATA,))),
    ("call-once-operands", call_once(takes=(DATA,))),
]


@pytest.mark.parametrize(("code", "model"), CONTROL_FLOW, ids=[code for code, _ in CONTROL_FLOW])
def test_control_flow_rule(code, model):
    assert codes(model) == {code}
    with pytest.raises(gl.Error, match=code):
        gl.convert(model.to_bytes())


def operator(name, *operands, out=None, **options):
    return single(name, operands, out or replace(operands[0], data=None), options)[0]


def forwarding():
    graph = new_model()
    value = graph.input(DATA)
    return graph.output(graph.op("TANH", [value], DATA), value)


NNAPI = [
    ("nnapi-operator", operator("CUMSUM", x(2), constant(0))),
    ("nnapi-operator", call_once()),
    ("nnapi-operand-type", operator("ADD", x(2, dtype="int64"), x(2, dtype="int64"))),
    ("nnapi-condition", branch(condition=Spec("bool", ()))),
    ("nnapi-condition", loop(decides=(Spec("bool", ()),))),
    ("nnapi-shape", branch(takes=(LONGER,))),
    ("nnapi-shape", branch(gives=(LONGER,))),
    ("nnapi-shape", loop(gives=(LONGER,))),
    ("nnapi-shape", loop(results=(LONGER,))),
    ("nnapi-no-result", loop(used=0)),
    ("nnapi-empty-subgraph", branch(gives=(constant([1.0, 2.0]),))),
    ("nnapi-input-is-output", branch(gives=(DATA, 0), results=(DATA, DATA))),
    ("nnapi-input-is-output", loop(values=(DATA, DATA), gives=(DATA, 0))),
    ("nnapi-input-is-output", forwarding()),
    ("nnapi-unknown-size", loop(values=(Spec(shape=(-1,)),))),
]


@pytest.mark.parametrize(("code", "model"), NNAPI, ids=[code for code, _ in NNAPI])
def test_nnapi_rule(code, model):
    assert codes(model, "nnapi-1.3") - codes(model) == {code}
    assert not any(other.startswith("nnapi") for other in codes(model))


def test_nnapi_wants_a_result_of_a_branch():
    graph = new_model()
    part = graph.subgraph()
    part.op("NEG", [part.input(DATA)], DATA)
    value = graph.input(DATA)
    graph.op("IF", [graph.input(FLAG), value], [], thenSubgraphIndex=1, elseSubgraphIndex=1)
    assert codes(graph.output(graph.op("NEG", [value], DATA)), "nnapi-1.3") == {"nnapi-no-result"}


def quantised_convolution():
    image, weights = q(1, 4, 4, 2), qw(2, 1, 1, 2, axis=0)
    return operator("CONV_2D", image, weights, qbias(2, image, weights), **window(VALID))


def onnx_model(body):
    return parse(f"g (float[2] x, bool[1] c) => (float[2] y) {{ {body} }}").SerializeToString()


ONNX_IF = "y = If <then_branch = t () => (a) { a = Relu(x) }, else_branch = e () => (b) { b = Tanh(x) }> (c)"
LOWEST = [
    (0, "", operator("TANH", x(2))),
    (0, "", operator("ADD", q(2, dtype="uint8"), q(2, dtype="uint8"))),
    (1, "nnapi-operator", operator("DIV", x(2), x(2))),
    (2, "nnapi-operator", operator("EXP", x(2))),
    (2, "nnapi-operator", operator("CONV_2D", x(1, 4, 4, 2), w(2, 2, 2, 2), w(2), **window(SAME, dilations=(2, 2)))),
    (2, "nnapi-operand-type", operator("TANH", x(2, dtype="float16"))),
    (3, "nnapi-operand-type", quantised_convolution()),
    (3, "nnapi-operator", operator("ELU", x(2))),
    (3, "nnapi-control-flow", branch().to_bytes()),
    (3, "nnapi-control-flow", loop().to_bytes()),
    (1, "nnapi-operator", onnx_model("y = Sub(x, x)")),
    (3, "nnapi-control-flow", onnx_model(ONNX_IF)),
]


@pytest.mark.parametrize(("minor", "code", "model"), LOWEST, ids=[f"{minor}-{code}" for minor, code, _ in LOWEST])
def test_lowest_nnapi_version(minor, code, model):
    result = gl.check(model, target=f"nnapi-1.{minor}")
    assert not result.errors
    assert any(f"1.{minor}" in remark for remark in result.remarks)
    if minor > 0:
        assert codes(model, f"nnapi-1.{minor - 1}") == {code}


def test_nnapi_counts_a_value_passed_through_among_the_n():
    model = loop(values=(DATA,) * 4, gives=(DATA, DATA, 2, 3))
    result = gl.check(model.to_bytes(), target="nnapi-1.3")
    assert not result.errors
    assert any("m=1, k=1, n=2" in remark for remark in result.remarks)


def small_model():
    graph = new_model()
    return graph.output(graph.op("ADD", [graph.input(DATA), constant([1.0, 2.0])], DATA))


def changed(part, **fields):
    graph = small_model()
    parts = {"input": graph.table.tensors[0], "constant": graph.table.tensors[1], "node": graph.table.operators[0]}
    for name, value in fields.items():
        setattr((parts | {"graph": graph.table})[part], name, value)
    return graph


FAULTS = [
    ("index-out-of-range", changed("node", inputs=[0, 9])),
    ("index-out-of-range", changed("node", opcodeIndex=1)),
    ("index-out-of-range", changed("constant", buffer=7)),
    ("index-out-of-range", changed("graph", outputs=[-2])),
    ("undefined-value", changed("graph", inputs=[])),
    ("constant-overwritten", changed("node", outputs=[2, 1])),
    ("tensor-data-size", changed("constant", shape=[3])),
    ("tensor-data-size", changed("constant", type=schema.TensorType.STRING)),
    ("bad-shape", changed("constant", shape=[2**31 - 1] * 3)),
    ("unknown-element-type", changed("input", type=99)),
    ("bad-quantization", changed("input", type=9, quantization=schema.QuantizationParametersT(scale=[1, 2, 3]))),
    ("bad-quantization", changed("input", type=9, quantization=schema.QuantizationParametersT(scale=[np.nan]))),
]


@pytest.mark.parametrize(("code", "model"), FAULTS, ids=[code for code, _ in FAULTS])
def test_fault_in_a_file(code, model):
    assert codes(model) == {code}
    with pytest.raises(gl.Error, match=code):
        gl.convert(model.to_bytes())


@pytest.mark.parametrize("depth", [40, 100])
def test_subgraphs_that_call_each_other_cannot_take_all_memory(depth):
    graph = part = new_model()
    for index in range(1, depth):
        value = part.input(FLAG)
        # Tensors that nothing uses count towards the limit, and make it come sooner.
        part.table.tensors += part.table.tensors * 200
        part.output(part.op("IF", [value, value], FLAG, thenSubgraphIndex=index, elseSubgraphIndex=index))
        part = graph.subgraph()
    part.output(part.input(FLAG))
    with pytest.raises(gl.Error, match="subgraph-limit"):
        gl.load(graph.to_bytes())


def test_a_buffer_may_lie_past_two_gigabytes(cli, tmp_path):
    graph, path, offset = small_model(), tmp_path / "large.tflite", 2**31 + 64
    graph.model.buffers[1] = schema.BufferT(offset=offset, size=8)
    with path.open("wb") as file:
        file.write(graph.to_bytes())
        file.seek(offset)
        file.write(struct.pack("<2f", 1, 2))
    expected = assert_converts(small_model().to_bytes(), [[x(2).data]]).result
    assert gl.convert(path).to_bytes() == expected.to_bytes()
    with path.open("r+b") as file:
        file.truncate(offset + 4)
    assert "outside the file" in cli("convert", path, "-o", tmp_path / "out.onnx", status=1).stderr


@pytest.mark.parametrize("model", [loop((FLAG,)).to_bytes(), quantised_convolution()], ids=["loop", "convolution"])
def test_a_damaged_file_is_converted_or_refused(model):
    rng, refused = np.random.default_rng(0), 0
    cut = [model[:size] for size in range(8, len(model), 16)]
    flipped = [model[:at] + bytes([rng.integers(256)]) + model[at + 1 :] for at in range(8, len(model))]
    for content in cut + flipped:
        try:
            gl.convert(content).to_bytes()
        except gl.Error as error:
            assert error.code != "internal", str(error)
            refused += 1
    assert len(cut) <= refused < len(cut) + len(flipped)


def test_info_and_the_graph_speak_tflite(cli, tmp_path):
    (tmp_path / "model.tflite").write_bytes(quantised_convolution())
    assert "CONV_2D" in cli("info", tmp_path / "model.tflite").stdout
    model = gl.load(tmp_path / "model.tflite")
    (node,) = model.graph.nodes
    assert (node.type, node.attributes["padding"], node.attributes["stride_w"]) == ("CONV_2D", "VALID", 1)
