"""One verification, from the request to the reply."""

import contextlib
import importlib
import itertools
import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from . import onnx_graph
from .adapter import Adapter, Changes
from .data import DataError, read_data
from .hints import find_hints
from .inner_values import OverflowWatch, first_difference
from .inputs import InputMaker, Style
from .onnx_runner import OnnxRunner
from .rounding import Excuse, Rounding, Trial
from .runner import Case, Runner, Selection, UnverifiedError, Values
from .sizes import Plan
from .tolerance import RELATIVE, Tolerance, compare, describe, is_inexact, leaves

Say: TypeAlias = Callable[[str, Any], None]

_RUNS_WITH_STATE = 5
_MOST_ELEMENTS = 1 << 25
_GIVE_DATA = "give real inputs with --data inputs.npz, written by numpy.savez(path, **{input name: array})"


class MismatchError(Exception):
    """The result is not its original. The arguments are the cause, then notes."""


def _brief(error: Exception) -> str:
    text = " ".join(str(error).split())
    text = re.sub(r"^\[ONNXRuntimeError\] : \d+ : \w+ : |/\S+\.(cc|h):\d+ ", "", text)
    return text if len(text) < 500 else f"{text[:200]} ... {text[-280:]}"


def _some(items: Iterable[str]) -> str:
    shown = list(itertools.islice(items, 7))
    return ", ".join(shown[:6]) + (", ..." if len(shown) > 6 else "")


def _listed(feed: Values) -> str:
    return (
        _some(f"{label} {describe(array)}" for name, value in feed.items() for label, array in leaves(name, value))
        or "no inputs"
    )


def _has_numbers(value: Any) -> bool:
    arrays = (array for _, array in leaves("", value))
    return any(array.size and not (is_inexact(array.dtype) and np.isnan(array).all()) for array in arrays)


def _open_original(request: dict[str, Any], result: OnnxRunner) -> Runner:
    if request["format"] == "onnx":
        original = OnnxRunner(request["original"])
        if original.is_random:
            onnx_graph.seed_alike(original.model, result.model)
            original.edited = result.edited = True
        original.start()
        return original
    selection = Selection(
        **request["load"],
        result_path=result.path,
        result_inputs=result.inputs,
        result_outputs=result.outputs,
        result_metadata={entry.key: entry.value for entry in result.model.metadata_props},
    )
    module = importlib.import_module(f".{request['format']}_runner", __package__)
    runner: Runner = module.open_runner(request["original"], selection)
    return runner


