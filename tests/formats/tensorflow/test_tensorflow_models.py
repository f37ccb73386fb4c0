"""Reading GraphDefs and their text, the choices and errors around that, and patterns of several operators."""

import numpy as np
import pytest
from google.protobuf import text_format
from oracle import assert_close, operators, run, to_proto
from tensorflow_oracle import (
    assert_converts,
    assert_gives,
    build,
    failure,
    frames,
    integers,
    names,
    normal,
    run_graph,
    tf,
    v1,
)

import graphlathe as gl

PLACEHOLDER = """node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } }
  attr { key: "shape" value { shape { dim { size: 2 } dim { size: 3 } } } } }\n"""
FLOAT = 'attr { key: "T" value { type: DT_FLOAT } }'


def with_node(op, attributes=FLOAT, inputs='"x"'):
    return f'{PLACEHOLDER}node {{ name: "y" op: "{op}" input: [{inputs}] {attributes} }}'


def attribute(name, value):
    return f'attr {{ key: "{name}" value {{ {value} }} }} '


def test_text_as_people_write_it():
    text = (
        "\ufeff# A comment.\r\n"
        + PLACEHOLDER.replace("\n", "\r\n")
        + """node: < name: 'c', op: "Con" "st"; attr { key: "dtype" value { type: 1 } } attr { key: "value" value {
        tensor { dtype: DT_FLOAT tensor_shape { dim: [{size: 0x3}] } float_val: [1e1, -.5f] } } } >
        node { name: "\\303\\xa9" op: "Add" input: "x" input: "c:0" attr { key: "T" value { type: DT_FLOAT } } }"""
    )
    model, x = gl.convert(text.encode()), normal(2, 3)
    assert names(model) == (["x:0"], ["é:0"])
    assert_close(run(model, {"x:0": x}), [x + np.float32([10, -0.5, -0.5])])


@pytest.mark.parametrize("dtype", ["float16", "float64", "int8", "uint16", "int64", "uint64", "bool"])
def test_constants_in_text_and_binary(dtype):
    values = [integers(0, 100, 2, 3).astype(dtype), np.ones((2, 3), dtype), np.zeros(200, dtype)]
    graph, outputs = build(lambda: [tf.constant(value) for value in values] + [tf.ones([2], dtype)], [])
    for source in (str(graph.as_graph_def()).encode(), graph.as_graph_def().SerializeToString()):
        assert_gives(gl.convert(source, outputs=outputs), [{}], run_graph(graph, outputs, [{}]))


@pytest.mark.parametrize(
    ("source", "code", "words"),
    [
        (with_node("Relu", ""), "missing-attribute", ['"T"', '"y"']),
        (with_node("LeakyRelu", FLOAT + attribute("alpha", "i: 1")), "attribute-type", ['"alpha"', "float", "int"]),
        (with_node("LeakyRelu", FLOAT + attribute("alpha", "")), "attribute-type", ['"alpha"']),
        (with_node("LeakyRelu", FLOAT + attribute("alpha", "list {}")), "attribute-type", ['"alpha"']),
        (with_node("LeakyRelu", FLOAT + attribute("alpha", 'placeholder: "a"')), "attribute-type", ["placeholder"]),
        (with_node("Squeeze", FLOAT + attribute("squeeze_dims", "list { f: 1 }")), "attribute-type", ["list(int)"]),
        (with_node("Relu", attribute("T", "type: DT_INVALID")), "attribute-type", ["DT_INVALID"]),
        (with_node("Relu", attribute("T", "type: DT_FLOAT_REF")), "attribute-type", ["reference"]),
        (with_node("IdentityN", attribute("T", "list { type: 77 }")), "attribute-type", ["77"]),
        (with_node("BiasAdd", FLOAT + attribute("data_format", 's: "HW"'), '"x", "x"'), "attribute-type", ["NHWC"]),
        (with_node("Relu", attribute("T", "type: DT_INT32")), "input-type", ["int32", "float32"]),
        (with_node("Add"), "input-count", ["2 inputs"]),
        (with_node("Relu", inputs='"z"'), "undefined-value", ['"z"']),
        (with_node("Relu", inputs='"x:1"'), "undefined-value", ['"x:1"']),
        (with_node("Relu", "inptu: 'x'"), "malformed-text", [":3:", '"input"']),
        (with_node("Relu")[:-3], "malformed-text", ["ends"]),
        (with_node("Relu", inputs='"x:1"').replace('"dtype"', '"_dtype"'), "missing-attribute", ['"dtype"']),
        (PLACEHOLDER + PLACEHOLDER, "duplicate-name", ['"x"']),
    ],
)
def test_faults_are_named(source, code, words):
    error = failure(source)
    assert error.code == code
    assert [word for word in words if word not in str(error)] == []


