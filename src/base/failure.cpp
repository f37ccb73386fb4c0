#include "base/failure.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "base/text.h"

namespace lathe {
namespace {

constexpr int kShownPerCode = 10;

bool is_error(const Diagnostic& diagnostic) { return diagnostic.severity == Severity::Error; }

}  // namespace

std::string to_string(const Diagnostic& diagnostic) {
  std::string text = fmt::format("{}[{}]: {}", is_error(diagnostic) ? "error" : "warning", diagnostic.code,
                                 core::printable(diagnostic.message));
  if (!diagnostic.place.empty()) text += "\n  at " + core::printable(diagnostic.place);
  for (const std::string& note : diagnostic.notes) text += "\n  " + core::printable(note);
  return text;
}

std::string to_string(const std::vector<Diagnostic>& diagnostics) {
  std::vector<std::string_view> codes;
  std::map<std::string_view, std::vector<const Diagnostic*>> groups;
  for (const Diagnostic& diagnostic : diagnostics) {
    auto& group = groups[diagnostic.code];
    if (group.empty()) codes.emplace_back(diagnostic.code);
    group.push_back(&diagnostic);
  }
  std::vector<std::string> parts;
  for (const std::string_view code : codes) {
    const auto& group = groups[code];
    const std::size_t shown = std::min<std::size_t>(group.size(), kShownPerCode);
    for (std::size_t i = 0; i < shown; ++i) parts.push_back(to_string(*group[i]));
    if (shown < group.size()) parts.push_back(fmt::format("... and {} more of [{}]", group.size() - shown, code));
  }
  return core::join(parts, "\n");
}

Error::Error(std::vector<Diagnostic> diagnostics, Kind kind)
    : std::runtime_error(to_string(diagnostics)), diagnostics_(std::move(diagnostics)), kind_(kind) {
  if (diagnostics_.empty()) diagnostics_.push_back(core::error("internal", "an error without a cause"));
}

const std::string& Error::code() const noexcept {
  const auto first = std::find_if(diagnostics_.begin(), diagnostics_.end(), is_error);
  return (first == diagnostics_.end() ? diagnostics_.front() : *first).code;
}

namespace core {

Diagnostic error(std::string code, std::string message, std::string place, std::vector<std::string> notes) {
  return {Severity::Error, std::move(code), std::move(message), std::move(place), std::move(notes)};
}

Diagnostic warning(std::string code, std::string message, std::string place, std::vector<std::string> notes) {
  return {Severity::Warning, std::move(code), std::move(message), std::move(place), std::move(notes)};
}

void fail(std::string code, std::string message, std::string place, std::vector<std::string> notes) {
  throw Error({error(std::move(code), std::move(message), std::move(place), std::move(notes))});
}

void fail_usage(std::string code, std::string message, std::vector<std::string> notes) {
  throw Error({error(std::move(code), std::move(message), {}, std::move(notes))}, Error::Kind::Usage);
}

void fail_on_errors(const std::vector<Diagnostic>& diagnostics) {
  if (std::any_of(diagnostics.begin(), diagnostics.end(), is_error)) throw Error(diagnostics);
}

void fail_invariant(const char* condition, const char* file, int line) {
  fail("internal", fmt::format("graphlathe broke one of its own rules: {}", condition),
       fmt::format("{}:{}", file, line), {"this is a bug in graphlathe; nothing was written"});
}

}  // namespace core
}  // namespace lathe
