"""Small models for the verifier's tests, and a way to compare them without starting a process."""

import json

import numpy as np
import onnx
import pytest
from oracle import parse

from graphlathe._verify.worker import Worker


@pytest.fixture
def worker():
    return Worker(lambda message: None)


@pytest.fixture
def compare(tmp_path, worker):
    """Gives the outcome, and the whole reply as text."""

    def compare(original, result=None, **request):
        folder = tmp_path / str(len(list(tmp_path.iterdir())))  # The worker may still have earlier files mapped.
        folder.mkdir()
        paths = {"original": str(folder / "a.onnx"), "result": str(folder / "b.onnx")}
        for path, model in zip(paths.values(), (original, result or original), strict=True):
            onnx.save(parse(model) if isinstance(model, str) else model, path)
        reply = worker.answer({"type": "compare"} | paths | request)
        return reply["outcome"], json.dumps(reply).replace('\\"', '"')

    return compare


def with_weights(text, **weights):
    model = parse(text)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(value, name) for name, value in weights.items())
    return model


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(0, shape[0] ** -0.5, shape).astype(np.float32)


def unary(body, shape="n, 4", kind="float", to=None):
    return f"g ({kind}[{shape}] x) => ({to or kind}[{shape}] y) {{ {body} }}"
