#include "pipeline/verifier.h"

#include <fmt/core.h>

#include <cmath>

#include "base/failure.h"
#include "base/text.h"
#include "formats/onnx/onnx.h"

namespace lathe::core::pipeline {
namespace {

using Outcome = Verification::Outcome;

void require_sound(const VerifyOptions& options) {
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
  Json request = request_for("compare", original, candidate);
  request.set("data", Worker::path(options_.data.string()));
  request.set("rtol", options_.rtol);
  request.set("atol", options_.atol);
  request.set("ignores_nan", math_ == Math::Fast);
  request.set("empty_inputs", options_.empty_inputs);
  const Json reply = worker().ask(request);
  return {read_reply(reply), reply["values"].texts()};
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
  request.set("empty_inputs", options_.empty_inputs);
  request.set("is_quantized", true);
  return {read_reply(worker().ask(request))};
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
