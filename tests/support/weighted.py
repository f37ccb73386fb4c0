"""A small model that is nearly all weights, for the tests of files."""

import os

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper


def weighted(seed=0, size=64, layers=2):
    rng = np.random.default_rng(seed)
    weights = [numpy_helper.from_array(rng.normal(0, 0.1, (size, size)).astype("f"), f"w{i}") for i in range(layers)]
    nodes = [helper.make_node("MatMul", [f"v{i}", f"w{i}"], [f"v{i + 1}"]) for i in range(layers)]
    ends = [helper.make_tensor_value_info(f"v{i}", TensorProto.FLOAT, ["N", size]) for i in (0, layers)]
    graph = helper.make_graph(nodes, "g", ends[:1], ends[1:], weights)
    return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])


def save_external(model, path, location=None):
    copy = onnx.ModelProto.FromString(model.SerializeToString())
    onnx.save(copy, path, save_as_external_data=True, location=location or f"{path.name}.data")
    return path


def weights_of(model):
    """Of a ModelProto or a path. `onnx.load` would refuse data that a killed run left with a second name."""
    proto = model if isinstance(model, onnx.ModelProto) else onnx.ModelProto.FromString(model.read_bytes())
    found = []
    for tensor in proto.graph.initializer:
        if place := {entry.key: entry.value for entry in tensor.external_data}:
            data = (model.parent / os.fsdecode(place["location"])).read_bytes()
            found.append(data[int(place["offset"]) :][: int(place["length"])])
        else:
            found.append(numpy_helper.to_array(tensor).tobytes())
    return sorted(found)
