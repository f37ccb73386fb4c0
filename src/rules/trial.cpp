#include "rules/trial.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "base/text.h"
#include "ops/ops.h"
#include "ops/registry.h"
#include "rules/instantiation.h"

namespace lathe::core::rules {
namespace {

constexpr std::size_t kShownElements = 12;
/// A rule's right side may ask for any size on the way to its result.
constexpr std::int64_t kMostComputed = 1 << 20;

/// `result` with NaN wherever it is infinite, has nearly overflowed or underflowed, or is a power of 0.
Tensor poisoned(const ops::Evaluation& evaluation, Tensor result) {
  if (!is_float(result.type())) return result;
  const Op op = evaluation.op;
  if (op == Op::Pow) {
    const Tensor& base = evaluation.inputs[0];
    const Tensor marked = ops::evaluate(Op::Mul, {result, ops::evaluate(Op::Div, {base, base})});
    if (marked) result = marked;
  }
  const bool may_underflow =
      op == Op::Exp || op == Op::Pow || op == Op::Softmax || op == Op::Sigmoid || op == Op::Softplus;
  std::vector<double> elements = result.to_reals();
  for (double& element : elements) {
    if (std::fabs(element) > 1e100 || (may_underflow && std::fabs(element) < 1e-100)) element = std::nan("");
  }
  return Tensor::from_reals(result.type(), result.dims(), elements);
}

/// Kernels rely on the checks of the shape function, which has not seen the axes or sizes that a variable gives.
bool takes_its_operands(const Node& node, const ops::Evaluation& evaluation) {
  const auto is_unseen = [](const Value* input) {
    return input != nullptr && is_integer(input->element()) && input->constant() == nullptr;
  };
  const Values& inputs = node.inputs();
  if (inputs.empty() || ops::has_trait(node.op(), ops::kElementwise)) return true;
  if (std::none_of(inputs.begin() + 1, inputs.end(), is_unseen)) return true;
  Model scratch;
  scratch.set_opset("", evaluation.opset);
  Values constants;
  for (const Tensor& input : evaluation.inputs)
    constants.push_back(input ? scratch.graph().add_initializer({}, input) : nullptr);
  Node* copy = scratch.graph().add_node(node.op(), constants, node.outputs().size());
  for (const Attribute& attribute : node.attributes()) copy->set(attribute);
  ops::infer(*copy);
  return copy->output()->type.static_dims() == node.output()->type.static_dims();
}

/// The tensor of each value, by its id; none at all where a node cannot be computed.
std::vector<Tensor> compute(const Model& model, bool poison) {
  std::vector<Tensor> tensors(model.value_id_limit());
  for (const Value* leaf : model.graph().initializers()) tensors[leaf->id()] = leaf->tensor;
  for (const Node* node : model.graph().nodes()) {
    const ops::Operator* known = ops::find_operator(node->op());
    if (known == nullptr || known->evaluate == nullptr || !ops::is_deterministic(*node)) return {};
    ops::Evaluation evaluation{node->op(), model.opset(), node->attributes(), {}, {}};
    for (const Value* input : node->inputs())
      evaluation.inputs.push_back(input != nullptr ? tensors[input->id()] : Tensor());
    for (const Value* output : node->outputs()) {
      if (!output->type.static_dims() || output->element() == ElementType::Undefined) return {};
      if (!at_most(element_count(*output->shape()), kMostComputed)) return {};
      evaluation.outputs.push_back(output->type);
    }
    if (!takes_its_operands(*node, evaluation)) return {};
    const std::vector<Tensor> results = known->evaluate(evaluation);
    if (results.empty() || !results[0] || !results[0].is_real()) return {};
    tensors[node->output()->id()] = poison ? poisoned(evaluation, results[0]) : results[0];
  }
  return tensors;
}

std::string show(double number, ElementType type) {
  return type == ElementType::Float32 ? fmt::format("{}", static_cast<float>(number)) : fmt::format("{}", number);
}

std::string show(const Tensor& tensor) {
  std::vector<std::string> parts;
  for (const double element : tensor.to_reals()) {
    parts.push_back(parts.size() < kShownElements ? show(element, tensor.type()) : "...");
    if (parts.size() > kShownElements) break;
  }
  return fmt::format("{} {{{}}}", to_string(Type::of(tensor)), join(parts, ", "));
}

/// `Transpose[perm=[1,0]]`; empty for a node that has no settings.
std::string show_settings(const Node& node) {
  std::vector<std::string> parts;
  for (const std::string_view name : ops::setting_names(node.op())) {
    const Datum value = ops::read_setting(node, name);
    if (const auto* list = std::get_if<Ints>(&value)) parts.push_back(fmt::format("{}={}", name, to_string(*list)));
    if (const auto* text = std::get_if<std::string>(&value)) parts.push_back(fmt::format("{}={}", name, quote(*text)));
    if (const auto number = ops::to_number(value)) parts.push_back(fmt::format("{}={:g}", name, *number));
  }
  return parts.empty() ? "" : fmt::format("{}[{}]", node.type(), join(parts, ", "));
}

}  // namespace

std::optional<Trial> Trial::run(const Rule& rule, Sample sample) {
  if (sample.root == nullptr) return std::nullopt;
  Trial trial(rule, std::move(sample));
  const Model& model = *trial.sample_.model;
  ops::Builder builder(model.graph());
  analysis::Ranges ranges(analysis::Assume::Defaults);
  const bool fired = find_match(rule.pattern, *trial.sample_.root, {ranges, ranges}, [&](const Match& match) {
    Instantiation built(rule, match, builder);
    if (built.result() == nullptr) return false;
    built.keep();
    trial.result_ = built.result();
    trial.matched_.assign(match.values.begin(), match.values.begin() + std::ssize(rule.pattern.slots));
    return true;
  });
  if (fired) trial.tensors_ = compute(model, false);
  if (trial.tensors_.empty()) return std::nullopt;
  const Tensor& left = trial.tensors_[trial.matched_[0]->id()];
  const Tensor& right = trial.tensors_[trial.result_->id()];
  trial.type = left.type();
  trial.same_shape = left.dims() == right.dims();
  trial.left = left.to_reals();
  trial.right = right.to_reals();
  return trial;
}

std::vector<bool> Trial::defined() const {
  std::vector<bool> places(left.size());
  const std::vector<Tensor> careful = compute(*sample_.model, true);
  if (careful.empty()) return places;
  const std::vector<double> elements = careful[matched_[0]->id()].to_reals();
  for (std::size_t i = 0; i < places.size(); ++i) places[i] = elements[i] == left[i];
  return places;
}

double Trial::largest_magnitude() const {
  double largest = 0;
  for (const Tensor& tensor : tensors_) {
    if (!tensor || !is_float(tensor.type())) continue;
    for (const double element : tensor.to_reals())
      largest = std::isfinite(element) ? std::max(largest, std::fabs(element)) : largest;
  }
  return largest;
}

std::vector<std::string> Trial::describe(std::size_t element) const {
  const Tensor& whole = tensors_[matched_[0]->id()];
  const bool one_element =
      same_shape && all_operations(*rule_, [](const Operation& op) { return op.is_elementwise(); });
  const auto show_part = [&](const Value& value) {
    const Tensor& tensor = tensors_[value.id()];
    const Tensor spread = one_element ? ops::evaluate(Op::Expand, {tensor, Tensor::vector(whole.dims())}) : Tensor();
    return spread && spread.count() == whole.count() ? show(spread.to_reals()[element], tensor.type()) : show(tensor);
  };
  std::vector<std::string> given;
  for (std::size_t id = 0; id < matched_.size(); ++id) {
    const Slot& slot = rule_->pattern.slots[id];
    if (slot.kind == Slot::Kind::Number || slot.first != id) continue;
    const bool is_operator = slot.kind == Slot::Kind::Operator;
    given.push_back(is_operator ? show_settings(*matched_[id]->producer())
                                : slot.name + " = " + show_part(*matched_[id]));
  }
  std::erase(given, "");
  std::vector<std::string> lines{fmt::format("with {}", join(given, ", ")),
                                 fmt::format("the left side gives {}", show_part(*matched_[0])),
                                 fmt::format("the right side gives {}", show_part(*result_))};
  if (one_element) lines[0] += fmt::format(" in {}", to_string(matched_.back()->element()));
  if (!one_element && same_shape && element >= kShownElements) {
    lines.push_back(
        fmt::format("element {} is {} against {}", element, show(left[element], type), show(right[element], type)));
  }
  return lines;
}

}  // namespace lathe::core::rules
