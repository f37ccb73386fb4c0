// Slices or Gathers that cut one value into pieces become one Split.

#include <algorithm>

#include "ops/axes.h"
#include "ops/ops.h"
#include "rewrite/reshaping.h"
#include "simplify/passes.h"

namespace lathe::core::simplify {
namespace {

/// Each first piece looks at all uses of its input, which is only linear if those are bounded.
constexpr std::size_t kMostUses = 512;

struct Piece {
  Node* node;
  std::size_t axis;
  std::int64_t start;
  std::int64_t end;
  bool drops_axis;
};

std::optional<Piece> sliced_piece(Node& node, const Shape& shape) {
  const auto starts = ops::ints_of(node, "starts", 1);
  const auto ends = ops::ints_of(node, "ends", 2);
  const auto axes = ops::ints_of(node, "axes", 3);
  const auto steps = ops::ints_of(node, "steps", 4);
  if (!starts || !ends || !axes || !steps || ends->size() != starts->size()) return std::nullopt;
  std::optional<Piece> piece;
  for (std::size_t i = 0; i < starts->size(); ++i) {
    const auto axis = ops::front_axis(i < axes->size() ? (*axes)[i] : static_cast<std::int64_t>(i), shape.size());
    if (!axis || (i < steps->size() && (*steps)[i] != 1)) return std::nullopt;
    if ((*starts)[i] == 0 && at_most(shape[*axis], (*ends)[i])) continue;
    const auto size = shape[*axis].number();
    if (piece || !size) return std::nullopt;
    const auto clamped = [&](std::int64_t at) { return std::clamp<std::int64_t>(at < 0 ? at + *size : at, 0, *size); };
    piece = Piece{&node, *axis, clamped((*starts)[i]), clamped((*ends)[i]), false};
  }
  return piece;
}

std::optional<Piece> gathered_piece(Node& node, const Shape& shape) {
  const Tensor* indices = node.input(1) != nullptr ? node.input(1)->constant() : nullptr;
  const auto axis = ops::front_axis(ops::get_int(node, "axis"), shape.size());
  if (indices == nullptr || indices->rank() > 1 || indices->count() == 0 || !axis) return std::nullopt;
  const std::int64_t size = shape[*axis].number().value_or(0);
  if (indices->count() >= size || !is_integer(indices->type())) return std::nullopt;
  Ints at = indices->to_ints();
  for (std::size_t i = 0; i < at.size(); ++i) {
    if (at[i] < 0) at[i] += size;
    if (at[i] < 0 || at[i] >= size || (i > 0 && at[i] != at[i - 1] + 1)) return std::nullopt;
  }
  return Piece{&node, *axis, at.front(), at.back() + 1, indices->rank() == 0};
}

std::optional<Piece> as_piece(Node& node, const Shape& shape) {
  if (node.output() == nullptr || !(node.is(Op::Slice) || node.is(Op::Gather))) return std::nullopt;
  const auto piece = node.is(Op::Slice) ? sliced_piece(node, shape) : gathered_piece(node, shape);
  return piece && piece->start < piece->end ? piece : std::nullopt;
}

/// `first` and the pieces that follow it without a gap, if they reach the end of the axis.
std::vector<Piece> partition(const Piece& first, const Value& x, const Rewriter& rewriter) {
  std::vector<Piece> others;
  for (const Use& use : x.uses()) {
    if (use.port != 0 || &use.node->graph() != &first.node->graph() || rewriter.is_kept(*use.node)) continue;
    if (const auto piece = as_piece(*use.node, *x.shape()); piece && piece->axis == first.axis)
      others.push_back(*piece);
  }
  std::sort(others.begin(), others.end(),
            [](const Piece& a, const Piece& b) { return std::tie(a.start, a.end) < std::tie(b.start, b.end); });
  std::vector<Piece> pieces{first};
  for (const Piece& piece : others) {
    if (piece.start == pieces.back().end) pieces.push_back(piece);
  }
  return (*x.shape())[first.axis] == pieces.back().end ? pieces : std::vector<Piece>();
}

/// Gathering Q, K and V from Transpose(Reshape(x, [..., 3, heads, size])) drops the axis of 3. With that axis joined
/// to the next before the Transpose, a Split gives them as they are wanted.
std::optional<Values> split_joined(const std::vector<Piece>& pieces, const Value& x, Rewriter& rewriter) {
  const Node* transpose = x.uses().size() == pieces.size() ? x.producer(Op::Transpose) : nullptr;
  auto perm = transpose != nullptr ? ops::perm_of(*transpose) : std::nullopt;
  if (!perm || !std::all_of(pieces.begin(), pieces.end(), [](const Piece& piece) { return piece.drops_axis; }))
    return std::nullopt;
  const Value& cut = *transpose->input(0);
  const Node* reshape = cut.uses().size() == 1 ? cut.producer(Op::Reshape) : nullptr;
  const std::int64_t axis = (*perm)[pieces.front().axis];
  if (reshape == nullptr || axis + 1 == std::ssize(*perm)) return std::nullopt;
  Shape joined = *cut.shape();
  const std::int64_t size = joined[static_cast<std::size_t>(axis + 1)].number().value_or(0);
  if (size == 0) return std::nullopt;
  joined.erase(joined.begin() + axis);
  joined[static_cast<std::size_t>(axis)] = Dim(size) * std::ssize(pieces);
  core::erase(*perm, axis);
  for (std::int64_t& other : *perm) other -= other > axis ? 1 : 0;
  Value* source = rewrite::reshaped(rewriter, *reshape->input(0), joined);
  if (source == nullptr) return std::nullopt;
  return rewriter.split(rewriter.transpose(source, *perm), ops::inverse(*perm)[static_cast<std::size_t>(axis)],
                        Ints(pieces.size(), size));
}

std::optional<Values> split_plainly(const std::vector<Piece>& pieces, Value& x, Rewriter& rewriter) {
  // A Squeeze that restores what a Gather dropped is a node more, unless a reshaping after it takes it in.
  const auto squeezes = std::count_if(pieces.begin(), pieces.end(), [](const Piece& piece) {
    const Node* user = piece.node->output()->sole_user();
    return piece.drops_axis && (user == nullptr || !ops::has_trait(user->op(), ops::kReshapes));
  });
  if (1 + squeezes >= std::ssize(pieces) && !rewriter.forced()) return std::nullopt;
  const auto axis = static_cast<std::int64_t>(pieces.front().axis);
  Ints sizes;
  for (const Piece& piece : pieces) sizes.push_back(piece.end - piece.start);
  Values parts = rewriter.split(&x, axis, sizes);
  for (std::size_t i = 0; i < parts.size(); ++i) {
    if (pieces[i].drops_axis) parts[i] = rewriter.squeeze(parts[i], {axis});
  }
  return parts;
}

bool make_split(Node& node, Rewriter& rewriter) {
  Value* x = node.input(0);
  if (x == nullptr || x->shape() == nullptr || x->uses().size() < 2 || x->uses().size() > kMostUses) return false;
  // The parts of a shape are better read one by one, and a constant's are folded.
  if (x->shape_values || x->constant() != nullptr) return false;
  const auto first = as_piece(node, *x->shape());
  const std::vector<Piece> pieces = first && first->start == 0 ? partition(*first, *x, rewriter) : std::vector<Piece>();
  if (pieces.size() < 2) return false;
  auto parts = split_joined(pieces, *x, rewriter);
  if (!parts) parts = split_plainly(pieces, *x, rewriter);
  if (!parts || !rewriter.replace(node, parts->front())) return false;
  for (std::size_t i = 1; i < pieces.size(); ++i) rewriter.replace(*pieces[i].node, (*parts)[i]);
  return true;
}

}  // namespace

Rewrite splitting() {
  return {"pieces-to-split",
          "Slices or Gathers that cut one value into pieces become a Split",
          Math::Exact,
          Phase::Algebra,
          {Op::Slice, Op::Gather},
          make_split};
}

}  // namespace lathe::core::simplify
