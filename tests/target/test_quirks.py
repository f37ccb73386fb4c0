"""Valid models that ONNX Runtime would not load or run get another form, or are refused."""

import numpy as np
import onnx
import onnxruntime as ort
import oracle
import pytest

import graphlathe as gl

VIEWS = [
    "Transpose(d)",
    "Reshape(d, all)",
    "Unsqueeze(d, first)",
    "Squeeze(d, first)",
    "Slice(d, first, all, last)",
    "MaxPool<kernel_shape=[2]>(d)",
]


def assert_runs_alike(original, result, feeds=None):
    """With the runtime's optimisations off and on."""
    oracle.assert_same_results(original, result, feeds)
    feed = feeds[0] if feeds else oracle.random_feed(original)
    oracle.assert_close(oracle.session(result, True, exact_int8=False).run(None, feed), oracle.run(original, feed))


def with_inferred_outputs(model):
    return onnx.shape_inference.infer_shapes(model, strict_mode=True)


@pytest.mark.parametrize("opset", [19, 21, 23])
@pytest.mark.parametrize("view", VIEWS)
def test_int8_before_a_view_still_loads(view, opset):
    text = f"""g (float[1,2,3] x) => (y)
      <float s = {{0.1}}, int8 z = {{6}}, int64[1] all = {{-1}}, int64[1] first = {{0}}, int64[1] last = {{2}}>
      {{ q = QuantizeLinear(x, s, z)  d = DequantizeLinear(q, s, z)  y = {view} }}"""
    model = with_inferred_outputs(oracle.parse(text, 13))
    assert_runs_alike(model, gl.simplify(model, opset=opset))


@pytest.mark.parametrize("opset", range(19, 27))
@pytest.mark.parametrize("element", ["int8", "int32", "int64"])
def test_an_integer_relu_runs_at_each_opset(element, opset):
    model = oracle.parse(f"g ({element}[4] x) => ({element}[4] y) {{ y = Relu(x) }}")
    assert_runs_alike(model, gl.simplify(model, opset=opset))


def test_swish_is_spelt_out_where_its_kernel_ends():
    model = oracle.parse("g (float[4] x) => (float[4] y) { y = Swish<alpha=0.5>(x) }", 24, 12)
    assert_runs_alike(model, gl.simplify(model, opset=25))


@pytest.mark.parametrize("pool", ["MaxPool", "AveragePool"])
def test_a_pool_whose_last_window_is_dropped_runs_within_a_branch(pool):
    window = "ceil_mode=1, kernel_shape=[3, 2], pads=[1, 0, 0, 1], strides=[3, 3]"
    model = oracle.parse(f"g (float[1,4,7,6] x) => (float[?,?,?,?] y) {{ y = {pool}<{window}>(x) }}")
    key, feed = gl.keygen(), oracle.random_feed(model)
    gated = gl.obfuscate(model, key=key)
    actual = oracle.run(gated, feed | {"graphlathe_token": np.frombuffer(gl.token(gated, key=key), np.uint8)})
    oracle.assert_close(actual, oracle.run(model, feed))


@pytest.mark.parametrize("unfit", ["Add(r, five)", "MatMul(r, five)", "Concat<axis=0>(r, five)"])
def test_a_branch_that_no_longer_fits_the_shapes_still_loads(unfit):
    model = oracle.parse(f"""g (float[N,M] x, bool c) => (float[?,?] y) <float[1,5] five = {{1, 2, 3, 4, 5}}> {{
      r = Relu(x)
      y = If(c) <then_branch = t () => (float[?,?] a) {{ a = Neg(r) }},
                 else_branch = e () => (float[?,?] b) {{ b = {unfit} }}> }}""")
    result = gl.simplify(model, input_shapes={"x": (2, 3)})
    assert_runs_alike(model, result, [{"x": np.ones((2, 3), np.float32), "c": np.array(True)}])


def test_a_reshape_to_an_empty_and_a_fed_size_still_loads():
    model = oracle.parse("""g (float[N,4,0] x, int64[1] n) => (float[?,?,?] y) <int64[1] zero = {0}> {
      s = Shape<start=1, end=2>(x)  target = Concat<axis=0>(s, n, zero)  y = Reshape(x, target) }""")
    assert_runs_alike(model, gl.simplify(model), [{"x": np.ones((2, 4, 0), np.float32), "n": np.int64([2])}])


