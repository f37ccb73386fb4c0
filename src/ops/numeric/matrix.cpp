// Matrix products.

#include <fmt/core.h>

#include <algorithm>
#include <cstring>
#include <map>

#include "base/checked.h"
#include "base/parallel.h"
#include "base/text.h"
#include "ops/numeric/lanes.h"
#include "ops/numeric/numeric.h"
#include "ops/ops.h"

namespace lathe::core::ops::numeric {
namespace {

void require_inner(const Inference& in, const Shape& a, const Dim& a_inner, const Shape& b, const Dim& b_inner) {
  if (!a_inner.is_number() || !b_inner.is_number() || a_inner == b_inner) return;
  in.reject(fmt::format("expected equal inner dimensions, found {} in {} and {} in {}", to_string(a_inner),
                        to_string(a), to_string(b_inner), to_string(b)));
}

template <typename Dims>
Dims batch_of(const Dims& dims) {
  return Dims(dims.begin(), dims.end() - std::min<std::ptrdiff_t>(std::ssize(dims), 2));
}

template <std::size_t kSecond>
void infer_mat_mul(Inference& in) {
  const Shape* a = shape_of_least_rank(in, 0, 1);
  const Shape* b = shape_of_least_rank(in, kSecond, 1);
  if (a != nullptr && b != nullptr) in.set_shape(0, product_shape(in, *a, *b));
}

void infer_gemm(Inference& in) {
  const Shape* first = shape_of_least_rank(in, 0, 1);
  if (first == nullptr && in.opset >= 29) return;
  // Until opset 29 allowed any rank, ONNX Runtime took a vector as a matrix of one row.
  const bool is_vector = first != nullptr && first->size() == 1;
  const Shape a = in.opset >= 29 ? *first : is_vector ? Shape{1, first->front()} : shape_of_rank(in, 0, 2);
  const Shape b = shape_of_rank(in, 1, 2);
  const std::size_t b_row = in.get_int("transB") != 0 ? 1 : 0;
  Shape result = a;
  if (in.get_int("transA") != 0 && a.size() > 1) std::swap(result[a.size() - 2], result.back());
  require_inner(in, a, result.back(), b, b[b_row]);
  result.back() = b[1 - b_row];
  require_broadcast(in, 2, result);
  in.set_shape(0, result);
}

/// Adds to `out` the product of `rows` rows of `a` with `b`. Each sum runs in the order of the inner axis, however the
/// rows are divided, and tiles of `b` stay in the cache.
template <typename T>
inline void multiply(const void* a, const void* b, void* out, std::size_t rows, std::size_t inner,
                     std::size_t columns) {
  constexpr std::size_t kDepth = 64;
  for (std::size_t column = 0; column < columns; column += kBlock) {
    const std::size_t width = std::min(kBlock, columns - column);
    for (std::size_t depth = 0; depth < inner; depth += kDepth) {
      const std::size_t end = std::min(inner, depth + kDepth);
      for (std::size_t row = 0; row < rows; ++row) {
        T* __restrict sums = static_cast<T*>(out) + row * columns + column;
        const T* left = static_cast<const T*>(a) + row * inner;
        const T* right = static_cast<const T*>(b) + depth * columns + column;
        std::size_t k = depth;
        for (; k + 4 <= end; k += 4, right += 4 * columns) {
          for (std::size_t j = 0; j < width; ++j) {
            sums[j] += (left[k] * right[j] + left[k + 1] * right[columns + j]) +
                       (left[k + 2] * right[2 * columns + j] + left[k + 3] * right[3 * columns + j]);
          }
        }
        for (; k < end; ++k, right += columns) {
          for (std::size_t j = 0; j < width; ++j) sums[j] += left[k] * right[j];
        }
      }
    }
  }
}

LATHE_VECTORISED __attribute__((flatten)) void multiply_float32(const void* a, const void* b, void* out,
                                                                std::size_t rows, std::size_t inner,
                                                                std::size_t columns) {
  multiply<float>(a, b, out, rows, inner, columns);
}

/// Produces rows of a batched product, in its lane.
class Product {
 public:
  Product(const Tensor& a, const Tensor& b, const Ints& dims)
      : lane_(lane_of(a.type())),
        a_(converted(a, lane_).load()),
        b_(converted(b, lane_).load()),
        a_batch_(batch_of(a.dims())),
        b_batch_(batch_of(b.dims())),
        batch_(dims.begin(), dims.begin() + std::max(std::ssize(a_batch_), std::ssize(b_batch_))),
        rows_(a.rank() > 1 ? static_cast<std::size_t>(a.dims()[a.rank() - 2]) : 1),
        inner_(static_cast<std::size_t>(a.dims().back())),
        columns_(b.rank() > 1 ? static_cast<std::size_t>(b.dims().back()) : 1) {}

  std::size_t row_size() const { return size_of(lane_, columns_); }

