#include "ops/numeric/lanes.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <numeric>

#include "base/checked.h"
#include "base/failure.h"
#include "base/parallel.h"

namespace lathe::core::ops::numeric {
namespace {

/// A result of fewer bytes is computed at once.
constexpr std::size_t kStreamedSize = 64 << 10;

bool is_packed(ElementType type) { return bit_width(type) % 8 != 0; }

/// The fewest elements, from the start of `tensor`, that are whole granules of it.
std::size_t granule_in_elements(const Tensor& tensor) {
  if (is_packed(tensor.type())) return static_cast<std::size_t>(tensor.count());
  const std::size_t width = size_of(tensor.type());
  return std::lcm(static_cast<std::size_t>(tensor.granule()), width) / width;
}

/// An input with fewer elements than the result, held in memory as its lane.
class Broadcast {
 public:
  Broadcast(const Tensor& tensor, ElementType lane, const Ints& dims)
      : data_(converted(tensor, lane).load()), width_(size_of(lane)) {
    const Ints& own = tensor.dims();
    std::size_t stride = 1;
    for (std::size_t back = 1; back <= dims.size(); ++back) {
      const auto size = static_cast<std::size_t>(dims[dims.size() - back]);
      if (size == 1) continue;
      const bool repeats = back > own.size() || own[own.size() - back] == 1;
      if (axes_.empty() || (axes_.back().stride == 0) != repeats) axes_.push_back({1, repeats ? 0 : stride});
      axes_.back().size *= size;
      if (!repeats) stride *= size;
    }
  }

  /// The elements that line up with those of the result from `first` on.
  void read(std::size_t first, std::byte* out, std::size_t count) const {
    while (count > 0) {
      const std::size_t run = std::min(count, axes_[0].size - first % axes_[0].size);
      const std::byte* source = data_.data() + position(first) * width_;
      if (axes_[0].stride != 0) {
        std::memcpy(out, source, run * width_);
      } else if (width_ == 4) {
        repeat<4>(source, out, run);
      } else {
        repeat<8>(source, out, run);
      }
      first += run;
      count -= run;
      out += run * width_;
    }
  }

 private:
  struct Axis {
    std::size_t size;
    std::size_t stride;
  };

  template <std::size_t kWidth>
  static void repeat(const std::byte* __restrict element, std::byte* __restrict out, std::size_t count) {
    for (std::size_t i = 0; i < count; ++i) std::memcpy(out + i * kWidth, element, kWidth);
  }

  std::size_t position(std::size_t index) const {
    std::size_t position = 0;
    for (const Axis& axis : axes_) {
      position += index % axis.size * axis.stride;
      index /= axis.size;
    }
    return position;
  }

  Buffer data_;
  std::size_t width_;
  std::vector<Axis> axes_;  // Innermost first; neighbours that both repeat, or both do not, are one.
};

/// Produces any range of an element-wise result.
class ElementMap {
 public:
  ElementMap(const std::vector<Tensor>& inputs, ElementType lane, ElementType type, const Ints& dims, std::size_t count,
             Body body)
      : lane_(lane), type_(type), count_(count), granule_(is_packed(type) ? count : 1), body_(std::move(body)) {
    for (const Tensor& input : inputs) {
      if (static_cast<std::size_t>(input.count()) == count) {
        operands_.push_back({input, std::nullopt});
        granule_ = std::lcm(granule_, granule_in_elements(input));
      } else {
        operands_.push_back({Tensor(), Broadcast(input, lane, dims)});
      }
    }
  }

  std::size_t granule() const { return size_of(type_, granule_); }

  void operator()(std::uint64_t offset, std::span<std::byte> out) const {
    const std::size_t first = is_packed(type_) ? 0 : offset / size_of(type_);
    const std::size_t count = is_packed(type_) ? count_ : out.size() / size_of(type_);
    parallel_for(count, (kGrain + granule_ - 1) / granule_ * granule_, [&](std::size_t begin, std::size_t end) {
      compute_part(first + begin, end - begin, out.data() + size_of(type_, begin));
    });
  }

 private:
  struct Operand {
    Tensor whole;
    std::optional<Broadcast> broadcast;
  };

  /// The data of an input, from element `first` on.
  struct Window {
    Buffer data;
    std::size_t first = 0;
  };

  static Window window_of(const Tensor& tensor, std::size_t first, std::size_t count) {
    if (!tensor) return {};
    if (tensor.in_memory() || count == static_cast<std::size_t>(tensor.count())) return {tensor.load(), 0};
    const Buffer data(size_of(tensor.type(), count));
    tensor.read(size_of(tensor.type(), first), data.bytes());
    return {data, first};
  }

