"""Branches, loops, lists and recurrent layers, in each form that TensorFlow writes them."""

import numpy as np
import pytest
from oracle import operators
from tensorflow_oracle import assert_converts, assert_gives, build, failure, feed_of, frames, normal, run_graph, tf, v1

import graphlathe as gl

WEIGHTS = normal(3, 3)


def branches(x):
    def positive():
        shared = tf.tanh(x)
        return shared + 1, tf.cond(tf.reduce_max(x) > 2, lambda: shared * 2, lambda: tf.ones([1, 3]))

    return tf.cond(tf.reduce_sum(x) > 0, positive, lambda: (-x, x))


def one_predicate_twice(x):
    test = tf.reduce_sum(x) > 0
    y = tf.cond(test, lambda: x + 1, lambda: x * 2)
    return tf.cond(test, lambda: tf.cond(test, lambda: y * y, lambda: y), lambda: tf.exp(y))


def constant_branches(x):
    inner = lambda: tf.cond(tf.reduce_max(x) > 2, lambda: tf.constant(1.0), lambda: tf.constant(2.0))  # noqa: E731
    return tf.cond(tf.reduce_sum(x) > 0, inner, lambda: tf.constant(3.0))


def cases(x):
    index = tf.cast(x[0, 0], tf.int32)
    return tf.switch_case(index, [lambda: x + 1, lambda: x * 2, lambda: -x, lambda: x * x])


def counted(x):
    return tf.while_loop(lambda i, _: i < tf.shape(x)[0] - 2, lambda i, h: (i + 1, tf.tanh(h @ WEIGHTS)), (1, x))


def until_large(x):
    return tf.while_loop(lambda _, h: tf.reduce_sum(h * h) < 40, lambda n, h: (n + 1, h * 1.5), (0, x))


def growing(x):
    shapes = (tf.TensorShape([]), tf.TensorShape([None, 3]))
    return tf.while_loop(lambda i, _: i < 3, lambda i, h: (i + 1, tf.concat([h, x], 0)), (0, x[:1]), shapes)[1]


def nested(x):
    def outer(i, h):
        def inner(j, g):
            return j + 1, tf.cond(j % 2 > 0, lambda: g + x, lambda: tf.sin(g))

        return i + 1, tf.while_loop(lambda j, _: j < i, inner, (0, h))[1]

    loop = lambda: tf.while_loop(lambda i, _: i < 4, outer, (0, x))[1]  # noqa: E731
    return tf.cond(tf.reduce_sum(x) > 0, loop, lambda: x)


def mapped(x):
    return tf.map_fn(lambda row: row * tf.reduce_sum(row), x), tf.scan(lambda a, b: a * 0.5 + b, x, reverse=True)


def partly_written(x):
    array = tf.TensorArray(tf.float32, 7, element_shape=[3])
    body = lambda i, a: (i + 1, a.write(i, tf.reshape(x[i], [3])))  # noqa: E731
    return tf.while_loop(lambda i, _: i < tf.shape(x)[0], body, (0, array))[1].stack()


def ragged(x):
    array = tf.TensorArray(tf.float32, 0, dynamic_size=True, infer_shape=False)
    array = tf.while_loop(lambda i, _: i < 3, lambda i, a: (i + 1, a.write(i, x[: i + 1])), (0, array))[1]
    return array.concat(), array.size()


def filtered(x):
    def body(i, a):
        return i + 1, tf.cond(x[i, 0] > 0, lambda: a.write(a.size(), tf.reshape(x[i], [3])), lambda: a)

    array = tf.TensorArray(tf.float32, 0, dynamic_size=True, element_shape=[3])
    return tf.while_loop(lambda i, _: i < tf.shape(x)[0], body, (0, array))[1].stack()


def joined_rows(x):
    def body(i, a):
        return i + 1, tf.cond(x[i, 0] > 0, lambda: a.write(a.size(), x[: i + 1]), lambda: a)

    array = tf.TensorArray(tf.float32, 0, dynamic_size=True, element_shape=[None, 3], infer_shape=False)
    return tf.while_loop(lambda i, _: i < tf.shape(x)[0], body, (0, array))[1].concat()


def read_back(x):
    array = tf.TensorArray(tf.float32, 4, clear_after_read=False).write(0, x)
    array = tf.while_loop(lambda i, _: i < 4, lambda i, a: (i + 1, a.write(i, a.read(i - 1) * x)), (1, array))[1]
    return array.gather([3, 1]), array.read(2)


def scattered(x):
    return tf.TensorArray(tf.float32, 2).scatter([1, 0], x[:2]).stack()


PROGRAMS = [branches, one_predicate_twice, constant_branches, cases, counted, until_large, growing, nested, mapped]
PROGRAMS += [partly_written, ragged, filtered, joined_rows, read_back, scattered]
RUNS = [(np.abs(normal(5, 3)) + 2,), (np.abs(normal(5, 3)) % 1,), (-np.abs(normal(5, 3)) - 1,), (normal(5, 3) * 9,)]


