#include "simplify/padding.h"

#include <algorithm>
#include <cmath>

#include "analysis/ranges.h"
#include "ops/ops.h"
#include "simplify/passes.h"

namespace lathe::core::simplify {
namespace {

std::optional<double> fill_of(const Node& pad) {
  if (pad.get_string("mode", "constant") != "constant") return std::nullopt;
  return pad.input(2) != nullptr ? pad.input(2)->constant_splat() : pad.get_float("value", 0);
}

/// Whether the pool's own padding, which no window sees, does what these explicit elements do.
bool pool_can_pad(const Node& pool, const Value& x, double fill, const Ints& own, const Ints& total) {
  const Ints kernel = pool.get_ints("kernel_shape");
  const Ints dilations = pool.get_ints("dilations");
  if (pool.get_int("ceil_mode", 0) != 0 || pool.outputs().size() != 1 || kernel.size() * 2 != total.size())
    return false;
  if (std::any_of(dilations.begin(), dilations.end(), [](std::int64_t step) { return step != 1; })) return false;
  for (std::size_t i = 0; i < total.size(); ++i) {
    if (total[i] >= kernel[i % kernel.size()]) return false;
  }
  if (pool.is(Op::AveragePool)) {
    const bool unpadded = std::all_of(own.begin(), own.end(), [](std::int64_t size) { return size == 0; });
    return fill == 0 && (unpadded || pool.get_int("count_include_pad", 0) != 0);
  }
  // Each window has an element of x, and that is at least the fill.
  return fill <= analysis::range_of(x).low;
}

bool absorb_pad(Node& node, Rewriter& rewriter) {
  const Node* pad = node.input(0) != nullptr ? node.input(0)->producer(Op::Pad) : nullptr;
  const auto pads = pad != nullptr ? pads_of(*pad) : std::nullopt;
  if (!pads) return false;
  const auto fill = fill_of(*pad);
  const std::string_view mode = node.get_string("auto_pad", "NOTSET");
  if (!fill || pads->size() < 6 || (mode != "NOTSET" && mode != "VALID")) return false;
  const std::size_t rank = pads->size() / 2;
  const Ints own = mode == "VALID" ? Ints(2 * rank - 4) : node.get_ints("pads", Ints(2 * rank - 4));
  if (own.size() != 2 * rank - 4) return false;
  Ints total;
  for (std::size_t i = 0; i < pads->size(); ++i) {
    const std::int64_t size = (*pads)[i];
    if (size < 0 || size > INT32_MAX || (i % rank < 2 && size != 0)) return false;
    if (i % rank >= 2) total.push_back(size + own[total.size()]);
  }
  Value* x = pad->input(0);
  if (node.is(Op::Conv) ? *fill != 0 : !pool_can_pad(node, *x, *fill, own, total)) return false;

  Attributes attributes = node.attributes();
  std::erase_if(attributes, [](const Attribute& a) {
    return a.name == "pads" || a.name == "auto_pad" || a.name == "count_include_pad";
  });
  attributes.emplace_back("pads", total);
  if (node.is(Op::AveragePool)) attributes.emplace_back("count_include_pad", std::int64_t{1});
  Values inputs = node.inputs();
  inputs[0] = x;
  return rewriter.replace(node, rewriter.op(node.op(), inputs, std::move(attributes)));
}

}  // namespace

std::optional<Ints> pads_of(const Node& pad) {
  auto given = pad.input(0) != nullptr ? ops::ints_of(pad, "pads", 1) : std::nullopt;
  if (!given || given->size() % 2 != 0) return std::nullopt;
  const auto rank = pad.input(0)->rank();
  if (pad.input(3) == nullptr) return !rank || given->size() == *rank * 2 ? given : std::nullopt;
  const auto axes = ops::ints_of(*pad.input(3));
  if (!axes || !rank || axes->size() * 2 != given->size()) return std::nullopt;
  Ints pads(*rank * 2);
  for (std::size_t i = 0; i < axes->size(); ++i) {
    const auto axis = static_cast<std::size_t>((*axes)[i] + ((*axes)[i] < 0 ? static_cast<std::int64_t>(*rank) : 0));
    if (axis >= *rank) return std::nullopt;
    pads[axis] = (*given)[i];
    pads[*rank + axis] = (*given)[axes->size() + i];
  }
  return pads;
}

Rewrite pad_folding() {
  return {"fold-pad",
          "A Pad becomes the padding of the Conv or pool after it",
          Math::Exact,
          Phase::Algebra,
          {Op::Conv, Op::AveragePool, Op::MaxPool},
          absorb_pad};
}

}  // namespace lathe::core::simplify
