"""Random operators, at the opsets where ONNX Runtime has none."""

import numpy as np
import oracle
import pytest
from verifying import unary

import graphlathe as gl

COUNT = 200_000
MOMENTS = {  # The mean, the deviation and the kurtosis.
    "RandomNormalLike<mean = 1.0, scale = 2.0>(x)": (1, 2, 3),
    f"RandomNormal<shape = [{COUNT}, 1]>()": (0, 1, 3),
    "RandomUniformLike<low = -1.0, high = 3.0>(x)": (1, 4 / 12**0.5, 1.8),
    f"RandomUniform<shape = [{COUNT}, 1]>()": (0.5, 12**-0.5, 1.8),
    "Bernoulli(x)": (0.2, 0.4, 3.25),
}


def raised(call):
    return gl.simplify(oracle.parse(unary(f"r = {call} y = Add(r, x)", "n, 1")), opset=23)


@pytest.mark.parametrize("call", MOMENTS)
def test_the_numbers_keep_their_distribution_and_differ_in_each_run(call):
    session, x = oracle.session(raised(call), True), np.full((COUNT, 1), 0.2, "f")
    first, second = ((session.run(None, {"x": x})[0] - x).ravel() for _ in range(2))
    standard = (first - first.mean()) / first.std()
    assert (first.mean(), first.std(), np.mean(standard**4)) == pytest.approx(MOMENTS[call], abs=0.02, rel=0.03)
    for a, b in (first, second), (first[1:], first[:-1]):
        assert abs(np.corrcoef(a, b)[0, 1]) < 0.02


def test_a_seed_repeats_the_numbers_and_no_elements_are_none():
    model, feed = raised("RandomNormalLike<seed = 3.0>(x)"), {"x": np.zeros((9, 1), "f")}
    assert np.array_equal(oracle.run(model, feed)[0], oracle.run(model, feed)[0])
    assert oracle.run(model, {"x": np.zeros((0, 1), "f")})[0].shape == (0, 1)


@pytest.mark.parametrize(("scale", "outcome"), [(1.0, "same"), (2.0, "differs")])
def test_verifying_holds_the_distribution_against_the_original(compare, scale, outcome):
    text = unary("r = RandomNormalLike<scale = @>(x) y = Add(r, x)", "n, 4096")
    result = gl.simplify(oracle.parse(text.replace("@", str(scale))), opset=23)
    assert compare(text.replace("@", "1.0"), oracle.to_proto(result))[0] == outcome
