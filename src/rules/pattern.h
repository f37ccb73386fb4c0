#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "analysis/ranges.h"
#include "ir/graph.h"

namespace lathe::core::rules {

struct Template;

/// The left side of a rule, with guards if it has any, for finding places in a graph. Guards and numbers go by the
/// inferred types, and the graph must not change while it is in use.
class Pattern {
 public:
  struct Found {
    std::vector<Node*> nodes;                            // Each once, the root first.
    std::vector<std::pair<std::string, Value*>> values;  // By variable, constant and label.
  };

  /// Throws a usage error for a mistake.
  explicit Pattern(std::string_view text);

  /// The first way in which the pattern fits with `root` as its outermost operator.
  std::optional<Found> match(Node& root);

 private:
  std::shared_ptr<const Template> template_;
  analysis::Ranges proven_;
  analysis::Ranges assumed_{analysis::Assume::OrdinarySizes};
};

}  // namespace lathe::core::rules
