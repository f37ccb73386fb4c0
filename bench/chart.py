"""Draws docs/benchmarks.svg from the tables of docs/benchmarks.md, so that the two cannot disagree."""

from pathlib import Path

import matplotlib as mpl
import matplotlib.pyplot as plt

PAGE = Path(__file__).parent.parent / "docs" / "benchmarks.md"
# By the heading of a table: its columns that say how many times faster graphlathe is.
PANELS = {
    "Simplifying: speed": ["onnxsim", "onnxslim", "onnxscript", "ONNX Runtime"],
    "Converting": ["tf2onnx"],
}
MARKERS = "osD^"


def table_under(title: str) -> list[dict[str, str]]:
    """The rows of models, by column."""
    section = PAGE.read_text().split(f"## {title}\n")[1].split("\n## ")[0]
    first = next(block for block in section.split("\n\n") if block.startswith("|"))
    columns, _, *rows = ([cell.strip() for cell in line.strip("|").split("|")] for line in first.splitlines())
    return [dict(zip(columns, cells, strict=True)) for cells in rows if "mean" not in cells[0]]


def draw(axes: plt.Axes, title: str, peers: list[str]) -> None:
    rows = table_under(title)
    for peer, marker in zip(peers, MARKERS, strict=False):
        points = [(float(row[peer]), place) for place, row in enumerate(rows) if row[peer][:1].isdigit()]
        axes.scatter(*zip(*points, strict=True), label=peer, marker=marker, s=22, zorder=2)
    axes.set(xscale="log", xlim=(1, 3000), ylim=(len(rows), -1), xlabel="times faster than the peer")
    axes.set_title(title.split(":")[0], loc="left")
    axes.set_yticks(range(len(rows)), [row["Model"] for row in rows])
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.grid(color="0.9")
    axes.legend(loc="upper left")


def main() -> None:
    mpl.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "graphlathe", "font.size": 8})
    figure, panels = plt.subplots(ncols=len(PANELS), figsize=(10, 5), layout="constrained")
    for axes, (title, peers) in zip(panels, PANELS.items(), strict=True):
        draw(axes, title, peers)
    figure.savefig(PAGE.with_suffix(".svg"), metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
