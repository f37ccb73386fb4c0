#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>

#include "formats/onnx/onnx.h"

namespace lathe::core::onnx {

/// Reads the tensors of one file, leaving their data where it is. Faults go to the model's diagnostics.
class TensorReader {
 public:
  /// Asked only when there is a fault to report.
  using Place = std::function<std::string()>;

  struct Result {
    std::string_view name;
    Type type;
    Tensor tensor;  // None after a fault.
  };

  TensorReader(Model& model, std::shared_ptr<const InputFile> file, DataResolver resolve)
      : model_(model), file_(std::move(file)), resolve_(std::move(resolve)) {}

  /// With `keep_name`, the tensor's spelling has its name.
  Result read(std::string_view message, bool keep_name, const Place& place);
  SparseTensor read_sparse(std::string_view message, const Place& place);

  /// Notes that parsing stepped over `bytes`. Each step beyond weights maps pages that count as our memory, up to
  /// 2 MiB at once, so these are given back as we go.
  void stepped_over(std::string_view bytes);

 private:
  struct Fields;

  Tensor load(const Fields& fields, ElementType element, std::int64_t count);
  Tensor from_bytes(const Fields& fields, ElementType element, std::string_view bytes) const;
  Tensor from_external(const Fields& fields, ElementType element, std::uint64_t size);

  Model& model_;
  std::shared_ptr<const InputFile> file_;
  DataResolver resolve_;
  std::map<std::string, std::shared_ptr<const InputFile>> data_files_;  // Null for one that was reported.
  std::uint64_t mapped_ = 0;
};

/// Nothing if `at` points elsewhere than into the view of `file`: into a message that was merged.
std::optional<std::uint64_t> offset_in(const InputFile& file, const char* at);

/// The key and value of a StringStringEntryProto.
MetadataEntry decode_entry(std::string_view message);

}  // namespace lathe::core::onnx
