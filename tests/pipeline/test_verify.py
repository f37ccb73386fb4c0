"""Verifying: it passes what is the same, catches what is not, and never passes what it could not see."""

import numpy as np
import onnx
import pytest
from oracle import parse
from verifying import normal, unary, with_weights

import graphlathe as gl


def scaled(factor, kind="float"):
    return unary(f"f = Constant<value = double {{{factor}}}>() k = CastLike(f, x) y = Mul(x, k)", kind=kind)


@pytest.mark.parametrize(
    ("kind", "harmless", "wrong"), [("float", 1.00001, 1.001), ("double", 1.00000001, 1.00001), ("float16", 1.002, 1.1)]
)
def test_tolerance_suits_the_type(compare, kind, harmless, wrong):
    assert compare(scaled(1.0, kind), scaled(harmless, kind))[0] == "same"
    assert compare(scaled(1.0, kind), scaled(wrong, kind))[0] == "differs"


def test_tolerance_follows_the_scale_of_an_output(compare):
    assert compare(scaled(1e-9), scaled(1.01e-9))[0] == "differs"
    assert compare(scaled(1.0), scaled(1.01), rtol=0.02)[0] == "same"
    assert compare(scaled(1.0), scaled(1.00001), rtol=0, atol=0)[0] == "differs"


def test_masked_elements_hide_no_error(compare):
    body = """z = Constant<value = float {{0}}>() m = Constant<value = float {{-1e30}}>()
      c = Less(x, z) v = {}(x) y = Where(c, m, v)"""
    assert compare(unary(body.format("Sin")), unary(body.format("Tanh")))[0] == "differs"


def test_integers_are_compared_exactly(compare):
    body = "k = Constant<value = int64 {{{}}}>() y = Add(x, k)"
    assert compare(*(unary(body.format(2**60 + step), kind="int64") for step in (0, 1)))[0] == "differs"


def test_types_that_numpy_lacks(compare):
    original = unary("f = Cast<to = 1>(x) s = Sin(f) y = Cast<to = 16>(s)", kind="bfloat16")
    assert compare(original)[0] == "same"
    assert compare(original, original.replace("Sin", "Cos"))[0] == "differs"


def test_strings_sequences_and_optionals(compare):
    text = """g (string[n] s, seq(float[2]) q, optional(float[2]) o) => (string[n] t, seq(float[2]) r, bool has) {
      t = Identity(s) r = SequenceErase(q) has = OptionalHasElement(o) }"""
    assert compare(text)[0] == "same"
    assert compare(text, text.replace("SequenceErase", "Identity"))[0] == "differs"
    assert compare(text, text.replace("OptionalHasElement(o)", "Constant<value = bool {1}>()"))[0] == "differs"


def test_a_changed_interface_differs(compare):
    original = unary("y = Relu(x)")
    assert "outputs are y" in compare(original, original.replace("y", "z"))[1]
    assert "float64" in compare(original, unary("r = Relu(x) y = Cast<to = 11>(r)", to="double"))[1]


@pytest.mark.parametrize(
    ("right", "wrong", "where"),
    [
        ("a = Constant<value = int64[1] {2}>() y = Squeeze(x, a)", "y = Squeeze(x)", "float32[1,"),
        ("y = Flatten<axis = 1>(x)", "t = Constant<value = int64[2] {0, -1}>() y = Reshape(x, t)", "float32[0,"),
    ],
)
def test_sizes_one_and_zero_are_tried(compare, right, wrong, where):
    outcome, reply = compare(*(f"g (float[n, m, 1] x) => (float[n, m] y) {{ {body} }}" for body in (right, wrong)))
    assert outcome == "differs" and where in reply


def test_dimensions_without_a_name_get_different_sizes(compare):
    text = "g (float[?] a, float[?] b) => (int64[1] y) {{ y = Shape({}) }}"
    assert compare(text.format("a"), text.format("b"))[0] == "differs"


def test_both_branches_are_taken(compare):
    text = """g (bool c, float[2] x) => (float[2] y) {
      y = If<then_branch = t () => (float[2] r) { r = Sin(x) },
             else_branch = e () => (float[2] r) { r = Cos(x) }>(c) }"""
    assert compare(text, text.replace("Sin", "Tan"))[0] == compare(text, text.replace("Cos", "Tan"))[0] == "differs"


def test_a_branch_that_never_ran_is_owned_up_to(compare):
    text = """g (bool c, float[2] x) => (float[2] y) <int64[1] far = {9}> {
      k = Cast<to = 7>(c) at = Mul(k, far) back = Sub(far, at) y = Gather(x, back) }"""
    assert "switches that were tried one way only: c" in compare(text.replace("float[2] y", "float[1] y"))[1]


