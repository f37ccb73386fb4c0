#include "rules/sample.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>
#include <numeric>

#include "base/checked.h"
#include "ops/ops.h"
#include "rules/draft.h"

namespace lathe::core::rules {
namespace {

using enum ElementType;
using Settings = std::map<std::string, Datum, std::less<>>;

/// A pattern's own settings may ask for any size.
constexpr std::int64_t kMaxElements = 1 << 16;

Ints shuffled(Ints list, Random& random) {
  for (std::size_t i = list.size(); i > 1; --i) std::swap(list[i - 1], list[random.below(i)]);
  return list;
}

Ints permutation(std::size_t rank, Random& random) {
  Ints axes(rank);
  std::iota(axes.begin(), axes.end(), 0);
  return random.chance(0.15) ? axes : shuffled(axes, random);
}

/// At least one, if there is any.
Ints some_axes(std::size_t rank, Random& random) {
  Ints axes = permutation(rank, random);
  axes.resize(std::min(rank, random.chance(0.6) ? 1 : 1 + random.below(rank)));
  for (std::int64_t& axis : axes) axis -= random.chance(0.3) ? static_cast<std::int64_t>(rank) : 0;
  return axes;
}

/// A list with one number for each of `count`; often all are `neutral`, so that the operator does nothing.
Ints some_numbers(std::size_t count, std::int64_t neutral, std::initializer_list<std::int64_t> others, Random& random) {
  Ints list(count, neutral);
  const double share = random.pick({0.0, 0.5, 0.5, 1.0});
  for (std::int64_t& number : list) number = random.chance(share) ? random.pick(others) : neutral;
  return list;
}

Ints some_target(const Ints& dims, Random& random) {
  Ints target = random.chance(0.6) ? dims : shuffled(dims, random);
  if (target.size() > 1 && random.chance(0.3)) {
    target[1] *= target[0];
    target.erase(target.begin());
  }
  if (random.chance(0.3)) target.insert(target.begin() + random.between(0, std::ssize(target)), 1);
  if (!target.empty() && random.chance(0.4)) target[random.below(target.size())] = random.pick({0, -1});
  return target;
}

Ints some_expansion(Ints dims, Random& random) {
  for (std::int64_t& size : dims) size = random.chance(0.5) ? size : size == 1 ? random.between(2, 3) : 1;
  if (random.chance(0.3)) dims.insert(dims.begin(), random.between(1, 2));
  return dims;
}

Ints some_unit_axes(const Ints& dims, Random& random) {
  Ints axes;
  for (std::size_t axis = 0; axis < dims.size(); ++axis) {
    if (dims[axis] == 1 && (axes.empty() || random.chance(0.5))) axes.push_back(static_cast<std::int64_t>(axis));
  }
  return axes;
}

/// The settings that must fit the operand's shape, or each other.
Settings fitting_settings(Op op, const Ints& dims, Random& random) {
  constexpr std::int64_t kFar = std::numeric_limits<std::int64_t>::max();
  const std::size_t rank = dims.size();
  switch (op) {
    case Op::Transpose: return random.chance(0.85) ? Settings{{"perm", permutation(rank, random)}} : Settings();
    case Op::Reshape: return {{"shape", some_target(dims, random)}};
    case Op::Expand: return {{"shape", some_expansion(dims, random)}};
    case Op::Tile: return {{"repeats", some_numbers(rank, 1, {2}, random)}};
    case Op::Squeeze: return {{"axes", some_unit_axes(dims, random)}};
    case Op::Unsqueeze: return {{"axes", Ints{random.between(-1, static_cast<std::int64_t>(rank))}}};
    case Op::Clip:
      return {{"min", random.pick({-3.0, -1.0, 0.0, 0.0, 1.0})}, {"max", random.pick({-1.0, 1.0, 2.0, 6.0})}};
    case Op::Gelu: return {{"approximate", random.pick({"none", "tanh"})}};
    case Op::Pad:
      return {{"pads", some_numbers(2 * rank, 0, {1, 1, 1, 2, random.pick({1, -1})}, random)},
              {"mode", random.pick({"constant", "constant", "constant", "edge"})},
              {"value", random.pick({0.0, 0.0, 1.0})}};
    case Op::Slice: {
      const Ints axes = some_axes(rank, random);
      return {{"axes", axes},
              {"starts", some_numbers(axes.size(), 0, {1, 1, 2, -1, -2}, random)},
              {"ends", some_numbers(axes.size(), kFar, {1, 2, 3, -1, -kFar}, random)},
              {"steps", some_numbers(axes.size(), 1, {1, 2, -1}, random)}};
    }
    default:
      return ops::has_trait(op, ops::kReduces) && random.chance(0.85) ? Settings{{"axes", some_axes(rank, random)}}
                                                                      : Settings();
  }
}

ElementType some_type(Random& random) {
  return random.pick({Float16, Float32, Float64, Int8, UInt8, Int32, Int64, Bool});
}

/// A rule that does not mention an attribute claims to hold whatever it is.
void vary_attributes(const ops::Signature& signature, std::size_t rank, Settings& settings, Random& random) {
  for (const ops::AttributeSignature& attribute : signature.attributes) {
    if (!attribute.required && random.chance(0.5)) continue;
    const std::string name(attribute.name);
    if (name == "axis") {
      if (rank > 0) settings.emplace(name, some_axes(rank, random).front());
    } else if (attribute.type == ops::AttributeType::Int) {
      settings.emplace(name, name == "to" ? static_cast<std::int64_t>(some_type(random)) : random.between(0, 1));
    } else if (attribute.type == ops::AttributeType::Float) {
      settings.emplace(name, random.pick({0.125, 0.5, 1.0, 2.0}));
    }
  }
}

class Drawing {
 public:
  Drawing(const Template& pattern, const Recipe& recipe, Random& random, Model& model)
      : slots_(pattern.slots), recipe_(recipe), random_(random), builder_(model.graph()), values_(slots_.size()) {
    const bool square = random.chance(0.4);
    dims_.assign(random.below(5), random.between(2, 3));
    for (std::int64_t& size : dims_) size = square ? size : random.between(1, 3);
    // Many elements at once find the rare numbers on which a rule fails.
    if (!dims_.empty() && dims_.size() < 3 && random.chance(0.3)) dims_.back() = 48;
  }

