"""Users' own rules: the language, its mistakes, the checker and the `rules` command."""

import re

import numpy as np
import onnx
import oracle
import pytest
from paths import ROOT, TESTS

import graphlathe as gl

ABS_NEG = "g (float[N,4] x) => (float[N,4] y) { n = Neg(x)  y = Abs(n) }"
FLIPPED = "Sub(Mul(A,C),Mul(A,B))=Mul(A,Sub(B,C))"


@pytest.fixture
def write(tmp_path):
    def write(content):
        path = tmp_path / "my.rules"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.fixture
def rewritten(write):
    """The operators that are left of a model after the given rules, with the results compared."""

    def rewritten(rules, graph, opset=18, **options):
        original = oracle.parse(graph, opset)
        result = gl.simplify(original, rules=write(rules), **options)
        oracle.assert_same_results(original, result)
        return dict(oracle.operators(result))

    return rewritten


def test_every_builtin_rule_holds_at_its_level():
    checks = gl.check_rules()
    assert [(check.name, check.status) for check in checks if check.status != "holds"] == [
        ("real-part", "unchecked"),
        ("imaginary-part", "unchecked"),
    ]


def test_builtin_rules_pass_the_stricter_parsing_of_users_files(write):
    text = "\n".join(path.read_text() for path in sorted((ROOT / "rules").glob("*.rules")))
    with pytest.raises(gl.Error) as raised:
        gl.check_rules(write(text + "\nlast line"))  # The one mistake spares checking them all again.
    assert [each.notes[0] for each in raised.value.diagnostics] == ["last line"]


def test_the_numbered_identities_have_their_levels():
    exact = {1, 7, 8, 15, 17, 18, 23, 24, 39, 42, 43, 52, 56, 57, 58, 61, 62}
    fast = {4, 5, 6, 11, 12, 16, *range(27, 39), 44, 45, 46, 47}
    rules = [rule for rule in gl.list_rules() if rule.number]
    assert {rule.number: rule.level for rule in rules} == {
        number: "exact" if number in exact else "fast" if number in fast else "safe" for number in range(1, 63)
    }
    assert {rule.number for rule in rules if rule.on_request} == {8, 12, 13, 16, 17, 18, 45, 46, 48, 50}


def test_each_numbered_identity_has_a_case_that_fires_and_a_near_miss():
    text = "".join(path.read_text() for path in TESTS.rglob("cases/**/*.onnxtxt"))
    for note in ("fires", "never"):
        assert set(map(int, re.findall(rf"^# {note}: (\d+)$", text, re.M))) >= set(range(1, 61))


@pytest.mark.parametrize(("part", "name", "kept"), [("Real", "real-part", "a"), ("Imag", "imaginary-part", "b")])
@pytest.mark.parametrize("widens", [False, True])
def test_parts_of_a_complex_number(part, name, kept, widens):
    a, b = (("1" if widens and each == kept else "4") for each in "ab")
    model = oracle.parse(f"""<ir_version: 8, opset_import: ["" : 18, "tensorflow" : 1]>
        g (float[{a}] a, float[{b}] b) => (float[4] y)
        {{ c = tensorflow.Complex(a, b)  p = tensorflow.{part}(c)  y = Tanh(p) }}""")
    result = gl.simplify(model)
    assert (name in result.summary.rewrites) != widens
    assert (oracle.to_proto(result).graph.node[-1].input == [kept]) != widens


@pytest.mark.parametrize(
    "content",
    [
        b"Abs(Neg(A))=Abs(A)",
        b"\xef\xbb\xbfAbs(Neg(A))=Abs(A)\r\n",
        b"# a comment\r\rAbs(Neg(A))=Abs(A)\r",
        b"\n\n\t Abs ( Neg\t( A ) )\t=\tAbs(A)  # gr\xf6\xdfe, in Latin-1\n// another comment\n",
        b"Abs(Neg(A))\xc2\xa0=\xc2\xa0Abs(A)",
        b"7000 abs-neg exact:\tAbs(Neg(A))\n  # the sign goes\n  = Abs(A)\n  if floating(A)\n  and rank(A) == 2\n",
        b"exact: Abs(\n  Neg(A)) =\n  Abs(A)",
    ],
)
def test_files_as_people_save_them(rewritten, content):
    assert rewritten(content, ABS_NEG) == {"Abs": 1}


