#pragma once

#include <stdexcept>
#include <string>
#include <vector>

#include "graphlathe/export.h"

namespace lathe {

/// An error stops the work; a warning is about something that runs but may bite.
enum class Severity { Warning, Error };

/// One finding about a model, a file or an argument.
struct Diagnostic {
  Severity severity = Severity::Error;
  std::string code;                ///< Stable, such as `undefined-value`.
  std::string message;             ///< One line that names the cause.
  std::string place;               ///< File, subgraph path, node and port; may be empty.
  std::vector<std::string> notes;  ///< Expected against found, and what to do.
};

/// The diagnostic as a compiler would print it, with control characters escaped and no final newline.
LATHE_API std::string to_string(const Diagnostic& diagnostic);

/// Every failure of the library. `what()` holds the diagnostics as text, like ones grouped.
class LATHE_API Error : public std::runtime_error {
 public:
  /// Whose fault it is: the model's (or a file's), or the caller's, through an argument that cannot be right.
  enum class Kind { Model, Usage };

  /// `diagnostics` holds at least one error.
  explicit Error(std::vector<Diagnostic> diagnostics, Kind kind = Kind::Model);

  /// Everything that was found.
  const std::vector<Diagnostic>& diagnostics() const noexcept { return diagnostics_; }
  /// The code of the first error.
  const std::string& code() const noexcept;
  /// Whose fault it is.
  Kind kind() const noexcept { return kind_; }

 private:
  std::vector<Diagnostic> diagnostics_;
  Kind kind_;
};

/// Several diagnostics as text. Past the first few of one code, the rest are only counted.
LATHE_API std::string to_string(const std::vector<Diagnostic>& diagnostics);

}  // namespace lathe
