#pragma once

// The nodes of each form. They are the patterns that ONNX Runtime fuses: any other runs slower than float.

#include <map>
#include <string>

#include "ops/builder.h"
#include "precision/quantize/layers.h"
#include "precision/quantize/weights.h"

namespace lathe::core::quantize {

/// How a layer's weight is rounded for a form.
Scheme scheme_of(const Layer& layer, Form form);

/// A reader's bias as it is to be stored.
struct StoredBias {
  Tensor values;  // float32[channels]
  /// For the static form: the same in steps of `scales`.
  Tensor integers{};
  Tensor scales{};
};

/// `bias` is null where there is none. `input` is null but for the static form.
StoredBias store_bias(const Value* bias, const RoundedWeight& weight, bool corrects, const Range* input);

/// Adds nodes and constants to one model. Each gets a name that no other has.
class Forms {
 public:
  explicit Forms(Model& model) : builder_(model.graph()) {}

  /// What follows goes into `graph`, and is named after `stem`.
  void begin(Graph& graph, Node* before, std::string_view stem);

  Value* quantized(Value* x, const Range& range);
  /// Of what `quantized` gave.
  Value* dequantized(Value* integers, ElementType type);
  /// What the dynamic form makes of `x`, as floats.
  Value* dynamically_rounded(Value* x);

  /// Computes what the reader does, on `x` and the rounded weight. `bias` is null to keep the reader's own.
  Value* compute(const Reader& reader, const Layer& layer, Form form, const RoundedWeight& weight, Value* x,
                 const StoredBias* bias);

  Value* constant(const Tensor& tensor, std::string_view role);

 private:
  struct Constants {
    Value* stored = nullptr;
    Value* scales = nullptr;
    Value* zeros = nullptr;
    Value* restored = nullptr;
  };

  Node* add_node(Op op, const Values& inputs, Attributes attributes = {}, std::size_t output_count = 1);
  Value* add(Op op, const Values& inputs, Attributes attributes = {});
  Value* cast(Value* x, ElementType type);
  std::string unique_name(std::string_view role);
  Constants& constants_of(const Layer& layer, const RoundedWeight& weight, bool as_rows);

  Value* gather(const Node& node, const Constants& table);
  Value* restored(Constants& rows, ElementType type);
  Value* static_weight(Value* stored, Value* scales, std::int64_t axis);
  Value* bias_input(const Node& node, const StoredBias* bias);
  Constants operands_of(Form form, const Constants& weight, bool is_table);
  Value* product(Form form, const Constants& weight, bool is_table, Value* x);
  Value* integer_product(Value* x, Value* stored, Value* scales);
  Node* dynamic_quantization(Value* x);
  Value* affine(const Node& node, Value* product, Value* bias);

  ops::Builder builder_;
  std::string stem_;
  std::map<std::string, int> name_counts_;
  std::map<const Value*, Constants> constants_;
  // What the readers within one graph share.
  std::map<std::pair<const Graph*, const Value*>, Node*> dynamic_inputs_;
  std::map<std::pair<const Graph*, const Value*>, Constants> operands_;
};

}  // namespace lathe::core::quantize
