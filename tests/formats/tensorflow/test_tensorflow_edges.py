"""Each lowering against TensorFlow, at the edge values of its types."""

import contextlib
import functools
import re
from dataclasses import replace

import numpy as np
import pytest
from edge_values import IS_WHOLE, Findings, variants
from oracle import session, to_proto
from paths import ROOT
from tensorflow_cases import Fed, all_cases
from tensorflow_oracle import as_array, build, feed_of, frames, normal, open_session, tf
from tensorflow_programs import PROGRAMS, STRAIGHT_PROGRAMS, aged

import graphlathe as gl

PAGE = (ROOT / "docs/tensorflow.md").read_text()
FAMILIES = {
    family: names.split(", ") for family, names in re.findall(r"^\| ([^|]+) \| \d+ \| (.*) \|$", PAGE, re.MULTILINE)
}
ELEMENTWISE = {*FAMILIES["Math"], "Relu", "Relu6", "Elu", "Selu", "Softplus", "Softsign", "LeakyRelu"}
OTHER_TYPES = ("int64", "int32", "uint8", "int8", "uint32", "uint64", "float64") if IS_WHOLE else ("int64", "int32")
STRINGS = set(FAMILIES["Strings and tables"])
# TensorFlow crashes on these, never ends, fills the memory, or leaves a result unwritten.
FATAL = {"AdjustHue": ["infinite"], "Range": ["large"], "until_large": ["empty"], "cut_and_joined": ["empty"]}
FATAL |= {"BlockLSTM": ["index"], "BlockLSTMV2": ["index"]}
FATAL["Einsum"] = ["empty"]  # Here it is ONNX Runtime that crashes, unless the conversion has `empty_inputs`.
OPS = sorted({each.op for each in all_cases() if each.fed()})


def retyped(case, dtype):
    """With all operands of the type of its first data in another."""
    old = next((leaf.array.dtype for leaf in case.fed() if not leaf.fixed), None)

    def convert(leaf):
        if isinstance(leaf, Fed):
            return Fed(convert(leaf.array)) if not leaf.fixed else leaf
        if not isinstance(leaf, np.ndarray | np.generic) or leaf.dtype != old:
            return leaf
        return np.asarray(np.abs(leaf) if dtype.startswith("u") else leaf).astype(dtype)

    with np.errstate(invalid="ignore"):
        return replace(case, arguments=tf.nest.map_structure(convert, case.arguments))


def types_of(case):
    return tuple(leaf.array.dtype.name for leaf in case.fed()), case.arguments.get("DstT")


def cases_of(op):
    """One case for each set of types, or in the long run all."""
    cases = [each for each in all_cases() if each.op == op and each.fed()]
    by_types = {}
    for each in cases + [retyped(each, dtype) for each in cases[:1] for dtype in OTHER_TYPES if op not in STRINGS]:
        by_types.setdefault(types_of(each), each)
    return (
        cases + [each for each in by_types.values() if not any(each is own for own in cases)]
        if IS_WHOLE
        else list(by_types.values())
    )


def examine_case(case, findings):
    arrays = [leaf.array for leaf in case.fed()]
    try:
        graph, outputs = build(case, arrays, [leaf.dynamic_shape() for leaf in case.fed()])
    except (TypeError, ValueError):
        return  # TensorFlow does not have the operator for this type.
    feeds = variants(arrays, [not leaf.fixed for leaf in case.fed()], case.op in ELEMENTWISE)
    feeds = [(kind, feed) for kind, feed in feeds if kind not in FATAL.get(case.op, ())]
    if case.op in ("LowerBound", "UpperBound"):
        feeds = [(kind, [np.sort(feed[0]), *feed[1:]]) for kind, feed in feeds]
    examine_graph(graph, outputs, arrays, feeds, case.tolerance * 5, findings)


def examine_graph(graph, outputs, arrays, feeds, tolerance, findings):
    def original(feed):
        try:
            return [as_array(each) for each in runner.run(outputs, feed_of(feed))]
        except (tf.errors.OpError, ValueError):
            return None

    with open_session(graph) as runner:
        if original(arrays) is None:
            return
        try:
            model = session(to_proto(gl.convert(aged(graph.as_graph_def()).SerializeToString(), outputs=outputs)))
        except gl.Error:
            findings.counts["types that graphlathe refuses"] += 1
            return
        taken = {each.name for each in model.get_inputs()}

        def converted(feed):
            return model.run(None, {name: each for name, each in feed_of(feed).items() if name in taken})

        for kind, feed in feeds:
            findings.compare(kind, feed, original, converted, tolerance)


def examine(op):
    findings = Findings()
    for case in cases_of(op):
        examine_case(case, findings)
    return findings


@pytest.mark.parametrize("op", OPS)
def test_edge_values(op, record_property):
    findings = examine(op)
    record_property("counts", dict(findings.counts))
    findings.assert_only_listed("tensorflow.md", op)


MATRIX = normal(5, 3)
WHOLE = [(each, False) for each in PROGRAMS + STRAIGHT_PROGRAMS] + [(each, True) for each in PROGRAMS]


@functools.cache
def graph_of(program, in_frames):
    with frames() if in_frames else contextlib.nullcontext():
        return build(program, [MATRIX], [[None, 3]])


def operators_in(graph):
    graph = aged(graph.as_graph_def())
    return {node.op for nodes in (graph.node, *(each.node_def for each in graph.library.function)) for node in nodes}


@pytest.mark.parametrize(("program", "in_frames"), WHOLE)
def test_edge_values_in_whole_graphs(program, in_frames, record_property):
    findings = Findings()
    fatal = FATAL.get(program.__name__, ())
    feeds = [(kind, feed) for kind, feed in variants([MATRIX], [True], False) if kind not in fatal]
    examine_graph(*graph_of(program, in_frames), [MATRIX], feeds, 1e-3, findings)
    record_property("counts", dict(findings.counts))
    findings.assert_only_listed("tensorflow.md", *operators_in(graph_of(program, in_frames)[0]))


def test_every_row_of_the_table_is_examined():
    examined = set(OPS).union(*(operators_in(graph_of(*each)[0]) for each in WHOLE))
    assert {op for names in FAMILIES.values() for op in names} - examined == set()
