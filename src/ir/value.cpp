#include <algorithm>

#include "ir/graph.h"
#include "ir/model.h"

namespace lathe::core {

void Value::set_name(std::string_view name) {
  name_ = graph_->model().keep(name).data();
  name_size_ = static_cast<std::uint32_t>(name.size());
}

Node* Value::sole_user() const {
  return uses_.size() == 1 && !uses_.front().node->is_sink() ? uses_.front().node : nullptr;
}

bool Value::is_output() const {
  return std::any_of(uses_.begin(), uses_.end(), [](const Use& use) { return use.node->is_sink(); });
}

void Value::replace_uses_with(Value* other) {
  if (other == this) return;
  while (!uses_.empty()) uses_.back().node->set_input(uses_.back().port, other);
}

/// Before IR version 4 every initializer had to be listed as an input, which therefore meant nothing.
bool Value::is_overridable() const { return graph_->model().ir_version >= 4 || graph_->parent() != nullptr; }

std::optional<Ints> Value::constant_ints() const {
  const Tensor* data = constant();
  if (data == nullptr || !(is_integer(data->type()) || data->type() == ElementType::Bool)) return std::nullopt;
  return data->to_ints();
}

std::optional<double> Value::constant_splat() const {
  const Tensor* data = constant();
  return data != nullptr ? data->splat() : std::nullopt;
}

constinit const ValueDetails Value::kNoDetails;

ValueDetails& Value::edit_details() {
  if (!details_) details_ = std::make_unique<ValueDetails>();
  return *details_;
}

}  // namespace lathe::core
