#include <algorithm>

#include "ir/graph.h"
#include "ir/model.h"

namespace lathe::core {

void Value::set_name(std::string_view name) { name_ = graph_->model().keep(name); }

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

const Tensor* Value::constant() const {
  // Before IR version 4 every initializer had to be listed as an input, which therefore meant nothing.
  const bool overridable = is_input_ && (graph_->model().ir_version >= 4 || graph_->parent() != nullptr);
  return tensor && !overridable ? &tensor : nullptr;
}

std::optional<Ints> Value::constant_ints() const {
  const Tensor* data = constant();
  if (data == nullptr || !(is_integer(data->type()) || data->type() == ElementType::Bool)) return std::nullopt;
  return data->to_ints();
}

std::optional<double> Value::constant_splat() const {
  const Tensor* data = constant();
  return data != nullptr ? data->splat() : std::nullopt;
}

const ValueDetails& Value::details() const {
  static const ValueDetails none;
  return details_ ? *details_ : none;
}

ValueDetails& Value::edit_details() {
  if (!details_) details_ = std::make_unique<ValueDetails>();
  return *details_;
}

}  // namespace lathe::core
