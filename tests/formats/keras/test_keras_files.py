"""`.keras` and `.h5` files, which Keras exports for us in its safe mode."""

import json
import os

import h5py
import numpy as np
import pytest
from tensorflow_oracle import assert_gives, failure, names, normal, tf

import graphlathe as gl

keras, layers = tf.keras, tf.keras.layers


@pytest.fixture
def export(tmp_path, worker):
    """Gives the worker's reply, without a process of its own."""
    return lambda path: worker.answer({"type": "export", "model": str(path), "folder": str(tmp_path / "export")})


def test_ship_takes_a_keras_file_whatever_its_name(cli, tmp_path):
    model, x = keras.Sequential([keras.Input((4,), name="x"), layers.Dense(3, "relu")]), normal(2, 4)
    model.save(tmp_path / "m.keras")
    source, scratch = (tmp_path / "m.keras").rename(tmp_path / "download"), tmp_path / "scratch"
    scratch.mkdir()
    summary = cli.json("ship", source, "-o", tmp_path / "m.onnx", env=os.environ | {"TMPDIR": str(scratch)})
    assert summary["before"]["file_bytes"] == source.stat().st_size
    assert "TensorFlow" in summary["verification"]["runtime"]
    assert_gives(tmp_path / "m.onnx", [{"x": x}], [[model(x).numpy()]])
    assert not [path for path in scratch.rglob("*") if path.suffix in (".keras", ".pb", ".h5")]


def test_convert_takes_an_h5_file_with_state(tmp_path):
    inputs = {"steps": keras.Input((3, 2), 1, name="steps"), "gain": keras.Input((4,), 1, name="gain")}
    model = keras.Model(
        list(inputs.values()), layers.Multiply()([layers.GRU(4, stateful=True)(inputs["steps"]), inputs["gain"]])
    )
    model.save(tmp_path / "m.h5")
    result = gl.convert(tmp_path / "m.h5")
    *fed, state = names(result)[0]
    assert fed == ["gain", "steps"]
    feed = {"steps": normal(1, 3, 2), "gain": normal(1, 4), state: np.zeros((1, 4), "float32")}
    expected = model([feed["steps"], feed["gain"]]).numpy()
    assert_gives(result, [feed], [[expected, expected / feed["gain"]]])


@pytest.mark.parametrize("suffix", [".keras", ".h5"])
def test_code_in_a_file_is_not_run(tmp_path, export, suffix):
    keras.Sequential([keras.Input((2,)), layers.Lambda(lambda x: x * 2)]).save(path := tmp_path / f"m{suffix}")
    reply = export(path)
    assert "safe mode" in reply["message"] and "Lambda" in reply["notes"][0], reply
    assert not (tmp_path / "export").exists()


def test_a_file_of_keras_2_keeps_its_meaning(tmp_path, export):
    """Its hard sigmoid has a slope of a fifth, and its layers have settings that Keras 3 refuses."""
    inner = [layers.DepthwiseConv1D(2), layers.GRU(3)]
    keras.Sequential([keras.Input((4, 2), name="x"), *inner, layers.Activation("hard_sigmoid")]).save(tmp_path / "m.h5")
    with h5py.File(tmp_path / "m.h5", "r+") as file:
        config = json.loads(file.attrs["model_config"])
        config["config"]["layers"][1]["config"] |= {"groups": 1, "kernel_regularizer": None}
        config["config"]["layers"][2]["config"] |= {"time_major": False}
        file.attrs.update(model_config=json.dumps(config), keras_version="2.15.0")
    assert export(tmp_path / "m.h5") == {"outcome": "same"}
    x = normal(5, 4, 2)
    assert_gives(gl.convert(tmp_path / "export"), [{"x": x}], [[inner[1](inner[0](x)).numpy() / 5 + 0.5]])


def test_a_gru_from_before_reset_after_resets_before(tmp_path, export):
    model = keras.Sequential([keras.Input((4, 2), name="x"), layers.GRU(3, use_bias=False, reset_after=False)])
    model.save(tmp_path / "m.h5")
    with h5py.File(tmp_path / "m.h5", "r+") as file:
        config = json.loads(file.attrs["model_config"])
        del config["config"]["layers"][1]["config"]["reset_after"]
        file.attrs.update(model_config=json.dumps(config), keras_version="2.0.8")
    assert export(tmp_path / "m.h5") == {"outcome": "same"}
    x = normal(5, 4, 2)
    assert_gives(gl.convert(tmp_path / "export"), [{"x": x}], [[model(x).numpy()]])


def test_the_flipped_kernels_of_theano_are_refused(tmp_path, export):
    keras.Sequential([keras.Input((4, 2)), layers.Conv1D(1, 2)]).save(tmp_path / "m.h5")
    with h5py.File(tmp_path / "m.h5", "r+") as file:
        file.attrs.update(backend="theano", keras_version="2.2.4")
    assert "Theano" in export(tmp_path / "m.h5")["notes"][0]


def test_inputs_may_have_names_that_tensorflow_refuses(tmp_path, export):
    a, b, c = (keras.Input((2,), name=name) for name in ("Age", "age", "Fare (net)"))
    keras.Model([a, b, c], a - b * c).save(tmp_path / "m.keras")
    assert export(tmp_path / "m.keras") == {"outcome": "same"}
    x, y, z = normal(3, 1, 2)
    assert_gives(gl.convert(tmp_path / "export"), [{"Age": x, "age_": y, "Fare__net_": z}], [[x - y * z]])


def test_weights_alone_are_no_model(tmp_path, export):
    keras.Sequential([keras.Input((2,)), layers.Dense(1)]).save_weights(path := tmp_path / "m.weights.h5")
    assert "No model config" in export(path)["notes"][0]


def test_without_keras_the_error_says_what_to_install(cli, tmp_path):
    (tmp_path / "m.h5").write_bytes(b"\x89HDF\r\n\x1a\n")
    (tmp_path / "keras.py").write_text("raise ImportError('no Keras here')")
    path = os.pathsep.join([str(tmp_path), os.environ.get("PYTHONPATH", "")])
    done = cli("convert", tmp_path / "m.h5", "-o", tmp_path / "m.onnx", status=1, env=os.environ | {"PYTHONPATH": path})
    assert "keras-export" in done.stderr and "graphlathe[tensorflow]" in done.stderr
    assert "give its path" in str(failure((tmp_path / "m.h5").read_bytes()))
