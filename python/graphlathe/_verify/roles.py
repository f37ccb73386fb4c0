"""What each input is for. How the graph uses it tells first, and its name second."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import TypeAlias

import numpy as np
import onnx

from . import onnx_graph
from .model_file import ModelFile, is_mapped
from .runner import Port

_Use: TypeAlias = tuple[onnx.NodeProto, int]

_KEEPS_SHAPE = {"Cast", "DequantizeLinear", "Identity", "QuantizeLinear"}
_VIEWS = {"Expand", "Flatten", "Gather", "Reshape", "Slice", "Squeeze", "Tile", "Transpose", "Unsqueeze"}
_KEEPS_VALUES = _KEEPS_SHAPE | _VIEWS | {"Concat", "Where"}
_SCALES = _KEEPS_SHAPE | {"Add", "Div", "Mul", "Sub"}
_ORDERINGS = {"Greater", "GreaterOrEqual", "Less", "LessOrEqual"}
_COMPARISONS = _ORDERINGS | {"Equal"}
_COUNTING = _KEEPS_VALUES | _SCALES | {"Abs", "Neg"}
_LENGTH_PORTS = {("GRU", 4), ("LSTM", 4), ("RNN", 4), ("ReverseSequence", 1)}
_MASK_NAME = re.compile(r"mask(?!ed)", re.I)
_LENGTH_NAME = re.compile(r"(^|_)len(gth)?s?($|_|:)", re.I)
_WINDOWS = range(32, 1 << 16)


class Kind(Enum):
    DATA = auto()
    MASK = auto()
    """Ones, and zeros for padding."""
    ADDITIVE_MASK = auto()
    """Added to scores: zeros, and a large negative number for padding."""
    LENGTH = auto()
    POSITION = auto()


@dataclass
class Roles:
    """By the inputs' names."""

    kinds: dict[str, Kind] = field(default_factory=dict)
    rows: dict[str, int] = field(default_factory=dict)
    """The size of the smallest table that an input indexes."""
    compared: dict[str, list[float]] = field(default_factory=dict)
    """The constants that an input is compared with, and for an ordering their neighbours."""
    sizes: dict[tuple[str, int], int] = field(default_factory=dict)
    """By input and axis, which may count from the end: the size that a weight demands."""
    caches: dict[str, int] = field(default_factory=dict)
    """The axis along which an input is extended and given back."""
    windows: list[int] = field(default_factory=list)
    """Lengths past which the graph behaves otherwise."""

    def is_mask(self, name: str) -> bool:
        return self.kinds.get(name) in (Kind.MASK, Kind.ADDITIVE_MASK)


class _Uses:
    def __init__(self, file: ModelFile) -> None:
        graph = file.model.graph
        self._file, self._constants = file, dict(onnx_graph.constants(graph))
        self.outputs = {value.name for each in onnx_graph.graphs(graph) for value in each.output}
        self.nodes = list(onnx_graph.nodes(graph))
        self._uses: dict[str, list[_Use]] = defaultdict(list)
        for node in self.nodes:
            if node.op_type in _KEEPS_SHAPE and node.input and node.input[0] in self._constants:
                self._constants[node.output[0]] = self._constants[node.input[0]]
            for port, name in enumerate(node.input):
                self._uses[name].append((node, port))
        self.counters = self.made_by({"Range", "CumSum"}, _COUNTING)
        self.products = self.made_by({"MatMul", "Einsum"}, _SCALES)

    def dims(self, name: str) -> list[int]:
        return list(self._constants[name].dims) if name in self._constants else []

    def number(self, name: str) -> float | None:
        tensor = self._constants.get(name)
        if tensor is None or is_mapped(tensor) or np.prod(tensor.dims) != 1 or tensor.data_type == tensor.STRING:
            return None
        number = self._file.array(tensor).item()
        return number if isinstance(number, int | float) and np.isfinite(number) else None

    def readers(self, names: Collection[str], through: set[str]) -> Iterator[_Use]:
        """The nodes that read these values, directly or behind operators of these types."""
        waiting, seen = list(names), set(names)
        while waiting:
            for node, port in self._uses[waiting.pop()]:
                yield node, port
                carries = port > 0 if node.op_type == "Where" else port == 0 or node.op_type in _SCALES | {"Concat"}
                if node.op_type in through and carries and node.output[0] not in seen:
                    seen.add(node.output[0])
                    waiting.append(node.output[0])

    def made_by(self, types: set[str], through: set[str]) -> set[str]:
        first = {node.output[0] for node in self.nodes if node.op_type in types}
        behind = (node for node, port in self.readers(first, through) if port == 0 or node.op_type in _SCALES)
        return first | {node.output[0] for node in behind if node.op_type in through}


def _other(use: _Use) -> str:
    """The other operand of a binary operator."""
    node, port = use
    return str(node.input[1 - port]) if len(node.input) == 2 else ""


def _masks(uses: _Uses, use: _Use, is_float: bool) -> bool:
    node, port = use
    if node.op_type == "Cast":
        return onnx_graph.integer(node, "to", 0) == onnx.TensorProto.BOOL
    if node.op_type == "Sub":  # (1 - mask) * a large number
        scaling = (each for each in uses.readers(node.output, _KEEPS_VALUES) if each[0].op_type == "Mul")
        is_scaled = any(abs(uses.number(_other(each)) or 0) >= 1000 for each in scaling)
        return port == 1 and uses.number(node.input[0]) == 1 and (is_scaled or not is_float)
    return node.op_type in ("And", "Not") or (node.op_type, port) in (("Where", 0), ("Attention", 3))


