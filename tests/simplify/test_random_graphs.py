"""Seeded random graphs, run on ONNX Runtime before and after `simplify`, at each `--math` level and with drawn flags.

    LATHE_GRAPHS=20000 LATHE_SEED=0 pytest tests/simplify/test_random_graphs.py

tries that many seeds, from that one on. A fault is shown on the smallest part of its graph that still has one.

Each level is held to its promise: `exact` on every feed, `safe` on those of ordinary size, and `fast`, like float16,
where all values are tame. An element may differ as far as rounding alone moves it in the original. Beyond that, only
the two exceptions for empty tensors are excused, only where the summary states them, and never with `empty_inputs`.
"""

import os
from collections import Counter
from dataclasses import dataclass
from functools import cached_property

import facts
import numpy as np
import onnx
import oracle
import pytest
from generator.feeds import Feed, feeds_of, is_defined
from generator.graph import RandomGraph
from generator.growth import grow
from generator.rounding import Envelope
from oracle import RUNTIME_ERRORS

import graphlathe as gl

COUNT = int(os.environ.get("LATHE_GRAPHS", "250"))
FIRST = int(os.environ.get("LATHE_SEED", "0"))
BATCH = 250
MOST_SHRUNK = 5  # Of a batch: shrinking costs many runs.
LEVELS = ["exact", "safe", "fast"]
NEWEST_OPSET = 28
CHECKER_ERRORS = (onnx.checker.ValidationError, onnx.shape_inference.InferenceError)


@dataclass
class Run:
    feed: Feed
    values: dict  # Of the original, by name.

    @cached_property
    def keeps_ordinary(self):
        """The premise of the assumed ranges. Of large inputs, a layer can make more than float16 holds."""
        halves = [array for array in self.values.values() if array.dtype == np.float16]
        return self.feed.is_ordinary and not (self.feed.kind == "large" and any(np.isinf(x).any() for x in halves))


class FaultError(Exception):
    pass


def draw_flags(g):
    flags = {"opset": g.pick([23, g.pick(range(max(g.opset, 13), NEWEST_OPSET + 1))])} if g.chance(0.3) else {}
    flags["opset"] = max(flags.get("opset", 0), g.opset)
    flags |= {
        "dtype": "fp16" if g.chance(0.15) else None,
        "empty_inputs": g.chance(0.2),
        "fixed_sizes": g.chance(0.15),
    }
    if g.chance(0.15):
        flags["opset"] = g.pick([11, 12, 13, 17])
    return flags


def passes_checker(model):
    try:
        onnx.checker.check_model(model, full_check=True)
    except CHECKER_ERRORS:
        return False
    return True


class Trial:
    """A graph with its outputs, and what the original gives on each feed."""

    def __init__(self, g, seed, outputs, flags, tally, cuts=()):
        self.g, self.outputs, self.tally = g, outputs, tally
        self.model = g.model(list(outputs), cuts)
        self.options = {name: value for name, value in flags.items() if name != "fixed_sizes"}
        feeds = feeds_of(g, self.model, seed)
        if flags["fixed_sizes"]:
            self.options["input_shapes"] = {name: array.shape for name, array in feeds[0].arrays.items()}
            feeds = [feeds[0], *(feed for feed in feeds if feed.kind != "plain")]
        self.runs = list(self.run_original(feeds))

    def run_original(self, feeds):
        reveal = facts.revealing(self.model)
        for feed in feeds:
            values = reveal(feed.arrays)
            if is_defined(self.model, feed.arrays | values):
                self.tally[f"{feed.kind} feeds"] += 1
                yield Run(feed, values)
            else:
                self.tally["feeds on which the standard defines no result"] += 1

    @cached_property
    def envelope(self):
        return Envelope(self.g, self.model, bool(self.options["dtype"]))

    def check_facts(self):
        inferred = facts.inferred(self.model, [run.feed.arrays for run in self.runs])
        for number, run in enumerate(self.runs):
            for name, array in run.values.items():
                if fault := facts.false_fact(inferred[name], number, array, run.keeps_ordinary):
                    raise FaultError(f"{name} {fault}, on the {run.feed.kind} feed {run.feed.arrays}")
        self.tally["values whose facts hold"] += len(inferred)

    def check_level(self, level, sessions):
        simplified = gl.simplify(self.model, math=level, **self.options)
        self.tally["rewrites"] += sum(simplified.summary.rewrites.values())
        encoded = simplified.to_bytes()
        if not self.options["dtype"]:
            self.check_second_run(encoded, level)
        if encoded in sessions:  # A stricter level made the same.
            return
        sessions.add(encoded)
        if not passes_checker(encoded) and passes_checker(self.model):
            onnx.checker.check_model(encoded, full_check=True)
        self.check_loads_optimised(encoded)
        session, remarks = oracle.session(encoded), " ".join(simplified.summary.remarks)
        may_excuse = not self.options["empty_inputs"] and level != "exact"
        for run in self.runs:
            if run.feed.is_empty and may_excuse and "takes no empty" in remarks:
                self.tally["empty feeds excused for a kernel"] += 1
            elif run.feed.is_empty and may_excuse and "both 0" in remarks and is_empty_on_two_axes(run):
                self.tally["empty feeds excused for two empty axes"] += 1
            else:
                self.compare(level, run, session.run(None, run.feed.arrays))

    def check_second_run(self, encoded, level):
        """An Identity that only names an output is removed and written again. So is the mend of a quirk."""
        again = gl.simplify(encoded, math=level, empty_inputs=self.options["empty_inputs"])
        rewrites = again.summary.rewrites
        nodes = oracle.nodes(oracle.to_proto(encoded).graph)
        is_mended = any((node.op_type, len(node.input)) in (("Compress", 2), ("Concat", 1)) for node in nodes)
        did_more = rewrites.keys() - {"noop-identity"} and not is_mended
        if did_more or oracle.operators(again) != oracle.operators(encoded):
            raise FaultError(f"a second run did more: {rewrites}")

    def check_loads_optimised(self, encoded):
        try:
            oracle.session(encoded, optimise=True, exact_int8=False)
        except RUNTIME_ERRORS:
            if oracle.loads(self.model, optimise=True):
                raise

    def compare(self, level, run, results):
        for (value, is_tame), got in zip(self.outputs.items(), results, strict=True):
            tame = is_tame and run.feed.kind == "plain"
            promised = tame if self.options["dtype"] or level == "fast" else level == "exact" or run.feed.is_ordinary
            if promised and (message := self.difference(run, value.name, got)):
                raise FaultError(f"{message}, on the {run.feed.kind} feed {run.feed.arrays}")

    def difference(self, run, name, got):
        wanted = run.values[name]
        if (got.dtype, got.shape) != (wanted.dtype, wanted.shape):
            return f"{name} is {got.dtype}{list(got.shape)}, not {wanted.dtype}{list(wanted.shape)}"
        tolerance = 0 if got.dtype.kind != "f" else 1e-3 if got.dtype == np.float16 or self.options["dtype"] else 1e-5
        with np.errstate(all="ignore"):
            wrong = ~np.isclose(got.astype(np.float64), wanted.astype(np.float64), tolerance, tolerance, equal_nan=True)
            if not wrong.any():
                return None
            wrong &= ~self.envelope.holds(run.feed.arrays, name, got)
        self.tally["ill-conditioned outputs"] += not wrong.any()
        return f"{name} has {got[wrong][0]}, not {wanted[wrong][0]}" if wrong.any() else None


