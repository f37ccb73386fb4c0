"""Parts of whole models, and models of a vector for the operators that cannot stand alone."""

import struct
from dataclasses import replace

import numpy as np
from flatbuffers import flexbuffers
from tflite_models import Spec, constant, new_model, schema
from tflite_operands import BOOL, FLOAT, INT32, w

RESOURCE = Spec("resource")
VECTOR, COUNTER = Spec(shape=(3,)), Spec("int32", ())


def below(graph, limit, *others):
    """A condition: whether the first value, a counter, is below `limit`."""
    condition = graph.subgraph()
    counter = condition.input(COUNTER)
    for spec in others:
        condition.input(spec)
    return condition.output(condition.op("LESS", [counter, constant(limit)], BOOL))


def loop(graph, condition, body, operands, outputs):
    return graph.op("WHILE", operands, outputs, condSubgraphIndex=condition.index, bodySubgraphIndex=body.index)


def counted(body):
    return body.op("ADD", [body.input(COUNTER), constant(1)], INT32)


def handle(graph, name):
    return graph.op("VAR_HANDLE", [], RESOURCE, sharedName=name)


def with_variables(**first_values):
    graph = new_model()
    init = graph.subgraph()
    for name, first in first_values.items():
        init.op("ASSIGN_VARIABLE", [handle(init, name), constant(first)], [])
    graph.op("CALL_ONCE", [], [], initSubgraphIndex=init.index)
    return graph


def accumulate(graph, resource, term):
    total = graph.op("ADD", [graph.op("READ_VARIABLE", [resource], VECTOR), term], VECTOR)
    graph.op("ASSIGN_VARIABLE", [resource, total], [])
    return total


def sparse(graph, dense, block):
    """A matrix as compressed rows of blocks that are 1 by `block`."""
    blocks = dense.reshape(len(dense), -1, block)
    rows, columns = np.nonzero(blocks.any(axis=2))
    index = graph.tensor(replace(constant(blocks[rows, columns]), shape=dense.shape))
    starts = schema.Int32VectorT(np.searchsorted(rows, np.arange(len(dense) + 1)).tolist())
    compressed = schema.DimensionMetadataT(1, 0, 1, starts, 3, schema.Uint8VectorT(columns.tolist()))
    levels = [schema.DimensionMetadataT(0, len(dense)), compressed] + [schema.DimensionMetadataT(0, block)] * (
        block > 1
    )
    layout = schema.SparsityParametersT(list(range(len(levels))), [1] if block > 1 else None, levels)
    graph.table.tensors[index].sparsity = layout
    return index


def control_flow():
    graph = with_variables(total=[0.5, 0.5, 0.5])
    body, then, otherwise = graph.subgraph(), graph.subgraph(), graph.subgraph()
    body.output(counted(body), accumulate(body, handle(body, "total"), body.input(VECTOR)))
    then.output(then.op("ABS", [then.input(VECTOR)], VECTOR))
    otherwise.output(otherwise.op("NEG", [otherwise.input(VECTOR)], VECTOR))
    value = graph.input(VECTOR)
    taken = graph.op("LESS", [graph.op("GATHER", [value, constant([0])]), constant(0.0)], Spec("bool", (1,)))
    value = loop(graph, below(graph, 2, VECTOR), body, [constant(0), value], [COUNTER, VECTOR])[1]
    value = graph.op("IF", [taken, value], VECTOR, thenSubgraphIndex=then.index, elseSubgraphIndex=otherwise.index)
    options = {
        "name": "a.b",
        "decompositionSubgraphIndex": otherwise.index,
        "compositeAttributes": list(flexbuffers.Dumps({})),
    }
    return graph.output(graph.op("STABLEHLO_COMPOSITE", [value], VECTOR, **options))


