"""Each lowering of a TFLite operator, against LiteRT's reference kernels."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from oracle import assert_close
from paths import ROOT

pytest.importorskip("ai_edge_litert")

from tflite_cases import CASES
from tflite_models import Converted, LiteRt, assert_converts, single

NAMED = [pytest.param(case, id=f"{case.name}-{index}") for index, case in enumerate(CASES)]


def check(case, dynamic=False, **options):
    model, feed = single(case.name, case.operands, case.outputs, case.options, dynamic)
    feeds = [feed] * (5 if case.stateful else 1)
    return assert_converts(model, feeds, case.steps, case.tolerance, case.reference, **options)


@pytest.mark.parametrize("case", NAMED)
def test_operator(case):
    check(case)
    check(case, opset=13, optimise=True)
    if case.dynamic:
        check(case, dynamic=True)
        check(case, dynamic=True, opset=23)


def test_the_docs_list_the_operators_and_each_has_a_test():
    tests = Path(__file__).parent
    tool = runpy.run_path(str(ROOT / "tools" / "list_tflite_operators.py"))
    assert tool["table"]() in tool["PAGE"].read_text(), "run tools/list_tflite_operators.py"
    others = (tests / "test_tflite_models.py").read_text() + (tests / "tflite_programs.py").read_text()
    names = {name for family in tool["families"]().values() for name in family}
    assert len(names) >= 130
    assert not {name for name in names - {case.name for case in CASES} if f'"{name}"' not in others}


def has_real_result(case):
    """An int32 result stays what it is."""
    return case.steps is not None and not case.stateful and case.outputs.dtype != "int32"


def real(array, spec):
    return (array.astype(np.float32) - spec.zero) * np.float32(spec.scale) if spec.scale is not None else array


@pytest.mark.parametrize("case", [each for each in NAMED if has_real_result(each.values[0])])
def test_dequantized_operator(case):
    model, feed = single(case.name, case.operands, case.outputs, case.options)
    converted = Converted(model, dequantize=True)
    assert not {"QuantizeLinear", "DequantizeLinear"} & {node.op_type for node in converted.proto.graph.node}
    fed = [spec for spec in case.operands if spec is not None and spec.role == "input"]
    actual = converted.run([real(array, spec) for array, spec in zip(feed, fed, strict=True)])
    expected = real(LiteRt(model).run(feed)[0], case.outputs)
    assert_close(actual, [expected], rtol=0, atol=max(1.5, case.steps + 0.5) * case.outputs.scale)
