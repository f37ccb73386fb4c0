"""ONNX's own backend node tests, as the oracle for reading and writing, for inference and for folding."""

import re
from collections import Counter

import backend
import numpy as np
import onnx
import oracle
import pytest
from onnx import numpy_helper
from onnx.reference import ReferenceEvaluator

import graphlathe as gl

# Operators that have no kernel. All others of the default domain must fold.
NOT_FOLDED = set(
    """
    AffineGrid Attention AveragePool BatchNormalization Bernoulli BlackmanWindow CausalConvWithState Col2Im Conv
    ConvInteger ConvTranspose DeformConv DequantizeLinear DequantizePacked Det DFT DynamicQuantizeLinear Einsum
    GlobalAveragePool GlobalLpPool GlobalMaxPool GridSample GroupedMatMul GroupNormalization GRU HammingWindow
    HannWindow If ImageDecoder InstanceNormalization LayerNormalization LinearAttention Loop LpNormalization LpPool LRN
    LSTM MatMulInteger MaxPool MaxUnpool MeanVarianceNormalization MelWeightMatrix NegativeLogLikelihoodLoss
    NonMaxSuppression Optional OptionalGetElement OptionalHasElement Pack QLinearConv QLinearMatMul QuantizeLinear
    RandomUniformLike RegexFullMatch Resize RMSNormalization RNN RoiAlign RotaryEmbedding Scan SequenceAt
    SequenceConstruct SequenceEmpty SequenceInsert SequenceLength SequenceMap SoftmaxCrossEntropyLoss SplitToSequence
    STFT StringNormalizer StringSplit TfIdfVectorizer Unpack Upsample
    """.split()  # noqa: SIM905
)

# Cases with sizes that are left unknown, as ONNX Runtime gives other ones than the standard.
DISPUTED = r"pool.*_dilations_same_"

# Cases that a kernel declines, by name.
DECLINED = {
    r"training_dropout": "random",
    r"cast(like)?_FLOAT(16)?_to_U?INT[24]": "out of range, where the reference saturates and ONNX Runtime wraps",
    r"scatter.*_mean": "a reduction that no runtime has yet",
    r"constant_pad_negative_pads": "a crop of more than there is",
}


@pytest.fixture
def judge(capsys, request):
    """Calls `check` on each case, prints how often it gave each verdict, and fails if it ever did."""

    def run(check, oldest_opset=7):
        verdicts, failures = Counter(), []
        for case in backend.cases():
            try:
                verdicts[check(case) if case.opset() >= oldest_opset else f"older than opset {oldest_opset}"] += 1
            except (AssertionError, gl.Error) as failure:
                verdicts["FAILED"] += 1
                failures.append(f"{case.name}: {' '.join(str(failure).split())[:240]}")
        with capsys.disabled():
            counts = ", ".join(f"{n} {v}" for v, n in verdicts.most_common())
            print(f"\n{request.node.name}, {len(backend.cases())} cases:", counts)
        if failures:
            pytest.fail("\n".join(failures), pytrace=False)

    return run


def test_round_trip(judge):
    def check(case):
        if oracle.to_proto(gl.load(case.encoded)) != case.model():
            raise AssertionError("the message differs")
        return "equal"

    judge(check, oldest_opset=1)


def held_type(kind):
    """The tensor type within any sequences and optionals."""
    field = kind.WhichOneof("value")
    return (
        held_type(getattr(kind, field).elem_type) if field in ("sequence_type", "optional_type") else kind.tensor_type
    )


def facts(kind):
    """What a type states: the element type, the rank and each size that is a number."""
    tensor = held_type(kind)
    stated = {axis: dim.dim_value for axis, dim in enumerate(tensor.shape.dim) if dim.HasField("dim_value")}
    if tensor.elem_type:
        stated["element"] = tensor.elem_type
    if tensor.HasField("shape"):
        stated["rank"] = len(tensor.shape.dim)
    return stated