def test_utf16_is_named(write):
    with pytest.raises(gl.Error, match="UTF-16"):
        gl.check_rules(write("Abs(Neg(A))=Abs(A)".encode("utf-16")))


@pytest.mark.parametrize(
    ("marked", "words"),
    [
        ("Abs(^Ngeg(A))=Abs(A)", 'did you mean "Neg"'),
        ("Abs(Neg(A))=^abs(A)", 'did you mean "Abs"'),
        ("Abs(Neg(A)^=Abs(A)", 'expected "," or ")", found "="'),
        ("Abs(Neg(A))^", 'expected "=", found the end of the line'),
        ("Abs(Neg(A))=Abs(^B)", '"B" does not occur in the pattern'),
        ("Abs(Neg(^x))=Abs(x)", "one capital letter"),
        ("^A=Abs(A)", "starts with an operator"),
        ("Abs(^Neg(A,B))=Abs(A)", "Neg takes 1 operand, not 2"),
        ("Abs(A)=Max^|Min(A)", 'expected "("'),
        ("Transpose[^prem=p](A)=A", 'did you mean "perm"'),
        ("Abs(A)=A if ^nonnegativ(A)", 'did you mean "nonnegative"'),
        ("Abs(A)=A if ^rank(A)", "a guard is a comparison"),
        ("Abs(A)=A if keeps_order(^A)", "label of an operator"),
        ("mine ^save: Abs(Neg(A))=Abs(A)", 'did you mean "safe"'),
        ("\tAdd(A,^\N{MINUS SIGN}0)=A", "expected an operator"),
        ("Add(A,^1e999)=A", "too large"),
        ("Abs(A)=A ^)", "the end of the line"),
        ("Neg(" * 64 + "^Neg(A" + ")" * 65 + "=A", "at most 64 terms"),
    ],
)
def test_a_mistake_has_a_place_and_a_caret(write, marked, words):
    column, path = marked.index("^"), write("# first\r\n\r\n" + marked.replace("^", "") + "\r\n")
    with pytest.raises(gl.Error) as raised:
        gl.check_rules(path)
    (found,) = raised.value.diagnostics
    assert (found.code, found.place) == ("rule-syntax", f"{path}:3:{column + 1}")
    assert found.notes[0][found.notes[1].index("^") :][:20] == marked[column + 1 :][:20]
    assert words in str(raised.value)


def test_all_mistakes_are_listed_at_once(write):
    with pytest.raises(gl.Error) as raised:
        gl.check_rules(write("Abz(A)=A\nNeg(Neg(A))=A\nNeg(A)=B\n"))
    assert [each.place.split(":")[-2] for each in raised.value.diagnostics] == ["1", "3"]


@pytest.mark.parametrize(
    ("rule", "level"),
    [
        ("Max(Max(A,const1),const2)=Max(A,Max(const1,const2))", "exact"),
        ("Select(A,B,B)=B", "exact"),
        ("Add(Transpose(A),Transpose(B))=Transpose(Add(A,B)) if same_shape(A,B)", "exact"),
        ("Sub(Mul(A,C),Mul(A,B))=Mul(A,Sub(C,B))", "safe"),
        ("Rsqrt(RealDiv(1,A))=Sqrt(A)", "safe"),
        ("ReduceSum(ReduceSum(A))=ReduceSum(A)", "safe"),
        ("ReduceSum(Mul(A,const1))=Mul(ReduceSum(A),const1)", "safe"),
        ("Add(Add(A,B),Neg(A))=B", "fast"),
        ("Mul(Sqrt(A),Sqrt(A))=A", "fast"),
        ("Log(Exp(A))=A", "fast"),
    ],
)
def test_the_level_is_measured(write, rule, level):
    assert [(check.status, check.level) for check in gl.check_rules(write(rule))] == [("holds", level)]


