#pragma once

// Spelling a node out in simpler operators, for an older opset or for a runtime that lacks it. The new nodes are of
// the model's present opset, and may be spelt out in their turn.

#include <functional>
#include <span>

#include "ops/builder.h"
#include "ops/registry.h"
#include "target/refusal.h"

namespace lathe::core::target {

/// Builds what takes the place of one node of an inferred model.
class Expander : public ops::Builder {
 public:
  explicit Expander(Node& original);

  const Node& old;

  Value* in(std::size_t port) const { return old.input(port); }
  bool gives(std::size_t port) const { return old.output(port) != nullptr && old.output(port)->is_used(); }
  std::int64_t get_int(std::string_view name) const { return ops::get_int(old, name); }

  // These refuse where it is not known.
  static ElementType type_of(const Value* x);
  static std::int64_t rank_of(const Value* x);
  static std::int64_t axis_in(const Value* x, std::int64_t axis);
  static std::int64_t fixed_size(const Value* x, std::int64_t axis);

  using Builder::op;
  /// With a scalar of the same type as the second input.
  Value* op(Op op, Value* x, double number) { return this->op(op, {x, scalar(type_of(x), number)}); }
  /// The size of an axis, as a vector.
  Value* size(Value* x, std::int64_t axis);
  /// 0, 1, ... for each place along an axis.
  Value* positions(Value* x, std::int64_t axis);
  /// The new nodes that `results` need.
  std::vector<Node*> made_for(const Values& results) const;
  /// The same operator with other inputs, without the attributes `dropped`, and with those of `changed`.
  Values again(const Values& inputs, std::initializer_list<std::string_view> dropped, const Attributes& changed = {});

 private:
  std::size_t first_new_id_;
};

struct Expansion {
  Op op;
  /// The opset that brought the operator, or the use of it that this does away with. 0 if only a runtime lacks it.
  int since;
  /// A value for each output that is used; none at all if the node makes no such use. It may refuse.
  Values (*expand)(Expander&);
};

/// The rows of an operator, with those that keep most of it first.
std::vector<Expansion> expansions_of(Op op);

/// Puts what `expand` builds in the place of `node`, and returns true; or leaves the node, and perhaps dead ones.
bool expand_node(Node& node, const std::function<Values(Expander&)>& expand);

/// Computes the same in a type that `takes` accepts, and that holds every value of the node's own. None if there is
/// none.
Values in_another_type(Expander& e, const std::function<bool(ElementType)>& takes);

/// The letters of an Einsum, with a digit for each axis of an ellipsis. It refuses a diagonal.
struct Subscripts {
  std::vector<std::string> inputs;
  std::string result;
};
Subscripts subscripts_of(const Node& einsum);

std::span<const Expansion> arithmetic_expansions();
std::span<const Expansion> array_expansions();
std::span<const Expansion> layer_expansions();
std::span<const Expansion> attention_expansions();

}  // namespace lathe::core::target
