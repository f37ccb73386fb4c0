#pragma once

// A format whose nodes are read as they are, into a domain of their own, and then lowered to ONNX.

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/platform.h"
#include "graphlathe/options.h"
#include "ir/model.h"

namespace lathe::core::formats {

/// All that code outside src/formats needs of such a format.
struct Dialect {
  Format format;
  /// Of its nodes. It is also the format's name in summaries, and that of its runner in the verifier.
  std::string_view domain;

  /// Whether `bytes` start like such a model. It looks at little of them, and takes no other format's file.
  bool (*recognises)(std::string_view bytes);
  /// Faults go to the model's `diagnostics` where reading can go on.
  std::unique_ptr<Model> (*read)(const std::shared_ptr<const InputFile>& file, const LoadOptions& options);
  /// The model in ONNX operators. Throws with all unsupported operators at once.
  std::unique_ptr<Model> (*lower)(const Model& model, const ConvertOptions& options);

  /// The operator that gives its attribute `value`. Where there is one, weights are attributes and not initializers.
  std::string_view constant_operator{};
  /// The folders beside the model's file that its runtime reads too.
  std::span<const std::string_view> side_folders{};

  /// A name for each port of a node; null where ports have no names.
  std::vector<std::string> (*input_names)(const Node& node) = nullptr;
  std::vector<std::string> (*output_names)(const Node& node) = nullptr;
  /// Checks an attribute that is about to be set, and gives it its declared kind; null where none are declared.
  std::optional<Diagnostic> (*check_attribute)(const Node& node, Attribute& attribute) = nullptr;
};

/// Null for ONNX, and for any domain of ONNX operators.
const Dialect* dialect_of(Format format);
const Dialect* dialect_of(std::string_view domain);

/// Whether `node` is ONNX's Constant, or that of its dialect.
bool is_constant_node(const Node& node);

}  // namespace lathe::core::formats
