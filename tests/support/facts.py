"""Holds what is inferred of each value, and what the range analysis says of it, against the values of a run."""

import importlib.util
import json
import os
import subprocess
import tempfile
from functools import cache
from itertools import takewhile
from pathlib import Path

import numpy as np
import onnx
import oracle
import pytest


@cache
def printer():
    """print_facts.cpp, which is built with the C++ tests."""
    build = Path(os.environ.get("LATHE_BUILD") or Path(importlib.util.find_spec("graphlathe").origin).parents[2])
    if not (build / "lathe_facts").exists():
        pytest.skip(f"lathe_facts is not built in {build}: run `make test`")
    return subprocess.Popen([build / "lathe_facts"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def inferred(model, feeds):
    """The facts of each value, by name."""
    with tempfile.NamedTemporaryFile(suffix=".onnx") as file:
        file.write(model.SerializeToString())
        file.flush()
        shapes = [{name: np.shape(array) for name, array in feed.items()} for feed in feeds]
        print(json.dumps({"path": file.name, "feeds": shapes}), file=printer().stdin, flush=True)
        return json.loads("".join(takewhile(str.strip, printer().stdout)))


def revealing(model):
    """A function from a feed to all values that the nodes of the main graph give, by name."""
    revealed = onnx.load_from_string(model.SerializeToString())
    names = [name for node in model.graph.node for name in node.output if name]
    revealed.graph.ClearField("output")
    revealed.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    session = oracle.session(revealed)
    return lambda feed: dict(zip(names, session.run(names, feed), strict=True))


def agree(stated, found):
    return stated is None or (
        len(stated) == len(found) and all(a in (None, b) for a, b in zip(stated, found, strict=True))
    )


def false_fact(facts, run, array, is_ordinary):
    """What is untrue of `array`, the value in the feed number `run`; None if all holds."""
    if facts["type"] not in (0, onnx.helper.np_dtype_to_tensor_dtype(array.dtype)):
        return f"has the type {array.dtype}, not number {facts['type']}"
    if not agree(facts["shapes"][run], array.shape):
        return f"has the shape {array.shape}, not {facts['shapes'][run]}"
    if not agree(facts["elements"][run], array.ravel().tolist()):
        return f"has the elements {array.ravel()}, not {facts['elements'][run]}"
    if array.dtype.kind not in "fiub":
        return None
    numbers = array.astype(np.float64)
    low, high, may_be_nan = map(float, facts["proven"])
    if (outside := (numbers < low) | (numbers > high) | (np.isnan(numbers) & (not may_be_nan))).any():
        return f"holds {numbers[outside][0]}, outside {facts['proven']}"
    # On ordinary inputs, the assumed range promises signs and finiteness.
    low, high, may_be_nan = map(float, facts["assumed"])
    outside = np.isnan(numbers) & (not may_be_nan) | np.isinf(numbers) & np.isfinite([low, high]).all()
    outside |= (numbers < 0) & (low >= 0) | (numbers > 0) & (high <= 0)
    return (
        f"holds {numbers[outside][0]}, though assumed to be {facts['assumed']}"
        if is_ordinary and outside.any()
        else None
    )
