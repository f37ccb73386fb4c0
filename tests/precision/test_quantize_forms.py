"""Each mode on each kind of layer: the result is standard, small, close, and fused by the runtime."""

import platform
import subprocess
import sys

import numpy as np
import onnx
import oracle
import pytest
from quantizing import (
    MODES,
    build,
    error_of,
    language_model,
    optimised,
    options_for,
    perceptron,
    residual_network,
    samples,
    unfused_weights,
)
from verifying import normal

import graphlathe as gl

# Rounding to steps of 1/16 of a range of four deviations leaves about 0.005 for each layer.
MOST_ERROR = {"int8": 1e-3, "int8-static": 3e-3, "int8-weights": 3e-4, "int4-weights": 0.03}


def gemm(attributes, x="n, 64", w=(64, 48), c=(48,)):
    return build(f"g (float[{x}] x) => (float[?, 48] y) {{ y = Gemm<{attributes}>(x, w, c) }}", w=w, c=c)


def branches(width=64):
    bodies = (
        f"{side}_branch = {side} () => (float[n, 64] {side}_y) {{ {side}_p = {op}(x) "
        f"{side}_q = MatMul({side}_p, w) {side}_h = Tanh({side}_q) {side}_y = MatMul({side}_h, {side}_w) }}"
        for side, op in (("then", "Sin"), ("else", "Cos"))
    )
    text = f"g (float[n, 64] x, bool c) => (float[n, 64] y) {{ y = If<{', '.join(bodies)}>(c) }}"
    return build(text, w=(64, width), then_w=(width, 64), else_w=(width, 64))


LAYERS = {
    "perceptron": perceptron,
    "odd sizes": lambda: build(
        "g (float[n, 37] x) => (float[n, 19] y) { p = MatMul(x, w) h = Tanh(p) y = MatMul(h, v) }",
        w=(37, 71),
        v=(71, 19),
    ),
    "fixed shapes": lambda: build(
        "g (float[2, 5, 64] x) => (float[2, 5, 48] y) { p = MatMul(x, w) y = Add(p, b) }", w=(64, 48), b=(48,)
    ),
    "residual": lambda: build(
        "g (float[n, 64] x) => (float[n, 64] y) { p = MatMul(x, w) s = Add(p, x) h = Tanh(s) y = MatMul(h, v) }",
        w=(64, 64),
        v=(64, 64),
    ),
    "rectified": lambda: build(
        """g (float[n, 64] x) => (float[n, 64] y) { p = Gemm(x, w, b) r = Relu(p) q = MatMul(r, v)
          c = Clip(q, low, high) s = Sin(c) t = MatMul(s, u) y = Relu(t) }""",
        w=(64, 64),
        v=(64, 64),
        u=(64, 64),
        b=(64,),
        low=-2,
        high=2,
    ),
    "read twice": lambda: build(
        "g (float[n, 64] x) => (float[n, 64] y) { p = Gemm(x, w, b) q = Gemm(p, v, b) y = Add(q, p) }",
        w=(64, 64),
        v=(64, 64),
        b=(64,),
    ),
    "Gemm on columns": lambda: gemm("transA = 1", x="64, n"),
    "Gemm in float16": lambda: build(
        "g (float16[n, 64] x) => (float16[n, 48] y) { y = Gemm(x, w, b) }", dtype=np.float16, w=(64, 48), b=(48,)
    ),
    "float16": lambda: perceptron(dtype=np.float16),
    "Gemm": lambda: gemm("transB = 0"),
    "Gemm by channel": lambda: gemm("transB = 1", w=(48, 64), c=(1, 48)),
    "Gemm with all": lambda: gemm("transA = 1, transB = 1, alpha = 0.5, beta = -2.0", x="64, n", w=(48, 64), c=(1,)),
    "shared": lambda: build(
        """g (float[n, 64] x) => (float[n, 64] y) {
          p = MatMul(x, w) h = Tanh(p) q = MatMul(h, w) t = Tanh(q) y = MatMul(t, v) }""",
        w=(64, 64),
        v=(64, 64),
    ),
    "shared both ways": lambda: build(
        "g (float[n, 64] x) => (float[n, 64] y) { p = MatMul(x, w) h = Tanh(p) y = Gemm<transB = 1>(h, w) }", w=(64, 48)
    ),
    "tied": language_model,
    "embedding": lambda: language_model("logits = MatMul(h, other)"),
    "branches": branches,
    "loop": lambda: build(
        """g (float[n, 64] x) => (float[n, 64] y) {
          s = Shape(x) count = ReduceMin<keepdims = 0>(s)
          l = Loop<body = b (int64 i, bool on, float[n, 64] h) => (bool still, float[n, 64] t) {
            still = Identity(on) p = MatMul(h, w) t = Tanh(p) }>(count, , x)
          y = MatMul(l, v) }""",
        w=(64, 64),
        v=(64, 64),
    ),
    "convolutions": residual_network,
}


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_ships_and_is_fused(name, mode, tmp_path):
    model, path = LAYERS[name](), tmp_path / "out.onnx"
    summary = gl.ship(model, path, **options_for(mode, model))
    onnx.checker.check_model(path, full_check=True)
    assert 0 < error_of(model, path) < MOST_ERROR[mode]
    assert not unfused_weights(optimised(path, tmp_path).graph)
    leaves_convolutions = (name, mode) == ("convolutions", "int8")
    assert ("float" in summary.quantization.layers) == leaves_convolutions
    if not leaves_convolutions:
        assert (
            summary.after.weight_bytes
            < (0.6 if "float16" in name else 0.36) * gl.simplify(model).summary.after.weight_bytes
        )


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", ["shared", "tied", "branches", "convolutions"])
def test_simplifying_or_quantising_again_keeps_it_small_and_fused(name, mode, tmp_path):
    model = LAYERS[name]()
    once = gl.simplify(model, **options_for(mode, model))
    for again in gl.simplify(once), gl.simplify(once, quantize="int8"):
        assert again.summary.after.weight_bytes <= once.summary.after.weight_bytes + 64
        assert not unfused_weights(optimised(again, tmp_path).graph)
        assert error_of(model, again) < MOST_ERROR[mode]