def tables():
    graph = new_model()
    init, wide = graph.subgraph(), Spec("int64", (3,))
    words = b"".join([struct.pack("<5i", 3, 20, 21, 21, 23), "aé".encode()])
    strings = Spec("string", (3,), data=np.frombuffer(words, np.uint8), role="constant")
    numbers = constant([0, -2, 2**31 - 1], "int64")

    def table(subgraph, number):
        types = (4, 5) if number == 1 else (5, 4)
        return subgraph.op(
            "HASHTABLE", [], Spec("resource", (1,)), tableId=number, keyDtype=types[0], valueDtype=types[1]
        )

    init.op("HASHTABLE_IMPORT", [table(init, 1), numbers, strings], [])
    init.op("HASHTABLE_IMPORT", [table(init, 2), strings, constant([2**60 + 1, 5, -1], "int64")], [])
    graph.op("CALL_ONCE", [], [], initSubgraphIndex=init.index)
    keys = graph.op("CAST", [graph.op("CAST", [graph.input(VECTOR)], Spec("int32", (3,)))], wide)
    other = Spec("string", (1,), data=np.frombuffer(struct.pack("<3i", 1, 12, 13) + b"?", np.uint8), role="constant")
    found = graph.op("HASHTABLE_FIND", [table(graph, 1), keys, other], Spec("string", (3,)))
    graph.output(graph.op("HASHTABLE_FIND", [table(graph, 2), found, constant([7], "int64")], wide))
    return graph.output(graph.op("HASHTABLE_SIZE", [table(graph, 1)], Spec("int64", (1,))))


def spectrum():
    graph = new_model()
    rows = graph.op("RESHAPE", [graph.input(VECTOR), constant([1, 3])], Spec(shape=(1, 3)))
    value = graph.op("RFFT2D", [rows, constant([1, 4])], Spec("complex64"))
    return graph.output(*(graph.op(name, [value]) for name in ("REAL", "IMAG", "COMPLEX_ABS")))


def certain_draws():
    """What random numbers give for sure."""
    graph = new_model()
    value, shape = graph.input(VECTOR), constant([3])
    graph.output(graph.op("ADD", [value, graph.op("FLOOR", [graph.op("RANDOM_UNIFORM", [shape])])]))
    graph.output(graph.op("LESS", [graph.op("RANDOM_STANDARD_NORMAL", [shape]), constant(np.inf)], BOOL))
    return graph.output(graph.op("MULTINOMIAL", [constant([[-np.inf, 0]]), constant(4)], INT32))


def sparse_weights():
    graph = new_model()
    return graph.output(
        graph.op(
            "MUL",
            [graph.input(VECTOR), graph.op("DENSIFY", [sparse(graph, np.float32([[0, 2, 0]]), 1)], Spec(shape=(1, 3)))],
        )
    )


def image_of(graph):
    image = graph.op("CONCATENATION", [graph.input(VECTOR), w(5)], Spec(shape=(8,)), axis=0)
    return graph.op("RESHAPE", [image, constant([1, 2, 2, 2])], Spec(shape=(1, 2, 2, 2)))


def mediapipe_convolution():
    graph = new_model()
    operands, custom = [image_of(graph), w(2, 2, 2, 2), w(2)], struct.pack("<3i", 1, 2, 2)
    return graph.output(graph.op("Convolution2DTransposeBias", operands, Spec(shape=(1, 4, 4, 2)), custom=custom))


def mediapipe_pools():
    graph, custom = new_model(), struct.pack("<10i", 2, 2, 2, 2, 2, 0, 0, 0, 0, 0)
    pooled = graph.op("MaxPoolingWithArgmax2D", [image_of(graph)], [Spec(shape=(1, 1, 1, 2))] * 2, custom=custom)
    return graph.output(graph.op("MaxUnpooling2D", pooled, Spec(shape=(1, 2, 2, 2)), custom=custom))


def detections():
    """The vector is the scores of three boxes. LiteRT leaves the rows past the last detection as it finds them."""
    graph = new_model()
    options = {"max_detections": 3, "max_classes_per_detection": 1, "num_classes": 1, "nms_score_threshold": 0.0}
    options |= {"nms_iou_threshold": 0.4, "y_scale": 10.0, "x_scale": 10.0, "h_scale": 5.0, "w_scale": 5.0}
    scores = graph.op("RESHAPE", [graph.input(VECTOR), constant([1, 3, 1])], Spec(shape=(1, 3, 1)))
    anchors = constant([[0.2, 0.2, 0.3, 0.3], [0.22, 0.2, 0.3, 0.3], [0.8, 0.8, 0.2, 0.2]])
    operands = [constant(np.zeros((1, 3, 4), "float32")), scores, anchors]
    return graph.output(
        graph.op("TFLite_Detection_PostProcess", operands, [FLOAT] * 4, custom=flexbuffers.Dumps(options))[3]
    )


PROGRAMS = [
    control_flow,
    tables,
    spectrum,
    certain_draws,
    sparse_weights,
    mediapipe_convolution,
    mediapipe_pools,
    detections,
]
