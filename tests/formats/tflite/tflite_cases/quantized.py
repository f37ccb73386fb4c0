"""Operators on quantised numbers."""

from dataclasses import replace

from tflite_models import SAME, Activation, Spec, constant, of
from tflite_operands import (
    FLOAT,
    RNG,
    fixed,
    int4,
    integer_lstm,
    p,
    q,
    qbias,
    qw,
    state,
    steps_of,
    w,
    window,
    x,
)

from .case import case


def of_type(dtype):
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


def integer_cells():
    for source, cell_bits, kind in (
        (q(2, 20, 6), 11, {"cellClip": 10.0}),
        (q(20, 2, 6), 12, {"cellClip": 0.7, "timeMajor": True}),
        (q(2, 20, 6), 15, {"coupled": True}),
        (q(2, 6), 9, {}),
        (q(2, 5, 6), 11, {"peepholes": True}),
    ):
        name, operands, out, options = integer_lstm(source, 32, cell_bits, **kind)
        case(name, *operands, out=out, steps=2 if "peepholes" in kind else 0, dynamic=False, **options)
    over_time = constant(RNG.integers(-30000, 30000, (6, 3)), "int16", scale=2.0**-15)
    memory = state(2, 18, dtype="int16", scale=2.0**-12)
    operands = (q(2, 5), qw(6, 5), over_time, constant(RNG.integers(0, 10**8, 3), "int32", scale=2.0**-27), memory)
    case("SVDF", *operands, out=steps_of("int8", 0.02, -128), rank=2, fusedActivationFunction=1, dynamic=False)


def wide_activations():
    """LiteRT interpolates these in tables, which are further from the functions than one step of int16."""
    for name, options in (("TANH", {}), ("LOGISTIC", {}), ("SOFTMAX", {"beta": 1.0})):
        case(name, q(3, 20, dtype="int16"), out=Spec("int16", scale=2.0**-15), steps=4, **options)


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
    weights = int4(RNG.integers(-8, 8, (3, 2, 2, 2)), scale=[0.05, 0.04, 0.03])
    case("CONV_2D", source, weights, qbias(3, source, weights), out=steps_of("int8", 0.05), **window(SAME))
    case("EMBEDDING_LOOKUP", of([2, 0]), int4(RNG.integers(-8, 8, (3, 4)), scale=[0.5, 0.4, 0.3]), out=FLOAT)
    # LiteRT rounds the input of a hybrid operator to 8 bits, and the converted model does not.
    hybrid = {"tolerance": 0.06}
    case("FULLY_CONNECTED", x(3, 16), qw(5, 16), w(5), **hybrid)
    case("CONV_2D", x(1, 4, 4, 4), qw(3, 2, 2, 4, axis=0), w(3), **window(SAME), **hybrid)
    case("DEPTHWISE_CONV_2D", x(1, 4, 4, 4), qw(1, 2, 2, 4, axis=3), w(4), depthMultiplier=1, **window(SAME), **hybrid)
    signed = qw(5, 16)
    case("FULLY_CONNECTED", x(3, 16), replace(signed, dtype="uint8"), w(5), **hybrid)
