#include "ir/model.h"

#include <algorithm>
#include <map>
#include <memory_resource>
#include <mutex>
#include <unordered_map>
#include <utility>

#include "base/failure.h"
#include "base/hash.h"
#include "base/pool.h"
#include "ir/clone.h"

namespace lathe::core {
namespace {

bool same_domain(std::string_view a, std::string_view b) {
  return a == b || (is_default_domain(a) && is_default_domain(b));
}

std::uint64_t function_hash(std::string_view domain, std::string_view name, std::string_view overload) {
  return hash_combine(hash_bytes(is_default_domain(domain) ? "" : domain),
                      hash_combine(hash_bytes(name), hash_bytes(overload)));
}

}  // namespace

struct Model::Arena {
  std::pmr::monotonic_buffer_resource text;
  Pool<Node> nodes;
  Pool<Value> values;
  Pool<Graph> graphs;
  std::vector<QualifiedName> interned;
  std::map<QualifiedName, std::uint32_t> interned_numbers;

  /// The positions in `functions`, by `function_hash`. It is made anew when their number has changed.
  std::unordered_multimap<std::uint64_t, std::size_t> function_index;
  std::mutex function_index_turn;
};

Model::Model() : arena_(std::make_unique<Arena>()), graph_(new_graph()) {}
Model::~Model() = default;

Graph* Model::new_graph() { return arena_->graphs.add(*this); }
Node* Model::allocate_node(Graph& graph) { return arena_->nodes.add(graph, node_count_++); }
Value* Model::allocate_value(Graph& graph) { return arena_->values.add(graph, value_count_++); }

std::string_view Model::keep(std::string_view text) {
  if (text.empty()) return {};
  if (text.size() > UINT32_MAX) fail("limit", "a name is longer than 4 GB", source_name);
  char* copy = static_cast<char*>(arena_->text.allocate(text.size(), 1));
  std::copy(text.begin(), text.end(), copy);
  return {copy, text.size()};
}

std::uint32_t Model::intern(const QualifiedName& name) {
  auto& numbers = arena_->interned_numbers;
  if (const auto found = numbers.find(name); found != numbers.end()) return found->second;
  arena_->interned.push_back({keep(name.domain), keep(name.type)});
  return numbers[arena_->interned.back()] = static_cast<std::uint32_t>(arena_->interned.size());
}

const QualifiedName& Model::interned(std::uint32_t number) const { return arena_->interned[number - 1]; }

int Model::find_opset(std::string_view domain) const {
  // Of repeated imports, runtimes take the last.
  for (auto import = opsets.rbegin(); import != opsets.rend(); ++import) {
    if ((domain.empty() && import->domain.empty()) || same_domain(import->domain, domain))
      return clamped(import->version);
  }
  return 0;
}

void Model::set_opset(std::string_view domain, int version) {
  bool found = false;
  for (OpsetImport& import : opsets) {
    if (!same_domain(import.domain, domain)) continue;
    import.version = version;
    found = true;
  }
  if (!found) opsets.push_back({std::string(domain), version, {}});
}

const Function* Model::function(const Node& call) const {
  if (functions.empty()) return nullptr;
  const std::scoped_lock turn(arena_->function_index_turn);
  auto& index = arena_->function_index;
  if (index.size() != functions.size()) {
    index.clear();
    for (const Function& each : functions)
      index.emplace(function_hash(each.domain, each.name, each.overload), index.size());
  }
  const Function* first = nullptr;
  const auto [begin, end] = index.equal_range(function_hash(call.domain(), call.type(), call.details().overload));
  for (auto entry = begin; entry != end; ++entry) {
    const Function& each = functions[entry->second];
    const bool is_called =
        each.name == call.type() && same_domain(each.domain, call.domain()) && each.overload == call.details().overload;
    if (is_called && (first == nullptr || &each < first)) first = &each;
  }
  return first;
}

const std::string* Model::find_metadata(std::string_view key) const {
  for (const MetadataEntry& entry : metadata) {
    if (entry.key == key) return &entry.value;
  }
  return nullptr;
}

void Model::set_metadata(std::string_view key, std::string value) {
  auto entry = std::find_if(metadata.begin(), metadata.end(), [&](const MetadataEntry& old) { return old.key == key; });
  if (entry == metadata.end()) entry = metadata.insert(entry, {std::string(key), {}});
  entry->value = std::move(value);
}

std::unique_ptr<Model> Model::clone() const {
  auto copy = std::make_unique<Model>();
  copy->format = format;
  copy->ir_version = ir_version;
  copy->opsets = opsets;
  copy->metadata = metadata;
  copy->extra = extra;
  copy->source_name = source_name;
  copy->sources = sources;
  copy->had_external_data = had_external_data;
  copy->has_training = has_training;
  copy->carries_inferred_types = carries_inferred_types;
  copy->diagnostics = diagnostics;
  copy->remarks = remarks;
  copy->premises.empty_inputs = premises.empty_inputs;
  copy->premises.stored_sizes_hold = premises.stored_sizes_hold;
  copy->symbol_count_ = symbol_count_;
  Cloner cloner(/*keep_facts=*/true);
  cloner.copy_graph(graph(), copy->graph());
  copy->functions = functions;
  for (Function& function : copy->functions) {
    for (Attribute& attribute : function.attribute_defaults) attribute = cloner.copy_attribute(attribute, *copy);
    const Graph* body = std::exchange(function.body, copy->new_graph());
    cloner.copy_graph(*body, *function.body);
  }
  return copy;
}

}  // namespace lathe::core
