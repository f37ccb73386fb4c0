#include "target/opset.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/failure.h"
#include "base/text.h"
#include "ir/walk.h"
#include "ops/calls.h"
#include "ops/ops.h"
#include "ops/signature.h"
#include "target/upgrade.h"

namespace lathe::core::target {
namespace {

/// The checker lets a withdrawn operator pass, and a fault in a function, but the steps read a node's ports.
void require_ports(const Node& node, int from) {
  const ops::Signature* signature = ops::find_signature(node.op(), from);
  if (signature == nullptr) return;
  for (const bool inputs : {true, false}) {
    const auto parameters = inputs ? signature->inputs : signature->outputs;
    for (std::size_t port = 0; port < parameters.size(); ++port) {
      const bool given = (inputs ? node.input(port) : node.output(port)) != nullptr;
      if (given || parameters[port].arity != ops::Parameter::Single) continue;
      refuse(fmt::format("its {} {} is missing", inputs ? "input" : "output", parameters[port].name),
             "`graphlathe check` lists the model's faults");
    }
  }
}

/// Refuses a node that has had its steps and still does not suit the new opset.
void require_valid(const Node& node, int from, int to) {
  const ops::Signature* signature = ops::find_signature(node.op(), to);
  if (signature != nullptr && signature == ops::find_signature(node.op(), from)) return;
  if (signature == nullptr || signature->deprecated) refuse("the standard has no such operator there");
  for (const Attribute& attribute : node.attributes()) {
    if (signature->attribute(attribute.name) == nullptr) {
      refuse(fmt::format("it has no attribute {} there", quote(attribute.name)));
    }
  }
  const ElementType type = ops::data_type(node);
  if (type == ElementType::Undefined || ops::contains(ops::data_parameter(node.op(), *signature).allowed.tensor, type))
    return;
  refuse(fmt::format("it takes no {} there", to_string(type)),
         fmt::format("choose an opset below {}", signature->since));
}

class Raiser {
 public:
  explicit Raiser(int to) : to_(to) {}

  void raise(Graph& graph, int from) {
    std::vector<Node*> nodes;
    for_each_node(graph, [&](Node& node) {
      if (is_default_domain(node.domain()) && graph.model().function(node) == nullptr) nodes.push_back(&node);
    });
    for (Node* node : nodes) raise(*node, from);
  }

  void finish() const { refusals_.fail_if_any(); }

 private:
  void raise(Node& node, int from) {
    const Op op = node.op();
    Upgrade upgrade(node, from, to_);
    try {
      require_ports(node, from);
      for (const UpgradeStep& step : upgrade_steps()) {
        if (upgrade.is_done() || step.op != upgrade.node().op() || step.since <= from || step.since > to_) continue;
        if (ops::find_signature(op, from) == nullptr) refuse("the old opset has no such operator");
        step.apply(upgrade);
      }
      require_valid(upgrade.node(), from, to_);
    } catch (const Refusal& refusal) {
      refusals_.add(upgrade.node(), from, to_, refusal);
    }
  }

  int to_;
  Refusals refusals_;
};

}  // namespace

void require_reachable(int opset, const Target& target) {
  const int newest = std::min(target.newest_opset(), default_target().newest_opset());
  if (opset >= kOldestOpset && opset <= newest) return;
  fail_usage("opset-range", fmt::format("expected an opset from {} to {}, found {}", kOldestOpset, newest, opset));
}

void raise_opset(Model& model, int opset, const Target& target) {
  if (opset == model.opset()) return;
  require_reachable(opset, target);
  leave_early_opset(model, opset);
  LATHE_ASSERT(opset > model.opset() && opset >= kOldestRaisedOpset);
  // Up to IR version 3 every initializer is an input, and yet a constant.
  if (model.ir_version < 4) for_each_graph(model.graph(), [](Graph& graph) { graph.freeze_initializers(); });
  ops::infer_model(model, true);

  Raiser raiser(opset);
  raiser.raise(model.graph(), model.opset());
  for (Function& function : model.functions) {
    const int from = ops::opset_of(function);
    if (from == 0 || from >= opset) continue;
    raiser.raise(*function.body, from);
    for (OpsetImport& import : function.opsets) {
      if (is_default_domain(import.domain)) import.version = opset;
    }
  }
  raiser.finish();
  model.set_opset("", opset);
  model.ir_version = std::max<std::int64_t>(model.ir_version, ops::ir_version_for(opset));
}

const Attribute* Upgrade::attribute(std::string_view name) const {
  const Attribute* found = node_->attribute(name);
  if (found != nullptr && found->get<AttributeReference>() != nullptr) {
    refuse(fmt::format("its attribute {} comes from the function's caller", quote(name)), "inline the functions too");
  }
  return found;
}

Value* Upgrade::constant(Tensor tensor) const {
  Graph& main = node_->model().graph();
  // A function has no initializers.
  if (!main.encloses(node_->graph())) return add(Op::Constant, {}, {{"value", std::move(tensor)}});
  return main.add_initializer(node_->type(), std::move(tensor));
}

Value* Upgrade::scalar_like_input(float number) const {
  const ElementType type = node_->input(0)->element();
  if (is_float(type) || is_integer(type)) return constant(Tensor::scalar(type, number));
  if (to < 15) refuse("the element type of its input is not known", "choose opset 15 or higher");
  return add(Op::CastLike, {constant(Tensor::scalar(ElementType::Float32, number)), node_->input(0)});
}

Value* Upgrade::add(Op op, const Values& inputs, Attributes attributes) const {
  Node* added = node_->graph().add_node(op, inputs, 1, node_);
  for (Attribute& attribute : attributes) added->set(std::move(attribute));
  return added->output();
}

void Upgrade::list_to_input(std::string_view name, std::size_t port) const {
  if (attribute(name) == nullptr) return;
  const Ints list = node_->get_ints(name);
  const ops::Signature* signature = ops::find_signature(node_->op(), to);
  const bool required = signature != nullptr && static_cast<int>(port) < signature->min_inputs;
  if (!list.empty() || required) node_->set_input(port, constant(Tensor::vector(list)));
  node_->remove_attribute(name);
}

void Upgrade::replace_with(Value* value) {
  value->set_name(node_->output()->name());
  value->producer()->set_name(node_->name());
  value->type = node_->output()->type;
  node_->output()->replace_uses_with(value);
  node_->graph().erase(*node_);
  node_ = value->producer();
  is_done_ = true;
}

}  // namespace lathe::core::target
