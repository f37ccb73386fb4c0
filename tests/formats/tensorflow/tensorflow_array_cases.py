"""Cases for TensorFlow's math, reductions and arrays."""

import itertools

import numpy as np
from tensorflow_cases import Fed, case, fed, ints, x
from tensorflow_oracle import normal

FLOATS = ("float32", "float64", "float16")
SPECIAL = [0, -0.5, 0.5, 1.5, 2.5, -2.5, 1, -1, np.inf, -np.inf, np.nan]


def add_elementwise():
    for dtype in FLOATS:
        case(
            "Abs Asinh Atan Ceil Cos Cosh Erf Erfc Exp Expm1 Floor Neg Round Sigmoid Sign Sin Sinh Square Tanh",
            x=x(2, 3, dtype=dtype),
        )
        case("Acos Asin Atanh Inv Log Log1p Reciprocal Rsqrt Sqrt Tan", x=fed([0.1, 0.5, 0.9], dtype))
        case("Acosh", x=fed([1.1, 7], dtype))
        case("IsFinite IsInf IsNan", x=fed(SPECIAL, dtype))
        case("Relu Relu6 Elu Selu Softplus Softsign", features=fed([-30, -1, 0, 2, 7], dtype))
        case("LeakyRelu", features=x(5, dtype=dtype), alpha=0.3)
        case("Softmax LogSoftmax", logits=x(2, 3, 4, dtype=dtype))
    case("Abs Ceil Floor Rint Round Sign Sigmoid Tanh", x=fed(SPECIAL))
    case("LeakyRelu", features=x(5))
    for dtype in ("int8", "int16", "int32", "int64"):
        case("Abs Neg Sign Square Invert", x=x(6, dtype=dtype))
        case("Relu Relu6", features=x(9, dtype=dtype))
    for source, target in itertools.permutations(("float32", "float16", "int32", "int64", "uint8", "bool"), 2):
        case("Cast", x=fed([0, 1, 2.7, 100], source), DstT=target)
    case("Cast", x=fed([-2.7, -0.5]), DstT="int32")
    case("LogicalNot", x=x(5, dtype="bool"))
    case("LogicalAnd LogicalOr Equal NotEqual", x=x(2, 5, dtype="bool"), y=x(5, dtype="bool"))


