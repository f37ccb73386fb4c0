"""Small files that ask for much. Each is refused, or the work is declined, within a cap on memory and processor time.

docs/limits.md states the limits.
"""

import os
import resource

import numpy as np
import onnx
import oracle
import pytest
from onnx import TensorProto, helper, numpy_helper
from paths import PROTECTED

CAPS = {resource.RLIMIT_DATA: 256 << 20, resource.RLIMIT_CPU: 60, resource.RLIMIT_FSIZE: 32 << 20}
HUGE = 1 << 40
FLOAT = 'attr { key: "T" value { type: DT_FLOAT } }'
PLACEHOLDER = 'node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } } }\n'


def set_caps():
    for kind, cap in CAPS.items():
        resource.setrlimit(kind, (cap, cap))


class Capped:
    """Runs commands on one file, which is given as bytes, as a model, or as ONNX's text."""

    def __init__(self, cli, folder):
        self.cli, self.input, self.output = cli, folder / "input", folder / "output"

    def __call__(self, command, model, *flags, status=0, **options):
        model = oracle.parse(model) if isinstance(model, str) else model
        self.input.write_bytes(model if isinstance(model, bytes) else model.SerializeToString())
        flags = flags if command in ("check", "info") else ["-o", self.output, "--threads", 2, *flags]
        return self.cli(command, self.input, *flags, status=status, preexec_fn=set_caps, **options)

    def refuses(self, model, code, *flags, command="convert", **options):
        done = self(command, model, *flags, status=1, **options)
        assert f"error[{code}]" in done.stdout + done.stderr, done.stdout + done.stderr
        assert not self.output.exists()

    def operators(self, model, *flags):
        """What is left of a model that `check` and `info` get through too."""
        self("check", model)
        self("info", model)
        self("convert", model, *flags)
        return oracle.operators(self.output)


@pytest.fixture
def capped(cli, tmp_path):
    return Capped(cli, tmp_path)


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, payload):
    return varint(number << 3 | 2) + varint(len(payload)) + payload


def with_graph(graph):
    return onnx.ModelProto(ir_version=8, opset_import=[helper.make_opsetid("", 18)]).SerializeToString() + field(
        7, graph
    )


def chain(step, count):
    """`step` again and again, from v0 to v`count`. It calls its operand $ and its result @."""
    return " ".join(step.replace("$", f"v{i}").replace("@", f"v{i + 1}") for i in range(count))


# Nesting


def nested_ifs(depth):
    """Encoded by hand, since protobuf's own library stops at 100 messages."""
    inputs = oracle.parse("g (bool c, float[2] x) => () {}").graph.input
    for level in range(depth + 1):
        result = helper.make_tensor_value_info(f"y{level}", TensorProto.FLOAT, [2])
        leaf = helper.make_graph([helper.make_node("Neg", ["x"], [result.name])], "leaf", [], [result])
        if level == 0:
            graph = leaf.SerializeToString()
            continue
        leaf.node[0].output[0] = leaf.output[0].name = f"z{level}"
        branch = onnx.AttributeProto(name="then_branch", type="GRAPH").SerializeToString() + field(6, graph)
        node = helper.make_node("If", ["c"], [result.name], else_branch=leaf).SerializeToString() + field(5, branch)
        graph = field(1, node) + helper.make_graph([], "g", [], [result]).SerializeToString()
    return with_graph(graph + onnx.GraphProto(input=inputs).SerializeToString())


def test_subgraphs_nest_64_deep(capped):
    capped.refuses(nested_ifs(65), "limit")
    capped.refuses(nested_ifs(3000), "limit")
    assert capped.operators(nested_ifs(64)) == {"If": 1, "Neg": 2}


def test_nested_loops_are_neither_unrolled_nor_inferred_without_end(capped):
    body = "y30 = Concat<axis=0>(x30, x30)"
    for i in reversed(range(30)):
        inputs, outputs = f"int64 i{i}, bool c{i}, float[?] x{i + 1}", f"bool c{i}, float[?] y{i + 1}"
        body = f'y{i} = Loop(n, "", x{i}) <body = b ({inputs}) => ({outputs}) {{ {body} }}>'
    capped("simplify", f"g (float[1] x0) => (float[?] y0) <int64 n = {{2}}> {{ {body} }}")
    assert capped.output.read_bytes().count(b"Loop") == 30


