"""Quantised TFLite models: the form that they take, how ONNX Runtime runs them, and how they are judged."""

from collections import Counter
from dataclasses import replace

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from oracle import operators

import graphlathe as gl

pytest.importorskip("ai_edge_litert")

from tflite_models import SAME, Converted, Spec, assert_converts, constant, new_model, of, schema, single
from tflite_operands import FLOAT, RNG, feeds_of, int4, integer_lstm, q, qbias, qw, steps_of, w, window, x


@pytest.mark.parametrize("dequantize", [False, True])
def test_float16_weights_stay_narrow_unless_dequantised(dequantize):
    graph, image = new_model(), Spec(shape=(1, 4, 4, 32))
    weights = graph.op("DEQUANTIZE", [replace(x(64, 3, 3, 32, dtype="float16"), role="constant")])
    graph.output(graph.op("CONV_2D", [graph.input(image), weights, w(64)], **window(SAME)))
    converted = assert_converts(graph.to_bytes(), feeds_of(image), tolerance=1e-3, dequantize=dequantize)
    largest = max(converted.proto.graph.initializer, key=lambda tensor: np.prod(tensor.dims))
    assert largest.data_type == (onnx.TensorProto.FLOAT if dequantize else onnx.TensorProto.FLOAT16)


def residual_network(dtype="int8"):
    graph, image = new_model(), q(1, 8, 8, 8, dtype=dtype)
    inner = steps_of(dtype, 0.09, 3)

    def layer(name, value, source, weights, **options):
        return graph.op(name, [value, weights, qbias(8, source, weights)], inner, **options)

    first = layer("CONV_2D", graph.input(image, "image"), image, qw(8, 3, 3, 8, axis=0), **window(SAME, activation=3))
    second = layer("DEPTHWISE_CONV_2D", first, inner, qw(1, 3, 3, 8, axis=3), depthMultiplier=1, **window(SAME))
    total = graph.op("ADD", [first, second], inner, potScaleInt16=False)
    padded = graph.op("PAD", [total, constant([[0, 0], [1, 1], [1, 1], [0, 0]])], inner)
    third = layer("CONV_2D", padded, inner, qw(8, 1, 1, 8, axis=0), **window(SAME, (5, 5)))
    return graph.output(layer("FULLY_CONNECTED", third, inner, qw(8, 32))).to_bytes(), [image.data]


@pytest.mark.parametrize("precise", "01")
def test_onnx_runtime_fuses_every_product_into_an_integer_kernel(tmp_path, precise):
    model, feed = residual_network()
    converted = assert_converts(model, [feed], steps=2, optimise=True)
    assert any("x64quantprecision" in remark for remark in converted.result.summary.remarks)
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "fused.onnx")
    options.add_session_config_entry("session.x64quantprecision", precise)
    ort.InferenceSession(converted.result.to_bytes(), options, providers=["CPUExecutionProvider"])
    kernels = Counter(node.op_type for node in onnx.load(tmp_path / "fused.onnx").graph.node)
    assert (kernels["QLinearConv"], kernels["QLinearAdd"], kernels["QGemm"]) == (3, 1, 1)


@pytest.mark.parametrize("source", [x(2, 200), q(2, 200)], ids=["hybrid", "int8"])
def test_shared_weights_are_stored_once_and_load_with_optimisations(source):
    graph, weights = new_model(), qw(200, 200, axis=0)
    shared, result = graph.tensor(weights), steps_of("int8", 0.2) if source.scale else FLOAT
    graph.output(*[graph.op("FULLY_CONNECTED", [graph.input(source), shared, None], result) for _ in range(2)])
    limits = {"steps": 1} if source.scale else {"tolerance": 0.2}
    converted = assert_converts(graph.to_bytes(), [[source.data, source.data[::-1].copy()]], optimise=True, **limits)
    assert converted.proto.ByteSize() < 1.2 * weights.data.size


def test_int16_raises_the_opset_and_says_so():
    converted = Converted(residual_network("int16")[0])
    assert converted.proto.opset_import[0].version == 21
    assert any("raised the opset from 18 to 21" in remark for remark in converted.result.summary.remarks)


def test_verify_judges_in_steps(cli, tmp_path):
    original, result = tmp_path / "model.tflite", tmp_path / "model.onnx"
    original.write_bytes(residual_network()[0])
    cli("convert", original, "-o", result, "--verify", "--dequantize", "--inputs-as-nchw", "image")
    assert onnx.load(result).graph.input[0].type.tensor_type.elem_type == onnx.TensorProto.FLOAT
    cli("convert", original, "-o", result, "--verify")

    wrong = onnx.load(result)
    last = next(node for node in wrong.graph.node if node.output[0] == wrong.graph.output[0].name)
    wrong.graph.initializer.append(onnx.numpy_helper.from_array(np.array(3 + 9, np.int8), "nine_steps_off"))
    last.input[2] = "nine_steps_off"
    onnx.save(wrong, result)
    assert "results-differ" in cli("verify", original, result, status=1).stderr


