#include "protect/obfuscation.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>

#include "base/failure.h"
#include "base/parallel.h"
#include "base/text.h"
#include "formats/onnx/onnx.h"
#include "ir/walk.h"
#include "ops/ops.h"
#include "protect/age_header.h"
#include "protect/gates.h"
#include "protect/key_access.h"
#include "protect/placement.h"
#include "protect/record.h"
#include "protect/skeleton.h"
#include "target/legalize.h"

namespace lathe::core::protect {
namespace {

constexpr int kTokenOpset = 7;                 // The first in which Mul and Greater broadcast.
constexpr std::int64_t kConstantsVersion = 4;  // The first IR version whose initializers need not be inputs.
constexpr std::int64_t kFunctionsVersion = 8;
constexpr std::size_t kMostGuessBits = 128;  // Gates near the token's 256 bits in number are not all independent.

std::unique_ptr<Predicate> parse_predicate(const std::string& text) {
  return text.empty() ? nullptr : std::make_unique<Predicate>(text);
}

void require_obfuscatable(const Model& model, bool with_predicate) {
  require_onnx(model);
  const Values& inputs = model.graph().inputs();
  const bool has_token = std::any_of(inputs.begin(), inputs.end(), [](Value* v) { return v->name() == kTokenInput; });
  if (model.find_metadata(kRecordKey) != nullptr || has_token) {
    fail("already-obfuscated", "the model is obfuscated already", model.source_name, {"unlock it first"});
  }
  const int opset = with_predicate ? kPredicateOpset : kTokenOpset;
  if (model.opset() != 0 && model.opset() < opset) {
    fail("opset-too-old", fmt::format("the gates need opset {}, and the model has {}", opset, model.opset()),
         model.source_name, {fmt::format("raise it with `graphlathe simplify --opset {}`", opset)});
  }
}

/// A copy as a file would give it, inferred and sorted, in an IR version that has what the gates need.
std::unique_ptr<Model> working_copy(const Model& model, const WeightIndex& weights, bool with_predicate) {
  std::unique_ptr<Model> copy = fill_skeleton(make_skeleton(model, weights), weights, model);
  if (copy->ir_version < kConstantsVersion) copy->graph().freeze_initializers();
  copy->ir_version = std::max(copy->ir_version, with_predicate ? kFunctionsVersion : kConstantsVersion);
  if (with_predicate) copy->set_opset(kPredicateDomain, 1);
  for_each_graph(copy->graph(), sort_nodes);
  ops::infer_model(*copy);
  target::prepare_for_branches(*copy);
  return copy;
}

std::uint64_t file_size(const Model& model) {
  const onnx::Encoding encoding = onnx::encode(model, "data");
  return encoding.model.size() + (encoding.data ? encoding.data->size() : 0);
}

void describe(const Placement& placement, bool with_key, Obfuscated& result) {
  result.gates = placement.sites.size();
  for (const Site& site : placement.sites) result.operator_gates += site.weights.empty() ? 1U : 0U;
  result.covered_nodes = placement.covered_nodes;
  result.eligible_nodes = placement.eligible_nodes;
  result.guess_bits = with_key ? static_cast<int>(std::min(result.gates, kMostGuessBits)) : 1;
  if (with_key && result.gates < kFewestGates) {
    result.diagnostics.push_back(warning(
        "few-gates", fmt::format("the model has room for only {}", counted(result.gates, "gate")),
        result.model->source_name, {fmt::format("1 wrong token in {} will work: seal it too", 1 << result.gates)}));
  }
}

}  // namespace

void require_ratio(double ratio, const std::string& text) {
  if (ratio > 0 && ratio <= 1) return;
  fail_usage("bad-ratio", fmt::format("a ratio is small, medium, large or a number in (0, 1], not {}", text));
}

Obfuscated obfuscate(const Model& model, const ObfuscateOptions& options) {
  require_ratio(options.ratio, fmt::format("{}", options.ratio));
  const ThreadLimit limit(options.threads);
  const std::unique_ptr<Predicate> predicate = parse_predicate(options.predicate);
  if (!options.key && !predicate) {
    fail_usage("key-needed", "obfuscating needs a key, a password or a predicate",
               {"`graphlathe keygen -o KEY` makes a key"});
  }
  require_obfuscatable(model, predicate != nullptr);
  const Record record(KeyAccess::unwrap(options.key), predicate.get());
  WeightIndex original_weights;
  original_weights.add(model);
  Obfuscated result{working_copy(model, original_weights, predicate != nullptr)};
  Model& gated = *result.model;

  Random random;
  const Placement placement = place_gates(gated, options.ratio, random);
  if (placement.sites.empty()) {
    fail("nothing-to-gate", "the model has no activation, pool or layer with weights of its own", model.source_name,
         {"weights that are also inputs count only after `graphlathe simplify --freeze-initializers`",
          "`graphlathe seal` protects any model"});
  }
  describe(placement, options.key.has_value(), result);
  build_gates(gated, placement.sites, record.token(), predicate.get(), random);
  anonymize(gated);

  WeightIndex weights;
  weights.add(gated, &original_weights);
  gated.set_metadata(kRecordKey, record.encode(fingerprint(gated, weights) + make_skeleton(model, weights)));
  const std::uint64_t size = file_size(gated);
  result.added_bytes = size - std::min(size, file_size(model));
  return result;
}

Token token_of(const Model& model, const Key& key) {
  std::optional<Record> record = Record::of(model);
  if (!record || (!record->needs_key() && !record->needs_password())) {
    fail("no-token", "the model is not obfuscated with a key, and takes no token", model.source_name);
  }
  record->accept_key(KeyAccess::unwrap(key));
  Token token{};
  std::memcpy(token.data(), record->token().data(), token.size());
  return token;
}

std::unique_ptr<Model> deobfuscate(std::unique_ptr<Model> model, const UnlockOptions& options) {
  if (options.keep_gates && options.predicate.empty()) return model;
  std::optional<Record> record = Record::of(*model);
  if (!record || (options.keep_gates && !record->needs_predicate())) return model;
  const std::unique_ptr<Predicate> predicate = parse_predicate(options.predicate);
  record->accept_key(KeyAccess::unwrap(options.key));
  record->accept_predicate(predicate.get());
  if (options.keep_gates) {
    predicate->bind(*model);
    return model;
  }
  const Secret content = record->content();
  WeightIndex weights;
  weights.add(*model);
  const std::string found = fingerprint(*model, weights);
  if (!content.view().starts_with(found)) {
    fail_damaged("its nodes or weights are not those that were obfuscated", model->source_name);
  }
  return fill_skeleton(content.view().substr(found.size()), weights, *model);
}

Protection protection_of(const Model& model) {
  const std::optional<Record> record = Record::of(model);
  if (!record) return {};
  return {.obfuscated = true,
          .needs_key = record->needs_key(),
          .needs_password = record->needs_password(),
          .needs_predicate = record->needs_predicate()};
}

void require_onnx(const Model& model) {
  if (model.format != Format::Onnx) fail_not_onnx(model.source_name);
}

void fail_not_onnx(const std::string& place) {
  fail("not-onnx", "only an ONNX file can be protected", place,
       {"`graphlathe ship` converts and protects in one step"});
}

}  // namespace lathe::core::protect
