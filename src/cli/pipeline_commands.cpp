// The commands that are one pipeline, with different stages switched on.

#include <algorithm>
#include <array>
#include <charconv>

#include "base/failure.h"
#include "base/text.h"
#include "cli/key_flags.h"
#include "graphlathe/pipeline.h"

namespace lathe::cli {
namespace {

constexpr int kMostOpset = 1000;

/// Those that `verify` takes too, as the result was made with them.
Flags fitting_flags() {
  return {{"--input-shape", "NAME:1,3,224,224", "Fix or change an input's shape, once for each; -1 leaves a dimension",
           Count::Repeated},
          {"--rename", "OLD=NEW", "Give an input or an output another name", Count::Repeated},
          {"--target", "RUNTIME", "What the result is for: onnxruntime (default), openvino, opencv or tensorrt"}};
}

Flags simplify_flags() {
  return fitting_flags() +
         Flags{
             {"--dynamic-batch", "", "Make the fixed first dimension of the inputs dynamic"},
             {"--math", "LEVEL", "How far results may move: exact, safe (default) or fast"},
             {"--opset", "N", "The opset of the result, from 11 on (default: an ONNX model's own; otherwise 18)"},
             {"--rules", "FILE", "Rules of your own", Count::Repeated},
             {"--only-rules", "NAMES", "Apply these rules and no others", Count::Repeated},
             {"--enable-rules", "NAMES", "Apply these rules whatever their level and cost", Count::Repeated},
             {"--disable-rules", "NAMES", "Never apply these rules", Count::Repeated},
             {"--freeze-initializers", "", "Take initializers that are also inputs as constants"},
             {"--distinct-dims", "", "Do not take input dimensions with one name as equal"},
             {"--empty-inputs", "", "Batches and sequences may be empty: keep that working, at some cost in nodes"},
             {"--inline-functions", "", "Replace calls of model-local functions by their bodies"},
             {"--fold-limit", "BYTES", "Fold no node that would add more than this to the file"},
             {"--dtype", "fp16", "Compute in float16 where that cannot overflow; inputs and outputs keep their types"},
             {"--quantize", "MODE", "Quantise: auto, int8, int8-static, int8-weights or int4-weights"},
             {"--calibration", "PATH", "Real inputs to quantise by: an .npz file, a .npy file or a folder of those"},
             {"--max-error", "E",
              "Fail if quantising costs more; auto keeps within it (default: 0.02, and only a warning)"},
             {"--keep-float", "NAMES", "Layers not to quantise: names, with * and ? as wildcards, or operator types",
              Count::Repeated},
             {"--report", "FILE.html", "Write a page on what was done"},
         };
}

/// Which part of a TensorFlow or TFLite model is taken, and in which layout.
Flags interface_flags() {
  return load_flags() + endpoint_flags() +
         Flags{{"--inputs-as-nchw", "NAMES", "NHWC inputs that the result takes as NCHW", Count::Repeated},
               {"--outputs-as-nchw", "NAMES", "NHWC outputs that the result gives as NCHW", Count::Repeated}};
}

Flags verify_flags() {
  return {{"--data", "FILE.npz", "Inputs to compare on, by name (default: seeded ones, at several sizes)"},
          {"--rtol", "X", "Relative tolerance (default: by element type)"},
          {"--atol", "X", "Absolute tolerance (default: rtol times the output's usual size)"},
          {"--timeout", "SECONDS", "How long the comparison may take (default: 600)"}};
}

/// The sizes in `1,3,224`, `1x3x224`, `[1, 3, 224]` or `(1, 3, 224)`; nothing for any other text.
std::optional<std::vector<std::int64_t>> parse_sizes(std::string text) {
  if ((text.starts_with('[') && text.ends_with(']')) || (text.starts_with('(') && text.ends_with(')'))) {
    text = trimmed(text.substr(1, text.size() - 2));
  }
  const char separator = text.find(',') == std::string::npos ? 'x' : ',';
  std::vector<std::int64_t> sizes;
  for (std::size_t start = 0; !text.empty() && start <= text.size();) {
    const std::size_t stop = std::min(text.find(separator, start), text.size());
    const std::string word = trimmed(text.substr(start, stop - start));
    const auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), sizes.emplace_back());
    if (error != std::errc() || end != word.data() + word.size() || sizes.back() < -1) return std::nullopt;
    start = stop + 1;
  }
  return sizes;
}

/// `name:1,3,224,224`, split at the last colon, or `name[1,3,224,224]`. The name may be left out.
InputShape parse_input_shape(const std::string& typed) {
  const std::string text = trimmed(typed);
  const std::size_t start = text.ends_with(']') ? std::min(text.rfind('['), text.size() - 1) : text.rfind(':') + 1;
  std::string name = trimmed(text.substr(0, start));
  if (name.ends_with(':')) name = trimmed(name.substr(0, name.size() - 1));
  const auto sizes = parse_sizes(trimmed(text.substr(start)));
  if (!sizes) {
    core::fail_usage("bad-argument", "--input-shape cannot read " + core::quote(typed),
                     {"write it as name:1,3,224,224, with -1 for a dimension that stays as it is",
                      "give the flag once for each input"});
  }
  return {name, *sizes};
}

