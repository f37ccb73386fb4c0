"""Measures what protection costs: latency with the key, sealing and unlocking beside `age`, and memory on a huge model.

A model's inputs come from the .npz beside it, as corpus_torch.py writes it.
"""

import argparse
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from large_model import write_model
from measuring import GRAPHLATHE, apart, heading, measure, megabytes, ratio, row, warm


def latencies(model: Path, key: Path, runs: int) -> list[float]:
    """Of the original, of `gl.session` on it obfuscated, and of that file with its token fed; in milliseconds."""
    import numpy as np
    import onnxruntime as ort

    import graphlathe as gl

    with np.load(model.with_suffix(".npz")) as arrays:
        feed = {name.removeprefix("0/in/"): arrays[name] for name in arrays if name.startswith("0/in/")}
    hidden, options = key.with_name("hidden.onnx"), ort.SessionOptions()
    options.intra_op_num_threads = 1
    gl.obfuscate(model, key=key, ratio="medium").save(hidden)
    token = {"graphlathe_token": np.frombuffer(gl.token(hidden, key=key), np.uint8)}
    contestants = [
        (ort.InferenceSession(model, options), feed),
        (gl.session(hidden, key=key, sess_options=options), feed),
        (ort.InferenceSession(hidden, options), feed | token),
    ]
    times: list[list[float]] = [[] for _ in contestants]
    # They take turns, so that a busy moment costs them all alike. The first round only warms up.
    for _ in range(runs + 1):
        for (session, inputs), taken in zip(contestants, times, strict=True):
            start = time.perf_counter()
            session.run(None, inputs)
            taken.append(time.perf_counter() - start)
    return [statistics.median(taken[1:]) * 1000 for taken in times]


def seal_and_unlock(name: str, model: Path, key: Path, with_age: bool) -> None:
    sealed, plain = key.parent / "sealed" / "model.age", key.parent / "plain" / "model.onnx"
    warm(model)
    for verb, flag, source, output in [("seal", "-e", model, sealed), ("unlock", "-d", sealed, plain)]:
        theirs = measure(["age", flag, "-i", key, "-o", output, source], output.parent) if with_age else None
        ours = measure([GRAPHLATHE, verb, source, "-o", output, "--key-file", key], output.parent)
        beside = (theirs.failure or theirs.seconds, ratio(ours.seconds, theirs.seconds)) if theirs else (None, None)
        row(name, verb, ours.failure or ours.seconds, ours.mib, *beside)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", type=Path)
    parser.add_argument("--runs", type=int, default=40, help="of each model, for its latency")
    parser.add_argument("--gigabytes", type=float, default=5, help="of the huge model; 0 leaves it out")
    parser.add_argument("--scratch", type=Path, help="a folder with room for three times as much")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=arguments.scratch) as scratch:
        key, huge = Path(scratch, "key"), Path(scratch, "huge", "model.onnx")
        subprocess.run(["age-keygen", "-o", key], check=True, capture_output=True)
        heading("Latency at ratio medium", "model", "original, ms", "gl.session / original", "token fed / original")
        for model in arguments.models:
            original, unlocked, gated = apart(latencies, model, key, arguments.runs)
            row(model.stem, original, ratio(unlocked, original), ratio(gated, original))

        heading("From file to file", "model", "command", "seconds", "peak MiB", "age, seconds", "time / age")
        for model in arguments.models:
            seal_and_unlock(model.stem, model, key, with_age=True)
        if arguments.gigabytes > 0:
            huge.parent.mkdir()
            apart(write_model, huge, arguments.gigabytes)
            seal_and_unlock(f"{megabytes(huge.parent) / 1e3:.1f} GB of external data", huge, key, with_age=False)


if __name__ == "__main__":
    main()