def add_binary():
    for dtype in (*FLOATS, "int32", "int64", "int16", "uint8"):
        operands = {"x": x(2, 1, 4, dtype=dtype), "y": x(3, 4, dtype=dtype)}
        case("Add AddV2 Sub Mul Maximum Minimum Equal NotEqual Less LessEqual Greater GreaterEqual", **operands)
    for dtype in ("float32", "float64", "int32", "int64"):
        operands = {"x": fed([[7], [-7], [6], [0], [-1]], dtype), "y": fed([2, -2, 3, -7], dtype)}
        case("Div FloorDiv FloorMod Mod TruncateDiv TruncateMod SquaredDifference", **operands)
        case("Pow", x=fed([2, 3, -2], dtype), y=fed([[0], [3]], dtype))
        case("AddN", inputs=[x(2, 3, dtype=dtype) for _ in range(3)])
        case("AccumulateNV2", inputs=[Fed(x(2, 3, dtype=dtype).array, 2) for _ in range(3)], shape=[2, 3])
        case("ClipByValue", t=x(9, dtype=dtype), clip_value_min=np.array(-1, dtype), clip_value_max=np.array(1, dtype))
        case("Bucketize", input=fed([-5, 0, 1, 2, 9], dtype), boundaries=[0, 1.5, 2])
    case("Pow", x=fed([3, -7, 2**31 + 1], "int64"), y=np.int64(39))
    case("Pow", x=fed([3, -7, 46341], "int32"), y=fed([[2], [31]], "int32"))
    case("RealDiv Atan2 DivNoNan Xdivy", x=fed([[0], [2], [-3]]), y=fed([0, 1.5, -4]))
    case("MulNoNan", x=fed([np.inf, 2, np.nan]), y=fed([0, 3, 0]))
    case("Xlogy Xlog1py", x=fed([0, 2, 0]), y=fed([0, 3, -1]))
    case("Maximum Minimum Less GreaterEqual NotEqual", x=fed([np.nan, 1, 2]), y=fed([1, np.nan, 2]))
    case("ApproximateEqual", x=fed([1, 1.2]), y=fed([1.000001, 1]))
    case("ClipByValue", t=x(4), clip_value_min=fed(1), clip_value_max=fed(-1))
    case("ClipByValue", t=x(4), clip_value_min=x(4), clip_value_max=x(4))
    for dtype in ("int8", "int32", "int64", "uint8", "uint32"):
        case("BitwiseAnd BitwiseOr BitwiseXor", x=x(2, 5, dtype=dtype), y=x(5, dtype=dtype))
        case("LeftShift RightShift", x=x(6, 1, dtype=dtype), y=fed([0, 1, 5, 70], dtype))
    for dtype in ("float32", "int32", "bool", "int16"):
        for shape in ((), (3,), (3, 3)):
            case("Select", condition=x(*shape, dtype="bool"), x=x(3, 3, dtype=dtype), y=x(3, 3, dtype=dtype))
        case("SelectV2", condition=x(3, dtype="bool"), t=x(2, 1, dtype=dtype), e=x(dtype=dtype))
    for bits, narrow in ((8, False), (4, True)):
        options = {"num_bits": bits, "narrow_range": narrow}
        case("FakeQuantWithMinMaxArgs", inputs=x(30), min=-1.1, max=0.7, **options)
        case("FakeQuantWithMinMaxVars", inputs=x(30), min=np.float32(0.1), max=np.float32(1.3), **options)
        case("FakeQuantWithMinMaxVarsPerChannel", inputs=x(9, 2), min=fed([-1, -0.3]), max=fed([0.5, 2]), **options)


def add_products():
    for first, second in itertools.product((False, True), repeat=2):
        case("MatMul", a=x(3, 3), b=x(3, 3), transpose_a=first, transpose_b=second)
        case("BatchMatMul", x=x(2, 3, 3), y=x(2, 3, 3), adj_x=first, adj_y=second)
        case("BatchMatMulV2", x=x(2, 1, 3, 3), y=x(4, 3, 3), adj_x=first, adj_y=second)
    case("MatMul", a=x(2, 3, dtype="int32"), b=x(3, 4, dtype="int32"))
    case("BatchMatMulV3", x=x(2, 3, 3, dtype="int8"), y=x(3, 3, dtype="int8"), Tout="int32")
    case("Einsum", inputs=[x(2, 3, 4), x(4, 2, 5)], equation="abc,cde->abde")
    case("Einsum", inputs=[x(2, 3, 4), x(2, 4, 5)], equation="...ij,...jk->...ki")
    case("Einsum", inputs=[x(2, 3, 4), x(4, 2)], equation="...ij,...jk->...ik")
    case("Einsum", inputs=[x(4, 3), x(2, 5, 3, 4)], equation="i...,...i->...")
    case("Einsum", inputs=[x(3, 3)], equation="ii->i")
    case("MatrixDeterminant", input=x(2, 3, 3))
    case("Cross", a=x(2, 3), b=x(2, 3))
    case("SparseMatMul", a=x(3, 2), b=x(3, 4), transpose_a=True)


