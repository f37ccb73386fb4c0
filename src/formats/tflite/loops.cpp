// The part of walk.h for WHILE. Counters become a trip count, and lists that the loop only fills become scan outputs.

#include <algorithm>
#include <limits>

#include "formats/lowering/arrays.h"
#include "formats/lowering/control_flow.h"
#include "formats/tflite/walk.h"

namespace lathe::core::tflite {

struct ListWrite {
  const Value* index = nullptr;
  const Value* item = nullptr;  // In a tensor, it has a first axis of size 1.
  bool is_flex = false;
};

namespace {

using namespace lowering;

/// The node that gives `value`, if it is `name` on so many operands, and gives its plain result.
const Node* made_by(const Value* value, std::string_view name, std::size_t operand_count) {
  const Node* node = value != nullptr ? value->producer() : nullptr;
  const bool fits = node != nullptr && name_of(*node) == name && node->inputs().size() == operand_count &&
                    std::ranges::count(node->inputs(), nullptr) == 0 && !value->details().quantization &&
                    node->get_string("fused_activation_function", "NONE") == "NONE";
  return fits ? node : nullptr;
}

bool is_all(const Value* value, double number) { return value->is_initializer() && value->constant_splat() == number; }

/// What `value` is one more than; null if it is no such sum.
const Value* predecessor_of(const Value* value) {
  const Node* sum = made_by(value, "ADD", 2);
  return sum != nullptr && sum->input(1)->rank() == 0U && is_all(sum->input(1), 1) ? sum->input(0) : nullptr;
}

/// The scalar at the head of a vector whose other elements are `rest`.
const Value* head_of(const Value* vector, double rest) {
  const Node* joined = made_by(vector, "CONCATENATION", 2);
  if (joined != nullptr && !is_all(joined->input(1), rest)) return nullptr;
  const Node* raised = made_by(joined != nullptr ? joined->input(0) : vector, "RESHAPE", 2);
  return raised != nullptr ? raised->input(0) : nullptr;
}

/// The write that makes `next` of `list`, if nothing else reads the two. The converter spells one to a tensor as
/// `concat(list[:i], item, list[i + 1:])`.
ListWrite only_write(const Value* list, const Value* next) {
  if (next->uses().size() != 1) return {};
  if (const Node* set = made_by(next, "FlexTensorListSetItem", 3)) {
    return set->input(0) == list && list->uses().size() == 1 ? ListWrite{set->input(1), set->input(2), true}
                                                             : ListWrite();
  }
  const Node* joined = made_by(next, "CONCATENATION", 3);
  if (joined == nullptr || joined->get_int("axis", 0) != 0 || list->uses().size() != 2) return {};
  const Node* before = made_by(joined->input(0), "SLICE", 3);
  const Node* after = made_by(joined->input(2), "SLICE", 3);
  if (before == nullptr || after == nullptr || before->input(0) != list || after->input(0) != list) return {};
  const Value* index = head_of(before->input(2), -1);
  const Value* item = joined->input(1);
  const bool fits = index != nullptr && is_all(before->input(1), 0) && is_all(after->input(2), -1) &&
                    predecessor_of(head_of(after->input(1), 0)) == index && item->rank() > 0U &&
                    static_size(item, 0) == 1 && before->output()->uses().size() == 1 &&
                    after->output()->uses().size() == 1;
  return fits ? ListWrite{index, item} : ListWrite();
}

}  // namespace

class Walk::LoopLowering {
 public:
  LoopLowering(Walk& walk, Builder& b, const Node& node, Values& state)
      : walk_(walk),
        b_(b),
        node_(node),
        state_(state),
        condition_(subgraph(node, "cond")),
        body_(subgraph(node, "body")),
        written_(walk.variables_.written_in(body_)),
        initial_(walk.carried(b, node.inputs(), state)),
        roles_(initial_.size(), Role::Carried),
        writes_(initial_.size()) {
    if (!walk.variables_.written_in(condition_).empty()) refuse("its condition writes a variable");
    if (condition_.outputs().size() != 1 || condition_.outputs()[0]->element() != ElementType::Bool)
      refuse("its condition does not give one bool");
    for (const Values* ports : {&condition_.inputs(), &body_.inputs(), &body_.outputs(), &node.outputs()}) {
      if (ports->size() != initial_.size()) refuse("a subgraph takes another number of values than it is given");
    }
    plan();
  }

