"""Reading ONNX graphs, and making the changed copies that a test needs."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx
import onnx.inliner
from onnx import TensorProto, helper, numpy_helper

from .runner import Port

RANDOM_OPERATORS = {
    "Bernoulli",
    "Multinomial",
    "RandomNormal",
    "RandomNormalLike",
    "RandomUniform",
    "RandomUniformLike",
}
_FLOATS = (TensorProto.BFLOAT16, TensorProto.FLOAT16, TensorProto.FLOAT, TensorProto.DOUBLE)
_CONTAINERS = {"sequence_type": "seq", "optional_type": "optional", "map_type": "map"}
_MOST_COUNT = 2**15
_LEAST_WEIGHTS = 8  # Smaller tensors are settings, such as the scales of a Resize.


def graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    yield graph
    for node in graph.node:
        yield from subgraphs(node)


def subgraphs(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    for attribute in node.attribute:
        for body in (attribute.g,) if attribute.HasField("g") else attribute.graphs:
            yield from graphs(body)


def nodes(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    return (node for each in graphs(graph) for node in each.node)


def constants(graph: onnx.GraphProto) -> Iterator[tuple[str, onnx.TensorProto]]:
    for each in graphs(graph):
        yield from ((tensor.name, tensor) for tensor in each.initializer)
        for node in each.node:
            if node.op_type == "Constant":
                yield from ((node.output[0], attribute.t) for attribute in node.attribute if attribute.HasField("t"))


def to_port(value: onnx.ValueInfoProto) -> Port:
    kind, containers = value.type, []
    while (field := kind.WhichOneof("value")) in _CONTAINERS:
        containers.append(_CONTAINERS[field])
        kind = kind.map_type.value_type if field == "map_type" else getattr(kind, field).elem_type
    tensor = kind.tensor_type
    dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type) if tensor.elem_type else np.dtype("V0")
    shape = tuple(_to_size(dim) for dim in tensor.shape.dim) if tensor.HasField("shape") else None
    return Port(value.name, dtype, shape, containers=tuple(containers))


def _to_size(dim: Any) -> int | str | None:
    if dim.HasField("dim_value"):
        return int(dim.dim_value) if dim.dim_value >= 0 else None
    return None if dim.dim_param in ("", "?", "None") or dim.dim_param.startswith("-") else str(dim.dim_param)


def narrowest_float(model: onnx.ModelProto) -> np.dtype[Any]:
    """The coarsest type that the model computes in. Weights that are only stored in one do not count."""
    kinds = {name: tensor.data_type for name, tensor in constants(model.graph)}
    kinds |= {value.name: value.type.tensor_type.elem_type for value in model.graph.input}
    used = set()
    for node in nodes(model.graph):
        if node.op_type == "Cast":
            used |= {each.i for each in node.attribute if each.name == "to"}
        else:
            used |= {kinds.get(name) for name in node.input}
    return helper.tensor_dtype_to_np_dtype(next((kind for kind in _FLOATS if kind in used), TensorProto.DOUBLE))


def is_random(node: onnx.NodeProto) -> bool:
    may_train = node.op_type == "Dropout" and len(node.input) > 2 and node.input[2] != ""
    return node.domain in ("", "ai.onnx") and (node.op_type in RANDOM_OPERATORS or may_train)


def has_random(model: onnx.ModelProto) -> bool:
    bodies = [model.graph, *(onnx.GraphProto(node=function.node) for function in model.functions)]
    return any(is_random(node) for body in bodies for node in nodes(body))


def seed_alike(original: onnx.ModelProto, result: onnx.ModelProto) -> None:
    """Gives each random operator without a seed one of its own, and its counterpart the same."""
    unseeded = []
    for model in (original, result):
        if model.functions:  # Each call must draw its own numbers.
            model.CopyFrom(onnx.inliner.inline_local_functions(model))
        found = [node for node in nodes(model.graph) if is_random(node)]
        unseeded.append([node for node in found if all(each.name != "seed" for each in node.attribute)])
    left, right = unseeded
    seed = 0
    for key in (lambda node: node.name, lambda node: node.output[0], lambda node: node.op_type):
        waiting = defaultdict(list)
        for node in right:
            waiting[key(node), node.op_type].append(node)
        unmatched = []
        for node in left:
            if key(node) and (twins := waiting[key(node), node.op_type]):
                seed += 1
                for each in (node, twins.pop(0)):
                    each.attribute.append(
                        helper.make_attribute("seed", seed if node.op_type == "Dropout" else float(seed))
                    )
            else:
                unmatched.append(node)
        left, right = unmatched, [node for node in right if all(each.name != "seed" for each in node.attribute)]


def is_exotic(dtype: np.dtype[Any]) -> bool:
    """Whether numpy has the type only through an extension, so that ONNX Runtime takes no arrays of it."""
    return dtype.isbuiltin == 2


def widen_ports(model: onnx.ModelProto) -> bool:
    """Makes the inputs and outputs of exotic types float32. Returns whether there were any."""
    graph, changed = model.graph, False
    defaults = {tensor.name for tensor in graph.initializer}
    for value in (*graph.input, *graph.output):
        port = to_port(value)
        if not is_exotic(port.dtype) or port.containers or value.name in defaults:
            continue
        changed, outer = True, wide_name(port)
        if value in graph.input:
            graph.node.insert(0, helper.make_node("Cast", [outer], [value.name], to=value.type.tensor_type.elem_type))
        else:
            graph.node.append(helper.make_node("Cast", [value.name], [outer], to=TensorProto.FLOAT))
        value.name, value.type.tensor_type.elem_type = outer, TensorProto.FLOAT
    return changed


def wide_name(port: Port) -> str:
    return f"{port.name}/as_float32" if is_exotic(port.dtype) and not port.containers else port.name


def nudged(values: Any, rng: np.random.Generator, least_step: float) -> Any:
    """Floats moved by about their last bit, or that share of their size. Small whole numbers stay, as likely counts."""
    if not isinstance(values, np.ndarray) or values.dtype.kind != "f":
        return values
    factors = 1 + rng.integers(-1, 2, values.shape, np.int8) * np.maximum(
        np.finfo(values.dtype).eps, np.float32(least_step)
    )
    with np.errstate(all="ignore"):
        return np.where(
            (values == np.trunc(values)) & (np.abs(values) <= _MOST_COUNT), values, values * factors
        ).astype(values.dtype)


def nudge_weights(model: onnx.ModelProto, rng: np.random.Generator, least_step: float) -> None:
    for _, tensor in constants(model.graph):
        inside = tensor.data_location != TensorProto.EXTERNAL
        if inside and tensor.data_type in _FLOATS and np.prod(tensor.dims) >= _LEAST_WEIGHTS:
            tensor.CopyFrom(
                numpy_helper.from_array(nudged(numpy_helper.to_array(tensor), rng, least_step), tensor.name)
            )