def test_a_batch_normalization_in_float16_is_so_throughout():
    model = oracle.parse("""g (float[3,2] x) => (float[3,2] y) <float[2,2] w = {1, 2, 3, 4}, float[2] s = {1, 2}> {
      p = MatMul(x, w)  y = BatchNormalization(p, s, s, s, s) }""")
    assert oracle.loads(gl.simplify(model, math="exact", dtype="fp16"), optimise=True)


@pytest.mark.parametrize(
    ("element", "opset", "options"), [("float", 18, {"dtype": "fp16"}), ("float16", 17, {"opset": 18})]
)
def test_softplus_does_not_overflow_in_float16(element, opset, options):
    model = oracle.parse(f"g ({element}[2] x) => ({element}[2] y) {{ y = Softplus(x) }}", opset)
    assert_runs_alike(model, gl.simplify(model, **options), [oracle.random_feed(model, low=128, high=128)])


@pytest.mark.parametrize("product", ["MatMul(t, w)", "MatMul(w, t)"])
@pytest.mark.parametrize("perm", [[1, 0, 2], [1, 2, 0]])
def test_a_transposed_batch_does_not_crash_the_optimiser_in_float16(perm, product):
    model = oracle.parse(f"""g (float[2,2,2] x) => (float[2,2,2] y) <float[2,2] w = {{1, 2, 3, 4}}> {{
      t = Transpose<perm={perm}>(x)  y = {product} }}""")
    feed = {"x": np.arange(8, dtype=np.float32).reshape(2, 2, 2)}
    assert_runs_alike(model, gl.simplify(model, dtype="fp16"), [feed])


def test_a_gelu_that_shares_its_half_loads_in_float16():
    model = oracle.parse("""g (float[N] x) => (float[N] y, float[N] h)
      <float half = {0.5}, float one = {1}, float root = {0.7978846}, float k = {0.044715}, float three = {3}> {
      h = Mul(half, x)  p = Pow(x, three)  q = Mul(k, p)  s = Add(x, q)  u = Mul(s, root)  t = Tanh(u)  a = Add(one, t)
      y = Mul(h, a) }""")
    assert oracle.loads(gl.simplify(model, dtype="fp16"), optimise=True)


@pytest.mark.parametrize("element", ["int8", "uint8"])
def test_a_branch_may_read_a_view_of_what_is_dequantized(element):
    model = oracle.parse(f"""g (float[2,3] x, bool c) => (float[3,2] y) <float s = {{0.1}}, {element} z = {{6}}> {{
      q = QuantizeLinear(x, s, z)  d = DequantizeLinear(q, s, z)  t = Transpose(d)  n = Neg(t)  m = Neg(n)
      y = If(c) <then_branch = a () => (float[3,2] p) {{ p = Sin(m) }},
                 else_branch = b () => (float[3,2] r) {{ r = Cos(m) }}> }}""")
    assert_runs_alike(model, gl.simplify(model))


def test_a_view_of_float16_may_be_quantized_with_a_float32_scale():
    model = oracle.parse(
        """g (float16[2,3] x) => (int8[3,2] y) <float s = {0.0625}, int8 z = {3}> {
      t = Transpose(x)  n = Neg(t)  m = Neg(n)  y = QuantizeLinear(m, s, z) }""",
        23,
    )
    assert oracle.loads(gl.simplify(model), optimise=True)


@pytest.mark.parametrize("is_quantized", [False, True])
def test_a_residual_behind_integer_products_escapes_the_slow_fusion(is_quantized, tmp_path):
    integers = "q, s, z = DynamicQuantizeLinear(x) m = MatMulInteger(q, w, z) f = Cast<to = 1>(m) p = Mul(f, s)"
    model = oracle.parse(f"""g (float[n,t,2] x) => (float[n,t,2] y)
      <int8[2,2] w = {{1, 2, -3, 4}}, float[2] k = {{1, 2}}>
      {{ {integers if is_quantized else "p = Sin(x)"} b = Add(p, k) r = Add(b, x) y = LayerNormalization(r, k, k) }}""")
    result = gl.simplify(model)
    assert_runs_alike(model, result)
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "optimised.onnx")
    ort.InferenceSession(result.to_bytes(), options)
    assert ("SkipLayerNormalization" in oracle.operators(options.optimized_model_filepath)) != is_quantized
