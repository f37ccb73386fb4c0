#include "check/constraints.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/text.h"

namespace lathe::core::check {
namespace {

/// An input whose rank is fixed.
struct Rank {
  Op op;
  std::string_view input;
  std::size_t rank;
};

constexpr Rank kRanks[] = {
    {Op::AffineGrid, "size", 1},         {Op::CenterCropPad, "shape", 1},
    {Op::Col2Im, "block_shape", 1},      {Op::Col2Im, "image_shape", 1},
    {Op::ConstantOfShape, "input", 1},   {Op::Expand, "shape", 1},
    {Op::GroupNormalization, "bias", 1}, {Op::GroupNormalization, "scale", 1},
    {Op::MaxUnpool, "output_shape", 1},  {Op::Pad, "pads", 1},
    {Op::Reshape, "shape", 1},           {Op::Tile, "repeats", 1},
};

void check_ranks(const Node& node, const ops::Signature& signature, Findings& findings) {
  for (const Rank& row : kRanks) {
    for (std::size_t port = 0; node.is(row.op) && port < signature.inputs.size(); ++port) {
      const Value* input = node.input(port);
      if (signature.inputs[port].name != row.input || input == nullptr) continue;
      if (input->rank().value_or(row.rank) == row.rank) continue;
      findings.add(Grade::Fault, "shape-mismatch",
                   fmt::format("expected rank {} for input {} ({}), found {}", row.rank, port, row.input,
                               to_string(*input->shape())),
                   node);
    }
  }
}

/// An empty tensor stands for an omitted input in older opsets.
bool is_given(const Value* value) {
  return value != nullptr && (value->shape() == nullptr || element_count(*value->shape()) != 0);
}

void check_resize(const Node& node, const ops::Signature& signature, Findings& findings) {
  if (signature.since < 11 || is_given(node.input(2)) || is_given(node.input(3))) return;
  findings.add(Grade::Fault, "missing-input", "Resize needs either scales or sizes", node);
}

void check_split(const Node& node, const ops::Signature& signature, Findings& findings) {
  if (signature.since < 18 || (node.input(1) != nullptr) != (node.attribute("num_outputs") != nullptr)) return;
  findings.add(Grade::Fault, "missing-attribute", "Split needs either the input split or the attribute num_outputs",
               node, {node.input(1) != nullptr ? "it has both" : "it has neither"});
}

void check_batch_normalization(const Node& node, const ops::Signature& signature, Findings& findings) {
  const std::size_t count = node.outputs().size();
  if (count == 1 || count == signature.outputs.size()) return;
  findings.add(Grade::Fault, "output-count", fmt::format("BatchNormalization has {}", counted(count, "output")), node,
               {fmt::format("expected 1, or {} in training", signature.outputs.size())});
}

void check_recurrent(const Node& node, const ops::Signature& /*signature*/, Findings& findings) {
  if (node.attribute("hidden_size") != nullptr) return;
  findings.add(Grade::Hazard, "no-cpu-kernel", fmt::format("ONNX Runtime runs no {} without hidden_size", node.type()),
               node);
}

void check_scan(const Node& node, const ops::Signature& signature, Findings& findings) {
  const std::int64_t scanned = node.get_int("num_scan_inputs", 0);
  if (signature.since < 9 || scanned < 1 || scanned > std::ssize(node.inputs())) return;
  const std::int64_t stacked = std::ssize(node.outputs()) - (std::ssize(node.inputs()) - scanned);
  for (const Attribute& attribute : node.attributes()) {
    const Ints* list = attribute.get<Ints>();
    if (list == nullptr || signature.attribute(attribute.name) == nullptr) continue;
    const bool of_inputs = attribute.name.starts_with("scan_input"),
               has_directions = attribute.name.ends_with("directions");
    const std::int64_t count = of_inputs ? scanned : stacked;
    const auto fits = [&](std::int64_t entry) { return !has_directions || entry == 0 || entry == 1; };
    if (std::ssize(*list) == count && std::all_of(list->begin(), list->end(), fits)) continue;
    findings.add(Grade::Fault, "attribute-value",
                 fmt::format("attribute {} cannot be {}", attribute.name, core::to_string(*list)), node,
                 {fmt::format("expected {} for each scan {}, of which there are {}",
                              has_directions ? "0 or 1" : "an axis", of_inputs ? "input" : "output", count)});
  }
}

/// Attributes of an `ai.onnx.ml` operator that are the columns of one table, by the starts of their names.
struct Columns {
  std::string_view type;
  std::string_view first;
  std::string_view second = first;
};

constexpr Columns kColumns[] = {
    {"CategoryMapper", "cats_"},          {"LabelEncoder", "keys_", "values_"},
    {"Scaler", "offset", "scale"},        {"TreeEnsemble", "leaf_"},
    {"TreeEnsemble", "nodes_"},           {"TreeEnsembleClassifier", "class_"},
    {"TreeEnsembleClassifier", "nodes_"}, {"TreeEnsembleRegressor", "nodes_"},
    {"TreeEnsembleRegressor", "target_"},
};

std::size_t length_of(const Attribute& attribute) {
  if (const auto* list = attribute.get<Ints>()) return list->size();
  if (const auto* list = attribute.get<std::vector<float>>()) return list->size();
  if (const auto* list = attribute.get<std::vector<std::string>>()) return list->size();
  const auto* tensor = attribute.get<Tensor>();
  return tensor != nullptr && *tensor ? static_cast<std::size_t>(tensor->count()) : 0;
}

/// An empty column counts as left out.
void check_columns(const Node& node, const Columns& columns, Findings& findings) {
  const Attribute* first = nullptr;
  for (const Attribute& attribute : node.attributes()) {
    if (!attribute.name.starts_with(columns.first) && !attribute.name.starts_with(columns.second)) continue;
    if (length_of(attribute) == 0) continue;
    if (first == nullptr) first = &attribute;
    if (length_of(attribute) == length_of(*first)) continue;
    return findings.add(Grade::Fault, "attribute-value",
                        fmt::format("attributes {} and {} differ in length", quote(first->name), quote(attribute.name)),
                        node, {fmt::format("they have {} and {} entries", length_of(*first), length_of(attribute))});
  }
}

constexpr std::pair<Op, void (*)(const Node&, const ops::Signature&, Findings&)> kOthers[] = {
    {Op::BatchNormalization, check_batch_normalization},
    {Op::GRU, check_recurrent},
    {Op::LSTM, check_recurrent},
    {Op::RNN, check_recurrent},
    {Op::Resize, check_resize},
    {Op::Scan, check_scan},
    {Op::Split, check_split},
};

}  // namespace

void check_constraints(const Node& node, const ops::Signature& signature, Findings& findings) {
  if (!findings.wants(Grade::Fault)) return;
  check_ranks(node, signature, findings);
  for (const auto& [op, check] : kOthers) {
    if (node.is(op)) check(node, signature, findings);
  }
  for (const Columns& columns : kColumns) {
    if (node.is(Op::Other) && node.type() == columns.type) check_columns(node, columns, findings);
  }
}

}  // namespace lathe::core::check