def test_a_static_network_computes_on_integers_from_end_to_end(tmp_path):
    model = residual_network()
    found = oracle.operators(optimised(gl.simplify(model, **options_for("int8-static", model)), tmp_path))
    assert (found["QuantizeLinear"], found["DequantizeLinear"], found["QLinearConv"], found["QGemm"]) == (1, 0, 4, 1)


@pytest.mark.parametrize(
    ("middle", "kept", "integer_kernels"),
    [
        ("b = Conv(a, v)", "b", 2),
        ("b = ConvTranspose(a, v)", [], 2),
        ("c = Conv(a, v) b = Clip(c, low, high)", [], 3),
        ("m = ReduceMean<axes = [0, 2, 3], keepdims = 0>(x) b = Conv(a, v, m)", [], 2),
    ],
)
def test_the_runtime_quantises_no_layer_by_itself(middle, kept, integer_kernels, tmp_path):
    text = f"g (float[n, 16, 8, 8] x) => (float[n, 16, 8, 8] y) {{ a = Conv(x, w) {middle} y = Conv(b, u) }}"
    model = build(text, **dict.fromkeys("wvu", (16, 16, 1, 1)), low=-1, high=1)
    gl.ship(model, tmp_path / "out.onnx", keep_float=kept, **options_for("int8-static", model))
    for result in tmp_path / "out.onnx", gl.simplify(tmp_path / "out.onnx"):
        graph = optimised(result, tmp_path)
        assert oracle.operators(graph)["QLinearConv"] == integer_kernels and not unfused_weights(graph.graph)


@pytest.mark.parametrize("mode", ["int8-weights", "int4-weights"])
def test_blocks_in_branches_ship_with_external_data(mode, tmp_path):
    model = branches(width=512)
    assert gl.ship(model, tmp_path / "out.onnx", quantize=mode, external_data=True).quantization.costliest


