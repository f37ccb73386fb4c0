"""Freeing the batch, and changing fixed sizes. The oracle is the original, run on one sample at a time."""

import numpy as np
import onnx
import oracle
import pytest
from verifying import normal, with_weights

import graphlathe as gl

WEIGHTS = "float[4,4] w = {1, 2, 0, -1, 3, 1, 1, 0, -2, 0, 1, 1, 0, 1, -1, 2}"

# Each has a batch of 1 in front of all inputs and outputs.
FREED = {
    "a flattening": "(float[1,2,3] x) => (float[1,6] y) <int64[2] s = {1, -1}> { y = Reshape(x, s) }",
    "a target that two values share": """(float[1,4] x) => (float[1,2,2] y) <int64[3] s = {1, 2, 2},
      float[4] c = {1, 2, 3, 4}> { a = Reshape(x, s) b = Reshape(c, s) y = Add(a, b) }""",
    "rows that join the batch": f"""(float[1,3,4] x) => (float[1,3,4] y) <{WEIGHTS}, int64[2] s = {{3, 4}},
      int64[3] t = {{1, 3, 4}}> {{ r = Reshape(x, s) g = Gemm(r, w) y = Reshape(g, t) }}""",
    "a class token": """(float[1,3,2] x) => (float[1,4,2] y) <float[1,1,2] c = {5, 6}>
      { y = Concat<axis = 1>(c, x) }""",
    "an expanded mask": """(float[1,3] x) => (float[1,2,3] y) <int64[1] a = {1}, int64[3] s = {1, 2, 3}>
      { u = Unsqueeze(x, a) y = Expand(u, s) }""",
    "sizes of a Resize": """(float[1,1,2,2] x) => (float[1,1,4,4] y) <int64[4] s = {1, 1, 4, 4}>
      { y = Resize(x, , , s) }""",
    "a Slice to the end of the batch": """(float[1,4] x) => (float[1,2] y) <int64[2] b = {0, 1}, int64[2] e = {1, 3}>
      { y = Slice(x, b, e) }""",
    "a Squeeze of the batch": """(float[1,3,2] x) => (float[1,3,2] y) <int64[1] a = {0}>
      { s = Squeeze(x, a) t = Softmax(s) y = Unsqueeze(t, a) }""",
    "heads with time first": """(float[1,3,4] x) => (float[1,3,4] y) <int64[3] s = {3, 2, 2}, int64[3] r = {3, 1, 4}> {
      t = Transpose<perm = [1, 0, 2]>(x) h = Reshape(t, s) q = Transpose<perm = [1, 0, 2]>(h)
      k = Transpose<perm = [1, 2, 0]>(h) p = MatMul(q, k) m = Softmax(p) o = MatMul(m, q)
      u = Transpose<perm = [1, 0, 2]>(o) j = Reshape(u, r) y = Transpose<perm = [1, 0, 2]>(j) }""",
    "windows with a mask each": """(float[1,4,2] x) => (float[1,4,2] y) <int64[3] s = {2, 2, 2},
      int64[3] r = {1, 4, 2}, float[2,2,2] m = {0, 1, 2, 3, 7, 5, 3, 1}>
      { v = Reshape(x, s) a = Add(v, m) p = Softmax(a) y = Reshape(p, r) }""",
    "a first state": f"""(float[1,3,4] x) => (float[1,4] y) <{WEIGHTS}, int64[1] a = {{0}},
      float[1,1,4] h = {{1, 0, -1, 0.5}}> {{ t = Transpose<perm = [1, 0, 2]>(x) u = Unsqueeze(w, a)
      all, l = RNN<hidden_size = 4>(t, u, u, , , h) y = Squeeze(l, a) }}""",
    "a mask that is indexed by sample": """(float[1,3] x) => (float[1,2] y) <int64[1,2,2] i = {0, 2, 0, 1}>
      { y = GatherND(x, i) }""",
    "two inputs": "(float[1,2] x, float[1,3] z) => (float[1,5] y) { y = Concat<axis = 1>(x, z) }",
    "a carried value": """(float[1,2] x) => (float[1,2] y) <int64 n = {3}, bool t = {1}, float[1,2] z = {1, 2},
      int64[2] s = {1, 2}> { y = Loop(n, t, z) <body = b (int64 i, bool c, float[1,2] h) => (bool d, float[1,2] o)
      { d = Identity(c) m = Mul(h, x) o = Reshape(m, s) }> }""",
}
MIXED = {
    "ReduceMean": "(float[1,4] x) => (float[1,4] y) { m = ReduceMean(x) y = Sub(x, m) }",
    "Softmax": "(float[1,4] x) => (float[1,4] y) { y = Softmax<axis = 0>(x) }",
    "Concat": "(float[1,4] x) => (float[2,4] y) { n = Neg(x) y = Concat<axis = 0>(x, n) }",
    "MatMul": "(float[1,4] x) => (float[4,4] y) { t = Transpose(x) y = MatMul(t, x) }",
    "NonZero": "(float[1,4] x) => (int64[2,?] y) { y = NonZero(x) }",
}


