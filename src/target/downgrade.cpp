// Lowering the opset takes two passes. The first spells out what the older opset lacks, under the present one, so that
// inference goes on working. The second writes each node as the older opset does.

#include <fmt/core.h>

#include <algorithm>

#include "base/text.h"
#include "ir/dead_code.h"
#include "ir/walk.h"
#include "ops/ops.h"
#include "ops/settings.h"
#include "target/expansion.h"
#include "target/opset.h"

namespace lathe::core::target {
namespace {

/// A value of an attribute that came later than the attribute.
struct LaterValue {
  Op op;
  int since;
  std::string_view attribute;
  std::string_view value;
};

constexpr LaterValue kLaterValues[] = {
    {Op::Pad, 19, "mode", "wrap"},
    {Op::Resize, 19, "coordinate_transformation_mode", "half_pixel_symmetric"},
    {Op::ScatterElements, 18, "reduction", "max"},
    {Op::ScatterElements, 18, "reduction", "min"},
    {Op::ScatterElements, 29, "reduction", "mean"},
    {Op::ScatterND, 18, "reduction", "max"},
    {Op::ScatterND, 18, "reduction", "min"},
    {Op::ScatterND, 29, "reduction", "mean"},
};

/// These make no difference once the first pass is done, or only to types that an opset without them lacks.
constexpr std::string_view kSettledAttributes[] = {"noop_with_empty_axes", "num_outputs", "round_mode", "saturate"};

std::string opset_from(int opset) { return fmt::format("choose opset {} or higher", opset); }

/// The first opset after `older` whose signature of `op` is as wanted.
std::string opset_where(Op op, int older, const std::function<bool(const ops::Signature&)>& holds) {
  for (int opset = older + 1; opset <= ops::newest_opset(); ++opset) {
    const ops::Signature* signature = ops::find_signature(op, opset);
    if (signature != nullptr && !signature->deprecated && holds(*signature)) return opset_from(opset);
  }
  return {};
}

bool allows(const ops::Parameter* parameter, const Value* value) {
  if (value == nullptr || value->type.kind == Type::Kind::Unknown) return true;
  if (parameter == nullptr) return false;
  const Type& type = value->type;
  const ops::AllowedTypes& allowed = parameter->allowed;
  if (type.is_tensor()) return type.element == ElementType::Undefined || ops::contains(allowed.tensor, type.element);
  if (type.kind == Type::Kind::Sequence) return allowed.sequence != 0;
  return type.kind == Type::Kind::Optional ? (allowed.optional_tensor | allowed.optional_sequence) != 0
                                           : allowed.others;
}

class Lowerer {
 public:
  Lowerer(Model& model, int to, const Target& target) : model_(model), from_(model.opset()), to_(to), target_(target) {}

  void run() {
    // Each round spells out the nodes that the one before made. No expansion leads back to itself.
    for (std::size_t first = 0; first < model_.node_id_limit();) {
      const std::size_t next = model_.node_id_limit();
      for_each_standard_node(first, &Lowerer::spell_out);
      erase_dead(model_.graph());
      first = next;
    }
    for_each_standard_node(0, &Lowerer::respell);
    for_each_graph(model_.graph(), [&](const Graph& graph) { require_forwardable_outputs(graph); });
    refusals_.fail_if_any();
    erase_dead(model_.graph());
    model_.set_opset("", to_);
    model_.ir_version = std::min<std::int64_t>(model_.ir_version, ops::ir_version_for(to_));
  }

 private:
  void for_each_standard_node(std::size_t first_id, void (Lowerer::*step)(Node&)) {
    std::vector<Node*> nodes;
    for_each_node(model_.graph(), [&](Node& node) {
      if (!node.is(Op::Other) && node.id() >= first_id) nodes.push_back(&node);
    });
    is_refused_.resize(model_.node_id_limit());
    for (Node* node : nodes) {
      try {
        if (!is_refused_[node->id()]) (this->*step)(*node);
      } catch (const Refusal& refusal) {
        is_refused_[node->id()] = true;
        refusals_.add(*node, from_, to_, refusal);
      }
    }
  }

