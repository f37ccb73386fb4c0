"""Convolutions, pools, products, recurrent operators and suppression."""

from dataclasses import replace
from itertools import product

import numpy as np
from tflite_models import SAME, VALID, Activation, constant, of
from tflite_operands import (
    FLOAT,
    INT32,
    RNG,
    p,
    q,
    state,
    w,
    window,
    x,
)

from .case import case


def feed_forward():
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


def suppression():
    corners = RNG.uniform(0, 1, (30, 2))
    boxes = of(np.hstack([corners, corners + RNG.uniform(0.2, 0.6, (30, 2))]), "float32")
    for most in (4, 40):
        operands = (boxes, x(30, low=0, high=1), constant(most), p(0.3), p(0.2))
        case("NON_MAX_SUPPRESSION_V4", *operands, out=[INT32, INT32])
        case("NON_MAX_SUPPRESSION_V5", *operands, constant(0.0), out=[INT32, FLOAT, INT32])
        case("NON_MAX_SUPPRESSION_V5", *operands, constant(0.4), out=[INT32, FLOAT, INT32])
