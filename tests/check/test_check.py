"""`check`: each rule broken alone, and no false error on valid models."""

import backend
import onnx
import pytest
from oracle import parse

import graphlathe as gl


def simple(body, signature="(float[2] x) => (float[2] y)"):
    return f"g {signature} {{ {body} }}"


def branch(then="() => (float[2] a) { a = Neg(x) }", condition="bool c", outputs="y"):
    return f"""g ({condition}, float[2] x) => (float[2] y) {{
        [here] {outputs} = If(c) <then_branch = t {then}, else_branch = e () => (float[2] b) {{ b = Abs(x) }}> }}"""


def loop(
    inputs='n, "", x',
    arguments="int64 i, bool c, float[2] v",
    results="bool d, float[2] w",
    body="d = Identity(c)\n w = Neg(v)",
    outputs="y",
):
    return f"""g (float[2] x) => (float[2] y)
    <int64 n = {{3}}, int64 most = {{9223372036854775807}}, bool yes = {{1}}>
    {{
        [here] {outputs} = Loop({inputs}) <body = b ({arguments}) => ({results}) {{ {body} }}> }}"""


def scan(scanned=1, arguments="float[2] s, float[2] e", results="float[2] t", body="t = Add(s, e)"):
    return f"""g (float[2] x, float[3,2] xs) => (float[2] y) {{
        [here] y = Scan(x, xs) <num_scan_inputs = {scanned}, body = b ({arguments}) => ({results}) {{ {body} }}> }}"""


def with_functions(*functions, call="local.F(x)"):
    header = '<ir_version: 10, opset_import: ["" : 18, "local" : 1]>\n'
    return header + simple(f"[here] y = {call}") + "".join(functions)


def function(body, name="F", opset=18):
    return f'\n<domain: "local", opset_import: ["" : {opset}, "local" : 1]>\n{name} (a) => (b) {{ {body} }}'


def label_encoder(attributes):
    header = '<ir_version: 10, opset_import: ["" : 18, "ai.onnx.ml" : 2]>\n'
    return header + simple(f"[here] y = ai.onnx.ml.LabelEncoder <{attributes}> (x)")


REFERRING = "b = Softmax <axis: int = @k> (a)"

