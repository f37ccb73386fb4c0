"""The commands that write, what they are given, and a folder to run them in: for test_faults.py."""

import itertools
import os
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import oracle
from paths import PROTECTED
from weighted import save_external, weighted, weights_of

import graphlathe as gl

SIZE = 20
NEW, OLD = weighted(0, SIZE), weighted(1, SIZE, layers=3)
KEY = PROTECTED / "test.key"
LOCK = f"--key-file {shlex.quote(str(KEY))}"
SAVE = "import sys, graphlathe as gl; gl.load(sys.argv[1]).save(sys.argv[3])"

# The input that each takes, and its words after that and the output.
COMMANDS = {
    "simplify": ("plain", "simplify"),
    "simplify, external": ("external", "simplify"),
    "convert": ("tensorflow", "convert"),
    "ship, external": ("external", "ship"),
    "ship, sealed": ("plain", f"ship {LOCK}"),
    "report": ("plain", "simplify --report report.html"),
    "extract": ("external", "extract --inputs v0 --outputs v2"),
    "obfuscate": ("external", f"obfuscate {LOCK}"),
    "seal": ("external", f"seal {LOCK}"),
    "unlock": ("sealed", f"unlock {LOCK}"),
    "unlock, external": ("archive", f"unlock {LOCK}"),
    "model.save": ("external", "python"),
}


def graph_def(model):
    text = 'node { name: "v0" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } } '
    text += f'attr {{ key: "shape" value {{ shape {{ dim {{ size: 1 }} dim {{ size: {SIZE} }} }} }} }} }}\n'
    for i, tensor in enumerate(model.graph.initializer):
        content = "".join(f"\\{byte:03o}" for byte in tensor.raw_data)
        shape = f"tensor_shape {{ dim {{ size: {SIZE} }} dim {{ size: {SIZE} }} }}"
        text += f'node {{ name: "w{i}" op: "Const" '
        text += 'attr { key: "dtype" value { type: DT_FLOAT } } attr { key: "value" '
        text += f'value {{ tensor {{ dtype: DT_FLOAT {shape} tensor_content: "{content}" }} }} }} }}\n'
        text += f'node {{ name: "v{i + 1}" op: "MatMul" input: "v{i}" input: "w{i}" '
        text += 'attr { key: "T" value { type: DT_FLOAT } } }\n'
    return text


def write_input(kind, path):
    if kind == "tensorflow":
        path.write_text(graph_def(NEW))
    elif kind in ("plain", "sealed"):
        path.write_bytes(NEW.SerializeToString())
    else:
        save_external(NEW, path)
    if kind in ("sealed", "archive"):
        gl.seal(path, path, key=KEY)
        Path(f"{path}.data").unlink(missing_ok=True)


def holds(path):
    """Which model is there, whole and with its own data."""
    content = path.read_bytes()
    if content.startswith(b"node"):
        return "new" if content.decode() == graph_def(NEW) else None
    is_locked = content.startswith(b"age-") or b"graphlathe.obfuscation" in content
    found = weights_of(oracle.to_proto(gl.unlock(path, key=KEY)) if is_locked else path)
    return "new" if found == weights_of(NEW) else "old" if found == weights_of(OLD) else None


def files_in(folder):
    return {path.name: path.is_file() and path.read_bytes() for path in folder.iterdir()}


class Bench:
    """Runs commands in a folder that has their input, `in`, and an older model with external data, `out`."""

    def __init__(self, cli, root):
        self.cli, self.folder, self.temporary = cli, root / "work", root / "temporary"
        self.temporary.mkdir()
        # The steps around verifying are under test here, and the real verifier takes a second at each.
        self.verifier = root / "verifier"
        reply = """printf '{"type":"reply","reply":{"outcome":"same"}}\\0' >&3"""
        self.verifier.write_text(f"#!/bin/sh\nhead -c 1 <&3\n{reply}\n")
        self.verifier.chmod(0o755)

    def reset(self, name):
        shutil.rmtree(self.folder, ignore_errors=True)
        self.folder.mkdir()
        write_input(COMMANDS[name][0], self.folder / "in")
        save_external(OLD, self.folder / "out")
        return files_in(self.folder)

    def words(self, name, source="in", output="out"):
        command, *flags = shlex.split(COMMANDS[name][1])
        program = [sys.executable, "-Sc", SAVE] if command == "python" else [self.cli.path, command, "--quiet"]
        return [*program, source, "-o", output, *flags]

    def start(self, words, shim=None, variables=None, **options):
        environment = os.environ | {"TMPDIR": str(self.temporary), "GRAPHLATHE_PYTHON": str(self.verifier)}
        environment |= {"PYTHONPATH": os.pathsep.join(sys.path)} | ({"LD_PRELOAD": str(shim)} if shim else {})
        environment |= {name: str(value) for name, value in (variables or {}).items() if value}
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
        return subprocess.Popen(words, cwd=self.folder, env=environment, **options)

    def run(self, words, shim=None, variables=None, feed=None, **options):
        if feed is not None:
            options["stdin"] = subprocess.PIPE
        with self.start(words, shim, variables, **options) as process:
            self.printed, said = process.communicate(feed, timeout=120)
        self.said = said.decode(errors="replace")
        return process.returncode

    def leftovers(self):
        return [*self.folder.glob(".graphlathe*"), *self.temporary.iterdir()]

    def stopped_at_each_step(self, name, shim, output="out"):
        for step in itertools.count(1):
            self.reset(name)
            with self.start(self.words(name, output=output), shim, {"FAULT": "stop", "FAULT_AT": step}) as process:
                event = os.waitid(os.P_PID, process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
                if event.si_code != os.CLD_STOPPED:
                    assert step > 3 and process.wait() == 0
                    return
                try:
                    yield process
                finally:
                    process.kill()


def resume(process):
    process.send_signal(signal.SIGCONT)
    return process.communicate(timeout=120)[1].decode()
