"""What obfuscation at ratio medium achieves, on the classifier that the tests train and on the models given.

    python bench/obfuscation.py MODEL.onnx[:SIZE] ...

Inputs are random. The first dynamic dimension of each is 1 and the others are SIZE, 8 by default.
"""

import argparse
import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort

import graphlathe as gl

sys.path.append(str(Path(__file__).parents[1] / "tests/support"))
import gates
import oracle

PREDICATE = "(x*x+x)%2==0"
FEWEST_GATES = 200
Feed = dict[str, Any]


def small_feed(model: onnx.ModelProto, size: int) -> Feed:
    feed = oracle.random_feed(model, size, low=0, high=1)
    for value in model.graph.input:
        if value.name in feed and value.type.tensor_type.shape.dim[0].dim_value <= 0:
            feed[value.name] = feed[value.name][:1]
    return {name: np.ones_like(array) if "mask" in name else array for name, array in feed.items()}


def distance(actual: list[Any], expected: list[Any]) -> float:
    """The largest difference, relative to the largest expected value where that passes 1. Infinite if NaNs differ."""
    worst = 0.0
    for got, wanted in zip(actual, expected, strict=True):
        if got.shape != wanted.shape or (np.isfinite(got) != np.isfinite(wanted)).any():
            return np.inf
        got, wanted = got[np.isfinite(wanted)], wanted[np.isfinite(wanted)]
        worst = max(worst, np.abs(got - wanted).max(initial=0) / np.abs(wanted).max(initial=1))
    return worst


def is_refused(hidden: gl.Model, token: bytes) -> bool:
    try:
        gl.token(hidden, key=token)
    except gl.Error as error:
        return error.code == "wrong-key"
    return False


def right_key(original: bytes, hidden: gl.Model, key: gl.Key, feed: Feed) -> Feed:
    content, token = hidden.to_bytes(), gl.token(hidden, key=key)
    onnx.checker.check_model(content, full_check=True)
    expected = ort.InferenceSession(original).run(None, feed)
    return {
        "gl.session differs by": distance(gl.session(content, key=key).run(None, feed), expected),
        "token fed differs by": distance(
            ort.InferenceSession(content).run(None, gates.with_token(feed, token)), expected
        ),
        "unlocks to the original": oracle.to_proto(gl.unlock(hidden, key=key)) == oracle.to_proto(original),
        "token in the file": token in content or token.hex().encode() in content,
    }


def wrong_keys(hidden: gl.Model, key: gl.Key, feed: Feed, labels: Any) -> Feed:
    runner, token = oracle.session(hidden, optimise=True), gl.token(hidden, key=key)
    expected, tokens = runner.run(None, gates.with_token(feed, token)), gates.wrong_tokens(token)
    results = [runner.run(None, gates.with_token(feed, wrong)) for wrong in tokens]
    distances = [distance(result, expected) for result in results]
    found: Feed = {
        "wrong tokens within 1e-4": f"{sum(each <= 1e-4 for each in distances)} of {len(tokens)}",
        "the nearest differs by": min(distances),
        "refused as wrong keys": sum(is_refused(hidden, wrong) for wrong in tokens),
    }
    if labels is not None:
        found["accuracy"] = (expected[0].argmax(1) == labels).mean()
        found["accuracy under wrong tokens"] = np.mean([result[0].argmax(1) == labels for result in results])
    return found


def guessing(model: gl.Model, key: gl.Key) -> Feed:
    scores: dict[str, list[float]] = {}
    while len(scores.get("mean", [])) < FEWEST_GATES:
        hidden = gl.obfuscate(model, key=key, ratio="medium")
        for name, more in gates.guesses(gates.sides(oracle.to_proto(hidden), gl.token(hidden, key=key))).items():
            scores.setdefault(name, []).extend(more)
        if "mean" not in scores:
            break  # No gate has weights.
    return {f"guessed by {name}": f"{np.mean(each):.3f} of {len(each)}" for name, each in scores.items()}


def predicate_mode(model: gl.Model, feed: Feed) -> Feed:
    hidden = gl.obfuscate(model, predicate=PREDICATE, ratio="medium")
    try:
        oracle.session(hidden)
        loads = True
    except Exception as error:  # ONNX Runtime's errors have no common base.
        loads = "Predicate" not in str(error)
    bound, reference = oracle.session(gl.unlock(hidden, predicate=PREDICATE, keep_gates=True)), oracle.session(model)
    feeds = [feed] + [
        {name: np.full_like(array, odd) if array.dtype.kind == "f" else array for name, array in feed.items()}
        for odd in (np.nan, np.inf, -np.inf)
    ]
    differences = [distance(bound.run(None, each), reference.run(None, each)) for each in feeds]
    return {"loads unbound": loads, "bound differs by": differences[0], "on NaN and infinities": max(differences[1:])}


def measure(name: str, original: bytes, feed: Feed, labels: Any = None) -> None:
    key, model = gl.keygen(), gl.load(original)
    hidden = gl.obfuscate(model, key=key, ratio="medium")
    print(f"\n{name}, {len(original)} bytes\n{hidden.obfuscation}", flush=True)
    found = right_key(original, hidden, key, feed) | wrong_keys(hidden, key, feed, labels)
    for label, value in (found | guessing(model, key) | predicate_mode(model, feed)).items():
        print(
            f"  {label}: {value:.3g}" if isinstance(value, float | np.floating) else f"  {label}: {value}", flush=True
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*")
    arguments = parser.parse_args()
    classifier, feed, labels = gates.train_classifier()
    measure("classifier", classifier.SerializeToString(), feed, labels)
    for argument in arguments.models:
        path, _, size = argument.partition(":")
        content = Path(path).read_bytes()
        measure(Path(path).stem, content, small_feed(onnx.load_from_string(content), int(size or 8)))


if __name__ == "__main__":
    main()