  bool crosses(int opset) const { return to_ < opset && opset <= from_; }

  void spell_out(Node& node) {
    for (const Expansion& row : expansions_of(node.op())) {
      // GroupNormalization of opset 18 was withdrawn.
      const bool applies = crosses(row.since) || (node.is(Op::GroupNormalization) && to_ < row.since);
      if (applies && expand_node(node, row.expand)) return;
    }
    const ops::Signature* older = ops::find_signature(node.op(), to_);
    const ElementType type = ops::data_type(node);
    if (older == nullptr || type == ElementType::Undefined || target_.runs(node.op(), to_, type)) return;
    const bool is_standard = ops::contains(ops::data_parameter(node.op(), *older).allowed.tensor, type);
    // A node that the target did not run before is meant for another runtime.
    if (is_standard && node.id() < first_new_id_ && !target_.runs(node.op(), from_, type)) return;
    expand_node(node, [&](Expander& e) {
      return in_another_type(e, [&](ElementType other) { return target_.runs(node.op(), to_, other); });
    });
  }

  void respell(Node& node) {
    const ops::Signature* newer = ops::find_signature(node.op(), from_);
    const ops::Signature* older = ops::find_signature(node.op(), to_);
    if (newer == older) return;
    if (newer == nullptr || older == nullptr || older->deprecated) {
      refuse("the standard has no such operator there",
             opset_where(node.op(), to_, [](const ops::Signature&) { return true; }));
    }
    keep_meaning(node);
    move_inputs_to_attributes(node, *newer, *older);
    drop_newer_attributes(node, *older);
    require_types(node, *older);
  }

  /// Where a default, or the name of a mode, has changed.
  void keep_meaning(Node& node) const {
    for (const LaterValue& row : kLaterValues) {
      if (node.is(row.op) && crosses(row.since) && node.get_string(row.attribute) == row.value)
        refuse(fmt::format("it has no {} {} there", row.attribute, quote(row.value)), opset_from(row.since));
    }
    if ((node.is(Op::Softmax) || node.is(Op::LogSoftmax) || node.is(Op::Hardmax)) && crosses(13)) {
      const std::size_t rank = node.input(0)->rank().value_or(0);
      node.set("axis", static_cast<std::int64_t>(rank) - 1);
    } else if (node.is(Op::GridSample) && crosses(20)) {
      if (node.input(0)->rank() != 4) refuse("it takes only images there", opset_from(20));
      const std::string mode(ops::get_string(node, "mode"));
      node.set("mode", mode == "nearest" ? mode : "bi" + mode);
    } else if (node.is(Op::DFT) && crosses(20) && node.input(2) == nullptr) {
      node.set("axis", std::int64_t{-2});
    } else if (node.is(Op::RoiAlign) && crosses(16)) {
      if (ops::get_string(node, "coordinate_transformation_mode") != "output_half_pixel")
        refuse("it does not shift by half a pixel there", opset_from(16));
      node.remove_attribute("coordinate_transformation_mode");
    } else if (node.is(Op::Resize) && crosses(13)) {
      // An empty tensor stood for an omitted input.
      for (const std::size_t port : {1, 2}) {
        if (node.input(port) == nullptr)
          node.set_input(port, model_.graph().add_initializer({}, Tensor::of<float>({0}, {})));
      }
    }
  }

