#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "graphlathe/error.h"
#include "ir/graph.h"

namespace lathe::core {

class InputFile;

/// The domains that TensorFlow and TFLite nodes have until they are lowered.
inline constexpr std::string_view kTensorFlowDomain = "tensorflow";
inline constexpr std::string_view kTFLiteDomain = "tflite";

inline bool is_default_domain(std::string_view domain) { return domain.empty() || domain == "ai.onnx"; }

struct OpsetImport {
  std::string domain;
  std::int64_t version = 0;
  std::string extra;  // Encoded ONNX fields that we carry through.
};

/// A model-local ONNX function.
struct Function {
  std::string domain;
  std::string name;
  std::string overload;
  std::vector<std::string> attribute_names;  // Those without a default.
  Attributes attribute_defaults;
  std::vector<OpsetImport> opsets;
  Graph* body = nullptr;
  std::string extra;
};

struct MetadataEntry {
  std::string key;
  std::string value;
};

/// Hears of each change to a model's nodes. This is how a worklist is fed, whoever makes the change.
class Listener {
 public:
  virtual ~Listener() = default;
  virtual void node_added(Node& node) = 0;
  /// An input or an attribute is about to change, or the node to move or to go.
  virtual void node_changing(Node& node) = 0;
  virtual void use_dropped(Value& value) = 0;
};

/// What inference and rewrites may take for granted, and whether they did.
struct Premises {
  /// Batches and sequences may be empty, and no result may then fail or change its shape.
  bool empty_inputs = false;
  /// Whether the sizes that the file declares were stored for the inputs' present shapes.
  bool stored_sizes_hold = true;
  /// Set by inference where dimensions of the inputs share a name, and are taken as equal.
  std::shared_ptr<NameReliance> name_reliance;

  bool relied_on_names = false;
  /// A Reshape's shape was inferred as if its batch and another dimension were never both 0.
  bool relied_on_one_empty_axis = false;

  std::uint64_t name_comparisons() const { return name_reliance ? name_reliance->load(std::memory_order_relaxed) : 0; }
};

/// Owns its graphs, nodes and values, and so never moves.
class Model {
 public:
  Model();
  Model(const Model&) = delete;
  Model& operator=(const Model&) = delete;
  ~Model();

  Graph& graph() const { return *graph_; }
  /// An empty graph, for a node or a function to adopt.
  Graph* new_graph();

  /// The version imported for `domain`; 0 if there is none.
  [[gnu::always_inline]] int opset(std::string_view domain = {}) const {
    // Each step on each node asks, and most models import nothing else.
    const bool is_last = domain.empty() && !opsets.empty() && opsets.back().domain.empty();
    return is_last ? clamped(opsets.back().version) : find_opset(domain);
  }
  void set_opset(std::string_view domain, int version);
  /// The function that `call` calls, or null.
  const Function* function(const Node& call) const;

  const std::string* find_metadata(std::string_view key) const;
  void set_metadata(std::string_view key, std::string value);

  /// A dimension that equals no other.
  Dim new_symbol() { return Dim::anonymous(symbol_count_++); }
  /// The id that the next symbol will have.
  std::uint64_t symbol_count() const { return symbol_count_; }
  /// One more than the largest id so far.
  std::size_t node_id_limit() const { return node_count_; }
  std::size_t value_id_limit() const { return value_count_; }

  /// A copy that shares only tensors, which are immutable.
  std::unique_ptr<Model> clone() const;

  Format format = Format::Onnx;
  std::int64_t ir_version = 8;
  std::vector<OpsetImport> opsets;
  std::vector<Function> functions;
  std::vector<MetadataEntry> metadata;
  std::string extra;  // Encoded ONNX fields that we carry through: producer, doc string, training, newer ones.

  /// What diagnostics call the model: its path, as a rule.
  std::string source_name;
  /// The files that its tensors may lie in, its own first.
  std::vector<std::shared_ptr<const InputFile>> sources;
  bool had_external_data = false;
  /// Whether `extra` has a training graph, which refers to the main graph's values by name.
  bool has_training = false;
  /// Whether the inferred types of all values are current and meant to be written, in place of the declared ones.
  bool carries_inferred_types = false;
  /// What the reader found. A model with an error among these is fit to be checked, and for nothing else.
  std::vector<Diagnostic> diagnostics;
  /// What the reader or a lowering chose on the user's behalf, for the summary.
  std::vector<std::string> remarks;
  /// Meanwhile a node's position is not the one in any file, so diagnostics go by its name.
  bool is_being_rewritten = false;
  Premises premises;
  Listener* listener = nullptr;

 private:
  friend class Graph;
  friend class Node;
  friend class Value;
  struct Arena;

  Node* allocate_node(Graph& graph);
  Value* allocate_value(Graph& graph);
  int find_opset(std::string_view domain) const;
  static int clamped(std::int64_t version) { return static_cast<int>(std::clamp<std::int64_t>(version, 0, 1 << 30)); }
  /// A copy of a name, which lives as long as the model. Its size fits 32 bits.
  std::string_view keep(std::string_view text);
  /// A number for the name, from 1, which equal names share.
  std::uint32_t intern(const QualifiedName& name);
  const QualifiedName& interned(std::uint32_t number) const;

  std::unique_ptr<Arena> arena_;
  std::uint32_t node_count_ = 0;
  std::uint32_t value_count_ = 0;
  Graph* graph_;
  std::uint64_t symbol_count_ = 1;
};

}  // namespace lathe::core