@pytest.mark.parametrize(
    "rule",
    [
        FLIPPED,
        "Sqrt(Mul(A,A))=A",
        "Log(Mul(A,B))=Add(Log(A),Log(B))",
        "Add(A,1e-10)=A",
        "Min(A,1e6)=A",
        "Less(A,B)=LessOrEqual(A,B)",
        "MatMul(A,B)=MatMul(B,A)",
        "Gemm(A,B)=MatMul(A,B)",
        "LeakyRelu(LeakyRelu(A))=LeakyRelu(A)",
        "Transpose(Transpose(A))=A",
        "Slice(A)=A",
        "Cast(Cast(A))=A",
        "ReduceMax(Neg(A))=Neg(ReduceMax(A))",
        "And(A,Or(A,B))=B",
        "Mul(Div(A,B),B)=A if integer(A)",
    ],
)
def test_a_false_rule_is_refuted(write, rule):
    (check,) = gl.check_rules(write(rule))
    assert (check.status, check.level, check.diagnostics[0].code) == ("refuted", None, "rule-false")


def test_a_counterexample_is_one(write):
    given, left, right = gl.check_rules(write(FLIPPED))[0].counterexample
    a, b, c = (float(re.search(rf"{name} = ([-\d.e]+)", given)[1]) for name in "ABC")
    assert float(left.split()[-1]) == a * c - a * b != a * (b - c) == float(right.split()[-1])


def test_a_level_that_is_not_met_is_refuted(write):
    (check,) = gl.check_rules(write("root safe: Mul(Sqrt(A),Sqrt(A))=A"))
    assert (check.status, check.level, check.diagnostics[0].code) == ("refuted", "fast", "rule-level")
    assert "nan" in check.counterexample[1]


def test_a_false_rule_stops_the_run(cli, write, tmp_path):
    onnx.save(oracle.parse(ABS_NEG), tmp_path / "in.onnx")
    done = cli("simplify", tmp_path / "in.onnx", "-o", tmp_path / "out.onnx", "--rules", write(FLIPPED), status=1)
    assert "rule-false" in done.stderr
    assert not (tmp_path / "out.onnx").exists()


@pytest.mark.parametrize(("element", "left"), [("float", {"Tanh": 1}), ("int32", {"Div": 1, "Mul": 1, "Neg": 1})])
def test_a_rule_that_is_false_on_integers_leaves_them(write, element, left):
    last = "Tanh" if element == "float" else "Neg"
    original = oracle.parse(
        f"g ({element}[4] a, {element}[4] b) => ({element}[4] y) {{ q = Div(a, b)  p = Mul(q, b)  y = {last}(p) }}"
    )
    assert oracle.operators(gl.simplify(original, rules=write("Mul(Div(A,B),B)=A"), math="fast")) == left


@pytest.mark.parametrize(("opset", "left"), [(11, {"Softmax": 1, "Transpose": 2}), (13, {"Softmax": 1})])
def test_a_rule_that_is_false_in_old_opsets_leaves_them(rewritten, opset, left):
    rule = "mine: Transpose[perm=[1,0]](Softmax[axis=0](Transpose[perm=[1,0]](A))) = Softmax[axis=1](A)"
    graph = "g (float[2,3] x) => (float[2,3] y) { t = Transpose(x)  s = Softmax<axis = -2>(t)  y = Transpose(s) }"
    assert rewritten(rule, graph, opset, only_rules=["mine"]) == left


def test_the_measured_level_decides_when_a_rule_fires(rewritten, write):
    rule, graph = (
        "mine: Div(Sin(A),Sin(A))=1",
        "g (float[4] x) => (float[4] y) { s = Sin(x)  d = Div(s, s)  y = Sub(d, x) }",
    )
    assert "Div" in rewritten(rule, graph)
    assert "--math fast" in str(gl.simplify(oracle.parse(graph), rules=write(rule)).summary)
    assert rewritten(rule, graph, math="fast") == rewritten(rule, graph, enable_rules=["mine"]) == {"Sub": 1}


def test_a_rule_that_adds_nodes_waits_to_be_named(rewritten):
    rule, graph = "mine: Relu(A)=Neg(Min(Neg(A),0))", "g (float[4] x) => (float[4] y) { y = Relu(x) }"
    assert rewritten(rule, graph) == {"Relu": 1}
    assert rewritten(rule, graph, enable_rules=["mine"]) == {"Neg": 2, "Min": 1}


