#include "ir/attribute.h"

#include <array>
#include <bit>

#include "base/hash.h"

namespace lathe::core {
namespace {

template <typename List>
std::string_view bytes_of(const List& list) {
  return {reinterpret_cast<const char*>(list.data()), list.size() * sizeof(list[0])};
}

}  // namespace

bool NamedAttributes::operator==(const NamedAttributes& other) const {
  return name == other.name && attributes == other.attributes;
}

Attribute::Attribute(std::string_view name, AttributeValue value) : name(name), value(std::move(value)) {}
Attribute::Attribute(const Attribute& other) = default;
Attribute::Attribute(Attribute&& other) noexcept = default;
Attribute& Attribute::operator=(const Attribute& other) = default;
Attribute& Attribute::operator=(Attribute&& other) noexcept = default;
Attribute::~Attribute() = default;

std::optional<std::int64_t> Attribute::as_int() const {
  if (const auto* number = get<std::int64_t>()) return *number;
  if (const auto* flag = get<bool>()) return *flag ? 1 : 0;
  if (const auto* element = get<ElementType>()) return static_cast<std::int64_t>(*element);
  return std::nullopt;
}

bool Attribute::operator==(const Attribute& other) const {
  if (name != other.name || value.index() != other.value.index()) return false;
  // Floats go by their bits: the zeros differ, and a NaN is itself.
  if (const auto* real = get<float>()) return std::bit_cast<int>(*real) == std::bit_cast<int>(*other.get<float>());
  if (const auto* reals = get<std::vector<float>>())
    return bytes_of(*reals) == bytes_of(*other.get<std::vector<float>>());
  return value == other.value;
}

std::uint64_t Attribute::hash() const {
  std::uint64_t content = value.index();
  if (const auto* number = get<std::int64_t>()) content = static_cast<std::uint64_t>(*number);
  if (const auto* real = get<float>()) content = std::bit_cast<std::uint32_t>(*real);
  if (const auto* text = get<std::string>()) content = hash_bytes(*text);
  if (const auto* numbers = get<Ints>()) content = hash_bytes(bytes_of(*numbers));
  if (const auto* reals = get<std::vector<float>>()) content = hash_bytes(bytes_of(*reals));
  if (const auto* tensor = get<Tensor>(); tensor != nullptr && *tensor) content = tensor->sampled_hash();
  return hash_combine(hash_bytes(name), content);
}

std::string_view kind_name(const AttributeValue& value) {
  static constexpr std::array<std::string_view, std::variant_size_v<AttributeValue>> kNames{"int",
                                                                                            "float",
                                                                                            "string",
                                                                                            "tensor",
                                                                                            "graph",
                                                                                            "sparse tensor",
                                                                                            "type",
                                                                                            "list of ints",
                                                                                            "list of floats",
                                                                                            "list of strings",
                                                                                            "list of tensors",
                                                                                            "list of graphs",
                                                                                            "list of sparse tensors",
                                                                                            "list of types",
                                                                                            "reference",
                                                                                            "bool",
                                                                                            "element type",
                                                                                            "list of bools",
                                                                                            "list of element types",
                                                                                            "list of lists of ints",
                                                                                            "function",
                                                                                            "list of functions",
                                                                                            "nothing"};
  return kNames[value.index()];
}

}  // namespace lathe::core
