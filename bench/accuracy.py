"""Scoring models on labelled data, and quantising with ONNX Runtime's own tools: python accuracy.py MODE MODEL OUT"""

import sys
import time
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort

Feed = dict[str, np.ndarray]
ROUNDS = 5


def input_sets(path: Path) -> list[Feed]:
    sets: dict[int, Feed] = {}
    for key, array in np.load(path).items():
        index, name = key.split("/", 1)
        sets.setdefault(int(index), {})[name.removeprefix("in/")] = array
    return [sets[index] for index in sorted(sets)]


def session(path: Path) -> ort.InferenceSession:
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return ort.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])


def log_softmax(runtime: ort.InferenceSession, feed: Feed) -> np.ndarray:
    logits = runtime.run(None, feed)[0]
    logits = (logits - logits.max(-1, keepdims=True)).reshape(-1, logits.shape[-1])
    return logits - np.log(np.exp(logits).sum(-1, keepdims=True))


def speed_ups(runtimes: list[ort.InferenceSession], feeds: list[Feed]) -> list[float]:
    """The first one's CPU time over each one's, the best of interleaved rounds."""
    best = np.full(len(runtimes), np.inf)
    for _ in range(ROUNDS):
        for index, runtime in enumerate(runtimes):
            start = time.process_time()
            for feed in feeds:
                runtime.run(None, feed)
            best[index] = min(best[index], time.process_time() - start)
    return (best[0] / best).tolist()


def score(paths: list[Path]) -> list[list[float | None]]:
    """For each model, the original first: top-1, perplexity, KL, its speed-up, and that on one token."""
    runtimes, feeds = list(map(session, paths)), input_sets(paths[0].with_suffix(".test.npz"))
    sums, count = np.zeros((len(paths), 3)), 0
    for feed in feeds:
        labels = feed.pop("label")
        outputs = [log_softmax(runtime, feed) for runtime in runtimes]
        chances = np.exp(outputs[0])
        for total, got in zip(sums, outputs, strict=True):
            loss = -got[np.arange(len(labels)), labels].sum()
            total += [np.sum(got.argmax(-1) == labels), loss, np.sum(chances * (outputs[0] - got))]
        count += len(labels)
    decodes = len(labels) > 1
    whole = speed_ups(runtimes, feeds[: 1 if decodes else 6])
    token = speed_ups(runtimes, [{name: each[:, :1] for name, each in feeds[0].items()}] * 8) if decodes else None
    return [
        [top, float(np.exp(loss)) if token else None, divergence, whole[index], token[index] if token else None]
        for index, (top, loss, divergence) in enumerate((sums / count).tolist())
    ]


def quantize_as_peer(mode: str, model: Path, out: Path) -> None:
    """With a scale for each channel and 7-bit weights, without which int8 is wrong on x86 without VNNI."""
    from onnxruntime import quantization

    class Reader(quantization.CalibrationDataReader):
        def __init__(self) -> None:
            self._feeds = iter(input_sets(model.with_suffix(".calibration.npz")))

        def get_next(self) -> Feed | None:
            feed = next(self._feeds, None)
            return feed and {name: each for name, each in feed.items() if name != "label"}

    settings = {"per_channel": True, "reduce_range": True}
    if mode == "int8":
        quantization.quantize_dynamic(model, out, op_types_to_quantize=["MatMul", "Gather"], **settings)
    elif mode == "int8-static":
        quantization.quantize_static(model, out, Reader(), activation_type=quantization.QuantType.QUInt8, **settings)
    else:
        from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

        raised = onnx.version_converter.convert_version(onnx.load(model), 21)  # Or its result does not load.
        blocks = MatMulNBitsQuantizer(
            raised, block_size=32, accuracy_level=4, op_types_to_quantize=("MatMul", "Gather")
        )
        blocks.process()
        blocks.model.save_model_to_file(str(out))


if __name__ == "__main__":
    quantize_as_peer(sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3]))