@pytest.mark.parametrize("program", PROGRAMS)
@pytest.mark.parametrize("dynamic", [False, True])
def test_functional_control_flow(program, dynamic):
    function = tf.function(lambda x: program(tf.ensure_shape(x, [None, 3])), autograph=False)
    model = assert_converts(function, *RUNS, *[(normal(2, 3),)] * dynamic, dynamic=dynamic, tolerance=1e-4)
    assert gl.check(model).ok


@pytest.mark.parametrize("program", PROGRAMS)
def test_frames(program):
    with frames():
        assert_converts(lambda x: program(tf.ensure_shape(x, [None, 3])), *RUNS, dynamic=True, tolerance=1e-4)


@pytest.mark.parametrize("program", PROGRAMS)
def test_frames_that_freezing_makes(program):
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    function = tf.function(program, autograph=False).get_concrete_function(tf.TensorSpec([None, 3], name="x"))
    frozen = convert_variables_to_constants_v2(function, lower_control_flow=True)
    model = gl.convert(frozen.graph.as_graph_def().SerializeToString(), outputs=[each.name for each in frozen.outputs])
    expected = [[each.numpy() for each in tf.nest.flatten(function(x))] for (x,) in RUNS]
    assert_gives(model, [{"x:0": x} for (x,) in RUNS], [[np.asarray(y) for y in each] for each in expected], 1e-4)


def test_a_list_that_a_loop_fills_is_a_scan_output():
    found = operators(assert_converts(lambda x: tf.map_fn(tf.sin, x), RUNS[0], dynamic=True))
    assert found["Loop"] == 1
    assert not [op for op in found if "Sequence" in op or op == "Less"]


def test_list_operators():
    ops, item = tf.raw_ops, {"element_dtype": tf.float32, "element_shape": [3]}

    def function(x):
        pushed = ops.TensorListPushBack(input_handle=ops.EmptyTensorList(max_num_elements=-1, **item), tensor=x[0])
        rows = ops.TensorListFromTensor(tensor=x, element_shape=[3])
        rest, last = ops.TensorListPopBack(input_handle=rows, **item)
        lists = [pushed, rest, *(ops.TensorListResize(input_handle=rows, size=size) for size in (0, 2, 7))]
        lists.append(ops.TensorListScatter(tensor=x[:2], indices=[3, 1], element_shape=[3]))
        lists.append(ops.TensorListScatterV2(tensor=x[:2], indices=[0, 1], element_shape=[3], num_elements=4))
        lists.append(ops.TensorListScatterIntoExistingList(input_handle=rows, tensor=x[:2], indices=[5, 0]))
        joined = ops.TensorListConcatV2(input_handle=rows, leading_dims=np.zeros(0, "int64"), **item)[0]
        return last, joined, [ops.TensorListStack(input_handle=each, **item) for each in lists]

    assert_converts(function, RUNS[0])


@pytest.mark.parametrize("condition", [np.float32(0), np.int32(3), np.zeros(0, bool), np.zeros(2, bool)])
@pytest.mark.parametrize("shape", ["rank", None])
def test_any_tensor_is_a_condition(condition, shape):
    def function(test, x, sizes):
        test = test if shape else tf.reshape(test, sizes)
        yes, no = (tf.function(each).get_concrete_function(x) for each in (tf.sin, tf.cos))
        return tf.raw_ops.If(cond=test, input=[x], Tout=[tf.float32], then_branch=yes, else_branch=no)

    arrays = (condition, normal(2), np.int32(condition.shape))
    graph, outputs = build(function, arrays, [[None] * condition.ndim, [2], [None]])
    model = gl.convert(graph.as_graph_def().SerializeToString(), outputs=outputs)
    assert_gives(model, [feed_of(arrays)], run_graph(graph, outputs, [feed_of(arrays)]))


def test_a_branch_that_is_never_taken_may_hold_anything():
    def function(x):
        return tf.cond(v1.placeholder_with_default(False, []), lambda: tf.math.digamma(x), lambda: -x)

    with frames():
        assert operators(assert_converts(function, RUNS[0])) == {"Neg": 1}


def test_assertions_are_dropped():
    @tf.function(autograph=False)
    def function(x):
        tf.debugging.assert_greater(x, -100.0)
        return -x

    assert operators(assert_converts(function, RUNS[0])) == {"Neg": 1}


@pytest.mark.parametrize(
    ("op", "code"), [("Exit", "frame-unclosed"), ("Enter", "frame-nesting"), ("LoopCond", "unsupported-control-flow")]
)
def test_broken_frames(op, code):
    with frames():
        graph, outputs = build(until_large, RUNS[0])
    graph_def = graph.as_graph_def()
    for node in graph_def.node:
        if node.op == op:
            node.op = "Identity"
            node.attr["T"].type = node.attr["T"].type or tf.bool.as_datatype_enum
    assert failure(graph_def.SerializeToString(), outputs=outputs).code == code


