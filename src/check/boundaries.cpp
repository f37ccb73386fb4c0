// The rules of control flow: what must agree where a value enters or leaves a subgraph, in each dialect.

#include <fmt/core.h>

#include <algorithm>

#include "base/text.h"
#include "check/control_flow.h"
#include "check/findings.h"

namespace lathe::core::check {
namespace {

/// ONNX lets a loop carry an optional that the body gives back unwrapped.
const Type& unwrapped(const Type& type) { return type.kind == Type::Kind::Optional ? *type.inner : type; }

/// Inference gives an ONNX subgraph's input the type of its operand, so the declaration is what can disagree.
const Type& stated_type(const Value& argument) {
  const auto& declared = argument.details().declared;
  return declared && declared->type.kind != Type::Kind::Unknown ? declared->type : argument.type;
}

std::string describe(const std::optional<Quantization>& quantization) {
  if (!quantization || quantization->scales.empty()) return "no quantisation";
  const std::int64_t zero_point = quantization->zero_points.empty() ? 0 : quantization->zero_points[0];
  const std::string first = fmt::format("scale {} and zero point {}", quantization->scales[0], zero_point);
  if (quantization->scales.size() == 1) return first;
  return fmt::format("{} scales along axis {} (the first with {})", quantization->scales.size(), quantization->axis,
                     first);
}

bool same_quantization(const std::optional<Quantization>& a, const std::optional<Quantization>& b) {
  if (!a || !b) return !a && !b;
  return a->scales == b->scales && a->zero_points == b->zero_points && (a->scales.size() < 2 || a->axis == b->axis);
}

bool may_have_one_element(const Type& type) {
  return !type.shape || std::none_of(type.shape->begin(), type.shape->end(),
                                     [](const Dim& dim) { return dim.is_number() && dim.number() != 1; });
}

/// One side of a boundary.
struct Side {
  const Value* value;
  std::string phrase;  // `goes in`, `comes out of body`.

  Type type = value != nullptr ? value->type : Type();
};

Side argument_side(const Value* argument, std::string phrase) {
  return {argument, std::move(phrase), stated_type(*argument)};
}

class BoundaryChecker {
 public:
  BoundaryChecker(const ControlFlow& flow, Findings& findings) : flow_(flow), node_(*flow.node), findings_(findings) {}

  void run() {
    if (flow_.kind == ControlFlow::Kind::Loop) return check_loop();
    if (flow_.kind == ControlFlow::Kind::Branch) check_selector();
    if (node_.type() == "CALL_ONCE") return check_call_once();
    for (const Region& region : flow_.branches) {
      if (is_present(region)) check_branch(region);
    }
    check_branches_agree();
  }

 private:
  bool is(Format dialect) const { return flow_.dialect == dialect; }

  /// `branch-result-count` from `result-count`.
  std::string code(std::string_view rule) const {
    constexpr std::string_view kPrefixes[] = {"branch", "while", "call"};
    return fmt::format("{}-{}", kPrefixes[static_cast<int>(flow_.kind)], rule);
  }

  std::string label(const Region& region) const {
    if (is(Format::Onnx) || region.graph->name.empty()) return std::string(region.attribute);
    if (is(Format::TFLite)) return region.graph->name;
    return fmt::format("{} {}", region.attribute, quote(region.graph->name));
  }

  bool is_present(const Region& region) {
    if (region.graph != nullptr) return true;
    // ONNX's signatures demand their graphs, and a reader says so where it could not follow a reference.
    const auto& found = node_.model().diagnostics;
    const bool said = is(Format::Onnx) || std::any_of(found.begin(), found.end(), [](const Diagnostic& diagnostic) {
                        return diagnostic.severity == Severity::Error;
                      });
    if (said) return false;
    const Attribute* attribute = node_.attribute(region.attribute);
    findings_.add(Grade::Blocking, "control-flow-subgraph", fmt::format("{} is no subgraph", region.attribute), node_,
                  {fmt::format("expected a graph, found {}", attribute ? kind_name(attribute->value) : "nothing")});
    return false;
  }

  bool takes(const Region& region, std::size_t expected, std::string_view reason) {
    const Values& inputs = region.graph->inputs();
    // Old ONNX files list a subgraph's initializers among its inputs.
    const auto required = static_cast<std::size_t>(
        std::count_if(inputs.begin(), inputs.end(), [](const Value* input) { return !input->is_initializer(); }));
    if (inputs.size() == expected || (is(Format::Onnx) && required == expected)) return true;
    findings_.add(Grade::Blocking, code("argument-count"),
                  fmt::format("{} takes {}", label(region), counted(inputs.size(), "argument")), node_,
                  {fmt::format("expected {}: {}", expected, reason)});
    return false;
  }

