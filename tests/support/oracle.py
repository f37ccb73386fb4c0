"""Running models on ONNX Runtime, and comparing them there. A model is a path, bytes, a ModelProto or a gl.Model."""

import os
from collections import Counter

import numpy as np
import onnx
import onnx.parser
import onnxruntime as ort
from onnxruntime.capi import onnxruntime_pybind11_state as runtime

RUNTIME_ERRORS = (
    runtime.Fail,
    runtime.InvalidArgument,
    runtime.InvalidGraph,
    runtime.NotImplemented,
    runtime.RuntimeException,
)


def parse(text, opset=18, ir_version=10):
    """A model from ONNX's text syntax. The header may be left out."""
    if not text.lstrip().startswith(("<", "#")):
        text = f'<ir_version: {ir_version}, opset_import: ["" : {opset}]>\n{text}'
    return onnx.parser.parse_model(text)


def to_proto(model):
    if isinstance(model, onnx.ModelProto):
        return model
    if isinstance(model, str | os.PathLike):
        return onnx.load(model)
    return onnx.load_from_string(model if isinstance(model, bytes) else model.to_bytes())


def session(model, optimise=False, exact_int8=True):
    """Without `exact_int8`, int8 is optimised as it is for users: sums may saturate on some processors."""
    options = ort.SessionOptions()
    if not optimise:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.enable_mem_reuse = False  # Reuse trusts the stored shapes, which may be stale.
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    options.add_session_config_entry("session.x64quantprecision", str(int(exact_int8)))
    source = os.fspath(model) if isinstance(model, str | os.PathLike) else to_proto(model).SerializeToString()
    return ort.InferenceSession(source, options, providers=["CPUExecutionProvider"])


def loads(model, optimise=False):
    try:
        session(model, optimise, exact_int8=False)
    except RUNTIME_ERRORS:
        return False
    return True


def run(model, feed):
    """The outputs, in order."""
    return session(model).run(None, feed)


def random_feed(model, size=3, seed=0, low=-3, high=3):
    """Seeded values for the tensor inputs that have no default. Each dynamic dimension is `size`."""
    graph, rng, feed = to_proto(model).graph, np.random.default_rng(seed), {}
    defaults = {tensor.name for tensor in graph.initializer}
    for value in (value for value in graph.input if value.name not in defaults):
        tensor = value.type.tensor_type
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        shape = [
            dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else size for dim in tensor.shape.dim
        ]
        if dtype.kind == "b":
            values = rng.random(shape) < 0.5
        elif dtype.kind in "iu":
            values = rng.integers(max(low, np.iinfo(dtype).min), high + 1, shape)
        else:
            values = rng.uniform(low, high, shape)
        feed[value.name] = np.array(values, dtype)
    return feed


def assert_close(actual, expected, rtol=1e-5, atol=1e-5):
    """Arrays, or lists of them: the same type and shape, floats close and all else equal."""
    if isinstance(expected, list | tuple):
        assert len(actual) == len(expected)
        for got, wanted in zip(actual, expected, strict=True):
            assert_close(got, wanted, rtol, atol)
    elif isinstance(expected, np.ndarray) and expected.dtype.kind in "fc":
        np.testing.assert_allclose(actual, expected, rtol, atol, strict=True)
    else:
        np.testing.assert_array_equal(actual, expected, strict=True)


def assert_same_results(original, result, feeds=None, rtol=1e-5, atol=1e-5):
    """`result` passes the full checker, and agrees with `original` on `feeds`: by default, at two sizes."""
    onnx.checker.check_model(to_proto(result), full_check=True)
    before, after = session(original), session(result)
    assert [each.name for each in after.get_outputs()] == [each.name for each in before.get_outputs()]
    for feed in feeds or [random_feed(original, size, seed=size) for size in (1, 3)]:
        assert_close(after.run(None, feed), before.run(None, feed), rtol, atol)


def nodes(graph):
    """All nodes of a GraphProto but Constant, those of subgraphs included."""
    for node in graph.node:
        if node.op_type != "Constant":
            yield node
        for attribute in node.attribute:
            for body in (attribute.g, *attribute.graphs):
                yield from nodes(body)


def operators(model):
    """How many nodes of each type there are, as a Counter."""
    return Counter(node.op_type for node in nodes(to_proto(model).graph))
