#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "graphlathe/error.h"
#include "graphlathe/options.h"

namespace lathe {
namespace core {
class Model;
}

/// A model in memory. Its weights stay in their files until they are needed. Copies of a Model refer to one model.
class LATHE_API Model {
 public:
  /// Reads an ONNX, TensorFlow or TFLite model, whichever the content is. Throws if it is faulty.
  static Model load(const std::filesystem::path& path, const LoadOptions& options = {});
  /// As `load`, from a file's content.
  static Model from_bytes(std::string bytes, const LoadOptions& options = {});

  /// Writes ONNX. A failure leaves whatever was at `path` as it was.
  void save(const std::filesystem::path& path, const SaveOptions& options = {}) const;
  /// The content of an ONNX file that holds all its weights.
  std::string to_bytes() const;

  /// A model that shares nothing that can change with this one.
  Model clone() const;
  /// What its operators are: those of the file that it was read from, until it is converted.
  Format format() const;
  /// Where the file bent its standard.
  std::vector<Diagnostic> warnings() const;

 private:
  friend struct Access;
  explicit Model(std::shared_ptr<core::Model> model) : model_(std::move(model)) {}

  std::shared_ptr<core::Model> model_;
};

}  // namespace lathe
