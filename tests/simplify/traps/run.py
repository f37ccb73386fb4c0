"""Run an ONNX optimizer on every trap and check that it changed nothing that matters. See README.md."""

import argparse
import json
import re
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.parser
import onnxruntime as ort

RUNS = 8
TOLERANCE = 1e-5  # relative and absolute; integers, booleans and strings must match exactly
SIZE_SLACK = 8192  # bytes allowed beyond twice the original, for names and shape notes
TIMEOUT_S = 60

Notes = dict[str, dict[str, Any]]  # `# key: name JSON` is notes[key][name]


class TrapError(Exception):
    """The message starts with one of: refused, invalid, interface, size, lost, wrong."""


def read_notes(text: str) -> Notes:
    notes: Notes = defaultdict(dict)
    for key, name, value in re.findall(r"^# (range|shapes|feeds|keep|tolerance|allow): (\S+) (.+)$", text, re.M):
        notes[key][name] = json.loads(value)
    return notes


def draw(
    name: str, kind: onnx.TypeProto, notes: Notes, run: int, sizes: dict[str, int], rng: np.random.Generator
) -> Any:
    """One input value. Dynamic sizes are all 1 in run 0; dims with one name get one size."""
    if kind.HasField("optional_type"):
        return None if run % 2 else draw(name, kind.optional_type.elem_type, notes, run, sizes, rng)
    if kind.HasField("sequence_type"):
        return [draw(name, kind.sequence_type.elem_type, notes, run, sizes, rng) for _ in range(2 + run % 3)]
    dtype = onnx.helper.tensor_dtype_to_np_dtype(kind.tensor_type.elem_type)
    if feeds := notes["feeds"].get(name):
        return np.array(feeds[run % len(feeds)], dtype)
    shape = []
    for dim in kind.tensor_type.shape.dim:
        size = int(rng.integers(1, 6)) if run else 1
        if dim.dim_param:
            size = sizes.setdefault(dim.dim_param, size)
        shape.append(dim.dim_value if dim.HasField("dim_value") else size)
    if shapes := notes["shapes"].get(name):
        shape = shapes[run % len(shapes)]
    if dtype == np.bool_:
        return np.array(rng.random(shape) < 0.5 if shape else run % 2 == 0)
    low, high = notes["range"].get(name, (-3, 3))
    values = rng.integers(low, high + 1, shape) if dtype.kind in "iu" else rng.uniform(low, high, shape)
    return np.array(values, dtype)


def input_sets(model: onnx.ModelProto, notes: Notes) -> Iterator[dict[str, Any]]:
    """Inputs that have a default are overridden in odd runs, from IR version 4 on."""
    defaults = {tensor.name for tensor in model.graph.initializer}
    for run in range(RUNS):
        rng, sizes = np.random.default_rng(run), dict[str, int]()
        override = run % 2 == 1 and model.ir_version >= 4
        yield {
            i.name: draw(i.name, i.type, notes, run, sizes, rng)
            for i in model.graph.input
            if override or i.name not in defaults
        }


def load(path: Path, optimise: bool = False) -> ort.InferenceSession:
    options = ort.SessionOptions()
    if not optimise:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.enable_mem_reuse = False  # buffer reuse trusts value_info
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    return ort.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])


def loads_optimised(path: Path) -> bool:
    try:
        load(path, optimise=True)
    except Exception:
        return False
    return True


def type_name(kind: onnx.TypeProto) -> str:
    field = kind.WhichOneof("value")
    if field in ("sequence_type", "optional_type"):
        return f"{field}({type_name(getattr(kind, field).elem_type)})"
    return str(onnx.TensorProto.DataType.Name(kind.tensor_type.elem_type))


def interface(model: onnx.ModelProto, weights_are_inputs: bool) -> list[list[str]]:
    hidden = {tensor.name for tensor in model.graph.initializer} if weights_are_inputs else set()
    inputs = [v for v in model.graph.input if v.name not in hidden]
    return [[f"{v.name}:{type_name(v.type)}" for v in values] for values in (inputs, model.graph.output)]


def count_ops(graph: onnx.GraphProto, op_type: str) -> int:
    return sum((node.op_type == op_type) + sum(count_ops(a.g, op_type) for a in node.attribute) for node in graph.node)


