// Element-wise operators, reductions and products, spelt out.

#include <algorithm>
#include <cmath>
#include <numbers>

#include "ops/axes.h"
#include "ops/ops.h"
#include "target/expansion.h"

namespace lathe::core::target {
namespace {

Values compare_or_equal(Expander& e) {
  const bool is_greater = e.old.is(Op::GreaterOrEqual);
  const Values& pair = e.old.inputs();
  if (is_integer(e.in(0)->element())) return {e.op(Op::Not, {e.op(is_greater ? Op::Less : Op::Greater, pair)})};
  return {e.op(Op::Or, {e.op(is_greater ? Op::Greater : Op::Less, pair), e.op(Op::Equal, pair)})};
}

Values celu_by_elu(Expander& e) {
  const float alpha = ops::get_float(e.old, "alpha");
  if (!(alpha > 0)) refuse("its alpha is not positive");
  return {e.op(Op::Mul, e.op(Op::Elu, {e.op(Op::Div, e.in(0), alpha)}), alpha)};
}

Values hard_swish_by_gate(Expander& e) {
  return {e.op(Op::Mul, {e.in(0), e.op(Op::HardSigmoid, {e.in(0)}, {{"alpha", 1.0F / 6}, {"beta", 0.5F}})})};
}

Values mish_by_softplus(Expander& e) {
  return {e.op(Op::Mul, {e.in(0), e.op(Op::Tanh, {e.op(Op::Softplus, {e.in(0)})})})};
}

/// SwiGLU and GeGLU multiply the activation by their second input.
Values gated(Expander& e, Value* activation) {
  return {e.in(1) != nullptr ? e.op(Op::Mul, {activation, e.in(1)}) : activation};
}

Values swish_by_sigmoid(Expander& e) {
  const float alpha = ops::get_float(e.old, "alpha");
  Value* x = e.in(0);
  return gated(e, e.op(Op::Mul, {x, e.op(Op::Sigmoid, {alpha == 1 ? x : e.op(Op::Mul, x, alpha)})}));
}

/// In the spellings that runtimes fuse again.
Values gelu_by_formula(Expander& e) {
  Value* x = e.in(0);
  Value* step = nullptr;
  if (ops::get_string(e.old, "approximate") == "tanh") {
    Value* cubic = e.op(Op::Add, {x, e.op(Op::Mul, e.op(Op::Pow, x, 3), 0.044715)});
    step = e.op(Op::Tanh, {e.op(Op::Mul, cubic, std::sqrt(2 / std::numbers::pi))});
  } else {
    step = e.op(Op::Erf, {e.op(Op::Div, x, std::numbers::sqrt2)});
  }
  Value* half = e.op(Op::Mul, x, 0.5);
  return gated(e, e.op(Op::Mul, {half, e.op(Op::Add, step, 1)}));
}

/// tanh(x/2) * (e^x + 1), which keeps its digits near 0.
Values expm1_by_tanh(Expander& e) {
  Value* tanh = e.op(Op::Tanh, {e.op(Op::Mul, e.in(0), 0.5)});
  return {e.op(Op::Mul, {tanh, e.op(Op::Add, e.op(Op::Exp, {e.in(0)}), 1)})};
}

/// With u = 1 + x as it is rounded, log(u) * x / (u - 1) makes up for that rounding.
Values log1p_by_log(Expander& e) {
  Value* x = e.in(0);
  Value* sum = e.op(Op::Add, x, 1);
  Value* kept = e.op(Op::Sub, sum, 1);
  Value* log = e.op(Op::Log, {sum});
  Value* corrected = e.op(Op::Mul, {log, e.op(Op::Div, {x, kept})});
  Value* inexact = e.op(Op::Where, {e.op(Op::Equal, kept, 0), x, corrected});
  return {e.op(Op::Where, {e.op(Op::Equal, {kept, x}), log, inexact})};
}

/// Its coefficients changed in opset 29. A Hann window is 0.5 - 0.5 * cos.
Values hamming_by_hann(Expander& e) {
  if (e.opset() < 29) return {};
  const double alpha = ops::get_float(e.old, "alpha"), beta = ops::get_float(e.old, "beta");
  Value* hann = e.op(Op::HannWindow, {e.in(0)}, {{"periodic", e.get_int("periodic")}});
  return {e.cast(e.op(Op::Add, e.op(Op::Mul, hann, 2 * beta), alpha - beta), Expander::type_of(e.old.output()))};
}

Values cast_like_as_cast(Expander& e) {
  Attributes attributes = e.old.attributes();
  attributes.emplace_back("to", static_cast<std::int64_t>(Expander::type_of(e.in(1))));
  return {e.op(Op::Cast, {e.in(0)}, attributes)};
}

Values pow_in_one_type(Expander& e) {
  const ElementType base = Expander::type_of(e.in(0));
  const ElementType exponent = Expander::type_of(e.in(1));
  if (is_float(base) && base == exponent) return {};
  if (base == ElementType::Int64) refuse("no float holds every power of an int64", "choose opset 12 or higher");
  const bool is_enough = bit_width(base) >= 32 && is_float(base) && exponent != ElementType::Float64;
  const ElementType type = is_enough ? base : ElementType::Float64;
  return {e.cast(e.op(Op::Pow, {e.cast(e.in(0), type), e.cast(e.in(1), type)}), base)};
}

/// The remainder with the divisor's sign, from the one with the dividend's.
Values float_mod_by_fmod(Expander& e) {
  if (!is_float(e.in(0)->element()) || e.get_int("fmod") != 0) return {};
  Value* rest = e.op(Op::Mod, e.old.inputs(), {{"fmod", std::int64_t{1}}});
  Value* opposed = e.op(Op::Less, e.op(Op::Mul, {rest, e.op(Op::Sign, {e.in(1)})}), 0);
  return {e.op(Op::Where, {opposed, e.op(Op::Add, {rest, e.in(1)}), rest})};
}

/// Without axes, such a reduction takes each element alone.
Values reduce_over_no_axis(Expander& e) {
  if (e.get_int("noop_with_empty_axes") == 0 || ops::ints_of(e.old, "axes", 1) != Ints()) return {};
  return {e.reduce(e.old.op(), e.unsqueeze(e.in(0), {0}), {0}, /*keep_dims=*/false)};
}

Values last_index_by_reversing(Expander& e) {
  if (e.get_int("select_last_index") == 0) return {};
  const std::int64_t axis = e.get_int("axis");
  Value* from_end = e.again({e.slice(e.in(0), {-1}, {INT64_MIN}, {axis}, {-1})}, {"select_last_index"})[0];
  return {e.op(Op::Sub, {e.op(Op::Sub, e.squeeze(e.size(e.in(0), axis), {0}), 1), from_end})};
}

/// Before opset 13 these take all axes from `axis` on as one.
Values softmax_on_last_axis(Expander& e) {
  if (e.opset() < 13 || e.get_int("axis") == -1) return {};
  Ints perm = ops::all_axes(static_cast<std::size_t>(Expander::rank_of(e.in(0))));
  std::swap(perm[static_cast<std::size_t>(Expander::axis_in(e.in(0), e.get_int("axis")))], perm.back());
  if (ops::is_identity(perm)) return {};
  return {e.transpose(e.again({e.transpose(e.in(0), perm)}, {}, {{"axis", std::int64_t{-1}}})[0], perm)};
}

Values gemm_as_product(Expander& e) {
  const bool transposes = e.get_int("transA") != 0;
  if (transposes && e.in(0)->rank() != 2) refuse("it transposes an input that may be no matrix");
  const auto times = [&](Value* x, std::string_view name) {
    const float factor = ops::get_float(e.old, name);
    return factor == 1 ? x : e.op(Op::Mul, x, factor);
  };
  Value* weights = e.get_int("transB") != 0 ? e.transpose(e.in(1), {1, 0}) : e.in(1);
  Value* product = times(e.op(Op::MatMul, {transposes ? e.transpose(e.in(0), {1, 0}) : e.in(0), weights}), "alpha");
  return {e.in(2) != nullptr ? e.op(Op::Add, {product, times(e.in(2), "beta")}) : product};
}

Values gemm_of_any_rank(Expander& e) { return e.in(0)->rank() == 2 ? Values() : gemm_as_product(e); }

Values gate_with_default_offset(Expander& e) {
  return e.old.get_float("beta", 0) == 0.5F ? e.again(e.old.inputs(), {"beta"}) : Values();
}

struct Operand {
  Value* value;
  std::string letters;
};

bool has_letter(std::string_view letters, char letter) { return letters.find(letter) != std::string_view::npos; }

std::string letters_where(std::string letters, const std::function<bool(char)>& holds) {
  std::erase_if(letters, std::not_fn(holds));
  return letters;
}

std::string without_ellipsis(std::string letters, std::int64_t axes) {
  constexpr std::string_view kDigits = "9876543210";
  const std::size_t at = letters.find("...");
  if (at == std::string::npos) return letters;
  if (axes < 0 || axes > std::ssize(kDigits)) refuse("its ellipsis does not fit its input");
  return letters.replace(at, 3, kDigits.substr(kDigits.size() - static_cast<std::size_t>(axes)));
}

/// With its axes in the order of `wanted`, and one of size 1 for each letter that it lacks. It is summed over others.
Value* arranged(Expander& e, Operand operand, const std::string& wanted) {
  Ints summed, perm, added;
  for (std::size_t axis = 0; axis < operand.letters.size(); ++axis) {
    if (!has_letter(wanted, operand.letters[axis])) summed.push_back(static_cast<std::int64_t>(axis));
  }
  if (!summed.empty()) operand.value = e.reduce(Op::ReduceSum, operand.value, summed, /*keep_dims=*/false);
  const std::string kept = letters_where(operand.letters, [&](char letter) { return has_letter(wanted, letter); });
  for (std::size_t axis = 0; axis < wanted.size(); ++axis) {
    const std::size_t from = kept.find(wanted[axis]);
    if (from == std::string::npos) {
      added.push_back(static_cast<std::int64_t>(axis));
    } else {
      perm.push_back(static_cast<std::int64_t>(from));
    }
  }
  return e.unsqueeze(e.transpose(operand.value, perm), added);
}

/// One MatMul sums over one letter. All but one more of each side are batch axes, which it broadcasts.
Operand contracted(Expander& e, const Operand& a, const Operand& b, const std::string& needed) {
  const auto size_of = [](const Operand& x, char letter) { return (*x.value->shape())[x.letters.find(letter)]; };
  const auto only_in = [&](const Operand& x, const Operand& other) {
    return letters_where(x.letters, [&](char l) { return !has_letter(other.letters, l) && has_letter(needed, l); });
  };
  const std::string shared = letters_where(a.letters, [&](char letter) { return has_letter(b.letters, letter); });
  const std::string summable = letters_where(shared, [&](char letter) {
    return !has_letter(needed, letter) && (size_of(a, letter) == 1) == (size_of(b, letter) == 1);
  });
  std::string rows = only_in(a, b), columns = only_in(b, a);
  if (summable.empty()) {
    const std::string all = shared + rows + columns;
    return {e.op(Op::Mul, {arranged(e, a, all), arranged(e, b, all)}), all};
  }
  if (rows.empty()) rows = "<";
  if (columns.empty()) columns = ">";
  const char inner = summable.back();
  const std::string batch = letters_where(shared + rows + columns, [&](char letter) {
    return letter != inner && letter != rows.back() && letter != columns.back();
  });
  Value* left = arranged(e, a, batch + rows.back() + inner);
  const Operand product{e.op(Op::MatMul, {left, arranged(e, b, batch + inner + columns.back())}),
                        batch + rows.back() + columns.back()};
  const std::string real = letters_where(product.letters, [](char letter) { return !has_letter("<>", letter); });
  return {arranged(e, product, real), real};
}

Values einsum_by_products(Expander& e) {
  const auto [inputs, result] = subscripts_of(e.old);
  std::vector<Operand> operands;
  for (const std::string& letters : inputs) operands.push_back({e.in(operands.size()), letters});
  Operand product = operands.front();
  for (std::size_t next = 1; next < operands.size(); ++next) {
    std::string needed = result;
    for (std::size_t later = next + 1; later < operands.size(); ++later) needed += operands[later].letters;
    if (product.value->rank() != product.letters.size()) refuse("its inputs do not fit one another");
    product = contracted(e, product, operands[next], needed);
  }
  return {arranged(e, product, result)};
}

constexpr Expansion kArithmetic[] = {
    {Op::ArgMax, 12, last_index_by_reversing},
    {Op::ArgMin, 12, last_index_by_reversing},
    {Op::CastLike, 15, cast_like_as_cast},
    {Op::Celu, 12, celu_by_elu},
    {Op::Einsum, 12, einsum_by_products},
    {Op::Expm1, 29, expm1_by_tanh},
    {Op::GeGLU, 29, gelu_by_formula},
    {Op::Gelu, 20, gelu_by_formula},
    {Op::Gemm, 29, gemm_of_any_rank},
    {Op::Gemm, 0, gemm_as_product},
    {Op::GreaterOrEqual, 12, compare_or_equal},
    {Op::HammingWindow, 29, hamming_by_hann},
    {Op::HardSigmoid, 0, gate_with_default_offset},
    {Op::HardSwish, 14, hard_swish_by_gate},
    {Op::Hardmax, 13, softmax_on_last_axis},
    {Op::LessOrEqual, 12, compare_or_equal},
    {Op::Log1p, 29, log1p_by_log},
    {Op::LogSoftmax, 13, softmax_on_last_axis},
    {Op::Mish, 18, mish_by_softplus},
    {Op::Mod, 28, float_mod_by_fmod},
    {Op::Pow, 12, pow_in_one_type},
    {Op::ReduceL1, 18, reduce_over_no_axis},
    {Op::ReduceL2, 18, reduce_over_no_axis},
    {Op::ReduceLogSum, 18, reduce_over_no_axis},
    {Op::ReduceLogSumExp, 18, reduce_over_no_axis},
    {Op::ReduceMax, 18, reduce_over_no_axis},
    {Op::ReduceMean, 18, reduce_over_no_axis},
    {Op::ReduceMin, 18, reduce_over_no_axis},
    {Op::ReduceProd, 18, reduce_over_no_axis},
    {Op::ReduceSum, 13, reduce_over_no_axis},
    {Op::ReduceSumSquare, 18, reduce_over_no_axis},
    {Op::Softmax, 13, softmax_on_last_axis},
    {Op::SwiGLU, 28, swish_by_sigmoid},
    {Op::Swish, 24, swish_by_sigmoid},
};

}  // namespace

Subscripts subscripts_of(const Node& einsum) {
  std::string equation(ops::get_string(einsum, "equation"));
  std::erase(equation, ' ');
  const std::size_t arrow = equation.find("->");
  std::string terms = equation.substr(0, arrow) + ",", all;
  Subscripts found;
  for (const Value* input : einsum.inputs()) {
    const std::string term = terms.substr(0, terms.find(','));
    terms.erase(0, term.size() + 1);
    const std::string letters = without_ellipsis(term, Expander::rank_of(input) + 3 - std::ssize(term));
    if (letters.size() != input->rank()) refuse("its equation does not fit its inputs");
    if (std::ranges::any_of(letters, [&](char letter) { return std::ranges::count(letters, letter) > 1; }))
      refuse("it takes a diagonal");
    found.inputs.push_back(letters);
    all += letters;
  }
  std::int64_t open_axes = 0;
  while (open_axes < 10 && has_letter(all, static_cast<char>('0' + open_axes))) ++open_axes;
  std::string single = letters_where(all, [&](char l) { return l > '9' && std::ranges::count(all, l) == 1; });
  std::ranges::sort(single);
  found.result = without_ellipsis(arrow != std::string::npos ? equation.substr(arrow + 2) : "..." + single, open_axes);
  return found;
}

std::span<const Expansion> arithmetic_expansions() { return kArithmetic; }

}  // namespace lathe::core::target
