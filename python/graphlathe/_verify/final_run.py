"""The whole result as users will run it, with the runtime's optimisations on.

This guards against what segments cannot see, such as a pattern that trips a fusion, so its tolerance is wide.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from .adapter import Adapter
from .graph import Graph
from .onnx_runner import OnnxRunner
from .outputs import start, steps_allowed, with_jitter
from .program import brief
from .rounding import JITTER
from .runner import Case, MismatchError, Port, Runner, UnverifiedError
from .segments import Context
from .tolerance import Tolerance, compare, describe_inputs, is_inexact, leaves, relative_error

_WIDE = 0.01  # Of an output's usual size, as a root mean square.
_WIDE_IN_16_BITS = 0.05  # There each segment by itself may be off by 1%.
_SAMPLES = 4
_TIMES_NOISE = 4
_ON = "with its optimisations on, "


@dataclass(frozen=True)
class Trial:
    """Inputs on which the segments agreed, with the original's outputs."""

    case: Case
    expected: Case
    is_judged: bool = True
    """False where the result need only run."""


class FinalRun:
    def __init__(self, original: Runner, result: Adapter, context: Context, tolerance: Tolerance) -> None:
        self._original, self._plain, self._context, self._users = original, result, context, tolerance
        is_converted = not isinstance(original, OnnxRunner)  # Its users are told to set that option.
        self._result = result.around(OnnxRunner(result.result.file, optimise=True, exact_int8=is_converted))
        self._optimised = OnnxRunner(original.file, optimise=True) if isinstance(original, OnnxRunner) else None
        self._jittered = cache(self._make_jittered)
        self._way = _ON
        self.remarks: dict[str, None] = {}
        self.largest_error = 0.0

    def run(self, trials: Sequence[Trial], spread: dict[str, float], values_are_judged: bool) -> None:
        """With `values_are_judged`, the outputs are judged in another way, and the result need only run."""
        for runner in self._plain.result, self._original:
            if isinstance(runner, OnnxRunner):
                runner.close()
        for trial in trials:
            self._context.running("result", trial.case)
            try:
                actual = self._result.play(trial.case)
            except MemoryError:
                raise
            except Exception as error:
                self._on_failure(trial, error)
                break
            for port in () if values_are_judged or not trial.is_judged else self._original.outputs:
                for run in range(len(trial.case)):
                    self._judge(port, trial, run, actual[run][port.name], steps_allowed(port, spread))
        self._result.result.close()

    def _on_failure(self, trial: Trial, error: Exception) -> None:
        """It is the result's fault unless the original fails alike. Then the result must run with them off."""
        self._result.result.close()
        if self._optimised is None or self._play_original(self._optimised, trial) is not None:
            start(self._plain.result)
            on = f"on {describe_inputs(trial.case[0])}"
            raise MismatchError(_ON + "ONNX Runtime does not run the result", brief(error), on) from None
        self.remarks[_ON + "ONNX Runtime runs neither model"] = None
        if self._play_original(self._original, trial) is None:
            raise UnverifiedError("the original's runtime does not load it", brief(error)) from None
        self._context.running("result")
        start(self._plain.result)

    def _play_original(self, runner: Runner, trial: Trial) -> Case | None:
        self._context.running("original")
        try:
            return runner.play(trial.case)
        except Exception:
            return None

    def _judge(self, port: Port, trial: Trial, run: int, actual: Any, slack: float) -> None:
        name, expected = port.name, trial.expected[run][port.name]
        actual = self._context.where_defined(expected, actual)
        if self._users.is_users and not compare(name, expected, actual, replace(self._users, slack=slack)).faults:
            return
        tolerance = Tolerance(least_rtol=_WIDE / 10, slack=slack)
        finding = compare(name, expected, actual, tolerance)
        error = _error(port, expected, actual) if finding.faults else 0
        if error <= self._wide():
            if error > _WIDE and self._context.is_narrowed:
                moved = f'"{name}" by more than {_WIDE:.0%} of its usual size'
                self.remarks[f"{self._context.coarsest.name} moves {moved}; `compare` measures that"] = None
            self.largest_error = max(self.largest_error, finding.error if np.isfinite(finding.error) else 0)
            return
        for remark, other in self._other_roundings(port, trial, run):
            if error <= _TIMES_NOISE * _error(port, expected, other) or _error(port, other, actual) <= self._wide():
                how = "by its segments alone" if self._optimised or port.step else "without the runtime's optimisations"
                self.remarks[f'{remark}, so "{name}" was judged {how}'] = None
                return
        cause = f'the output "{name}" differs from the original\'s'
        where = f"each segment agrees, but {self._way}the whole result is off by {error:.1%} of the output's size"
        raise MismatchError(cause, *finding.faults, where, f"on {describe_inputs(trial.case[run])}")

    def _wide(self) -> float:
        return max(_WIDE_IN_16_BITS if self._context.coarsest.itemsize < 4 else _WIDE, self._users.rtol or 0)

    def _other_roundings(self, port: Port, trial: Trial, run: int) -> Iterator[tuple[str, Any]]:
        """Values that the output may as well have, each with the reason."""
        name = port.name
        if self._optimised and (outputs := self._play_original(self._optimised, trial)):
            yield "ONNX Runtime's optimisations change the original too", outputs[run][name]
        self._context.running("verifier")
        if port.step:  # The segments have shown this to be rounding, layer by layer.
            yield "rounding to steps piles up", self._plain.play(trial.case)[run][name]
        # The floats that a newly narrowed result spoils are its own doing. An index may fall either way.
        is_index = not all(is_inexact(array.dtype) for _, array in leaves(name, trial.expected[run][name]))
        coarsest = "float32" if self._context.is_narrowed and not is_index else self._context.coarsest.name
        for _ in range(_SAMPLES):
            try:
                yield "the model magnifies rounding errors", self._jittered(coarsest).play(trial.case)[run][name]
            except Exception:  # Moved values may be out of an operator's range, and then explain nothing.
                return

    def _make_jittered(self, coarsest: str) -> Adapter:
        file = (self._optimised or self._plain.result).file
        return self._plain.computing(with_jitter(Graph.main(file), JITTER[coarsest]))


def _error(port: Port, expected: Any, actual: Any) -> float:
    if port.quantization:
        expected, actual = (np.asarray(each, np.float32) - port.quantization[1] for each in (expected, actual))
    return relative_error(expected, actual)