ERRORS = [
    ("undefined-value", simple("[here] y = Add(x, z)")),
    ("duplicate-value", simple("y = Neg(x)\n [here] y = Abs(x)")),
    ("duplicate-node", simple("[here] t = Neg(x)\n [here] y = Abs(t)")),
    ("cycle", simple("[here] y = Add(x, t)\n t = Neg(y)")),
    ("unsorted-nodes", simple("[here] y = Neg(t)\n t = Neg(x)")),
    ("unknown-operator", simple("[here] y = Rleu(x)")),
    ("unknown-operator", simple("[here] y = Gelu(x)")),
    ("deprecated-operator", simple("[here] y = Upsample(x, x)")),
    ("missing-opset", simple("[here] y = example.Op(x)")),
    ("input-count", simple("[here] y = Add(x)")),
    ("output-count", simple("[here] y, z = Neg(x)")),
    ("missing-input", simple('[here] y = Add(x, "")')),
    ("unknown-attribute", simple("[here] y = Softmax <axes=0> (x)")),
    ("attribute-type", simple("[here] y = Softmax <axis=0.5> (x)")),
    ("missing-attribute", simple("[here] y = Concat(x)")),
    ("attribute-value", simple('p = Constant <value_ints=[0,0]> ()\n [here] y = Pad <mode="mirror"> (x, p)')),
    ("input-type", simple("[here] y = Sqrt(x)", "(int64[2] x) => (int64[2] y)")),
    ("type-mismatch", simple("[here] y = Add(x, z)", "(float[2] x, double[2] z) => (float[2] y)")),
    ("shape-mismatch", simple("[here] y = Add(x, z)", "(float[2] x, float[3] z) => (float[2] y)")),
    ("declared-type", simple("[here] y = Neg(x)", "(float[2] x) => (double[2] y)")),
    ("undefined-attribute", simple("[here] y = Softmax <axis: int = @outer> (x)")),
    ("duplicate-value", branch("() => (float[2] a) { [here] x = Constant <value_floats=[1.0,2.0]> ()\n a = Neg(x) }")),
    ("shape-mismatch", scan(body="t = MatMul(s, m)").replace("float[3,2] xs", "float[3,2] xs, float[3,2] m")),
    ("attribute-value", label_encoder("keys_floats = [1.0, 2.0], values_floats = [3.0]")),
    ("input-type", with_functions(function("b = Not(a)"))),
    ("shape-mismatch", with_functions(function("b = Transpose <perm=[1,0]> (a)"))),
    ("shape-mismatch", with_functions(function("b = local.G <k=1> (a)"), function(REFERRING, "G <k>"))),
    ("branch-condition", branch(condition="bool[2] c")),
    ("input-type", branch(condition="float c")),
    ("branch-argument-count", branch("(float[2] p) => (float[2] a) { a = Neg(p) }")),
    ("branch-result-count", branch("() => (float[2] a, float[2] a2) { a = Neg(x)\n a2 = Abs(x) }")),
    ("branch-result-type", branch("() => (double[2] a) { a = Cast <to=11> (x) }")),
    ("while-argument-count", loop(arguments="int64 i, bool c, float[2] v, float[2] more")),
    ("while-result-count", loop(outputs="y, z")),
    ("while-result-count", loop(results="bool d")),
    ("while-argument-type", loop(arguments="int32 i, bool c, float[2] v")),
    ("while-argument-type", loop(arguments="int64 i, float c, float[2] v", body="d = Not(yes)\n w = Neg(v)")),
    ("while-argument-type", loop(arguments="int64 i, bool c, double[2] v", body="d = Identity(c)\n w = Neg(x)")),
    ("while-carried-type", loop(results="bool d, int64[2] w", body="d = Identity(c)\n w = Cast <to=7> (v)")),
    ("while-condition", loop(results="int64 d, float[2] w", body="d = Identity(i)\n w = Neg(v)")),
    ("while-condition", loop(results="bool[2] d, float[2] w", body="d = Less(v, x)\n w = Neg(v)")),
    ("while-argument-count", scan(scanned=3)),
    ("while-argument-count", scan(arguments="float[2] s", body="t = Neg(s)")),
    ("while-argument-type", scan(arguments="float[2] s, int64[2] e", body="t = Neg(s)")),
    ("boundary-shape", scan(results="float[4] t", body="t = Concat <axis=0> (s, e)")),
    ("boundary-shape", scan(arguments="float[2] s, float[5] e", body="t = Neg(s)")),
]


@pytest.mark.parametrize(("code", "text"), ERRORS, ids=[code for code, _ in ERRORS])
def test_a_rule_broken_alone_gets_one_error_at_its_node(code, text):
    result = gl.check(parse(text))
    assert [each.code for each in result.errors] == [code], result
    assert '"here"' in result.errors[0].place
    assert not result


@pytest.mark.parametrize(
    ("code", "text"),
    [
        ("recursive-function", with_functions(function("b = local.F(a)"))),
        ("duplicate-function", with_functions(function("b = Neg(a)"), function("b = Abs(a)"))),
        ("function-opset", with_functions(function("b = Neg(a)", opset=9))),
        ("input-count", with_functions(function("b = Add(a)"))),
        ("input-count", with_functions(function("b = Neg(a)"), call="local.F(x, x)")),
        ("undefined-attribute", with_functions(function(REFERRING))),
        ("duplicate-attribute", with_functions(function("b = Neg(a)", "F <k, k>"))),
        ("declared-type", with_functions(function("b = Cast <to=11> (a)"))),
        ("undefined-value", branch("() => (float[2] a) { a = Neg(nowhere) }")),
        ("missing-shape", simple("y = Neg(x)", "(float[] x) => (float[2] y)")),
        ("declared-type", simple("y = Neg(x)", "(float[2] x) => (float[2] y) <int64[2] w = {1,2}, float[2] w>")),
    ],
)
def test_faults_outside_the_main_graphs_nodes(code, text):
    assert [each.code for each in gl.check(parse(text)).errors] == [code]


