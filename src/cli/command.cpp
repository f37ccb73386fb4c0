#include "cli/command.h"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstdlib>

#include "base/failure.h"
#include "base/platform.h"
#include "base/text.h"

namespace lathe::cli {
namespace {

constexpr int kMostThreads = 1024;

[[noreturn]] void refuse(std::string_view name, std::string_view value, std::string_view wanted) {
  core::fail_usage("bad-argument", fmt::format("{} takes {}, not {}", name, wanted, core::quote(value)));
}

}  // namespace

std::string trimmed(std::string_view text) {
  constexpr std::string_view kBlanks = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(kBlanks), text.size()));
  return std::string(text.substr(0, text.find_last_not_of(kBlanks) + 1));
}

std::string Arguments::text(std::string_view name, std::string_view fallback) const {
  const std::vector<std::string> values = all(name);
  return values.empty() ? std::string(fallback) : values.back();
}

std::vector<std::string> Arguments::all(std::string_view name) const {
  const auto found = given_.find(name);
  return found == given_.end() ? std::vector<std::string>() : found->second;
}

std::vector<std::string> Arguments::list(std::string_view name) const {
  std::vector<std::string> items;
  for (const std::string& value : all(name)) {
    items.emplace_back();
    int depth = 0;
    for (const char letter : value) {
      depth += static_cast<int>(letter == '[') - static_cast<int>(letter == ']');
      if (letter == ',' && depth <= 0) {
        items.emplace_back();
      } else {
        items.back() += letter;
      }
    }
  }
  for (std::string& item : items) item = trimmed(item);
  std::erase(items, "");
  return items;
}

std::vector<std::pair<std::string, std::string>> Arguments::pairs(std::string_view name, std::string_view form) const {
  std::vector<std::pair<std::string, std::string>> found;
  for (const std::string& each : list(name)) {
    const std::size_t at = each.find('=');
    if (at == std::string::npos || at == 0 || at + 1 == each.size())
      core::fail_usage("bad-argument", fmt::format("{} takes {}, not {}", name, form, core::quote(each)));
    found.emplace_back(each.substr(0, at), each.substr(at + 1));
  }
  return found;
}

std::optional<std::int64_t> Arguments::integer(std::string_view name, std::int64_t least, std::int64_t most) const {
  if (!has(name)) return std::nullopt;
  const std::string value = text(name);
  std::int64_t number = 0;
  const auto [end, error] = std::from_chars(value.data(), value.data() + value.size(), number);
  if (error != std::errc() || end != value.data() + value.size() || number < least || number > most) {
    refuse(name, value, fmt::format("a whole number from {} to {}", least, most));
  }
  return number;
}

std::optional<double> Arguments::real(std::string_view name, double least) const {
  if (!has(name)) return std::nullopt;
  const std::string value = text(name);
  char* end = nullptr;
  const double number = std::strtod(value.c_str(), &end);
  if (value.empty() || *end != '\0' || !std::isfinite(number) || number < least) {
    refuse(name, value, fmt::format("a number of at least {}", least));
  }
  return number;
}

std::optional<std::size_t> Arguments::choice(std::string_view name, const std::vector<std::string>& choices) const {
  if (!has(name)) return std::nullopt;
  const auto found = std::find(choices.begin(), choices.end(), text(name));
  if (found == choices.end()) refuse(name, text(name), "one of " + core::join(choices, ", "));
  return static_cast<std::size_t>(found - choices.begin());
}

void Arguments::print(std::string_view text, const Json& json) const {
  // Where a file goes to stdout, nothing else may.
  for (const char* flag : {"--output", "--report"}) {
    if (has(flag) && core::descriptor_at(this->text(flag)) == 1) return;
  }
  if (has("--json")) {
    print_result(json.dump());
  } else if (!has("--quiet") && !text.empty()) {
    print_result(text);
  }
}

void Arguments::report(const std::vector<Diagnostic>& diagnostics) const {
  std::vector<Diagnostic> shown = diagnostics;
  if (has("--quiet")) std::erase_if(shown, [](const Diagnostic& each) { return each.severity != Severity::Error; });
  print_diagnostics(shown);
}

void Arguments::with_progress(const std::function<void(const StageListener&)>& work) const {
  if (has("--quiet") || !takes_escapes()) return work([](std::string_view) {});
  show_progress(work);
}

Flags operator+(Flags first, const Flags& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Flag output_flag(std::string help) { return {"-o,--output", "PATH", std::move(help), Count::Required}; }

Flags load_flags() {
  return {{"--signature", "NAME", "The signature to read, of a SavedModel or a TFLite file"},
          {"--tag", "TAGS", "The tags of the SavedModel's graph (default: serve)", Count::Repeated}};
}

Flags endpoint_flags() {
  return {{"--inputs", "NAMES", "A TensorFlow graph's inputs, as in x:0[1,-1,3] (default: found)", Count::Repeated},
          {"--outputs", "NAMES", "A TensorFlow graph's outputs (default: found)", Count::Repeated}};
}

LoadOptions load_options(const Arguments& arguments) {
  return {.signature = arguments.text("--signature"),
          .tags = arguments.list("--tag"),
          .inputs = arguments.list("--inputs"),
          .outputs = arguments.list("--outputs")};
}

Flags save_flags() {
  return {{"--external-data", "", "Put the weights in a file beside the model"},
          {"--no-external-data", "", "Put the weights in the model, even if they came from a file beside it"},
          {"--threads", "N", "How many threads to use (default: one per core)"}};
}

SaveOptions save_options(const Arguments& arguments) {
  const bool outside = arguments.has("--external-data");
  const bool inside = arguments.has("--no-external-data");
  if (outside && inside) core::fail_usage("bad-argument", "--external-data and --no-external-data exclude each other");
  return {.external_data = outside || inside ? std::optional(outside) : std::nullopt,
          .threads = static_cast<int>(arguments.integer("--threads", 0, kMostThreads).value_or(0))};
}

}  // namespace lathe::cli