def test_a_declared_type_nests_64_deep(capped):
    kind = helper.make_tensor_type_proto(TensorProto.FLOAT, [1]).SerializeToString()
    for _ in range(5000):
        kind = field(4, field(1, kind))
    capped.refuses(with_graph(field(11, field(1, b"s") + field(2, kind))), "limit")


@pytest.mark.parametrize("op", ["Optional", "SequenceConstruct"])
def test_an_inferred_type_nests_64_deep(capped, op):
    model = f"g (float[1] v0) => (int64 y) {{ {chain(f'@ = {op}($)', 10000)} y = SequenceLength(v10000) }}"
    capped("check", model, status=1)
    assert capped("simplify", model, status=None).returncode in (0, 1)


@pytest.mark.parametrize("depth", [30, 100_000])
def test_tensorflows_text_nests_64_deep(capped, depth):
    nest = 'attr { key: "f" value { func { ' * depth + "} } } " * depth
    capped.refuses(f'node {{ name: "x" op: "NoOp" {nest} }}'.encode(), "malformed-text")


def test_a_rule_has_few_terms(capped, tmp_path):
    deep = "Neg(" * 100_000 + "A" + ")" * 100_000
    for rule in (f"{deep} = A", f"Abs(A) = {deep}"):
        (tmp_path / "deep.rules").write_text(rule)
        capped.refuses("g (float x) => (float y) { y = Abs(x) }", "rule-syntax", "--rules", tmp_path / "deep.rules")


def test_a_predicate_is_short(capped):
    deep = "(" * 50_000 + "x==x" + ")" * 50_000
    done = capped("obfuscate", "g (float x) => (float y) { y = Relu(x) }", "--predicate", deep, status=2)
    assert "too long" in done.stderr


# Rank


def test_a_declared_rank_is_64_at_most(capped):
    def negation(rank):
        return f"g (float{[1] * rank} x) => (float{[1] * rank} y) {{ y = Neg(x) }}"

    capped.refuses(negation(65), "limit")
    shape = 'attr { key: "shape" value { shape { ' + "dim { size: 1 } " * 65 + "} } } }"
    capped.refuses(PLACEHOLDER.replace("} } }", "} } " + shape).encode(), "attribute-type")
    assert capped.operators(negation(64)) == {"Neg": 1}


@pytest.mark.parametrize(
    "nodes",
    [
        chain("@ = Gather($, $)", 40) + " y = Size(v40)",
        chain("@ = Unsqueeze($, zero)", 5000) + " y = Size(v5000)",
    ],
    ids=["doubling", "growing"],
)
def test_an_inferred_rank_is_64_at_most(capped, nodes):
    model = f"g (int64[1,1] v0) => (int64 y) <int64[1] zero = {{0}}> {{ {nodes} }}"
    capped.refuses(model, "shape-mismatch", command="check")
    capped("simplify", model)


@pytest.mark.parametrize(
    "node",
    ["Reshape(x, s)", "Expand(x, s)", "ConstantOfShape(s)", "Tile(x, s)", "Unsqueeze(x, s)", "Pad(x, s)"],
)
def test_a_shape_may_be_declared_to_have_any_length(capped, node):
    model = f"g (float[2] x, int64[{HUGE}] s) => (int64 y) {{ t = {node} y = Size(t) }}"
    assert capped("check", model, status=None).returncode in (0, 1)
    capped("simplify", model)


def test_an_empty_result_whose_other_sizes_overflow_is_not_folded(capped):
    text = f"g (float[0] x) => (float[?,?,?] y) <int64[3] to = {{{HUGE}, {HUGE}, 0}}> {{ y = Expand(x, to) }}"
    assert capped.operators(text) == {"Expand": 1}
    slicing = f"g (int64[{HUGE},{HUGE},0] x) => (int64[?,?,?] y) <int64[1] a = {{0}}, int64[1] b = {{1}}>"
    assert capped.operators(slicing + "{ y = Slice(x, a, b) }").keys() <= {"Slice"}


