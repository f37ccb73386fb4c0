"""Input values from the user's file."""

import contextlib
import re
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from .runner import Array, DataError, Port, UnverifiedError, Values
from .tolerance import describe, is_inexact, leaves

_HOW = "write it with numpy.savez(path, **{input name: array})"
UNNAMED = "arr_0"  # What numpy calls an array that was saved without a name.
_T = TypeVar("_T")


def read_data(path: str, ports: Sequence[Port], with_defaults: Sequence[Port]) -> list[Values]:
    by_name = {port.name: port for port in (*ports, *with_defaults)}
    return [
        {name: fitted(array, by_name[name]) for name, array in feed.items()}
        for feed in input_sets(path, _read_arrays(path), ports, {port.name for port in with_defaults})
    ]


def input_sets(path: str, arrays: Mapping[str, _T], ports: Sequence[Port], optional: set[str]) -> list[dict[str, _T]]:
    """Arrays are named after the inputs; for several sets, `0/in/NAME`, `1/in/NAME` and so on.

    Other arrays of a numbered set, such as `0/out/NAME` or `0/label`, are left out.
    """
    names = dict.fromkeys(port.name for port in ports)
    if len(ports) == 1 and arrays.keys() in ({UNNAMED}, {f"0/in/{UNNAMED}"}):
        arrays = {ports[0].name: next(iter(arrays.values()))}
    sets: dict[int, dict[str, _T]] = defaultdict(dict)
    for key, array in arrays.items():
        found = None if key in names else re.fullmatch(r"(\d+)/(in/)?(.*)", key)
        if not found or found[2]:
            name = found[3] if found else key
            sets[int(found[1]) if found else 0][f"{name}:0" if name not in names and f"{name}:0" in names else name] = (
                array
            )
    feeds = [sets[index] for index in sorted(sets)] or [{}]
    needed = {port.name for port in ports if port.containers[:1] != ("optional",)}
    for feed in feeds:
        for wrong, fault in (
            (needed - feed.keys(), "lacks the input"),
            (feed.keys() - names.keys() - optional, "has no input to go with"),
        ):
            if wrong:
                sides = f"it holds: {', '.join(feed or arrays)}", f"the inputs are: {', '.join(names)}"
                raise DataError(f'{path} {fault} "{min(wrong)}"', *sides, _HOW)
    return feeds


@contextlib.contextmanager
def reading(path: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, TypeError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        reason = error.strerror if isinstance(error, OSError) else "it is no .npz or .npy file of plain arrays"
        raise DataError(f"cannot read {path}: {reason}", _HOW) from None


def _read_arrays(path: str) -> dict[str, Array]:
    with reading(path):
        content = np.load(path, allow_pickle=False)
        if isinstance(content, np.ndarray):
            return {UNNAMED: content}
        with content:
            return {name: array for name, array in content.items() if isinstance(array, np.ndarray)}


def fitted(array: Array, port: Port) -> Any:
    """Floats may be rounded. Any other number must stay what it is."""
    fault = DataError(f'the data for "{port.name}" is {array.dtype}, and the model takes {port.dtype}')
    if (array.dtype.kind in "OUS") != (port.dtype.kind in "OUS") or array.dtype.kind == "V":
        raise fault
    if array.dtype.kind == "c" and port.dtype.kind != "c":
        raise fault
    with np.errstate(all="ignore"):
        values = array.astype(port.dtype, order="C")
    if not is_inexact(port.dtype) and not np.array_equal(values, array):
        raise fault
    declared = port.shape if port.shape is not None and not port.containers else array.shape
    if len(declared) != array.ndim or any(
        isinstance(a, int) and a != b for a, b in zip(declared, array.shape, strict=False)
    ):
        sizes = ",".join("?" if size is None else str(size) for size in declared)
        raise UnverifiedError(
            "the model does not run on the data",
            f'"{port.name}" is {describe(array)}, and the model takes [{sizes}]',
        )
    return list(values) if "seq" in port.containers else values


def write_arrays(path: str, values: Values) -> None:
    """As an `.npz` file. `numpy.savez` would take some names for its own arguments."""
    with zipfile.ZipFile(path, "w") as archive:
        for label, array in (entry for name, value in values.items() for entry in leaves(name, value)):
            with archive.open(f"{label}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array.astype(str) if array.dtype.hasobject else array)