def test_products_of_one_input_quantise_it_once():
    model = build(
        "g (float[n, 64] x) => (float[n, 32] y, float[n, 48] z) { y = MatMul(x, w) z = MatMul(x, v) }",
        w=(64, 32),
        v=(64, 48),
    )
    assert oracle.operators(gl.simplify(model, quantize="int8"))["DynamicQuantizeLinear"] == 1


@pytest.mark.parametrize("mode", MODES)
def test_layers_beside_fused_attention(mode, tmp_path):
    model = build(
        """g (float[n, 6, 64] x) => (float[n, 6, 64] y) { q = MatMul(x, wq) k = MatMul(x, wk) v = MatMul(x, wv)
          a = Attention<q_num_heads = 2, kv_num_heads = 2>(q, k, v) y = MatMul(a, wo) }""",
        opset=23,
        **dict.fromkeys(("wq", "wk", "wv", "wo"), (64, 64)),
    )
    gl.ship(model, tmp_path / "out.onnx", **options_for(mode, model))
    assert oracle.operators(optimised(tmp_path / "out.onnx", tmp_path))["MatMul"] == 0
    assert error_of(model, tmp_path / "out.onnx") < 2 * MOST_ERROR[mode]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("size", [1e-25, 1e-7, 1e12])
def test_weights_of_any_size_and_channels_of_zeros(mode, size, tmp_path):
    weight = normal(64, 64) * np.float32(size)
    weight[:, 3], weight[32:, 5] = 0, 0
    model = build(
        "g (float[n, 64] x) => (float[n, 32] y) { p = MatMul(x, w) h = Abs(p) y = MatMul(h, v) }",
        w=weight,
        v=normal(64, 32) / size,
    )
    gl.ship(model, tmp_path / "out.onnx", **options_for(mode, model))
    assert error_of(model, tmp_path / "out.onnx") < MOST_ERROR[mode]


def test_a_bias_beside_a_tiny_weight_does_not_overflow(tmp_path):
    weight = normal(8, 4, 3, 3) * np.float32([1e-12] + [1] * 7).reshape(8, 1, 1, 1)
    model = build("g (float[n, 4, 8, 8] x) => (float[n, 8, 6, 6] y) { y = Conv(x, w, b) }", w=weight, b=np.full(8, 5))
    gl.ship(model, tmp_path / "out.onnx", **options_for("int8-static", model))
    assert oracle.run(tmp_path / "out.onnx", samples(model)[0])[0][:, 0] == pytest.approx(5, abs=0.1)


@pytest.mark.parametrize("mode", ["int8", "int8-weights"])
@pytest.mark.parametrize("number", [np.nan, -np.inf, -1.7e38])
def test_a_weight_that_is_not_finite_stays(mode, number):
    weight = normal(64, 32)
    weight[40, 7] = number
    model = build(
        "g (float[n, 64] x, int64[2] i) => (float[n, 32] y, float[2, 32] z) { y = MatMul(x, w) z = Gather(t, i) }",
        w=weight,
        t=2 * weight,
    )
    summary = gl.simplify(model, quantize=mode).summary
    assert summary.quantization.layers == {"float": 2} and "not finite" in str(summary)


@pytest.mark.parametrize("mode", ["int8", "int8-weights", "int4-weights"])
def test_large_weights_stream_to_the_same_bytes_on_any_threads(mode, tmp_path):
    model = build(
        """g (float[n, 403] x) => (float[n, 301] y) {
          p = MatMul(x, w) h = Tanh(p) q = Gemm<transB = 1>(h, v) t = Tanh(q) y = MatMul(t, u) }""",
        w=(403, 4501),
        v=normal(4501, 333).T,
        u=(333, 301),
    )
    for threads in 1, 3:
        gl.ship(model, tmp_path / f"{threads}.onnx", quantize=mode, threads=threads, verify=threads == 1)
    assert (
        (tmp_path / "1.onnx").read_bytes()
        == (tmp_path / "3.onnx").read_bytes()
        == gl.simplify(model, quantize=mode).to_bytes()
    )
    assert error_of(model, tmp_path / "1.onnx") < MOST_ERROR[mode]


