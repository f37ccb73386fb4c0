"""The inputs that verifying makes: each test's result is wrong only on one kind of them."""
# ruff: noqa: E501

import numpy as np
import pytest
from oracle import parse
from verifying import normal, with_weights

import graphlathe as gl

NUMBERS = "<int64 zero = {0}, int64 one = {1}, int64 two = {2}, int64 seven = {7}, int64 window = {300}, int64[1] first = {0}, int64[1] last = {-1}, float half = {0.5}>"
POSITIONS = "s = Shape<start = 1>(x) n = Squeeze(s) r = Range(zero, n, one)"
ROWS = "float[b, t] x"
FAULTS = {
    "a mask at a batch of 1": ("float[1, 9] x, int64[1, 9] attention_mask", "m = Cast<to = 1>(attention_mask) y = @", "Mul(x, m)", "Identity(x)"),
    "a mask known by its use": (f"{ROWS}, int64[b, t] keep", "m = Cast<to = 9>(keep) y = @", "Where(m, x, half)", "Identity(x)"),
    "an additive mask": ("float[1, t, t] x, float[1, t, t] mask", "a = @ y = Softmax(a)", "Add(x, mask)", "Identity(x)"),
    "padding on the left": (f"{ROWS}, float[b, t] mask", "m = Gather<axis = 1>(mask, first) y = @", "Mul(x, m)", "Identity(x)"),
    "a row of padding": (f"{ROWS}, float[b, t] mask", "m = ReduceMax(mask, last) a = ReduceMin(m) y = @", "Mul(x, a)", "Identity(x)"),
    "nothing but padding": (f"{ROWS}, float[b, t] mask", "m = ReduceMax(mask) y = @", "Mul(x, m)", "Identity(x)"),
    "an image with mask in its name": ("float[1, 3, 8, 8] masked_image", "y = @(masked_image)", "Identity", "Relu"),
    "lengths known by their use": (f"{ROWS}, int64[b, 1] n_valid", f"{POSITIONS} k = Less(r, n_valid) y = @", "Where(k, x, half)", "Identity(x)"),
    "positions": ("float[1, t] x, int64[1, t] position_ids", f"{POSITIONS} p = @ y = Cast<to = 1>(p)", "Identity(position_ids)", "Unsqueeze(r, first)"),
    "a window": (ROWS, f"{POSITIONS} k = Less(r, window) y = @", "Where(k, x, half)", "Identity(x)"),
    "a long input": (ROWS, "e = Constant<value = int64[1] {128}>() y = @", "Identity(x)", "Slice(x, first, e, last)"),
    "an even length": (ROWS, f"{POSITIONS} m = Mod(n, two) f = Cast<to = 1>(m) y = @", "Mul(x, f)", "Identity(x)"),
    "one switch on and one off": (f"{ROWS}, bool p, bool q", "n = Not(q) c = And(p, n) y = @", "Where(c, half, x)", "Identity(x)"),
    "an integer at its constant": (f"{ROWS}, int64 mode", "c = Equal(mode, seven) y = @", "Where(c, half, x)", "Identity(x)"),
    "the id of padding": ("int64[b, t] ids", "x = Gather(table, ids) c = Equal(ids, seven) y = @", "Where(c, half, x)", "Identity(x)"),
}  # fmt: skip


@pytest.mark.parametrize("name", FAULTS)
def test_it_is_tried(compare, name):
    inputs, body, *sides = FAULTS[name]
    right, wrong = (
        with_weights(f"g ({inputs}) => (float[] y) {NUMBERS} {{ {body.replace('@', side)} }}", table=normal(100_000))
        for side in sides
    )
    assert compare(right)[0] == "same"
    assert compare(right, wrong)[0] == "differs"


def test_a_cache_is_known_by_its_use_and_tried_empty(compare):
    text = """g (float[b, t, 4] x, float[b, p, 4] memory) => (float[b, ?, 4] all, float[b, 1, 4] y) <int64[1] at = {1}> {
      all = Concat<axis = 1>(memory, x) y = ReduceSum(memory, at) }"""
    outcome, reply = compare(text, text.replace("y = ReduceSum(memory, at)", "s = Shape<start = 1, end = 2>(memory) f = Cast<to = 1>(s) r = ReduceSum(memory, at) m = Div(r, f) y = Mul(m, f)"))  # fmt: skip
    assert outcome == "differs" and "memory float32[2,0,4]" in reply


TRACED = """g (float[batch, frames] x) => (float[batch, 7] y) <int64[2] to = {0, 7}> { y = Reshape(x, to) }"""


