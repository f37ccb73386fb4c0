#include "precision/quantize/layers.h"

#include <fnmatch.h>

#include <algorithm>
#include <array>

#include "base/failure.h"
#include "base/text.h"
#include "ir/walk.h"
#include "ops/ops.h"

namespace lathe::core::quantize {
namespace {

using Kind = Reader::Kind;

/// The nodes of a smaller one would take more bytes than it saves. A Conv may be any size, or it would break a chain.
constexpr std::int64_t kLeastWeights = 256;
constexpr std::int64_t kLeastRowLength = 16;
constexpr int kMostStepsToOutput = 8;
constexpr int kMostFoldedNodes = 6;

bool takes_weight(const Node& node) {
  return node.is(Op::Gather) || node.is(Op::MatMul) || node.is(Op::Gemm) || node.is(Op::Conv) ||
         node.is(Op::ConvTranspose);
}

bool is_wide_float(ElementType type) { return type == ElementType::Float32 || type == ElementType::Float16; }

std::optional<Reader> as_reader(const Use& use, const Tensor& weight, bool is_transposed) {
  Node& node = *use.node;
  if (node.output() == nullptr || node.input(0) == nullptr || node.input(1) == nullptr) return std::nullopt;
  if (node.is(Op::Gather)) {
    const bool takes_rows =
        use.port == 0 && weight.rank() == 2 && !is_transposed && ops::get_int(node, "axis") % 2 == 0;
    return takes_rows && weight.dims()[1] >= kLeastRowLength ? std::optional(Reader{&node, Kind::Table, true})
                                                             : std::nullopt;
  }
  // What reads a DequantizeLinear is a part of someone else's quantisation.
  if (use.port != 1 || node.input(0)->producer(Op::DequantizeLinear) != nullptr) return std::nullopt;
  if ((node.is(Op::MatMul) || node.is(Op::Gemm)) && weight.rank() == 2) {
    return Reader{&node, Kind::Product, is_transposed != (node.get_int("transB", 0) != 0)};
  }
  if (is_transposed || weight.rank() < 3) return std::nullopt;
  if (node.is(Op::Conv)) return Reader{&node, Kind::Convolution, true};
  return node.is(Op::ConvTranspose) ? std::optional(Reader{&node, Kind::Other, true}) : std::nullopt;
}

/// Follows `view` of the weight through Casts and Transposes. Returns false for a reader that needs the floats.
bool add_readers(const Value& view, bool is_transposed, Layer& layer) {
  const Tensor& weight = *layer.weight->constant();
  return std::ranges::all_of(view.uses(), [&](const Use& use) {
    const Node& node = *use.node;
    if (node.is(Op::Cast) && is_wide_float(node.output()->element())) {
      return add_readers(*node.output(), is_transposed, layer);
    }
    if (node.is(Op::Transpose) && weight.rank() == 2) {
      return add_readers(*node.output(), is_transposed != (node.get_ints("perm") != Ints{0, 1}), layer);
    }
    const std::optional<Reader> reader = as_reader(use, weight, is_transposed);
    if (reader) layer.readers.push_back(*reader);
    return reader.has_value();
  });
}

/// The constant behind the Casts and Transposes that give `value`; null if there is none.
Value* weight_behind(Value* value) {
  while (value != nullptr && (value->producer(Op::Cast) != nullptr || value->producer(Op::Transpose) != nullptr)) {
    value = value->producer()->input(0);
  }
  const bool is_weight = value != nullptr && value->is_initializer() && value->constant() != nullptr;
  return is_weight && is_wide_float(value->element()) ? value : nullptr;
}

/// Whether it goes nowhere else, as a key that is both attended to and cached does.
bool reaches_output(const Value& value, int steps) {
  return std::ranges::all_of(value.uses(), [&](const Use& use) {
    const Node& node = *use.node;
    if (ops::has_trait(node, ops::kReadsShape)) return true;
    if (node.is_sink()) {
      const Node* parent = node.graph().parent();
      if (parent == nullptr) return true;
      return parent->is(Op::If) && parent->output(use.port) != nullptr &&
             reaches_output(*parent->output(use.port), steps);
    }
    const auto is_computed = [&](const Value* other) {
      return other != nullptr && other != &value && is_float(other->element()) && other->constant() == nullptr;
    };
    return steps > 0 && node.output() != nullptr && !ops::has_trait(node, ops::kLayer) &&
           std::ranges::none_of(node.inputs(), is_computed) && reaches_output(*node.output(), steps - 1);
  });
}

bool matches(const std::string& pattern, std::string_view name) {
  const std::string stem = stem_of(name);
  return !name.empty() &&
         (pattern == name || pattern == stem || fnmatch(pattern.c_str(), stem.c_str(), FNM_NOESCAPE) == 0);
}

bool matches(const std::string& pattern, const Node& node) {
  const auto is_named_weight = [&](Value* input) {
    const Value* weight = weight_behind(input);
    return weight != nullptr && matches(pattern, weight->name());
  };
  const bool goes_by_output = node.name().empty() && node.output() != nullptr;
  return pattern == node.type() || matches(pattern, goes_by_output ? node.output()->name() : node.name()) ||
         std::ranges::any_of(node.inputs(), is_named_weight);
}

}  // namespace

std::string stem_of(std::string_view name) { return std::string(name.substr(0, name.rfind("/~"))); }

std::string_view to_string(Form form) {
  constexpr std::array<std::string_view, 6> kNames = {"float",       "int8-rows", "int8-blocks",
                                                      "int4-blocks", "int8",      "int8-static"};
  return kNames[static_cast<std::size_t>(form)];
}

bool Layer::has(Kind kind) const {
  return std::ranges::any_of(readers, [&](const Reader& reader) { return reader.kind == kind; });
}

bool Layer::is_tied() const {
  return std::ranges::any_of(readers, [&](const Reader& reader) {
    return reader.kind != readers[0].kind || reader.by_channel != readers[0].by_channel;
  });
}

bool Layer::is_last() const {
  return std::ranges::any_of(
      readers, [](const Reader& reader) { return reaches_output(*reader.node->output(), kMostStepsToOutput); });
}

bool Layer::is_half() const {
  return std::ranges::any_of(
      readers, [](const Reader& reader) { return reader.node->output()->element() == ElementType::Float16; });
}

std::string Layer::name() const {
  const Node& node = *readers.back().node;
  const std::string_view label = node.name().empty() ? node.output()->name() : node.name();
  return stem_of(label.empty() ? weight->name() : label);
}

double Layer::work() const {
  double runs = 0;
  for (const Reader& reader : readers) {
    const Shape shape = reader.node->output()->type.shape.value_or(Shape());
    double positions = 1;
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      const bool is_channel = axis == (reader.kind == Kind::Convolution ? 1 : shape.size() - 1);
      positions *= is_channel ? 1 : static_cast<double>(shape[axis].number().value_or(1));
    }
    runs += positions;
  }
  return std::max(runs, 1.0) * static_cast<double>(weight->tensor.count());
}

