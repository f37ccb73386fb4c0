"""The options of quantising, what it measures, and what it says."""

import json
import os
import re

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

LEAD = [50, 0, 0, 0, 0]


@pytest.fixture
def source(tmp_path):
    onnx.save(perceptron(), tmp_path / "in.onnx")
    return tmp_path / "in.onnx"


def classifier(ending="logits = Identity(l)", output="logits"):
    text = f"g (float[n, 64] x) => (float[n, 10] {output}) {{ p = MatMul(x, w) h = Relu(p) l = MatMul(h, v) {ending} }}"
    return build(text, w=(64, 64), v=3 * normal(64, 10))


def test_without_a_runtime_it_says_that_nothing_was_measured(cli, source):
    found = cli.json(
        "simplify",
        source,
        "-o",
        source.with_name("out"),
        "--quantize",
        "int4-weights",
        env=os.environ | {"GRAPHLATHE_PYTHON": "false"},
    )
    assert found["quantization"] == {
        "mode": "int4-weights",
        "layers": {"int4-blocks": 2, "int8-blocks": 1},
        "budget": 0.02,
        "comparison": None,
        "costliest": [],
    }
    assert "raised the opset from 17 to 21" in found["remarks"][0] and "not measured" in found["remarks"][1]
    assert found["after"]["opsets"] == {"ai.onnx": 21}


@pytest.mark.parametrize(
    ("flags", "status", "words"),
    [
        ("--quantize int4-weights --opset 19", 2, "needs opset 21"),
        ("--quantize int8-static", 2, "--calibration"),
        ("--quantize int3", 2, "int4-weights"),
        ("--max-error 0.1", 2, "only with --quantize"),
        ("--quantize int8 --max-error -1", 2, "--max-error"),
        ("--quantize int8 --keep-float Matmul", 2, 'did you mean "MatMul"'),
        ("--quantize int8 --calibration absent.npz", 2, "cannot read absent.npz"),
        ("--quantize int4-weights --max-error 1e-6", 1, "over-budget"),
    ],
)
def test_refusals_write_nothing(cli, source, flags, status, words):
    assert words in cli("ship", source, "-o", "out.onnx", *flags.split(), cwd=source.parent, status=status).stderr
    assert os.listdir(source.parent) == ["in.onnx"]


def test_measuring_without_a_runtime_is_status_3(cli, source):
    environment = os.environ | {"GRAPHLATHE_PYTHON": "false"}
    assert (
        "cannot-measure"
        in cli(
            "simplify", source, "-o", source.with_name("out"), "--quantize", "auto", env=environment, status=3
        ).stderr
    )


@pytest.mark.parametrize(
    ("kept", "count"), [("MatMul", 3), ("q", 1), ("w[12]", 2), ("?1", 1), (["p", "y"], 2), ("Conv", 0)]
)
def test_layers_are_kept_by_name_or_type(kept, count):
    assert (
        gl.simplify(perceptron(), quantize="int8", keep_float=kept).summary.quantization.layers.get("float", 0) == count
    )


@pytest.mark.parametrize(("kept", "count"), [("v", 1), ("a", 1), ("MatMul", 2)])
def test_a_kept_layer_stays_kept_where_simplifying_changes_its_weight(kept, count):
    text = """g (float[n, 64] x) => (float[n, 32] y) {
      a = MatMul(x, w) d = Mul(a, s) c = Add(d, b) r = Relu(c) t = Transpose(v) y = MatMul(r, t) }"""
    model = build(text, w=(64, 32), v=(32, 32), s=(32,), b=(32,))
    assert gl.simplify(model, quantize="int8", keep_float=kept).summary.quantization.layers["float"] == count


def test_each_item_of_an_iterable_is_one_sample():
    text = "g (float[t, 1, 64] x) => (float[1, 1, 32] hidden) { m = ReduceMean<axes = [0]>(x) hidden = MatMul(m, w) }"
    model, feeds = build(text, w=(64, 32)), [{"x": normal(100, 1, 64, seed=seed)} for seed in range(4)]
    result = gl.simplify(model, quantize="int8-static", calibration=feeds)
    assert result.summary.quantization.comparison.error == pytest.approx(error_of(model, result, feeds[3:]), rel=1e-3)


