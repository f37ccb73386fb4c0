"""The package's functions: what they take, give and raise."""

import pickle
import subprocess
import sys

import onnx
import pytest
from oracle import assert_same_results, operators, parse

import graphlathe as gl

MODEL = parse("g (float[n] x) => (float[n] y) { unused = Sin(x) y = Relu(x) }")


@pytest.fixture(params=["path", "text", "bytes", "proto", "model"])
def source(request, tmp_path):
    onnx.save(MODEL, path := tmp_path / "model.onnx")
    return {"path": path, "text": str(path), "bytes": path.read_bytes(), "proto": MODEL, "model": gl.load(path)}[
        request.param
    ]


def test_simplify_takes_any_source_and_leaves_it(source):
    result = gl.simplify(source)
    assert operators(result) == result.summary.after.operators == {"Relu": 1}
    assert gl.info(source).operators == {"Relu": 1, "Sin": 1}


def test_info_gives_the_figures_of_the_file_and_leaves_the_model():
    model = gl.load(parse("g (float[n,4] x) => (float[?,?] y) { y = Relu(x) }"))
    before = gl.simplify(model).summary.before.outputs
    assert gl.info(model).outputs == [{"name": "y", "type": "float32[n,4]"}]
    assert gl.simplify(model).summary.before.outputs == before
    assert gl.info(gl.simplify(model, distinct_dims=True)).outputs == gl.info(model).outputs


def test_ship_from_memory(tmp_path):
    summary = gl.ship(gl.load(MODEL), tmp_path / "out.onnx")
    assert summary.verification.ok and "verified" in str(summary)
    assert_same_results(MODEL, tmp_path / "out.onnx")
    assert gl.ship(MODEL, tmp_path / "out.onnx", verify=False).verification is None


def test_errors_carry_diagnostics_also_between_processes():
    with pytest.raises(gl.Error) as caught:
        gl.load(parse("g (float[2] x) => (float[2] y) { y = Add(x, ghost) }"))
    error = pickle.loads(pickle.dumps(caught.value))
    assert error.code == "undefined-value"
    assert str(error) == str(error.diagnostics[0])


def test_wrong_arguments_are_refused():
    with pytest.raises(gl.UsageError, match="exact, safe, fast"):
        gl.simplify(MODEL, math="quick")
    with pytest.raises(ValueError, match="z"):
        gl.simplify(MODEL, input_shapes={"z": [1]})
    with pytest.raises(gl.UsageError, match="do not apply to an ONNX model"):
        gl.convert(MODEL, inputs_as_nchw="x")
    with pytest.raises(TypeError, match="maths"):
        gl.simplify(MODEL, maths="fast")
    with pytest.raises(TypeError, match="not int"):
        gl.load(3)


def test_importing_loads_no_runtime():
    code = "import sys, graphlathe; print(*{'onnx', 'onnxruntime', 'tensorflow'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""


def test_the_variables_of_a_saved_model_are_parameters(tmp_path):
    tf = pytest.importorskip("tensorflow")
    holder = tf.Module()
    holder.w = tf.Variable(tf.ones([7, 5]))
    holder.f = tf.function(lambda x: x @ holder.w, input_signature=[tf.TensorSpec([1, 7])])
    tf.saved_model.save(holder, tmp_path, holder.f)
    assert gl.info(tmp_path).parameters == 7 * 5