def _kind_by_use(uses: _Uses, port: Port, is_index: bool) -> Kind | None:
    direct, is_float = list(uses.readers([port.name], _KEEPS_VALUES)), port.dtype.kind == "f"
    if is_float:
        for node, at in direct:
            if node.op_type in ("Conv", "Gemm"):
                return Kind.DATA
            is_score = _other((node, at)) in uses.products or _MASK_NAME.search(port.name)
            ends = (each.op_type for each, _ in uses.readers(node.output, _KEEPS_VALUES | {"Add", "Max"}))
            if (node.op_type, at) == ("Attention", 3) or (node.op_type == "Add" and is_score and "Softmax" in ends):
                return Kind.ADDITIVE_MASK
    elif not is_index and port.dtype.kind in "iu" and len(port.shape or ()) <= 2:
        bounds = (use for use in direct if use[0].op_type in _ORDERINGS and _other(use) in uses.counters)
        is_one_each = len(port.shape or ()) < 2 or (port.shape or ())[-1] == 1
        if is_one_each and (any(bounds) or any((node.op_type, at) in _LENGTH_PORTS for node, at in direct)):
            return Kind.LENGTH
    if not is_index and port.shape not in ((), (1,)) and any(_masks(uses, use, is_float) for use in direct):
        return Kind.MASK
    turns = (node.op_type in ("Cos", "Sin") for node, _ in uses.readers([port.name], _COUNTING | {"MatMul"}))
    return (
        Kind.POSITION if port.dtype.kind in "iu" and port.dtype.itemsize > 1 and not is_index and any(turns) else None
    )


def _kind_by_name(port: Port) -> Kind:
    if _MASK_NAME.search(port.name) and port.shape != ():
        return Kind.MASK
    if port.dtype.kind in "iu" and "position" in port.name.lower():
        return Kind.POSITION
    return Kind.LENGTH if port.dtype.kind in "iu" and _LENGTH_NAME.search(port.name) else Kind.DATA


def _read_values(uses: _Uses, port: Port, roles: Roles) -> None:
    name, compared = port.name, []
    for node, at in uses.readers([name], _KEEPS_VALUES):
        if node.op_type in ("Gather", "GatherBlockQuantized") and at == 1 and (table := uses.dims(node.input[0])):
            rows = table[onnx_graph.integer(node, "axis", 0) % len(table)]
            roles.rows[name] = min(rows, roles.rows.get(name, rows))
        elif node.op_type in _COMPARISONS and (number := uses.number(_other((node, at)))) is not None:
            compared += [number, number + 1, number - 1] if node.op_type in _ORDERINGS else [number]
        elif node.op_type == "Cast" and onnx_graph.integer(node, "to", 0) == onnx.TensorProto.BOOL:
            compared += [0, 1]
    if port.dtype.kind in "iu":
        limits = np.iinfo(port.dtype)
        compared = [int(number) for number in compared if limits.min <= number <= limits.max]
    if compared and port.dtype.kind in "iuf":
        roles.compared[name] = list(dict.fromkeys(compared))


def _demanded_sizes(uses: _Uses, name: str) -> Iterator[tuple[int, int]]:
    """Axes of a value, each with the size that a weight demands."""
    for node, at in uses.readers([name], _SCALES):
        weight = uses.dims(node.input[1]) if at == 0 and len(node.input) > 1 else []
        if node.op_type == "Conv" and len(weight) > 2:
            yield 1, weight[1] * onnx_graph.integer(node, "group", 1)
        elif node.op_type == "Transpose" and node.attribute:  # Channels come last in TensorFlow.
            for axis, size in _demanded_sizes(uses, node.output[0]):
                yield node.attribute[0].ints[axis], size
        elif node.op_type in ("MatMul", "Gemm") and len(weight) == 2 and not onnx_graph.integer(node, "transA", 0):
            yield -1, weight[onnx_graph.integer(node, "transB", 0)]


def _read_sizes(uses: _Uses, port: Port, roles: Roles) -> None:
    roles.sizes |= {(port.name, axis): size for axis, size in _demanded_sizes(uses, port.name)}
    for node, at in uses.readers([port.name], _KEEPS_SHAPE) if len(port.shape or ()) > 2 else ():
        if node.op_type == "Concat" and at == 0 and node.output[0] in uses.outputs:
            roles.caches[port.name] = onnx_graph.integer(node, "axis", 0) % len(port.shape or ())


def _windows(uses: _Uses, positions: list[str]) -> list[int]:
    found: list[float | None] = []
    for use in uses.readers({*uses.counters, *positions}, set()):
        if use[0].op_type in _ORDERINGS | {"Add", "Div", "Min", "Mod", "Sub"}:
            found.append(uses.number(_other(use)))
    for use in uses.readers(uses.made_by({"Shape"}, _VIEWS | _KEEPS_SHAPE), set()):
        found += [uses.number(_other(use))] if use[0].op_type in _ORDERINGS | {"Min"} else []
    for node in uses.nodes:
        found.append(onnx_graph.integer(node, "local_window_size", 0) if node.domain else 0)
        if node.op_type in ("Trilu", "Slice") and len(node.input) > 1:
            number = uses.number(node.input[1]) or 0
            found.append(number if node.op_type == "Trilu" else min(number, 0))
    return sorted({int(abs(each)) for each in found if each and each == int(each) and int(abs(each)) in _WINDOWS})


def find_roles(file: ModelFile, ports: Collection[Port]) -> Roles:
    uses, roles = _Uses(file), Roles()
    for port in ports:
        _read_values(uses, port, roles)
        _read_sizes(uses, port, roles)
        roles.kinds[port.name] = _kind_by_use(uses, port, port.name in roles.rows) or _kind_by_name(port)
    roles.windows = _windows(uses, [name for name, kind in roles.kinds.items() if kind == Kind.POSITION])
    return roles
