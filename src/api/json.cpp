// What a run found, for programs. The keys are public.

#include "base/json.h"

#include <array>

#include "graphlathe/pipeline.h"
#include "pipeline/figures.h"

namespace lathe {
namespace {

using core::Json;

Json json_of(const std::vector<PortInfo>& ports) {
  Json list = Json::array();
  for (const PortInfo& port : ports) list.push(Json::object({{"name", port.name}, {"type", port.type}}));
  return list;
}

Json json_of(const Verification& verification) {
  constexpr std::array<std::string_view, 3> kOutcomes = {"same", "differs", "unverified"};
  return Json::object({{"ok", verification.ok()},
                       {"outcome", kOutcomes[static_cast<std::size_t>(verification.outcome)]},
                       {"runtime", verification.runtime},
                       {"runs", verification.runs},
                       {"segments", verification.segments},
                       {"largest_error", verification.largest_error},
                       {"remarks", verification.remarks},
                       {"diagnostics", verification.diagnostics}});
}

Json json_of(const ModelInfo& info) {
  return Json::object({{"format", core::pipeline::format_name(info.format)},
                       {"opsets", info.opsets},
                       {"inputs", json_of(info.inputs)},
                       {"outputs", json_of(info.outputs)},
                       {"operators", info.operators},
                       {"nodes", info.nodes},
                       {"parameters", info.parameters},
                       {"weight_bytes", info.weight_bytes},
                       {"file_bytes", info.file_bytes},
                       {"flops", info.flops}});
}

Json json_of(const Obfuscation& obfuscation) {
  return Json::object({{"gates", obfuscation.gates},
                       {"operator_gates", obfuscation.operator_gates},
                       {"covered_nodes", obfuscation.covered_nodes},
                       {"eligible_nodes", obfuscation.eligible_nodes},
                       {"added_bytes", obfuscation.added_bytes},
                       {"guess_bits", obfuscation.guess_bits}});
}

Json json_of(const Comparison& comparison) {
  Json outputs = Json::array();
  for (const OutputError& output : comparison.outputs) {
    outputs.push(Json::object({{"name", output.name},
                               {"measure", output.measure},
                               {"error", output.error},
                               {"agreement", output.agreement},
                               {"cosine", output.cosine}}));
  }
  return Json::object({{"ok", true},
                       {"error", comparison.error},
                       {"outputs", outputs},
                       {"samples", comparison.samples},
                       {"inputs_made_up", comparison.inputs_made_up},
                       {"bytes_before", comparison.bytes_before},
                       {"bytes_after", comparison.bytes_after},
                       {"seconds_before", comparison.seconds_before},
                       {"seconds_after", comparison.seconds_after},
                       {"on_one_token", comparison.on_one_token}});
}

Json json_of(const QuantizeSummary& summary) {
  Json costliest = Json::array();
  for (const LayerError& layer : summary.costliest) {
    costliest.push(Json::object({{"name", layer.name}, {"form", layer.form}, {"error", layer.error}}));
  }
  return Json::object({{"mode", summary.mode},
                       {"layers", summary.layers},
                       {"budget", summary.budget},
                       {"comparison", summary.comparison ? json_of(*summary.comparison) : Json()},
                       {"costliest", costliest}});
}

Json json_of(const Summary& summary) {
  Json models = Json::array();
  for (const Summary& one : summary.models) models.push(json_of(one));
  return Json::object({{"ok", true},
                       {"before", json_of(summary.before)},
                       {"after", json_of(summary.after)},
                       {"rewrites", summary.rewrites},
                       {"remarks", summary.remarks},
                       {"obfuscation", summary.obfuscation ? json_of(*summary.obfuscation) : Json()},
                       {"sealed", summary.sealed},
                       {"verification", summary.verification ? json_of(*summary.verification) : Json()},
                       {"quantization", summary.quantization ? json_of(*summary.quantization) : Json()},
                       {"models", models},
                       {"file", summary.file},
                       {"diagnostics", summary.diagnostics}});
}

}  // namespace

std::string to_json(const ModelInfo& info) { return json_of(info).dump(); }
std::string to_json(const Obfuscation& obfuscation) { return json_of(obfuscation).dump(); }
std::string to_json(const Verification& verification) { return json_of(verification).dump(); }
std::string to_json(const Comparison& comparison) { return json_of(comparison).dump(); }
std::string to_json(const Summary& summary) { return json_of(summary).dump(); }

}  // namespace lathe
