"""Fixtures that all tests share. Plain functions are in `oracle.py`."""

import importlib.util
import json
import os
import shutil
import signal
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
# A shell's background job ignores Ctrl-C, and so would the commands that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)
pytest.register_assert_rewrite("oracle")
pytest_plugins = ["editing", "verifying"]  # For their fixtures.


class Command:
    """The `graphlathe` command."""

    def __init__(self):
        # It is the one that was built with the package: in a build folder, or else installed.
        build = Path(importlib.util.find_spec("graphlathe").origin).parents[2]
        search = os.pathsep.join([str(build), sysconfig.get_path("scripts"), os.environ["PATH"]])
        self.path = shutil.which("graphlathe", path=search)
        assert self.path, "the graphlathe command is not installed: run `make test`"

    def __call__(self, *arguments, status=0, **options):
        """Runs it, and asserts its exit status unless `status` is None. `options` go to `subprocess.run`."""
        options = {"capture_output": True, "text": True, "timeout": 300} | options
        done = subprocess.run([self.path, *map(str, arguments)], check=False, **options)
        assert status in (None, done.returncode), f"exit {done.returncode}\n{done.stdout}\n{done.stderr}"
        return done

    def json(self, *arguments, **options):
        """Runs it with `--json`, and returns what it printed."""
        return json.loads(self(*arguments, "--json", **options).stdout)


@pytest.fixture(autouse=True)
def same_operands_in_any_order():
    if operands := sys.modules.get("tflite_operands"):  # It needs LiteRT, so it is not imported here.
        operands.restart()


@pytest.fixture(scope="session")
def cli():
    return Command()


@pytest.fixture(scope="session")
def public():
    """The folder of models that other people made, with `onnx/`, `tf/` and `tflite/` in it."""
    folder = Path(os.environ.get("LATHE_SHARED", Path(__file__).resolve().parents[2] / "shared")) / "public"
    if not folder.is_dir():
        pytest.skip(f"no public models in {folder}: set LATHE_SHARED")
    return folder
