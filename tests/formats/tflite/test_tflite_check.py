"""Checking TFLite files: damage, faults in what they say, and each rule of control flow broken alone."""

import struct
from dataclasses import replace

import numpy as np
import pytest

import graphlathe as gl

pytest.importorskip("ai_edge_litert")

from tflite_models import Spec, assert_converts, constant, new_model, schema
from tflite_operands import x
from tflite_regions import DATA, FLAG, INTEGERS, STEPS, branch, call_once, codes, composite, loop, quantised_convolution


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
    ("call-argument-count", composite(takes=(DATA, DATA))),
    ("call-argument-type", composite(takes=(INTEGERS,))),
    ("call-result-count", composite(gives=(DATA, DATA))),
    ("call-result-type", composite(gives=(INTEGERS,))),
]


@pytest.mark.parametrize(("code", "model"), CONTROL_FLOW, ids=[code for code, _ in CONTROL_FLOW])
def test_control_flow_rule(code, model):
    assert codes(model) == {code}
    with pytest.raises(gl.Error, match=code):
        gl.convert(model.to_bytes())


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


def test_a_long_name_cannot_be_given_to_any_number_of_outputs():
    graph = small_model()
    graph.table.tensors[2].name, graph.table.outputs = "n" * 50_000, [2] * 5_000
    with pytest.raises(gl.Error, match="subgraph-limit"):
        gl.load(graph.to_bytes())


def test_tensors_cannot_share_one_buffer_without_end():
    graph = small_model()
    large = graph.table.tensors[graph.tensor(constant(np.zeros(1 << 16, np.float32)))]
    graph.table.tensors += [large] * 600
    with pytest.raises(gl.Error, match="tensor-limit"):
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
