// Each ONNX node against its operator's signature: opset, arity, attributes and element types.

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <set>

#include "base/text.h"
#include "check/attributes.h"
#include "check/constraints.h"
#include "check/findings.h"
#include "ir/walk.h"
#include "ops/calls.h"
#include "ops/signature.h"
#include "target/target.h"

namespace lathe::core::check {
namespace {

using ops::Parameter;
using ops::Signature;

/// ONNX Runtime has operators of its own under these names in the default domain, at opsets where ONNX has none.
constexpr std::string_view kRuntimeOperators[] = {"Affine",
                                                  "Crop",
                                                  "DynamicSlice",
                                                  "GRUUnit",
                                                  "GivenTensorFill",
                                                  "ImageScaler",
                                                  "MemcpyFromHost",
                                                  "Scale",
                                                  "ScaledTanh",
                                                  "MemcpyToHost",
                                                  "ParametricSoftplus",
                                                  "SimplifiedLayerNormalization",
                                                  "ThresholdedRelu",
                                                  "ATen",
                                                  "ConstantFill",
                                                  "LayerNormalization",
                                                  "MeanVarianceNormalization"};

bool is_standard_domain(std::string_view domain) {
  return is_default_domain(domain) || domain == "ai.onnx.ml" || domain == "ai.onnx.training";
}

bool allows(const ops::AllowedTypes& allowed, const Type& type) {
  const auto among = [](ops::ElementSet set, const Type& item) {
    if (item.kind == Type::Kind::Unknown || (item.is_tensor() && item.element == ElementType::Undefined)) {
      return set != 0;
    }
    return item.is_tensor() &&
           (ops::contains(set, item.element) || static_cast<int>(item.element) >= kElementTypeCount);
  };
  switch (type.kind) {
    case Type::Kind::Unknown: return true;
    case Type::Kind::Tensor: return among(allowed.tensor, type);
    case Type::Kind::Sequence: return among(allowed.sequence, *type.inner) || allowed.others;
    case Type::Kind::Optional:
      return type.inner->kind == Type::Kind::Sequence ? among(allowed.optional_sequence, *type.inner->inner)
                                                      : among(allowed.optional_tensor, *type.inner) || allowed.others;
    // A sparse initializer stands for its dense tensor.
    case Type::Kind::SparseTensor: return allowed.others || ops::contains(allowed.tensor, type.element);
    default: return allowed.others;
  }
}

std::string describe_allowed(const ops::AllowedTypes& allowed) {
  std::vector<std::string> names;
  const ops::ElementSet set = allowed.tensor != 0 ? allowed.tensor : allowed.sequence;
  for (int number = 1; number < kElementTypeCount; ++number) {
    const auto type = static_cast<ElementType>(number);
    if (ops::contains(set, type)) names.emplace_back(to_string(type));
  }
  if (names.empty()) return allowed.others ? "a map" : "an optional";
  return fmt::format("a {} of {}", allowed.tensor != 0 ? "tensor" : "sequence", join(names, ", "));
}

std::string range(int least, int most) {
  if (least == most) return std::to_string(least);
  return most == INT32_MAX ? fmt::format("at least {}", least) : fmt::format("{} to {}", least, most);
}

class OperatorChecker {
 public:
  OperatorChecker(const Model& model, Findings& findings) : model_(model), findings_(findings) {}

  void check(const Node& node, const Function* function) {
    if (is_foreign(node)) return;
    if (node.type().empty()) {
      return findings_.add(Grade::Blocking, "unknown-operator", "the node has no operator", node);
    }
    if (node.inputs().empty() && node.outputs().empty()) {
      findings_.add(Grade::Fault, "output-count", "the node has neither inputs nor outputs", node);
    }
    const int opset = function != nullptr ? ops::opset_of(*function, node.domain()) : model_.opset(node.domain());
    const Signature* signature = node.is(Op::Other) ? ops::find_signature(node.domain(), node.type(), opset)
                                                    : ops::find_signature(node.op(), opset);
    // A runtime looks into a function only where it is called.
    grade_ = function != nullptr ? Grade::Fault : Grade::Blocking;
    if (signature == nullptr || signature->deprecated) check_ports_out_of_opset(node, opset);
    if (opset == 0) return report_missing_opset(node, function);
    if (signature == nullptr) return check_without_signature(node, opset);
    if (signature->deprecated) {
      return findings_.add(Grade::Fault, "deprecated-operator",
                           fmt::format("{} was withdrawn in opset {}", node.type(), signature->since), node,
                           {fmt::format("the model imports opset {}", opset)});
    }
    // An operator may have changed in an opset that our tables lack.
    if (is_default_domain(node.domain()) && opset > ops::newest_opset()) return;
    const bool has_inputs = check_ports(node, *signature, true);
    const bool has_outputs = check_ports(node, *signature, false);
    check_attributes(node, *signature, grade_, findings_);
    if (!has_inputs || !has_outputs) return;
    check_constraints(node, *signature, findings_);
    if (check_types(node, *signature)) check_kernel(node, *signature);
  }

