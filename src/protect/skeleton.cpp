#include "protect/skeleton.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>

#include "base/failure.h"
#include "base/hash.h"
#include "base/parallel.h"
#include "base/text.h"
#include "formats/onnx/onnx.h"
#include "ir/walk.h"
#include "protect/age_payload.h"
#include "protect/predicate.h"

namespace lathe::core::protect {
namespace {

constexpr std::int64_t kDigestSize = 32;
constexpr std::uint64_t kPart = 1 << 20;

bool is_weight(const Tensor& tensor) {
  return tensor && tensor.type() != ElementType::String && tensor.byte_size() >= kDigestSize;
}

bool is_digest(const Tensor& tensor) {
  return tensor.type() == ElementType::UInt8 && tensor.dims() == Ints{kDigestSize};
}

/// Calls `change` on each weight among the initializers and attributes. A tensor that it returns takes that one's
/// place.
void for_each_weight(const Model& model, const std::function<Tensor(const Tensor&)>& change) {
  const auto changed = [&](const Tensor& tensor) {
    const Tensor result = is_weight(tensor) ? change(tensor) : Tensor();
    if (!result) return Tensor();
    return result.with_spelling(tensor.spelling() != nullptr ? *tensor.spelling() : TensorSpelling());
  };
  const auto visit = [&](Graph& graph) {
    for (Value* value : graph.initializers()) {
      const Tensor tensor = changed(value->tensor);
      if (tensor) value->tensor = tensor;
      // A skeleton states the types of the weights that it stands for.
      if (tensor && !is_digest(tensor) && !value->is_input()) value->type = Type::of(tensor);
    }
    for (Node* node : graph.nodes()) {
      for (std::size_t i = 0; i < node->attributes().size(); ++i) {
        const auto* stored = node->attributes()[i].get<Tensor>();
        const Tensor tensor = stored != nullptr ? changed(*stored) : Tensor();
        if (!tensor) continue;
        Attribute attribute = node->attributes()[i];
        attribute.value = tensor;
        node->set(std::move(attribute));
      }
    }
  };
  for_each_graph(model.graph(), visit);
  for (const Function& function : model.functions) for_each_graph(*function.body, visit);
}

/// Of the type, the shape and the digests of each MiB of the data.
std::string tensor_digest(const Tensor& tensor) {
  std::string text = fmt::format("{}{}", static_cast<int>(tensor.type()), to_string(tensor.dims()));
  if (tensor.type() == ElementType::String) {
    for (const std::string& item : tensor.strings()) text += digest(item);
    return digest(text);
  }
  const Tensor source = tensor.granule() > kPart ? Tensor(tensor.type(), tensor.dims(), tensor.load()) : tensor;
  const Buffer part(std::min(kPart, source.byte_size()));
  for (std::uint64_t offset = 0; offset < source.byte_size(); offset += kPart) {
    const std::size_t size = std::min(kPart, source.byte_size() - offset);
    source.read(offset, part.bytes().first(size));
    text += digest(part.chars().substr(0, size));
  }
  return digest(text);
}

std::unique_ptr<Model> read_skeleton(std::string_view skeleton, const std::string& name) {
  const auto no_data = [&](const std::string&) -> std::shared_ptr<const InputFile> {
    fail_damaged("its record refers to external data", name);
  };
  std::unique_ptr<Model> model = onnx::read(as_file(Secret::joined(skeleton), name), no_data);
  fail_on_errors(model->diagnostics);
  return model;
}

/// Writes down operators, wiring, attributes and tensors, each item with its length, so that no two run together.
class Transcript {
 public:
  const std::string& text() const { return text_; }
  void item(std::string_view bytes) { text_ += fmt::format("{}:{}", bytes.size(), bytes); }
  void item(std::int64_t number) { item(std::to_string(number)); }
  void item(float number) { item(std::int64_t{std::bit_cast<std::int32_t>(number)}); }
  void item(const Tensor& tensor) { item(tensor ? tensor_digest(tensor) : ""); }
  void item(const Value* value) { item(value != nullptr ? value->name() : ""); }

  template <typename T, std::uint32_t N>
  void item(const SmallVector<T, N>& items) {
    item(std::vector<T>(items));
  }

  template <typename T>
  void item(const std::vector<T>& items) {
    item(static_cast<std::int64_t>(items.size()));
    for (const T& each : items) item(each);
  }

