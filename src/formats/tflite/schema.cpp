#include "formats/tflite/schema.h"

#include <algorithm>
#include <span>
#include <unordered_map>
#include "formats/tflite/tflite.h"

namespace lathe::core::tflite {
namespace {

// clang-format off
constexpr std::string_view kBuiltinNames[] = {
    "ADD", "AVERAGE_POOL_2D", "CONCATENATION", "CONV_2D", "DEPTHWISE_CONV_2D", "DEPTH_TO_SPACE", "DEQUANTIZE",
    "EMBEDDING_LOOKUP", "FLOOR", "FULLY_CONNECTED", "HASHTABLE_LOOKUP", "L2_NORMALIZATION", "L2_POOL_2D",
    "LOCAL_RESPONSE_NORMALIZATION", "LOGISTIC", "LSH_PROJECTION", "LSTM", "MAX_POOL_2D", "MUL", "RELU", "RELU_N1_TO_1",
    "RELU6", "RESHAPE", "RESIZE_BILINEAR", "RNN", "SOFTMAX", "SPACE_TO_DEPTH", "SVDF", "TANH", "CONCAT_EMBEDDINGS",
    "SKIP_GRAM", "CALL", "CUSTOM", "EMBEDDING_LOOKUP_SPARSE", "PAD", "UNIDIRECTIONAL_SEQUENCE_RNN", "GATHER",
    "BATCH_TO_SPACE_ND", "SPACE_TO_BATCH_ND", "TRANSPOSE", "MEAN", "SUB", "DIV", "SQUEEZE",
    "UNIDIRECTIONAL_SEQUENCE_LSTM", "STRIDED_SLICE", "BIDIRECTIONAL_SEQUENCE_RNN", "EXP", "TOPK_V2", "SPLIT",
    "LOG_SOFTMAX", "DELEGATE", "BIDIRECTIONAL_SEQUENCE_LSTM", "CAST", "PRELU", "MAXIMUM", "ARG_MAX", "MINIMUM", "LESS",
    "NEG", "PADV2", "GREATER", "GREATER_EQUAL", "LESS_EQUAL", "SELECT", "SLICE", "SIN", "TRANSPOSE_CONV",
    "SPARSE_TO_DENSE", "TILE", "EXPAND_DIMS", "EQUAL", "NOT_EQUAL", "LOG", "SUM", "SQRT", "RSQRT", "SHAPE", "POW",
    "ARG_MIN", "FAKE_QUANT", "REDUCE_PROD", "REDUCE_MAX", "PACK", "LOGICAL_OR", "ONE_HOT", "LOGICAL_AND", "LOGICAL_NOT",
    "UNPACK", "REDUCE_MIN", "FLOOR_DIV", "REDUCE_ANY", "SQUARE", "ZEROS_LIKE", "FILL", "FLOOR_MOD", "RANGE",
    "RESIZE_NEAREST_NEIGHBOR", "LEAKY_RELU", "SQUARED_DIFFERENCE", "MIRROR_PAD", "ABS", "SPLIT_V", "UNIQUE", "CEIL",
    "REVERSE_V2", "ADD_N", "GATHER_ND", "COS", "WHERE", "RANK", "ELU", "REVERSE_SEQUENCE", "MATRIX_DIAG", "QUANTIZE",
    "MATRIX_SET_DIAG", "ROUND", "HARD_SWISH", "IF", "WHILE", "NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5",
    "SCATTER_ND", "SELECT_V2", "DENSIFY", "SEGMENT_SUM", "BATCH_MATMUL", "PLACEHOLDER_FOR_GREATER_OP_CODES", "CUMSUM",
    "CALL_ONCE", "BROADCAST_TO", "RFFT2D", "CONV_3D", "IMAG", "REAL", "COMPLEX_ABS", "HASHTABLE", "HASHTABLE_FIND",
    "HASHTABLE_IMPORT", "HASHTABLE_SIZE", "REDUCE_ALL", "CONV_3D_TRANSPOSE", "VAR_HANDLE", "READ_VARIABLE",
    "ASSIGN_VARIABLE", "BROADCAST_ARGS", "RANDOM_STANDARD_NORMAL", "BUCKETIZE", "RANDOM_UNIFORM", "MULTINOMIAL", "GELU",
    "DYNAMIC_UPDATE_SLICE", "RELU_0_TO_1", "UNSORTED_SEGMENT_PROD", "UNSORTED_SEGMENT_MAX", "UNSORTED_SEGMENT_SUM",
    "ATAN2", "UNSORTED_SEGMENT_MIN", "SIGN", "BITCAST", "BITWISE_XOR", "RIGHT_SHIFT", "STABLEHLO_LOGISTIC",
    "STABLEHLO_ADD", "STABLEHLO_DIVIDE", "STABLEHLO_MULTIPLY", "STABLEHLO_MAXIMUM", "STABLEHLO_RESHAPE",
    "STABLEHLO_CLAMP", "STABLEHLO_CONCATENATE", "STABLEHLO_BROADCAST_IN_DIM", "STABLEHLO_CONVOLUTION",
    "STABLEHLO_SLICE", "STABLEHLO_CUSTOM_CALL", "STABLEHLO_REDUCE", "STABLEHLO_ABS", "STABLEHLO_AND",
    "STABLEHLO_COSINE", "STABLEHLO_EXPONENTIAL", "STABLEHLO_FLOOR", "STABLEHLO_LOG", "STABLEHLO_MINIMUM",
    "STABLEHLO_NEGATE", "STABLEHLO_OR", "STABLEHLO_POWER", "STABLEHLO_REMAINDER", "STABLEHLO_RSQRT", "STABLEHLO_SELECT",
    "STABLEHLO_SUBTRACT", "STABLEHLO_TANH", "STABLEHLO_SCATTER", "STABLEHLO_COMPARE", "STABLEHLO_CONVERT",
    "STABLEHLO_DYNAMIC_SLICE", "STABLEHLO_DYNAMIC_UPDATE_SLICE", "STABLEHLO_PAD", "STABLEHLO_IOTA",
    "STABLEHLO_DOT_GENERAL", "STABLEHLO_REDUCE_WINDOW", "STABLEHLO_SORT", "STABLEHLO_WHILE", "STABLEHLO_GATHER",
    "STABLEHLO_TRANSPOSE", "DILATE", "STABLEHLO_RNG_BIT_GENERATOR", "REDUCE_WINDOW", "STABLEHLO_COMPOSITE",
    "STABLEHLO_SHIFT_LEFT", "STABLEHLO_CBRT", "STABLEHLO_CASE",
};
// clang-format on

constexpr std::string_view kPaddings[] = {"SAME", "VALID"};
constexpr std::string_view kActivations[] = {"NONE", "RELU", "RELU_N1_TO_1", "RELU6", "TANH", "SIGN_BIT"};
constexpr std::string_view kWeightFormats[] = {"DEFAULT", "SHUFFLED4x16INT8"};
constexpr std::string_view kLstmKernels[] = {"FULL", "BASIC"};
constexpr std::string_view kMirrorModes[] = {"REFLECT", "SYMMETRIC"};

/// One field of an options table. Its number is its place in the list.
struct Field {
  enum Kind : std::uint8_t { Int, Long, Float, Flag, Choice, Element, IntList, FloatList, Text, Present, Skipped };