  bool gives(const Region& region, std::size_t expected, std::string_view reason) {
    const std::size_t found = region.graph->outputs().size();
    if (found == expected) return true;
    findings_.add(Grade::Blocking, code("result-count"),
                  fmt::format("{} gives {}", label(region), counted(found, "result")), node_,
                  {fmt::format("expected {}: {}", expected, reason)});
    return false;
  }

  static std::string contrast(const Side& a, const Side& b) {
    return fmt::format("{} as {}, {} as {}", a.phrase, to_string(a.type), b.phrase, to_string(b.type));
  }

  /// Element type and quantisation. `subject` changes them `where`. Returns whether both sides are there and agree.
  bool agree(std::string_view rule, const std::string& subject, std::string_view where, const Side& a, const Side& b) {
    if (a.value == nullptr || b.value == nullptr) return false;
    if (differ_in_kind(unwrapped(a.type), unwrapped(b.type))) {
      findings_.add(Grade::Blocking, code(rule), fmt::format("{} changes type {}", subject, where), node_,
                    {contrast(a, b)});
      return false;
    }
    const auto &first = a.value->details().quantization, &second = b.value->details().quantization;
    if (is(Format::TFLite) && !same_quantization(first, second)) {
      findings_.add(Grade::Blocking, "boundary-quantization", fmt::format("{} changes quantisation {}", subject, where),
                    node_,
                    {fmt::format("{} with {}, {} with {}", a.phrase, describe(first), b.phrase, describe(second)),
                     "the stored numbers cross unchanged, so they would stand for other values"});
      return false;
    }
    return true;
  }

  void agree_in_shape(Grade grade, const std::string& subject, std::string_view where, const Side& a, const Side& b) {
    if (!contradict(a.type, b.type)) return;
    findings_.add(grade, "boundary-shape", fmt::format("{} changes shape {}", subject, where), node_, {contrast(a, b)});
  }

  /// Scan's states keep their shapes, but for the batch axis of its first version.
  bool has_fixed_shapes() const { return node_.is(Op::Scan) && flow_.first_operand == 0; }

  void check_arguments(const Region& region, std::string_view noun) {
    for (std::size_t i = 0; i < flow_.operands.size(); ++i) {
      const std::string subject = fmt::format("{} {}", noun, i);
      const Side outside{flow_.operands[i], "goes in"};
      const Side inside =
          argument_side(region.graph->inputs()[flow_.first_argument + i], "is taken by " + label(region));
      if (!agree("argument-type", subject, "on its way in", outside, inside)) continue;
      if (has_fixed_shapes()) agree_in_shape(Grade::Fault, subject, "on its way in", outside, inside);
      if (node_.is(Op::Loop) && contradict(unwrapped(outside.type), unwrapped(inside.type))) {
        findings_.add(Grade::Hazard, "stale-shape", subject + " is declared with the wrong shape", node_,
                      {contrast(outside, inside)});
      }
      // LiteRT resizes the subgraph, which costs it its memory plan and its delegates.
      if (is(Format::TFLite)) agree_in_shape(Grade::Hazard, subject, "on its way in", outside, inside);
    }
  }

  void check_condition(const Type& type, const std::string& subject, std::size_t max_rank) {
    const bool is_bool = !differ_in_kind(type, Type::tensor(ElementType::Bool));
    if (is_bool && may_have_one_element(type) && type.rank().value_or(0) <= max_rank) return;
    // ONNX Runtime counts the elements only when the node runs, which it may never do.
    findings_.add(is_bool && is(Format::Onnx) ? Grade::Fault : Grade::Blocking, code("condition"),
                  subject + " is not one boolean", node_,
                  {fmt::format("expected {}, found {}", max_rank == 1 ? "bool[] or bool[1]" : "bool with one element",
                               to_string(type))});
  }

