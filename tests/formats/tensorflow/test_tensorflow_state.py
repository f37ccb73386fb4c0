"""What a TensorFlow model holds beside its graph: state, what its main op sets, tables, and checkpoints."""

import json

import numpy as np
import pytest
from oracle import to_proto
from tensorflow_oracle import as_array, assert_gives, failure, names, normal, tf, v1

import graphlathe as gl

X = np.float32([1, 2])


@pytest.fixture
def verify(tmp_path, worker):
    """Gives the outcome of verifying a converted model."""

    def verify(original, model):
        model.save(result := tmp_path / f"result{len(list(tmp_path.iterdir()))}.onnx")
        reply = worker.answer(
            {"type": "compare", "format": "tensorflow", "original": str(original), "result": str(result)}
        )
        return reply["outcome"]

    return verify


def accumulates(m, x):
    return m.total.assign_add(x) * 2


def reads_before_it_writes(m, x):
    before = m.total + 0
    m.total.assign(x - before)
    return before * m.total


def streams(m, x):
    """Only the next run reads what the inner function writes."""
    window = tf.concat([m.total, x], 0)
    tf.function(lambda: (m.total.assign(window[1:3]), None)[1])()
    return tf.reduce_sum(window * [1, 2, 3, 4])


def writes_in_a_branch(m, x):
    tf.cond(x[0] > 0, lambda: m.total.assign_sub(x), lambda: m.total.assign(m.total / 2))
    return m.total * 1


def writes_in_a_loop(m, x):
    def step(i):
        m.total.assign(tf.sin(m.total + x))
        return (i + 1,)

    tf.while_loop(lambda i: i < 3, step, (0,))
    return m.total * 1


def delays(m, x):
    """No output reads `total`, but the next run's does through `older`."""
    y = m.older * 1
    m.older.assign(m.total)
    m.total[:1].assign(x[1:])
    return y


def save(folder, program, first=(3.0, 4.0)):
    module = tf.Module()
    module.total, module.older = tf.Variable(first, name="total"), tf.Variable([0.5, 0.5], name="older")
    module.serve = tf.function(lambda x: program(module, x), [tf.TensorSpec([2], name="x")], autograph=False)
    tf.saved_model.save(module, folder, module.serve)
    return folder


def states_of(model):
    return json.loads(model.metadata.get("graphlathe.state", "[]"))


@pytest.mark.parametrize(
    "program", [accumulates, reads_before_it_writes, streams, writes_in_a_branch, writes_in_a_loop, delays]
)
def test_state_becomes_inputs_and_outputs(tmp_path, verify, program):
    model = gl.convert(folder := save(tmp_path / "m", program))
    assert {"input": "total_in", "output": "total_out", "first": [3, 4]} in states_of(model)
    assert len(states_of(model)) == 1 + (program is delays)
    assert verify(folder, model) == "same"


def test_verifying_follows_the_state(tmp_path, verify):
    def forgets(m, x):
        y = (m.total + x) * 2
        m.total.assign(x)
        return y

    assert verify(save(tmp_path / "a", accumulates), gl.convert(save(tmp_path / "b", forgets))) == "differs"


def test_a_variable_that_no_output_reads_is_no_state(tmp_path):
    model = gl.convert(save(tmp_path, lambda m, x: (m.total.assign_add(x), x * m.older)[1]))
    assert names(model) == (["x"], ["output_0"])
    assert_gives(model, [{"x": X}], [[X / 2]])


def test_a_write_that_cannot_be_followed_is_refused(tmp_path):
    def trains(m, x):
        tf.raw_ops.ResourceApplyGradientDescent(var=m.total.handle, alpha=0.1, delta=x)
        return m.total * 1

    assert "ResourceApplyGradientDescent" in str(failure(save(tmp_path, trains)))


def save_with_main_op(folder, main_op):
    with tf.Graph().as_default(), v1.Session() as runner:
        x = v1.placeholder(tf.float32, [2], name="x")
        weights, average = v1.get_variable("w", initializer=[1.0, 1.0]), v1.get_variable("a", initializer=[5.0, 7.0])
        signature = v1.saved_model.predict_signature_def({"x": x}, {"y": x * weights})
        runner.run(v1.global_variables_initializer())
        builder = v1.saved_model.Builder(str(folder))
        main_op = tf.group(main_op(weights, average))
        builder.add_meta_graph_and_variables(runner, ["serve"], {"serving_default": signature}, main_op=main_op)
        builder.save()
    return folder


@pytest.mark.parametrize("main_op", [v1.assign, lambda w, a: v1.assign_add(w, a * 2)])
def test_the_main_op_runs_after_restoring(tmp_path, main_op):
    folder = save_with_main_op(tmp_path / "m", main_op)
    expected = tf.saved_model.load(folder).signatures["serving_default"](x=tf.constant(X))["y"].numpy()
    assert not np.allclose(expected, X)
    assert_gives(gl.convert(folder), [{"x": X}], [[expected]])


def test_a_main_op_that_draws_numbers_is_refused(tmp_path):
    folder = save_with_main_op(tmp_path / "m", lambda w, _: v1.assign(w, tf.random.normal([2])))
    assert failure(folder).code == "unsupported-main-op"