def test_a_recurrent_loop_whose_rows_disagree_stays_a_loop(capped):
    text = """g (float[5,3,2] x, float[2,2] first) => (float[?,?] last)
      <int64 count = {5}, float[2,2] w = {1, -2, 0.5, 3}, float[2,2] r = {0.25, 1, -1, 0.5}> {
      last = Loop<body = step (int64 i, bool go, float[2,2] h) => (bool again, float[2,2] next) {
        again = Identity(go)  row = Gather(x, i)  p = MatMul(row, w)  q = MatMul(h, r)  s = Add(p, q)  next = Tanh(s)
      }>(count, , first) }"""
    capped("simplify", text, "--disable-rules", "unroll-loop")
    assert "Loop" in oracle.operators(capped.output)


def test_attention_with_a_mask_of_no_type_is_not_fused(capped):
    text = """g (float[1,2,2,4] q, float[1,2,4,2] k, float[1,2,2,4] v, undefined[1,1,1,2] m) => (float[1,2,2,4] y) {
      p = MatMul(q, k)  s = Add(p, m)  w = Softmax(s)  y = MatMul(w, v) }"""
    capped("simplify", oracle.parse(text, 23))
    assert "Softmax" in oracle.operators(capped.output)


def test_a_producer_that_is_a_number_leaves_the_result_readable(capped):
    capped("simplify", oracle.parse("g (float[2] x) => (float[2] y) { y = Neg(x) }").SerializeToString() + b"\x10\x07")
    capped.cli("check", capped.output)


def test_a_concat_along_no_axis_fixes_no_dimension(capped):
    text = "g (float[n,2] a, float[3,2] b) => (float[?,?] y) { y = Concat<axis = 9223372036854775807>(a, b) }"
    done = capped("check", text, status=1)
    assert "1 error, 0 warnings" in done.stdout + done.stderr


def test_a_second_ir_version_that_cannot_be_is_refused(capped):
    model = oracle.parse("g (float[2] x) => (float[2] y) { y = Neg(x) }").SerializeToString()
    capped.refuses(model + b"\x08\x7f", "unsupported-version")


def test_a_product_whose_sizes_disagree_still_has_a_type_for_its_scale(capped):
    text = """g (float[2,3] x, float[4,2] z) => (float[?,?] y) <float c = {0.7}> {
      a = Mul(x, c)  b = Mul(z, c)  y = MatMul(a, b) }"""
    capped("simplify", text)
    assert oracle.operators(capped.output) == {"Mul": 1, "MatMul": 1}


def test_an_unfit_node_under_an_unfit_condition_does_not_multiply(capped):
    text = """g (float[2,3] x, float[4,2] w, bool[1,2] c) => (float[?,?] y) {
      y = If(c) <then_branch = a () => (float[?,?] n) { n = Neg(x) },
                 else_branch = b () => (float[?,?] p) { p = MatMul(x, w) }> }"""
    capped("simplify", text)
    assert oracle.operators(capped.output) == {"If": 1, "Neg": 1, "MatMul": 1}


# Functions


def calling(bodies):
    """The model calls F0. The last function's body is its own; each other's `NEXT` is the one after it."""
    header = 'opset_import: ["" : 18, "local" : 1]'
    functions = [
        f'<domain: "local", {header}> F{i} <a> (v) => (out) {{ {body.replace("NEXT", f"local.F{i + 1}")} }}'
        for i, body in enumerate(bodies)
    ]
    return f"<ir_version: 9, {header}> g (float[?] x) => (float[?] y) {{ y = local.F0(x) }} " + "\n".join(functions)


TWICE = "t = NEXT(v)  out = NEXT(t)"
PASSING = "t = NEXT<a: string = @a>(v)  out = NEXT<a: string = @a>(t)"
LONG = "x" * 200_000


