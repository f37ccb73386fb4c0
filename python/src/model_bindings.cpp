#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <array>

#include "bindings.h"
#include "graphlathe/model.h"

namespace lathe::python {
namespace {

using namespace nb::literals;

constexpr std::array kFormatNames = {"onnx", "tensorflow", "tflite"};

Model from_bytes(const nb::bytes& content, const LoadOptions& options) {
  const nb::gil_scoped_release release;
  return Model::from_bytes(std::string(content.c_str(), content.size()), options);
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
  model.save(path, {.external_data = external_data, .threads = threads});
}

}  // namespace

void bind_model(nb::module_& module) {
  // `simplify` and `convert` set `summary` on the model that they return.
  nb::class_<Model>(module, "Model", "A model in memory. Its weights stay in their files.", nb::dynamic_attr())
      .def("save", save, "path"_a, nb::kw_only(), "external_data"_a = nb::none(), "threads"_a = 0, ReleaseGil(),
           "Writes ONNX. A failure leaves whatever was at `path` as it was.")
      .def("to_bytes", to_bytes, "The content of an ONNX file that holds all the weights.")
      .def("clone", &Model::clone, ReleaseGil(), "A model that shares nothing that can change with this one.")
      .def_prop_ro("format", [](const Model& model) { return kFormatNames[static_cast<std::size_t>(model.format())]; })
      .def_prop_ro("warnings", &Model::warnings, "Where the file bent its standard.")
      .attr("summary") = nb::none();
  module.def("load_path", &Model::load, ReleaseGil());
  module.def("load_bytes", from_bytes);
}

}  // namespace lathe::python
