"""Small models with layers of each kind, and what ONNX Runtime makes of their quantised forms."""

import numpy as np
import onnx
import onnxruntime as ort
import oracle
from verifying import normal

MODES = ["int8", "int8-static", "int8-weights", "int4-weights"]


def build(text, opset=17, dtype=np.float32, **shapes):
    """A shape stands for seeded weights, whose sums are of size 1."""
    model = oracle.parse(text, opset, 8)
    for seed, (name, given) in enumerate(shapes.items()):
        if isinstance(given, tuple):
            given = normal(*given, seed=seed) * (given[0] / np.prod(given[1:])) ** (0.5 * (len(given) > 2))
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(given, dtype), name))
    for node in oracle.nodes(model.graph):
        node.name = node.output[0]
    return model


def perceptron(width=64, **options):
    kind = "float16" if options.get("dtype") == np.float16 else "float"
    return build(
        f"""g ({kind}[n, 5, {width}] x) => ({kind}[n, 5, 24] y) {{
          p = MatMul(x, w1) a = Add(p, b1) h = Relu(a) q = MatMul(h, w2) t = Tanh(q) y = MatMul(t, w3) }}""",
        w1=(width, 96), b1=(96,), w2=(96, 64), w3=(64, 24), **options,
    )  # fmt: skip


def residual_network():
    return build(
        """g (float[n, 3, 16, 16] x) => (float[n, 24] y) {
          c1 = Conv<pads = [1, 1, 1, 1]>(x, w1, b1) r1 = Relu(c1)
          m = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(r1)
          c2 = Conv<pads = [1, 1, 1, 1], group = 32>(m, w2) r2 = Clip(c2, zero, six)
          c3 = Conv<pads = [1, 1, 1, 1], group = 2>(r2, w3, b3) s = Add(c3, m) r3 = Relu(s)
          c4 = Conv(r3, w4) j = Concat<axis = 1>(c4, r3)
          a = GlobalAveragePool(j) f = Flatten(a) y = Gemm<transB = 1>(f, w5, b5) }""",
        w1=(32, 3, 3, 3), b1=(32,), w2=(32, 1, 3, 3), w3=(32, 16, 3, 3), b3=(32,), w4=(16, 32, 1, 1), w5=(24, 48),
        b5=(24,), zero=0, six=6,
    )  # fmt: skip


def language_model(head="t = Transpose(table) logits = MatMul(h, t)"):
    return build(
        f"""g (int64[n, s] input_ids) => (float[n, s, 3000] logits) {{
          e = Gather(table, input_ids) p = MatMul(e, w) h = Tanh(p) {head} }}""",
        table=normal(3000, 128) * 20, w=(128, 128), other=(128, 3000),
    )  # fmt: skip


def samples(model, count=16, size=2, seed=0):
    return [oracle.random_feed(model, size, seed + index, low=-2, high=2) for index in range(count)]


def options_for(mode, model):
    return {"quantize": mode} | ({"calibration": samples(model)} if mode == "int8-static" else {})


def error_of(original, result, feeds=None):
    """The mean squared difference over the original's mean square, with the runtime's default settings."""
    sessions = oracle.session(original), oracle.session(result, True, exact_int8=False)
    feeds = feeds or samples(original, 4, size=3, seed=100)
    a, b = (np.concatenate([each.run(None, feed)[0].ravel() for feed in feeds]).astype(float) for each in sessions)
    return np.mean(np.square(a - b)) / np.mean(np.square(a))


def optimised(model, folder):
    """The graph that the runtime runs."""
    options = ort.SessionOptions()
    options.log_severity_level, options.optimized_model_filepath = 4, str(folder / "optimised.onnx")
    ort.InferenceSession(oracle.to_proto(model).SerializeToString(), options)
    return onnx.load(folder / "optimised.onnx")


def unfused_weights(graph, outer=frozenset()):
    """The constants that a DequantizeLinear restores in each run."""
    constants = outer | {each.name for each in graph.initializer}
    found = [node.input[0] for node in graph.node if node.op_type == "DequantizeLinear" and node.input[0] in constants]
    bodies = (each.g for node in graph.node for each in node.attribute if each.HasField("g"))
    return found + [name for body in bodies for name in unfused_weights(body, constants)]