  void operator()(std::uint64_t offset, std::span<std::byte> out) const {
    const std::size_t grain = std::max<std::size_t>(32, 16 * kGrain / std::max<std::size_t>(inner_ * columns_, 1));
    parallel_for(out.size() / row_size(), grain, [&](std::size_t begin, std::size_t end) {
      const Buffer sums = Buffer::zeros((end - begin) * row_size());
      add_rows(offset / row_size() + begin, end - begin, sums.data());
      std::memcpy(out.data() + begin * row_size(), sums.data(), sums.size());
    });
  }

 private:
  void add_rows(std::size_t first, std::size_t count, std::byte* out) const {
    const auto kernel = lane_ == ElementType::Float32   ? multiply_float32
                        : lane_ == ElementType::Float64 ? multiply<double>
                                                        : multiply<std::uint64_t>;
    for (const std::size_t end = first + count; first < end;) {
      const std::size_t run = std::min(end - first, rows_ - first % rows_);
      const std::size_t a_row = broadcast_source(first / rows_, a_batch_, batch_) * rows_ + first % rows_;
      const std::size_t b_matrix = broadcast_source(first / rows_, b_batch_, batch_);
      kernel(a_.data() + size_of(lane_, a_row * inner_), b_.data() + b_matrix * inner_ * row_size(), out, run, inner_,
             columns_);
      first += run;
      out += run * row_size();
    }
  }

  ElementType lane_;
  Buffer a_;
  Buffer b_;
  Ints a_batch_;
  Ints b_batch_;
  Ints batch_;
  std::size_t rows_;
  std::size_t inner_;
  std::size_t columns_;
};

/// The product in the lane of its factors.
Tensor product(const Tensor& a, const Tensor& b, const Ints& dims) {
  const auto count = checked_count(dims);
  if (!a || !b || !a.is_real() || !count || !packed_size(ElementType::Float64, *count)) return {};
  const ElementType lane = lane_of(a.type());
  const auto by_rows = [=] {
    const Product rows(a, b, dims);
    return Tensor::streamed(lane, dims, rows.row_size(), rows);
  };
  if (static_cast<std::size_t>(*count) <= kGrain) return {lane, dims, by_rows().load()};
  // Thin factors, as of a low-rank update, are cheap to keep in memory; others stay in their file for now.
  return a.count() + b.count() <= *count / 4 ? by_rows() : Tensor::deferred(lane, dims, by_rows);
}

std::vector<Tensor> evaluate_mat_mul(const Evaluation& e) {
  const Tensor result = product(e.inputs[0], e.inputs[1], e.output_dims());
  return only(result ? converted(result, e.inputs[0].type()) : result);
}

std::vector<Tensor> evaluate_gemm(const Evaluation& e) {
  const ElementType type = e.inputs[0].type();
  const ElementType lane = lane_of(type);
  const float alpha = e.get_float("alpha");
  const float beta = e.get_float("beta");
  if (e.inputs[0].rank() != e.output_dims().size() || (!is_float(type) && (alpha != 1 || beta != 1))) return {};
  const auto factor = [&](std::size_t port, std::string_view transposed) {
    Ints perm = all_axes(e.inputs[port].rank());
    if (e.get_int(transposed) == 0 || perm.size() < 2) return e.inputs[port];
    std::swap(perm[perm.size() - 2], perm.back());
    return evaluate(Op::Transpose, {e.inputs[port]}, {{"perm", perm}});
  };
  std::vector<Tensor> terms = {product(factor(0, "transA"), factor(1, "transB"), e.output_dims()),
                               Tensor::scalar(lane, alpha)};
  if (!terms[0]) return {};
  if (e.has(2) && beta != 0) terms.insert(terms.end(), {e.inputs[2], Tensor::scalar(lane, beta)});
  return only(map_elements(terms, lane, type, e.output_dims(), [lane](std::span<void* const> x, std::size_t count) {
    loop_of(Op::Mul, lane)(x[0], x[1], count);
    if (x.size() == 2) return;
    loop_of(Op::Mul, lane)(x[2], x[3], count);
    loop_of(Op::Add, lane)(x[0], x[2], count);
  }));
}

void infer_grouped_mat_mul(Inference& in) {
  const Shape tokens = shape_of_rank(in, 0, 2);
  Shape weights = shape_of_rank(in, 1, 3);
  const Shape selections = shape_of_rank(in, 2, 2);
  if (in.get_int("transB") != 0) std::swap(weights[1], weights[2]);
  agree(in, tokens[1], weights[1], "the inner dimension of the weights");
  require_shape(in, 3, {weights[0], weights[2]});
  in.set_shape(0, Shape{agree(in, tokens[0], selections[0], "the rows of the indices"), selections[1], weights[2]});
}

void infer_det(Inference& in) {
  const Shape* shape = shape_of_least_rank(in, 0, 2);
  if (shape == nullptr) return;
  agree(in, (*shape)[shape->size() - 2], shape->back(), "the columns of a square matrix");
  in.set_shape(0, batch_of(*shape));
}

/// What the terms of an Einsum say about its letters. In a term, `.` stands for the ellipsis.
struct Subscripts {
  std::map<char, Dim> sizes;
  std::map<char, int> uses;
  Shape ellipsis;