def save_table(folder, entries, default):
    module = tf.Module()
    module.table = tf.lookup.StaticHashTable(entries, default)
    module.find = tf.function(module.table.lookup, [tf.TensorSpec([None], entries.key_dtype, "keys")])
    tf.saved_model.save(module, folder, module.find)
    return module.find


@pytest.mark.parametrize(
    ("columns", "default", "keys"),
    [
        ((tf.string, -2, tf.int64, -1), -1, ["é,1,0.5", "a", "b,-7,2"]),
        ((tf.int64, -1, tf.string, 0), "?", [1, 5, 0]),
        ((tf.int64, 1, tf.float32, 2), 9.0, [-7, 0, 1]),
    ],
)
def test_a_table_from_an_asset(tmp_path, verify, columns, default, keys):
    (tmp_path / "words.txt").write_bytes("b,-7,2\r\né,1,0.5\n".encode())
    entries = tf.lookup.TextFileInitializer(str(tmp_path / "words.txt"), *columns, delimiter=",")
    find, keys = save_table(tmp_path / "m", entries, default), np.array(keys, entries.key_dtype.as_numpy_dtype)
    assert_gives(model := gl.convert(tmp_path / "m"), [{"keys": keys}], [[as_array(find(keys).numpy())]])
    assert verify(tmp_path / "m", model) == "same"


@pytest.mark.parametrize(
    ("content", "code"), [("1\nx\n", "damaged-asset"), ("1\n\n2\n", "damaged-asset"), (None, None)]
)
def test_a_damaged_asset(tmp_path, content, code):
    (tmp_path / "ids.txt").write_text("1\n2\n")
    save_table(tmp_path / "m", tf.lookup.TextFileInitializer(str(tmp_path / "ids.txt"), tf.int64, 0, tf.int64, -1), -1)
    asset = tmp_path / "m/assets/ids.txt"
    asset.write_text(content) if content else asset.unlink()
    error = failure(tmp_path / "m")
    assert "ids.txt" in str(error)
    assert code in (None, error.code)


def test_a_table_that_runs_may_change_is_refused(tmp_path):
    module = tf.Module()
    module.table = tf.lookup.experimental.MutableHashTable(tf.int64, tf.int64, -1)
    module.find = tf.function(module.table.lookup, [tf.TensorSpec([None], tf.int64)])
    tf.saved_model.save(module, tmp_path, module.find)
    assert "StaticHashTable" in str(failure(tmp_path))


@pytest.mark.parametrize("resources", [False, True])
def test_a_checkpoint_with_its_training_nodes(tmp_path, verify, resources):
    x = normal(3, 2)
    with tf.Graph().as_default(), v1.Session() as runner:
        fed, labels = v1.placeholder(tf.float32, [None, 2], "x"), v1.placeholder(tf.float32, [None, 4])
        y = tf.tanh(fed @ v1.get_variable("w", [2, 4], use_resource=resources), "y")
        train = v1.train.AdamOptimizer(0.1).minimize(tf.reduce_sum((y - labels) ** 2))
        runner.run(v1.global_variables_initializer())
        runner.run(train, {fed: x, labels: normal(3, 4)})
        v1.train.Saver().save(runner, str(tmp_path / "model.ckpt"), 7)
        expected = runner.run(y, {fed: x})
    path = tmp_path / "model.ckpt-7.meta"
    assert_gives(model := gl.convert(path, outputs="y:0"), [{"x:0": x}], [[expected]])
    assert len(to_proto(model).graph.initializer) == 1
    assert verify(path, model) == "same"
    assert "--outputs" in str(failure(path))
    (tmp_path / "model.ckpt-7.index").unlink()
    assert failure(path, outputs="y:0").code == "missing-variables"


def test_first_values_beyond_int64_keep_their_sign(tmp_path):
    def program(m, x):
        return m.total.assign(m.total + tf.cast(x, "uint64")) + 0

    model = gl.convert(save(tmp_path, program, np.uint64([2**63 + 1, 1])))
    (entry,) = (each.value for each in to_proto(model).metadata_props if each.key == "graphlathe.state")
    assert json.loads(entry)[0]["first"] == [str(2**63 + 1), 1]


def test_a_state_of_strings_is_refused_as_such(tmp_path):
    assert "it holds strings" in str(failure(save(tmp_path, lambda m, _: m.total.assign(m.total + "b") + "", "a")))


def test_a_keras_3_model_that_tensorflow_saved_has_its_weights(tmp_path, verify):
    layers = tf.keras.layers
    model = tf.keras.Sequential([tf.keras.Input((3, 2)), layers.LSTM(2), layers.Dense(2), layers.Dense(2)])
    serve = tf.function(lambda x: model(x), [tf.TensorSpec([None, 3, 2], name="x")])
    tf.saved_model.save(model, folder := tmp_path / "saved", serve)
    result, x = gl.convert(folder), normal(4, 3, 2)
    assert_gives(result, [{"x": x}], [[model(x).numpy()]])
    assert verify(folder, result) == "same"
