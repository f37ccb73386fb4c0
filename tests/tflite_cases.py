"""Single TFLite operators, across their options and element types."""

from dataclasses import dataclass, replace
from itertools import product

import numpy as np
from tflite_models import SAME, VALID, Activation, Spec, constant, of

RNG = np.random.default_rng(0)
BOOL, INT32, INT64, FLOAT = Spec("bool"), Spec("int32"), Spec("int64"), Spec()


@dataclass(frozen=True)
class Case:
    name: str
    operands: tuple
    outputs: object
    options: dict
    steps: int | None
    tolerance: float
    dynamic: bool
    reference: bool
    """Whether the oracle is the reference kernel, or the built-in one."""

    @property
    def stateful(self):
        return any(spec is not None and spec.role == "variable" for spec in self.operands)


CASES = []


def case(name, *operands, out=None, steps=None, tolerance=1e-5, dynamic=True, reference=True, **options):
    """The result is like the first operand unless `out` says otherwise. A quantised one may be one step off."""
    out = like(operands[0]) if out is None else out
    if steps is None and isinstance(out, Spec) and out.scale is not None:
        steps = 1
    CASES.append(Case(name, operands, out, options, steps, tolerance, dynamic, reference))


def like(spec):
    return Spec(spec.dtype, scale=spec.scale, zero=spec.zero)


def x(*shape, dtype="float32", low=-3, high=3):
    if np.dtype(dtype).kind == "f":
        return of(RNG.uniform(low, high, shape), dtype)
    if dtype == "bool":
        return of(RNG.random(shape) < 0.5, dtype)
    return of(RNG.integers(low if np.dtype(dtype).kind == "i" else max(low, 0), high + 1, shape), dtype)


def fixed(spec):
    return replace(spec, role="constant")


def w(*shape):
    return fixed(x(*shape, low=-1, high=1))


def p(data, dtype=None):
    """A constant in the static model, and an input of the dynamic one."""
    return of(data, dtype, "either")


def state(*shape, dtype="float32", **quantization):
    return Spec(dtype, shape, role="variable", **quantization)


def steps_of(dtype, scale, zero=0):
    """Quantisation over the range that int8 has with `scale` and `zero`."""
    if dtype == "int16":
        return Spec(dtype, scale=scale / 256)
    return Spec(dtype, scale=scale, zero=zero + (128 if dtype == "uint8" else 0))


def q(*shape, dtype="int8", scale=0.03, zero=-5):
    limits = np.iinfo(dtype)
    data = x(*shape, dtype=dtype, low=limits.min, high=limits.max).data
    return replace(steps_of(dtype, scale, zero), shape=shape, data=data)


def qw(*shape, axis=None):
    """Symmetric int8 weights, with a scale for each index along `axis`."""
    scale = 0.004 if axis is None else RNG.uniform(0.002, 0.006, shape[axis])
    return constant(RNG.integers(-127, 128, shape), "int8", scale=scale, axis=axis or 0)


def qbias(count, source, weights):
    dtype, most = ("int64", 10**6) if source.dtype == "int16" else ("int32", 4000)
    scale = np.float32(source.scale) * np.float32(weights.scale)
    return constant(RNG.integers(-most, most, count), dtype, scale=scale)


