#pragma once

#include <map>
#include "formats/lowering/tables.h"
#include "formats/tflite/site.h"
#include "formats/tflite/variables.h"

namespace lathe::core::tflite {

/// Lowers the graphs of one model, with their control flow and variables. Single operators are in the tables.
/// Throughout, `state` has the current value of each variable, or null where it has none.
class Walk {
 public:
  Walk(const Model& source, const Variables& variables, lowering::Refusals& refusals, bool as_float);

  /// Adds the nodes of `graph` to the builder's graph, and gives its outputs.
  Values lower_graph(Builder b, const Graph& graph, const Values& arguments, Values& state);

  /// The type that the result has for a value of the source.
  Type type_of(const Value& source) const;
  /// `x` in the form in which values like `source` cross a boundary.
  Value* carried(Builder& b, Value* x, const Value& source) const;

 private:
  Values lower_node(Builder& b, const Node& node, Values& state);
  Values lower_by_parts(Builder& b, const Node& node, const Lowering& lowering, const Values& inputs) const;
  void check_results(const Node& node, const Values& results) const;
  void note(const Node& node, std::string reason);
  /// Takes the place of what could not be lowered, so that the walk goes on and finds the other refusals.
  Value* stand_in(Builder& b, const Value* source) const;

  Value* lowered(Builder& b, const Value& source, const Values& state);
  Values carried(Builder& b, std::span<Value* const> sources, const Values& state);
  std::size_t variable_of(const Node& node) const;

  Values lower_if(Builder& b, const Node& node, Values& state);
  Values lower_while(Builder& b, const Node& node, Values& state);
  Values lower_composite(Builder& b, const Node& node, Values& state);
  Values lower_call_once(Builder& b, const Node& node, Values& state);
  Values lower_handle(Builder& b, const Node& node, Values& state);
  Values lower_read(Builder& b, const Node& node, Values& state);
  Values lower_assign(Builder& b, const Node& node, Values& state);

  // Tables and Flex operators, in foreign.cpp.
  Values lower_flex(Builder& b, const Node& node, Values& state);
  Values lower_table(Builder& b, const Node& node, Values& state);
  Values lower_table_import(Builder& b, const Node& node, Values& state);
  Values lower_table_find(Builder& b, const Node& node, Values& state);
  Values lower_table_size(Builder& b, const Node& node, Values& state);
  const lowering::Table& table_at(const Value* handle) const;

  class LoopLowering;

  const Variables& variables_;
  lowering::Refusals& refusals_;
  bool as_float_;
  std::map<std::string, Value*> table_handles_;  // A value of its own stands for each table.
  std::map<const Value*, lowering::Table> tables_;
  Values values_;  // By the id of the source's value.
};

/// A custom operator goes by its custom code.
std::string_view name_of(const Node& node);
const Graph& subgraph(const Node& node, std::string_view name);
/// Takes the values of the variables `written` off the end of `values`, and into `state`.
void take_state(Values& values, const std::set<std::size_t>& written, Values& state);

}  // namespace lathe::core::tflite
