"""A GraphDef or a SavedModel on TensorFlow."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")

import numpy as np
import tensorflow as tf
from google.protobuf import message, text_format

from .runner import Port, Runner, Selection, UnverifiedError, Values

SAVED_MODEL_FILES = ("saved_model.pb", "saved_model.pbtxt")


class SessionRunner(Runner):
    """Feeds and fetches the tensors that the result's inputs and outputs are named after."""

    def __init__(self, session: Any, selection: Selection, inputs: dict[str, str], outputs: dict[str, str]) -> None:
        self.runtime = f"TensorFlow {tf.__version__}"
        self._session = session
        self._feeds = self._tensors(selection.result_inputs, inputs)
        self._fetches = self._tensors(selection.result_outputs, outputs)
        self.inputs = [_port(port, self._feeds[port.name]) for port in selection.result_inputs]
        self.outputs = [_port(port, self._fetches[port.name]) for port in selection.result_outputs]

    def _tensors(self, ports: Sequence[Port], signature: dict[str, str]) -> dict[str, Any]:
        tensors = {}
        for port in ports:
            name = signature.get(port.name, port.name)
            try:
                tensors[port.name] = self._session.graph.get_tensor_by_name(name if ":" in name else f"{name}:0")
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


def _session(graph: Any) -> Any:
    return tf.compat.v1.Session(graph=graph, config=_config())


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
    try:
        return tf.compat.v1.GraphDef.FromString(data)
    except message.DecodeError:
        raise UnverifiedError(f"TensorFlow cannot read {path} as a GraphDef") from None


def _open_graph(path: Path, selection: Selection) -> Runner:
    graph_def = _read_graph(path)
    for node in graph_def.node:
        node.device = ""
        if node.op == "_Retval":  # A session adds its own.
            node.op = "Identity"
            del node.attr["index"]
    unsorted = _settle(graph_def)
    with tf.Graph().as_default() as graph:
        tf.import_graph_def(graph_def, name="")
    runner = SessionRunner(_session(graph), selection, {}, {})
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


def _open_saved_model(folder: Path, selection: Selection) -> Runner:
    """TF1's loader takes the SavedModels of both versions, and can feed and fetch any tensor."""
    from tensorflow.python.saved_model import loader_impl

    loader = loader_impl.SavedModelLoader(str(folder))
    tags = _choose_tags(loader.saved_model, selection.tags)
    unsorted = _settle(loader.get_meta_graph_def_from_tags(tags).graph_def)
    with tf.Graph().as_default() as graph:
        session = _session(graph)
        meta_graph = loader.load(session, tags, clear_devices=True)
    runner = SessionRunner(session, selection, *_signature_names(meta_graph, selection.signature))
    runner.unsorted_top_ks = unsorted
    return runner


def open_runner(path: str, selection: Selection) -> Runner:
    source = Path(path)
    if source.name in SAVED_MODEL_FILES:
        source = source.parent
    return _open_saved_model(source, selection) if source.is_dir() else _open_graph(source, selection)