def test_a_dynamic_dimension_that_takes_one_size_is_a_warning(tmp_path):
    for found in gl.check(parse(TRACED)), gl.ship(parse(TRACED), tmp_path / "out.onnx"):
        assert [each.code for each in found.diagnostics] == ["fixed-dimension"]
        assert '"frames"' in found.diagnostics[0].message and found.diagnostics[0].message.endswith(" 7")
    free = parse(TRACED.replace("{0, 7}", "{-1, 7}").replace("batch, 7", "?, 7"))
    assert not gl.check(free).diagnostics
    assert not gl.verify(free, free, data={"x": np.ones((2, 14))}).diagnostics


SWITCHED = "p = Relu(x) q = Neg(x) y = Where(on, p, q)"
WINDOW = "<int64[1] start = {-%d}, int64[1] end = {9999}> { y = Slice(x, start, end) }"
OVERLOOKED = {
    "an integer switch": ("float[n, 4] x, int64 flag", f"{{ on = Cast<to = 9>(flag) {SWITCHED} }}", "{ y = Relu(x) }"),
    "a switch with a default": ("float[n, 4] x, bool on = {1}", f"{{ {SWITCHED} }}", "{ y = Relu(x) }"),
    "a number with a default": ("float[n, 4] x, int64 k = {1}", f"<int64 c = {{7}}> {{ on = Less(k, c) {SWITCHED} }}", "{ y = Relu(x) }"),
    "data that is also a mask": ("float[b, t] x", *(f"{{ m = Cast<to = 9>(x) s = {each} y = Where(m, s, x) }}" for each in ("Mul(x, x)", "Sqrt(x)"))),
    "a length on the first axis": ("float[T, 4] x", WINDOW % 64, WINDOW % 8),
    "a tie with a threshold": ("float[n, 4] x, float t", *(f"<float c = {{0.5}}> {{ on = {each}(t, c) {SWITCHED} }}" for each in ("Greater", "GreaterOrEqual"))),
}  # fmt: skip


@pytest.mark.parametrize("name", OVERLOOKED)
def test_inputs_that_are_easily_overlooked(name, compare):
    inputs, *bodies = OVERLOOKED[name]
    right, wrong = (f"g ({inputs}) => (float[?, ?] y) {body}" for body in bodies)
    assert (compare(right)[0], compare(right, wrong)[0]) == ("same", "differs")


def test_a_signal_without_a_batch_is_long_enough(compare):
    text = "g (float[n] audio) => (float[1, 4, ?] y) <int64[2] a = {0, 1}> { u = Unsqueeze(audio, a) y = Conv(u, w) }"
    assert compare(with_weights(text, w=normal(4, 1, 400)))[0] == "same"


@pytest.mark.parametrize("sizes", ["b, t", "?, ?"])
def test_a_size_that_is_fixed_on_one_input_goes_for_the_others(sizes, compare):
    text = "g (float[{}] x, float[{}] z) => (float[?, ?] y) <int64 one = {{1}}> {{ c = {} y = Add(x, c) }}"
    original = text.format(sizes, sizes, "CumSum(z, one)")
    assert compare(original, text.format("1, 20", sizes, "Identity(z)"))[0] == "differs"
    outcome, reply = compare(original, text.format("1, 20", sizes, "CumSum(z, one)"))
    assert outcome == "same" and '"size": 1}' not in reply.replace('"axis 0 of z", "size": 1}', "")


def test_an_empty_batch_is_tried_beside_a_recurrent_layer(compare):
    text = """g (float[batch, 5, 4] x, float[5, 1, 4] z) => (float[batch, 20] y, float[5, 1, 1, 3] h)
      <int64[2] s = {%s}> { y = Reshape(x, s) h = LSTM<hidden_size = 3>(z, w, r) }"""
    models = [with_weights(text % shape, w=normal(1, 12, 4), r=normal(1, 12, 3)) for shape in ("-1, 20", "0, -1")]
    assert compare(*models, empty_inputs=True)[0] == "differs"


def test_data_is_fitted_to_defaults_and_to_fixed_shapes(compare, tmp_path):
    text = "g (float[%s, 2] x, float[2] gain = {2, 3}) => (float[?, 2] y) { y = Mul(x, gain) }"
    np.savez(data := str(tmp_path / "data.npz"), x=np.ones((3, 2)), gain=np.ones(2))
    assert compare(text % "n", data=data)[0] == "same"
    outcome, reply = compare(text % "n", text % "1", data=data)
    assert outcome == "unverified" and "the model takes [1,2]" in reply
