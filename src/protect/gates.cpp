#include "protect/gates.h"

#include <fmt/core.h>

#include <algorithm>
#include <unordered_map>

#include "graphlathe/protect.h"
#include "ir/dead_code.h"
#include "ir/walk.h"
#include "ops/signature.h"
#include "protect/emitter.h"

namespace lathe::core::protect {
namespace {

constexpr std::int64_t kTokenBytes = std::tuple_size_v<Token>;
constexpr std::int64_t kTokenBits = kTokenBytes * 8;

/// A matrix of zeros and ones, with a row for each bit of the token and a column for each gate. A gate's bit is the
/// parity of the token's bits that its column picks. It is drawn without regard to the token, and so tells nothing.
class Mixer {
 public:
  Mixer(std::size_t gates, Random& random) : gates_(gates), entries_(kTokenBits * gates) {
    for (std::size_t bit = 0; bit < kTokenBits; ++bit) {
      const std::span row = std::span(entries_).subspan(bit * gates, gates);
      // Left to chance alone, some wrong bit might turn few gates or none.
      while (static_cast<std::size_t>(std::count(row.begin(), row.end(), 1)) * 3 < gates) {
        for (std::uint8_t& entry : row) entry = static_cast<std::uint8_t>(random.below(2));
      }
    }
  }

  bool gate_bit(std::size_t gate, std::string_view token) const {
    unsigned parity = 0;
    for (std::size_t bit = 0; bit < kTokenBits; ++bit) {
      parity ^= entries_[bit * gates_ + gate] & static_cast<unsigned char>(token[bit / 8]) >> bit % 8;
    }
    return parity != 0;
  }

  /// Adds the token input, and gives all the gates' bits. It computes in floats, which every opset and runtime has,
  /// and on whole numbers up to 256, which even float16 holds.
  Value* emit_bits(Graph& graph) const {
    const Type type = Type::tensor(ElementType::UInt8, Shape{kTokenBytes});
    Value* token = graph.add_input(kTokenInput, type);
    token->edit_details().declared = Declaration{type};
    const Emitter emit(graph, graph.first_node());
    const auto is_odd = [&](Value* number) {
      Value* half = emit.op(Op::Mul, {number, emit.real(0.5)});
      return emit.op(Op::Greater, {half, emit.op(Op::Floor, {half})});
    };
    const auto count = static_cast<std::int64_t>(gates_);
    Value* bytes = emit.op(Op::Reshape, {emit.cast(token, ElementType::Float32), emit.ints({kTokenBytes, 1})});
    Value* shifts = emit.constant(Tensor::of<float>({8}, {1, 0x1p-1, 0x1p-2, 0x1p-3, 0x1p-4, 0x1p-5, 0x1p-6, 0x1p-7}));
    Value* bits = emit.cast(is_odd(emit.op(Op::Floor, {emit.op(Op::Mul, {bytes, shifts})})), ElementType::Float32);
    Value* matrix = emit.cast(emit.constant(Tensor::of({kTokenBits, count}, entries_)), ElementType::Float32);
    Value* sums = emit.op(Op::MatMul, {emit.op(Op::Reshape, {bits, emit.ints({1, kTokenBits})}), matrix});
    return is_odd(emit.op(Op::Reshape, {sums, emit.ints({count})}));
  }

