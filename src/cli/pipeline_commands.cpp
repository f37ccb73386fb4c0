// The commands that are one pipeline, with different stages switched on.

#include <charconv>

#include "base/failure.h"
#include "base/text.h"
#include "cli/command.h"
#include "graphlathe/pipeline.h"
#include "pipeline/summary.h"

namespace lathe::cli {
namespace {

constexpr int kMostOpset = 1000;

Flags simplify_flags() {
  return {
      {"--input-shape", "NAME:1,3,224,224", "Fix an input's shape; -1 leaves a dimension as it is", Count::Repeated},
      {"--math", "LEVEL", "How far results may move: exact, safe (default) or fast"},
      {"--opset", "N", "The opset of the result (default: an ONNX model's own; otherwise 18)"},
      {"--rules", "FILE", "Rules of your own", Count::Repeated},
      {"--only-rules", "NAMES", "Apply these rules and no others", Count::Repeated},
      {"--enable-rules", "NAMES", "Apply these rules whatever their level and cost", Count::Repeated},
      {"--disable-rules", "NAMES", "Never apply these rules", Count::Repeated},
      {"--freeze-initializers", "", "Take initializers that are also inputs as constants"},
      {"--distinct-dims", "", "Do not take input dimensions with one name as equal"},
      {"--inline-functions", "", "Replace calls of model-local functions by their bodies"},
  };
}

Flags convert_flags() {
  return load_flags() + endpoint_flags() +
         Flags{{"--inputs-as-nchw", "NAMES", "NHWC inputs that the result takes as NCHW", Count::Repeated},
               {"--outputs-as-nchw", "NAMES", "NHWC outputs that the result gives as NCHW", Count::Repeated},
               {"--dequantize", "", "Make a quantised TFLite model a float one"}};
}

/// `name:1,3,224,224`, split at the last colon. The name may be left out.
InputShape parse_input_shape(const std::string& text) {
  const std::size_t colon = text.rfind(':');
  InputShape shape{.name = colon == std::string::npos ? "" : text.substr(0, colon)};
  const char* const end = text.data() + text.size();
  for (const char* at = text.data() + (colon + 1); at != end;) {
    const auto [next, error] = std::from_chars(at, end, shape.dims.emplace_back());
    if (error != std::errc() || shape.dims.back() < -1 || (next != end && (*next != ',' || next + 1 == end))) {
      core::fail_usage("bad-argument", "--input-shape cannot read " + core::quote(text),
                       {"write it as name:1,3,224,224, with -1 for a dimension that stays as it is"});
    }
    at = next == end ? end : next + 1;
  }
  return shape;
}

SimplifyOptions simplify_options(const Arguments& arguments) {
  SimplifyOptions options;
  for (const std::string& text : arguments.all("--input-shape"))
    options.input_shapes.push_back(parse_input_shape(text));
  if (const auto level = arguments.choice("--math", {"exact", "safe", "fast"}))
    options.math = static_cast<Math>(*level);
  if (const auto opset = arguments.integer("--opset", 1, kMostOpset)) options.opset = static_cast<int>(*opset);
  for (const std::string& file : arguments.all("--rules")) options.rules.files.emplace_back(file);
  if (arguments.has("--only-rules")) options.rules.only = arguments.list("--only-rules");
  options.rules.enable = arguments.list("--enable-rules");
  options.rules.disable = arguments.list("--disable-rules");
  options.freeze_initializers = arguments.has("--freeze-initializers");
  options.distinct_dims = arguments.has("--distinct-dims");
  options.inline_functions = arguments.has("--inline-functions");
  options.threads = save_options(arguments).threads;
  return options;
}

ShipOptions ship_options(const Arguments& arguments) {
  return {.load = load_options(arguments),
          .convert = ConvertOptions{.inputs_as_nchw = arguments.list("--inputs-as-nchw"),
                                    .outputs_as_nchw = arguments.list("--outputs-as-nchw"),
                                    .dequantize = arguments.has("--dequantize")},
          .simplify = simplify_options(arguments),
          .save = save_options(arguments)};
}

Status run_pipeline(const Arguments& arguments, const ShipOptions& options) {
  const Summary summary = ship(arguments.text("MODEL"), arguments.text("--output"), options);
  arguments.report(summary.warnings);
  arguments.print(to_string(summary), core::pipeline::to_json(summary));
  return Status::Done;
}

Status run_convert(const Arguments& arguments) { return run_pipeline(arguments, ship_options(arguments)); }

Status run_simplify(const Arguments& arguments) {
  ShipOptions options = ship_options(arguments);
  options.convert.reset();
  return run_pipeline(arguments, options);
}

}  // namespace

std::vector<Command> pipeline_commands() {
  const Flags any_model = {{"MODEL", "", "An ONNX, TensorFlow or TFLite model", Count::Required}, output_flag()};
  const Flags onnx_model = {{"MODEL", "", "An ONNX model", Count::Required}, output_flag()};
  return {
      {"convert", "Turn a TensorFlow or TFLite model into simplified ONNX",
       "graphlathe convert saved_model/ -o model.onnx --inputs-as-nchw image --verify",
       any_model + convert_flags() + simplify_flags() + save_flags(), run_convert},
      {"simplify", "Make an ONNX model smaller, with the same results",
       "graphlathe simplify model.onnx -o small.onnx --verify", onnx_model + simplify_flags() + save_flags(),
       run_simplify},
  };
}

}  // namespace lathe::cli