def test_defaults_are_overridden(compare):
    text = "g (float[2] x, float[2] b) => (float[2] y) <float[2] b = {{0, 0}}> {{ y = {} }}"
    assert compare(text.format("Add(x, b)"), text.format("Identity(x)"))[0] == "differs"


def test_token_ids_cover_their_table_and_stay_within_it(compare):
    text = "g (int64[batch, seq] ids) => (float[batch, seq, 4] y) { i = Cast<to = 6>(ids) y = Gather(table, i) }"
    table = normal(500, 4)
    assert compare(with_weights(text, table=table[:3]))[0] == "same"
    changed = np.concatenate([table[:250], -table[250:]])
    assert compare(with_weights(text, table=table), with_weights(text, table=changed))[0] == "differs"


def test_a_key_value_cache_fits_its_mask(compare):
    text = """g (float[batch, seq, 4] inputs_embeds, float[batch, past, 4] past_key, int64[batch, total] attention_mask)
        => (float[batch, total, 4] present) <int64[1] last = {2}> {
      keys = Concat<axis = 1>(past_key, inputs_embeds)
      m = Cast<to = 1>(attention_mask) column = Unsqueeze(m, last) present = Mul(keys, column) }"""
    outcome, reply = compare(text)
    assert outcome == "same" and '"remarks": []' in reply


def test_sizes_that_weights_demand_are_found(compare):
    text = """g (float[batch, channels, frames] x) => (float[batch, 2, 750] y) {
      c = Conv(x, w) y = Add(c, places) }"""
    outcome, reply = compare(with_weights(text, w=normal(2, 80, 2), places=normal(750)))
    assert outcome == "same" and "only one size of: frames" in reply


def test_data_dependent_sizes(compare):
    text = "g (float[n] x) => (int64[1, ?] y) { r = Relu(x) y = NonZero(r) }"
    assert compare(text)[0] == "same"
    assert compare(text, text.replace("Relu", "Abs"))[0] == "differs"


def test_random_operators_are_seeded_in_pairs(compare):
    twice = unary("a = RandomNormalLike(x) b = RandomNormalLike(x) y = Sub(a, b)")
    assert compare(twice, unary("b = RandomNormalLike(x) a = RandomNormalLike(x) y = Sub(a, b)"))[0] == "same"
    assert compare(twice, unary("a = RandomNormalLike(x) y = Sub(a, a)"))[0] == "differs"


def test_only_nan_is_no_pass(compare):
    outcome, reply = compare(unary("a = Exp(x) b = Neg(a) y = Sqrt(b)"))
    assert outcome == "unverified" and "NaN" in reply
    assert compare(unary("y = Sqrt(x)"), unary("a = Abs(x) y = Sqrt(a)"))[0] == "differs"


def test_one_wrong_bias_deep_in_a_network_is_caught_and_placed(compare):
    layer = """p{0} = MatMul(h{0}, w{0}) q{0} = Add(p{0}, b{0}) r{0} = Tanh(q{0})
      s{0} = Add(r{0}, h{0}) h{1} = LayerNormalization(s{0}, one)"""
    text = f"g (float[n, 128] h0) => (float[n, 128] h12) {{ {' '.join(layer.format(i, i + 1) for i in range(12))} }}"
    weights = {f"w{i}": normal(128, 128, seed=i) for i in range(12)} | {f"b{i}": normal(128, seed=i) for i in range(12)}
    original = with_weights(text, one=np.ones(128, np.float32), **weights)
    weights["b3"][17] += 0.01
    outcome, reply = compare(original, with_weights(text, one=np.ones(128, np.float32), **weights))
    assert outcome == "differs" and 'the first value that differs is "q3", from the Add node' in reply


NEEDS_DATA = "g (float[24] x, int64[3] target) => (float[?, ?, ?] y) { y = Reshape(x, target) }"
DATA = {"x": np.arange(24.0), "target": np.array([2, 3, 4])}


def test_it_says_how_to_give_data():
    answer = gl.verify(parse(NEEDS_DATA.replace("24", "23")), parse(NEEDS_DATA.replace("24", "23")))
    assert not answer and answer.outcome == "unverified" and "--data" in str(answer)
    assert gl.verify(parse(NEEDS_DATA), parse(NEEDS_DATA), data=[DATA, DATA]).runs == 2


