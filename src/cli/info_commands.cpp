#include "base/failure.h"
#include "cli/key_flags.h"
#include "graphlathe/info.h"

namespace lathe::cli {
namespace {

/// What can be told of a file.
struct Description {
  Protection protection;
  std::optional<ModelInfo> figures;  // Nothing under a seal that was not opened.
  std::vector<Diagnostic> warnings;

  std::string protection_lines() const {
    const bool both = protection.needs_predicate && (protection.needs_key || protection.needs_password);
    const std::string secret = protection.needs_password ? "a password" : protection.needs_key ? "a key" : "";
    const std::string needs = secret + (both ? " and " : "") + (protection.needs_predicate ? "a predicate" : "");
    if (!figures) return "sealed: it takes " + needs + " to see more";
    return std::string(protection.sealed ? "sealed\n" : "") +
           (protection.obfuscated ? "obfuscated: it needs " + needs + "\n" : "");
  }

  Json json() const {
    Json result = figures ? json_of(*figures) : Json::object();
    result.set("sealed", protection.sealed);
    result.set("obfuscated", figures ? Json(protection.obfuscated) : Json());
    return result;
  }
};

Description describe(const std::string& path, const LoadOptions& options, const std::optional<Key>& key) {
  // Only a file that fails to load is asked whether it is sealed, which spares a second reading of all others.
  std::optional<Model> model;
  try {
    model = Model::load(path, options);
  } catch (const Error& error) {
    if (error.code() != "sealed") throw;
  }
  const bool sealed = !model;
  if (sealed && !key) return {protection(path)};
  if (sealed) model = unlock(path, {.key = key, .keep_gates = true});
  Description description{protection(*model), info_in_place(*model), model->warnings()};
  description.protection.sealed = sealed;
  return description;
}

Status run_info(const Arguments& arguments) {
  const std::optional<Key> key = read_key(arguments, KeyUse::Open);
  const Description first =
      arguments.during("reading", [&] { return describe(arguments.text("MODEL"), load_options(arguments), key); });
  if (!arguments.has("OTHER")) {
    arguments.report(first.warnings);
    arguments.print(first.protection_lines() + (first.figures ? to_string(*first.figures) : ""),
                    Json::object({{"ok", true}, {"model", first.json()}, {"diagnostics", first.warnings}}));
    return Status::Done;
  }
  const Description second = arguments.during("reading", [&] { return describe(arguments.text("OTHER"), {}, key); });
  if (!first.figures || !second.figures) {
    core::fail("key-needed", "a sealed model cannot be compared without its key", "",
               {"give --key-file or --password"});
  }
  std::vector<Diagnostic> warnings = first.warnings;
  warnings.insert(warnings.end(), second.warnings.begin(), second.warnings.end());
  const Json json =
      Json::object({{"ok", true}, {"model", first.json()}, {"other", second.json()}, {"diagnostics", warnings}});
  arguments.report(warnings);
  arguments.print(to_string(*first.figures, *second.figures, arguments.text("MODEL"), arguments.text("OTHER")), json);
  return Status::Done;
}

}  // namespace

std::vector<Command> info_commands() {
  const Flags models = {{"MODEL", "", "An ONNX, TensorFlow, Keras or TFLite model", Count::Required},
                        {"OTHER", "", "A second model, to show beside the first"}};
  return {{"info", "Show inputs, outputs, operators, size and FLOPs", "graphlathe info model.onnx small.onnx",
           models + load_flags() + endpoint_flags() + key_flags(), run_info}};
}

}  // namespace lathe::cli
