#include "precision/quantize/quantizer.h"

#include <algorithm>
#include <cmath>

#include "base/failure.h"
#include "base/parallel.h"
#include "ir/dead_code.h"
#include "ir/walk.h"
#include "ops/numeric/lanes.h"
#include "ops/ops.h"
#include "precision/quantize/activations.h"
#include "precision/quantize/forms.h"

namespace lathe::core::quantize {
namespace {

/// A quarter of what int32 holds. The rest is for the sum, and for an input range that turns out narrower.
constexpr double kRoomForBias = 0x1p29;

Ranges ranges_in(const Model& model, const Calibration& calibration) {
  const Values values = calibration.ranges.empty() ? Values() : computed_values(model);
  Ranges ranges;
  for (const auto& [index, range] : calibration.ranges) ranges.emplace(values.at(index), range);
  return ranges;
}

/// A table's reader has indices for an input, and one that sums along a table's rows computes in float.
bool rounds_input(const Reader& reader, const Layer& layer) {
  return reader.kind != Reader::Kind::Table && (reader.by_channel || !layer.is_tied());
}

void tidy(Model& model) {
  erase_dead(model.graph());
  erase_unused_constants(model.graph());
  for_each_graph(model.graph(), sort_nodes);
}

}  // namespace

/// One plan, on the model or on a copy of it.
class Quantizer::Editor {
 public:
  Editor(const Quantizer& quantizer, Model& model, const Plan& plan)
      : quantizer_(quantizer),
        model_(model),
        plan_(plan),
        layers_(find_layers(model)),
        ranges_(ranges_in(model, quantizer.calibration_)),
        forms_(model) {
    LATHE_ASSERT(layers_.size() == plan.size());
  }

  std::unordered_map<const Value*, Value*> apply() {
    std::unordered_map<const Value*, Value*> successors;
    round_activations();
    for_each_reader([&](std::size_t index, const Reader& reader) {
      Node& node = *reader.node;
      const Bias place = bias_of(reader);
      std::optional<StoredBias> bias = new_bias(index, reader);
      if (bias && place.node != &node) replace_bias(place, *std::exchange(bias, std::nullopt));
      Value* result = forms_.compute(reader, layers_[index], plan_[index], weight(index), reader.activation(),
                                     bias ? &*bias : nullptr);
      result->set_name(node.output()->name());
      result->producer()->set_name(node.name());
      successors.emplace(node.output(), result);
      node.output()->replace_uses_with(result);
    });
    return successors;
  }

  std::vector<Deviation> simulate() {
    std::vector<Deviation> deviations;
    round_activations();
    for_each_reader([&](std::size_t index, const Reader& reader) {
      const Layer& layer = layers_[index];
      if (&reader == layer.readers.data()) {
        layer.weight->tensor = ops::numeric::converted(weight(index).restored, layer.weight->element());
        deviations.push_back({index, std::string(layer.weight->name()), quantizer_.scheme_for(index, plan_[index]),
                              layer.is_tied() || reader.by_channel, weight(index).reach});
      }
      if (const std::optional<StoredBias> bias = new_bias(index, reader)) {
        const Bias place = bias_of(reader);
        const std::string before(place.value() != nullptr ? place.value()->name() : "");
        replace_bias(place, *bias);
        deviations.back().biases.emplace_back(before, place.value()->name());
        if (bias->scales)
          deviations.back().bias_step =
              std::max(deviations.back().bias_step, std::ranges::max(bias->scales.to_reals()));
      }
      if (plan_[index] == Form::Dynamic && rounds_input(reader, layer)) {
        // Values are matched by their names, so these take none that the quantised model may give to others.
        forms_.begin(reader.node->graph(), reader.node, stem_of(reader.node->output()->name()) + "/simulated");
        reader.node->set_input(0, forms_.dynamically_rounded(reader.activation()));
      }
    });
    return deviations;
  }

