"""An ONNX file, read without its weights: those stay in the file, and are mapped."""

import mmap
import os
from collections import Counter
from collections.abc import Iterator, Mapping

import numpy as np
import onnx
import onnx.inliner
from onnx import TensorProto, helper, numpy_helper

from . import onnx_graph
from .runner import Array

_OWN_FILE = "graphlathe.own"
_LEAST_MAPPED = 1024  # A smaller tensor may be a shape, which ONNX Runtime must see as it loads.
_BLOCK = 1 << 20
_LENGTH_DELIMITED = 2
_FLOAT_DATA, _RAW_DATA = 4, 9
# By message and field number: the messages within which a weight may lie.
_NESTED: dict[str, dict[int, str]] = {
    "model": {7: "graph"},
    "graph": {1: "node", 5: "tensor"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph", 11: "graph"},
}


def _read_varint(data: mmap.mmap, at: int) -> tuple[int, int]:
    number = shift = 0
    while (byte := data[at]) & 0x80:
        number, shift, at = number | (byte & 0x7F) << shift, shift + 7, at + 1
    return number | byte << shift, at + 1


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + _varint(number >> 7)


def _large_fields(data: mmap.mmap, at: int, end: int) -> Iterator[tuple[int, int, int, int]]:
    """Of each: its number, and where its key starts, its content starts, and it ends."""
    while at < end:
        start = at
        key, at = _read_varint(data, at)
        if key & 7 == _LENGTH_DELIMITED:
            size, at = _read_varint(data, at)
            if size >= _LEAST_MAPPED:
                yield key >> 3, start, at, at + size
            at += size
        elif key & 7 == 0:
            at = _read_varint(data, at)[1]
        else:
            at += {1: 8, 5: 4}.get(key & 7, 0)


def _without_weights(data: mmap.mmap, message: str, at: int, end: int) -> bytes:
    """The message, with each large tensor turned into external data that lies in the file itself."""
    parts = []
    fields = list(_large_fields(data, at, end))
    for number, start, content, stop in fields:
        if message == "tensor" and number in (_FLOAT_DATA, _RAW_DATA) and len(fields) == 1:
            rest = TensorProto.FromString(data[at:start] + data[stop:end])
            if rest.float_data or rest.data_location == TensorProto.EXTERNAL:
                break
            rest.data_location = TensorProto.EXTERNAL
            for key, value in ("location", _OWN_FILE), ("offset", content), ("length", stop - content):
                rest.external_data.add(key=key, value=str(value))
            return rest.SerializeToString()
        if nested := _NESTED.get(message, {}).get(number):
            inner = _without_weights(data, nested, content, stop)
            parts += [data[at:start], _varint(number << 3 | _LENGTH_DELIMITED), _varint(len(inner)), inner]
            at = stop
    return b"".join([*parts, data[at:end]])


def _map(path: str) -> mmap.mmap:
    with open(path, "rb") as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


def is_mapped(tensor: TensorProto) -> bool:
    return tensor.data_location == TensorProto.EXTERNAL


def location_of(tensor: TensorProto) -> str:
    return next(entry.value for entry in tensor.external_data if entry.key == "location")


class ModelFile:
    """In `model`, functions are inlined, and each mapped tensor is an initializer of the main graph.

    `data` gives the paths of external data that does not lie beside the model, by location.
    """

    def __init__(self, path: str, data: Mapping[str, str] | None = None) -> None:
        self.path, self._paths = path, dict(data or {})
        self._maps = {_OWN_FILE: (own := _map(path))}
        self.model = onnx.ModelProto.FromString(_without_weights(own, "model", 0, len(own)))
        if self.model.functions:
            onnx_graph.pass_default_attributes(self.model)
            self.model = onnx.inliner.inline_local_functions(self.model)
        self._rename_odd_locations()
        self._hoist_weights()
        # Whether a runtime that is given `path` would not get what `model` says.
        self.edited = bool(data) or not path.isprintable()
        self.weight_bytes = sum(self.content(each).size for each in self.model.graph.initializer if is_mapped(each))
        self.release()

    @property
    def data_paths(self) -> Mapping[str, str]:
        return self._paths

    def locations(self) -> dict[str, str]:
        """The paths of the external data that lies beside the model, by location."""
        folder = os.path.dirname(self.path)
        return {each: os.path.join(folder, each) for each in self._maps if each not in (_OWN_FILE, *self._paths)}

    def mapping(self, location: str) -> mmap.mmap:
        if location not in self._maps:
            folders = (os.path.dirname(path) for path in (os.path.abspath(self.path), os.path.realpath(self.path)))
            beside = [os.path.join(folder, location) for folder in folders]
            self._maps[location] = _map(self._paths.get(location) or next(filter(os.path.exists, beside), beside[0]))
        return self._maps[location]

    def content(self, tensor: TensorProto) -> Array:
        """The bytes of a tensor, as ONNX packs them."""
        if not is_mapped(tensor):
            if not tensor.HasField("raw_data") and tensor.data_type != TensorProto.STRING:
                tensor = numpy_helper.from_array(numpy_helper.to_array(tensor))
            return np.frombuffer(tensor.raw_data or repr(list(tensor.string_data)).encode(), np.uint8)
        entries = {entry.key: entry.value for entry in tensor.external_data}
        unpacked = int(np.prod(tensor.dims)) * helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize
        start, length = int(entries.get("offset", 0)), int(entries.get("length", unpacked))
        if not length:
            return np.empty(0, np.uint8)
        return np.frombuffer(self.mapping(entries["location"]), np.uint8)[start : start + length]

    def array(self, tensor: TensorProto) -> Array:
        dtype = helper.tensor_dtype_to_np_dtype(tensor.data_type)
        if is_mapped(tensor) and not onnx_graph.is_exotic(dtype):
            return self.content(tensor).view(dtype).reshape(tuple(tensor.dims))
        return numpy_helper.to_array(self._loaded(tensor) if is_mapped(tensor) else tensor)

    def holds_same(self, tensor: TensorProto, other_file: "ModelFile", other: TensorProto) -> bool:
        if tensor.data_type != other.data_type or tensor.dims != other.dims:
            return False
        first, second = self.content(tensor), other_file.content(other)
        if first.size <= _LEAST_MAPPED or first.size != second.size:
            return first.size == second.size and first.tobytes() == second.tobytes()
        if first.size % 8 == 0:
            first, second = first.view(np.uint64), second.view(np.uint64)
        same = all(
            np.array_equal(first[at : at + _BLOCK], second[at : at + _BLOCK]) for at in range(0, first.size, _BLOCK)
        )
        if first.nbytes > _BLOCK:
            self.release()
        return same

    def release(self) -> None:
        """Gives back the pages that were touched, which count as this process's memory."""
        for mapping in self._maps.values():
            mapping.madvise(mmap.MADV_DONTNEED)

    def _loaded(self, tensor: TensorProto) -> TensorProto:
        content = self.content(tensor).tobytes()
        return TensorProto(name=tensor.name, data_type=tensor.data_type, dims=tensor.dims, raw_data=content)

    def _rename_odd_locations(self) -> None:
        """A location that is not UTF-8 comes as bytes, which ONNX Runtime does not take."""
        for _, tensor in onnx_graph.constants(self.model.graph):
            for entry in tensor.external_data:
                location: str | bytes = entry.value
                if entry.key == "location" and isinstance(location, bytes):
                    entry.value = location.hex()
                    self._maps[entry.value] = self.mapping(os.fsdecode(location))

    def _hoist_weights(self) -> None:
        """ONNX Runtime takes no other tensor from memory than an initializer of the main graph."""
        main, *inner = graphs = list(onnx_graph.graphs(self.model.graph))
        for graph in graphs:
            attributes = ((node, each) for node in graph.node for each in node.attribute if each.HasField("t"))
            held = [(each.t, node.op_type == "Constant") for node, each in attributes]
            for tensor, is_weight in [*held, *((each, True) for each in graph.initializer)]:
                if is_mapped(tensor) and (not is_weight or self.content(tensor).size < _LEAST_MAPPED):
                    tensor.CopyFrom(self._loaded(tensor))
        definitions = Counter(name for graph in graphs for name in onnx_graph.defined_names(graph))
        for graph in [*reversed(inner), main]:
            outputs = {value.name for value in graph.output}
            blocks = (node for node in graph.node if graph is not main and onnx_graph.integer(node, "block_size", 0))
            fused = {name for node in blocks for name in node.input}
            for name, tensor in _take_mapped(graph, initializers=graph is not main):
                main.initializer.append(tensor)
                if definitions[name] == 1 and name not in outputs and name not in fused:
                    main.initializer[-1].name = name
                    continue
                main.initializer[-1].name = hoisted = f"{name}/weight{len(main.initializer)}"
                identity = [helper.make_node("Identity", [hoisted], [name])]
                for node in reversed(_copy(hoisted, name, tensor) if name in fused else identity):
                    graph.node.insert(0, node)


def _copy(source: str, target: str, tensor: TensorProto) -> list[onnx.NodeProto]:
    """Nodes that the runtime folds into a constant of their own graph. It fuses no other weight in blocks."""
    wide = TensorProto.INT8 if tensor.data_type in (TensorProto.INT4, TensorProto.UINT4) else tensor.data_type
    names = [f"{source}/{each}" for each in ("wide", "start", "end", "copy")]
    return [
        helper.make_node("Cast", [source], [names[0]], to=wide),
        helper.make_node("Constant", [], [names[1]], value_ints=[0]),
        helper.make_node("Constant", [], [names[2]], value_ints=[tensor.dims[0]]),
        helper.make_node("Slice", names[:3], [names[3]]),
        helper.make_node("Cast", [names[3]], [target], to=tensor.data_type),
    ]


def _take_mapped(graph: onnx.GraphProto, initializers: bool) -> list[tuple[str, TensorProto]]:
    """Removes the Constant nodes whose tensors are mapped, and perhaps such initializers."""
    taken = []
    for index in reversed(range(len(graph.node))):
        node = graph.node[index]
        if node.op_type == "Constant" and node.attribute and is_mapped(node.attribute[0].t):
            taken.append((node.output[0], graph.node.pop(index).attribute[0].t))
    for index in reversed(range(len(graph.initializer) if initializers else 0)):
        if is_mapped(graph.initializer[index]):
            taken.append((graph.initializer[index].name, graph.initializer.pop(index)))
    return taken
