// The package turns keyword arguments into these options, and reads what a run found from the command's own JSON.

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/function.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"
#include "graphlathe/pipeline.h"

namespace lathe::python {
namespace {

using Names = std::vector<std::string>;
/// As JSON, and as text.
using Findings = std::pair<std::string, std::string>;

template <typename T>
Findings findings(const T& found) {
  return {to_json(found), to_string(found)};
}

/// As JSON, as text, and the text of each part in the order of the fields. Then the same texts for each model of a
/// folder.
using SummaryFindings = std::pair<Findings, Names>;

SummaryFindings summarised(const Summary& summary) {
  SummaryFindings found = {
      findings(summary),
      {to_string(summary.before), to_string(summary.after), summary.obfuscation ? to_string(*summary.obfuscation) : "",
       summary.verification ? to_string(*summary.verification) : "",
       summary.quantization ? to_string(*summary.quantization) : "",
       summary.quantization && summary.quantization->comparison ? to_string(*summary.quantization->comparison) : ""}};
  for (const Summary& model : summary.models) {
    const SummaryFindings own = summarised(model);
    found.second.push_back(own.first.second);
    found.second.insert(found.second.end(), own.second.begin(), own.second.end());
  }
  return found;
}

std::pair<Model, SummaryFindings> unpack(const SimplifyResult& result) {
  return {result.model, summarised(result.summary)};
}

template <typename Result>
Findings verify_result(const Path& original, const Result& result, const ShipOptions& options) {
  return findings(verify(original, result, options.verify.value(), options.load, options.convert.value()));
}

void bind_options(nb::module_& module) {
  nb::enum_<Math>(module, "Math").value("exact", Math::Exact).value("safe", Math::Safe).value("fast", Math::Fast);
  nb::class_<InputShape>(module, "InputShape").def(nb::init<std::string, std::vector<std::int64_t>>());
  nb::class_<RuleSelection>(module, "RuleSelection")
      .def(nb::init<std::vector<Path>, std::optional<Names>, Names, Names>(), nb::arg(), nb::arg().none(), nb::arg(),
           nb::arg());
  nb::class_<LoadOptions>(module, "LoadOptions").def(nb::init<std::string, Names, Names, Names, Path>());
  nb::class_<QuantizeOptions>(module, "QuantizeOptions")
      .def(nb::init<>())
      .def("set_mode", [](QuantizeOptions& options, int mode) { options.mode = static_cast<QuantizeMode>(mode); })
      .def("set_metric", [](QuantizeOptions& options, Metric metric) { options.metric = std::move(metric); })
      .def_rw("calibration", &QuantizeOptions::calibration)
      .def_rw("max_error", &QuantizeOptions::max_error, nb::arg().none())
      .def_rw("keep_float", &QuantizeOptions::keep_float)
      .def_rw("python", &QuantizeOptions::python)
      .def_rw("timeout", &QuantizeOptions::timeout);
  nb::class_<CompareOptions>(module, "CompareOptions")
      .def(nb::init<>())
      .def("set_metric", [](CompareOptions& options, Metric metric) { options.metric = std::move(metric); })
      .def_rw("data", &CompareOptions::data)
      .def_rw("python", &CompareOptions::python)
      .def_rw("timeout", &CompareOptions::timeout);
  nb::class_<SimplifyOptions>(module, "SimplifyOptions")
      .def(nb::init<>())
      .def_rw("input_shapes", &SimplifyOptions::input_shapes)
      .def_rw("math", &SimplifyOptions::math)
      .def_rw("rules", &SimplifyOptions::rules)
      .def_rw("opset", &SimplifyOptions::opset, nb::arg().none())
      .def_rw("freeze_initializers", &SimplifyOptions::freeze_initializers)
      .def_rw("distinct_dims", &SimplifyOptions::distinct_dims)
      .def_rw("empty_inputs", &SimplifyOptions::empty_inputs)
      .def_rw("inline_functions", &SimplifyOptions::inline_functions)
      .def_rw("quantize", &SimplifyOptions::quantize, nb::arg().none())
      .def_rw("target", &SimplifyOptions::target)
      .def_rw("dynamic_batch", &SimplifyOptions::dynamic_batch)
      .def_rw("rename", &SimplifyOptions::rename)
      .def_rw("fold_limit", &SimplifyOptions::fold_limit, nb::arg().none())
      .def("use_float16", [](SimplifyOptions& options) { options.dtype = ElementType::Float16; })
      .def_rw("threads", &SimplifyOptions::threads);
  nb::class_<ConvertOptions>(module, "ConvertOptions")
      .def(nb::init<>())
      .def_rw("inputs_as_nchw", &ConvertOptions::inputs_as_nchw)
      .def_rw("outputs_as_nchw", &ConvertOptions::outputs_as_nchw)
      .def_rw("dequantize", &ConvertOptions::dequantize);
  nb::class_<SaveOptions>(module, "SaveOptions").def(nb::init<std::optional<bool>, int>(), nb::arg().none(), nb::arg());
  nb::class_<VerifyOptions>(module, "VerifyOptions")
      .def(nb::init<>())
      .def_rw("data", &VerifyOptions::data)
      .def_rw("rtol", &VerifyOptions::rtol, nb::arg().none())
      .def_rw("atol", &VerifyOptions::atol, nb::arg().none())
      .def_rw("timeout", &VerifyOptions::timeout)
      .def_rw("empty_inputs", &VerifyOptions::empty_inputs)
      .def_rw("target", &VerifyOptions::target)
      .def_rw("rename", &VerifyOptions::rename)
      .def_rw("input_shapes", &VerifyOptions::input_shapes)
      .def_rw("python", &VerifyOptions::python);
  nb::class_<ShipOptions>(module, "ShipOptions")
      .def(nb::init<>())
      .def_rw("load", &ShipOptions::load)
      .def_rw("convert", &ShipOptions::convert)
      .def_rw("simplify", &ShipOptions::simplify)
      .def_rw("report", &ShipOptions::report)
      .def_rw("save", &ShipOptions::save)
      .def_rw("verify", &ShipOptions::verify, nb::arg().none())
      .def(
          "obfuscate",
          [](ShipOptions& options, const std::optional<Key>& key, const std::string& predicate,
             const std::string& ratio) {
            options.obfuscate = {key, predicate, obfuscation_ratio(ratio), options.save.threads};
          },
          nb::arg().none(), nb::arg(), nb::arg())
      .def(
          "seal",
          [](ShipOptions& options, const std::optional<Key>& key, const Names& recipients) {
            options.seal = {key, recipients};
          },
          nb::arg().none(), nb::arg());
}

}  // namespace

void bind_pipeline(nb::module_& module) {
  bind_options(module);
  module.def(
      "info", [](const Model& model) { return findings(info(model)); }, ReleaseGil());
  module.def(
      "ship",
      [](const Path& input, const Path& output, const ShipOptions& options) {
        return summarised(ship(input, output, options));
      },
      ReleaseGil());
  module.def("verify", verify_result<Model>, ReleaseGil());
  module.def("verify", verify_result<Path>, ReleaseGil());
  module.def(
      "compare",
      [](const Path& original, const Path& result, const CompareOptions& options, const LoadOptions& load,
         const ConvertOptions& conversion) { return findings(compare(original, result, options, load, conversion)); },
      ReleaseGil());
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
