"""Building TensorFlow graphs, and comparing their conversions with TensorFlow's own results."""

import os

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")

import contextlib

import numpy as np
import onnx
import pytest
from oracle import assert_close, session, to_proto

import graphlathe as gl

tf = pytest.importorskip("tensorflow")
v1 = tf.compat.v1


def build(function, arrays, dynamic=False):
    """A graph from `in0`, ... to `out0`, ... `dynamic` is their shapes, or True for ranks only."""
    with tf.Graph().as_default() as graph:
        shapes = [[None] * np.ndim(array) if dynamic else np.shape(array) for array in arrays]
        shapes = dynamic if isinstance(dynamic, list) else shapes
        inputs = [
            v1.placeholder(tf.as_dtype(np.asarray(array).dtype), shape, f"in{i}")
            for i, (array, shape) in enumerate(zip(arrays, shapes, strict=True))
        ]
        results = tf.nest.flatten(function(*inputs))
        return graph, [tf.identity(result, f"out{i}").name for i, result in enumerate(results)]


def feed_of(arrays):
    return {f"in{i}:0": np.asarray(array) for i, array in enumerate(arrays)}


def open_session(graph):
    config = v1.ConfigProto(inter_op_parallelism_threads=1, intra_op_parallelism_threads=1)
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    runner = v1.Session(graph=graph, config=config)
    runner.run(graph.get_collection(v1.GraphKeys.TABLE_INITIALIZERS))
    return runner


def as_array(result):
    """TensorFlow gives strings as bytes, and ONNX Runtime as text."""
    array = np.asarray(result, object if isinstance(result, bytes) else None)
    return np.vectorize(bytes.decode, otypes=[object])(array) if array.dtype == object else array


def run_graph(graph, outputs, feeds):
    with open_session(graph) as runner:
        return [[as_array(result) for result in runner.run(outputs, feed)] for feed in feeds]


def assert_gives(model, feeds, expected, tolerance=1e-5):
    """`model` passes the full checker, and gives for each feed what is expected of it."""
    proto = to_proto(model)
    onnx.checker.check_model(proto, full_check=True)
    runner = session(proto)
    taken = {each.name for each in runner.get_inputs()}
    for feed, wanted in zip(feeds, expected, strict=True):
        results = runner.run(None, {name: value for name, value in feed.items() if name in taken})
        assert_close(results, wanted, tolerance, tolerance)


def assert_converts(function, *runs, dynamic=False, tolerance=1e-5, **options):
    """Converts the graph of `function`, and compares on each tuple of arrays in `runs`. Returns the model."""
    graph, outputs = build(function, runs[0], dynamic)
    feeds = [feed_of(arrays) for arrays in runs]
    model = gl.convert(graph.as_graph_def().SerializeToString(), outputs=outputs, **options)
    assert_gives(model, feeds, run_graph(graph, outputs, feeds), tolerance)
    return model


def failure(source, **options):
    """The error that converting `source` raises."""
    with pytest.raises(gl.Error) as raised:
        gl.convert(source.encode() if isinstance(source, str) else source, **options)
    return raised.value


def names(model):
    graph = to_proto(model).graph
    return [each.name for each in graph.input], [each.name for each in graph.output]


@contextlib.contextmanager
def frames():
    """Makes `cond` and `while_loop` build Switch, Merge and frames, as TensorFlow 1 did."""
    v1.disable_control_flow_v2()
    try:
        yield
    finally:
        v1.enable_control_flow_v2()


def normal(*shape, dtype="float32"):
    """The same numbers for the same shape would hide swapped operands, so each call draws new ones."""
    return np.asarray(_rng.standard_normal(shape)).astype(dtype)


def integers(low, high, *shape, dtype="int32"):
    return np.asarray(_rng.integers(low, high, shape)).astype(dtype)


_rng = np.random.default_rng(0)
