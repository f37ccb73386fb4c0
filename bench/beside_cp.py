"""Measures each command beside `cp`, on every model of the folders.

The aim is 1.3 times `cp` plus 60 ms where weights do not change, and twice `cp` plus 60 ms where all of them do. Each
cell is the command's time over its aim, so that 1 or less meets it.
"""

import argparse
import tempfile
from pathlib import Path

from measuring import GRAPHLATHE, geometric_mean, heading, measure, megabytes, row, warm

SPARE_SECONDS = 0.06
SAME_WEIGHTS, NEW_WEIGHTS = 1.3, 2.0
# By column: the command, with OUT for its result, and the factor of its aim.
READING = {"check": (["check"], SAME_WEIGHTS), "info": (["info"], SAME_WEIGHTS)}
FOR_ONNX = {
    "simplify": (["simplify", "-o", "OUT"], SAME_WEIGHTS),
    "simplify --dtype fp16": (["simplify", "--dtype", "fp16", "-o", "OUT"], NEW_WEIGHTS),
    **READING,
}
FOR_OTHERS = {"convert": (["convert", "-o", "OUT"], NEW_WEIGHTS), **READING}


def measure_model(model: Path, commands: dict[str, tuple[list[str], float]], folder: Path) -> list[float | None]:
    """Prints the model's row, and returns each time over its aim."""
    warm(model)
    copy = measure(["cp", "-r", model, folder], folder).seconds
    costs, shares = [], []
    for words, factor in commands.values():
        cost = measure([GRAPHLATHE, *(folder / "out.onnx" if word == "OUT" else word for word in words), model], folder)
        costs.append(cost)
        shares.append(None if cost.failure else cost.seconds / (factor * copy + SPARE_SECONDS))
    cells = (cost.failure or share for cost, share in zip(costs, shares, strict=True))
    row(model.name, megabytes(model), copy, costs[0].seconds, *cells)
    return shares


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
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
        heading(title, "model", "MB", "cp, seconds", f"{next(iter(commands))}, seconds", *commands)
        with tempfile.TemporaryDirectory() as scratch:
            table = [measure_model(model, commands, Path(scratch, "out")) for model in models]
        row("geometric mean", None, None, None, *map(geometric_mean, zip(*table, strict=True)))


if __name__ == "__main__":
    main()
