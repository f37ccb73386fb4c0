#include "rules/instantiation.h"

#include <algorithm>
#include <cmath>

#include "ops/ops.h"
#include "rules/intrinsics.h"

namespace lathe::core::rules {
namespace {

/// A constant of up to so many elements may be made without a thought for the file's size.
constexpr std::int64_t kSmallConstant = 4096;
/// A computed constant is checked element by element, in memory.
constexpr std::int64_t kLargestComputed = 1 << 20;

/// Whether the term has no type of its own.
bool is_untyped(const Term& term) {
  if (term.kind == Term::Kind::Literal || term.kind == Term::Kind::Setting) return true;
  return term.kind == Term::Kind::Operator &&
         (term.operation.is_custom() || std::all_of(term.operands.begin(), term.operands.end(), is_untyped));
}

/// The type for an operand that has none: that of a sibling that it must agree with, or else the first that may be.
ElementType needed_type(const ops::Signature* signature, std::size_t port, const Values& siblings, ElementType wanted) {
  const ops::Parameter* parameter = signature != nullptr ? signature->input(port) : nullptr;
  if (parameter == nullptr) return wanted;
  for (std::size_t other = 0; other < siblings.size(); ++other) {
    const ops::Parameter* sibling = signature->input(other);
    const bool agrees = sibling != nullptr && sibling->type_variable == parameter->type_variable;
    if (agrees && siblings[other] != nullptr) return siblings[other]->element();
  }
  for (const ElementType type : {wanted, ElementType::Int64, ElementType::Float32}) {
    if (ops::contains(parameter->allowed.tensor, type)) return type;
  }
  return ElementType::Bool;
}

/// The axes of the one reduction that does what `inner` and then `outer` do.
std::optional<Ints> merged_axes(const Node& outer, const Node& inner) {
  auto axes = ops::reduced_axes(inner);
  const auto later = ops::reduced_axes(outer);
  const bool keeps_dims = ops::get_int(inner, "keepdims") != 0;
  if (!axes || !later || keeps_dims != (ops::get_int(outer, "keepdims") != 0)) return std::nullopt;
  const Ints removed = keeps_dims ? Ints() : *axes;
  for (std::int64_t axis : *later) {
    for (const std::int64_t gone : removed) axis += gone <= axis ? 1 : 0;
    if (std::find(axes->begin(), axes->end(), axis) == axes->end()) axes->push_back(axis);
  }
  std::sort(axes->begin(), axes->end());
  return axes->empty() ? std::nullopt : axes;
}

/// The constant as it broadcasts against the result of `reduction`; null if it varies along a reduced axis.
Value* past_reduction(Value& constant, const Node& reduction, ops::Builder& builder) {
  const Tensor& tensor = *constant.constant();
  if (tensor.rank() == 0) return &constant;
  const auto axes = ops::reduced_axes(reduction);
  const std::size_t rank = reduction.input(0)->rank().value_or(0);
  if (!axes || tensor.rank() > rank) return nullptr;
  Ints dims;
  auto axis = static_cast<std::int64_t>(rank - tensor.rank());
  for (const std::int64_t size : tensor.dims()) {
    const bool reduced = std::binary_search(axes->begin(), axes->end(), axis++);
    if (reduced && size != 1) return nullptr;
    if (!reduced || ops::get_int(reduction, "keepdims") != 0) dims.push_back(size);
  }
  return dims == tensor.dims() ? &constant : builder.constant(tensor.reshaped(dims));
}

/// Whether computing `node` makes the file no larger than it is.
bool is_worth_folding(const Node& node) {
  const auto count = node.output()->shape() != nullptr ? element_count(*node.output()->shape()).number() : std::nullopt;
  std::int64_t freed = 0;
  for (const Value* input : node.inputs()) {
    const std::int64_t size = input != nullptr ? input->constant()->count() : 0;
    if (size > kLargestComputed) return false;
    // One use is by the node that was matched, and one by this node.
    if (input != nullptr && input->uses().size() <= 2) freed += size;
  }
  return count && *count <= std::max(freed, kSmallConstant);
}

/// Whether `result`, which `node` gives, is what arithmetic in float64 gives: nothing overflowed or vanished.
bool is_faithful(const Node& node, const Tensor& result) {
  const ElementType type = result.type();
  if (!is_float(type) && !is_integer(type)) return true;
  const std::vector<double> got = result.to_reals();
  const auto is_finite = [](double number) { return std::isfinite(number); };
  bool from_finite = true;
  std::vector<Tensor> wide;
  for (const Value* input : node.inputs()) {
    wide.push_back(input != nullptr ? *input->constant() : Tensor());
    const bool is_setting = wide.size() > 1 && ops::has_trait(node.op(), ops::kSettingInputs);
    if (input == nullptr || input->element() != type || is_setting) continue;
    const std::vector<double> elements = wide.back().to_reals();
    from_finite = from_finite && std::all_of(elements.begin(), elements.end(), is_finite);
    wide.back() = Tensor::of(wide.back().dims(), elements);
  }
  if (from_finite && !std::all_of(got.begin(), got.end(), is_finite)) return false;
  const Tensor exact = ops::evaluate(node.op(), wide, node.attributes());
  if (!exact || exact.type() != ElementType::Float64 || exact.count() != result.count()) return true;
  const std::vector<double> wanted = exact.to_reals();
  const double tolerance = is_integer(type)                ? 0
                           : type == ElementType::BFloat16 ? 0x1p-8
                           : bit_width(type) > 16          ? 1e-5
                                                           : 0x1p-11;
  return std::equal(got.begin(), got.end(), wanted.begin(), [&](double a, double b) {
    return a == b || (std::isnan(a) && std::isnan(b)) || std::fabs(a - b) <= tolerance * std::fabs(b);
  });
}

std::optional<AttributeValue> to_custom_attribute(const Datum& datum) {
  if (const auto* integer = std::get_if<std::int64_t>(&datum)) return *integer;
  if (const auto* real = std::get_if<double>(&datum)) return static_cast<float>(*real);
  if (const auto* list = std::get_if<Ints>(&datum)) return *list;
  if (const auto* text = std::get_if<std::string>(&datum)) return *text;
  const auto number = std::holds_alternative<Value*>(datum) ? std::get<Value*>(datum)->constant_splat() : std::nullopt;
  if (!number) return std::nullopt;
  return to_custom_attribute(is_float(std::get<Value*>(datum)->element()) ? Datum(*number)
                                                                          : Datum(static_cast<std::int64_t>(*number)));
}

/// A constant can give a setting, as in `LeakyRelu[alpha=const1]`, if it is one number or a list of integers.
Datum as_setting(Datum datum) {
  if (!std::holds_alternative<Value*>(datum)) return datum;
  const Value& value = *std::get<Value*>(datum);
  if (const auto list = value.rank() == 1 ? value.constant_ints() : std::nullopt) return *list;
  const auto number = value.constant_splat();
  return number ? Datum(*number) : Datum();
}

std::vector<std::string_view> keys_of(const Term& term) {
  std::vector<std::string_view> keys;
  for (const Term& setting : term.settings) keys.emplace_back(setting.key);
  return keys;
}

}  // namespace

Instantiation::Instantiation(const Rule& rule, const Match& match, ops::Builder& builder)
    : rule_(rule), match_(match), builder_(builder), first_new_id_(builder.model().node_id_limit()) {
  Value* built = build_root();
  if (built != nullptr && built != &match.root() && keeps_type_and_shape(*built)) result_ = built;
}

Instantiation::~Instantiation() {
  for (auto node = nodes_.rbegin(); !kept_ && node != nodes_.rend(); ++node) {
    if (!(*node)->erased() && (*node)->is_unused()) (*node)->graph().erase(**node);
  }
}

Value* Instantiation::build_root() {
  const Value& old = match_.root();
  Value* built = build(rule_.result, old.element());
  if (built == nullptr || built->constant() == nullptr || built->rank() != 0 || !is_untyped(rule_.result)) return built;
  // A number stands for a tensor full of it.
  const auto dims = old.type.static_dims();
  const auto number = built->constant_splat();
  if (!dims || !number || !at_most(element_count(*old.shape()), 64))
    return adopt(expanded(*built, old, match_, builder_));
  const std::vector<double> elements(static_cast<std::size_t>(element_count(*old.shape()).number().value_or(0)),
                                     *number);
  return builder_.constant(Tensor::from_reals(built->element(), *dims, elements));
}

Value* Instantiation::build(const Term& term, ElementType wanted) {
  if (term.kind == Term::Kind::Operator || term.kind == Term::Kind::Like) {
    const Op op = term.kind == Term::Kind::Like ? match_.node(term.slot).op() : term.operation.ops.front();
    for (const SlotId namesake : term.namesakes) {
      if (match_.node(namesake).has_subgraphs()) return nullptr;
    }
    return op == Op::Other ? build_custom(term, wanted) : build_standard(term, op, wanted);
  }
  const Datum datum = evaluate(term, match_, &builder_);
  if (!std::holds_alternative<Value*>(datum)) return build_literal(datum, wanted);
  Value* value = std::get<Value*>(datum);
  return term.leaves ? past_reduction(*value, match_.node(*term.leaves), builder_) : adopt(value);
}

Value* Instantiation::build_literal(const Datum& literal, ElementType type) {
  if (const auto* list = std::get_if<Ints>(&literal)) return builder_.ints(*list);
  const auto number = ops::to_number(literal);
  return number && ops::in_type(*number, type) ? builder_.scalar(type, *number) : nullptr;
}

std::optional<Values> Instantiation::build_operands(const Term& term, const ops::Signature* signature,
                                                    ElementType wanted) {
  Values operands(term.operands.size());
  for (const bool untyped : {false, true}) {
    for (std::size_t port = 0; port < operands.size(); ++port) {
      if (is_untyped(term.operands[port]) != untyped) continue;
      operands[port] = build(term.operands[port], needed_type(signature, port, operands, wanted));
      if (operands[port] == nullptr) return std::nullopt;
    }
  }
  if (term.open_ended) {
    const Values& all = match_.node(term.namesakes[0]).inputs();
    const auto listed = static_cast<std::ptrdiff_t>(match_.pattern.slots[term.namesakes[0]].operands.size());
    operands.insert(operands.end(), all.begin() + listed, all.end());
  }
  return operands;
}

bool Instantiation::inherit(const Term& term, const Values& operands, Draft& draft) const {
  if (term.namesakes.empty()) return true;
  const Node& outer = match_.node(term.namesakes.front());
  const Node& inner = match_.node(term.namesakes.back());
  std::vector<std::string_view> own = keys_of(term);
  const ops::Signature* newest =
      ops::has_trait(outer.op(), ops::kSettingInputs) ? ops::find_signature(outer.op(), ops::newest_opset()) : nullptr;
  for (std::size_t port = 1; newest != nullptr && port < std::min(operands.size(), newest->inputs.size()); ++port) {
    own.push_back(ops::setting_name(newest->inputs[port]));
  }
  const bool takes_axes =
      ops::has_trait(outer.op(), ops::kReduces) && std::find(own.begin(), own.end(), "axes") == own.end();
  // Axes mean something else on a value of another rank.
  if (takes_axes && operands[0]->rank() != inner.input(0)->rank()) return false;
  if (takes_axes && term.namesakes.size() == 2 && outer.input(0) == inner.output()) {
    const auto axes = merged_axes(outer, inner);
    own.emplace_back("axes");
    draft.inherit(outer, own);
    return axes && draft.set("axes", *axes);
  }
  draft.inherit(outer, own);
  return std::all_of(term.namesakes.begin() + 1, term.namesakes.end(),
                     [&](SlotId other) { return ops::same_settings(outer, match_.node(other), own); });
}

Value* Instantiation::build_standard(const Term& term, Op op, ElementType wanted) {
  const auto operands = build_operands(term, ops::find_signature(op, ops::newest_opset()), wanted);
  if (!operands || (term.operation.floats_only && !is_float(operands->front()->element()))) return nullptr;
  Draft draft(builder_, op, *operands);
  if (!inherit(term, *operands, draft)) return nullptr;
  for (const Term& setting : term.settings) {
    if (!draft.set(setting.key, as_setting(evaluate(setting, match_)))) return nullptr;
  }
  Node* node = draft.make();
  if (node == nullptr) return nullptr;
  adopt(node->output());
  const auto is_constant = [](const Value* input) { return input == nullptr || input->constant() != nullptr; };
  const bool folds = std::all_of(node->inputs().begin(), node->inputs().end(), is_constant) &&
                     !ops::has_trait(node->op(), ops::kQuantizes);
  return folds && (&term != &rule_.result || is_untyped(term)) ? fold(*node) : node->output();
}

Value* Instantiation::fold(Node& node) {
  const auto results = is_worth_folding(node) ? ops::evaluate(node) : std::nullopt;
  if (!results || !is_faithful(node, results->front())) return nullptr;
  nodes_.pop_back();
  node.graph().erase(node);
  folded_ = true;
  return builder_.constant(results->front());
}

Value* Instantiation::build_custom(const Term& term, ElementType wanted) {
  const auto operands = build_operands(term, nullptr, wanted);
  if (!operands) return nullptr;
  Node& old = match_.node(0);
  Node* node = old.graph().add_node(term.operation.domain, term.operation.type, *operands, 1, &old);
  Value* output = adopt(node->output());
  for (const SlotId namesake : term.namesakes) {
    if (!ops::same_settings(match_.node(namesake), match_.node(term.namesakes[0]), {})) return nullptr;
    for (const Attribute& attribute : match_.node(namesake).attributes()) node->set(attribute);
  }
  for (const Term& setting : term.settings) {
    const auto value = to_custom_attribute(evaluate(setting, match_));
    if (!value) return nullptr;
    node->set(setting.key, *value);
  }
  node->set_name(old.name());
  output->set_name(match_.root().name());
  output->type = &term == &rule_.result ? match_.root().type : Type::tensor(wanted);
  output->edit_details().declared = Declaration{output->type};
  return output;
}

bool Instantiation::keeps_type_and_shape(const Value& result) const {
  const Value& old = match_.root();
  const bool is_typed = old.element() != ElementType::Undefined && result.element() != ElementType::Undefined;
  if (is_typed ? old.element() != result.element() : rule_.is_users) return false;
  const bool is_custom = rule_.result.kind == Term::Kind::Operator && rule_.result.operation.is_custom();
  if (rule_.shape_proof == ShapeProof::Guards || (!is_custom && same_shape(old, result))) return true;
  if (rule_.shape_proof == ShapeProof::Inferred) return false;
  return std::all_of(rule_.dropped.begin(), rule_.dropped.end(), [&](SlotId dropped) {
    const Shape* shape = match_.values[dropped]->shape();
    const auto covers = [&](const Value* other) {
      return other->shape() != nullptr && broadcasts_into(*shape, *other->shape());
    };
    return shape != nullptr && (shape->empty() || (!is_custom && covers(&result)) ||
                                std::any_of(rule_.retained.begin(), rule_.retained.end(),
                                            [&](SlotId id) { return covers(match_.values[id]); }));
  });
}

Value* Instantiation::adopt(Value* value) {
  Node* node = value != nullptr ? value->producer() : nullptr;
  if (node == nullptr || node->id() < first_new_id_ || std::count(nodes_.begin(), nodes_.end(), node) != 0)
    return value;
  for (Value* input : node->inputs()) adopt(input);
  nodes_.push_back(node);
  return value;
}

}  // namespace lathe::core::rules
