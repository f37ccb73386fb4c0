#include "api/descriptor.h"

#include <fmt/core.h>

#include "base/limits.h"

namespace lathe::api {
namespace {

void require_possible(ElementType type, const std::optional<Dimensions>& shape, Layout layout) {
  if (type != ElementType::Undefined && !core::element_type_from_number(static_cast<int>(type))) {
    refuse("bad-descriptor", fmt::format("there is no element type {}", static_cast<int>(type)), {});
  }
  if (layout > Layout::NDHWC)
    refuse("bad-descriptor", fmt::format("there is no layout {}", static_cast<int>(layout)), {});
  if (!shape) return;
  if (shape->size() > core::kMaxRank) refuse("bad-descriptor", fmt::format("the rank is over {}", core::kMaxRank), {});
  for (const Dimension& dimension : *shape) {
    if (const auto* size = std::get_if<std::int64_t>(&dimension); size != nullptr && *size < -1) {
      refuse("bad-descriptor", fmt::format("no dimension can have the size {}", *size), {});
    }
  }
}

core::Dim to_dim(const Dimension& dimension) {
  if (const auto* size = std::get_if<std::int64_t>(&dimension); size != nullptr && *size >= 0) return *size;
  const auto* name = std::get_if<std::string>(&dimension);
  // Files use these for "unknown", so two of them must not pass for equal.
  const bool is_name = name != nullptr && !name->empty() && *name != "?" && *name != "None" && !name->starts_with('-');
  return is_name ? core::Dim::named(*name) : core::Dim();
}

core::Type to_type(ElementType element, const std::optional<Dimensions>& dimensions) {
  if (!dimensions) return element == ElementType::Undefined ? core::Type() : core::Type::tensor(element);
  core::Shape shape;
  for (const Dimension& dimension : *dimensions) shape.push_back(to_dim(dimension));
  return core::Type::tensor(element, std::move(shape));
}

std::optional<Dimensions> to_dimensions(const core::Type& type) {
  if (!type.is_tensor() || !type.shape) return std::nullopt;
  Dimensions dimensions;
  for (const core::Dim& dim : *type.shape) {
    Dimension& dimension = dimensions.emplace_back();
    if (const auto number = dim.number()) {
      dimension = *number;
    } else if (dim.is_known() && !dim.has_anonymous()) {
      dimension = dim.name() ? std::string(dim.name().value_or("")) : to_string(dim);
    }
  }
  return dimensions;
}

}  // namespace

void require_possible(const Descriptor& descriptor) {
  require_possible(descriptor.element_type, descriptor.shape, descriptor.layout);
  require_possible(descriptor.origin_element_type, descriptor.origin_shape, descriptor.origin_layout);
  const auto& quantization = descriptor.quantization;
  if (quantization &&
      (quantization->scales.empty() || quantization->scales.size() != quantization->zero_points.size())) {
    refuse("bad-descriptor", "quantisation needs as many zero points as scales, and at least one", {});
  }
}

core::Type type_of(const Descriptor& descriptor) { return to_type(descriptor.element_type, descriptor.shape); }

Descriptor describe(Session& session, const core::Value& value) {
  const core::Type type = session.facts.best_type(value);
  const core::ValueDetails& details = value.details();
  Descriptor descriptor{.element_type = type.is_tensor() ? type.element : ElementType::Undefined,
                        .shape = to_dimensions(type),
                        .layout = details.layout,
                        .origin_layout = details.origin_layout};
  if (details.origin_type) {
    descriptor.origin_element_type = details.origin_type->element;
    descriptor.origin_shape = to_dimensions(*details.origin_type);
  }
  if (const auto& stored = details.quantization)
    descriptor.quantization = {stored->scales, stored->zero_points, stored->axis};
  return descriptor;
}

void apply(Session& session, const Descriptor& descriptor, core::Value& value) {
  const core::Type type = type_of(descriptor);
  const bool has_own_type = value.is_initializer() && !value.is_input();
  if (type.is_tensor() && !has_own_type) session.facts.declare(value, type);
  core::ValueDetails& details = value.edit_details();
  details.layout = descriptor.layout;
  details.origin_layout = descriptor.origin_layout;
  const core::Type origin = to_type(descriptor.origin_element_type, descriptor.origin_shape);
  details.origin_type = origin.is_tensor() ? std::optional(origin) : std::nullopt;
  details.quantization.reset();
  if (const auto& given = descriptor.quantization)
    details.quantization = {given->scales, given->zero_points, given->axis};
}

}  // namespace lathe::api
