"""Input values, made to suit what a model seems to take."""

import re
from collections.abc import Sequence
from enum import Enum, auto
from typing import Any

import numpy as np

from .hints import Hints
from .runner import Array, Port, UnverifiedError, Values
from .sizes import Dimensions, Plan, Role

_WORDS = np.array(["the", "quick", "brown", "fox", "1", "2.5", "Graph", "naïve"], object)
_SAMPLE_RATE = re.compile(r"^sr$|sampl\w*_?rate", re.I)
_FACTOR = re.compile(r"scale|speed|temperature|penalty|rate$", re.I)
_LENGTH = re.compile(r"(^|_)len(gth)?s?($|_|:)", re.I)


class Style(Enum):
    """What values are like where nothing is known of an input."""

    SIGNED = auto()
    POSITIVE = auto()
    TIMID = auto()
    """Zeros and ones, which are valid as almost any index."""


class InputMaker:
    def __init__(self, ports: Sequence[Port], hints: Hints) -> None:
        self.ports, self.hints = ports, hints
        self.dimensions = Dimensions(ports, hints)

    def make(self, plan: Plan, style: Style, seed: int) -> Values:
        """Switches are on and optional inputs present where `seed` is even."""
        shapes, sizes = self.dimensions.shapes(plan), self.dimensions.sizes(plan)
        drawing = _Drawing(
            self.hints,
            style,
            seed,
            extent=self.dimensions.size_of(Role.EXTENT, sizes, 0),
            past=self.dimensions.size_of(Role.PAST, sizes, 0),
        )
        return {port.name: drawing.value(port, port.containers, shapes[port.name]) for port in self.ports}


class _Drawing:
    def __init__(self, hints: Hints, style: Style, seed: int, extent: int, past: int) -> None:
        self.hints, self.style, self.seed, self.extent, self.past = hints, style, seed, extent, past
        self.rng = np.random.default_rng(seed)

    def value(self, port: Port, containers: tuple[str, ...], shape: tuple[int, ...]) -> Any:
        if not containers:
            return np.array(self._tensor(port, shape)).astype(port.dtype)
        if containers[0] == "optional":
            return None if self.seed % 2 else self.value(port, containers[1:], shape)
        if containers[0] == "seq":
            return [self.value(port, containers[1:], shape) for _ in range(3 + self.seed % 2)]
        raise UnverifiedError(f'no values can be made for the input "{port.name}", which is a map')

    def _tensor(self, port: Port, shape: tuple[int, ...]) -> Any:
        if port.dtype.kind in "OUS":
            return self.rng.choice(_WORDS, shape)
        if "mask" in port.name.lower() and shape:
            return self._mask(shape)
        if _SAMPLE_RATE.search(port.name) and port.dtype.itemsize > 1:
            return np.full(shape, 8000 if self.seed % 4 == 2 else 16000)
        if port.dtype.kind == "b":
            if "cache" in port.name and not self.past:
                return np.full(shape, False)
            return np.full(shape, self.seed % 2 == 0) if np.prod(shape) == 1 else self.rng.random(shape) < 0.5
        return self._integers(port, shape) if port.dtype.kind in "iu" else self._floats(port, shape)

    @staticmethod
    def _mask(shape: tuple[int, ...]) -> Array:
        """Ones, but for some padding at the end of the last sample."""
        mask = np.ones(shape)
        if len(shape) > 1 and shape[0] > 1:
            mask[-1, ..., shape[-1] - shape[-1] // 4 :] = 0
        return mask

    def _integers(self, port: Port, shape: tuple[int, ...]) -> Any:
        limits, rows = np.iinfo(port.dtype), self.hints.rows.get(port.name)
        if "position" in port.name.lower() and shape:
            return np.broadcast_to((self.past + np.arange(shape[-1])) % (rows or limits.max), shape)
        if rows:
            return self.rng.integers(0, min(rows, limits.max + 1), shape)
        if _LENGTH.search(port.name) and self.extent:
            return np.full(shape, self.extent)
        if self.style == Style.TIMID:
            return self.rng.integers(0, 2, shape) if np.prod(shape) > 1 else np.full(shape, 1 - self.seed % 2)
        if port.dtype.itemsize == 1 or port.quantization:
            return self.rng.integers(max(limits.min, -(2**15)), min(limits.max, 2**15) + 1, shape)
        if np.prod(shape) == 1:  # Often a count.
            return self.rng.integers(2, 6, shape)
        signed = self.style == Style.SIGNED and limits.min < 0 and not re.search(r"ids?\b|token|ind", port.name)
        return self.rng.integers(-9 if signed else 1, 10, shape)

    def _floats(self, port: Port, shape: tuple[int, ...]) -> Any:
        if rows := self.hints.rows.get(port.name):
            return self.rng.integers(0, rows, shape)
        if _FACTOR.search(port.name) and np.prod(shape) <= 4:
            return self.rng.uniform(0.8, 1.2, shape)
        if port.dtype.kind == "c":
            return self.rng.normal(size=shape) + 1j * self.rng.normal(size=shape)
        return self.rng.normal(size=shape) if self.style == Style.SIGNED else self.rng.uniform(0.01, 1, shape)
