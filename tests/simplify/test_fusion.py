"""Where the opset lacks an operator, ONNX Runtime must still make one kernel of what `simplify` leaves."""

import onnxruntime as ort
import oracle
import pytest

import graphlathe as gl

CONSTANTS = """<float one = {1}, float two = {2}, float three = {3}, float half = {0.5}, float root = {1.4142135},
  float inverse = {0.70710677}, float k = {0.044715}, float m = {0.7978846}, float eps = {0.001},
  float[4] w = {1, 2, -1, 3}, float[4] bias = {0, 1, 2, 3}>"""
MEAN = "ReduceMean<axes = [-1]>"
CUBIC = "p = Pow(x, three) a = Mul(p, k) b = Add(x, a) c = Mul(b, m) t = Tanh(c) d = Add(t, one)"
CENTRED = f"u = {MEAN}(x) c = Sub(x, u)"
DEVIATION = f"v = {MEAN}(p) a = Add(v, eps) s = Sqrt(a)"

PATTERNS = {
    "Gelu": [
        "a = Div(x, root) b = Erf(a) c = Add(b, one) d = Mul(x, c) y = Mul(d, half)",
        "a = Div(x, root) b = Erf(a) c = Add(b, one) d = Mul(x, half) y = Mul(d, c)",
        "a = Div(x, root) b = Erf(a) c = Add(b, one) d = Mul(half, c) y = Mul(x, d)",
        "n = Neg(x) a = Mul(n, inverse) b = Erf(a) c = Sub(one, b) d = Mul(half, x) y = Mul(d, c)",
    ],
    "FastGelu": [f"{CUBIC} h = Mul(x, half) y = Mul(h, d)", f"{CUBIC} h = Mul(d, half) y = Mul(x, h)"],
    "QuickGelu": ["a = Mul(x, root) s = Sigmoid(a) y = Mul(x, s)"],
    "LayerNormalization": [
        f"{CENTRED} p = Pow(c, two) {DEVIATION} n = Div(c, s) g = Mul(n, w) y = Add(g, bias)",
        f"{CENTRED} p = Mul(c, c) {DEVIATION} r = Reciprocal(s) f = Mul(r, w) t = Mul(u, f) z = Sub(bias, t)"
        " g = Mul(x, f) y = Add(g, z)",
    ],
    "SimplifiedLayerNormalization": [
        f"p = Pow(x, two) {DEVIATION} r = Div(one, s) n = Mul(x, r) y = Mul(w, n)",
        f"p = Mul(x, x) {DEVIATION} r = Reciprocal(s) n = Mul(x, r) y = Mul(w, n)",
    ],
}


def kernels(model, folder):
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(folder / "optimised.onnx")
    ort.InferenceSession(model.to_bytes(), options, providers=["CPUExecutionProvider"])
    return oracle.operators(options.optimized_model_filepath)


@pytest.mark.parametrize("math", ["safe", "fast"])
@pytest.mark.parametrize(("kernel", "body"), [(name, body) for name, bodies in PATTERNS.items() for body in bodies])
def test_the_runtime_fuses_the_result(kernel, body, math, tmp_path):
    original = oracle.parse(
        f"g (float[N,3,4] i) => (float[N,3,4] o) {CONSTANTS} {{ x = Sin(i) {body} o = Cos(y) }}", 13
    )
    result = gl.simplify(original, math=math)
    oracle.assert_same_results(original, result, rtol=1e-4, atol=1e-4)
    assert kernels(result, tmp_path) == {"Sin": 1, kernel: 1, "Cos": 1}
    assert not gl.simplify(result.to_bytes(), math=math).summary.rewrites


def test_attention_on_dynamic_sizes_says_what_the_runtime_refuses():
    def remarks(batch):
        shape = f"float[{batch},2,3,3]"
        body = "{ p = MatMul(q, k) w = Softmax(p) y = MatMul(w, v) }"
        model = oracle.parse(f"g ({shape} q, {shape} k, {shape} v) => ({shape} y) {body}", 23)
        return [remark for remark in gl.simplify(model).summary.remarks if "Attention takes no empty" in remark]

    assert remarks("N")
    assert not remarks(2)
