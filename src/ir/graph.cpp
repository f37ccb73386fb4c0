#include "ir/graph.h"

#include <algorithm>

#include "base/failure.h"
#include "ir/model.h"

namespace lathe::core {

Graph::Graph(Model& model) : model_(&model), sink_(model.allocate_node(*this)) {}

bool Graph::encloses(const Graph& other) const {
  const Graph* graph = &other;
  while (graph != nullptr && graph != this) graph = graph->outer();
  return graph != nullptr;
}

std::vector<Node*> Graph::nodes() const {
  std::vector<Node*> list;
  list.reserve(node_count_);
  for (Node* node = first_; node != nullptr; node = node->next()) list.push_back(node);
  return list;
}

void Graph::link(Node& node, Node* before) {
  if (before == sink_) before = nullptr;
  LATHE_ASSERT(before == nullptr || (before->graph_ == this && !before->erased_));
  node.graph_ = this;
  node.next_ = before;
  node.previous_ = before != nullptr ? before->previous_ : last_;
  (node.previous_ != nullptr ? node.previous_->next_ : first_) = &node;
  (before != nullptr ? before->previous_ : last_) = &node;
  ++node_count_;
  may_have_subgraphs_ |= node.has_subgraphs_;
}

/// The node keeps its `next_`, so that a walk that stands on it can go on.
void Graph::unlink(Node& node) {
  (node.previous_ != nullptr ? node.previous_->next_ : first_) = node.next_;
  (node.next_ != nullptr ? node.next_->previous_ : last_) = node.previous_;
  --node_count_;
}

Node* Graph::add_node(Op op, const Values& inputs, std::size_t output_count, Node* before) {
  Node* node = model_->allocate_node(*this);
  node->op_ = op;
  link(*node, before);
  if (model_->listener != nullptr) model_->listener->node_added(*node);
  if (!inputs.empty()) node->set_inputs(inputs);
  while (node->outputs_.size() < output_count) node->add_output();
  return node;
}

Node* Graph::add_node(std::string_view domain, std::string_view type, const Values& inputs, std::size_t output_count,
                      Node* before) {
  Node* node = add_node(is_default_domain(domain) ? op_from_name(type) : Op::Other, inputs, output_count, before);
  if (node->is(Op::Other) || !domain.empty()) node->other_name_ = model_->intern({domain, type});
  return node;
}

void Graph::move_node(Node& node, Node* before) {
  if (&node == before) return;
  if (node.graph_ != this) node.changed();
  node.graph_->unlink(node);
  link(node, before);
  for (Value* output : node.outputs_) {
    if (output != nullptr) output->graph_ = this;
  }
}

void Graph::erase(Node& node) {
  LATHE_ASSERT(node.graph_ == this && !node.erased_ && node.is_unused());
  node.changed();
  unlink(node);
  discard(node);
}

void Graph::discard(Node& node) {
  node.erased_ = true;
  for (Graph* graph : node.subgraphs()) graph->erase_all();
  for (std::size_t port = 0; port < node.inputs_.size(); ++port) node.drop_use(port);
  while (!node.details().control_inputs.empty()) node.remove_control_input(*node.details().control_inputs.back());
  while (!node.details().control_outputs.empty()) node.details().control_outputs.back()->remove_control_input(node);
  for (Value* output : node.outputs_) {
    if (output == nullptr) continue;
    output->erased_ = true;
    output->tensor = {};
  }
  node.attributes_ = nullptr;
  node.has_subgraphs_ = false;
}

void Graph::erase_all() {
  erased_ = true;
  for (Node* node = first_; node != nullptr; node = node->next_) {
    node->changed();
    discard(*node);
  }
  first_ = last_ = nullptr;
  node_count_ = 0;
  discard(*sink_);
  for (Value* input : inputs_) input->erased_ = true;
  for (Value* initializer : initializers()) {
    initializer->erased_ = true;
    initializer->tensor = {};
  }
}

Value* Graph::add_undefined(std::string_view value_name) {
  Value* value = model_->allocate_value(*this);
  value->set_name(value_name);
  return value;
}

Value* Graph::add_input(std::string_view value_name, Type type) {
  Value* value = add_undefined(value_name);
  value->type = std::move(type);
  value->is_input_ = true;
  return inputs_.emplace_back(value);
}

void Graph::add_input(Value& initializer) {
  LATHE_ASSERT(initializer.graph_ == this && initializer.is_initializer_ && !initializer.is_input_);
  initializer.is_input_ = true;
  inputs_.push_back(&initializer);
}

void Graph::remove_input(std::size_t index) {
  Value* input = inputs_.at(index);
  LATHE_ASSERT(input->is_initializer_ || !input->is_used());
  input->is_input_ = false;
  input->erased_ = !input->is_initializer_;
  if (input->tensor) input->type = Type::of(input->tensor);
  inputs_.erase(inputs_.begin() + static_cast<std::ptrdiff_t>(index));
}

void Graph::freeze_initializers() {
  for (Value* input : inputs_) {
    if (!input->is_initializer_) continue;
    input->is_input_ = false;
    if (input->tensor) input->type = Type::of(input->tensor);
  }
  erase_if(inputs_, [](const Value* input) { return !input->is_input_; });
}

Values Graph::initializers() const {
  Values live;
  live.reserve(initializers_.size());
  for (Value* value : initializers_) {
    if (!value->erased_ && value->graph_ == this) live.push_back(value);
  }
  return live;
}

Value* Graph::add_initializer(std::string_view value_name, Tensor tensor) {
  Value* value = add_undefined(value_name);
  if (tensor) value->type = Type::of(tensor);
  value->tensor = std::move(tensor);
  value->is_initializer_ = true;
  return initializers_.emplace_back(value);
}

Value* Graph::add_initializer(std::string_view value_name, SparseTensor tensor) {
  Value* value = add_initializer(value_name, Tensor());
  if (tensor.values) value->type = Type::tensor(tensor.values.type(), to_shape(tensor.dims));
  value->edit_details().sparse = std::move(tensor);
  return value;
}

void Graph::set_default(Value& input, Tensor tensor) {
  LATHE_ASSERT(input.graph_ == this && input.is_input_);
  input.tensor = std::move(tensor);
  if (!input.is_initializer_) initializers_.push_back(&input);
  input.is_initializer_ = true;
}

void Graph::move_initializer(Value& initializer) {
  LATHE_ASSERT(initializer.is_initializer_ && !initializer.is_input_);
  if (initializer.graph_ == this) return;
  // Its entry in the old list is stale from here on, and must not come to life if it moves back.
  if (initializer.has_moved_) core::erase(initializers_, &initializer);
  initializer.has_moved_ = true;
  initializer.graph_ = this;
  initializers_.push_back(&initializer);
}

void Graph::make_initializer(Node& constant, Tensor tensor) {
  LATHE_ASSERT(constant.outputs_.size() == 1 && model_->listener == nullptr);
  Value* value = std::exchange(constant.outputs_[0], nullptr);
  constant.graph().erase(constant);
  value->graph_ = this;
  value->producer_ = nullptr;
  value->is_initializer_ = true;
  value->details_ = nullptr;
  value->type = Type::of(tensor);
  value->shape_values = nullptr;
  value->tensor = std::move(tensor);
  initializers_.push_back(value);
}

void Graph::erase(Value& initializer) {
  LATHE_ASSERT(initializer.is_initializer_ && !initializer.is_input_ && !initializer.is_used());
  initializer.erased_ = true;
  initializer.tensor = {};
}

void Graph::add_output(Value* value, std::string_view output_name) {
  sink_->set_input(output_labels_.size(), value);
  output_labels_.push_back({std::string(output_name), std::nullopt});
}

void Graph::remove_output(std::size_t index) {
  sink_->remove_input(index);
  output_labels_.erase(output_labels_.begin() + static_cast<std::ptrdiff_t>(index));
}

}  // namespace lathe::core