  void item(const Graph* graph) {
    item(graph->inputs());
    item(graph->outputs());
    Values initializers = graph->initializers();
    std::sort(initializers.begin(), initializers.end(), [](Value* a, Value* b) { return a->name() < b->name(); });
    item(initializers);
    for (const Value* initializer : initializers) item(initializer->tensor);
    item(graph->nodes());
  }

  void item(const Node* node) {
    item(node->domain());
    item(node->type());
    item(node->inputs());
    item(node->outputs());
    item(node->attributes());
  }

  void item(const Attribute& attribute) {
    item(attribute.name);
    item_if<std::int64_t, float, std::string, Tensor, Graph*, Ints, std::vector<float>, std::vector<std::string>>(
        attribute);
  }

 private:
  template <typename... T>
  void item_if(const Attribute& attribute) {
    ((attribute.get<T>() != nullptr ? item(*attribute.get<T>()) : void()), ...);
  }

  std::string text_;
};

}  // namespace

void WeightIndex::add(const Model& model, const WeightIndex* known) {
  std::vector<Entry*> added;
  for_each_weight(model, [&](const Tensor& tensor) {
    if (digest_of(tensor) == nullptr) added.push_back(&by_key_.emplace(key_of(tensor), Entry{tensor})->second);
    return Tensor();
  });
  parallel_for(added.size(), 1, [&](std::size_t index, std::size_t) {
    Entry& entry = *added[index];
    const std::string* ready = known != nullptr ? known->digest_of(entry.tensor) : nullptr;
    entry.digest = ready != nullptr ? *ready : tensor_digest(entry.tensor);
  });
  for (const Entry* entry : added) by_digest_.emplace(entry->digest, entry->tensor);
}

std::uint64_t WeightIndex::key_of(const Tensor& tensor) const {
  const std::uint64_t sampled = tensor.sampled_hash();
  const auto first = by_key_.find(sampled);
  const bool is_first = first == by_key_.end() || first->second.tensor == tensor;
  return is_first ? sampled : hash_combine(sampled, hash_bytes(tensor_digest(tensor)));
}

const std::string* WeightIndex::digest_of(const Tensor& tensor) const {
  const auto range = by_key_.equal_range(key_of(tensor));
  const auto found = std::find_if(range.first, range.second, [&](const auto& e) { return e.second.tensor == tensor; });
  return found == range.second ? nullptr : &found->second.digest;
}

const Tensor* WeightIndex::tensor_with(const std::string& digest) const {
  const auto found = by_digest_.find(digest);
  return found == by_digest_.end() ? nullptr : &found->second;
}

std::string make_skeleton(const Model& model, const WeightIndex& weights) {
  const std::unique_ptr<Model> skeleton = model.clone();
  for_each_weight(*skeleton, [&](const Tensor& tensor) {
    const std::string* found = weights.digest_of(tensor);
    LATHE_ASSERT(found != nullptr || !is_digest(tensor));
    if (found == nullptr) return Tensor();
    return Tensor(ElementType::UInt8, {kDigestSize}, Buffer::copy_of(std::as_bytes(std::span(*found))));
  });
  return onnx::encode(*skeleton, "", false).model.to_string();
}

std::unique_ptr<Model> fill_skeleton(std::string_view skeleton, const WeightIndex& weights, const Model& host) {
  std::unique_ptr<Model> model = read_skeleton(skeleton, host.source_name);
  for_each_weight(*model, [&](const Tensor& tensor) {
    if (!is_digest(tensor)) return Tensor();
    const Tensor* found = weights.tensor_with(std::string(tensor.load().chars()));
    if (found == nullptr) fail_damaged("one of its weights is missing", host.source_name);
    return *found;
  });
  model->sources = host.sources;
  model->had_external_data = host.had_external_data;
  model->diagnostics = host.diagnostics;
  return model;
}

std::string fingerprint(const Model& model, const WeightIndex& weights) {
  // Written and read again, a model in memory has the names and the order that its file will have.
  const std::unique_ptr<Model> stored = read_skeleton(make_skeleton(model, weights), model.source_name);
  Transcript transcript;
  transcript.item(std::int64_t{stored->opset()});
  transcript.item(&stored->graph());
  for (const Function& function : stored->functions) {
    if (function.domain != kPredicateDomain || function.name != kPredicateName) transcript.item(function.body);
  }
  return digest(transcript.text());
}

}  // namespace lathe::core::protect