  Value* make(SlotId id, ElementType type) {
    const Slot& slot = slots_[id];
    if (slot.first != id) return values_[slot.first];
    if (slot.kind == Slot::Kind::Operator) return values_[id] = make_operator(id, type);
    if (slot.kind == Slot::Kind::Variable) return values_[id] = variable(type, some_dims());
    const Ints dims = random_.chance(0.6) || is_setting(id) ? Ints() : some_dims();
    if (slot.kind == Slot::Kind::Constant) return values_[id] = builder_.constant(numbers(type, dims));
    if (!ops::in_type(slot.number, type)) return nullptr;
    const std::vector<double> elements(static_cast<std::size_t>(checked_count(dims).value_or(0)), slot.number);
    return values_[id] = builder_.constant(Tensor::from_reals(type, dims, elements));
  }

 private:
  bool is_setting(SlotId id) const {
    const Slot& parent = slots_[slots_[id].parent];
    return parent.operands.front() != id && ops::has_trait(parent.operation.ops.front(), ops::kSettingInputs);
  }

  /// The sample's shape, or one that broadcasts to it.
  Ints some_dims() {
    if (random_.chance(0.7)) return dims_;
    Ints dims(dims_.begin() + random_.between(0, std::ssize(dims_)), dims_.end());
    for (std::int64_t& size : dims) size = random_.chance(0.4) ? 1 : size;
    return dims;
  }

