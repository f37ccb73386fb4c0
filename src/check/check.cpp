#include "check/check.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/failure.h"
#include "base/text.h"
#include "check/control_flow.h"
#include "check/findings.h"
#include "check/nnapi.h"
#include "ir/walk.h"
#include "target/fitting.h"

namespace lathe::core::check {
namespace {

constexpr std::string_view kNnapiTargets[] = {"nnapi-1.0", "nnapi-1.1", "nnapi-1.2", "nnapi-1.3"};

void check_rules(const Model& model, Findings& findings) {
  check_structure(model, findings);
  check_operators(model, findings);
  check_boundaries(model, findings);
}

void check_target(const Model& model, int minor, Findings& findings, std::vector<std::string>& remarks) {
  NnapiVerdict verdict = nnapi(model, minor);
  findings.add_all(std::move(verdict.diagnostics));
  remarks.push_back(verdict.lowest_minor
                        ? fmt::format("the lowest version that takes the model is NNAPI 1.{}", *verdict.lowest_minor)
                        : "no version of NNAPI up to 1.3 takes the model");
  for_each_node(model.graph(), [&](const Node& node) {
    const std::optional<ControlFlow> flow = control_flow_of(node);
    if (!flow || flow->kind != ControlFlow::Kind::Loop) return;
    remarks.push_back(fmt::format("the loop at {} has m={}, k={}, n={}", place(node), flow->m, flow->k, flow->n));
  });
}

/// What only warns of ONNX Runtime is an error where that is the target, and beside the point where another is.
void check_runtime(const Model& model, const target::Target& runtime, CheckResult& result) {
  if (model.format != Format::Onnx) {
    fail_usage("bad-argument", fmt::format("{} is a target for ONNX models", runtime.name()),
               {"convert the model with that target, and check the result"});
  }
  std::vector<Diagnostic>& found = result.diagnostics;
  const auto is_of_default = [](const Diagnostic& each) {
    return each.code == "no-cpu-kernel" || each.code == "opset-too-new";
  };
  for (Diagnostic& each : found) {
    if (!is_of_default(each)) continue;
    each.severity = Severity::Error;
    if (each.code == "opset-too-new") each.notes.emplace_back("--opset lowers it");
  }
  if (runtime.has_gaps()) std::erase_if(found, is_of_default);
  if (runtime.has_gaps() && !blocking_faults(model).empty()) {
    result.remarks.push_back(fmt::format("a malformed model is not judged for {}: mend its errors", runtime.name()));
  } else if (runtime.has_gaps()) {
    std::ranges::move(target::gaps_met(model, runtime), std::back_inserter(found));
    result.remarks.push_back(fmt::format("judged by the table of {} {}", runtime.name(), runtime.version()));
    if (!model.functions.empty())
      result.remarks.emplace_back("the nodes in functions were not judged: `simplify` with this target inlines them");
  }
  std::stable_partition(found.begin(), found.end(),
                        [](const Diagnostic& each) { return each.severity == Severity::Error; });
}

/// The reader only warns of these, since ONNX Runtime takes them and the writer mends them. ONNX forbids them.
constexpr std::string_view kMendedFaults[] = {"attribute-type", "duplicate-initializer", "malformed-constant",
                                              "old-ir-version"};

CheckResult judge(const Model& model, const Target& target, std::vector<Diagnostic> inferred) {
  Findings findings(Grade::Hazard);
  findings.add_all(model.diagnostics);
  check_rules(model, findings);
  findings.add_inferred(std::move(inferred));
  check_declarations(model, findings);
  check_hazards(model, findings);
  check_fixed_dimensions(model, findings);
  CheckResult result;
  if (target.nnapi) check_target(model, *target.nnapi, findings, result.remarks);
  result.diagnostics = findings.take();
  if (target.runtime != nullptr) check_runtime(model, *target.runtime, result);
  return result;
}

}  // namespace

Target parse_target(std::string_view text) {
  if (text.empty()) return {};
  if (const target::Target* runtime = target::find_target(text)) return {.runtime = runtime};
  const auto* found = std::find(std::begin(kNnapiTargets), std::end(kNnapiTargets), text);
  if (found == std::end(kNnapiTargets)) {
    fail_usage("unknown-target", fmt::format("there is no target {}", quote(text)),
               {"the targets are onnxruntime, openvino, opencv, tensorrt, and nnapi-1.0 to nnapi-1.3"});
  }
  return {static_cast<int>(found - std::begin(kNnapiTargets))};
}

CheckResult check_model(const Model& model, const Target& target) {
  if (model.format != Format::Onnx) return judge(model, target, {});
  const std::unique_ptr<Model> copy = model.clone();
  return judge(*copy, target, infer_through_calls(*copy));
}

CheckResult check_file(Model& model, const Target& target) {
  for (Diagnostic& diagnostic : model.diagnostics) {
    if (std::find(std::begin(kMendedFaults), std::end(kMendedFaults), diagnostic.code) == std::end(kMendedFaults))
      continue;
    diagnostic.severity = Severity::Error;
  }
  // The reader does not say which nodes.
  std::erase_if(model.diagnostics, [](const Diagnostic& diagnostic) { return diagnostic.code == "unsorted-nodes"; });
  Findings spelling(Grade::Fault);
  check_spelling(model, spelling);
  for (Diagnostic& diagnostic : spelling.take()) model.diagnostics.push_back(std::move(diagnostic));
  return judge(model, target, infer_through_calls(model));
}

std::vector<Diagnostic> blocking_faults(const Model& model) {
  Findings findings(Grade::Blocking);
  check_rules(model, findings);
  return findings.take();
}

}  // namespace lathe::core::check
