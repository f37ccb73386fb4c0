"""Whether two values agree."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .runner import Array

RELATIVE = {"float64": 1e-7, "complex128": 1e-7, "float32": 1e-4, "complex64": 1e-4, "float16": 1e-2, "bfloat16": 5e-2}
_COARSEST = 0.25  # Of the 8-bit floats, and narrower ones.
_MASK_VALUE = 1e4  # Large negative numbers stand for minus infinity, and say nothing of an output's scale.


@dataclass(frozen=True)
class Tolerance:
    """An element may be off by `atol + rtol * |expected|`. Where they are None, they suit the type and the values."""

    rtol: float | None = None
    atol: float | None = None
    least_rtol: float = 0.0
    """For a model that computes in a coarser type than it gives."""
    slack: float = 0.0
    """What quantisation allows, also to integers."""

    def bounds(self, expected: Array) -> Any:
        if not is_inexact(expected.dtype):
            return self.slack
        default = max(RELATIVE.get(expected.dtype.name, _COARSEST), self.least_rtol)
        rtol = default if self.rtol is None else self.rtol
        atol = max(rtol * scale(expected), self.slack) if self.atol is None else self.atol
        return atol + rtol * np.abs(np.nan_to_num(_wide(expected), nan=0, posinf=0, neginf=0))


def is_inexact(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "fc" or "float" in dtype.name


def _wide(values: Array) -> Array:
    return values.astype(np.complex128 if values.dtype.kind == "c" else np.float64)


def root_mean_square(values: Array) -> float:
    largest = float(values.max(initial=0))
    return largest * float(np.sqrt(np.mean(np.square(values / largest)))) if 0 < largest < np.inf else largest


def scale(values: Array) -> float:
    """The usual size of the values. Rounding errors go by that, and not by the size of a sum that cancelled."""
    numbers = _wide(values)
    numbers = numbers[np.isfinite(numbers)]
    masked = numbers.real <= -_MASK_VALUE
    if len(np.unique(numbers[masked].astype(np.complex64))) <= max(1, masked.sum() // 2):
        numbers = numbers[~masked]
    return root_mean_square(np.abs(numbers))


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


@dataclass(frozen=True)
class Finding:
    """How one output compared."""

    error: float = 0.0
    """The largest distance between elements."""
    faults: Sequence[str] = ()
    """Expected against found; empty where the values agree."""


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
            )
    return Finding(largest)