  /// A rule is likeliest to fail near a number that it names. 0 if the slot that is drawn has none.
  double own_number() {
    const Slot& slot = slots_[random_.below(slots_.size())];
    return slot.settings.empty()
               ? slot.number
               : ops::to_number(slot.settings[random_.below(slot.settings.size())].literal).value_or(0);
  }

  double magnitude(ElementType type) {
    if (recipe_.magnitudes == Magnitudes::Small) {
      const double own = std::fabs(own_number()) * random_.pick({0.5, 1.0, 1.0, 2.0});
      if (type == Float64 ? std::isnormal(own) : own >= 1e-4 && own <= 1e4) return own;
      return static_cast<double>(random_.between(0, 8)) / 2;
    }
    if (!is_float(type)) return static_cast<double>(random_.between(0, 127));
    if (recipe_.magnitudes == Magnitudes::Ordinary)
      return random_.chance(0.08) ? 0 : std::pow(10, 8 * random_.real() - 4);
    return random_.chance(0.5) ? std::pow(10, 76 * random_.real() - 38)
                               : random_.pick({0.0, 1.0, 2.0, 3e38, HUGE_VAL, std::nan("")});
  }

  /// Often all are of one sign, or none is 0, or no guard about ranges would ever hold.
  Tensor numbers(ElementType type, const Ints& dims) {
    const double negative = is_unsigned(type) ? 0 : random_.pick({0.0, 0.0, 0.5, 0.5, 0.5, 1.0});
    const bool without_zero = random_.chance(0.4);
    std::vector<double> elements(static_cast<std::size_t>(checked_count(dims).value_or(0)));
    for (double& element : elements) {
      element = type == Bool ? random_.real() - negative : magnitude(type);
      if (type == Bool) {
        element = element > 0 ? 1 : 0;
      } else {
        if (!is_float(type)) element = std::ceil(element);
        if (element == 0 && without_zero) element = 1;
        if (element != 0 && random_.chance(negative)) element = -element;
      }
    }
    return Tensor::from_reals(type, dims, elements);
  }

  Value* variable(ElementType type, const Ints& dims) {
    Value* value = builder_.constant(numbers(type, dims));
    builder_.graph().add_input(*value);
    return value;
  }

  ElementType operand_type(const ops::Signature& signature, std::size_t port, ElementType wanted) {
    const ops::Parameter* parameter = signature.input(port);
    if (parameter == nullptr) return wanted;
    if (signature.name == "Cast" || signature.name == "CastLike")
      return random_.chance(0.3) ? recipe_.type : some_type(random_);
    const bool gives_it = parameter->type_variable == signature.output(0)->type_variable;
    for (const ElementType type : {gives_it ? wanted : recipe_.type, Bool, Int64}) {
      if (ops::contains(parameter->allowed.tensor, type)) return type;
    }
    return wanted;
  }

  /// Some of what is added is empty, and some a Concat itself.
  void add_parts(Values& inputs, ElementType type, Settings& settings) {
    if (dims_.empty()) return;
    const std::size_t axis = random_.below(dims_.size());
    settings["axis"] = static_cast<std::int64_t>(axis);
    for (std::int64_t count = random_.between(1, 3); count > 0; --count) {
      Ints dims = dims_;
      dims[axis] = random_.between(0, 2);
      Values pieces{variable(type, dims)};
      if (random_.chance(0.3)) pieces.push_back(variable(type, dims));
      inputs.push_back(builder_.concat(pieces, static_cast<std::int64_t>(axis)));
    }
  }

  /// Makes the settings what the pattern asks for, and equal where it uses one name twice.
  void pin(SlotId id, Settings& settings) {
    for (auto& [name, value] : settings) value = pinned_.emplace(std::pair(id, name), value).first->second;
    for (const Term& wanted : slots_[id].settings) {
      Datum& value = settings[wanted.key];
      value = wanted.kind == Term::Kind::Literal
                  ? wanted.literal
                  : pinned_.emplace(std::pair(wanted.slot, wanted.name), value).first->second;
    }
  }