 private:
  std::size_t gates_;
  std::vector<std::uint8_t> entries_;
};

Value* emit_other_operator(const Emitter& emit, const Node& node, Op op, Value* input) {
  const ops::Signature* signature = ops::find_signature(op, node.model().opset());
  Attributes attributes = node.attributes();
  std::erase_if(attributes, [&](const Attribute& each) { return signature->attribute(each.name) == nullptr; });
  return emit.op(op, {input}, std::move(attributes));
}

/// Both sides are built by the same steps, so that nothing in their form tells them apart.
Graph* make_side(const Site& site, bool real) {
  Graph& side = *site.head->model().new_graph();
  const Emitter emit(side);
  std::unordered_map<const Value*, Value*> copies;
  for (const Weight& weight : site.weights) {
    copies[weight.value] =
        side.add_initializer("", (real ? *weight.value->constant() : weight.decoy).with_spelling({}));
  }
  for (const Node* node : site.nodes) {
    Values inputs = node->inputs();
    for (Value*& input : inputs) input = copies.contains(input) ? copies[input] : input;
    const bool swapped = !real && site.weights.empty() && node == site.head;
    copies[node->output()] = swapped ? emit_other_operator(emit, *node, site.decoy_op, inputs[0])
                                     : emit.op(node->op(), inputs, node->attributes());
  }
  side.add_output(copies[site.output()]);
  if (const ElementType element = site.output()->element(); element != ElementType::Undefined) {
    side.output_label(0).declared = Declaration{Type::tensor(element)};
  }
  return &side;
}

/// What goes into the site from outside.
Value* activation_of(const Site& site) {
  Value* input = site.head->input(0);
  return input->producer() == site.nodes.front() ? site.nodes.front()->input(0) : input;
}

Value* call_predicate(const Site& site, Value* first, Value* second) {
  Graph& graph = site.head->graph();
  Value* truth = graph.add_node(kPredicateDomain, kPredicateName, {first, second}, 1, site.nodes.back())->output();
  truth->edit_details().declared = Declaration{Type::tensor(ElementType::Bool, Shape{})};
  graph.stored_value_info.emplace_back(truth, "");
  return truth;
}

void drop_notes(Value& value) {
  if (!value.details().declared) return;
  std::optional<Declaration>& declared = value.edit_details().declared;
  declared->extra.clear();
  // A runtime works out all other types by itself, and their dimensions are often named after operators.
  if (!value.is_input() && value.producer(Op::Other) == nullptr) declared.reset();
}

void drop_notes(Node& node) {
  node.set_name("");
  if (!node.details().extra.empty()) node.edit_details().extra.clear();
  const Tensor* tensor = node.is(Op::Constant) ? node.get<Tensor>("value") : nullptr;
  if (tensor != nullptr) node.set("value", tensor->with_spelling({}));
}

}  // namespace

void build_gates(Model& model, const std::vector<Site>& sites, std::string_view token, const Predicate* predicate,
                 Random& random) {
  const Mixer mixer(sites.size(), random);
  Value* bits = token.empty() ? nullptr : mixer.emit_bits(model.graph());
  std::unordered_map<const Graph*, Value*> earlier_activations;
  for (std::size_t gate = 0; gate < sites.size(); ++gate) {
    const Site& site = sites[gate];
    const Emitter emit(site.head->graph(), site.nodes.back());
    // Without a token, a bit in plain sight keeps the real sides from being all the same side.
    bool truth = bits != nullptr ? mixer.gate_bit(gate, token) : random.below(2) == 1;
    Value* condition = bits != nullptr ? emit.op(Op::Gather, {bits, emit.integer(static_cast<std::int64_t>(gate))})
                                       : emit.constant(Tensor::scalar(ElementType::Bool, truth ? 1 : 0));
    if (predicate != nullptr) {
      Value* activation = activation_of(site);
      Value* earlier = std::exchange(earlier_activations[&site.head->graph()], activation);
      condition = emit.op(Op::Xor, {condition, call_predicate(site, activation, earlier ? earlier : activation)});
      truth = truth != predicate->truth();
    }
    Graph* then_side = make_side(site, truth);
    Graph* else_side = make_side(site, !truth);
    replace_site(site, emit.op(Op::If, {condition}, {{"then_branch", then_side}, {"else_branch", else_side}}));
  }
}

void replace_site(const Site& site, Value* value) {
  site.output()->replace_uses_with(value);
  erase_dead_from(site.nodes.back());
  for (const Weight& weight : site.weights) {
    if (weight.value->is_initializer()) weight.value->graph().erase(*weight.value);
  }
}

void anonymize(Model& model) {
  std::size_t count = 0;
  for_each_graph(model.graph(), [&](Graph& graph) {
    const bool is_main = &graph == &model.graph();
    Values values = graph.initializers();
    for (Value* value : values) {
      if (value->tensor) value->tensor = value->tensor.with_spelling({});
    }
    values.insert(values.end(), graph.inputs().begin(), graph.inputs().end());
    for (Node* node : graph.nodes()) {
      drop_notes(*node);
      values.insert(values.end(), node->outputs().begin(), node->outputs().end());
    }
    core::erase(values, nullptr);
    for (Value* value : values) {
      drop_notes(*value);
      if (!is_main || !value->is_input()) value->set_name(fmt::format("v{}", count++));
    }
    for (std::size_t i = 0; i < graph.outputs().size(); ++i) {
      OutputLabel& label = graph.output_label(i);
      if (label.declared) label.declared->extra.clear();
      if (!is_main) label.name = fmt::format("v{}", count++);
    }
    std::erase_if(graph.stored_value_info, [](const auto& entry) {
      return entry.first == nullptr || entry.first->erased() || !entry.first->details().declared;
    });
    graph.extra.clear();
    if (!is_main) graph.name = fmt::format("g{}", count++);
  });
}

}  // namespace lathe::core::protect
