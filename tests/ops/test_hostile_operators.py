"""Nodes whose numbers lead inference or folding astray: each is refused or left alone, and nothing crashes."""

import oracle
import pytest

import graphlathe as gl

HUGE = 2**63 - 1
MANY = ", ".join("0" * 200)
CONSTANTS = f"""<int64 scalar = {{1}}, int64[4] row = {{1, 2, 3, 4}}, int64[200] many = {{{MANY}}},
    int64[3] sizes = {{{HUGE}, {HUGE}, 2}}, int64[1,2] data = {{1, 2}}, int64[4,1] places = {{0, 0, 0, 1}},
    int64[0] none = {{}}, string[1] word = {{"ab"}}>"""


def model(body, output="int64[?] y"):
    return oracle.parse(f"g () => ({output}) {CONSTANTS} {{ {body} }}", 20)


def chain(step, first, length):
    steps = " ".join(step.format(old=f"v{i}", new=f"v{i + 1}") for i in range(length))
    return f"v0 = {first} {steps} y = Identity(v{length})"


@pytest.mark.parametrize(
    "body",
    [
        "y = Slice(scalar, many, many)",
        "a, b, y = Split(row, sizes)",
        "y = ScatterND<batch_dims = 1>(data, places, row)",
        "y = ReduceSum<axes = [100000000]>(row, none)",
    ],
)
def test_a_node_that_cannot_run_is_an_error(body):
    with pytest.raises(Exception, match="ONNXRuntimeError"):
        oracle.run(model(body), {})
    assert gl.check(model(body)).errors


def test_types_do_not_nest_without_bound():
    result = gl.check(model(chain("{new} = Optional({old})", "Optional(row)", 500)))
    assert result.errors
    assert "optional(optional(" not in str(result)


def test_a_string_is_not_doubled_without_bound():
    result = gl.simplify(model(chain("{new} = StringConcat({old}, {old})", "Identity(word)", 60), "string[1] y"))
    assert len(result.to_bytes()) < 100_000


@pytest.mark.parametrize(
    ("imports", "op"), [('"other" : 1', "Tanh"), ('"" : 13', "Log1p"), ('"" : 13', "Mish"), ('"" : 13', "Upsample")]
)
def test_an_operator_that_the_opset_lacks_still_needs_its_inputs(imports, op):
    text = f"<ir_version: 8, opset_import: [{imports}]> g () => (float[2] y) {{ y = {op}() }}"
    with pytest.raises(gl.Error, match="input-count"):
        gl.simplify(oracle.parse(text))


def test_calls_that_multiply_are_followed_only_so_far():
    header = '<domain: "local", opset_import: ["" : 18, "local" : 1]>'
    text = '<ir_version: 10, opset_import: ["" : 18, "local" : 1]> g (float[2] x) => (float[2] y) { y = local.F0(x) }'
    text += "".join(f"{header} F{i} (a) => (b) {{ t = local.F{i + 1}(a) b = local.F{i + 1}(t) }}" for i in range(40))
    assert gl.check(oracle.parse(f'{text} {header} F40 (a) => (b) {{ b = Neg<__note = "{"x" * 99999}">(a) }}')).ok
