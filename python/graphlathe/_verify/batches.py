"""A result whose batch was freed or changed: a whole batch against its samples, run one by one."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from .program import brief
from .runner import Case, MismatchError, Port, Runner, UnverifiedError, Values
from .tolerance import describe, describe_inputs, leaves, relative_error

_SAMPLES = 3


def batches_of(original: Sequence[Port], result: Sequence[Port]) -> dict[str, tuple[int, int | None]]:
    """Of each input whose fixed first dimension the result lacks: that size, and the result's if it is fixed."""
    found = {}
    for old, new in zip(original, result, strict=True):
        if old.shape and new.shape and isinstance(size := old.shape[0], int) and size > 0 and size != new.shape[0]:
            found[old.name] = size, new.shape[0] if isinstance(new.shape[0], int) else None
    return found


def freed_batches(original: Sequence[Port], result: Sequence[Port]) -> dict[str, int]:
    """The original's batch, for each input in which the result has freed it. One that had it free goes with those."""
    twins = {port.name: port for port in result}
    changed = batches_of(original, [twins[port.name] for port in original])
    sizes = {name: old for name, (old, new) in changed.items() if new is None}
    if not sizes:
        return {}
    name = next(port.shape[0] for port in result if port.name in sizes and port.shape)
    alike = (port.name for port in result if port.shape and port.shape[0] == name and isinstance(name, str))
    return dict.fromkeys(alike, min(sizes.values())) | sizes


def with_batch(ports: Sequence[Port], sizes: Mapping[str, int | None]) -> list[Port]:
    return [
        replace(each, shape=(sizes[each.name], *(each.shape or ())[1:])) if each.name in sizes else each
        for each in ports
    ]


def in_parts(feed: Values, names: Sequence[str], size: int) -> list[Values]:
    """The feed in batches of `size`. The last is filled up from the start."""
    total = len(feed[names[0]])
    return [
        feed | {name: np.take(feed[name], range(start, start + size), 0, mode="wrap") for name in names}
        for start in range(0, total, size)
    ]


def varied_batch(feeds: Sequence[Values], names: Sequence[str]) -> Values:
    """The first feed, followed along the batch by others of its shapes, or else by itself in another order."""
    first = feeds[0]
    alike = [feed for feed in feeds if all(np.shape(feed[name]) == np.shape(first[name]) for name in names)]
    rolled = [{name: np.roll(first[name], shift) for name in names} for shift in range(1, _SAMPLES)]
    return first | {name: np.concatenate([feed[name] for feed in [*alike, *rolled][:_SAMPLES]]) for name in names}


def _joined(parts: list[np.ndarray], like: np.ndarray, samples: int, padded: int) -> np.ndarray:
    """Along the axis on which `like` has another size, without what filled up the last part."""
    first = parts[0]
    axes = [axis for axis in range(first.ndim) if first.ndim == like.ndim and first.shape[axis] != like.shape[axis]]
    if len(axes) != 1:
        return first
    whole = np.concatenate(parts, axes[0])
    return np.take(whole, range(whole.shape[axes[0]] * samples // padded), axes[0])


def _differences(single: Case, together: Values, samples: int, padded: int) -> Iterator[tuple[str, Any, Any]]:
    for name in together:
        parts = [dict(leaves(name, outputs[name])) for outputs in single]
        for label, actual in leaves(name, together[name]):
            yield label, _joined([part[label] for part in parts], actual, samples, padded), actual


def compare_batch(single: Runner, whole: Runner, feed: Values, names: Sequence[str], size: int, bound: float) -> None:
    """`single` takes batches of `size`, and `whole` all of `feed`. `bound` is for `relative_error`."""
    parts, samples = in_parts(feed, names, size), len(feed[names[0]])
    try:
        expected = [single.play([part])[0] for part in parts]
    except Exception as error:
        raise UnverifiedError("the samples of a batch do not run one by one", brief(error)) from None
    on = f"on {describe_inputs(feed)}"
    try:
        actual = whole.play([feed])[0]
    except Exception as error:
        raise MismatchError(f"the result does not run on a batch of {samples}", brief(error), on) from None
    for label, wanted, found in _differences(expected, actual, samples, len(parts) * size):
        if (apart := relative_error(wanted, found)) > bound:
            shapes = f"{label} is {describe(wanted)} one by one, and {describe(found)} as a batch"
            how = shapes if wanted.shape != found.shape else f"{label} is off by {apart:.1%} of its size"
            raise MismatchError("a batch gives other results than its samples do one by one", how, on)