  Settings some_settings(Op op, const ops::Signature& signature, const Value* data, ElementType wanted) {
    if (const auto earlier = last_settings_.find(op); earlier != last_settings_.end() && random_.chance(0.4))
      return earlier->second;
    const Ints dims = data != nullptr ? data->type.static_dims().value_or(Ints()) : dims_;
    Settings settings = fitting_settings(op, dims, random_);
    if (op == Op::Clip && random_.chance(0.3)) settings.erase(random_.pick({"min", "max"}));
    if (op == Op::Cast && random_.chance(0.4)) settings["to"] = static_cast<std::int64_t>(wanted);
    vary_attributes(signature, dims.size(), settings, random_);
    return last_settings_[op] = settings;
  }

  Value* make_operator(SlotId id, ElementType wanted) {
    const Slot& slot = slots_[id];
    const Op op = slot.operation.ops[random_.below(slot.operation.ops.size())];
    const ops::Signature* signature = ops::find_signature(op, recipe_.opset);
    if (signature == nullptr) return nullptr;
    Values inputs;
    for (const SlotId operand : slot.operands) {
      const Slot& leaf = slots_[operand];
      const bool is_drawn_below = is_setting(operand) && leaf.first == operand && leaf.kind <= Slot::Kind::Constant;
      inputs.push_back(is_drawn_below ? nullptr : make(operand, operand_type(*signature, inputs.size(), wanted)));
      if (inputs.back() == nullptr && !is_drawn_below) return nullptr;
    }
    while (op != Op::Concat && !ops::has_trait(op, ops::kSettingInputs) && std::ssize(inputs) < signature->min_inputs) {
      inputs.push_back(variable(operand_type(*signature, inputs.size(), wanted), some_dims()));
    }
    Settings settings = some_settings(op, *signature, inputs.empty() ? nullptr : inputs[0], wanted);
    if (op == Op::Concat && slot.open_ended) add_parts(inputs, wanted, settings);
    pin(id, settings);
    Draft draft(builder_, op, inputs);
    for (const auto& [name, value] : settings) {
      const auto port = ops::setting_port(*signature, name);
      // What this opset or type has no place for is left out.
      if (!port || *port >= inputs.size() || inputs[*port] == nullptr) draft.set(name, value);
    }
    Node* node = draft.make();
    if (node == nullptr || node->output()->shape() == nullptr) return nullptr;
    if (ops::has_trait(op, ops::kSettingInputs)) bind_settings(slot, *node);
    return at_most(element_count(*node->output()->shape()), kMaxElements) ? node->output() : nullptr;
  }

  /// A list that a variable stands for is no constant, but has known elements, as a computed shape has.
  void bind_settings(const Slot& slot, const Node& node) {
    for (std::size_t port = 1; port < node.inputs().size(); ++port) {
      Value* input = node.input(port);
      const bool is_listed = port < slot.operands.size();
      if (is_listed) values_[slot.operands[port]] = input;
      if (input == nullptr || !input->is_initializer() || input->is_input()) continue;
      if (is_listed ? slots_[slot.operands[port]].kind != Slot::Kind::Variable : random_.chance(0.85)) continue;
      if (auto values = ops::values_of(*input)) input->shape_values = share(std::move(*values));
      builder_.graph().add_input(*input);
    }
  }

  const std::vector<Slot>& slots_;
  const Recipe& recipe_;
  Random& random_;
  ops::Builder builder_;
  Values values_;
  Ints dims_;
  std::map<std::pair<SlotId, std::string>, Datum> pinned_;
  std::map<Op, Settings> last_settings_;
};

}  // namespace

Sample draw_sample(const Template& pattern, const Recipe& recipe, Random& random) {
  Sample sample{std::make_unique<Model>()};
  sample.model->set_opset("", recipe.opset);
  const Value* root = Drawing(pattern, recipe, random, *sample.model).make(0, recipe.type);
  sample.root = root != nullptr ? root->producer() : nullptr;
  return sample;
}

}  // namespace lathe::core::rules
