"""Whole TFLite models: control flow, state, custom operators, refusals, and files that other people made."""

import struct
from dataclasses import replace

import numpy as np
import onnx
import pytest
from oracle import assert_close, operators

import graphlathe as gl

pytest.importorskip("ai_edge_litert")

from flatbuffers import flexbuffers
from tflite_models import (
    SAME,
    Converted,
    LiteRt,
    Spec,
    assert_converts,
    assert_within_steps,
    constant,
    new_model,
    schema,
    single,
)
from tflite_operands import BOOL, FLOAT, INT32, feeds_of, w, window, x
from tflite_programs import COUNTER, RESOURCE, VECTOR, accumulate, below, counted, handle, loop, sparse, with_variables


def test_if_takes_either_branch():
    graph = new_model()
    then, otherwise = graph.subgraph(), graph.subgraph()
    value = then.input(VECTOR)
    then.output(then.op("NEG", [value]), value)
    value = otherwise.input(VECTOR)
    otherwise.output(otherwise.op("CONCATENATION", [value, value], axis=0), otherwise.op("ABS", [value]))
    operands = [graph.input(Spec("bool", (1,))), graph.input(VECTOR)]
    graph.output(*graph.op("IF", operands, [FLOAT, FLOAT], thenSubgraphIndex=1, elseSubgraphIndex=2))
    converted = assert_converts(graph.to_bytes(), [[np.array([taken]), x(3).data] for taken in (True, False)])
    assert operators(converted.proto)["If"] == 1


@pytest.mark.parametrize("start", [0, 3, 4])
def test_while_may_grow_its_values(start):
    graph, rows = new_model(), Spec(shape=(-1,))
    body = graph.subgraph()
    step, grown, same = counted(body), body.input(rows), body.input(VECTOR)
    # A size that was taken from the first iteration would be wrong in the second.
    size = body.op("CAST", [body.op("SHAPE", [grown], INT32, outType=2)])
    body.output(step, body.op("CONCATENATION", [grown, body.op("MUL", [same, size])], axis=0), same)
    counter, vector = graph.input(COUNTER), graph.input(VECTOR)
    graph.output(*loop(graph, below(graph, 4, rows, VECTOR), body, [counter, vector, vector], [INT32, FLOAT, FLOAT]))
    converted = assert_converts(graph.to_bytes(), [[np.array(start, np.int32), x(3).data]])
    assert operators(converted.proto)["Loop"] == 1


def test_loops_nest():
    graph = new_model()
    condition, outer, inner = below(graph, 3, VECTOR), graph.subgraph(), graph.subgraph()
    inner.output(counted(inner), inner.op("SIN", [inner.input(VECTOR)]))
    step = counted(outer)
    outer.output(step, loop(outer, below(graph, 4, VECTOR), inner, [step, outer.input(VECTOR)], [INT32, FLOAT])[1])
    graph.output(loop(graph, condition, outer, [graph.input(COUNTER), graph.input(VECTOR)], [INT32, FLOAT])[1])
    assert_converts(graph.to_bytes(), [[np.array(-1, np.int32), x(3).data]])


def test_composite_is_its_decomposition():
    graph = new_model()
    callee = graph.subgraph()
    callee.output(callee.op("TANH", [callee.input(VECTOR)], VECTOR))
    value = graph.input(VECTOR)
    options = {"name": "any.name", "decompositionSubgraphIndex": 1, "compositeAttributes": list(flexbuffers.Dumps({}))}
    for _ in range(2):
        value = graph.op("STABLEHLO_COMPOSITE", [value], VECTOR, **options)
    converted = assert_converts(graph.output(value).to_bytes(), feeds_of(VECTOR), reference=False)
    assert operators(converted.proto) == {"Tanh": 2}


