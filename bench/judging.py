"""What a tool's result is worth: its nodes, whether it is right, and how it runs on ONNX Runtime.

The libraries are imported within the functions, which run in a process of their own.
"""

import statistics
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from measuring import brief

TOLERANCE = 1e-3  # Of the largest expected value.
STARTS, LEAST_ROUNDS, MOST_ROUNDS = 3, 5, 200


@dataclass
class Verdict:
    nodes: int | None = None
    match: str = ""
    kernels: int | None = None
    """The nodes that are left at ONNX Runtime's extended level."""
    start_ms: float | None = None
    latency_ms: float | None = None


def _nodes(graph: Any) -> Iterator[Any]:
    for node in graph.node:
        if node.op_type != "Constant":
            yield node
        for attribute in node.attribute:
            for body in (attribute.g, *attribute.graphs):
                yield from _nodes(body)


def count_nodes(path: Path, op_type: str = "") -> int:
    """Those of subgraphs and functions included, Constant left out."""
    import onnx

    model = onnx.load(path, load_external_data=False)
    return sum(op_type in ("", node.op_type) for graph in (model.graph, *model.functions) for node in _nodes(graph))


def _session(path: Path, save_to: str = "") -> Any:
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.add_session_config_entry("session.x64quantprecision", "1")
    if save_to:
        options.optimized_model_filepath = save_to
        options.add_session_config_entry("session.optimized_model_external_initializers_file_name", "weights")
    return ort.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])


def recorded_runs(npz: Path) -> list[tuple[dict[str, Any], dict[str, Any]]]:
    """The inputs and the framework's outputs that a corpus script left beside a model."""
    import numpy as np

    if not npz.exists():
        return []
    data = np.load(npz)

    def part(prefix: str) -> dict[str, Any]:
        return {key.removeprefix(prefix): data[key] for key in data if key.startswith(prefix)}

    return [(part(f"{index}/in/"), part(f"{index}/out/")) for index in (0, 1)]


def _made_inputs(path: Path) -> dict[str, Any]:
    from graphlathe._verify.inputs import InputMaker, Recipe, Style
    from graphlathe._verify.model_file import ModelFile
    from graphlathe._verify.onnx_runner import OnnxRunner
    from graphlathe._verify.roles import find_roles

    runner = OnnxRunner(ModelFile(str(path)))
    maker = InputMaker(runner.inputs, find_roles(runner.file, runner.inputs))
    for plan in maker.dimensions.first_guesses():
        try:
            runner.run(feed := maker.make(Recipe(plan, Style.POSITIVE)))
        except Exception:
            continue
        return feed
    return {}


def _named_as(values: dict[str, Any], ports: list[Any]) -> dict[str, Any]:
    """Converters add prefixes and `:0` to names; where that does not explain one, the order counts."""
    names = [port.name for port in ports]
    bare = {name.removeprefix("serving_default_").removesuffix(":0"): name for name in names}
    if values.keys() <= bare.keys():
        return {bare[name]: value for name, value in values.items()}
    return values if values.keys() <= set(names) else dict(zip(names, values.values(), strict=True))


def _match(session: Any, runs: list[tuple[dict[str, Any], dict[str, Any]]]) -> str:
    import numpy as np

    errors = []
    for feed, wanted in runs:
        wanted = _named_as(wanted, session.get_outputs())
        for got, want in zip(
            session.run(list(wanted), _named_as(feed, session.get_inputs())), wanted.values(), strict=True
        ):
            alike = (got.shape, got.dtype) == (want.shape, want.dtype)
            errors.append(
                np.abs(got.astype(float) - want).max() / np.abs(want.astype(float)).max() if alike else np.inf
            )
    return f"{'yes' if np.max(errors) < TOLERANCE else 'NO'} {np.max(errors):.0e}" if errors else ""


def judge(
    results: dict[str, Path], npz: Path, latency_seconds: float = 0, original: Path | None = None
) -> dict[str, Verdict]:
    """By tool. Latencies are medians of runs in turn, so that a change in the machine's load hits all alike."""
    runs, verdicts, sessions = recorded_runs(npz), {tool: Verdict() for tool in results}, {}
    for tool, path in results.items():
        verdict = verdicts[tool]
        try:
            verdict.nodes = count_nodes(path)
            with tempfile.TemporaryDirectory() as scratch:
                verdict.match = _match(_session(path, f"{scratch}/optimised.onnx"), runs)
                verdict.kernels = count_nodes(Path(scratch, "optimised.onnx"))
            if latency_seconds:
                starts = []
                for _ in range(STARTS):
                    sessions.pop(tool, None)
                    start = time.perf_counter()
                    sessions[tool] = _session(path)
                    starts.append(time.perf_counter() - start)
                verdict.start_ms = 1e3 * statistics.median(starts)
        except Exception as error:
            verdict.match = f"NO: {brief(error)}"
    if sessions and original:
        for tool, latency in _latencies(
            sessions, runs[0][0] if runs else _made_inputs(original), latency_seconds
        ).items():
            verdicts[tool].latency_ms = latency
    return verdicts


def _latencies(sessions: dict[str, Any], feed: dict[str, Any], seconds: float) -> dict[str, float]:
    times: dict[str, list[float]] = {tool: [] for tool in sessions}
    deadline = time.perf_counter() + seconds
    for turn in range(MOST_ROUNDS):
        if turn > LEAST_ROUNDS and time.perf_counter() > deadline:
            break
        for tool in list(times)[:: 1 if turn % 2 else -1]:
            start = time.perf_counter()
            try:
                sessions[tool].run(None, feed)
                times[tool].append(time.perf_counter() - start)
            except Exception:
                del times[tool]
    return {tool: 1e3 * statistics.median(each[1:]) for tool, each in times.items()}
