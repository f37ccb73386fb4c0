"""No inexact rewrite stands before an operator that turns the last bit into a whole step, and the summary says so."""

import numpy as np
import onnx
import oracle
import pytest

import graphlathe as gl

CONSTANTS = """float ninth = {0.11111111}, float seven = {7}, float zero = {0}, float one = {1}, float big = {12582912},
  int64[2] pads = {0, 1}, int64[1] first = {0}, int64 index = {0}, int64 trips = {2}, float depth = {99},
  float[2] off_on = {0, 1}, float[1] data = {1}"""
BRANCH = "b () => (float[?] {0}) {{ {0} = {1}(t) }}"
# From `t` to `u`.
WAYS = {
    "nothing": "u = Identity(t)",
    "Pad": "u = Pad(t, pads)",
    "ReduceMax": "u = ReduceMax(t)",
    "ReduceSum": "u = ReduceSum(t)",
    "CumSum": "u = CumSum(t, index)",
    "Where": "u = Where(c, t, x)",
    "If": f"u = If(c) <then_branch = {BRANCH.format('p', 'Abs')}, else_branch = {BRANCH.format('q', 'Relu')}>",
    "Loop": """u = Loop(trips, c, t) <body = b (int64 i, bool go, float[?] p) => (bool again, float[?] q) {
      again = Identity(go)  q = Max(p, x) }>""",
    "sequence": "s = SequenceConstruct(t, x)  n = Cast<to=7>(c)  u = SequenceAt(s, n)",
}
# From `u` to `y`.
STEPS = {
    "Floor": "y = Floor(u)",
    "Round": "y = Round(u)",
    "Cast": "y = Cast<to=7>(u)",
    "Mod": "y = Mod<fmod=1>(u, seven)",
    "Range": "limit = Gather(u, index)  y = Range(zero, limit, one)",
    "Resize": 'scale = Gather(u, first)  y = Resize(data, "", scale)',
    "OneHot": "y = OneHot(u, depth, off_on)",
    "Equal": "y = Equal(u, seven)",
    "QuantizeLinear": "y = QuantizeLinear(u, seven)",
    "Add": "far = Add(u, big)  y = Sub(far, big)",
    "Atan": "d = Sub(u, seven)  r = Div(x, d)  y = Atan(r)",
}
# Each gives a whole number, or one bit beside it.
FEEDS = [{"x": np.float32([9 * k]), "c": np.array(k % 2 == 0)} for k in range(1, 14)]


def model_of(way, step):
    text = f"g (float[N] x, bool c) => (y) <{CONSTANTS}> {{ a = Mul(x, ninth)  t = Mul(a, seven)  {way}  {step} }}"
    return onnx.shape_inference.infer_shapes(oracle.parse(text))


@pytest.mark.parametrize("math", ["safe", "fast"])
@pytest.mark.parametrize(
    ("way", "step"), [*((way, "Floor") for way in WAYS), *(("nothing", step) for step in STEPS), ("If", "Range")]
)
def test_constants_are_not_regrouped_before_a_step(way, step, math):
    model = model_of(WAYS[way], STEPS[step])
    result = gl.simplify(model, math=math)
    assert oracle.operators(result)["Mul"] == 2
    assert any("held back" in remark for remark in result.summary.remarks)
    for feed in FEEDS:
        oracle.assert_close(oracle.run(result, feed), oracle.run(model, feed), rtol=0, atol=0)


@pytest.mark.parametrize("way", WAYS)
def test_they_are_before_a_smooth_operator(way):
    result = gl.simplify(model_of(WAYS[way], "y = Tanh(u)"))
    assert oracle.operators(result)["Mul"] == 1
    assert not result.summary.remarks


def test_a_rule_that_the_user_named_is_not_held_back_in_silence():
    (rule,) = gl.simplify(model_of(WAYS["nothing"], "y = Tanh(u)")).summary.rewrites.keys() - {"noop-identity"}
    result = gl.simplify(model_of(WAYS["nothing"], STEPS["Atan"]), only_rules=[rule])
    assert [f'held back "{rule}" before Atan' in remark for remark in result.summary.remarks] == [True]
