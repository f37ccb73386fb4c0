"""Choosing sizes for dynamic dimensions. These are guesses: the original's runtime says which of them it takes."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import TypeAlias

from .roles import Roles
from .runner import Port

Symbol: TypeAlias = str | tuple[str, int]
"""A dimension's name, or its input and axis where it has none."""

_IMAGE_EXTENTS = (64, 224, 256, 384, 512, 32, 640, 7)
_SEQUENCE_EXTENTS = (7, 32, 64, 128, 224, 256, 512, 1024, 3000, 16000)
_MOST_TOKENS, _MOST_EXTENT = 1024, 200_000
_MOST_IN_A_FRAME = 1024
_RANKS = (2, 1, 4, 3, 0)
_CACHE = re.compile(r"past|cache", re.I)
_STATE = re.compile(r"state|hidden$|cell|^[hc]_?(0|in)?$", re.I)


class Axis(Enum):
    BATCH = auto()
    EXTENT = auto()
    """A length, a height or a width."""
    PAST = auto()
    """The length of a key-value cache."""
    TOTAL = auto()
    """The length of the cache and of the new tokens together."""


@dataclass(frozen=True)
class Plan:
    """Sizes by role."""

    batch: int = 2
    extent: int = 7
    past: int = 3
    apart: bool = True
    """Whether dimensions of one role differ, which shows a rewrite that took them as equal."""
    rank: int = 2
    """Of inputs whose rank is unknown."""
    fixed: dict[Symbol, int] = field(default_factory=dict)


def _is_one_picture(port: Port) -> bool:
    """Height, width and colours, with no batch."""
    return (
        len(shape := port.shape or ()) == 3 and shape[2] == 3 and not any(isinstance(each, int) for each in shape[:2])
    )


