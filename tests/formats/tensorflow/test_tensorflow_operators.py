"""Each lowering against TensorFlow itself, on static and on dynamic shapes."""

import itertools
import re

import numpy as np
import pytest
from oracle import run
from paths import ROOT
from tensorflow_cases import all_cases
from tensorflow_oracle import assert_converts, assert_gives, build, feed_of, normal, run_graph, tf

import graphlathe as gl

CASES = all_cases()
OPS = sorted({each.op for each in CASES})


@pytest.mark.parametrize("op", OPS)
def test_lowering_matches_tensorflow(op):
    """The cases of one operator share a graph, since a TensorFlow session costs more than all the rest."""
    cases = [each for each in CASES if each.op == op]
    for tolerance in {each.tolerance for each in cases}:
        group = [each for each in cases if each.tolerance == tolerance]
        leaves = [leaf for each in group for leaf in each.fed()]
        arrays, shapes = [leaf.array for leaf in leaves], [leaf.dynamic_shape() for leaf in leaves]

        def function(*inputs, group=group):
            remaining = iter(inputs)
            return [each(*itertools.islice(remaining, len(each.fed()))) for each in group]

        feeds, expected = [feed_of(arrays)], None
        for dynamic, opset in ((False, 18), (True, 18), (True, 13), (False, 23)):
            graph, outputs = build(function, arrays, dynamic and shapes)
            expected = expected or run_graph(graph, outputs, feeds)
            model = gl.convert(graph.as_graph_def().SerializeToString(), outputs=outputs, opset=opset)
            assert_gives(model, feeds, expected, tolerance)


def test_a_batched_einsum_takes_empty_inputs_on_request():
    runs = [(normal(*shape), normal(*shape)) for shape in ((2, 5, 3, 4), (0, 5, 3, 4), (2, 0, 3, 4))]
    assert_converts(lambda q, k: tf.einsum("btnh,bsnh->bnts", q, k), *runs, dynamic=True, empty_inputs=True)


RANDOM = {
    "RandomUniform": lambda shape: tf.random.uniform(shape, seed=3),
    "RandomStandardNormal": tf.random.normal,
    "RandomUniformInt": lambda shape: tf.random.uniform(shape, -3, 4, tf.int32),
    "Multinomial": lambda _: tf.random.categorical([[0.0, 1.0, -1.0]], 20000),
}


@pytest.mark.parametrize("op", RANDOM)
def test_random_numbers_have_tensorflows_distribution(op):
    shape = np.int32([100, 200])
    graph, outputs = build(lambda fed_shape: [RANDOM[op](fed_shape), RANDOM[op](shape)], [shape])
    model = gl.convert(graph.as_graph_def().SerializeToString(), outputs=outputs, inputs=["in0:0"])
    for ours, theirs in zip(
        run(model, feed_of([shape])), run_graph(graph, outputs, [feed_of([shape])])[0], strict=True
    ):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        np.testing.assert_allclose([ours.mean(), ours.std()], [theirs.mean(), theirs.std()], atol=0.12)


def test_dropout_that_keeps_everything_doubles_nothing():
    """In half precision, a number that is drawn from all of [0, 1) would often round the sum up to 2."""
    assert_converts(lambda keep: tf.floor(keep + tf.random.uniform([50000], dtype="float16")), (np.float16(1),))


def test_global_normalization_of_an_old_graph():
    arrays = [normal(2, 2, 2, 3), normal(3), normal(3) ** 2, normal(3), normal(3)]
    graph, outputs = build(lambda *inputs: tf.nn.batch_norm_with_global_normalization(*inputs, 0.01, True), arrays)
    old = graph.as_graph_def()
    node = next(node for node in old.node if node.name == "out0")
    node.op, node.input[:] = "BatchNormWithGlobalNormalization", list(feed_of(arrays))
    node.attr["variance_epsilon"].f, node.attr["scale_after_normalization"].b = 0.01, True
    feeds = [feed_of(arrays)]
    assert_gives(gl.convert(old.SerializeToString(), outputs=outputs), feeds, run_graph(graph, outputs, feeds))


def test_top_k_of_an_old_graph():
    arrays = [normal(2, 6)]
    graph, outputs = build(lambda x: tuple(tf.math.top_k(x, 3)), arrays)
    old = graph.as_graph_def()
    node = next(node for node in old.node if node.op == "TopKV2")
    node.op, node.attr["k"].i = "TopK", 3
    del node.input[1], node.attr["Tk"], node.attr["index_type"]
    feeds = [feed_of(arrays)]
    assert_gives(gl.convert(old.SerializeToString(), outputs=outputs), feeds, run_graph(graph, outputs, feeds))


def test_every_operator_of_the_table_is_tested():
    """The families that are left out need whole graphs, and have tests of their own."""
    page = (ROOT / "docs/tensorflow.md").read_text()
    rows = re.findall(
        r"^\| (Math|Matrices|Reductions|Arrays|Neural networks|Recurrent cells|Quantisation|Images|Resizing|Speech"
        r"|Ragged tensors) \| \d+ \| (.*) \|$",
        page,
        re.MULTILINE,
    )
    listed = {op for _, names in rows for op in names.split(", ")}
    assert len(listed) >= 200
    assert listed - set(OPS) == {"BatchNormWithGlobalNormalization", "TopK"}  # Only an old graph may have them.
