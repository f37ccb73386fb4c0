#pragma once

// Between public attributes and those that a node holds.

#include <string_view>

#include "api/session.h"

namespace lathe::api {

/// An attribute that was found fit for a node. Its graphs are still the originals, which `attach` copies.
struct CheckedAttribute {
  core::Attribute attribute;
  core::Values captured;  // What those graphs read from outside themselves.
};

/// For a node of `graph` that has, or is to have, this domain and type. Throws if the attribute does not fit.
CheckedAttribute check_attribute(Session& session, const core::Graph& graph, std::string_view domain,
                                 std::string_view type, std::string_view name, const AttributeValue& value);

/// The attribute with copies of its graphs. They must be made before the node is, which may lie within an original.
core::Attribute copy_graphs(Session& session, const CheckedAttribute& checked);

/// Sets an attribute from `copy_graphs`.
void attach(Session& session, core::Node& node, core::Attribute attribute);

}  // namespace lathe::api