def elementwise():
    unary = "ABS CEIL COS ELU EXP FLOOR HARD_SWISH LOGISTIC LOG_SOFTMAX NEG RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1 SIGN"
    for name in [*unary.split(), "SIN", "SQUARE", "TANH", "L2_NORMALIZATION", "ZEROS_LIKE"]:
        case(name, x(2, 3, 4, low=-8, high=8))
    for name in ("LOG", "SQRT", "RSQRT"):
        case(name, x(2, 5, low=0.1))
    for name in ("ABS", "NEG", "SIGN", "ZEROS_LIKE"):
        case(name, x(7, dtype="int32"))
    case("L2_NORMALIZATION", of([[0.0, 0.0], [1e-8, 0.0]]))
    case("ROUND", of([-2.5, -1.5, -0.5, 0.5, 1.5, 2.5, 2.6]))
    case("LEAKY_RELU", x(9), alpha=0.3)
    for beta in (1.0, 0.4):
        case("SOFTMAX", x(2, 3, 4), beta=beta)
    for approximate in (False, True):
        case("GELU", x(3, 9), approximate=approximate)
    for shape in ((1, 1, 3), (3,), (4, 2, 1)):
        case("PRELU", x(1, 4, 2, 3), w(*shape))
    case("FAKE_QUANT", x(40), min=-1.1, max=2.0, numBits=6)
    for dtype in ("float32", "int32"):
        case("BUCKETIZE", x(4, 5, dtype=dtype), out=INT32, boundaries=[-1.0, 0.0, 0.5, 2.0])
        case("ADD_N", *(x(2, 3, dtype=dtype) for _ in range(3)))
    for source, target in product(("float32", "int32", "uint8", "bool", "int64"), ("float32", "int16", "bool")):
        case("CAST", x(9, dtype=source), out=Spec(target))
    case("BITCAST", x(9, dtype="int32"), out=Spec("uint32"))
    case("LOGICAL_NOT", x(6, dtype="bool"))


def binary():
    for name, dtype in product(("ADD", "SUB", "MUL", "MAXIMUM", "MINIMUM"), ("float32", "int32", "int64")):
        case(name, x(2, 1, 4, dtype=dtype), x(3, 1, dtype=dtype))
    for name, activation in product(("ADD", "SUB", "MUL", "DIV"), (1, 2, 3)):
        case(name, x(20, low=-9, high=9), x(20, low=0.5), fusedActivationFunction=activation)
    case("ADD", x(9, dtype="int32", high=9), x(9, dtype="int32"), fusedActivationFunction=Activation.RELU6)
    for name in ("ADD", "MULTIPLY", "MAXIMUM", "MINIMUM"):
        case(f"STABLEHLO_{name}", x(2, 3), x(2, 3))
    dividends, divisors = [[7], [-7], [6], [-6], [0], [-128]], [3, -3, 1, 5]
    for name, dtype in product(("FLOOR_DIV", "FLOOR_MOD"), ("float32", "int32", "int16", "int8")):
        case(name, of(dividends, dtype), of(divisors, dtype))
    case("FLOOR_MOD", of(dividends, "int64"), of(divisors, "int64"))
    case("DIV", of(dividends), of(divisors))
    for dtype in ("float32", "int32"):
        case("POW", x(2, 3, dtype=dtype, low=1), x(3, dtype=dtype, low=0))
        case("SQUARED_DIFFERENCE", x(2, 3, dtype=dtype), x(3, dtype=dtype))
    corners = np.array([-np.inf, -2, -0.0, 0.0, 1, np.inf], np.float32)
    case("ATAN2", *map(of, np.meshgrid(corners, corners)))
    for name in ("EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL"):
        case(name, of([[1.0], [np.nan], [3.0]]), of([1.0, 2.0]), out=BOOL)
        case(name, x(4, 1, dtype="int64"), x(5, dtype="int64"), out=BOOL)
        case(name, q(4, 1), q(5, scale=0.02, zero=9), out=BOOL)
    for name in ("LOGICAL_AND", "LOGICAL_OR", "EQUAL", "NOT_EQUAL"):
        case(name, of([[True], [False]]), of([True, False]))
    for dtype in ("int8", "uint16", "int32", "uint32"):
        case("BITWISE_XOR", x(9, dtype=dtype, low=-99, high=99), x(9, dtype=dtype, high=99))
        case("RIGHT_SHIFT", x(30, dtype=dtype, low=-99, high=99), x(30, dtype=dtype, low=0, high=7))
    for dtype in ("float32", "int16", "bool"):
        case("SELECT", x(3, dtype="bool"), x(3, 3, dtype=dtype), x(3, 3, dtype=dtype), out=Spec(dtype))
        case("SELECT_V2", x(3, dtype="bool"), x(3, 3, dtype=dtype), x(1, dtype=dtype), out=Spec(dtype))


