"""Input values, made to suit what a model takes and to exercise it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

import numpy as np

from .roles import Kind, Roles
from .runner import Array, Port, UnverifiedError, Values
from .sizes import Axis, Dimensions, Plan

_WORDS = np.array(["the", "quick", "brown", "fox", "1", "2.5", "Graph", "naïve"], object)
_SAMPLE_RATE = re.compile(r"^sr$|sampl\w*_?rate", re.I)
_FACTOR = re.compile(r"scale|speed|temperature|penalty|rate$", re.I)
_FRACTION = re.compile(r"factor|threshold|ratio($|[_:])|decay|momentum", re.I)
_SCORE_THRESHOLD = re.compile(r"^(?!.*(iou|nms|overlap)).*thresh", re.I)
_PIXELS = re.compile(r"(^|_)size($|[_:])", re.I)
_KEPT_SHARE = re.compile(r"keep_?prob", re.I)  # Below 1, dropout makes the outputs random.
_MOST_POSITION_OFFSET = 20


class Style(Enum):
    """What values are like where nothing is known of an input."""

    SIGNED = auto()
    POSITIVE = auto()
    BINARY = auto()
    """Zeros and ones, which are valid as almost any index."""


class Padding(Enum):
    """Where sequences are padded. With any padding, lengths fall short and positions skip."""

    NONE = auto()
    RIGHT = auto()
    LEFT = auto()
    WHOLE_ROW = auto()


@dataclass(frozen=True)
class Recipe:
    """All that decides one set of inputs."""

    plan: Plan
    style: Style = Style.SIGNED
    padding: Padding = Padding.NONE
    seed: int = 0
    settings: Mapping[str, Any] = field(default_factory=dict)
    """Inputs that are set to one number. For an optional, whether it is there."""
    scale: float = 1.0
    """Of floats that have no other role."""
    is_lenient: bool = False
    """Whether thresholds are so low that a detector finds something in noise."""
    are_masks_data: bool = False
    """Whether float masks have any numbers in place of ones: such an input may be data whose zeros are left out."""


def is_single(port: Port) -> bool:
    return port.shape is not None and all(size == 1 for size in port.shape)


def is_switch(port: Port) -> bool:
    return port.containers[:1] == ("optional",) or (port.dtype.kind == "b" and (port.shape is None or is_single(port)))


class InputMaker:
    def __init__(self, ports: Sequence[Port], roles: Roles) -> None:
        self.ports, self.roles = ports, roles
        self.dimensions = Dimensions(ports, roles)

    def make(self, recipe: Recipe) -> Values:
        """Switches that the recipe does not set are on where its seed is even."""
        shapes, sizes = self.dimensions.shapes(recipe.plan), self.dimensions.sizes(recipe.plan)
        fixed = (shape[1] for shape in shapes.values() if len(shape) > 1 and shape[1] > 1)
        extent = self.dimensions.size_of(Axis.EXTENT, sizes, next(fixed, 0))
        drawing = _Drawing(self.roles, recipe, extent, past=self.dimensions.size_of(Axis.PAST, sizes, 0))
        return {port.name: drawing.value(port, port.containers, shapes[port.name]) for port in self.ports}


class _Drawing:
    def __init__(self, roles: Roles, recipe: Recipe, extent: int, past: int) -> None:
        self.roles, self.recipe, self.extent, self.past = roles, recipe, extent, past
        self.rng = np.random.default_rng(recipe.seed)
        self.is_on = recipe.seed % 2 == 0

    def value(self, port: Port, containers: tuple[str, ...], shape: tuple[int, ...]) -> Any:
        if not containers:
            return np.array(self._tensor(port, shape)).astype(port.dtype, order="C")
        if containers[0] == "optional":
            is_there = self.recipe.settings.get(port.name, self.is_on)
            return self.value(port, containers[1:], shape) if is_there else None
        if containers[0] == "seq":
            return [self.value(port, containers[1:], shape) for _ in range(3 + self.recipe.seed % 2)]
        raise UnverifiedError(f'no values can be made for the input "{port.name}", which is a map')

    def _tensor(self, port: Port, shape: tuple[int, ...]) -> Any:
        kind = self.roles.kinds.get(port.name)
        if port.name in self.recipe.settings and not port.containers:
            return np.full(shape, self.recipe.settings[port.name])
        if port.dtype.kind in "OUS":
            return self.rng.choice(_WORDS, shape)
        if kind == Kind.MASK and shape and not is_switch(port):
            is_data = self.recipe.are_masks_data and port.dtype.kind == "f"
            return self._mask(shape) * (self.rng.normal(size=shape) if is_data else 1)
        if kind == Kind.ADDITIVE_MASK and shape:
            lowest = -1e4 if port.dtype.itemsize < 4 else -1e9
            return np.where(self._mask(shape), self.rng.normal(size=shape) * (self.recipe.seed % 4 == 2), lowest)
        if _SAMPLE_RATE.search(port.name) and port.dtype.itemsize > 1:
            return np.full(shape, 8000 if self.recipe.seed % 4 == 2 else 16000)
        if port.dtype.kind == "b":
            if "cache" in port.name and not self.past:
                return np.full(shape, False)
            return np.full(shape, self.is_on) if np.prod(shape) == 1 else self.rng.random(shape) < 0.5
        if kind == Kind.POSITION and shape:
            return self._positions(port, shape)
        if kind == Kind.LENGTH and self.extent:
            return self._lengths(shape)
        return self._with_compared(port, (self._integers if port.dtype.kind in "iu" else self._floats)(port, shape))

    def _mask(self, shape: tuple[int, ...]) -> Array:
        """Of several rows, the first is whole, and the others are padded by different amounts."""
        length, padding = shape[-1], self.recipe.padding
        rows = np.ones((int(np.prod(shape[:-1])), length), bool)
        for index in range(len(rows) > 1, len(rows) if padding != Padding.NONE else 0):
            kept = length - min(length - 1, 1 + (length // 4 + index) % max(1, length // 2))
            rows[index] = np.arange(length)[:: -1 if padding == Padding.LEFT else 1] < kept
        if padding == Padding.WHOLE_ROW:
            rows[-1:] = False
        return rows.reshape(shape)

    def _lengths(self, shape: tuple[int, ...]) -> Array:
        """Those of the rows of a mask. The longest comes first, as packed sequences demand."""
        lengths = self._mask((int(np.prod(shape)), self.extent)).sum(axis=1)
        return np.sort(lengths)[::-1].reshape(shape)

    def _positions(self, port: Port, shape: tuple[int, ...]) -> Array:
        positions = np.broadcast_to(self.past + np.arange(shape[-1]), shape)
        if self.recipe.padding != Padding.NONE:
            skips = np.cumsum(self.rng.random(shape) < 0.3, axis=-1)
            positions = positions + skips + self.rng.integers(1, _MOST_POSITION_OFFSET, (*shape[:-1], 1))
        return positions % (self.roles.rows.get(port.name) or np.iinfo(port.dtype).max)

    def _with_compared(self, port: Port, values: Any) -> Any:
        """Some elements become the constants that they are compared with, such as the id of padding."""
        rows = self.roles.rows.get(port.name)
        numbers = [each for each in self.roles.compared.get(port.name, ()) if rows is None or 0 <= each < rows]
        if not numbers or np.size(values) < 2 or self.recipe.padding == Padding.NONE:
            return values
        count = min(values.size // 2, max(len(numbers), values.size // 8))
        values.flat[self.rng.choice(values.size, count, replace=False)] = np.resize(
            self.rng.permutation(numbers), count
        )
        return values

    def _integers(self, port: Port, shape: tuple[int, ...]) -> Any:
        limits, rows, style = np.iinfo(port.dtype), self.roles.rows.get(port.name), self.recipe.style
        if rows:
            return self.rng.integers(0, min(rows, limits.max + 1), shape)
        if style == Style.BINARY:
            return self.rng.integers(0, 2, shape) if np.prod(shape) > 1 else np.full(shape, int(self.is_on))
        if port.dtype.itemsize == 1 or port.quantization:
            return self.rng.integers(max(limits.min, -(2**15)), min(limits.max, 2**15) + 1, shape)
        if np.prod(shape) == 1:  # Often a count.
            return self.rng.integers(2, 6, shape)
        signed = style == Style.SIGNED and limits.min < 0 and not re.search(r"ids?\b|token|ind", port.name)
        return self.rng.integers(-9 if signed else 1, 10, shape)

    def _floats(self, port: Port, shape: tuple[int, ...]) -> Any:
        if rows := self.roles.rows.get(port.name):
            return self.rng.integers(0, rows, shape)
        if _FACTOR.search(port.name) and np.prod(shape) <= 4:
            return self.rng.uniform(0.8, 1.2, shape)
        if self.recipe.is_lenient and _SCORE_THRESHOLD.search(port.name):
            return self.rng.uniform(1e-4, 1e-3, shape)
        if _PIXELS.search(port.name) and np.prod(shape) == 1:
            return self.rng.uniform(20, 40, shape)
        if _FRACTION.search(port.name) and np.prod(shape) <= 4:
            return self.rng.uniform(0.1, 0.8, shape)
        if _KEPT_SHARE.search(port.name):
            return np.ones(shape)
        if port.dtype.kind == "c":
            return self.rng.normal(size=shape) + 1j * self.rng.normal(size=shape)
        is_signed = self.recipe.style == Style.SIGNED
        return self.recipe.scale * (self.rng.normal(size=shape) if is_signed else self.rng.uniform(0.01, 1, shape))
