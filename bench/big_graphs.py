"""Measures how time grows with the number of nodes. A tool that fails on one size is spared the larger ones."""

import argparse
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import peers
from judging import count_nodes
from measuring import Cost, apart, heading, measure, ratio, row

KINDS = ["transformer", "chain", "fanout", "ifs"]


def graph(kind: str, size: int, folder: Path) -> Path:
    path = folder / f"{kind}-{size}.onnx"
    if not path.exists():
        script = Path(__file__).with_name("synthetic_graphs.py")
        subprocess.run([sys.executable, script, kind, str(size), path], check=True)
    return path


def measure_sizes(kind: str, tool: str, folder: Path, result: Path, arguments: argparse.Namespace) -> None:
    """The sizes take turns, so that a busy moment of the machine costs them all alike."""
    costs: dict[int, list[Cost]] = {}
    left: dict[int, object] = {}
    for _ in range(arguments.rounds):
        for size in arguments.sizes:
            if size in costs and costs[size][-1].failure:
                break
            cost = measure(peers.command(tool, graph(kind, size, folder), result), result.parent, arguments.limit)
            costs.setdefault(size, []).append(cost)
            left[size] = cost.failure or left.get(size) or apart(count_nodes, result)
            if cost.failure:
                break
    last = None
    for size, rounds in costs.items():
        seconds = statistics.median(cost.seconds for cost in rounds)
        row(kind, tool, size, seconds, ratio(seconds, last), max(cost.mib for cost in rounds), left[size])
        last = seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=KINDS)
    parser.add_argument("--sizes", nargs="+", type=int, default=[1_000, 10_000, 100_000, 1_000_000])
    parser.add_argument("--tools", default="graphlathe", help=f"some of {','.join(peers.TOOLS)}")
    parser.add_argument("--rounds", type=int, default=7, help="a size's time is the median of so many measurements")
    parser.add_argument("--limit", type=float, default=90, help="seconds that one run may take")
    parser.add_argument("--keep", type=Path, help="a folder that keeps the graphs for the next time")
    arguments = parser.parse_args()
    tools = peers.available(arguments.tools)

    heading("Large graphs", "graph", "tool", "nodes", "seconds", "time / last size's", "peak MiB", "nodes left")
    with tempfile.TemporaryDirectory() as scratch:
        folder, result = arguments.keep or Path(scratch), Path(scratch, "out", "result.onnx")
        folder.mkdir(parents=True, exist_ok=True)
        for kind, tool in ((kind, tool) for kind in arguments.kinds for tool in tools):
            measure_sizes(kind, tool, folder, result, arguments)


if __name__ == "__main__":
    main()