def reductions():
    names = ("MEAN", "SUM", "REDUCE_PROD", "REDUCE_MAX", "REDUCE_MIN")
    for name, (axes, keep) in product(names, (([1, -1], True), ([0, 0], False), (2, False))):
        case(name, x(2, 3, 4), p(axes) if axes != [0, 0] else constant(axes), keepDims=keep)
    for name in names:
        case(name, x(4, 3, dtype="int32", low=-9), p([1]))
        case(name, x(2, 3), constant([], "int32"))
    for name in ("REDUCE_ANY", "REDUCE_ALL"):
        case(name, x(9, 2, dtype="bool"), p([1]))
        case(name, x(2, 0, dtype="bool"), p([1]))
    for name, dtype, out in product(("ARG_MAX", "ARG_MIN"), ("float32", "int8", "bool"), (INT32, INT64)):
        case(name, x(3, 9, 2, dtype=dtype), constant([-2]), out=out, outputType=2 if out is INT32 else 4)
    for dtype in ("float32", "int32", "uint8"):
        case("TOPK_V2", x(2, 9, dtype=dtype), p(4), out=[Spec(dtype), INT32])
    for exclusive, reverse in product((False, True), repeat=2):
        case("CUMSUM", x(3, 4), p(-1), exclusive=exclusive, reverse=reverse)
    case("SEGMENT_SUM", x(4, 2), p([0, 0, 1, 2]))
    for name, dtype in product(("SUM", "PROD", "MAX", "MIN"), ("float32", "int32")):
        case(f"UNSORTED_SEGMENT_{name}", x(5, 2, dtype=dtype), p([2, 0, -1, 2, 0]), p(4))
        case(f"UNSORTED_SEGMENT_{name}", x(4, dtype=dtype), p([1, 0, -1, 1]), p(2))
    case("UNSORTED_SEGMENT_SUM", x(2, 2, 3), p([[0, 1], [1, 1]]), p(2))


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


def arrays():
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
    case("BROADCAST_ARGS", of([2, 1, 0]), p([5, 1]), dynamic=False)
    case("SHAPE", data, out=INT64, outType=4)
    case("RANK", data, out=INT32)
    case("FILL", p([2, 3]), of(1.5), out=FLOAT)
    case("FILL", of([2, 3], "int64"), constant(True), out=BOOL, dynamic=False)
    case("RANGE", of(9), p(-2), p(-3))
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


def window(padding, strides=(1, 1), dilations=None, activation=Activation.NONE):
    options = {"padding": padding, "fusedActivationFunction": activation}
    options |= {f"stride{axis}": size for axis, size in zip("WHD", reversed(strides), strict=False)}
    return options | {f"dilation{a}Factor": size for a, size in zip("WHD", reversed(dilations or ()), strict=False)}


