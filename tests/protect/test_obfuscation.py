"""Gates and decoys. ONNX Runtime and the original model are the oracles."""

import re

import gates
import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnx import numpy_helper
from oracle import assert_close, operators, parse, random_feed, run, session, to_proto

import graphlathe as gl

KEY = gl.keygen()
EVEN = "(x*x+x)%2==0"


def build(text, weights, opset=18, ir_version=10):
    """`weights` has arrays, or the shapes of random ones."""
    model, rng = parse(text, opset, ir_version), np.random.default_rng(0)
    for name, given in weights.items():
        array = rng.normal(0, 0.4, given).astype(np.float32) if isinstance(given, tuple) else given
        model.graph.initializer.append(numpy_helper.from_array(array, name))
    return model


def integers(shape, dtype=np.int8):
    return np.random.default_rng(1).integers(-100, 100, shape).astype(dtype)


def deep(layers=60, width=12):
    rng = np.random.default_rng(0)
    weights = [np.linalg.qr(rng.normal(size=(width, width)))[0] * 1.3 for _ in range(layers)]
    return gates.perceptron(weights, list(rng.normal(0, 0.1, (layers, width))))


SCALES = {"s": np.float32(0.05), "z": np.uint8(128), "ws": np.linspace(0.002, 0.01, 6, dtype=np.float32)}
MODELS = {
    "convolutions": build(
        """g (float[n,3,8,8] x) => (float[n,5] y) {
            a = Conv<pads=[1,1,1,1]>(x, w1, b1)   b = BatchNormalization(a, scale, shift, mean, variance)
            c = HardSwish(b)   d = Conv<group=6, pads=[1,1,1,1]>(c, w2)   e = Add(c, d)
            f = MaxPool<kernel_shape=[3,3], strides=[2,2], ceil_mode=1, dilations=[1,1]>(e)
            h = ConvTranspose(f, w3)   i = PRelu(h, slope)   j = AveragePool<kernel_shape=[2,2], count_include_pad=1>(i)
            k = Clip(j, low)   l = GlobalAveragePool(k)   m = Flatten(l)
            o = Gemm<transB=1>(m, w4, b4)   y = Softmax(o)
        }""",
        {"w1": (6, 3, 3, 3), "b1": (6,), "scale": (6,), "shift": (6,), "mean": (6,), "w2": (6, 1, 3, 3)}
        | {"variance": np.linspace(1, 2, 6, dtype=np.float32), "w3": (6, 4, 2, 2), "slope": (4, 1, 1)}
        | {"low": np.float32(-1), "w4": (5, 4), "b4": (5,)},
    ),
    "control flow": build(
        """g (float[n,16] x) => (float[n,16] y, float[3,n,16] all)
            <int64 trips = {3}, bool go = {1}, float zero = {0}> {
            y, all = Loop<body = body (int64 i, bool more, float[n,16] h)
                            => (bool again, float[n,16] next, float[n,16] t) {
                again = Identity(more)   a = Gemm(h, cell)   t = Tanh(a)
                total = ReduceSum<keepdims=0>(t)   positive = Greater(total, zero)
                next = If<then_branch = up () => (float[n,16] u) { u = MatMul(t, w) },
                          else_branch = down () => (float[n,16] d) { d = Sigmoid(t) }>(positive)
            }>(trips, go, x)
        }""",
        {"cell": (16, 16), "w": (16, 16)},
    ),
    "quantised": build(
        """g (float[n,4,5,5] x) => (float[n,6,3,3] y, float[n,6,3,3] y2, int32[n,4,5,6] y3) {
            q = QuantizeLinear(x, s, z)   d = DequantizeLinear(q, s, z)   w = DequantizeLinear<axis=0>(wq, ws)
            c = Conv(d, w)   cq = QuantizeLinear(c, s, z)   y = DequantizeLinear(cq, s, z)
            l = QLinearConv(q, s, z, wq2, ws2, wz2, s, z, bias)   y2 = DequantizeLinear(l, s, z)
            a, step, point = DynamicQuantizeLinear(x)   y3 = MatMulInteger(a, wq3, point)
        }""",
        SCALES
        | {"wq": integers((6, 4, 3, 3)), "wq2": integers((6, 4, 3, 3))[::-1], "wq3": integers((5, 6))}
        | {"ws2": SCALES["ws"] / 2, "wz2": np.zeros(6, np.int8), "bias": integers(6, np.int32)},
    ),
    "shared weights and several readers": build(
        """g (float[n,8] x) => (float[n,8] y, float[n,8] r, float[n,8] again) {
            a = MatMul(x, tied)   r = Relu(a)   b = MatMul(r, tied)   c = LayerNormalization(b, scale, shift)
            d = Gemm(c, w, shift)   e = Add(d, r)   y = Mul(e, c)   again = Identity(r)
        }""",
        {"tied": (8, 8), "scale": (8,), "shift": (8,), "w": (8, 8)},
    ),
    "opset 7": build(
        "g (float[n,8] x, float[8,8] w) => (float[n,8] y) { a = MatMul(x, w)   y = Elu(a) }", {"w": (8, 8)}, 7, 3
    ),
    "constants, functions and float16": build(
        """<ir_version: 10, opset_import: ["" : 18, "local" : 1]>
        g (float[n,2] x) => (float16[n,4] y) {
            w = Constant<value = float[2,4] {1, 2, 3, 4, -1, 0.5, 0, 2}>()
            a = MatMul(x, w)   b = local.Twice(a)   c = Cast<to=10>(b)   y = Relu(c)
        }
        <domain: "local", opset_import: ["" : 18]> Twice (a) => (b) { b = Add(a, a) }""",
        {},
    ),
    "deep": deep(),
}


