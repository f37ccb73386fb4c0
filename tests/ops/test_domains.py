"""The shapes inferred behind operators of `com.microsoft` and `ai.onnx.ml`, against ONNX Runtime's results."""

import facts
import numpy as np
import onnx
import oracle
import pytest

import graphlathe as gl

HEADER = '<ir_version: 10, opset_import: ["" : 18, "com.microsoft" : 1, "ai.onnx.ml" : 3]>'
# The constants that a case may use, by name. A number after a letter is a size.
CONSTANTS = {
    **{f"f{n}": np.full(n, 0.5, np.float32) for n in (8, 24, 32)},
    **{f"f{a}x{b}": np.full((a, b), 0.1, np.float32) for a, b in ((8, 24), (24, 8), (64, 8), (64, 4), (8, 1))},
    "filter": np.ones((6, 8, 3, 3), np.float32),
    "s": np.float32(0.1),
    "s1": np.float32([0.1]),
    "z": np.uint8(3),
    "z1": np.uint8([3]),
    "u8x24": np.ones((8, 24), np.uint8),
    "u64x8": np.ones((64, 8), np.uint8),
    "u8": np.ones(8, np.uint8),
    "packed": np.ones((24, 1, 16), np.uint8),
    "nibbles": np.ones(24 * 32 // 2, np.uint8),
    "table": np.ones((5, 16), np.uint8),
    "table_scales": np.ones((5, 1), np.float32),
    "lstm_w": np.ones((1, 8, 12), np.uint8),
    "lstm_r": np.ones((1, 3, 12), np.uint8),
    "start": np.int64([0]),
    "columns": np.int64([0, 2, 1]),
}
X, U = "float[B,S,8] x", "uint8[B,8,5,6] x"
LENGTHS = """
  n = Shape<start=1, end=2>(x)  total = Cast<to=6>(n)  b = Shape<end=1>(x)  one = Constant<value=int32 {1}>()
  last = Sub(total, one)  lengths = Expand(last, b)"""
MICROSOFT = [
    (X, "y = BiasGelu(x, f8)"),
    (X, "y = FastGelu(x)"),
    (X, "y = Gelu(x)"),
    (X, "y = QuickGelu(x)"),
    (X, "y = RotaryEmbedding(x, start, f64x4, f64x4)"),
    (X, 'y, "", "", total = SkipLayerNormalization(x, x, f8, f8)'),
    (X, 'y, "", "", total = SkipSimplifiedLayerNormalization(x, x, f8)'),
    ("int32[B,S] x", 'y, counts = EmbedLayerNormalization(x, "", f64x8, f64x8, "", f8, f8)'),
    (
        "int32[B,S] x",
        "y, counts = QEmbedLayerNormalization(x, x, u64x8, u64x8, u64x8, u8, u8, x, s, s, s, s, s, z, z, z, z, z)",
    ),
    ("float[B,8,5,6] x", 'y = FusedConv<activation="Relu", strides=[2, 1]>(x, filter)'),
    ("float[B,8] x", 'y = FusedGemm<activation="Relu", transB=1>(x, f24x8)'),
    (X, "y = FusedMatMul<transB=1>(x, x)"),
    (X, "y = FusedMatMul<transBatchA=1, transBatchB=1, transA=1>(x, x)"),
    (X, "y = TransposeMatMul<transA=1>(x, x)"),
    (X, "y = DynamicQuantizeMatMul(x, u8x24, s)"),
    ("uint8[B,S,8] x", "y = MatMulIntegerToFloat(x, u8x24, s, s)"),
    ("uint8[B,8] x", "y = QGemm(x, s, z, u8x24, s, z)"),
    ("uint8[B,8] x", 'y = QGemm(x, s, z, u8x24, s, z, "", s, z)'),
    ("float[B,S,32] x", "y = MatMulNBits<K=32, N=24, bits=4, block_size=32>(x, packed, f24)"),
    ("float[B,S,32] x", "y = MatMulBnb4<K=32, N=24, block_size=32, quant_type=1>(x, nibbles, f24)"),
    ("int64[B,S] x", "y = GatherBlockQuantized<block_size=32>(table, x, table_scales)"),
    (X, "y = Attention<num_heads=2>(x, f8x24, f24)"),
    (X, "y = Attention<num_heads=2, qkv_hidden_sizes=[6, 6, 12]>(x, f8x24, f24)"),
    ("uint8[B,S,8] x", "y = QAttention<num_heads=2>(x, u8x24, f24, s, s)"),
    (f"{X}, float[B,T,8] k, float[B,T,6] v", "y = MultiHeadAttention<num_heads=2>(x, k, v)"),
    (f"{X}, float[B,2,T,4] k", "y, keys, values = MultiHeadAttention<num_heads=2>(x, k, k)"),
    (
        "float[B,S,32] x, float[B,S,16] k",
        LENGTHS + '  y, ks, vs = GroupQueryAttention<num_heads=4, kv_num_heads=2>(x, k, k, "", "", lengths, total)',
    ),
    (
        "float[B,S,64] x",
        LENGTHS + '  y, ks, vs = GroupQueryAttention<num_heads=4, kv_num_heads=2>(x, "", "", "", "", lengths, total)',
    ),
    (X, "y = QuantizeLinear(x, s, z)"),
    (U, "y = DequantizeLinear(x, s, z)"),
    (f"{U}, uint8[S,1,1,1,1] w", "y = QLinearAdd(x, s, z, w, s, z, s, z)"),
    (f"{U}, uint8[S,1,1,1,1] w", "y = QLinearMul(x, s, z, w, s, z, s, z)"),
    (f"{U}, bool[S,1,1,1,1] c", "y = QLinearWhere(c, x, s, z, x, s, z, s, z)"),
    (U, "y = QLinearLeakyRelu(x, s, z, s, z)"),
    (U, "y = QLinearSigmoid(x, s, z, s, z)"),
    (U, "y = QLinearSoftmax<opset=13>(x, s, z, s, z)"),
    (U, "y = QLinearConcat<axis=-2>(s, z, x, s, z, x, s, z)"),
    (U, "y = QLinearAveragePool<kernel_shape=[2, 2], strides=[2, 2], ceil_mode=1>(x, s, z, s, z)"),
    (U, "y = QLinearAveragePool<kernel_shape=[3, 2], channels_last=1>(x, s, z, s, z)"),
    (U, "y = QLinearGlobalAveragePool<channels_last=1>(x, s, z, s, z)"),
    (X, 'y, h, c = DynamicQuantizeLSTM<hidden_size=3>(x, lstm_w, lstm_r, "", "", "", "", "", s1, z1, s1, z1)'),
]
ROWS = "float[B,3] x"
TREE = """nodes_treeids=[0, 0, 0], nodes_nodeids=[0, 1, 2], nodes_featureids=[0, 0, 0], nodes_values=[0.5, 0.0, 0.0],
  nodes_modes=["BRANCH_LEQ", "LEAF", "LEAF"], nodes_truenodeids=[1, 0, 0], nodes_falsenodeids=[2, 0, 0]"""
LEAVES = "{0}_treeids=[0, 0], {0}_nodeids=[1, 2], {0}_ids=[0, 1], {0}_weights=[1.0, 2.0]"
THREE, NINE = (f"coefficients={[0.5] * count}" for count in (3, 9))
LINEAR = "rho=[0.0], kernel_params=[1.0, 0.0, 1.0]"
TRADITIONAL_ML = [
    ("float[B,5] x", "y = ArrayFeatureExtractor(x, columns)"),
    (ROWS, "y = Binarizer(x)"),
    ("int64[B,3] x", 'y = CategoryMapper<cats_int64s=[1], cats_strings=["a"]>(x)'),
    (f"{ROWS}, float[B,2] w", "y = FeatureVectorizer<inputdimensions=[3, 2]>(x, w)"),
    (ROWS, "y = Imputer<imputed_value_floats=[1.0]>(x)"),
    ("int64[B,3] x", "y = LabelEncoder<keys_int64s=[1], values_floats=[2.0]>(x)"),
    (ROWS, f"y, scores = LinearClassifier<classlabels_ints=[0, 1, 2], {NINE}, intercepts=[0.0, 0.0, 0.0]>(x)"),
    (ROWS, f'y, scores = LinearClassifier<classlabels_strings=["a", "b"], {THREE}, intercepts=[0.0]>(x)'),
    (ROWS, f"y = LinearRegressor<targets=3, {NINE}>(x)"),
    ("float[3] x", f"y = LinearRegressor<{THREE}>(x)"),
    (ROWS, "y = Normalizer(x)"),
    ("int64[B,3] x", "y = OneHotEncoder<cats_int64s=[0, 1, 2, 3]>(x)"),
    ("int64[B,3] x", "y = Scaler<offset=[1.0], scale=[2.0]>(x)"),
    (ROWS, f"y, scores = SVMClassifier<classlabels_ints=[0, 1, 2], {NINE}, {LINEAR}>(x)"),
    (ROWS, f"y = SVMRegressor<{THREE}, {LINEAR}>(x)"),
    (ROWS, f"y, scores = TreeEnsembleClassifier<{TREE}, {LEAVES.format('class')}, classlabels_int64s=[0, 1, 2]>(x)"),
    (ROWS, f"y = TreeEnsembleRegressor<{TREE}, {LEAVES.format('target')}, n_targets=2>(x)"),
]


def model_of(domain, inputs, nodes):
    """The last node is of `domain`."""
    model = oracle.parse(f"{HEADER} g ({inputs}) => (y) {{ {nodes} }}")
    model.graph.node[-1].domain = domain
    used = CONSTANTS.keys() & set(model.graph.node[-1].input)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(CONSTANTS[name], name) for name in sorted(used))
    return model


