"""A whole ONNX model on ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime as ort

from . import onnx_graph
from .model_file import ModelFile
from .program import RUNTIME, open_session, run_session, session_options
from .runner import Runner, Values

_MOST_PACKED_BYTES = 1 << 28  # Kernels that pack their weights ahead keep a second copy of them.


class OnnxRunner(Runner):
    """Runs the file itself, unless its model was edited."""

    runtime = RUNTIME

    def __init__(self, file: ModelFile, optimise: bool = False, exact_int8: bool = False) -> None:
        """Without `exact_int8`, fused 8-bit kernels saturate on some x86 processors. With it, some do not load."""
        self.file, self._optimise, self._exact_int8 = file, optimise, exact_int8
        graph = file.model.graph
        weights = {each.name for each in graph.initializer} | {each.values.name for each in graph.sparse_initializer}
        self.inputs = [onnx_graph.to_port(value) for value in graph.input if value.name not in weights]
        self.outputs = [onnx_graph.to_port(value) for value in graph.output]
        self.overridable = {value.name for value in graph.input if value.name in weights and file.model.ir_version >= 4}
        self.ports_with_defaults = [onnx_graph.to_port(each) for each in graph.input if each.name in self.overridable]
        self.is_random = onnx_graph.has_random(file.model)
        self._session: ort.InferenceSession | None = None
        self._has_run = False
        self._has_loop = any(node.op_type == "Loop" for node in onnx_graph.nodes(graph))

    def start(self) -> ort.InferenceSession:
        if self._session is None:
            self._session, self._has_run = self._load(), False
        return self._session

    def _options(self) -> ort.SessionOptions:
        options = session_options(self._optimise)
        options.add_session_config_entry("session.x64quantprecision", str(int(self._exact_int8)))
        if self.file.weight_bytes > _MOST_PACKED_BYTES:
            options.add_session_config_entry("session.disable_prepacking", "1")
        return options

    def _load(self) -> ort.InferenceSession:
        options = self._options()
        if self.file.edited or any(onnx_graph.is_exotic(port.dtype) for port in (*self.inputs, *self.outputs)):
            model = onnx.ModelProto()
            model.CopyFrom(self.file.model)
            onnx_graph.widen_ports(model.graph)
            return open_session(model, self.file, options)
        return ort.InferenceSession(self.file.path, options, ["CPUExecutionProvider"], enable_fallback=False)

    def close(self) -> None:
        self._session = None
        self.file.release()

    def reset(self) -> None:
        if self.is_random and self._has_run:  # A seeded generator starts again only with its session.
            self.close()

    def run(self, feed: Values) -> Values:
        feed = {name: value for name, value in feed.items() if value is not None}
        for port in self.inputs:
            if (outer := onnx_graph.wide_name(port)) != port.name:
                feed[outer] = feed.pop(port.name).astype(np.float32)
        session, self._has_run = self.start(), True
        return {
            port.name: value if onnx_graph.wide_name(port) == port.name else value.astype(port.dtype)
            for port, value in zip(
                self.outputs, run_session(session, feed, self.time_limit if self._has_loop else None), strict=True
            )
        }

    def default(self, name: str) -> np.ndarray | None:
        """The value of an overridable input that is not fed."""
        return next((self.file.array(each) for each in self.file.model.graph.initializer if each.name == name), None)


class StockRunner(OnnxRunner):
    """With the settings that users have, so that its results and its speed are theirs. 0 threads are one per core."""

    def __init__(self, file: ModelFile, threads: int = 0) -> None:
        super().__init__(file, optimise=True)
        self._threads = threads

    def _options(self) -> ort.SessionOptions:
        options = ort.SessionOptions()
        options.log_severity_level, options.intra_op_num_threads = 4, self._threads
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        options.add_session_config_entry("session.load_model_format", "ONNX")
        return options

    def reset(self) -> None:
        """Seeded generators go on, alike in two models that get the same inputs in the same order."""
