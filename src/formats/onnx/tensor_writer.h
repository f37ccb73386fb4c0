#pragma once

#include <optional>
#include <string>

#include "formats/onnx/encoder.h"

namespace lathe::core::onnx {

/// Encodes tensors, and collects the external data if there is to be any.
class TensorWriter {
 public:
  /// `data_name` is what the model calls its external data; without it, all data stays inside.
  TensorWriter(Encoder& out, std::optional<std::string> data_name) : out_(out), data_name_(std::move(data_name)) {}

  /// Without a `name`, the tensor has the one that it was read with.
  void write(std::uint32_t field, const Tensor& tensor, std::string_view name = {});
  void write(std::uint32_t field, const SparseTensor& tensor, std::string_view name = {});

  /// Nothing if no tensor went outside.
  std::optional<Image> finish() && { return data_.size() > 0 ? std::optional(std::move(data_)) : std::nullopt; }

 private:
  void write_fields(const Tensor& tensor, std::string_view name, bool may_go_outside);
  void write_typed(const Tensor& tensor);
  void write_external(const Tensor& tensor);

  Encoder& out_;
  std::optional<std::string> data_name_;
  Image data_;
};

void encode_entry(Encoder& out, std::uint32_t field, std::string_view key, std::string_view value);

}  // namespace lathe::core::onnx