def test_no_builtin_rule_undoes_a_users(write):
    result = gl.simplify(
        oracle.parse("g (float[4] x) => (float[4] y) { y = Relu(x) }"), rules=write("Relu(A)=Max(A,0)")
    )
    assert (oracle.operators(result), result.summary.rewrites) == ({"Max": 1}, {"my.rules:1": 1})


def test_rules_that_loop_are_named(write):
    model = oracle.parse("g (float[4] a, float[4] b) => (bool[4] y) { y = Less(a, b) }")
    with pytest.raises(gl.Error, match=r"there.*back") as raised:
        gl.simplify(model, rules=write("there: Less(A,B)=Greater(B,A)\nback: Greater(A,B)=Less(B,A)"))
    assert raised.value.code == "rule-loop"


@pytest.mark.parametrize("opset", [7, 18])
def test_operands_become_attributes_where_the_opset_has_those(rewritten, opset):
    graph = "g (float[4] x) => (float[4] y) { y = HardSigmoid<alpha = 1.0, beta = 0.0>(x) }"
    assert rewritten("HardSigmoid[alpha=1,beta=0](A)=Clip(A,0,1)", graph, opset) == {"Clip": 1}


@pytest.mark.parametrize(("alpha", "left"), [("0.5", {"Relu": 1}), ("-0.5", {"LeakyRelu": 1, "Relu": 1})])
def test_attributes_are_bound_and_compared(rewritten, alpha, left):
    graph = f"g (float[N,4] x) => (float[N,4] y) {{ l = LeakyRelu<alpha = {alpha}>(x)  y = Relu(l) }}"
    assert rewritten("Relu(LeakyRelu[alpha=a](A)) = Relu(A) if a > 0", graph) == left


@pytest.mark.parametrize(("second", "left"), [("2", {"Max": 1, "Sub": 1}), ("3", {"Max": 1, "Sub": 2})])
def test_a_repeated_constant_must_be_equal(rewritten, second, left):
    graph = f"""g (float[4] a, float[4] b) => (float[4] y) <float k = {{2}}, float m = {{{second}}}>
        {{ p = Sub(a, k)  q = Sub(b, m)  y = Max(p, q) }}"""
    assert rewritten("mine: Max(Sub(A,const1),Sub(B,const1))=Sub(Max(A,B),const1)", graph, only_rules=["mine"]) == left


def test_an_operator_of_a_custom_domain(write):
    original = oracle.parse(
        "g (float[N,4] x) => (float[N,4] y) <float k = {1.702}>"
        "{ s = Mul(x, k)  g = Sigmoid(s)  m = Mul(g, x)  y = Tanh(m) }"
    )
    rule = write("quick: Mul(A, Sigmoid(Mul(A, const1))) = com.microsoft.QuickGelu[alpha=const1](A) if single(const1)")
    result = gl.simplify(original, rules=rule)
    assert oracle.operators(result) == {"QuickGelu": 1, "Tanh": 1}
    assert [each.code for each in result.summary.diagnostics] == ["rule-unchecked"]
    oracle.assert_same_results(original, result)
    assert np.isclose(oracle.to_proto(result).graph.node[0].attribute[0].f, 1.702)


def test_the_command_lists_rules(cli):
    assert re.search(r"^24 neg-neg +exact +Neg\(Neg\(A\)\) = A$", cli("rules", "list").stdout, re.M)
    assert [entry["name"] for entry in cli.json("rules", "list")["rules"]] == [rule.name for rule in gl.list_rules()]


def test_the_command_checks_a_file(cli, write):
    assert re.search(r"my.rules:1 +exact", cli("rules", "check", write("Abs(Neg(A))=Abs(A)")).stdout)
    path = write(f"Neg(Neg(A))=A\n9 flipped safe: {FLIPPED}\nRelu(A)=acme.Relu(A)")
    found = cli.json("rules", "check", path, status=1)
    assert (found["ok"], [rule["status"] for rule in found["rules"]]) == (False, ["holds", "refuted", "unchecked"])
    assert "the left side gives" in cli("rules", "check", path, status=1).stderr
    assert "missing.rules" in cli("rules", "check", path.with_name("missing.rules"), status=1).stderr
