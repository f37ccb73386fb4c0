"""Lowering the opset: the result is valid there and gives the same, or the nodes in the way are named.

By default a seeded sample of ONNX's backend tests runs. LATHE_MATRIX=1 runs all, and prints the counts.
"""

import os
import random
from collections import Counter
from copy import deepcopy

import backend
import numpy as np
import onnx
import oracle
import pytest

import graphlathe as gl

SHARE = float(os.environ.get("LATHE_MATRIX", "0.1"))
X = "(float[N,2,5,7] x) => (float[?,?,?,?] y)"
HEADS = "float[N,4,S,2] q, float[N,2,T,2] k, float[N,2,T,2] v"

# The opset of each, and the graph. The backend tests have fixed sizes, so these have dynamic ones.
CASES = [
    (20, f"{X} {{ g = Gelu(x) h = HardSwish(g) y = Mish(h) }}"),
    (18, f"{X} {{ y = Softmax<axis = 1>(x) }}"),
    (18, f"{X} <int64[2] a = {{0, -1}}> {{ y = ReduceMean(x, a) }}"),
    (18, "(float[N,S] x) => (float[N,S] y) <int64 k = {-1}> { y = Trilu<upper = 0>(x, k) }"),
    (18, "(bool[N,S] x) => (bool[N,S] y) { y = Trilu(x) }"),
    (18, "(float[N,S,4] x) => (int64[1] y) { y = Shape<start = 1, end = -1>(x) }"),
    (
        18,
        """(float[N,2] x) => (float[?,2] y, float[?,2] z)
        { c = Concat<axis = 0>(x, x, x) y, z = Split<num_outputs = 2>(c) }""",
    ),
    (18, "(int64[N] x, int64[N] z) => (int64[N] y) <int64 l = {-1}> { m = Min(x, z) y = Clip(m, l) }"),
    (18, "(int8[N] x) => (int8[N] y) <int8 c = {100}> { m = Mul(x, c) y = Relu(m) }"),
    (18, "(float[N,S,3] x) => (int64[N,1,3] y) { r = Round(x) y = ArgMax<axis = 1, select_last_index = 1>(r) }"),
    (18, '(float[N,2,S,3] a, float[N,T,2,3] b) => (float[?,?,?] y) { y = Einsum<equation = "bhsd,bthd->tbs">(a, b) }'),
    (18, '(float[N,2] a, float[2,S] b, float[S] c) => (float[?] y) { y = Einsum<equation = "...i,ij,j">(a, b, c) }'),
    (18, f"{X} <float[2] s = {{2, 0.6}}> {{ y = Resize<axes = [3, 2]>(x, , s) }}"),
    (21, f"{X} <float[2] s = {{2, -1}}> {{ y = GroupNormalization<num_groups = 1>(x, s, s) }}"),
    (23, f"({HEADS}, bool[N,1,S,T] m) => (float[?,?,?,?] y) {{ y = Attention(q, k, v, m) }}"),
    (23, f"({HEADS}) => (float[?,?,?,?] y) {{ y = Attention<is_causal = 1, softcap = 2.0>(q, k, v) }}"),
    (23, "(float[N,S,8] x, float[N,S,2] c) => (float[N,S,8] y) { y = RotaryEmbedding<num_heads = 2>(x, c, c) }"),
]


def opset_of(model):
    return next(entry.version for entry in model.opset_import if entry.domain == "")


@pytest.mark.parametrize(("source", "text"), CASES)
def test_same_results(source, text):
    original = oracle.parse("g " + text, source)
    for target in (11, 13, 17):
        result = oracle.to_proto(gl.simplify(original, opset=target))
        assert (opset_of(result), result.ir_version) == (target, {11: 6, 13: 7, 17: 8}[target])
        oracle.assert_same_results(original, result)


def test_a_reshape_that_allows_zero_still_gives_empty_tensors():
    text = """g (float[A,B,2] x) => (float[?,?,?] y) <int64[3] order = {2, 1, 0}> {
      s = Shape(x) t = Gather(s, order) y = Reshape<allowzero = 1>(x, t) }"""
    feeds = [{"x": np.ones(shape, np.float32)} for shape in ((3, 4, 2), (0, 4, 2), (3, 0, 2), (0, 0, 2))]
    oracle.assert_same_results(oracle.parse(text), gl.simplify(oracle.parse(text), opset=13), feeds)


def test_functions_and_subgraphs_are_lowered():
    original = oracle.parse("""<ir_version: 10, opset_import: ["" : 20, "local" : 1]>
      g (bool c, float[N,3] x) => (float[?,?] y) { y = If(c) <
        then_branch = a () => (float[?,?] t) { t = local.F(x) }, else_branch = b () => (float[?,?] t) { t = Mish(x) }> }
      <domain: "local", opset_import: ["" : 20]> F (v) => (out) { out = Gelu(v) }""")
    feeds = [oracle.random_feed(original) | {"c": np.array(truth)} for truth in (True, False)]
    oracle.assert_same_results(original, gl.simplify(original, opset=11), feeds)


