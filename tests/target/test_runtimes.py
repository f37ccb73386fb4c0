"""The targets beside ONNX Runtime. The oracles are OpenVINO and OpenCV themselves, and TensorRT's published list.

By default `check` is held against a seeded sample of ONNX's backend tests. LATHE_MATRIX=1 takes all, and prints counts.
"""

import os
import random
import sys
from collections import Counter
from importlib.util import find_spec

import backend
import numpy as np
import onnx
import oracle
import pytest
from paths import ROOT
from verifying import normal, with_weights

import graphlathe as gl

sys.path.append(str(ROOT / "tools"))
import probing  # noqa: E402

SHARE = float(os.environ.get("LATHE_MATRIX", "0.05"))
OPENVINO, OPENCV = (
    pytest.param(target, marks=pytest.mark.skipif(not find_spec(module), reason=f"{module} is not installed"))
    for target, module in (("openvino", "openvino"), ("opencv", "cv2"))
)
LAYERS = with_weights(
    """g (float[n,3,8,8] x) => (float[n,32] y) { c = Conv<pads = [1, 1, 1, 1]>(x, k) r = Relu(c)
    p = GlobalAveragePool(r) f = Flatten(p) y = MatMul(f, w) }""",
    k=normal(16, 3, 3, 3),
    w=normal(16, 32),
)


def outcome_on(target, model, original):
    """Why the runtime does not give for `model` what ONNX Runtime gives for `original`; empty if it does."""
    feed = oracle.random_feed(original)
    encoded = oracle.to_proto(model).SerializeToString()
    case = backend.Case("", encoded, list(feed.values()), oracle.run(original, feed), 1e-3, 1e-5)
    (outcome,) = probing.failures(target, [case])  # What a runtime lacks may crash it.
    return outcome


def assert_is_rewritten(target, text, opset):
    original = oracle.parse("g " + text, opset)
    (error, *_) = gl.check(original, target=target).errors
    assert error.code == "target-refuses" and "node" in error.place and "rewrites it" in error.notes[0]
    result = gl.simplify(original, target=target)
    assert gl.check(result, target=target).ok and not result.summary.diagnostics
    oracle.assert_same_results(original, result)
    if target != "tensorrt":
        assert outcome_on(target, original, original) and not outcome_on(target, result, original)


OPENCV_LACKS = [
    """(float[2,2,3,3] x, float[2,3,2,2] z) => (float[2,3,2,2] y) { y = Einsum<equation = "BNTS,BSNH->BTNH">(x, z) }""",
    "(float[1,2,2,4] x) => (float[1,2,2,4] y) <float[1,2,2] c = {1, 0.5, 0.2, -1}> { y = RotaryEmbedding(x, c, c) }",
    """(float[1,2,4,4] x, float[1,2,4,4] z) => (float[1,2,4,4] y)
      { g = HardSigmoid<alpha = 0.16666667, beta = 0.5>(z) y = Mul(x, g) }""",
    "(float[n,2,4,4] x) => (float[n,2,8,8] y) <float[4] s = {1, 1, 2, 2}> { y = Resize(x, , s) }",
    """(float[n,1,6] x) => (float[n,2,6] y) <float[2,1,1] w = {1, 2}, float[2] s = {1, 2}>
      { c = Conv(x, w) y = InstanceNormalization(c, s, s) }""",
]


@pytest.mark.parametrize("target", [OPENCV])
@pytest.mark.parametrize("text", OPENCV_LACKS)
def test_what_opencv_lacks_is_rewritten(text, target):
    assert_is_rewritten(target, text, 23)


@pytest.mark.parametrize("target", [OPENVINO])
def test_what_openvino_lacks_is_rewritten(target):
    text = "(float[n,4] x) => (float[n,4] y) <float d = {1.5}> { y = Mod(x, d) }"
    assert_is_rewritten(target, text, 28)


@pytest.mark.parametrize(
    "text",
    [
        "(float[1,3,1] x) => (float[3] y) { y = Squeeze(x) }",
        "(uint8[n,4] x, uint8[n,4] z) => (uint8[n,4] y) { y = Max(x, z) }",
    ],
)
def test_what_tensorrt_lacks_is_rewritten(text):
    assert_is_rewritten("tensorrt", text, 18)


def test_what_cannot_be_rewritten_is_named_with_its_mend(cli, tmp_path):
    text = "g (float[n,4] x, int64[1] axes) => (float[?,?] y) { y = ReduceSum(x, axes) }"
    onnx.save(oracle.parse(text), model := tmp_path / "in.onnx")
    (error,) = cli.json("check", model, "--target", "tensorrt", status=1)["diagnostics"]
    assert error["message"] == "TensorRT does not run ReduceSum with computed axes"
    assert "(ReduceSum)" in error["place"] and "make that input a constant" in error["notes"][0]
    summary = cli.json("ship", model, "-o", tmp_path / "out.onnx", "--target", "tensorrt", "--no-verify")
    assert [(each["severity"], each["message"]) for each in summary["diagnostics"]] == [("warning", error["message"])]


@pytest.mark.parametrize("target", ["openvino", "opencv", "tensorrt"])
def test_a_malformed_model_is_not_judged_for_a_target(target):
    model = oracle.parse("g (float[2] x) => (float[2] x) <float s = {2}, int8 z = {3}> { q = QuantizeLinear(x, s, z) }")
    del model.graph.node[0].output[:]
    result = gl.check(model, target=target)
    assert [each.code for each in result.errors] == ["output-count"]
    assert any("mend its errors" in remark for remark in result.remarks)


