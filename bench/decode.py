"""A language model with its cache, token by token: python decode.py MODEL.onnx

It times the export, its result at opset 23, and that without the rules for caches and tied weights. The times are
medians of the processor time of one thread, over steps that the three take in turn.
"""

import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnxruntime as ort
from measuring import heading, megabytes, row

import graphlathe as gl

CACHED, STEPS = (16, 1024), 30
VARIANTS = {"without those rules": ["attention-cache", "tied-weights"], "opset 23": []}


def one_step(session: ort.InferenceSession, cached: int) -> dict[str, np.ndarray]:
    feed = {"input_ids": [[100]], "attention_mask": [[1] * (cached + 1)], "position_ids": [[cached]]}
    caches = {
        port.name: np.full((1, port.shape[1], cached, port.shape[3]), 0.1, np.float32)
        for port in session.get_inputs()
        if port.name not in feed
    }
    return {name: np.array(value) for name, value in feed.items()} | caches


def main(source: str) -> None:
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    with tempfile.TemporaryDirectory() as folder:
        paths = {"export": Path(source)} | {name: Path(folder, name) for name in VARIANTS}
        for name, rules in VARIANTS.items():
            gl.simplify(source, opset=23, disable_rules=rules).save(paths[name])
        cells = {name: [gl.info(path).nodes, megabytes(path)] for name, path in paths.items()}
        sessions = {name: ort.InferenceSession(path, options) for name, path in paths.items()}
    for cached in CACHED:
        feed, times = one_step(sessions["export"], cached), {name: [] for name in sessions}
        for _ in range(STEPS):
            for name, session in sessions.items():
                start = time.thread_time()
                session.run(None, feed)
                times[name].append(time.thread_time() - start)
        for name, each in times.items():
            cells[name].append(1e3 * statistics.median(each))
    heading("Decoding", "Model", "Nodes", "MB", *(f"ms after {cached} tokens" for cached in CACHED))
    for name, each in cells.items():
        row(name, *each)


if __name__ == "__main__":
    main(*sys.argv[1:]) if len(sys.argv) == 2 else sys.exit(__doc__)
