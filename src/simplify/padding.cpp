#include <algorithm>
#include <cmath>

#include "analysis/emptiness.h"
#include "ops/axes.h"
#include "ops/ops.h"
#include "simplify/passes.h"

namespace lathe::core::simplify {
namespace {

std::optional<double> fill_of(const Node& pad) {
  if (ops::get_string(pad, "mode") != "constant") return std::nullopt;
  return pad.input(2) != nullptr ? pad.input(2)->constant_splat() : ops::get_float(pad, "value");
}

/// Whether the pool's own padding, which no window sees, does what these explicit elements do.
bool pool_can_pad(const Node& pool, const Value& x, double fill, const Ints& own, const Ints& total,
                  Rewriter& rewriter) {
  const Ints kernel = pool.get_ints("kernel_shape");
  const Ints dilations = pool.get_ints("dilations");
  if (ops::get_int(pool, "ceil_mode") != 0 || pool.outputs().size() != 1 || kernel.size() * 2 != total.size())
    return false;
  if (std::any_of(dilations.begin(), dilations.end(), [](std::int64_t step) { return step != 1; })) return false;
  for (std::size_t i = 0; i < total.size(); ++i) {
    if (total[i] >= kernel[i % kernel.size()]) return false;
  }
  // A pool takes no empty axis, however it is padded.
  const auto has_elements = [&](const Dim& size) { return analysis::is_never_empty(size, x); };
  if (x.rank() != kernel.size() + 2 || !std::all_of(x.shape()->begin() + 2, x.shape()->end(), has_elements))
    return false;
  if (pool.is(Op::AveragePool)) {
    const bool unpadded = std::all_of(own.begin(), own.end(), [](std::int64_t size) { return size == 0; });
    return fill == 0 && (unpadded || ops::get_int(pool, "count_include_pad") != 0);
  }
  // Each window has an element of x, and that is at least the fill.
  return fill <= rewriter.ranges().of(x).low;
}

bool absorb_pad(Node& node, Rewriter& rewriter) {
  const Node* pad = node.input(0) != nullptr ? node.input(0)->producer(Op::Pad) : nullptr;
  const auto pads = pad != nullptr ? ops::pads_of(*pad) : std::nullopt;
  if (!pads) return false;
  const auto fill = fill_of(*pad);
  const std::string_view mode = ops::get_string(node, "auto_pad");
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
  if (node.is(Op::Conv) ? *fill != 0 : !pool_can_pad(node, *x, *fill, own, total, rewriter)) return false;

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

Rewrite pad_folding() {
  return {"fold-pad",
          "A Pad becomes the padding of the Conv or pool after it",
          Math::Exact,
          Phase::Algebra,
          {Op::Conv, Op::AveragePool, Op::MaxPool},
          absorb_pad};
}

}  // namespace lathe::core::simplify