def test_an_opset_that_the_target_does_not_read():
    model = oracle.parse("g (float[2] x) => (float[2] y) { y = Neg(x) }", 26)
    assert [each.code for each in gl.check(model, target="tensorrt").errors] == ["target-opset"]
    assert gl.simplify(model, target="tensorrt").opset() == 24


def test_a_fusion_that_the_target_lacks_is_not_made():
    cache = """g (float[1,2,S,4] q, float[1,2,S,4] k, float[1,2,P,4] old_k, float[1,2,P,4] old_v) => (float[1,2,S,4] y)
      { a = Concat<axis = 2>(old_k, k) b = Concat<axis = 2>(old_v, k) y = Attention(q, a, b) }"""
    joins = [oracle.operators(gl.simplify(oracle.parse(cache, 23), target=t))["Concat"] for t in (None, "tensorrt")]
    assert joins == [0, 2]


def test_onnxruntime_as_a_target_makes_errors_of_its_warnings():
    model = oracle.parse("g (double[2] x) => (double[2] y) { y = Atanh(x) }")
    assert gl.check(model).ok and [each.code for each in gl.check(model, target="onnxruntime").errors] == [
        "no-cpu-kernel"
    ]


def test_an_unknown_target():
    for call in (gl.check, gl.simplify):
        with pytest.raises(gl.UsageError, match="openvino"):
            call(LAYERS, target="open-vino")


@pytest.mark.parametrize("target", [OPENVINO, OPENCV])
def test_ship_runs_the_result_there(target, tmp_path):
    options = {"target": target, "rename": {"x": "image", "y": "scores"}, "external_data": True}
    verification = gl.ship(LAYERS, tmp_path / "out.onnx", **options).verification
    assert target in verification.runtime.lower() and "gave the same outputs on Open" in str(verification)


@pytest.mark.parametrize("target", [OPENVINO, OPENCV])
def test_a_result_that_the_target_refuses_does_not_verify(target, compare):
    text = """g (float[1,3] x) => (float[1,2] y) { i = Cast<to = 7>(x)
      y = TfIdfVectorizer<mode = "TF", min_gram_length = 1, max_gram_length = 1, max_skip_count = 0,
                          ngram_counts = [0], ngram_indexes = [0, 1], pool_int64s = [0, 1]>(i) }"""
    assert compare(text)[0] == "same"
    outcome, reply = compare(text, target=target)
    assert outcome == "differs" and f"check --target {target}" in reply


def test_a_missing_runtime_leaves_it_unverified(compare, monkeypatch):
    monkeypatch.setitem(sys.modules, "cv2", None)
    outcome, reply = compare(LAYERS, target="opencv")
    assert outcome == "unverified" and "graphlathe[opencv]" in reply


def test_tensorrt_is_said_not_to_have_run(compare):
    outcome, reply = compare(LAYERS, target="tensorrt")
    assert outcome == "same" and "could not be run on TensorRT" in reply


SAMPLES = [{"x": np.random.default_rng(seed).random((1, 3, 8, 8), np.float32)} for seed in range(8)]


def test_tensorrt_gets_signed_symmetric_integers():
    with pytest.raises(gl.UsageError, match="int8-static"):
        gl.simplify(LAYERS, target="tensorrt", quantize="int8")
    result = gl.simplify(LAYERS, target="tensorrt", quantize="int8-static", calibration=SAMPLES)
    zeros = [node.constant(2) for node in result.graph.find_nodes("QuantizeLinear")]
    assert zeros and all(zero.dtype == np.int8 and zero == 0 for zero in zeros)
    assert gl.check(result, target="tensorrt").ok
    oracle.assert_close(oracle.run(result, SAMPLES[0]), oracle.run(LAYERS, SAMPLES[0]), 0.05, 0.05)


@pytest.mark.parametrize("target", [OPENVINO, OPENCV])
@pytest.mark.parametrize("mode", ["int8", "int8-static", "int8-weights", "int4-weights"])
def test_a_quantised_form_runs_there_or_is_refused(mode, target, tmp_path):
    try:
        result = gl.simplify(LAYERS, target=target, quantize=mode, calibration=SAMPLES if "static" in mode else None)
    except gl.UsageError as error:
        assert "does not run what --quantize" in str(error) and mode != "int8-static"
        return
    result.save(path := tmp_path / "out.onnx")
    assert result.summary.after.weight_bytes < result.summary.before.weight_bytes
    oracle.assert_close(
        probing.LOADERS[target](str(path), ["y"])(SAMPLES[0]), oracle.run(result, SAMPLES[0]), 0.05, 0.05
    )


@pytest.mark.parametrize("target", [OPENVINO, OPENCV])
def test_ship_runs_a_quantised_result_there(target, tmp_path):
    summary = gl.ship(LAYERS, tmp_path / "out.onnx", target=target, quantize="int8-static", calibration=SAMPLES)
    assert " on Open" in str(summary.verification)


@pytest.mark.parametrize("target", [OPENVINO, OPENCV])
def test_the_verdict_of_check_is_the_runtimes(target, capsys):
    chance = random.Random(target)
    cases = [case for case in backend.cases() if chance.random() < SHARE]
    tally = Counter(
        (gl.check(case.encoded, target=target).ok, not failure)
        for case, failure in zip(cases, probing.failures(target, cases), strict=True)
    )
    with capsys.disabled():
        print(
            f"\n{target}: of {len(cases)}, {tally[True, True]} pass and run, {tally[False, False]} do neither;", end=" "
        )
        print(f"{tally[True, False]} only pass, and {tally[False, True]} only run")
    assert tally[True, False] + tally[False, True] <= 0.02 * len(cases) + (SHARE < 1)
