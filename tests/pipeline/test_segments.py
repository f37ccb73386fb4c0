"""Verifying in segments: rounding does not pile up, and nothing downstream hides a fault."""

import re

import numpy as np
import onnx
import pytest
from oracle import parse, run
from verifying import normal, unary, with_weights

import graphlathe as gl

LEAD = np.float32([16] + [0] * 9)


def renamed(model):
    """With other names for all inner values, as another tool may leave them."""
    kept = {each.name for each in (*model.graph.input, *model.graph.output, *model.graph.initializer)}
    for node in model.graph.node:
        for names in node.input, node.output:
            names[:] = [name if name in kept else f"other_{name}" for name in names]
    return model


@pytest.mark.parametrize("rename", [lambda model: model, renamed])
@pytest.mark.parametrize(("ending", "output"), [("Softmax(l)", "float[n, 10]"), ("ArgMax<axis = 1>(l)", "int64[n, 1]")])
def test_a_saturated_ending_hides_nothing(compare, ending, output, rename):
    text = f"g (float[n, 10] x) => ({output} y) {{ a = @(x) l = Add(a, lead) y = {ending} }}"
    right, wrong = (with_weights(text.replace("@", op), lead=LEAD) for op in ("Identity", "Neg"))
    assert compare(right, rename(wrong))[0] == "differs"


def test_small_values_are_not_held_against_their_large_neighbours(compare):
    text = "g (float[1, 4, 100] x) => (float[1, 8, 100] y) { b = Add(x, grid) l = Add(x, prior) @ }"
    weights = {"grid": np.linspace(0, 640, 400, dtype="f").reshape(4, 100), "prior": np.float32(-8)}
    right = with_weights(text.replace("@", "s = Sigmoid(l) y = Concat<axis = 1>(b, s)"), **weights)
    for body, outcome in (
        ("t = Sub(l, l)", "differs"),
        ("n = Neg(l) e = Exp(n) d = Add(e, one) t = Div(one, d)", "same"),
    ):
        other = text.replace("@", f"{body} c = Concat<axis = 1>(b, t) y = Identity(c)")
        assert compare(right, with_weights(other, one=np.float32(1), **weights))[0] == outcome


def wave(factors, ending="y = Sin(c)"):
    text = unary(f"a = Mul(x, w) b = Mul(a, k) c = Mul(b, m) {ending}", "n, 64")
    return with_weights(text, w=normal(64) * np.float32(1e9), k=np.float32(factors[0]), m=np.float32(factors[1]))


@pytest.mark.parametrize("rename", [lambda model: model, renamed])
def test_magnified_rounding_is_no_difference_and_hides_none(compare, rename):
    feed = {"x": normal(1, 64)}
    assert np.abs(run(wave((3, 7)), feed)[0] - run(wave((21, 1)), feed)[0]).max() > 0.5
    outcome, reply = compare(wave((3, 7)), rename(wave((21, 1))))
    assert outcome == "same" and "magnifies rounding" in reply
    assert compare(wave((3, 7)), rename(wave((21.01, 1))))[0] == "differs"


def test_a_segment_that_rounding_swamps_is_no_pass(compare):
    outcome, reply = compare(wave((3, 7)), renamed(wave((21, 1), "d = Neg(c) s = Sin(d) y = Neg(s)")))
    assert outcome == "unverified" and "swamped" in reply


def test_a_sum_that_cancels_is_held_against_its_terms(compare):
    text = unary("a = Add(x, big) b = Mul(a, k) c = Mul(big, k) y = Sub(b, c)")
    weights = {"big": normal(8, 4)[0] * 1e3, "k": np.float32(0.37)}
    for factor, outcome in (0.37, "same"), (0.38, "differs"):
        assert (
            compare(with_weights(text, **weights), with_weights(unary("y = Mul(x, k)"), k=np.float32(factor)))[0]
            == outcome
        )


def test_a_name_may_take_on_another_meaning(compare):
    text = "g (float[4, 4] x) => (float[4, 4] y) { @ }"
    original = text.replace("@", "t = Transpose(x) a = Sin(t) b = Relu(a) y = Softmax<axis = 0>(b)")
    moved = "a = Sin(x) b = Relu(a) t = Softmax<axis = 1>(b) y = Transpose(t)"
    assert compare(original, text.replace("@", moved))[0] == "same"
    assert compare(original, text.replace("@", moved.replace("Relu", "Abs")))[0] == "differs"


def test_a_threshold_that_no_input_reached(compare):
    text = unary("k = Constant<value = float {@}>() y = Less(x, k)", to="bool")
    assert compare(text.replace("@", "20"), text.replace("@", "40"))[0] == "differs"


