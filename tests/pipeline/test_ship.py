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
    assert os.listdir(scratch) == []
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
