#include "graphlathe/tensor.h"

#include <fmt/core.h>

#include <algorithm>
#include <mutex>

#include "api/access.h"
#include "base/checked.h"
#include "base/failure.h"
#include "base/limits.h"
#include "base/text.h"

namespace lathe {

struct Tensor::State {
  explicit State(core::Tensor source) : tensor(std::move(source)) {}

  const core::Tensor tensor;
  std::mutex mutex;
  std::optional<core::Buffer> loaded;
};

namespace {

std::int64_t count_of(const core::Ints& shape) {
  const std::optional<std::int64_t> count = core::checked_count(shape);
  if (count && shape.size() <= core::kMaxRank) return *count;
  core::fail_usage("bad-tensor", "no tensor can have the shape " + core::to_string(shape));
}

core::Tensor copy_of(ElementType type, core::Ints shape, std::span<const std::byte> data) {
  if (core::bit_width(type) == 0) {
    core::fail_usage("bad-tensor", fmt::format("a tensor of {} cannot be made from bytes", to_string(type)));
  }
  if (core::packed_size(type, count_of(shape)) != static_cast<std::int64_t>(data.size())) {
    core::fail_usage("bad-tensor", fmt::format("{} do not make a {}{}", core::counted(data.size(), "byte"),
                                               to_string(type), core::to_string(shape)));
  }
  if (type == ElementType::Bool &&
      std::any_of(data.begin(), data.end(), [](std::byte each) { return each > std::byte{1}; })) {
    core::fail_usage("bad-tensor", "each byte of a tensor of bools is 0 or 1");
  }
  return {type, std::move(shape), core::Buffer::copy_of(data)};
}

core::Tensor copy_of(core::Ints shape, std::vector<std::string> strings) {
  if (count_of(shape) != static_cast<std::int64_t>(strings.size())) {
    core::fail_usage("bad-tensor", fmt::format("{} do not fill the shape {}", core::counted(strings.size(), "string"),
                                               core::to_string(shape)));
  }
  return {std::move(shape), std::move(strings)};
}

}  // namespace

Tensor Access::wrap(core::Tensor tensor) { return Tensor(std::make_shared<Tensor::State>(std::move(tensor))); }
const core::Tensor& Access::unwrap(const Tensor& tensor) { return tensor.state_->tensor; }

Tensor::Tensor(ElementType type, std::vector<std::int64_t> shape, std::span<const std::byte> data)
    : Tensor(Access::wrap(copy_of(type, shape, data))) {}

Tensor::Tensor(std::vector<std::int64_t> shape, std::vector<std::string> strings)
    : Tensor(Access::wrap(copy_of(shape, std::move(strings)))) {}

ElementType Tensor::element_type() const { return state_->tensor.type(); }
std::vector<std::int64_t> Tensor::shape() const { return state_->tensor.dims(); }

std::span<const std::byte> Tensor::bytes() const {
  if (element_type() == ElementType::String) core::fail_usage("wrong-type", "a tensor of strings has no plain bytes");
  const std::lock_guard lock(state_->mutex);
  if (!state_->loaded) state_->loaded = state_->tensor.load();
  return state_->loaded->bytes();
}

std::vector<std::string> Tensor::strings() const {
  require(ElementType::String);
  return state_->tensor.strings();
}

bool Tensor::operator==(const Tensor& other) const { return state_->tensor == other.state_->tensor; }

void Tensor::require(ElementType type) const {
  if (type == element_type()) return;
  core::fail_usage("wrong-type",
                   fmt::format("the tensor holds {}, not {}", to_string(element_type()), to_string(type)));
}

}  // namespace lathe
