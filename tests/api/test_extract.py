"""Cutting a model between named values."""

import numpy as np
import onnx
import pytest
from oracle import assert_close, operators, parse, run

import graphlathe as gl

MODEL = """g (float[n,4] x, float[2] z, bool flag) => (float[n,2] y)
<float[2] w = {2, 3}, float[9,9] right> {
    [first] r = Relu(x)
    left, right = Split <axis=1, num_outputs=2> (r)
    scaled = Mul(left, w)
    both = Add(scaled, right)
    y = If(flag) <then_branch = t () => (float[n,2] a) { inner = Neg(both)\n a = Add(inner, z) },
                  else_branch = e () => (float[n,2] b) { b = Abs(both) }>
}"""

FEED = {
    "x": np.linspace(-1, 4, 12, dtype=np.float32).reshape(3, 4),
    "z": np.ones(2, np.float32),
    "flag": np.array(True),
}


def all_values():
    """What ONNX Runtime computes for each value of the main graph."""
    model = parse(MODEL)
    del model.graph.value_info[:]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for node in model.graph.node[:-1] for name in node.output)
    values = dict(zip([each.name for each in model.graph.output], run(model, FEED), strict=True))
    return FEED | values | {"w": np.array([2, 3], np.float32)}


@pytest.mark.parametrize(
    ("inputs", "outputs", "fed", "kept"),
    [
        ([], ["scaled"], ["x"], {"Relu", "Split", "Mul"}),
        ([], ["right", "r"], ["x"], {"Relu", "Split"}),
        (["right", "left"], ["both"], ["right", "left"], {"Mul", "Add"}),
        (["left", "r"], ["both"], ["left", "r"], {"Split", "Mul", "Add"}),
        (["w", "x"], ["scaled"], ["w", "x"], {"Relu", "Split", "Mul"}),
        (["r"], ["r"], ["r"], set()),
        (["both", "z", "flag"], [], ["both", "z", "flag"], {"If", "Neg", "Add", "Abs"}),
    ],
)
def test_a_part_computes_what_the_whole_does(inputs, outputs, fed, kept):
    part = onnx.load_from_string(gl.extract(parse(MODEL), inputs, outputs).to_bytes())
    del part.graph.value_info[:]  # The original's stale shape is no business of ours.
    onnx.checker.check_model(part, full_check=True)
    assert [each.name for each in part.graph.input] == fed
    assert [each.name for each in part.graph.output] == (outputs or ["y"])
    assert set(operators(part)) == kept
    assert len(part.graph.initializer) == ("Mul" in kept and "w" not in inputs)
    values = all_values()
    assert_close(run(part, {name: values[name] for name in fed}), [values[name] for name in outputs or ["y"]])


@pytest.mark.parametrize(
    ("inputs", "outputs", "words"),
    [
        (["scaled"], ["both"], 'also depend on "x"'),
        (["both"], [], 'also depend on "z", "flag"'),
        ([], ["scald"], 'did you mean "scaled"'),
        ([], ["first"], 'its first output is "r"'),
        ([], ["inner"], "lies in a subgraph"),
    ],
)
def test_a_wrong_cut_is_explained(inputs, outputs, words):
    with pytest.raises(gl.UsageError, match=words):
        gl.extract(parse(MODEL), inputs, outputs)


def test_the_original_stays_as_it_is():
    model = gl.load(parse(MODEL))
    before = model.to_bytes()
    gl.extract(model, "r", "both")
    assert model.to_bytes() == before


def test_the_command(cli, tmp_path):
    whole, part = tmp_path / "whole.onnx", tmp_path / "part.onnx"
    onnx.save(parse(MODEL), whole)
    cli("extract", whole, "-o", part, status=2)
    cli("extract", whole, "-o", part, "--outputs", "nothing", status=2)
    assert not part.exists()
    report = cli.json("extract", whole, "-o", part, "--inputs", "left, right", "--outputs", "both")
    assert report["after"]["inputs"] == [{"name": name, "type": "float32[n,2]"} for name in ("left", "right")]
    assert (report["before"]["nodes"], report["after"]["nodes"]) == (operators(whole).total(), 2)
    assert operators(part) == {"Mul": 1, "Add": 1}
