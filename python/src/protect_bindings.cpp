#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"
#include "graphlathe/protect.h"

namespace lathe::python {
namespace {

using namespace nb::literals;

std::string_view view(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }

/// The model, its figures as JSON and as text, and the warnings.
auto obfuscate_model(const Model& model, const std::optional<Key>& key, const std::string& predicate,
                     const std::string& ratio, int threads) {
  const Obfuscation result = obfuscate(model, {key, predicate, obfuscation_ratio(ratio), threads});
  return std::tuple(result.model, to_json(result), to_string(result), result.diagnostics);
}

nb::bytes token_bytes(const Model& model, const Key& key) {
  const Token bytes = token(model, key);
  return nb::bytes(bytes.data(), bytes.size());
}

template <typename Source>
std::uint64_t seal_source(const Source& source, const Path& output, const std::optional<Key>& key,
                          const std::vector<std::string>& recipients, int threads) {
  const PlainDataCheck leftovers(output);
  const std::uint64_t size = seal(source, output, {key, recipients, {.threads = threads}});
  warn(leftovers.warnings());
  return size;
}

UnlockedModel unlock_bytes(const nb::bytes& content, const UnlockOptions& options) {
  const std::string_view bytes = view(content);
  const nb::gil_scoped_release release;
  return UnlockedModel::from_bytes(bytes, options);
}

/// No copy: it is valid as long as `model` is.
nb::object data_view(const UnlockedModel& model) {
  if (model.data().empty()) return nb::none();
  const auto size = static_cast<Py_ssize_t>(model.data().size());
  constexpr int kReadOnly = 0x100;  // PyBUF_READ, which the stable ABI names only from Python 3.11 on.
  return nb::steal(PyMemoryView_FromMemory(const_cast<char*>(model.data().data()), size, kReadOnly));
}

}  // namespace

void bind_protect(nb::module_& module) {
  nb::class_<Key>(module, "Key", "A secret key. It never shows itself.")
      .def_prop_ro("public_key", &Key::public_key, "`age1...`, for which anyone can seal a model that this key opens.")
      .def("save", &Key::save, "path"_a, "Writes a new file that only its owner can read. Never overwrites.");
  module.def("generate_key", &Key::generate);
  module.def("load_key", &Key::load, ReleaseGil());
  module.def("parse_key", [](const nb::bytes& text) { return Key::parse(view(text)); });
  module.def("password_key", [](const nb::bytes& password) { return Key::from_password(view(password)); });

  module.def("obfuscate", obfuscate_model, "model"_a, "key"_a.none(), "predicate"_a, "ratio"_a, "threads"_a,
             ReleaseGil());
  module.def("token", token_bytes);
  module.def("seal", seal_source<Model>, "model"_a, "output"_a, "key"_a.none(), "recipients"_a, "threads"_a,
             ReleaseGil());
  module.def("seal", seal_source<Path>, "model"_a, "output"_a, "key"_a.none(), "recipients"_a, "threads"_a,
             ReleaseGil());

  nb::class_<UnlockOptions>(module, "UnlockOptions")
      .def(nb::init<std::optional<Key>, std::string, bool, int>(), "key"_a.none(), "predicate"_a, "keep_gates"_a,
           "threads"_a);
  module.def("unlock", nb::overload_cast<const Model&, const UnlockOptions&>(&unlock), ReleaseGil());
  module.def("unlock", nb::overload_cast<const Path&, const UnlockOptions&>(&unlock), ReleaseGil());
  module.def(
      "unlock_to_file",
      [](const Path& path, const Path& output, const UnlockOptions& options) { unlock(path, output, options); },
      ReleaseGil());

  nb::class_<UnlockedModel>(module, "UnlockedModel")
      .def_static("from_bytes", unlock_bytes)
      .def_static("load", &UnlockedModel::load, ReleaseGil())
      .def("onnx", [](const UnlockedModel& model) { return nb::bytes(model.onnx().data(), model.onnx().size()); })
      .def("data", data_view)
      .attr("data_name") = UnlockedModel::kDataName;
}

}  // namespace lathe::python