  Values run() {
    std::vector<LoopValue> values;
    for (std::size_t port = 0; port < roles_.size(); ++port) {
      const bool is_carried =
          roles_[port] == Role::Carried ? !passes_through(node_, port) : roles_[port] == Role::Overwritten;
      values.push_back({roles_[port] == Role::Overwritten ? blank_item(port) : initial_[port], !is_carried});
    }
    for (const std::size_t variable : written_) {
      if (state_[variable] == nullptr) refuse("it uses a variable that has no value yet");
      values.push_back({state_[variable]});
    }
    const LoopCondition test = [this](Builder& inner, const Values& arguments) {
      return call(inner, condition_, arguments)[0];
    };
    const LoopBody body = [this](Builder& inner, const Values& arguments) { return iterate(inner, arguments); };
    Values results = while_loop(b_, values, trip_count_ != nullptr ? LoopCondition() : test, body, trip_count_);
    if (std::ranges::count(results, nullptr) != 0) refuse("it uses a variable that has no value yet");
    for (std::size_t port = 0, stacked = values.size(); port < roles_.size(); ++port) {
      if (roles_[port] == Role::Counter) results[port] = count_from(b_, initial_[port], trip_count_);
      if (roles_[port] == Role::Overwritten) results[port] = b_.unsqueeze(results[port], {0});
      if (roles_[port] == Role::Collector) results[port] = collected(port, results[stacked++]);
    }
    results.resize(values.size());
    take_state(results, written_, state_);
    return results;
  }

 private:
  enum class Role : std::uint8_t {
    Carried,
    Counter,      // An integer that the body adds 1 to.
    Collector,    // A list that gets item i in iteration i.
    Overwritten,  // A blank list of one item, which each iteration replaces.
  };

  /// Past the last for what is no argument of `graph`.
  static std::size_t port_of(const Graph& graph, const Value* value) {
    return static_cast<std::size_t>(std::ranges::find(graph.inputs(), value) - graph.inputs().begin());
  }

  bool counts(std::size_t port) const {
    if (port >= initial_.size() || initial_[port]->rank() != 0U ||
        predecessor_of(body_.outputs()[port]) != body_.inputs()[port])
      return false;
    return initial_[port]->element() == ElementType::Int32 || initial_[port]->element() == ElementType::Int64;
  }

  /// Null unless `test` is a conjunction of `counter < limit`.
  Value* iterations_until(const Value* test, int depth = 0) {
    if (const Node* both = depth < 4 ? made_by(test, "LOGICAL_AND", 2) : nullptr) {
      Value* first = iterations_until(both->input(0), depth + 1);
      Value* second = iterations_until(both->input(1), depth + 1);
      return first != nullptr && second != nullptr ? fewer_steps(b_, first, second) : nullptr;
    }
    const Node* less = made_by(test, "LESS", 2);
    if (less == nullptr || !counts(port_of(condition_, less->input(0)))) return nullptr;
    Value* start = initial_[port_of(condition_, less->input(0))];
    const std::size_t port = port_of(condition_, less->input(1));
    Value* limit = passes_through(node_, port)        ? initial_[port]
                   : less->input(1)->is_initializer() ? walk_.lowered(b_, *less->input(1), state_)
                                                      : nullptr;
    return limit != nullptr && limit->rank() == 0U && limit->element() == start->element()
               ? steps_until(b_, start, limit)
               : nullptr;
  }

  /// An operand of the operator that made the blank list at `port`: the shape of its items, or their number.
  Value* reserved(std::size_t port, std::size_t operand) const {
    const Node* maker = made_by(node_.input(port), "FlexTensorListReserve", 2);
    return maker != nullptr ? walk_.lowered(b_, *maker->input(operand), state_) : nullptr;
  }