@pytest.mark.parametrize(
    ("arrays", "said"),
    [
        ({"x": DATA["x"]}, 'lacks the input "target"'),
        (DATA | {"z": DATA["x"]}, '"z"'),
        (DATA | {"target": np.full(3, 2.5)}, "is float64"),
        (DATA | {"x": np.array(["one"])}, "takes float32"),
        ({"x": np.array([{}])}, "plain arrays"),
    ],
)
def test_data_that_does_not_fit(compare, tmp_path, arrays, said):
    np.savez(tmp_path / "data.npz", **arrays)
    outcome, reply = compare(NEEDS_DATA, data=str(tmp_path / "data.npz"))
    assert outcome == "bad-data" and said in reply


@pytest.mark.parametrize(
    "save",
    [
        lambda file, x: np.save(file, x),
        lambda file, x: np.savez(file, x),
        lambda file, x: np.savez_compressed(file, x=x.astype(float)),
        lambda file, x: np.savez(file, x=np.asfortranarray(x.astype(">i4"))),
    ],
)
def test_data_as_people_save_it(compare, tmp_path, save):
    with open(tmp_path / "data", "wb") as file:
        save(file, np.arange(8).reshape(2, 4) + 200)
    models = (unary(body, kind="uint8") for body in ("y = Identity(x)", "y = BitwiseNot(x)"))
    assert "y[1,3] is 207 in the original, and 48 in" in compare(*models, data=str(tmp_path / "data"))[1]


def test_exit_status(cli, tmp_path):
    bodies = {"sin": "y = Sin(x)", "cos": "y = Cos(x)", "custom": "y = mine.Sin(x)"}
    for name, body in bodies.items():
        onnx.save(parse('<ir_version: 8, opset_import: ["" : 18, "mine" : 1]>' + unary(body)), tmp_path / name)
    assert cli.json("verify", "sin", "sin", cwd=tmp_path)["runs"] >= 3
    assert cli.json("verify", "sin", "cos", cwd=tmp_path, status=1)["diagnostics"][0]["code"] == "results-differ"
    assert cli.json("verify", "custom", "sin", cwd=tmp_path, status=3)["diagnostics"][0]["code"] == "cannot-verify"


def test_a_loop_that_never_ends_meets_the_time_limit():
    text = """g (float[1] x) => (float[1] y) <bool go = {1}> {
      y = Loop<body = b (int64 i, bool c, float[1] v) => (bool d, float[1] r) {
        d = Identity(c) r = Sin(v) }>("", go, x) }"""
    assert "no answer in 2 seconds" in str(gl.verify(parse(text), parse(text), timeout=2))


def test_a_fault_in_a_body_that_keeps_its_loop_from_ending_is_located():
    text = """g (float[1] x) => (float[1] y) <bool go = {1}, float two = {2}, float most = {100}> {
      start = Sigmoid(x)
      y = Loop<body = b (int64 i, bool c, float[1] v) => (bool d, float[1] r) {
        r = Mul(v, two) m = ReduceMax<keepdims = 0>(r) d = Less(m, most) }>("", go, start) }"""
    verification = gl.verify(parse(text), parse(text.replace("Mul", "Div")), timeout=60)
    assert 'the first value that differs is "r"' in str(verification)


def test_the_rewrite_to_blame_is_named_and_nothing_written(cli, tmp_path):
    """The square of a root is the number only where that is not negative, which `fast` takes for granted."""
    onnx.save(
        parse(unary("a = Neg(x) b = Neg(a) r = Sqrt(b) s = Mul(r, r) c = Neg(s) d = Neg(c) y = Sin(d)")),
        tmp_path / "in.onnx",
    )
    (tmp_path / "mine.rules").write_text("bold fast: Sin(Mul(Sqrt(A), Sqrt(A))) = Sin(A)\n")
    flags = "--rules", "mine.rules", "--enable-rules", "bold"
    done = cli("ship", "in.onnx", "-o", "out.onnx", *flags, cwd=tmp_path, status=1)
    assert "--disable-rules bold" in done.stderr
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.onnx", "mine.rules"]


def test_external_data_is_verified_where_it_is_staged(tmp_path):
    model = with_weights(unary("a = RandomNormalLike(x) b = Add(a, x) y = MatMul(b, w)", "n, 64"), w=normal(64, 64))
    onnx.save(model, tmp_path / "in.onnx", save_as_external_data=True, location="weights")
    assert gl.ship(tmp_path / "in.onnx", tmp_path / "out.onnx").verification.ok
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.onnx", "out.onnx", "out.onnx.data", "weights"]


def test_public_models_need_no_data(public):
    for path in sorted((public / "onnx").glob("*.onnx")):
        answer = gl.verify(path, gl.simplify(path))
        assert answer, f"{path.name}: {answer}"
