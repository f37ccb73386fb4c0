"""Seeded random graphs, run on ONNX Runtime before and after `simplify`, at each `--math` level.

    LATHE_GRAPHS=20000 LATHE_SEED=0 pytest tests/simplify/test_random_graphs.py

tries that many seeds, from that one on. A fault is shown on the smallest part of its graph that still has one.
"""

import os
from collections import Counter

import numpy as np
import onnx
import oracle
import pytest
from generator.graph import RUNTIME_ERRORS, RandomGraph
from generator.growth import grow
from onnx import TensorProto, helper, numpy_helper

import graphlathe as gl

COUNT = int(os.environ.get("LATHE_GRAPHS", "250"))
FIRST = int(os.environ.get("LATHE_SEED", "0"))
BATCH = 250
MOST_SHRUNK = 5  # Of a batch: shrinking costs many runs.
LEVELS = ["exact", "safe", "fast"]
CHECKER_ERRORS = (onnx.checker.ValidationError, onnx.shape_inference.InferenceError)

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


def widen(graph, g):
    """Makes a graph compute in float64, with noise of the size of the original's rounding errors on each result."""
    for value in (*graph.input, *graph.output):
        if g.values[value.name].dtype.kind == "f":
            value.type.tensor_type.elem_type = TensorProto.DOUBLE
    tensors, nodes = list(graph.initializer), []
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                widen(attribute.g, g)
            elif attribute.HasField("t"):
                tensors.append(attribute.t)
            elif attribute.name == "to" and attribute.i in (TensorProto.FLOAT, TensorProto.FLOAT16):
                attribute.i = TensorProto.DOUBLE
    for tensor in tensors:
        if (array := numpy_helper.to_array(tensor)).dtype.kind == "f":
            tensor.CopyFrom(numpy_helper.from_array(array.astype(np.float64), tensor.name))
    for node in graph.node:
        nodes += widened(node, g)
    graph.ClearField("node")
    graph.node.extend(nodes)


def noise_like(source, name, error, seed):
    return helper.make_node("RandomUniformLike", [source], [name], low=1 - error, high=1 + error, seed=seed)


def widened(node, g):
    name, before, operands = node.output[0], [], [g.values.get(operand) for operand in node.input]
    dtype = g.values[name].dtype
    # ONNX Runtime computes float16 in float32, and any node may be where it rounds.
    rounds = dtype.kind == "f" and (node.op_type in ROUNDING or dtype == np.float16)
    error = 2 * max(float(np.finfo(dtype).eps), 2**-23) if rounds else 0.0
    if rounds and node.op_type in SUMS:
        before.append(noise_like(node.input[0], f"{name}_jitter", error / 4, -float(name[1:])))
        before.append(helper.make_node("Mul", [node.input[0], f"{name}_jitter"], [f"{name}_terms"]))
        node.input[0] = f"{name}_terms"
    for port, operand in enumerate(operands):
        if node.op_type in NO_FLOAT64 and operand and operand.dtype.kind == "f":
            before.append(helper.make_node("Cast", [node.input[port]], [f"{name}_in{port}"], to=TensorProto.FLOAT))
            node.input[port] = f"{name}_in{port}"
    if dtype.kind != "f" or not (rounds or node.op_type in NO_FLOAT64):
        return [*before, node]
    node.output[0] = f"{name}_raw"
    after = [helper.make_node("Mul", [f"{name}_wide", f"{name}_noise"], [name])]
    if node.op_type == "Sigmoid":  # ONNX Runtime's has an absolute error, however small the result.
        after = [
            helper.make_node("Log", [f"{name}_noise"], [f"{name}_error"]),
            helper.make_node("Add", [f"{name}_wide", f"{name}_error"], [name]),
        ]
    return [
        *before,
        node,
        helper.make_node("Cast", [f"{name}_raw"], [f"{name}_wide"], to=TensorProto.DOUBLE),
        noise_like(f"{name}_wide", f"{name}_noise", error, float(name[1:])),
        *after,
    ]


