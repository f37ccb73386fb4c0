"""Reading GraphDefs, text and SavedModels, the choices and errors around that, and whole models."""

import shutil

import numpy as np
import pytest
from oracle import assert_close, operators, run, to_proto
from tensorflow_oracle import assert_converts, assert_gives, build, failure, frames, integers, normal, run_graph, tf, v1

import graphlathe as gl

PLACEHOLDER = """node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } }
  attr { key: "shape" value { shape { dim { size: 2 } dim { size: 3 } } } } }\n"""
FLOAT = 'attr { key: "T" value { type: DT_FLOAT } }'


def with_node(op, attributes=FLOAT, inputs='"x"'):
    return f'{PLACEHOLDER}node {{ name: "y" op: "{op}" input: [{inputs}] {attributes} }}'


def attribute(name, value):
    return f'attr {{ key: "{name}" value {{ {value} }} }} '


def names(model):
    graph = to_proto(model).graph
    return [each.name for each in graph.input], [each.name for each in graph.output]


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


def test_verify_runs_the_original_on_tensorflow(saved, cli, tmp_path):
    other = Module()
    tf.saved_model.save(other, tmp_path / "other", other.embed)
    cli("convert", saved[0], "-o", tmp_path / "m.onnx", "--verify")
    cli("verify", tmp_path / "other", tmp_path / "m.onnx", status=1)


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


class Module(tf.Module):
    """Its variables have one name, so only the checkpoint's object paths tell them apart."""

    def __init__(self):
        self.table, self.weights, self.bias = (
            tf.Variable(normal(*shape), name="v") for shape in ((60, 3), (3, 3), (3,))
        )
        self.calls = tf.Variable(0.0, name="v")

    @tf.function(input_signature=[tf.TensorSpec([None], tf.int32, "ids")])
    def embed(self, ids):
        rows = tf.gather(self.table, ids) + self.table.gather_nd([[0]])
        rows = tf.while_loop(lambda i, _: i < 2, lambda i, h: (i + 1, h @ self.weights + self.bias), (0, rows))[1]
        return {"rows": rows, "shape": tf.raw_ops.VariableShape(input=self.table.handle)}

    @tf.function(input_signature=[tf.TensorSpec([], tf.float32, "x")])
    def count(self, x):
        self.calls.assign_add(1)
        return {"y": x + self.calls}


IDS = np.int32([59, 0, 7])


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    module, folder = Module(), tmp_path_factory.mktemp("saved")
    tf.saved_model.save(module, folder, {"serving_default": module.embed, "count": module.count})
    return folder, [value.numpy() for value in module.embed(IDS).values()]


def test_saved_model(saved):
    folder, expected = saved
    for path in (folder, folder / "saved_model.pb"):
        model = gl.convert(path)
        assert names(model) == (["ids"], ["rows", "shape"])
        assert_gives(model, [{"ids": IDS}], [expected])
    assert names(gl.convert(folder, outputs=["rows"])) == (["ids"], ["rows"])
    assert '"count"' in str(failure(folder, signature="other"))
    assert '"serve"' in str(failure(folder, tags=["train"]))


def test_state_is_refused(saved):
    assert "AssignAddVariableOp" in str(failure(saved[0], signature="count"))


def test_variables_in_several_shards(tmp_path):
    module = Module()
    policy = tf.train.experimental.MaxShardSizePolicy(max_shard_size=200)
    tf.saved_model.save(
        module, tmp_path, module.embed, tf.saved_model.SaveOptions(experimental_sharding_callback=policy)
    )
    assert len(list(tmp_path.glob("variables/*.data-*"))) > 2
    assert_gives(gl.convert(tmp_path), [{"ids": IDS}], [[value.numpy() for value in module.embed(IDS).values()]])


