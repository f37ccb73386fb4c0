#include "pipeline/verifier.h"

#include <fmt/core.h>

#include <cmath>

#include "base/failure.h"
#include "base/parallel.h"
#include "base/text.h"
#include "formats/onnx/onnx.h"
#include "pipeline/figures.h"

namespace lathe::core::pipeline {
namespace {

using Outcome = Verification::Outcome;

constexpr const char* kTransientData = "model.data";

void require_sound(const VerifyOptions& options) {
  for (const double bound : {options.rtol.value_or(0), options.atol.value_or(0)}) {
    if (!std::isfinite(bound) || bound < 0) fail_usage("bad-argument", "rtol and atol are numbers of at least 0");
  }
  if (!(options.timeout > 0)) fail_usage("bad-argument", "the timeout is a number of seconds above 0");
}

std::vector<std::string> texts(const Json& list) {
  std::vector<std::string> result;
  for (const Json& item : list.items()) result.push_back(item.text());
  return result;
}

Diagnostic fixed_dimension_warning(const Json& dimension) {
  return warning("fixed-dimension",
                 fmt::format("the dimension {} is declared dynamic, but the model ran only where it was {}",
                             quote(dimension["name"].text()), dimension["size"].number()),
                 "", {"export the model with that dimension dynamic, or fix it with --input-shape"});
}

Verification read_reply(const Json& reply) {
  const std::string outcome = reply["outcome"].text();
  if (outcome == "bad-data") fail_usage("bad-data", reply["message"].text(), texts(reply["notes"]));
  if (outcome != "same") {
    const bool differs = outcome == "differs";
    const char* code = differs ? "results-differ" : "cannot-verify";
    return {.outcome = differs ? Outcome::Differs : Outcome::Unverified,
            .diagnostics = {error(code, reply["message"].text(), "", texts(reply["notes"]))}};
  }
  std::vector<Diagnostic> warnings;
  for (const Json& each : reply["fixed_dimensions"].items()) warnings.push_back(fixed_dimension_warning(each));
  return {.outcome = Outcome::Same,
          .runtime = reply["runtime"].text(),
          .runs = static_cast<std::uint64_t>(reply["runs"].number()),
          .largest_error = reply["largest_error"].number(),
          .remarks = texts(reply["remarks"]),
          .diagnostics = std::move(warnings),
          .segments = static_cast<std::uint64_t>(reply["segments"].number())};
}

}  // namespace

TransientModel::TransientModel(const Model& model, const SaveOptions& options) {
  const ThreadLimit limit(options.threads);
  const onnx::Encoding encoding = onnx::encode(model, kTransientData, options.external_data);
  encoding.model.write_to(model_);
  if (encoding.data) encoding.data->write_to(data_.emplace(OutputFile::Transient()));
}

Candidate TransientModel::candidate() const {
  Candidate candidate{model_.preview_path()};
  if (data_) candidate.data[kTransientData] = data_->preview_path();
  return candidate;
}

Verifier::Verifier(std::string original, const VerifyOptions& options, LoadOptions load, ConvertOptions conversion)
    : original_(std::move(original)), options_(options), load_(std::move(load)), conversion_(std::move(conversion)) {
  require_sound(options);
  worker_.emplace(options);
}

Verdict Verifier::compare(Format original_format, const Candidate& candidate) {
  const Json selection = Json::object(
      {{"signature", load_.signature}, {"tags", load_.tags}, {"inputs", load_.inputs}, {"outputs", load_.outputs}});
  Json data = Json::object();
  for (const auto& [location, path] : candidate.data) data.set(location, Worker::path(path));
  const Json reply = worker_.value().ask(Json::object({{"type", "compare"},
                                                       {"original", Worker::path(original_)},
                                                       {"format", format_name(original_format)},
                                                       {"load", selection},
                                                       {"result", Worker::path(candidate.path)},
                                                       {"result_data", data},
                                                       {"fixed_feed", candidate.fixed_feed},
                                                       {"is_final", candidate.is_final},
                                                       {"has_gates", candidate.has_gates},
                                                       {"inputs_as_nchw", conversion_.inputs_as_nchw},
                                                       {"outputs_as_nchw", conversion_.outputs_as_nchw},
                                                       {"data", Worker::path(options_.data.string())},
                                                       {"rtol", options_.rtol},
                                                       {"atol", options_.atol},
                                                       {"empty_inputs", options_.empty_inputs}}));
  return {read_reply(reply), texts(reply["values"])};
}

std::vector<Observation> Verifier::observe(const Model& model) {
  std::vector<const Value*> values;
  std::vector<std::string> names;
  for (auto& [value, name] : onnx::written_names(model)) {
    if (!is_float(value->element())) continue;
    values.push_back(value);
    names.push_back(std::move(name));
  }
  const std::vector<Json> ranges =
      worker_.value().ask(Json::object({{"type", "observe"}, {"values", names}}))["ranges"].items();
  std::vector<Observation> observations;
  for (std::size_t i = 0; i < std::min(ranges.size(), values.size()); ++i) {
    const std::vector<Json> ends = ranges[i].items();
    if (ends.size() == 2) observations.push_back({values[i], ends[0].number(), ends[1].number()});
  }
  return observations;
}

}  // namespace lathe::core::pipeline
