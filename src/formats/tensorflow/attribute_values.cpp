// Decodes AttrValue, and the shapes and tensors within it.

#include <fmt/core.h>

#include <algorithm>
#include <cstring>

#include "base/checked.h"
#include "base/limits.h"
#include "base/text.h"
#include "formats/tensorflow/data_types.h"
#include "formats/tensorflow/messages.h"
#include "formats/wire_reader.h"

namespace lathe::core::tensorflow {
namespace {

using formats::WireReader;
using File = std::shared_ptr<const InputFile>;

/// A few bytes of a file can ask for any number of copies of their last element; these bound what we grant.
constexpr std::int64_t kMaxRepeatedBytes = std::int64_t{1} << 31;
constexpr std::int64_t kMaxRepeatedStrings = 1 << 10;

enum TensorField : std::uint32_t {
  kDataType = 1,
  kShape = 2,
  kContent = 4,
  kFloats = 5,
  kDoubles = 6,
  kInts = 7,
  kStrings = 8,
  kComplex64s = 9,
  kInt64s = 10,
  kBools = 11,
  kComplex128s = 12,
  kHalves = 13,
  kUInt32s = 16,
  kUInt64s = 17,
  kFloat8s = 18,
};

ElementType parse_type(std::int64_t number) {
  if (const auto element = element_type_of(number)) return *element;
  if (number == 0) throw BadValue{"is DT_INVALID"};
  if (element_type_of(without_reference(number))) throw BadValue{"is a reference type"};
  throw BadValue{fmt::format("is the unknown type {}", number)};
}

TensorField typed_field(ElementType type) {
  switch (type) {
    case ElementType::Float32: return kFloats;
    case ElementType::Float64: return kDoubles;
    case ElementType::Complex64: return kComplex64s;
    case ElementType::Complex128: return kComplex128s;
    case ElementType::Int64: return kInt64s;
    case ElementType::UInt32: return kUInt32s;
    case ElementType::UInt64: return kUInt64s;
    case ElementType::Bool: return kBools;
    case ElementType::Float16:
    case ElementType::BFloat16: return kHalves;
    default: return is_float(type) ? kFloat8s : kInts;
  }
}

Tensor in_file(ElementType type, Ints dims, std::string_view bytes, const File& file) {
  return Tensor::in_file(type, std::move(dims), {file, static_cast<std::uint64_t>(bytes.data() - file->view().data())});
}

/// The bytes of this occurrence of a typed field whose elements are stored as they lie in memory.
std::optional<std::string_view> raw_elements(const WireReader& reader) {
  if (reader.field() == kFloats || reader.field() == kComplex64s) return reader.fixed_elements(4);
  if (reader.field() == kDoubles || reader.field() == kComplex128s) return reader.fixed_elements(8);
  return reader.field() == kFloat8s ? std::optional(reader.bytes()) : std::nullopt;
}

/// `given`, then its last element again and again; zeros if nothing is given.
Tensor repeating_last(ElementType type, Ints dims, std::string given, std::size_t width) {
  if (given.empty()) given.assign(width, '\0');
  const auto data = std::make_shared<const std::string>(std::move(given));
  return Tensor::streamed(type, std::move(dims), width, [data, width](std::uint64_t offset, std::span<std::byte> out) {
    for (std::size_t i = 0; i < out.size(); i += width) {
      std::memcpy(&out[i], data->data() + std::min<std::uint64_t>(offset + i, data->size() - width), width);
    }
  });
}

Tensor parse_numbers(std::string_view message, ElementType type, Ints dims, std::int64_t size, const File& file) {
  const auto width = static_cast<std::size_t>(bit_width(type) / 8);
  std::string given;
  for (WireReader reader(message); reader.next();) {
    if (reader.field() != typed_field(type)) continue;
    if (const auto raw = raw_elements(reader)) {
      if (given.empty() && size > 0 && std::ssize(*raw) == size) return in_file(type, std::move(dims), *raw, file);
      given += *raw;
      continue;
    }
    Ints numbers;
    reader.append_integers(numbers);
    for (std::int64_t number : numbers) {
      if (type == ElementType::Bool) number = number != 0 ? 1 : 0;
      given.append(reinterpret_cast<const char*>(&number), width);
    }
  }
  if (given.size() % width != 0 || (size > 0 && std::ssize(given) > size)) {
    throw BadValue{fmt::format("has {} for the shape {}", counted(given.size() / width, "element"), to_string(dims))};
  }
  if (std::ssize(given) == size) return {type, std::move(dims), Buffer::copy_of(std::as_bytes(std::span(given)))};
  if (size > kMaxRepeatedBytes)
    throw BadValue{fmt::format("repeats one element over the shape {}, which is too large", to_string(dims))};
  return repeating_last(type, std::move(dims), std::move(given), width);
}

Tensor parse_strings(std::string_view message, Ints dims, std::int64_t count) {
  std::vector<std::string> strings;
  for (WireReader reader(message); reader.next();) {
    if (reader.field() == kStrings) strings.emplace_back(reader.bytes());
    if (reader.field() == kContent && !reader.bytes().empty()) throw BadValue{"holds strings in tensor_content"};
  }
  const std::string last = strings.empty() ? std::string() : strings.back();
  const std::int64_t missing = count - std::ssize(strings);
  if (missing < 0 || missing > kMaxRepeatedStrings / std::max<std::int64_t>(std::ssize(last) / 32, 1)) {
    throw BadValue{fmt::format("has {} for the shape {}", counted(strings.size(), "string"), to_string(dims))};
  }
  strings.resize(static_cast<std::size_t>(count), last);
  return {std::move(dims), std::move(strings)};
}

/// A tensor of handles has no data that we could use, and stands as an empty one; its node's type tells the two apart.
Tensor parse_tensor(std::string_view message, const File& file) {
  std::int64_t data_type = 0;
  std::string_view shape_message;
  std::string_view content;
  for (WireReader reader(message); reader.next();) {
    if (reader.field() == kDataType) data_type = reader.integer();
    if (reader.field() == kShape) shape_message = reader.bytes();
    if (reader.field() == kContent) content = reader.bytes();
  }
  const ElementType type = parse_type(data_type);
  if (type == ElementType::Undefined) return Tensor::vector({});
  const auto shape = parse_shape(shape_message);
  const auto dims = shape ? to_numbers(*shape) : std::nullopt;
  const auto count = dims ? checked_count(*dims) : std::nullopt;
  if (!count) throw BadValue{"is a tensor whose shape is unknown or too large"};
  if (type == ElementType::String) return parse_strings(message, *dims, *count);
  const auto size = packed_size(type, *count);
  if (!size) throw BadValue{"is a tensor whose shape is too large"};
  if (content.empty()) return parse_numbers(message, type, *dims, *size, file);
  if (std::ssize(content) != *size) {
    throw BadValue{
        fmt::format("has {} bytes, where {}{} takes {}", content.size(), to_string(type), to_string(*dims), *size)};
  }
  return in_file(type, *dims, content, file);
}

TypeAttribute parse_shape_attribute(std::string_view message) {
  return {Type::tensor(ElementType::Undefined, parse_shape(message))};
}

NamedAttributes parse_func(std::string_view message, const File& file, int depth) {
  if (depth > kMaxNesting) throw BadValue{"is nested too deeply"};
  NamedAttributes func;
  for (WireReader reader(message); reader.next();) {
    if (reader.field() == 1) func.name = reader.bytes();
    if (reader.field() != 2) continue;
    const Entry entry = parse_entry(reader.bytes());
    func.attributes.emplace_back(entry.key, parse_attribute(entry.value, file, depth + 1));
  }
  return func;
}

enum ValueField : std::uint32_t {
  kList = 1,
  kString,
  kInt,
  kFloat,
  kBool,
  kType,
  kShapeValue,
  kTensor,
  kPlaceholder,
  kFunc,
  kFuncInList = 9,
};

template <typename T, typename List = std::vector<T>>
List& list_of(AttributeValue& list) {
  if (std::holds_alternative<std::monostate>(list)) list = List();
  if (auto* items = std::get_if<List>(&list)) return *items;
  throw BadValue{"is a list of mixed kinds"};
}

AttributeValue parse_list(std::string_view message, const File& file, int depth) {
  AttributeValue list = std::monostate{};
  for (WireReader reader(message); reader.next();) {
    Ints numbers;
    std::vector<float> reals;
    switch (reader.field()) {
      case kString: list_of<std::string>(list).emplace_back(reader.bytes()); break;
      case kFloat: reader.append_reals(reals); break;
      case kInt:
      case kBool:
      case kType: reader.append_integers(numbers); break;
      case kShapeValue: list_of<TypeAttribute>(list).push_back(parse_shape_attribute(reader.bytes())); break;
      case kTensor: list_of<Tensor>(list).push_back(parse_tensor(reader.bytes(), file)); break;
      case kFuncInList: list_of<NamedAttributes>(list).push_back(parse_func(reader.bytes(), file, depth)); break;
      default: break;
    }
    for (const float real : reals) list_of<float>(list).push_back(real);
    for (const std::int64_t number : numbers) {
      if (reader.field() == kInt) list_of<std::int64_t, Ints>(list).push_back(number);
      if (reader.field() == kBool) list_of<bool>(list).push_back(number != 0);
      if (reader.field() == kType) list_of<ElementType>(list).push_back(parse_type(number));
    }
  }
  return list;
}

}  // namespace

std::optional<Shape> parse_shape(std::string_view message) {
  enum : std::uint32_t { kDim = 2, kUnknownRank = 3, kSize = 1 };
  Shape shape;
  for (WireReader reader(message); reader.next();) {
    if (reader.field() == kUnknownRank && reader.integer() != 0) return std::nullopt;
    if (reader.field() != kDim) continue;
    if (shape.size() == kMaxRank) throw BadValue{fmt::format("has more than {} dimensions", kMaxRank)};
    std::int64_t size = 0;
    for (WireReader dim(reader.bytes()); dim.next();) {
      if (dim.field() == kSize) size = dim.integer();
    }
    shape.push_back(size < 0 ? Dim() : Dim(size));
  }
  return shape;
}

AttributeValue parse_attribute(std::string_view message, const File& file, int depth) {
  AttributeValue value = std::monostate{};
  for (WireReader reader(message); reader.next();) {
    switch (reader.field()) {
      case kList: value = parse_list(reader.bytes(), file, depth); break;
      case kString: value = std::string(reader.bytes()); break;
      case kInt: value = reader.integer(); break;
      case kFloat: value = reader.real32(); break;
      case kBool: value = reader.integer() != 0; break;
      case kType: value = parse_type(reader.integer()); break;
      case kShapeValue: value = parse_shape_attribute(reader.bytes()); break;
      case kTensor: value = parse_tensor(reader.bytes(), file); break;
      case kPlaceholder: value = AttributeReference{std::string(reader.bytes())}; break;
      case kFunc: value = parse_func(reader.bytes(), file, depth); break;
      default: break;
    }
  }
  return value;
}

std::int64_t listed_elements(std::string_view message, ElementType type) {
  std::size_t bytes = 0;
  Ints numbers;
  for (WireReader reader(field_bytes(message, kTensor)); reader.next();) {
    if (reader.field() != typed_field(type)) continue;
    if (const auto raw = raw_elements(reader)) {
      bytes += raw->size();
    } else {
      reader.append_integers(numbers);
    }
  }
  return std::max<std::int64_t>(std::ssize(numbers) + static_cast<std::int64_t>(bytes) * 8 / bit_width(type), 1);
}

}  // namespace lathe::core::tensorflow