  void compute_part(std::size_t first, std::size_t count, std::byte* out) const {
    std::vector<Window> windows;
    windows.reserve(operands_.size());
    for (const Operand& operand : operands_) windows.push_back(window_of(operand.whole, first, count));
    // A part is only larger than a grain where an input's granule is.
    parallel_for(count, 2 * kGrain, [&](std::size_t begin, std::size_t end) {
      compute_blocks(windows, first + begin, end - begin, out + size_of(type_, begin));
    });
  }

  void compute_blocks(const std::vector<Window>& windows, std::size_t first, std::size_t count, std::byte* out) const {
    const std::size_t block_size = 8 * std::min(count, kBlock);
    const Buffer scratch(block_size * (operands_.size() + 1));
    std::vector<void*> blocks(operands_.size());
    std::byte* const staging = scratch.data() + block_size * operands_.size();
    for (std::size_t done = 0; done < count; done += kBlock) {
      const std::size_t size = std::min(kBlock, count - done);
      for (std::size_t i = 0; i < operands_.size(); ++i) {
        std::byte* block = scratch.data() + i * block_size;
        blocks[i] = block;
        if (const auto& broadcast = operands_[i].broadcast) {
          broadcast->read(first + done, block, size);
        } else {
          const ElementType type = operands_[i].whole.type();
          convert(type, windows[i].data.data() + size_of(type, first + done - windows[i].first), lane_, block, size);
        }
      }
      if (body_) body_(blocks, size);
      // The reader's buffer need not be aligned for the type.
      if (lane_ != type_) convert(lane_, blocks[0], type_, staging, size);
      std::memcpy(out + size_of(type_, done), lane_ != type_ ? staging : blocks[0], size_of(type_, size));
    }
  }

  std::vector<Operand> operands_;
  ElementType lane_;
  ElementType type_;
  std::size_t count_;
  std::size_t granule_;  // In elements.
  Body body_;
};

}  // namespace

Tensor map_elements(const std::vector<Tensor>& inputs, ElementType lane, ElementType type, const Ints& dims,
                    Body body) {
  const auto count = checked_count(dims);
  if (!count || !packed_size(ElementType::Float64, *count)) return {};
  if (*count == 0) return {type, dims, Buffer(0)};
  const ElementMap map(inputs, lane, type, dims, static_cast<std::size_t>(*count), std::move(body));
  const std::size_t size = size_of(type, static_cast<std::size_t>(*count));
  if (size >= kStreamedSize) return Tensor::streamed(type, dims, map.granule(), map);
  const Buffer data(size);
  map(0, data.bytes());
  return {type, dims, data};
}

Tensor converted(const Tensor& tensor, ElementType type) {
  if (tensor.type() == type) return tensor;
  return map_elements({tensor}, lane_of(tensor.type()), type, tensor.dims(), nullptr);
}

bool all_elements(const Tensor& tensor, const std::function<bool(double)>& holds) {
  const auto count = static_cast<std::size_t>(tensor.count());
  if (count == 0) return true;
  const std::size_t granule = granule_in_elements(tensor);
  const std::size_t step = (kGrain + granule - 1) / granule * granule;
  const Buffer part(size_of(tensor.type(), std::min(step, count)));
  std::array<double, kBlock> block;
  for (std::size_t first = 0; first < count; first += step) {
    const std::size_t length = std::min(step, count - first);
    tensor.read(size_of(tensor.type(), first), part.bytes().first(size_of(tensor.type(), length)));
    for (std::size_t done = 0; done < length; done += kBlock) {
      const std::size_t size = std::min(kBlock, length - done);
      convert(tensor.type(), part.data() + size_of(tensor.type(), done), ElementType::Float64, block.data(), size);
      if (!std::all_of(block.data(), block.data() + size, std::cref(holds))) return false;
    }
  }
  return true;
}

Tensor truncated(const Tensor& tensor, ElementType type) {
  const double high = std::ldexp(1.0, bit_width(type) - (is_unsigned(type) ? 0 : 1));
  const double low = is_unsigned(type) ? 0 : -high;
  const bool in_range = all_elements(tensor, [&](double x) { return std::trunc(x) >= low && x < high; });
  return in_range ? converted(tensor, type) : Tensor();
}

Tensor exact_integers(const Tensor& tensor, ElementType type) {
  if (!tensor || !all_elements(tensor, [](double x) { return std::fabs(x) < 0x1p53; })) return {};
  return truncated(tensor, type);
}

}  // namespace lathe::core::ops::numeric
