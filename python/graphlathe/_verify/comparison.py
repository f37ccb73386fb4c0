"""The request `compare`: one result against its original."""

import contextlib
import importlib
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from . import onnx_graph
from .adapter import Adapter, Changes
from .batches import batches_of, compare_batch, freed_batches, in_parts, varied_batch, with_batch
from .cases import GIVE_DATA, Cases
from .data import read_data
from .empty_tensors import EmptyTensors, ExcusedError, aborting_operators, emptied_in
from .final_run import FinalRun, Trial
from .graph import Graph, label
from .inputs import InputMaker, is_single
from .model_file import ModelFile
from .onnx_runner import OnnxRunner
from .outputs import Outputs
from .program import ENDLESS, brief
from .roles import find_roles
from .runner import Case, MismatchError, RefusedError, Runner, Selection, UnverifiedError, Values, some
from .segments import Context, Segments
from .sizes import Axis
from .target_run import TargetRun
from .tolerance import RELATIVE, Tolerance, describe_inputs, is_inexact, leaves

_RUNS_WITH_STATE = 5
_MOST_OVERRIDES = 16
_MOST_BEFORE_LONG_HALVES = 1 << 29  # Elements. Comparing 16-bit floats takes five times as long.
_FIRST_TIME_LIMIT = 120  # Seconds for a run of the original on guessed inputs, on which a loop may not end.
_LEAST_TIME_LIMIT, _TIME_LIMIT_FACTOR = 2, 20  # Seconds, and times the longest comparison so far.
_SMALL_MODEL = 1 << 24  # Bytes of weights. Longer inputs and further runs of such a model cost next to nothing.
# Of an output's usual size. Kernels sum in another order for a batch, which steps and narrow floats magnify.
_BATCH_ERROR, _ROUNDED_BATCH_ERROR = 1e-3, 2e-2
_LONGEST_WINDOWS = 4200, 1100  # For a small model, and for any other.


@dataclass(frozen=True)
class Request:
    """Its fields are those that src/pipeline/model_files.cpp and verifier.cpp send."""

    original: str
    result: str
    format: str = "onnx"
    result_data: Mapping[str, str] = field(default_factory=dict)
    data: str = ""
    load: Mapping[str, Any] = field(default_factory=dict)
    inputs_as_nchw: Sequence[str] = ()
    outputs_as_nchw: Sequence[str] = ()
    fixed_feed: Mapping[str, Sequence[int]] = field(default_factory=dict)
    rtol: float | None = None
    atol: float | None = None
    empty_inputs: bool = False
    ignores_nan: bool = False
    """For `--math fast`, which keeps a value only where the original has one."""
    is_final: bool = True
    """False for a result that is only a step toward the one that will be written."""
    has_gates: bool = False
    """Whether the result is obfuscated, so that the branches that never ran would give its decoys away."""
    original_data: Mapping[str, str] = field(default_factory=dict)
    is_quantized: bool = False
    """Whether the original is the result's simulation. How far whole runs are apart is then measured, not judged."""
    target: str = ""
    renames: Mapping[str, str] = field(default_factory=dict)
    with_own_batch: str = ""
    """Where the original is the user's model with another fixed batch: that model as it was."""


Listener = Callable[[str, str, dict[str, Any] | None], None]
"""Hears what is about to run, on what, and the reply that stands if that ends the process."""


def _has_numbers(value: Any) -> bool:
    arrays = (array for _, array in leaves("", value))
    return any(array.size and not (is_inexact(array.dtype) and np.isnan(array).all()) for array in arrays)


def _open_result(request: Request) -> ModelFile:
    """Under the original's names."""
    file = ModelFile(request.result, request.result_data)
    if request.renames:
        ports = {value.name for value in (*file.model.graph.input, *file.model.graph.output)}
        if missing := set(request.renames.values()) - ports:
            raise MismatchError(f'the result has no input or output "{min(missing)}"')
        onnx_graph.restore_names(file.model, request.renames)
        file.edited = True
    return file


