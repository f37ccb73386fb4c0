"""The command as a user meets it: flags, exit status, output, and what is left on the disk."""

import os
import pty
import re
import signal
import subprocess
import sys

import numpy as np
import onnx
import pytest
from oracle import assert_same_results, operators, parse

import graphlathe as gl

MODEL = """
g (float[n, 4] x) => (float[n, 3] y) <float[4, 3] w = {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12}> {
  unused = Sin(x)
  a = Relu(x)
  b = Relu(x)
  c = Max(a, b, x)
  y = MatMul(c, w)
}"""


@pytest.fixture
def model(tmp_path):
    onnx.save(parse(MODEL), tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.onnx"


def test_simplify_prints_a_table_and_writes_the_model(cli, model, out):
    done = cli("simplify", model, "-o", out)
    assert_same_results(model, out)
    assert re.search(r"^Sin +1 +0$", done.stdout, re.M)
    assert re.search(rf"^nodes +5 +{operators(out).total()} +-\d+%$", done.stdout, re.M)
    assert done.stderr == ""


def test_json_describes_the_files(cli, model, out):
    summary = cli.json("simplify", model, "-o", out)
    for side, path in (("before", model), ("after", out)):
        assert summary[side]["operators"] == operators(path)
        assert summary[side]["file_bytes"] == path.stat().st_size
    assert summary["ok"] and summary["rewrites"] and summary["verification"] is None


def test_nodes_are_counted_as_they_are_written(cli, model, out):
    text = """g (bool c, float[2] x) => (float[2] y, float[2] z, float[2] same) {
      k = Constant<value = float[2] {1, 2}>()
      y = If<then_branch = t () => (float[2] r) { r = Identity(x) },
             else_branch = e () => (float[2] r) { r = Add(x, k) }>(c)
      z = Identity(y)
      same = Identity(x)
    }"""
    onnx.save(parse(text), model)
    summary = cli.json("simplify", model, "-o", out)
    assert summary["before"]["nodes"] == 5
    assert summary["after"]["operators"] == operators(out)


def test_quiet_prints_nothing(cli, model, out):
    assert cli("simplify", model, "-o", out, "--quiet").stdout == ""
    assert out.exists()


@pytest.mark.parametrize(
    "shape", ["x:5,4", "5,4", "x:5,-1", "x: 5, 4\r", "x:5x4", "x[5,4]", "x:[5, 4]", "x:(5, 4)", "[5,4]"]
)
def test_input_shape(cli, model, out, shape):
    cli("simplify", "--input-shape", shape, model, "-o", out)
    assert [dim.dim_value for dim in onnx.load(out).graph.output[0].type.tensor_type.shape.dim] == [5, 3]


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["--math", "quick"], "one of exact, safe, fast"),
        (["--opset", "new"], "whole number"),
        (["--threads", "-1"], "whole number"),
        (["--input-shape", "x:1,,4"], "name:1,3,224,224"),
        (["--input-shape", "x:1,4,"], "name:1,3,224,224"),
        (["--input-shape", "x:[1,4"], "name:1,3,224,224"),
        (["--input-shape", "x:1 4"], "name:1,3,224,224"),
        (["--input-shape", "z:1,4"], '"z"'),
        (["--verfy"], 'did you mean "--verify"'),
        (["other.onnx"], 'stray argument "other.onnx"'),
        (["--rtol", "0.1"], "only where the result is verified"),
        (["--verify", "--rtol", "nan"], "a number"),
        (["--external-data", "--no-external-data"], "exclude each other"),
    ],
)
def test_a_wrong_command_line_is_exit_2(cli, model, out, arguments, said):
    assert said in cli("simplify", model, "-o", out, *arguments, status=2).stderr
    assert not out.exists()


def test_a_missing_or_misspelt_command(cli, model):
    assert "a command is required" in cli(status=2).stderr
    assert 'did you mean "simplify"' in cli("simplfy", model, status=2).stderr
    assert "--output is required" in cli("simplify", model, status=2).stderr
    assert cli.json("simplify", model, status=2)["diagnostics"][0]["code"] == "usage"


def test_a_faulty_model_is_exit_1_and_leaves_the_output(cli, model, out):
    onnx.save(parse("g (float[2] x) => (float[2] y) { y = Add(x, ghost) }"), model)
    out.write_bytes(b"old")
    answer = cli.json("simplify", model, "-o", out, status=1)
    assert not answer["ok"]
    assert answer["diagnostics"][0]["code"] == "undefined-value"
    assert out.read_bytes() == b"old"


