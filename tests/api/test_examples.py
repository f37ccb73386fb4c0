"""The examples run, and make the model that they say."""

import ast
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from oracle import assert_close, operators, run
from paths import ROOT

import graphlathe as gl


def call(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def assert_is_the_edited_network(path):
    onnx.checker.check_model(path, full_check=True)
    assert operators(path) == {"Mul": 1, "Gemm": 1, "LeakyRelu": 1}
    x = np.array([[2, -4], [6, 2]], np.float32)
    dense = x / 2 @ np.array([[1, 2, 3], [4, 5, 6]], np.float32) + np.array([-1, 0, 1], np.float32)
    assert_close(run(path, {"x": x}), [np.where(dense > 0, dense, dense / 2)])


def test_python(tmp_path):
    assert "refused: cycle" in call(sys.executable, ROOT / "examples/edit_graph.py", tmp_path / "out.onnx")
    assert_is_the_edited_network(tmp_path / "out.onnx")


def test_cpp_against_the_installed_package(tmp_path):
    if "LATHE_BUILD" not in os.environ:
        pytest.skip("LATHE_BUILD names no build folder to install from: run `make test`")
    prefix, source, build = tmp_path / "prefix", tmp_path / "source", tmp_path / "build"
    shutil.copytree(ROOT / "examples/cpp", source)
    call("cmake", "--install", os.environ["LATHE_BUILD"], "--prefix", prefix)
    call("cmake", "-S", source, "-B", build, f"-DCMAKE_PREFIX_PATH={prefix}")
    call("cmake", "--build", build)
    assert "refused: cycle" in call(build / "edit_graph", tmp_path / "out.onnx")
    assert_is_the_edited_network(tmp_path / "out.onnx")


@pytest.mark.parametrize("name", ["Model", "Graph", "Node", "Value"])
def test_the_stub_has_the_members_that_the_module_has(name):
    stub = ast.parse(Path(gl.__file__).with_name("_native.pyi").read_text())
    [body] = [each.body for each in stub.body if isinstance(each, ast.ClassDef) and each.name == name]
    declared = {each.name if isinstance(each, ast.FunctionDef) else each.target.id for each in body}
    assert {each for each in declared if each[0] != "_"} == {each for each in dir(getattr(gl, name)) if each[0] != "_"}