def open_original(request: Request, result: OnnxRunner) -> Runner:
    model = result.file.model
    if request.format == "onnx":
        original = OnnxRunner(ModelFile(request.original, request.original_data))
        original.unsorted_top_ks = len(onnx_graph.unsorted_top_ks(original.file.model))
        original.file.edited |= onnx_graph.sort_top_ks(original.file.model, original.unsorted_top_ks)
        if original.is_random:
            onnx_graph.seed_alike(original.file.model, model)
            original.file.edited = result.file.edited = True
        return original
    selection = Selection(
        **request.load,
        result_is_quantised=any(node.op_type in ("QuantizeLinear", "DequantizeLinear") for node in model.graph.node),
        result_inputs=result.inputs,
        result_outputs=result.outputs,
        result_metadata={entry.key: entry.value for entry in model.metadata_props},
    )
    module = importlib.import_module(f".{request.format}_runner", __package__)
    try:
        runner: Runner = module.open_runner(request.original, selection)
    except (UnverifiedError, ImportError):
        raise
    except Exception as error:
        raise UnverifiedError("the original's runtime does not load it", brief(error)) from None
    return runner


class Comparison:
    def __init__(self, request: Request, listener: Listener) -> None:
        self.request, self._listener = request, listener
        self._inputs = ""
        self._standing_reply: dict[str, Any] | None = None
        self._running("original")
        result = OnnxRunner(_open_result(request))
        self.original = open_original(request, result)
        result.file.edited |= onnx_graph.sort_top_ks(result.file.model, self.original.unsorted_top_ks)
        self._token = {name: np.array(value, np.uint8) for name, value in request.fixed_feed.items()}
        self.result = Adapter(
            result, self.original, Changes(request.inputs_as_nchw, request.outputs_as_nchw, self._token)
        )
        self._onnx = self.original if isinstance(self.original, OnnxRunner) else None
        self.remarks: dict[str, None] = {}
        self.context = Context(self._running, *self._coarsest_float(), EmptyTensors(request.empty_inputs))
        self.context.ignores_nan, self.context.rounds_to_steps = request.ignores_nan, request.is_quantized
        self._tolerance = Tolerance(request.rtol, request.atol, RELATIVE[self.context.coarsest.name])
        self._is_redrawn = bool(self._onnx and onnx_graph.draws_otherwise(self._onnx.file.model, result.file.model))
        if self._is_redrawn:
            self._tolerance = Tolerance(least_rtol=self._tolerance.least_rtol)
            self.remarks["the result draws other random numbers, so its outputs were judged by segments alone"] = None
        self._outputs = Outputs(self.original, self.result, self._tolerance, self.context)
        self._segments: dict[frozenset[str], Segments] = {}
        self._cases: Cases | None = None
        self.trials: list[Trial] = []
        self._target_remarks: list[str] = []
        self._runtimes = [self.original.runtime, self.result.runtime]
        self._with_numbers: set[str] = set()
        self._with_nan: set[str] = set()
        self._largest_error = self._longest_time = 0.0

    def _coarsest_float(self) -> tuple[np.dtype[Any], bool]:
        """The type whose rounding the comparison must allow for, and whether only the result has it."""
        after = onnx_graph.narrowest_float(self.result.result.file.model)
        before = onnx_graph.narrowest_float(self._onnx.file.model) if self._onnx else np.dtype(float)
        is_narrowed = after.itemsize < min(before.itemsize, 4)
        if is_narrowed:
            self.remarks[f"the result computes in {after.name}, so it was held to that type's tolerance"] = None
        return (after if is_narrowed or not self._onnx else before), is_narrowed

    def _running(self, model: str, case: Case | None = None) -> None:
        self._inputs = describe_inputs(case[0]) if case else self._inputs
        self._listener(model, self._inputs, None if model == "result" else self._standing_reply)

    def run(self) -> dict[str, Any]:
        """Returns the reply for a result that is the same, and raises for any other."""
        if faults := self.result.interface_faults():
            raise MismatchError("the result's inputs or outputs are not the original's", *faults)
        if self.request.data:
            self._compare_on_data()
        else:
            self._compare_on_guesses()
        self._conclude()
        whole = self._run_whole()
        self._run_batch()
        self._run_on_target(whole)
        # Runtimes crash now and then on what follows. Where the original does, the reply so far stands.
        self._standing_reply = self._reply("the original's runtime died on empty tensors, or on a branch by itself")
        self.context.time_limit = self._time_limit()
        self.context.coverage.run_unreached(self._run_alone)
        self._compare_on_empty_tensors()
        self._conclude()
        return self._reply()

    def _run_alone(self, place: str) -> None:
        self._inputs = place

    def _overridable(self) -> set[str]:
        return self._onnx.overridable & self.result.result.overridable if self._onnx else set()

    def _compare_on_data(self) -> None:
        defaults = [port for port in self.result.result.ports_with_defaults if port.name in self._overridable()]
        freed = self._freed_batches()
        feeds = read_data(self.request.data, with_batch(self.result.common_inputs(), dict.fromkeys(freed)), defaults)
        if freed:
            feeds = [part for feed in feeds for part in in_parts(feed, list(freed), min(freed.values()))]
        for case in [feeds] if self.original.states else [[feed] for feed in feeds]:
            self.context.empty.emptied = emptied_in(case[0])
            try:
                self._attempt(case)
            except RefusedError as refusal:
                raise UnverifiedError("the original does not run on the data", refusal.args[0]) from None
        self.context.empty.emptied = ""

    def _compare_on_guesses(self) -> None:
        ports = self.result.common_inputs()
        for old, new in zip(self.original.inputs, ports, strict=True):
            if old.shape is not None and old.shape != new.shape:
                self.remarks[f'the result fixes sizes of "{new.name}", so no others were tried'] = None
        roles = find_roles((self._onnx or self.result.result).file, ports)
        if self.request.inputs_as_nchw:
            roles.sizes.clear()
        roles.sizes |= self.result.tied_sizes()
        runs_in_a_row = _RUNS_WITH_STATE if self.original.states else 1
        self.context.time_limit = self.original.time_limit = _FIRST_TIME_LIMIT
        self._cases = cases = Cases(InputMaker(ports, roles), runs_in_a_row, self._attempt)
        cases.try_sizes()
        if self.context.is_narrowed and self.context.compared_elements > _MOST_BEFORE_LONG_HALVES:
            self.remarks[f"no long input was tried in {self.context.coarsest.name}, which would take very long"] = None
        else:
            cases.try_long_sizes(_LONGEST_WINDOWS[self.result.result.file.weight_bytes > _SMALL_MODEL])
        cases.try_remaining_sizes()
        cases.try_values()
        if self._with_nan - self._with_numbers or len(self.trials) < 2:
            cases.try_positive_values()
        if {port.name for port in self.original.outputs} - self._with_numbers - self._with_nan:
            cases.try_low_thresholds()
        if self._onnx:
            self._override_defaults(self._onnx, cases.case(cases.first)[0])

    def _override_defaults(self, original: OnnxRunner, feed: Values) -> None:
        if frozen := original.overridable - self.result.result.overridable:
            self.remarks[f"{len(frozen)} of the original's inputs with a default cannot be fed to the result"] = None
        defaults = {name: original.default(name) for name in self._overridable()}
        floats = {name: value for name, value in defaults.items() if value is not None and value.dtype.kind == "f"}
        changes = [{name: np.asarray(0.9 * each + 0.01, each.dtype) for name, each in floats.items()}] * bool(floats)
        singles = [port for port in original.ports_with_defaults if port.name in defaults and is_single(port)]
        compared = find_roles(original.file, singles).compared if singles else {}
        for port in singles:
            numbers = (False, True) if port.dtype.kind == "b" else compared.get(port.name, ())
            changes += [{port.name: np.full([1] * len(port.shape or ()), each, port.dtype)} for each in numbers]
        for change in changes[:_MOST_OVERRIDES]:
            with contextlib.suppress(RefusedError):
                self._attempt([feed | change])

    def _compare_on_empty_tensors(self) -> None:
        # With the user's tolerance the original runs whole, so nothing can guard its kernels.
        nodes = (node for each in self._segments.values() for node in each.pairing.original.nodes)
        if not self._cases or not self.request.is_final or (self._tolerance.is_users and aborting_operators(nodes)):
            return
        earlier = len(self.trials)
        for name, role in ("batch", Axis.BATCH), ("sequence", Axis.EXTENT):
            self.context.empty.emptied = name
            self._cases.try_empty(role)
        if self.request.empty_inputs and self.trials[earlier:]:
            final = FinalRun(self.original, self.result, self.context, self._tolerance)
            final.run(self.trials[earlier:], {}, values_are_judged=True)

    def _attempt(self, case: Case) -> None:
        """Compares on one case, or raises `RefusedError`."""
        self._running("original", case)
        started = time.monotonic()
        try:
            expected = self._compare(case)
        except ExcusedError:
            return
        except RefusedError as refusal:
            if refusal.args[0] == ENDLESS:
                self.remarks[f"the original does not seem to end on {self._inputs}, so that was left out"] = None
            raise RefusedError(f"on {self._inputs}: {refusal.args[0]}", refusal.args[1]) from None
        except MismatchError as error:
            raise error.noting(f"on {self._inputs}") from None
        self._longest_time = max(self._longest_time, time.monotonic() - started)
        if not self.request.data:
            self.context.time_limit = self.original.time_limit = self._time_limit()
        self.trials.append(Trial(case, expected))
        for name, value in (entry for outputs in expected for entry in outputs.items()):
            if _has_numbers(value):
                self._with_numbers.add(name)
            elif any(array.size for _, array in leaves(name, value)):
                self._with_nan.add(name)

    def _time_limit(self) -> float:
        return _LEAST_TIME_LIMIT + _TIME_LIMIT_FACTOR * self._longest_time

    def _compare(self, case: Case) -> Case:
        if not self._onnx:
            return self._outputs.compare(case)
        if not self._tolerance.is_users:
            return [self._compare_segments(self._onnx, case[0])]
        try:
            expected = self._outputs.compare(case)
        except MismatchError as error:
            try:
                self._compare_segments(self._onnx, case[0])
            except MismatchError as inner:
                raise MismatchError(*error.args, inner.args[-1], values=inner.values) from None
            raise
        if not self._tolerance.is_looser_on(expected):
            self._compare_segments(self._onnx, case[0])  # Who asks for more than the default gets no less.
        return expected

    def _compare_segments(self, original: OnnxRunner, feed: Values) -> Values:
        fed = frozenset(feed.keys() & original.overridable)
        if fed not in self._segments:
            graphs = [Graph.main(runner.file, fed) for runner in (original, self.result.result)]
            self._segments[fed] = Segments(
                graphs[0], graphs[1], {name: name for name in graphs[0].inputs}, self.context
            )
        absent = dict.fromkeys(port.name for port in original.inputs)
        return self._segments[fed].compare(absent | feed, self._token)

    def _conclude(self) -> None:
        for segments in self.context.all:
            segments.conclude()
        for names, fault in (
            (self._swamped(always=True), "is random, or swamped by rounding errors,"),
            (self._with_nan - self._with_numbers, "is all NaN"),
        ):
            if names:
                raise UnverifiedError(
                    f'in the original, "{min(names)}" {fault} on the inputs that were tried', GIVE_DATA
                )
        if not self._with_numbers:
            raise UnverifiedError("all outputs were empty on the inputs that were tried", GIVE_DATA)

    def _swamped(self, always: bool) -> set[str]:
        checks: list[Segments | Outputs] = [*self.context.all, self._outputs]
        return {label(name) for each in checks for name in each.swamped if not (always and name in each.judged)}

    def _run_whole(self) -> list[Trial]:
        """Gives what it ran on. For a large model, that is the first inputs, the smallest, and an empty cache."""
        trials, result = self.trials, self.result.result
        if not self.request.data and result.file.weight_bytes > _SMALL_MODEL:
            has_empty = (each for each in trials[2:] if not all(a.size for _, a in leaves("", each.case[0])))
            trials = trials[:1] if result.is_random else [*trials[:2], *has_empty]
        final = FinalRun(self.original, self.result, self.context, self._tolerance)
        # On a cache of noise, a language model magnifies rounding a hundred times as much as on any real one.
        noisy = [bool(self.context.is_narrowed and self._cases and self._cases.has_cache(each.case)) for each in trials]
        if any(noisy) and not all(noisy):
            trials = [replace(each, is_judged=not is_noisy) for each, is_noisy in zip(trials, noisy, strict=True)]
            self.remarks["with a made-up cache, the result was judged by its segments alone"] = None
        are_judged = self._is_redrawn or self.request.is_quantized
        final.run(trials, self._outputs.spread, values_are_judged=are_judged)
        self.remarks |= final.remarks
        self._largest_error = final.largest_error
        return trials

    def _freed_batches(self) -> dict[str, int]:
        return freed_batches(self.original.inputs, self.result.inputs)

    def _run_batch(self) -> None:
        """The result has just been verified on one sample, so that stands for the original, whatever its format."""
        feeds, single = [trial.case[0] for trial in self.trials], None
        if self.request.with_own_batch:
            single = OnnxRunner(ModelFile(self.request.with_own_batch))
            sizes = {name: old for name, (old, _) in batches_of(single.inputs, self.original.inputs).items()}
        elif sizes := self._freed_batches():
            size = min(sizes.values())
            feeds = [varied_batch([part for feed in feeds for part in in_parts(feed, list(sizes), size)], list(sizes))]
        if sizes and self.result.result.is_random:
            self.remarks["the model is random, so no batch was held against its samples"] = None
        elif sizes:
            self._running("result", feeds[:1])
            is_rounded = self.context.coarsest.itemsize < 4 or any(port.step for port in self.original.outputs)
            bound = _ROUNDED_BATCH_ERROR if is_rounded else _BATCH_ERROR
            compare_batch(single or self.result, self.result, feeds[0], list(sizes), min(sizes.values()), bound)
            self.result.result.close()
            samples = len(feeds[0][min(sizes)])
            self.remarks[f"a batch of {samples} gave the results of its samples, run one by one"] = None

    def _run_on_target(self, trials: list[Trial]) -> None:
        if (target := self.request.target) == "tensorrt":
            self._target_remarks = ["it could not be run on TensorRT, which needs a GPU"]
        elif target not in ("", "onnxruntime"):
            run = TargetRun(self.original, self.result, self.context, self._tolerance, target, self.request.renames)
            run.run(trials, self._outputs.spread, values_are_judged=self.result.result.is_random)
            how = "ran" if self.result.result.is_random else "gave the same outputs"
            self._target_remarks = [f"the whole result {how} on {run.runtime}", *run.remarks]
            self._runtimes.append(run.runtime)

    def _reply(self, *further: str) -> dict[str, Any]:
        fixed = self._cases.fixed_dimensions() if self._cases else {}
        gaps = {
            "the original took only one size of": list(fixed),
            "outputs that were always empty": [
                p.name for p in self.original.outputs if p.name not in self._with_numbers
            ],
            "values that were not judged on some inputs, where rounding errors swamp them": sorted(
                self._swamped(False)
            ),
            "switches that were tried one way only": self._cases.one_way_switches() if self._cases else [],
        }
        remarks = [*self.remarks, *(self._cases.remarks if self._cases else ())]
        remarks += [] if self.request.has_gates else self.context.coverage.remarks()
        remarks += [*self.context.empty.remarks, *(f"{gap}: {some(names)}" for gap, names in gaps.items() if names)]
        segments = sum(len(each.judged) for each in self.context.all)
        segments += len(self._outputs.quantised.cuts if self._outputs.quantised else ()) + bool(self._outputs.judged)
        return {
            "outcome": "same",
            "runs": sum(len(trial.case) for trial in self.trials),
            "segments": segments,
            "largest_error": max(self._largest_error, self._outputs.largest_error),
            "runtime": " and ".join(dict.fromkeys(self._runtimes)),
            "remarks": [*remarks, *further, *self._target_remarks],
            "target_remarks": self._target_remarks,
            "fixed_dimensions": [{"name": name, "size": size} for name, size in fixed.items()],
        }
