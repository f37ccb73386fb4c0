"""Whether two values agree."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from .runner import Array, Values, some
from .widths import converted

RELATIVE = {"float64": 1e-7, "complex128": 1e-7, "float32": 1e-4, "complex64": 1e-4, "float16": 1e-2, "bfloat16": 5e-2}
_COARSEST = 0.25  # Of the 8-bit floats, and narrower ones.
_MASK_VALUE = 1e4  # Large negative numbers stand for minus infinity, and say nothing of an output's scale.

_NEARBY_SHARE = 0.1
_NEARBY_SHARE_OF_HALVES = 0.5  # Their tolerance is only ten roundings, and a long sum is off by several of its terms'.
_MOST_GAP = 5  # Chance exceeds it with a probability of 2 * exp(-25).
_LEAST_HALF = 2.0**-23  # Two steps of float16 near 0.


@dataclass(frozen=True)
class Tolerance:
    """An element may be off by `atol + rtol * |expected|`. Where they are None, they suit the type and the values."""

    rtol: float | None = None
    atol: float | None = None
    least_rtol: float = 0.0
    """For a model that computes in a coarser type than it gives."""
    slack: Any = 0.0
    """What quantisation or rounding allows on top, also to integers: one number, or one for each element."""

    @property
    def is_users(self) -> bool:
        return self.rtol is not None or self.atol is not None

    def relative(self, dtype: np.dtype[Any]) -> float:
        return max(RELATIVE.get(dtype.name, _COARSEST), self.least_rtol) if self.rtol is None else self.rtol

    def is_looser_on(self, outputs: Any) -> bool:
        """Whether the user allows more than the default would."""
        sizes = (scale(array) for _, array in leaves("", outputs) if is_inexact(array.dtype) and array.size)
        least_atol = self.least_rtol * _NEARBY_SHARE * min(filter(None, sizes), default=np.inf)
        return (self.rtol or 0) > self.least_rtol or (self.atol or 0) > least_atol

    def bounds(self, expected: Array) -> Any:
        if not is_inexact(expected.dtype):
            return self.slack
        rtol, sizes = self.relative(expected.dtype), np.abs(np.nan_to_num(_wide(expected), nan=0, posinf=0, neginf=0))
        if self.is_users:
            return rtol * sizes + (max(rtol * scale(expected), self.slack) if self.atol is None else self.atol)
        smallest = _LEAST_HALF if rtol >= RELATIVE["float16"] else float(np.finfo(np.float32).tiny)
        nearby = _nearby_sizes(np.where(_is_masked(_wide(expected)), 0, sizes))
        return (
            rtol * (sizes + _nearby_share(rtol) * nearby)
            + self.slack
            + (smallest if expected.dtype.itemsize < 8 else 0)
        )


def is_inexact(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "fc" or "float" in dtype.name


def _wide(values: Array) -> Array:
    values = converted(values, np.float32) if values.dtype == np.float16 else values
    return values.astype(np.complex128 if values.dtype.kind == "c" else np.float64)


def root_mean_square(values: Array) -> float:
    largest = float(values.max(initial=0))
    return largest * float(np.sqrt(np.mean(np.square(values / largest)))) if 0 < largest < np.inf else largest


def _is_masked(numbers: Array) -> Any:
    masked = numbers.real <= -_MASK_VALUE
    are_few = len(np.unique(numbers[masked][:4096].astype(np.complex64))) <= max(1, min(masked.sum(), 4096) // 2)
    return masked & are_few


def scale(values: Array) -> float:
    """The usual size of the values. Rounding errors go by that, and not by the size of a sum that cancelled."""
    numbers = _wide(values)
    numbers = numbers[np.isfinite(numbers)]
    with np.errstate(over="ignore"):
        return root_mean_square(np.abs(numbers[~_is_masked(numbers)]))


def _nearby_share(rtol: float) -> float:
    return _NEARBY_SHARE_OF_HALVES if rtol >= RELATIVE["float16"] else _NEARBY_SHARE


def _nearby_sizes(sizes: Array) -> Any:
    """For each element, the mean size in the smallest of the slices that it lies in.

    So a detector's scores are held against scores, and not against the boxes beside them.
    """
    axes = range(sizes.ndim)
    means = (sizes.mean(tuple(other for other in axes if other != axis), keepdims=True) for axis in axes)
    return reduce(np.minimum, means) if sizes.ndim and sizes.size else sizes


def _is_plainly_close(expected: Array, actual: Array, rtol: float) -> bool:
    """A quick test, in the values' own precision, that is stricter than `Tolerance.bounds` and passes most."""
    if expected.dtype not in (np.float32, np.float16) or not expected.size:
        return bool(np.array_equal(expected, actual))
    bits = f"u{expected.itemsize}"
    if np.array_equal(expected.view(bits), actual.view(bits)):
        return True
    with np.errstate(all="ignore"):
        a, b = converted(expected, np.float32), converted(actual, np.float32)
        sizes = np.abs(a)
        if not sizes.max() < _MASK_VALUE:
            return False
        sizes += _nearby_share(rtol) * _nearby_sizes(sizes)
        return bool((np.abs(a - b) <= rtol * sizes).all())


