"""Some nodes of a graph, on ONNX Runtime."""

import os
import re
import threading
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort
from onnx import TensorProto, helper

from .graph import Graph, Node
from .model_file import ModelFile, is_mapped, location_of
from .onnx_graph import is_exotic
from .runner import Array, Values

RUNTIME = f"ONNX Runtime {ort.__version__}"
ENDLESS = "a loop did not end"
_BYTES_WORTH_THREADS = 1 << 18
_MOST_THREADS = 4  # Each of many sessions keeps its own.
_CHUNK_NODES, _CHUNK_BYTES = 32, 1 << 25
_WIDE = "/as_float32"


class LoadError(Exception):
    """ONNX Runtime does not take the nodes, whatever their inputs hold."""


def session_options(optimise: bool) -> ort.SessionOptions:
    options = ort.SessionOptions()
    options.log_severity_level = 4
    options.enable_cpu_mem_arena = False  # An arena never gives back what the largest inputs took.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.add_session_config_entry("session.load_model_format", "ONNX")
    if not optimise:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.enable_mem_reuse = False  # Reuse trusts the stored shapes, which may be stale.
        options.enable_mem_pattern = False
    return options


def open_session(model: onnx.ModelProto, file: ModelFile, options: ort.SessionOptions) -> ort.InferenceSession:
    """For a model whose mapped initializers lie in `file`."""
    if locations := sorted({location_of(each) for each in model.graph.initializer if is_mapped(each)}):
        mappings = [file.mapping(location) for location in locations]
        options.add_session_config_entry("session.use_external_initializer_file_buffers_directly", "1")
        options.add_external_initializers_from_files_in_memory(locations, mappings, list(map(len, mappings)))
    return ort.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"], enable_fallback=False)


def run_session(session: ort.InferenceSession, feed: Values, limit: float | None) -> Any:
    if limit is None:
        return session.run(None, feed)
    options = ort.RunOptions()
    watchdog = threading.Timer(limit, setattr, (options, "terminate", True))
    watchdog.start()
    try:
        return session.run(None, feed, options)
    except Exception:
        if options.terminate:
            raise TimeoutError from None
        raise
    finally:
        watchdog.cancel()


def _parse_type(text: str) -> onnx.TypeProto:
    """From ONNX Runtime's words, such as `seq(tensor(float))`."""
    kind, inner = text[:-1].split("(", 1)
    if kind == "map":
        key, value = inner.split(",", 1)
        value = value if "(" in value else f"tensor({value})"
        return helper.make_map_type_proto(TensorProto.DataType.Value(key.upper()), _parse_type(value))
    if kind in ("seq", "optional"):
        wrap = helper.make_sequence_type_proto if kind == "seq" else helper.make_optional_type_proto
        return wrap(_parse_type(inner))
    return helper.make_tensor_type_proto(TensorProto.DataType.Value(inner.upper()), None)


def _element_type(dtype: np.dtype[Any]) -> int:
    return TensorProto.STRING if dtype.kind in "OUS" else helper.np_dtype_to_tensor_dtype(dtype)


