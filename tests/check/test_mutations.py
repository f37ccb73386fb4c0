"""`check` against ONNX's checker and ONNX Runtime's loader, on valid models with one random change each."""

import os
import random
import re
from collections import Counter

import onnx
import oracle
import pytest
from mutations import mutate, name_nodes

import graphlathe as gl

MUTATIONS_PER_MODEL = int(os.environ.get("LATHE_MUTATIONS", "250"))

# What the oracles refuse, though a runtime may run it.
WARNINGS_THAT_COUNT = {"stale-shape", "no-cpu-kernel", "custom-operator", "opset-too-new"}

MODELS = {
    "convolutions": """g (float[n,2,6,6] x) => (float[n,2] y)
        <float[2,2,1,1] w = {1,2,3,4}, float[2] b = {1,2}, float[2,2] m = {1,2,3,4}, int64[8] p = {0,0,1,1,0,0,1,1},
         float[4] scales = {1,1,2,2}, float[n,2,8,8] c> {
        padded = Pad <mode="edge"> (x, p)
        c = Conv <group=1, kernel_shape=[1,1], strides=[1,1], pads=[0,0,0,0], dilations=[1,1]> (padded, w, b)
        normal = BatchNormalization <epsilon=0.001> (c, b, b, b, b)
        r = LeakyRelu <alpha=0.1> (normal)
        pooled = MaxPool <kernel_shape=[2,2], strides=[2,2], auto_pad="VALID"> (r)
        large = Resize <mode="linear"> (pooled, "", scales)
        sum = Add(large, c)
        mean = GlobalAveragePool(sum)
        flat = Flatten <axis=1> (mean)
        dense = Gemm <transB=1> (flat, m, b)
        y = Softmax <axis=1> (dense)
    }""",
    "attention": """g (int64[2,3] ids, bool[2,3] mask) => (float[2,3,4] y, int64[2,3] best)
        <float[2,4] table = {1,2,3,4,5,6,7,8}, float[4] gain = {1,1,1,1}, int64[1] one = {1}, float low = {-99},
         int64[3] shape = {2,3,4}, float[2,3,4] e> {
        e = Gather <axis=0> (table, ids)
        normal = LayerNormalization <axis=-1> (e, gain, gain)
        q, k = Split <axis=2, num_outputs=2> (normal)
        kt = Transpose <perm=[0,2,1]> (k)
        scores = MatMul(q, kt)
        wide = Unsqueeze(mask, one)
        masked = Where(wide, scores, low)
        mixed = MatMul(masked, k)
        both = Concat <axis=2> (mixed, q)
        y = Reshape(both, shape)
        top = ArgMax <axis=2, keepdims=0> (y)
        narrow = Cast <to=6> (top)
        best = Cast <to=7> (narrow)
    }""",
    "loop": """g (float[2] x, bool flag) => (float[2] y, float[3,2] trace) <int64 n = {3}, bool go = {1}> {
        start = Relu(x)
        y, trace = Loop(n, go, start) <body = body (int64 i, bool c, float[2] v) => (bool c2, float[2] v2, float[2] t) {
            c2 = Identity(c)
            step = Cast <to=1> (i)
            v2 = If(flag) <then_branch = yes () => (float[2] a) { a = Add(v, step) },
                           else_branch = no () => (float[2] b) <float[2] k = {1,2}> { b = Mul(x, k) }>
            t = Neg(v2)
        }>
    }""",
    "scan": """g (float[3,1,2] x, float[1,2] h) => (float[1,2] last, float[3,1,1,1] y)
        <float[1,1,2] w = {1,2}, float[1,1,1] r = {1}> {
        last, all = Scan(h, x) <num_scan_inputs=1, scan_input_axes=[0], scan_output_directions=[0],
                body = body (float[1,2] s, float[1,2] e) => (float[1,2] s2, float[1,2] o) {
            s2 = Add(s, e)
            o = Tanh(s2)
        }>
        y = RNN <hidden_size=1, direction="forward"> (all, w, r)
    }""",
}


def complaints(model):
    """What ONNX's checker and ONNX Runtime's loader each say; empty for one that takes the model."""
    said = []
    for judge in (lambda: onnx.checker.check_model(model, full_check=True), lambda: oracle.session(model)):
        try:
            judge()
            said.append("")
        except Exception as error:
            said.append(" ".join(str(error).split()))
    return said


def judge_mutation(model, node):
    """A verdict, and what is wrong with ours, if anything is."""
    checker, runtime = complaints(model)
    result = gl.check(model)
    found = result.errors + [each for each in result.warnings if each.code in WARNINGS_THAT_COUNT]
    if not runtime and model.ir_version >= 3:
        try:
            gl.simplify(model)
        except gl.Error as error:
            return "refused", f"ONNX Runtime loads it, but simplify says: {error}"
    if not checker and not runtime:
        return ("only we refuse it" if result.errors else "valid"), ""
    if not found:
        return "missed", f"{checker} | {runtime}"
    # A change may be harmless where it is, and break a node further on. The oracles then name that one.
    nodes = set(re.findall(r"N\d+N", checker + runtime))
    if node is None and (model.ir_version < 3 or any(each.code.startswith("tensor-") for each in found)):
        return "found", ""  # The place of a fault in the header or a tensor is there, whichever node stumbles over it.
    if nodes and not any(name in str(each) for each in found for name in nodes | {node or ""} - {""}):
        return "misplaced", f"{checker} | {runtime} | {result}"
    return ("found at its node" if nodes else "found"), ""


@pytest.mark.parametrize("name", MODELS)
def test_each_fault_that_an_oracle_sees_is_reported_at_its_node(name, capsys):
    original = name_nodes(oracle.parse(MODELS[name]))
    assert complaints(original) == ["", ""]
    assert gl.check(original).diagnostics == []
    verdicts, failures = Counter(), []
    for seed in range(MUTATIONS_PER_MODEL):
        model, kind, node = mutate(original, random.Random(seed))
        verdict, failure = judge_mutation(model, node)
        verdicts[verdict] += 1
        if failure:
            failures.append(f"seed {seed}, {kind} at {node}, {verdict}: {failure[:700]}")
    with capsys.disabled():
        print(f"\n{name}:", ", ".join(f"{count} {verdict}" for verdict, count in verdicts.most_common()))
    assert not failures, "\n".join(failures)
    assert verdicts["found"] + verdicts["found at its node"] > MUTATIONS_PER_MODEL / 2
