"""Measures load, one edit and save beside onnx-graphsurgeon, each as a Python script in a process of its own.

The edit puts a Relu behind the first MatMul. `work` leaves out the start of Python and the imports.
"""

import argparse
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from measuring import apart, heading, measure, megabytes, ratio, row, warm

Edit = Callable[[Path, Path], None]


def with_graphlathe() -> Edit:
    import graphlathe as gl

    def edit(source: Path, result: Path) -> None:
        model = gl.load(source)
        model.graph.insert_after(model.graph.find_nodes("MatMul")[0].output(), "Relu", name="inserted")
        model.save(result)

    return edit


def with_graphsurgeon() -> Edit:
    import onnx
    import onnx_graphsurgeon as gs

    def edit(source: Path, result: Path) -> None:
        graph = gs.import_onnx(onnx.load(source))
        index, product = next((index, node) for index, node in enumerate(graph.nodes) if node.op == "MatMul")
        outputs, between = list(product.outputs), gs.Variable("between")
        product.outputs = [between]
        graph.nodes.insert(index + 1, gs.Node("Relu", "inserted", inputs=[between], outputs=outputs))
        onnx.save(gs.export_onnx(graph), result)

    return edit


TOOLS = {"graphlathe": with_graphlathe, "onnx-graphsurgeon": with_graphsurgeon}


def is_edited(source: Path, result: Path) -> bool:
    import onnx

    onnx.checker.check_model(result)
    before, after = (onnx.load(path, load_external_data=False).graph.node for path in (source, result))
    product = next(node for node in after if node.op_type == "MatMul")
    return len(after) == len(before) + 1 and [n.name for n in after if product.output[0] in n.input] == ["inserted"]


def measure_model(model: Path) -> None:
    warm(model)
    figures = {}
    for tool in TOOLS:
        with tempfile.TemporaryDirectory() as scratch:
            result = Path(scratch, "out", model.name)
            cost = measure([sys.executable, __file__, model, "--run", tool, result], result.parent)
            if cost.failure or not apart(is_edited, model, result):
                sys.exit(f"{tool} on {model}: {cost.failure or 'the edit is not in the result'}")
            figures[tool] = cost.seconds, float(result.with_suffix(".seconds").read_text())
            row(model.stem, megabytes(model), tool, *figures[tool], cost.mib)
    ours, theirs = figures.values()
    row(model.stem, None, "times faster", ratio(theirs[0], ours[0]), ratio(theirs[1], ours[1]), None)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path, help="such as the corpus's bert-ts.onnx")
    parser.add_argument("--run", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.run:
        edit, result = TOOLS[arguments.run[0]](), Path(arguments.run[1])
        start = time.perf_counter()
        edit(arguments.models[0], result)
        result.with_suffix(".seconds").write_text(str(time.perf_counter() - start))
        return
    heading("Load, one edit and save", "model", "MB", "tool", "process s", "work s", "MiB")
    for model in arguments.models:
        measure_model(model)


if __name__ == "__main__":
    main()
