// A language model reads one table twice: as its embedding, and transposed as its last layer. Exporters store both.
// Runtimes transpose a constant once, as they load the model, so the second copy buys no speed.

#include <algorithm>
#include <cstring>
#include <map>
#include <memory>
#include <set>

#include "simplify/passes.h"

namespace lathe::core::simplify {
namespace {

/// Of each table, so many bytes are held at a time.
constexpr std::size_t kComparedBytes = 4 << 20;
/// A table is held against no more others of its shape.
constexpr std::size_t kMostTables = 16;

/// Whether the rows `first` to `first + count` of `table` are those columns of `other`.
bool rows_are_columns(const Tensor& table, const Tensor& other, std::size_t first, std::size_t count) {
  const auto width = static_cast<std::size_t>(bit_width(table.type()) / 8);
  const auto rows = static_cast<std::size_t>(table.dims()[0]), columns = static_cast<std::size_t>(table.dims()[1]);
  const Buffer block(count * columns * width), run(count * width);
  table.read(first * columns * width, block.bytes());
  for (std::size_t column = 0; column < columns; ++column) {
    other.read((column * rows + first) * width, run.bytes());
    for (std::size_t row = 0; row < count; ++row) {
      if (std::memcmp(run.data() + row * width, block.data() + (row * columns + column) * width, width) != 0)
        return false;
    }
  }
  return true;
}

bool is_transpose_of(const Tensor& table, const Tensor& other) {
  const auto rows = static_cast<std::size_t>(table.dims()[0]);
  const std::size_t most = std::max<std::size_t>(1, kComparedBytes / (table.byte_size() / rows));
  // One row tells most pairs apart.
  if (!rows_are_columns(table, other, rows / 2, 1)) return false;
  for (std::size_t first = 0; first < rows; first += most) {
    if (!rows_are_columns(table, other, first, std::min(most, rows - first))) return false;
  }
  return true;
}

bool is_stored_matrix(const Value& value) {
  const Tensor* tensor = value.constant();
  return tensor != nullptr && value.is_used() && tensor->rank() == 2 && tensor->count() > 0 &&
         is_float(tensor->type()) && bit_width(tensor->type()) >= 16 && !tensor->is_deferred();
}

bool is_multiplied(const Use& use) { return (use.node->is(Op::MatMul) || use.node->is(Op::Gemm)) && use.port == 1; }

/// `tied` has the ids of the tables that were dealt with, since a user may have constants folded whatever they cost.
bool tie(std::set<std::uint32_t>& tied, Graph& graph, Rewriter& rewriter) {
  std::map<Ints, Values> tables;
  Values weights;
  for (Value* value : graph.initializers()) {
    // A small one would be folded again.
    if (!is_stored_matrix(*value) || rewriter.can_spend(static_cast<std::int64_t>(value->tensor.byte_size()))) continue;
    Values& list = std::ranges::all_of(value->uses(), is_multiplied) ? weights : tables[value->tensor.dims()];
    if (&list == &weights || (list.size() < kMostTables && !tied.contains(value->id()))) list.push_back(value);
  }
  bool changed = false;
  for (Value* weight : weights) {
    const Tensor& copy = weight->tensor;
    const Values& candidates = tables[{copy.dims()[1], copy.dims()[0]}];
    const auto found = std::ranges::find_if(candidates, [&](const Value* table) {
      return table->element() == copy.type() && is_transpose_of(table->tensor, copy);
    });
    if (found == candidates.end()) continue;
    tied.insert((*found)->id());
    rewriter.move_to(graph, graph.first_node());
    rewriter.name_after(weight->name());
    changed |=
        rewriter.replace_uses(*weight, *rewriter.node(Op::Transpose, {*found}, {{"perm", Ints{1, 0}}})->output());
  }
  return changed;
}

}  // namespace

Rewrite tied_weights() {
  return {.name = "tied-weights",
          .summary = "Weights that are the transpose of a table are computed from it",
          .apply = [tied = std::make_shared<std::set<std::uint32_t>>()](
                       Node& sink, Rewriter& rewriter) { return tie(*tied, sink.graph(), rewriter); },
          .whole_model = true};
}

}  // namespace lathe::core::simplify