def assert_as_one_by_one(original, result, samples=3, size=1):
    onnx.checker.check_model(oracle.to_proto(result), full_check=True)
    feeds = [oracle.random_feed(original, seed=seed) for seed in range(samples // size)]
    expected = [np.concatenate(parts) for parts in zip(*(oracle.run(original, feed) for feed in feeds), strict=True)]
    batch = {name: np.concatenate([feed[name] for feed in feeds]) for name in feeds[0]}
    for optimise in (False, True):
        oracle.assert_close(oracle.session(result, optimise).run(None, batch), expected, 1e-4, 1e-4)


@pytest.mark.parametrize("text", FREED.values(), ids=FREED)
def test_a_batch_gives_what_its_samples_give(text):
    original = oracle.parse("g " + text)
    result = gl.simplify(original, dynamic_batch=True)
    assert {value.descriptor.shape[0] for value in (*result.graph.inputs, *result.graph.outputs)} == {"batch"}
    for samples in (1, 2, 3):
        assert_as_one_by_one(original, result, samples)


@pytest.mark.parametrize("text", FREED.values(), ids=FREED)
def test_another_fixed_batch(text):
    original = oracle.parse("g " + text)
    shapes = {name: [3, *data.shape[1:]] for name, data in oracle.random_feed(original).items()}
    assert_as_one_by_one(original, gl.simplify(original, input_shapes=shapes))


def test_an_export_with_a_batch_of_two():
    original = oracle.parse("""g (float[2,2,2] x) => (float[2,6] y) <int64[2] s = {2, 4}, float[2,2] c = {1, 2, 1, 2}>
      { r = Reshape(x, s) y = Concat<axis = 1>(r, c) }""")
    assert_as_one_by_one(original, gl.simplify(original, dynamic_batch=True), samples=6, size=2)


@pytest.mark.parametrize(
    ("size", "text"),
    [
        (1, "<float[1,2] s = {0.1, 0.2}> { y = QuantizeLinear<block_size = 2>(x, s) }"),
        (2, "<float[2,4] s = {1, 2, 3, 4, 1, 2, 3, 4}> { y = LayerNormalization(x, s) }"),
    ],
)
def test_parameters_that_may_have_the_batch(size, text):
    kind = "uint8" if "Quantize" in text else "float"
    original = oracle.parse(f"g (float[{size},4] x) => ({kind}[{size},?] y) {text}", opset=21)
    assert_as_one_by_one(original, gl.simplify(original, dynamic_batch=True), samples=3 * size, size=size)


def test_a_dynamic_input_that_is_no_batch_serves_all_samples():
    original = oracle.parse("""g (float[1,2] x, float[n,2] points) => (float[1,n] y) { t = Transpose(points)
      s = Shape<end = 1>(points) c = Cast<to = 1>(s) d = Div(t, c) y = MatMul(x, d) }""")
    x, points = np.float32([[1, 2], [3, 4], [5, 6]]), np.float32([[1, 0], [2, 3]])
    expected = np.concatenate([oracle.run(original, {"x": row[None], "points": points})[0] for row in x])
    oracle.assert_close(oracle.run(gl.simplify(original, dynamic_batch=True), {"x": x, "points": points}), [expected])


def test_a_dynamic_input_apart_from_the_batch_keeps_its_size():
    original = oracle.parse("""g (float[1,2] x, float[n] t) => (float[1,2] y, float[n] z)
      { y = Neg(x) s = Shape(t) c = Cast<to = 1>(s) z = Div(t, c) }""")
    feed = {"x": np.float32([[1, 2]]), "t": np.float32([1, 2, 3])}
    oracle.assert_close(oracle.run(gl.simplify(original, dynamic_batch=True), feed), oracle.run(original, feed))


def test_a_loop_that_was_exported_with_a_batch_of_two():
    text = """g (float[2,2] x) => (float[2,2] y) <int64 n = {{3}}, bool t = {{1}}, float[2,2] z = {{1, 2, {}}},
      float[2,2] k = {{1, 2, {}}}> {{ y = Loop(n, t, z) <body = b (int64 i, bool c, float[2,2] h) =>
      (bool d, float[2,2] o) {{ d = Identity(c) s = Sin(h) a = Add(s, x) o = Mul(a, k) }}> }}"""
    original = oracle.parse(text.format("1, 2", "1, 2"))
    assert_as_one_by_one(original, gl.simplify(original, dynamic_batch=True), samples=6, size=2)
    for rows in (("1, 2", "3, 4"), ("3, 4", "1, 2")):
        with pytest.raises(gl.Error, match="differs from sample to sample"):
            gl.simplify(oracle.parse(text.format(*rows)), dynamic_batch=True)


def test_a_constant_that_differs_by_sample_is_refused():
    model = oracle.parse("g (float[2,2] x) => (float[2,2] y) <float[2,2] c = {1, 2, 3, 4}> { y = Add(x, c) }")
    with pytest.raises(gl.Error, match="Add reads a constant that differs from sample to sample"):
        gl.simplify(model, dynamic_batch=True)


@pytest.mark.parametrize(("op", "text"), MIXED.items(), ids=MIXED)
def test_the_node_that_mixes_samples_is_named(op, text):
    with pytest.raises(gl.Error, match=f"{op} mixes the samples") as raised:
        gl.simplify(oracle.parse("g " + text), dynamic_batch=True)
    assert raised.value.code == "batch-mixed" and f"({op})" in raised.value.diagnostics[0].place


def test_a_dynamic_batch_stays_as_it_is():
    result = gl.simplify(oracle.parse("g (float[n,2] x) => (float[n,2] y) { y = Neg(x) }"), dynamic_batch=True)
    assert result.graph.inputs[0].descriptor.shape == ("n", 2) and "changed nothing" in result.summary.remarks[0]


def test_ship_verifies_a_batch(cli, tmp_path):
    onnx.save(original := oracle.parse("g " + FREED["rows that join the batch"]), tmp_path / "in.onnx")
    summary = cli.json("ship", "in.onnx", "-o", "out.onnx", "--dynamic-batch", cwd=tmp_path)
    assert "a batch of 3 gave the results of its samples, run one by one" in summary["verification"]["remarks"]
    assert_as_one_by_one(original, tmp_path / "out.onnx")


@pytest.mark.parametrize("change", [{"dynamic_batch": True}, {"input_shapes": {"x": [3, 64]}}])
def test_it_is_quantised_and_measured_too(change, tmp_path):
    model = with_weights("g (float[1,64] x) => (float[1,64] y) { y = MatMul(x, w) }", w=normal(64, 64))
    summary = gl.ship(model, tmp_path / "out.onnx", quantize="int8-weights", **change)
    assert 0 < summary.quantization.comparison.error < 1e-3


def test_compare_keeps_to_the_batch_of_the_original():
    original = oracle.parse("g " + FREED["a flattening"])
    assert gl.compare(original, gl.simplify(original, dynamic_batch=True)).error == 0


def test_data_may_have_any_batch(tmp_path):
    model = oracle.parse("g (float[1,2] x, float[n,3] z) => (float[1,5] y) { y = Concat<axis = 1>(x, z) }")
    data = {"x": np.float32([[1, 2], [3, 4]]), "z": np.float32([[5, 6, 7], [8, 9, 0]])}
    assert gl.ship(model, tmp_path / "out.onnx", dynamic_batch=True, data=data).verification.runs == 2


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("<int64[2] s = {1, 4}> { r = Reshape(x, s) y = Sub(r, r) }", "does not run on a batch of 3"),
        ("<int64[1] a = {0}> { m = ReduceMax(x, a) y = Sub(x, m) }", "other results than its samples"),
    ],
)
def test_verify_sees_a_batch_that_was_only_declared(body, words, compare):
    outcome, reply = compare(*(f"g (float[{n},4] x) => (float[{n},4] y) {body}" for n in (1, "n")))
    assert outcome == "differs" and words in reply


