#pragma once

// Reading an ONNX file that is sealed, obfuscated, both or neither.

#include <filesystem>
#include <memory>
#include <optional>

#include "graphlathe/protect.h"
#include "protect/sealing.h"

namespace lathe::core::protect {

/// Fails for a folder, which holds no ONNX model.
std::shared_ptr<const InputFile> open_model(const std::filesystem::path& path);
/// Fails unless the file is a sound ONNX model.
std::unique_ptr<Model> read_onnx(const std::shared_ptr<const InputFile>& file);

/// The model in any ONNX file, with the seal that it came from, if any.
struct Opened {
  std::optional<SealedFile> seal;
  std::shared_ptr<const InputFile> file;

  Opened(std::shared_ptr<const InputFile> source, const UnlockOptions& options);
  bool is_plain_file() const { return seal && seal->is_plain_file(); }
  std::unique_ptr<Model> read() const { return seal ? seal->read() : read_onnx(file); }
  /// Fails if any part of the file is damaged, or has changed since it was opened.
  void verify_rest() const;
};

/// The model in a file, with all undone that the options ask for.
std::unique_ptr<Model> unlock_file(const std::filesystem::path& path, const UnlockOptions& options);

}  // namespace lathe::core::protect