def test_a_row_of_a_table_that_no_input_reached(compare):
    text, table = "g (int64[1, 2] ids) => (float[1, 2, 4] y) { y = Gather(table, ids) }", normal(50_000, 4)
    wrong = table.copy()
    wrong[31_415, 2] += 0.01
    assert "table[31415,2] is" in compare(with_weights(text, table=table), with_weights(text, table=wrong))[1]


def test_only_what_changed_is_a_segment(compare):
    original = unary("a = Sin(x) b = Neg(a) c = Neg(b) d = Add(c, c) e = Exp(d) y = Tanh(e)")
    assert '"segments": 0' in compare(original)[1]
    assert '"segments": 1' in compare(original, unary("a = Sin(x) d = Add(a, a) e = Exp(d) y = Tanh(e)"))[1]


BRANCH = "If<then_branch = t () => (float[n, 4] p) { u = @(x) p = Exp(u) }, else_branch = e () => (float[n, 4] q) { q = Sin(x) }>"  # noqa: E501
UNREACHED = unary(
    f"m = ReduceMax<keepdims = 0>(x) k = Constant<value = float {{50}}>() c = Greater(m, k) y = {BRANCH}(c)"
)


def test_a_branch_that_no_input_reaches_is_run_by_itself(compare):
    outcome, reply = compare(UNREACHED.replace("@", "Tanh"), UNREACHED.replace("@", "Relu"))
    assert outcome == "differs" and '"u", from the Relu node, in the then_branch of "y"' in reply
    outcome, reply = compare(UNREACHED.replace("@(x)", "Add(x, x)"), UNREACHED.replace("@(x)", "Sum(x, x)"))
    assert outcome == "same" and 'run by themselves: the then_branch of "y"' in reply
    assert 'never ran, and are unchanged: the then_branch of "y"' in compare(UNREACHED.replace("@", "Tanh"))[1]


def test_a_branch_that_cannot_run_is_owned_up_to(compare):
    text = UNREACHED.replace("@(x)", "Gather(x, far)").replace(
        "m = Red", "far = Constant<value = int64[1] {@}>() m = Red"
    )
    outcome, reply = compare(text.replace("@", "700"), text.replace("@", "701"))
    assert outcome == "same" and 'never ran, and were not compared: the then_branch of "y"' in reply


def test_branches_may_swap_with_their_condition(compare):
    text = "g (bool c, float[n, 4] x) => (float[n, 4] y) { d = Not(c) y = " + BRANCH.replace("@", "Tanh") + "(d) }"
    swapped = re.sub("then_|else_", lambda found: "else_" if found[0] == "then_" else "then_", text)
    assert compare(text, swapped.replace("(d)", "(c)"))[0] == "same"
    assert compare(text, swapped)[0] == "differs"


def test_an_inner_if_may_take_the_place_of_one_that_was_decided(compare):
    inner = BRANCH.replace("@", "Tanh") + "(c)"
    text = "g (bool c, float[n, 4] x) => (float[n, 4] y) <bool always = {1}> { y = @ }"
    outer = f"""If<then_branch = a () => (float[n, 4] r) {{ r = {inner} }},
                   else_branch = b () => (float[n, 4] s) {{ s = Neg(x) }}>(always)"""
    assert compare(text.replace("@", outer), text.replace("@", inner))[0] == "same"


def test_a_loop_that_never_goes_round_has_its_body_run(compare):
    text = """g (float[4] x) => (float[4] y) <int64 none = {0}> {
      y = Loop<body = b (int64 i, bool c, float[4] v) => (bool d, float[4] r) { d = Identity(c) r = @(v)
      }>(none, "", x) }"""
    assert 'in the body of "y"' in compare(text.replace("@", "Sin"), text.replace("@", "Cos"))[1]


def test_inputs_on_which_a_loop_does_not_end_are_left_out(compare):
    """The largest of no elements never passes the limit."""
    text = """g (float[n] x) => (float[n] y) <bool go = {1}, float limit = {100}> {
      y = Loop<body = b (int64 i, bool c, float[n] v) => (bool d, float[n] r) {
        a = Abs(v) r = Add(a, a) m = ReduceMax<keepdims = 0>(r) d = Less(m, limit) }>("", go, x) }"""
    outcome, reply = compare(text)
    assert outcome == "same" and "does not seem to end on x float32[0]" in reply


def test_the_order_of_an_unsorted_top_k_is_open(compare):
    text = "g (float[n, 50] x) => (float[n, 9] y) <int64[1] k = {9}> { y, i = TopK<sorted = @>(x, k) }"
    assert compare(text.replace("@", "0"), text.replace("@", "1"))[0] == "same"
    assert compare(text.replace("@", "1"), text.replace("@", "0"))[0] == "differs"