# The sizes that it was exported with and the new ones; the second of each pair is what an export at those would have.
RESIZED = {
    "tokens of an image": (
        """(float[1,2,{h},{w}] x) => (float[1,2,{h},{w}] y) <int64[3] s = {{1, 2, {area}}},
        int64[4] t = {{1, 2, {h}, {w}}}> {{ r = Reshape(x, s) p = Softmax(r) y = Reshape(p, t) }}"""
    ),
    "a gate": """(float[1,2,{h},{w}] x) => (float[1,2,{h},{w}] y) <int64[4] s = {{1, 2, {h}, {w}}}>
        {{ p = GlobalAveragePool(x) y = Expand(p, s) }}""",
    "a skip connection": """(float[1,2,{h},{w}] x) => (float[1,2,{h},{w}] y) <int64[4] s = {{1, 2, {h}, {w}}}>
        {{ p = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(x) u = Resize(p, , , s) y = Add(x, u) }}""",
    "a Resize with axes": """(float[1,2,{h},{w}] x) => (float[1,2,{h},{w}] y) <int64[2] s = {{{h}, {w}}}>
        {{ p = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(x) y = Resize<axes = [2, 3]>(p, , , s) }}""",
}


@pytest.mark.parametrize("exported", [(4, 6), (4, 4), (8, 8)])
@pytest.mark.parametrize("text", RESIZED.values(), ids=RESIZED)
def test_other_fixed_sizes(text, exported):
    old, new = (oracle.parse("g " + text.format(h=h, w=w, area=h * w)) for h, w in (exported, (8, 10)))
    result = gl.simplify(old, input_shapes={"x": [3, 2, 8, 10]})
    assert_as_one_by_one(new, result)
    assert "is a guess" in str(result.summary)