def test_variables_that_change_become_inputs_and_outputs(tmp_path):
    graph = with_variables(total=[1.0, 2.0, 3.0], gain=[2.0, 2.0, 2.0], scratch=[0.0, 0.0, 0.0])
    scratch = handle(graph, "scratch")
    graph.op("ASSIGN_VARIABLE", [scratch, graph.input(VECTOR, "x")], [])
    factors = [graph.op("READ_VARIABLE", [resource], VECTOR) for resource in (scratch, handle(graph, "gain"))]
    graph.output(accumulate(graph, handle(graph, "total"), graph.op("MUL", factors)))
    converted = assert_converts(graph.to_bytes(), feeds_of(VECTOR, runs=5))
    assert [port.name for port in converted.proto.graph.input] == ["x", "total_in"]
    assert converted.links == [{"input": "total_in", "output": "total_out", "first": [1, 2, 3]}]
    assert any('"total_in"' in remark and '"total_out"' in remark for remark in converted.result.summary.remarks)

    (tmp_path / "model.tflite").write_bytes(graph.to_bytes())
    assert gl.verify(tmp_path / "model.tflite", converted.result)
    forgetful = converted.proto
    for entry in forgetful.metadata_props:
        entry.value = entry.value.replace('"total_out"', '"stale"')
    forgetful.graph.node.append(onnx.helper.make_node("Identity", ["total_in"], ["stale"]))
    forgetful.graph.output[-1].name = "stale"
    assert not gl.verify(tmp_path / "model.tflite", forgetful)


def test_variables_are_threaded_through_control_flow():
    graph = with_variables(total=[0.5, 0.5, 0.5])
    body, then, otherwise = graph.subgraph(), graph.subgraph(), graph.subgraph()
    step, resource, term = counted(body), body.input(RESOURCE), body.input(VECTOR)
    accumulate(body, resource, term)
    body.output(step, resource, term)
    then.output(accumulate(then, handle(then, "total"), then.input(VECTOR)))
    otherwise.output(otherwise.op("NEG", [otherwise.input(VECTOR)], VECTOR))

    taken, term, resource = graph.input(Spec("bool", (1,))), graph.input(VECTOR), handle(graph, "total")
    condition = below(graph, 2, RESOURCE, VECTOR)
    loop(graph, condition, body, [constant(0), resource, term], [COUNTER, RESOURCE, VECTOR])
    chosen = graph.op("IF", [taken, term], VECTOR, thenSubgraphIndex=then.index, elseSubgraphIndex=otherwise.index)
    graph.output(chosen, graph.op("READ_VARIABLE", [resource], VECTOR))
    assert_converts(graph.to_bytes(), [[np.array([run % 2 == 0]), x(3).data] for run in range(5)])


@pytest.mark.parametrize(("regular", "per_anchor"), [(False, 1), (False, 2), (True, 1)])
@pytest.mark.parametrize("threshold", [0.1, 0.95])
def test_detection_post_processing(regular, per_anchor, threshold):
    options = {"max_detections": 6, "max_classes_per_detection": per_anchor, "use_regular_nms": regular}
    options |= {"num_classes": 3, "nms_score_threshold": threshold, "nms_iou_threshold": 0.4}
    options |= {"detections_per_class": 3, "y_scale": 10.0, "x_scale": 9.0, "h_scale": 5.0, "w_scale": 4.0}
    operands = (x(1, 20, 4), x(1, 20, 4, low=0, high=1), replace(x(20, 4, low=0.2, high=0.8), role="constant"))
    custom = {"custom": flexbuffers.Dumps(options)}
    model, feed = single("TFLite_Detection_PostProcess", operands, [FLOAT] * 4, custom)
    actual, expected = Converted(model).run(feed), LiteRt(model, reference=False).run(feed)
    assert [array.shape for array in actual] == [array.shape for array in expected]
    assert actual[3] == expected[3] > 0
    # LiteRT leaves the rows past the last detection as it finds them.
    rows = int(expected[3][0]) * per_anchor
    assert_close([array[0, :rows] for array in actual[:3]], [array[0, :rows] for array in expected[:3]])
    assert not actual[2][0, rows:].any()


@pytest.mark.parametrize(("padding", "size"), [(1, (8, 15)), (2, (9, 15))])
def test_mediapipe_transposed_convolution(tmp_path, padding, size):
    operands, custom = (x(1, 4, 5, 3), w(2, 3, 3, 3), w(2)), {"custom": struct.pack("<3i", padding, 3, 2)}
    model, _ = single("Convolution2DTransposeBias", operands, Spec(shape=(1, *size, 2)), custom)
    (tmp_path / "model.tflite").write_bytes(model)
    verdict = gl.verify(tmp_path / "model.tflite", gl.convert(model))
    assert verdict, str(verdict)