  void move_inputs_to_attributes(Node& node, const ops::Signature& newer, const ops::Signature& older) const {
    Values inputs = node.inputs();
    for (; std::ssize(inputs) > older.max_inputs; inputs.pop_back()) {
      if (inputs.back() == nullptr) continue;
      const std::string_view name = newer.input(inputs.size() - 1)->name;
      const std::string advice = opset_where(
          node.op(), to_, [&](const ops::Signature& each) { return each.max_inputs >= std::ssize(inputs); });
      const ops::AttributeSignature* attribute = older.attribute(name);
      if (attribute == nullptr) refuse(fmt::format("it has no input {} there", name), advice);
      const auto numbers = ops::ints_of(*inputs.back());
      if (!numbers) refuse(fmt::format("its input {} must be a constant there", name), advice);
      if (attribute->type == ops::AttributeType::Int && numbers->size() == 1) {
        node.set(name, numbers->front());
      } else if (!numbers->empty() || attribute->required) {
        node.set(name, *numbers);
      }
    }
    node.set_inputs(inputs);
  }

  bool has_no_effect(const Node& node, const Attribute& attribute) const {
    if (std::ranges::count(kSettledAttributes, attribute.name) != 0) return true;
    if (attribute.name == "dilations")
      return std::ranges::all_of(node.get_ints("dilations"), [](std::int64_t step) { return step == 1; });
    if (ops::has_trait(node, ops::kQuantizes) && (attribute.name == "axis" || attribute.name == "output_dtype"))
      return true;
    return ops::same(ops::read_setting(node, attribute.name), ops::fixed_default(node.op(), from_, attribute.name));
  }

  void drop_newer_attributes(Node& node, const ops::Signature& older) const {
    const ops::Signature& newer = *ops::find_signature(node.op(), from_);
    for (const Attribute& attribute : Attributes(node.attributes())) {
      if (older.attribute(attribute.name) != nullptr || newer.attribute(attribute.name) == nullptr) continue;
      if (!has_no_effect(node, attribute)) {
        const auto has_it = [&](const ops::Signature& each) { return each.attribute(attribute.name) != nullptr; };
        refuse(fmt::format("it has no attribute {} there", quote(attribute.name)), opset_where(node.op(), to_, has_it));
      }
      node.remove_attribute(attribute.name);
    }
  }

  void require_types(const Node& node, const ops::Signature& older) const {
    for (const bool is_input : {true, false}) {
      const Values& values = is_input ? node.inputs() : node.outputs();
      for (std::size_t port = 0; port < values.size(); ++port) {
        const auto takes = [&](const ops::Signature& each) {
          return allows(is_input ? each.input(port) : each.output(port), values[port]);
        };
        if (takes(older)) continue;
        const Type& type = values[port]->type;
        const std::string what = type.is_tensor()                    ? std::string(to_string(type.element))
                                 : type.kind == Type::Kind::Sequence ? "sequence"
                                                                     : "optional";
        refuse(fmt::format("it {} no {} there", is_input ? "takes" : "gives", what),
               opset_where(node.op(), to_, takes));
      }
    }
    if (std::ssize(node.inputs()) < older.min_inputs) refuse("it needs more inputs there");
  }

  /// The writer forwards such an output with an Identity.
  void require_forwardable_outputs(const Graph& graph) {
    const std::vector<bool> forwarded = forwarded_outputs(graph);
    const ops::Parameter* identity = ops::find_signature(Op::Identity, to_)->input(0);
    for (std::size_t i = 0; i < forwarded.size(); ++i) {
      if (!forwarded[i] || allows(identity, graph.outputs()[i])) continue;
      Node* node = graph.outputs()[i]->graph().add_node(Op::Identity, {graph.outputs()[i]});
      refusals_.add(*node, from_, to_, {"it takes no " + to_string(graph.outputs()[i]->type) + " there", {}});
    }
  }

  Model& model_;
  int from_;
  int to_;
  const Target& target_;
  std::size_t first_new_id_ = model_.node_id_limit();
  Refusals refusals_;
  std::vector<bool> is_refused_;  // By node id.
};

}  // namespace

void lower_opset(Model& model, int opset, const Target& target) { Lowerer(model, opset, target).run(); }

}  // namespace lathe::core::target
