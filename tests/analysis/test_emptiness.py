"""`--empty-inputs`, and the two exceptions for empty tensors that hold without it."""

import numpy as np
import oracle
import pytest

import graphlathe as gl

ATTENTION = """g (float[B,2,S,4] q, float[B,2,S,4] k, float[B,2,S,4] v) => (float[B,2,S,4] y) <float scale = {0.5}> {
  t = Transpose<perm=[0, 1, 3, 2]>(k)  p = MatMul(q, t)  s = Mul(p, scale)  a = Softmax(s)  y = MatMul(a, v) }"""
JOINED = """g (float[B,S,4] x) => (int64[3] y) <int64[1] four = {4}, int64[2] rows = {-1, 4}> {
  outer = Shape<end=2>(x)  flat = Reshape(x, rows)  target = Concat<axis=0>(outer, four)
  back = Reshape(flat, target)  y = Shape(back) }"""
FEEDS = {
    ATTENTION: [dict.fromkeys("qkv", np.ones((b, 2, s, 4), "f")) for b, s in [(3, 3), (0, 3), (3, 0), (0, 0)]],
    JOINED: [{"x": np.ones((b, s, 4), "f")} for b, s in [(3, 3), (0, 0)]],
}


@pytest.mark.parametrize("options", [{"empty_inputs": True}, {"math": "exact"}])
@pytest.mark.parametrize("text", FEEDS, ids=["attention", "reshape"])
def test_every_empty_input_gives_the_same_result(text, options):
    model = oracle.parse(text)
    result = gl.simplify(model, opset=23, **options)
    oracle.assert_same_results(model, result, FEEDS[text])
    assert not any("empty" in remark for remark in result.summary.remarks)


@pytest.mark.parametrize("text", FEEDS, ids=["attention", "reshape"])
def test_without_the_flag_the_result_is_smaller_and_the_summary_names_the_flag(text):
    model = oracle.parse(text)
    result, strict = (gl.simplify(model, opset=23, empty_inputs=flag) for flag in (False, True))
    assert result.summary.after.nodes < strict.summary.after.nodes
    assert any("--empty-inputs" in remark for remark in result.summary.remarks)


def test_fixed_sizes_need_no_flag(cli, tmp_path):
    gl.load(oracle.parse(ATTENTION)).save(tmp_path / "in.onnx")
    shapes = [word for name in "qkv" for word in ("--input-shape", f"{name}:1,2,3,4")]
    cli("simplify", tmp_path / "in.onnx", "-o", tmp_path / "out.onnx", "--opset", 23, "--empty-inputs", *shapes)
    assert oracle.operators(tmp_path / "out.onnx") == {"Attention": 1}
