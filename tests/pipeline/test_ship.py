"""Shipping a protected model."""

import os

import numpy as np
import onnx
import pytest
from oracle import assert_close, assert_same_results, parse, random_feed, run

import graphlathe as gl

PREDICATE = "(x*x+x)%2==0"


@pytest.fixture
def folder(tmp_path):
    layers = " ".join(f"p{i} = MatMul(h{i}, w{i}) h{i + 1} = Tanh(p{i})" for i in range(4))
    model, rng = parse(f"g (float[n, 16] h0) => (float[n, 16] h4) {{ {layers} }}"), np.random.default_rng(0)
    for i in range(4):
        model.graph.initializer.append(onnx.numpy_helper.from_array(rng.normal(0, 0.3, (16, 16)).astype("f"), f"w{i}"))
    onnx.save(model, tmp_path / "model.onnx")
    gl.keygen(tmp_path / "key")
    return tmp_path


def test_a_key_seals_and_the_gates_are_verified(cli, folder):
    scratch = folder / "scratch"
    scratch.mkdir()
    flags = "--key-file", "key", "--obfuscate", "medium", "--predicate", PREDICATE
    summary = cli.json("ship", "model.onnx", "-o", "out", *flags, cwd=folder, env=os.environ | {"TMPDIR": str(scratch)})
    assert summary["sealed"] and summary["obfuscation"]["gates"] > 0 and summary["verification"]["ok"]
    assert (folder / "out").read_bytes().startswith(b"age-encryption.org/v1")
    assert summary["after"]["file_bytes"] == (folder / "out").stat().st_size
    assert os.listdir(scratch) == [] and "branch" not in str(summary["verification"]["remarks"])
    feed = random_feed(folder / "model.onnx")
    session = gl.session(folder / "out", key=folder / "key", predicate=PREDICATE)
    assert_close(session.run(None, feed), run(folder / "model.onnx", feed))

    assert cli("info", "out", cwd=folder).stdout == "sealed: it takes a key to see more\n"
    assert cli.json("info", "out", "--key-file", "key", cwd=folder)["model"]["obfuscated"]
    cli("verify", "model.onnx", "out", cwd=folder, status=1)
    cli("verify", "model.onnx", "out", "--key-file", "key", "--predicate", PREDICATE, cwd=folder)


def test_for_a_recipient(folder):
    customer = gl.keygen()
    assert gl.ship(folder / "model.onnx", folder / "out", recipients=customer.public_key).verification
    assert_same_results(folder / "model.onnx", gl.unlock(folder / "out", key=customer))


def test_a_predicate_alone_does_not_seal(folder):
    summary = gl.ship(folder / "model.onnx", folder / "out", predicate=PREDICATE)
    assert summary.verification and summary.obfuscation.gates > 0 and not summary.sealed
    assert all(str(part) and str(part) in str(summary) for part in (summary.verification, summary.obfuscation))
    assert_same_results(folder / "model.onnx", gl.unlock(folder / "out", predicate=PREDICATE))


def test_nothing_is_sealed_that_did_not_verify(cli, folder):
    environment = os.environ | {"GRAPHLATHE_PYTHON": "false"}
    cli("ship", "model.onnx", "-o", "out", "--key-file", "key", cwd=folder, env=environment, status=3)
    assert sorted(os.listdir(folder)) == ["key", "model.onnx"]


def test_a_key_file_is_never_overwritten(folder):
    key = (folder / "key").read_bytes()
    with pytest.raises(gl.Error):
        gl.ship(folder / "model.onnx", folder / "key")
    assert (folder / "key").read_bytes() == key


def save_external(folder, location):
    model = onnx.load(folder / "model.onnx")
    onnx.save(model, folder / "model.onnx", save_as_external_data=True, location=location, size_threshold=0)


@pytest.mark.parametrize("location", ["model.onnx.data", "weights.bin"])
@pytest.mark.parametrize("command", ["seal", "ship"])
def test_weights_that_stay_in_the_clear_are_named(cli, folder, command, location):
    save_external(folder, location)
    (warning,) = cli.json(command, "model.onnx", "-o", "model.onnx", "--key-file", "key", cwd=folder)["diagnostics"]
    assert warning["code"] == "plain-weights" and location in warning["message"]


def test_the_library_names_them_too(cli, folder):
    save_external(folder, "out.data")
    with pytest.warns(UserWarning, match="out.data"):
        gl.seal(folder / "model.onnx", folder / "out", key=folder / "key")
    with pytest.warns(UserWarning, match="out.data"):
        gl.obfuscate(folder / "model.onnx", key=folder / "key").save(folder / "out", external_data=False)
    assert "plain-weights" not in cli("seal", "model.onnx", "-o", "other", "--key-file", "key", cwd=folder).stderr


def test_the_data_of_a_private_model_is_private(cli, folder):
    model = parse("g (float[n, 64] x) => (float[n, 64] y) { y = MatMul(x, w) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.tri(64, dtype="f"), "w"))
    onnx.save(model, folder / "model.onnx")
    (folder / "model.onnx").chmod(0o600)
    cli("simplify", "model.onnx", "-o", "model.onnx", "--external-data", cwd=folder, umask=0o022)
    assert (folder / "model.onnx.data").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    "command",
    [
        "verify model.onnx sealed --key-file key",
        "ship model.onnx -o out --key-file key --external-data",
        "ship model.onnx -o out --key-file key --dtype fp16",
    ],
)
def test_a_kill_while_verifying_leaves_no_plain_file(cli, folder, command):
    cli("seal", "model.onnx", "-o", "sealed", "--key-file", "key", cwd=folder)
    (scratch := folder / "scratch").mkdir()
    (killer := folder / "killer").write_text("#!/bin/sh\nhead -c 1 <&3\nkill -9 $PPID\n")
    killer.chmod(0o755)
    cli(
        *command.split(),
        cwd=folder,
        env=os.environ | {"TMPDIR": str(scratch), "GRAPHLATHE_PYTHON": str(killer)},
        status=-9,
    )
    assert all(path.read_bytes().startswith(b"age-encryption") for path in scratch.rglob("*") if path.is_file())


def test_a_runtime_that_dies_is_reported_with_its_inputs(cli, folder):
    running = '{"type":"running","model":"result","inputs":"h0 float32[5,16]"}'
    (worker := folder / "worker").write_text(f"#!/bin/sh\nhead -c 1 <&3\nprintf '{running}\\0' >&3\nkill -SEGV $$\n")
    worker.chmod(0o755)
    environment = os.environ | {"GRAPHLATHE_PYTHON": str(worker)}
    said = cli("ship", "model.onnx", "-o", "out", cwd=folder, env=environment, status=1).stderr
    assert "the runtime died on the result" in said and "on h0 float32[5,16]" in said


@pytest.mark.parametrize(("flag", "name"), [("--data", "inputs.npz"), ("--rules", "mine.rules")])
def test_a_report_overwrites_nothing_that_the_run_reads(cli, folder, flag, name):
    np.savez(folder / "inputs.npz", h0=np.ones((1, 16)))
    (folder / "mine.rules").write_text("twice: Neg(Neg(A)) = A\n")
    before = (folder / name).read_bytes()
    done = cli("ship", "model.onnx", "-o", "out", flag, name, "--report", f"./{name}", cwd=folder, status=2)
    assert "which this run reads" in done.stderr and (folder / name).read_bytes() == before
