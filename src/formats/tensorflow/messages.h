#pragma once

// TensorFlow's protobuf messages, as views of the file. Attributes and functions stay encoded until they are needed,
// since most of a SavedModel serves training and saving. All of this throws `formats::WireError`.

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "base/platform.h"
#include "ir/attribute.h"

namespace lathe::core::tensorflow {

/// An entry of a protobuf map with string keys.
struct Entry {
  std::string_view key;
  std::string_view value;
};

Entry parse_entry(std::string_view message);

/// The last occurrence of a field that has a length; empty if there is none.
std::string_view field_bytes(std::string_view message, std::uint32_t number);

struct NodeDef {
  std::string_view name;
  std::string_view op;
  std::vector<std::string_view> inputs;
  std::vector<Entry> attributes;

  /// The encoded AttrValue; empty if there is none.
  std::string_view attribute(std::string_view key) const;
};

/// The nodes of a graph or a function.
struct NodeList {
  std::vector<NodeDef> nodes;
  std::unordered_map<std::string_view, std::size_t> index;  // The first node of each name.

  void add(std::string_view message);
  const NodeDef* find(std::string_view name) const;
};

/// An input of a node: `name`, `name:1`, `^name`, or in a function `name:argument:1`.
struct Reference {
  std::string_view node;
  std::string_view argument;
  std::size_t index = 0;
  bool is_control = false;
};

Reference parse_reference(std::string_view text);

struct ArgumentDef {
  std::string_view name;
  std::int64_t data_type = 0;
  std::string_view type_attribute;
  bool is_list = false;
};

struct FunctionDef {
  std::vector<ArgumentDef> inputs;
  std::vector<ArgumentDef> outputs;
  NodeList body;
  std::unordered_map<std::string_view, std::string_view> results;  // By the name of the output.
};

class GraphDef {
 public:
  explicit GraphDef(std::string_view message);

  /// Null if the library has none of that name.
  const FunctionDef* function(std::string_view name);
  /// How many nodes the function has once all that it calls is written out, as far as a 32-bit number goes.
  std::uint32_t expanded_nodes(std::string_view name, int depth = 0);

  NodeList body;
  std::int64_t producer = 0;

 private:
  std::unordered_map<std::string_view, std::string_view> encoded_functions_;
  std::unordered_map<std::string_view, FunctionDef> functions_;
  std::unordered_map<const FunctionDef*, std::uint32_t> expanded_nodes_;
};

/// A well-formed AttrValue that means nothing: an unknown type, a tensor with the wrong amount of data.
struct BadValue {
  std::string message;
};

/// Nothing for an unknown rank.
std::optional<Shape> parse_shape(std::string_view message);

/// `message` lies in `file`, where large tensors stay. An unset value and an empty list are `monostate`.
/// Throws `BadValue`.
AttributeValue parse_attribute(std::string_view message, const std::shared_ptr<const InputFile>& file, int depth = 0);

/// How many elements the AttrValue `message` lists of its tensor, which is deferred; 1 for none, which means a zero.
std::int64_t listed_elements(std::string_view message, ElementType type);

}  // namespace lathe::core::tensorflow
