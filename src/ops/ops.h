#pragma once

// What the rest of the compiler asks about operators.

#include <optional>
#include <vector>

#include "graphlathe/error.h"
#include "ir/model.h"
#include "ops/registry.h"

namespace lathe::core::ops {

/// Works out the types and shape values of the node's outputs, and for a node with subgraphs all that is in them.
/// What was known of an output before stays true, so a node's meaning must never be changed in place: make a new one.
/// Behind an operator of another domain, the declared types fill in what is not inferred.
/// A node that cannot run leaves its outputs as
/// they are, and adds to `faults` if that is given. Returns whether anything new was learnt of the outputs.
bool infer(Node& node, std::vector<Diagnostic>* faults = nullptr);

/// Drops what was inferred of the node's outputs, and of all in its subgraphs.
void forget(Node& node);

/// Infers each node of `graph`, in topological order, from the types that its inputs have.
void infer_graph(Graph& graph, std::vector<Diagnostic>* faults = nullptr);

/// Forgets all that was inferred in the main graph and its subgraphs, and infers it from the model's inputs. Their
/// dimensions become symbols: named ones by name unless `distinct_dims` is set, and the others each its own.
void infer_model(Model& model, bool distinct_dims = false, std::vector<Diagnostic>* faults = nullptr);

/// The outputs of an inferred node whose inputs are all constants; nothing where we do not compute them.
std::optional<std::vector<Tensor>> evaluate(const Node& node);

/// One operator at the newest opset, applied to tensors: its first output, or no tensor where we do not compute it.
Tensor evaluate(Op op, const std::vector<Tensor>& inputs, Attributes attributes = {});

/// The elements of a small integer or bool value whose size is known: numbers, expressions or unknowns.
std::optional<Shape> values_of(const Value& value);

/// The elements of an integer or bool value, where all are known numbers.
std::optional<Ints> ints_of(const Value& value);

/// A list that is the attribute `name` in some opsets and the input `port` in others. Empty where neither is given,
/// and nothing where the input's elements are not known.
std::optional<Ints> ints_of(const Node& node, std::string_view name, std::size_t port);

/// Whether we know what the operators of this version of the default domain mean. In any other, all are opaque.
bool knows_opset(int opset);

/// Whether the node, or one in its subgraphs, is known to draw random numbers.
bool is_random(const Node& node);

/// Whether two runs on equal inputs give equal outputs. Not so for random operators, Dropout in training, operators
/// that we do not know, and nodes with one of those in a subgraph.
bool is_deterministic(const Node& node);

}  // namespace lathe::core::ops
