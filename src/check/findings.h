#pragma once

// What the parts of the checker report to.

#include <functional>
#include <map>
#include <string>
#include <unordered_set>
#include <vector>

#include "graphlathe/error.h"
#include "ir/model.h"

namespace lathe::core::check {

/// How bad a finding is.
enum class Grade {
  Hazard,    // It runs, but may bite.
  Fault,     // It breaks the standard, though a runtime may take it.
  Blocking,  // The model's own runtime refuses it.
};

class Findings {
 public:
  /// Findings below `least` are dropped.
  explicit Findings(Grade least) : least_(least) {}

  /// Whether it is worth looking for findings of this grade.
  bool wants(Grade grade) const { return grade >= least_; }

  void add(Grade grade, std::string code, std::string message, std::string place, std::vector<std::string> notes = {});
  void add(Grade grade, std::string code, std::string message, const Graph& graph, std::vector<std::string> notes = {});
  void add(Grade grade, std::string code, std::string message, const Node& node, std::vector<std::string> notes = {});
  void add_all(std::vector<Diagnostic> diagnostics);
  /// Takes over what inference found, but for nodes that have an error already: that would say it twice.
  void add_inferred(std::vector<Diagnostic> faults);

  bool has_error(const Node& node) const { return faulty_.contains(&node); }

  /// Errors first.
  std::vector<Diagnostic> take();

 private:
  Grade least_;
  std::vector<Diagnostic> diagnostics_;
  std::map<std::string, int> placed_;  // By code.
  std::unordered_set<const Node*> faulty_;
};

/// Visits the main graph, the bodies of functions, and the graphs within them. `function` is null for the first kind.
void for_each_scope(const Model& model, const std::function<void(const Graph&, const Function* function)>& visit);

/// Whether the node is still in TensorFlow's or TFLite's terms.
inline bool is_foreign(const Node& node) {
  return node.model().format != Format::Onnx && (node.domain() == kTensorFlowDomain || node.domain() == kTFLiteDomain);
}

/// Whether no value can have both types, whatever its shape.
bool differ_in_kind(const Type& a, const Type& b);

// The parts, in the order in which they run.

/// Infers the types of an ONNX model, through the calls of its functions too, and gives the nodes that cannot run.
std::vector<Diagnostic> infer_through_calls(Model& model);

/// The model's header, functions, and interface.
void check_structure(const Model& model, Findings& findings);
/// Only for a file, since the writer mends all this: the names of graphs, nodes and values, and the order of nodes.
void check_spelling(const Model& model, Findings& findings);
/// Each ONNX node against its operator's signature.
void check_operators(const Model& model, Findings& findings);
/// The same for one graph with those within it. `function` is the one that it is, or stands for, the body of.
void check_operators(const Graph& graph, const Function& function, Findings& findings);
/// Each node that runs subgraphs, by the rules of its dialect.
void check_boundaries(const Model& model, Findings& findings);
/// Declared types against inferred ones.
void check_declarations(const Model& model, Findings& findings);
/// Overridable weights, unused inputs, endless loops.
void check_hazards(const Model& model, Findings& findings);
void check_fixed_dimensions(const Model& model, Findings& findings);

}  // namespace lathe::core::check