class Program:
    """Weights go in as inputs, which ONNX Runtime reads where they lie: a program that is kept holds none.

    The types of the other inputs are those of the first values that it is given.
    """

    def __init__(self, graph: Graph, nodes: Sequence[Node], outputs: Iterable[str]) -> None:
        self._graph, self.outputs, self.inputs = graph, list(outputs), graph.inputs_of(nodes)
        # An Identity takes no maps, and sequences only in later opsets, so those that mark outputs are not run.
        read = {name for node in nodes for name in node.reads}
        marks = (node for node in nodes if node.marks_output and node.outputs[0] not in read)
        self._sources = {node.outputs[0]: node.inputs[0] for node in marks if node.inputs[0] not in graph.constants}
        self._nodes = nodes = [node for node in nodes if node.outputs[0] not in self._sources]
        self._fed = graph.inputs_of(nodes)
        wanted = dict.fromkeys(self._sources.get(name, name) for name in self.outputs)
        self._computed = [name for name in wanted if name not in self.inputs]
        self._initializers: dict[str, onnx.TensorProto] = {}
        self._weights: Values = {}
        for name in (name for node in nodes for name in node.reads if name in graph.constants):
            tensor = graph.constants[name]
            if is_mapped(tensor) and not is_exotic(helper.tensor_dtype_to_np_dtype(tensor.data_type)):
                self._weights[name] = graph.file.array(tensor)
            else:
                self._initializers[name] = tensor
        self._is_random = any(node.is_random for node in nodes)
        self._has_loop = any("Loop" in node.operators for node in nodes)
        self._session: ort.InferenceSession | None = None
        self._signature: list[Any] = []
        self._needs_sizes = False
        self._dtypes: dict[str, np.dtype[Any]] = {}

    def run(self, feed: Values, limit: float | None = None) -> Values:
        """Raises `TimeoutError` where a loop has not ended within `limit` seconds."""
        values = {name: feed[name] for name in self.inputs}
        values |= self._compute({name: values[name] for name in self._fed}, limit) if self._computed else {}
        return {name: values[self._sources.get(name, name)] for name in self.outputs}

    def _compute(self, values: Values, limit: float | None) -> Values:
        # A seeded generator starts again only with its session.
        if self._session is None or self._signature_of(values) != self._signature or self._is_random:
            self._session = self._load(values)
            self._signature = self._signature_of(values)
        given = dict(self._weights)
        for name, value in values.items():
            if isinstance(value, np.ndarray) and is_exotic(value.dtype):
                given[name + _WIDE] = value.astype(np.float32)
            elif value is not None:
                given[name] = value
        results = dict(
            zip(self._computed, run_session(self._session, given, limit if self._has_loop else None), strict=True)
        )
        return results | {name: results[name].astype(dtype) for name, dtype in self._dtypes.items() if is_exotic(dtype)}

    def _declared_shape(self, value: Array) -> list[int | None]:
        return list(value.shape) if self._needs_sizes else [None] * value.ndim

    def _signature_of(self, values: Values) -> list[Any]:
        return [(each.dtype, self._declared_shape(each)) for each in values.values() if isinstance(each, np.ndarray)]

    def find_dtypes(self, feed: Values) -> dict[str, np.dtype[Any]]:
        """Of the outputs that it computes, where they are tensors."""
        if self._computed:
            self._load(feed)
        return self._dtypes

    def _load(self, feed: Values) -> ort.InferenceSession:
        try:
            session = self._open(model := self._model(feed))
        except LoadError:
            # ONNX infers some shapes wrongly from unknown sizes. In a whole model, the stored shapes overrule that.
            self._needs_sizes = True
            session = self._open(model := self._model(feed))
        for name, output in zip(self._computed, session.get_outputs(), strict=True):
            kind = _parse_type(output.type)
            if kind.HasField("tensor_type"):
                self._dtypes[name] = helper.tensor_dtype_to_np_dtype(kind.tensor_type.elem_type)
            else:
                self._graph.containers[name] = kind
        exotic = [each for each in model.graph.output if is_exotic(self._dtypes.get(each.name, np.dtype(object)))]
        for output in exotic:
            model.graph.node.append(
                helper.make_node("Cast", [output.name], [output.name + _WIDE], to=TensorProto.FLOAT)
            )
            output.name += _WIDE
        return self._open(model) if exotic else session

    def _model(self, feed: Values) -> onnx.ModelProto:
        whole = self._graph.file.model
        model = onnx.ModelProto(ir_version=max(whole.ir_version, 4), opset_import=whole.opset_import)
        model.functions.extend(whole.functions)
        graph = model.graph
        graph.name = "segment"
        for name in self._fed:
            value = feed[name]
            if name in self._graph.containers:
                graph.input.add(name=name, type=self._graph.containers[name])
                continue
            element = _element_type(value.dtype)
            if is_exotic(value.dtype):
                graph.node.append(helper.make_node("Cast", [name + _WIDE], [name], to=element))
                name, element = name + _WIDE, TensorProto.FLOAT
            graph.input.append(helper.make_tensor_value_info(name, element, self._declared_shape(value)))
        for name, weight in self._weights.items():
            graph.input.append(helper.make_tensor_value_info(name, _element_type(weight.dtype), weight.shape))
        for name, tensor in self._initializers.items():
            graph.initializer.append(tensor)
            graph.initializer[-1].name = name
        graph.node.extend(node.proto for node in self._nodes)
        graph.output.extend(onnx.ValueInfoProto(name=name) for name in self._computed)
        return model

    def _open(self, model: onnx.ModelProto) -> ort.InferenceSession:
        options = session_options(optimise=False)
        is_heavy = sum(weight.nbytes for weight in self._weights.values()) >= _BYTES_WORTH_THREADS
        options.intra_op_num_threads = min(_MOST_THREADS, os.cpu_count() or 1) if is_heavy else 1
        try:
            return open_session(model, self._graph.file, options)
        except Exception as error:
            raise LoadError(error) from None


def brief(error: Exception) -> str:
    """A runtime's complaint, without its own source lines."""
    if isinstance(error, TimeoutError):
        return ENDLESS
    text = " ".join(str(error).split())
    text = re.sub(r"^\[ONNXRuntimeError\] : \d+ : \w+ : |/\S+\.(cc|h):\d+ ", "", text)
    return text if len(text) < 500 else f"{text[:200]} ... {text[-280:]}"


class Execution:
    """One run of a graph that goes only as far as it is asked, so that values can be dropped along the way."""

    def __init__(self, chunks: Sequence[tuple[Node, Program]], feed: Values, kept_until: dict[str, int]) -> None:
        self.values, self._chunks, self._next = dict(feed), chunks, 0
        self._kept_until = kept_until
        self._last_read = {name: index for index, (_, program) in enumerate(chunks) for name in program.inputs}

    def is_behind(self, position: int) -> bool:
        return self._next < len(self._chunks) and self._chunks[self._next][0].position <= position

    def advance(self, position: int, time: int, limit: float | None, guard: Callable[[Node, Values], None]) -> None:
        """Runs up to the node at `position`. A value goes once no node reads it and `time` is past its `kept_until`."""
        while self.is_behind(position):
            for name in list(self.values):
                if self._last_read.get(name, -1) < self._next and self._kept_until.get(name, -1) < time:
                    del self.values[name]
            guard(self._chunks[self._next][0], self.values)
            self.values |= self._chunks[self._next][1].run(self.values, limit)
            self._next += 1


def chunks_of(graph: Graph, starts_chunk: Callable[[Node], bool] = lambda _: False) -> list[tuple[Node, Program]]:
    """Programs that give all values of the graph, each with its first node. What one gives is small enough to hold."""
    parts: list[list[Node]] = []
    weight_bytes = 0
    for node in graph.nodes:
        if not parts or len(parts[-1]) == _CHUNK_NODES or weight_bytes > _CHUNK_BYTES or starts_chunk(node):
            parts.append([])
            weight_bytes = 0
        parts[-1].append(node)
        weights = (graph.constants[name] for name in node.reads if name in graph.constants)
        weight_bytes += sum(graph.file.content(each).size for each in weights if is_mapped(each))
    return [(part[0], Program(graph, part, (name for node in part for name in node.outputs))) for part in parts]
