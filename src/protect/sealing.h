#pragma once

// Models in age files. The payload is the ONNX file, or an archive of it and its external data.

#include <memory>
#include <string>
#include <vector>

#include "graphlathe/protect.h"
#include "ir/model.h"
#include "protect/archive.h"

namespace lathe::core::protect {

/// These return the size of the file `output`. The first keeps the bytes of `model`'s files, which it was just read
/// from.
std::uint64_t seal_files(const Model& model, const Envelope& envelope, const std::string& output);
std::uint64_t seal_model(const Model& model, const SealOptions& options, const std::string& output);

/// A sealed file whose key is known.
class SealedFile {
 public:
  SealedFile(std::shared_ptr<const InputFile> file, const Credentials* credentials);

  /// Whether the payload is one file that is not obfuscated, so that decrypting it is all there is to do.
  bool is_plain_file() const;
  const Payload& payload() const { return *payload_; }

  /// External data stays encrypted in the file, and is decrypted whenever it is read. So the file is not known to be
  /// whole before `Payload::verify_rest`. The model's first sources are the sealed file and the decrypted ONNX file.
  std::unique_ptr<Model> read() const;

 private:
  std::shared_ptr<const Payload> payload_;
  std::vector<Member> members_;
};

}  // namespace lathe::core::protect
