"""Tries ONNX's backend tests on OpenVINO or OpenCV, in a process that may crash or hang."""

import multiprocessing
import os
import re
import runpy
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

ROOT = Path(__file__).parent.parent
sys.path.append(str(ROOT / "tests/support"))
import oracle  # noqa: E402
from backend import Case, cases  # noqa: E402

SECONDS = 30
DIFFERS = "differs"
OTHER_TYPES = (np.float16, np.float64, np.int64, np.int32, np.int8, np.uint8, np.bool_)
LOADERS = runpy.run_path(str(ROOT / "python/graphlathe/_verify/runtimes.py"))["LOADERS"]


def with_constants(case: Case) -> Case | None:
    """The case as models have it: all inputs but the first are constants. None if that is no other case."""
    model = case.model()
    if len(model.graph.input) < 2 or not all(value.type.HasField("tensor_type") for value in model.graph.input):
        return None
    for value, data in zip(model.graph.input[1:], case.inputs[1:], strict=True):
        model.graph.initializer.append(numpy_helper.from_array(data, value.name))
    del model.graph.input[1:]
    model.ir_version = max(model.ir_version, 4)
    return replace(case, name=case.name + " with constants", encoded=model.SerializeToString(), inputs=case.inputs[:1])


def judged_by_onnxruntime(name: str, model: onnx.ModelProto, inputs: list[np.ndarray]) -> Case | None:
    """None unless the model runs there."""
    try:
        outputs = oracle.run(model, {value.name: data for value, data in zip(model.graph.input, inputs, strict=True)})
    except (*oracle.RUNTIME_ERRORS, RuntimeError):
        return None
    for value, data in zip(model.graph.output, outputs, strict=True):
        if not isinstance(data, np.ndarray) or (data.dtype.kind == "f" and not np.isfinite(data).all()):
            return None
        value.CopyFrom(
            helper.make_tensor_value_info(value.name, helper.np_dtype_to_tensor_dtype(data.dtype), data.shape)
        )
    return Case(name, model.SerializeToString(), inputs, outputs, 1e-3, 1e-5)


def retyped(case: Case, dtype: type) -> Case | None:
    """The case with small numbers of another type in place of its float32 inputs."""
    model, rng, inputs = case.model(), np.random.default_rng(0), []
    model.ir_version = min(model.ir_version, 10)
    model.opset_import[0].version = min(model.opset_import[0].version, 24)
    for value, data in zip(model.graph.input, case.inputs, strict=True):
        if isinstance(data, np.ndarray) and data.dtype == np.float32:
            value.type.tensor_type.elem_type = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
            data = np.array(rng.integers(dtype is not np.bool_, 4, data.shape), dtype)
        inputs.append(data)
    for value in model.graph.output:
        value.ClearField("type")
    is_other = any(new is not old for new, old in zip(inputs, case.inputs, strict=True))
    return judged_by_onnxruntime(f"{case.name} in {dtype.__name__}", model, inputs) if is_other else None


def all_cases() -> list[Case]:
    """The backend tests, variants of those of one node, and our own probes."""
    found: list[Case | None] = [*cases()]
    simplest: dict[str, Case] = {}
    for case in cases():
        if len(nodes := case.model().graph.node) != 1:
            continue
        found.append(with_constants(case))
        if any(getattr(data, "dtype", None) == np.float32 and data.size for data in case.inputs):
            best = simplest.setdefault(nodes[0].op_type, case)
            simplest[nodes[0].op_type] = min(best, case, key=lambda each: len(each.model().graph.node[0].attribute))
    variants = [variant for case in simplest.values() for dtype in OTHER_TYPES if (variant := retyped(case, dtype))]
    found += [*variants, *map(with_constants, variants)]
    for line in (ROOT / "tools/probes.onnxtxt").read_text().splitlines()[1:]:
        opset, text = re.fullmatch(r"(\d*) ?(.*)", line).groups()
        model = oracle.parse("probe " + text, int(opset or 18))
        found.append(judged_by_onnxruntime(line, model, list(oracle.random_feed(model).values())))
        assert found[-1], line
    return [case for case in found if case]


def agrees(actual: np.ndarray, expected: np.ndarray, case: Case) -> bool:
    """The type may differ, since OpenCV gives float16 as float32. A scalar may come as a vector."""
    if actual.shape != expected.shape and not (expected.shape == () and actual.size == 1):
        return False
    if expected.dtype.kind in "iubOU":
        return bool(np.all(actual == expected))
    rtol, atol = (max(case.rtol, 1e-3), max(case.atol, 1e-5)) if expected.itemsize > 2 else (2e-2, 2e-3)
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    return np.allclose(actual, expected, rtol, atol * np.abs(expected[np.isfinite(expected)]).max(initial=1), True)


def failure(runtime: str, case: Case, path: Path) -> str:
    """Why the runtime does not give the case's results; empty if it does."""
    graph = onnx.load_from_string(case.encoded).graph
    if not all(isinstance(data, np.ndarray) for data in (*case.inputs, *case.outputs)):
        return "it takes and gives only tensors"
    path.write_bytes(case.encoded)
    try:
        run = LOADERS[runtime](str(path), [value.name for value in graph.output])
        results = run({value.name: data.copy() for value, data in zip(graph.input, case.inputs, strict=True)})
        return "" if all(agrees(*pair, case) for pair in zip(results, case.outputs, strict=True)) else DIFFERS
    except Exception as error:  # Each runtime has its own kinds.
        return " ".join(str(error).split()) or "fails"


def serve(runtime: str, cases: list[Case], path: Path, pipe: Connection) -> None:
    for stream in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    for case in cases:
        pipe.send(failure(runtime, case, path))


def failures(runtime: str, cases: list[Case]) -> Iterator[str]:
    """That of each case in turn."""
    context, done = multiprocessing.get_context("spawn"), 0
    with tempfile.TemporaryDirectory() as folder:
        while done < len(cases):
            ours, theirs = context.Pipe(duplex=False)
            worker = context.Process(target=serve, args=(runtime, cases[done:], Path(folder, "case.onnx"), theirs))
            worker.start()
            theirs.close()
            first = done
            try:
                while done < len(cases) and ours.poll(SECONDS):
                    yield ours.recv()
                    done += 1
            except EOFError:
                pass
            finally:
                worker.kill()
                worker.join()
            # An earlier case may have damaged the process, so a case gets the blame only in a fresh one.
            if done == first:
                yield "crashes or hangs"
                done += 1
