#include "cli/terminal.h"

#include <fmt/core.h>

#include <cstdio>
#include <cstdlib>
#include <string>

#include "base/platform.h"

namespace lathe::cli {
namespace {

constexpr int kStandardError = 2;

void write(std::FILE* stream, std::string_view text) {
  std::fwrite(text.data(), 1, text.size(), stream);
  std::fflush(stream);
}

bool takes_escapes() {
  const char* kind = std::getenv("TERM");
  return core::is_terminal(kStandardError) && (kind == nullptr || std::string_view(kind) != "dumb");
}

bool takes_colour() {
  const char* refusal = std::getenv("NO_COLOR");
  return takes_escapes() && (refusal == nullptr || *refusal == '\0');
}

/// Colours `error[code]` and `warning[code]` where a line starts with one.
std::string coloured(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    std::string_view line = text.substr(0, text.find('\n') + 1);
    text.remove_prefix(line.size());
    if (line.starts_with("error[") || line.starts_with("warning[")) {
      const std::string_view head = line.substr(0, line.find(']') + 1);
      result += fmt::format("\x1b[1;{}m{}\x1b[0m", line.front() == 'e' ? 31 : 33, head);
      line.remove_prefix(head.size());
    }
    result += line;
  }
  return result;
}

}  // namespace

void print_result(std::string_view text) { write(stdout, std::string(text) + "\n"); }

void print_diagnostics(const std::vector<Diagnostic>& diagnostics) {
  if (diagnostics.empty()) return;
  const std::string text = to_string(diagnostics) + "\n";
  write(stderr, takes_colour() ? coloured(text) : text);
}

}  // namespace lathe::cli
