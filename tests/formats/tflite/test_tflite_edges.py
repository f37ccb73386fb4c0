"""Each lowering against LiteRT's reference kernels, at the edge values of its types."""

import runpy
from dataclasses import replace
from itertools import zip_longest

import numpy as np
import pytest
from edge_values import IS_WHOLE, Findings, variants
from paths import ROOT

pytest.importorskip("ai_edge_litert")

from tflite_cases import CASES
from tflite_models import Converted, LiteRt, Spec, schema, single
from tflite_programs import PROGRAMS

import graphlathe as gl

FAMILIES = runpy.run_path(str(ROOT / "tools" / "list_tflite_operators.py"))["families"]()
COMBINING = ("ARG_", "CUMSUM", "L2_", "LOG_SOFTMAX", "MEAN", "REDUCE_", "SEGMENT", "SOFTMAX", "SUM", "TOPK", "UNSORTED")
ELEMENTWISE = {name for name in FAMILIES["Arithmetic and reductions"] if not name.startswith(COMBINING)}
OTHER_TYPES = ("int64", "int32")  # LiteRT takes narrower ones as quantised, and those have cases of their own.
OPS = sorted({each.name for each in CASES})
# LiteRT does not check these operands, and reads or writes outside its tensors.
INDEXED_BY = {"EMBEDDING_LOOKUP": 0, "FILL": 0, "RANGE": 0}
# It does that, or crashes, on these kinds.
FATAL = {"REVERSE_SEQUENCE": ["empty", "index"], "STRIDED_SLICE": ["empty", "index"]}
FATAL |= {
    name: ["empty"] for name in ("ATAN2", "MATRIX_SET_DIAG", "REVERSE_V2", "RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")
}


def is_plain(spec):
    return spec is not None and spec.scale is None


def retyped(case, dtype):
    """With the inputs and results of the type of its first input in another."""
    old = next(np.dtype(spec.dtype) for spec in case.operands if spec is not None and spec.role != "constant")

    def convert(spec):
        if not is_plain(spec) or spec.role != "input" or np.dtype(spec.dtype) != old:
            return spec
        with np.errstate(invalid="ignore"):
            return replace(spec, dtype=dtype, data=None if spec.data is None else spec.data.astype(dtype))

    outputs = convert(case.outputs) if isinstance(case.outputs, Spec) else list(map(convert, case.outputs))
    return replace(case, operands=tuple(map(convert, case.operands)), outputs=outputs)


def types_of(case):
    specs = (*case.operands, *([case.outputs] if isinstance(case.outputs, Spec) else case.outputs))
    return tuple((str(spec.dtype), spec.scale is None) for spec in specs if spec is not None)


def cases_of(op):
    """One case for each set of types, or in the long run all."""
    cases = [each for each in CASES if each.name == op]
    is_arithmetic = op in FAMILIES["Arithmetic and reductions"] and all(map(is_plain, cases[0].operands))
    others = [retyped(cases[0], dtype) for dtype in OTHER_TYPES if is_arithmetic]
    return cases + others if IS_WHOLE else list({types_of(each): each for each in reversed(cases + others)}.values())


def do_broadcast(arrays):
    """LiteRT does not check that of an empty operand, and writes outside its result."""
    return all(len(set(sizes) - {1}) <= 1 for sizes in zip_longest(*(each.shape[::-1] for each in arrays), fillvalue=1))


def examine_case(case, findings):
    model, arrays = single(case.name, case.operands, case.outputs, case.options, case.dynamic)
    roles = ("input", "either") if case.dynamic else ("input",)
    fed = [(port, spec) for port, spec in enumerate(case.operands) if spec is not None and spec.role in roles]
    is_data = [
        (spec.role == "input" and INDEXED_BY.get(case.name) != port) or spec.data.dtype.kind == "f"
        for port, spec in fed
    ]
    feeds = variants(arrays, is_data, case.name in ELEMENTWISE and case.dynamic)
    fixed = [index for index, (_, spec) in enumerate(fed) if spec.role != "input" or not case.dynamic]
    feeds = [
        (kind, feed)
        for kind, feed in feeds
        if all(feed[index].shape == arrays[index].shape for index in fixed)
        and kind not in FATAL.get(case.name, ())
        and (kind != "empty" or case.name not in ELEMENTWISE or do_broadcast(feed))
    ]
    examine_model(model, arrays, feeds, findings, case.tolerance * 10, case.steps or 0, reference=case.reference)


def examine_model(model, arrays, feeds, findings, tolerance, steps=0, **kernels):
    def original(feed):
        try:
            return LiteRt(model, **kernels).run(feed)
        except (RuntimeError, ValueError):
            return None

    if original(arrays) is None:
        return  # LiteRT does not have the operator for this type.
    try:
        result = Converted(model)
    except gl.Error:
        findings.counts["types that graphlathe refuses"] += 1
        return
    first = result.state

    def converted(feed):
        result.state = first
        return result.run(feed)

    for kind, feed in feeds:
        findings.compare(kind, feed, original, converted, tolerance, steps)


def examine(op):
    findings = Findings()
    for case in cases_of(op):
        examine_case(case, findings)
    return findings


@pytest.mark.parametrize("op", OPS)
def test_edge_values(op, record_property):
    findings = examine(op)
    record_property("counts", dict(findings.counts))
    findings.assert_only_listed("tflite.md", op)


def operators_in(program):
    names = {number: name for name, number in vars(schema.BuiltinOperator).items()}
    return {code.customCode or names[code.builtinCode] for code in program().model.operatorCodes}


@pytest.mark.parametrize("program", PROGRAMS)
def test_edge_values_in_whole_models(program, record_property):
    findings, vector = Findings(), np.float32([0.7, 0.2, -2.2])
    feeds = [(kind, feed) for kind, feed in variants([vector], [True], False) if kind != "empty"]
    kernels = {"reference": False, "delegate": program.__name__.startswith("mediapipe")}
    examine_model(program().to_bytes(), [vector], feeds, findings, 1e-4, **kernels)
    record_property("counts", dict(findings.counts))
    findings.assert_only_listed("tflite.md", *operators_in(program))


def test_every_row_of_the_table_is_examined():
    examined = set(OPS).union(*map(operators_in, PROGRAMS))
    assert {op for family in FAMILIES.values() for op in family} - examined == set()
