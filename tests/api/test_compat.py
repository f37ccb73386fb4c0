"""The drop-in modules, called as their originals' users call them."""

import subprocess
import sys

import numpy as np
import onnx
import pytest
from oracle import assert_close, assert_same_results, operators, parse, random_feed, run
from verifying import normal, with_weights

import graphlathe as gl
from graphlathe.compat import onnxsim, onnxslim, tf2onnx

MODEL = parse("""g (float[n, 1, 4, 4] x, float[1] k) => (float[n, 1, 4, 4] y, float[n, 1, 4, 4] z)
    <float[1, 1, 1, 1] w = {2}, float[1] k = {3}, float[1] one = {1}> {
  c = Conv(x, w) s = Sqrt(k) y = BatchNormalization(c, s, one, one, one) z = Sin(x) }""")
FROZEN = {"Conv": 1, "Sin": 1}


def module(name, *arguments, status=0):
    command = [sys.executable, "-m", f"graphlathe.compat.{name}", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == status and "Traceback" not in done.stderr, done.stderr
    return done


def shape_of(value):
    return [dim.dim_value for dim in value.type.tensor_type.shape.dim]


@pytest.fixture
def paths(tmp_path):
    onnx.save(MODEL, tmp_path / "in.onnx")
    return tmp_path / "in.onnx", tmp_path / "out.onnx"


def test_onnxsim():
    result, ok = onnxsim.simplify(MODEL, 3, test_input_shapes={"x": [2, 1, 4, 4]})
    assert ok is True and operators(result) == FROZEN
    assert_same_results(MODEL, result)


@pytest.mark.parametrize(
    ("options", "left"),
    [
        ({"skip_fuse_bn": True}, {"BatchNormalization"}),
        ({"skipped_optimizers": ["fuse_bn_into_conv"]}, {"BatchNormalization"}),
        ({"perform_optimization": False}, {"BatchNormalization"}),
        ({"mutable_initializer": True}, {"BatchNormalization", "Sqrt"}),
    ],
)
def test_onnxsim_skips(options, left):
    assert operators(onnxsim.simplify(MODEL, **options)[0]).keys() - FROZEN.keys() == left


def test_onnxsim_without_folding():
    model = parse("g (float[1] x) => (float[1] y) <float[1] k = {3}> { s = Sqrt(k) y = Add(x, s) }")
    assert ["Sqrt" in operators(onnxsim.simplify(model, skip_constant_folding=skip)[0]) for skip in (False, True)] == [
        False,
        True,
    ]


def test_onnxsim_shapes_and_outputs():
    result, _ = onnxsim.simplify(MODEL, overwrite_input_shapes={None: [5, 1, 4, 4]}, unused_output=["z"])
    assert [shape_of(each) for each in result.graph.output] == [[5, 1, 4, 4]]


def test_every_pass_that_can_be_skipped_is_a_rule_of_ours():
    onnxsim.simplify(MODEL, skipped_optimizers=list(onnxsim._OPTIMIZERS))
    skips = {"skip_fusion_patterns": list(onnxslim._PATTERNS), "skip_optimizations": list(onnxslim._OPTIMIZATIONS)}
    assert "BatchNormalization" in operators(onnxslim.slim(MODEL, **skips))


@pytest.mark.parametrize(
    ("call", "options"),
    [
        (onnxsim.simplify, {"custom_lib": "ops.so"}),
        (onnxsim.simplify, {"certify": True}),
        (onnxsim.simplify, {"skipped_optimizers": ["eliminate_deadend"]}),
        (onnxsim.simplify, {"providers": ["CUDAExecutionProvider"]}),
        (onnxslim.slim, {"no_shape_infer": True}),
        (onnxslim.slim, {"outputs": ["y:fp16"]}),
        (tf2onnx.convert.from_graph_def, {"custom_ops": {"Mine": "my.domain"}}),
        (tf2onnx.convert.from_tflite, {"large_model": True}),
    ],
)
def test_what_cannot_be_honoured_is_an_error(call, options):
    with pytest.raises(gl.UsageError, match=next(iter(options))):
        call(MODEL, **options)


def test_onnxsim_takes_keywords_that_ask_for_nothing():
    harmless = {"certify": False, "range_opt": False, "import_custom_schemas": True, "gemm_fusion_backend": "ort_cpu"}
    assert operators(onnxsim.simplify(MODEL, providers=("CPUExecutionProvider",), **harmless)[0]) == FROZEN


def test_thresholds_of_folding():
    model = parse("""g (float[200] x) => (float[200] y) <float[2] k = {1, 2}, int64[1] times = {100}>
      { t = Tile(k, times) y = Add(x, t) }""")
    for size, count, stays in (("1KB", 1024, False), ("0.5kb", 512, True)):
        assert ("Tile" in operators(onnxsim.simplify(model, tensor_size_threshold=size)[0])) == stays
        assert ("Tile" in operators(onnxslim.slim(model, size_threshold=count))) == stays
    with pytest.raises(gl.UsageError, match="no size"):
        onnxsim.simplify(model, tensor_size_threshold="large")


LAYER = with_weights("g (float[1,64] x) => (float[1,64] y) { y = MatMul(x, w) }", w=normal(64, 64))


def test_onnxsim_threshold_of_external_data(tmp_path):
    for size in ("1KB", "1MB"):
        onnxsim.simplify(LAYER, output_path=tmp_path / size, external_data_threshold=size)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["1KB", "1KB.data", "1MB"]


def test_fixed_sizes_are_overwritten_and_checked():
    results = (
        onnxsim.simplify(LAYER, 1, overwrite_input_shapes={"x": [4, 64]}),
        (onnxslim.slim(LAYER, model_check=True, input_shapes=["x:4,64"]), True),
    )
    assert all(ok and shape_of(result.graph.output[0]) == [4, 64] for result, ok in results)


@pytest.mark.parametrize(
    ("flag", "stored"),
    [
        ("--dynamic-quantize", {"INT8", "UINT8"}),
        ("--static-quantize", {"INT8"}),
        ("--weight-only-quantize", {"INT8", "UINT8"}),
        ("--fp16-quantize", {"FLOAT16"}),
    ],
)
def test_onnxsim_quantises(flag, stored, paths, monkeypatch):
    onnx.save(LAYER, paths[0])
    monkeypatch.setattr(sys, "argv", ["onnxsim", *map(str, paths), flag, "--no-large-tensor", "--no-certify"])
    onnxsim.main()
    weight = max(onnx.load(paths[1]).graph.initializer, key=lambda tensor: np.prod(tensor.dims))
    assert onnx.TensorProto.DataType.Name(weight.data_type) in stored
    feed = random_feed(LAYER, low=0, high=1)
    assert_close(run(paths[1], feed), run(LAYER, feed), 0.05, 0.05)


def test_onnxsim_command(paths):
    module("onnxsim", *paths, 1, "--overwrite-input-shape", "x:2,1,4,4")
    assert operators(paths[1]) == FROZEN and shape_of(onnx.load(paths[1]).graph.input[0]) == [2, 1, 4, 4]
    assert "custom_lib" in module("onnxsim", *paths, "--custom-lib", "ops.so", status=2).stderr


def test_onnxslim(paths):
    assert operators(onnxslim.slim(MODEL, model_check=True)) == FROZEN
    assert onnxslim.slim(str(paths[0]), str(paths[1]), outputs=["z"], input_shapes=["x:2,1,4,4"]) is None
    assert operators(paths[1]) == {"Sin": 1} and shape_of(onnx.load(paths[1]).graph.output[0]) == [2, 1, 4, 4]


def test_onnxslim_float16_takes_and_gives_float16():
    result, feed = onnxslim.slim(MODEL, dtype="fp16"), random_feed(MODEL)
    assert operators(result) == FROZEN and [each.name for each in result.graph.output] == ["y", "z"]
    expected = [each.astype(np.float16) for each in run(MODEL, feed)]
    assert_close(run(result, {"x": feed["x"].astype(np.float16)}), expected, 1e-2, 1e-2)


def test_onnxslim_command(paths):
    module("onnxslim", *paths, "--skip-fusion-patterns", "FusionConvBN")
    assert "BatchNormalization" in operators(paths[1])
    assert "Conv" in module("onnxslim", paths[0], "--inspect").stdout


@pytest.fixture(scope="module")
def tf():
    return pytest.importorskip("tensorflow")


def names(proto):
    return [[value.name for value in side] for side in (proto.graph.input, proto.graph.output)]


IMAGE = np.random.default_rng(0).normal(size=(2, 8, 8, 3)).astype(np.float32)


def test_from_keras(tf, tmp_path):
    image = tf.keras.Input((8, 8, 3), name="image")
    model = tf.keras.Model(image, tf.keras.layers.Conv2D(2, 3, name="features")(image))
    proto, storage = tf2onnx.convert.from_keras(model, inputs_as_nchw=["image"], output_path=tmp_path / "out.onnx")
    assert storage is None and proto == onnx.load(tmp_path / "out.onnx") and proto.opset_import[0].version == 15
    assert names(proto) == [["image"], ["features"]]
    assert_close(run(proto, {"image": IMAGE.transpose(0, 3, 1, 2)}), [model(IMAGE).numpy()])


def test_from_function_and_graph_def(tf):
    factor = tf.Variable(3.0)
    function = tf.function(lambda a, b: {"sum": a + b * factor, "difference": a - b})
    specs = [tf.TensorSpec([None], name="left"), np.zeros(2, np.float32)]
    proto, _ = tf2onnx.convert.from_function(function, specs, opset=17)
    assert names(proto) == [["left", "b"], ["difference", "sum"]]
    assert [each.tolist() for each in run(proto, {"left": np.float32([5, 7]), "b": np.float32([1, 2])})] == [
        [4, 5],
        [8, 13],
    ]

    graph_def = (
        tf.function(lambda x: tf.identity(-x, "y")).get_concrete_function(tf.TensorSpec(None)).graph.as_graph_def()
    )
    proto, _ = tf2onnx.convert.from_graph_def(
        graph_def, "mine", ["x:0"], ["y:0"], shape_override={"x:0": [2]}, tensors_to_rename={"x:0": "y:0", "y:0": "x:0"}
    )
    assert names(proto) == [["y:0"], ["x:0"]] and proto.graph.name == "mine"
    assert run(proto, {"y:0": np.float32([1, 2])})[0].tolist() == [-1, -2]


def test_tflite_and_the_command(tf, tmp_path):
    holder = tf.Module()
    holder.f = tf.function(lambda x: {"y": tf.tanh(x)}, input_signature=[tf.TensorSpec(IMAGE.shape, name="x")])
    tf.saved_model.save(holder, tmp_path / "saved", holder.f)
    (tmp_path / "m.tflite").write_bytes(tf.lite.TFLiteConverter.from_saved_model(str(tmp_path / "saved")).convert())
    proto, _ = tf2onnx.convert.from_tflite(tmp_path / "m.tflite")
    assert_close(run(proto, {names(proto)[0][0]: IMAGE}), [np.tanh(IMAGE)])

    flags = "--saved-model", tmp_path / "saved", "--output", tmp_path / "out.onnx"
    module("tf2onnx.convert", *flags, "--opset", 18, "--rename-inputs", "image")
    assert_close(run(tmp_path / "out.onnx", {"image": IMAGE}), [np.tanh(IMAGE)])
    assert "--large_model" in module("tf2onnx.convert", *flags, "--large_model", status=2).stderr


def test_a_checkpoint_with_two_inputs(tf, tmp_path):
    v1 = tf.compat.v1
    with v1.Graph().as_default(), v1.Session() as session:
        a, b = (v1.placeholder(tf.float32, [None, 2], f"input{index}") for index in range(2))
        factor = v1.get_variable("factor", initializer=1.0)
        tf.add(a * factor, b, "output0")
        session.run(factor.assign(3.0))
        v1.train.Saver().save(session, str(tmp_path / "model"))
    names = "--inputs", "input0:0[1,2],input1:0", "--outputs", "output0:0"
    module("tf2onnx.convert", "--checkpoint", tmp_path / "model.meta", "--output", tmp_path / "out.onnx", *names)
    feed = {"input0:0": np.float32([[1, 2]]), "input1:0": np.float32([[10, 20]])}
    assert run(tmp_path / "out.onnx", feed)[0].tolist() == [[13, 26]]