  void check_selector() {
    if (flow_.selector == nullptr) {
      if (!is(Format::Onnx)) findings_.add(Grade::Blocking, code("condition"), "the condition is missing", node_);
      return;
    }
    const Type& type = flow_.selector->type;
    if (node_.type().ends_with("Case") && contradict(type, Type::tensor(ElementType::Int32, Shape{}))) {
      findings_.add(Grade::Blocking, code("condition"), "the branch index is not one integer", node_,
                    {"expected int32[], found " + to_string(type)});
    }
    if (is(Format::TensorFlow)) return;                                 // It takes any tensor for a condition.
    if (is(Format::Onnx) && type.element != ElementType::Bool) return;  // The signature's business.
    check_condition(type, "the condition", SIZE_MAX);
  }

  void check_call_once() {
    const Region& region = flow_.branches.front();
    const auto report = [&](const std::string& subject, std::size_t inputs, std::size_t outputs) {
      if (inputs == 0 && outputs == 0) return;
      findings_.add(Grade::Blocking, "call-once-operands",
                    fmt::format("{} has {} and {}", subject, counted(inputs, "input"), counted(outputs, "output")),
                    node_, {"expected none: CALL_ONCE only sets up variables and tables"});
    };
    report("the node", node_.inputs().size(), node_.outputs().size());
    if (is_present(region)) report(label(region), region.graph->inputs().size(), region.graph->outputs().size());
  }

  void check_branch(const Region& region) {
    const bool has_arguments = is(Format::Onnx)
                                   ? takes(region, 0, "a branch reads outer values by name") && flow_.operands.empty()
                                   : takes(region, flow_.operands.size(), "one for each operand of the node");
    if (has_arguments) check_arguments(region, "operand");
    if (!gives(region, node_.outputs().size(), "one for each output of the node") || is(Format::Onnx)) return;
    for (std::size_t i = 0; i < node_.outputs().size(); ++i) {
      sound_results_ &=
          node_.output(i) == nullptr || agree("result-type", fmt::format("result {}", i), "on its way out",
                                              {region.graph->outputs()[i], "comes out of " + label(region)},
                                              {node_.output(i), "is given by the node"});
    }
  }

  /// Where the node's own outputs have no types to hold the branches against.
  void check_branches_agree() {
    const Region& first = flow_.branches.front();
    if (!sound_results_ || first.graph == nullptr) return;
    for (const Region& other : flow_.branches) {
      if (&other == &first || other.graph == nullptr) continue;
      const Values &ours = first.graph->outputs(), &theirs = other.graph->outputs();
      for (std::size_t i = 0; ours.size() == theirs.size() && i < ours.size(); ++i) {
        agree("result-type", fmt::format("result {}", i), "with the branch", {ours[i], "comes out of " + label(first)},
              {theirs[i], "comes out of " + label(other)});
      }
    }
  }

  void check_loop() {
    if (!is(Format::Onnx) && is_present(flow_.condition)) check_condition_graph();
    const auto* condition_index = node_.get<std::int64_t>("cond_subgraph_index");
    if (is(Format::TFLite) && condition_index && *condition_index == node_.get_int("body_subgraph_index", -1)) {
      findings_.add(Grade::Blocking, "while-same-subgraph",
                    fmt::format("subgraph {} is both the condition and the body", *condition_index), node_,
                    {"give the loop two subgraphs, even if they are alike"});
    }
    if (!is_present(flow_.body) || !check_body_counts()) return;
    if (node_.is(Op::Loop)) check_loop_header();
    if (node_.is(Op::Scan)) check_scanned();
    check_arguments(flow_.body, "loop value");
    for (std::size_t i = 0; i < flow_.values.size(); ++i) check_carried(flow_.values[i], i);
  }

  void check_condition_graph() {
    const Region& region = flow_.condition;
    if (takes(region, flow_.operands.size(), "one for each loop value")) check_arguments(region, "loop value");
    const Values& results = region.graph->outputs();
    if (results.size() != 1) {
      findings_.add(Grade::Blocking, code("condition"),
                    fmt::format("the condition, {}, gives {}", label(region), counted(results.size(), "result")), node_,
                    {"expected 1"});
    } else if (is(Format::TFLite) && results[0] != nullptr) {
      check_condition(results[0]->type, "the result of " + label(region), 1);
    }
  }

