// Which version of NNAPI has an operation for each operator of the three formats.

#include <algorithm>
#include <unordered_map>

#include "check/findings.h"
#include "check/nnapi.h"

namespace lathe::core::check {
namespace {

/// The operators that came with one version, by `Format`, with spaces between them.
struct Additions {
  int minor;
  std::string_view operators[3];
};

// Each has a counterpart in NNAPI, or like a constant needs none. What a delegate may compose of several is left out.
constexpr Additions kAdditions[] = {
    {0,
     {"Add AveragePool Concat Constant Conv DepthToSpace DequantizeLinear Dropout Flatten Floor Gemm "
      "GlobalAveragePool GlobalLpPool GlobalMaxPool Identity LRN LpNormalization LpPool MatMul MaxPool Mul Relu "
      "Reshape Resize Clip Sigmoid Softmax SpaceToDepth Sum Tanh",
      "Add AddV2 AvgPool BiasAdd Concat ConcatV2 Const Conv2D DepthToSpace DepthwiseConv2dNative Dequantize Floor "
      "Identity IdentityN LRN MatMul MaxPool Mul NoOp Placeholder PlaceholderWithDefault ReadVariableOp Relu Relu6 "
      "Reshape ResizeBilinear Sigmoid Softmax SpaceToDepth StopGradient Tanh VarHandleOp VariableV2",
      "ADD AVERAGE_POOL_2D CONCATENATION CONV_2D DENSIFY DEPTHWISE_CONV_2D DEPTH_TO_SPACE DEQUANTIZE EMBEDDING_LOOKUP "
      "FLOOR FULLY_CONNECTED HASHTABLE_LOOKUP L2_NORMALIZATION L2_POOL_2D LOCAL_RESPONSE_NORMALIZATION LOGISTIC "
      "LSH_PROJECTION LSTM MAX_POOL_2D MUL RELU RELU6 RELU_N1_TO_1 RESHAPE RESIZE_BILINEAR RNN SOFTMAX SPACE_TO_DEPTH "
      "SVDF TANH"}},
    {1,
     {"Div Pad ReduceMean Slice Squeeze Sub Transpose",
      "BatchToSpaceND Div Mean Pad RealDiv SpaceToBatchND Squeeze StridedSlice Sub Transpose",
      "BATCH_TO_SPACE_ND DIV MEAN PAD SPACE_TO_BATCH_ND SQUEEZE STRIDED_SLICE SUB TRANSPOSE"}},
    {2,
     {"Abs And ArgMax ArgMin Cast ConvTranspose Equal Exp Gather Greater GreaterOrEqual InstanceNormalization LSTM "
      "LeakyRelu Less LessOrEqual Log LogSoftmax Max Min Multinomial Neg Not Or PRelu Pow QuantizeLinear RNN "
      "ReduceMax ReduceMin ReduceProd ReduceSum RoiAlign Sin Split Sqrt Tile TopK Unsqueeze Where",
      "Abs All Any ArgMax ArgMin Cast Conv2DBackpropInput Equal Exp ExpandDims Gather GatherV2 Greater GreaterEqual "
      "LeakyRelu Less LessEqual Log LogSoftmax LogicalAnd LogicalNot LogicalOr Max Maximum Min Minimum Multinomial Neg "
      "NotEqual PadV2 Pow Prod QuantizeV2 ResizeNearestNeighbor Rsqrt Select SelectV2 Sin Slice Split Sqrt Sum Tile "
      "TopKV2",
      "ABS ARG_MAX ARG_MIN BIDIRECTIONAL_SEQUENCE_LSTM BIDIRECTIONAL_SEQUENCE_RNN CAST EQUAL EXP EXPAND_DIMS GATHER "
      "GREATER GREATER_EQUAL LEAKY_RELU LESS LESS_EQUAL LOG LOGICAL_AND LOGICAL_NOT LOGICAL_OR LOG_SOFTMAX MAXIMUM "
      "MINIMUM MULTINOMIAL NEG NOT_EQUAL PADV2 POW PRELU QUANTIZE REDUCE_ALL REDUCE_ANY REDUCE_MAX REDUCE_MIN "
      "REDUCE_PROD RESIZE_NEAREST_NEIGHBOR RSQRT SELECT SELECT_V2 SIN SLICE SPLIT SQRT SUM TILE TOPK_V2 TRANSPOSE_CONV "
      "UNIDIRECTIONAL_SEQUENCE_LSTM UNIDIRECTIONAL_SEQUENCE_RNN"}},
    {3,
     {"ConstantOfShape Elu HardSwish If Loop", "Elu Fill If Rank StatelessIf StatelessWhile While",
      "ELU FILL HARD_SWISH IF RANK WHILE"}},
};

std::optional<int> first_version(Format format, std::string_view type) {
  static const auto tables = [] {
    std::vector<std::unordered_map<std::string_view, int>> result(3);
    for (const Additions& additions : kAdditions) {
      for (std::size_t i = 0; i < result.size(); ++i) {
        for (std::string_view rest = additions.operators[i]; !rest.empty();) {
          const std::string_view name = rest.substr(0, rest.find(' '));
          result[i].emplace(name, additions.minor);
          rest.remove_prefix(std::min(rest.size(), name.size() + 1));
        }
      }
    }
    return result;
  }();
  const auto& table = tables[static_cast<std::size_t>(format)];
  const auto found = table.find(type);
  return found != table.end() ? std::optional(found->second) : std::nullopt;
}

bool is_among(const Node& node, std::initializer_list<std::string_view> types) {
  return std::find(types.begin(), types.end(), node.type()) != types.end();
}

bool is_dilated(const Node& node) {
  Ints factors = node.get_ints("dilations");
  factors.insert(factors.end(), {node.get_int("dilation_h_factor", 1), node.get_int("dilation_w_factor", 1)});
  return std::any_of(factors.begin(), factors.end(), [](std::int64_t factor) { return factor > 1; });
}

bool moves_its_samples(const Node& node) {
  if (node.is(Op::Resize)) return node.get_string("coordinate_transformation_mode") != "asymmetric";
  return node.get_int("align_corners", 0) != 0 || node.get_int("half_pixel_centers", 0) != 0;
}

/// What an operation learnt after its first version.
int version_of_use(const Node& node) {
  const ElementType data = node.input(0) != nullptr ? node.input(0)->element() : ElementType::Undefined;
  const bool is_arithmetic = is_among(node, {"ADD", "SUB", "MUL", "DIV", "Add", "AddV2", "Sub", "Mul", "Div"});
  if ((is_arithmetic && data == ElementType::Int32) || moves_its_samples(node)) return 3;
  const bool is_nearest = node.is(Op::Resize) && node.get_string("mode", "nearest") == "nearest";
  const bool quantised_late = data == ElementType::UInt8 && is_among(node, {"SUB", "TANH", "RESIZE_BILINEAR"});
  return is_dilated(node) || is_nearest || quantised_late ? 2 : 0;
}

}  // namespace

std::optional<int> nnapi_version_of(const Node& node) {
  if (node.is(Op::Other) && !is_foreign(node)) return std::nullopt;
  // Products of batches of matrices came after 1.3.
  if (node.is(Op::MatMul) && node.input(1) != nullptr && node.input(1)->rank().value_or(2) != 2) return std::nullopt;
  const std::optional<int> first = first_version(is_foreign(node) ? node.model().format : Format::Onnx, node.type());
  return first ? std::optional(std::max(*first, version_of_use(node))) : std::nullopt;
}

}  // namespace lathe::core::check