@pytest.mark.parametrize("value", ["", "list {}"])
def test_an_unset_value_is_an_empty_list(value):
    model = gl.convert(with_node("Squeeze", FLOAT + attribute("squeeze_dims", value)).encode())
    assert run(model, {"x:0": normal(2, 3)})[0].shape == (2, 3)


def descriptor(dtype="i: 1", shape="list { i: [2, 3] }"):
    keys = [attribute(f"serialize_{key}", value) for key, value in (("datatype", dtype), ("shape", shape)) if value]
    return attribute("output_tensor_desc", f'list {{ func {{ name: "0" {"".join(keys)} }} }}')


@pytest.mark.parametrize("broken", [descriptor(dtype=""), descriptor(shape=""), descriptor(dtype="i: 99")])
def test_a_faulty_descriptor_names_node_and_port(broken):
    error = failure(with_node("Relu", FLOAT + broken))
    assert error.code == "tensor-descriptor"
    assert '"y"' in str(error)
    assert "output 0" in str(error)


def test_functions_with_placeholders_and_recursion():
    def library(op):
        return f"""library {{ function {{
          signature {{ name: "f" input_arg {{ name: "a" type_attr: "T" }} output_arg {{ name: "r" type_attr: "T" }} }}
          node_def {{ name: "n" op: "{op}" input: "a" {attribute("T", 'placeholder: "T"')} }}
          ret {{ key: "r" value: "n:y:0" }} }} }}"""

    x = normal(2, 3)
    assert_close(run(gl.convert((with_node("f") + library("Neg")).encode()), {"x:0": x}), [-x])
    assert failure(with_node("f") + library("f")).code == "recursive-function"


def test_unsupported_operators_are_listed_at_once(cli, tmp_path):
    def function(x):
        y = tf.math.digamma(tf.math.digamma(x, "first"))
        return tf.cond(y[0] > 0, lambda: tf.math.lgamma(y), lambda: y)

    (tmp_path / "m.pb").write_bytes(build(function, [normal(2)])[0].as_graph_def().SerializeToString())
    message = cli("convert", tmp_path / "m.pb", "-o", tmp_path / "m.onnx", status=1).stderr
    assert all(words in message for words in ("Digamma (2 nodes)", "Lgamma (1 node)", '"first"'))
    assert not (tmp_path / "m.onnx").exists()


def test_inputs_and_outputs_are_found_or_named():
    def function(x):
        y = tf.nn.relu(tf.math.digamma(x, "middle"), "late")
        return tf.while_loop(lambda i, _: i < 2, lambda i, h: (i + 1, h * 2), (0, y))[1]

    with frames():
        source = build(function, [normal(2, 3)])[0].as_graph_def().SerializeToString()
    model = gl.convert(source, inputs=["middle:0[-1,3]"])
    assert names(model) == (["middle:0"], ["out0:0"])
    assert any("out0:0" in remark for remark in model.summary.remarks)
    assert_close(run(model, {"middle:0": np.ones((5, 3), "float32")}), [np.full((5, 3), 4, "float32")])
    assert names(gl.convert(source, inputs=["middle[2,3]"], outputs=["late"])) == (["middle:0"], ["late:0"])
    assert 'did you mean "late"' in str(failure(source, outputs=["lates:0"]))


