#pragma once

// Models as the worker gets them.

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/json.h"
#include "base/platform.h"
#include "graphlathe/options.h"
#include "ir/model.h"

namespace lathe::core::pipeline {

/// An ONNX model for the worker to run.
struct Candidate {
  std::string path;
  /// The paths of external data that does not lie beside it, by location.
  std::map<std::string, std::string> data{};
  /// Inputs that the original does not have.
  std::map<std::string, std::vector<std::uint8_t>> fixed_feed{};
  /// False for one that is only a step toward the result: it is spared the whole run and the empty inputs.
  bool is_final = true;
  /// Whether it is obfuscated. Which of its branches never ran is then a secret.
  bool has_gates = false;
  /// Whether it is what the user gets: with the new names of its inputs and outputs, and for their target.
  bool is_delivered = false;
};

/// What a candidate is held against.
struct Original {
  Candidate files;
  Format format = Format::Onnx;
  /// The options that the candidate was made with.
  LoadOptions load{};
  ConvertOptions conversion{};
};

/// A request with the fields that name the two.
Json request_for(std::string_view type, const Original& original, const Candidate& candidate);

/// A model in files that have no names, so that no kill leaves its weights behind.
class TransientModel {
 public:
  TransientModel(const Model& model, const SaveOptions& options);
  Candidate candidate() const;
  std::uint64_t size() const { return size_; }

 private:
  OutputFile model_{OutputFile::Transient()};
  std::optional<OutputFile> data_;
  std::uint64_t size_ = 0;
};

}  // namespace lathe::core::pipeline
