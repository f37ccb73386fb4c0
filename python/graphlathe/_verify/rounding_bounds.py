"""The request `bound`: each rounded constant of a quantised model's simulation, against the float model's.

The steps are worked out here from the float weights, so a grid that is too coarse excuses nothing.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx

from .model_file import ModelFile
from .runner import Array, MismatchError

_ELEMENTS_AT_ONCE = 1 << 20
_MOST_PAIR_SUM = 128
_MOST_USUAL_ERROR = 0.5  # In steps, as a root mean square. Rounding to the nearest gives 0.29 as a rule.
_SHARE_OF_REACH = 0.1  # What clipping and passing errors on may add to that.
_ENOUGH_FOR_A_MEAN = 1024
_LEAST_HALF = 2.0**-24


@dataclass(frozen=True)
class Deviation:
    """Its fields are those that src/pipeline/verifier.cpp sends."""

    layer: int
    weight: str
    bits: int
    block_size: int
    limits_pairs: bool
    by_channel: bool
    reach: float
    least_steps: Sequence[float]
    biases: Sequence[Sequence[str]]
    bias_step: float


def _by_channel(weight: Array, deviation: Deviation) -> Array:
    """As [channels, inputs, taps]."""
    return weight.reshape(*weight.shape[:2], -1) if deviation.by_channel else weight.T[..., None]


def _steps(rows: Array, deviation: Deviation) -> Array:
    """For each element of [channels, depth]: the step of the grid that just covers its block or its channel."""
    size = deviation.block_size or rows.shape[1] + rows.shape[1] % 2
    groups = np.pad(rows, ((0, 0), (0, -rows.shape[1] % size))).reshape(len(rows), -1, size)
    high, low = groups.max(-1, initial=0), groups.min(-1, initial=0)
    steps = high / 15 - low / 15 if deviation.bits == 4 else np.maximum(high, -low) / 127
    if deviation.limits_pairs:
        steps = np.maximum(steps, np.abs(groups[..., ::2] + groups[..., 1::2]).max(-1) / _MOST_PAIR_SUM)
    floor = 2 * _LEAST_HALF if deviation.block_size else np.finfo(np.float32).tiny ** 0.75
    return np.repeat(steps + floor, size, axis=1)[:, : rows.shape[1]]


def _check_weight(exact: Array, rounded: Array, deviation: Deviation, means: Array | None) -> Array:
    """Returns, for each channel, the most that its rounding errors can move the mean of its result."""
    precision = np.finfo(exact.dtype)
    exact, rounded = _by_channel(exact, deviation), _by_channel(rounded, deviation)
    channels, inputs, taps = exact.shape
    shifts, squares = np.zeros(channels), 0.0
    for first in range(0, channels, count := max(1, _ELEMENTS_AT_ONCE // (inputs * taps))):
        part = slice(first, first + count)
        a, b = (
            np.ascontiguousarray(each[part].swapaxes(1, 2), np.float32).reshape(-1, inputs * taps)
            for each in (exact, rounded)
        )
        steps = _steps(a, deviation)
        if deviation.least_steps:
            steps = np.maximum(steps, np.array(deviation.least_steps[part], np.float32)[:, None])
        errors = np.abs(b - a)
        in_steps = np.maximum(errors - precision.eps * np.abs(a) - precision.smallest_subnormal, 0) / steps
        if not in_steps.max() <= deviation.reach:
            at = np.unravel_index(np.argmax(np.nan_to_num(in_steps, nan=np.inf)), a.shape)
            raise MismatchError(
                f'the quantised weight "{deviation.weight}" is further from the original\'s than rounding can take it',
                f"in channel {first + at[0]}, {a[at]!s} became {b[at]!s}; {deviation.reach * steps[at]:.2g} is allowed",
            )
        squares += float(np.square(in_steps).sum())
        if means is not None:
            groups = np.abs(means).reshape(-1, inputs)
            own = groups[np.arange(channels)[part] // (channels // len(groups))]
            shifts[part] = (errors.reshape(-1, taps, inputs).sum(1) * own).sum(1)
    usual, allowed = (squares / exact.size) ** 0.5, _MOST_USUAL_ERROR + _SHARE_OF_REACH * (deviation.reach - 1)
    if exact.size >= _ENOUGH_FOR_A_MEAN and usual > allowed:
        raise MismatchError(
            f'the quantised weight "{deviation.weight}" is further from the original\'s than rounding takes it',
            f"its elements are off by {usual:.2g} steps, as a root mean square; {allowed:.2g} are allowed",
        )
    return shifts


def check_bounds(
    floats: ModelFile, simulation: ModelFile, deviations: Sequence[Deviation], means: Sequence[Any]
) -> None:
    """`means` has for each layer those of its inputs in calibration, if there was any."""
    tensors: list[dict[str, onnx.TensorProto]] = [
        {each.name: each for each in file.model.graph.initializer} for file in (floats, simulation)
    ]
    for deviation in deviations:
        exact, rounded = floats.array(tensors[0][deviation.weight]), simulation.array(tensors[1][deviation.weight])
        shifts = _check_weight(exact, rounded, deviation, means[deviation.layer] if means else None)
        for before, after in deviation.biases:
            bias = simulation.array(tensors[1][after]).ravel()
            old = floats.array(tensors[0][before]).ravel().astype(float) if before else np.zeros(len(bias))
            allowed = 1.01 * shifts + deviation.bias_step + 2 * np.finfo(bias.dtype).eps * np.abs(old)
            if (
                wrong := ~(np.abs(bias - old) <= allowed + np.finfo(bias.dtype).smallest_subnormal) & (bias != old)
            ).any():
                at = int(np.argmax(wrong))
                raise MismatchError(
                    f'the bias that goes with "{deviation.weight}" has moved further than rounding that explains',
                    f"in channel {at}, {old[at]:.6g} became {bias[at]:.6g}; {allowed[at]:.2g} is allowed",
                )
        floats.release()
        simulation.release()