@pytest.mark.parametrize(
    "bodies",
    [
        [TWICE] * 60 + ["out = Tanh(v)"],
        [TWICE] * 17 + [f"out = Sum({', '.join(['v'] * 20_000)})"],
        [TWICE] * 17 + [f'out = local.Custom<text = "{LONG}">(v)'],
        [f'out = NEXT<a = "{LONG}">(v)'] + [PASSING] * 17 + ["out = local.Custom<text: string = @a>(v)"],
    ],
    ids=["nodes", "inputs", "attributes", "passed-attributes"],
)
def test_functions_that_multiply_are_kept_or_refused(capped, bodies):
    capped.refuses(calling(bodies), "function-too-large", "--inline-functions")
    assert capped.operators(calling(bodies)) == {"F0": 1}


@pytest.mark.parametrize(
    "flags", [["--inline-functions"], ["--target", "opencv"], ["--opset", "13"], ["--quantize", "int8"]]
)
@pytest.mark.parametrize(
    ("code", "bodies"), [("input-count", ["out = Clip()"]), ("missing-input", ["out = NEXT()", "out = Relu(v)"])]
)
def test_a_node_that_lacks_its_input_once_inlined_is_refused(capped, code, bodies, flags):
    capped.refuses(calling(bodies), code, *flags)


BRANCHES = "<{} = a () => (float[?] p) {{ p = Abs(v) }}, {} = b () => (float[?] q) {{ q = Sin(w) }}>"


@pytest.mark.parametrize(
    "body",
    [
        "out = Sin(w) unused = Abs(v)",
        "c = OptionalHasElement(v) out = If(c) " + BRANCHES.format("then_branch", "else_branch"),
        "h = OptionalHasElement(v) c = Not(h) out = If(c) " + BRANCHES.format("else_branch", "then_branch"),
        """c = OptionalHasElement(v) out = If(c) <then_branch = t () => (float[?] r) { r = Neg(v) },
           else_branch = e () => (float[?] s) { s = If(c) """
        + BRANCHES.format("then_branch", "else_branch")
        + " }>",
    ],
)
def test_an_omitted_input_may_be_read_where_nothing_runs(capped, body):
    text = calling(["out = NEXT(v)", body]).replace("F1 <a> (v)", "F1 <a> (w, v)")
    capped("simplify", text, "--inline-functions")
    assert oracle.operators(capped.output) == {"Sin": 1}


def test_functions_call_each_other_64_deep(capped):
    capped.refuses(calling(["out = NEXT(v)"] * 64 + ["out = Tanh(v)"]), "function-recursion", "--inline-functions")
    assert capped.operators(calling(["out = NEXT(v)"] * 63 + ["out = Tanh(v)"]), "--inline-functions") == {"Tanh": 1}


def test_tensorflow_functions_that_multiply_are_refused(capped):
    ports = 'input_arg { name: "a" type: DT_FLOAT } output_arg { name: "r" type: DT_FLOAT }'
    functions = [
        f"""function {{ signature {{ name: "f{i}" {ports} }} ret {{ key: "r" value: "n:r:0" }}
        node_def {{ name: "m" op: "f{i + 1}" input: "a" }} node_def {{ name: "n" op: "f{i + 1}" input: "m:r:0" }} }}"""
        for i in range(40)
    ]
    last = f'function {{ signature {{ name: "f40" {ports} }} ret {{ key: "r" value: "a" }} }}'
    text = f'{PLACEHOLDER} node {{ name: "y" op: "f0" input: "x" }} library {{ {" ".join(functions)} {last} }}'
    capped.refuses(text.encode(), "too-large")


def test_tflite_subgraphs_that_multiply_are_refused(capped):
    models = pytest.importorskip("tflite_models")
    flag, parts = models.Spec("bool", shape=(1,)), [models.new_model()]
    for index in range(1, 41):
        part = parts[-1]
        value = part.input(flag)
        part.output(part.op("IF", [value, value], flag, thenSubgraphIndex=index, elseSubgraphIndex=index))
        parts.append(part.subgraph())
    capped.refuses(parts[-1].output(parts[-1].input(flag)).to_bytes(), "subgraph-limit")


