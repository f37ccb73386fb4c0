"""Measures `simplify --quantize` beside ONNX Runtime's quantisers, on the models of accuracy_models.py."""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path

from large_model import write_model
from measuring import GRAPHLATHE, apart, heading, measure, megabytes, row, warm

# For each model: the peer's modes, ours without data, and ours with it.
RUNS = {
    "distilbert": (["int8"], ["int8"], ["auto"]),
    "resnet50": (["int8-static"], [], ["int8-static", "auto"]),
    "smollm2": (["int8", "int4"], ["int8", "int8-weights", "int4-weights"], ["int4-weights", "auto"]),
}
LIMIT = 1200


def scores_of(paths: list[Path]) -> list[list[float | None]]:
    from accuracy import score

    return score(paths)


def commands_for(model: Path, out: Path) -> dict[str, list[object]]:
    peer, plain, calibrated = RUNS[model.stem]
    ours = [GRAPHLATHE, "simplify", model, "-o", out, "--quantize"]
    data = ["--calibration", model.with_suffix(".calibration.npz")]
    script = Path(__file__).with_name("accuracy.py")
    return (
        {"float, copied by cp": ["cp", model, out]}
        | {f"ONNX Runtime's {mode}": [sys.executable, script, mode, model, out] for mode in peer}
        | {mode: [*ours, mode] for mode in plain}
        | {f"{mode}, with data": [*ours, mode, *data] for mode in calibrated}
    )


def compare(model: Path, scratch: Path, kept: Path) -> None:
    warm(model)
    out, costs = scratch / "out" / "model.onnx", {}
    for name, command in commands_for(model, out).items():
        cost = measure(command, out.parent, LIMIT)
        if cost.failure:
            sys.exit(f"{model.stem}, {name}: {cost.failure}")
        stem = "".join(each if each.isalnum() else "-" for each in f"{model.stem} {name}")
        costs[name] = cost, Path(shutil.move(out, kept / f"{stem}.onnx")) if costs else model
    columns = "seconds", "peak MiB", "MB", "top-1", "perplexity", "KL", "times as fast", "on one token"
    heading(model.stem, "made by", *columns)
    scores = apart(scores_of, [path for _, path in costs.values()])
    for (name, (cost, path)), figures in zip(costs.items(), scores, strict=True):
        row(name, cost.seconds, cost.mib, megabytes(path), *figures)


def measure_large(gigabytes: float, scratch: Path) -> None:
    source, out = scratch / "large.onnx", scratch / "out" / "model.onnx"
    apart(write_model, source, gigabytes)
    heading(f"{gigabytes} GB of external data", "mode", "seconds", "peak MiB", "")
    for mode in "int8", "int4-weights":
        cost = measure([GRAPHLATHE, "simplify", source, "-o", out, "--quantize", mode], out.parent)
        row(mode, cost.seconds, cost.mib, cost.failure)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, nargs="*", help=f"of these: {', '.join(f'{each}.onnx' for each in RUNS)}")
    parser.add_argument("--keep", type=Path, help="a folder for the results")
    parser.add_argument("--gigabytes", type=float, help="the size of a generated model with external data")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for model in arguments.models:
            compare(model, Path(scratch), arguments.keep or Path(scratch))
        if arguments.gigabytes:
            measure_large(arguments.gigabytes, Path(scratch))


if __name__ == "__main__":
    main()
