"""The whole result on the runtime that it is meant for, where that is not ONNX Runtime."""

import os
import sys
import tempfile
from collections.abc import Mapping, Sequence

import numpy as np

from .adapter import Adapter
from .final_run import FinalRun, Trial
from .onnx_runner import OnnxRunner
from .outputs import steps_allowed
from .program import brief
from .runner import Array, MismatchError, Port, Runner, UnverifiedError, Values
from .runtimes import LOADERS, import_runtime
from .segments import Context
from .tolerance import Tolerance, describe_inputs, leaves

_NAMES = {"openvino": "OpenVINO", "opencv": "OpenCV"}
_TRIALS = 3  # The first are of the usual, the smallest and a larger size.


def _as_declared(array: Array, port: Port) -> Array:
    """OpenCV gives float16 as float32, and a scalar as a vector."""
    array = array.reshape(()) if port.shape == () and array.size == 1 else array
    return array.astype(port.dtype) if port.dtype.itemsize else array


class TargetRun(FinalRun):
    """`renames` are the names in the file, by those that the result goes by here."""

    def __init__(
        self,
        original: Runner,
        result: Adapter,
        context: Context,
        tolerance: Tolerance,
        target: str,
        renames: Mapping[str, str],
    ) -> None:
        super().__init__(original, result, context, tolerance)
        self._target, self._renames = target, renames
        self._name = _NAMES[target]
        self._way = f"on {self._name}, "
        try:
            version = import_runtime(target).__version__
        except ImportError as error:
            install = f'install it with: {sys.executable} -m pip install "graphlathe[{target}]"'
            raise UnverifiedError(f"a runtime is missing: {error}", install) from None
        self.runtime = f"{self._name} {version.partition('-')[0]}"

    def _load(self, folder: str) -> Adapter:
        """Runtimes look for external data beside the model, and tell its format by its name."""
        runner: OnnxRunner = self._plain.result
        path, beside = runner.file.path, runner.file.data_paths
        if beside or not path.endswith(".onnx"):
            for name, source in {"model.onnx": path, **runner.file.locations(), **beside}.items():
                os.makedirs(os.path.dirname(link := os.path.join(folder, name)), exist_ok=True)
                os.symlink(os.path.abspath(source), link)
            path = os.path.join(folder, "model.onnx")
        run = LOADERS[self._target](path, [self._renames.get(port.name, port.name) for port in runner.outputs])

        def compute(feed: Values) -> Values:
            arrays = run({self._renames.get(name, name): np.array(value) for name, value in feed.items()})
            return {port.name: _as_declared(array, port) for port, array in zip(runner.outputs, arrays, strict=True)}

        return self._plain.computing(compute)

    def run(self, trials: Sequence[Trial], spread: dict[str, float], values_are_judged: bool) -> None:
        full = [each for each in trials if all(array.size for _, array in leaves("", each.case[0]))]
        with tempfile.TemporaryDirectory() as folder:
            self._context.running("result", trials[0].case)
            try:
                model = self._load(folder)
            except Exception as error:
                raise MismatchError(f"{self._name} does not load the result", brief(error), self._advice()) from None
            for trial in full[:_TRIALS] or trials[:1]:
                self._run_once(model, trial, spread, values_are_judged)
        if full and len(full) < len(trials):
            self.remarks[f"empty inputs, such as a cache of length 0, were not tried on {self._name}"] = None

    def _advice(self) -> str:
        return f"`graphlathe check --target {self._target}` lists what it is known to refuse"

    def _run_once(self, model: Adapter, trial: Trial, spread: dict[str, float], values_are_judged: bool) -> None:
        self._context.running("result", trial.case)
        try:
            actual = model.play(trial.case)
        except Exception as error:
            on = f"on {describe_inputs(trial.case[0])}"
            raise MismatchError(f"{self._name} does not run the result", brief(error), on, self._advice()) from None
        for port in () if values_are_judged or not trial.is_judged else self._original.outputs:
            for run in range(len(trial.case)):
                self._judge(port, trial, run, actual[run][port.name], steps_allowed(port, spread))
