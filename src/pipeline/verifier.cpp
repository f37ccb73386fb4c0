#include "pipeline/verifier.h"

#include <fmt/core.h>

#include <cmath>

#include "base/failure.h"
#include "base/text.h"
#include "formats/formats.h"
#include "formats/onnx/onnx.h"
#include "simplify/input_shapes.h"
#include "target/opset.h"

namespace lathe::core::pipeline {
namespace {

using Outcome = Verification::Outcome;

void require_sound(const VerifyOptions& options) {
  target::named_target(options.target);
  for (const double bound : {options.rtol.value_or(0), options.atol.value_or(0)}) {
    if (!std::isfinite(bound) || bound < 0) fail_usage("bad-argument", "rtol and atol are numbers of at least 0");
  }
}

Diagnostic fixed_dimension_warning(const Json& dimension) {
  return warning("fixed-dimension",
                 fmt::format("the dimension {} is declared dynamic, but the model ran only where it was {}",
                             quote(dimension["name"].text()), dimension["size"].number()),
                 "", {"export the model with that dimension dynamic, or fix it with --input-shape"});
}

Verification read_reply(const Json& reply) {
  const std::string outcome = reply["outcome"].text();
  if (outcome == "bad-data") fail_usage("bad-data", reply["message"].text(), reply["notes"].texts());
  if (outcome != "same") {
    const bool differs = outcome == "differs";
    const char* code = differs ? "results-differ" : "cannot-verify";
    return {.outcome = differs ? Outcome::Differs : Outcome::Unverified,
            .diagnostics = {error(code, reply["message"].text(), "", reply["notes"].texts())}};
  }
  std::vector<Diagnostic> warnings;
  for (const Json& each : reply["fixed_dimensions"].items()) warnings.push_back(fixed_dimension_warning(each));
  return {.outcome = Outcome::Same,
          .runtime = reply["runtime"].text(),
          .runs = static_cast<std::uint64_t>(reply["runs"].number()),
          .largest_error = reply["largest_error"].number(),
          .remarks = reply["remarks"].texts(),
          .diagnostics = std::move(warnings),
          .segments = static_cast<std::uint64_t>(reply["segments"].number())};
}

Json json_of(const quantize::Deviation& deviation) {
  Json biases = Json::array();
  for (const auto& [before, after] : deviation.biases) biases.push(std::vector{before, after});
  return Json::object(
      {{"layer", deviation.layer},
       {"weight", deviation.weight},
       {"bits", deviation.scheme.bits},
       {"block_size", deviation.scheme.in_blocks ? quantize::kBlockSize : 0},
       {"limits_pairs", deviation.scheme.limits_pairs},
       {"by_channel", deviation.by_channel},
       {"reach", static_cast<double>(deviation.reach)},
       {"least_steps", std::vector<double>(deviation.scheme.least_scales.begin(), deviation.scheme.least_scales.end())},
       {"biases", biases},
       {"bias_step", deviation.bias_step}});
}

}  // namespace

Verifier::Verifier(const VerifyOptions& options, Math math) : options_(options), math_(math) {
  require_sound(options);
  worker_.emplace(options.python, options.timeout);
}

Verdict Verifier::compare(const Original& original, const Candidate& candidate) {
  const bool may_resize = original.format == Format::Onnx && !options_.input_shapes.empty();
  const std::unique_ptr<Model> model = may_resize ? formats::read(original.files.path) : nullptr;
  if (may_resize) target::leave_early_opset(*model, target::kOldestRaisedOpset);
  const auto resized =
      may_resize ? simplify::fix_input_shapes(*model, options_.input_shapes) : simplify::Resized::Nothing;
  std::optional<TransientModel> files;
  has_resized_ = resized != simplify::Resized::Nothing;
  if (has_resized_) files.emplace(*model, SaveOptions());

  Json request = request_for("compare", files ? Original{files->candidate()} : original, candidate);
  if (resized == simplify::Resized::Batch) request.set("with_own_batch", Worker::path(original.files.path));
  request.set("data", Worker::path(options_.data.string()));
  request.set("rtol", options_.rtol);
  request.set("atol", options_.atol);
  request.set("ignores_nan", math_ == Math::Fast);
  Verdict verdict = ask_to_compare(request, candidate);
  if (resized == simplify::Resized::OtherSizes) {
    verdict.verification.remarks.emplace_back(
        "the original takes other sizes, so the result was held against it with its shapes repaired; nothing shows "
        "that the network is meant for the new sizes");
  }
  return verdict;
}

Verdict Verifier::ask_to_compare(Json request, const Candidate& candidate) {
  request.set("empty_inputs", options_.empty_inputs);
  if (candidate.is_delivered) {
    request.set("target", options_.target);
    request.set("renames", options_.rename);
  }
  const Json reply = worker().ask(request);
  return {read_reply(reply), reply["values"].texts(), reply["target_remarks"].texts()};
}

Verdict Verifier::compare_quantized(const Candidate& floats, const quantize::Simulation& simulation,
                                    const Candidate& candidate, bool takes_data) {
  const TransientModel simulated(*simulation.model, {});
  Json request = request_for("bound", {floats}, simulated.candidate());
  Json deviations = Json::array();
  for (const quantize::Deviation& deviation : simulation.deviations) deviations.push(json_of(deviation));
  request.set("deviations", deviations);
  if (const Verification rounding = read_reply(worker().ask(request)); !rounding.ok()) return {rounding};

  request = request_for("compare", {simulated.candidate()}, candidate);
  request.set("data", Worker::path(takes_data ? options_.data.string() : ""));
  request.set("is_quantized", true);
  Verdict verdict = ask_to_compare(request, candidate);
  verdict.values.clear();  // They are the simulation's, which no rewrite touched.
  return verdict;
}

std::vector<Observation> Verifier::observe(const Model& model) {
  std::vector<const Value*> values;
  std::vector<std::string> names;
  for (auto& [value, name] : onnx::written_names(model)) {
    if (!is_float(value->element()) || value->constant() != nullptr) continue;
    values.push_back(value);
    names.push_back(std::move(name));
  }
  const std::vector<Json> ranges =
      worker().ask(Json::object({{"type", "observe"}, {"values", names}}))["ranges"].items();
  std::vector<Observation> observations;
  for (std::size_t i = 0; i < std::min(ranges.size(), values.size()); ++i) {
    const std::vector<Json> ends = ranges[i].items();
    if (ends.size() == 2) observations.push_back({values[i], ends[0].number(), ends[1].number()});
  }
  return observations;
}

}  // namespace lathe::core::pipeline