def nearest_in_blocks(weight):
    blocks = weight.reshape(-1, 32, weight.shape[1])
    low, high = blocks.min(1, keepdims=True), blocks.max(1, keepdims=True)
    steps = (high - low) / 15
    zeros = np.round(-low / steps)
    return ((np.clip(np.round(blocks / steps) + zeros, 0, 15) - zeros) * steps).reshape(weight.shape)


def test_searching_beats_rounding_to_the_nearest_and_calibration_beats_that():
    text = "g (float[n, 128] x) => (float[n, 64] y) { p = MatMul(x, w) h = Abs(p) y = MatMul(h, v) }"
    rng, weight = np.random.default_rng(1), normal(128, 256)
    mixing = rng.normal(size=(8, 128)) / 3
    feeds = [{"x": (rng.normal(size=(64, 8)) @ mixing + rng.normal(0, 0.1, (64, 128))).astype("f")} for _ in range(20)]
    model = build(text, w=weight, v=(256, 64))
    plain = error_of(model, build(text, w=nearest_in_blocks(weight), v=(256, 64)), feeds[16:])
    searched, calibrated = (
        error_of(model, gl.simplify(model, quantize="int4-weights", calibration=data), feeds[16:])
        for data in (None, feeds[:16])
    )
    assert searched < 0.95 * plain and calibrated < 0.3 * searched


def test_a_bias_makes_up_for_the_mean_error_of_its_weights():
    model = build("g (float[n, 64, 4, 4] x) => (float[n, 64, 2, 2] y) { y = Conv<group = 4>(x, w) }", w=(64, 16, 3, 3))
    feeds = [{"x": feed["x"] / 10 + 3} for feed in samples(model, 20)]
    plain, corrected = (
        error_of(model, gl.simplify(model, quantize="int8-weights", calibration=data), feeds[16:])
        for data in (None, feeds[:16])
    )
    assert corrected < 0.02 * plain


@pytest.mark.skipif(platform.machine() != "x86_64" or sys.platform != "linux", reason="it emulates an x86 processor")
def test_integer_sums_do_not_saturate_without_vnni(tmp_path):
    """Large weights of one sign, on inputs near the top of their range, are the worst case."""
    rng, models = np.random.default_rng(0), []
    for text, shape in (
        ("g (float[n, 64] x) => (y) { y = MatMul(x, w) }", (64, 32)),
        ("g (float[1, 64] x) => (y) { y = Gemm<transB = 1>(x, w) }", (32, 64)),
        ("g (float[n, 3, 8, 8] x) => (y) { y = Conv(x, w) }", (16, 3, 3, 3)),
        ("g (float[n, 32, 8, 8] x) => (y) { y = Conv(x, w) }", (16, 32, 3, 3)),
        ("g (float[n, 32, 8, 8] x) => (y) { y = Conv<group = 32>(x, w) }", (32, 1, 3, 3)),
        ("g (float[n, 6, 8, 8] x) => (y) { y = Conv<group = 6>(x, w) }", (12, 1, 3, 3)),
    ):
        model = onnx.shape_inference.infer_shapes(build(text, w=rng.choice([0.2, 1], shape)))
        feeds = [{"x": 2 - np.abs(feed["x"]) / 10} for feed in samples(model, 4)]
        for mode in MODES[:3]:
            gl.simplify(model, quantize=mode, calibration=feeds if mode == "int8-static" else None).save(
                tmp_path / f"{len(models)}.onnx"
            )
            np.save(tmp_path / f"{len(models)}.npy", feeds[0]["x"])
            models.append(oracle.run(model, feeds[0])[0])
    script = f"""import numpy as np, onnxruntime as ort
for i in range({len(models)}):
    np.save(f"y{{i}}", ort.InferenceSession(f"{{i}}.onnx").run(None, {{"x": np.load(f"{{i}}.npy")}})[0])"""
    subprocess.run(
        ["qemu-x86_64", "-cpu", "Haswell", sys.executable, "-c", script], cwd=tmp_path, check=True, capture_output=True
    )
    for index, expected in enumerate(models):
        np.testing.assert_allclose(np.load(tmp_path / f"y{index}.npy"), expected, rtol=0.02, err_msg=str(index))
