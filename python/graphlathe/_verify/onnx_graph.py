"""Reading ONNX messages, and settling what their operators leave open."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import onnx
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
_CONSTANT_TYPES = {"value_float": np.float32, "value_floats": np.float32, "value_int": np.int64, "value_ints": np.int64}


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


def constant_of(node: onnx.NodeProto) -> onnx.TensorProto | None:
    """What a Constant node gives, where that is a dense tensor."""
    if node.op_type != "Constant" or node.domain not in ("", "ai.onnx") or not node.attribute:
        return None
    attribute = node.attribute[0]
    if dtype := _CONSTANT_TYPES.get(attribute.name):
        return numpy_helper.from_array(np.array(helper.get_attribute_value(attribute), dtype))
    return attribute.t if attribute.HasField("t") else None


def constants(graph: onnx.GraphProto) -> Iterator[tuple[str, onnx.TensorProto]]:
    for each in graphs(graph):
        yield from ((tensor.name, tensor) for tensor in each.initializer)
        yield from ((node.output[0], tensor) for node in each.node if (tensor := constant_of(node)) is not None)


def defined_names(graph: onnx.GraphProto) -> set[str]:
    """Without those of its subgraphs."""
    names = {each.name for each in (*graph.input, *graph.initializer)}
    names |= {each.values.name for each in graph.sparse_initializer}
    return names | {name for node in graph.node for name in node.output}


def captured_names(node: onnx.NodeProto) -> list[str]:
    """The outer values that a node's subgraphs read."""
    captured = []
    for attribute in node.attribute:
        for body in (attribute.g,) if attribute.HasField("g") else attribute.graphs:
            own = defined_names(body)
            read = [name for each in body.node for name in (*each.input, *captured_names(each))]
            captured += [name for name in (*read, *(value.name for value in body.output)) if name not in own]
    return captured


def restore_names(model: onnx.ModelProto, renames: Mapping[str, str]) -> None:
    """Gives inputs and outputs back the names that `renames` has as its keys. An inner value with one makes way."""
    names = {old: f"{old} (inner)" for old in renames} | {new: old for old, new in renames.items()}
    for graph in graphs(model.graph):
        sparse = (each.values for each in graph.sparse_initializer)
        for value in (*graph.input, *graph.output, *graph.value_info, *graph.initializer, *sparse):
            value.name = names.get(value.name, value.name)
        for ports in (each for node in graph.node for each in (node.input, node.output)):
            ports[:] = [names.get(name, name) for name in ports]


def opset_of(model: onnx.ModelProto, domain: str) -> int:
    names = ("", "ai.onnx") if domain in ("", "ai.onnx") else (domain,)
    return next((int(each.version) for each in model.opset_import if each.domain in names), 0)


def integer(node: onnx.NodeProto, name: str, default: int) -> int:
    return next((int(each.i) for each in node.attribute if each.name == name), default)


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


def pass_default_attributes(model: onnx.ModelProto) -> None:
    """Writes each function's defaults into its calls, since ONNX's inliner forgets them."""
    defaults = {(each.domain, each.name, each.overload): each.attribute_proto for each in model.functions}
    for outer in (node for body in (model.graph, *model.functions) for node in body.node):
        for call in outer, *(node for body in subgraphs(outer) for node in body.node):
            given = {each.name for each in call.attribute}
            found = defaults.get((call.domain, call.op_type, call.overload), ())
            call.attribute.extend(each for each in found if each.name not in given)


def is_random(node: onnx.NodeProto) -> bool:
    may_train = node.op_type == "Dropout" and len(node.input) > 2 and node.input[2] != ""
    return node.domain in ("", "ai.onnx") and (node.op_type in RANDOM_OPERATORS or may_train)


def has_random(model: onnx.ModelProto) -> bool:
    bodies = [model.graph, *(onnx.GraphProto(node=function.node) for function in model.functions)]
    return any(is_random(node) for body in bodies for node in nodes(body))


def draws_otherwise(original: onnx.ModelProto, result: onnx.ModelProto) -> bool:
    """Whether the result has spelt out the original's generators, so that no seed makes them draw alike."""
    before, after = ({node.op_type for node in nodes(each.graph) if is_random(node)} for each in (original, result))
    return bool(before - after) and "Dropout" in after


def seed_alike(original: onnx.ModelProto, result: onnx.ModelProto) -> None:
    """Gives each random operator without a seed one of its own, and its counterpart the same."""
    unseeded = []
    for model in (original, result):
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


def unsorted_top_ks(model: onnx.ModelProto) -> list[onnx.NodeProto]:
    return [node for node in nodes(model.graph) if node.op_type == "TopK" and not integer(node, "sorted", 1)]


def sort_top_ks(model: onnx.ModelProto, most: int) -> bool:
    """An unsorted TopK may give any order, so it may as well give the sorted one. Returns whether there was any.

    `most` is the number that the original has: a result with more has lost an order, and stays as it is.
    """
    found = unsorted_top_ks(model)
    if len(found) > most:
        return False
    for node in found:
        next(each for each in node.attribute if each.name == "sorted").i = 1
    return bool(found)


def is_exotic(dtype: np.dtype[Any]) -> bool:
    """Whether numpy has the type only through an extension, so that ONNX Runtime takes no arrays of it."""
    return dtype.isbuiltin == 2


def widen_ports(graph: onnx.GraphProto) -> None:
    """Makes the inputs and outputs of exotic types float32."""
    defaults = {tensor.name for tensor in graph.initializer}
    for index, value in enumerate((*graph.input, *graph.output)):
        port, is_input = to_port(value), index < len(graph.input)
        if not is_exotic(port.dtype) or port.containers or (is_input and value.name in defaults):
            continue
        outer = wide_name(port)
        if is_input:
            graph.node.insert(0, helper.make_node("Cast", [outer], [value.name], to=value.type.tensor_type.elem_type))
        elif all(each.name != outer for each in graph.input):
            graph.node.append(helper.make_node("Cast", [value.name], [outer], to=TensorProto.FLOAT))
        value.name, value.type.tensor_type.elem_type = outer, TensorProto.FLOAT


def wide_name(port: Port) -> str:
    return f"{port.name}/as_float32" if is_exotic(port.dtype) and not port.containers else port.name