def test_a_training_graph_keeps_only_the_inputs_that_its_result_needs():
    source = with_node("Relu") + PLACEHOLDER.replace('"x"', '"labels"')
    assert names(gl.convert(source.encode())) == (["x:0"], ["y:0"])


def test_a_graph_is_cut_behind_an_unknown_operator():
    shapes = attribute("output_shapes", "list { shape { dim { size: -1 } } }")
    source = with_node("Neg", inputs='"next"') + f'node {{ name: "next" op: "IteratorGetNext" {shapes} }}'
    x = normal(4)
    assert_gives(gl.convert(source.encode(), inputs=["next:0"]), [{"next:0": x}], [[-x]])


def test_truncations_and_flipped_bytes_are_survived():
    with frames():
        graph, _ = build(lambda x: tf.cond(x[0] > 0, lambda: tf.map_fn(tf.sin, x), lambda: x), [normal(2)])
    source, refused = graph.as_graph_def().SerializeToString(), 0
    for at in range(0, len(source), 23):
        for damaged in (source[:at], source[:at] + bytes([source[at] ^ 3]) + source[at + 1 :]):
            try:
                gl.convert(damaged)
            except gl.Error as error:
                assert error.code != "internal", at
                refused += 1
    assert refused > len(source) // 23


@pytest.mark.parametrize("dynamic", [False, True])
def test_identities_61_and_62(dynamic):
    def function(a, b):
        return tf.math.real(tf.complex(a, b)), tf.math.imag(tf.complex(a, b))

    assert operators(assert_converts(function, (normal(2, 3), normal()), dynamic=dynamic)).keys() <= {
        "Identity",
        "Expand",
        "Shape",
    }
    assert_converts(function, (normal(2, 1), normal(3)), dynamic=dynamic)


@pytest.mark.parametrize("opset", [17, 20])
@pytest.mark.parametrize("shape", [(8,), (2, 3, 6)])
def test_complex_numbers(opset, shape):
    def function(a, b):
        z = tf.complex(a, b)
        spectra = [tf.signal.fft(z), tf.signal.ifft(tf.math.conj(z)), tf.signal.rfft(a, [4]), tf.signal.rfft(a, [16])]
        return [(tf.math.real(each), tf.math.imag(each), tf.abs(each)) for each in spectra], tf.math.angle(z)

    assert_converts(function, (normal(*shape), normal(*shape)), dynamic=True, opset=opset, tolerance=1e-4)


@pytest.mark.parametrize("dynamic", [False, True])
def test_complex_arithmetic_and_movement(dynamic):
    def function(a, b):
        z, w = tf.complex(a, b), tf.cast(b, tf.complex64) + tf.constant([1 + 2j, 3j, -4, 2 - 1j], tf.complex64)
        results = [z * w, z / w, tf.exp(z), -z - w, tf.add_n([z, z, w]), tf.cast(z, tf.complex128), tf.zeros_like(z)]
        results += [
            tf.reshape(z, [-1, 2]),
            tf.transpose(z),
            z[..., None, 1:],
            tf.concat([z, w], -1),
            tf.stack([z, w], -1),
        ]
        results += [tf.pad(z, [[0, 0], [1, 0], [0, 2]]), tf.gather(z, [2, 0], axis=-1), tf.reverse(z, [-1])]
        results += [tf.reduce_sum(z, -1), tf.reduce_mean(z, 0), tf.tile(z, [1, 2, 1]), tf.where(a > 0, z, w)]
        results += [
            *tf.split(z, 2, -1),
            *tf.split(z, [1, 3], -1),
            *tf.unstack(z, 4, -1),
            tf.slice(z, [0, 1, 1], [1, 1, 2]),
        ]
        results += [tf.squeeze(tf.expand_dims(z, -1), -1), tf.broadcast_to(z, [2, 2, 3, 4]), tf.raw_ops.Add(x=z, y=w)]
        results += [tf.signal.fft2d(z), tf.signal.ifft2d(z), tf.signal.rfft2d(a, [2, 8]), tf.signal.rfft2d(a, [4, 4])]
        reals = [tf.signal.irfft(z, [length]) for length in (4, 5, 6)] + [tf.cast(z, tf.float32)]
        sizes = [tf.raw_ops.Shape(input=z), tf.raw_ops.Size(input=z), tf.raw_ops.Rank(input=z)]
        return [(tf.math.real(each), tf.math.imag(each)) for each in results], reals, sizes

    assert_converts(function, (normal(2, 3, 4), normal(2, 3, 4)), dynamic=dynamic, tolerance=1e-4)


