#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "graphlathe/verify.h"

namespace lathe::core::pipeline {

/// Compares ONNX files with one original, each in a child process.
struct Verifier {
  std::string original;
  Format format = Format::Onnx;
  VerifyOptions options;
  LoadOptions load;
  ConvertOptions conversion;
  /// Inputs that only the result has.
  std::map<std::string, std::vector<std::uint8_t>> fixed_feed;
  /// Whether a difference is traced to the first inner value that shows it.
  bool locate = true;
  /// Where to add the names of float16 values that overflow.
  std::vector<std::string>* overflows = nullptr;

  Verification run(const std::string& result) const;
};

}  // namespace lathe::core::pipeline
