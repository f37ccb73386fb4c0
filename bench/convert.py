"""Measures `graphlathe convert` beside tf2onnx, on each NAME.pb, NAME.savedmodel and NAME.tflite of a folder.

Time and memory are those of the whole process. The folder is one that corpus_tf.py wrote: NAME.npz names a GraphDef's
inputs and outputs for tf2onnx, and holds TensorFlow's outputs, which `match` compares with. A quantised model matches
only in steps, which `graphlathe verify` judges.
"""

import argparse
import sys
import tempfile
import zipfile
from pathlib import Path

import peers
from judging import count_nodes, judge
from measuring import GRAPHLATHE, Cost, apart, geometric_mean, heading, measure, megabytes, ratio, row, warm

SOURCE_FLAGS = {".pb": "--graphdef", ".savedmodel": "--saved-model", ".tflite": "--tflite"}


def endpoints(model: Path) -> list[str]:
    if model.suffix != ".pb":
        return []
    with zipfile.ZipFile(model.with_suffix(".npz")) as archive:
        keys = [name.removesuffix(".npy").split("/", 2) for name in archive.namelist()]
    names = {side: ",".join(f"{key[2]}:0" for key in keys if key[:2] == ["0", side]) for side in ("in", "out")}
    return ["--inputs", names["in"], "--outputs", names["out"]]


def measure_model(model: Path, arguments: argparse.Namespace, scratch: Path) -> list[float | None]:
    """Prints a row for each tool, and returns our ratios."""
    warm(model)
    paths = {tool: scratch / tool / "model.onnx" for tool in ("graphlathe", "tf2onnx", "tf2onnx+onnxslim")}
    common = ["--opset", arguments.opset, *endpoints(model), "--output"]
    commands = {"graphlathe": [GRAPHLATHE, "convert", model, *common, paths["graphlathe"]]}
    if not arguments.no_peers:
        commands["tf2onnx"] = [
            arguments.python,
            "-m",
            "tf2onnx.convert",
            SOURCE_FLAGS[model.suffix],
            model,
            *common,
            paths["tf2onnx"],
        ]
        commands["tf2onnx+onnxslim"] = peers.command("onnxslim", paths["tf2onnx"], paths["tf2onnx+onnxslim"])
    costs = {tool: measure(command, paths[tool].parent) for tool, command in commands.items()}
    if second := costs.get("tf2onnx+onnxslim"):
        first = costs["tf2onnx"]
        costs["tf2onnx+onnxslim"] = Cost(
            first.seconds + second.seconds, max(first.mib, second.mib), first.failure or second.failure
        )
    verdicts = apart(judge, {tool: paths[tool] for tool in costs if not costs[tool].failure}, model.with_suffix(".npz"))
    for tool, cost in costs.items():
        if verdict := verdicts.get(tool):
            row(
                model.name,
                tool,
                cost.seconds,
                cost.mib,
                verdict.nodes,
                apart(count_nodes, paths[tool], "Transpose"),
                verdict.match,
            )
        else:
            row(model.name, tool, cost.seconds, cost.mib, None, None, cost.failure)
    if "graphlathe" not in verdicts:
        return [None] * 3
    slim = verdicts.get("tf2onnx+onnxslim")
    return [
        ratio(costs["tf2onnx"].seconds, costs["graphlathe"].seconds) if "tf2onnx" in verdicts else None,
        ratio(verdicts["graphlathe"].nodes, slim.nodes) if slim and "NO:" not in slim.match else None,
        costs["graphlathe"].mib / (2 * megabytes(model) / 1.048576 + 100),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--python", default=sys.executable, help="an interpreter that has tf2onnx")
    parser.add_argument("--only", default="*", help="a pattern for the file's name")
    parser.add_argument("--opset", type=int, default=17)
    parser.add_argument("--no-peers", action="store_true")
    arguments = parser.parse_args()
    models = [path for path in sorted(arguments.folder.glob(arguments.only)) if path.suffix in SOURCE_FLAGS]
    if not models:
        parser.error("no models there")

    heading("Each tool", "model", "tool", "seconds", "peak MiB", "nodes", "Transposes", "match")
    with tempfile.TemporaryDirectory() as scratch:
        table = {model: measure_model(model, arguments, Path(scratch)) for model in models}
    columns = "times faster than tf2onnx", "nodes / tf2onnx+onnxslim's", "memory / (twice the size + 100 MiB)"
    heading("graphlathe in ratios", "model", *columns)
    for model, figures in table.items():
        row(model.name, *figures)
    for label, suffixes in (("TensorFlow", (".pb", ".savedmodel")), ("TFLite", (".tflite",))):
        if rows := [figures for model, figures in table.items() if model.suffix in suffixes]:
            row(f"geometric mean, {label}", *map(geometric_mean, zip(*rows, strict=True)))


if __name__ == "__main__":
    main()
