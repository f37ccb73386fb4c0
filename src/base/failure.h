#pragma once

#include <string>
#include <vector>

#include "graphlathe/error.h"

namespace lathe::core {

Diagnostic error(std::string code, std::string message, std::string place = {}, std::vector<std::string> notes = {});
Diagnostic warning(std::string code, std::string message, std::string place = {}, std::vector<std::string> notes = {});

/// Throws the Error for a faulty or unsupported model or file.
[[noreturn]] void fail(std::string code, std::string message, std::string place = {},
                       std::vector<std::string> notes = {});

/// Throws the Error for an argument that cannot be right.
[[noreturn]] void fail_usage(std::string code, std::string message, std::vector<std::string> notes = {});

/// Throws all of `diagnostics` if one of them is an error.
void fail_on_errors(const std::vector<Diagnostic>& diagnostics);

[[noreturn]] void fail_invariant(const char* condition, const char* file, int line);

}  // namespace lathe::core

/// An invariant of our own. It is checked in every build: an error is better than a wrong model.
#define LATHE_ASSERT(condition) \
  ((condition) ? static_cast<void>(0) : ::lathe::core::fail_invariant(#condition, __FILE_NAME__, __LINE__))
