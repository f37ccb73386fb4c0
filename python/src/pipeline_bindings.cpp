// The package turns keyword arguments into these options, and reads what a run found from the command's own JSON.

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"
#include "graphlathe/pipeline.h"
#include "pipeline/summary.h"

namespace lathe::python {
namespace {

using Names = std::vector<std::string>;
using Path = std::filesystem::path;
/// As JSON, and as text.
using Findings = std::pair<std::string, std::string>;

template <typename T>
Findings findings(const T& found) {
  return {core::pipeline::to_json(found).dump(), to_string(found)};
}

std::pair<Model, Findings> unpack(const Result& result) { return {result.model, findings(result.summary)}; }

void bind_options(nb::module_& module) {
  nb::enum_<Math>(module, "Math").value("exact", Math::Exact).value("safe", Math::Safe).value("fast", Math::Fast);
  nb::class_<InputShape>(module, "InputShape").def(nb::init<std::string, std::vector<std::int64_t>>());
  nb::class_<RuleSelection>(module, "RuleSelection")
      .def(nb::init<std::vector<Path>, std::optional<Names>, Names, Names>(), nb::arg(), nb::arg().none(), nb::arg(),
           nb::arg());
  nb::class_<LoadOptions>(module, "LoadOptions").def(nb::init<std::string, Names, Names, Names>());
  nb::class_<SimplifyOptions>(module, "SimplifyOptions")
      .def(nb::init<>())
      .def_rw("input_shapes", &SimplifyOptions::input_shapes)
      .def_rw("math", &SimplifyOptions::math)
      .def_rw("rules", &SimplifyOptions::rules)
      .def_rw("opset", &SimplifyOptions::opset, nb::arg().none())
      .def_rw("freeze_initializers", &SimplifyOptions::freeze_initializers)
      .def_rw("distinct_dims", &SimplifyOptions::distinct_dims)
      .def_rw("inline_functions", &SimplifyOptions::inline_functions)
      .def_rw("max_rewrites", &SimplifyOptions::max_rewrites, nb::arg().none())
      .def_rw("threads", &SimplifyOptions::threads);
  nb::class_<ConvertOptions>(module, "ConvertOptions")
      .def(nb::init<>())
      .def_rw("inputs_as_nchw", &ConvertOptions::inputs_as_nchw)
      .def_rw("outputs_as_nchw", &ConvertOptions::outputs_as_nchw)
      .def_rw("dequantize", &ConvertOptions::dequantize);
}

}  // namespace

void bind_pipeline(nb::module_& module) {
  bind_options(module);
  module.def(
      "simplify", [](const Model& model, const SimplifyOptions& options) { return unpack(simplify(model, options)); },
      ReleaseGil());
  module.def(
      "convert",
      [](const Model& model, const ConvertOptions& conversion, const SimplifyOptions& simplification) {
        return unpack(convert(model, conversion, simplification));
      },
      ReleaseGil());
}

}  // namespace lathe::python
