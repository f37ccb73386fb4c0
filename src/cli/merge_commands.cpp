#include <fmt/core.h>

#include "base/failure.h"
#include "base/text.h"
#include "cli/command.h"
#include "graphlathe/info.h"
#include "graphlathe/merge.h"

namespace lathe::cli {
namespace {

Status run_merge(const Arguments& arguments) {
  MergeOptions options;
  for (auto& [output, input] : arguments.pairs("--connect", "OUTPUT=INPUT"))
    options.connect.push_back({std::move(output), std::move(input)});
  const SaveOptions saving = save_options(arguments);
  const std::string path = arguments.text("--output");
  const Model first = arguments.during("reading", [&] { return Model::load(arguments.text("FIRST")); });
  const Model second = arguments.during("reading", [&] { return Model::load(arguments.text("SECOND")); });
  const ModelInfo after = arguments.during("merging", [&] {
    const Model joined = merge(first, second, options);
    joined.save(path, saving);
    return info(joined);
  });
  std::vector<Diagnostic> warnings = first.warnings();
  for (const Diagnostic& each : second.warnings()) warnings.push_back(each);
  arguments.report(warnings);
  arguments.print(
      fmt::format("{}: {}\n{}", core::printable(path), core::counted(after.nodes, "node"), describe_ports(after)),
      Json::object({{"ok", true}, {"after", json_of(after)}, {"diagnostics", warnings}}));
  return Status::Done;
}

}  // namespace

std::vector<Command> merge_commands() {
  const Flags flags = {
      {"FIRST", "", "The ONNX model that runs first", Count::Required},
      {"SECOND", "", "The ONNX model that reads its results", Count::Required},
      output_flag(),
      {"--connect", "OUTPUT=INPUT", "An output of the first that feeds an input of the second (default: by name)",
       Count::Repeated}};
  return {{"merge", "Join two models into one",
           "graphlathe merge preprocess.onnx model.onnx -o joined.onnx --connect scaled=image", flags + save_flags(),
           run_merge}};
}

}  // namespace lathe::cli