def test_version(cli):
    assert cli("--version").stdout == f"graphlathe {gl.__version__}\n"


def test_info(cli, model):
    found = cli.json("info", model)["model"]
    assert found["inputs"] == [{"name": "x", "type": "float32[n,4]"}]
    assert found["outputs"] == [{"name": "y", "type": "float32[n,3]"}]
    assert (found["parameters"], found["weight_bytes"], found["opsets"]) == (12, 48, {"ai.onnx": 18})
    assert found["flops"] == 2 * 4 * 3 + 4 * 4


def test_flops_of_a_grouped_convolution():
    model = parse(
        "g (float[1, 8, 10, 10] x, float[6, 4, 3, 3] w) => (float[1, 6, 8, 8] y) { y = Conv<group = 2>(x, w) }"
    )
    assert gl.info(model).flops == 2 * (6 * 8 * 8) * (4 * 3 * 3)


def test_info_of_two_models(cli, model, out):
    cli("simplify", model, "-o", out)
    assert re.search(r"^Sin +1 +0$", cli("info", model, out).stdout, re.M)


def test_names_from_a_model_stay_text(cli, model):
    proto = parse("g (float[2] x) => (float[2] y) { y = Relu(x) }")
    proto.graph.input[0].name = proto.graph.node[0].input[0] = name = "\x1b[2J\nx"
    onnx.save(proto, model)
    assert "\x1b" not in cli("info", model).stdout
    assert cli.json("info", model)["model"]["inputs"][0]["name"] == name


@pytest.mark.parametrize(
    ("environment", "coloured"), [({}, True), ({"NO_COLOR": "1"}, False), ({"TERM": "dumb"}, False)]
)
def test_colour_only_on_a_terminal(cli, environment, coloured):
    assert "\x1b" not in cli("info", "absent.onnx", status=1).stderr
    screen, terminal = pty.openpty()
    cli("info", "absent.onnx", status=1, capture_output=False, stderr=terminal, env={"TERM": "xterm"} | environment)
    assert (b"\x1b[1;31merror[" in os.read(screen, 4096)) == coloured


def test_ctrl_c_during_verification_leaves_no_file(cli, tmp_path):
    """The progress line says when verifying has begun; with this loop it would never end."""
    text = """g (float[64, 64] x) => (float[64, 64] y) <int64 n = {4000000000000}, bool go = {1}> {
      y = Loop<body = b (int64 i, bool c, float[64, 64] v) => (bool d, float[64, 64] r) {
        d = Identity(c) r = MatMul(v, w) }>(n, go, x)
    }"""
    proto = parse(text)
    proto.graph.initializer.append(onnx.numpy_helper.from_array(np.eye(64, dtype=np.float32)[::-1], "w"))
    onnx.save(proto, tmp_path / "model.onnx")
    screen, terminal = pty.openpty()
    command = [cli.path, "ship", "model.onnx", "-o", "out.onnx", "--external-data", "--timeout", "60"]
    with subprocess.Popen(command, cwd=tmp_path, stderr=terminal, env=os.environ | {"TERM": "xterm"}) as child:
        os.close(terminal)
        while b"verifying" not in os.read(screen, 4096):
            assert child.poll() is None
        child.send_signal(signal.SIGINT)
        assert child.wait(30) == -signal.SIGINT
    assert os.listdir(tmp_path) == ["model.onnx"]


def test_ship_verifies_unless_told_not_to(cli, model, out):
    without_python = os.environ | {"GRAPHLATHE_PYTHON": str(out.with_name("absent"))}
    assert "needs Python with" in cli("ship", model, "-o", out, status=3, env=without_python).stderr
    assert not out.exists()
    assert "verified" not in cli("ship", model, "-o", out, "--no-verify", env=without_python).stdout
    assert "verified: the same results" in cli("ship", out, "-o", out).stdout
    assert_same_results(model, out)


def test_a_missing_runtime_is_named(cli, model, out, tmp_path):
    (tmp_path / "shadow").mkdir()
    (tmp_path / "shadow" / "onnxruntime.py").write_text("raise ImportError('No module named onnxruntime')")
    search = os.pathsep.join([str(tmp_path / "shadow"), *sys.path])
    done = cli("ship", model, "-o", out, status=3, env=os.environ | {"PYTHONPATH": search})
    assert 'pip install "graphlathe[onnx]"' in done.stderr


def test_verifying_imports_nothing_from_the_current_folder(cli, model, out, tmp_path):
    (tmp_path / "onnx.py").write_text("raise SystemExit(7)")
    assert cli.json("ship", model, "-o", out, cwd=tmp_path)["verification"]["ok"]
