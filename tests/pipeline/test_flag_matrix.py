"""Each model under each flag, alone and in pairs, is refused with a reason or is right.

Right means that it passes ONNX's full checker, loads with ONNX Runtime's optimisations off and on, runs, and agrees, as
far as the original does each of those. By default a seeded sample of ONNX's backend tests runs.

    LATHE_MATRIX=1 LATHE_CORPUS=build/corpus pytest tests/pipeline/test_flag_matrix.py

runs all of them under all flags, and the models of `make corpus` too. LATHE_MATRIX is the share of the pairs of a model
and its flags that run.
"""

import os
import random
from collections import Counter
from copy import deepcopy
from functools import cached_property
from itertools import combinations, product
from pathlib import Path

import backend
import numpy as np
import onnx
import oracle
import pytest

import graphlathe as gl

SHARE = float(os.environ.get("LATHE_MATRIX", "0.008"))
CORPUS = sorted(Path(os.environ["LATHE_CORPUS"]).glob("*.onnx")) if "LATHE_CORPUS" in os.environ else []
SHARDS = 8
CHOICES = {
    "math": ["exact", "fast"],
    "opset": range(11, 29),
    "dtype": ["fp16"],
    "input_shapes": [True],
    "target": ["openvino", "opencv", "tensorrt"],
    "dynamic_batch": [True],
    "fold_limit": [0],
    "rename": [True],
}
FLAGS = [
    dict(zip(names, values, strict=True))
    for count in (0, 1, 2)
    for names in combinations(CHOICES, count)
    for values in product(*(CHOICES[name] for name in names))
]
REFUSALS = ("opset-unconvertible", "opset-range", "input-shape", "batch-mixed", "not-resizable")
CHECKER_ERRORS = (onnx.checker.ValidationError, onnx.shape_inference.InferenceError)


def run(model, feed, optimise):
    """On a copy of the feed: in training, BatchNormalization writes to its inputs."""
    return oracle.session(model, optimise, exact_int8=False).run(None, deepcopy(feed))


def outputs_of(model, feed, optimise):
    """None where the runtime does not load or run it."""
    try:
        return run(model, feed, optimise)
    except (*oracle.RUNTIME_ERRORS, RuntimeError):
        return None


def is_close(got, wanted, tolerance):
    """A float may be off by `tolerance` times the largest of its tensor."""
    if isinstance(wanted, list):
        return len(got) == len(wanted) and all(is_close(a, b, tolerance) for a, b in zip(got, wanted, strict=True))
    if not isinstance(wanted, np.ndarray):
        return got == wanted
    if (got.dtype, got.shape) != (wanted.dtype, wanted.shape):
        return False
    if wanted.dtype.kind != "f":
        return np.array_equal(got, wanted)
    tolerance = max(tolerance, 4 * float(np.finfo(wanted.dtype).eps))
    size = float(np.abs(wanted[np.isfinite(wanted)]).max(initial=0))
    return np.allclose(got, wanted, tolerance, tolerance * size + 1e-7, equal_nan=True)


