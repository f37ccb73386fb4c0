"""The values at which two operators of one name part ways, and the comparison on them.

An ordinary feed is varied by each kind of edge. What the original refuses has no right answer, and is only counted.
"""

import functools
import itertools
import os
import re
from collections import Counter
from dataclasses import dataclass, field

import numpy as np
from paths import ROOT

IS_WHOLE = bool(os.environ.get("LATHE_EDGES"))
DRAWS = 8 if IS_WHOLE else 4
ORDINARY = [1, 2, 3]
LARGE_TERM = 300.5
# A sum of such terms is rounded at their size, however small it turns out.
ROUNDING_OF_LARGE_TERMS = 16 * LARGE_TERM * float(np.finfo("float32").eps)


def edges(kind, dtype, elementwise):
    """Floats that are far apart would only show the order of a sum, so they go to element-wise operators alone."""
    if dtype.kind == "f":
        top = float(np.finfo(dtype).max)
        far = [300.7, -300.7, 3e9, -3e9, 1e19, -1e19, top, -top, 1e-30] if elementwise else [LARGE_TERM, -LARGE_TERM]
        pool = {
            "negative": [-2.5, -1, -0.5, -0.0, 0, 0.1, 0.5],
            "large": [each for each in far if abs(each) <= top],
            "NaN": [np.nan],
            "infinite": [np.inf, -np.inf],
        }
    elif dtype.kind in "iu":
        limits = np.iinfo(dtype)
        far = [sign * (2**bits + 1) for bits in (24, 31, 53, 60) for sign in (1, -1)] + [39, 300]
        pool = {"negative": [-7, -2, -1, 0], "large": [*far, limits.max, limits.max - 1, limits.min + 1]}
        pool = {name: [each for each in values if limits.min <= each <= limits.max] for name, values in pool.items()}
    elif dtype.kind == "O":
        pool = {"negative": ["", " ", ",,", "É ß\n", " a"]}
    else:
        pool = {"negative": [False]} if dtype.kind == "b" else {}
    return np.array(pool.get(kind, []), dtype)


def crossed(kind, arrays):
    """Each edge of one operand against each of the others."""
    pools = [np.append(edges(kind, each.dtype, True), np.array(ORDINARY).astype(each.dtype)) for each in arrays]
    if kind == "infinite":
        pools = [np.append(pool, np.array([0, -1]).astype(pool.dtype)) for pool in pools]
    grids = [grid.ravel() for grid in np.meshgrid(*pools)]
    # One zero divisor or negative exponent would make the original refuse them all.
    for chosen in (slice(None), grids[-1] != 0, grids[-1] > 0):
        yield [grid[chosen].reshape((1,) * (each.ndim - 1) + (-1,)) for grid, each in zip(grids, arrays, strict=True)]


def sprinkled(array, pool, rng, share):
    result = array.copy()
    if pool.size and array.size:
        places = rng.choice(array.size, max(1, int(array.size * share)), replace=False)
        result.reshape(-1)[places] = rng.choice(pool, len(places))
    return result


def emptied(arrays, is_data):
    """Without the elements along one axis, of one operand or of all that have an axis of its size."""
    sizes = {size for each, data in zip(arrays, is_data, strict=True) if data for size in each.shape}
    for size in sorted(sizes):
        yield [each[tuple(slice(0 if n == size else n) for n in each.shape)] if each.ndim else each for each in arrays]
    for port, each in enumerate(arrays):
        for axis in range(each.ndim if is_data[port] else 0):
            yield [*arrays[:port], each.take(np.zeros(0, int), axis), *arrays[port + 1 :]]