def test_equal_sizes_are_told_apart_by_their_axes():
    text = """g (float[1,4,{w},4] x) => (float[1,4,{w},4] y) <int64[3] s = {{1, {area}, 4}},
      int64[4] t = {{1, 4, {w}, 4}}> {{ r = Reshape(x, s) p = Softmax<axis = 1>(r) y = Reshape(p, t) }}"""
    old, new = (oracle.parse(text.format(w=w, area=4 * w)) for w in (4, 6))
    assert_as_one_by_one(new, gl.simplify(old, input_shapes={"x": [1, 4, 6, 4]}), samples=1)


def test_a_size_that_the_weights_fix_is_refused():
    model = oracle.parse(f"g (float[1,4] x) => (float[1,4] y) <{WEIGHTS}> {{ y = MatMul(x, w) }}")
    with pytest.raises(gl.Error, match="cannot run with the input shapes"):
        gl.simplify(model, input_shapes={"x": [1, 5]})


def test_ship_says_what_it_could_not_show_of_other_sizes(tmp_path):
    model = oracle.parse("g " + RESIZED["a gate"].format(h=4, w=6))
    summary = gl.ship(model, tmp_path / "out.onnx", input_shapes={"x": [1, 2, 3, 3]})
    assert "nothing shows that the network is meant for the new sizes" in str(summary.verification)
