#include "formats/tensorflow/messages.h"

#include <algorithm>
#include <charconv>
#include <limits>

#include "base/limits.h"
#include "formats/wire_reader.h"

namespace lathe::core::tensorflow {
namespace {

using formats::WireReader;

ArgumentDef parse_argument(std::string_view message) {
  enum : std::uint32_t { kName = 1, kType = 3, kTypeAttr = 4, kNumberAttr = 5, kTypeListAttr = 6 };
  ArgumentDef argument;
  for (WireReader reader(message); reader.next();) {
    if (reader.field() == kName) argument.name = reader.bytes();
    if (reader.field() == kType) argument.data_type = reader.integer();
    if (reader.field() == kTypeAttr) argument.type_attribute = reader.bytes();
    if (reader.field() == kNumberAttr || reader.field() == kTypeListAttr) argument.is_list |= !reader.bytes().empty();
  }
  return argument;
}

FunctionDef parse_function(std::string_view message) {
  enum : std::uint32_t { kSignature = 1, kNode = 3, kRet = 4, kInputArg = 2, kOutputArg = 3 };
  FunctionDef function;
  for (WireReader reader(message); reader.next();) {
    if (reader.field() == kNode) function.body.add(reader.bytes());
    if (reader.field() == kRet) {
      const Entry result = parse_entry(reader.bytes());
      function.results[result.key] = result.value;
    }
  }
  for (WireReader reader(field_bytes(message, kSignature)); reader.next();) {
    if (reader.field() == kInputArg) function.inputs.push_back(parse_argument(reader.bytes()));
    if (reader.field() == kOutputArg) function.outputs.push_back(parse_argument(reader.bytes()));
  }
  return function;
}

/// The names that may be those of functions: the operator's, and those in its attributes.
std::vector<std::string_view> callees(const NodeDef& node) {
  enum : std::uint32_t { kList = 1, kFunc = 10, kFuncInList = 9, kName = 1 };
  std::vector<std::string_view> names{node.op};
  for (const Entry& attribute : node.attributes) {
    if (attribute.key.starts_with('_')) continue;
    names.push_back(field_bytes(field_bytes(attribute.value, kFunc), kName));
    for (WireReader list(field_bytes(attribute.value, kList)); list.next();) {
      if (list.field() == kFuncInList) names.push_back(field_bytes(list.bytes(), kName));
    }
  }
  return names;
}

}  // namespace

Entry parse_entry(std::string_view message) {
  Entry entry;
  for (WireReader reader(message); reader.next();) {
    if (reader.field() == 1) entry.key = reader.bytes();
    if (reader.field() == 2) entry.value = reader.bytes();
  }
  return entry;
}

std::string_view field_bytes(std::string_view message, std::uint32_t number) {
  std::string_view found;
  for (WireReader reader(message); reader.next();) {
    if (reader.field() == number) found = reader.bytes();
  }
  return found;
}

std::string_view NodeDef::attribute(std::string_view key) const {
  std::string_view found;
  for (const Entry& entry : attributes) {
    if (entry.key == key) found = entry.value;
  }
  return found;
}

void NodeList::add(std::string_view message) {
  enum : std::uint32_t { kName = 1, kOp = 2, kInput = 3, kAttr = 5 };
  NodeDef node;
  for (WireReader reader(message); reader.next();) {
    if (reader.field() == kName) node.name = reader.bytes();
    if (reader.field() == kOp) node.op = reader.bytes();
    if (reader.field() == kInput) node.inputs.push_back(reader.bytes());
    if (reader.field() == kAttr) node.attributes.push_back(parse_entry(reader.bytes()));
  }
  index.emplace(node.name, nodes.size());
  nodes.push_back(std::move(node));
}

const NodeDef* NodeList::find(std::string_view name) const {
  const auto found = index.find(name);
  return found != index.end() ? &nodes[found->second] : nullptr;
}

Reference parse_reference(std::string_view text) {
  if (text.starts_with('^')) return {.node = text.substr(1), .is_control = true};
  Reference reference{.node = text};
  const std::size_t last = text.rfind(':');
  if (last == std::string_view::npos) return reference;
  const auto parsed = std::from_chars(text.begin() + last + 1, text.end(), reference.index);
  if (parsed.ec == std::errc{} && parsed.ptr == text.end()) {
    text = text.substr(0, last);
  } else {
    reference.index = 0;
  }
  const std::size_t first = text.find(':');
  reference.node = text.substr(0, first);
  if (first != std::string_view::npos) reference.argument = text.substr(first + 1);
  return reference;
}

GraphDef::GraphDef(std::string_view message) {
  enum : std::uint32_t { kNode = 1, kLibrary = 2, kVersions = 4, kFunction = 1, kSignature = 1, kName = 1 };
  for (WireReader reader(message); reader.next();) {
    if (reader.field() == kNode) body.add(reader.bytes());
    if (reader.field() != kLibrary && reader.field() != kVersions) continue;
    for (WireReader inner(reader.bytes()); inner.next();) {
      if (inner.field() != kFunction) continue;
      if (reader.field() == kVersions) {
        producer = inner.integer();
      } else {
        encoded_functions_[field_bytes(field_bytes(inner.bytes(), kSignature), kName)] = inner.bytes();
      }
    }
  }
}

const FunctionDef* GraphDef::function(std::string_view name) {
  const auto encoded = encoded_functions_.find(name);
  if (encoded == encoded_functions_.end()) return nullptr;
  if (!functions_.contains(name)) functions_.emplace(encoded->first, parse_function(encoded->second));
  return &functions_.at(name);
}

std::uint32_t GraphDef::expanded_nodes(std::string_view name, int depth) {
  const FunctionDef* found = function(name);
  if (found == nullptr || depth > kMaxNesting) return 0;
  // A function that calls itself finds this 0, and is refused when it is read.
  if (const auto [known, is_new] = expanded_nodes_.try_emplace(found, 0); !is_new) return known->second;
  std::uint64_t count = found->body.nodes.size();
  for (const NodeDef& node : found->body.nodes) {
    for (const std::string_view callee : callees(node)) count += expanded_nodes(callee, depth + 1);
  }
  return expanded_nodes_[found] =
             static_cast<std::uint32_t>(std::min<std::uint64_t>(count, std::numeric_limits<std::uint32_t>::max()));
}

}  // namespace lathe::core::tensorflow