def refusal(function, *arguments, **options):
    with pytest.raises(gl.Error) as caught:
        function(*arguments, **options)
    return caught.value.code


@pytest.fixture(scope="module")
def classifier():
    return gates.train_classifier()


@pytest.mark.parametrize("name", MODELS)
def test_the_key_gives_the_original(name):
    original = MODELS[name]
    hidden = gl.obfuscate(original, key=KEY, ratio=1).to_bytes()
    onnx.checker.check_model(hidden, full_check=True)
    assert to_proto(gl.unlock(hidden, key=KEY)) == to_proto(gl.load(original))
    feed, token = random_feed(original), gl.token(hidden, key=KEY)
    for optimise in (False, True):
        actual = session(hidden, optimise).run(None, gates.with_token(feed, token))
        assert_close(actual, session(original, optimise).run(None, feed), 1e-4, 1e-4)
    expected = ort.InferenceSession(original.SerializeToString()).run(None, feed)
    assert_close(gl.session(hidden, key=KEY).run(None, feed), expected, 0, 0)


def test_wrong_tokens_give_wrong_answers(classifier):
    original, feed, labels = classifier
    expected = run(original, feed)[0]
    assert (expected.argmax(1) == labels).mean() > 0.95
    hidden = gl.obfuscate(original, key=KEY, ratio="medium")
    assert hidden.obfuscation.gates >= 20
    runner, token, accuracies = session(hidden), gl.token(hidden, key=KEY), []
    assert_close(gl.session(hidden, key=token).run(None, feed)[0], expected)
    for wrong in gates.wrong_tokens(token):
        scores = runner.run(None, gates.with_token(feed, wrong))[0]
        assert not np.allclose(scores, expected, atol=1e-2)
        accuracies.append((scores.argmax(1) == labels).mean())
        assert refusal(gl.unlock, hidden, key=wrong) == "wrong-key"
    assert np.mean(accuracies) < 2 / gates.CLASSES


def test_the_file_gives_no_hint(tmp_path):
    key, found = gl.keygen(tmp_path / "key"), []
    while len(found) < 600:
        content = gl.obfuscate(MODELS["deep"], key=key, ratio="large").to_bytes()
        token = gl.token(content, key=key)
        for secret in (token, token.hex().encode(), (tmp_path / "key").read_bytes().split()[-1], b"layer1", b"relu1"):
            assert secret not in content
        found += gates.sides(to_proto(content), token)
    weights = {tensor.raw_data for tensor in MODELS["deep"].graph.initializer}
    for first, second, first_is_real in found:
        assert [side.initializer[0].raw_data in weights for side in (first, second)] == [
            first_is_real,
            not first_is_real,
        ]
        assert [node.op_type for node in first.node] == [node.op_type for node in second.node]
        assert_close(*([np.array(gates.clues(side)[name]) for name in gates.STATISTICS] for side in (first, second)))
    for name, scores in gates.guesses(found).items():
        assert abs(np.mean(scores) - 0.5) < 0.11, name  # More than five standard deviations.


