"""Verdicts that depend on a model's types, functions and branches, or on the flags."""

import os

import numpy as np
import onnx
import pytest
from oracle import parse, run
from verifying import normal, unary, with_weights

import graphlathe as gl


def test_a_classifier_that_gives_maps(compare):
    text = """<ir_version: 9, opset_import: ["" : 17, "ai.onnx.ml" : 1]>
      g (float[n, 2] x) => (int64[n] label, seq(map(int64, float)) p) {
        label, s = ai.onnx.ml.LinearClassifier<coefficients = [1.0, 2.0, -1.0, 0.5], intercepts = [0.0, 0.1],
                                               classlabels_ints = [0, 1]>(x)
        p = ai.onnx.ml.ZipMap<classlabels_int64s = [0, %d]>(s) }"""
    assert (compare(text % 1)[0], compare(text % 1, text % 2)[0]) == ("same", "differs")


def test_a_sequence_as_the_output_of_an_old_opset(compare):
    text = "g (float[n, 2] x) => (seq(float) y) { y = SplitToSequence<axis = %d>(x) }"
    a, b = (parse(text % axis, 12) for axis in (0, 1))
    assert (compare(a)[0], compare(a, b)[0]) == ("same", "differs")


def test_a_functions_default_attribute_counts(compare):
    text = """<ir_version: 9, opset_import: ["" : 17, "my" : 1]> g (float[n, 4] x) => (float[n, 4] y) { y = my.F(x) }
      <domain: "my", opset_import: ["" : 17]> F <a: float = %s> (u) => (v) { v = LeakyRelu<alpha: float = @a>(u) }"""
    assert compare(text % 0.5, unary("y = LeakyRelu<alpha = 0.5>(x)"))[0] == "same"
    assert compare(text % 0.5, text % 0.9)[0] == "differs"


@pytest.mark.parametrize(("opset", "flags"), [(23, {}), (11, {"atol": 1e-12}), (11, {"rtol": 1e-6})])
def test_a_row_that_no_token_reaches(opset, flags, compare):
    table = normal(30000, 8)
    spoilt = np.where(np.arange(30000)[:, None] == 101, np.float32(0), table)
    a, b = (
        with_weights("g (int64[b, t] i) => (float[b, t, 8] y) { y = Gather(w, i) }", w=each) for each in (table, spoilt)
    )
    a.opset_import[0].version, b.opset_import[0].version = 11, opset
    assert compare(a, b, **flags)[0] == "differs"


def test_a_tolerance_does_not_switch_off_the_final_run(compare):
    """ONNX Runtime makes `(1 / x) * b` a quotient, also on integers."""
    head = "g (int64[n, 4] a, int64[n, 4] b) => (int64[n, 4] y) <int64 one = {1}, int64 two = {2}> "
    right, tripping = (
        f"{head} {{ p = Abs(a) x = Add(p, two) {each} y = Mul(r, b) }}"
        for each in ("d = Mul(x, two) r = Div(two, d)", "r = Div(one, x)")
    )
    outcome, reply = compare(right, tripping, rtol=1e-6)
    assert outcome == "differs" and "with its optimisations on" in reply


def test_a_table_in_float16_loosens_only_its_own_segment(compare):
    text = """g (int64[b, t] i) => (float[b, t, 8] y) <float c = {%s}> {
      e = Gather(w, i) f = Cast<to = 1>(e) y = Mul(f, c) }"""
    a, b = (with_weights(text % factor, w=normal(50, 8).astype(np.float16)) for factor in (2.0, 2.004))
    assert compare(a, b)[0] == "differs"


def test_sibling_branches_with_the_same_names(compare):
    def inner(condition, other):
        branches = (
            f"{side}_branch = b () => (v) {{ v = {op}(x) }}" for side, op in (("then", "Relu"), ("else", other))
        )
        return f"() => (r) {{ r = If<{', '.join(branches)}>({condition}) }}"

    right, wrong = (
        f"""g (float[n, 4] x, bool s) => (float[n, 4] y) <float big = {{500}}> {{
          m = ReduceMax<keepdims = 0>(x) high = Greater(m, big) low = Less(m, big)
          y = If<then_branch = t {inner("low", op)}, else_branch = e {inner("high", "Tanh")}>(s) }}"""
        for op in ("Abs", "Neg")
    )
    outcome, reply = compare(right, wrong)
    assert outcome == "differs" and 'the else_branch of "r" in the then_branch of "y"' in reply


def test_a_guarded_loop_that_does_not_end_by_itself(compare, tmp_path):
    text = """g (float x, float step) => (float y) <float zero = {0}, float ten = {10}> { c = Greater(step, zero)
      y = If<else_branch = e () => (float p) { p = Neg(x) }, then_branch = t () => (float o) { go = Less(x, ten)
        o = Loop<body = b (int64 i, bool k, float v) => (bool on, float w) { w = Add(%s) on = Less(w, ten) }>(, go, x)
      }>(c) }"""
    np.savez(data := str(tmp_path / "data.npz"), x=1.0, step=0.0)
    outcome, reply = compare(text % "v, step", text % "step, v", data=data)
    assert outcome == "same" and "never ran" in reply


def test_float16_is_planned_for_a_branch_that_no_input_takes(tmp_path):
    model = with_weights(
        """g (float[n, 16] x) => (float[n, 16] y) <float big = {500}> {
          m = ReduceMax<keepdims = 0>(x) c = Greater(m, big)
          y = If<then_branch = t () => (float[n, 16] o) { a = MatMul(x, w) b = MatMul(a, w) o = Tanh(b) },
                 else_branch = e () => (float[n, 16] p) { p = MatMul(x, w) }>(c) }""",
        w=400 * normal(16, 16),
    )
    assert gl.ship(model, tmp_path / "out.onnx", dtype="fp16").verification


def test_fast_math_may_give_a_number_for_nan(compare, tmp_path):
    model = parse(unary("l = Log(x) y = Exp(l)"))
    assert gl.ship(model, tmp_path / "out.onnx", math="fast").rewrites["exp-log"] == 1
    assert np.isnan(run(model, {"x": -np.ones((1, 4), np.float32)})[0]).all()
    assert compare(model, onnx.load(tmp_path / "out.onnx"))[0] == "differs"
    assert compare(model, unary("y = Add(x, x)"), ignores_nan=True)[0] == "differs"


def test_a_reply_that_is_no_json_ends_the_wait(cli, tmp_path):
    (python := tmp_path / "python").write_text("#!/bin/sh\nprintf 'Infinity\\0' >&3\ncat <&3 >/dev/null\n")
    python.chmod(0o755)
    onnx.save(parse(unary("y = Sin(x)")), model := tmp_path / "in.onnx")
    done = cli("verify", model, model, env=os.environ | {"GRAPHLATHE_PYTHON": str(python)}, status=3)
    assert "not valid JSON" in done.stderr
