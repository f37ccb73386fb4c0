"""Looking at obfuscated models as someone would who has no key, and a trained classifier to try it on."""

import itertools

import numpy as np
import onnx
from onnx import helper, numpy_helper
from oracle import nodes

TOKEN = "graphlathe_token"
CLASSES = 10


def perceptron(weights, biases):
    """Gemm layers with Relu between them."""
    steps, tensors, value = [], [], "x"
    for index, (weight, bias) in enumerate(zip(weights, biases, strict=True)):
        if index > 0:
            steps.append(helper.make_node("Relu", [value], [f"relu{index}"], f"/layer{index}/Relu"))
            value = f"relu{index}"
        names = [f"layer{index}.weight", f"layer{index}.bias"]
        tensors += [
            numpy_helper.from_array(a.astype(np.float32), n) for a, n in zip([weight, bias], names, strict=True)
        ]
        steps.append(helper.make_node("Gemm", [value, *names], [f"layer{index}"], f"/layer{index}/Gemm"))
        value = f"layer{index}"
    steps[-1].output[0] = "scores"
    ends = [("x", len(weights[0])), ("scores", len(biases[-1]))]
    x, scores = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["batch", n]) for name, n in ends)
    graph = helper.make_graph(steps, "perceptron", [x], [scores], tensors)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=10)


def train_classifier(widths=(32, 48, 48, 48, CLASSES)):
    """A model that tells noisy copies of ten patterns apart, and a feed with its labels that it has not seen."""
    rng = np.random.default_rng(0)
    patterns = rng.normal(size=(CLASSES, widths[0]))

    def draw(count):
        labels = rng.integers(CLASSES, size=count)
        return patterns[labels] + rng.normal(size=(count, widths[0])), labels

    weights = [rng.normal(0, (2 / n) ** 0.5, (n, m)) for n, m in itertools.pairwise(widths)]
    biases = [np.zeros(width) for width in widths[1:]]
    for _ in range(400):
        x, labels = draw(64)
        inputs = []
        for index, (weight, bias) in enumerate(zip(weights, biases, strict=True)):
            inputs.append(np.maximum(x, 0) if index > 0 else x)
            x = inputs[-1] @ weight + bias
        odds = np.exp(x - x.max(1, keepdims=True))
        slope = (odds / odds.sum(1, keepdims=True) - np.eye(CLASSES)[labels]) / len(labels)
        for weight, bias, given in reversed(list(zip(weights, biases, inputs, strict=True))):
            slope, here = slope @ weight.T * (given > 0), slope
            weight -= 0.05 * given.T @ here
            bias -= 0.05 * here.sum(0)
    x, labels = draw(300)
    return perceptron(weights, biases), {"x": x.astype(np.float32)}, labels


def with_token(feed, token):
    return feed | {TOKEN: np.frombuffer(token, np.uint8)}


def wrong_tokens(token):
    """100 random ones, and the 256 that are wrong in one bit."""
    rng, number = np.random.default_rng(), int.from_bytes(token, "little")
    return [rng.bytes(32) for _ in range(100)] + [(number ^ 1 << bit).to_bytes(32, "little") for bit in range(256)]


def graphs(graph):
    yield graph
    yield from (a.g for node in nodes(graph) for a in node.attribute if a.HasField("g"))


def sides(model, token):
    """For each gate of a model with a key and no predicate: its then side, its else side, and whether then is real."""
    made = {node.output[0]: node for graph in graphs(model.graph) for node in graph.node}
    constants = {name: numpy_helper.to_array(n.attribute[0].t) for name, n in made.items() if n.op_type == "Constant"}
    mixer = next(a for a in constants.values() if a.dtype == np.uint8 and a.shape[:1] == (256,))
    bits = np.unpackbits(np.frombuffer(token, np.uint8), bitorder="little").astype(int) @ mixer % 2
    found = []
    for node in nodes(model.graph):
        if node.op_type == "If" and made[node.input[0]].op_type == "Gather":
            branches = {attribute.name: attribute.g for attribute in node.attribute}
            bit = bits[constants[made[node.input[0]].input[1]]]
            found.append((branches["then_branch"], branches["else_branch"], bool(bit)))
    assert len(found) == len(bits)
    return found


def top_singular_value(weight):
    matrix = weight.reshape(len(weight), -1)
    matrix = matrix if len(matrix) <= matrix.shape[1] else matrix.T
    return np.linalg.eigvalsh(matrix @ matrix.T)[-1] ** 0.5


STATISTICS = {
    "sign": lambda weight: (weight < 0).mean(),
    "mean": np.mean,
    "variance": np.var,
    "zeros": lambda weight: (weight == 0).mean(),
    "singular value": top_singular_value,
}


def clues(side):
    """Things to rank a side by."""
    found = {"name": side.name, "node names": [(n.name, n.output[0]) for n in side.node]}
    if side.initializer:
        weight = max(map(numpy_helper.to_array, side.initializer), key=np.size).astype(np.float64)
        # In float32, or the rounding of our own sums would rank equal sides, and alike at each try on the same weight.
        found |= {name: np.float32(statistic(weight)) for name, statistic in STATISTICS.items()}
    return found


def guesses(gates):
    """For each clue, how taking the side that ranks higher fares at each gate: 1 right, 0 wrong, a half for a tie."""
    scores = {}
    for first, second, first_is_real in gates:
        ours, theirs = clues(first) | {"side and order": 1}, clues(second) | {"side and order": 0}
        for name, clue in ours.items():
            score = 0.5 if clue == theirs[name] else float((clue > theirs[name]) == first_is_real)
            scores.setdefault(name, []).append(score)
    return scores
