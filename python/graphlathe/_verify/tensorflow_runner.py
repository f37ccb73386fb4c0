"""A GraphDef, a checkpoint or a SavedModel on TensorFlow."""

import contextlib
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")

import numpy as np
import tensorflow as tf
from google.protobuf import message, text_format

from .runner import Port, Runner, Selection, UnverifiedError, Values

SAVED_MODEL_FILES = ("saved_model.pb", "saved_model.pbtxt")
_FILL_TABLES = "init_all_tables"


class SessionRunner(Runner):
    """Feeds and fetches the tensors that the result's inputs and outputs are named after."""

    def __init__(
        self,
        graph: Any,
        load: Callable[[Any], Any],
        selection: Selection,
        inputs: dict[str, str],
        outputs: dict[str, str],
    ) -> None:
        """`load` gives the variables and tables of a new session their values."""
        self.runtime = f"TensorFlow {tf.__version__}"
        self._graph, self._load = graph, load
        self._start()
        self.states = selection.states()
        hidden = {name for state in self.states for name in (state.input, state.output)}
        fed = [port for port in selection.result_inputs if port.name not in hidden]
        fetched = [port for port in selection.result_outputs if port.name not in hidden]
        self._feeds, self._fetches = self._tensors(fed, inputs), self._tensors(fetched, outputs)
        self.inputs = [_port(port, self._feeds[port.name]) for port in fed]
        self.outputs = [_port(port, self._fetches[port.name]) for port in fetched]

    def _start(self) -> None:
        self._session = tf.compat.v1.Session(graph=self._graph, config=_config())
        with self._graph.as_default():
            self._load(self._session)

    def reset(self) -> None:
        if self.states:
            self._session.close()
            self._start()

    def _tensors(self, ports: Sequence[Port], signature: dict[str, str]) -> dict[str, Any]:
        tensors = {}
        for port in ports:
            name = signature.get(port.name, port.name)
            try:
                tensors[port.name] = self._graph.get_tensor_by_name(name if ":" in name else f"{name}:0")
            except (KeyError, ValueError, TypeError):
                raise UnverifiedError(
                    f'the original has no tensor "{port.name}"', "give the --signature and --tag of the conversion"
                ) from None
        return tensors

    def run(self, feed: Values) -> Values:
        options = tf.compat.v1.RunOptions(timeout_in_ms=int(1000 * (self.time_limit or 0)))
        try:
            results = self._session.run(
                self._fetches, {self._feeds[name]: each for name, each in feed.items()}, options
            )
        except tf.errors.DeadlineExceededError:
            raise TimeoutError from None
        return {name: _array(value) for name, value in results.items()}


def _array(value: Any) -> Any:
    """TensorFlow gives strings as bytes, and ONNX Runtime as text."""
    array = np.asarray(value, dtype=object if isinstance(value, bytes) else None)
    return np.vectorize(bytes.decode, otypes=[object])(array) if array.dtype == object else array


def _port(result: Port, tensor: Any) -> Port:
    """Where the graph knows no rank, the user gave one for the conversion."""
    shape = result.shape if tensor.shape.rank is None else tuple(tensor.shape.as_list())
    return Port(result.name, np.dtype(tensor.dtype.base_dtype.as_numpy_dtype), shape)


def _config() -> Any:
    """With Grappler and constant folding off, so that the graph runs as it was written."""
    config = tf.compat.v1.ConfigProto(allow_soft_placement=True, device_count={"GPU": 0})
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    config.graph_options.optimizer_options.opt_level = tf.compat.v1.OptimizerOptions.L0
    return config


def _settle(graph_def: Any) -> int:
    """Takes from TensorFlow the freedoms that it has with a graph. Returns the number of unsorted TopK operators."""
    unsorted = 0
    for node in (*graph_def.node, *(node for function in graph_def.library.function for node in function.node_def)):
        if node.op in ("PartitionedCall", "StatefulPartitionedCall"):  # A call has a configuration of its own.
            node.attr["config_proto"].s, node.attr["config"].s = _config().SerializeToString(), b""
        elif node.op in ("TopK", "TopKV2") and "sorted" in node.attr and not node.attr["sorted"].b:
            node.attr["sorted"].b = True
            unsorted += 1
    return unsorted


