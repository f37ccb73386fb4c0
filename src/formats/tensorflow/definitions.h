#pragma once

// The ports and attributes of TensorFlow's operators.
//
// A row of definition_table.inc is `inputs|outputs|attributes`, each a list with `;` between its items.
// A port is `name:type` or `name:count*type`, where count names an attribute and type is an attribute or `DT_...`.
// An attribute is `name:kind`, then its choices in braces if it has any, then `=default` if it has one.

#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "ir/graph.h"

namespace lathe::core::tensorflow {

struct PortDefinition {
  std::string_view name;
  std::string_view count;
  std::string_view type;
};

struct AttributeDefinition {
  std::string_view name;
  std::string_view kind;  // `int`, `list(type)`.
  std::vector<std::string_view> choices;
  std::optional<std::string_view> default_text;

  AttributeValue default_value() const;
};

struct Definition {
  std::vector<PortDefinition> inputs;
  std::vector<PortDefinition> outputs;
  std::vector<AttributeDefinition> attributes;

  const AttributeDefinition* attribute(std::string_view name) const;
};

/// Nothing for an operator that the table does not have.
std::optional<Definition> find_definition(std::string_view op);

/// Parses each operator's row once. The names that it is asked for must outlive it.
class Definitions {
 public:
  /// Null for an operator that the table does not have.
  const Definition* find(std::string_view op);

 private:
  std::unordered_map<std::string_view, std::optional<Definition>> parsed_;
};

/// One input or output of a node.
struct Port {
  std::string_view argument;
  std::optional<std::size_t> index;  // Within an argument that is a list.
  ElementType element;               // `Undefined` for a handle.
};

/// The ports that `node`'s attributes make of `definitions`; nothing if one that they need is missing or absurd.
std::optional<std::vector<Port>> expand_ports(const std::vector<PortDefinition>& definitions, const Node& node);

/// Why `value` does not suit `definition`, as in `is a float, not an int`; nothing if it does.
/// An empty list becomes one of the declared kind.
std::optional<std::string> misfit(const AttributeDefinition& definition, AttributeValue& value);

/// The parts of `text` between separators; none for an empty text.
std::vector<std::string_view> split(std::string_view text, char separator);

}  // namespace lathe::core::tensorflow