@pytest.mark.parametrize("as_text", [False, True])
@pytest.mark.parametrize("resources", [False, True])
def test_tf1_saved_model_with_a_partitioned_variable(tmp_path, resources, as_text):
    x = normal(2, 200)
    with tf.Graph().as_default(), v1.Session() as runner:
        parts = v1.fixed_size_partitioner(3)
        weights = v1.get_variable("w", [200, 2], partitioner=parts, use_resource=resources)
        fed = v1.placeholder(tf.float32, [None, 200])
        y = fed @ weights
        runner.run(v1.global_variables_initializer())
        builder = v1.saved_model.Builder(str(tmp_path / "m"))
        signature = v1.saved_model.predict_signature_def({"x": fed}, {"y": y})
        builder.add_meta_graph_and_variables(runner, ["gpu", "serve"], {"predict": signature})
        builder.save(as_text)
        path = tmp_path / "m" / ("saved_model.pbtxt" if as_text else "")
        assert_gives(gl.convert(path, tags=["serve", "gpu"]), [{"x": x}], [[runner.run(y, {fed: x})]])


@pytest.mark.parametrize("pattern", ["*.index", "*.data-*"])
@pytest.mark.parametrize("damage", ["flip", "cut", "remove"])
def test_damaged_variables(saved, tmp_path, pattern, damage):
    folder = shutil.copytree(saved[0], tmp_path / "m")
    (path,) = (folder / "variables").glob(pattern)
    data = bytearray(path.read_bytes())
    data[40] ^= 1
    path.unlink() if damage == "remove" else path.write_bytes(data if damage == "flip" else data[:40])
    error = failure(folder)
    assert path.name in str(error)
    assert damage == "remove" or error.code == "damaged-variables"


PUBLIC = {
    "batch_matmul.pbtxt": {"Placeholder:0": normal(2, 5, 3), "Placeholder_1:0": normal(3, 7)},
    "cond_v1.pbtxt": {"Placeholder:0": normal(1, 2), "Placeholder_1:0": np.array(True)},
    "fake_quant_per_channel.pbtxt": {"input:0": normal(1, 1, 1, 256)},
    "fsrcnn_x2.pb": {"IteratorGetNext:0": normal(1, 32, 32, 1)},
    "half_plus_two_tf1_saved": {"x": normal(1, 1)},
    "half_plus_two_tf2_saved": {"x": normal(1)},
    "if_op.pbtxt": {"a:0": normal(), "b:0": normal()},
    "keras_frozen.pb": {"x:0": normal(2, 5)},
    "keras_lstm_saved": {"input_1": normal(1, 5, 3)},
    "kws_ds_cnn_s.pb": {"Mfcc:0": normal(1, 49, 10)},
    "kws_gru_s.pb": {"Mfcc:0": normal(1, 25, 10)},
    "kws_ref_saved": {"input_1": normal(1, 49, 10, 1)},
    "lstm_frozen.pb": {"X:0": normal(1, 784), "keep_prob:0": np.array(1, "float32")},
    "mtcnn.pb": {
        "input:0": np.random.default_rng(1).integers(0, 256, (96, 96, 3)).astype("float32"),
        "min_size:0": np.array(20, "float32"),
        "thresholds:0": np.float32([0.01, 0.001, 0.0001]),
        "factor:0": np.array(0.709, "float32"),
    },
    "multi_input_output_saved": {"my_input_1": normal(1, 5), "my_input_2": normal(1, 5)},
    "multiple_signatures_saved": {"x": normal()},
    "plus3.pb": {"input:0": normal(4)},
    "regression_frozen.pb": {"X:0": normal(1)},
    "regression_saved": {"X": normal()},
}


@pytest.mark.parametrize("name", PUBLIC)
def test_public_models(public, name):
    from graphlathe._verify.runner import Port, Selection
    from graphlathe._verify.tensorflow_runner import open_runner

    path, feed = public / "tf" / name, PUBLIC[name]
    model = gl.convert(path, inputs=[f"{key}{list(value.shape)}" for key, value in feed.items()])
    inputs, outputs = ([Port(each, np.dtype("float32")) for each in side] for side in names(model))
    original = open_runner(str(path), Selection(result_inputs=inputs, result_outputs=outputs))
    expected = list(original.run(feed).values())
    assert all(each.size > 0 for each in expected)
    if name != "mtcnn.pb":
        return assert_gives(model, [feed], [expected], 1e-4)
    # Boxes whose scores differ by a rounding may swap, and two crops of noise amplify that rounding.
    boxes = run(model, feed)[2]
    order = np.abs(boxes[:, None] - expected[2]).sum(-1).argmin(1)
    assert sorted(order) == list(range(len(expected[2])))
    assert_gives(model, [feed], [[each[order] for each in expected]], 2e-2)