def test_a_first_axis_that_is_no_batch_is_not_split():
    model = build(
        "g (float[n, 64] x, float[n, n] a) => (float[n, 32] y) { h = MatMul(x, w) y = MatMul(a, h) }", w=(64, 32)
    )
    assert gl.compare(model, model, data={"x": normal(10, 64), "a": normal(10, 10)}).samples == 1


@pytest.mark.parametrize(
    ("signature", "body", "weight", "bias"),
    [
        ("(float[n, 64] x) => (float[n, 5] y)", "y = Gemm(x, w, b)", (64, 5), [100] * 5),
        ("(float[n, 8, 8, 4] x) => (float[n, 8, 8, 5] logits)", "a = MatMul(x, w) logits = Add(a, b)", (4, 5), LEAD),
        ("(float[n, 4, 30] x) => (float[n, 5, 30] logits)", "logits = Conv(x, w, b)", (5, 4, 1), LEAD),
    ],
)
def test_a_softmax_hides_no_error_where_scores_are_only_guessed(signature, body, weight, bias):
    a, b = (build(f"g {signature} {{ {body} }}", w=weight, b=each) for each in (np.zeros(5), np.array(bias)))
    assert gl.compare(a, b).error > 1


@pytest.mark.parametrize("output", ["logits", "hidden"])
def test_an_original_that_gives_nan_has_no_error(output):
    model = build(f"g (float[n, 8] x) => (float[n, 8] {output}) {{ {output} = Log(x) }}")
    with pytest.raises(gl.Error, match="gives no finite"):
        gl.compare(model, model, data={"x": -np.ones((2, 8))})


def test_the_budget_holds_for_float16_too(tmp_path):
    with pytest.raises(gl.Error, match="budget"):
        gl.ship(perceptron(), tmp_path / "out.onnx", quantize="auto", max_error=1e-12, dtype="fp16")


def test_a_named_mode_warns_past_the_default_budget(tmp_path):
    model = build(
        "g (float[n, 64] x) => (float[n, 32] y) { p = MatMul(x, w) h = Sin(p) y = MatMul(h, v) }",
        w=9 * normal(64, 64),
        v=(64, 32),
    )
    summary = gl.ship(model, tmp_path / "out.onnx", quantize="int4-weights", report=tmp_path / "report.html")
    assert [each.code for each in summary.diagnostics] == ["over-budget"] and "made-up" in str(summary)
    assert [each["name"] for each in summary.quantization.costliest] == ["p", "y"]
    assert summary.quantization.comparison.bytes_after == (tmp_path / "out.onnx").stat().st_size
    page = (tmp_path / "report.html").read_text()
    assert "cost the most accuracy" in page
    # 64 x 64 weights and 2 x 64 zero points, in 4 bits each.
    assert re.search(r"<td>MatMul<td>int4<td class=n>0 B<td class=n>2\.11 kB", page)


def test_the_error_is_measured_on_samples_that_were_held_back():
    model = perceptron()
    feeds = samples(model, 8, size=1)
    result = gl.simplify(model, quantize="int4-weights", calibration=iter(feeds))
    found = result.summary.quantization.comparison
    assert (found.samples, found.inputs_made_up) == (2, False)
    assert found.error == pytest.approx(error_of(model, result, feeds[3::4]), rel=1e-3)