std::optional<QuantizeOptions> quantize_options(const Arguments& arguments) {
  const auto mode = arguments.choice("--quantize", {"auto", "int8", "int8-static", "int8-weights", "int4-weights"});
  for (const std::string flag : {"--calibration", "--max-error", "--keep-float"}) {
    if (!mode && arguments.has(flag)) core::fail_usage("bad-argument", flag + " applies only with --quantize");
  }
  if (!mode) return std::nullopt;
  if (arguments.has("--calibration") && arguments.text("--calibration").empty()) {
    core::fail_usage("bad-argument", "--calibration takes a path, and got an empty text");
  }
  QuantizeOptions options{static_cast<QuantizeMode>(*mode), arguments.text("--calibration"),
                          arguments.real("--max-error", 0), arguments.list("--keep-float")};
  options.timeout = arguments.real("--timeout", 0).value_or(options.timeout);
  return options;
}

/// From `fitting_flags`, for simplifying or for verifying.
template <typename Options>
void set_fitting(Options& options, const Arguments& arguments) {
  for (const std::string& text : arguments.all("--input-shape"))
    options.input_shapes.push_back(parse_input_shape(text));
  for (const auto& [from, to] : arguments.pairs("--rename", "OLD=NEW")) {
    if (!options.rename.emplace(from, to).second)
      core::fail_usage("bad-argument", core::quote(from) + " is renamed twice");
  }
  options.target = arguments.text("--target");
}

SimplifyOptions simplify_options(const Arguments& arguments) {
  SimplifyOptions options;
  set_fitting(options, arguments);
  options.dynamic_batch = arguments.has("--dynamic-batch");
  options.fold_limit = arguments.integer("--fold-limit", 0, INT64_MAX);
  if (const auto level = arguments.choice("--math", {"exact", "safe", "fast"}))
    options.math = static_cast<Math>(*level);
  if (const auto opset = arguments.integer("--opset", 1, kMostOpset)) options.opset = static_cast<int>(*opset);
  for (const std::string& file : arguments.all("--rules")) options.rules.files.emplace_back(file);
  if (arguments.has("--only-rules")) options.rules.only = arguments.list("--only-rules");
  options.rules.enable = arguments.list("--enable-rules");
  options.rules.disable = arguments.list("--disable-rules");
  options.freeze_initializers = arguments.has("--freeze-initializers");
  options.distinct_dims = arguments.has("--distinct-dims");
  options.empty_inputs = arguments.has("--empty-inputs");
  options.inline_functions = arguments.has("--inline-functions");
  if (arguments.choice("--dtype", {"fp16", "float16"})) options.dtype = ElementType::Float16;
  options.threads = save_options(arguments).threads;
  options.quantize = quantize_options(arguments);
  return options;
}

ConvertOptions convert_options(const Arguments& arguments) {
  return {.inputs_as_nchw = arguments.list("--inputs-as-nchw"),
          .outputs_as_nchw = arguments.list("--outputs-as-nchw"),
          .dequantize = arguments.has("--dequantize")};
}

VerifyOptions verify_options(const Arguments& arguments) {
  VerifyOptions options{arguments.text("--data"), arguments.real("--rtol", 0), arguments.real("--atol", 0)};
  options.timeout = arguments.real("--timeout", 0).value_or(options.timeout);
  options.empty_inputs = arguments.has("--empty-inputs");
  set_fitting(options, arguments);
  return options;
}

ShipOptions ship_options(const Arguments& arguments, bool verifies) {
  for (const Flag& flag : verify_flags()) {
    if (!verifies && arguments.has(flag.name) && !(flag.name == "--timeout" && arguments.has("--quantize"))) {
      core::fail_usage("bad-argument", flag.name + " applies only where the result is verified");
    }
  }
  return {.load = load_options(arguments),
          .convert = convert_options(arguments),
          .simplify = simplify_options(arguments),
          .save = save_options(arguments),
          .verify = verifies ? std::optional(verify_options(arguments)) : std::nullopt,
          .report = arguments.text("--report")};
}

Status run_pipeline(const Arguments& arguments, ShipOptions options) {
  Summary summary;
  arguments.with_progress([&](const StageListener& listener) {
    options.progress = listener;
    options.is_last_call = true;
    summary = ship(arguments.text("MODEL"), arguments.text("--output"), options);
  });
  arguments.report(summary.diagnostics);
  arguments.print(to_string(summary), json_of(summary));
  return Status::Done;
}

