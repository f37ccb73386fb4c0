"""Android's NNAPI as a target: each of its rules broken alone, and the lowest version that a model needs."""

import re
from dataclasses import replace

import onnx
import pytest
from oracle import parse
from paths import ROOT

import graphlathe as gl

pytest.importorskip("ai_edge_litert")

from tflite_models import SAME, Spec, constant, new_model, schema
from tflite_operands import fixed, q, qw, w, window, x
from tflite_regions import DATA, FLAG, LONGER, branch, call_once, codes, loop, operator, quantised_convolution


def forwarding():
    graph = new_model()
    value = graph.input(DATA)
    return graph.output(graph.op("TANH", [value], DATA), value)


NNAPI = [
    ("nnapi-operator", operator("CUMSUM", x(2), constant(0))),
    ("nnapi-operator", call_once()),
    ("nnapi-operator", operator("RESHAPE", x(2, dtype="int32"), constant([2]))),
    ("nnapi-operator", operator("DIV", q(2), q(2))),
    ("nnapi-operator", operator("CAST", x(2, dtype="bool"), out=DATA)),
    ("nnapi-operator", operator("TANH", q(2, dtype="int16"))),
    ("nnapi-operator", operator("MUL", q(2, scale=2.0), q(2, scale=2.0))),
    ("nnapi-operator", operator("FULLY_CONNECTED", q(1, 2), qw(2, 2, axis=0), None)),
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


def onnx_model(body, constants=""):
    return parse(f"g (float[2] x, bool[1] c) => (float[2] y) {constants} {{ {body} }}").SerializeToString()


def tensorflow_model(name, dtype, *inputs):
    def node(label, op, key, operands=()):
        listed = " ".join(f'input: "{each}"' for each in operands)
        return f'node {{ name: "{label}" op: "{op}" {listed} attr {{ key: "{key}" value {{ type: {dtype} }} }} }}\n'

    return (node("x", "Placeholder", "dtype") + node("y", name, "T", inputs)).encode()


ONNX_IF = "y = If <then_branch = t () => (a) { a = Relu(x) }, else_branch = e () => (b) { b = Tanh(x) }> (c)"
BYTES = q(2, 2, dtype="uint8")
LOWEST = [
    (0, "", operator("TANH", x(2))),
    (0, "", operator("ADD", q(2, dtype="uint8"), q(2, dtype="uint8"))),
    (1, "nnapi-operator", operator("DIV", x(2), x(2))),
    (2, "nnapi-operator", operator("EXP", x(2))),
    (2, "nnapi-operator", operator("CONV_2D", x(1, 4, 4, 2), w(2, 2, 2, 2), w(2), **window(SAME, dilations=(2, 2)))),
    (2, "nnapi-operand-type", operator("TANH", x(2, dtype="float16"))),
    (2, "nnapi-operator", operator("CONV_2D", x(1, 4, 4, 4), w(2, 1, 1, 2), w(2), **window(SAME))),
    (0, "", operator("CONV_2D", x(1, 4, 4, 2), w(2, 1, 1, 2), w(2), **window(SAME))),
    (0, "", operator("FULLY_CONNECTED", BYTES, fixed(BYTES), None)),
    (2, "nnapi-operator", operator("FULLY_CONNECTED", BYTES, replace(fixed(BYTES), scale=1.0), None)),
    (1, "nnapi-operator", operator("PAD", replace(BYTES, zero=0), constant([[1, 1], [0, 0]]))),
    (2, "nnapi-operator", operator("PAD", BYTES, constant([[1, 1], [0, 0]]))),
    (0, "", operator("CONCATENATION", BYTES, BYTES, axis=0)),
    (2, "nnapi-operator", operator("CONCATENATION", BYTES, replace(BYTES, scale=1.0), axis=0)),
    (2, "nnapi-operator", operator("EMBEDDING_LOOKUP", x(2, dtype="int32"), x(2, 2, dtype="int32"))),
    (2, "nnapi-operator", operator("L2_NORMALIZATION", q(1, 1, 1, 2, dtype="uint8"))),
    (2, "nnapi-operator", operator("SUB", BYTES, BYTES)),
    (0, "", operator("SOFTMAX", x(1, 2))),
    (2, "nnapi-operator", operator("SOFTMAX", x(1, 1, 2))),
    (3, "nnapi-operator", operator("ABS", x(2, dtype="int32"))),
    (3, "nnapi-operator", operator("ADD", x(2, dtype="int32"), x(2, dtype="int32"))),
    (3, "nnapi-operator", operator("RESIZE_BILINEAR", x(1, 2, 2, 1), constant([4, 4]), halfPixelCenters=True)),
    (3, "nnapi-operand-type", quantised_convolution()),
    (3, "nnapi-operator", operator("ELU", x(2))),
    (3, "nnapi-control-flow", branch().to_bytes()),
    (3, "nnapi-control-flow", loop().to_bytes()),
    (1, "nnapi-operator", onnx_model("y = Sub(x, x)")),
    (3, "nnapi-control-flow", onnx_model(ONNX_IF)),
    (2, "nnapi-operator", onnx_model("y = Pad(x, pads, one)", "<int64[2] pads = {0, 0}, float one = {1}>")),
    (0, "", tensorflow_model("Tanh", "DT_FLOAT", "x")),
    (1, "nnapi-operator", tensorflow_model("RealDiv", "DT_FLOAT", "x", "x")),
    (2, "nnapi-operator", tensorflow_model("Rsqrt", "DT_FLOAT", "x")),
    (3, "nnapi-operator", tensorflow_model("AddV2", "DT_INT32", "x", "x")),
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


@pytest.mark.parametrize(("scans", "expected"), [(False, set()), (True, {"nnapi-scan-output"})])
def test_nnapi_has_no_scan_outputs(scans, expected):
    outer, inner = (", all", ", float[2] each") if scans else ("", "")
    body = f"""b (int64 i, bool[1] go, float[2] v) => (bool[1] again, float[2] next {inner}) {{
        again = Not(go)  next = Tanh(v)  {"each = Relu(v)" if scans else ""} }}"""
    assert codes(onnx_model(f'y {outer} = Loop <body = {body}> ("", c, x)'), "nnapi-1.3") == expected


def test_the_table_names_operators_that_exist():
    source = (ROOT / "src/check/nnapi_operators.cpp").read_text()
    table = re.sub(r'"\s+"', "", source[source.index("kOperations[]") : source.index("find_operations")])
    rows = re.findall(r'\{"([^"]*)",\s+"([^"]*)",\s+"([^"]*)"\}', table)
    onnx_names, tensorflow_names, tflite_names = (" ".join(column).split() for column in zip(*rows, strict=True))
    assert len(rows) == table.count("{{")
    assert [name for name in onnx_names if not onnx.defs.has(name)] == []
    assert [name for name in tflite_names if not hasattr(schema.BuiltinOperator, name)] == []
    operators = pytest.importorskip("tensorflow").raw_ops
    assert [name for name in tensorflow_names if not hasattr(operators, name)] == []


IMAGE = "float[1,2,6,6] x"


@pytest.mark.parametrize(
    ("inputs", "taken", "refused"),
    [
        (IMAGE, "MaxPool<kernel_shape = [2, 2]>(x)", "MaxPool<kernel_shape = [2, 2], dilations = [2, 2]>(x)"),
        (IMAGE, "AveragePool<kernel_shape = [2, 2]>(x)", "AveragePool<kernel_shape = [2, 2], dilations = [1, 2]>(x)"),
        (IMAGE, "LpPool<kernel_shape = [2, 2]>(x)", "LpPool<kernel_shape = [2, 2], p = 3>(x)"),
        (IMAGE, "LpNormalization(x)", "LpNormalization<p = 1>(x)"),
        (f"{IMAGE}, float[2,1,2,2] w", "ConvTranspose(x, w)", "ConvTranspose<dilations = [2, 2]>(x, w)"),
        (f"{IMAGE}, float[2,1,2,2] w", "ConvTranspose(x, w)", "ConvTranspose<group = 2>(x, w)"),
        (
            "float[1,4,6,6] x, float[2,2,2,2] w",
            "Conv<group = 2>(x, w)",
            "Conv<group = 2, dilations = [2, 2]>(x, w)",
        ),
        ("uint8[1,1,1,4] x, int8[1,1,1,4] z", "Cast<to = 1>(x)", "Cast<to = 1>(z)"),
        ("uint8[1,1,1,4] x, int16[1,1,1,4] z", "Cast<to = 1>(x)", "Cast<to = 1>(z)"),
        (IMAGE, "Split<axis = 2, num_outputs = 2>(x)", "Split<axis = 2>(x, sizes)"),
    ],
)
def test_options_that_no_version_has(inputs, taken, refused):
    def found(call):
        results = "y, rest" if call.startswith("Split") else "y"
        model = parse(f"g ({inputs}) => (float[?,?,?,?] y) <int64[2] sizes = {{1, 5}}> {{ {results} = {call} }}", 19)
        return {each.code for each in gl.check(model, target="nnapi-1.3").errors}

    assert (found(taken), found(refused)) == (set(), {"nnapi-operator"})