def variants(arrays, is_data, elementwise):
    """Pairs of a kind and a feed. Operands that are no data are indices, sizes or axes."""
    data = [port for port, flag in enumerate(is_data) if flag]
    for kind in ("negative", "large", "NaN", "infinite"):
        ports = [port for port in data if edges(kind, arrays[port].dtype, elementwise).size]
        if ports and elementwise and all(is_data) and all(each.ndim for each in arrays):
            yield from ((kind, feed) for feed in crossed(kind, arrays))
            continue
        for port, draw in itertools.product(ports, range(DRAWS)):
            pool = edges(kind, arrays[port].dtype, elementwise)
            changed = sprinkled(arrays[port], pool, np.random.default_rng([port, draw]), (0, 0.3, 0.6, 1)[draw % 4])
            yield kind, [*arrays[:port], changed, *arrays[port + 1 :]]
    for port, number in itertools.product(set(range(len(arrays))) - set(data), (-9, -1, 0, 9)):
        pool = np.array([number]).astype(arrays[port].dtype)
        changed = sprinkled(arrays[port], pool, np.random.default_rng([port, abs(number)]), 0)
        yield "index", [*arrays[:port], changed, *arrays[port + 1 :]]
    yield from (("empty", feed) for feed in emptied(arrays, is_data))


def difference(actual, expected, tolerance, steps=0, rounding=0):
    """What tells two lists of results apart, or None. Integers are exact, but for the `steps` of quantised ones."""
    for got, wanted in zip(actual, expected, strict=True):
        if (got.dtype, got.shape) != (wanted.dtype, wanted.shape):
            return f"{got.dtype}{got.shape} is not {wanted.dtype}{wanted.shape}"
        if wanted.dtype.kind == "f":
            agree = np.isclose(got, wanted, tolerance, tolerance + rounding, equal_nan=True)
        else:
            agree = np.abs(got.astype(np.int64) - wanted) <= steps if steps else got == wanted
        if not np.all(agree):
            places = np.flatnonzero(~np.asarray(agree))[:5]
            return f"at {places}: {got.ravel()[places]} is not {wanted.ravel()[places]}"
    return None


@dataclass
class Findings:
    """What the edges showed of one operator."""

    counts: Counter = field(default_factory=Counter)
    differences: dict = field(default_factory=dict)
    """By kind and type: the first."""

    def compare(self, kind, feed, original, converted, tolerance, steps=0):
        """`original` gives None for a feed that it refuses."""
        expected = original(feed)
        if expected is None:
            self.counts["refused by the original"] += 1
            return
        has_large_terms = any(each.dtype.kind == "f" and (np.abs(each) == LARGE_TERM).any() for each in feed)
        try:
            found = difference(converted(feed), expected, tolerance, steps, has_large_terms * ROUNDING_OF_LARGE_TERMS)
        except Exception as error:  # ONNX Runtime's have no common base.
            found = f"the run fails: {str(error)[-150:]}"
        self.counts["differ" if found else "agree"] += 1
        if found:
            shown = [f"{each.dtype}{each.shape} {each.ravel()[:6]}" for each in feed]
            self.differences.setdefault((kind, feed[0].dtype), f"{found}, on {shown}")

    def assert_only_listed(self, page, *operators):
        """The manual is the one list of the differences that are kept."""
        assert self.counts["agree"], "no edge was compared"
        listed = {kind for op in operators for kind in listed_differences(page).get(op, ())}
        unlisted = [f"{kind}: {found}" for (kind, _), found in self.differences.items() if kind not in listed]
        assert not unlisted, "\n".join(unlisted)
        if IS_WHOLE and len(operators) == 1:
            gone = listed - {kind for kind, _ in self.differences}
            assert not gone, f"the manual lists differences that are gone: {gone}"


@functools.cache
def listed_differences(page):
    """By operator, the kinds in the table under the heading `Edge values`."""
    section = (ROOT / "docs" / page).read_text().partition("## Edge values")[2].partition("\n## ")[0]
    listed = {}
    for operators, kinds in re.findall(r"^\| ([^|]+) \| ([^|]+) \|", section, re.MULTILINE):
        for op in re.findall(r"\w+", operators):
            listed.setdefault(op, set()).update(kinds.split(", "))
    return listed