 private:
  /// A standard operator that its opset lacks does not stop a pipeline. The passes go by its name all the same, so it
  /// needs the ports of its nearest version.
  void check_ports_out_of_opset(const Node& node, int opset) {
    if (node.is(Op::Other) || findings_.wants(Grade::Fault)) return;
    const Signature* nearest = ops::find_signature(node.op(), opset);
    while (nearest == nullptr && opset < ops::newest_opset()) nearest = ops::find_signature(node.op(), ++opset);
    if (nearest == nullptr) return;
    check_ports(node, *nearest, true);
    check_ports(node, *nearest, false);
  }

  void report_missing_opset(const Node& node, const Function* function) {
    if (model_.opsets.empty() || !reported_.emplace(node.domain(), "").second) return;
    findings_.add(
        Grade::Fault, "missing-opset",
        fmt::format("the {} imports no opset for {}", function != nullptr ? "function" : "model",
                    is_default_domain(node.domain()) ? "the default domain" : "domain " + quote(node.domain())),
        node, {"add the domain and its version to opset_import"});
  }

  void check_without_signature(const Node& node, int opset) {
    if (const Function* callee = model_.function(node)) return check_call(node, *callee);
    if (!findings_.wants(Grade::Fault)) return;  // An operator that we do not know is opaque, and stays.
    if (!is_standard_domain(node.domain()) || (is_default_domain(node.domain()) && opset > ops::newest_opset())) {
      if (!reported_.emplace(node.domain(), node.type()).second) return;
      return findings_.add(
          Grade::Hazard, "custom-operator",
          fmt::format("{} of domain {} is no standard operator", quote(node.type()), quote(node.domain())), node,
          {"its nodes were not checked, and they run only where the runtime has it"});
    }
    std::vector<std::string> notes;
    for (const Signature& signature : ops::all_signatures()) {
      if (signature.name != node.type() || !notes.empty()) continue;
      const bool same_domain =
          is_default_domain(node.domain()) ? signature.domain.empty() : signature.domain == node.domain();
      notes.push_back(same_domain ? fmt::format("it came with opset {}", signature.since)
                                  : fmt::format("it belongs to domain {}", quote(signature.domain)));
    }
    if (std::find(std::begin(kRuntimeOperators), std::end(kRuntimeOperators), node.type()) !=
        std::end(kRuntimeOperators)) {
      notes.emplace_back("ONNX Runtime may know it all the same; other runtimes will not");
    }
    if (notes.empty()) notes = suggest(node.type(), op_names());
    findings_.add(Grade::Fault, "unknown-operator",
                  fmt::format("there is no operator {} in opset {}", quote(node.type()), opset), node,
                  std::move(notes));
  }

  void check_call(const Node& node, const Function& callee) {
    if (callee.body == nullptr) return;
    const auto check_count = [&](std::string_view noun, std::size_t found, std::size_t most) {
      if (found <= most) return;
      findings_.add(Grade::Fault, fmt::format("{}-count", noun), fmt::format("the call has {}", counted(found, noun)),
                    node, {fmt::format("function {} has {}", quote(callee.name), most)});
    };
    check_count("input", node.inputs().size(), callee.body->inputs().size());
    check_count("output", node.outputs().size(), callee.body->outputs().size());
  }