def _read_graph(path: Path) -> Any:
    data, graph_def = path.read_bytes(), tf.compat.v1.GraphDef()
    try:
        return text_format.Parse(data.decode("utf-8-sig"), graph_def)
    except (UnicodeDecodeError, text_format.ParseError):
        pass
    for kind in (tf.compat.v1.GraphDef, tf.compat.v1.MetaGraphDef):
        with contextlib.suppress(message.DecodeError):
            parsed = kind.FromString(data)
            nodes = getattr(parsed, "graph_def", parsed).node
            if nodes and all(node.op.isidentifier() for node in nodes):
                return parsed
    raise UnverifiedError(f"TensorFlow cannot read {path} as a GraphDef")


def _open_graph(path: Path, selection: Selection) -> Runner:
    parsed = _read_graph(path)
    graph_def, saver = getattr(parsed, "graph_def", parsed), None
    for node in graph_def.node:
        node.device = ""
        if node.op == "_Retval":  # A session adds its own.
            node.op = "Identity"
            del node.attr["index"]
    unsorted = _settle(graph_def)
    with tf.Graph().as_default() as graph:
        if parsed is graph_def:
            tf.import_graph_def(graph_def, name="")
        else:
            saver = tf.compat.v1.train.import_meta_graph(parsed)

    def load(session: Any) -> None:
        if saver:
            saver.restore(session, str(path.with_suffix("")))
        if any(node.name == _FILL_TABLES for node in graph_def.node):
            session.run(_FILL_TABLES)

    runner = SessionRunner(graph, load, selection, {}, {})
    runner.unsorted_top_ks = unsorted
    return runner


def _choose_tags(saved_model: Any, asked: Sequence[str]) -> list[str]:
    present = [list(meta.meta_info_def.tags) for meta in saved_model.meta_graphs]
    tags = [tag for item in asked for tag in item.split(",")]
    return tags or (present[0] if len(present) == 1 else ["serve"])


def _signature_names(meta_graph: Any, asked: str) -> list[dict[str, str]]:
    """The tensors of the inputs and of the outputs, by their keys."""
    names = [name for name in meta_graph.signature_def if not name.startswith("__saved_model_")]
    chosen = asked or (names[0] if len(names) == 1 else "serving_default")
    if chosen not in names:
        return [{}, {}]
    signature = meta_graph.signature_def[chosen]
    return [{key: info.name for key, info in side.items()} for side in (signature.inputs, signature.outputs)]


def _writes_from_copies(graph: Any) -> list[Any]:
    """Of a Keras 3 layer, `tf.saved_model.save` has the saver restore copies of the variables. These fill the rest."""
    writes = []
    with graph.as_default():
        for read in graph.get_operations():
            copy = read.name.removesuffix("/Initializer/ReadVariableOp")
            if copy != read.name:
                handle = graph.get_tensor_by_name(f"{copy}:0")
                value = tf.raw_ops.ReadVariableOp(resource=handle, dtype=read.outputs[0].dtype)
                writes.append(tf.raw_ops.AssignVariableOp(resource=read.inputs[0], value=value))
    return writes


def _open_saved_model(folder: Path, selection: Selection) -> Runner:
    """TF1's loader takes the SavedModels of both versions, and can feed and fetch any tensor."""
    from tensorflow.python.saved_model import loader_impl

    loader = loader_impl.SavedModelLoader(str(folder))
    tags = _choose_tags(loader.saved_model, selection.tags)
    meta_graph = loader.get_meta_graph_def_from_tags(tags)
    unsorted = _settle(meta_graph.graph_def)
    graph = tf.Graph()
    saver, _ = loader.load_graph(graph, tags, clear_devices=True)
    writes = _writes_from_copies(graph) if meta_graph.HasField("object_graph_def") else []

    def load(session: Any) -> None:
        loader.restore_variables(session, saver)
        session.run(writes)
        loader.run_init_ops(session, tags)

    runner = SessionRunner(graph, load, selection, *_signature_names(meta_graph, selection.signature))
    runner.unsorted_top_ks = unsorted
    return runner


def open_runner(path: str, selection: Selection) -> Runner:
    source = Path(path)
    if source.name in SAVED_MODEL_FILES:
        source = source.parent
    return _open_saved_model(source, selection) if source.is_dir() else _open_graph(source, selection)
