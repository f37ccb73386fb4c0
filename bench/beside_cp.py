"""Measures each command on every model of the folders. A command's column is its time over that of `cp`."""

import argparse
import tempfile
from pathlib import Path

from measuring import GRAPHLATHE, geometric_mean, heading, measure, megabytes, row, warm

# By column: the command, with OUT for its result.
READING = {"check": ["check"], "info": ["info"]}
FOR_ONNX = {
    "simplify": ["simplify", "-o", "OUT"],
    "--dtype fp16": ["simplify", "--dtype", "fp16", "-o", "OUT"],
    **READING,
}
FOR_OTHERS = {"convert": ["convert", "-o", "OUT"], **READING}


def measure_model(model: Path, commands: dict[str, list[str]], folder: Path) -> list[float | None]:
    """Prints the model's row, and returns its ratios. The last two are for an output that exists already."""
    warm(model)
    cp = ["cp", "-rL", model, folder]
    ours = [
        [GRAPHLATHE, *(folder / "out.onnx" if word == "OUT" else word for word in words), model]
        for words in commands.values()
    ]
    copy = measure(cp, folder).seconds
    costs = [measure(command, folder) for command in ours]
    costs += [measure(command, folder, replacing=True) for command in (ours[0], cp)]
    ratios = [None if cost.failure else cost.seconds / copy for cost in costs]
    cells = (cost.failure or each for cost, each in zip(costs, ratios, strict=True))
    row(model.name, megabytes(model), copy, costs[0].seconds, *cells)
    return ratios


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", metavar="FOLDER", type=Path, nargs="+")
    parser.add_argument("--only", default="*", help="a pattern for the file's name")
    arguments = parser.parse_args()
    paths = [path for folder in arguments.folders for path in sorted(folder.glob(arguments.only))]
    for title, suffixes, commands in (
        ("ONNX", [".onnx"], FOR_ONNX),
        ("TensorFlow and TFLite", [".pb", ".savedmodel", ".tflite"], FOR_OTHERS),
    ):
        models = [path for path in paths if path.suffix in suffixes]
        if not models:
            continue
        first = next(iter(commands))
        columns = "cp, seconds", f"{first}, seconds", *commands, f"{first}, replacing", "cp, replacing"
        heading(title, "model", "MB", *columns)
        with tempfile.TemporaryDirectory() as scratch:
            table = [measure_model(model, commands, Path(scratch, "out")) for model in models]
        row("geometric mean", None, None, None, *map(geometric_mean, zip(*table, strict=True)))


if __name__ == "__main__":
    main()