  bool check_ports(const Node& node, const Signature& signature, bool inputs) {
    const Values& ports = inputs ? node.inputs() : node.outputs();
    const std::string_view noun = inputs ? "input" : "output";
    const int least = inputs ? signature.min_inputs : signature.min_outputs;
    const int most = inputs ? signature.max_inputs : signature.max_outputs;
    if (ports.size() < static_cast<std::size_t>(least) || ports.size() > static_cast<std::size_t>(most)) {
      std::vector<std::string> names;
      for (const Parameter& parameter : inputs ? signature.inputs : signature.outputs)
        names.emplace_back(parameter.name);
      findings_.add(grade_, fmt::format("{}-count", noun),
                    fmt::format("{} has {}", node.type(), counted(ports.size(), noun)), node,
                    {fmt::format("expected {}{}{}", range(least, most), names.empty() ? "" : ": ", join(names, ", "))});
      return false;
    }
    bool sound = true;
    for (std::size_t port = 0; port < ports.size(); ++port) {
      if (ports[port] != nullptr) continue;
      const Parameter* parameter = inputs ? signature.input(port) : signature.output(port);
      if (parameter == nullptr || parameter->arity == Parameter::Optional) continue;
      if (parameter->arity == Parameter::Variadic && !inputs) continue;
      sound = false;
      findings_.add(parameter->arity == Parameter::Single ? grade_ : Grade::Fault, fmt::format("missing-{}", noun),
                    fmt::format("{} {} ({}) is omitted, but {} needs it", noun, port, parameter->name, node.type()),
                    node);
    }
    return sound;
  }

  bool check_types(const Node& node, const Signature& signature) {
    std::array<const Value*, ops::kMaxTypeVariables> bound{};  // The first input of each type variable.
    std::array<std::size_t, ops::kMaxTypeVariables> bound_at{};
    bool sound = true;
    for (std::size_t port = 0; port < node.inputs().size(); ++port) {
      const Value* value = node.input(port);
      const Parameter* parameter = signature.input(port);
      if (value == nullptr || parameter == nullptr) continue;
      if (!check_allowed(node, "input", port, *parameter, value->type)) {
        sound = false;
        continue;
      }
      const auto variable = static_cast<std::size_t>(parameter->type_variable);
      if (variable >= bound.size() || value->element() == ElementType::Undefined) continue;
      if (bound[variable] == nullptr) {
        bound[variable] = value;
        bound_at[variable] = port;
      } else if (bound[variable]->element() != value->element()) {
        sound = false;
        findings_.add(
            grade_, "type-mismatch", fmt::format("inputs {} and {} differ in type", bound_at[variable], port), node,
            {fmt::format("{} is {}, {} is {}", quote(bound[variable]->name()), to_string(bound[variable]->element()),
                         quote(value->name()), to_string(value->element())),
             "cast one of them"});
      }
    }
    for (std::size_t port = 0; sound && port < node.outputs().size(); ++port) {
      const Parameter* parameter = signature.output(port);
      if (node.output(port) == nullptr || parameter == nullptr) continue;
      // Exporters have always made integer constants, which the first Constant did not allow, and runtimes take them.
      if (node.is(Op::Constant) && !findings_.wants(Grade::Fault)) continue;
      sound = check_allowed(node, "output", port, *parameter, node.output(port)->type);
    }
    return sound;
  }

  bool check_allowed(const Node& node, std::string_view noun, std::size_t port, const Parameter& parameter,
                     const Type& type) {
    if (allows(parameter.allowed, type)) return true;
    findings_.add(
        grade_, fmt::format("{}-type", noun),
        fmt::format("{} {} ({}) of {} cannot be {}", noun, port, parameter.name, node.type(), to_string(type)), node,
        {"expected " + describe_allowed(parameter.allowed)});
    return false;
  }

  void check_kernel(const Node& node, const Signature& signature) {
    if (!findings_.wants(Grade::Hazard)) return;
    const target::Target& runtime = target::default_target();
    const std::string objection = runtime.objection(node);
    const std::string_view type = to_string(ops::data_type(node));
    if (objection.empty() || !reported_.emplace(node.type(), type).second) return;
    findings_.add(
        Grade::Hazard, "no-cpu-kernel",
        fmt::format("{} has no CPU kernel for {} on {}", runtime.name(), node.type(), type), node,
        {fmt::format("it {}, in version {} of the operator, and refuses the model", objection, signature.since)});
  }

  const Model& model_;
  Findings& findings_;
  Grade grade_ = Grade::Blocking;
  std::set<std::pair<std::string_view, std::string_view>> reported_;  // What is said once, for its first node.
};

}  // namespace

void check_operators(const Model& model, Findings& findings) {
  OperatorChecker checker(model, findings);
  for_each_scope(model, [&](const Graph& graph, const Function* function) {
    for (const Node* node = graph.first_node(); node != nullptr; node = node->next()) checker.check(*node, function);
  });
}

void check_operators(const Graph& graph, const Function& function, Findings& findings) {
  OperatorChecker checker(graph.model(), findings);
  for_each_node(graph, [&](const Node& node) { checker.check(node, &function); });
}

}  // namespace lathe::core::check