def add_reductions():
    for axis, keep in (([1], False), ([0, -1], True), (np.zeros(0, "int32"), False), (1, True)):
        case("Sum Mean Prod Max Min EuclideanNorm", input=x(2, 3, 4), axis=axis, keep_dims=keep)
        case("All Any", input=x(2, 3, 2, dtype="bool"), axis=axis, keep_dims=keep)
    for dtype in ("int32", "int64", "float64", "float16"):
        case("Sum Mean Prod Max Min", input=x(4, 3, dtype=dtype), axis=[1])
    case("Sum Prod Max Min Mean", input=x(2, 0), axis=[1])
    case("All Any", input=x(2, 0, dtype="bool"), axis=[1])
    case("Sum Max", input=x(2, 3), axis=ints([1]), keep_dims=True)
    case("L2Loss", t=x(2, 3))
    for dtype, axis, index in (("float32", 0, "int64"), ("int32", -1, "int32"), ("int64", 1, "int64")):
        case("ArgMax ArgMin", input=fed([[1, 3, 3, 1], [1, 0, 3, 0]], dtype), dimension=axis, output_type=index)
    for exclusive, reverse in itertools.product((False, True), repeat=2):
        case("Cumsum Cumprod", x=x(2, 4, 3), axis=1, exclusive=exclusive, reverse=reverse)
    case("TopKV2", input=fed([[1, 3, 3, 2, 1]]), k=4)
    case("TopKV2", input=x(2, 6, dtype="int32"), k=ints(3))
    case("InTopKV2", predictions=fed([[1, 3, 3], [1, 2, 3], [3, 2, 1]]), targets=ints([2, 0, 0]), k=1)
    case("InTopK", predictions=fed([[1, 3, 3], [1, 2, 3], [3, 2, 1]]), targets=ints([2, 0, 1]), k=2)
    for reverse in (False, True):
        case("NthElement", input=x(2, 5), n=ints(1), reverse=reverse)
    case("LowerBound UpperBound", sorted_inputs=fed([[1, 2, 2, 5]]), values=fed([[0, 2, 3, 6]]))
    for dtype in ("float32", "int32"):
        case(
            "SegmentSum SegmentProd SegmentMax SegmentMin SegmentMean",
            data=x(4, 2, dtype=dtype),
            segment_ids=ints([0, 0, 2, 3]),
        )
        unsorted = {"data": x(4, 2, dtype=dtype), "segment_ids": ints([2, 0, -1, 2]), "num_segments": 4}
        case("UnsortedSegmentSum UnsortedSegmentProd UnsortedSegmentMax UnsortedSegmentMin", **unsorted)
    sparse = {"data": x(4, 2), "indices": ints([3, 0, 1]), "segment_ids": ints([0, 0, 2])}
    for kind in ("Sum", "Mean", "SqrtN"):
        case(f"SparseSegment{kind}", **sparse)
        case(f"SparseSegment{kind}WithNumSegments", **sparse, num_segments=4)
    case("Bincount", arr=ints([1, 1, 7, 0]), size=3, weights=np.zeros(0, "int32"))
    case("Bincount", arr=ints([1, 1, 7, 0]), size=ints(3), weights=normal(4))
    case("DenseBincount", input=ints([1, 1, 2]), size=4, weights=np.zeros(0, "int32"), binary_output=True)
    for weights in (np.zeros(0, "float32"), normal(2, 3)):
        case("DenseBincount", input=ints([[1, 1, 2], [0, 7, 3]]), size=4, weights=weights)
    case("RaggedBincount", splits=ints([0, 3, 3, 4], "int64"), values=ints([1, 1, 9, 0]), size=3, weights=normal(4))
    case("HistogramFixedWidth", values=fed([-1, 0, 1.5, 2, 5, 15]), value_range=np.float32([0, 5]), nbins=5)
    case("HistogramFixedWidth", values=x(3, 9, dtype="int32"), value_range=[-4, 7], nbins=ints(3), dtype="int64")


