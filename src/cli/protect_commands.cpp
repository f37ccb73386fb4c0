// keygen, obfuscate, seal and unlock.

#include <fmt/core.h>

#include "base/failure.h"
#include "base/text.h"
#include "cli/key_flags.h"
#include "cli/terminal.h"

namespace lathe::cli {
namespace {

Json success() { return Json::object({{"ok", true}}); }

std::string output_name(const Arguments& arguments) { return core::printable(arguments.text("--output")); }

Status run_keygen(const Arguments& arguments) {
  const Key key = Key::generate();
  key.save(arguments.text("--output"));
  Json json = success();
  json.set("public_key", key.public_key());
  arguments.print(fmt::format("wrote {}\npublic key: {}", output_name(arguments), key.public_key()), json);
  return Status::Done;
}

Status run_obfuscate(const Arguments& arguments) {
  const SaveOptions save = save_options(arguments);
  const double ratio = obfuscation_ratio(arguments.text("--ratio", "small"));
  const std::optional<Key> key = read_key(arguments, KeyUse::Lock);
  const Obfuscation result = arguments.during("obfuscating", [&] {
    const Model model = unlock(arguments.text("MODEL"), {.key = key, .keep_gates = true, .threads = save.threads});
    Obfuscation gated = obfuscate(model, {key, arguments.text("--predicate"), ratio, save.threads});
    const PlainDataCheck leftovers(arguments.text("--output"));
    gated.model.save(arguments.text("--output"), save);
    for (Diagnostic& warning : leftovers.warnings()) gated.diagnostics.push_back(std::move(warning));
    return gated;
  });
  arguments.report(result.diagnostics);
  Json json = success();
  json.set("obfuscation", json_of(result));
  json.set("diagnostics", result.diagnostics);
  arguments.print(fmt::format("{}\nwrote {}", to_string(result), output_name(arguments)), json);
  return Status::Done;
}

Status run_seal(const Arguments& arguments) {
  const SealOptions options{read_key(arguments, KeyUse::Lock), arguments.list("--recipient"), save_options(arguments)};
  const PlainDataCheck leftovers(arguments.text("--output"));
  const std::uint64_t size =
      arguments.during("sealing", [&] { return seal(arguments.text("MODEL"), arguments.text("--output"), options); });
  const std::vector<Diagnostic> warnings = leftovers.warnings();
  arguments.report(warnings);
  Json json = success();
  json.set("file_bytes", size);
  json.set("diagnostics", warnings);
  arguments.print(fmt::format("sealed {}: {}", output_name(arguments), core::counted(size, "byte")), json);
  return Status::Done;
}

Status run_token(const Arguments& arguments) {
  if (arguments.has("--json") || arguments.has("--output")) {
    core::fail_usage("bad-argument", "--print-token prints a secret and does nothing else: it takes no --json or -o");
  }
  const std::optional<Key> key = read_key(arguments, KeyUse::Open);
  if (!key) core::fail_usage("key-needed", "--print-token needs --key-file or --password");
  std::string text;
  for (const std::uint8_t byte : token(unlock(arguments.text("MODEL"), {.key = key, .keep_gates = true}), *key)) {
    text += fmt::format("{:02x}", byte);
  }
  print_result(text);
  return Status::Done;
}

Status run_unlock(const Arguments& arguments) {
  if (arguments.has("--print-token")) return run_token(arguments);
  if (!arguments.has("--output")) core::fail_usage("bad-argument", "unlock needs -o PATH, or --print-token");
  const UnlockOptions options{read_key(arguments, KeyUse::Open), arguments.text("--predicate"),
                              arguments.has("--keep-gates"), save_options(arguments).threads};
  const Protection undone = arguments.during(
      "unlocking", [&] { return unlock(arguments.text("MODEL"), arguments.text("--output"), options); });
  Json json = success();
  json.set("unsealed", undone.sealed);
  json.set("deobfuscated", undone.obfuscated);
  arguments.print(fmt::format("{}{}wrote {}", undone.sealed ? "undid the seal\n" : "",
                              undone.obfuscated ? "undid the obfuscation\n" : "", output_name(arguments)),
                  json);
  return Status::Done;
}

}  // namespace

std::vector<Command> protect_commands() {
  const Flag model{"MODEL", "", "An ONNX model", Count::Required};
  const Flag threads = save_flags().back();
  return {
      {"keygen",
       "Make a key for sealing and obfuscating",
       "graphlathe keygen -o model.key",
       {output_flag("Where to write the key; an existing file is never overwritten")},
       run_keygen},
      {"obfuscate", "Hide a model among decoys, so that it gives wrong answers without its key",
       "graphlathe obfuscate model.onnx -o hidden.onnx --key-file model.key --ratio medium",
       Flags{model, output_flag()} + key_flags() +
           Flags{
               predicate_flag(),
               {"--ratio", "RATIO", "The share of eligible nodes to gate: small (default), medium, large or up to 1"}} +
           save_flags(),
       run_obfuscate},
      {"seal", "Encrypt a model, as an age file", "graphlathe seal model.onnx -o model.age --key-file model.key",
       Flags{model, output_flag()} + key_flags() + Flags{recipient_flag(), threads}, run_seal},
      {"unlock", "Undo a seal, an obfuscation or both",
       "graphlathe unlock model.age -o unlocked.onnx --key-file model.key",
       Flags{{"MODEL", "", "A sealed or obfuscated model", Count::Required},
             {"-o,--output", "PATH", "Where to write the model"}} +
           key_flags() +
           Flags{predicate_flag(),
                 {"--keep-gates", "", "Undo only the seal, and bind the predicate if one is given"},
                 {"--print-token", "", "Print an obfuscated model's token, in hexadecimal, and write nothing"},
                 threads},
       run_unlock},
  };
}

}  // namespace lathe::cli
