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


CELLS = {
    "RNN": "fresh = Tanh(sum)  memory = Identity(c)",
    "LSTM": """gate = Sigmoid(sum)  new = Tanh(sum)  kept = Mul(gate, c)  written = Mul(gate, new)
      memory = Add(kept, written)  squashed = Tanh(memory)  fresh = Mul(gate, squashed)""",
}


@pytest.mark.parametrize("flag", [False, True])
@pytest.mark.parametrize("cell", CELLS)
def test_a_recurrent_loop_without_steps_gives_its_first_states(cell, flag):
    model = oracle.parse(f"""g (float[T,2,2] x, float[2,2] h0, float[2,2] c0) => (float[2,2] h1, float[2,2] c1)
      <float[2,2] w = {{1, -2, 0.5, 3}}, float[2,2] r = {{0.25, 1, -1, 0.5}}, int64 zero = {{0}}, bool yes = {{1}}> {{
      sizes = Shape(x)  count = Gather(sizes, zero)
      h1, c1 = Loop<body = step (int64 i, bool go, float[2,2] h, float[2,2] c)
          => (bool again, float[2,2] fresh, float[2,2] memory) {{
        again = Identity(go)  row = Gather(x, i)  p = MatMul(row, w)  q = MatMul(h, r)  sum = Add(p, q)  {CELLS[cell]}
      }}>(count, yes, h0, c0) }}""")
    result = gl.simplify(model, empty_inputs=flag)
    assert ("Loop" if flag else cell) in oracle.operators(result)
    states = {"h0": np.full((2, 2), 0.5, "f"), "c0": np.full((2, 2), -1, "f")}
    oracle.assert_same_results(model, result, [states | {"x": np.ones((t, 2, 2), "f")} for t in (3, 0)])
