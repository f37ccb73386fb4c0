#pragma once

// What the rest of the compiler may ask about a TensorFlow node.

#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "graphlathe/error.h"
#include "ir/graph.h"

namespace lathe::core::tensorflow {

/// On a variable's node: the tensor that it holds once the model is loaded. On a table's: its values, and its keys.
inline constexpr std::string_view kValueAttribute = "_value";
inline constexpr std::string_view kKeysAttribute = "_keys";
/// On a Const whose file lists only the first elements, of which the last repeats: how many those are.
inline constexpr std::string_view kListedAttribute = "_listed";
/// On a write within a branch between Switch and Merge, where nothing says which branch it belongs to.
inline constexpr std::string_view kGuardedAttribute = "_guarded";
/// On a write that has become a function from the variable's old value to its new one.
inline constexpr std::string_view kPureAttribute = "_pure";
/// On a loop's Merge: the name of the NextIteration node that feeds its omitted input. So graphs have no cycles.
inline constexpr std::string_view kBackEdgeAttribute = "_back_edge";

/// A name for each port, such as `filter` or `values:2`; none for an operator that we do not know.
std::vector<std::string> input_names(const Node& node);
std::vector<std::string> output_names(const Node& node);

/// Checks an attribute that is about to be set on `node`, and gives it the declared kind where that loses nothing.
/// One that the operator does not declare passes.
std::optional<Diagnostic> check_attribute(const Node& node, Attribute& attribute);

struct Definition;

/// Checks the attributes and operands of `node` against its definition, and gives it the defaults that it lacks.
void check_node(Node& node, const Definition& definition, std::vector<Diagnostic>& faults);

bool is_one_of(std::string_view op, std::initializer_list<std::string_view> ops);
inline bool is_one_of(const Node& node, std::initializer_list<std::string_view> ops) {
  return is_one_of(node.type(), ops);
}

inline bool is_enter(const Node& node) { return is_one_of(node, {"Enter", "RefEnter"}); }
inline bool is_exit(const Node& node) { return is_one_of(node, {"Exit", "RefExit"}); }
inline bool is_merge(const Node& node) { return is_one_of(node, {"Merge", "RefMerge"}); }
inline bool is_switch(const Node& node) { return is_one_of(node, {"Switch", "RefSwitch", "_SwitchN"}); }
inline bool is_next_iteration(const Node& node) { return is_one_of(node, {"NextIteration", "RefNextIteration"}); }
inline bool is_while(const Node& node) { return is_one_of(node, {"While", "StatelessWhile"}); }
inline bool is_conditional(const Node& node) { return is_one_of(node, {"If", "StatelessIf", "Case", "StatelessCase"}); }
inline bool is_placeholder(const Node& node) { return is_one_of(node, {"Placeholder", "PlaceholderV2", "_Arg"}); }
inline bool is_variable(const Node& node) { return is_one_of(node, {"Variable", "VariableV2", "VarHandleOp"}); }

inline bool is_table(const Node& node) { return is_one_of(node, {"HashTable", "HashTableV2"}); }

/// Whether the node writes to a variable or a table, and so matters even if nothing reads its outputs.
bool changes_state(const Node& node);

/// The inputs that are present, and the values that the node's subgraphs read from outside it.
Values operands(const Node& node);
/// The nodes of the same graph that give its operands, and its control inputs.
std::vector<Node*> predecessors(const Node& node);

/// The node that gives `value`, if it is one of `ops`.
Node* producer_of(const Value* value, std::initializer_list<std::string_view> ops);

/// For diagnostics: `model.pb > function "body" > node "add" (AddV2)`. TensorFlow's users know nodes by name.
std::string node_place(const Node& node);

}  // namespace lathe::core::tensorflow
