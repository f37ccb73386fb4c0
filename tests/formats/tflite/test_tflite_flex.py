"""Files that TensorFlow's converter writes: with Flex operators, and with loops over lists."""

import numpy as np
import pytest
from oracle import assert_close, operators, run
from tensorflow_oracle import normal, tf

import graphlathe as gl

pytest.importorskip("ai_edge_litert")

X = normal(4, 3)


def to_tflite(function, shape):
    traced = tf.function(function, autograph=False).get_concrete_function(tf.TensorSpec(shape, name="x"))
    converter = tf.lite.TFLiteConverter.from_concrete_functions([traced], tf.Module())
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS, tf.lite.OpsSet.SELECT_TF_OPS]
    return converter.convert()


@pytest.fixture
def verify(tmp_path, worker):
    def verify(content, result):
        paths = {"original": tmp_path / "m.tflite", "result": tmp_path / f"{id(result)}.onnx"}
        paths["original"].write_bytes(content)
        result.save(paths["result"])
        return worker.answer(
            {"type": "compare", "format": "tflite"} | {side: str(path) for side, path in paths.items()}
        )

    return verify


def mixed(x):
    return tf.linalg.band_part(tf.math.erf(x * 2) + tf.math.atan(x), 1, 0) - 1


def running_sums(x):
    return tf.scan(lambda total, row: tf.math.erf(total) + row, x)


@pytest.mark.parametrize("function", [mixed, running_sums])
def test_flex_operators_convert_and_verify(verify, function):
    content = to_tflite(function, [None, 3])
    assert b"Flex" in content
    result = gl.convert(content)
    assert_close(run(result, {"serving_default_x:0": X}), [function(tf.constant(X)).numpy()])
    assert not [op for op in operators(result) if "Sequence" in op]
    assert (reply := verify(content, result))["outcome"] == "same", reply


def test_verifying_runs_the_flex_operators(verify):
    first, second = (to_tflite(function, [3]) for function in (tf.math.erf, tf.math.atan))
    assert verify(first, gl.convert(second))["outcome"] == "differs"


def test_a_flex_operator_without_a_lowering_is_named():
    with pytest.raises(gl.Error, match="FlexMatrixInverse"):
        gl.convert(to_tflite(tf.linalg.inv, [3, 3]))


def test_a_list_that_a_loop_fills_in_part_keeps_its_rest():
    def function(x):
        steps = tf.cast(x[0, 0], tf.int32)
        first = tf.TensorArray(tf.float32, 4, element_shape=[3]).unstack(x)
        return tf.while_loop(lambda i, _: i < steps, lambda i, a: (i + 1, a.write(i, -x[i])), (0, first))[1].stack()

    result = gl.convert(to_tflite(function, [4, 3]))
    for steps in (-1, 0, 2, 4):
        x = np.where(np.eye(4, 3), np.float32(steps), X)
        assert_close(run(result, {"serving_default_x:0": x}), [function(tf.constant(x)).numpy()])