  std::string_view name;
  Kind kind = Int;
  int fallback = 0;
  std::span<const std::string_view> choices;
};

struct Options {
  int tag;  // In the first union of options, or from `kSecondUnion` on in the second.
  std::vector<std::string_view> operators;
  std::vector<Field> fields;
};

constexpr int kSecondUnion = 256;

std::vector<Options> all_options() {
  using enum Field::Kind;
  const Field padding{"padding", Choice, 0, kPaddings};
  const Field activation{"fused_activation_function", Choice, 0, kActivations};
  const Field stride_w{"stride_w"};
  const Field stride_h{"stride_h"};
  const Field dilation_w{"dilation_w_factor", Int, 1};
  const Field dilation_h{"dilation_h_factor", Int, 1};
  const Field asymmetric{"asymmetric_quantize_inputs", Flag};
  const Field time_major{"time_major", Flag};
  const Field merge_outputs{"merge_outputs", Flag};
  const Field cell_clip{"cell_clip", Float};
  const Field proj_clip{"proj_clip", Float};
  const Field align_corners{"align_corners", Flag};
  const Field half_pixel{"half_pixel_centers", Flag};
  const Field skipped{"", Skipped};
  // clang-format off
  return {
      {1, {"CONV_2D"}, {padding, stride_w, stride_h, activation, dilation_w, dilation_h}},
      {2, {"DEPTHWISE_CONV_2D"},
       {padding, stride_w, stride_h, {"depth_multiplier"}, activation, dilation_w, dilation_h}},
      {5, {"AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D"},
       {padding, stride_w, stride_h, {"filter_width"}, {"filter_height"}, activation}},
      {6, {"SVDF"}, {{"rank"}, activation, asymmetric}},
      {7, {"RNN"}, {activation, asymmetric}},
      {8, {"FULLY_CONNECTED"},
       {activation, {"weights_format", Choice, 0, kWeightFormats}, {"keep_num_dims", Flag}, asymmetric, skipped,
        {"has_quant_spec", Present}}},
      {9, {"SOFTMAX"}, {{"beta", Float}}},
      {10, {"CONCATENATION"}, {{"axis"}, activation}},
      {11, {"ADD"}, {activation}},
      {12, {"L2_NORMALIZATION"}, {activation}},
      {13, {"LOCAL_RESPONSE_NORMALIZATION"}, {{"radius"}, {"bias", Float}, {"alpha", Float}, {"beta", Float}}},
      {14, {"LSTM"}, {activation, cell_clip, proj_clip, {"kernel_type", Choice, 0, kLstmKernels}, asymmetric}},
      {15, {"RESIZE_BILINEAR"}, {skipped, skipped, align_corners, half_pixel}},
      {17, {"RESHAPE"}, {{"new_shape", IntList}}},
      {19, {"SPACE_TO_DEPTH"}, {{"block_size"}}},
      {21, {"MUL"}, {activation}},
      {23, {"GATHER"}, {{"axis"}, {"batch_dims"}}},
      {27, {"MEAN", "SUM", "REDUCE_PROD", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_ANY", "REDUCE_ALL"},
       {{"keep_dims", Flag}}},
      {28, {"SUB"}, {activation}},
      {29, {"DIV"}, {activation}},
      {30, {"SQUEEZE"}, {{"squeeze_dims", IntList}}},
      {31, {"UNIDIRECTIONAL_SEQUENCE_RNN"}, {time_major, activation, asymmetric}},
      {32, {"STRIDED_SLICE"},
       {{"begin_mask"}, {"end_mask"}, {"ellipsis_mask"}, {"new_axis_mask"}, {"shrink_axis_mask"}, {"offset", Flag}}},
      {35, {"SPLIT"}, {{"num_splits"}}},
      {40, {"ARG_MAX"}, {{"output_type", Element}}},
      {49, {"TRANSPOSE_CONV"}, {padding, stride_w, stride_h, activation}},
      {50, {"SPARSE_TO_DENSE"}, {{"validate_indices", Flag}}},
      {55, {"SHAPE"}, {{"out_type", Element}}},
      {57, {"ARG_MIN"}, {{"output_type", Element}}},
      {58, {"FAKE_QUANT"}, {{"min", Float}, {"max", Float}, {"num_bits"}, {"narrow_range", Flag}}},
      {59, {"PACK"}, {{"values_count"}, {"axis"}}},
      {61, {"ONE_HOT"}, {{"axis"}}},
      {64, {"UNPACK"}, {{"num"}, {"axis"}}},
      {69, {"BIDIRECTIONAL_SEQUENCE_LSTM"},
       {activation, cell_clip, proj_clip, merge_outputs, {"time_major", Flag, 1}, asymmetric}},
      {70, {"BIDIRECTIONAL_SEQUENCE_RNN"}, {time_major, activation, merge_outputs, asymmetric}},
      {71, {"UNIDIRECTIONAL_SEQUENCE_LSTM"},
       {activation, cell_clip, proj_clip, time_major, asymmetric, {"diagonal_recurrent_tensors", Flag}}},
      {74, {"RESIZE_NEAREST_NEIGHBOR"}, {align_corners, half_pixel}},
      {75, {"LEAKY_RELU"}, {{"alpha", Float}}},
      {77, {"MIRROR_PAD"}, {{"mode", Choice, 0, kMirrorModes}}},
      {79, {"SPLIT_V"}, {{"num_splits"}}},
      {80, {"UNIQUE"}, {{"idx_out_type", Element, 2}}},
      {87, {"REVERSE_SEQUENCE"}, {{"seq_dim"}, {"batch_dim"}}},
      {92, {"IF"}, {{"then_subgraph_index"}, {"else_subgraph_index"}}},
      {93, {"WHILE"}, {{"cond_subgraph_index"}, {"body_subgraph_index"}}},
      {94, {"DEPTH_TO_SPACE"}, {{"block_size"}}},
      {101, {"BATCH_MATMUL"}, {{"adj_x", Flag}, {"adj_y", Flag}, asymmetric}},
      {102, {"CUMSUM"}, {{"exclusive", Flag}, {"reverse", Flag}}},
      {103, {"CALL_ONCE"}, {{"init_subgraph_index"}}},
      {106, {"CONV_3D", "CONV_3D_TRANSPOSE"},
       {padding, {"stride_d"}, stride_w, stride_h, activation, {"dilation_d_factor", Int, 1}, dilation_w, dilation_h}},
      {107, {"HASHTABLE"}, {{"table_id"}, {"key_dtype", Element}, {"value_dtype", Element}}},
      {111, {"VAR_HANDLE"}, {{"container", Text}, {"shared_name", Text}}},
      {114, {"RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL", "MULTINOMIAL"}, {{"seed", Long}, {"seed2", Long}}},
      {115, {"BUCKETIZE"}, {{"boundaries", FloatList}}},
      {116, {"GELU"}, {{"approximate", Flag}}},
      {kSecondUnion + 21, {"STABLEHLO_COMPOSITE"}, {{"name", Text}, {"decomposition_subgraph_index"}}},
  };
  // clang-format on
}

const Options* options_of(std::string_view type) {
  static const std::vector<Options> options = all_options();
  static const auto by_operator = [] {
    std::unordered_map<std::string_view, const Options*> table;
    for (const Options& entry : options) {
      for (const std::string_view name : entry.operators) table.emplace(name, &entry);
    }
    return table;
  }();
  const auto found = by_operator.find(type);
  return found != by_operator.end() ? found->second : nullptr;
}

std::string choice(std::span<const std::string_view> choices, std::int64_t number) {
  return number >= 0 && number < std::ssize(choices) ? std::string(choices[number]) : std::to_string(number);
}

AttributeValue read_field(const FlatTable& table, int number, const Field& field) {
  const auto byte = [&] { return table.scalar<std::uint8_t>(number, field.fallback); };
  switch (field.kind) {
    case Field::Int: return std::int64_t{table.scalar<std::int32_t>(number, field.fallback)};
    case Field::Long: return table.scalar<std::int64_t>(number);
    case Field::Float: return table.scalar<float>(number);
    case Field::Flag: return byte() != 0;
    case Field::Choice: return choice(field.choices, byte());
    case Field::Element: return tensor_type(byte()).value_or(Type()).element;
    case Field::IntList: return table.numbers<std::int32_t>(number);
    case Field::FloatList: return table.numbers<float, float>(number);
    case Field::Present: return !table.blob(number).empty();
    default: return table.text(number);
  }
}

/// MediaPipe writes a C struct of ints, in which the paddings count from 1. A convolution's has the first three.
Attributes read_window_struct(std::string_view bytes, std::size_t count) {
  constexpr std::string_view kNames[] = {"padding",      "stride_w",      "stride_h",
                                         "filter_width", "filter_height", "fused_activation_function"};
  Attributes attributes;
  for (std::size_t i = 0; i < count && bytes.size() >= count * sizeof(std::int32_t); ++i) {
    std::int32_t field = 0;
    std::memcpy(&field, bytes.data() + i * sizeof(field), sizeof(field));
    AttributeValue value = std::int64_t{field};
    if (i == 0) value = choice(kPaddings, std::int64_t{field} - 1);
    if (i + 1 == std::size(kNames)) value = choice(kActivations, field);
    attributes.emplace_back(kNames[i], std::move(value));
  }
  return attributes;
}

}  // namespace

std::string builtin_name(std::int64_t code) {
  if (code >= 0 && code < std::ssize(kBuiltinNames)) return std::string(kBuiltinNames[code]);
  return "BUILTIN_" + std::to_string(code);
}

std::optional<Type> tensor_type(int number) {
  using enum ElementType;
  constexpr ElementType kOpaque = Undefined;
  constexpr ElementType kTypes[] = {Float32,   Float16, Int32,    UInt8,      Int64,  String,       Bool,      Int16,
                                    Complex64, Int8,    Float64,  Complex128, UInt64, kOpaque,      kOpaque,   UInt32,
                                    UInt16,    Int4,    BFloat16, Int2,       UInt4,  Float8E4M3FN, Float8E5M2};
  if (number < 0 || number >= std::ssize(kTypes)) return std::nullopt;
  return kTypes[number] == kOpaque ? Type{Type::Kind::Opaque} : Type::tensor(kTypes[number]);
}

Attributes read_options(std::string_view type, const FlatTable& table) {
  const Options* options = options_of(type);
  if (options == nullptr) return {};
  // Each union is a tag and, in the next field, a table. LiteRT takes options of another kind as absent.
  const int tag_field = options->tag < kSecondUnion ? 3 : 11;
  if (table.scalar<std::uint8_t>(tag_field) != options->tag % kSecondUnion) return {};
  const FlatTable values = table.table(tag_field + 1);
  Attributes attributes;
  for (int number = 0; values && number < std::ssize(options->fields); ++number) {
    const Field& field = options->fields[number];
    if (field.kind != Field::Skipped) attributes.emplace_back(field.name, read_field(values, number, field));
  }
  return attributes;
}

Attributes read_custom_options(std::string_view custom_code, const FlatTable& table) {
  constexpr int kCustomOptions = 5;
  const std::string_view bytes = table.blob(kCustomOptions);
  if (custom_code == "TFLite_Detection_PostProcess") return read_flex_map(table.text(kCustomOptions));
  if (custom_code.starts_with("Flex")) {
    const std::string node = read_flex_string(table.text(kCustomOptions), 1);
    return {
        {kNodeDef, Tensor(ElementType::UInt8, {std::ssize(node)}, Buffer::copy_of(std::as_bytes(std::span(node))))}};
  }
  if (custom_code == "Convolution2DTransposeBias") return read_window_struct(bytes, 3);
  if (custom_code == "MaxPoolingWithArgmax2D" || custom_code == "MaxUnpooling2D") return read_window_struct(bytes, 6);
  return {};
}

}  // namespace lathe::core::tflite