@pytest.mark.parametrize(
    ("ending", "output", "measure"),
    [
        ("logits = Identity(l)", "logits", "kl"),
        ("y = Identity(l)", "y", "kl"),
        ("y = Softmax(l)", "y", "kl"),
        ("embedding = Identity(l)", "embedding", "mse"),
        ("y = Tanh(l)", "y", "mse"),
    ],
)
def test_compare_gives_the_figures_of_any_two_models(ending, output, measure):
    model = classifier(ending, output)
    result, feeds = gl.simplify(model, quantize="int4-weights"), samples(model, 30, size=1)
    found = gl.compare(model, result, data=feeds)
    a, b = (
        np.concatenate([oracle.session(each, True, exact_int8=False).run(None, feed)[0] for feed in feeds]).astype(
            float
        )
        for each in (model, result)
    )
    if measure == "kl":
        p, q = (each if "Softmax" in ending else np.exp(each) / np.exp(each).sum(1, keepdims=True) for each in (a, b))
        expected = {"error": np.mean(np.sum(p * np.log(p / q), 1)), "agreement": np.mean(a.argmax(1) == b.argmax(1))}
    else:
        expected = {
            "error": np.sum((a - b) ** 2) / np.sum(a**2),
            "cosine": np.vdot(a, b) / np.linalg.norm(a) / np.linalg.norm(b),
        }
    assert found.outputs[0]["measure"] == measure
    assert {key: found.outputs[0][key] for key in expected} == pytest.approx(expected, rel=1e-2)
    assert found.bytes_after == len(result.to_bytes()) and 0 < found.seconds_after < 1


def test_a_model_that_scores_tokens_is_timed_on_one(cli, tmp_path):
    onnx.save(language_model(), tmp_path / "in.onnx")
    found = cli.json("compare", tmp_path / "in.onnx", tmp_path / "in.onnx")
    assert (found["error"], found["on_one_token"], found["inputs_made_up"]) == (0, True, True)


def with_outlier():
    """One channel of the second layer's input is huge, and its weights are 0. Rounding it loses all the rest."""
    bias, second = np.zeros(256), normal(256, 256, seed=1)
    bias[0], second[0] = 300, 0
    return build(
        """g (float[n, 256] x) => (float[n, 256] y) { first = Gemm(x, w, b) h = Relu(first) second = MatMul(h, v)
          t = Tanh(second) y = MatMul(t, u) }""",
        w=(256, 256),
        b=bias,
        v=second,
        u=(256, 256),
    )


def test_auto_keeps_the_sensitive_layer_more_exact(tmp_path):
    model = with_outlier()
    assert error_of(model, gl.simplify(model, quantize="int8")) > 0.1
    summary = gl.ship(model, tmp_path / "out.onnx", quantize="auto", calibration=samples(model), max_error=0.005)
    assert summary.quantization.layers["int8"] >= 1 and error_of(model, tmp_path / "out.onnx") < 1.5 * 0.005


def test_auto_without_data_leaves_activations_in_float():
    summary = gl.simplify(perceptron(), quantize="auto").summary
    assert summary.quantization.layers == {"int8-blocks": 3} and summary.quantization.comparison.inputs_made_up


@pytest.mark.parametrize("model", [perceptron(), oracle.parse("g (float[4] x) => (float[4] y) { y = Sin(x) }")])
def test_auto_says_where_nothing_gains(model, tmp_path):
    summary = gl.ship(model, tmp_path / "out.onnx", quantize="auto", max_error=1e-12)
    assert "gains nothing" in str(summary)
    oracle.assert_same_results(model, tmp_path / "out.onnx")


def test_the_users_metric_decides():
    def largest(original, result):
        return np.abs(original["y"] - result["y"]).max()

    model = perceptron()
    feeds = samples(model, 4, size=1)
    result = gl.simplify(model, quantize="auto", calibration=feeds, metric=largest, max_error=0.01)
    outputs = ({"y": oracle.session(each, True, exact_int8=False).run(None, feeds[3])[0]} for each in (model, result))
    assert 0 < result.summary.quantization.comparison.error == pytest.approx(largest(*outputs), rel=1e-2)
    assert result.summary.quantization.comparison.error <= 0.01
    with pytest.raises(ZeroDivisionError):
        gl.simplify(model, quantize="int8", metric=lambda *_: 1 / 0)


def test_each_layout_of_calibration_data_gives_the_same_model(tmp_path):
    model = residual_network()
    stacked = np.concatenate([feed["x"] for feed in samples(model, 8, size=1)])
    np.save(tmp_path / "a.npy", stacked.astype(float))
    np.savez_compressed(tmp_path / "b.npz", x=stacked)
    np.savez(
        tmp_path / "c.npz", **{f"{i}/{key}": each[None] for i, each in enumerate(stacked) for key in ("in/x", "label")}
    )
    np.savez(tmp_path / "d.npz", np.asfortranarray(stacked[:, None]))
    (tmp_path / "e").mkdir()
    for index, each in enumerate(stacked):
        np.save(tmp_path / "e" / f"{index}.npy", each)
    results = [
        gl.simplify(model, quantize="int8-static", calibration=path) for path in [*tmp_path.iterdir(), {"x": stacked}]
    ]
    assert len({each.to_bytes() for each in results}) == 1


