#include "pipeline/figures.h"
#include "formats/dialect.h"

#include <fmt/core.h>

#include <algorithm>

namespace lathe::core::pipeline {

std::vector<std::pair<std::string, std::uint64_t>> most_first(const Counts& counts) {
  std::vector<std::pair<std::string, std::uint64_t>> entries(counts.begin(), counts.end());
  std::stable_sort(entries.begin(), entries.end(), [](const auto& a, const auto& b) { return a.second > b.second; });
  return entries;
}

std::uint64_t count_of(const Counts& counts, const std::string& key) {
  const auto found = counts.find(key);
  return found == counts.end() ? 0 : found->second;
}

std::string Total::text() const {
  if (!figure) return "";
  if (!unit) return fmt::format("{:.0f}", *figure);
  constexpr std::array<std::string_view, 6> kPrefixes = {"", "k", "M", "G", "T", "P"};
  double number = *figure;
  std::size_t step = 0;
  for (; number >= 999.5 && step + 1 < kPrefixes.size(); ++step) number /= 1000;
  return fmt::format("{:.3g}{}{}{}", number, step == 0 && unit->empty() ? "" : " ", kPrefixes[step], *unit);
}

std::array<Total, 4> totals(const ModelInfo& info) {
  const auto size = static_cast<double>(info.file_bytes);
  return {{{"nodes", static_cast<double>(info.nodes)},
           {"parameters", static_cast<double>(info.parameters), ""},
           {"FLOPs", info.flops, ""},
           {"file size", size > 0 ? std::optional(size) : std::nullopt, "B"}}};
}

std::string change(const Total& before, const Total& after) {
  if (before.figure.value_or(0) == 0 || !after.figure) return "";
  const std::string text = fmt::format("{:+.0f}%", 100 * (*after.figure - *before.figure) / *before.figure);
  return text == "+0%" || text == "-0%" ? "" : text;
}

std::string_view format_name(Format format) {
  const formats::Dialect* dialect = formats::dialect_of(format);
  return dialect != nullptr ? dialect->domain : "onnx";
}

std::string format_line(const ModelInfo& info) {
  const auto opset = info.opsets.find("ai.onnx");
  const bool has_opset = info.format == Format::Onnx && opset != info.opsets.end();
  return std::string(format_name(info.format)) + (has_opset ? fmt::format(", opset {}", opset->second) : "");
}

}  // namespace lathe::core::pipeline