# Expressions


@pytest.mark.parametrize(
    "step",
    [
        "@ = Mul($, $)",
        "a@ = Add($, m) b@ = Add($, v0) @ = Mul(a@, b@)",
        "a@ = Div($, m) b@ = Max($, m) c@ = Min(a@, v0) @ = Add(b@, c@)",
    ],
)
def test_a_long_expression_is_left_to_run_time(capped, step):
    nodes = f"v0 = Shape(x) m = Shape(z) {chain(step, 200)} y = Add(v200, v200)"
    model = oracle.parse(f"g (float[N] x, float[M] z) => (int64[1] y) {{ {nodes} }}")
    capped.operators(model)
    feeds = [{"x": np.zeros(n, np.float32), "z": np.zeros(1, np.float32)} for n in (0, 1)]
    oracle.assert_same_results(model, capped.output, feeds[: 1 if "Mul(a" in step else 2])


# Folding


@pytest.mark.parametrize(
    "node",
    ["ConstantOfShape(s)", "Expand(one, s)", "Tile(one, s)", "Range(zero, n, step)", "Pad(one, pads)"],
)
@pytest.mark.parametrize("size", [1 << 28, HUGE, 1 << 62])
def test_a_large_result_is_not_folded(capped, node, size):
    constants = f"""int64[1] s = {{{size}}}, int64 n = {{{size}}}, int64[2] pads = {{0, {size}}}, int64 zero = {{0}},
        int64 step = {{1}}, float[1] one = {{1}}"""
    model = f"g () => (float y) <{constants}> {{ t = {node} f = Cast<to=1>(t) y = ReduceMax<keepdims=0>(f) }}"
    assert node.split("(")[0] in capped.operators(model)


@pytest.mark.parametrize(
    ("kind", "item", "step"),
    [
        ("float", "1", "@ = Concat<axis=0>($, $)"),
        ("string", '"a"', "@ = Concat<axis=0>($, $)"),
        ("string", '"a"', "@ = StringConcat($, $)"),
    ],
)
def test_doubling_stops(capped, kind, item, step):
    model = oracle.parse(f"g () => ({kind}[?] v50) <{kind}[1] v0 = {{{item}}}> {{ {chain(step, 50)} }}", opset=20)
    assert sum(capped.operators(model).values()) > 30


def test_a_long_loop_is_not_unrolled(capped):
    body = "b (int64 i, bool c, int64 sum) => (bool c, int64 more) { more = Add(sum, i) }"
    model = f'g () => (int64 y) <int64 n = {{{HUGE}}}, int64 zero = {{0}}> {{ y = Loop(n, "", zero) <body = {body}> }}'
    assert capped.operators(model) == {"Loop": 1, "Add": 1}


def test_a_rule_that_feeds_itself_is_stopped(capped, tmp_path):
    (tmp_path / "my.rules").write_text("again: Neg(A) = Neg(Identity(A))")
    flags = ["--rules", tmp_path / "my.rules", "--only-rules", "again"]
    capped.refuses("g (float[2] x) => (float[2] y) { y = Neg(x) }", "rule-loop", *flags)


@pytest.mark.parametrize(
    "rule",
    [
        "Or(Greater(A, B), Equal(ReduceMean(X, Neg(A)), B)) = 0",
        f"Neg(A) = Add(A, ReduceMax[keepdims=0](Expand(A, [{1 << 30}, 1, 1, 1, 1])))",
    ],
    ids=["axes-from-a-variable", "large-on-the-way"],
)
def test_checking_a_rule_computes_only_what_can_be(cli, tmp_path, rule):
    (tmp_path / "my.rules").write_text(rule)
    done = cli("rules", "check", tmp_path / "my.rules", status=None, preexec_fn=set_caps)
    assert "[rule-false]" in done.stderr + done.stdout or "[rule-unchecked]" in done.stderr + done.stdout


# Tensors that are only declared