WARNINGS = [
    ("", branch()),
    ("", branch("() => (float[4] a) { a = Concat <axis=0> (x, x) }").replace("(float[2] y)", "(float[n] y)")),
    ("", loop()),
    ("", loop(results="bool d, float[n] w", body="d = Identity(c)\n w = Concat <axis=0> (v, x)")),
    ("", loop('"", yes, x', body="d = Less(i, n)\n w = Neg(v)")),
    ("", loop('"", yes, x', body="d = Not(c)\n w = Neg(v)")),
    (
        "",
        loop('"", yes, x', body="r = RandomUniform <shape=[1]> ()\n d = Cast <to=9> (r)\n w = Neg(v)").replace(
            "bool d", "bool[1] d"
        ),
    ),
    ("", scan()),
    ("", with_functions(function("b = Neg(a)"))),
    ("", with_functions(function(REFERRING, "F <k>"), call="local.F <k=0> (x)")),
    ("", label_encoder("keys_floats = [1.0, 2.0], values_floats = [3.0, 4.0]")),
    ("endless-loop", loop('"", yes, x')),
    ("endless-loop", loop('most, "", x', body="d = Identity(yes)\n w = Neg(v)")),
    ("endless-loop", loop('"", yes, x', body="s = ReduceSum <keepdims=0> (v)\n d = Cast <to=9> (s)\n w = Identity(v)")),
    ("unused-input", simple("y = Neg(x)", "(float[2] x, float[2] z) => (float[2] y)")),
    ("overridable-weight", simple("y = Add(x, w)", "(float[2] x, float[2] w = {1,2}) => (float[2] y)")),
    ("stale-shape", simple("t = Neg(x)\n y = Abs(t)", "(float[2] x) => (float[2] y) <float[3] t>")),
    ("stale-shape", simple("y = Neg(x)", "(float[2] x) => (float[1,2] y)")),
    ("no-cpu-kernel", simple("y = Erf(x)", "(bfloat16[2] x) => (bfloat16[2] y)")),
    ("custom-operator", with_functions(call="local.Unheard(x)")),
    ("opset-too-new", '<ir_version: 10, opset_import: ["" : 99]>' + simple("y = Neg(x)")),
]


@pytest.mark.parametrize(("code", "text"), WARNINGS, ids=[code for code, _ in WARNINGS])
def test_what_runs_is_no_error(code, text):
    result = gl.check(parse(text))
    assert [each.code for each in result.diagnostics] == ([code] if code else []), result
    assert result.ok


def test_a_misspelt_attribute_from_the_api_is_a_warning():
    model = gl.load(parse(simple("y = Softmax(x)")))
    model.graph.nodes[0].set_attribute("axes", 0)
    for source in (model, model.to_bytes()):
        [warning] = gl.check(source).diagnostics
        assert (warning.code, warning.notes[0]) == ("ignored-attribute", 'did you mean "axis"?')


def test_the_command_lists_all_faults_in_one_run(cli, tmp_path):
    path = tmp_path / "faulty.onnx"
    body = '["\x1b[2J"] a = Add(x, nowhere)\n b = Rleu(x)\n c = Concat <axis=3> (x, x)\n y = Softmax <axes=0> (x)'
    onnx.save(parse(simple(body, "(float[2] x, float[1] idle) => (float[2] y)")), path)
    done = cli("check", path, status=1)
    assert done.stdout == f"{path}: 4 errors, 1 warning\n"
    assert f'at {path} > node 1 (Rleu)\n  did you mean "Relu"?' in done.stderr
    assert "\x1b" not in done.stderr
    report = cli.json("check", path, status=1)
    assert not report["ok"]
    assert {each["code"] for each in report["diagnostics"]} == {
        "undefined-value",
        "unknown-operator",
        "shape-mismatch",
        "unknown-attribute",
        "unused-input",
    }


def test_exit_status(cli, tmp_path):
    onnx.save(parse(simple("y = Neg(x)", "(float[2] x, float[1] idle) => (float[2] y)")), tmp_path / "sound.onnx")
    (tmp_path / "text.onnx").write_text("no model")
    assert "unused-input" in cli("check", tmp_path / "sound.onnx").stderr
    assert "nnapi-1.3" in cli("check", tmp_path / "sound.onnx", "--target", "nnapi-2", status=2).stderr
    for name in ("text.onnx", "absent.onnx"):
        assert len(cli.json("check", tmp_path / name, status=1)["diagnostics"]) == 1


def test_no_false_error_on_the_backend_tests():
    cases = backend.cases()
    wrong = {}
    for case in cases:
        if errors := gl.check(case.encoded).errors:
            try:
                onnx.checker.check_model(case.encoded, full_check=True)
            except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError):
                continue
            wrong[case.name] = str(errors[0])
    assert len(cases) > 1000
    assert not wrong


def test_no_false_error_on_the_public_models(public):
    paths = [*public.glob("onnx/*"), *public.glob("tflite/*")]
    assert paths
    assert {path.name: result.errors for path in paths if not (result := gl.check(path))} == {}
