#include "check/attributes.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/text.h"

namespace lathe::core::check {
namespace {

using ops::AttributeType;

/// A string attribute that is one of a few words.
struct Choice {
  Op op;  // `Op::Other` for each operator that has the attribute.
  std::string_view attribute;
  std::string_view words;  // Between spaces.
};

constexpr Choice kChoices[] = {
    {Op::Other, "auto_pad", "NOTSET SAME_UPPER SAME_LOWER VALID"},
    {Op::BitShift, "direction", "LEFT RIGHT"},
    {Op::CausalConvWithState, "activation", "none silu swish"},
    {Op::DepthToSpace, "mode", "DCR CRD"},
    {Op::GRU, "direction", "forward reverse bidirectional"},
    {Op::Gelu, "approximate", "none tanh"},
    {Op::GridSample, "mode", "linear nearest cubic bilinear bicubic"},
    {Op::GridSample, "padding_mode", "zeros border reflection"},
    {Op::LSTM, "direction", "forward reverse bidirectional"},
    {Op::LinearAttention, "update_rule", "linear gated delta gated_delta"},
    {Op::NegativeLogLikelihoodLoss, "reduction", "none sum mean"},
    {Op::Pad, "mode", "constant reflect edge wrap"},
    {Op::RNN, "direction", "forward reverse bidirectional"},
    {Op::Resize, "coordinate_transformation_mode",
     "half_pixel half_pixel_symmetric pytorch_half_pixel align_corners asymmetric tf_half_pixel_for_nn "
     "tf_crop_and_resize"},
    {Op::Resize, "keep_aspect_ratio_policy", "stretch not_larger not_smaller"},
    {Op::Resize, "mode", "nearest linear cubic"},
    {Op::Resize, "nearest_mode", "round_prefer_floor round_prefer_ceil floor ceil"},
    {Op::RoiAlign, "coordinate_transformation_mode", "half_pixel output_half_pixel"},
    {Op::RoiAlign, "mode", "avg max"},
    {Op::ScatterElements, "reduction", "none add mul max min mean"},
    {Op::ScatterND, "reduction", "none add mul max min mean"},
    {Op::SoftmaxCrossEntropyLoss, "reduction", "none sum mean"},
    {Op::SpaceToDepth, "mode", "DCR CRD"},
    {Op::StringNormalizer, "case_change_action", "LOWER UPPER NONE"},
    {Op::TfIdfVectorizer, "mode", "TF IDF TFIDF"},
    {Op::Upsample, "mode", "nearest linear bilinear"},
};

/// Attributes whose numbers are all at least 1, in whichever operator.
constexpr std::string_view kPositive[] = {"blocksize", "dilations", "group", "hidden_size", "kernel_shape", "strides"};

/// Attributes that are 0 or 1, and where runtimes refuse other numbers or disagree on them.
constexpr std::string_view kSwitches[] = {"batch_axis", "exclusive", "keepdims", "layout", "reverse", "time_axis"};

void check_value(const Node& node, const Attribute& attribute, Findings& findings) {
  const auto report = [&](const std::string& found, const std::string& expected) {
    findings.add(Grade::Fault, "attribute-value", fmt::format("attribute {} cannot be {}", attribute.name, found), node,
                 {"expected " + expected});
  };
  if (const auto* word = attribute.get<std::string>(); word != nullptr && !word->empty()) {
    for (const Choice& choice : kChoices) {
      if (choice.attribute != attribute.name || (choice.op != Op::Other && !node.is(choice.op))) continue;
      const bool listed = word->find(' ') == std::string::npos &&
                          fmt::format(" {} ", choice.words).find(fmt::format(" {} ", *word)) != std::string::npos;
      if (!listed) report(quote(*word), fmt::format("one of: {}", choice.words));
    }
  }
  if (const auto* number = attribute.get<std::int64_t>();
      number != nullptr && *number != 0 && *number != 1 &&
      std::find(std::begin(kSwitches), std::end(kSwitches), attribute.name) != std::end(kSwitches)) {
    report(std::to_string(*number), "0 or 1");
  }
  if (const auto* number = attribute.get<std::int64_t>(); number != nullptr &&
                                                          (attribute.name == "to" || attribute.name == "dtype") &&
                                                          !element_type_from_number(*number)) {
    report(std::to_string(*number), "the number of an element type");
  }
  if (std::find(std::begin(kPositive), std::end(kPositive), attribute.name) == std::end(kPositive)) return;
  if (const auto* number = attribute.get<std::int64_t>(); number != nullptr && *number < 1) {
    report(std::to_string(*number), "at least 1");
  }
  if (const auto* list = attribute.get<Ints>();
      list && std::any_of(list->begin(), list->end(), [](auto n) { return n < 1; })) {
    report(core::to_string(*list), "numbers of at least 1");
  }
}

void check_unlisted(const Node& node, const Attribute& attribute, const ops::Signature& signature, Grade grade,
                    Findings& findings) {
  // A runtime passes over some attributes that an operator lacks, but never over a graph.
  const bool is_graph = attribute.get<Graph*>() != nullptr || attribute.get<std::vector<Graph*>>() != nullptr;
  if (attribute.name.starts_with("__") && !is_graph) return;
  std::vector<std::string_view> names;
  for (const ops::AttributeSignature& listed : signature.attributes) names.push_back(listed.name);
  std::vector<std::string> notes = suggest(attribute.name, names);
  const std::string message = fmt::format("{} has no attribute {}", node.type(), quote(attribute.name));
  // One that a user added is stored out of the runtime's sight, and LayerNormalization takes any.
  if (!is_graph && (!attribute.plain || node.is(Op::LayerNormalization))) {
    if (notes.empty()) return;
    notes.emplace_back("runtimes ignore it");
    return findings.add(Grade::Hazard, "ignored-attribute", message, node, std::move(notes));
  }
  if (notes.empty()) {
    notes.push_back(
        fmt::format("version {} of the operator has {}", signature.since,
                    names.empty() ? "none" : join(std::vector<std::string>(names.begin(), names.end()), ", ")));
  }
  findings.add(grade, "unknown-attribute", message, node, std::move(notes));
}

}  // namespace

std::optional<AttributeType> stored_type(const AttributeValue& value) {
  using enum AttributeType;
  // In the order of the variant's first alternatives.
  constexpr AttributeType kNative[] = {Int,  Float,  String,  Tensor,  Graph,  SparseTensor,  Type,
                                       Ints, Floats, Strings, Tensors, Graphs, SparseTensors, Types};
  static_assert(std::is_same_v<std::variant_alternative_t<std::size(kNative), AttributeValue>, AttributeReference>);
  if (value.index() < std::size(kNative)) return kNative[value.index()];
  if (const auto* reference = std::get_if<AttributeReference>(&value)) {
    const bool known =
        reference->onnx_type >= static_cast<int>(Float) && reference->onnx_type <= static_cast<int>(Types);
    return known ? std::optional(static_cast<AttributeType>(reference->onnx_type)) : std::nullopt;
  }
  if (std::holds_alternative<bool>(value) || std::holds_alternative<ElementType>(value)) return Int;
  if (std::holds_alternative<std::vector<bool>>(value) || std::holds_alternative<std::vector<ElementType>>(value)) {
    return Ints;
  }
  return std::nullopt;
}

std::string_view to_string(AttributeType type) {
  constexpr std::string_view kNames[] = {"float",
                                         "int",
                                         "string",
                                         "tensor",
                                         "graph",
                                         "list of floats",
                                         "list of ints",
                                         "list of strings",
                                         "list of tensors",
                                         "list of graphs",
                                         "sparse tensor",
                                         "list of sparse tensors",
                                         "type",
                                         "list of types"};
  return kNames[static_cast<std::size_t>(type) - 1];
}

void check_attributes(const Node& node, const ops::Signature& signature, Grade grade, Findings& findings) {
  // A runtime turns a Constant into an initializer before it checks the nodes.
  if (node.is(Op::Constant)) grade = Grade::Fault;
  for (const Attribute& attribute : node.attributes()) {
    const ops::AttributeSignature* listed = signature.attribute(attribute.name);
    if (listed == nullptr) {
      check_unlisted(node, attribute, signature, grade, findings);
    } else if (stored_type(attribute.value) != listed->type) {
      findings.add(grade, "attribute-type", fmt::format("attribute {} has the wrong type", attribute.name), node,
                   {fmt::format("expected {}, found {}", to_string(listed->type), kind_name(attribute.value))});
    } else if (findings.wants(Grade::Fault)) {
      check_value(node, attribute, findings);
    }
  }
  for (const ops::AttributeSignature& listed : signature.attributes) {
    if (!listed.required || node.attribute(listed.name) != nullptr) continue;
    findings.add(grade, "missing-attribute", fmt::format("{} needs the attribute {}", node.type(), listed.name), node,
                 {fmt::format("its type is {}", to_string(listed.type))});
  }
}

}  // namespace lathe::core::check
