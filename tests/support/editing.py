"""What the tests of the graph API share."""

import numpy as np
import onnx
import pytest
from oracle import parse

import graphlathe as gl

CONV = """g (float[n,1,4,4] x) => (float[n,2,4,4] y) <float[2,1,1,1] w = {2, -3}, float[n,2,4,4] c> {
    [conv] c = Conv <group=1> (x, w)
    [relu] r = Relu(c)
    [add] y = Add(c, r)
}"""

LOOP = """g (float[2] x, float[2] live, bool flag) => (float[2] y)
<float[2] outer = {1, 2}, float[2] steady = {3, 4}, float[2] first = {5, 6}, int64 n = {3}> {
    [loop] a, b, y = Loop(n, "", steady, first, live) <body = body (int64 i, bool c, float[2] s, float[2] f, float[2] l)
            => (bool c2, float[2] s2, float[2] f2, float[2] l2) {
        c2 = Identity(c)
        s2 = Identity(s)
        [changes] f2 = Add(f, outer)
        [branch] l2 = If(flag) <
            then_branch = t () => (float[2] tr) { [deep] tr = Sum(s, l, f, outer) },
            else_branch = e () => (float[2] er) { er = Add(l, x) }>
    }>
}"""


def load(text, **header):
    return gl.load(parse(text, **header))


@pytest.fixture
def model():
    return load(CONV)


@pytest.fixture
def x():
    return np.linspace(-1, 1, 16, dtype=np.float32).reshape(1, 1, 4, 4)


def saved(model):
    """The model as a ModelProto, which ONNX's full checker has passed."""
    proto = onnx.load_from_string(model.to_bytes())
    onnx.checker.check_model(proto, full_check=True)
    return proto


def refusal(model, call, *arguments, **keywords):
    """The error of an edit that must leave the model as it was."""
    before = model.to_bytes()
    with pytest.raises(gl.UsageError) as caught:
        call(*arguments, **keywords)
    assert model.to_bytes() == before
    return caught.value


def dims(value_info):
    return [dim.dim_param or dim.dim_value or None for dim in value_info.type.tensor_type.shape.dim]
