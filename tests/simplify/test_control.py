"""The limits of inlining and of inference in nested loops. The rewrites themselves are in rewrites/control."""

import oracle
import pytest

import graphlathe as gl

CALLER = '<ir_version: 9, opset_import: ["" : 18, "local" : 1]> g (float[2,3] x) => (float[2,3] y) { y = local.F0(x) }'


def function(name, body, opset=18):
    return f'<domain: "local", opset_import: ["" : {opset}, "local" : 1]> {name} (v) => (out) {{ {body} }}'


def inlined(*functions):
    return gl.simplify(oracle.parse("\n".join([CALLER, *functions])), inline_functions=True)


def test_inlining_removes_the_functions_and_their_opset():
    result = oracle.to_proto(inlined(function("F0", "out = Tanh(v)", opset=17)))
    assert (list(result.functions), [each.domain for each in result.opset_import]) == ([], [""])
    assert oracle.operators(result) == {"Tanh": 1}


def test_an_operator_that_differs_between_the_opsets_is_refused():
    with pytest.raises(gl.Error, match="Softmax of opset 11"):
        inlined(function("F0", "out = Softmax(v)", opset=11))


def test_recursion_is_refused():
    with pytest.raises(gl.Error, match="recurs|itself"):
        inlined(function("F0", "out = local.F1(v)"), function("F1", "out = local.F0(v)"))


def test_exponential_expansion_is_refused():
    doubling = [function(f"F{i}", f"a = local.F{i + 1}(v)  out = local.F{i + 1}(a)") for i in range(40)]
    with pytest.raises(gl.Error) as refusal:
        inlined(*doubling, function("F40", "out = Tanh(v)"))
    assert refusal.value.code == "function-too-large"


def test_deeply_nested_loops_that_all_grow_their_value():
    depth = 24
    body = f"t{depth} = Concat<axis = 0>(x, x, x)"
    for i in reversed(range(depth)):
        body = f"""r{i} = Loop(n, "", x) <body = b{i} (int64 i{i}, bool c{i}, float[?] s{i})
            => (bool d{i}, float[?] u{i})
            {{ d{i} = Identity(c{i})  {body}  u{i} = Concat<axis = 0>(s{i}, t{i + 1}) }}>  t{i} = Sin(r{i})"""
    model = oracle.parse(f"g (int64 n, float[2] x) => (float[?] t0) {{ {body} }}")
    (size,) = oracle.to_proto(gl.simplify(model, only_rules=[])).graph.output[0].type.tensor_type.shape.dim
    assert not size.HasField("dim_value")