  Role role_of_list(std::size_t port) const {
    const ListWrite& write = writes_[port];
    if (write.item == nullptr || condition_.inputs()[port]->is_used() || node_.output(port) == nullptr)
      return Role::Carried;
    const std::size_t counter = port_of(body_, write.index);
    const bool is_in_order = counts(counter) && known_ints(initial_[counter]) == Ints{0};
    if (!write.is_flex) {
      // A loop that never runs does not tell the sizes of its items.
      const bool has_shape =
          write.item->type.static_dims() || is_at_most(b_.scalar(ElementType::Int64, 1), trip_count_);
      return is_in_order && has_shape ? Role::Collector : Role::Carried;
    }
    const auto stacks = [](const Use& use) { return name_of(*use.node) == "FlexTensorListStack"; };
    if (reserved(port, 1) == nullptr || !std::ranges::all_of(node_.output(port)->uses(), stacks)) return Role::Carried;
    if (is_in_order) return Role::Collector;
    const bool has_one =
        is_all(write.index, 0) && known_ints(reserved(port, 1)) == Ints{1} && reserved(port, 0)->rank() == 1U;
    return has_one ? Role::Overwritten : Role::Carried;
  }

  void plan() {
    trip_count_ = as_trip_count(b_, iterations_until(condition_.outputs()[0]));
    for (std::size_t port = 0; trip_count_ != nullptr && port < roles_.size(); ++port) {
      writes_[port] = only_write(body_.inputs()[port], body_.outputs()[port]);
      roles_[port] = counts(port) ? Role::Counter : role_of_list(port);
    }
  }

  Value* blank_item(std::size_t port) const {
    Value* shape = b_.op(Op::Max, {index_vector(b_, reserved(port, 0)), b_.ints({0})});
    return fill(b_, shape, scalar_like(b_, writes_[port].item, 0));
  }

  Value* collected(std::size_t port, Value* items) const {
    if (writes_[port].is_flex) return filled_up(b_, items, reserved(port, 1), trip_count_);
    Value* list = initial_[port];
    if (is_at_most(as_scalar(b_, sizes_of(b_, list, {0})), trip_count_)) return items;
    Value* end = b_.ints({std::numeric_limits<std::int64_t>::max()});
    return b_.concat({items, b_.op(Op::Slice, {list, index_vector(b_, trip_count_), end, b_.ints({0})})}, 0);
  }

  /// The results of `graph`, and then the variables that the loop writes. `arguments` end with those too.
  Values call(Builder& inner, const Graph& graph, Values arguments) const {
    Values after = state_;
    take_state(arguments, written_, after);
    Values results = walk_.lower_graph(inner, graph, arguments, after);
    for (const std::size_t variable : written_) results.push_back(after[variable]);
    return results;
  }

  Values iterate(Builder& inner, Values arguments) const {
    for (std::size_t port = 0; port < roles_.size(); ++port) {
      if (roles_[port] == Role::Counter) arguments[port] = count_from(inner, initial_[port], inner.graph().inputs()[0]);
      if (roles_[port] == Role::Overwritten) arguments[port] = initial_[port];
    }
    Values results = call(inner, body_, arguments);
    for (std::size_t port = 0; port < roles_.size(); ++port) {
      if (roles_[port] != Role::Collector && roles_[port] != Role::Overwritten) continue;
      Value* item = walk_.lowered(inner, *writes_[port].item, state_);
      if (roles_[port] == Role::Overwritten) results[port] = item;
      if (roles_[port] == Role::Collector) results.push_back(writes_[port].is_flex ? item : inner.squeeze(item, {0}));
    }
    return results;
  }

  Walk& walk_;
  Builder& b_;
  const Node& node_;
  Values& state_;
  const Graph& condition_;
  const Graph& body_;
  const std::set<std::size_t>& written_;
  Values initial_;
  std::vector<Role> roles_;
  std::vector<ListWrite> writes_;
  Value* trip_count_ = nullptr;  // Null unless the condition only compares counters with limits from outside.
};

Values Walk::lower_while(Builder& b, const Node& node, Values& state) {
  return LoopLowering(*this, b, node, state).run();
}

}  // namespace lathe::core::tflite
