"""Running statistics of a model's values on the calibration samples, from which quantising is planned."""

import os
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from typing import IO, Any

import numpy as np

from .model_file import ModelFile
from .observation import finite_ends, observing
from .program import brief
from .runner import Array, DataError, Values
from .samples import Sample

_DROPPED_BITS = 19  # A bin is a float's sign, its exponent and its first four bits, so no range need be known ahead.
_BYTES_IN_ONE_PASS = 1 << 30
_DAMPING = 0.01
_MOST_ROWS_OF_A_SAMPLE, _ROWS_AT_ONCE = 1024, 512
_MOST_TIMES_USUAL = 3
_MOST_THREADS = 4


class _Histogram:
    def __init__(self) -> None:
        self._counts = np.zeros(1 << (32 - _DROPPED_BITS))
        self._ends = np.inf, -np.inf

    def add(self, values: Array) -> None:
        ends = finite_ends(flat := values.astype(np.float32, copy=False).ravel())
        self._ends = min(self._ends[0], ends[0]), max(self._ends[1], ends[1])
        self._counts += np.bincount(flat.view(np.uint32) >> _DROPPED_BITS, minlength=len(self._counts))

    def reply(self) -> dict[str, Any] | None:
        (bins,) = np.nonzero(self._counts)
        middles = ((2 * bins + 1) << (_DROPPED_BITS - 1)).astype(np.uint32).view(np.float32)
        if not (kept := np.isfinite(middles)).any():
            return None
        return {
            "least": self._ends[0],
            "greatest": self._ends[1],
            "middles": np.clip(middles[kept], *self._ends).tolist(),
            "counts": self._counts[bins[kept]].tolist(),
        }


class _Moments:
    """Of the channels of a layer's input. `correlates` asks for the products of each two."""

    def __init__(self, correlates: bool) -> None:
        self._correlates, self._count, self._multiplied = correlates, 0, 0
        self._sums: Any = 0.0
        self._products: Any = 0.0
        self._waiting: list[Array] = []
        self._turn = threading.Lock()

    def add(self, values: Array, axis: int) -> None:
        rows = np.moveaxis(values.astype(np.float32, copy=False), axis, -1).reshape(-1, values.shape[axis])
        with self._turn:
            self._count += len(rows)
            self._sums = self._sums + rows.sum(0, dtype=float)
            if self._correlates:
                # Neighbouring pixels tell the same. A product is efficient only over many rows, so a few wait for more.
                self._waiting.append(rows[:: (len(rows) // _MOST_ROWS_OF_A_SAMPLE) | 1])
                if sum(map(len, self._waiting)) >= _ROWS_AT_ONCE:
                    self._multiply()

    def _multiply(self) -> None:
        rows, self._waiting = np.concatenate(self._waiting) if self._waiting else np.zeros((0, 1), np.float32), []
        if not len(rows):
            return
        # A few of a language model's tokens are a thousand times as large as the rest, and would be all that counts.
        lengths = np.sqrt(np.einsum("ij,ij->i", rows, rows))
        if longest := _MOST_TIMES_USUAL * np.median(lengths):
            rows *= (longest / np.maximum(lengths, longest))[:, None]
        self._multiplied += len(rows)
        self._products += rows.T @ rows

    @property
    def means(self) -> Array | None:
        return self._sums / self._count if self._count and np.isfinite(self._sums).all() else None

    def _factors(self) -> Iterator[tuple[str, Array]]:
        self._multiply()
        if not np.isfinite(moments := np.asarray(self._products)).all() or not moments.any():
            return
        squares = np.diag(moments).copy()
        # Few rows show correlations that are not there, so the matrix is drawn toward its diagonal.
        doubt = _DAMPING + len(squares) / (len(squares) + self._multiplied)
        squares += _DAMPING * np.median(squares[squares > 0])
        moments[np.diag_indices_from(moments)] = squares * (1 + doubt)
        order = np.argsort(-squares, kind="stable")
        # With the moments as U D U', U has for each row the shares of earlier errors that it best makes up for.
        lower = np.linalg.cholesky(moments.take(order[::-1], 0).take(order[::-1], 1))
        yield "squares", (squares / squares.max()).astype(np.float32)
        yield "order", order.astype(np.int32)
        yield "feedback", (lower / np.diag(lower))[::-1, ::-1].T.astype(np.float32)

    def write(self, store: IO[bytes], turn: "threading.Lock") -> dict[str, int] | None:
        """Returns where each part lies, and frees the products."""
        if (means := self.means) is None:
            return None
        entry = {"size": len(means)}
        for name, array in ("means", means.astype(np.float32)), *self._factors():
            with turn:
                entry[name] = store.tell()
                store.write(array.tobytes())
        self._products = None
        return entry


def _run(file: ModelFile, samples: Sequence[Sample], watchers: Mapping[str, list[Any]], pool: Executor) -> None:
    def show(add: Callable[[Array], None], values: Array) -> None:
        with np.errstate(all="ignore"):
            add(values)

    def note(values: Values) -> None:
        arrays = {name: value for name, value in values.items() if name in watchers and value.size}
        for task in [pool.submit(show, add, array) for name, array in arrays.items() for add in watchers[name]]:
            task.result()

    compute = observing(file, note)
    for sample in samples:
        feed = sample.read()
        try:
            compute(feed)
        except MemoryError:
            raise
        except Exception as error:
            raise DataError(f"the model does not run on {sample.place}", brief(error)) from None
    file.release()


def calibrate(
    file: ModelFile, samples: Sequence[Sample], layers: Sequence[Any], values: Sequence[str], store: IO[bytes]
) -> tuple[dict[str, Any], list[Array | None]]:
    """Returns the reply, and for each layer the means of its inputs. Layers that read the same share their moments."""
    keys = [each and (tuple((s["value"], s["axis"]) for s in each["sources"]), each["inputs"]) for each in layers]
    moments = {key: _Moments(correlates=key[1] > 0) for key in keys if key}
    histograms = {name: _Histogram() for name in values}
    watchers: dict[str, list[Any]] = defaultdict(list, {name: [each.add] for name, each in histograms.items()})
    entries: dict[Any, dict[str, int] | None] = {}
    waiting, turn = list(moments), threading.Lock()
    while waiting or watchers:  # A large model's matrices do not all fit in memory at once.
        batch, size = [], 0
        while waiting and size < _BYTES_IN_ONE_PASS:
            batch.append(key := waiting.pop())
            size += 4 * key[1] ** 2
            for name, axis in key[0]:
                watchers[name].append(lambda array, each=moments[key], axis=axis: each.add(array, axis))
        with ThreadPoolExecutor(min(_MOST_THREADS, os.cpu_count() or 1)) as pool:
            _run(file, samples, watchers, pool)
            entries |= zip(batch, pool.map(lambda key: moments[key].write(store, turn), batch), strict=True)
        watchers.clear()
    reply = {"moments": [entries.get(key) for key in keys], "histograms": [histograms[name].reply() for name in values]}
    return reply, [moments[key].means if key else None for key in keys]
