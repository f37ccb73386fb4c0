"""Input values from the user's file."""

import re
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from .runner import Array, Port, UnverifiedError, Values
from .tolerance import describe, is_inexact

_HOW = "write it with numpy.savez(path, **{input name: array})"
_UNNAMED = "arr_0"  # What numpy calls an array that was saved without a name.


class DataError(Exception):
    """The user's file does not fit the model. The arguments are the cause, then notes."""


def read_data(path: str, ports: Sequence[Port], optional: set[str]) -> list[Values]:
    """Arrays are named after the inputs; for several sets, `0/in/NAME`, `1/in/NAME` and so on."""
    by_name = {port.name: port for port in ports}
    arrays = _read_arrays(path)
    if len(ports) == 1 and arrays.keys() == {_UNNAMED}:
        arrays = {ports[0].name: arrays[_UNNAMED]}
    sets: dict[int, Values] = defaultdict(dict)
    for key, array in arrays.items():
        found = None if key in by_name else re.fullmatch(r"(\d+)/(in|out)/(.*)", key)
        if not found or found[2] == "in":
            name = found[3] if found else key
            name = f"{name}:0" if name not in by_name and f"{name}:0" in by_name else name
            sets[int(found[1]) if found else 0][name] = _fitted(array, by_name[name]) if name in by_name else array
    feeds = [sets[index] for index in sorted(sets)] or [{}]
    needed = {port.name for port in ports if port.containers[:1] != ("optional",)}
    for feed in feeds:
        for names, fault in (
            (needed - feed.keys(), "lacks the input"),
            (feed.keys() - by_name.keys() - optional, "has no input to go with"),
        ):
            if names:
                sides = f"it holds: {', '.join(feed)}", f"the inputs are: {', '.join(by_name)}"
                raise DataError(f'{path} {fault} "{min(names)}"', *sides, _HOW)
    return feeds


def _read_arrays(path: str) -> dict[str, Array]:
    try:
        content = np.load(path, allow_pickle=False)
        if isinstance(content, np.ndarray):
            return {_UNNAMED: content}
        with content:
            return {name: array for name, array in content.items() if isinstance(array, np.ndarray)}
    except (OSError, ValueError, TypeError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        reason = error.strerror if isinstance(error, OSError) else "it is no .npz or .npy file of plain arrays"
        raise DataError(f"cannot read {path}: {reason}", _HOW) from None


def _fitted(array: Array, port: Port) -> Any:
    """Floats may be rounded. Any other number must stay what it is."""
    fault = DataError(f'the data for "{port.name}" is {array.dtype}, and the model takes {port.dtype}')
    if (array.dtype.kind in "OUS") != (port.dtype.kind in "OUS") or array.dtype.kind == "V":
        raise fault
    if array.dtype.kind == "c" and port.dtype.kind != "c":
        raise fault
    with np.errstate(all="ignore"):
        fitted = array.astype(port.dtype, order="C")
    if not is_inexact(port.dtype) and not np.array_equal(fitted, array):
        raise fault
    declared = port.shape if port.shape is not None and not port.containers else array.shape
    if len(declared) != array.ndim or any(
        isinstance(a, int) and a != b for a, b in zip(declared, array.shape, strict=False)
    ):
        sizes = ",".join("?" if size is None else str(size) for size in declared)
        raise UnverifiedError(
            "the original does not run on the data",
            f'"{port.name}" is {describe(array)}, and the model takes [{sizes}]',
        )
    return list(fitted) if "seq" in port.containers else fitted
