"""Measures `graphlathe ship` beside ONNX Runtime's own work and `onnxslim --model-check`, and on a very large model."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from large_model import write_model
from measuring import GRAPHLATHE, apart, heading, megabytes, row, warm

LOAD_TWICE = """
import sys, numpy as np, onnxruntime as ort
for _ in range(2):
    session = ort.InferenceSession(sys.argv[1])
    for shape in (2, 7), (1, 1), (3, 19):
        session.run(None, {each.name: np.ones(shape, np.int64) for each in session.get_inputs()})
    del session
"""


def anonymous_mib(process: int) -> float:
    """Of a process and its children, on Linux."""
    try:
        status = Path(f"/proc/{process}/status").read_text()
        children = Path(f"/proc/{process}/task/{process}/children").read_text().split()
    except OSError:
        return 0
    own = sum(int(line.split()[1]) for line in status.splitlines() if line.startswith(("RssAnon", "RssShmem")))
    return own / 1024 + sum(anonymous_mib(int(child)) for child in children)


def run(command: list[object]) -> tuple[float, float, float, float, int]:
    """Wall and CPU seconds, the peaks of resident and of anonymous MiB, and the exit status."""
    start, anonymous = time.perf_counter(), 0.0
    child = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while not (ended := os.wait4(child.pid, os.WNOHANG))[0]:
        anonymous = max(anonymous, anonymous_mib(child.pid))
        time.sleep(0.02)
    _, status, usage = ended
    cpu = usage.ru_utime + usage.ru_stime
    return time.perf_counter() - start, cpu, usage.ru_maxrss / 1024, anonymous, os.waitstatus_to_exitcode(status)


def write_faulty(source: Path, target: Path) -> None:
    """With one wrong bias, halfway through."""
    import onnx

    model = onnx.load(source)
    vectors = {each.name: each for each in model.graph.initializer if len(each.dims) == 1 and each.data_type == 1}
    biases = [vectors[name] for node in model.graph.node for name in node.input if name in vectors]
    bias = biases[len(biases) // 2]
    bias.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(bias) + 0.01, bias.name))
    onnx.save(model, target)


def table(title: str, commands: dict[str, list[object]], repeats: int) -> None:
    heading(title, "run", "seconds", "CPU seconds", "peak MiB", "anonymous MiB", "exit")
    rounds = [[run(command) for command in commands.values()] for _ in range(repeats)]
    for name, costs in zip(commands, zip(*rounds, strict=True), strict=True):
        row(name, *map(statistics.median_low, zip(*costs, strict=True)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path, help="a text encoder whose inputs are int64[batch, sequence], as BERT's")
    parser.add_argument("--onnxslim", help="the path of its command")
    parser.add_argument("--gigabytes", type=float, help="the size of a generated model with external data")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        sound, faulty, out = (Path(scratch, f"{name}.onnx") for name in ("sound", "faulty", "out"))
        if model := arguments.model:
            warm(model)
            subprocess.run([GRAPHLATHE, "simplify", model, "-o", sound, "--quiet"], check=True)
            apart(write_faulty, sound, faulty)
            commands: dict[str, list[object]] = {
                "ONNX Runtime: two loads, three inputs each": [sys.executable, "-c", LOAD_TWICE, model],
                "ship": [GRAPHLATHE, "ship", model, "-o", out],
                "verify, passing": [GRAPHLATHE, "verify", model, sound],
                "verify, failing": [GRAPHLATHE, "verify", model, faulty],
            }
            if arguments.onnxslim:
                commands["onnxslim --model-check"] = [arguments.onnxslim, model, out, "--model-check"]
            table(f"{model.name}, {megabytes(model):.0f} MB", commands, arguments.repeats)
        if arguments.gigabytes:
            apart(write_model, large := Path(scratch, "large.onnx"), arguments.gigabytes)
            table(f"{arguments.gigabytes} GB of external data", {"ship": [GRAPHLATHE, "ship", large, "-o", out]}, 1)


if __name__ == "__main__":
    main()
