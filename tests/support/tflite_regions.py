"""Small TFLite models that are sound but for one thing, for the tests of `check`."""

from dataclasses import replace

from tflite_models import VALID, Spec, new_model, single
from tflite_operands import q, qbias, qw, window

import graphlathe as gl

DATA, FLAG = Spec(shape=(2,)), Spec("bool", (1,))
INTEGERS, LONGER = Spec("int32", (2,)), Spec(shape=(3,))
STEPS = Spec("int8", (2,), scale=0.5)


def codes(model, target=""):
    content = model if isinstance(model, bytes) or not hasattr(model, "table") else model.to_bytes()
    return {diagnostic.code for diagnostic in gl.check(content, target=target).errors}


def region(graph, inputs, outputs):
    """A subgraph. An output is a Spec to compute, the number of an input to pass through, or a constant."""
    part = graph.subgraph()
    arguments = [part.input(spec) for spec in inputs]
    for spec in outputs:
        if isinstance(spec, int):
            part.output(arguments[spec])
        elif spec.role == "constant":
            part.output(part.tensor(spec))
        elif spec.dtype == "bool":
            part.output(part.op("LESS", arguments[:1] * 2, spec))
        else:
            part.output(part.op("CAST", arguments[:1], spec))
    return part.index


def branch(condition=FLAG, operands=(DATA,), takes=None, gives=(DATA,), results=(DATA,), **indices):
    """An IF that is sound but for what the arguments change in its `then` branch."""
    graph = new_model()
    indices = {
        "thenSubgraphIndex": region(graph, takes or operands, gives),
        "elseSubgraphIndex": region(graph, operands, results),
    } | indices
    return graph.output(*graph.op("IF", [graph.input(s) for s in (condition, *operands)], list(results), **indices))


def loop(values=(DATA,), asks=None, decides=(FLAG,), takes=None, gives=None, results=None, used=1, **indices):
    """A WHILE that is sound but for what the arguments change. Its first `used` results are the model's."""
    graph = new_model()
    indices = {
        "condSubgraphIndex": region(graph, asks or values, decides),
        "bodySubgraphIndex": region(graph, takes or values, gives or values),
    } | indices
    outputs = graph.op("WHILE", [graph.input(spec) for spec in values], list(results or values), **indices)
    return graph.output(*outputs[:used])


def call_once(operands=(), takes=()):
    graph = new_model()
    value = graph.input(DATA)
    graph.op("CALL_ONCE", [value for _ in operands], [], initSubgraphIndex=region(graph, takes, []))
    return graph.output(graph.op("NEG", [value], DATA))


def composite(takes=(DATA,), gives=(DATA,)):
    graph = new_model()
    index = region(graph, takes, gives)
    return graph.output(graph.op("STABLEHLO_COMPOSITE", [graph.input(DATA)], DATA, decompositionSubgraphIndex=index))


def operator(name, *operands, out=None, **options):
    return single(name, operands, out or replace(operands[0], data=None), options)[0]


def quantised_convolution():
    image, weights = q(1, 4, 4, 2), qw(2, 1, 1, 2, axis=0)
    return operator("CONV_2D", image, weights, qbias(2, image, weights), **window(VALID))
