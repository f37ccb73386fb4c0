"""`--dtype fp16`."""

import numpy as np
import onnx
import pytest
from oracle import assert_same_results, nodes, operators, parse, random_feed

import graphlathe as gl


def with_weight(text, scale=0.2):
    model = parse(text)
    weight = np.random.default_rng(0).normal(0, scale, (32, 32)).astype(np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weight, "w"))
    return model


def result_types(model):
    """By operator, as ONNX's own inference finds them."""
    proto = onnx.load_from_string(model.to_bytes())
    del proto.graph.value_info[:]
    graph = onnx.shape_inference.infer_shapes(proto, strict_mode=True).graph
    types = {value.name: value.type.tensor_type.elem_type for value in (*graph.value_info, *graph.output)}
    return {node.op_type: onnx.helper.tensor_dtype_to_np_dtype(types[node.output[0]]).name for node in graph.node}


def halved(model, feeds=None):
    result = gl.simplify(model, dtype="fp16", only_rules=["fold-constants"])
    assert_same_results(model, result, feeds, rtol=2e-2, atol=2e-2)
    return result


def test_weights_halve_and_ports_stay(tmp_path):
    model = with_weight(
        "g (float[n, 32] x) => (float[n, 32] y, int64[2] s) { p = MatMul(x, w) y = Tanh(p) s = Shape(p) }"
    )
    result = halved(model)
    assert result.summary.after.weight_bytes == 32 * 32 * 2
    assert operators(result)["Cast"] == 2
    assert result_types(result)["Tanh"] == "float16"
    assert "float16" in gl.ship(model, tmp_path / "out.onnx", dtype="fp16").verification.remarks[0]


def test_a_mask_stays_float32_up_to_its_softmax():
    model = with_weight("""g (float[n, 32] x, float[n, 32] mask) => (float[n, 32] y) <float low = {-1e9}> {
      p = Sin(x) m = Mul(mask, low) s = Add(p, m) a = Softmax(s) y = MatMul(a, w) }""")
    feed = random_feed(model) | {"mask": np.ones((3, 32), np.float32)}
    types = result_types(halved(model, [feed]))
    assert [types[op] for op in ("Sin", "Mul", "Add", "Softmax", "MatMul")] == ["float16", *["float32"] * 3, "float16"]


@pytest.mark.parametrize("ending", ["n = Div(x, r)", "i = Reciprocal(r) n = Mul(x, i)"])
@pytest.mark.parametrize("size", [0, 3000])
def test_a_spelt_out_norm_neither_overflows_nor_loses_its_epsilon(ending, size):
    model = with_weight(f"""g (float[b, 32] x) => (float[b, 32] y)
        <float two = {{2}}, float eps = {{1e-12}}, int64[1] axes = {{1}}> {{
      q = Pow(x, two) m = ReduceMean(q, axes) e = Add(m, eps) r = Sqrt(e) {ending} y = MatMul(n, w) }}""")
    assert result_types(halved(model, [random_feed(model, low=-size, high=size)]))["MatMul"] == "float16"


def test_positions_keep_their_digits():
    model = parse(
        "g (int64[n] at) => (float[n] y) <float k = {0.37}> { f = Cast<to = 1>(at) a = Mul(f, k) y = Cos(a) }"
    )
    halved(model, [{"at": np.array([3, 4097, 100_000])}])


def test_subgraphs_keep_their_boundaries():
    model = with_weight("""g (float[2, 32] x) => (float[2, 32] y) <int64 n = {3}> {
      o = Sin(x)
      y = Loop<body = b (int64 i, bool c, float[2, 32] v) => (bool d, float[2, 32] r) {
        d = Identity(c) p = MatMul(v, w) s = Add(p, o) r = Tanh(s) }>(n, "", x) }""")
    result = onnx.load_from_string(halved(model).to_bytes())
    assert next(node for node in nodes(result.graph) if node.op_type == "MatMul").input[1] == "w_fp16"


def test_an_overflow_that_only_data_shows_is_found_and_kept_in_float32(tmp_path):
    """ONNX Runtime's CPU provider computes much of float16 in float32, so the outputs alone would not show it."""
    model = with_weight(
        """g (float[n, 32] x) => (float[n, 32] y) <float[1] one = {1}> {
      p = MatMul(x, w) r = Relu(p) q = Gemm(r, w) l = LayerNormalization(q, one) y = Sin(l) }""",
        300,
    )
    assert '"q_fp16" overflows' in str(gl.verify(model, gl.simplify(model, dtype="fp16")))
    assert gl.ship(model, tmp_path / "out.onnx", dtype="fp16").verification
    types = result_types(gl.load(tmp_path / "out.onnx"))
    assert [types[op] for op in ("MatMul", "Gemm", "Sin")] == ["float16", "float32", "float16"]


def test_too_great_a_loss_is_laid_to_float16(tmp_path):
    model = with_weight("g (float[n, 32] x) => (float[n, 32] y) { p = MatMul(x, w) y = Sin(p) }", 300)
    with pytest.raises(gl.Error, match="right in float32"):
        gl.ship(model, tmp_path / "out.onnx", dtype="fp16")


def test_a_mistake_too_small_for_float16_is_caught_in_float32(tmp_path):
    """The rule's operator cannot be computed by the rule checker, and is slightly off."""
    (tmp_path / "mine.rules").write_text("near: Mul(A, Sigmoid(A)) = com.microsoft.QuickGelu[alpha=1.005](A)")
    model = with_weight("g (float[n, 32] x) => (float[n, 32] y) { p = MatMul(x, w) s = Sigmoid(p) y = Mul(p, s) }")
    options = {"dtype": "fp16", "rules": tmp_path / "mine.rules", "enable_rules": "near"}
    assert gl.verify(model, gl.simplify(model, **options))
    with pytest.raises(gl.Error, match='its segment was rewritten by "near"'):
        gl.ship(model, tmp_path / "out.onnx", **options)


def test_an_error_of_a_few_percent_is_no_rounding():
    text = "g (float[n, 32] x) => (float[n, 32] y) { y = MatMul(x, w) }"
    assert gl.verify(with_weight(text), gl.simplify(with_weight(text, 0.2 * 1.03), dtype="fp16")).outcome == "differs"


@pytest.mark.parametrize(("last", "kind"), [(-65504, "float16"), (-65600, "float32")])
def test_the_last_element_of_a_large_weight_counts(tmp_path, last, kind):
    model, weight = parse("g (float[n] x) => (float[n] y) { y = Max(x, w) }"), np.ones(150_001, np.float32)
    weight[-1] = last
    model.graph.initializer.append(onnx.numpy_helper.from_array(weight, "w"))
    onnx.save(model, tmp_path / "in.onnx")
    assert result_types(gl.simplify(tmp_path / "in.onnx", dtype="fp16"))["Max"] == kind


def test_a_tiny_factor_on_one_channel_keeps_no_layer_in_float32():
    model = with_weight("g (float[n, 32] x) => (float[n, 32] y) { s = Mul(x, gain) y = MatMul(s, w) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32([1e-7] + [1] * 31), "gain"))
    types = result_types(halved(model))
    assert (types["Mul"], types["MatMul"]) == ("float32", "float16")
