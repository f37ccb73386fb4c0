#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "base/platform.h"
#include "graphlathe/options.h"
#include "ir/model.h"

namespace lathe::core::onnx {

/// Whether `bytes` start like an ONNX model.
bool recognises(std::string_view bytes);

/// Gives the file that an external tensor's `location` names, or throws.
using DataResolver = std::function<std::shared_ptr<const InputFile>(const std::string& location)>;

/// Faults go to the model's `diagnostics` where reading can go on. Without `resolve`, external data is looked for
/// under the folder of `file`.
std::unique_ptr<Model> read(const std::shared_ptr<const InputFile>& file, const DataResolver& resolve = {});

/// The bytes of a file that is yet to be written. Weights are only referred to, so it is small whatever its size.
class Image {
 public:
  void append(std::string bytes);
  /// Bytes that `owner` keeps alive.
  void append(std::string_view bytes, std::shared_ptr<const void> owner);
  void append(Tensor tensor);

  std::uint64_t size() const { return size_; }
  /// Any part, from any thread. A deferred tensor is computed for each part that touches it: `stream` is for all.
  void read(std::uint64_t offset, std::span<std::byte> out) const;
  /// Hands over all bytes in order, in parts of no fixed size, with at most one deferred tensor in memory.
  void stream(const std::function<void(std::span<const std::byte>)>& consume) const;
  /// The fastest way to a file: in aligned blocks, on several threads.
  void write_to(OutputFile& file) const;
  std::string to_string() const;

 private:
  struct Piece {
    std::uint64_t offset;
    std::string_view bytes;
    std::shared_ptr<const void> owner;
    Tensor tensor;
  };
  std::vector<Piece> pieces_;
  std::uint64_t size_ = 0;
};

struct Encoding {
  Image model;
  std::optional<Image> data;  // The external data, if there is any.
};

/// The model as ONNX. `external` is as in SaveOptions; if weights go outside, the model refers to `data_name`.
/// Throws for a model with a cycle, or nodes that are not lowered.
Encoding encode(const Model& model, const std::string& data_name, std::optional<bool> external = std::nullopt);

/// The values of all graphs, with the names that `encode` gives them.
std::vector<std::pair<Value*, std::string>> written_names(const Model& model);

/// Writes `path`, and `path.data` if there is external data, such that a failure or a kill at any moment leaves a
/// whole model there, the old or the new. Returns the bytes written.
std::uint64_t save(const Model& model, const std::string& path, const SaveOptions& options = {});

/// As `save`, but first calls `approve` with the path of a complete, loadable copy under a spare name. The very same
/// bytes are put in place if it returns true; if not, nothing is, and the result is nothing.
std::optional<std::uint64_t> save_if(const Model& model, const std::string& path, const SaveOptions& options,
                                     const std::function<bool(const std::string& staged_path)>& approve);

}  // namespace lathe::core::onnx