def add_shapes():
    case(
        "Shape Size Rank Snapshot StopGradient PreventGradient GuaranteeConst Identity DebugGradientIdentity",
        input=x(2, 3),
    )
    case("Shape Size", input=x(2, 3), out_type="int64")
    case("ShapeN IdentityN", input=[x(2, 3), x(4)])
    case("DeepCopy", x=x(2))
    case("CheckNumerics CheckNumericsV2", tensor=x(2), message="")
    case("EnsureShape PlaceholderWithDefault", input=x(2), shape=[2])
    case("Print", input=x(2), data=[1], first_n=0)
    for shape in ([3, -1], ints([4, -1]), ints([2, 6], "int64")):
        case("Reshape", tensor=x(2, 2, 3), shape=shape)
    case("Reshape", tensor=x(3, 0), shape=[0, 5])
    for axis in (0, -1, 2):
        case("ExpandDims", input=x(2, 3), axis=axis)
        case("Pack", values=[x(2, 3), normal(2, 3)], axis=axis)
        case("Unpack", value=x(2, 2, 2), num=2, axis=axis)
        case("ConcatV2", values=[x(2, 1, 3), x(2, 1, 3)], axis=axis)
        case("Split", value=x(4, 2, 6), axis=axis, num_split=2)
        case("SplitV", value=x(4, 2, 4), size_splits=[1, -1, 0], axis=axis, num_split=3)
        case("OneHot", indices=ints([[0, 2], [-1, 5]]), depth=3, on_value=5.0, off_value=fed(-1), axis=axis)
        case("GatherV2", params=x(3, 2, 3), indices=ints([[2, 0]]), axis=axis)
    case("Concat", concat_dim=1, values=[x(2, 1), x(2, 3)])
    case("SplitV", value=x(5), size_splits=ints([2, 3], "int64"), axis=0, num_split=2)
    case("Squeeze", input=x(1, 2, 1), axis=[-1])
    case("Transpose ConjugateTranspose", x=x(2, 3, 4), perm=[2, 0, 1])
    case("InvertPermutation", x=fed([2, 0, 3, 1], "int32"))
    case("Bitcast", input=x(4, dtype="int8"), type="uint8")
    case("BroadcastTo", input=x(3, 1), shape=ints([2, 3, 4]))
    case("BroadcastArgs", s0=[2, 1, 3], s1=[4, 1])
    case("BroadcastArgs", s0=ints([2, 1, 1]), s1=[1, 1])
    for dtype in ("float32", "bool", "int64", "uint8"):
        case("Tile", input=x(2, 3, dtype=dtype), multiples=[2, 1])
        case("Fill", dims=ints([2, 3]), value=x(dtype=dtype))
        case("Fill", dims=ints([2, 0]), value=np.ones((), dtype))
        case("ZerosLike OnesLike", x=x(2, 3, dtype=dtype))
        case("Where", condition=x(3, 4, dtype=dtype))
    case("Empty", shape=ints([2, 3]), dtype="float32", init=True)
    for dtype in ("float32", "int32", "int64"):
        case("Range", start=fed(7, dtype), limit=fed(-2, dtype), delta=fed(-2, dtype))
    for start, limit, delta in ((0, 1, 0.01), (0, 4, 1 / 16000), (0.3, -0.4, -0.1), (1, 1.6, 0.2)):
        case("Range", start=np.float32(start), limit=np.float32(limit), delta=np.float32(delta))
        case("Range", start=np.float32(start), limit=Fed(np.array(limit, "float32"), 1), delta=np.float32(delta))
    case("ParallelConcat", values=[Fed(normal(1, 3), 2) for _ in range(2)], shape=[2, 3])
    case("LinSpace", start=fed(1), stop=fed(3), num=ints(5))
    case("LinSpace", start=fed(1), stop=fed(3), num=1)


