"""Verifying conversions: what TensorFlow leaves open, or would do otherwise than written, is no difference."""

import keras
import numpy as np
import onnx
import pytest
import tensorflow as tf

import graphlathe as gl


@pytest.fixture
def ship(tmp_path, worker):
    """Converts a SavedModel, and gives the verifier's reply."""

    def ship(function, *inputs, **request):
        module = tf.Module()
        module.serve = tf.function(function, inputs)
        tf.saved_model.save(module, tmp_path / "saved", signatures=module.serve)
        return compare(tmp_path, worker, **request)

    return ship


def compare(folder, worker, **request):
    gl.convert(folder / "saved").save(folder / "out.onnx")
    paths = {"original": str(folder / "saved"), "result": str(folder / "out.onnx")}
    return worker.answer({"type": "compare", "format": "tensorflow"} | paths | request)


def test_an_unsorted_top_k(ship):
    assert (
        ship(lambda x: tf.math.top_k(x, 5, sorted=False).values, tf.TensorSpec([2, 10], name="x"))["outcome"] == "same"
    )


def test_a_branch_that_never_ran_is_named(ship):
    reply = ship(lambda x: tf.cond(tf.reduce_max(x) > 50, lambda: tf.sin(x), lambda: tf.cos(x)), tf.TensorSpec([4]))
    assert "these never ran, and were not compared: the then_branch" in str(reply["remarks"])


def test_a_constant_output_of_a_type_that_numpy_lacks(ship):
    assert ship(lambda: tf.constant([1.5, 2], tf.bfloat16))["outcome"] == "same"


def test_a_function_runs_as_it_is_written(ship, tmp_path):
    """1920 / 224 and 1920 * (1 / 224) differ in their last bit, and the size is rounded down from that."""
    np.save(tmp_path / "frame.npy", np.random.default_rng(0).random((1, 1080, 1920, 1), np.float32))
    image = tf.TensorSpec([1, None, None, 1], name="x")
    reply = ship(lambda x: tf.image.resize_with_pad(x, 224, 224), image, data=str(tmp_path / "frame.npy"))
    assert reply["outcome"] == "same", reply


def test_an_lstm_need_not_take_an_empty_batch(tmp_path, worker):
    keras.Sequential([keras.Input((5, 3)), keras.layers.LSTM(4)]).export(tmp_path / "saved", verbose=False)
    reply = compare(tmp_path, worker)
    assert reply["outcome"] == "same" and "ONNX Runtime's LSTM refuses" in str(reply["remarks"])


def test_an_unstable_result_does_not_excuse_its_own_error(ship, tmp_path, worker):
    assert ship(tf.sin, tf.TensorSpec([2, 8], name="x"))["outcome"] == "same"
    model = onnx.load(tmp_path / "out.onnx")
    output, model.graph.node[-1].output[0] = model.graph.output[0].name, "right"
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(1e6), "big"))
    model.graph.node.append(onnx.helper.make_node("Add", ["right", "big"], ["up"]))
    model.graph.node.append(onnx.helper.make_node("Sub", ["up", "big"], [output]))
    onnx.save(model, tmp_path / "bad.onnx")
    paths = {"original": str(tmp_path / "saved"), "result": str(tmp_path / "bad.onnx")}
    assert worker.answer({"type": "compare", "format": "tensorflow"} | paths)["outcome"] == "differs"
