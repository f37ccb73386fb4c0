"""Runs each case of tests/*/cases/**/*.onnxtxt through `simplify`, and on ONNX Runtime before and after.

A case starts at a line `## name`. Notes and a graph in ONNX's text syntax follow; the graph needs no name, and no
header unless it imports other domains. Notes above the first case hold for every case that does not give its own.

    ## double negation
    # expect: Tanh
    (float[N,4] x) => (float[N,4] y) { a = Neg(x)  b = Neg(a)  y = Tanh(b) }

    # expect: Add*2 Relu      all operators left, subgraphs included; or `nothing`, or `unchanged` (required)
    # fires: 24 noop-cast     rules and passes that must fire, by name or number
    # never: 25               those that must not
    # opsets: 11 18           the case runs at each (default: 18)
    # options: math=fast only_rules=2,3 opset=23 freeze_initializers=true     keywords of `gl.simplify`
    # tolerance: 1e-3         relative and absolute (default: 1e-5)
    # range: x [0.5, 3]       of an input's values (default: -3 to 3)
    # shapes: x [[2, 0], [1, 3]]     of an input, in turn (default: each dynamic dimension 1, then 2 to 5, by name)
    # feeds: n [0, 3, [1, NaN]]      values of an input, in turn

Any other line that starts with `#` is a comment.
"""

import json
import re
from collections import Counter
from dataclasses import dataclass
from functools import cache

import numpy as np
import onnx
import oracle
import pytest
from paths import TESTS

import graphlathe as gl

NOTE = re.compile(r"^# (expect|fires|never|opsets|options|tolerance|(?:range|shapes|feeds): \S+):? +(.+)$", re.M)
LIST_OPTIONS = ("only_rules", "enable_rules", "disable_rules")
RUNS = 4


@dataclass
class Case:
    notes: dict
    text: str
    opset: int

    def words(self, key):
        return self.notes.get(key, "").split()

    def about(self, key, name, default=None):
        note = self.notes.get(f"{key}: {name}")
        return json.loads(note) if note else default

    def model(self):
        text = re.sub(r"^\s*#.*$", "", self.text, flags=re.M).strip()
        text = re.sub(r"^(<[^>]*>\s*)?\(", r"\1case (", text)
        needed = onnx.helper.find_min_ir_version_for([onnx.helper.make_opsetid("", self.opset)])
        return oracle.parse(text, self.opset, max(needed, 7))

    def options(self):
        pairs = (word.split("=") for word in self.words("options"))
        return {
            key: value.split(",") if key in LIST_OPTIONS else value if key == "math" else json.loads(value)
            for key, value in pairs
        }


def read_cases():
    for path in sorted(TESTS.rglob("cases/**/*.onnxtxt")):
        shared, *sections = re.split(r"^## ", path.read_text(encoding="utf-8"), flags=re.M)
        assert sections, f"{path} has no line that starts with '## '"
        for section in sections:
            name, text = section.split("\n", 1)
            notes = dict(NOTE.findall(shared) + NOTE.findall(text))
            for opset in notes.get("opsets", "18").split():
                label = f"{path.relative_to(TESTS).with_suffix('')}:{name.strip().replace(' ', '-')}@{opset}"
                yield pytest.param(Case(notes, text, int(opset)), id=label)


def draw(case, value, run, sizes, rng):
    tensor = value.type.tensor_type
    dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
    if feeds := case.about("feeds", value.name):
        return np.array(feeds[run % len(feeds)], dtype)
    shape = [
        dim.dim_value
        if dim.HasField("dim_value")
        else sizes.setdefault(dim.dim_param, rng.integers(2, 6) if run else 1)
        for dim in tensor.shape.dim
    ]
    if shapes := case.about("shapes", value.name):
        shape = shapes[run % len(shapes)]
    if dtype.kind == "b":
        return np.array(rng.random(shape) < 0.5 if shape else run % 2 == 0)
    low, high = case.about("range", value.name, (0 if dtype.kind == "u" else -3, 3))
    return np.array(rng.integers(low, high + 1, shape) if dtype.kind in "iu" else rng.uniform(low, high, shape), dtype)


def feeds_for(case, model):
    defaults = {tensor.name for tensor in model.graph.initializer}
    inputs = [value for value in model.graph.input if value.name not in defaults]
    listed = [len(case.about(key, value.name, ())) for key in ("feeds", "shapes") for value in inputs]
    for run in range(max([RUNS, *listed])):
        rng, sizes = np.random.default_rng(run), {}
        yield {value.name: draw(case, value, run, sizes, rng) for value in inputs}


def expected_operators(case, original):
    words = case.words("expect")
    assert words, "the case has no '# expect:' line"
    if words == ["unchanged"]:
        return oracle.operators(original)
    counts = Counter()
    for word in words if words != ["nothing"] else []:
        name, _, count = word.partition("*")
        counts[name] += int(count or 1)
    return counts


@cache
def rule_names():
    return {key: rule.name for rule in gl.list_rules() for key in (rule.name, str(rule.number))}


@pytest.mark.parametrize("case", list(read_cases()))
def test_rewrite(case):
    original = case.model()
    onnx.checker.check_model(original, full_check=True)
    simplified = gl.simplify(original, **case.options())
    result, fired = oracle.to_proto(simplified), simplified.summary.rewrites
    shown = f"{fired}\n{onnx.printer.to_text(result)}"

    tolerance = float(case.notes.get("tolerance", 1e-5))
    oracle.assert_same_results(original, result, list(feeds_for(case, original)), tolerance, tolerance)
    assert oracle.operators(result) == expected_operators(case, original), shown
    assert all(rule_names()[rule] in fired for rule in case.words("fires")), shown
    assert not any(rule_names()[rule] in fired for rule in case.words("never")), shown
    again = gl.simplify(result, **case.options())
    assert oracle.operators(again) == oracle.operators(result), f"a second run did more: {again.summary.rewrites}"
