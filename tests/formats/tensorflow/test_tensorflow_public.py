"""Models that others have published, against TensorFlow."""

import numpy as np
import pytest
from oracle import run
from tensorflow_oracle import assert_gives, names, normal, tf

import graphlathe as gl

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
        # Each stage crops where the last says, so on sheer noise one rounding moves a box by thousandths of a pixel.
        "input:0": tf.image.resize(np.random.default_rng(1).integers(0, 256, (12, 12, 3)), [96, 96], "bicubic").numpy(),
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


def open_original(path, model):
    from graphlathe._verify.runner import Port, Selection
    from graphlathe._verify.tensorflow_runner import open_runner

    inputs, outputs = ([Port(each, np.dtype("float32")) for each in side] for side in names(model))
    return open_runner(str(path), Selection(result_inputs=inputs, result_outputs=outputs))


@pytest.mark.parametrize("name", PUBLIC)
def test_a_model_can_be_looked_at(public, cli, name):
    cli("check", public / "tf" / name)
    assert "output" in cli("info", public / "tf" / name).stdout


@pytest.mark.parametrize("name", sorted(PUBLIC.keys() - {"mtcnn.pb"}))
def test_a_model_converts(public, name):
    path, feed = public / "tf" / name, PUBLIC[name]
    shaped = gl.convert(path, inputs=[f"{key}{list(value.shape)}" for key, value in feed.items()])
    expected = list(open_original(path, shaped).run(feed).values())
    assert all(each.size > 0 for each in expected)
    assert_gives(shaped, [feed], [expected], 1e-4)
    assert_gives(gl.convert(path, inputs=list(feed.keys() & {"Mfcc:0"})), [feed], [expected], 1e-4)


@pytest.mark.parametrize("name", ["kws_ds_cnn_s.pb", "kws_gru_s.pb"])
def test_a_keyword_spotter_converts_from_its_samples(public, name):
    feed = {"decoded_sample_data:0": normal(16000, 1) / 9, "decoded_sample_data:1": np.array(16000, "int32")}
    model = gl.convert(public / "tf" / name, inputs=list(feed))
    assert_gives(model, [feed], [list(open_original(public / "tf" / name, model).run(feed).values())], 1e-4)


def test_a_face_detector_converts(public):
    path, feed = public / "tf" / "mtcnn.pb", PUBLIC["mtcnn.pb"]
    model = gl.convert(path)
    expected = list(open_original(path, model).run(feed).values())
    # Boxes whose scores differ by a rounding may swap.
    boxes = run(model, feed)[2]
    order = np.abs(boxes[:, None] - expected[2]).sum(-1).argmin(1)
    assert len(order) > 9
    assert sorted(order) == list(range(len(expected[2])))
    assert_gives(model, [feed], [[each[order] for each in expected]], 1e-4)
