"""The numeric operators against ONNX Runtime, where ONNX's backend tests do not reach: special values, large tensors,
dynamic sizes and nodes that cannot run."""

import itertools
import re

import numpy as np
import onnx
import oracle
import pytest
from onnx import helper, numpy_helper

import graphlathe as gl

SPECIAL = np.array([0, -0.0, 1, -1, 0.5, -2.5, 1.5, 7, -30, 1e-6, np.inf, -np.inf, np.nan], np.float32)
UNARY = [
    "Abs",
    "Acos",
    "Acosh",
    "Asin",
    "Asinh",
    "Atan",
    "Atanh",
    "Ceil",
    "Celu",
    "Cos",
    "Cosh",
    "Elu",
    "Erf",
    "Exp",
    "Floor",
    "Gelu",
    "HardSigmoid",
    "HardSwish",
    "IsInf",
    "IsNaN",
    "LeakyRelu",
    "Log",
    "Mish",
    "Neg",
    "Reciprocal",
    "Relu",
    "Round",
    "Selu",
    "Shrink",
    "Sigmoid",
    "Sign",
    "Sin",
    "Sinh",
    "Softplus",
    "Softsign",
    "Sqrt",
    "Tan",
    "Tanh",
    "ThresholdedRelu",
    "Clip",
]
BINARY = [
    "Add",
    "Sub",
    "Mul",
    "Div",
    "Max",
    "Min",
    "Sum",
    "Mean",
    "Pow",
    "PRelu",
    "Equal",
    "Less",
    "LessOrEqual",
    "Greater",
    "GreaterOrEqual",
]
REDUCTIONS = ["L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare"]
NUMBERS = ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8"]