def test_a_mask_on_a_spectrogram_and_back():
    def function(samples):
        spectra = tf.signal.stft(samples, 16, 4)
        return tf.signal.inverse_stft(spectra * tf.cast(tf.sigmoid(tf.abs(spectra)), tf.complex64), 16, 4)

    assert_converts(function, (normal(2, 64),), (normal(1, 41),), dynamic=True, tolerance=1e-4)


def test_a_detectors_post_processing():
    """As the Object Detection API exports it: assertions, branches and a loop over the batch."""
    weights, bias = normal(1, 1, 3, 5), normal(5)

    def best(rows):
        corners, scores = tf.sigmoid(rows[:, :2]), tf.sigmoid(rows[:, 4])
        boxes = tf.concat([corners, corners + tf.sigmoid(rows[:, 2:4])], 1)
        kept = tf.gather(boxes, tf.image.non_max_suppression(boxes, scores, 9, 0.3, 0.6))
        with tf.control_dependencies([tf.Assert(tf.equal(tf.shape(kept)[1], 4), [kept])]):
            count = tf.shape(kept)[0]
        kept = tf.cond(count > 4, lambda: kept[:4], lambda: tf.concat([kept, tf.zeros([4 - count, 4])], 0))
        return tf.reshape(kept, [4, 4])

    def function(images):
        resized = tf.map_fn(lambda image: tf.image.resize(image, [4, 4]), tf.cast(images, tf.float32) / 64 - 2)
        heads = tf.nn.bias_add(tf.nn.conv2d(resized, weights, 1, "SAME"), bias)
        return tf.map_fn(best, tf.reshape(heads, [tf.shape(images)[0], -1, 5]))

    runs = [(integers(0, 256, *shape, dtype="uint8"),) for shape in ((2, 9, 7, 3), (1, 5, 6, 3))]
    with frames():
        assert_converts(function, *runs, dynamic=[[None, None, None, 3]], tolerance=1e-4)


@pytest.mark.parametrize(("height", "count"), [(4, 1), (None, 0)])
def test_a_batch_of_one_is_an_instance_only_if_it_has_pixels(height, count):
    scale, offset = normal(3), normal(3)
    function = lambda x: v1.nn.fused_batch_norm(x, scale, offset)[0]  # noqa: E731
    model = assert_converts(function, (normal(1, 4, 2, 3),), dynamic=[[1, height, 2, 3]], tolerance=1e-4)
    assert operators(model)["InstanceNormalization"] == count


def test_a_bias_is_folded_whatever_follows():
    weights, bias = normal(1, 1, 3, 4), normal(4)
    model = assert_converts(lambda x: tf.nn.conv2d(x, weights, 1, "SAME") * bias + bias, (normal(1, 5, 5, 3),))
    assert operators(model) == {"Transpose": 2, "Conv": 1}


@pytest.mark.parametrize(("limit", "layers", "pairs"), [(2.3, 1, 1), (2.3, 2, 1), (127, 1, 0)])
def test_only_a_last_layer_without_ties_is_quantised_by_onnx(limit, layers, pairs):
    def function(x):
        for _ in range(layers):
            x = tf.quantization.fake_quant_with_min_max_args(x @ np.eye(8, dtype="float32"), -limit - 1, limit)
        return x

    model = assert_converts(function, (np.arange(-4, 4, 0.5, "float32").reshape(2, 8),))
    assert operators(model)["QuantizeLinear"] == pairs