def is_empty_on_two_axes(run):
    return any(array.shape.count(0) > 1 for array in (*run.feed.arrays.values(), *run.values.values()))


def find_fault(g, seed, outputs, steps, flags, tally, cuts=()):
    """The first of `steps` at which something is wrong, with what it is; or None. A step is a level, or `facts`."""
    try:
        trial, results = Trial(g, seed, outputs, flags, tally, cuts), set()
    except RUNTIME_ERRORS:
        # The nodes run one by one, but the runtime's own inference objects to them together.
        tally["graphs that do not load"] += 1
        return None
    for step in steps:
        try:
            trial.check_facts() if step == "facts" else trial.check_level(step, results)
        except (FaultError, gl.Error, *RUNTIME_ERRORS, *CHECKER_ERRORS) as error:
            if not isinstance(error, gl.Error) or error.code != "opset-unconvertible":
                return step, f"{type(error).__name__}: {error}"
            tally["refusals of an opset"] += 1
    return None


def shrunk(g, seed, outputs, step, flags):
    """Drops outputs, moves them up, and turns inner values into inputs, for as long as a fault remains."""

    def fault(outputs, cuts=()):
        return find_fault(g, seed, outputs, [step], flags, Counter(), cuts)

    for value in list(outputs):
        fewer = {other: is_tame for other, is_tame in outputs.items() if other is not value}
        outputs = fewer if fewer and fault(fewer) else outputs
    inner = [g.values[node.output[0]] for node in g.model(list(outputs)).graph.node if len(node.output) == 1]
    inner = [value for value in inner if value.name[0] == "v"]
    is_tame = all(outputs.values())
    outputs = next(({value: is_tame} for value in inner if fault({value: is_tame})), outputs)
    cuts = []
    for value in reversed(inner):
        if value not in outputs and np.isfinite(value.data[0]).all() and fault(outputs, [*cuts, value.name]):
            cuts.append(value.name)
    trial = Trial(g, seed, outputs, flags, Counter(), cuts)
    report = f"{fault(outputs, cuts)[1][:600]}\n{onnx.printer.to_text(trial.model)}"
    try:
        result = gl.simplify(trial.model, math=step, **trial.options)
    except gl.Error:
        return report
    return f"{report}\nbecame, by {result.summary.rewrites},\n{onnx.printer.to_text(oracle.to_proto(result).graph)}"


def try_seed(seed, tally):
    """A report of the fault, if there is one."""
    g = RandomGraph(seed)
    outputs, flags = grow(g), draw_flags(g)
    tally.update({"graphs": 1, "with an empty dimension": int(0 in g.worlds[-1].values())})
    fault = find_fault(g, seed, outputs, ["facts", *LEVELS], flags, tally)
    if fault is None:
        return None
    step, message = fault
    tally["faults"] += 1
    report = shrunk(g, seed, outputs, step, flags) if tally["faults"] <= MOST_SHRUNK else message[:300]
    return f"seed {seed}, {step}, {flags}: {report}"


@pytest.mark.parametrize("first", range(FIRST, FIRST + COUNT, BATCH))
def test_simplifying_preserves_results(first, capsys):
    tally = Counter()
    reports = [try_seed(seed, tally) for seed in range(first, min(first + BATCH, FIRST + COUNT))]
    with capsys.disabled():
        print(f"\nseeds from {first}:", ", ".join(f"{count} {what}" for what, count in tally.items()))
    if any(reports):
        pytest.fail("\n\n".join(filter(None, reports)), pytrace=False)
    assert tally["graphs that do not load"] <= 1 + tally["graphs"] // 20
    assert tally["refusals of an opset"] <= 3 + tally["graphs"] // 20