@pytest.mark.parametrize(("ratio", "covered"), [("small", 20), ("medium", 36), ("large", 72), (0.25, 30), (1, 119)])
def test_the_summary_is_true(ratio, covered):
    hidden = gl.obfuscate(MODELS["deep"], key=KEY, ratio=ratio)
    summary, found = hidden.obfuscation, gates.sides(to_proto(hidden), gl.token(hidden, key=KEY))
    assert (summary.eligible_nodes, summary.covered_nodes) == (119, covered)
    assert sum(len(first.node) for first, _, _ in found) == covered
    assert summary.guess_bits == summary.gates == operators(hidden)["If"] >= 20
    assert summary.added_bytes == len(hidden.to_bytes()) - MODELS["deep"].ByteSize()


def test_a_model_without_room_gets_a_warning():
    hidden = gl.obfuscate(parse("g (float[2] x) => (float[2] y) { y = Relu(x) }"), key=KEY)
    assert [each.code for each in hidden.obfuscation.diagnostics] == ["few-gates"]
    assert hidden.obfuscation.operator_gates == 1


@pytest.mark.parametrize(
    ("predicate", "key"),
    [
        (EVEN, None),
        ("(x+y)**2 >= 4*x*y", KEY),
        ("7*y*y - 1 == x*x", None),
        ("x > -129 and x <= 127 && !(abs(y) > 128 or -y < -127)", None),
        ("x//7*7 + x%7 != x || y % -3 > 0 || (y*y+1)//-(y*y+2) != -1", None),
    ],
)
def test_a_predicate_must_be_bound(predicate, key):
    original = MODELS["shared weights and several readers"]
    hidden = gl.obfuscate(original, key=key, predicate=predicate)
    onnx.checker.check_model(to_proto(hidden), full_check=True)
    assert len(to_proto(hidden).graph.input) == (2 if key else 1)
    with pytest.raises(Exception, match="Predicate"):
        session(hidden)
    bound = gl.unlock(hidden, key=key, predicate=predicate, keep_gates=True)
    onnx.checker.check_model(to_proto(bound), full_check=True)
    runner, token = session(bound), gates.with_token({}, gl.token(hidden, key=key)) if key else {}
    values = [np.nan, np.inf, -np.inf, 3e38, -1e10, 127.9, -128.5, 0.3, -5, 40]
    inputs = [np.array([[a] * 8, [b] * 8, range(8)], np.float32)[[0, 2, 1]] for a in values for b in values]
    reference = session(original)
    for x in [*inputs, np.zeros((0, 8), np.float32)]:
        assert_close(runner.run(None, {"x": x} | token), reference.run(None, {"x": x}), 1e-4, 1e-4)
    assert to_proto(gl.unlock(hidden, key=key, predicate=f" ({predicate})")) == original
    assert refusal(gl.session, hidden, key=key) == "predicate-needed"
    assert refusal(gl.session, hidden, key=key, predicate="x != x") == "wrong-predicate"
    if key:
        assert refusal(gl.session, hidden, predicate=predicate) == "key-needed"


def test_a_predicate_works_within_loops():
    original = MODELS["control flow"]
    bound = gl.unlock(gl.obfuscate(original, predicate=EVEN), predicate=EVEN, keep_gates=True)
    feed = random_feed(original)
    assert_close(session(bound, optimise=True).run(None, feed), run(original, feed), 1e-4, 1e-4)


@pytest.mark.parametrize("predicate", ["x+y>0", "x != 127 or y != -128", "x*x < 16384"])
def test_a_predicate_that_varies_gets_a_counterexample(predicate):
    with pytest.raises(gl.UsageError, match="predicate-not-constant") as caught:
        gl.obfuscate(MODELS["deep"], predicate=predicate)
    pairs = re.findall(r"x=(-?\d+), y=(-?\d+)", str(caught.value))
    assert {eval(predicate, {"x": int(x), "y": int(y)}) for x, y in pairs} == {False, True}


