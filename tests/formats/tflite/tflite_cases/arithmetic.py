"""Elementwise operators and reductions."""

from itertools import product

import numpy as np
from tflite_models import Activation, Spec, constant, of
from tflite_operands import BOOL, INT32, INT64, p, q, w, x

from .case import case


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
    for target in ("uint8", "int8", "int32"):
        case("CAST", of([-3e9, -200.5, -0.9, 127.5, 255.9, 300, 3e9]), out=Spec(target))
    case("QUANTIZE", q(9, dtype="int16", scale=0.01, zero=0), out=Spec("int32", scale=0.001))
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
