"""Whether a difference beyond the tolerance is only rounding, which the model has magnified.

The control is the model itself, with its weights and inputs changed in their last bit. Where that stays close and the
result does not, the result is wrong. For a result that is newly in float16, the last bit is that of float16.
"""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from typing import Any

import ml_dtypes
import numpy as np

from .adapter import Adapter, Changes
from .inner_values import agrees_in_pieces, find_cuts
from .onnx_graph import nudged
from .onnx_runner import OnnxRunner
from .runner import Case, Runner, Values
from .tolerance import Tolerance, compare, describe, distances, leaves, root_mean_square, scale

_CONTROLS = 2
_NOISE_FACTOR = 8
_MOST_NOISE = 0.01  # Of the output's usual size.


class Excuse(Enum):
    NONE = "the result is wrong"
    PIECES = "it was compared piece by piece"
    NOISE = "it was judged by how far a change in the last bit moves it"
    SWAMPED = "nothing can be told from it"


@dataclass
class Trial:
    """Both models' outputs on one case."""

    case: Case
    expected: Case
    actual: Case
    controls: list[tuple[Case, Case]] | None = None
    """Outputs before and after a change in the last bit, once they were needed."""


def _by_noise(expected: Any, actual: Any, controls: Sequence[tuple[Any, Any]]) -> Excuse:
    sides = [[[array for _, array in leaves("", value)] for value in pair] for pair in [(expected, actual), *controls]]
    alike = [list(map(describe, a)) == list(map(describe, b)) for a, b in sides]
    if not all(alike[1:]):
        return Excuse.SWAMPED
    if not alike[0] or not controls or not sides[0][0]:
        return Excuse.NONE
    error, *noises = (np.concatenate([distances(x, y).ravel() for x, y in zip(a, b, strict=True)]) for a, b in sides)
    noise, peak = max(map(root_mean_square, noises)), max(each.max(initial=0) for each in noises)
    if root_mean_square(error) > _NOISE_FACTOR * noise or error.max(initial=0) > _NOISE_FACTOR * peak or not noise:
        return Excuse.NONE
    return (
        Excuse.NOISE if np.isfinite(noise) and noise <= _MOST_NOISE * max(map(scale, sides[0][0])) else Excuse.SWAMPED
    )


def _is_small(expected: Any, actual: Any) -> bool:
    pairs = zip(leaves("", expected), leaves("", actual), strict=True)
    return all(root_mean_square(distances(a, b)) <= _MOST_NOISE * scale(a) for (_, a), (_, b) in pairs)


class Rounding:
    def __init__(self, original: Runner, result: Adapter, new_type: np.dtype[Any] | None) -> None:
        """`new_type` is a coarser type that only the result rounds to."""
        self._original, self._result = original, result
        # Rounding moves a number by a quarter of its type's epsilon, as a rule.
        self._new_step = 0.0 if new_type is None else float(ml_dtypes.finfo(new_type).eps) / 4
        self._rng = np.random.default_rng(0)
        # Only ONNX weights can be changed here, so for another format the result stands in.
        self._subject = Adapter(original, original, Changes()) if isinstance(original, OnnxRunner) else result

    def excuse(self, name: str, trial: Trial, step: int, tolerance: Tolerance) -> Excuse:
        expected = trial.expected[step][name]
        if compare(name, expected, self._original.play(trial.case)[step][name], tolerance).faults:
            return Excuse.SWAMPED  # The original does not even agree with itself.
        if tolerance.rtol is not None or tolerance.atol is not None or tolerance.slack:
            return Excuse.NONE
        if trial.controls is None:
            trial.controls = self._run_controls(trial.case)
        controls = [(before[step][name], after[step][name]) for before, after in trial.controls]
        excuse = _by_noise(expected, trial.actual[step][name], controls)
        if self._new_step:
            # This noise is the result's own doing, so a model that it swamps is no longer the same.
            is_noise = excuse == Excuse.NOISE and _is_small(expected, trial.actual[step][name])
            return Excuse.NOISE if is_noise else Excuse.NONE
        if excuse == Excuse.NONE or not isinstance(self._original, OnnxRunner):
            return excuse
        cuts, feed = find_cuts(self._original, self._result.result), trial.case[0]
        with contextlib.suppress(Exception):  # The pieces need not fit together, as where sizes depend on the data.
            inner = self._original.with_outputs(cuts).run(feed)
            if agrees_in_pieces(inner, self._result, cuts, name, feed, tolerance):
                return Excuse.PIECES
            if agrees_in_pieces(inner, self._controls[0], cuts, name, self._nudged(feed), tolerance):
                return Excuse.NONE
        return excuse

    def _nudged(self, feed: Values) -> Values:
        return {name: nudged(value, self._rng, self._new_step) for name, value in feed.items()}

    @cached_property
    def _controls(self) -> list[Adapter]:
        models = (self._subject.result.with_nudged_weights(self._rng, self._new_step) for _ in range(_CONTROLS))
        return [self._subject.around(model) for model in models]

    def _run_controls(self, case: Case) -> list[tuple[Case, Case]]:
        try:
            before = self._subject.play(case)
            return [(before, control.play([self._nudged(feed) for feed in case])) for control in self._controls]
        except Exception:
            return []
