#include "formats/tensorflow/descriptors.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/failure.h"
#include "base/limits.h"
#include "formats/tensorflow/data_types.h"
#include "formats/tensorflow/messages.h"
#include "formats/tensorflow/nodes.h"
#include "ir/model.h"

namespace lathe::core::tensorflow {
namespace {

constexpr std::int64_t kUnknownRank = -2;

const Attribute& required_key(const NamedAttributes& entry, std::string_view key) {
  for (const Attribute& attribute : entry.attributes) {
    if (attribute.name == key) return attribute;
  }
  throw BadValue{fmt::format("lacks {}", key)};
}

Type parse_descriptor(const NamedAttributes& entry) {
  const auto* number = required_key(entry, "serialize_datatype").get<std::int64_t>();
  if (number == nullptr) throw BadValue{"has a serialize_datatype that is no int"};
  const auto element = element_type_of(*number);
  if (!element) throw BadValue{fmt::format("has the unknown serialize_datatype {}", *number)};
  const Attribute& stored = required_key(entry, "serialize_shape");
  if (stored.get<Ints>() == nullptr && stored.get<std::monostate>() == nullptr)
    throw BadValue{"has a serialize_shape that is no list(int)"};
  const Ints dims = stored.get<Ints>() != nullptr ? *stored.get<Ints>() : Ints();
  if (dims.size() > kMaxRank) throw BadValue{"has too many dimensions"};
  Type type = value_type(*element);
  if (!type.is_tensor() || dims == Ints{kUnknownRank}) return type;
  type.shape.emplace();
  for (const std::int64_t size : dims) type.shape->push_back(size < 0 ? Dim() : Dim(size));
  return type;
}

std::optional<Shape> shape_of_mean(const Node& mean) {
  const Node* constant = producer_of(mean.input(1), {"Const"});
  const Tensor* axes = constant != nullptr ? constant->get<Tensor>("value") : nullptr;
  const Shape* input = mean.input(0) != nullptr ? mean.input(0)->shape() : nullptr;
  if (axes == nullptr || input == nullptr || !is_integer(axes->type()) || axes->count() > std::ssize(*input))
    return std::nullopt;
  const Ints reduced = axes->to_ints();
  Shape shape;
  for (std::int64_t i = 0, rank = std::ssize(*input); i < rank; ++i) {
    if (std::none_of(reduced.begin(), reduced.end(),
                     [&](std::int64_t axis) { return axis == i || axis == i - rank; })) {
      shape.push_back((*input)[static_cast<std::size_t>(i)]);
    } else if (mean.get_int("keep_dims", 0) != 0) {
      shape.emplace_back(1);
    }
  }
  return shape;
}

std::optional<Shape> inferred_output(const Node& node, std::size_t port) {
  if (node.type() == "Mean") return shape_of_mean(node);
  // The gradients of the data, the scale and the offset; the rest are empty by design.
  if (port > 2) return Shape{0};
  const Value* like = node.input(port == 0 ? 1 : 2);
  return like != nullptr ? like->type.shape : std::nullopt;
}

bool has_unreliable_zero(const Node& node, const Type& stored) {
  return is_one_of(node, {"Mean", "FusedBatchNormGrad"}) && stored.shape &&
         std::find(stored.shape->begin(), stored.shape->end(), Dim(0)) != stored.shape->end();
}

/// `inferred` if there is one, and otherwise the stored shape with its zeros unknown.
Type mended(const Type& stored, std::optional<Shape> inferred) {
  if (inferred) return Type::tensor(stored.element, std::move(inferred));
  return map_dims(stored, [](const Dim& dim) { return dim == Dim(0) ? Dim() : dim; });
}

void describe_port(Node& node, bool is_output, std::size_t port, const NamedAttributes& entry) {
  const Values& values = is_output ? node.outputs() : node.inputs();
  if (port >= values.size()) throw BadValue{"describes a port that the node lacks"};
  Type type = parse_descriptor(entry);
  Value* value = values[port];
  // A value has one descriptor, and its producer knows best.
  if (value == nullptr || (!is_output && value->details().origin_type)) return;
  if (has_unreliable_zero(node, type)) type = mended(type, is_output ? inferred_output(node, port) : value->type.shape);
  value->type = value->tensor ? value->type : refine(type, contradict(type, value->type) ? Type() : value->type);
  value->edit_details().origin_type = value->type;
}

void describe_side(Node& node, bool is_output) {
  const std::string_view side = is_output ? "output" : "input";
  const std::string name = fmt::format("{}_tensor_desc", side);
  const Attribute* attribute = node.attribute(name);
  if (attribute == nullptr || attribute->get<std::monostate>() != nullptr) return;
  auto& faults = node.model().diagnostics;
  const auto* entries = attribute->get<std::vector<NamedAttributes>>();
  if (entries == nullptr) {
    faults.push_back(error("attribute-type", fmt::format("attribute \"{}\" is no list(func)", name), node_place(node)));
    return;
  }
  for (std::size_t port = 0; port < entries->size(); ++port) {
    try {
      describe_port(node, is_output, port, (*entries)[port]);
    } catch (const BadValue& fault) {
      faults.push_back(error("tensor-descriptor", fmt::format("the descriptor of {} {} {}", side, port, fault.message),
                             fmt::format("{} > {} {}", node_place(node), side, port)));
    }
  }
}

/// These are where a graph is usually cut, and the shapes spare the user from typing them.
void describe_decoded(const Node& node) {
  const auto size = [&](std::string_view name) {
    return node.get_int(name, 0) > 0 ? Dim(node.get_int(name, 0)) : Dim();
  };
  if (node.type() == "DecodeWav") {
    node.output(0)->type.shape = Shape{size("desired_samples"), size("desired_channels")};
    node.output(1)->type.shape.emplace();
  } else if (is_one_of(node, {"DecodeJpeg", "DecodeAndCropJpeg", "DecodePng", "DecodeBmp"})) {
    node.output()->type.shape = Shape{Dim(), Dim(), size("channels")};
  } else if (is_one_of(node, {"AudioSpectrogram", "Mfcc"})) {
    node.output()->type.shape = Shape{Dim(), Dim(), size("dct_coefficient_count")};
  }
}

}  // namespace

void describe_source(Node& node, bool has_scalar_placeholders) {
  describe_decoded(node);
  if (!is_one_of(node, {"Const", "Placeholder", "PlaceholderV2", "PlaceholderWithDefault", "VariableV2"})) return;
  Value& output = *node.output();
  if (!output.type.is_tensor()) return;
  if (const Tensor* value = node.get<Tensor>("value"); value != nullptr && node.type() == "Const") {
    if (value->type() != output.element()) {
      node.model().diagnostics.push_back(error("attribute-type",
                                               fmt::format("attribute \"value\" is {}, where \"dtype\" is {}",
                                                           to_string(value->type()), to_string(output.element())),
                                               node_place(node)));
    }
    output.type = Type::of(*value);
    output.tensor = *value;
  } else if (const auto* shape = node.get<TypeAttribute>("shape")) {
    if (has_scalar_placeholders || node.type() != "Placeholder" || shape->type.rank() != 0)
      output.type.shape = shape->type.shape;
  }
}

void apply_stored_descriptors(Node& node) {
  describe_side(node, false);
  for (const std::string_view name : {"_output_shapes", "output_shapes"}) {
    const auto* shapes = node.get<std::vector<TypeAttribute>>(name);
    if (shapes == nullptr) continue;
    for (std::size_t port = 0; port < std::min(shapes->size(), node.outputs().size()); ++port) {
      Type& type = node.output(port)->type;
      if (!type.is_tensor() || type.shape) continue;
      type.shape = (*shapes)[port].type.shape;
      if (has_unreliable_zero(node, type)) type = mended(type, inferred_output(node, port));
    }
  }
  describe_side(node, true);
}

}  // namespace lathe::core::tensorflow
