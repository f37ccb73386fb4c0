"""Random operands and common options for TFLite operators."""

from dataclasses import replace

import numpy as np
from tflite_models import Activation, Spec, constant, of

RNG = np.random.default_rng(0)
BOOL, INT32, INT64, FLOAT = Spec("bool"), Spec("int32"), Spec("int64"), Spec()


def restart():
    """So that what is drawn does not depend on which tests ran, or were imported, before."""
    RNG.bit_generator.state = np.random.default_rng(0).bit_generator.state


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


def window(padding, strides=(1, 1), dilations=None, activation=Activation.NONE):
    options = {"padding": padding, "fusedActivationFunction": activation}
    options |= {f"stride{axis}": size for axis, size in zip("WHD", reversed(strides), strict=False)}
    return options | {f"dilation{a}Factor": size for a, size in zip("WHD", reversed(dilations or ()), strict=False)}


def feeds_of(*specs, runs=1):
    return [[x(*spec.shape, dtype=spec.dtype).data for spec in specs] for _ in range(runs)]


def int4(integers, **quantization):
    """A constant with two elements in a byte."""
    low, high = np.reshape(integers, (-1, 2)).T & 15
    return replace(constant(low | high << 4, "uint8", **quantization), dtype="int4", shape=np.shape(integers))


def integer_lstm(source, cells, cell_bits=11, coupled=False, peepholes=False, **options):
    """The arguments of `single` for an int8 LSTM. Its input is a sequence if it has three axes."""
    hidden, batch = {"scale": 0.0075, "zero": 4}, source.shape[options.get("timeMajor", 0)]
    inputs, recurrent = (
        [replace(qw(cells, width), scale=RNG.uniform(0.003, 0.01)) for _ in range(4)]
        for width in (source.shape[-1], cells)
    )
    looks = [
        constant(RNG.integers(-30000, 30000, cells), "int16", scale=2.0**-15) if peepholes else None for _ in range(3)
    ]
    weights = [*inputs, *recurrent, *looks, *(qbias(cells, source, each) for each in inputs), None, None]
    weights = [None if coupled and i in (0, 4, 8, 11) else each for i, each in enumerate(weights)]
    states = state(batch, cells, dtype="int8", **hidden), state(batch, cells, dtype="int16", scale=2.0**-cell_bits)
    options |= {"fusedActivationFunction": Activation.TANH, "intermediates": [FLOAT] * 4 + [Spec("int8", **hidden)]}
    name = "UNIDIRECTIONAL_SEQUENCE_LSTM" if len(source.shape) == 3 else "LSTM"
    return name, (source, *weights, *states, *[None] * 4), Spec("int8", **hidden), options