Status run_ship(const Arguments& arguments) {
  ShipOptions options = ship_options(arguments, !arguments.has("--no-verify"));
  const double ratio = obfuscation_ratio(arguments.text("--obfuscate", "small"));
  const std::optional<Key> key = read_key(arguments, KeyUse::Lock);
  if (arguments.has("--obfuscate") || arguments.has("--predicate")) {
    options.obfuscate = {key, arguments.text("--predicate"), ratio, options.save.threads};
  }
  if (key || arguments.has("--recipient")) options.seal = {key, arguments.list("--recipient")};
  return run_pipeline(arguments, options);
}

Status run_convert(const Arguments& arguments) {
  return run_pipeline(arguments, ship_options(arguments, arguments.has("--verify")));
}

Status run_simplify(const Arguments& arguments) {
  ShipOptions options = ship_options(arguments, arguments.has("--verify"));
  options.convert.reset();
  return run_pipeline(arguments, options);
}

Status run_verify(const Arguments& arguments) {
  const std::filesystem::path result = arguments.text("RESULT");
  const UnlockOptions opening{read_key(arguments, KeyUse::Open), arguments.text("--predicate")};
  Verification verification;
  arguments.with_progress([&](const StageListener& listener) {
    const auto compare = [&](const auto& model) {
      listener("verifying");
      return verify(arguments.text("ORIGINAL"), model, verify_options(arguments), load_options(arguments),
                    convert_options(arguments));
    };
    const bool is_protected = opening.key || arguments.has("--predicate");
    if (is_protected) listener("unlocking");
    verification = is_protected ? compare(unlock(result, opening)) : compare(result);
  });
  arguments.report(verification.diagnostics);
  arguments.print(to_string(verification), json_of(verification));
  constexpr std::array kStatuses = {Status::Done, Status::Faulty, Status::Unverified};
  return kStatuses[static_cast<std::size_t>(verification.outcome)];
}

Status run_compare(const Arguments& arguments) {
  CompareOptions options{arguments.text("--data")};
  options.timeout = arguments.real("--timeout", 0).value_or(options.timeout);
  const Comparison comparison = arguments.during("measuring", [&] {
    return compare(arguments.text("ORIGINAL"), arguments.text("RESULT"), options, load_options(arguments),
                   convert_options(arguments));
  });
  arguments.print(to_string(comparison), json_of(comparison));
  return Status::Done;
}

}  // namespace

std::vector<Command> pipeline_commands() {
  const Flags any_model = {
      {"MODEL", "", "An ONNX, TensorFlow, Keras or TFLite model, or a folder of ONNX models", Count::Required},
      output_flag()};
  const Flags onnx_model = {{"MODEL", "", "An ONNX model, or a folder of them", Count::Required}, output_flag()};
  const Flags two_models = {{"ORIGINAL", "", "An ONNX, TensorFlow, Keras or TFLite model", Count::Required},
                            {"RESULT", "", "The ONNX model that was made of it", Count::Required}};
  const Flags conversion = interface_flags() + Flags{{"--dequantize", "", "Make a quantised TFLite model a float one"}};
  const Flags on_request =
      Flags{{"--verify", "", "Write the result only if it behaves as the original"}} + verify_flags();
  const Flags by_default = Flags{{"--no-verify", "", "Write the result without running it"}} + verify_flags();
  const Flags empty_inputs = {{"--empty-inputs", "", "The result must take the empty inputs that the original takes"}};
  const Flags samples = {
      {"--data", "PATH", "Inputs: an .npz file, a .npy file or a folder of those (default: seeded ones)"},
      {"--timeout", "SECONDS", "How long each measurement may take (default: 600)"}};
  const Flags protection =
      key_flags() + Flags{recipient_flag(),
                          {"--obfuscate", "RATIO", "Gate this share of the nodes: small, medium, large or up to 1"},
                          predicate_flag()};
  return {
      {"ship", "Check, convert, simplify, protect and verify, in one go",
       "graphlathe ship model.onnx -o shipped.onnx\n  graphlathe ship model.tflite -o shipped.age --key-file model.key "
       "--obfuscate small",
       any_model + protection + by_default + conversion + simplify_flags() + save_flags(), run_ship},
      {"convert", "Turn a TensorFlow, Keras or TFLite model into simplified ONNX",
       "graphlathe convert saved_model/ -o converted.onnx --inputs-as-nchw image",
       any_model + conversion + simplify_flags() + on_request + save_flags(), run_convert},
      {"simplify", "Make an ONNX model smaller, with the same results",
       "graphlathe simplify model.onnx -o small.onnx --verify",
       onnx_model + simplify_flags() + on_request + save_flags(), run_simplify},
      {"verify", "Run an original and a result, and compare their outputs", "graphlathe verify model.onnx small.onnx",
       two_models + verify_flags() + fitting_flags() + empty_inputs + interface_flags() + key_flags() +
           Flags{predicate_flag()},
       run_verify},
      {"compare", "Measure the error, size and latency of a result beside its original",
       "graphlathe compare model.onnx small.onnx", two_models + samples + interface_flags(), run_compare},
  };
}

}  // namespace lathe::cli
