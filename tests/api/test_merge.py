"""Joining two models. The oracle runs one after the other."""

import numpy as np
import onnx
import pytest
from oracle import assert_close, parse, random_feed, run, session

import graphlathe as gl

# Both have a value `t` and a weight `k`, and Softmax and Clip changed between their opsets.
FIRST = parse(
    """g (float[n,2,3] raw) => (float[n,2,3] scaled, float[n,2,3] extra) <float k = {2}>
    { t = Mul(raw, k) extra = Clip<min = 0.0>(t) scaled = Softmax<axis = 1>(t) }""",
    opset=9,
    ir_version=4,
)
SECOND = parse("""g (float[m,2,3] image, float[m,2,3] shift) => (float[m,2,3] y) <float k = {5}>
    { t = Mul(image, k) s = Softmax<axis = 1>(t) y = Add(s, shift) }""")


def names(model):
    return [[port.name for port in side] for side in (session(model).get_inputs(), session(model).get_outputs())]


def unary(source, op, target, kind="float[n,2]"):
    return parse(f"g ({kind} {source}) => ({kind} {target}) {{ {target} = {op}({source}) }}")


def test_across_opsets(cli, tmp_path):
    onnx.save(FIRST, tmp_path / "a.onnx")
    onnx.save(SECOND, tmp_path / "b.onnx", save_as_external_data=True, size_threshold=0)
    summary = cli.json("merge", "a.onnx", "b.onnx", "-o", "out.onnx", "--connect", "scaled=image", cwd=tmp_path)
    onnx.checker.check_model(joined := tmp_path / "out.onnx", full_check=True)
    assert summary["after"]["opsets"] == gl.info(SECOND).opsets and names(joined) == [["raw", "shift"], ["extra", "y"]]
    feed = random_feed(joined)
    scaled, extra = run(FIRST, {"raw": feed["raw"]})
    assert_close(run(joined, feed), [extra, *run(SECOND, {"image": scaled, "shift": feed["shift"]})])


def test_an_older_second_model():
    joined, feed = gl.merge(SECOND, FIRST), random_feed(SECOND)
    assert_close(run(joined, feed), run(FIRST, {"raw": run(SECOND, feed)[0]}))


def test_one_output_feeds_two_inputs():
    joined, feed = gl.merge(FIRST, SECOND, [("scaled", "image"), ("scaled", "shift")]), random_feed(FIRST)
    scaled, extra = run(FIRST, feed)
    assert_close(run(joined, feed), [extra, *run(SECOND, {"image": scaled, "shift": scaled})])


def test_names_connect_and_inputs_of_one_name_are_one():
    second = parse("g (float[n,2] h, float[n,2] x) => (float[n,2] y) { y = Sub(h, x) }")
    joined, x = gl.merge(unary("x", "Exp", "h"), second), np.float32([[1, 2]])
    assert names(joined) == [["x"], ["y"]]
    assert_close(run(joined, {"x": x}), [np.exp(x) - x])


def test_dimensions_that_share_a_name_by_chance_stay_apart():
    text = "g (float[{},2] h, float[n,2] u) => (float[?,2] y) {{ s = Shape(u) y = Reshape(h, s) }}"
    for connected, expected in (("m", "n_2"), ("n", "n")):
        joined = gl.merge(unary("x", "Exp", "h"), parse(text.format(connected)))
        assert [port.shape for port in session(joined).get_inputs()] == [["n", 2], [expected, 2]]


def test_a_model_after_itself():
    model, x = unary("x", "Sin", "y"), np.float32([[1, 2]])
    assert_close(run(gl.merge(model, model), {"x": x}), [np.sin(np.sin(x))])


@pytest.mark.parametrize(
    ("first", "second", "connect", "code"),
    [
        (FIRST, SECOND, {}, "bad-argument"),
        (FIRST, SECOND, {"scaled": "imag"}, "unknown-value"),
        (FIRST, SECOND, {"scaled": "image", "extra": "image"}, "bad-argument"),
        (unary("x", "Neg", "h"), unary("h", "Neg", "y", "int64[n,2]"), {}, "merge-mismatch"),
        (unary("x", "Neg", "h"), unary("h", "Neg", "y", "float[n,3]"), {}, "merge-mismatch"),
        (unary("x", "Neg", "h"), unary("h", "Neg", "x"), {}, "merge-name"),
    ],
)
def test_what_does_not_fit(first, second, connect, code):
    with pytest.raises(gl.Error) as raised:
        gl.merge(first, second, connect)
    assert raised.value.code == code