  void add_switches() {
    Value* chosen = model_.graph().add_input(kProbeInput, Type::tensor(ElementType::Int64, Shape()));
    for_each_reader([&](std::size_t index, const Reader& reader) {
      Node& node = *reader.node;
      Graph* rounded = model_.new_graph();
      Graph* exact = model_.new_graph();
      ops::Builder builder(node.graph(), &node);
      Value* is_chosen =
          builder.op(Op::Equal, {chosen, builder.scalar(ElementType::Int64, static_cast<double>(index))});
      Node* branching = node.graph().add_node(Op::If, {is_chosen}, 1, &node);
      branching->set("then_branch", rounded);
      branching->set("else_branch", exact);
      forms_.begin(*rounded, nullptr, node.output()->name());
      rounded->add_output(compute_alone(index, reader));
      if (const auto range = ranges_.find(node.output()); range != ranges_.end()) {
        ranges_.emplace(branching->output(), Range(range->second));
      }
      branching->output()->type = node.output()->type;
      node.output()->replace_uses_with(branching->output());
      exact->move_node(node);
      exact->add_output(node.output());
    });
  }

 private:
  const RoundedWeight& weight(std::size_t index) const { return quantizer_.rounded_.at({index, plan_[index]}).value(); }

  void for_each_reader(const std::function<void(std::size_t, const Reader&)>& visit) {
    for (std::size_t index = 0; index < layers_.size(); ++index) {
      if (plan_[index] == Form::Float) continue;
      for (const Reader& reader : layers_[index].readers) {
        forms_.begin(reader.node->graph(), reader.node, reader.node->output()->name());
        visit(index, reader);
      }
    }
  }

  /// Nothing where the reader's bias stays as it is.
  std::optional<StoredBias> new_bias(std::size_t index, const Reader& reader) const {
    const Bias place = bias_of(reader);
    if (place.node == nullptr || layers_[index].is_tied()) return std::nullopt;
    const bool corrects = layers_[index].readers.size() == 1 && !weight(index).shifts.empty();
    const bool is_integer = plan_[index] == Form::Static && place.node == reader.node;
    if (!corrects && !(is_integer && place.value() != nullptr)) return std::nullopt;
    return store_bias(place.value(), weight(index), corrects, is_integer ? &ranges_.at(reader.activation()) : nullptr);
  }

  void replace_bias(const Bias& place, const StoredBias& bias) {
    Tensor values = ops::numeric::converted(bias.values, place.node->output()->element());
    if (place.value() != nullptr) values = values.reshaped(place.value()->tensor.dims());
    place.node->set_input(place.port, forms_.constant(values, "rounded_bias"));
  }

  /// With its own roundings of activations, which in the whole model it shares with its neighbours.
  Value* compute_alone(std::size_t index, const Reader& reader) {
    const auto rounded = [&](Value* x, const Range& range) {
      return forms_.dequantized(forms_.quantized(x, range), x->element());
    };
    const Node& node = *reader.node;
    const bool is_static = plan_[index] == Form::Static && rounds_input(reader, layers_[index]);
    Value* x = is_static ? rounded(reader.activation(), ranges_.at(reader.activation())) : reader.activation();
    const std::optional<StoredBias> bias = bias_of(reader).node == &node ? new_bias(index, reader) : std::nullopt;
    Value* result = forms_.compute(reader, layers_[index], plan_[index], weight(index), x, bias ? &*bias : nullptr);
    const bool rounds_result = is_static && node.is(Op::Conv) && clipped_result(node) == node.output();
    return rounds_result ? rounded(result, ranges_.at(node.output())) : result;
  }

  void round_activations() {
    std::vector<Node*> nodes;
    for_each_reader([&](std::size_t index, const Reader& reader) {
      if (plan_[index] == Form::Static && rounds_input(reader, layers_[index])) nodes.push_back(reader.node);
    });
    const auto may_round = [&](const Node& node) { return !quantizer_.kept_.has(node); };
    for (const RoundedActivation& each : rounded_activations(model_, nodes, ranges_, may_round)) round(each);
  }

