"""A model of each built-in Keras layer ships from each kind of file. LATHE_KERAS=1 takes all, and not a sample."""

import contextlib
import io
import os
import random

import pytest
from keras_layer_cases import CASES, keras
from oracle import assert_close, operators, run
from paths import ROOT
from tensorflow_oracle import as_array, failure, tf

import graphlathe as gl
from graphlathe._verify.keras_export import export
from graphlathe._verify.runner import UnverifiedError

ALWAYS = [
    "LSTM",
    "Bidirectional masked",
    "IntegerLookup multi_hot",
    "TextVectorization",
    "RandomFlip",
    "MultiHeadAttention causal",
]
SAMPLE = CASES if os.environ.get("LATHE_KERAS") else sorted({*ALWAYS, *random.Random(0).sample(sorted(CASES), 3)})
ALL_FILES = ("saved_model", "keras", "tflite")
HASHING = ["Hashing", "HashedCrossing", "StringLookup buckets"]
REFUSED = {"Lambda": ["keras"]} | dict.fromkeys(
    [*HASHING, "TextVectorization ngrams", "TextVectorization characters"], ALL_FILES
)
"""By case, the kinds of file that it does not ship from. The manual says why."""


def to_tflite(saved_model, path):
    converter = tf.lite.TFLiteConverter.from_saved_model(str(saved_model))
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS, tf.lite.OpsSet.SELECT_TF_OPS]
    with contextlib.redirect_stdout(io.StringIO()):
        path.write_bytes(converter.convert())


def write_files(model, folder, augments):
    """What graphlathe reads for each kind of file. A kind that TensorFlow cannot write is left out."""
    files = {kind: folder / kind for kind in ALL_FILES}
    model.save(folder / "model.keras")
    with contextlib.suppress(UnverifiedError):
        export(str(folder / "model.keras"), str(files["keras"]))
    if augments:  # As the manual asks, it is exported for inference.
        files["saved_model"] = files["keras"]
    else:
        model.export(files["saved_model"], verbose=False)
    with contextlib.suppress(Exception):
        to_tflite(files["saved_model"], files["tflite"])
    return {kind: path for kind, path in files.items() if kind != "tflite" or path.exists()}


def fault_of(kind, path, feed, expected, worker):
    """Why the file does not ship; None if it does. A wrong result fails the test, whatever the manual says."""
    try:
        result = gl.convert(path)
    except gl.Error as error:
        return str(error)
    if kind != "tflite":
        inputs = [each.name for each in result.graph.inputs]
        outputs = dict(zip(result.graph.output_names, run(result, dict(zip(inputs, feed, strict=True))), strict=True))
        assert_close([outputs[f"output_{i}"] for i in range(len(outputs))], expected, 1e-4, 1e-4)
    if kind == "keras":
        return None
    result.save(output := path.with_suffix(".onnx"))
    files = {"format": "tflite" if kind == "tflite" else "tensorflow", "original": str(path), "result": str(output)}
    reply = worker.answer({"type": "compare"} | files)
    assert reply["outcome"] != "differs", reply
    return None if reply["outcome"] == "same" else str(reply)


@pytest.mark.parametrize("name", SAMPLE)
def test_layer_ships(name, tmp_path, worker, record_property):
    case = CASES[name]
    model, tensors = case.model(), [tf.constant(each) for each in case.feed]
    expected = [
        as_array(each.numpy())
        for each in tf.nest.flatten(model(tensors if tensors[1:] else tensors[0], training=False))
    ]
    files = write_files(model, tmp_path, case.augments)
    faults = {kind: fault_of(kind, path, case.feed, expected, worker) for kind, path in files.items()}
    record_property("shipped", [kind for kind, fault in faults.items() if not fault])
    assert {kind for kind, fault in faults.items() if fault} == set(REFUSED.get(name, ())) & set(files), faults
    if name.split()[0] in ("LSTM", "GRU", "SimpleRNN", "Bidirectional"):
        assert not [kind for kind, path in files.items() if "Loop" in operators(gl.convert(path))]


def test_an_export_that_still_augments_is_refused(tmp_path):
    CASES["RandomFlip"].model().export(tmp_path, verbose=False)
    assert "training=False" in str(failure(tmp_path))


def test_each_layer_has_a_case_and_the_manual_names_those_that_do_not_ship():
    classes = (each for each in vars(keras.layers).values() if isinstance(each, type) and issubclass(each, keras.Layer))
    page = (ROOT / "docs/keras.md").read_text()
    covered = {getattr(keras.layers, case.layer) for case in CASES.values()}
    missing = {each.__name__ for each in classes if each not in covered}
    assert not {name for name in missing | {CASES[each].layer for each in REFUSED} if f"`{name}`" not in page}