class Dimensions:
    """The dynamic dimensions of a model's inputs."""

    def __init__(self, ports: Sequence[Port], roles: Roles) -> None:
        self.ports, self._roles = ports, roles
        self.demanded: dict[Symbol, int] = {}
        self.axes: dict[Symbol, Axis] = {}
        named = (port for port in ports if _CACHE.search(port.name) and len(port.shape or ()) > 2)
        self._has_cache = bool(roles.caches) or any(named)
        for port in sorted(ports, key=lambda port: roles.is_mask(port.name)):
            rank = len(port.shape or ())
            for axis, symbol in self._symbols(port):
                if size := roles.sizes.get((port.name, axis)) or roles.sizes.get((port.name, axis - rank)):
                    self.demanded[symbol] = size
                self.axes.setdefault(symbol, self._axis(port, axis, symbol))
        self.free = [symbol for symbol in self.axes if symbol not in self.demanded]
        # Attention takes memory by the square of the number of tokens.
        has_tokens = any(port.name in roles.rows and len(port.shape or ()) > 1 for port in ports)
        self.most_extent = _MOST_TOKENS if has_tokens else _MOST_EXTENT
        # The one dynamic axis of `audio[n]` or `frames[T, 80]` comes first, as a batch does.
        is_first_only = all(self.axes[each] == Axis.BATCH and "batch" not in str(each).lower() for each in self.free)
        rows = (math.prod(each for each in port.shape or () if isinstance(each, int)) for port in ports)
        self._batch_may_be_length = is_first_only and not has_tokens and max(rows, default=0) <= _MOST_IN_A_FRAME

    @staticmethod
    def _symbols(port: Port) -> Iterator[tuple[int, Symbol]]:
        for axis, size in enumerate(port.shape or ()):
            if not isinstance(size, int):
                yield axis, size or (port.name, axis)

    def _axis(self, port: Port, axis: int, symbol: Symbol) -> Axis:
        label, rank = symbol.lower() if isinstance(symbol, str) else "", len(port.shape or ())
        if self._roles.caches.get(port.name) == axis and axis > 0:
            return Axis.PAST
        if "batch" in label:
            return Axis.BATCH
        if self._has_cache and "encoder" not in f"{port.name} {label}" and axis > 0:
            if self._roles.is_mask(port.name) and axis == rank - 1:
                return Axis.TOTAL
            if _CACHE.search(port.name) and port.name not in self._roles.caches:
                return Axis.PAST
        if re.search(r"seq|len|time|sample|height|width", label) or _is_one_picture(port):
            return Axis.EXTENT
        return Axis.BATCH if axis == 0 or _STATE.search(port.name) else Axis.EXTENT

    def caches(self) -> list[str]:
        """The inputs that have the length of a key-value cache."""
        pasts = {symbol for symbol in self.free if self.axes[symbol] == Axis.PAST}
        tensors = (port for port in self.ports if not port.containers)
        return [port.name for port in tensors if any(each in pasts for _, each in self._symbols(port))]

    def sizes(self, plan: Plan) -> dict[Symbol, int]:
        sizes, seen = dict(self.demanded), dict.fromkeys(Axis, 0)
        for symbol in self.free:
            role = self.axes[symbol]
            size = {Axis.BATCH: plan.batch, Axis.PAST: plan.past}.get(role, plan.extent)
            if plan.apart and size > 1 and role != Axis.PAST:
                size += seen[role] % 4 * (32 if size % 32 == 0 else 2)  # Strided layers want multiples.
                seen[role] += 1
            sizes[symbol] = plan.fixed.get(symbol, size)
        for symbol in self.free:
            if self.axes[symbol] == Axis.TOTAL:
                sizes[symbol] = self.size_of(Axis.PAST, sizes, 0) + self._token_count(sizes)
        return sizes

    def size_of(self, role: Axis, sizes: dict[Symbol, int], default: int) -> int:
        """That of the first dimension with this role."""
        return next((sizes[symbol] for symbol in self.free if self.axes[symbol] == role), default)

    def _token_count(self, sizes: dict[Symbol, int]) -> int:
        for port in self.ports:
            if re.search(r"input_ids|inputs_embeds|tokens", port.name) and port.shape and len(port.shape) > 1:
                size = port.shape[1]
                return size if isinstance(size, int) else sizes[size or (port.name, 1)]
        return self.size_of(Axis.EXTENT, sizes, 1)

    def shapes(self, plan: Plan) -> dict[str, tuple[int, ...]]:
        sizes, shapes = self.sizes(plan), {}
        for port in self.ports:
            shape = (plan.batch, *[plan.extent] * plan.rank)[: plan.rank] if port.shape is None else port.shape
            shapes[port.name] = tuple(
                size if isinstance(size, int) else sizes[size or (port.name, axis)] for axis, size in enumerate(shape)
            )
        return shapes

    def first_guesses(self) -> Iterator[Plan]:
        """The likeliest first."""
        is_image = any(map(_is_one_picture, self.ports)) or any(
            len(port.shape or ()) > 3 and sum(self.axes[symbol] == Axis.EXTENT for _, symbol in self._symbols(port)) > 1
            for port in self.ports
            if not _CACHE.search(port.name)
        )
        ranks = _RANKS if any(port.shape is None for port in self.ports) else _RANKS[:1]
        extents = _IMAGE_EXTENTS if is_image else _SEQUENCE_EXTENTS
        for extent in (each for each in extents if each <= self.most_extent):
            for rank in ranks:
                yield from self.around(extent, rank)
        for shape in (port.shape for port in self.ports if port.shape and len(port.shape) > 1):
            if isinstance(shape[0], int) and isinstance(shape[1], int):  # The other inputs may have to match it.
                yield Plan(shape[0], shape[1], apart=False)
        for size in (2, 1, 3, 4):
            yield Plan(size, size, size, apart=False)

    def around(self, extent: int, rank: int = _RANKS[0]) -> Iterator[Plan]:
        yield Plan(extent=extent, rank=rank)
        yield Plan(extent=extent, rank=rank, apart=False)
        yield Plan(batch=1, extent=extent, rank=rank, apart=False)
        if self._batch_may_be_length:
            yield Plan(batch=extent, rank=rank, apart=False)

    def smallest(self, plan: Plan) -> Iterator[Plan]:
        """Plans with as many dimensions as may be at 1, for a model that takes `plan`."""
        yield replace(plan, batch=1, extent=1, past=1)
        yield replace(plan, batch=1, past=1)
        yield from (replace(plan, fixed={symbol: 1}) for symbol in self.free[:4])
        yield plan

    @staticmethod
    def larger(plan: Plan) -> Iterator[Plan]:
        """With an even extent, where the first was odd."""
        for extent in (plan.extent + (32 if plan.extent % 32 == 0 else 4 + plan.extent % 2), plan.extent):
            yield replace(plan, batch=plan.batch + 1, extent=extent, past=plan.past + 3)
            yield replace(plan, extent=extent)

    def past(self, plan: Plan, length: int) -> Iterator[Plan]:
        """One sample that is longer than `length`: odd, or else a multiple that strided layers take."""
        if Axis.EXTENT in (self.axes[symbol] for symbol in self.free):
            for extent in (length + 2) | 1, (length // 32 + 1) * 32:
                yield replace(plan, batch=1, extent=extent)
                yield replace(plan, batch=1, extent=extent, apart=False)
        elif self._batch_may_be_length and plan.batch <= length:
            yield replace(plan, batch=(length + 2) | 1)

    def varied(self, plan: Plan, symbol: Symbol) -> Iterator[Plan]:
        """Another size for one dimension."""
        size = self.sizes(plan)[symbol]
        for other in dict.fromkeys((size + 1, 2 * size, size + 32)):
            yield replace(plan, fixed={**plan.fixed, symbol: other})

    def empty(self, plan: Plan, role: Axis) -> Iterator[Plan]:
        """With the dimensions of one role at 0, if there are any."""
        if zeros := {symbol: 0 for symbol in self.free if self.axes[symbol] == role}:
            yield replace(plan, fixed=dict(zeros))