@pytest.mark.parametrize(
    ("arrays", "words"),
    [
        ({"x": np.ones((1, 5, 64))}, "too few: none can be held back"),
        ({"x": np.ones((4, 5, 63))}, r'sample 0 of .* does not fit.*\n.*"x" is float64\[1,5,63\]'),
        ({"image": np.ones((4, 5, 64))}, 'lacks the input "x"'),
        ({"x": np.ones((4, 5, 64)) * [[[1]], [[1]], [[np.nan]], [[1]]]}, "sample 2 of .* holds NaN"),
        ({"x": np.ones((0, 5, 64))}, "holds no samples"),
    ],
)
def test_unfit_calibration_data_is_named(arrays, words, tmp_path):
    np.savez(tmp_path / "data.npz", **arrays)
    with pytest.raises(gl.UsageError, match=words):
        gl.simplify(perceptron(), quantize="int8", calibration=tmp_path / "data.npz")


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("make", [perceptron, residual_network])
def test_it_combines_with_float16_sealing_and_gates(make, mode, tmp_path):
    model, key = make(), gl.keygen()
    gl.ship(model, tmp_path / "out.age", key=key, obfuscate="large", dtype="fp16", **options_for(mode, model))
    opened = gl.unlock(tmp_path / "out.age", key=key)
    assert error_of(model, opened) < 0.03 and not unfused_weights(optimised(opened, tmp_path).graph)


def test_a_tflite_model_is_calibrated_in_its_own_layout(tmp_path):
    tf = pytest.importorskip("tensorflow")
    kernel = tf.constant(normal(3, 3, 3, 16))
    function = tf.function(lambda x: tf.nn.relu(tf.nn.conv2d(x, kernel, 1, "SAME")))
    concrete = function.get_concrete_function(tf.TensorSpec([1, 8, 8, 3], name="x"))
    content = tf.lite.TFLiteConverter.from_concrete_functions([concrete]).convert()
    data = {"x": normal(8, 8, 8, 3)}
    summary = gl.ship(content, tmp_path / "out.onnx", quantize="int8-static", calibration=data, inputs_as_nchw="x")
    assert summary.quantization.layers == {"int8-static": 1}
    assert 0 < gl.compare(content, tmp_path / "out.onnx", data=data, inputs_as_nchw="x").error < 1e-3


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda w, b: (w, b), '"same"'),
        (lambda w, b: (w + 0.01 * (np.arange(w.size) == 77).reshape(w.shape), b), "in channel 13"),
        (lambda w, b: (w + 0.75 * np.abs(w).max(0) / 127, b), "root mean square"),
        (lambda w, b: (w, b + 1e-3), "the bias that goes with"),
    ],
)
def test_more_than_rounding_is_a_difference(worker, tmp_path, spoil, words):
    text, weight, bias = "g (float[n, 64] x) => (float[n, 32] y) { y = Gemm(x, w, b) }", normal(64, 32), normal(32)
    steps = np.abs(weight).max(0) / 127
    spoilt = spoil(weight if "root" in words else np.round(weight / steps) * steps, bias)
    for name, (w, b) in ("a", (weight, bias)), ("b", spoilt):
        onnx.save(build(text, w=w, b=b), tmp_path / name)
    scheme = {"bits": 8, "block_size": 0, "limits_pairs": False, "by_channel": False, "reach": 1, "least_steps": []}
    deviation = {"layer": 0, "weight": "w", "biases": [["b", "b"]], "bias_step": 0} | scheme
    request = {
        "type": "bound",
        "original": str(tmp_path / "a"),
        "result": str(tmp_path / "b"),
        "deviations": [deviation],
    }
    assert words in json.dumps(worker.answer(request))
