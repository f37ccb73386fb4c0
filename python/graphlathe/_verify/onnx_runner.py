"""An ONNX model on ONNX Runtime."""

import os
from collections.abc import Sequence

import numpy as np
import onnx
import onnx.external_data_helper
import onnxruntime as ort

from . import onnx_graph
from .runner import Runner, Values

_MOST_BYTES_IN_MEMORY = 1_500_000_000  # A message must stay under 2 GB.


def own_name(name: str) -> str:
    """Under which a model that is cut at a value gives its own."""
    return f"{name}/before_cut"


def peak_name(name: str) -> str:
    return f"{name}/peak"


class OnnxRunner(Runner):
    """Runs the file itself, unless it is given a changed `model`, or `edited` is set."""

    runtime = f"ONNX Runtime {ort.__version__}"

    def __init__(self, path: str, model: onnx.ModelProto | None = None) -> None:
        self.path = path
        self.model = onnx.load(path, format="protobuf", load_external_data=False) if model is None else model
        self.edited = model is not None
        graph = self.model.graph
        weights = {tensor.name for tensor in graph.initializer} | {
            each.values.name for each in graph.sparse_initializer
        }
        self.inputs = [onnx_graph.to_port(value) for value in graph.input if value.name not in weights]
        self.outputs = [onnx_graph.to_port(value) for value in graph.output]
        self.overridable = {value.name for value in graph.input if value.name in weights and self.model.ir_version >= 4}
        self.is_random = onnx_graph.has_random(self.model)
        self._session: ort.InferenceSession | None = None

    def load(self, optimise: bool = False) -> ort.InferenceSession:
        options = ort.SessionOptions()
        options.log_severity_level = 4
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        # Without it, fused 8-bit kernels saturate on some x86 processors.
        options.add_session_config_entry("session.x64quantprecision", "1")
        if not optimise:
            options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
            options.enable_mem_reuse = False  # Reuse trusts the stored shapes, which may be stale.
        options.add_session_config_entry("session.load_model_format", "ONNX")
        # ONNX Runtime takes no path that is not UTF-8, but does take such a folder for the weights.
        model, edited = self.model, self.edited or not self.path.isprintable()
        if any(onnx_graph.is_exotic(port.dtype) for port in (*self.inputs, *self.outputs)):
            model = self._copy()
            edited |= onnx_graph.widen_ports(model)
        if edited:
            folder = os.fsencode(self._folder())
            options.add_session_config_entry("session.model_external_initializers_file_folder_path", folder)
        source = model.SerializeToString() if edited else self.path
        return ort.InferenceSession(source, options, providers=["CPUExecutionProvider"], enable_fallback=False)

    def start(self) -> ort.InferenceSession:
        if self._session is None:
            self._session = self.load()
        return self._session

    def close(self) -> None:
        self._session = None

    def reset(self) -> None:
        if self.is_random:  # A seeded generator starts again only with its session.
            self.close()

    def run(self, feed: Values) -> Values:
        feed = {name: value for name, value in feed.items() if value is not None}
        for port in self.inputs:
            if (outer := onnx_graph.wide_name(port)) != port.name:
                feed[outer] = feed.pop(port.name).astype(np.float32)
        values = self.start().run(None, feed)
        return {
            port.name: value if onnx_graph.wide_name(port) == port.name else value.astype(port.dtype)
            for port, value in zip(self.outputs, values, strict=True)
        }

    def default(self, name: str) -> np.ndarray | None:
        """The value of an overridable input that is not fed."""
        found = (tensor for tensor in self.model.graph.initializer if tensor.name == name)
        return next((onnx.numpy_helper.to_array(tensor, self._folder()) for tensor in found), None)

    def with_nudged_weights(self, rng: np.random.Generator, least_step: float) -> "OnnxRunner":
        model = self._copy()
        outside = [each for _, each in onnx_graph.constants(model.graph) if each.data_location == each.EXTERNAL]
        sizes = (int(entry.value) for tensor in outside for entry in tensor.external_data if entry.key == "length")
        if outside and sum(sizes) < _MOST_BYTES_IN_MEMORY:
            onnx.external_data_helper.load_external_data_for_model(model, self._folder())
        onnx_graph.nudge_weights(model, rng, least_step)
        return OnnxRunner(self.path, model)

    def with_outputs(self, names: Sequence[str]) -> "OnnxRunner":
        """A copy that gives these inner values too."""
        model, present = self._copy(), {port.name for port in self.outputs}
        model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names if name not in present)
        return OnnxRunner(self.path, model)

    def with_peaks(self, names: Sequence[str]) -> "OnnxRunner":
        """A copy that also gives the largest size within each of these inner values, as float32 under `peak_name`."""
        model, make = self._copy(), onnx.helper.make_node
        for name in names:
            peak = peak_name(name)
            model.graph.node.append(make("Cast", [name], [f"{peak}/float"], to=onnx.TensorProto.FLOAT))
            model.graph.node.append(make("Abs", [f"{peak}/float"], [f"{peak}/sizes"]))
            model.graph.node.append(make("ReduceMax", [f"{peak}/sizes"], [peak], keepdims=0))
            model.graph.output.add(name=peak)
        return OnnxRunner(self.path, model)

    def with_cuts(self, values: Values) -> "OnnxRunner":
        """A copy that takes these inner values as inputs, and gives what it made of them as outputs."""
        model = self._copy()
        for node in model.graph.node:
            node.output[:] = [own_name(name) if name in values else name for name in node.output]
        for name, value in values.items():
            kind = onnx.helper.np_dtype_to_tensor_dtype(value.dtype)
            model.graph.input.append(onnx.helper.make_tensor_value_info(name, kind, [None] * value.ndim))
            model.graph.output.add(name=own_name(name))
        return OnnxRunner(self.path, model)

    def _copy(self) -> onnx.ModelProto:
        model = onnx.ModelProto()
        model.CopyFrom(self.model)
        return model

    def _folder(self) -> str:
        return os.path.dirname(os.path.abspath(self.path))
