#pragma once

// What a TFLite file holds, as plain lists that refer to each other by index.

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/platform.h"
#include "graphlathe/error.h"
#include "ir/graph.h"

namespace lathe::core::tflite {

struct TensorEntry {
  std::string name;
  Type type;
  Tensor data;  // Of a constant, dense even if it is stored sparse; or what a variable starts as.
  std::optional<Quantization> quantization;
  bool has_other_quantization = false;  // By blocks, along several axes, or custom.
  Tensor block_scales;  // Of a constant matrix whose rows are in symmetric blocks: a row of scales for each.
  bool is_variable = false;
  bool is_faulty = false;  // It has been reported, and need not be again where it is used.
};

/// Its indices are not checked yet, so that a fault can be reported at its node.
struct OperatorEntry {
  std::string type;
  Ints inputs;
  Ints outputs;
  Ints intermediates;
  Attributes options;
};

struct SubgraphEntry {
  std::vector<TensorEntry> tensors;
  std::vector<OperatorEntry> operators;
  Ints inputs;
  Ints outputs;
};

struct SignatureEntry {
  std::string key;
  std::int64_t subgraph = 0;
};

struct File {
  std::vector<SubgraphEntry> subgraphs;
  std::vector<SignatureEntry> signatures;
  std::vector<Diagnostic> diagnostics;
};

/// Throws where the FlatBuffer is damaged. Faults in what it says go to `diagnostics`.
File parse(const std::shared_ptr<const InputFile>& input);

}  // namespace lathe::core::tflite
