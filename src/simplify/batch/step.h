#pragma once

// The batch is followed through the model at the size that it was exported with, where all shapes are right. Each node
// is a step that says where its results have the batch, and how it must change for a batch of another size.
//
// Shapes that the model computes keep the values that they had at that size. So only the nodes that use one on a tensor
// with a batch need repair, and it makes no difference whether the exporter computed a size or baked it in.

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "ops/builder.h"
#include "target/refusal.h"

namespace lathe::core::simplify::batch {

using target::Refusal;

/// Where a tensor has the batch. The axis may join it with others, as [outer, batch, inner].
struct BatchAxis {
  std::size_t axis = 0;
  Dim outer = 1;

  bool operator==(const BatchAxis&) const = default;
};

/// Builds the repair of one node. The shapes of the old values are still those of the exported size.
class Repair : public ops::Builder {
 public:
  Repair(Node& repaired, Value* size, std::int64_t exported);

  Node& old;
  /// The batch's size at run time, as a vector, and the one that it was exported with.
  Value* const batch;
  const std::int64_t samples;

  /// The size of an axis at run time, as a vector.
  Value* size(Value* x, std::size_t axis);
  /// A size that has the exported batch as a factor, for the batch at run time.
  Value* scaled(Value* size);
  /// The shape that `x` had at the exported size.
  Value* exported_shape(Value* x, std::size_t batch_axis);
  /// A vector with one entry replaced.
  Value* with_entry(Value* list, std::size_t index, Value* entry);
  /// The same for all samples, with the batch at `where`. If it may be `broadcast`, one sample is enough.
  Value* for_all_samples(Value* x, const BatchAxis& where, bool broadcast);
  void replace(Value* result);
};

/// What a node needs.
struct Plan {
  /// An input without a batch, that must get one.
  struct Spread {
    std::size_t port;
    BatchAxis where;
    bool broadcast;
  };
  std::vector<Spread> spreads;
  std::function<void(Repair&)> repair;
  /// With a batch of 1, a Reshape may put it on several axes. Only later nodes tell which is meant.
  std::size_t choices = 1;
  std::size_t chosen = 0;
};

/// By value id.
using BatchAxes = std::vector<std::optional<BatchAxis>>;

/// An input whose axes have labels. Equal labels are one axis, and `kMixed` marks one that the node works along.
struct Labelled {
  std::size_t port;
  std::string labels;
  bool broadcasts = false;
};
inline constexpr char kMixed = '.';
/// A different label for each of so many axes, with the same one for each last axis.
std::string labels_for(std::size_t rank);

class Step {
 public:
  Step(const Node& traced, std::int64_t exported, BatchAxes& axes, Plan& its_plan, bool is_tentative)
      : node(traced), samples(exported), plan(its_plan), axes_(axes), is_tentative_(is_tentative) {}

  const Node& node;
  const std::int64_t samples;
  Plan& plan;

  std::optional<BatchAxis> at(std::size_t port) const;
  /// These refuse where the rank is not known.
  const Shape& shape(std::size_t port) const;
  const Shape& result_shape(std::size_t port = 0) const;
  std::size_t rank(std::size_t port) const { return shape(port).size(); }
  /// An axis of an input, counted from the front.
  std::size_t axis(std::size_t port, std::int64_t given) const;

  void give(std::size_t port, const BatchAxis& where) const;
  /// The input must have the batch there, and gets it if it has none.
  void need(std::size_t port, const BatchAxis& where, bool broadcast = false) const;
  /// Refuses a batch in any input from `port` on.
  void need_none_from(std::size_t port) const;
  /// Follows the batch by its label, from `inputs` to the outputs. The last of `outputs` stands for later ones too.
  void follow(const std::vector<Labelled>& inputs, const std::vector<std::string>& outputs) const;

 private:
  BatchAxes& axes_;
  bool is_tentative_;  // Within a loop, an input without the batch may yet turn out to have it.
};

[[noreturn]] void mixes_samples();
[[noreturn]] void loses_batch(std::string why);

/// For a node without subgraphs that has the batch in an input.
void take_step(const Step& step);
void step_through_view(const Step& step);
void step_through_gather(const Step& step);
void step_through_index_tuples(const Step& step);

}  // namespace lathe::core::simplify::batch
