"""SavedModels, as each generation of TensorFlow writes them, and their variables."""

import shutil

import numpy as np
import pytest
from tensorflow_oracle import assert_gives, failure, names, normal, tf, v1

import graphlathe as gl


class Module(tf.Module):
    """Its variables have one name, so only the checkpoint's object paths tell them apart."""

    def __init__(self):
        self.table, self.weights, self.bias = (
            tf.Variable(normal(*shape), name="v") for shape in ((60, 3), (3, 3), (3,))
        )
        self.calls = tf.Variable(0.0, name="v")

    @tf.function(input_signature=[tf.TensorSpec([None], tf.int32, "ids")])
    def embed(self, ids):
        rows = tf.gather(self.table, ids) + self.table.gather_nd([[0]])
        rows = tf.while_loop(lambda i, _: i < 2, lambda i, h: (i + 1, h @ self.weights + self.bias), (0, rows))[1]
        return {"rows": rows, "shape": tf.raw_ops.VariableShape(input=self.table.handle)}

    @tf.function(input_signature=[tf.TensorSpec([], tf.float32, "x")])
    def count(self, x):
        return {"y": x + self.calls}


IDS = np.int32([59, 0, 7])


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    module, folder = Module(), tmp_path_factory.mktemp("saved")
    tf.saved_model.save(module, folder, {"serving_default": module.embed, "count": module.count})
    return folder, [value.numpy() for value in module.embed(IDS).values()]


def test_saved_model(saved):
    folder, expected = saved
    for path in (folder, folder / "saved_model.pb"):
        model = gl.convert(path)
        assert names(model) == (["ids"], ["rows", "shape"])
        assert_gives(model, [{"ids": IDS}], [expected])
    assert names(gl.convert(folder, outputs=["rows"])) == (["ids"], ["rows"])
    assert '"count"' in str(failure(folder, signature="other"))
    assert '"serve"' in str(failure(folder, tags=["train"]))


def test_variables_in_several_shards(tmp_path):
    module = Module()
    policy = tf.train.experimental.MaxShardSizePolicy(max_shard_size=200)
    tf.saved_model.save(
        module, tmp_path, module.embed, tf.saved_model.SaveOptions(experimental_sharding_callback=policy)
    )
    assert len(list(tmp_path.glob("variables/*.data-*"))) > 2
    assert_gives(gl.convert(tmp_path), [{"ids": IDS}], [[value.numpy() for value in module.embed(IDS).values()]])


@pytest.mark.parametrize("as_text", [False, True])
@pytest.mark.parametrize("resources", [False, True])
def test_tf1_saved_model_with_a_partitioned_variable(tmp_path, resources, as_text):
    x = normal(2, 200)
    with tf.Graph().as_default(), v1.Session() as runner:
        parts = v1.fixed_size_partitioner(3)
        weights = v1.get_variable("w", [200, 2], partitioner=parts, use_resource=resources)
        fed = v1.placeholder(tf.float32, [None, 200])
        y = fed @ weights
        runner.run(v1.global_variables_initializer())
        builder = v1.saved_model.Builder(str(tmp_path / "m"))
        signature = v1.saved_model.predict_signature_def({"x": fed}, {"y": y})
        builder.add_meta_graph_and_variables(runner, ["gpu", "serve"], {"predict": signature})
        builder.save(as_text)
        path = tmp_path / "m" / ("saved_model.pbtxt" if as_text else "")
        assert_gives(gl.convert(path, tags=["serve", "gpu"]), [{"x": x}], [[runner.run(y, {fed: x})]])


@pytest.mark.parametrize("pattern", ["*.index", "*.data-*"])
@pytest.mark.parametrize("damage", ["flip", "cut", "remove"])
def test_damaged_variables(saved, tmp_path, pattern, damage):
    folder = shutil.copytree(saved[0], tmp_path / "m")
    (path,) = (folder / "variables").glob(pattern)
    data = bytearray(path.read_bytes())
    data[40] ^= 1
    path.unlink() if damage == "remove" else path.write_bytes(data if damage == "flip" else data[:40])
    error = failure(folder)
    assert path.name in str(error)
    assert damage == "remove" or error.code == "damaged-variables"


def test_verify_runs_the_original_on_tensorflow(saved, cli, tmp_path):
    other = Module()
    tf.saved_model.save(other, tmp_path / "other", other.embed)
    cli("convert", saved[0], "-o", tmp_path / "m.onnx", "--verify")
    cli("verify", tmp_path / "other", tmp_path / "m.onnx", status=1)


def test_keras_export(tmp_path):
    layers, x = tf.keras.layers, normal(2, 6, 3)
    shared = layers.Dense(3)
    model = tf.keras.Sequential(
        [
            tf.keras.Input((6, 3), name="x"),
            shared,
            layers.BatchNormalization(),
            layers.Dropout(0.5),
            shared,
            layers.GRU(2),
        ]
    )
    model.set_weights([np.abs(normal(*weight.shape)) for weight in model.get_weights()])
    model.export(tmp_path, verbose=False)
    assert_gives(gl.convert(tmp_path), [{"x": x}], [[model(x).numpy()]])


def test_variables_that_were_loaded_and_saved_again(saved, tmp_path):
    """As when a model from a hub is wrapped."""
    outer = tf.Module()
    outer.inner, outer.scales = tf.saved_model.load(saved[0]), {"first": [tf.Variable(2.0)], "second": tf.Variable(3.0)}
    call = tf.function(lambda ids: outer.inner.embed(ids)["rows"] * outer.scales["first"][0] - outer.scales["second"])
    tf.saved_model.save(outer, tmp_path, call.get_concrete_function(tf.TensorSpec([None], tf.int32)))
    assert_gives(gl.convert(tmp_path), [{"ids": IDS}], [[call(IDS).numpy()]])


def test_an_asset_is_refused(tmp_path):
    (tmp_path / "number.txt").write_text("3")
    module = tf.Module()
    module.asset = tf.saved_model.Asset(str(tmp_path / "number.txt"))
    add = tf.function(lambda x: x + tf.strings.to_number(tf.io.read_file(module.asset)))
    tf.saved_model.save(module, tmp_path / "m", add.get_concrete_function(tf.TensorSpec([])))
    assert "an asset that is no vocabulary" in str(failure(tmp_path / "m"))


def test_a_saver_that_restores_moving_averages(tmp_path):
    """An Estimator's export may load a variable from a key that is not its name."""
    with tf.Graph().as_default(), v1.Session() as runner:
        weight, other = v1.Variable(2.0, name="w"), v1.Variable(5.0, name="w/average")
        x = v1.placeholder(tf.float32, [])
        signature = v1.saved_model.predict_signature_def({"x": x}, {"y": x * weight - other})
        runner.run(v1.global_variables_initializer())
        saver = v1.train.Saver({"w/average": weight, "w": other}, sharded=True)
        builder = v1.saved_model.Builder(str(tmp_path / "m"))
        builder.add_meta_graph_and_variables(runner, ["serve"], {"serving_default": signature}, saver=saver)
        builder.save()
    assert_gives(gl.convert(tmp_path / "m"), [{"x": np.array(10, "float32")}], [[np.array(15, "float32")]])