def test_a_step_of_rounding_that_a_later_layer_magnifies_is_no_difference(tmp_path):
    """The pool rounds ties up in LiteRT, and to even in ONNX. The convolution makes four steps of each."""
    graph, steps = new_model(), {"scale": 0.05, "zero": 128}
    image = graph.input(Spec(np.uint8, (1, 16, 16, 1), **steps))
    pool = {"padding": 1, "strideW": 2, "strideH": 2, "filterWidth": 2, "filterHeight": 2}
    pooled = graph.op("AVERAGE_POOL_2D", [image], Spec(np.uint8, (1, 8, 8, 1), **steps), **pool)
    weight = constant(np.full((1, 1, 1, 1), 228, np.uint8), scale=0.04, zero=128)
    bias = constant(np.zeros(1, np.int32), scale=0.05 * 0.04, zero=0)
    graph.output(
        graph.op("CONV_2D", [pooled, weight, bias], Spec(np.uint8, (1, 8, 8, 1), **steps), strideW=1, strideH=1)
    )
    (tmp_path / "model.tflite").write_bytes(graph.to_bytes())
    result = onnx.load_from_string(gl.convert(tmp_path / "model.tflite").to_bytes())
    assert gl.verify(tmp_path / "model.tflite", result)
    next(node for node in result.graph.node if node.op_type == "AveragePool").op_type = "MaxPool"
    assert "the first value that differs" in str(gl.verify(tmp_path / "model.tflite", result))


def in_blocks(name, source, **details):
    """A model whose int4 weights have a float16 scale for every 32 of a row."""
    graph = new_model()
    weights = graph.tensor(int4(RNG.integers(-8, 8, (8, 64))))
    scales = graph.tensor(constant(RNG.uniform(0.005, 0.03, (8, 2)), "float16"))
    blocks = schema.BlockwiseQuantizationT(**{"scales": scales, "zeroPoints": -1, "blockSize": 32} | details)
    graph.table.tensors[weights].quantization = schema.QuantizationParametersT(detailsType=2, details=blocks)
    options = {"keepNumDims": True} if name == "FULLY_CONNECTED" else {}
    return graph.output(graph.op(name, [graph.input(source), weights], **options)).to_bytes()


@pytest.mark.parametrize("dequantize", [False, True])
@pytest.mark.parametrize(
    ("name", "source", "tolerance"),
    [
        ("FULLY_CONNECTED", x(3, 64), 0.04),
        ("FULLY_CONNECTED", x(2, 3, 64), 0.04),
        ("EMBEDDING_LOOKUP", of([7, 0]), 1e-6),
    ],
)
def test_weights_in_blocks(name, source, tolerance, dequantize):
    model = in_blocks(name, source)
    converted = assert_converts(model, [[source.data]], tolerance=tolerance, reference=False, dequantize=dequantize)
    assert operators(converted.proto).get("DequantizeLinear", 0) == (not dequantize)


def test_verify_knows_weights_in_blocks(cli, tmp_path):
    (tmp_path / "model.tflite").write_bytes(in_blocks("FULLY_CONNECTED", x(2, 3, 64)))
    cli("convert", tmp_path / "model.tflite", "-o", tmp_path / "model.onnx", "--verify")


@pytest.mark.parametrize(
    "details", [{"zeroPoints": 1}, {"blockSize": 16}, {"blockSize": 0}, {"scales": 9}, {"blockShape": [2, 16]}], ids=str
)
def test_other_blocks_are_refused(details):
    with pytest.raises(gl.Error, match="quantised in a way that is not supported"):
        gl.convert(in_blocks("FULLY_CONNECTED", x(3, 64), **details))


def test_a_custom_quantisation_of_a_product_is_refused():
    with pytest.raises(gl.Error, match="custom way"):
        gl.convert(single("FULLY_CONNECTED", (x(3, 16), qw(5, 16), None), FLOAT, {"quantSpec": [1]})[0])


def test_a_quantised_sum_saturates_even_where_the_file_calls_it_float():
    graph, source = new_model(), q(50, dtype="uint8")
    value = graph.input(source)
    total = graph.op("ADD", [value, value], replace(source, dtype="float32"))
    graph.output(graph.op("SUB", [total, value], source))
    assert_converts(graph.to_bytes(), [[source.data]], steps=1)


@pytest.mark.parametrize("dequantize", [False, True])
@pytest.mark.parametrize("peepholes", [False, True])
def test_an_integer_lstm_verifies(tmp_path, peepholes, dequantize):
    model, _ = single(*integer_lstm(q(1, 6, 5), 8, peepholes=peepholes))
    (tmp_path / "model.tflite").write_bytes(model)
    verdict = gl.verify(tmp_path / "model.tflite", gl.convert(model, dequantize=dequantize))
    assert verdict, str(verdict)


def test_weights_that_are_equal_by_chance_load_with_optimisations():
    graph, source, weights = new_model(), q(2, 20), qw(20, 20)
    result = steps_of("int8", 0.2)
    graph.output(*[graph.op("FULLY_CONNECTED", [graph.input(source), weights, None], result) for _ in range(2)])
    assert_converts(graph.to_bytes(), [[source.data, source.data[::-1].copy()]], steps=1, optimise=True)