def layers():
    image = x(2, 9, 8, 4)
    for padding, strides, dilations in product((SAME, VALID), ((1, 1), (2, 3), (5, 4)), ((1, 1), (2, 3))):
        options = window(padding, strides, dilations, Activation.RELU6)
        case("CONV_2D", image, w(5, 3, 2, 4), w(5), **options)
        case("DEPTHWISE_CONV_2D", image, w(1, 2, 3, 8), w(8), depthMultiplier=2, **options)
    case("CONV_2D", image, w(6, 3, 3, 2), w(6), dynamic=False, **window(SAME))
    case("CONV_2D", image, replace(x(5, 1, 1, 4), role="either"), w(5), **window(SAME, (2, 2)))
    for padding, strides in product((SAME, VALID), ((1, 1), (2, 3), (5, 4))):
        for name in ("AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D"):
            case(name, image, filterHeight=3, filterWidth=2, **window(padding, strides))
    for padding, strides, size in (
        (SAME, (2, 2), (6, 8)),
        (SAME, (2, 3), (5, 10)),
        (SAME, (1, 4), (3, 16)),
        (VALID, (2, 2), (7, 8)),
        (VALID, (2, 3), (8, 13)),
    ):
        options = window(padding, strides, activation=Activation.RELU)
        case("TRANSPOSE_CONV", p([2, *size, 5]), w(5, 3, 2, 3), x(2, 3, 4, 3), w(5), out=FLOAT, **options)
    for padding in (SAME, VALID):
        case("CONV_3D", x(1, 5, 6, 7, 2), w(2, 3, 2, 2, 3), w(3), **window(padding, (1, 2, 3), (2, 1, 1)))
    shape, options = p([1, 4, 6, 3, 3]), window(SAME, (2, 2, 1))
    case("CONV_3D_TRANSPOSE", shape, w(2, 3, 2, 3, 2), x(1, 2, 3, 3, 2), w(3), out=FLOAT, **options)
    for shape, keep in (((3, 4), False), ((2, 3, 4), False), ((2, 3, 4), True), ((2, 2, 2), False), ((4,), True)):
        case("FULLY_CONNECTED", x(*shape), w(5, 4), w(5), keepNumDims=keep, fusedActivationFunction=Activation.RELU)
    case("FULLY_CONNECTED", x(3, 4), x(5, 4), None)
    for left, right in product((False, True), repeat=2):
        case("BATCH_MATMUL", x(2, 1, 3, 3), x(4, 3, 3), adjX=left, adjY=right)
    # The reference kernel leaves out the last channel of each window, unlike the others and TensorFlow.
    case("LOCAL_RESPONSE_NORMALIZATION", x(2, 2, 2, 7), reference=False, radius=2, bias=1.5, alpha=0.3, beta=0.6)
    modes = ({}, {"alignCorners": True}, {"halfPixelCenters": True})
    for name, mode in product(("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"), modes):
        for size in ((12, 28), (9, 6), (1, 46), (3, 21)):
            case(name, x(2, 6, 14, 2), p(size), **mode)
    case("RESIZE_NEAREST_NEIGHBOR", q(1, 3, 5, 2), p([7, 9]), steps=0, alignCorners=True, halfPixelCenters=True)


def lstm_weights(inputs, cells, outputs, cifg=False, peepholes=False):
    """The 17 operands of one direction. There is a projection where `outputs` is not `cells`."""
    operands = [w(cells, inputs) for _ in range(4)] + [w(cells, outputs) for _ in range(4)]
    operands += [w(cells) if peepholes else None for _ in range(3)] + [w(cells) for _ in range(4)]
    operands += [w(outputs, cells), w(outputs)] if outputs != cells else [None, None]
    return [None if cifg and i in (0, 4, 8, 11) else operand for i, operand in enumerate(operands)]


def recurrent():
    tanh = {"fusedActivationFunction": Activation.TANH, "dynamic": False, "tolerance": 1e-4}
    for outputs, kind, options in (
        (4, {}, {}),
        (4, {}, {"cellClip": 0.4}),
        (3, {"peepholes": True}, {"projClip": 0.5}),
        (4, {"cifg": True, "peepholes": True}, {"fusedActivationFunction": Activation.RELU_N1_TO_1}),
    ):
        rest = (*lstm_weights(5, 4, outputs, **kind), state(2, outputs), state(2, 4))
        case("LSTM", x(2, 5), *rest, **tanh | options)
        case("UNIDIRECTIONAL_SEQUENCE_LSTM", x(2, 6, 5), *rest, **tanh | options)
        case("UNIDIRECTIONAL_SEQUENCE_LSTM", x(6, 2, 5), *rest, timeMajor=True, **tanh | options)
    rest = (*lstm_weights(5, 4, 4), state(2, 4), state(2, 4), *(w(4) for _ in range(4)))
    case("UNIDIRECTIONAL_SEQUENCE_LSTM", x(2, 3, 5), *rest, **tanh)
    for merge, time_major in product((False, True), repeat=2):
        sequence = x(6, 2, 5) if time_major else x(2, 6, 5)
        options = {"out": [FLOAT] * (1 if merge else 2), "mergeOutputs": merge, "timeMajor": time_major, **tanh}
        rest = (*lstm_weights(5, 4, 4), *lstm_weights(5, 4, 4), *(state(2, 4) for _ in range(4)), *[None] * 9)
        # With merged outputs and the batch first, LiteRT's result changes from run to run, so it is no oracle there.
        if time_major or not merge:
            case("BIDIRECTIONAL_SEQUENCE_LSTM", sequence, *rest, cellClip=0.7 * merge, reference=False, **options)
        cells = [operand for _ in range(2) for operand in (w(4, 5), w(4, 4), w(4), state(2, 4))]
        case("BIDIRECTIONAL_SEQUENCE_RNN", sequence, *cells, None, None, None, **options)
        if merge:
            case("UNIDIRECTIONAL_SEQUENCE_RNN", sequence, *cells[:4], timeMajor=time_major, **tanh)
    case("RNN", x(2, 5), w(4, 5), w(4, 4), w(4), state(2, 4), **tanh)
    case("SVDF", x(2, 5), w(6, 5), w(6, 3), w(3), state(2, 18), rank=2, fusedActivationFunction=1, dynamic=False)


