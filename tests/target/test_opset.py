"""Raising the opset: the result runs on ONNX Runtime as the original did, or the nodes in the way are named."""

import numpy as np
import onnx
import oracle
import pytest

import graphlathe as gl

IMAGE = "(float[N,2,5,7] x) => (float[?,?,?,?] y)"
BRANCH = "g () => (float[?,?,?,?] t) { t = Clip<min = -1.0>(x) }"
WINDOW = "kernel_shape = [2, 2], strides = [2, 2]"
NORM = "<float[2] s = {1, 2}, float[2] b = {3, -1}>"
REDUCTIONS = ["L1", "L2", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare"]
GRID = "(float[N,2,5,7] x, float[N,3,3,2] grid) => (float[?,?,?,?] y)"

# The oldest opset at which each is valid, and the graph.
CASES = [
    (7, f"{IMAGE} {NORM} {{ y = BatchNormalization<spatial = 1>(x, s, b, b, s) }}"),
    (7, f"{IMAGE} {{ y = Clip<min = -1.0, max = 2.0>(x) }}"),
    (7, "(float16[N,2] x) => (float16[N,2] y) { y = Clip<max = 2.0>(x) }"),
    (7, f"{IMAGE} {{ d, mask = Dropout<ratio = 0.3>(x) y = Neg(d) }}"),
    (7, f"{IMAGE} {{ y = Pad<pads = [0, 0, 1, 0, 0, 0, 2, -1], value = 1.5>(x) }}"),
    (7, f'{IMAGE} {{ y = Pad<pads = [0, 0, 1, 0, 0, 0, 2, 1], mode = "reflect">(x) }}'),
    (7, f"{IMAGE} {{ y = Slice<starts = [1, -3], ends = [4, 99], axes = [2, 3]>(x) }}"),
    (7, f"{IMAGE} {{ y, i = TopK<k = 2, axis = 2>(x) }}"),
    (7, f"{IMAGE} {{ y = Upsample<scales = [1.0, 1.0, 2.0, 1.5]>(x) }}"),
    (7, f'{IMAGE} {{ y = Upsample<scales = [1.0, 1.0, 2.0, 2.5], mode = "linear">(x) }}'),
    (7, f"{IMAGE} {{ a, b = Split<axis = 1>(x) y = Sub(a, b) }}"),
    (7, f"{IMAGE} {{ a, y = Split<axis = 2, split = [2, 3]>(x) }}"),
    (7, f"{IMAGE} {{ u = Unsqueeze<axes = [1]>(x) t = Tanh(u) y = Squeeze<axes = [1]>(t) }}"),
    (7, f"{IMAGE} {{ y = ReduceMax(x) }}"),
    *[(7, f"{IMAGE} {{ y = Reduce{kind}<axes = [1, 3]>(x) }}") for kind in REDUCTIONS],
    *[(7, f"{IMAGE} {{ y = {op}(x) }}") for op in ("Softmax", "LogSoftmax", "Hardmax")],
    *[(11, f"{IMAGE} {{ y = Softmax<axis = {axis}>(x) }}") for axis in (0, 2, 3, -1, -2)],
    (11, "(float[N,5,1,1] x) => (float[N,5,1,1] y) { y = Softmax(x) }"),
    (9, "(float[2,3] x, float[1,3] u) => (float[2,3] y) <int64[1,3] i = {1, 0, 1}> { y = Scatter(x, i, u) }"),
    (9, f"{IMAGE} <float[4] s = {{1, 1, 3, 1.7}}> {{ y = Upsample(x, s) }}"),
    *[
        (10, f'{IMAGE} <float[4] s = {{1, 1, {scales}}}> {{ y = Resize<mode = "{mode}">(x, s) }}')
        for scales in ("2, 1.7", "0.6, 0.75", "0.6, 1.7")
        for mode in ("nearest", "linear")
    ],
    (10, "(float[N,2,5,7] x, float[4] s = {1, 1, 0.6, 1.7}) => (float[?,?,?,?] y) { y = Resize(x, s) }"),
    (11, f"{IMAGE} <float[0] none = {{}}, int64[4] n = {{1, 2, 3, 9}}> {{ y = Resize(x, none, none, n) }}"),
    (10, f"{IMAGE} <float[1,4] r = {{0, 1, 4, 3}}, int64[1] i = {{0}}> {{ y = RoiAlign<output_height = 2>(x, r, i) }}"),
    (
        10,
        f"{IMAGE} {{ y = AveragePool<{WINDOW}, ceil_mode = 1, count_include_pad = 1>(x) }}",
    ),
    (
        9,
        f"(bool c, {IMAGE[1:]} {{ y = If(c) <then_branch = {BRANCH}, else_branch = {BRANCH}> }}",
    ),
    (16, f"{GRID} {{ y = GridSample(x, grid) }}"),
    (16, f'{GRID} {{ y = GridSample<mode = "bicubic">(x, grid) }}'),
    (17, "(float[N,4,8,1] x) => (float[?,?,?,?] y) { y = DFT(x) }"),
]

FUNCTION = """<ir_version: 8, opset_import: ["" : 10, "local" : 1]>
g (float[N,3,2] x) => (float[?,?,?] y) { y = local.F<along = [1]>(x) }
<domain: "local", opset_import: ["" : 10]>
F <along> (v) => (out) { c = Clip<min = -1.0>(v) s = Softmax(c) out = ReduceSum<axes%s>(s) }"""


@pytest.mark.parametrize(("source", "text"), CASES)
def test_same_results(source, text):
    original = oracle.parse("g " + text, source, 7)
    for target in (target for target in (13, 18, 21) if target > source):
        result = oracle.to_proto(gl.simplify(original, opset=target))
        assert [entry.version for entry in result.opset_import] == [target]
        assert result.ir_version == {13: 7, 18: 8, 21: 10}[target]
        oracle.assert_same_results(original, result)


def test_group_normalization_gets_a_scale_for_each_channel():
    body = f"g (float[N,4,3] x) => (float[N,4,3] y) {NORM} {{ y = GroupNormalization<num_groups = 2>(x, s, b) }}"
    by_channel = oracle.parse(body.replace(NORM, "<float[4] s = {1, 1, 2, 2}, float[4] b = {3, 3, -1, -1}>"), 21)
    oracle.assert_same_results(by_channel, gl.simplify(oracle.parse(body, 18), opset=21))


def test_functions_are_raised_too():
    original = oracle.parse(FUNCTION % " = [1]")
    result = oracle.to_proto(gl.simplify(original, opset=18))
    assert [entry.version for entry in result.functions[0].opset_import] == [18]
    oracle.assert_same_results(original, result)


def test_an_attribute_from_the_caller_needs_inlining():
    original = oracle.parse(FUNCTION % ": ints = @along")
    with pytest.raises(gl.Error, match="inline"):
        gl.simplify(original, opset=18)
    oracle.assert_same_results(original, gl.simplify(original, opset=18, inline_functions=True))


def test_initializers_of_ir_3_stay_constants():
    original = oracle.parse("g (float[N,2] x, float[2] w = {2, 3}) => (float[N,2] y) { y = Mul(x, w) }", 7, 3)
    result = oracle.to_proto(gl.simplify(original, opset=13))
    assert [value.name for value in result.graph.input] == ["x"]
    oracle.assert_same_results(original, result)


def test_every_obstacle_is_named_and_nothing_is_written(cli, tmp_path):
    text = """g (float[1,2,2] x, float[2,2] s) => (float[1,2,2] y, float[1,2,2] mask) {
      n = BatchNormalization<spatial = 0>(x, s, s, s, s)  d, mask = Dropout(n)  y = ImageScaler(d) }"""
    source, target = tmp_path / "old.onnx", tmp_path / "new.onnx"
    source.write_bytes(oracle.parse(text, 7, 7).SerializeToString())
    errors = cli("simplify", source, "-o", target, "--opset", "13", status=1).stderr
    for op in ("BatchNormalization", "Dropout", "ImageScaler"):
        assert f"cannot convert {op} from opset 7 to 13" in errors
    assert not target.exists()


@pytest.mark.parametrize(
    "body", ["out = Softmax()", "out = Clip<min = 0.0>()", 'out = Upsample("", v)', "out = Scatter(v)"]
)
def test_a_node_without_its_inputs_is_named(body):
    text = FUNCTION[: FUNCTION.index("{ c = Clip")] + f"{{ {body} }}"
    with pytest.raises(gl.Error, match="input .* is missing"):
        gl.simplify(oracle.parse(text), opset=18)


def test_a_mask_that_attention_no_longer_broadcasts_is_named():
    text = "g (float[1,1,3,2] q, float[3,%d] m) => (float[1,1,3,2] y) { y = Attention(q, q, q, m) }"
    with pytest.raises(gl.Error, match="no longer broadcast"):
        gl.simplify(oracle.parse(text % 1, 23), opset=24)
    oracle.assert_same_results(oracle.parse(text % 3, 23), gl.simplify(oracle.parse(text % 3, 23), opset=24))


def test_a_type_that_an_operator_lost_is_named():
    with pytest.raises(gl.Error, match="Erf .* takes no int32"):
        gl.simplify(oracle.parse("g (int32[2] x) => (int32[2] y) { y = Erf(x) }", 9), opset=13)


@pytest.mark.parametrize(
    ("source", "target", "code"), [(18, 10, "opset-range"), (9, 10, "opset-range"), (9, 99, "opset-range")]
)
def test_an_opset_out_of_reach(source, target, code):
    with pytest.raises(gl.UsageError) as raised:
        gl.simplify(oracle.parse("g (float[2] x) => (float[2] y) { y = Neg(x) }", source), opset=target)
    assert raised.value.code == code


X = np.arange(24, dtype=np.float32).reshape(2, 3, 4) - 9
SLOPES = "<float[3] b = {1, 2, 3}>"


@pytest.mark.parametrize(
    ("source", "body", "expected"),
    [
        (6, f"{SLOPES} {{ n = Neg(x) y = Sub<broadcast = 1, axis = 1>(n, b) }}", -X - np.float32([[1], [2], [3]])),
        (6, "<float[4] b = {1, 2, 3, 4}> { y = Mul<broadcast = 1>(x, b) }", X * np.float32([1, 2, 3, 4])),
        (6, f"{SLOPES} {{ y = PRelu(x, b) }}", np.where(X < 0, X * np.float32([[1], [2], [3]]), X)),
        (6, "{ d = Dropout<is_test = 1>(x) y = Relu(d) }", np.maximum(X, 0)),
        (
            1,
            "{ c = Concat(x, x) y = Reshape<shape = [0, 4, 6], consumed_inputs = [0]>(c) }",
            np.tile(X, (1, 2, 1)).reshape(2, 4, 6),
        ),
        (1, '{ i = Cast<to = "INT32">(x) y = Cast<to = "FLOAT">(i) }', X),
        (1, "{ y = Pad<paddings = [0, 0, 1, 0, 1, 0]>(x) }", np.pad(X, ((0, 0), (0, 1), (1, 0)))),
    ],
)
def test_opsets_below_7(source, body, expected):
    """ONNX Runtime runs few of these, so the values are those that the standard describes."""
    result = oracle.to_proto(
        gl.simplify(oracle.parse(f"g (float[2,3,4] x) => (float[?,?,?] y) {body}", source, 4), opset=13)
    )
    onnx.checker.check_model(result, full_check=True)
    oracle.assert_close(oracle.run(result, {"x": X}), [expected])


def test_training_mode_below_opset_7_is_named():
    with pytest.raises(gl.Error, match="Dropout from opset 6 to 13: it is in training mode"):
        gl.simplify(oracle.parse("g (float[2] x) => (float[2] y) { y = Dropout(x) }", 6, 3), opset=13)
