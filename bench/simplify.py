"""Measures `graphlathe simplify` beside its peers and `cp`, on each FOLDER/NAME.onnx.

Time and memory are those of the whole process. `match` compares with the framework's outputs in NAME.npz, where there
is one: the largest difference over the largest expected value. `kernels`, `start` and `latency` are ONNX Runtime's, at
its extended level on one thread.
"""

import argparse
import tempfile
from dataclasses import dataclass
from pathlib import Path

import peers
from judging import Verdict, judge
from measuring import Cost, apart, geometric_mean, heading, measure, megabytes, ratio, row, warm

SIMPLIFIERS = ("onnxsim", "onnxslim", "onnxscript")
MOST_GROWTH = 1.05


@dataclass
class Entry:
    cost: Cost
    size: float
    verdict: Verdict


def measure_model(model: Path, tools: list[str], arguments: argparse.Namespace) -> dict[str, Entry]:
    """The entries of the tools that finished."""
    warm(model)
    with tempfile.TemporaryDirectory() as scratch:
        results = {tool: Path(scratch, tool, model.name) for tool in tools}
        costs = {
            tool: measure(peers.command(tool, model, path), path.parent, arguments.limit)
            for tool, path in results.items()
        }
        results = {tool: path for tool, path in results.items() if not costs[tool].failure and path.exists()}
        verdicts = apart(judge, results, model.with_suffix(".npz"), arguments.latency, model)
        entries = {tool: Entry(costs[tool], megabytes(path.parent), verdicts[tool]) for tool, path in results.items()}
    for tool, cost in costs.items():
        if entry := entries.get(tool):
            row(model.stem, tool, cost.seconds, cost.mib, entry.size, *vars(entry.verdict).values())
        else:
            row(model.stem, tool, cost.seconds, cost.mib, None, None, cost.failure or "no output", None, None, None)
    return entries


def fewest_nodes(entries: dict[str, Entry]) -> int | None:
    """Of the peers whose result is right, and did not grow."""
    limit = MOST_GROWTH * entries["cp"].size + 0.1 if "cp" in entries else float("inf")
    fair = (entries[tool] for tool in SIMPLIFIERS if tool in entries and entries[tool].size <= limit)
    return min(
        (each.verdict.nodes for each in fair if each.verdict.nodes and "NO" not in each.verdict.match), default=None
    )


def ratios(entries: dict[str, Entry], others: list[str]) -> list[float | None]:
    ours, before = entries["graphlathe"], entries.get("cp", Entry(Cost(0, 0), 0, Verdict()))
    return [
        ratio(ours.cost.seconds, before.cost.seconds),
        *(ratio(entries[tool].cost.seconds, ours.cost.seconds) if tool in entries else None for tool in others),
        ratio(ours.verdict.nodes, fewest_nodes(entries)),
        ratio(ours.verdict.kernels, before.verdict.kernels),
        ratio(ours.verdict.start_ms, before.verdict.start_ms),
        ratio(ours.verdict.latency_ms, before.verdict.latency_ms),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folders", metavar="FOLDER", type=Path, nargs="+")
    parser.add_argument("--tools", default=",".join(peers.TOOLS), help="default: %(default)s")
    parser.add_argument("--only", default="*", help="a pattern for NAME")
    parser.add_argument("--limit", type=float, default=300, help="seconds that one run may take")
    parser.add_argument("--latency", type=float, default=5, help="seconds of runs for each model; 0 for none")
    arguments = parser.parse_args()
    tools = peers.available(arguments.tools)
    models = [model for folder in arguments.folders for model in sorted(folder.glob(f"{arguments.only}.onnx"))]
    if not models:
        parser.error("no models there")

    heading(
        "Each tool", "model", "tool", "seconds", "peak MiB", "MB", "nodes", "match", "kernels", "start ms", "latency ms"
    )
    measured = {model.stem: measure_model(model, tools, arguments) for model in models}

    others = [tool for tool in tools if tool not in ("cp", "graphlathe")]
    table = {name: ratios(entries, others) for name, entries in measured.items() if "graphlathe" in entries}
    columns = ["time / cp", *(f"times faster than {tool}" for tool in others), "nodes / best peer's"]
    heading(
        "graphlathe in ratios", "model", *columns, *(f"{what} / original's" for what in ("kernels", "start", "latency"))
    )
    for name, figures in table.items():
        row(name, *figures)
    row("geometric mean", *map(geometric_mean, zip(*table.values(), strict=True)))


if __name__ == "__main__":
    main()