def add_slices():
    case("Slice", input=x(3, 4), begin=[1, 1], size=[-1, 2])
    case("Slice", input=x(3, 4), begin=ints([1, 1]), size=ints([-1, 2]))
    masks = ("begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask")
    for begin, end, strides, bits in (
        ([1, -3], [3, -1], [1, 1], (0, 0, 0, 0, 0)),
        ([2, 0, 9], [0, 0, -9], [-1, -2, -1], (2, 2, 0, 0, 0)),
        ([0, -1], [0, 0], [1, 1], (0, 0, 1, 0, 2)),
        ([0, 1, 0, 1], [0, 2, 0, 4], [1, 1, 1, 2], (0, 0, 4, 1, 2)),
        ([1, 0, 0], [2, 0, 0], [1, 1, -1], (4, 4, 0, 2, 1)),
        ([3], [1], [1], (0, 0, 0, 0, 0)),
        ([1, 1, -1], [2, 3, 0], [1, 1, 1], (0, 0, 0, 0, 5)),
    ):
        options = dict(zip(masks, bits, strict=True))
        case("StridedSlice", input=x(3, 4, 5), begin=begin, end=end, strides=strides, **options)
        case("StridedSlice", input=x(3, 4, 5), begin=ints(begin), end=ints(end), strides=strides, **options)
    case("TensorStridedSliceUpdate", input=x(3, 4), begin=[1, 0], end=[3, 4], strides=[1, 2], value=x(2, 2))
    case("Reverse", tensor=x(2, 3, 4), dims=[True, False, True])
    case("ReverseV2", tensor=x(2, 3, 4), axis=[0, -1])
    for sequence, batch in ((1, 0), (0, 2)):
        case("ReverseSequence", input=x(3, 4, 3), seq_lengths=ints([1, 3, 2]), seq_dim=sequence, batch_dim=batch)
    case("Roll", input=x(3, 4), shift=[1, -5], axis=[0, -1])
    case("Roll", input=x(3, 4), shift=ints(6), axis=1)
    for paddings in ([[1, 0], [2, 2]], ints([[1, 0], [2, 2]])):
        case("Pad", input=x(2, 3, dtype="int32"), paddings=paddings)
        case("PadV2", input=x(2, 3), paddings=paddings, constant_values=fed(7))
        for mode in ("REFLECT", "SYMMETRIC"):
            case("MirrorPad", input=x(2, 3), paddings=paddings, mode=mode)


def add_indexing():
    case("Gather", params=x(3, 2), indices=ints([2, 2], "int64"))
    for axis in (1, 2):
        case("GatherV2", params=x(2, 3, 3), indices=ints([[2, 0], [1, 1]]), axis=axis, batch_dims=1)
    case("GatherNd", params=x(2, 3, 4), indices=ints([[[1, 2]], [[0, 0]]]))
    case("ScatterNd", indices=ints([[1], [3], [1]]), updates=x(3, 2), shape=[4, 2])
    case("TensorScatterUpdate", tensor=x(4, 2), indices=ints([[1], [3]]), updates=x(2, 2))
    repeated = {"tensor": x(4, 2), "indices": ints([[1, 0], [1, 0], [2, 1]]), "updates": x(3)}
    case("TensorScatterAdd TensorScatterSub TensorScatterMax TensorScatterMin", **repeated)
    case(
        "SparseToDense",
        sparse_indices=ints([[0, 1], [2, 0]]),
        output_shape=[3, 2],
        sparse_values=x(2),
        default_value=9.0,
    )
    case("SparseToDense", sparse_indices=ints([0, 2]), output_shape=[4], sparse_values=x(), default_value=0.0)
    sparse = {"a_indices": ints([[0, 1], [2, 0]], "int64"), "a_values": x(2), "a_shape": np.int64([3, 2])}
    case("SparseTensorDenseAdd", b=x(3, 2), **sparse)
    case("Unique UniqueWithCounts", x=fed([np.nan, 1, 0, np.nan, 1]))
    case("DynamicPartition", data=x(4, 2), partitions=ints([1, 0, 1, 1]), num_partitions=3)
    case("DynamicPartition", data=x(2), partitions=ints(1), num_partitions=2)
    case("DynamicStitch ParallelDynamicStitch", indices=[ints([2, 0]), ints(1)], data=[x(2, 3), x(3)])
    case("Unique UniqueWithCounts", x=ints([4, 1, 4, 2, 1, 4]))
    case("ListDiff", x=ints([4, 1, 4, 2, 7]), y=ints([2, 9, 1]))
    case("ListDiff", x=[0, 1, 2, 3], y=[2])
    for indices in (ints([5, 23, 0]), ints(7)):
        case("UnravelIndex", indices=indices, dims=ints([2, 3, 4]))
    for lower, upper in ((0, -1), (-1, 0), (1, 2), (ints(1), ints(-1))):
        case("MatrixBandPart", input=x(2, 4, 5), num_lower=lower, num_upper=upper)
    case("MatrixDiag", diagonal=x(2, 3))
    case("MatrixDiagV2 MatrixDiagV3", diagonal=x(2, 3), k=0, num_rows=-1, num_cols=-1, padding_value=7.0)
    for shape in ((2, 3, 5), (2, 5, 3)):
        case("MatrixDiagPart", input=x(*shape))
        case("MatrixDiagPartV2 MatrixDiagPartV3", input=x(*shape), k=0, padding_value=0.0)
        case("MatrixSetDiag", input=x(*shape), diagonal=x(2, 3))
        case("MatrixSetDiagV2 MatrixSetDiagV3", input=x(*shape), diagonal=x(2, 3), k=0)
    case("Diag", diagonal=x(3))
    case("DiagPart", input=x(3, 3))