def describes(stated, data):
    if data is None or isinstance(data, list):
        return all(describes(stated, item) for item in data or [])
    element = onnx.helper.np_dtype_to_tensor_dtype(data.dtype)
    return stated.items() <= (dict(enumerate(data.shape)) | {"element": element, "rank": data.ndim}).items()


def erase_declarations(graph):
    del graph.value_info[:]
    for output in graph.output:
        output.ClearField("type")
    for attribute in (attribute for node in graph.node for attribute in node.attribute if attribute.HasField("g")):
        erase_declarations(attribute.g)


def is_standard(model):
    return all(node.domain in ("", "ai.onnx") for node in oracle.nodes(model.graph))


def check_inference(case, model):
    if model is None:
        return "with inputs that are no tensors"
    erase_declarations(model.graph)
    ours = oracle.to_proto(gl.simplify(model, only_rules=[])).graph.output
    for output, expected in zip(ours, case.outputs, strict=True):
        assert describes(facts(output.type), expected), f"{output.name} is not {facts(output.type)}"
    if not is_standard(model):
        return "sound, in other domains"
    if re.search(DISPUTED, case.name):
        return "sound, where runtimes differ"
    theirs = onnx.shape_inference.infer_shapes(model, data_prop=True).graph.output
    for our, their, expected in zip(ours, theirs, case.outputs, strict=True):
        if describes(wanted := facts(their.type), expected):
            assert wanted.keys() <= facts(our.type).keys(), f"{facts(our.type)}, but onnx infers {wanted}"
    return "sound and complete"


def test_inference(judge):
    judge(lambda case: check_inference(case, case.model()))


def test_inference_from_constants(judge):
    judge(lambda case: check_inference(case, case.with_constant_inputs()))


def constant_outputs(graph):
    """The value of each output, or None where it is computed."""
    known = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    for node in graph.node:
        if node.op_type == "Constant" and node.attribute[0].name == "value":
            known[node.output[0]] = numpy_helper.to_array(node.attribute[0].t)
        elif node.op_type == "Identity":
            known[node.output[0]] = known.get(node.input[0])
    return [known.get(output.name) for output in graph.output]


def assert_matches(actual, expected, case):
    if expected.dtype.kind in "OU":
        assert actual.tolist() == expected.tolist()
        return
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if "float" not in expected.dtype.name:
        np.testing.assert_array_equal(actual, expected)
        return
    # The narrow types may be off by two units in the last place, as ONNX's own runner allows bfloat16.
    rtol = max(case.rtol, {"bfloat16": 2**-6, "float16": 2**-9}.get(expected.dtype.name, 0))
    np.testing.assert_allclose(actual.astype(np.float64), expected.astype(np.float64), rtol, case.atol)


def assert_all_match(outputs, expected, case):
    for actual, wanted in zip(outputs, expected, strict=True):
        if actual is not None:
            assert_matches(actual, np.asarray(wanted), case)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_folding(judge):
    def check(case):
        model = case.with_constant_inputs()
        if model is None:
            return "with inputs that are no tensors"
        result = oracle.to_proto(gl.simplify(model, only_rules=["fold-constants"]))
        outputs = constant_outputs(result.graph)
        try:
            assert_all_match(outputs, case.outputs, case)
        except AssertionError:
            # An expanded case expects what the whole operator gives, which its parts may lose to rounding.
            if "_expanded" not in case.name:
                raise
            assert_all_match(outputs, ReferenceEvaluator(model).run(None, {}), case)
            return "folded to what ONNX's reference gives for the expanded graph"
        if all(output is not None for output in outputs):
            return "folded to the expected values"
        if not is_standard(model) or NOT_FOLDED & oracle.operators(model).keys():
            return "with an operator that has no kernel"
        reasons = [reason for pattern, reason in DECLINED.items() if re.search(pattern, case.name)]
        assert reasons, f"not folded: {list(oracle.operators(result))[:4]}"
        return f"declined ({reasons[0]})"

    judge(check)
