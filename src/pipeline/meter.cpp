#include "pipeline/meter.h"

#include <algorithm>
#include <cmath>
#include <unordered_map>

#include "base/failure.h"
#include "formats/onnx/onnx.h"
#include "ops/ops.h"
#include "precision/quantize/quantizer.h"

namespace lathe::core::pipeline {
namespace {

using Names = std::unordered_map<const Value*, std::string>;

/// Their matrix of moments takes 1 GB.
constexpr std::int64_t kMostCorrelatedInputs = 16384;

/// What the worker needs to take the moments of a layer's inputs; null where they would tell nothing. `inputs` is the
/// number of channels whose correlations are wanted.
Json moments_request(const quantize::Layer& layer, const Names& names) {
  using Kind = quantize::Reader::Kind;
  if (layer.is_tied() || layer.has(Kind::Table) || layer.has(Kind::Other)) return {};
  Json sources = Json::array();
  bool has_groups = false;
  for (const quantize::Reader& reader : layer.readers) {
    const int axis = reader.kind == Kind::Convolution ? 1 : reader.node->get_int("transA", 0) != 0 ? 0 : -1;
    if (reader.activation()->constant() != nullptr) return {};
    sources.push(Json::object({{"value", names.at(reader.activation())}, {"axis", axis}}));
    has_groups |= reader.node->get_int("group", 1) != 1;
  }
  if (has_groups && layer.readers.size() > 1) return {};
  const std::int64_t inputs = layer.weight->tensor.dims()[layer.readers[0].by_channel ? 1 : 0];
  return Json::object({{"sources", sources}, {"inputs", !has_groups && inputs <= kMostCorrelatedInputs ? inputs : 0}});
}

quantize::Moments read_moments(const Json& entry, const std::shared_ptr<const InputFile>& file) {
  const auto size = static_cast<std::int64_t>(entry["size"].number());
  const auto part = [&](std::string_view name, ElementType type, Ints dims) {
    if (entry[name].is_null()) return Tensor();
    return Tensor::in_file(type, std::move(dims), {file, static_cast<std::uint64_t>(entry[name].number())});
  };
  return {part("means", ElementType::Float32, {size}), part("squares", ElementType::Float32, {size}),
          part("order", ElementType::Int32, {size}), part("feedback", ElementType::Float32, {size, size})};
}

quantize::Histogram read_histogram(const Json& entry) {
  quantize::Histogram histogram{entry["least"].number(), entry["greatest"].number(), {}};
  const std::vector<Json> middles = entry["middles"].items();
  const std::vector<Json> counts = entry["counts"].items();
  for (std::size_t i = 0; i < middles.size(); ++i)
    histogram.bins.emplace_back(middles[i].number(), counts.at(i).number());
  return histogram;
}

std::optional<double> number_if_any(const Json& value) {
  return value.is_null() ? std::nullopt : std::optional(value.number());
}

}  // namespace

Meter::Meter(Worker& worker, const Original& original, const Candidate& candidate, const SampleSource& source,
             Metric metric)
    : worker_(worker), metric_(std::move(metric)) {
  Json request = request_for("sample", original, candidate);
  request.set("calibration", Worker::path(source.calibration.string()));
  request.set("data", Worker::path(source.data.string()));
  request.set("as_nchw", source.as_nchw);
  if (metric_) {
    request.set("metric_files", std::vector{Worker::path(expected_.emplace(OutputFile::Transient()).preview_path()),
                                            Worker::path(actual_.emplace(OutputFile::Transient()).preview_path())});
  }
  scores_tokens_ = ask(request)["scores_tokens"].number() != 0;
}

Json Meter::ask(const Json& request) {
  Json reply = worker_.ask(request);
  while (reply["outcome"].text() == "metric") {
    const double error = metric_(expected_.value().preview_path(), actual_.value().preview_path());
    if (!std::isfinite(error) || error < 0)
      fail_usage("bad-argument", "the metric must give a finite number of at least 0");
    reply = worker_.ask(Json::object({{"type", "metric"}, {"error", error}}));
  }
  const std::string outcome = reply["outcome"].text();
  if (outcome == "bad-data") fail_usage("bad-data", reply["message"].text(), reply["notes"].texts());
  if (outcome != "same") fail("cannot-measure", reply["message"].text(), "", reply["notes"].texts());
  return reply;
}

quantize::Calibration Meter::calibrate(const Model& model, const Candidate& files,
                                       const std::vector<quantize::Layer>& layers, const Values& values) {
  Names names;
  for (auto& [value, name] : onnx::written_names(model)) names.emplace(value, std::move(name));
  const OutputFile store{OutputFile::Transient()};
  Json moments = Json::array();
  Json histograms = Json::array();
  for (const quantize::Layer& layer : layers) moments.push(moments_request(layer, names));
  for (const Value* value : values) histograms.push(names.at(value));
  Json request = request_for("observe", {files}, files);
  request.set("moments", moments);
  request.set("histograms", histograms);
  request.set("store", Worker::path(store.preview_path()));
  const Json reply = ask(request);

  quantize::Calibration calibration;
  const auto file = InputFile::open(store.preview_path());
  const std::vector<Json> found = reply["moments"].items();
  for (std::size_t i = 0; i < found.size(); ++i) {
    if (!found[i].is_null()) calibration.moments.emplace(i, read_moments(found[i], file));
  }
  std::unordered_map<const Value*, std::size_t> indices;
  for (const Value* value : quantize::computed_values(model)) indices.emplace(value, indices.size());
  const std::vector<Json> spreads = reply["histograms"].items();
  for (std::size_t i = 0; i < spreads.size(); ++i) {
    if (spreads[i].is_null()) continue;
    calibration.ranges.emplace(indices.at(values.at(i)), quantize::choose_range(read_histogram(spreads[i])));
  }
  return calibration;
}

Comparison Meter::score(const Original& original, const Candidate& candidate, bool is_cautious) {
  Json request = request_for("score", original, candidate);
  request.set("is_cautious", is_cautious);
  const Json reply = ask(request);
  Comparison comparison{.error = reply["error"].number(),
                        .samples = static_cast<std::uint64_t>(reply["samples"].number()),
                        .inputs_made_up = reply["inputs_made_up"].number() != 0};
  for (const Json& each : reply["outputs"].items()) {
    comparison.outputs.push_back({each["name"].text(), each["measure"].text(), each["error"].number(),
                                  number_if_any(each["agreement"]), number_if_any(each["cosine"])});
  }
  return comparison;
}

void Meter::time(const Original& original, const Candidate& candidate, Comparison& comparison) {
  const Json reply = ask(request_for("time", original, candidate));
  comparison.seconds_before = reply["before"].number();
  comparison.seconds_after = reply["after"].number();
  comparison.on_one_token = reply["on_one_token"].number() != 0;
}

std::vector<double> Meter::rank(const Candidate& probe, const std::vector<std::size_t>& layers, bool is_thorough) {
  Json request = request_for("rank", {probe}, probe);
  request.set("switch", quantize::kProbeInput);
  request.set("layers", layers);
  request.set("is_thorough", is_thorough);
  std::vector<double> errors;
  for (const Json& each : ask(request)["errors"].items()) errors.push_back(each.number());
  return errors;
}

}  // namespace lathe::core::pipeline