  void round(const RoundedActivation& activation) {
    Value* value = activation.value;
    const std::vector<Use> uses(value->uses().begin(), value->uses().end());
    const std::string stem = stem_of(value->name()) + "/rounded";
    forms_.begin(value->graph(), value->producer() != nullptr ? value->producer()->next() : nullptr, stem);
    Value* integers = forms_.quantized(value, activation.range);
    // The runtime fuses a DequantizeLinear only within its own graph.
    std::unordered_map<const Graph*, Value*> restored;
    for (const Use& use : uses) {
      const bool is_named = std::ranges::count(activation.readers, use.node) > 0;
      if (!activation.readers.empty() && !is_named) continue;
      if (use.node->is(Op::Shape) || use.node->is(Op::Size)) {
        use.node->set_input(use.port, integers);
        continue;
      }
      Value*& floats = restored[&use.node->graph()];
      forms_.begin(use.node->graph(), use.node->is_sink() ? nullptr : use.node, stem);
      if (floats == nullptr) floats = forms_.dequantized(integers, value->element());
      ranges_[floats] = activation.range;
      use.node->set_input(use.port, floats);
    }
  }

  const Quantizer& quantizer_;
  Model& model_;
  const Plan& plan_;
  std::vector<Layer> layers_;
  Ranges ranges_;
  Forms forms_;
};

Quantizer::Quantizer(const Model& model, std::vector<Layer> layers, Calibration calibration, const KeptLayers& kept)
    : model_(model),
      layers_(std::move(layers)),
      calibration_(std::move(calibration)),
      kept_(kept),
      ranges_(ranges_in(model, calibration_)) {}

bool Quantizer::has_ranges(const Layer& layer) const {
  return std::ranges::all_of(layer.readers, [&](const Reader& reader) {
    if (reader.kind == Reader::Kind::Table) return true;
    return ranges_.contains(reader.activation()) &&
           (reader.kind != Reader::Kind::Convolution || ranges_.contains(clipped_result(*reader.node)));
  });
}

Scheme Quantizer::scheme_for(std::size_t index, Form form) const {
  const Layer& layer = layers_[index];
  Scheme scheme = scheme_of(layer, form);
  if (const auto found = calibration_.moments.find(index); found != calibration_.moments.end()) {
    scheme.moments = &found->second;
  }
  for (const Reader& reader : layer.readers) {
    const Bias bias = bias_of(reader);
    if (form != Form::Static || layer.is_tied() || bias.node != reader.node || bias.value() == nullptr) continue;
    const std::vector<double> values = bias.value()->tensor.to_reals();
    const double room = kRoomForBias * ranges_.at(reader.activation()).scale;
    scheme.least_scales.resize(values.size());
    for (std::size_t i = 0; i < values.size(); ++i) {
      scheme.least_scales[i] = std::max(static_cast<float>(std::fabs(values[i]) / room), scheme.least_scales[i]);
    }
  }
  return scheme;
}

void Quantizer::round(Plan& plan) {
  std::vector<std::size_t> waiting;
  for (std::size_t index = 0; index < plan.size(); ++index) {
    if (plan[index] != Form::Float && rounded_.try_emplace({index, plan[index]}).second) waiting.push_back(index);
  }
  // The largest first, so that the threads end together.
  std::ranges::stable_sort(waiting, std::greater(), [&](std::size_t i) { return layers_[i].weight->tensor.count(); });
  parallel_for(waiting.size(), 1, [&](std::size_t turn, std::size_t) {
    const std::size_t index = waiting[turn];
    const Layer& layer = layers_[index];
    const Matrix matrix(layer.weight->tensor, layer.is_tied() || layer.readers[0].by_channel);
    rounded_.at({index, plan[index]}) = round_weight(matrix, scheme_for(index, plan[index]));
  });
  for (std::size_t index = 0; index < plan.size(); ++index) {
    if (plan[index] != Form::Float && !rounded_.at({index, plan[index]})) plan[index] = Form::Float;
  }
}

std::unordered_map<const Value*, Value*> Quantizer::apply(Model& model, const Plan& plan) const {
  auto successors = Editor(*this, model, plan).apply();
  tidy(model);
  return successors;
}

Simulation Quantizer::simulate(const Plan& plan) const {
  Simulation simulation{model_.clone(), {}};
  simulation.deviations = Editor(*this, *simulation.model, plan).simulate();
  tidy(*simulation.model);
  return simulation;
}

std::unique_ptr<Model> Quantizer::probe(const Plan& plan) const {
  std::unique_ptr<Model> copy = model_.clone();
  Editor(*this, *copy, plan).add_switches();
  tidy(*copy);
  return copy;
}

}  // namespace lathe::core::quantize