def layer_cases():
    layers = tf.keras.layers
    return {
        "lstm": (lambda: layers.LSTM(4), {"LSTM": 1}),
        "lstm states": (lambda: layers.LSTM(4, return_sequences=True, return_state=True), {"LSTM": 1}),
        "lstm relu": (lambda: layers.LSTM(4, activation="relu", use_bias=False, go_backwards=True), {"LSTM": 1}),
        "lstm by gate": (lambda: layers.LSTM(4, implementation=1), {"LSTM": 1}),
        "both ways": (lambda: layers.Bidirectional(layers.LSTM(4, return_sequences=True)), {"LSTM": 2}),
        "gru": (lambda: layers.GRU(4, return_sequences=True), {"GRU": 1}),
        "gru reset before": (lambda: layers.GRU(4, reset_after=False), {"GRU": 1}),
        "rnn": (lambda: layers.SimpleRNN(4, return_sequences=True), {"RNN": 1}),
        "other activation": (lambda: layers.LSTM(4, activation="elu"), {"Loop": 1}),
    }


def with_random_weights(layer, *arguments, **options):
    """As a function with constants in place of variables."""
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    layer(*arguments, **options)
    layer.set_weights([normal(*weight.shape) / 2 for weight in layer.get_weights()])
    spec = tf.TensorSpec([None, None, 3], name="x")

    def freeze(call):
        function = tf.function(call).get_concrete_function(spec)
        frozen = convert_variables_to_constants_v2(function, lower_control_flow=False)
        model = gl.convert(frozen.graph.as_graph_def().SerializeToString(), outputs=[y.name for y in frozen.outputs])
        runs = [normal(2, 5, 3), normal(1, 1, 3)]
        assert_gives(
            model, [{"x:0": x} for x in runs], [[y.numpy() for y in tf.nest.flatten(function(x))] for x in runs]
        )
        return {op: count for op, count in operators(model).items() if op in ("LSTM", "GRU", "RNN", "Loop")}

    return freeze


@pytest.mark.parametrize("name", layer_cases())
def test_recurrent_layers(name):
    make, expected = layer_cases()[name]
    layer = make()
    assert with_random_weights(layer, normal(2, 5, 3))(lambda x: layer(x)) == expected


def test_recurrent_layer_with_initial_state():
    layer = tf.keras.layers.LSTM(3)
    found = with_random_weights(layer, normal(2, 5, 3))(lambda x: layer(x, initial_state=[x[:, 0], -x[:, -1]]))
    assert found == {"LSTM": 1}


@pytest.mark.parametrize(("peephole", "op"), [(0, "LSTM"), (1, "Loop")])
def test_lstm_as_tf1_cells_spell_it(peephole, op):
    kernel, bias = normal(7, 16), normal(16)

    def step(state, x):
        i, j, f, o = tf.split(tf.nn.bias_add(tf.concat([x, state[1]], 1) @ kernel, bias), 4, 1)
        memory = state[0] * tf.sigmoid(f + 1.0) + tf.sigmoid(i) * tf.tanh(j)
        return memory, tf.tanh(memory) * tf.sigmoid(o + memory if peephole else o)

    with frames():
        model = assert_converts(
            lambda x, c, h: tf.scan(step, x, (c, h))[1], (normal(5, 2, 3), normal(2, 4), normal(2, 4))
        )
    assert op in operators(model)


def test_gru_as_tf1_cells_spell_it():
    gates, candidate, bias = normal(7, 8), normal(7, 4), normal(8)

    def step(state, x):
        r, u = tf.split(tf.sigmoid(tf.nn.bias_add(tf.concat([x, state], 1) @ gates, bias)), 2, 1)
        return u * state + (1 - u) * tf.tanh(tf.concat([x, r * state], 1) @ candidate)

    with frames():
        assert "GRU" in operators(assert_converts(lambda x, h: tf.scan(step, x, h), (normal(5, 2, 3), normal(2, 4))))


@pytest.mark.parametrize(("limit", "guards"), [(0.0, 0), (-1.0, 1)])
def test_a_mean_of_nothing_as_a_condition(limit, guards):
    function = lambda x: tf.reduce_mean(x) > limit  # noqa: E731
    assert operators(assert_converts(function, (normal(0),), (normal(3),), dynamic=True))["Where"] == guards


def test_masked_recurrent_layer_stays_a_loop():
    layer = tf.keras.layers.LSTM(4, return_sequences=True)
    assert with_random_weights(layer, normal(2, 5, 3))(lambda x: layer(x, mask=x[..., 0] > 0)) == {"Loop": 1}