  void bind(const Inference& in, std::string_view term, std::size_t port) {
    const bool open = term.find('.') != std::string_view::npos;
    const Shape shape = open ? *shape_of_least_rank(in, port, term.size() - 1) : shape_of_rank(in, port, term.size());
    auto dim = shape.begin();
    for (const char letter : term) {
      if (letter == '.') {
        const auto end = dim + (std::ssize(shape) + 1 - std::ssize(term));
        ellipsis = broadcast_or_reject(in, ellipsis, Shape(dim, end));
        dim = end;
        continue;
      }
      Dim& size = sizes.emplace(letter, 1).first->second;
      if (size != 1 && *dim != 1) agree(in, size, *dim, fmt::format("the size of subscript {}", letter));
      size = broadcast(size, *dim++);
      ++uses[letter];
    }
  }

  /// The ellipsis, then the letters that are used once, in the order of their codes.
  std::string implicit_output() const {
    std::string term = ".";
    for (const auto& [letter, count] : uses) term.append(count == 1 ? 1 : 0, letter);
    return term;
  }
};

/// The terms of an equation, without blanks and with one dot for an ellipsis. The output's, if any, starts with `>`.
std::vector<std::string> einsum_terms(const Inference& in) {
  std::string equation(in.get_string("equation"));
  std::erase(equation, ' ');
  std::vector<std::string> terms(1);
  for (std::string_view rest = equation; !rest.empty(); rest.remove_prefix(1)) {
    const bool in_output = terms.back().starts_with('>');
    const char next = rest.front();
    if (rest.starts_with("...") && terms.back().find('.') == std::string::npos) {
      terms.back() += '.';
      rest.remove_prefix(2);
    } else if (rest.starts_with("->") && !in_output) {
      terms.emplace_back(">");
      rest.remove_prefix(1);
    } else if (next == ',' && !in_output) {
      terms.emplace_back();
    } else if ((next >= 'a' && next <= 'z') || (next >= 'A' && next <= 'Z')) {
      terms.back() += next;
    } else {
      in.reject(fmt::format("expected an equation such as \"ij,jk->ik\", found {}", quote(equation)));
    }
  }
  return terms;
}

void infer_einsum(Inference& in) {
  const std::vector<std::string> terms = einsum_terms(in);
  const bool is_explicit = terms.back().starts_with('>');
  const std::size_t operands = terms.size() - (is_explicit ? 1 : 0);
  agree(in, std::ssize(in.node.inputs()), static_cast<std::int64_t>(operands), "the number of terms in the equation");
  Subscripts subscripts;
  for (std::size_t port = 0; port < operands; ++port) {
    if (in.shape(port) == nullptr && terms[port].find('.') != std::string::npos) return;
    subscripts.bind(in, terms[port], port);
  }
  Shape result;
  for (const char letter : is_explicit ? terms.back().substr(1) : subscripts.implicit_output()) {
    if (letter == '.') {
      result.insert(result.end(), subscripts.ellipsis.begin(), subscripts.ellipsis.end());
    } else if (subscripts.sizes.contains(letter)) {
      result.push_back(subscripts.sizes[letter]);
    } else {
      in.reject(fmt::format("expected subscripts of the inputs in the output, found {}", letter));
    }
  }
  in.set_shape(0, std::move(result));
}

constexpr Operator kMatrixOperators[] = {
    {Op::Det, infer_det, nullptr, kGrows},
    {Op::Einsum, infer_einsum, nullptr, kLayer},
    {Op::Gemm, infer_gemm, evaluate_gemm, kLayer},
    {Op::GroupedMatMul, infer_grouped_mat_mul, nullptr, kLayer},
    {Op::MatMul, infer_mat_mul<1>, evaluate_mat_mul, kLayer},
    {Op::MatMulInteger, infer_mat_mul<1>, nullptr, kLayer},
    {Op::QLinearMatMul, infer_mat_mul<3>, nullptr, kLayer},
};

}  // namespace

Shape product_shape(const Inference& in, const Shape& a, const Shape& b) {
  require_inner(in, a, a.back(), b, b[b.size() > 1 ? b.size() - 2 : 0]);
  Shape result = broadcast_or_reject(in, batch_of(a), batch_of(b));
  if (a.size() > 1) result.push_back(a[a.size() - 2]);
  if (b.size() > 1) result.push_back(b.back());
  return result;
}

Family matrix_family() { return kMatrixOperators; }

}  // namespace lathe::core::ops::numeric
