"""Which sets of inputs a model is compared on, where the user gives none."""

import itertools
import math
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any

from .inputs import InputMaker, Padding, Recipe, Style, is_single, is_switch
from .roles import Kind
from .runner import Case, RefusedError, UnverifiedError, some
from .sizes import Axis, Plan, Symbol

GIVE_DATA = "give real inputs with --data inputs.npz, written by numpy.savez(path, **{input name: array})"
_LONG = 128
_QUIET = 0.05  # Numbers of size 1 are very loud audio, and saturate its gates.
_MOST_ELEMENTS = 1 << 25
_MOST_LONG_ELEMENTS = 1 << 22
_MOST_SETTINGS = 32
_MOST_VARIED = 6


class Cases:
    """Offers inputs to `attempt`, which compares on them, or raises `RefusedError`."""

    def __init__(self, maker: InputMaker, runs_in_a_row: int, attempt: Callable[[Case], None]) -> None:
        self._maker, self._dimensions, self._runs_in_a_row, self._attempt = (
            maker,
            maker.dimensions,
            runs_in_a_row,
            attempt,
        )
        self._has_sequences = bool(maker.roles.compared) or any(
            kind != Kind.DATA for kind in maker.roles.kinds.values()
        )
        self._refusal = RefusedError("", False)
        self._taken: list[dict[Symbol, int]] = []
        self._switches: dict[str, set[bool]] = {port.name: set() for port in maker.ports if is_switch(port)}
        self.remarks: list[str] = []
        self.first = self._find_first()

    def case(self, recipe: Recipe) -> Case:
        return [self._maker.make(replace(recipe, seed=recipe.seed + 100 * run)) for run in range(self._runs_in_a_row)]

    def _is_taken(self, recipe: Recipe) -> bool:
        try:
            self._attempt(case := self.case(recipe))
        except RefusedError as refusal:
            self._refusal = refusal
            return False
        self._taken.append(self._dimensions.sizes(recipe.plan))
        for port in (port for port in self._maker.ports if port.name in self._switches):
            value = case[0][port.name]
            self._switches[port.name].add(value is not None and (bool(port.containers) or bool(value.all())))
        return True

    def _elements(self, plan: Plan) -> int:
        return sum(map(math.prod, self._dimensions.shapes(plan).values()))

    def _guesses(self) -> Iterator[Plan]:
        """The usual sizes, then those that the runtime's complaints mentioned."""
        mentioned: dict[int, None] = {}
        for plan in self._dimensions.first_guesses():
            yield plan
            for number in re.findall(r"(?<![\w./])\d{1,5}(?![\w./])", self._refusal.args[0]):
                mentioned.update(dict.fromkeys((int(number), 2 * int(number))))
        for extent in itertools.islice((each for each in mentioned if 0 < each <= self._dimensions.most_extent), 16):
            yield from self._dimensions.around(extent)

    def _find_first(self) -> Recipe:
        tried: list[dict[str, tuple[int, ...]]] = []
        first_refusal = ""
        ways = [(Style.SIGNED, Padding.RIGHT)] * self._has_sequences + [(style, Padding.NONE) for style in Style]
        for plan in self._guesses():
            shapes = self._dimensions.shapes(plan)
            if shapes in tried or (tried and self._elements(plan) > _MOST_ELEMENTS):
                continue
            tried.append(shapes)
            for way in ways:
                if self._is_taken(recipe := Recipe(plan, *way)):
                    return recipe
                first_refusal = first_refusal or self._refusal.args[0]
                if self._refusal.args[1] and all(port.shape is not None for port in self._maker.ports):
                    raise UnverifiedError("the original's runtime does not load it", self._refusal.args[0])
        raise UnverifiedError("the original runs on none of the inputs that were made for it", first_refusal, GIVE_DATA)

    def _try(self, plans: Iterable[Plan], seeds: Iterable[int], **changes: Any) -> bool:
        """Goes on until the original takes one."""
        recipes = (
            replace(self.first, plan=plan, seed=seed, **changes) for plan, seed in itertools.product(plans, seeds)
        )
        return any(map(self._is_taken, recipes))

    def _padded(self, padding: Padding) -> Padding:
        return Padding.NONE if self.first.padding == Padding.NONE else padding

    def try_sizes(self) -> None:
        plan, dimensions = self.first.plan, self._dimensions
        other = Style.POSITIVE if self.first.style == Style.SIGNED else self.first.style
        self._try(dimensions.smallest(plan), (1, 3, 4), style=other, padding=Padding.NONE)
        self._try(dimensions.larger(plan), (2, 4), padding=self._padded(Padding.LEFT))

    def try_long_sizes(self, longest_window: int) -> None:
        plan, dimensions, windows = self.first.plan, self._dimensions, self._maker.roles.windows
        for length in dict.fromkeys((max([_LONG, *(each for each in windows if each <= longest_window)]), _LONG)):
            plans = (each for each in dimensions.past(plan, length) if self._elements(each) <= _MOST_LONG_ELEMENTS)
            if length < plan.extent or self._try(plans, (4,)):
                break
        if beyond := [str(each) for each in windows if each > longest_window and dimensions.free]:
            self.remarks.append(f"no input was longer than these lengths, which the graph names: {some(beyond)}")

    def try_remaining_sizes(self) -> None:
        """Another one for each dimension that has had only one, and an empty cache."""
        plan, dimensions = self.first.plan, self._dimensions
        for symbol in self._fixed_symbols()[:_MOST_VARIED]:
            self._try(
                (each for each in dimensions.varied(plan, symbol) if self._elements(each) <= _MOST_ELEMENTS), (4,)
            )
        self._try(dimensions.empty(plan, Axis.PAST), (10,))

    def try_values(self) -> None:
        plan = self.first.plan
        if any(map(self._maker.roles.is_mask, self._maker.roles.kinds)):
            alone = replace(plan, batch=1)
            for each in [plan, alone] if self._dimensions.shapes(plan) != self._dimensions.shapes(alone) else [plan]:
                self._try([each], (12,), padding=Padding.WHOLE_ROW)
        if any(port.dtype.kind == "f" and not is_single(port) for port in self._maker.ports):
            self._try([plan], (16,), scale=_QUIET)
        floats = (port.name for port in self._maker.ports if port.dtype.kind == "f")
        if Kind.MASK in map(self._maker.roles.kinds.get, floats):
            self._try([plan], (18,), are_masks_data=True)
        ways = list(self._settings())
        for settings in ways[:_MOST_SETTINGS]:
            self._try([plan], (14,), settings=settings)
        if len(ways) > _MOST_SETTINGS:
            self.remarks.append(f"only {_MOST_SETTINGS} of {len(ways)} settings of switches and numbers were tried")

    def try_positive_values(self) -> None:
        self._try([self.first.plan], (6,), style=Style.POSITIVE)

    def try_low_thresholds(self) -> None:
        self._try([self.first.plan], (8,), is_lenient=True)

    def try_empty(self, role: Axis) -> None:
        self._try(self._dimensions.empty(self.first.plan, role), (10,))

    def has_cache(self, case: Case) -> bool:
        """Whether it holds a key-value cache that is not empty, and so is noise."""
        return any(case[0][name].size for name in self._dimensions.caches())

    def _settings(self) -> Iterator[dict[str, Any]]:
        """Each switch by itself, on and off, and each single number at the constants that it is compared with."""
        names = list(self._switches)
        ways = [(False,) * len(names)] if names else []
        ways += [tuple((each == name) == state for each in names) for state in (True, False) for name in names]
        yield from (dict(zip(names, way, strict=True)) for way in dict.fromkeys(ways) if not all(way))
        for port in filter(is_single, self._maker.ports):
            yield from ({port.name: number} for number in self._maker.roles.compared.get(port.name, ()))

    def _fixed_symbols(self) -> list[Symbol]:
        return [
            symbol
            for symbol in self._dimensions.axes
            if len({each[symbol] for each in self._taken} - {0}) == 1 and symbol in self._dimensions.free
        ]

    def fixed_dimensions(self) -> dict[str, int]:
        """The dynamic dimensions of which the original took one size only, with that size."""
        return {
            symbol if isinstance(symbol, str) else f"axis {symbol[1]} of {symbol[0]}": self._taken[0][symbol]
            for symbol in self._fixed_symbols()
        }

    def one_way_switches(self) -> list[str]:
        return [name for name, ways in self._switches.items() if len(ways) == 1]