def feed_for(model, sizes):
    feed = {}
    for value in model.graph.input:
        tensor = value.type.tensor_type
        shape = [dim.dim_value or sizes[dim.dim_param] for dim in tensor.shape.dim]
        feed[value.name] = np.ones(shape, onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type))
    return feed


MODELS = [model_of("com.microsoft", *case) for case in MICROSOFT]
MODELS += [model_of("ai.onnx.ml", *case) for case in TRADITIONAL_ML]


@pytest.mark.parametrize("model", MODELS, ids=lambda model: model.graph.node[-1].op_type)
def test_the_first_result_is_known_and_nothing_is_untrue(model):
    feeds = [feed_for(model, sizes) for sizes in ({"B": 1, "S": 2, "T": 3}, {"B": 3, "S": 7, "T": 5})]
    inferred, reveal = facts.inferred(model, feeds), facts.revealing(model)
    for run, feed in enumerate(feeds):
        values = reveal(feed)
        assert inferred["y"]["shapes"][run] == list(values["y"].shape)
        assert inferred["y"]["type"] == onnx.helper.np_dtype_to_tensor_dtype(values["y"].dtype)
        for name, array in values.items():
            assert facts.false_fact(inferred[name], run, array, is_ordinary=True) is None, name


@pytest.mark.parametrize("model", MODELS, ids=lambda model: model.graph.node[-1].op_type)
def test_a_node_with_the_wrong_operands_does_no_harm(model):
    for inputs in ([], ["x"], ["x"] * 16, ["", "x"]):
        broken = onnx.load_from_string(model.SerializeToString())
        broken.graph.node[-1].input[:] = inputs
        for clears_attributes in (False, True):
            if clears_attributes:
                del broken.graph.node[-1].attribute[:]
            try:
                result = gl.simplify(broken)
            except gl.Error as error:
                assert error.code != "internal"
            else:
                assert oracle.operators(result)[model.graph.node[-1].op_type] == 1


def test_fusion_goes_on_behind_a_packed_product():
    model = model_of("com.microsoft", "float[B,S,32] x", "m = MatMulNBits<K=32, N=24, block_size=32>(x, packed, f24)")
    tail = oracle.parse("""g (m) => (float[B,S,24] y) <float two = {2}, int64[1] last = {-1}, float eps = {0.00001}> {
      p = Pow(m, two)  u = ReduceMean(p, last)  a = Add(u, eps)  r = Sqrt(a)  d = Div(m, r)  y = Mul(d, f24) }""").graph
    model.graph.node.extend(tail.node)
    model.graph.initializer.extend(tail.initializer)
    model.graph.output[0].CopyFrom(tail.output[0])
    result = gl.simplify(model, opset=23)
    assert list(oracle.operators(result)) == ["MatMulNBits", "RMSNormalization"]
    oracle.assert_same_results(model, result)