def distances(expected: Array, actual: Array) -> Array:
    """By element. Equal infinities and two NaNs are 0 apart; a NaN and a number, infinitely far."""
    if expected.dtype.kind in "OUS":
        return np.where(_as_text(expected) == _as_text(actual), 0.0, np.inf)
    with np.errstate(all="ignore"):
        a, b = _wide(expected), _wide(actual)
        apart = np.where(np.isnan(a - b), np.inf, np.abs(a - b))
        if not is_inexact(expected.dtype):
            return np.where(expected == actual, 0.0, np.maximum(apart, 1))  # A double does not hold every int64.
        return np.where((a == b) | (np.isnan(a) & np.isnan(b)), 0.0, apart)


def _as_text(values: Array) -> Array:
    texts = [each.decode(errors="replace") if isinstance(each, bytes) else str(each) for each in values.flat]
    return np.array(texts, object).reshape(values.shape)


def leaves(label: str, value: Any) -> Iterator[tuple[str, Array]]:
    """The arrays within a sequence, a map or an optional, each with its place."""
    if isinstance(value, list | tuple | dict):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(f"{label}[{key!r}]", item)
    elif value is not None:
        yield label, np.asarray(value, np.float32 if type(value) is float else None)


def describe(values: Array) -> str:
    name = "string" if values.dtype.kind in "OUS" else values.dtype.name
    return f"{name}[{','.join(map(str, values.shape))}]"


def describe_inputs(feed: Values) -> str:
    """With the value of each that is one number."""
    arrays = (entry for name, value in feed.items() for entry in leaves(name, value))
    texts = (
        f"{name} {describe(a)}" + (f" = {a.ravel()[0]!s}" if a.size == 1 and a.dtype.kind in "biuf" else "")
        for name, a in arrays
    )
    return some(texts) or "no inputs"


@dataclass(frozen=True)
class Finding:
    """How one output compared."""

    error: float = 0.0
    """The largest distance between elements."""
    faults: Sequence[str] = ()
    """Expected against found; empty where the values agree."""
    wrong: int = 0
    """How many elements differ; 0 where the types or the shapes do."""


def compare(name: str, expected: Any, actual: Any, tolerance: Tolerance) -> Finding:
    wanted, found = dict(leaves(name, expected)), dict(leaves(name, actual))
    if wanted.keys() != found.keys():
        return Finding(np.inf, [f"the original gives {len(wanted)} tensors, the result {len(found)} or other keys"])
    largest = 0.0
    for label, a in wanted.items():
        b = found[label]
        if describe(a) != describe(b):
            return Finding(np.inf, [f"{label} is {describe(a)} in the original, and {describe(b)} in the result"])
        apart, bounds = distances(a, b), np.broadcast_to(tolerance.bounds(a), a.shape)
        largest = max(largest, float(apart.max(initial=0)))
        if (wrong := apart > bounds).any():
            at = np.unravel_index(np.argmax(np.where(wrong, apart, -1)), a.shape)
            element = f"{label}[{','.join(map(str, at))}]"
            return Finding(
                largest,
                [
                    f"{element} is {a[at]!s} in the original, and {b[at]!s} in the result; {bounds[at]:.2g} is allowed",
                    f"{wrong.sum()} of {wrong.size} elements differ",
                ],
                int(wrong.sum()),
            )
    return Finding(largest)


def compare_draws(name: str, expected: Array, actual: Array) -> Finding:
    """Whether two tensors of random numbers have one distribution, by the Kolmogorov-Smirnov test."""
    if describe(expected) != describe(actual) or not expected.size:
        return compare(name, expected, actual, Tolerance())
    first, second = (np.sort(_wide(each), axis=None) for each in (expected, actual))
    points = np.concatenate([first, second])
    gap = np.abs(np.searchsorted(first, points, "right") - np.searchsorted(second, points, "right")).max()
    if gap <= _MOST_GAP * np.sqrt(first.size):
        return Finding()
    sides = (f"{each.mean():.3g} and {each.std():.3g}" for each in (first, second))
    return Finding(
        np.inf,
        ["{} is random, with a mean and deviation of {} in the original, and {} in the result".format(name, *sides)],
        first.size,
    )


def agrees(name: str, expected: Any, actual: Any, tolerance: Tolerance) -> Finding:
    """As `compare`, but faster, and without the error of values that agree."""
    alike = (
        isinstance(expected, np.ndarray) and isinstance(actual, np.ndarray) and describe(expected) == describe(actual)
    )
    if alike and not tolerance.is_users and _is_plainly_close(expected, actual, tolerance.relative(expected.dtype)):
        return Finding()
    return compare(name, expected, actual, tolerance)


def relative_error(expected: Any, actual: Any) -> float:
    """The root-mean-square error, as a share of the usual size; for integers, the share that differ.

    It is infinite where the shapes differ, other than those of two empty tensors.
    """
    wanted, found = dict(leaves("", expected)), dict(leaves("", actual))
    if wanted.keys() != found.keys():
        return np.inf
    errors = [0.0]
    for a, b in ((wanted[key], found[key]) for key in wanted if wanted[key].size or found[key].size):
        if a.shape != b.shape:
            return np.inf
        if not is_inexact(a.dtype):
            errors.append(float(np.mean(distances(a, b) > 0)))
        elif error := root_mean_square(distances(a, b)):
            errors.append(error / max(scale(a), _LEAST_HALF))
    return max(errors)