def quantized(dtype):
    source, result = q(2, 6, 5, 4, dtype=dtype), steps_of(dtype, 0.05, 7)
    for activation in (Activation.NONE, Activation.RELU, Activation.RELU6):
        for name, shape, axis in (("CONV_2D", (8, 3, 3, 4), 0), ("DEPTHWISE_CONV_2D", (1, 3, 3, 8), 3)):
            weights = fixed(q(*shape, dtype=dtype, scale=0.004)) if dtype == "uint8" else qw(*shape, axis=axis)
            options = window(SAME, (2, 1), activation=activation)
            options |= {"depthMultiplier": 2} if axis == 3 else {}
            case(name, source, weights, qbias(8, source, weights), out=result, **options)
        for name in ("ADD", "SUB", "MUL"):
            extra = {} if name == "MUL" else {"potScaleInt16": False}
            other = q(5, 1, dtype=dtype, scale=0.02)
            case(name, source, other, out=result, fusedActivationFunction=activation, **extra)
    for axis, keep in ((None, False), (None, True), (0, False)):
        weights = fixed(q(7, 4, dtype=dtype, scale=0.004)) if dtype == "uint8" else qw(7, 4, axis=axis)
        case("FULLY_CONNECTED", source, weights, qbias(7, source, weights), out=result, keepNumDims=keep)
    weights = fixed(q(3, 2, 2, 4, dtype=dtype, scale=0.004)) if dtype == "uint8" else qw(3, 2, 2, 4, axis=0)
    bias = qbias(3, source, weights)
    case("TRANSPOSE_CONV", p([2, 12, 10, 3]), weights, source, bias, out=result, **window(SAME, (2, 2)))
    for name in ("AVERAGE_POOL_2D", "MAX_POOL_2D"):
        case(name, source, filterHeight=3, filterWidth=2, **window(SAME, (2, 2), activation=Activation.RELU))
    for name in ("RELU", "RELU6", "LEAKY_RELU", "QUANTIZE"):
        case(name, source, out=steps_of(dtype, 0.02, -9), **({"alpha": 0.2} if name == "LEAKY_RELU" else {}))
    for name in ("MEAN", "SUM"):
        case(name, source, constant([1, 2]), out=steps_of(dtype, 0.02 if name == "MEAN" else 0.3), keepDims=True)
    for name in ("MAXIMUM", "MINIMUM"):
        case(name, source, q(4, dtype=dtype), steps=0)
    case("REDUCE_MAX", source, constant([1]), steps=0)
    case("GATHER", source, p([1, 0]), axis=1, steps=0)
    case("QUANTIZE", x(50, low=-9, high=9), out=result)
    case("DEQUANTIZE", source, out=FLOAT)
    if dtype != "int16":
        probability = steps_of(dtype, 1 / 256, -128)
        case("SOFTMAX", source, out=probability, beta=1.0)
        case("LOGISTIC", source, out=probability)
        case("LOG_SOFTMAX", source, out=steps_of(dtype, 1 / 16, 127))
        case("TANH", source, out=steps_of(dtype, 1 / 128))
        case("L2_NORMALIZATION", source, out=steps_of(dtype, 1 / 128))
        case("HARD_SWISH", source, out=result)
        case("PRELU", source, fixed(q(1, 1, 4, dtype=dtype, scale=0.005)), out=result)
        case("RESIZE_BILINEAR", source, p([12, 10]), halfPixelCenters=True)


