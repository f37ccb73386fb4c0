"""New names for inputs and outputs, which verification follows."""

import onnx
import pytest
from oracle import assert_close, parse, random_feed, run, session

import graphlathe as gl

MODEL = parse("g (float[n,2] a, float[n,2] b) => (float[n,2] y, float[n,2] z) { t = Sub(a, b) y = Sin(t) z = Cos(t) }")


@pytest.mark.parametrize("renames", [{"a": "image", "z": "scores"}, {"a": "b", "b": "a"}, {"y": "t"}, {"a": "t"}])
def test_names(renames):
    result, feed = gl.simplify(MODEL, rename=renames), random_feed(MODEL)
    ports = [*session(result).get_inputs(), *session(result).get_outputs()]
    assert [port.name for port in ports] == [renames.get(name, name) for name in "abyz"]
    assert_close(run(result, {renames.get(name, name): data for name, data in feed.items()}), run(MODEL, feed))


def test_verification_follows(cli, tmp_path):
    onnx.save(MODEL, tmp_path / "in.onnx")
    flags = "--rename", "a=b,b=a", "--rename", "y=t"
    assert cli.json("ship", "in.onnx", "-o", "out.onnx", *flags, cwd=tmp_path)["verification"]["ok"]
    cli("verify", "in.onnx", "out.onnx", *flags, cwd=tmp_path)
    cli("verify", "in.onnx", "out.onnx", "--rename", "y=t", cwd=tmp_path, status=1)


@pytest.mark.parametrize(
    ("renames", "words"), [({"t": "u"}, 'no input or output "t"'), ({"a": "y"}, 'the name "y"'), ({"a": ""}, "empty")]
)
def test_a_name_that_cannot_be(renames, words):
    with pytest.raises(gl.UsageError, match=words):
        gl.simplify(MODEL, rename=renames)