def test_a_tie_may_fall_either_way(compare):
    text = "g (float[n, 64] x) => (bool[n, 64] y) { @ }"
    weights = {"k": normal(64), "m": normal(64, seed=1)}
    tied = "a = Mul(x, k) b = Mul(a, m) c = Mul(x, m) d = Mul(c, k) e = Max(b, x) y = "
    original = with_weights(text.replace("@", tied + "Less(e, d)"), **weights)
    other = "p = Mul(k, m) q = Mul(x, p) r = Max(q, x) y = Greater(q, r)"
    assert compare(original, with_weights(text.replace("@", other), **weights))[0] != "differs"
    assert (
        compare(original, with_weights(text.replace("@", other.replace("(q, r)", "(r, q)")), **weights))[0] == "differs"
    )


ATTENTION = """g (float[b, 2, 3, 4] q, float[b, 2, 4, 3] k, float[b, 2, 3, 4] v) => (float[b, 2, 3, 4] y) {
  s = MatMul(q, k) p = Softmax(s) y = MatMul(p, v) }"""


def test_a_kernel_may_refuse_an_empty_batch_unless_that_is_asked_for(tmp_path):
    fused = gl.simplify(parse(ATTENTION), opset=23)
    answer = gl.verify(parse(ATTENTION), fused)
    assert answer and "no empty batch, which ONNX Runtime's Attention refuses" in str(answer)
    feeds = [{"q": np.ones((n, 2, 3, 4)), "k": np.ones((n, 2, 4, 3)), "v": np.ones((n, 2, 3, 4))} for n in (0, 1)]
    assert gl.verify(parse(ATTENTION), fused, data=feeds).runs == 1
    assert gl.verify(parse(ATTENTION), fused, empty_inputs=True).outcome == "differs"
    assert not gl.ship(parse(ATTENTION), tmp_path / "out", opset=23, empty_inputs=True).verification.remarks


def test_a_failure_of_the_verifier_is_no_difference(compare, monkeypatch):
    monkeypatch.setattr("graphlathe._verify.segments.agrees", lambda *arguments: 1 / 0)
    outcome, reply = compare(unary("y = Sin(x)"), unary("y = Cos(x)"))
    assert outcome == "unverified" and "the verifier failed" in reply


def test_weights_are_read_wherever_they_lie(compare):
    """In a Constant and in both branches, under one name; as raw bytes and as a list of floats."""

    def model(last):
        branch = "() => (float[n, 32] r) { r = MatMul(h, w) }"
        made = parse(f"""g (bool c, float[n, 32] x) => (float[n, 32] y) {{
          k = Constant<value = float {{0}}>() h = MatMul(x, k) y = If<then_branch = t {branch}, else_branch = e {branch}>(c) }}""")  # noqa: E501
        made.graph.node[0].attribute[0].t.CopyFrom(
            onnx.helper.make_tensor("k", 1, (32, 32), normal(32, 32).ravel().tolist())
        )
        for seed, attribute in zip((1, last), made.graph.node[2].attribute, strict=True):
            attribute.g.initializer.append(onnx.numpy_helper.from_array(normal(32, 32, seed=seed), "w"))
        return made

    assert compare(model(2))[0] == "same"
    assert "else_branch" in compare(model(2), model(3))[1]


def test_observing_gives_the_range_of_each_value(compare, worker, tmp_path):
    text = """g (float[2] x) => (float[2] y) <int64 n = {3}, float ten = {10}> {
      l = Log(x)
      y = Loop<body = b (int64 i, bool c, float[2] v) => (bool d, float[2] r) { d = Identity(c) r = Mul(v, ten) }>(n, "", l) }"""  # noqa: E501
    np.savez(tmp_path / "data.npz", **{"0/in/x": [0, np.e], "1/in/x": [1, np.e**-2]})
    assert compare(text, data=str(tmp_path / "data.npz"))[0] == "same"
    ranges = worker.answer({"type": "observe", "values": ["l", "r", "absent"]})["ranges"]
    assert ranges == [pytest.approx([-2, 1]), pytest.approx([-2000, 1000]), None]


@pytest.mark.parametrize("opset", [18, 23])
def test_a_sum_that_cancels_keeps_the_rounding_of_its_terms_at_any_opset(compare, opset):
    models = [
        with_weights(unary(f"{body} y = Sub(s, big)", "n, 64"), big=np.float32(3000.3), k=np.float32(0.37))
        for body in ("a = Add(x, big) s = Add(a, k)", "b = Add(x, k) s = Add(b, big)")
    ]
    for model in models:
        model.opset_import[0].version, model.ir_version = opset, 10
    models[1].graph.node[1].output[0] = models[1].graph.node[2].input[0] = "other"
    models[1].graph.node[2].CopyFrom(onnx.helper.make_node("Add", ["other", "less"], ["y"]))
    models[1].graph.initializer.append(onnx.numpy_helper.from_array(np.float32(-3000.3), "less"))
    assert compare(*models)[0] == "same"
