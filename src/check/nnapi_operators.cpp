// Which version of NNAPI has an operation for each operator of the three formats, as a node uses it.

#include <algorithm>
#include <array>
#include <unordered_map>

#include "check/findings.h"
#include "check/nnapi.h"

namespace lathe::core::check {
namespace {

using enum ElementType;

constexpr int kNo = kNoNnapiVersion;

/// Operations that learnt each kind of data in the same version.
struct Operations {
  /// The first version for floats, int32, 8-bit quantised numbers and bools. float16 and int8 came as operand types.
  std::array<int, 4> minors;
  /// Their counterparts in each `Format`, with spaces between them.
  std::array<std::string_view, 3> operators;
  /// Whether the data is the first operand, and not the first result.
  bool by_operand = false;
};

// What a delegate may compose of several operations is left out.
constexpr Operations kOperations[] = {
    // These need no operation.
    {{0, 0, 0, 0},
     {"Constant Dropout Identity",
      "Const Identity IdentityN NoOp Placeholder PlaceholderWithDefault ReadVariableOp StopGradient VarHandleOp "
      "VariableV2",
      "DENSIFY"}},
    {{0, kNo, 0, kNo},
     {"AveragePool Clip Concat Conv DepthToSpace Flatten Gemm GlobalAveragePool GlobalMaxPool MatMul MaxPool Relu "
      "Reshape Sigmoid Softmax SpaceToDepth",
      "AvgPool Concat ConcatV2 Conv2D DepthToSpace DepthwiseConv2dNative MatMul MaxPool Relu Relu6 Reshape Sigmoid "
      "Softmax SpaceToDepth",
      "AVERAGE_POOL_2D CONCATENATION CONV_2D DEPTHWISE_CONV_2D DEPTH_TO_SPACE FULLY_CONNECTED LOGISTIC MAX_POOL_2D "
      "RELU RELU6 RELU_N1_TO_1 RESHAPE SOFTMAX SPACE_TO_DEPTH"}},
    {{0, 3, 0, kNo}, {"Add Mul Sum", "Add AddV2 BiasAdd Mul", "ADD MUL"}},
    {{0, kNo, 2, kNo},
     {"LpNormalization Resize Tanh", "ResizeBilinear Tanh", "L2_NORMALIZATION LSTM RESIZE_BILINEAR TANH"}},
    {{0, kNo, kNo, kNo},
     {"Floor GlobalLpPool LRN LpPool", "Floor LRN", "FLOOR L2_POOL_2D LOCAL_RESPONSE_NORMALIZATION RNN SVDF"}},
    {{0, 2, 2, kNo}, {"", "", "EMBEDDING_LOOKUP"}},
    {{0, 0, 0, kNo}, {"", "", "HASHTABLE_LOOKUP LSH_PROJECTION"}},
    // An int32 bias stays as it is, and float16 takes a CAST.
    {{2, 0, 0, kNo}, {"DequantizeLinear", "Dequantize", "DEQUANTIZE"}, true},

    {{1, kNo, 1, kNo},
     {"Pad ReduceMean Squeeze Transpose", "BatchToSpaceND Mean Pad SpaceToBatchND Squeeze StridedSlice Transpose",
      "BATCH_TO_SPACE_ND MEAN PAD SPACE_TO_BATCH_ND SQUEEZE STRIDED_SLICE TRANSPOSE"}},
    {{1, 2, 1, kNo}, {"Slice", "", ""}},
    {{1, 3, 2, kNo}, {"Sub", "Sub", "SUB"}},
    {{1, 3, kNo, kNo}, {"Div", "Div RealDiv", "DIV"}},

    {{2, 2, 2, kNo},
     {"Cast Gather Max Min Split Tile TopK Unsqueeze Where",
      "Cast ExpandDims Gather GatherV2 Maximum Minimum Select SelectV2 Slice Split Tile TopKV2",
      "CAST EXPAND_DIMS GATHER MAXIMUM MINIMUM SELECT SELECT_V2 SLICE SPLIT TILE TOPK_V2"}},
    {{2, 2, 2, kNo}, {"ArgMax ArgMin", "ArgMax ArgMin", "ARG_MAX ARG_MIN"}, true},
    {{2, 2, 2, 2},
     {"Equal Greater GreaterOrEqual Less LessOrEqual", "Equal Greater GreaterEqual Less LessEqual NotEqual",
      "EQUAL GREATER GREATER_EQUAL LESS LESS_EQUAL NOT_EQUAL"},
     true},
    {{2, kNo, 2, kNo},
     {"ConvTranspose LeakyRelu PRelu QuantizeLinear ReduceMax ReduceMin RoiAlign",
      "Conv2DBackpropInput LeakyRelu Max Min PadV2 QuantizeV2 ResizeNearestNeighbor",
      "LEAKY_RELU PADV2 PRELU QUANTIZE REDUCE_MAX REDUCE_MIN RESIZE_NEAREST_NEIGHBOR TRANSPOSE_CONV"}},
    {{2, kNo, kNo, kNo},
     {"Exp InstanceNormalization LSTM Log LogSoftmax Multinomial Pow RNN ReduceProd ReduceSum Sin Sqrt",
      "Exp Log LogSoftmax Multinomial Pow Prod Rsqrt Sin Sqrt Sum",
      "BIDIRECTIONAL_SEQUENCE_LSTM BIDIRECTIONAL_SEQUENCE_RNN EXP LOG LOG_SOFTMAX MULTINOMIAL POW REDUCE_PROD RSQRT "
      "SIN SQRT SUM UNIDIRECTIONAL_SEQUENCE_LSTM UNIDIRECTIONAL_SEQUENCE_RNN"},
     true},
    {{2, 2, kNo, kNo}, {"Neg", "Neg", "NEG"}},
    {{2, 3, kNo, kNo}, {"Abs", "Abs", "ABS"}},
    {{kNo, kNo, kNo, 2},
     {"And Not Or", "All Any LogicalAnd LogicalNot LogicalOr",
      "LOGICAL_AND LOGICAL_NOT LOGICAL_OR REDUCE_ALL REDUCE_ANY"}},

    {{3, kNo, kNo, kNo}, {"Elu", "Elu", "ELU"}},
    {{3, kNo, 3, kNo}, {"HardSwish", "", "HARD_SWISH"}},
    {{3, 3, kNo, kNo}, {"ConstantOfShape", "Fill", "FILL"}},
    {{3, 3, 3, 3}, {"If Loop", "If Rank StatelessIf StatelessWhile While", "IF RANK WHILE"}},
};

const Operations* find_operations(Format format, std::string_view type) {
  static const auto tables = [] {
    std::array<std::unordered_map<std::string_view, const Operations*>, 3> result;
    for (const Operations& operations : kOperations) {
      for (std::size_t i = 0; i < result.size(); ++i) {
        for (std::string_view rest = operations.operators[i]; !rest.empty();) {
          const std::string_view name = rest.substr(0, rest.find(' '));
          result[i].emplace(name, &operations);
          rest.remove_prefix(std::min(rest.size(), name.size() + 1));
        }
      }
    }
    return result;
  }();
  const auto& table = tables[static_cast<std::size_t>(format)];
  const auto found = table.find(type);
  return found != table.end() ? found->second : nullptr;
}

ElementType element_of(const Value* value) { return value != nullptr ? value->element() : Undefined; }

/// A type that is unknown, or that NNAPI lacks altogether, is not the operation's fault.
NnapiNeed need_of_data(const Operations& operations, ElementType data) {
  const int first = *std::min_element(operations.minors.begin(), operations.minors.end());
  int minor = first;
  if (data == Float32 || data == Float16) minor = operations.minors[0];
  if (data == Int32) minor = operations.minors[1];
  if (data == UInt8 || data == Int8) minor = operations.minors[2];
  if (data == Bool) minor = operations.minors[3];
  // Only what takes every type takes 16-bit integers as its data.
  if (data == Int16 || data == UInt16) minor = *std::max_element(operations.minors.begin(), operations.minors.end());
  return {minor, minor > first ? "of " + std::string(to_string(data)) : ""};
}

bool is_among(const Node& node, std::initializer_list<std::string_view> types) {
  return std::find(types.begin(), types.end(), node.type()) != types.end();
}

const Quantization* steps_of(const Value* value) {
  if (value == nullptr) return nullptr;
  const std::optional<Quantization>& quantization = value->details().quantization;
  return quantization && !quantization->scales.empty() && !quantization->zero_points.empty() ? &*quantization : nullptr;
}

std::optional<std::size_t> rank_at(const Node& node, std::size_t port) {
  return node.input(port) != nullptr ? node.input(port)->rank() : std::nullopt;
}

std::optional<std::int64_t> size_at(const Node& node, std::size_t port, std::size_t axis) {
  return rank_at(node, port) > axis ? (*node.input(port)->shape())[axis].number() : std::nullopt;
}

bool is_dilated(const Node& node) {
  Ints factors = node.get_ints("dilations");
  factors.insert(factors.end(), {node.get_int("dilation_h_factor", 1), node.get_int("dilation_w_factor", 1)});
  return std::any_of(factors.begin(), factors.end(), [](std::int64_t factor) { return factor > 1; });
}

/// With several groups, and more than one channel in each: a depthwise convolution is an operation of its own.
bool is_grouped(const Node& node) {
  if (node.is(Op::Conv)) return node.get_int("group", 1) > 1 && size_at(node, 1, 1).value_or(1) > 1;
  const auto channels = size_at(node, 0, 3), per_group = size_at(node, 1, node.type() == "CONV_2D" ? 3 : 2);
  return is_among(node, {"CONV_2D", "Conv2D"}) && channels && per_group && channels != per_group;
}

bool moves_its_samples(const Node& node) {
  if (node.is(Op::Resize)) {
    return node.model().opset() > 10 && node.get_string("coordinate_transformation_mode") != "asymmetric";
  }
  return node.get_int("align_corners", 0) != 0 || node.get_int("half_pixel_centers", 0) != 0;
}

bool has_finer_steps_than_its_products(const Node& node) {
  const Quantization *x = steps_of(node.input(0)), *weights = steps_of(node.input(1)), *y = steps_of(node.output());
  return x != nullptr && weights != nullptr && y != nullptr && y->scales[0] <= x->scales[0] * weights->scales[0];
}

bool rescales(const Node& node) {
  const Quantization* result = steps_of(node.output());
  return result != nullptr && std::any_of(node.inputs().begin(), node.inputs().end(), [&](const Value* input) {
           return steps_of(input) != nullptr && *steps_of(input) != *result;
         });
}

bool pads_with_other_than_zero(const Node& node) {
  if (node.is(Op::Pad)) {
    return node.get_float("value", 0) != 0 || (node.input(2) != nullptr && node.input(2)->constant_splat() != 0.0);
  }
  const Quantization* steps = steps_of(node.input(0));
  return is_among(node, {"PAD", "SPACE_TO_BATCH_ND"}) && steps != nullptr && steps->zero_points[0] != 0;
}

bool is_pool_or_transposed(const Node& node) {
  return is_among(node, {"AveragePool", "LpPool", "MaxPool", "ConvTranspose", "Conv2DBackpropInput"});
}

bool splits_unevenly(const Node& node) {
  return node.is(Op::Split) && std::any_of(node.outputs().begin(), node.outputs().end(), [&](const Value* part) {
           return part != nullptr && node.output() != nullptr && contradict(part->type, node.output()->type);
         });
}

/// CAST converts among float16, float32, int32 and uint8. It only copies the other types.
bool casts_narrow_integers(const Node& node) {
  const ElementType from = element_of(node.input(0)), to = element_of(node.output());
  const auto is_only_copied = [](ElementType type) { return type == Int8 || type == Int16 || type == UInt16; };
  return is_among(node, {"CAST", "Cast"}) && from != to && (is_only_copied(from) || is_only_copied(to));
}

/// What an operation learnt after its first version, or never.
struct Usage {
  int minor;
  std::string_view phrase;
  bool (*holds)(const Node&);
};

constexpr Usage kUsages[] = {
    {2, "with dilation", is_dilated},
    {2, "with groups", is_grouped},
    {2, "with its channels first", [](const Node& node) { return node.get_string("data_format") == "NCHW"; }},
    {2, "that pads with other than 0", pads_with_other_than_zero},
    {2, "with layer normalisation", [](const Node& node) { return node.type() == "LSTM" && node.input(21); }},
    {2, "that changes scale", [](const Node& node) { return node.type() == "CONCATENATION" && rescales(node); }},
    {2, "whose result has finer steps than its products",
     [](const Node& node) {
       return is_among(node, {"CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED"}) &&
              has_finer_steps_than_its_products(node);
     }},
    {2, "of that rank",
     [](const Node& node) {
       const std::size_t rank = rank_at(node, 0).value_or(4);
       if (is_among(node, {"SOFTMAX", "Softmax"})) return rank != 2 && rank != 4;
       return is_among(node, {"L2_NORMALIZATION", "LpNormalization"}) && rank != 4;
     }},
    {2, "to the nearest neighbour",
     [](const Node& node) { return node.is(Op::Resize) && node.get_string("mode", "nearest") == "nearest"; }},
    {3, "with aligned corners or half-pixel centres", moves_its_samples},
    {kNo, "in that mode",
     [](const Node& node) {
       const std::string_view mode = node.get_string("mode");
       return mode == "cubic" || mode == "CRD" || (node.is(Op::Pad) && !mode.empty() && mode != "constant");
     }},
    {kNo, "over three axes",
     [](const Node& node) {
       return is_among(node, {"AveragePool", "Conv", "ConvTranspose", "LpPool", "MaxPool"}) && rank_at(node, 0) > 4U;
     }},
    {kNo, "with dilation",
     [](const Node& node) { return is_dilated(node) && (is_pool_or_transposed(node) || is_grouped(node)); }},
    {kNo, "with groups", [](const Node& node) { return node.is(Op::ConvTranspose) && node.get_int("group", 1) > 1; }},
    {kNo, "into parts of different sizes", splits_unevenly},
    {kNo, "with another norm than L2",
     [](const Node& node) {
       return is_among(node, {"GlobalLpPool", "LpNormalization", "LpPool"}) && node.get_int("p", 2) != 2;
     }},
    {kNo, "between these types", casts_narrow_integers},
    {kNo, "of batches of matrices",
     [](const Node& node) { return node.is(Op::MatMul) && rank_at(node, 1).value_or(2) != 2; }},
    {kNo, "of bool",
     [](const Node& node) {
       return is_among(node, {"CAST", "Cast"}) && element_of(node.input(0)) == Bool;
     }},
    {kNo, "whose result has finer steps than its products",
     [](const Node& node) { return node.type() == "MUL" && has_finer_steps_than_its_products(node); }},
    {kNo, "with a scale for each channel",
     [](const Node& node) {
       const Quantization* weights = steps_of(node.input(1));
       return node.type() == "FULLY_CONNECTED" && steps_of(node.input(0)) && weights && weights->scales.size() > 1;
     }},
};

}  // namespace

NnapiNeed nnapi_need_of(const Node& node) {
  const bool is_known = is_foreign(node) || !node.is(Op::Other);
  const Format format = is_foreign(node) ? node.model().format : Format::Onnx;
  const Operations* operations = is_known ? find_operations(format, node.type()) : nullptr;
  if (operations == nullptr) return {kNo, {}};
  const auto* stated = node.get<ElementType>("T");
  const ElementType data = element_of(operations->by_operand ? node.input(0) : node.output());
  NnapiNeed need = need_of_data(*operations, data == Undefined && stated != nullptr ? *stated : data);
  for (const Usage& usage : kUsages) {
    if (usage.minor > need.minor && usage.holds(node)) need = {usage.minor, std::string(usage.phrase)};
  }
  return need;
}

}  // namespace lathe::core::check
