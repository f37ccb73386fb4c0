// The commands that look into a model, and cut it.

#include <fmt/core.h>

#include <algorithm>

#include "base/failure.h"
#include "base/text.h"
#include "cli/command.h"
#include "graphlathe/check.h"
#include "graphlathe/info.h"

namespace lathe::cli {
namespace {

Status run_check(const Arguments& arguments) {
  const std::string path = arguments.text("MODEL");
  const CheckResult result = arguments.during(
      "checking", [&] { return check(path, {.target = arguments.text("--target"), .load = load_options(arguments)}); });
  const auto is_error = [](const Diagnostic& each) { return each.severity == Severity::Error; };
  const std::size_t errors = std::count_if(result.diagnostics.begin(), result.diagnostics.end(), is_error);
  const std::size_t warnings = result.diagnostics.size() - errors;
  std::string text;
  for (const std::string& remark : result.remarks) text += core::printable(remark) + "\n";
  text += fmt::format("{}: {}, {}", core::printable(path), core::counted(errors, "error"),
                      core::counted(warnings, "warning"));
  arguments.report(result.diagnostics);
  arguments.print(
      text, Json::object({{"ok", result.ok()}, {"diagnostics", result.diagnostics}, {"remarks", result.remarks}}));
  return result.ok() ? Status::Done : Status::Faulty;
}

Status run_extract(const Arguments& arguments) {
  const std::vector<std::string> inputs = arguments.list("--inputs"), outputs = arguments.list("--outputs");
  if (inputs.empty() && outputs.empty()) {
    core::fail_usage("bad-argument", "there is nowhere to cut", {"name values with --inputs, --outputs or both"});
  }
  const SaveOptions options = save_options(arguments);
  const std::string path = arguments.text("--output");
  const Model model = arguments.during("reading", [&] { return Model::load(arguments.text("MODEL")); });
  const ModelInfo before = arguments.during("measuring", [&] { return info(model); });
  const ModelInfo after = arguments.during("extracting", [&] {
    const Model part = model.extract(inputs, outputs);
    part.save(path, options);
    return info(part);
  });
  arguments.report(model.warnings());
  arguments.print(
      fmt::format("{}: {} of {}\n{}", core::printable(path), after.nodes, core::counted(before.nodes, "node"),
                  describe_ports(after)),
      Json::object(
          {{"ok", true}, {"before", json_of(before)}, {"after", json_of(after)}, {"diagnostics", model.warnings()}}));
  return Status::Done;
}

}  // namespace

std::vector<Command> check_commands() {
  const Flags check_flags = {
      {"MODEL", "", "An ONNX, TensorFlow, Keras or TFLite model", Count::Required},
      {"--target", "TARGET",
       "Also list what it refuses: onnxruntime, openvino, opencv, tensorrt, nnapi-1.0 to nnapi-1.3"}};
  const Flags extract_flags = {
      {"MODEL", "", "An ONNX model", Count::Required},
      output_flag(),
      {"--inputs", "NAMES", "The values that become inputs (default: the model's own, as needed)", Count::Repeated},
      {"--outputs", "NAMES", "The values that become outputs (default: the model's own)", Count::Repeated}};
  return {
      {"check", "List every fault in a model, each with its place", "graphlathe check model.tflite --target nnapi-1.3",
       check_flags + load_flags() + endpoint_flags(), run_check},
      {"extract", "Cut a model between named values",
       "graphlathe extract model.onnx -o head.onnx --inputs features --outputs logits", extract_flags + save_flags(),
       run_extract}};
}

}  // namespace lathe::cli
