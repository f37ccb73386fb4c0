#pragma once

#include <set>
#include <string>
#include <unordered_map>

#include "formats/onnx/encoder.h"

namespace lathe::core::onnx {

/// Encodes what is said about values: as it was declared, or as it was inferred where the model carries that.
class ValueInfoWriter {
 public:
  ValueInfoWriter(Encoder& out, const Model& model);

  void write_input(std::uint32_t field, std::string_view name, const Value& input);
  void write_output(std::uint32_t field, std::string_view name, const Value& value,
                    const std::optional<Declaration>& declared);
  /// Nothing if too little is known.
  void write_inferred(std::uint32_t field, std::string_view name, const Value& value);
  void write_declared(std::uint32_t field, std::string_view name, const Declaration& declared);
  void write_type(std::uint32_t field, const Type& type);

 private:
  void write(std::uint32_t field, std::string_view name, const Type& type, const std::optional<Declaration>& declared);
  std::string_view label(const Dim& dim);

  Encoder& out_;
  const Model& model_;
  std::set<std::string, std::less<>> input_dim_names_;
  std::unordered_map<std::uint64_t, std::pair<Dim, std::string>> labels_;
};

}  // namespace lathe::core::onnx
