"""Measures how time grows with the number of nodes. A tool that fails on one size is spared the larger ones."""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import peers
from judging import count_nodes
from measuring import apart, heading, measure, ratio, row

KINDS = ["transformer", "chain", "fanout", "ifs"]


def graph(kind: str, size: int, folder: Path) -> Path:
    path = folder / f"{kind}-{size}.onnx"
    if not path.exists():
        script = Path(__file__).with_name("synthetic_graphs.py")
        subprocess.run([sys.executable, script, kind, str(size), path], check=True)
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=KINDS)
    parser.add_argument("--sizes", nargs="+", type=int, default=[1_000, 10_000, 100_000, 1_000_000])
    parser.add_argument("--tools", default="graphlathe", help=f"some of {','.join(peers.TOOLS)}")
    parser.add_argument("--limit", type=float, default=90, help="seconds that one run may take")
    parser.add_argument("--keep", type=Path, help="a folder that keeps the graphs for the next time")
    arguments = parser.parse_args()
    tools = peers.available(arguments.tools)

    heading("Large graphs", "graph", "tool", "nodes", "seconds", "time / last size's", "peak MiB", "nodes left")
    with tempfile.TemporaryDirectory() as scratch:
        folder, result = arguments.keep or Path(scratch), Path(scratch, "out", "result.onnx")
        folder.mkdir(parents=True, exist_ok=True)
        for kind, tool in ((kind, tool) for kind in arguments.kinds for tool in tools):
            last = None
            for size in arguments.sizes:
                cost = measure(peers.command(tool, graph(kind, size, folder), result), result.parent, arguments.limit)
                left = cost.failure or apart(count_nodes, result)
                row(kind, tool, size, cost.seconds, ratio(cost.seconds, last), cost.mib, left)
                if cost.failure:
                    break
                last = cost.seconds


if __name__ == "__main__":
    main()