@pytest.mark.parametrize(
    ("options", "code"),
    [({"predicate": text}, "bad-predicate") for text in ["x+", "x+y", "z==z", "(x==x", "x/2<99", "x<y<3", "(" * 9999]]
    + [({"predicate": text}, "predicate-not-constant") for text in ["x%y==x%y", "x**10>=0"]]
    + [({"key": KEY, "ratio": ratio}, "bad-ratio") for ratio in [0, -0.5, 1.01, float("nan"), "huge", "0.5x", ""]]
    + [({}, "key-needed"), ({"key": bytes(32)}, "bad-key"), ({"password": ""}, "bad-key")],
)
def test_bad_arguments(options, code):
    assert refusal(gl.obfuscate, MODELS["convolutions"], **options) == code


def test_models_that_are_refused():
    hidden = gl.obfuscate(MODELS["convolutions"], key=KEY)
    assert refusal(gl.obfuscate, hidden, key=KEY) == "already-obfuscated"
    assert (
        refusal(gl.obfuscate, parse("g (float[2] x) => (float[2] y) { y = Add(x, x) }"), key=KEY) == "nothing-to-gate"
    )
    assert refusal(gl.obfuscate, MODELS["opset 7"], predicate=EVEN) == "opset-too-old"
    with pytest.raises(gl.Error, match="obfuscated"):
        gl.simplify(hidden)


def test_a_node_with_a_stray_graph_is_not_gated():
    model = parse("g (float[2] x) => (float[2] y) { y = Relu<body = b () => (float[2] z) { z = Neg(x) }>(x) }")
    assert refusal(gl.obfuscate, model, key=KEY) == "nothing-to-gate"


def test_damage_is_told_from_a_wrong_key():
    hidden = gl.obfuscate(MODELS["deep"], key=KEY).to_bytes()
    assert refusal(gl.unlock, hidden, key=gl.keygen()) == "wrong-key"
    assert refusal(gl.unlock, hidden) == "key-needed"
    damaged = [to_proto(hidden) for _ in range(3)]
    damaged[0].graph.initializer[0].raw_data = bytes(len(damaged[0].graph.initializer[0].raw_data))
    next(node for node in damaged[1].graph.node if node.op_type == "Relu").op_type = "Tanh"
    next(node for node in damaged[2].graph.node if node.op_type == "If").attribute[0].g.initializer[0].dims[:] = [6, 24]
    record = to_proto(hidden).metadata_props[0].value
    for position in [*range(0, 90, 4), len(record) // 2, len(record) - 1]:
        damaged.append(to_proto(hidden))
        damaged[-1].metadata_props[0].value = record[:position] + "*" + record[position + 1 :]
    for model in damaged:
        assert refusal(gl.unlock, model, key=KEY) == "damaged-file"


def test_another_tool_may_move_the_weights_outside(tmp_path):
    hidden = to_proto(gl.obfuscate(MODELS["deep"], key=KEY))
    onnx.save(hidden, tmp_path / "hidden.onnx", save_as_external_data=True, size_threshold=0)
    assert to_proto(gl.unlock(tmp_path / "hidden.onnx", key=KEY)) == MODELS["deep"]


def test_the_commands(cli, tmp_path, classifier):
    original, feed, _ = classifier
    model, hidden, sealed, back, key = (tmp_path / name for name in ["model", "hidden", "sealed", "back", "key"])
    onnx.save(original, model)
    cli("keygen", "-o", key)
    summary = cli.json("obfuscate", model, "-o", hidden, "--key-file", key, "--predicate", EVEN, "--ratio", "medium")
    assert summary["obfuscation"]["gates"] == operators(hidden)["If"]
    cli("seal", hidden, "-o", sealed, "--key-file", key)
    assert "predicate-needed" in cli("unlock", sealed, "-o", back, "--key-file", key, status=1).stderr
    assert not back.exists()

    cli("unlock", sealed, "-o", back, "--key-file", key, "--predicate", EVEN, "--keep-gates")
    token = bytes.fromhex(cli("unlock", sealed, "--key-file", key, "--print-token").stdout)
    assert_close(run(back, gates.with_token(feed, token)), run(original, feed), 1e-4, 1e-4)
    undone = cli.json("unlock", sealed, "-o", back, "--key-file", key, "--predicate", EVEN)
    assert undone["unsealed"] and undone["deobfuscated"]
    assert back.read_bytes() == model.read_bytes()
    assert "not-protected" in cli("unlock", model, "-o", back, "--key-file", key, status=1).stderr
    cli("obfuscate", model, "-o", back, "--key-file", key, "--ratio", "2", status=2)
