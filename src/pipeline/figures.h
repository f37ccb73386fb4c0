#pragma once

// A model's figures, as both the terminal and the report show them.

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "graphlathe/info.h"

namespace lathe::core::pipeline {

using Counts = std::map<std::string, std::uint64_t>;

std::vector<std::pair<std::string, std::uint64_t>> most_first(const Counts& counts);
std::uint64_t count_of(const Counts& counts, const std::string& key);

/// A figure of the whole model, where it is known.
struct Total {
  std::string_view label;
  std::optional<double> figure;
  std::optional<std::string_view> unit;  // Nothing for a figure that is given in full.

  std::string text() const;
};

std::array<Total, 4> totals(const ModelInfo& info);

/// `-12%`; empty where there is none to speak of.
std::string change(const Total& before, const Total& after);

/// `onnx`, `tensorflow` or `tflite`.
std::string_view format_name(Format format);
/// `onnx, opset 17`.
std::string format_line(const ModelInfo& info);

}  // namespace lathe::core::pipeline
