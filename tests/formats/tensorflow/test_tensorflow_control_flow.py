"""Branches, loops, lists and recurrent layers, in each form that TensorFlow writes them."""

import numpy as np
import pytest
from oracle import operators
from tensorflow_oracle import assert_converts, assert_gives, build, failure, feed_of, frames, normal, run_graph, tf, v1
from tensorflow_programs import PROGRAMS, filtered, list_operators, partly_written, until_large

import graphlathe as gl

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
    assert_converts(list_operators, RUNS[0])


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
        runs = [normal(9, 5, 3), normal(1, 1, 3), -np.abs(normal(2, 3, 3))]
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


@pytest.mark.parametrize("name", ["LSTM", "GRU", "SimpleRNN"])
@pytest.mark.parametrize("options", [{}, {"return_sequences": True, "return_state": True, "go_backwards": True}])
def test_a_mask_may_leave_out_any_steps(name, options):
    layer = getattr(tf.keras.layers, name)(3, **options)

    def call(x):
        first = [x[:, 0], -x[:, -1]][: 1 + (name == "LSTM")] if options else None
        return layer(x, mask=x[..., 0] > 0, initial_state=first)

    assert with_random_weights(layer, normal(2, 5, 3))(call) == {name.removeprefix("Simple"): 1}


@pytest.mark.parametrize("program", [partly_written, filtered])
def test_a_loop_carries_a_list_of_one_shape_as_a_tensor(program):
    assert not [op for op in operators(assert_converts(tf.function(program), RUNS[3])) if "Sequence" in op]
