"""The user's samples, which are read one at a time, so that memory does not grow with their number."""

import io
import math
import os
import zipfile
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from .data import UNNAMED, fitted, input_sets, reading
from .runner import Array, DataError, Port, UnverifiedError, Values
from .tolerance import is_inexact

_MOST_OPEN_FILES = 128


@dataclass(frozen=True)
class Sample:
    place: str
    read: Callable[[], Values]


class _Stored:
    """An array in a file."""

    def __init__(self, open_file: Callable[[], IO[bytes]]) -> None:
        self.open = open_file
        with open_file() as file:
            read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
            self.shape, self._is_fortran, self._dtype = read_header(file)
            self._start = file.tell()

    def whole(self) -> Array:
        with self.open() as file:
            return npy.read_array(file)

    def rows(self, first: int, count: int) -> Array:
        if self._is_fortran or self._dtype.hasobject or count == self.shape[0]:
            return self.whole()[first : first + count]
        # The file stays open, since a compressed one can seek only forward.
        size, file = math.prod(self.shape[1:]) * self._dtype.itemsize, _kept_open(self)
        file.seek(self._start + first * size)
        return np.frombuffer(file.read(count * size), self._dtype).reshape(count, *self.shape[1:])


@lru_cache(_MOST_OPEN_FILES)
def _kept_open(stored: _Stored) -> IO[bytes]:
    return stored.open()


class SampleReader:
    def __init__(self, ports: Sequence[Port], optional: set[str], as_nchw: Collection[str] = ()) -> None:
        """The inputs in `as_nchw` are NHWC in the files."""
        self._ports, self._optional = {port.name: port for port in ports}, optional
        self._as_nchw = {name for name in self._ports if {name, name.removesuffix(":0")} & set(as_nchw)}
        # A first axis whose name is also that of a later one, as in the adjacency matrix of a graph, is no batch.
        firsts = {port.shape[0] for port in ports if port.shape and isinstance(port.shape[0], str)}
        self._has_batch = firsts.isdisjoint(size for port in ports for size in (port.shape or ())[1:])
        self._archive: zipfile.ZipFile | None = None

    def read(self, path: str) -> list[Sample]:
        """From an `.npz` file, a `.npy` file or a folder of those. Each has been read once, and fits."""
        paths = [path]
        if os.path.isdir(path):
            with reading(path):
                names = sorted(name for name in os.listdir(path) if not name.startswith("."))
            if not (paths := [os.path.join(path, name) for name in names if name.lower().endswith((".npz", ".npy"))]):
                raise DataError(f"{path} holds no .npz or .npy file")
        samples = [sample for each in paths for sample in self._samples_in(each)]
        if not samples:
            raise DataError(f"{path} holds no samples")
        for sample in samples:
            sample.read()
        return samples

    def _open_member(self, path: str, name: str) -> IO[bytes]:
        if self._archive is None or self._archive.filename != path:
            self._archive = zipfile.ZipFile(path)
        return self._archive.open(name)

    def _arrays_in(self, path: str) -> dict[str, _Stored]:
        with reading(path):
            if not zipfile.is_zipfile(path):
                return {UNNAMED: _Stored(partial(io.FileIO, path))}
            with zipfile.ZipFile(path) as archive:
                names = [name for name in archive.namelist() if name.endswith(".npy")]
            return {name.removesuffix(".npy"): _Stored(partial(self._open_member, path, name)) for name in names}

    def _samples_in(self, path: str) -> Iterator[Sample]:
        arrays = self._arrays_in(path)
        sets = input_sets(path, arrays, list(self._ports.values()), self._optional)
        if len(sets) > 1:
            parts = [{name: each.whole for name, each in found.items()} for found in sets]
        else:
            is_numbered = arrays.keys().isdisjoint(sets[0]) and all("/" in key for key in arrays)
            parts = self._unstacked(path, sets[0], splits_batch=self._has_batch and not is_numbered)
        for index, readers in enumerate(parts):
            place = f"sample {index} of {path}" if len(parts) > 1 else path
            yield Sample(place, partial(self._load, place, readers))

    def _rows_per_sample(self, name: str, shape: tuple[int, ...], splits_batch: bool) -> int | None:
        """0 where the samples have an axis of their own; None for an array that all samples share."""
        declared = self._ports[name].shape if name in self._ports and not self._ports[name].containers else None
        if declared is None or len(shape) not in (len(declared), len(declared) + 1) or not shape:
            return None
        if len(shape) > len(declared):
            return 0
        if not isinstance(declared[0], int):
            return 1 if splits_batch and len(shape) > 1 else None  # A vector of any length may as well be one signal.
        return declared[0] if 0 < declared[0] < shape[0] and shape[0] % declared[0] == 0 else None

    def _unstacked(
        self, path: str, arrays: dict[str, _Stored], splits_batch: bool
    ) -> list[dict[str, Callable[[], Array]]]:
        """Without `splits_batch`, only arrays that do not fit as they are hold several samples."""
        steps = {name: self._rows_per_sample(name, each.shape, splits_batch) for name, each in arrays.items()}
        counts = {name: arrays[name].shape[0] // max(step, 1) for name, step in steps.items() if step is not None}
        if len(set(counts.values())) > 1:
            raise DataError(
                f"the arrays in {path} hold different numbers of samples",
                ", ".join(f'"{name}" has {count}' for name, count in counts.items()),
            )
        count = next(iter(counts.values()), 1)
        for name, each in arrays.items():  # A vector with a number for each sample, such as their lengths.
            if name in self._ports and counts and each.shape == (count,) and self._is_any_length(name):
                steps[name] = 1

        def part(name: str, index: int) -> Array:
            if (step := steps[name]) is None:
                return arrays[name].whole()
            return arrays[name].rows(index * step, step) if step else np.asarray(arrays[name].rows(index, 1)[0])

        return [{name: partial(part, name, index) for name in arrays} for index in range(count)]

    def _is_any_length(self, name: str) -> bool:
        shape = self._ports[name].shape or ()
        return len(shape) == 1 and not isinstance(shape[0], int)

    def _load(self, place: str, readers: dict[str, Callable[[], Array]]) -> Values:
        with reading(place):
            arrays = {name: read() for name, read in readers.items()}
        return {name: self._checked(place, name, array) for name, array in arrays.items()}

    def _checked(self, place: str, name: str, array: Array) -> Any:
        if is_inexact(array.dtype) and np.isnan(array).any():
            at = ",".join(map(str, np.argwhere(np.isnan(array))[0]))
            raise DataError(f'{place} holds NaN, at "{name}"[{at}]')
        if name not in self._ports:
            return array
        if self._ports[name].shape is not None and array.ndim + 1 == len(self._ports[name].shape or ()):
            array = array[None]  # One sample, saved without its batch.
        try:
            return fitted(
                np.moveaxis(array, -1, 1) if name in self._as_nchw and array.ndim > 2 else array, self._ports[name]
            )
        except (DataError, UnverifiedError) as error:
            raise DataError(f"{place} does not fit the model's inputs", error.args[-1]) from None
