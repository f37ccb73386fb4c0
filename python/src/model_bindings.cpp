#include <fmt/core.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <array>

#include "base/text.h"
#include "graph_conversions.h"
#include "graphlathe/check.h"
#include "graphlathe/protect.h"

namespace lathe::python {
namespace {

using namespace nb::literals;

constexpr std::array kFormatNames = {"onnx", "tensorflow", "tflite"};

Model from_bytes(const nb::bytes& content, const LoadOptions& options) {
  const std::string_view bytes(content.c_str(), content.size());
  const nb::gil_scoped_release release;
  return Model::from_bytes(std::string(bytes), options);
}

nb::bytes to_bytes(const Model& model) {
  std::string content;
  {
    const nb::gil_scoped_release release;
    content = model.to_bytes();
  }
  return nb::bytes(content.data(), content.size());
}

void save(const Model& model, const std::filesystem::path& path, std::optional<bool> external_data, int threads) {
  std::optional<PlainDataCheck> leftovers;
  if (protection(model).obfuscated) leftovers.emplace(path);
  model.save(path, {.external_data = external_data, .threads = threads});
  if (leftovers) warn(leftovers->warnings());
}

const char* format_name(const Model& model) { return kFormatNames[static_cast<std::size_t>(model.format())]; }

std::string describe(const Model& model) {
  const Graph graph = model.graph();
  std::vector<std::string> inputs, outputs;
  for (const Value& input : graph.inputs()) {
    if (!input.is_initializer()) inputs.push_back(core::printable(input.name()));
  }
  for (const std::string& name : graph.output_names()) outputs.push_back(core::printable(name));
  return fmt::format("<Model {}{}, {}: ({}) -> ({})>", format_name(model),
                     model.opset() > 0 ? fmt::format(" opset {}", model.opset()) : "",
                     core::counted(graph.nodes().size(), "node"), core::join(inputs, ", "), core::join(outputs, ", "));
}

nb::object metadata_of(const Model& model) {
  const nb::dict entries;
  for (const auto& entry : model.metadata()) entries[to_python(entry.first)] = to_python(entry.second);
  return nb::module_::import_("types").attr("MappingProxyType")(entries);
}

/// The diagnostics and the remarks of what `run` returns. It runs without the GIL.
nb::tuple checked(const std::function<CheckResult()>& run) {
  CheckResult result;
  {
    const nb::gil_scoped_release release;
    result = run();
  }
  return nb::make_tuple(result.diagnostics, to_python(result.remarks));
}

void bind_checks(nb::module_& module) {
  module.def("check_model", [](const Model& model, const std::string& target) {
    return checked([&] { return check(model, {.target = target}); });
  });
  module.def("check_path",
             [](const std::filesystem::path& path, const std::string& target, const LoadOptions& options) {
               return checked([&] { return check(path, {target, options}); });
             });
  module.def("check_bytes", [](const nb::bytes& content, const std::string& target, const LoadOptions& options) {
    const std::string_view bytes(content.c_str(), content.size());
    return checked([&] { return check_bytes(std::string(bytes), {target, options}); });
  });
}

}  // namespace

void bind_model(nb::module_& module) {
  // `simplify` and `convert` set `summary` on the model that they return, and `obfuscate` sets `obfuscation`.
  nb::class_<Model> model(module, "Model", "A model in memory. Its weights stay in their files.", nb::dynamic_attr());
  model.attr("summary") = nb::none();
  model.attr("obfuscation") = nb::none();
  model
      .def(
          "__init__", [](Model* self, int opset) { new (self) Model(Model::create(opset)); }, "opset"_a = 18,
          "An ONNX model with an empty graph.")
      .def("__repr__", describe)
      .def_prop_ro("graph", &Model::graph, "The main graph. It does not keep the model alive.")
      .def("opset", &Model::opset, "domain"_a = "", "The version that it imports of a domain; 0 if there is none.")
      .def("import_domain", &Model::import_domain, "domain"_a, "version"_a, "Imports a domain of operators.")
      .def_prop_ro("metadata", metadata_of, "A read-only copy of its `metadata_props`.")
      .def("set_metadata", &Model::set_metadata, "key"_a, "value"_a)
      .def("save", save, "path"_a, nb::kw_only(), "external_data"_a = nb::none(), "threads"_a = 0, ReleaseGil(),
           "Writes ONNX. A failure leaves whatever was at `path` as it was.")
      .def("to_bytes", to_bytes, "The content of an ONNX file that holds all the weights.")
      .def("clone", &Model::clone, ReleaseGil(), "A model that shares nothing that can change with this one.")
      .def_prop_ro("format", format_name)
      .def_prop_ro("warnings", &Model::warnings, "Where the file bent its standard.");
  module.def("load_path", &Model::load, ReleaseGil());
  module.def("load_bytes", from_bytes);
  module.def("extract", &Model::extract, ReleaseGil());
  bind_checks(module);
}

}  // namespace lathe::python
