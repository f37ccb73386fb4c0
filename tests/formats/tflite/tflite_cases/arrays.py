"""Operators that make tensors, or move their elements."""

from itertools import product

from tflite_models import constant, of
from tflite_operands import BOOL, FLOAT, INT32, INT64, like, p, q, qw, w, x

from .case import case


def slices():
    data = x(4, 5, 6)
    for begin, end, strides, masks in (
        ([1, -4, 0], [3, 9, -1], [1, 2, 3], {}),
        ([3, -1, 9], [0, -9, 1], [-1, -2, -3], {}),
        ([1, 2, 3], [2, 3, 4], [1, -1, -1], {"beginMask": 3, "endMask": 5}),
        ([-1, 0, 2], [0, 4, 3], [1, 1, 1], {"shrinkAxisMask": 5}),
        ([0, 1], [0, 4], [1, 2], {"ellipsisMask": 1}),
        ([1, 0, 0, 2], [3, 0, 0, 3], [1, 1, 1, 1], {"newAxisMask": 2, "ellipsisMask": 4, "shrinkAxisMask": 8}),
        ([1, 1, 1], [2, 3, 2], [1, 1, 1], {"offset": True}),
        ([-2, -9, 1], [2, 3, 4], [1, 1, 2], {"offset": True}),
        ([1], [3], [1], {}),
    ):
        case("STRIDED_SLICE", data, p(begin), p(end), p(strides), **masks)
    case("STRIDED_SLICE", data, constant([-9]), constant([0]), constant([-1]), endMask=1, dynamic=False)
    for dtype in ("int32", "int64"):
        case("SLICE", data, p([1, 0, 2], dtype), p([2, -1, 4], dtype))
    case("REVERSE_V2", data, constant([-2]))
    for sequence, batch, lengths in ((1, 0, [0, 1, 5, 3]), (0, 2, [1, 2, 3, 4, 4, 2])):
        case("REVERSE_SEQUENCE", data, p(lengths), seqDim=sequence, batchDim=batch)
    margins = [[0, 1], [2, 0], [3, 2]]
    for operand in (data, x(4, 5, 6, dtype="int64"), q(4, 5, 6), q(4, 5, 6, dtype="int16")):
        case("PAD", operand, p(margins), steps=0 if operand.scale else None)
    case("PADV2", data, p(margins), p(1.5))
    for mode, amounts in product((0, 1), (margins, [[1, 1], [0, 1], [0, 0]])):
        case("MIRROR_PAD", data, p(amounts), mode=mode)
    case("SPLIT", constant(-1), data, out=[FLOAT] * 3, numSplits=3)
    case("SPLIT_V", data, p([1, -1, 2]), constant(1), out=[FLOAT] * 3, numSplits=3)
    case("UNPACK", data, out=[FLOAT] * 5, num=5, axis=-2)
    case("DYNAMIC_UPDATE_SLICE", data, x(2, 5, 3), p([1, 2, 9]))
    case("DILATE", x(3, 2), constant([2, 3]), p(7.0))


def rearrangements():
    data = x(2, 3, 4)
    case("RESHAPE", data, p([4, -1]))
    case("RESHAPE", data, newShape=[6, 4])
    case("RESHAPE", x(1, 1), newShape=[0])
    case("RESHAPE", x(2, 0), p([0, 5]))
    case("TRANSPOSE", data, constant([2, 0, -2]))
    case("EXPAND_DIMS", data, constant(-2))
    case("SQUEEZE", x(1, 3, 1), squeezeDims=[-1])
    case("SQUEEZE", x(1, 3, 1), dynamic=False)
    case("CONCATENATION", data, x(2, 1, 4), axis=-2)
    case("CONCATENATION", q(2, 3, dtype="uint8"), q(2, 2, dtype="uint8", scale=0.02), axis=1)
    case("PACK", data, x(2, 3, 4), valuesCount=2, axis=-2)
    case("TILE", data, p([2, 1, 3]))
    case("BROADCAST_TO", x(3, 1), p([2, 3, 4]))
    case("BROADCAST_ARGS", of([2, 1, 0]), p([1, 1]), dynamic=False)
    case("SHAPE", data, out=INT64, outType=4)
    case("RANK", data, out=INT32)
    case("FILL", p([2, 3]), of(1.5), out=FLOAT)
    case("FILL", of([2, 3], "int64"), constant(True), out=BOOL, dynamic=False)
    case("RANGE", of(9), p(-2), p(-3))
    case("RANGE", constant(0.0), p(1.0), constant(0.01))
    case("RANGE", of(0.5), p(3.0), p(0.5))
    for axis, batch_dims in ((0, 0), (-1, 0), (1, 1), (2, 1), (2, -1)):
        case("GATHER", data, p([[1, 0, 1], [0, 1, 1]]), axis=axis, batchDims=batch_dims)
    case("GATHER_ND", data, p([[1, 2], [0, 0]]))
    case("SCATTER_ND", p([[1, 2], [0, 0], [1, 2]]), x(3, 4), constant([2, 3, 4]), out=FLOAT)
    case("SCATTER_ND", p([[1], [3]]), x(2, dtype="int32"), p([5]))
    case("SPARSE_TO_DENSE", p([[0, 1], [2, 2]]), p([3, 4]), x(2), p(-1.0), out=FLOAT)
    case("SPARSE_TO_DENSE", p([0, 3]), p([5]), of(7), p(1))
    for axis, (on, off) in product((-1, 0, 1), ((1.0, 0.0), (5, -2))):
        case("ONE_HOT", of([[0, 2], [-1, 9]]), p(3), p(on), p(off), out=like(of(on)), axis=axis)
    case("WHERE", x(3, 4, dtype="bool"), out=INT64)
    case("WHERE", x(3, 4, dtype="int8", low=-1, high=1), out=INT64)
    case("UNIQUE", x(12, dtype="int32"), out=[INT32, INT32])
    case("MATRIX_DIAG", x(2, 3))
    for shape in ((2, 3, 4), (2, 4, 3)):
        case("MATRIX_SET_DIAG", x(*shape), x(2, 3))
    for table in (w(5, 4), qw(5, 4), qw(5, 4, axis=0)):
        case("EMBEDDING_LOOKUP", of([4, 0, 2]), table, out=FLOAT)
    for dtype in ("float32", "int64"):
        case("SPACE_TO_DEPTH", x(2, 4, 6, 3, dtype=dtype), blockSize=2)
        case("DEPTH_TO_SPACE", x(2, 2, 3, 8, dtype=dtype), blockSize=2)
    for operand in (x(2, 5, 4, 3), q(2, 5, 4, 3)):
        case("SPACE_TO_BATCH_ND", operand, constant([2, 3]), p([[1, 0], [1, 1]]))
    case("SPACE_TO_BATCH_ND", x(2, 5, 3), constant([2]), p([[0, 1]]))
    case("BATCH_TO_SPACE_ND", x(12, 3, 2, 3), constant([2, 3]), p([[1, 0], [1, 2]]))
    case("BATCH_TO_SPACE_ND", x(4, 3, 2), constant([2]), p([[0, 0]]))