def with_weights(*, dense=(), sparse=()):
    model = oracle.parse("g (float[1] x) => (float[?] y) { y = Add(x, w) }")
    model.graph.initializer.extend(dense)
    model.graph.sparse_initializer.extend(sparse)
    return model


@pytest.mark.parametrize("kind", ["FLOAT", "INT64", "STRING"])
@pytest.mark.parametrize("dims", [[1 << 30], [HUGE], [HUGE, HUGE]])
def test_an_onnx_tensor_must_have_its_data(capped, kind, dims):
    capped.refuses(
        with_weights(dense=[TensorProto(name="w", data_type=getattr(TensorProto, kind), dims=dims)]), "tensor-size"
    )


def test_a_sparse_onnx_tensor_stays_sparse(capped):
    values, indices = numpy_helper.from_array(np.float32([1]), "w"), numpy_helper.from_array(np.int64([7]))
    assert capped.operators(with_weights(sparse=[helper.make_sparse_tensor(values, indices, [HUGE])])) == {"Add": 1}


def repeated(size, values, count=1, dtype="DT_FLOAT"):
    tensor = f"tensor {{ dtype: {dtype} tensor_shape {{ dim {{ size: {size} }} }} {values} }}"
    attributes = f'attr {{ key: "dtype" value {{ type: {dtype} }} }} attr {{ key: "value" value {{ {tensor} }} }}'
    return "".join(f'node {{ name: "c{i}" op: "Const" {attributes} }}\n' for i in range(count)).encode()


def test_a_repeated_tensorflow_number_stays_one_number(capped):
    capped.refuses(repeated(HUGE, "float_val: 1"), "attribute-type")
    assert set(capped.operators(repeated(1 << 28, "float_val: 1", count=100))) <= {"ConstantOfShape", "Identity"}


def test_a_repeated_last_tensorflow_number_stays_one_number(capped):
    assert "ConstantOfShape" in capped.operators(repeated(1 << 28, "float_val: [1, 2]"))


def test_repeated_tensorflow_strings_are_bounded(capped):
    capped.refuses(repeated(1 << 20, 'string_val: "a"', count=100, dtype="DT_STRING"), "attribute-type")


def test_a_tflite_tensor_must_have_its_data(capped):
    models = pytest.importorskip("tflite_models")
    graph = models.new_model()
    weights = graph.tensor(models.constant(np.float32([1])))
    graph.table.tensors[weights].shape = [1 << 30, 1 << 10]
    capped.refuses(graph.output(graph.op("NEG", [weights])).to_bytes(), "tensor-data-size")


def test_a_sparse_tflite_tensor_is_mostly_there(capped):
    models = pytest.importorskip("tflite_models")
    graph, schema, shape = models.new_model(), models.schema, [1, 1 << 30]
    weights = graph.tensor(models.constant(np.float32([1])))
    row = schema.DimensionMetadataT(1, 0, 1, schema.Int32VectorT([0, 1]), 1, schema.Int32VectorT([7]))
    graph.table.tensors[weights].sparsity = schema.SparsityParametersT(
        [0, 1], None, [schema.DimensionMetadataT(0, 1), row]
    )
    graph.table.tensors[weights].shape = shape
    capped.refuses(graph.output(graph.op("DENSIFY", [weights], models.Spec(shape=shape))).to_bytes(), "tensor-limit")


def test_a_tflite_variable_is_not_much_larger_than_its_file(capped):
    models = pytest.importorskip("tflite_models")
    graph = models.new_model()
    state = graph.tensor(models.Spec(shape=(1 << 15, 1 << 15), role="variable"))
    capped.refuses(graph.output(graph.op("NEG", [state])).to_bytes(), "tensor-limit")


# Passwords


@pytest.mark.parametrize("work", [b"23", b"64"])
def test_a_sealed_file_cannot_ask_for_any_work(capped, work):
    sealed = (PROTECTED / "sealed_password.age").read_bytes()
    dear = sealed.replace(b" 18\n", b" " + work + b"\n", 1)
    capped.refuses(dear, "limit", "--password", command="unlock", env=os.environ | {"GRAPHLATHE_PASSWORD": "x"})