@pytest.mark.parametrize("listed", ["", "float_val: 3", "float_val: [1, 2, 3]"])
def test_a_repeated_element_is_not_written_out(listed):
    tensor = f"tensor {{ dtype: DT_FLOAT tensor_shape {{ dim {{ size: 1024 }} dim {{ size: 512 }} }} {listed} }}"
    text = f"""node {{ name: "c" op: "Const" {attribute("dtype", "type: DT_FLOAT")} {attribute("value", tensor)} }}"""
    model = gl.convert(text.encode())
    assert to_proto(model).ByteSize() < 1000
    assert_gives(model, [{}], [[tf.make_ndarray(text_format.Parse(text, v1.GraphDef()).node[0].attr["value"].tensor)]])


def test_a_decoder_is_refused_with_the_flag_that_cuts_it_off():
    def function(file):
        samples, rate = tf.audio.decode_wav(file, 1, 400, name="wav")
        return tf.raw_ops.Mfcc(
            spectrogram=tf.raw_ops.AudioSpectrogram(input=samples, window_size=256, stride=64), sample_rate=rate
        )

    graph, outputs = build(function, [np.array(b"", object)])
    source, feeds = (
        graph.as_graph_def().SerializeToString(),
        [{"wav:0": normal(400, 1), "wav:1": np.array(16000, "int32")}],
    )
    assert "--inputs 'wav:0,wav:1'" in str(failure(source))
    assert_gives(gl.convert(source, inputs=["wav:0,wav:1"]), feeds, run_graph(graph, outputs, feeds), 1e-4)


@pytest.mark.parametrize("padding", ["SAME", "VALID"])
@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("spatial", [(9,), (9, 10)])
def test_dilated_convolution_is_one_conv(padding, dynamic, spatial):
    weights = normal(*[3] * len(spatial), 2, 4)

    def function(x):
        convolve = lambda y, _, pad: tf.nn.convolution(y, weights, padding=pad)  # noqa: E731
        return tf.nn.with_space_to_batch(x, [2, 3][: len(spatial)], padding, convolve, weights.shape)

    model = assert_converts(function, (normal(2, *spatial, 2),), dynamic=dynamic)
    assert operators(model).keys() <= {"Conv", "Transpose", "Squeeze", "Unsqueeze", "Reshape"}


def test_grouped_convolution():
    weights = normal(3, 3, 2, 6)
    assert_converts(lambda x: tf.nn.conv2d(x, weights, 1, "SAME"), (normal(1, 5, 5, 4),))


def test_a_classifier_keeps_one_transpose_or_none():
    first, second, scale, dense = normal(3, 3, 3, 4), normal(3, 3, 4, 1), normal(4), normal(4, 5)

    def function(image):
        x = tf.nn.relu6(
            tf.nn.conv2d(tf.pad(image, [[0, 0], [0, 1], [0, 1], [0, 0]]), first, 2, "VALID") * scale + scale
        )
        x += tf.nn.depthwise_conv2d(x, second, [1] * 4, "SAME") * tf.sigmoid(tf.reduce_mean(x, [1, 2], keepdims=True))
        return tf.reduce_mean(tf.nn.max_pool2d(x, 2, 2, "SAME"), [1, 2]) @ dense

    image = normal(2, 8, 8, 3)
    model = assert_converts(function, (image,), tolerance=1e-4)
    source = build(function, [image])[0].as_graph_def().SerializeToString()
    turned = gl.convert(source, inputs_as_nchw=["in0:0"])
    assert (operators(model)["Transpose"], operators(turned)["Transpose"]) == (1, 0)
    assert_close(run(turned, {"in0:0": image.transpose(0, 3, 1, 2)}), run(model, {"in0:0": image}), 1e-4, 1e-4)