@pytest.mark.parametrize(
    ("options", "opset"),
    [
        ({"inline_functions": True}, 20),
        ({"target": "opencv"}, 20),
        ({"opset": 13}, 13),
        ({"opset": 20}, 20),
        ({"opset": 23}, 23),
        ({"opset": 23, "inline_functions": True}, 23),
        ({"dynamic_batch": True}, 20),
    ],
)
def test_a_model_of_calls_alone_has_the_opset_of_its_functions(options, opset):
    original = oracle.parse("""<ir_version: 10, opset_import: ["local" : 1]>
      g (float[N,3] x) => (float[N,3] y) { y = local.F(x) }
      <domain: "local", opset_import: ["" : 13]> Uncalled (v) => (out) { out = Relu(v) }
      <domain: "local", opset_import: ["" : 20]> F (v) => (out) { out = Gelu(v) }""")
    assert gl.simplify(original).opset() == 0
    result = gl.simplify(original, **options)
    assert result.opset() == opset
    plain = oracle.parse("g (float[N,3] x) => (float[N,3] y) { y = Gelu(x) }", 20)
    oracle.assert_same_results(plain, result, [oracle.random_feed(plain)])


def test_a_model_of_calls_alone_is_resized_once_inlined():
    original = oracle.parse("""<ir_version: 10, opset_import: ["local" : 1]>
      g (float[2,3] x) => (float[2,3] y) { y = local.F(x) }
      <domain: "local", opset_import: ["" : 18]> F (v) => (out) { out = Tanh(v) }""")
    result = gl.simplify(original, input_shapes={"x": [5, 3]}, inline_functions=True)
    plain = oracle.parse("g (float[5,3] x) => (float[5,3] y) { y = Tanh(x) }")
    oracle.assert_same_results(plain, result, [oracle.random_feed(plain)])


def test_an_old_model_is_raised_to_opset_11():
    original = oracle.parse(f"g {X} {{ c = Clip<min = -1.0>(x) y = Softmax<axis = 2>(c) }}", 8, 4)
    result = oracle.to_proto(gl.simplify(original, opset=11))
    assert opset_of(result) == 11
    oracle.assert_same_results(original, result)


def test_every_obstacle_is_named_and_nothing_is_written(cli, tmp_path):
    text = """g (float[1,1,4,4] x, float[1,2,2,2] grid, int64[1] axes, int64[8] pads) => (float[?,?,?,?] y) {
      s = GridSample(x, grid)  r = ReduceMax(s, axes)  y = Pad<mode = "wrap">(r, pads) }"""
    source, target = tmp_path / "new.onnx", tmp_path / "old.onnx"
    source.write_bytes(oracle.parse(text, 19).SerializeToString())
    errors = cli("simplify", source, "-o", target, "--opset", "13", status=1).stderr
    for op, least in (("GridSample", 16), ("ReduceMax", 18), ("Pad", 19)):
        assert f"cannot convert {op} from opset 19 to 13" in errors
        assert f"choose opset {least} or higher" in errors
    assert not target.exists()


def with_constant_settings(case):
    """Integer inputs after the first are axes and sizes as a rule, which models have as constants."""
    model, feed = case.model(), {}
    for index, (value, data) in enumerate(zip(list(model.graph.input), case.inputs, strict=True)):
        if index > 0 and getattr(data, "dtype", None) == np.int64 and data.ndim < 2:
            model.graph.initializer.append(onnx.numpy_helper.from_array(data, value.name))
            model.graph.input.remove(value)
        else:
            feed[value.name] = data
    model.ir_version = max(model.ir_version, 4)
    return model, feed


def outputs_or_none(model, feed):
    try:
        return oracle.run(model, deepcopy(feed))
    except (*oracle.RUNTIME_ERRORS, RuntimeError):
        return None


def agree(actual, expected, case):
    is_half = any(getattr(data, "dtype", None) == np.float16 for data in (*case.inputs, *case.outputs))
    try:
        oracle.assert_close(actual, expected, *((4e-3, 2e-3) if is_half else (max(case.rtol, 1e-4), 1e-5)))
    except AssertionError:
        return False
    return True


def judge(case, target):
    model, feed = with_constant_settings(case)
    try:
        result = oracle.to_proto(gl.simplify(model, opset=target))
    except gl.Error as error:
        named = [each for each in error.diagnostics if each.code == "opset-unconvertible"]
        assert named and named[0].place, error
        return "refused by name"
    assert opset_of(result) == target
    onnx.checker.check_model(result, full_check=True)
    actual, before = outputs_or_none(result, feed), outputs_or_none(model, feed)
    if actual is None:
        assert before is None, "it does not run"
        return "valid, where the original does not run either"
    draws = {"Bernoulli", "RandomUniformLike"} & oracle.operators(result).keys()
    assert draws or agree(actual, case.outputs, case) or (before and agree(actual, before, case)), "it differs"
    return "right"


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("target", [11, 13, 18])
def test_backend_tests(target, capsys):
    chance, tally, failures = random.Random(target), Counter(), []
    for case in backend.cases():
        if chance.random() >= SHARE or not target < case.opset() < 99:
            continue
        try:
            tally[judge(case, target)] += 1
        except (AssertionError, onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as failure:
            failures.append(f"{case.name}: {' '.join(str(failure).split())[:200]}")
    with capsys.disabled():
        print(f"\nto opset {target}:", ", ".join(f"{count} {what}" for what, count in tally.most_common()))
    if failures:
        pytest.fail("\n".join(failures), pytrace=False)
    assert tally["right"] > tally["refused by name"]
