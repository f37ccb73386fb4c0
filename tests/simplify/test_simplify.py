"""What `simplify` tells of its own run."""

import oracle
import pytest

import graphlathe as gl

SHARED_NAME = """g (float[N,4] x, float[N,4] z) => (float[N,4] y) {
    s = Shape(z)  e = Expand(x, s)  y = Relu(e) }"""
OVERRIDABLE = """g (float[2] x, float[2] w) => (float[2] y) <float[2] w = {1, 4}> {
    r = Sqrt(w)  y = Add(x, r) }"""


@pytest.mark.parametrize("threads", [1, 2])
def test_it_says_when_it_leaned_on_a_name(threads):
    model = oracle.parse(SHARED_NAME)
    leaning, distinct = (gl.simplify(model, distinct_dims=flag, threads=threads) for flag in (False, True))
    assert oracle.operators(leaning) == {"Relu": 1}
    assert ['("N") as equal; --distinct-dims' in remark for remark in leaning.summary.remarks] == [True]
    assert oracle.operators(distinct) == oracle.operators(model)
    assert not distinct.summary.remarks


def test_a_name_that_saved_nothing_is_not_mentioned():
    model = oracle.parse("g (float[N] x, float[N] z) => (float[N] y) { y = Add(x, z) }")
    assert not gl.simplify(model).summary.remarks


def test_it_says_that_initializers_can_be_frozen():
    model = oracle.parse(OVERRIDABLE)
    (remark,) = gl.simplify(model).summary.remarks
    assert "override 1 initializer; --freeze-initializers" in remark
    assert oracle.operators(gl.simplify(model, freeze_initializers=True)) == {"Add": 1}


def test_it_warns_of_a_node_that_cannot_run():
    model = oracle.parse(
        """g (float[N,8] x) => (float[N,8] y) <int64[1] two = {2}> {
        n = Shape<end = 1>(x)  s = Concat<axis = 0>(n, two)  y = Expand(x, s) }"""
    )
    with pytest.raises(Exception, match="Expand"):
        oracle.run(model, oracle.random_feed(model))
    (warning,) = gl.simplify(model).summary.diagnostics
    assert warning.code == "shape-mismatch"
    assert warning.place.endswith('node that gives "y" (Expand)')


def test_a_model_without_the_default_opset_is_not_rewritten():
    model = oracle.parse("g (float[2] x) => (float[2] y) { a = Neg(x)  y = Neg(a) }")
    model.opset_import[0].domain = "custom"
    result = gl.simplify(model)
    assert oracle.operators(result) == {"Neg": 2}
    assert "not-simplified" in [each.code for each in result.summary.diagnostics]


@pytest.mark.parametrize("name", ["body", "__body"])
def test_a_graph_on_an_operator_that_takes_none_is_refused(name):
    graph = "b () => (float[2] z) { z = Neg(x) }"
    model = oracle.parse(
        f"g (float[2] x, float[2] s) => (float[2] y) {{ y = LayerNormalization<{name} = {graph}>(x, s) }}"
    )
    with pytest.raises(Exception, match="ONNXRuntimeError"):
        oracle.session(model)
    with pytest.raises(gl.Error) as caught:
        gl.simplify(model, dtype="fp16")
    assert caught.value.code == "unknown-attribute"