class Subject:
    """A model as bytes or a path, with a feed."""

    def __init__(self, source, feed, is_random=False):
        self.source, self.feed, self.is_random = source, feed, is_random
        self.seen = set()

    @cached_property
    def is_valid(self):
        try:
            onnx.checker.check_model(self.source, full_check=True)
        except CHECKER_ERRORS:
            return False
        return True

    @cached_property
    def expected(self):
        return {optimise: outputs_of(self.source, self.feed, optimise) for optimise in (False, True)}

    @cached_property
    def expected_of_rounded_inputs(self):
        """Rounding the inputs is what float16 is asked for, however much an operator makes of it."""

        def rounded(data):
            is_single = isinstance(data, np.ndarray) and data.dtype == np.float32
            return data.astype(np.float16).astype(np.float32) if is_single else data

        return outputs_of(self.source, {name: rounded(data) for name, data in self.feed.items()}, False)

    def judge(self, flags, folder=None):
        """A large result goes to `folder`. Raises for a wrong one."""
        if flags.get("input_shapes"):
            tensors = {name: data for name, data in self.feed.items() if isinstance(data, np.ndarray)}
            flags = flags | {"input_shapes": {name: data.shape for name, data in tensors.items()}}
        if flags.get("rename"):
            flags = flags | {"rename": {port["name"]: "new " + port["name"] for port in gl.info(self.source).outputs}}
        try:
            simplified = gl.simplify(self.source, **flags)
        except gl.Error as error:
            assert error.code in REFUSALS, error
            return f"refused as {error.code}"
        if folder:
            simplified.save(result := folder / "result.onnx", external_data=True)
        else:
            result = simplified.to_bytes()
        identity = (result.read_bytes() if folder else result, str(simplified.summary.rewrites))
        if identity not in self.seen:
            self.check(result, bool(flags.get("dtype")))
            self.seen.add(identity)
        return "right" if self.expected[False] is not None else "valid, where the original does not run either"

    def check(self, result, in_float16):
        if self.is_valid:
            onnx.checker.check_model(result, full_check=True)
        for optimise, expected in self.expected.items():
            if expected is None:
                continue
            actual = run(result, self.feed, optimise)
            agrees = self.is_random or is_close(actual, expected, 2e-2 if in_float16 else 1e-4)
            assert agrees or (in_float16 and is_close(actual, self.expected_of_rounded_inputs, 2e-2)), (
                f"it differs, with optimisations {'on' if optimise else 'off'}"
            )


def with_dynamic_inputs(model):
    for value in model.graph.input:
        for dim in value.type.tensor_type.shape.dim:
            dim.Clear()
    return model.SerializeToString()


def backend_subjects(case):
    """As it is, and with dynamic inputs for `input_shapes` to fix."""
    model = case.model()
    feed = dict(zip((value.name for value in model.graph.input), case.inputs, strict=True))
    draws = {"Bernoulli", "RandomUniformLike"} & oracle.operators(model).keys()
    is_random = bool(draws) or "training_dropout" in case.name
    return Subject(case.encoded, feed, is_random), Subject(with_dynamic_inputs(model), feed, is_random)


def run_matrix(name, subjects, tally, failures, folder=None):
    chance = random.Random(name)
    for flags in (flags for flags in FLAGS if chance.random() < SHARE):
        try:
            tally[subjects["input_shapes" in flags].judge(flags, folder)] += 1
        except (AssertionError, *CHECKER_ERRORS, *oracle.RUNTIME_ERRORS) as failure:
            tally["FAILED"] += 1
            failures.append(f"{name} {flags}: {' '.join(str(failure).split())[:240]}")


@pytest.fixture
def record(capsys, request):
    """A tally and a list of failures, which are shown when the test calls the third."""
    tally, failures = Counter(), []

    def conclude():
        with capsys.disabled():
            print(f"\n{request.node.name}:", ", ".join(f"{count} {what}" for what, count in tally.most_common()))
        if failures:
            pytest.fail("\n".join(failures), pytrace=False)
        assert tally["right"] > 0

    return tally, failures, conclude


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("shard", range(SHARDS))
def test_backend_tests(shard, record):
    tally, failures, conclude = record
    for case in backend.cases()[shard::SHARDS]:
        run_matrix(case.name, backend_subjects(case), tally, failures)
    conclude()


@pytest.mark.parametrize("path", CORPUS, ids=lambda path: getattr(path, "stem", None))
def test_corpus(path, record, tmp_path):
    tally, failures, conclude = record
    with np.load(path.with_suffix(".npz")) as data:
        subject = Subject(path, {key.split("/", 2)[2]: data[key] for key in data if key.startswith("0/in/")})
    run_matrix(path.stem, (subject, subject), tally, failures, tmp_path)
    conclude()
