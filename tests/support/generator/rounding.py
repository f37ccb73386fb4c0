"""How far rounding alone moves the outputs of a random graph."""

import zlib

import numpy as np
import onnx
import oracle
from onnx import TensorProto, helper, numpy_helper

RUNS = 200
ROUNDING = set(
    """
    Add Sub Mul Div Pow Sum Exp Log Sqrt Reciprocal Tanh Sigmoid Erf Sin Cos Softplus Softmax LogSoftmax Cast MatMul
    Gemm Conv ConvTranspose AveragePool BatchNormalization ReduceSum ReduceMean ReduceProd ReduceL2
    """.split()  # noqa: SIM905
)
# The error of a sum follows the size of its terms, however they cancel.
SUMS = {"MatMul", "Gemm", "Conv", "ConvTranspose"}
# ONNX Runtime has these in float32 only, in some opset.
NO_FLOAT64 = set(
    """
    Erf Cos Softplus Floor Ceil Clip IsNaN Equal Conv ConvTranspose AveragePool ReduceProd ReduceL2 QuantizeLinear
    DequantizeLinear
    """.split()  # noqa: SIM905
)


def widen(graph, g, in_float16):
    """Makes a graph compute in float64, with noise of the size of the original's rounding errors on each result."""
    for value in (*graph.input, *graph.output):
        if g.values[value.name].dtype.kind == "f":
            value.type.tensor_type.elem_type = TensorProto.DOUBLE
    tensors, nodes = list(graph.initializer), []
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                widen(attribute.g, g, in_float16)
            elif attribute.HasField("t"):
                tensors.append(attribute.t)
            elif attribute.name == "to" and attribute.i in (TensorProto.FLOAT, TensorProto.FLOAT16):
                attribute.i = TensorProto.DOUBLE
    for tensor in tensors:
        if (array := numpy_helper.to_array(tensor)).dtype.kind == "f":
            tensor.CopyFrom(numpy_helper.from_array(array.astype(np.float64), tensor.name))
    for node in graph.node:
        nodes += widened(node, g, in_float16)
    graph.ClearField("node")
    graph.node.extend(nodes)


def noise_like(source, name, centre, error):
    seed = float(zlib.crc32(name.encode()) >> 8)
    return helper.make_node("RandomUniformLike", [source], [name], low=centre - error, high=centre + error, seed=seed)


def perturbed(node, port, label, combine, centre, error):
    """Gives the node a noisy copy of an operand, and returns the nodes that make it."""
    source, name = node.input[port], f"{node.output[0]}_{label}{port}"
    node.input[port] = name
    return [
        noise_like(source, f"{name}_noise", centre, error),
        helper.make_node(combine, [source, f"{name}_noise"], [name]),
    ]


def widened(node, g, in_float16):
    name, before, operands = node.output[0], [], [g.values.get(operand) for operand in node.input]
    dtype = g.values[name].dtype
    is_half = dtype == np.float16 or (in_float16 and dtype == np.float32)
    # ONNX Runtime computes float16 in float32, and any node may be where it rounds.
    rounds = dtype.kind == "f" and (node.op_type in ROUNDING or is_half)
    error = 2 * (2**-10 if is_half else 2**-23) if rounds else 0.0
    for port, operand in enumerate(operands):
        if not operand or operand.dtype.kind != "f":
            continue
        is_term = node.op_type in SUMS and port == 0
        is_rounded = in_float16 and dtype == np.float32 and (port == 0 or node.op_type not in ("Pow", "Clip", "Loop"))
        if rounds and (is_term or is_rounded):
            before += perturbed(node, port, "terms", "Mul", 1, error / 4)
        is_base = node.op_type == "Pow" and port == 0 and (operands[1].data[0] < 0).all()
        if is_base or (node.op_type, port) in (("Div", 1), ("Reciprocal", 0)):
            before += perturbed(node, port, "signed", "Add", 0, 1e-37)
        if node.op_type in NO_FLOAT64:
            before.append(helper.make_node("Cast", [node.input[port]], [f"{name}_in{port}"], to=TensorProto.FLOAT))
            node.input[port] = f"{name}_in{port}"
    if dtype.kind != "f" or not (rounds or node.op_type in NO_FLOAT64):
        return [*before, node]
    node.output[0] = f"{name}_raw"
    # ONNX Runtime's Sigmoid has an absolute error, however small the result.
    combine, centre = ("Add", 0) if node.op_type == "Sigmoid" else ("Mul", 1)
    noisy = f"{name}_noisy" if dtype == np.float16 else name
    return [
        *before,
        node,
        helper.make_node("Cast", [f"{name}_raw"], [f"{name}_wide"], to=TensorProto.DOUBLE),
        noise_like(f"{name}_wide", f"{name}_noise", centre, error),
        helper.make_node(combine, [f"{name}_wide", f"{name}_noise"], [noisy]),
        *(sometimes_stored(noisy, name) if dtype == np.float16 else []),
    ]


def sometimes_stored(source, name):
    """Where float16 is stored between two nodes, as the standard has it, it can overflow."""
    return [
        helper.make_node("Cast", [source], [f"{name}_half"], to=TensorProto.FLOAT16),
        helper.make_node("Cast", [f"{name}_half"], [f"{name}_stored"], to=TensorProto.DOUBLE),
        noise_like(source, f"{name}_coin", 1.0, 1.0),
        helper.make_node("Cast", [f"{name}_coin"], [f"{name}_side"], to=TensorProto.INT32),
        helper.make_node("Cast", [f"{name}_side"], [f"{name}_stores"], to=TensorProto.BOOL),
        helper.make_node("Where", [f"{name}_stores", f"{name}_stored", source], [name]),
    ]


class Envelope:
    """What rounding alone can make of a model's outputs. A divisor of 0 gets either sign, as it may at any level."""

    def __init__(self, g, model, in_float16):
        wide = onnx.load_from_string(model.SerializeToString())
        wide.opset_import[0].version = min(g.opset, 21)  # ONNX Runtime has no later RandomUniformLike.
        widen(wide.graph, g, in_float16)
        self.session = oracle.session(wide)

    def holds(self, feed, name, got):
        """For each element of `got`, whether it is within what the output `name` was in many runs."""
        feed = {key: array.astype(np.float64) if array.dtype.kind == "f" else array for key, array in feed.items()}
        runs = [self.session.run([name], feed)[0] for _ in range(RUNS)]
        if any(run.shape != got.shape for run in runs):
            return np.zeros(got.shape, bool)
        runs = np.array(runs, np.float64)
        largest = np.finfo(got.dtype).max if got.dtype.kind == "f" else np.inf
        runs = np.where(abs(runs) > min(largest, 1e30), runs * np.inf, runs)
        got = np.where(abs(got.astype(np.float64)) > 1e30, got * np.inf, got)
        low, high = np.fmin.reduce(runs), np.fmax.reduce(runs)
        margin = np.where(low == high, 0, 4 * (high - low))
        straddles_domain = np.isnan(runs).any(0) & ~np.isnan(runs).all(0)
        within = ~(got < low - margin) & ~(got > high + margin) & ~np.isnan(low)
        return np.where(np.isnan(got), np.isnan(runs).any(0), within | straddles_domain)
