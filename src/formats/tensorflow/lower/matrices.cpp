// Matrix products, and diagonals.

#include "formats/lowering/arithmetic.h"
#include "formats/lowering/arrays.h"
#include "formats/tensorflow/definitions.h"
#include "formats/tensorflow/lower/site.h"

namespace lathe::core::tensorflow {
namespace {

Value* matmul(const Site& s, std::string_view first, std::string_view second) {
  Value* x = s.b.cast(s.in(0), s.result_type());
  Value* y = s.b.cast(s.in(1), s.result_type());
  if (!s.node.type().starts_with("Batch")) {
    with_rank(x, 2);
    with_rank(y, 2);
  }
  return batch_matmul(s.b, x, y, s.flag(first), s.flag(second));
}

/// TensorFlow broadcasts ellipses of different lengths, and ONNX wants them equally long.
Value* einsum(const Site& s) {
  constexpr std::string_view kEllipsis = "...";
  const std::string_view equation = s.text("equation");
  const std::vector<std::string_view> terms = split(equation.substr(0, equation.find("->")), ',');
  Values operands = s.inputs();
  if (terms.size() != operands.size()) refuse("its equation does not have a term for each operand");
  const auto has_ellipsis = [&](std::size_t i) { return terms[i].find(kEllipsis) != std::string_view::npos; };
  if (terms.size() == 2 && has_ellipsis(0) && has_ellipsis(1)) {
    const auto length = [&](std::size_t i) {
      return rank_of(operands[i]) - std::ssize(terms[i]) + std::ssize(kEllipsis);
    };
    const std::size_t shorter = length(0) < length(1) ? 0 : 1;
    const auto first = static_cast<std::int64_t>(terms[shorter].find(kEllipsis));
    operands[shorter] =
        s.b.unsqueeze(operands[shorter], axes_from(first, first + length(1 - shorter) - length(shorter)));
  }
  const Attributes attributes{{"equation", std::string(equation)}};
  if (!s.b.model().premises.empty_inputs || terms.size() != 2 || has_ellipsis(0) || has_ellipsis(1))
    return s.op(Op::Einsum, operands, attributes);
  // ONNX Runtime divides by the size of a batch. Zeros at the end of each axis change no sum, and leave none empty.
  for (Value*& operand : operands) {
    Ints pads(static_cast<std::size_t>(rank_of(operand)), 0);
    pads.resize(2 * pads.size(), 1);
    if (!pads.empty()) operand = s.b.pad(operand, pads);
  }
  Value* padded = s.op(Op::Einsum, operands, attributes);
  const Ints axes = axes_from(0, rank_of(padded));
  return axes.empty() ? padded : s.b.slice(padded, Ints(axes.size(), 0), Ints(axes.size(), -1), axes);
}

Value* cross(const Site& s) {
  const auto turned = [&](std::size_t port, const Ints& order) { return gather(s.b, s.in(port), s.b.ints(order), -1); };
  return s.op(Op::Sub, {s.op(Op::Mul, {turned(0, {1, 2, 0}), turned(1, {2, 0, 1})}),
                        s.op(Op::Mul, {turned(0, {2, 0, 1}), turned(1, {1, 2, 0})})});
}

/// Column minus row, for each place in a matrix.
Value* diagonal_numbers(const Site& s, Value* rows, Value* columns) {
  return s.op(Op::Sub, {count_up_to(s.b, columns), s.b.unsqueeze(count_up_to(s.b, rows), {1})});
}

Value* diagonal_numbers(const Site& s, Value* x) {
  return diagonal_numbers(s, sizes_of(s.b, x, {rank_of(x) - 2}), sizes_of(s.b, x, {rank_of(x) - 1}));
}

Value* band_part(const Site& s) {
  Value* x = s.in(0);
  if (rank_of(x) < 2) refuse("its operand is no matrix");
  const auto lower = known_ints(s.in(1));
  const auto upper = known_ints(s.in(2));
  if (lower && upper && lower->size() == 1 && upper->size() == 1 && s.b.opset() >= 14) {
    if (lower->at(0) >= 0) x = s.op(Op::Trilu, {x, s.b.scalar(ElementType::Int64, -static_cast<double>(lower->at(0)))});
    return upper->at(0) < 0 ? x : s.op(Op::Trilu, {x, s.int64(s.in(2))}, {{"upper", std::int64_t{0}}});
  }
  Value* numbers = diagonal_numbers(s, x);
  const auto is_within = [&](Value* distance, Value* limit) {
    return s.op(Op::Or, {s.op(Op::Less, limit, 0), s.op(Op::LessOrEqual, {distance, s.int64(limit)})});
  };
  Value* is_kept = s.op(Op::And, {is_within(s.op(Op::Neg, {numbers}), s.in(1)), is_within(numbers, s.in(2))});
  return select(s.b, is_kept, x, scalar_like(s.b, x, 0));
}

void require_main_diagonal(const Site& s, std::size_t port) {
  if (s.node.input(port) == nullptr) return;
  const Ints diagonals = ints_of(s.in(port), "the diagonal");
  if (diagonals != Ints{0} && diagonals != Ints{0, 0}) refuse("it is not about the main diagonal");
}

Value* matrix_from_diagonal(const Site& s) {
  require_main_diagonal(s, 1);
  const bool has_options = s.node.input(1) != nullptr;
  if (has_options && (int_of(s.in(2), "the number of rows") != -1 || int_of(s.in(3), "the number of columns") != -1))
    refuse("the size of the matrix is given");
  Value* size = sizes_of(s.b, s.in(0), {rank_of(s.in(0)) - 1});
  return select(s.b, s.op(Op::Equal, diagonal_numbers(s, size, size), 0), s.b.unsqueeze(s.in(0), {-1}),
                has_options ? s.in(4) : scalar_like(s.b, s.in(0), 0));
}

Value* diagonal_of_matrix(const Site& s) {
  require_main_diagonal(s, 1);
  Value* x = s.in(0);
  const std::int64_t rank = rank_of(x);
  if (rank < 2) refuse("its operand is no matrix");
  Value* rows = sizes_of(s.b, x, {rank - 2});
  Value* columns = sizes_of(s.b, x, {rank - 1});
  Value* flat =
      reshape(s.b, x, s.b.concat({sizes_of(s.b, x, axes_from(0, rank - 2)), s.op(Op::Mul, {rows, columns})}, 0));
  return gather(s.b, flat, s.op(Op::Mul, {count_up_to(s.b, s.op(Op::Min, {rows, columns})), s.op(Op::Add, columns, 1)}),
                -1);
}

Value* set_diagonal(const Site& s) {
  require_main_diagonal(s, 2);
  if (rank_of(s.in(0)) < 2) refuse("its operand is no matrix");
  // One entry for each row; the zero after the last serves the rows below the diagonal's end.
  Ints pads(2 * *s.in(0)->rank() - 2, 0);
  pads.back() = 1;
  Value* rows = count_up_to(s.b, sizes_of(s.b, s.in(0), {rank_of(s.in(0)) - 2}));
  Value* length = sizes_of(s.b, s.in(1), {rank_of(s.in(1)) - 1});
  Value* entries = gather(s.b, s.b.pad(s.in(1), pads), s.op(Op::Min, {rows, length}), -1);
  return select(s.b, s.op(Op::Equal, diagonal_numbers(s, s.in(0)), 0), s.b.unsqueeze(entries, {-1}), s.in(0));
}

Value* of_rank(const Site& s, std::int64_t rank, Value* (*lower)(const Site&)) {
  if (rank_of(s.in(0)) != rank) refuse("it is not about a matrix");
  return lower(s);
}

constexpr std::string_view kMainDiagonal = "The main diagonal only";

constexpr Lowering kMatrixLowerings[] = {
    {"MatMul SparseMatMul", [](const Site& s) { return matmul(s, "transpose_a", "transpose_b"); }},
    {"BatchMatMul BatchMatMulV2 BatchMatMulV3", [](const Site& s) { return matmul(s, "adj_x", "adj_y"); }},
    {"Einsum", einsum, "`--empty-inputs` does not cover an ellipsis"},
    {"MatrixDeterminant", Op::Det},
    {"Cross", cross},

    {"MatrixBandPart", band_part},
    {"MatrixDiag MatrixDiagV2 MatrixDiagV3", matrix_from_diagonal, kMainDiagonal},
    {"MatrixDiagPart MatrixDiagPartV2 MatrixDiagPartV3", diagonal_of_matrix, kMainDiagonal},
    {"MatrixSetDiag MatrixSetDiagV2 MatrixSetDiagV3", set_diagonal, kMainDiagonal},
    {"Diag", [](const Site& s) { return of_rank(s, 1, matrix_from_diagonal); }, "From a vector"},
    {"DiagPart", [](const Site& s) { return of_rank(s, 2, diagonal_of_matrix); }, "Of a matrix"},
};

}  // namespace

Lowerings matrix_lowerings() { return kMatrixLowerings; }

}  // namespace lathe::core::tensorflow
