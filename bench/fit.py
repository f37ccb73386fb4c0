"""Fitting the corpus to where it will run: python fit.py opsets|targets|batch FOLDER [name ...]

Each result is shipped, and so verified, on the inputs that lie beside its model. It must pass ONNX's full checker, and
is then held against the framework's own outputs. A model of another format is converted first.
`batch` takes the folder that `corpus_torch.py --fixed` wrote.
"""

import sys
import tempfile
from pathlib import Path
from typing import Any

import onnx
from judging import _match, _named_as, _session, recorded_runs
from measuring import brief, heading, row

import graphlathe as gl

SUFFIXES = (".onnx", ".savedmodel", ".pb", ".tflite")
TARGETS = ("openvino", "opencv")


def shipped(source: Path, npz: Path, folder: str, **options: Any) -> str:
    """How far the result is from the framework's outputs, or why there is none."""
    model = gl.load(source)
    data = [_named_as(feed, model.graph.inputs) for feed, _ in recorded_runs(npz)]
    try:
        gl.ship(source, result := Path(folder, "result.onnx"), data=data, **options)
    except gl.Error as error:
        return f"{error.code}: {brief(error.diagnostics[0].message)}"
    onnx.checker.check_model(result, full_check=True)
    return _match(_session(result), recorded_runs(npz))


def opsets(source: Path, npz: Path, folder: str) -> list[str]:
    gl.simplify(source, opset=23).save(fused := Path(folder, "fused.onnx"))
    return [shipped(model, npz, folder, opset=opset) for model, opset in ((source, 13), (fused, 13), (fused, 11))]


def targets(source: Path, npz: Path, folder: str) -> list[str]:
    cells = []
    for target in TARGETS:
        errors = gl.check(gl.simplify(source, target=target), target=target).errors
        cells += [brief(errors[0].message) if errors else "passes", shipped(source, npz, folder, target=target)]
    return cells


def batch(source: Path, npz: Path, folder: str) -> list[str]:
    return [shipped(source, npz, folder, dynamic_batch=True)]


TABLES = {
    "opsets": (opsets, ["to 13", "to 23, then 13", "to 23, then 11"]),
    "targets": (targets, [column for target in TARGETS for column in (f"check for {target}", f"on {target}")]),
    "batch": (batch, ["batches of 1 and 3"]),
}


def main(table: str, corpus: str, *names: str) -> None:
    measure, columns = TABLES[table]
    heading(f"Fitting: {table}", "Model", *columns)
    for path in sorted(Path(corpus).iterdir()):
        is_twin = path.suffix == ".pb" and path.with_suffix(".savedmodel").exists()
        if path.suffix not in SUFFIXES or is_twin or (names and not {path.stem, path.name} & {*names}):
            continue
        with tempfile.TemporaryDirectory() as folder:
            source = path if path.suffix == ".onnx" else Path(folder, "converted.onnx")
            if source != path:
                gl.convert(path).save(source)
            row(path.name, *measure(source, path.with_suffix(".npz"), folder))


if __name__ == "__main__":
    main(*sys.argv[1:]) if len(sys.argv) > 2 and sys.argv[1] in TABLES else sys.exit(__doc__)
