"""What protection costs: latency with the key, sealing and unlocking beside `age`, and memory on a huge model.

    python bench/protect.py CORPUS/resnet50-ts.onnx ... [--huge-gb 5]

A model's inputs come from the .npz beside it, as the corpus scripts write it.
"""

import argparse
import shutil
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort

import graphlathe as gl

Command = list[str | Path]


def recorded_feed(model: Path) -> dict[str, Any]:
    with np.load(model.with_suffix(".npz")) as arrays:
        return {name.removeprefix("0/in/"): arrays[name] for name in arrays if name.startswith("0/in/")}


def medians(rounds: int, *tasks: Callable[[], object]) -> list[float]:
    """The tasks take turns, so that a busy moment costs them all alike. The first round only warms up."""
    times: list[list[float]] = [[] for _ in tasks]
    for _ in range(rounds + 1):
        for task, taken in zip(tasks, times, strict=True):
            start = time.perf_counter()
            task()
            taken.append(time.perf_counter() - start)
    return [statistics.median(taken[1:]) for taken in times]


def latency(model: Path, key: Path, rounds: int) -> str:
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    hidden, feed = key.with_name("hidden.onnx"), recorded_feed(model)
    gl.obfuscate(model, key=key, ratio="medium").save(hidden)
    token = {"graphlathe_token": np.frombuffer(gl.token(hidden, key=key), np.uint8)}
    original, unlocked, gated = medians(
        rounds,
        partial(ort.InferenceSession(model, options).run, None, feed),
        partial(gl.session(hidden, key=key, sess_options=options).run, None, feed),
        partial(ort.InferenceSession(hidden, options).run, None, feed | token),
    )
    return f"{original * 1000:.2f} | {unlocked / original:.3f} | {gated / original:.3f}"


def write_anew(command: Command, output: Path) -> None:
    output.unlink(missing_ok=True)
    subprocess.run([command[0], command[1], "-o", output, *command[2:]], check=True, stdout=subprocess.DEVNULL)


def beside_age(model: Path, key: Path, rounds: int) -> str:
    sealed, plain = key.with_name("sealed"), key.with_name("plain")
    times = medians(
        rounds,
        partial(write_anew, ["graphlathe", "seal", model, "--key-file", key], sealed),
        partial(write_anew, ["age", "-e", "-i", key, model], sealed),
    ) + medians(
        rounds,
        partial(write_anew, ["graphlathe", "unlock", sealed, "--key-file", key], plain),
        partial(write_anew, ["age", "-d", "-i", key, sealed], plain),
    )
    return " | ".join(f"{seconds:.3f}" for seconds in times)


def write_huge_model(path: Path, gigabytes: float) -> None:
    """A chain of MatMuls, with 64 MiB of external data each."""
    width, nodes, weights = 4096, [], []
    block = np.random.default_rng(0).standard_normal((width, width), np.float32)
    with path.with_name("weights").open("wb") as data:
        for index in range(max(1, round(gigabytes * 1e9 / block.nbytes))):
            weight = onnx.TensorProto(name=f"w{index}", dims=block.shape, data_type=onnx.TensorProto.FLOAT)
            weight.data_location = onnx.TensorProto.EXTERNAL
            for name, value in {"location": "weights", "offset": data.tell(), "length": block.nbytes}.items():
                weight.external_data.add(key=name, value=str(value))
            (block + index).tofile(data)
            weights.append(weight)
            nodes.append(onnx.helper.make_node("MatMul", [f"x{index}", weight.name], [f"x{index + 1}"]))
    x, y = (onnx.helper.make_tensor_value_info(f"x{i}", onnx.TensorProto.FLOAT, [1, width]) for i in (0, len(nodes)))
    graph = onnx.helper.make_graph(nodes, "huge", [x], [y], weights)
    onnx.save(onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 18)], ir_version=10), path)


def huge(key: Path, gigabytes: float) -> None:
    model, sealed = key.with_name("huge.onnx"), key.with_name("huge.age")
    write_huge_model(model, gigabytes)
    print(f"\n| {gigabytes:g} GB, file to file | seconds | peak MiB |\n|---|---|---|")
    for verb, source, output in [("seal", model, sealed), ("unlock", sealed, key.with_name("back.onnx"))]:
        # A child of this process would count this process's memory as its own.
        timer: Command = ["time", "-f", "%e %M"]
        command: Command = ["graphlathe", verb, source, "-o", output, "--key-file", key]
        seconds, kib = subprocess.run(timer + command, check=True, capture_output=True, text=True).stderr.split()[-2:]
        print(f"| {verb} | {seconds} | {int(kib) / 1024:.0f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", type=Path)
    parser.add_argument("--runs", type=int, default=40, help="of each model, for its latency")
    parser.add_argument("--rounds", type=int, default=5, help="of sealing and unlocking")
    parser.add_argument("--huge-gb", type=float, default=5, help="0 leaves it out; it needs three times that on disk")
    arguments = parser.parse_args()
    if missing := [name for name in ("graphlathe", "age", "time") if not shutil.which(name)]:
        parser.error(f"not installed: {', '.join(missing)}")
    with tempfile.TemporaryDirectory() as folder:
        key = Path(folder) / "key"
        gl.keygen(key)
        print("| model | ms | gl.session, ratio | token fed, ratio | seal, s | age -e, s | unlock, s | age -d, s |")
        print("|---" * 8 + "|")
        for model in arguments.models:
            figures = latency(model, key, arguments.runs), beside_age(model, key, arguments.rounds)
            print(f"| {model.stem} | {' | '.join(figures)} |", flush=True)
        if arguments.huge_gb > 0:
            huge(key, arguments.huge_gb)


if __name__ == "__main__":
    main()
