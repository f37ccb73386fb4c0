#pragma once

// Declaring a command. A file `src/cli/NAME_commands.cpp` that defines
//
//   std::vector<Command> lathe::cli::NAME_commands();
//
// is found by the build, and its commands are offered. Every command gets `--json`, `--quiet` and `--help`.

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/json.h"
#include "cli/terminal.h"
#include "graphlathe/error.h"
#include "graphlathe/options.h"

namespace lathe::cli {

using core::Json;

/// The exit status. A `lathe::Error` that a command lets go becomes one by its kind and code.
enum class Status { Done = 0, Faulty = 1, Usage = 2, Unverified = 3 };

/// How often a flag is given.
enum class Count { Optional, Required, Repeated };

struct Flag {
  std::string name;   // `MODEL` for a positional argument; otherwise `--ratio`, or `-o,--output`.
  std::string value;  // What the help calls its value. Empty for a switch, and for a positional argument.
  std::string help;
  Count count = Count::Optional;
};

using Flags = std::vector<Flag>;

/// What the user typed. A flag goes by its long name, as in `--output`; one that the command lacks is never given.
class Arguments {
 public:
  void add(std::string name, std::vector<std::string> values) { given_[std::move(name)] = std::move(values); }

  bool has(std::string_view name) const { return given_.find(name) != given_.end(); }
  std::string text(std::string_view name, std::string_view fallback = {}) const;
  /// Each value of a repeated flag.
  std::vector<std::string> all(std::string_view name) const;
  /// As `all`, with values split at the commas that stand outside square brackets, and trimmed.
  std::vector<std::string> list(std::string_view name) const;
  /// As `list`, with each value split at its first `=`. Throws a usage error that shows `form` for one without.
  std::vector<std::pair<std::string, std::string>> pairs(std::string_view name, std::string_view form) const;
  /// These throw a usage error for a value that is no number within the bounds, or none of the choices.
  std::optional<std::int64_t> integer(std::string_view name, std::int64_t least, std::int64_t most) const;
  std::optional<double> real(std::string_view name, double least) const;
  std::optional<std::size_t> choice(std::string_view name, const std::vector<std::string>& choices) const;

  /// Prints the command's result on stdout: `json` with `--json`; otherwise `text` and a newline, unless `--quiet`.
  /// Names from a model must have been through `core::printable` or `core::quote`.
  void print(std::string_view text, const Json& json) const;
  /// Prints on stderr, in colour on a terminal. With `--quiet`, only the errors.
  void report(const std::vector<Diagnostic>& diagnostics) const;
  /// Runs `work`, showing its progress unless `--quiet`.
  void with_progress(const std::function<void(const StageListener&)>& work) const;
  /// The same for work of one stage, whose result it returns. The work must neither print nor prompt.
  template <typename Work>
  auto during(std::string_view stage, const Work& work) const {
    std::optional<decltype(work())> result;
    with_progress([&](const StageListener& listener) {
      listener(stage);
      result.emplace(work());
    });
    return std::move(*result);
  }

 private:
  std::map<std::string, std::vector<std::string>, std::less<>> given_;
};

struct Command {
  std::string name;  // Two words, as in `rules list`, for a command within a group.
  std::string summary;
  std::string example;  // A whole command line.
  Flags flags;
  std::function<Status(const Arguments&)> run;  // Empty for a group, which is declared before its commands.
};

/// What the library found, as a part of a command's JSON.
template <typename Findings>
Json json_of(const Findings& findings) {
  return Json::parse(to_json(findings)).value();
}

/// Without the blanks at its ends.
std::string trimmed(std::string_view text);

Flags operator+(Flags first, const Flags& second);

/// `-o,--output`, required.
Flag output_flag(std::string help = "Where to write the model");

/// `--signature` and `--tag`, for a command that reads any format.
Flags load_flags();
/// `--inputs` and `--outputs` of a TensorFlow graph.
Flags endpoint_flags();
/// From those of the two groups above that the command has.
LoadOptions load_options(const Arguments& arguments);

/// `--external-data` and `--threads`.
Flags save_flags();
SaveOptions save_options(const Arguments& arguments);

}  // namespace lathe::cli