  bool check_body_counts() {
    const std::size_t carried = flow_.operands.size(), outputs = node_.outputs().size();
    bool sound = true;
    if (is(Format::Onnx) ? outputs < carried : outputs != carried) {
      sound = false;
      findings_.add(Grade::Blocking, code("result-count"), fmt::format("the node has {}", counted(outputs, "output")),
                    node_, {fmt::format("expected one for each of its {}", counted(carried, "loop value"))});
    }
    if (node_.is(Op::Loop)) {
      sound &= takes(flow_.body, 2 + carried, "the iteration, the condition, and one for each loop value");
      return gives(flow_.body, 1 + outputs, "the condition, and one for each output of the node") && sound;
    }
    if (node_.is(Op::Scan)) {
      const std::int64_t scanned = node_.get_int("num_scan_inputs", 1);
      const std::size_t inputs = node_.inputs().size() - std::min(flow_.first_operand, node_.inputs().size());
      if (scanned < 1 || static_cast<std::uint64_t>(scanned) > inputs) {
        findings_.add(Grade::Blocking, code("argument-count"), fmt::format("num_scan_inputs is {}", scanned), node_,
                      {fmt::format("expected 1 to {}, the number of inputs", inputs)});
        return false;
      }
      sound &= takes(flow_.body, inputs, "one for each state and each scanned input");
      return gives(flow_.body, outputs, "one for each output of the node") && sound;
    }
    sound &= takes(flow_.body, carried, "one for each loop value");
    return gives(flow_.body, carried, "one for each loop value") && sound;
  }

  void check_loop_header() {
    const Graph& body = *flow_.body.graph;
    const auto expect = [&](std::size_t index, std::string_view subject, ElementType element) {
      const Type& type = stated_type(*body.inputs()[index]);
      const bool is_other = differ_in_kind(type, Type::tensor(element));
      if (!is_other && may_have_one_element(type)) return;
      findings_.add(is_other ? Grade::Blocking : Grade::Fault, code("argument-type"),
                    fmt::format("the body takes {} with the wrong type", subject), node_,
                    {fmt::format("expected one {}, found {}", to_string(element), to_string(type))});
    };
    expect(0, "the iteration", ElementType::Int64);
    expect(1, "the condition", ElementType::Bool);
    if (const Value* next = body.outputs()[0]) check_condition(next->type, "the body's first result", SIZE_MAX);
    if (const Value* first = node_.input(1); first != nullptr && first->element() == ElementType::Bool) {
      check_condition(first->type, "the condition", SIZE_MAX);
      if (findings_.has_error(node_)) return;
      agree_in_shape(Grade::Fault, "the condition", "on its way in", {first, "goes in"},
                     argument_side(body.inputs()[1], "is taken by body"));
    }
  }

  void check_scanned() {
    const std::size_t first = flow_.first_operand + flow_.operands.size();
    for (std::size_t port = first; port < node_.inputs().size(); ++port) {
      const std::string subject = fmt::format("scanned input {}", port - first);
      const Value* argument = flow_.body.graph->inputs()[port - flow_.first_operand];
      const Side inside = argument_side(argument, "is taken by body");
      if (!agree("argument-type", subject, "on its way in", {node_.input(port), "goes in"}, inside)) continue;
      agree_in_shape(Grade::Fault, subject, "on its way in", {argument, "each slice goes in"}, inside);
    }
  }

  void check_carried(const LoopValue& value, std::size_t index) {
    const std::string subject = fmt::format("loop value {}", index);
    Side in = argument_side(value.argument, "goes in"), out{value.next, "comes out of " + label(flow_.body)};
    if (value.initial != nullptr) {
      if (differ_in_kind(unwrapped(value.initial->type), unwrapped(in.type))) return;  // That is reported.
      in.type = refine(in.type, value.initial->type);
    }
    // Inference forgets the sizes of a state that changes, so only the declaration can tell them.
    const auto& declared = flow_.body.graph->output_label(flow_.first_body_result + index).declared;
    if (has_fixed_shapes() && declared) out.type = refine(out.type, declared->type);
    if (!agree("carried-type", subject, "in the body", in, out)) return;
    if (has_fixed_shapes()) agree_in_shape(Grade::Fault, subject, "in the body", in, out);
    if (!is(Format::Onnx)) agree("result-type", subject, "on its way out", out, {value.result, "is given by the node"});
  }

  const ControlFlow& flow_;
  const Node& node_;
  Findings& findings_;
  bool sound_results_ = true;
};

}  // namespace

void check_boundaries(const Model& model, Findings& findings) {
  for_each_scope(model, [&](const Graph& graph, const Function*) {
    for (const Node* node = graph.first_node(); node != nullptr; node = node->next()) {
      if (const std::optional<ControlFlow> flow = control_flow_of(*node)) BoundaryChecker(*flow, findings).run();
    }
  });
}

}  // namespace lathe::core::check