def add_ragged():
    outer, inner = np.int64([0, 2, 2, 3]), np.int64([0, 3, 3, 5])
    by_rows = ["FIRST_DIM_SIZE", "VALUE_ROWIDS"], [np.int64(4), np.int64([0, 0, 0, 2, 2])]
    for (kinds, partitions), shape, row in (
        ((["ROW_SPLITS"], [inner]), -1, ()),
        ((["ROW_SPLITS"], [inner]), [4, 2], ()),
        ((["ROW_SPLITS"], [inner]), [2, -1, 2], (2,)),
        ((["ROW_SPLITS"] * 2, [outer, inner]), [-1, -1, -1], ()),
        (by_rows, [-1, 4], ()),
    ):
        rows = {"row_partition_tensors": partitions, "row_partition_types": kinds}
        values = Fed(normal(5, *row), 1 + len(row))
        case("RaggedTensorToTensor", shape=np.int64(shape), values=values, default_value=x(), **rows)
    case("RaggedTensorToSparse", rt_nested_splits=[outer, inner], rt_dense_values=x(5))
    case("RaggedRange", starts=ints([2, 5, 8]), limits=ints([5, 5, 1]), deltas=[2, 1, -3])
    case("RaggedRange", starts=np.float32(0), limits=Fed(np.float32([1, 0.35]), 1), deltas=np.float32(0.1))
    for splits, indices in (([inner], [2, 0, 1, 0]), ([outer, inner], [[0, 2], [1, 0]])):
        rank = len(splits) + np.ndim(indices) - 1
        case(
            "RaggedGather",
            params_nested_splits=splits,
            params_dense_values=x(5, 2),
            indices=ints(indices),
            OUTPUT_RAGGED_RANK=rank,
        )


def add_strings():
    texts = fed(["The cat,  the DOG!", "", " a\tb,,é ", ","], object)
    case("StringLower StringUpper", input=texts)
    case("StringJoin", inputs=[texts, "x", texts], separator="-")
    case("AsString", input=x(2, 3, dtype="int64"))
    case("StaticRegexFullMatch", input=texts, pattern=".*cat.*")
    for separator in ("", ",", "at"):
        case("StringSplitV2", input=texts, sep=separator)
    for pattern, rewrite in ((r"[!,\t]", ""), ("the", "<>"), ("[a-c]", " ")):
        case("RegexReplace StaticRegexReplace", input=texts, pattern=pattern, rewrite=rewrite)


def add_all():
    add_elementwise()
    add_binary()
    add_products()
    add_reductions()
    add_shapes()
    add_slices()
    add_indexing()
    add_ragged()
    add_strings()