std::vector<Layer> find_layers(const Model& model) {
  std::vector<Layer> layers;
  std::unordered_set<const Value*> seen;
  std::vector<std::size_t> positions(model.node_id_limit());
  std::size_t position = 0;
  for_each_node(model.graph(), [&](Node& node) {
    positions[node.id()] = position++;
    if (!takes_weight(node)) return;
    Layer layer{weight_behind(node.input(node.is(Op::Gather) ? 0 : 1)), {}};
    if (layer.weight == nullptr || !seen.insert(layer.weight).second) return;
    if (!add_readers(*layer.weight, /*is_transposed=*/false, layer)) return;
    if (layer.weight->tensor.count() >= (layer.has(Kind::Convolution) ? 1 : kLeastWeights)) layers.push_back(layer);
  });
  for (Layer& layer : layers) {
    std::ranges::sort(layer.readers, {}, [&](const Reader& reader) { return positions[reader.node->id()]; });
  }
  return layers;
}

Bias bias_of(const Reader& reader) {
  Node& node = *reader.node;
  const Shape* weight = node.input(1)->shape();
  if (weight == nullptr || reader.kind == Kind::Table || reader.kind == Kind::Other) return {};
  const Dim channels = (*weight)[node.is(Op::Conv) || node.get_int("transB", 0) != 0 ? 0 : 1];
  const auto is_bias = [&](const Value* value) {
    const Tensor* tensor = value->is_initializer() ? value->constant() : nullptr;
    return tensor != nullptr && tensor->rank() > 0 && channels == tensor->count() && channels == tensor->dims().back();
  };
  if (!node.is(Op::MatMul)) {
    const bool is_scaled = node.get_float("alpha", 1) != 1 || node.get_float("beta", 1) != 1;
    return !is_scaled && (node.input(2) == nullptr || is_bias(node.input(2))) ? Bias{&node, 2} : Bias();
  }
  Node* sum = node.output()->sole_user();
  if (sum == nullptr || !sum->is(Op::Add)) return {};
  const std::size_t port = sum->input(0) == node.output() ? 1 : 0;
  return is_bias(sum->input(port)) ? Bias{sum, port} : Bias();
}

KeptLayers::KeptLayers(std::vector<std::string> patterns, const Model& original) : patterns_(std::move(patterns)) {
  for (const std::string& pattern : patterns_) {
    bool is_matched = std::ranges::count(op_names(), pattern) > 0;
    for_each_node(original.graph(), [&](const Node& node) {
      if (!matches(pattern, node)) return;
      is_matched = true;
      for (Value* input : node.inputs()) weights_.insert(weight_behind(input));
      if (takes_weight(node)) note_results(node);
    });
    if (!is_matched) unmatched_.push_back(pattern);
  }
}

void KeptLayers::note_results(const Node& layer) {
  const Node* node = &layer;
  for (int step = 0; step < kMostFoldedNodes && node->output() != nullptr; ++step) {
    if (!node->output()->name().empty()) results_.emplace(node->output()->name());
    node = node->output()->sole_user();
    if (node == nullptr || takes_weight(*node)) return;
  }
}

bool KeptLayers::has(const Node& node) const {
  return std::ranges::any_of(patterns_, [&](const std::string& pattern) { return matches(pattern, node); });
}

bool KeptLayers::has(const Layer& layer) const {
  const auto is_kept = [&](const Reader& reader) {
    return has(*reader.node) || results_.contains(stem_of(reader.node->output()->name()));
  };
  return weights_.contains(layer.weight) || std::ranges::any_of(layer.readers, is_kept);
}

void KeptLayers::require_matches(const Model& simplified) const {
  for (const std::string& pattern : unmatched_) {
    bool is_matched = false;
    std::vector<std::string_view> names(op_names().begin(), op_names().end());
    for_each_node(simplified.graph(), [&](const Node& node) {
      is_matched = is_matched || matches(pattern, node);
      names.push_back(node.name());
    });
    if (is_matched) continue;
    std::vector<std::string> notes = suggest(pattern, names);
    notes.emplace_back("it takes the name of a node or of a weight, with * and ? as wildcards, or an operator type");
    fail_usage("bad-argument", "--keep-float " + quote(pattern) + " matches nothing in the model", notes);
  }
}

}  // namespace lathe::core::quantize
