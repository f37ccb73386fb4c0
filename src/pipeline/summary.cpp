// What a run found, as text for people.

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "base/text.h"
#include "graphlathe/pipeline.h"
#include "pipeline/figures.h"
#include "protect/summary.h"

namespace lathe {
namespace core::pipeline {
namespace {

using Row = std::vector<std::string>;

constexpr std::size_t kLineWidth = 100;
constexpr std::size_t kMostOutputs = 4;

/// Columns of text go left, those from `first_figure` on right.
std::string text_table(const std::vector<Row>& rows, std::size_t first_figure) {
  std::vector<std::size_t> widths;
  for (const Row& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (std::size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  std::vector<std::string> lines;
  for (const Row& row : rows) {
    std::string& line = lines.emplace_back();
    for (std::size_t i = 0; i < row.size(); ++i) {
      const std::string padding(widths[i] - row[i].size(), ' ');
      line += (i < first_figure ? row[i] + padding : padding + row[i]) + "   ";
    }
    line.erase(line.find_last_not_of(' ') + 1);
  }
  return join(lines, "\n");
}

/// `heading: a, b, c`, broken into lines.
std::string wrapped(std::string_view heading, const std::vector<std::string>& items) {
  std::string text = fmt::format("{}:", heading);
  std::size_t line_start = 0;
  for (std::size_t i = 0; i < items.size(); ++i) {
    if (i > 0 && text.size() - line_start + items[i].size() >= kLineWidth) {
      line_start = text.size();
      text += "\n ";
    }
    text += " " + items[i] + (i + 1 < items.size() ? "," : "");
  }
  return text;
}

std::string note_lines(const std::vector<std::string>& remarks) {
  std::string lines;
  for (const std::string& remark : remarks) lines += "note: " + printable(remark) + "\n";
  return lines;
}

/// With `changes_only`, operators whose count stayed share one row.
std::string side_by_side(const ModelInfo& first, const ModelInfo& second, const Row& heading, bool changes_only) {
  Counts both = first.operators;
  both.insert(second.operators.begin(), second.operators.end());
  std::vector<Row> rows = {heading};
  if (format_line(first) != format_line(second)) rows.push_back({"format", format_line(first), format_line(second)});
  std::uint64_t unchanged = 0;
  for (const auto& [type, count] : both) {
    const std::uint64_t a = count_of(first.operators, type);
    const std::uint64_t b = count_of(second.operators, type);
    if (changes_only && a == b) {
      unchanged += a;
    } else {
      rows.push_back({printable(type), std::to_string(a), std::to_string(b)});
    }
  }
  if (unchanged > 0) rows.push_back({"unchanged", std::to_string(unchanged), std::to_string(unchanged)});
  rows.emplace_back();
  const auto a = totals(first);
  const auto b = totals(second);
  for (std::size_t i = 0; i < a.size(); ++i) {
    if (!a[i].figure && !b[i].figure) continue;
    rows.push_back({std::string(a[i].label), a[i].text(), b[i].text(), change(a[i], b[i])});
  }
  return text_table(rows, 1);
}

std::string duration(double seconds) {
  return seconds < 1 ? fmt::format("{:.3g} ms", 1000 * seconds) : fmt::format("{:.3g} s", seconds);
}

std::string describe_error(const OutputError& output) {
  const char* measure = output.measure == "kl"    ? "KL divergence"
                        : output.measure == "mse" ? "relative squared error"
                                                  : "share that differs";
  std::string text = fmt::format("{} {:.3g}", measure, output.error);
  if (output.agreement) text += fmt::format(", top-1 agreement {:.1f}%", 100 * *output.agreement);
  if (output.cosine) text += fmt::format(", cosine similarity {:.4f}", *output.cosine);
  return text;
}

}  // namespace

}  // namespace core::pipeline

std::string describe_ports(const ModelInfo& info) {
  using namespace core::pipeline;  // NOLINT(google-build-using-namespace)
  std::vector<Row> rows;
  for (const PortInfo& port : info.inputs)
    rows.push_back({"input", core::printable(port.name), core::printable(port.type)});
  for (const PortInfo& port : info.outputs)
    rows.push_back({"output", core::printable(port.name), core::printable(port.type)});
  return text_table(rows, 3);
}

std::string to_string(const ModelInfo& first, const ModelInfo& second, std::string_view first_heading,
                      std::string_view second_heading) {
  using namespace core::pipeline;  // NOLINT(google-build-using-namespace)
  const Row heading = {"", core::printable(first_heading), core::printable(second_heading)};
  std::string ports = describe_ports(first);
  if (const std::string other = describe_ports(second); other != ports) {
    ports = fmt::format("{}:\n{}\n\n{}:\n{}", heading[1], ports, heading[2], other);
  }
  return ports + "\n\n" + side_by_side(first, second, heading, false);
}

std::string to_string(const Obfuscation& obfuscation) { return core::protect::describe_gates(obfuscation); }

std::string to_string(const ModelInfo& info) {
  using namespace core::pipeline;  // NOLINT(google-build-using-namespace)
  std::vector<Row> rows;
  for (const auto& [type, count] : most_first(info.operators)) {
    rows.push_back({core::printable(type), std::to_string(count)});
  }
  rows.emplace_back();
  for (const Total& total : totals(info)) {
    if (total.figure) rows.push_back({std::string(total.label), total.text()});
  }
  return fmt::format("{}\n\n{}\n\n{}", format_line(info), describe_ports(info), text_table(rows, 1));
}

std::string to_string(const Verification& verification) {
  if (verification.outcome == Verification::Outcome::Differs) return "the results differ";
  if (verification.outcome == Verification::Outcome::Unverified) return "not verified";
  return core::pipeline::note_lines(verification.remarks) +
         fmt::format("verified: the same results in {} and {} on {}; the largest error is {:.2g}",
                     core::counted(verification.runs, "run"), core::counted(verification.segments, "changed segment"),
                     core::printable(verification.runtime), verification.largest_error);
}

std::string to_string(const Comparison& comparison) {
  using namespace core::pipeline;  // NOLINT(google-build-using-namespace)
  const Total before{"", static_cast<double>(comparison.bytes_before), "B"};
  const Total after{"", static_cast<double>(comparison.bytes_after), "B"};
  std::vector<Row> rows = {
      {"size", fmt::format("{} -> {}  {}", before.text(), after.text(), change(before, after))},
      {"latency", fmt::format("{} -> {}  {:.2g} times as fast, on one thread{}", duration(comparison.seconds_before),
                              duration(comparison.seconds_after), comparison.seconds_before / comparison.seconds_after,
                              comparison.on_one_token ? " and one token" : "")},
      {"error",
       fmt::format("{:.3g}, on {}", comparison.error,
                   core::counted(comparison.samples, comparison.inputs_made_up ? "made-up input" : "sample"))}};
  std::vector<OutputError> outputs = comparison.outputs;
  std::ranges::stable_sort(outputs, std::greater(), &OutputError::error);
  for (std::size_t i = 0; i < std::min(outputs.size(), kMostOutputs); ++i) {
    rows.push_back({"", fmt::format("{}: {}", core::quote(outputs[i].name), describe_error(outputs[i]))});
  }
  if (outputs.size() > kMostOutputs)
    rows.push_back({"", fmt::format("and {} more, with less", outputs.size() - kMostOutputs)});
  return text_table(rows, 2);
}

std::string to_string(const QuantizeSummary& summary) {
  using namespace core::pipeline;  // NOLINT(google-build-using-namespace)
  std::vector<std::string> forms;
  for (const auto& [form, count] : most_first(summary.layers)) forms.push_back(fmt::format("{} {}", form, count));
  std::string text =
      fmt::format("layers, by --quantize {}: {}", summary.mode, forms.empty() ? "none" : core::join(forms, ", "));
  if (summary.comparison)
    text += fmt::format("; the error budget is {}\n{}", summary.budget, to_string(*summary.comparison));
  std::vector<Row> rows;
  for (const LayerError& layer : summary.costliest) {
    rows.push_back({fmt::format("  {:.2g}", layer.error), layer.form, core::printable(layer.name)});
  }
  return rows.empty() ? text
                      : text + "\nthe layers that cost the most accuracy, each by itself:\n" + text_table(rows, 3);
}

std::string to_string(const Summary& summary) {
  using namespace core::pipeline;  // NOLINT(google-build-using-namespace)
  if (!summary.models.empty()) {
    std::string parts;
    for (const Summary& one : summary.models) parts += core::printable(one.file) + "\n" + to_string(one) + "\n\n";
    return parts + core::join(summary.remarks, "\n");
  }
  std::string text = side_by_side(summary.before, summary.after, {"", "before", "after"}, true);
  std::vector<std::string> rewrites;
  for (const auto& [name, count] : most_first(summary.rewrites)) {
    rewrites.push_back(fmt::format("{} {}", core::printable(name), count));
  }
  text += "\n\n" + (rewrites.empty() ? "rewrites: none" : wrapped("rewrites", rewrites)) + "\n" +
          note_lines(summary.remarks);
  if (summary.quantization) text += "\n" + to_string(*summary.quantization) + "\n\n";
  if (summary.obfuscation) text += to_string(*summary.obfuscation) + "\n";
  if (summary.sealed) text += "sealed as an age file\n";
  if (summary.verification) text += to_string(*summary.verification) + "\n";
  text.erase(text.find_last_not_of('\n') + 1);
  return text;
}

}  // namespace lathe
