#pragma once

// What there is to quantise: each float weight, with the nodes that compute on it.

#include <cstdint>
#include <string>
#include <string_view>
#include <unordered_set>
#include <vector>

#include "ir/model.h"

namespace lathe::core::quantize {

/// How a weight is stored, and how its readers compute.
enum class Form : std::uint8_t {
  Float,
  Rows,     // int8 with a scale for each row. The readers compute in float.
  Blocks8,  // int8 with a scale for each block, behind DequantizeLinear.
  Blocks4,
  Dynamic,  // int8 with a scale for each channel, times activations that are quantised as the model runs.
  Static,   // The same, times activations whose ranges are known.
};

/// As the summary has it.
std::string_view to_string(Form form);

/// What a rewrite makes is named after what it replaced. This gives that name.
std::string stem_of(std::string_view name);

struct Reader {
  enum class Kind : std::uint8_t { Product, Convolution, Table, Other };

  Node* node;
  Kind kind;
  /// Whether the weight's first axis counts the reader's output channels. Otherwise the reader sums along that axis.
  bool by_channel;

  Value* activation() const { return node->input(0); }
};

struct Layer {
  Value* weight;
  std::vector<Reader> readers;

  bool has(Reader::Kind kind) const;
  /// Whether its readers take it in different ways, as an embedding and an output layer do. One table serves all.
  bool is_tied() const;
  /// Whether its result is a model's output, but for operators that have no weights.
  bool is_last() const;
  /// Whether a reader computes in float16. The Casts around it would keep the runtime from fusing the static form.
  bool is_half() const;
  std::string name() const;
  /// What a run costs, in multiplications, with each dynamic dimension 1.
  double work() const;
};

/// The form of each layer.
using Plan = std::vector<Form>;

/// Of an inferred model. A copy of the model has the same layers in the same order.
/// A weight that any other node computes on is no layer's, since it would have to stay beside the integers.
std::vector<Layer> find_layers(const Model& model);

/// The constant that is added to each channel of a reader's result, and the node that has it as the input `port`.
struct Bias {
  Node* node = nullptr;  // Null where there is no place for one.
  std::size_t port = 0;

  /// Null where a Conv or a Gemm has none yet.
  Value* value() const { return node->input(port); }
};
Bias bias_of(const Reader& reader);

/// The layers that the user keeps in float.
class KeptLayers {
 public:
  /// `original` is not yet simplified, since the user knows its names and operators.
  KeptLayers(std::vector<std::string> patterns, const Model& original);

  bool has(const Node& node) const;
  bool has(const Layer& layer) const;
  /// Throws a usage error for a name that neither the original nor `simplified` has.
  void require_matches(const Model& simplified) const;

 private:
  /// A layer takes the name of a node behind it that is folded into it, and gets a new weight.
  void note_results(const Node& layer);

  std::unordered_set<std::string> results_;
  std::vector<std::string> patterns_;
  std::vector<std::string> unmatched_;
  std::unordered_set<const Value*> weights_;
};

}  // namespace lathe::core::quantize
