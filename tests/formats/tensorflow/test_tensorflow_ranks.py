"""Inputs that have no rank in TensorFlow's graph."""

import pytest
from oracle import assert_close, run, to_proto
from tensorflow_oracle import assert_converts, build, feed_of, normal, run_graph, tf

import graphlathe as gl

FILTER, MATRIX = normal(1, 1, 3, 2), normal(3, 3)
FORCING = {
    "convolution": (lambda x: tf.nn.conv2d(tf.cast(x, tf.float32) / 2 - normal(3), FILTER, 1, "SAME"), (1, 4, 4, 3)),
    "through a new axis": (lambda x: tf.nn.max_pool2d(tf.expand_dims(x * tf.sigmoid(x), 0), 2, 2, "SAME"), (4, 4, 3)),
    "product": (lambda x: tf.raw_ops.MatMul(a=tf.tanh(x), b=MATRIX), (2, 3)),
    "needed before it is known": (lambda x: (x[..., 1], tf.pad(x, [[1, 0], [0, 1]])), (2, 3)),
    "concatenation": (lambda x: tf.concat([x, MATRIX], 0), (2, 3)),
}


@pytest.mark.parametrize("name", FORCING)
def test_a_rank_follows_from_the_uses(name):
    function, shape = FORCING[name]
    model = assert_converts(function, (normal(*shape),), dynamic=[None])
    assert len(to_proto(model).graph.input[0].type.tensor_type.shape.dim) == len(shape)
    assert any("by its uses" in remark for remark in model.summary.remarks)


def test_an_input_of_any_rank_passes_the_checker_and_takes_any_shape():
    model = assert_converts(lambda x: tf.tanh(x * 2) + x, (normal(),), (normal(4),), (normal(2, 3),), dynamic=[None])
    assert any("declared a scalar" in remark for remark in model.summary.remarks)


@pytest.mark.parametrize(
    "function",
    [
        tf.shape,
        tf.rank,
        lambda x: tf.reshape(x + 1, [-1, 3]),
        lambda x: tf.size(tf.raw_ops.Equal(x=x, y=0.0, incompatible_shape_error=False)),
    ],
)
def test_an_input_whose_shape_is_read_keeps_no_rank(function):
    arrays = [normal(2, 1, 3)]
    graph, outputs = build(function, arrays, [None])
    model = gl.convert(graph.as_graph_def().SerializeToString(), outputs=outputs)
    assert not to_proto(model).graph.input[0].type.tensor_type.HasField("shape")
    assert_close(run(model, feed_of(arrays)), run_graph(graph, outputs, [feed_of(arrays)])[0])
