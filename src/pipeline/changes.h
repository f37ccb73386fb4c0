#pragma once

// Where a graph changed, as small excerpts from before and after.

#include <cstdint>
#include <string>
#include <vector>

#include "ir/model.h"

namespace lathe::core::pipeline {

/// One box of a drawing.
struct Box {
  enum class Kind : std::uint8_t { Kept, Changed, More };  // The last stands for all that there was no room for.

  Kind kind;
  std::string label;   // The operator.
  std::string detail;  // The type of its result.
  std::string name;
  std::vector<std::size_t> inputs;  // Boxes of the same excerpt.
};

/// A node that stayed, first, and all that leads to it from other nodes that stayed.
using Excerpt = std::vector<Box>;

/// One change, which stands for all of the same form.
struct Change {
  Excerpt before;
  Excerpt after;
  std::uint64_t count = 1;
};

/// Remembers how a model's nodes are wired, and later tells how they differ from that.
class Snapshot {
 public:
  explicit Snapshot(const Model& model);

  /// For the same model, since changed: each form of change, the weightiest first. It takes linear time.
  std::vector<Change> changes(const Model& model) const;

 private:
  struct Entry {
    const Node* node = nullptr;        // Null where there is none with this id. An erased node keeps its type and name.
    std::vector<const Value*> inputs;  // Those that are no constants.
  };

  bool has(const Node& node) const { return node.id() < entries_.size() && entries_[node.id()].node != nullptr; }
  Excerpt excerpt(const Node& anchor, const Snapshot& other) const;

  std::vector<Entry> entries_;          // By node id.
  std::vector<const Node*> producers_;  // By value id.
};

}  // namespace lathe::core::pipeline