def element(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def on_constants(op, arrays, opset=21, **attributes):
    names = [f"in{index}" for index in range(len(arrays))]
    outputs = ["y", "indices"] if op == "TopK" else ["y"]
    graph = helper.make_graph(
        [helper.make_node(op, names, outputs, **attributes)],
        "g",
        [],
        [onnx.ValueInfoProto(name=name) for name in outputs],
        [numpy_helper.from_array(np.asarray(array), name) for array, name in zip(arrays, names, strict=True)],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)


def fold(model, **options):
    """Naming the rule lifts the guard on the file's size."""
    return gl.simplify(model, enable_rules=["fold-constants"], **options)


def assert_folds(op, *arrays, tolerance=1e-5, **attributes):
    model = on_constants(op, arrays, **attributes)
    result = fold(model)
    assert not oracle.operators(result)
    oracle.assert_close(oracle.run(result, {}), oracle.run(model, {}), tolerance, tolerance)


def draw(shape, dtype="f4", low=-3, high=3):
    return np.random.default_rng(list(shape)).uniform(low, high, shape).astype(dtype)


@pytest.mark.parametrize("op", UNARY)
def test_unary_on_special_values(op):
    assert_folds(op, SPECIAL)


@pytest.mark.parametrize("op", BINARY)
def test_binary_on_special_values(op):
    assert_folds(op, np.tile(SPECIAL[:, None], len(SPECIAL)), SPECIAL)


@pytest.mark.parametrize("dtype", ["i4", "i8", "u4", "u8"])
@pytest.mark.parametrize("op", ["Add", "Sub", "Mul", "Div", "Mod", "Max", "Min", "Less", "Equal", "BitwiseXor"])
def test_integers_at_their_limits(op, dtype):
    limits = np.iinfo(dtype)
    values = np.array([limits.min + 1, limits.max, limits.max - 1, 1, 7, limits.min // 3 + 2], dtype)
    assert_folds(op, values[:, None], values)


@pytest.mark.parametrize("source", NUMBERS)
def test_casts(source):
    values = np.array([0, 1, 2.7, 100.2, 127]).astype(source)
    if values.dtype.kind in "iu":
        values = np.append(values, np.array([np.iinfo(source).min, np.iinfo(source).max], source))
    for target in NUMBERS:
        assert_folds("Cast", values, to=element(target), tolerance=0)


def test_every_float16_and_each_rounding_between_them():
    halves = np.arange(1 << 16, dtype="u2").view("f2")
    assert_folds("Cast", halves, to=element("f4"), tolerance=0)
    finite = np.append(halves[:0x7C00].astype("f4"), np.float32(65536))
    ties = (finite[1:] + finite[:-1]) / 2
    around = np.concatenate([ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf), SPECIAL])
    assert_folds("Cast", np.concatenate([around, -around]), to=element("f2"), tolerance=0)


def test_strings():
    words = np.array(["a", "größe", ""], object)
    assert_folds("Equal", words[:, None], words)
    assert_folds("Where", np.array([[True], [False]]), words, words[::-1])
    assert_folds("Cast", np.array(["1.5", "-2e3", "+INF", "nan"], object), to=element("f4"))
    assert_folds("Cast", np.array([-7, 2**62]), to=onnx.TensorProto.STRING)


@pytest.mark.parametrize(
    ("op", "arrays", "attributes"),
    [
        ("Div", [[1, 2], [1, 0]], {}),
        ("Div", [[-(2**63)], [-1]], {}),
        ("Mod", [[1], [0]], {}),
        ("Pow", [[3], [39]], {}),
        ("Cast", [[np.nan]], {"to": element("i4")}),
        ("Cast", [[300.0]], {"to": element("u1")}),
        ("Cast", [np.array(["12 monkeys"], object)], {"to": element("i8")}),
        ("ReduceProd", [np.array([1 << 20, 1 << 20], "i4")], {}),
        ("ArgMax", [[1.0, np.nan]], {}),
        ("BitShift", [np.array([1], "u4"), np.array([32], "u4")], {"direction": "LEFT"}),
        ("Dropout", [[1.0], 0.5, True], {}),
    ],
)
def test_what_runtimes_do_not_agree_on_stays(op, arrays, attributes):
    assert oracle.operators(fold(on_constants(op, arrays, **attributes))) == {op: 1}


@pytest.mark.parametrize("kind", REDUCTIONS)
def test_reductions_over_each_set_of_axes(kind):
    x = draw((3, 5, 1, 7), low=0.5, high=1.5)
    for count in (1, 2, 3):
        for axes in itertools.combinations((0, 1, -2, -1), count):
            assert_folds(f"Reduce{kind}", x, np.array(axes), keepdims=count % 2)


LARGE = [
    ("Mul", [draw((301, 7, 3, 67)), draw((301, 1, 1, 1))], {}),
    ("Sub", [draw((301, 1, 3, 1)), draw((7, 1, 67))], {}),
    ("Add", [draw((700, 601), "f2"), draw((601,), "f2")], {"tolerance": 1e-3}),
    ("Where", [draw((700, 1)) > 0, draw((700, 601), "i4"), np.int32(9)], {}),
    ("Cast", [draw((700, 601))], {"to": element("i1")}),
    ("ReduceSum", [draw((3, 150001))], {"tolerance": 1e-3}),
    ("ReduceMax", [draw((300, 1500)), [0]], {}),
    ("ReduceMean", [draw((2, 70001, 3)), [1]], {}),
    ("Softmax", [draw((70, 90, 50))], {"axis": 1}),
    ("CumSum", [draw((500, 600)), 0], {"reverse": 1, "exclusive": 1}),
    ("TopK", [draw((500, 600), "i8", high=50), [5]], {}),
    ("ArgMin", [draw((500, 600), "i4", high=50)], {"select_last_index": 1}),
    ("MatMul", [draw((600, 5)), draw((5, 1100))], {}),
    ("MatMul", [draw((2, 1, 130, 131)), draw((3, 131, 200))], {"tolerance": 1e-4}),
    ("MatMul", [draw((70,), "i8"), draw((3, 70, 9), "i8")], {}),
    (
        "Gemm",
        [draw((70, 300)), draw((500, 70)), draw((500,))],
        {"transA": 1, "transB": 1, "beta": 2.0, "tolerance": 1e-4},
    ),
]


@pytest.mark.parametrize(("op", "arrays", "attributes"), LARGE, ids=[case[0] for case in LARGE])
def test_large_tensors_at_any_thread_count(op, arrays, attributes, tmp_path):
    assert_folds(op, *arrays, **attributes)
    source, target = tmp_path / "in.onnx", tmp_path / "out.onnx"
    model = on_constants(op, arrays, **{key: value for key, value in attributes.items() if key != "tolerance"})
    onnx.save(model, source)
    for threads in (1, 5):
        fold(source, threads=threads).save(target, threads=threads)
        assert target.read_bytes() == fold(model).to_bytes()


WINDOWS = [
    f"{op}<kernel_shape = [{kernel}], strides = [{stride}], {padding}>"
    for op in ("Conv", "ConvTranspose", "MaxPool", "AveragePool")
    for kernel, stride in ((2, 2), (3, 1), (3, 2), (3, 3))
    for padding in (
        f"pads = [1, {kernel - 1}]",
        "dilations = [2]",
        'auto_pad = "SAME_UPPER"',
        *(["ceil_mode = 1", f"ceil_mode = 1, pads = [{kernel // 2}, {kernel // 2}]"] if "Pool" in op else []),
    )
]


@pytest.mark.parametrize("window", WINDOWS)
def test_the_size_after_a_window(window):
    """A wrong size would be folded into the result of Shape."""
    kernel = int(re.search(r"\d", window)[0])
    weights = f"<float[1,1,{kernel}] w = {{{', '.join('1' * kernel)}}}>"
    call = f"{window}(x, w)" if "Conv" in window else f"{window}(x)"
    for size in range(5, 9):
        original = oracle.parse(f"g (float[1,1,{size}] x) => (int64[3] s) {weights} {{ y = {call} s = Shape(y) }}", 22)
        result = gl.simplify(original)
        oracle.assert_same_results(original, result)
        assert not oracle.operators(result)


@pytest.mark.parametrize(
    ("body", "folds"),
    [
        ("y = Equal(n, minus)", True),
        ("y = GreaterOrEqual(n, zero)", True),
        ("a = Add(n, two) y = Less(n, a)", True),
        ("a = Mul(n, two) b = Div(a, two) y = Equal(b, n)", True),
        ("a = Mul(n, two) b = Mod(a, two) y = Equal(b, zero)", True),
        ("a = Neg(n) b = Abs(a) c = Cast<to = 6>(b) d = Cast<to = 7>(c) y = Equal(d, n)", True),
        ("p = ReduceProd(s) q = Mul(n, m) y = Equal(p, q)", True),
        ("e = Equal(n, minus) w = Where(e, two, n) y = Equal(w, n)", True),
        ("y = Greater(n, zero)", False),
        ("y = Equal(n, m)", False),
        ("a = Add(n, minus) b = Div(a, two) y = Equal(b, minus)", False),
        ("a = Cast<to = 3>(n) b = Cast<to = 7>(a) y = Equal(b, n)", False),
    ],
)
def test_comparisons_of_sizes(body, folds):
    original = oracle.parse(f"""g (float[N,M] x) => (bool[1] y)
      <int64[1] zero = {{0}}, int64[1] two = {{2}}, int64[1] minus = {{-1}}>
      {{ s = Shape(x) n = Shape<end = 1>(x) m = Shape<start = 1>(x) {body} }}""")
    result = gl.simplify(original, only_rules=["fold-constants"])
    feeds = [{"x": np.zeros(shape, "f4")} for shape in ((0, 1), (1, 1), (3, 2), (300, 2))]
    oracle.assert_same_results(original, result, feeds)
    assert (not oracle.operators(result)) == folds


@pytest.mark.parametrize(
    ("inputs", "call", "message"),
    [
        ("float[2,3] a, float[4] b", "Add(a, b)", r"broadcast, found \[2,3\] and \[4\]"),
        ("float[2,3] a, float[4,5] b", "MatMul(a, b)", r"found 3 in \[2,3\] and 4 in \[4,5\]"),
        ("float[2,3] a, float[3,5] b, float[4] c", "Gemm(a, b, c)", r"broadcasts to \[2,5\] for input 2 \(C\)"),
        ("float[1,3,8] a, float[4,2,3] b", "Conv(a, b)", "expected 2 for the input's channels.*found 3"),
        ("float[1,2,2] a, float[4,2,5] b", "Conv(a, b)", "extent of 5 along axis 2, found 2"),
        ("float[1,3,8] a, float[2] b", "BatchNormalization(a, b, b, b, b)", r"expected shape \[3\].*found \[2\]"),
        ("float[2,3] a, float[4,5] b", 'Einsum<equation = "ij,jk->ik">(a, b)', "expected 3 .* subscript j, found 4"),
        ("float[5,1,3] a, float[1,8,4] b, float[1,8,2] c", "LSTM<hidden_size = 2>(a, b, c)", r"shape \[1,8,3\]"),
    ],
)
def test_a_node_that_cannot_run_is_reported(inputs, call, message):
    model = oracle.parse(f"g ({inputs}) => (float y) {{ z = {call} y = ReduceSum<keepdims = 0>(z) }}")
    with pytest.raises(Exception, match="ONNXRuntimeError"):
        oracle.run(model, oracle.random_feed(model))
    assert any(re.search(message, str(diagnostic)) for diagnostic in gl.check(model).diagnostics)
