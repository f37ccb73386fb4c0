// Recurrent layers.

#include <fmt/core.h>

#include "base/text.h"
#include "ops/numeric/numeric.h"

namespace lathe::core::ops::numeric {
namespace {

std::int64_t direction_count(const Inference& in) {
  const std::string_view direction = in.get_string("direction");
  if (direction == "bidirectional") return 2;
  if (direction == "forward" || direction == "reverse") return 1;
  in.reject(fmt::format("expected the direction forward, reverse or bidirectional, found {}", quote(direction)));
}

template <std::int64_t kGates>
void infer_recurrent(Inference& in) {
  const bool batch_first = in.get_int("layout") != 0;
  const Shape x = shape_of_rank(in, 0, 3);
  const Dim& steps = x[batch_first ? 1 : 0];
  const Dim& batch = x[batch_first ? 0 : 1];
  const Dim directions = direction_count(in);
  Dim hidden = shape_of_rank(in, 2, 3)[2];
  if (in.node.attribute("hidden_size") != nullptr) hidden = positive_attribute(in, "hidden_size");

  const Shape state = batch_first ? Shape{batch, directions, hidden} : Shape{directions, batch, hidden};
  require_shape(in, 1, {directions, hidden * kGates, x[2]});
  require_shape(in, 2, {directions, hidden * kGates, hidden});
  require_shape(in, 3, {directions, hidden * (2 * kGates)});
  require_shape(in, 4, {batch});
  require_shape(in, 5, state);
  require_shape(in, 6, state);
  require_shape(in, 7, {directions, hidden * 3});

  in.set_shape(0, batch_first ? Shape{batch, steps, directions, hidden} : Shape{steps, directions, batch, hidden});
  in.set_shape(1, state);
  in.set_shape(2, state);
}

constexpr Operator kRecurrentOperators[] = {
    {Op::GRU, infer_recurrent<3>, nullptr, kLayer},
    {Op::LSTM, infer_recurrent<4>, nullptr, kLayer},
    {Op::RNN, infer_recurrent<1>, nullptr, kLayer},
};

}  // namespace

Family recurrent_family() { return kRecurrentOperators; }

}  // namespace lathe::core::ops::numeric
