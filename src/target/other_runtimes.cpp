// The targets beside ONNX Runtime. Each takes the standard, but for the gaps in its table.

#include <fmt/core.h>

#include "base/failure.h"
#include "base/text.h"
#include "target/target.h"

namespace lathe::core::target {
namespace {

#include "target/opencv_gaps.inc"
#include "target/openvino_gaps.inc"
#include "target/tensorrt_gaps.inc"

}  // namespace

const Target* find_target(std::string_view id) {
  if (id.empty() || id == "onnxruntime") return &default_target();
  static const Target openvino(kOpenVino), opencv(kOpenCv), tensorrt(kTensorRt);
  return id == "openvino" ? &openvino : id == "opencv" ? &opencv : id == "tensorrt" ? &tensorrt : nullptr;
}

const Target& named_target(std::string_view id) {
  if (const Target* found = find_target(id)) return *found;
  fail_usage("unknown-target", fmt::format("there is no target {}", quote(id)),
             {"the targets are onnxruntime, openvino, opencv and tensorrt"});
}

}  // namespace lathe::core::target
