"""The files that the manual's examples speak of. Each function writes one, at the path that it is given."""

import shutil

import numpy as np
import onnx
import pytest
from oracle import parse

import graphlathe as gl

IMAGE = np.random.default_rng(0).normal(size=(1, 8, 8, 3)).astype(np.float32)


def classifier(path):
    model = parse("""g (float[batch, 3, height, width] image) => (float[batch, 1000] logits) {
      c = Conv<strides = [2, 2]>(image, w) n = Neg(c) a = Abs(n) t = Tanh(a) p = GlobalAveragePool(t)
      features = Flatten(p) logits = MatMul(features, v) }""")
    rng = np.random.default_rng(0)
    for name, shape in (("w", (8, 3, 3, 3)), ("v", (8, 1000))):
        model.graph.initializer.append(onnx.numpy_helper.from_array(rng.normal(0, 0.2, shape).astype("f"), name))
    onnx.save(model, path)


def encoder(path):
    """As a Hugging Face download lays it out."""
    model = parse("""g (int64[n, s] input_ids) => (float[n, s, 32] hidden) {
      e = Gather(table, input_ids) hidden = MatMul(e, w) }""")
    rng = np.random.default_rng(0)
    for name, shape in (("table", (100, 32)), ("w", (32, 32))):
        model.graph.initializer.append(onnx.numpy_helper.from_array(rng.normal(0, 0.2, shape).astype("f"), name))
    (path / "onnx").mkdir(parents=True)
    onnx.save(model, path / "onnx" / "model.onnx")


def fixed_classifier(path):
    classifier(path)
    gl.simplify(path.read_bytes(), input_shapes={"image": [1, 3, 32, 32]}).save(path)


def preprocessing(path):
    text = """g (uint8[batch, height, width, 3] photo) => (float[batch, 3, height, width] scaled) <float most = {255}>
      { f = Cast<to = 1>(photo) t = Transpose<perm = [0, 3, 1, 2]>(f) scaled = Div(t, most) }"""
    onnx.save(parse(text, 13), path)


def exported_folder(path):
    path.mkdir()
    classifier(path / "model.onnx")
    (path / "config.json").write_text("{}")


def _traced(name, shape, output):
    tf = pytest.importorskip("tensorflow")
    kernel = np.random.default_rng(0).normal(size=(1, 1, 3, 2)).astype(np.float32)

    def network(x):
        x = tf.nn.relu(tf.nn.conv2d(x, kernel, 1, "SAME")) if len(shape) == 4 else x
        return tf.nn.softmax(x, name=output)

    return tf, tf.function(network).get_concrete_function(tf.TensorSpec(shape, name=name))


def saved_model(path):
    tf, function = _traced("image", IMAGE.shape, "scores")
    tf.saved_model.save(tf.Module(), path, {"serving_default": function, "encode": function})


def tflite(path):
    tf, function = _traced("image", IMAGE.shape, "scores")
    path.write_bytes(tf.lite.TFLiteConverter.from_concrete_functions([function], tf.Module()).convert())


def frozen_graph(path):
    path.write_bytes(_traced("Mfcc", [None, 49, 10], "labels_softmax")[1].graph.as_graph_def().SerializeToString())


def keras_file(path):
    keras = pytest.importorskip("tensorflow").keras
    keras.Sequential([keras.Input((4,)), keras.layers.Dense(2)]).save(path)


WRITERS = {
    "model.keras": keras_file,
    "model.onnx": classifier,
    "fixed.onnx": fixed_classifier,
    "preprocess.onnx": preprocessing,
    "export/": exported_folder,
    "saved_model": saved_model,
    "model.tflite": tflite,
    "frozen.pb": frozen_graph,
    "inputs.npz": lambda path: np.savez(path, image=IMAGE),
    "minilm/": encoder,
    "sentences.npz": lambda path: np.savez(path, input_ids=np.arange(80).reshape(8, 10)),
    "samples.npz": lambda path: np.savez(path, image=np.random.default_rng(0).normal(size=(8, 3, 16, 16))),
    "model.key": gl.keygen,
}


class Stock:
    """Writes each file once, when an example first needs it."""

    def __init__(self, folder):
        self.folder = folder

    def supply(self, example, folder):
        for name, write in WRITERS.items():
            if name not in example.replace(f"-o {name}", "") or (folder / name).exists():
                continue
            if not (source := self.folder / name).exists():
                write(source)
            (shutil.copytree if source.is_dir() else shutil.copy)(source, folder / name)
