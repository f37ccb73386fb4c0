#pragma once

// One view of the nodes that run subgraphs, whatever the dialect.

#include <cstddef>
#include <optional>
#include <string_view>
#include <vector>

#include "ir/model.h"

namespace lathe::core::check {

/// A subgraph, and the attribute that holds it.
struct Region {
  std::string_view attribute;
  Graph* graph = nullptr;  // Null where the attribute is missing or holds no graph.
};

/// One value of a loop. Each pointer is null where the node or its body is too short to have it.
struct LoopValue {
  enum class Role {
    Result,     // One of the m: it is carried, and comes out.
    Carried,    // One of the k: it is carried, and its result is unused.
    Invariant,  // One of the n: the body passes it through, at most by way of Identity nodes.
  };

  Role role = Role::Result;
  Value* initial = nullptr;   // The node's operand.
  Value* argument = nullptr;  // The body's input.
  Value* next = nullptr;      // The body's output.
  Value* result = nullptr;    // The node's output. That of an invariant may be used all the same.
};

struct ControlFlow {
  enum class Kind {
    Branch,  // If, Case, IF.
    Loop,    // Loop, Scan, While, WHILE.
    Call,    // PartitionedCall, CALL_ONCE, STABLEHLO_COMPOSITE.
  };

  const Node* node = nullptr;
  Format dialect = Format::Onnx;
  Kind kind = Kind::Branch;

  /// What picks the branch.
  Value* selector = nullptr;
  /// What the subgraphs are given: the node's inputs from `first_operand` on, without the scanned ones of a Scan.
  Values operands;
  std::size_t first_operand = 0;
  /// Each branch, or the one graph that is called.
  std::vector<Region> branches;

  /// Has no attribute in ONNX, where the body gives the condition.
  Region condition;
  Region body;
  /// An ONNX Loop's body first takes the iteration and the condition, and first gives the condition.
  std::size_t first_argument = 0;
  std::size_t first_body_result = 0;
  /// In the node's order, which need not be that of m, k and n.
  std::vector<LoopValue> values;
  std::size_t m = 0;
  std::size_t k = 0;
  std::size_t n = 0;
};

/// Nothing for any other node. Safe on a faulty one: it reports nothing, and leaves null what is not there.
std::optional<ControlFlow> control_flow_of(const Node& node);

/// The value that `value` is a copy of, through any Identity nodes of its own graph.
Value* through_identities(Value* value);

/// What a subgraph's input always is: the operand of a branch or a call, or of a loop that passes it through.
/// Null for any other value.
Value* passed_value(const Value& argument);

}  // namespace lathe::core::check