class Comparison:
    def __init__(self, request: dict[str, Any], say: Say) -> None:
        self.request, self.say = request, say
        result = OnnxRunner(request["result"])
        try:
            self.original = _open_original(request, result)
        except (UnverifiedError, ImportError):
            raise
        except Exception as error:
            raise UnverifiedError("the original's runtime does not load it", _brief(error)) from None
        token = {name: np.array(value, np.uint8) for name, value in request["fixed_feed"].items()}
        self.result = Adapter(
            result, self.original, Changes(request["inputs_as_nchw"], request["outputs_as_nchw"], token)
        )
        self.remarks: dict[str, None] = {}
        before, after = self._narrowest_floats()
        # The type that only the result rounds to, as after `--dtype fp16`.
        new_type = after if after.itemsize < min(before.itemsize, 4) else None
        if new_type is not None:
            self.remarks[f"the result computes in {after.name}, so it was held to that type's tolerance"] = None
        self.watch = OverflowWatch(self.result) if new_type == np.float16 else None
        self.tolerance = Tolerance(
            request["rtol"], request["atol"], RELATIVE[(before if new_type is None else after).name]
        )
        self.runs = 0
        self.largest_error = 0.0
        self.refusal = ""
        self.with_numbers: set[str] = set()
        self.with_nan: set[str] = set()
        self.unstable: set[str] = set()
        self.switches: dict[str, set[bool]] = defaultdict(set)
        self.rounding = Rounding(self.original, self.result, new_type)

    def _narrowest_floats(self) -> tuple[np.dtype[Any], np.dtype[Any]]:
        """The coarsest type that each model computes in. Of another format's, only its outputs tell."""
        after = onnx_graph.narrowest_float(self.result.result.model)
        if isinstance(self.original, OnnxRunner):
            return onnx_graph.narrowest_float(self.original.model), after
        return np.dtype(float), after

    def run(self) -> None:
        if faults := self.result.interface_faults():
            raise MismatchError("the result's inputs or outputs are not the original's", *faults)
        self._load_result()
        if self.request["data"]:
            self._compare_on_data()
            self._conclude()
        else:
            self._compare_on_guesses()

    def _load_result(self) -> None:
        self.say("running", "result")
        try:
            self.result.result.start()
        except Exception as error:
            raise MismatchError("ONNX Runtime does not load the result", _brief(error)) from None

    def _load_optimised(self) -> None:
        """Users run with optimisations on, where a pattern can trip a fusion."""
        self.say("running", "result")
        try:
            self.result.result.load(optimise=True)
        except Exception as error:
            fault = MismatchError("with its optimisations on, ONNX Runtime does not load the result", _brief(error))
            if not isinstance(self.original, OnnxRunner):
                raise fault from None
            try:
                self.original.load(optimise=True)
            except Exception:
                self.remarks["with its optimisations on, ONNX Runtime loads neither model"] = None
            else:
                raise fault from None

    def _overridable(self) -> set[str]:
        return (
            self.original.overridable & self.result.result.overridable
            if isinstance(self.original, OnnxRunner)
            else set()
        )

    def _compare_on_data(self) -> None:
        feeds = read_data(self.request["data"], self.original.inputs, self._overridable())
        for case in [feeds] if self.original.states else [[feed] for feed in feeds]:
            if not self._attempt(case):
                raise UnverifiedError("the original does not run on the data", self.refusal)

    def _compare_on_guesses(self) -> None:
        ports = self.result.common_inputs()
        for old, new in zip(self.original.inputs, ports, strict=True):
            if old.shape is not None and old.shape != new.shape:
                self.remarks[f'the result fixes sizes of "{new.name}", so no others were tried'] = None
        source = self.original if isinstance(self.original, OnnxRunner) else self.result.result
        hints = find_hints(source.model)
        if self.request["inputs_as_nchw"]:
            hints.sizes.clear()
        self.maker = InputMaker(ports, hints)
        dimensions = self.maker.dimensions

        plan, style = self._first_case()
        other = Style.POSITIVE if style == Style.SIGNED else style
        taken = [plan, self._first_taken(dimensions.smallest(plan), other, (1, 3, 4))]
        taken.append(self._first_taken(dimensions.larger(plan), style, (2, 4)))
        if any(port.dtype.kind == "b" or "optional" in port.containers for port in ports):
            self._first_taken([plan], style, (5,))
        if self.with_nan - self.with_numbers or self.runs < 2:
            self._first_taken([plan], Style.POSITIVE, (6,))
        self._override_defaults(self._case(plan, style, 8))
        sizes = [dimensions.sizes(each) for each in taken if each]
        if stuck := [symbol for symbol in dimensions.free if len({each[symbol] for each in sizes}) == 1]:
            names = (symbol if isinstance(symbol, str) else f"axis {symbol[1]} of {symbol[0]}" for symbol in stuck)
            self.remarks[f"the original took only one size of: {_some(names)}"] = None
        # Runtimes crash on empty tensors now and then, so there is a reply before they are tried.
        self._conclude()
        for empty in dimensions.empty(plan):
            self._attempt(self._case(empty, style, 10))
            self._reply()

    def _case(self, plan: Plan, style: Style, seed: int) -> Case:
        steps = _RUNS_WITH_STATE if self.original.states else 1
        return [self.maker.make(plan, style, seed + 100 * step) for step in range(steps)]

    def _guesses(self) -> Iterator[Plan]:
        """The usual sizes, then those that the runtime's complaints mentioned."""
        mentioned: dict[int, None] = {}
        for plan in self.maker.dimensions.first_guesses():
            yield plan
            for number in re.findall(r"(?<![\w./])\d{1,5}(?![\w./])", self.refusal):
                mentioned.update(dict.fromkeys((int(number), 2 * int(number))))
        for extent in itertools.islice(filter(None, mentioned), 16):
            yield from self.maker.dimensions.around(extent)

    def _first_case(self) -> tuple[Plan, Style]:
        tried: list[dict[str, tuple[int, ...]]] = []
        first_refusal = ""
        for plan in self._guesses():
            shapes = self.maker.dimensions.shapes(plan)
            if shapes in tried or (tried and sum(map(math.prod, shapes.values())) > _MOST_ELEMENTS):
                continue
            tried.append(shapes)
            for style in Style:
                if self._attempt(self._case(plan, style, 0)):
                    return plan, style
                first_refusal = first_refusal or self.refusal
        raise UnverifiedError(
            "the original runs on none of the inputs that were made for it", first_refusal, _GIVE_DATA
        )

    def _first_taken(self, plans: Iterable[Plan], style: Style, seeds: Iterable[int]) -> Plan | None:
        for plan, seed in itertools.product(plans, seeds):
            if self._attempt(self._case(plan, style, seed)):
                return plan
        return None

    def _override_defaults(self, case: Case) -> None:
        if not isinstance(self.original, OnnxRunner):
            return
        if frozen := self.original.overridable - self.result.result.overridable:
            self.remarks[f"{len(frozen)} of the original's inputs with a default cannot be fed to the result"] = None
        defaults = {name: self.original.default(name) for name in self._overridable()}
        floats = {name: value for name, value in defaults.items() if value is not None and value.dtype.kind == "f"}
        if floats:
            self._attempt(
                [case[0] | {name: np.asarray(0.9 * value + 0.01, value.dtype) for name, value in floats.items()}]
            )

    def _attempt(self, case: Case) -> bool:
        """Compares on one case. Returns whether the original takes it."""
        self.say("running", "original")
        try:
            self.original.reset()
            steps = [(self.original.run(feed), self.original.spread()) for feed in case]
        except UnverifiedError:
            raise
        except Exception as error:
            self.refusal = f"on {_listed(case[0])}: {_brief(error)}"
            return False
        self.say("running", "result")
        try:
            actual = self.result.play(case)
            overflows = self.watch.overflows(case) if self.watch else []
        except Exception as error:
            notes = f"on {_listed(case[0])}", _brief(error)
            raise MismatchError("the result fails on inputs that the original takes", *notes) from None
        if overflows:
            self.say("overflows", overflows)
            notes = f"on {_listed(case[0])}", "`ship --dtype fp16` keeps such values in float32"
            raise MismatchError(f'the value "{overflows[0]}" overflows float16', *notes)
        self.say("running", "original")
        trial = Trial(case, [expected for expected, _ in steps], actual)
        for step, (_, spread) in enumerate(steps):
            for port in self.original.outputs:
                tolerance = replace(self.tolerance, slack=2 * max(port.step, spread.get(port.name, 0)) * (1 + 1e-4))
                self._judge(port.name, trial, step, tolerance)
        self.runs += len(case)
        for name, value in case[0].items():
            if isinstance(value, np.ndarray) and value.dtype == bool and value.size == 1:
                self.switches[name].add(value.item())
        return True

    def _judge(self, name: str, trial: Trial, step: int, tolerance: Tolerance) -> None:
        expected = trial.expected[step][name]
        finding = compare(name, expected, trial.actual[step][name], tolerance)
        if not finding.faults:
            self.largest_error = max(self.largest_error, finding.error)
        elif (excuse := self.rounding.excuse(name, trial, step, tolerance)) == Excuse.NONE:
            feed = trial.case[step]
            notes = [*finding.faults, f"on {_listed(feed)}", *self._locate(name, feed, tolerance)]
            raise MismatchError(f'the output "{name}" differs from the original\'s', *notes)
        elif excuse == Excuse.SWAMPED:
            self.unstable.add(name)
            return
        else:
            self.remarks[f'"{name}" magnifies rounding errors, so {excuse.value}'] = None
        if _has_numbers(expected):
            self.with_numbers.add(name)
        elif any(array.size for _, array in leaves(name, expected)):
            self.with_nan.add(name)

    def _locate(self, output: str, feed: Values, tolerance: Tolerance) -> list[str]:
        if self.request["locate"] and isinstance(self.original, OnnxRunner):
            with contextlib.suppress(Exception):  # The difference stands, whether or not its source can be found.
                return [first_difference(self.original, self.result, output, feed, tolerance)]
        return []

    def _conclude(self) -> None:
        for names, fault in (
            (self.unstable, "is random, or swamped by rounding errors,"),
            (self.with_nan, "is all NaN"),
        ):
            if blind := names - self.with_numbers:
                raise UnverifiedError(
                    f'in the original, "{min(blind)}" {fault} on the inputs that were tried', _GIVE_DATA
                )
        if not self.with_numbers:
            raise UnverifiedError("all outputs were empty on the inputs that were tried", _GIVE_DATA)
        self._load_optimised()
        self._reply()

    def _reply(self) -> None:
        empty = [port.name for port in self.original.outputs if port.name not in self.with_numbers]
        gaps = {
            "outputs that were always empty": empty,
            "outputs that were not judged on some inputs, where rounding errors swamp them": sorted(self.unstable),
            "switches that were tried one way only": [name for name, ways in self.switches.items() if len(ways) == 1],
        }
        remarks = [*self.remarks, *(f"{gap}: {_some(names)}" for gap, names in gaps.items() if names)]
        runtime = " and ".join(dict.fromkeys((self.original.runtime, self.result.runtime)))
        self.say(
            "reply",
            {
                "outcome": "same",
                "runs": self.runs,
                "largest_error": self.largest_error,
                "runtime": runtime,
                "remarks": remarks,
            },
        )


def verify(request: dict[str, Any], say: Say) -> None:
    outcomes = {MismatchError: "differs", UnverifiedError: "unverified", DataError: "bad-data"}
    try:
        Comparison(request, say).run()
    except (MismatchError, UnverifiedError, DataError) as error:
        say("reply", {"outcome": outcomes[type(error)], "message": error.args[0], "notes": error.args[1:]})
