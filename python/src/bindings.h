#pragma once

// Adding to the Python module. A file `python/src/NAME_bindings.cpp` that defines
//
//   void lathe::python::bind_NAME(nb::module_& module);
//
// is found by the build, and called in alphabetical order. A `lathe::Error` becomes a `graphlathe.Error` by itself.

#include <nanobind/nanobind.h>

#include <filesystem>
#include <string_view>

#include "graphlathe/error.h"

namespace nb = nanobind;
using Path = std::filesystem::path;

namespace lathe::python {

/// For a function that may take long, and touches no Python object.
using ReleaseGil = nb::call_guard<nb::gil_scoped_release>;

/// Text from a model, which need not be UTF-8.
nb::str to_python(std::string_view text);

/// A `graphlathe.Diagnostic`.
nb::object to_python(const Diagnostic& diagnostic);

/// Through Python's `warnings`. It may be called without the GIL.
void warn(const std::vector<Diagnostic>& warnings);

}  // namespace lathe::python

/// Lets a bound function return diagnostics.
template <>
struct nanobind::detail::type_caster<lathe::Diagnostic> {
  NB_TYPE_CASTER(lathe::Diagnostic, const_name("graphlathe.Diagnostic"))

  static handle from_cpp(const lathe::Diagnostic& diagnostic, rv_policy /*policy*/,
                         cleanup_list* /*cleanup*/) noexcept {
    try {
      return lathe::python::to_python(diagnostic).release();
    } catch (python_error& error) {
      error.restore();
      return {};
    }
  }
};