def spread(g, model, feed, name):
    """How far rounding alone moves each element of an output."""
    wide = onnx.load_from_string(model.SerializeToString())
    wide.opset_import[0].version = min(g.opset, 21)  # ONNX Runtime has no later RandomUniformLike.
    widen(wide.graph, g)
    session = oracle.session(wide)
    feed = {key: array.astype(np.float64) if array.dtype.kind == "f" else array for key, array in feed.items()}
    moved = np.ptp([session.run([name], feed)[0].astype(np.float64) for _ in range(200)], axis=0)
    return np.where(np.isnan(moved), np.inf, moved)


def difference(g, model, feed, name, got, wanted, tally):
    if (got.dtype, got.shape) != (wanted.dtype, wanted.shape):
        return f"{name} is {got.dtype}{list(got.shape)}, not {wanted.dtype}{list(wanted.shape)}"
    tolerance = 0 if got.dtype.kind != "f" else 1e-3 if got.dtype == np.float16 else 1e-5
    got, wanted = got.astype(np.float64), wanted.astype(np.float64)
    with np.errstate(invalid="ignore"):
        wrong = ~np.isclose(got, wanted, tolerance, tolerance, equal_nan=True)
        if not wrong.any():
            return None
        moved = spread(g, model, feed, name)
        wrong &= ~((np.abs(got - wanted) <= 4 * moved) | (np.isinf(moved) & np.isfinite(wanted)))
    tally["ill-conditioned outputs"] += not wrong.any()
    return f"{name} has {got[wrong][0]}, not {wanted[wrong][0]}" if wrong.any() else None


def passes_checker(model):
    try:
        onnx.checker.check_model(model, full_check=True)
    except CHECKER_ERRORS:
        return False
    return True


def second_run(encoded, level):
    """What simplifying a result changes. An Identity that only names an output is removed, and written again."""
    again = gl.simplify(encoded, math=level)
    rewrites = again.summary.rewrites
    unchanged = not rewrites or (
        rewrites.keys() == {"noop-identity"} and oracle.operators(again) == oracle.operators(encoded)
    )
    return None if unchanged else rewrites


def find_fault(g, outputs, levels, options, tally, cuts=()):
    """The first level at which simplifying does harm, with what it is; or None."""
    model = g.model(list(outputs), cuts)
    try:
        session = oracle.session(model)
        runs = [(feed, session.run(None, feed)) for feed in g.feeds(model)]
    except RUNTIME_ERRORS:
        # The nodes run one by one, but the runtime's own inference objects to them together.
        tally["graphs that do not load"] += 1
        return None
    seen = set()
    for level in levels:
        try:
            simplified = gl.simplify(model, math=level, **options)
            tally["rewrites"] += sum(simplified.summary.rewrites.values())
            encoded = simplified.to_bytes()
            if again := second_run(encoded, level):
                return level, f"a second run did more: {again}"
            if encoded in seen:
                continue
            seen.add(encoded)
            if not passes_checker(encoded) and passes_checker(model):
                onnx.checker.check_model(encoded, full_check=True)
            if 0 in g.worlds[-1].values() and any("takes no empty" in each for each in simplified.summary.remarks):
                tally["results that the summary says take no empty input"] += 1
                runs = runs[: len(g.worlds) - 1]
            session = oracle.session(encoded)
            results = [session.run(None, feed) for feed, _ in runs]
        except (gl.Error, *RUNTIME_ERRORS, *CHECKER_ERRORS) as error:
            return level, f"{type(error).__name__}: {error}"
        for (feed, expected), actual in zip(runs, results, strict=True):
            for (value, laxest), got, wanted in zip(outputs.items(), actual, expected, strict=True):
                promised = LEVELS.index(level) <= LEVELS.index(laxest)
                if promised and (message := difference(g, model, feed, value.name, got, wanted, tally)):
                    return level, f"{message}, on { ({key: array.shape for key, array in feed.items()}) }"
    return None