def compare(name: str, want: Any, got: Any, tolerance: float) -> None:
    if type(want) is not type(got) or (isinstance(want, list) and len(want) != len(got)):
        raise TrapError(f"wrong: {name} differs in kind or length")
    if isinstance(want, list):
        for index, (a, b) in enumerate(zip(want, got, strict=False)):
            compare(f"{name}[{index}]", a, b, tolerance)
    elif want is not None:
        if (want.dtype, want.shape) != (got.dtype, got.shape):
            raise TrapError(f"wrong: {name} is {got.dtype}{list(got.shape)}, not {want.dtype}{list(want.shape)}")
        same = np.isclose(got, want, tolerance, tolerance, equal_nan=True) if want.dtype.kind == "f" else got == want
        if not np.all(same):
            at = int(np.argmin(same))
            raise TrapError(f"wrong: {name} element {at} is {got.flat[at]!s}, not {want.flat[at]!s}")


def check(trap: Path, command: list[str], folder: Path) -> None:
    text = trap.read_text(encoding="utf-8")
    before, notes = onnx.parser.parse_model(text), read_notes(text)
    malformed = "malformed" in notes["allow"]  # breaks the standard, yet runs: may be refused or left so
    source, result = folder / "in.onnx", folder / "out" / "out.onnx"
    result.parent.mkdir()
    onnx.save(before, source)
    if not malformed:
        onnx.checker.check_model(before, full_check=True)
    reference = load(source)
    cases = [(feed, reference.run(None, feed)) for feed in input_sets(before, notes)]

    argv = [arg.replace("{in}", str(source)).replace("{out}", str(result)) for arg in command]
    argv += " ".join(re.findall(r"^# flags: (.+)$", text, re.M)).split()
    try:
        done = subprocess.run(argv, capture_output=True, text=True, errors="replace", timeout=TIMEOUT_S)
    except subprocess.TimeoutExpired:
        raise TrapError(f"refused: no answer in {TIMEOUT_S} s") from None
    if notes["allow"] and done.returncode > 0 and done.stderr.strip() and "Traceback" not in done.stderr:
        return
    if done.returncode != 0:
        raise TrapError(f"refused: exit {done.returncode}: {''.join(done.stderr.strip().splitlines()[-1:])}")

    try:
        after = onnx.load(result)
        if not malformed:
            onnx.checker.check_model(after, full_check=True)
        candidate = load(result)
    except Exception as error:
        raise TrapError(f"invalid: {error}") from None
    if not loads_optimised(result) and loads_optimised(source):
        raise TrapError("invalid: it no longer loads with the runtime's optimisations on")
    old, new = (interface(model, before.ir_version < 4) for model in (before, after))
    if old != new:
        raise TrapError(f"interface: {new}, not {old}")
    size = sum(file.stat().st_size for file in result.parent.iterdir())
    if size > 2 * source.stat().st_size + SIZE_SLACK:
        raise TrapError(f"size: {source.stat().st_size} bytes became {size}")
    for op_type, least in notes["keep"].items():
        if count_ops(after.graph, op_type) < least:
            raise TrapError(f"lost: fewer than {least} {op_type} left")
    for feed, expected in cases:
        try:
            actual = candidate.run(None, feed)
        except Exception as error:
            raise TrapError(f"invalid: fails when run: {error}") from None
        for output, want, got in zip(after.graph.output, expected, actual, strict=False):
            compare(output.name, want, got, notes["tolerance"].get(output.name, TOLERANCE))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, usage="run.py [--dir D] -- CMD {in} {out}")
    parser.add_argument("--dir", type=Path, default=Path(__file__).parent, help="folder of .onnxtxt traps")
    parser.add_argument("command", nargs="+")
    args = parser.parse_args()
    traps = sorted(args.dir.glob("*.onnxtxt"))
    if not traps:
        parser.error(f"no traps in {args.dir}")
    failed = 0
    for trap in traps:
        # One process per trap, so that a model that crashes the runtime fails alone.
        with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1) as pool:
            try:
                pool.submit(check, trap, args.command, Path(folder)).result()
                print(f"ok   {trap.stem}", flush=True)
            except (TrapError, BrokenProcessPool) as error:
                failed += 1
                reason = str(error) if isinstance(error, TrapError) else "invalid: crashes the checker or the runtime"
                print(f"FAIL {trap.stem}: {' '.join(reason.replace(folder, '').split())[:240]}", flush=True)
    print(f"{len(traps) - failed} passed, {failed} failed")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