def integer_lstm():
    source, hidden = q(2, 5, 6), {"scale": 1 / 128, "zero": 0}
    inputs, recurrent = [qw(8, 6) for _ in range(4)], [qw(8, 8) for _ in range(4)]
    biases = [qbias(8, source, weights) for weights in inputs]
    states = state(2, 8, dtype="int8", **hidden), state(2, 8, dtype="int16", scale=2.0**-11)
    operands = (source, *inputs, *recurrent, None, None, None, *biases, None, None, *states)
    inner = [FLOAT] * 4 + [Spec("int8", **hidden)]
    options = {"fusedActivationFunction": Activation.TANH, "cellClip": 10.0, "intermediates": inner}
    case("UNIDIRECTIONAL_SEQUENCE_LSTM", *operands, out=Spec("int8", **hidden), dynamic=False, **options)


def mixed_precision():
    case("QUANTIZE", q(40), out=steps_of("uint8", 0.03, -5))
    case("QUANTIZE", q(40, dtype="int16"), out=steps_of("int8", 0.03))
    case("DEQUANTIZE", x(9, dtype="float16"), out=FLOAT)
    case("DEQUANTIZE", replace(qw(3, 4, axis=1), role="either"), out=FLOAT)
    case("BATCH_MATMUL", q(2, 3, 4), q(2, 5, 4), out=steps_of("int8", 0.2), adjY=True)
    case("SQUARED_DIFFERENCE", q(3, 4), q(4), out=steps_of("int8", 0.2, -128))
    case("GELU", q(40), out=steps_of("int8", 0.02, -100))
    case("EXP", q(40), out=steps_of("int8", 0.2, -128))
    case("ABS", q(40), out=steps_of("int8", 0.02, -128))
    source = q(1, 4, 4, 2)
    packed = constant(RNG.integers(0, 256, 12), "uint8", scale=[0.05, 0.04, 0.03])
    weights = replace(packed, dtype="int4", shape=(3, 2, 2, 2))
    case("CONV_2D", source, weights, qbias(3, source, weights), out=steps_of("int8", 0.05), **window(SAME))
    # LiteRT rounds the input of a hybrid operator to 8 bits, and the converted model does not.
    hybrid = {"tolerance": 0.06}
    case("FULLY_CONNECTED", x(3, 16), qw(5, 16), w(5), **hybrid)
    case("CONV_2D", x(1, 4, 4, 4), qw(3, 2, 2, 4, axis=0), w(3), **window(SAME), **hybrid)
    case("DEPTHWISE_CONV_2D", x(1, 4, 4, 4), qw(1, 2, 2, 4, axis=3), w(4), depthMultiplier=1, **window(SAME), **hybrid)
    signed = qw(5, 16)
    case("FULLY_CONNECTED", x(3, 16), replace(signed, dtype="uint8"), w(5), **hybrid)


def suppression():
    corners = RNG.uniform(0, 1, (30, 2))
    boxes = of(np.hstack([corners, corners + RNG.uniform(0.2, 0.6, (30, 2))]), "float32")
    for most in (4, 40):
        operands = (boxes, x(30, low=0, high=1), constant(most), p(0.3), p(0.2))
        case("NON_MAX_SUPPRESSION_V4", *operands, out=[INT32, INT32])
        case("NON_MAX_SUPPRESSION_V5", *operands, constant(0.0), out=[INT32, FLOAT, INT32])


for family in (elementwise, binary, reductions, slices, arrays, layers, recurrent, mixed_precision, suppression):
    family()
integer_lstm()
for element in ("int8", "uint8", "int16"):
    quantized(element)