def shrunk(g, outputs, level, options):
    """Drops outputs, moves them up, and turns inner values into inputs, for as long as a fault remains."""

    def fault(outputs, cuts=()):
        return find_fault(g, outputs, [level], options, Counter(), cuts)

    for value in list(outputs):
        fewer = {other: laxest for other, laxest in outputs.items() if other is not value}
        outputs = fewer if fewer and fault(fewer) else outputs
    inner = [g.values[node.output[0]] for node in g.model(list(outputs)).graph.node if len(node.output) == 1]
    inner = [value for value in inner if value.name[0] == "v"]
    laxest = min(outputs.values(), key=LEVELS.index)
    outputs = next(({value: laxest} for value in inner if fault({value: laxest})), outputs)
    cuts = []
    for value in reversed(inner):
        if value not in outputs and fault(outputs, [*cuts, value.name]):
            cuts.append(value.name)
    model = g.model(list(outputs), cuts)
    report = f"{fault(outputs, cuts)[1]}\n{onnx.printer.to_text(model)}"
    try:
        result = gl.simplify(model, math=level, **options)
    except gl.Error:
        return report
    return f"{report}\nbecame, by {result.summary.rewrites},\n{onnx.printer.to_text(oracle.to_proto(result).graph)}"


def meets_the_stated_limit(g, outputs):
    """Whether, in the last world, a Reshape joins or splits axes of an empty batch, and copies a size by a further 0.

    docs/control-flow.md says that the shape of that empty result is not preserved.
    """
    for node in g.model(list(outputs)).graph.node:
        if node.op_type == "Reshape":
            source, target, result = (g.values[name].data for name in (*node.input, *node.output))
            copies = (target[-1] == 0) & (target[0] != 0) & (np.array(result[-1].shape) != 0)
            if copies.any() and source[-1].ndim != result[-1].ndim and result[-1].shape[0] == 0:
                return True
    return False


def false_shape(g, outputs):
    """A report of the first inferred shape that is not what the value has in some world, if there is one."""
    model = g.model(list(outputs))
    graph = oracle.to_proto(gl.simplify(model, only_rules=[])).graph
    for world in range(len(g.worlds)):
        sizes = {}
        for info in (*graph.input, *graph.value_info, *graph.output):
            if info.name not in g.values or not info.type.tensor_type.HasField("shape"):
                continue
            actual, dims = g.values[info.name].data[world].shape, info.type.tensor_type.shape.dim
            stated = [
                sizes.setdefault(dim.dim_param, size)
                if dim.dim_param
                else dim.dim_value
                if dim.HasField("dim_value")
                else size
                for dim, size in zip(dims, actual, strict=False)
            ]
            if len(dims) != len(actual) or stated != list(actual):
                inferred = [dim.dim_param or dim.dim_value for dim in dims]
                text = onnx.printer.to_text(g.model([g.values[info.name]]))
                return f"{info.name} is {actual}, not {inferred}, where {g.worlds[world]}\n{text}"
    return None


def try_seed(seed, tally):
    """A report of the fault, if there is one."""
    g = RandomGraph(seed)
    outputs = grow(g)
    options = {"opset": g.pick([max(g.opset, 18), 23])} if g.chance(0.2) else {}
    tally.update({"graphs": 1, "with an empty dimension": int(0 in g.worlds[-1].values())})
    if 0 in g.worlds[-1].values() and meets_the_stated_limit(g, outputs):
        tally["empty worlds left out for the stated limit of Reshape"] += 1
        g.worlds.pop()
    if report := false_shape(g, outputs):
        return f"seed {seed}: {report}"
    fault = find_fault(g, outputs, LEVELS, options, tally)
    if fault is None:
        return None
    level, message = fault
    tally["faults"] += 1
    report = shrunk(g, outputs, level, options) if tally["faults"] <= MOST_SHRUNK else message
    return f"seed {seed}, {level}, {options}: {report}"


@pytest.mark.parametrize("first", range(FIRST, FIRST + COUNT, BATCH))
def test_simplifying_preserves_results(first, capsys):
    tally = Counter()
    reports = [try_seed(seed, tally) for seed in range(first, min(first + BATCH, FIRST + COUNT))]
    with capsys.disabled():
        print(f"\nseeds from {first}:", ", ".join(f"{count} {what}" for what, count in tally.items()))
    if any(reports):
        pytest.fail("\n\n".join(filter(None, reports)), pytrace=False)
    assert tally["graphs that do not load"] <= 1 + tally["graphs"] // 20
