"""The requests `sample`, `score`, `time` and `rank`: what a model's error and latency are, with no verdict."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import onnx

from . import onnx_graph
from .adapter import Adapter, Changes
from .batches import freed_batches, with_batch
from .cases import Cases
from .comparison import Request, open_original
from .divergence import Divergences, find_scores
from .inputs import InputMaker
from .model_file import ModelFile
from .onnx_runner import OnnxRunner, StockRunner
from .program import brief
from .roles import find_roles
from .runner import Case, DataError, Port, RefusedError, Runner, UnverifiedError, Values
from .samples import Sample, SampleReader
from .tolerance import leaves

Metric = Callable[[Values, Values], float]

_HELD_BACK_SHARE, _MOST_HELD_BACK = 4, 128
_MADE_UP = 8
_ENOUGH_ROWS = 1000  # Of scores. Most rows have next to no divergence, so the mean of a few says little.
_TIMED_SAMPLES, _LEAST_ROUNDS, _MOST_ROUNDS, _TIMING_SECONDS = 3, 3, 200, 1.0
# Ranking runs each sample once for each layer. These are for a thorough one; any other takes a quarter.
_MOST_RANKED, _MOST_RANKED_ELEMENTS, _RANKED_TOKENS = 8, 1 << 20, 64
_POOL_OF_A_CLASSIFIER = 32


def _run(runner: Runner, feed: Values, which: str, place: str) -> Values:
    try:
        return runner.play([feed])[0]
    except MemoryError:
        raise
    except Exception as error:
        raise UnverifiedError(f"the {which} does not run on {place}", brief(error)) from None


def _open(request: Request, threads: int = 0) -> tuple[Runner, Adapter]:
    result = StockRunner(ModelFile(request.result, request.result_data), threads)
    original = open_original(request, result)
    if isinstance(original, OnnxRunner):
        original = StockRunner(original.file, threads)
    adapter = Adapter(result, original, Changes(request.inputs_as_nchw, request.outputs_as_nchw))
    if faults := adapter.interface_faults():
        raise UnverifiedError("the result's inputs or outputs are not the original's", *faults)
    return original, adapter


def _silence(model: onnx.ModelProto) -> bool:
    """Makes each random number its mean, so that two runs differ only by what is asked of them."""
    found = [
        node for node in onnx_graph.nodes(model.graph) if node.op_type.startswith(("RandomNormal", "RandomUniform"))
    ]
    for node in found:
        given = {
            each.name: node.attribute.pop(index).f
            for index, each in reversed(list(enumerate(node.attribute)))
            if each.name in ("low", "high", "scale")
        }
        middle = (given.get("low", 0.0) + given.get("high", 1.0)) / 2
        fixed = {"scale": 1e-30} if "Normal" in node.op_type else {"low": middle, "high": middle}
        node.attribute.extend(onnx.helper.make_attribute(*each) for each in fixed.items())
    return bool(found)


class Meter:
    def __init__(self, request: Request, calibration: str, as_nchw: Sequence[str], metric: Metric | None) -> None:
        """Errors are measured on a part of `calibration`, or else on the request's data, or else on made-up inputs."""
        original, result = _open(request)
        file = (original if isinstance(original, OnnxRunner) else result.result).file
        self._ports = with_batch(result.common_inputs(), freed_batches(original.inputs, result.inputs))
        self._outputs, self._metric = list(original.outputs), metric
        self._roles = find_roles(file, self._ports)
        self._roles.sizes |= result.tied_sizes()
        self._is_made_up = not (calibration or request.data)
        self.calibration: list[Sample] = []
        reader = SampleReader(self._ports, result.result.overridable, as_nchw)
        if calibration:
            self.calibration, self._held_back = _hold_back(calibration, reader.read(calibration))
        else:
            self._held_back = reader.read(request.data) if request.data else self._make_up(original)
        feed = self._held_back[0].read()
        example = self._run_original(original, feed, self._held_back[0].place)
        self._scores = {port.name: find_scores(file.model, port, example[port.name]) for port in self._outputs}
        self._elements = sum(array.size for each in (feed, example) for _, array in leaves("", each))
        self.tokens = self._find_tokens(original, feed, example)

    def _run_original(self, original: Runner, feed: Values, place: str) -> Values:
        try:
            return _run(original, feed, "original", place)
        except UnverifiedError as error:
            raise (error if self._is_made_up else DataError(*error.args)) from None

    def _make_up(self, original: Runner) -> list[Sample]:
        def attempt(case: Case) -> None:
            try:
                outputs = original.play(case)
            except Exception as error:
                raise RefusedError(brief(error), False) from None
            for name, array in (entry for output in outputs[0].items() for entry in leaves(*output)):
                if array.dtype.kind == "f" and array.size and np.isnan(array).all():
                    raise RefusedError(f'"{name}" is all NaN', False)

        original.time_limit = 60
        maker = InputMaker(self._ports, self._roles)
        first = Cases(maker, 1, attempt).first
        return [
            Sample("made-up inputs", partial(maker.make, replace(first, seed=4 * index))) for index in range(_MADE_UP)
        ]

    def _find_tokens(self, original: Runner, feed: Values, example: Values) -> Port | None:
        """The input of a model that scores tokens, if it takes one at a time."""
        classes = [example[name].shape[-1] for name, scores in self._scores.items() if scores]
        for port in self._ports:
            rows = self._roles.rows.get(port.name, 0)
            if len(port.shape or ()) == 2 and any(0.9 * each <= rows <= 1.1 * each for each in classes):
                try:
                    original.play([self._shortened(feed, port, 1)])
                except Exception:
                    return None
                return port
        return None

    def _shortened(self, feed: Values, tokens: Port | None, length: int) -> Values:
        """Cut to its first `length` tokens."""
        if tokens is None or (surplus := feed[tokens.name].shape[1] - length) <= 0:
            return feed
        symbol, cut = (tokens.shape or ())[1], dict(feed)
        for port in (port for port in self._ports if isinstance(feed.get(port.name), np.ndarray)):
            for axis, size in enumerate(port.shape or ()):
                extent = feed[port.name].shape[axis]
                is_last_of_mask = self._roles.is_mask(port.name) and axis == len(port.shape or ()) - 1
                is_alike = size == symbol and axis > 0 and extent == surplus + length
                if not isinstance(size, int) and (is_alike or (is_last_of_mask and "encoder" not in port.name)):
                    cut[port.name] = cut[port.name].take(range(max(extent - surplus, 0)), axis)
        return cut

    def _errors(self, pairs: Any) -> tuple[Divergences, float]:
        """Over pairs of expected and actual outputs."""
        divergences, own = Divergences(self._outputs, self._scores), []
        for expected, actual in pairs:
            divergences.add(expected, actual)
            own += [self._metric(expected, actual)] if self._metric else []
        return divergences, float(np.mean(own)) if own else divergences.error

    def score(self, request: Request, is_cautious: bool) -> dict[str, Any]:
        original, result = _open(request)

        def run(sample: Sample) -> tuple[Values, Values]:
            feed = sample.read()
            return self._run_original(original, feed, sample.place), _run(result, feed, "result", sample.place)

        found, error = self._errors(map(run, self._held_back))
        if is_cautious and self.calibration and any(0 < each.rows < _ENOUGH_ROWS for each in found.outputs.values()):
            further, held = self.calibration[:_MOST_HELD_BACK], len(self._held_back)
            error = max(
                error, (error * held + self._errors(map(run, further))[1] * len(further)) / (held + len(further))
            )
        outputs = [each.reply() for each in found.outputs.values()]
        return {
            "error": error,
            "outputs": outputs,
            "samples": len(self._held_back),
            "inputs_made_up": int(self._is_made_up),
        }

    def time(self, request: Request) -> dict[str, Any]:
        """The best of interleaved rounds, in CPU time, which other work on the machine disturbs least."""
        runners = dict(zip(("original", "result"), _open(request, threads=1), strict=True))
        feeds = [
            (self._shortened(each.read(), self.tokens, 1), each.place) for each in self._held_back[:_TIMED_SAMPLES]
        ]
        best, spent = dict.fromkeys(runners, np.inf), 0.0
        for index in range(_MOST_ROUNDS):
            for which, runner in runners.items():
                start = time.process_time()
                for feed, place in feeds:
                    _run(runner, feed, which, place)
                seconds = max(time.process_time() - start, 1e-9)
                best[which], spent = min(best[which], seconds / len(feeds)), spent + seconds * bool(index)
            if index + 1 >= _LEAST_ROUNDS and spent > _TIMING_SECONDS:
                break
        return {"before": best["original"], "after": best["result"], "on_one_token": int(self.tokens is not None)}

    def rank(self, request: Request, switch: str, layers: Sequence[int], is_thorough: bool) -> dict[str, Any]:
        file = ModelFile(request.result, request.result_data)
        file.edited |= _silence(file.model)
        probe, thrift = StockRunner(file), 1 if is_thorough else 4
        count = 2 if self.tokens else min(_MOST_RANKED, _MOST_RANKED_ELEMENTS // max(self._elements, 1))
        count = max(1, count // thrift)
        length = _RANKED_TOKENS // min(thrift, 2)
        feeds = [(self._shortened(each.read(), self.tokens, length), each.place) for each in self._ranking_pool(count)]

        def outputs(layer: int) -> list[Values]:
            return [_run(probe, feed | {switch: np.array(layer)}, "result", place) for feed, place in feeds]

        # Where a classifier is sure, no small error shows. So the least sure samples stand for all.
        doubts = np.array([self._doubt(each) for each in outputs(-1)])
        chosen = np.argsort(-doubts, kind="stable")[:count]
        feeds, share = [feeds[index] for index in chosen], doubts.mean() / doubts[chosen].mean()
        expected = outputs(-1)
        return {"errors": [share * self._errors(zip(expected, outputs(layer), strict=True))[1] for layer in layers]}

    def _ranking_pool(self, count: int) -> list[Sample]:
        classifies = any(self._scores.values()) and not self.tokens and not self._metric
        return (self.calibration or self._held_back)[: _POOL_OF_A_CLASSIFIER if classifies else count]

    def _doubt(self, outputs: Values) -> float:
        found = [scores.entropy(outputs[name]) for name, scores in self._scores.items() if scores and not self._metric]
        return max(found, default=0) + 1e-12


def _hold_back(path: str, samples: list[Sample]) -> tuple[list[Sample], list[Sample]]:
    """Those to calibrate on, and those to measure on. The latter are spread out, since files are often sorted."""
    if len(samples) < 2:
        raise DataError(
            f"{path} holds 1 sample, which is too few: none can be held back to measure the error on",
            "give at least 2, and better 32 or more, stacked along the batch axis or in a folder",
        )
    stride = max(min(_HELD_BACK_SHARE, len(samples)), -(-len(samples) // _MOST_HELD_BACK))
    return [each for index, each in enumerate(samples, 1) if index % stride], samples[stride - 1 :: stride]
