"""Plants single seeded faults in simplified models, and counts how many `verify` catches, and where.

Whether a fault changes any value is decided apart from the verifier: ONNX Runtime runs the faulty node, or for a node
within a subgraph the whole model, beside the sound one on the inputs that the sound result was verified on, and on
further ones with other floats of three sizes.
"""

import argparse
import random
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort
from measuring import heading, row
from onnx import numpy_helper

import graphlathe as gl
from graphlathe._verify import onnx_graph
from graphlathe._verify.comparison import Comparison, Request
from graphlathe._verify.worker import Worker

SIBLINGS = [
    ("Add", "Sub", "Mul", "Div"),
    ("Relu", "Sigmoid", "Tanh", "Erf", "Neg", "Abs", "HardSwish", "Sqrt"),
    ("Sin", "Cos"),
    ("Softmax", "LogSoftmax"),
    ("ReduceMean", "ReduceMax"),
    ("GlobalAveragePool", "GlobalMaxPool"),
    ("Less", "Greater", "Equal", "LessOrEqual"),
    ("And", "Or"),
]
Tensors = dict[str, onnx.TensorProto]


def wrong_weight(rng: random.Random, graph: onnx.GraphProto, node: onnx.NodeProto, tensors: Tensors) -> str | None:
    """One element moves by the tensor's usual size, in a copy that only this node reads."""
    ports = [port for port, name in enumerate(node.input) if name in tensors and np.prod(tensors[name].dims)]
    if not ports:
        return None
    values = numpy_helper.to_array(tensors[node.input[port := rng.choice(ports)]]).copy()
    if values.dtype.kind not in "fiu":
        return None
    usual = np.sqrt(np.mean(np.square(values, dtype=float))) if values.dtype.kind == "f" else 1
    at = rng.randrange(values.size)
    values.flat[at] = np.asarray(values.flat[at] + (usual or 1.0)).astype(values.dtype)
    node.input[port] = "planted"
    graph.initializer.append(numpy_helper.from_array(values, "planted"))
    return f"element {at} of input {port}"


def wrong_attribute(rng: random.Random, graph: onnx.GraphProto, node: onnx.NodeProto, tensors: Tensors) -> str | None:
    found = [each for each in node.attribute if each.type in (each.INT, each.FLOAT) or len(each.ints)]
    if not found:
        return None
    attribute = rng.choice(found)
    if attribute.type == attribute.INT:
        attribute.i += -1 if attribute.i else 1
    elif attribute.type == attribute.FLOAT:
        attribute.f = 1.1 * attribute.f + 0.01
    elif len(set(attribute.ints)) > 1:
        attribute.ints[:] = [*attribute.ints[1:], attribute.ints[0]]
    else:
        attribute.ints[0] += 1
    return attribute.name


def wrong_operator(rng: random.Random, graph: onnx.GraphProto, node: onnx.NodeProto, tensors: Tensors) -> str | None:
    others = [other for group in SIBLINGS if node.op_type in group for other in group if other != node.op_type]
    if not others:
        return None
    node.op_type = rng.choice(others)
    return f"now {node.op_type}"


def wrong_edge(rng: random.Random, graph: onnx.GraphProto, node: onnx.NodeProto, tensors: Tensors) -> str | None:
    """An input comes from an earlier value of the same type and shape."""
    types = {value.name: value.type for value in (*graph.value_info, *graph.input)}
    nodes = list(graph.node)
    earlier = [name for each in nodes[: nodes.index(node)] for name in each.output if name in types]
    port = rng.randrange(len(node.input))
    others = [name for name in earlier if name != node.input[port] and types[name] == types.get(node.input[port])]
    if not others:
        return None
    node.input[port] = rng.choice(others[-4:])
    return f"input {port}"


FAULTS: dict[str, Callable[..., str | None]] = {
    "weight": wrong_weight,
    "attribute": wrong_attribute,
    "operator": wrong_operator,
    "edge": wrong_edge,
}


def plant(sound: onnx.ModelProto, kind: str, rng: random.Random) -> tuple[onnx.ModelProto, str, bool, str] | None:
    """The faulty model, the faulty node's output, whether that is within a subgraph, and what was done."""
    model = onnx.ModelProto()
    model.CopyFrom(sound)
    tensors = dict(onnx_graph.constants(model.graph))
    places = [(graph, node) for graph in onnx_graph.graphs(model.graph) for node in graph.node if node.input]
    for graph, node in rng.sample(places, len(places)):
        op = node.op_type
        if node.output[0] and (what := FAULTS[kind](rng, graph, node, tensors)):
            return model, node.output[0], graph is not model.graph, f"{op}: {what}"
    return None