@pytest.mark.parametrize("side", [2, 3])
def test_mediapipe_unpooling_undoes_its_pooling(tmp_path, side):
    graph, image, pooled = new_model(), Spec(shape=(2, 6, 12, 5)), Spec(shape=(2, 6 // side, 12 // side, 5))
    custom = struct.pack("<10i", 2, side, side, side, side, 0, 0, 0, 0, 0)
    largest, indices = graph.op("MaxPoolingWithArgmax2D", [graph.input(image)], [pooled] * 2, custom=custom)
    graph.output(largest, graph.op("MaxUnpooling2D", [largest, indices], image, custom=custom))
    (tmp_path / "model.tflite").write_bytes(graph.to_bytes())
    verdict = gl.verify(tmp_path / "model.tflite", Converted(graph.to_bytes()).result)
    assert verdict, str(verdict)


@pytest.mark.parametrize(("lengths", "opset"), [([1, 8], 13), ([4, 16], 18), ([2, 4], 20)])
def test_complex_numbers_pass_from_a_fourier_transform_to_their_parts(lengths, opset):
    graph, signal, spectrum = new_model(), Spec(shape=(2, 3, 8)), Spec("complex64")
    value = graph.op("RFFT2D", [graph.input(signal), constant(lengths)], spectrum)
    value = graph.op("RESHAPE", [value, constant([2, -1])], spectrum)
    graph.output(*(graph.op(name, [value]) for name in ("REAL", "IMAG", "COMPLEX_ABS", "CAST")))
    assert_converts(graph.to_bytes(), feeds_of(signal), tolerance=1e-4, reference=False, opset=opset)


@pytest.mark.parametrize("name", ["RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL", "MULTINOMIAL"])
def test_random_operators_keep_their_distribution(name):
    operands = (x(1, 4, low=0, high=1), constant(20000)) if name == "MULTINOMIAL" else (constant([100, 200]),)
    model, feed = single(name, operands, INT32 if name == "MULTINOMIAL" else FLOAT, {})
    (actual,), (expected,) = Converted(model).run(feed), LiteRt(model, reference=False).run(feed)
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    assert_close(np.array([actual.mean(), actual.std()]), np.array([expected.mean(), expected.std()]), atol=0.08)


@pytest.mark.parametrize("block", [1, 4])
def test_densify(block):
    graph, dense = new_model(), x(5, 8).data * np.repeat(x(5, 2, dtype="bool").data, 4, axis=1)
    weights = graph.op("DENSIFY", [sparse(graph, dense, block)], Spec(shape=dense.shape))
    graph.output(graph.op("ADD", [graph.input(Spec(shape=(8,))), weights]))
    assert_converts(graph.to_bytes(), feeds_of(Spec(shape=(8,))))

    graph.table.tensors[0].sparsity.dimMetadata[1].arrayIndices.values[0] = 200
    with pytest.raises(gl.Error, match="bad-sparsity"):
        gl.convert(graph.to_bytes())


def test_images_may_go_in_and_out_as_nchw():
    model, (image,) = single("CONV_2D", (x(1, 5, 6, 3), w(4, 3, 3, 3), w(4)), FLOAT, window(SAME))
    converted = Converted(model, inputs_as_nchw=["t0_0"], outputs_as_nchw=["t0_3"])
    assert operators(converted.proto) == {"Conv": 1}
    assert_close(converted.run([np.moveaxis(image, -1, 1)]), [np.moveaxis(LiteRt(model).run([image])[0], -1, 1)])
    with pytest.raises(gl.UsageError, match='no input "other"'):
        gl.convert(model, inputs_as_nchw=["other"])


def test_signature_chooses_the_subgraph(cli, tmp_path):
    graph = new_model()
    graph.model.signatureDefs = []
    for key, part, name in (("sine", graph, "SIN"), ("cosine", graph.subgraph(), "COS")):
        part.output(part.op(name, [part.input(VECTOR)], VECTOR))
        ports = [schema.TensorMapT("x", 0)], [schema.TensorMapT("y", 1)]
        graph.model.signatureDefs.append(schema.SignatureDefT(*ports, key, part.index))
    original, result = tmp_path / "model.tflite", tmp_path / "model.onnx"
    original.write_bytes(graph.to_bytes())
    assert any('"sine" of "sine", "cosine"' in remark for remark in gl.convert(original).summary.remarks)
    cli("convert", original, "-o", result, "--signature", "cosine")
    assert operators(result) == {"Cos": 1}
    cli("verify", original, result)
    assert '"sine", "cosine"' in cli("convert", original, "-o", result, "--signature", "tan", status=2).stderr


def test_all_unsupported_operators_are_listed_and_nothing_is_written(cli, tmp_path):
    graph = new_model()
    value, axis = graph.input(VECTOR), graph.input(COUNTER)
    for name in ("FlexErf", "FlexErf", "Mine", "ADD"):
        value = graph.op(name, [value], VECTOR, custom=b"")
    value = graph.op("SKIP_GRAM", [value], VECTOR)
    graph.output(graph.op("EXPAND_DIMS", [value, axis]))
    (tmp_path / "model.tflite").write_bytes(graph.to_bytes())
    said = cli("convert", tmp_path / "model.tflite", "-o", tmp_path / "model.onnx", status=1).stderr
    for part in ("FlexErf (2 nodes)", "damaged", '"Mine"', '"ADD"', "SKIP_GRAM (1 node)", "must be constant"):
        assert part in said
    assert [path.name for path in tmp_path.iterdir()] == ["model.tflite"]


@pytest.mark.parametrize("second", [INT32, BOOL])
def test_operands_that_do_not_suit_their_operator_are_refused(second):
    graph = new_model()
    operands = [graph.input(replace(spec, shape=(2,))) for spec in (FLOAT, second)]
    with pytest.raises(gl.Error):
        gl.convert(graph.output(graph.op("ADD", operands)).to_bytes())


def test_a_model_without_outputs_is_refused():
    with pytest.raises(gl.Error, match="no-outputs"):
        gl.convert(new_model().to_bytes())


def test_a_variable_that_no_output_reads_is_no_state():
    graph = with_variables(seed=[1.0, 2.0, 3.0])
    value = graph.input(VECTOR)
    accumulate(graph, handle(graph, "seed"), value)
    assert not assert_converts(graph.output(graph.op("NEG", [value])).to_bytes(), feeds_of(VECTOR)).links


def test_slopes_cannot_have_more_axes_than_their_input():
    with pytest.raises(gl.Error, match="more axes"):
        gl.convert(single("PRELU", (x(3), w(1, 3)), FLOAT, {})[0])


def test_a_size_that_is_stored_as_zero_may_be_dynamic():
    graph = new_model()
    graph.output(graph.op("NEG", [graph.input(Spec(shape=(-1, 3)))]))
    graph.table.tensors[0].shape = [0, 3]
    assert_converts(graph.to_bytes(), [[x(2, 3).data]])


def test_a_padded_buffer_is_read_with_a_warning():
    model, feed = single("ADD", (x(2), replace(w(6), shape=(2,))), FLOAT, {})
    assert_converts(model, [feed])
    assert [(each.code, each in gl.check(model).errors) for each in gl.check(model).diagnostics] == [
        ("tensor-data-size", False)
    ]


def sample(port, rng):
    shape, dtype = port["shape"], np.dtype(port["dtype"])
    if dtype.kind == "f":
        # Some of the loops stop for few other numbers than 1.
        return np.array(rng.uniform(-1, 1, shape) if len(shape) else 1, dtype)
    limits = (np.iinfo(dtype).min, np.iinfo(dtype).max) if port["quantization"][0] else (0, 1)
    return rng.integers(*limits, shape, endpoint=True).astype(dtype)


def test_public_models_match(public):
    paths, rng = sorted((public / "tflite").glob("*.tflite")), np.random.default_rng(0)
    assert paths
    for path in paths:
        content = path.read_bytes()
        converted, builtin = Converted(content, optimise=True), LiteRt(content, reference=False)
        ports = builtin.interpreter.get_input_details()
        reference = LiteRt(content) if ports[0]["quantization"][0] else None
        for _ in range(5 if converted.links else 1):
            feed = [sample(port, rng) for port in ports]
            actual, expected = converted.run(feed), builtin.run(feed)
            if reference:
                (exact,) = reference.run(feed)
                assert_within_steps(actual, [exact], max(2, 2 * np.abs(exact.astype(int) - expected[0]).max()))
            else:
                tolerance = 0.05 if "hybrid" in path.name else 1e-3
                assert_close(actual, expected, tolerance, tolerance)
