#include "bindings.h"
#include "version.h"

namespace lathe::python {

#define LATHE_BINDINGS(name) void bind_##name(nb::module_& module);
#include "bindings.inc"
#undef LATHE_BINDINGS

namespace {

nb::object from_errors(const char* name) { return nb::module_::import_("graphlathe._errors").attr(name); }

void translate(const std::exception_ptr& failure, void* /*payload*/) {
  try {
    std::rethrow_exception(failure);
  } catch (const Error& error) {
    nb::list diagnostics;
    for (const Diagnostic& diagnostic : error.diagnostics()) diagnostics.append(to_python(diagnostic));
    const nb::object type = from_errors(error.kind() == Error::Kind::Usage ? "UsageError" : "Error");
    PyErr_SetObject(type.ptr(), type(to_python(error.what()), diagnostics).ptr());
  }
}

}  // namespace

void warn(const std::vector<Diagnostic>& warnings) {
  const nb::gil_scoped_acquire gil;
  for (const Diagnostic& warning : warnings) nb::module_::import_("warnings").attr("warn")(to_python(warning.message));
}

nb::str to_python(std::string_view text) {
  PyObject* decoded = PyUnicode_DecodeUTF8(text.data(), static_cast<Py_ssize_t>(text.size()), "backslashreplace");
  if (decoded == nullptr) throw nb::python_error();
  return nb::steal<nb::str>(decoded);
}

nb::object to_python(const Diagnostic& diagnostic) {
  nb::list notes;
  for (const std::string& note : diagnostic.notes) notes.append(to_python(note));
  return from_errors("Diagnostic")(diagnostic.severity == Severity::Error ? "error" : "warning",
                                   to_python(diagnostic.code), to_python(diagnostic.message),
                                   to_python(diagnostic.place), nb::tuple(notes));
}

}  // namespace lathe::python

NB_MODULE(_native, module) {
  module.attr("version") = LATHE_VERSION;
  nb::register_exception_translator(lathe::python::translate);
#define LATHE_BINDINGS(name) lathe::python::bind_##name(module);
#include "bindings.inc"
#undef LATHE_BINDINGS
}
