"""Choosing sizes for dynamic dimensions. These are guesses: the original's runtime says which of them it takes."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import TypeAlias

from .hints import Hints
from .runner import Port

Symbol: TypeAlias = str | tuple[str, int]
"""A dimension's name, or its input and axis where it has none."""

_IMAGE_EXTENTS = (64, 224, 256, 384, 512, 32, 640, 7)
_SEQUENCE_EXTENTS = (7, 32, 64, 128, 224, 256, 512, 1024, 3000, 16000)
_RANKS = (2, 1, 4, 3, 0)
_CACHE = re.compile(r"past|cache", re.I)
_STATE = re.compile(r"state|hidden$|cell|^[hc]_?(0|in)?$", re.I)


class Role(Enum):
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


class Dimensions:
    """The dynamic dimensions of a model's inputs."""

    def __init__(self, ports: Sequence[Port], hints: Hints) -> None:
        self.ports = ports
        self.demanded: dict[Symbol, int] = {}
        self.roles: dict[Symbol, Role] = {}
        self._has_cache = any(_CACHE.search(port.name) and len(port.shape or ()) > 2 for port in ports)
        for port in sorted(ports, key=lambda port: "mask" in port.name.lower()):
            rank = len(port.shape or ())
            for axis, symbol in self._symbols(port):
                if size := hints.sizes.get((port.name, axis)) or hints.sizes.get((port.name, axis - rank)):
                    self.demanded[symbol] = size
                self.roles.setdefault(symbol, self._role(port, axis, symbol))
        self.free = [symbol for symbol in self.roles if symbol not in self.demanded]

    @staticmethod
    def _symbols(port: Port) -> Iterator[tuple[int, Symbol]]:
        for axis, size in enumerate(port.shape or ()):
            if not isinstance(size, int):
                yield axis, size or (port.name, axis)

    def _role(self, port: Port, axis: int, symbol: Symbol) -> Role:
        label, rank = symbol.lower() if isinstance(symbol, str) else "", len(port.shape or ())
        if "batch" in label:
            return Role.BATCH
        if self._has_cache and "encoder" not in f"{port.name} {label}" and axis > 0:
            if "mask" in port.name.lower() and axis == rank - 1:
                return Role.TOTAL
            if _CACHE.search(port.name):
                return Role.PAST
        if re.search(r"seq|len|time|sample|height|width", label):
            return Role.EXTENT
        return Role.BATCH if axis == 0 or _STATE.search(port.name) else Role.EXTENT

    def sizes(self, plan: Plan) -> dict[Symbol, int]:
        sizes, seen = dict(self.demanded), dict.fromkeys(Role, 0)
        for symbol in self.free:
            role = self.roles[symbol]
            size = {Role.BATCH: plan.batch, Role.PAST: plan.past}.get(role, plan.extent)
            if plan.apart and size > 1 and role != Role.PAST:
                size += seen[role] % 4 * (32 if size % 32 == 0 else 2)  # Strided layers want multiples.
                seen[role] += 1
            sizes[symbol] = plan.fixed.get(symbol, size)
        for symbol in self.free:
            if self.roles[symbol] == Role.TOTAL:
                sizes[symbol] = self.size_of(Role.PAST, sizes, 0) + self._token_count(sizes)
        return sizes

    def size_of(self, role: Role, sizes: dict[Symbol, int], default: int) -> int:
        """That of the first dimension with this role."""
        return next((sizes[symbol] for symbol in self.free if self.roles[symbol] == role), default)

    def _token_count(self, sizes: dict[Symbol, int]) -> int:
        for port in self.ports:
            if re.search(r"input_ids|inputs_embeds|tokens", port.name) and port.shape and len(port.shape) > 1:
                size = port.shape[1]
                return size if isinstance(size, int) else sizes[size or (port.name, 1)]
        return self.size_of(Role.EXTENT, sizes, 1)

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
        is_image = any(
            len(port.shape or ()) > 3
            and sum(self.roles[symbol] == Role.EXTENT for _, symbol in self._symbols(port)) > 1
            for port in self.ports
            if not _CACHE.search(port.name)
        )
        ranks = _RANKS if any(port.shape is None for port in self.ports) else _RANKS[:1]
        for extent in _IMAGE_EXTENTS if is_image else _SEQUENCE_EXTENTS:
            for rank in ranks:
                yield from self.around(extent, rank)
        for size in (2, 1, 3, 4):
            yield Plan(size, size, size, apart=False)

    @staticmethod
    def around(extent: int, rank: int = _RANKS[0]) -> Iterator[Plan]:
        yield Plan(extent=extent, rank=rank)
        yield Plan(extent=extent, rank=rank, apart=False)
        yield Plan(batch=1, extent=extent, rank=rank, apart=False)

    def smallest(self, plan: Plan) -> Iterator[Plan]:
        """Plans with as many dimensions as may be at 1, for a model that takes `plan`."""
        yield replace(plan, batch=1, extent=1, past=1)
        yield replace(plan, batch=1, past=1)
        yield from (replace(plan, fixed={symbol: 1}) for symbol in self.free[:4])
        yield plan

    @staticmethod
    def larger(plan: Plan) -> Iterator[Plan]:
        for extent in (plan.extent + (32 if plan.extent % 32 == 0 else 12), plan.extent):
            yield replace(plan, batch=plan.batch + 1, extent=extent, past=plan.past + 2)
            yield replace(plan, extent=extent)

    def empty(self, plan: Plan) -> Iterator[Plan]:
        """One plan for each role, with its dimensions at 0."""
        for role in (Role.PAST, Role.BATCH, Role.EXTENT):
            if zeros := {symbol: 0 for symbol in self.free if self.roles[symbol] == role}:
                yield replace(plan, fixed=dict(zeros))