def values_of(model: onnx.ModelProto, name: str | None, feeds: list[dict[str, Any]]) -> Iterator[Any]:
    options = ort.SessionOptions()
    options.graph_optimization_level, options.log_severity_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL, 4
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    del copy.graph.value_info[:]
    if name and all(output.name != name for output in copy.graph.output):
        copy.graph.output.add(name=name)
    session = ort.InferenceSession(copy.SerializeToString(), options)
    return (value for feed in feeds for value in session.run(None, feed))


def change_of(sound: onnx.ModelProto, faulty: onnx.ModelProto, name: str | None, feeds: list[dict[str, Any]]) -> float:
    """The largest change of an element, as a share of the largest element."""
    largest = 0.0
    for a, b in zip(values_of(sound, name, feeds), values_of(faulty, name, feeds), strict=True):
        if not isinstance(a, np.ndarray) or a.shape != b.shape:
            largest = max(largest, float(isinstance(a, np.ndarray) or a != b))
        elif not np.array_equal(a, b, equal_nan=a.dtype.kind == "f"):
            a, b = np.nan_to_num(a.astype(float)), np.nan_to_num(b.astype(float))
            largest = max(largest, np.abs(a - b).max() / max(np.abs(a).max(), 1e-30))
    return largest


def redrawn(feed: dict[str, Any], scale: float) -> dict[str, Any]:
    rng = np.random.default_rng(1234)
    floats = {name: value for name, value in feed.items() if value.dtype.kind == "f"}
    return feed | {name: rng.normal(0, scale, value.shape).astype(value.dtype) for name, value in floats.items()}


def trials(path: Path, count: int, folder: Path) -> Iterator[tuple[str, str, str]]:
    """For each fault: its kind, what came of it, and a description."""
    gl.simplify(path).save(folder / "sound.onnx", external_data=False)
    sound, rng = onnx.load(folder / "sound.onnx"), random.Random(path.name)
    passing = Comparison(Request(str(path), str(folder / "sound.onnx")), lambda *_: None)
    passing.run()
    feeds = [each.case[0] for each in passing.trials if all(value.size for value in each.case[0].values())]
    feeds += [redrawn(feeds[0], scale) for scale in (0.05, 1, 30)]
    for index in range(count):
        kind = list(FAULTS)[index % len(FAULTS)]
        if not (planted := plant(sound, kind, rng)):
            continue
        faulty, name, is_inner, what = planted
        (folder / "faulty.onnx").unlink(missing_ok=True)
        onnx.save(faulty, folder / "faulty.onnx")
        request = {"type": "compare", "original": str(path), "result": str(folder / "faulty.onnx")}
        reply = Worker(lambda _: None).answer(request)
        if reply["outcome"] == "differs":
            verdict = "at its segment" if name in reply["values"] else "elsewhere"
            what += f"; found at {reply['values'][:1]}"
        else:
            change = change_of(sound, faulty, None if is_inner else name, feeds)
            verdict, what = "missed" if change else "changes nothing", f"{what}; {reply['outcome']}; moves {change:.1g}"
        yield kind + " in a subgraph" * is_inner, verdict, f'{path.name}, "{name}", {what}'


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, nargs="+", help="ONNX models without random operators")
    parser.add_argument("--faults", type=int, default=40, help="for each model")
    arguments = parser.parse_args()
    counts: Counter[tuple[str, str]] = Counter()
    for path in arguments.models:
        with tempfile.TemporaryDirectory() as folder:
            for kind, verdict, description in trials(path, arguments.faults, Path(folder)):
                counts.update([(kind, verdict), ("total", verdict)])
                if verdict != "at its segment":
                    print(f"{verdict}: {kind}, {description}", flush=True)
    verdicts = "at its segment", "elsewhere", "missed", "changes nothing"
    heading("Planted faults", "kind", *verdicts)
    for kind in sorted({kind for kind, _ in counts}, key=lambda kind: (kind == "total", kind)):
        row(kind, *(counts[kind, verdict] for verdict in verdicts))


if __name__ == "__main__":
    main()
