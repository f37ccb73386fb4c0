#pragma once

// What a file of lowerings needs. To add an operator, add a row to the table of its family.

#include <span>
#include <string_view>

#include "formats/lowering/site.h"
#include "formats/tensorflow/lower/ranks.h"

namespace lathe::core::tensorflow {

using namespace lowering;  // NOLINT(google-build-using-namespace): the tables are written in its words.

class Translation;

/// One TensorFlow node while it is lowered. Its attributes have been checked, and have their defaults.
struct Site : lowering::Site {
  Site(Builder& builder, const Node& source, Translation& whole)
      : lowering::Site(builder, source), translation(whole) {}

  Translation& translation;

  /// What an input was lowered to.
  Value* in(std::size_t port) const { return lowered(node.input(port)); }
  /// The inputs from `first` on, but for the last `left_out`.
  Values inputs(std::size_t first = 0, std::size_t left_out = 0) const;
  /// What any value before the node was lowered to.
  Value* lowered(const Value* source) const;
};

/// How some TensorFlow operators become ONNX operators. Results are cast to the types that the node declares, and
/// later ones may be left out: a node is refused if one of those is used.
struct Lowering {
  /// The ONNX operator of the same meaning and inputs.
  constexpr Lowering(std::string_view names, Op op) : operators(names), same(op) {}
  constexpr Lowering(std::string_view names, Value* (*lower)(const Site&), std::string_view note = {})
      : operators(names), one(lower), limits(note) {}
  constexpr Lowering(std::string_view names, Values (*lower)(const Site&), std::string_view note = {})
      : operators(names), several(lower), limits(note) {}

  std::string_view operators;  // With spaces between them.
  Op same = Op::Other;
  Value* (*one)(const Site&) = nullptr;
  Values (*several)(const Site&) = nullptr;
  std::string_view limits;  // For the table in the docs.
};

using Lowerings = std::span<const Lowering>;

Lowerings math_lowerings();
Lowerings matrix_lowerings();
Lowerings complex_lowerings();
Lowerings reduction_lowerings();
Lowerings array_lowerings();
Lowerings network_lowerings();
Lowerings cell_lowerings();
Lowerings quantization_lowerings();
Lowerings image_lowerings();
Lowerings resampling_lowerings();
Lowerings audio_lowerings();
Lowerings source_lowerings();
Lowerings ragged_lowerings();
Lowerings text_lowerings();
Lowerings list_lowerings();
Lowerings control_lowerings();
/// What operators of the other families do where an operand or a result is complex.
Lowerings complex_forms();

/// `x`, which TensorFlow takes at this rank only. Refuses another.
Value* with_rank(Value* x, std::size_t rank);

/// The first operand, with the fifth in place of a strided slice of it.
Value* update_slice(const Site& s);

/// For a ragged tensor whose rows start at `splits`: the row that each item lies in, as int64.
Value* row_of_each_item(const Site& s, Value* splits);

/// `op` on the node's two operands. A constant for each channel of a convolution's result is applied before the
/// channels are moved back, where the simplifier folds it into the weights whatever follows.
Value* channelwise(const Site& s, Op op);

/// The operand of a commutative node beside the one that `op` gives, and that node; nulls if there is none.
std::pair<const Node*, const Value*> operand_from(const Node* node, std::initializer_list<std::string_view> ops);

}  // namespace lathe::core::tensorflow
