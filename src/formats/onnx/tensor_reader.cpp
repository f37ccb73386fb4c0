#include "formats/onnx/tensor_reader.h"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>

#include "base/checked.h"
#include "base/failure.h"
#include "base/limits.h"
#include "base/text.h"
#include "formats/onnx/fields.h"
#include "formats/wire_reader.h"
#include "ir/number_format.h"

namespace lathe::core::onnx {
namespace {

using formats::WireReader;

constexpr std::uint64_t kLargestMapping = std::uint64_t{2} << 20;
constexpr std::uint64_t kMappedBudget = std::uint64_t{16} << 20;
/// Data up to this size is on a page that parsing touches anyway.
constexpr std::size_t kCopiedBytes = 512;

[[noreturn]] void fail_size(const std::string& type, std::int64_t needed, std::size_t found, std::string_view unit) {
  fail("tensor-size", "a tensor's data does not fit its shape", {},
       {fmt::format("{} needs {}, and it has {}", type, counted(static_cast<std::uint64_t>(needed), unit), found)});
}

std::uint64_t parse_size(const MetadataEntry& entry) {
  std::uint64_t number = 0;
  const char* end = entry.value.data() + entry.value.size();
  const auto result = std::from_chars(entry.value.data(), end, number);
  if (result.ec != std::errc() || result.ptr != end) {
    fail("external-data-invalid",
         fmt::format("the {} of external data is {}, which is no size", entry.key, quote(entry.value)));
  }
  return number;
}

}  // namespace

struct TensorReader::Fields {
  Ints dims;
  std::int64_t element = 0;
  std::string_view name;
  std::optional<std::string_view> raw;
  std::vector<WireReader> typed;
  std::vector<MetadataEntry> external;
  bool is_external = false;
  std::string extra;

  explicit Fields(std::string_view message) {
    using namespace field::tensor;  // NOLINT(google-build-using-namespace)
    for (WireReader in(message); in.next();) {
      const std::uint32_t number = in.field();
      if (number == kDims) {
        in.append_integers(dims);
      } else if (number == kElement) {
        element = static_cast<std::int32_t>(in.integer());
      } else if (number == kName) {
        name = in.bytes();
        if (name.empty()) extra += in.encoded();
      } else if (number == kRaw) {
        raw = in.bytes();
      } else if ((number >= kFloats && number <= kInt64s) || number == kDoubles || number == kUInt64s) {
        typed.push_back(in);
      } else if (number == kExternal) {
        external.push_back(decode_entry(in.bytes()));
      } else if (number == kLocation && in.integer() == 1) {
        is_external = true;
      } else {
        if (number == kLocation && in.integer() == 0) is_external = false;
        extra += in.encoded();
      }
    }
  }

  std::string describe() const { return std::string(to_string(static_cast<ElementType>(element))) + to_string(dims); }
};

std::optional<std::uint64_t> offset_in(const InputFile& file, const char* at) {
  const std::uint64_t offset =
      reinterpret_cast<std::uintptr_t>(at) - reinterpret_cast<std::uintptr_t>(file.view().data());
  return offset <= file.view().size() ? std::optional(offset) : std::nullopt;
}

MetadataEntry decode_entry(std::string_view message) {
  MetadataEntry entry;
  for (WireReader in(message); in.next();) {
    if (in.field() == field::entry::kKey) entry.key = in.bytes();
    if (in.field() == field::entry::kValue) entry.value = in.bytes();
  }
  return entry;
}

void TensorReader::stepped_over(std::string_view bytes) {
  mapped_ += std::min<std::uint64_t>(bytes.size(), kLargestMapping);
  if (mapped_ < kMappedBudget) return;
  file_->release_pages();
  mapped_ = 0;
}

Tensor TensorReader::from_bytes(const Fields& fields, ElementType element, std::string_view bytes) const {
  const std::optional<std::uint64_t> offset = offset_in(*file_, bytes.data());
  if (offset && bytes.size() > kCopiedBytes) return Tensor::in_file(element, fields.dims, {file_, *offset});
  return {element, fields.dims, Buffer::copy_of(std::as_bytes(std::span(bytes)))};
}

Tensor TensorReader::from_external(const Fields& fields, ElementType element, std::uint64_t size) {
  std::string location;
  std::uint64_t offset = 0;
  std::uint64_t length = 0;
  for (const MetadataEntry& entry : fields.external) {
    if (entry.value.empty()) continue;  // As in ONNX Runtime.
    if (entry.key == "location") location = entry.value;
    if (entry.key == "offset") offset = parse_size(entry);
    if (entry.key == "length") length = parse_size(entry);
  }
  if (length != 0 && length != size) fail_size(fields.describe(), static_cast<std::int64_t>(size), length, "byte");
  if (location.empty()) fail("external-data-invalid", "a tensor's data is external, but has no location");
  model_.had_external_data = true;
  const auto [entry, is_new] = data_files_.try_emplace(location);
  if (is_new) {
    entry->second = resolve_(location);
    model_.sources.push_back(entry->second);
  }
  const std::shared_ptr<const InputFile> data = entry->second;
  if (!data) return {};
  if (!fits(offset, size, data->size())) {
    entry->second = nullptr;
    fail("external-data-short", "the external data file " + quote(location) + " is too short", {},
         {fmt::format("it has {} bytes, and this tensor needs {} from offset {}", data->size(), size, offset),
          "it is truncated, a Git LFS pointer, or another model's: copy or download it again"});
  }
  return Tensor::in_file(element, fields.dims, {data, offset});
}

Tensor TensorReader::load(const Fields& fields, ElementType element, std::int64_t count) {
  const std::int64_t size = *packed_size(element, count);
  const std::uint32_t typed = field::typed_field(element);
  if (typed != field::tensor::kStrings && fields.is_external)
    return from_external(fields, element, static_cast<std::uint64_t>(size));
  const auto from_exactly = [&](std::string_view bytes) {
    if (bytes.size() != static_cast<std::size_t>(size)) fail_size(fields.describe(), size, bytes.size(), "byte");
    return bytes;
  };
  if (typed != field::tensor::kStrings && fields.raw && (!fields.raw->empty() || fields.typed.empty())) {
    return from_bytes(fields, element, from_exactly(*fields.raw));
  }

  const std::size_t fixed = typed == field::tensor::kFloats ? 4 : typed == field::tensor::kDoubles ? 8 : 0;
  if (fixed != 0 && fields.typed.size() == 1 && fields.typed[0].field() == typed) {
    return from_bytes(fields, element, from_exactly(fields.typed[0].fixed_elements(fixed)));
  }
  std::vector<std::string> strings;
  std::string bytes;
  Ints integers;
  for (const WireReader& in : fields.typed) {
    if (in.field() != typed) continue;
    if (typed == field::tensor::kStrings) {
      strings.emplace_back(in.bytes());
    } else if (fixed != 0) {
      bytes += in.fixed_elements(fixed);
    } else {
      in.append_integers(integers);
    }
  }
  if (typed == field::tensor::kStrings) {
    if (strings.size() != static_cast<std::size_t>(count))
      fail_size(fields.describe(), count, strings.size(), "string");
    return {fields.dims, std::move(strings)};
  }
  if (fixed != 0) return {element, fields.dims, Buffer::copy_of(std::as_bytes(std::span(from_exactly(bytes))))};
  const int width = field::bits_per_integer(element);
  const std::int64_t needed = width == bit_width(element) ? count : size;
  if (integers.size() != static_cast<std::size_t>(needed))
    fail_size(fields.describe(), needed, integers.size(), "number");
  const Buffer data = Buffer::zeros(static_cast<std::size_t>(size));
  for (std::size_t i = 0; i < integers.size(); ++i) {
    const std::int64_t number = element == ElementType::Bool ? std::int64_t{integers[i] != 0} : integers[i];
    store_bits(data.data(), i, width, static_cast<std::uint64_t>(number));
  }
  return {element, fields.dims, data};
}

TensorReader::Result TensorReader::read(std::string_view message, bool keep_name, const Place& place) {
  Fields fields(message);
  stepped_over(message);
  Result result{fields.name, {}, {}};
  try {
    const auto element = element_type_from_number(fields.element);
    if (!element) fail("tensor-type", fmt::format("a tensor has the unknown element type {}", fields.element));
    if (fields.dims.size() > kMaxRank) fail("limit", fmt::format("a tensor has more than {} dimensions", kMaxRank));
    const auto count = checked_count(fields.dims);
    if (!count || !packed_size(*element, *count))
      fail("tensor-size", "no tensor can have the shape " + to_string(fields.dims));
    result.tensor = load(fields, *element, *count);
    if (!result.tensor) result.type = Type::tensor(*element, to_shape(fields.dims));
  } catch (const Error& failure) {
    Diagnostic& diagnostic = model_.diagnostics.emplace_back(failure.diagnostics().front());
    diagnostic.place = place() + (fields.name.empty() ? "" : " > tensor " + quote(fields.name));
  }
  TensorSpelling spelling{!fields.raw && !fields.is_external, keep_name ? std::string(fields.name) : "",
                          std::move(fields.extra)};
  if (result.tensor && (spelling.typed_field || !spelling.name.empty() || !spelling.extra.empty())) {
    result.tensor = result.tensor.with_spelling(std::move(spelling));
  }
  return result;
}

SparseTensor TensorReader::read_sparse(std::string_view message, const Place& place) {
  SparseTensor sparse;
  formats::Submessage values;
  formats::Submessage indices;
  for (WireReader in(message); in.next();) {
    if (in.field() == field::sparse::kValues || in.field() == field::sparse::kIndices) {
      (in.field() == field::sparse::kValues ? values : indices).add(in.bytes());
    } else if (in.field() == field::sparse::kDims) {
      in.append_integers(sparse.dims);
    } else {
      sparse.extra += in.encoded();
    }
  }
  if (values) sparse.values = read(values.bytes(), true, place).tensor;
  if (indices) sparse.indices = read(indices.bytes(), true, place).tensor;
  if (sparse.dims.size() > kMaxRank || !checked_count(sparse.dims) || !values) {
    model_.diagnostics.push_back(
        error("tensor-size", "a sparse tensor has no values, or an impossible shape", place()));
    sparse.dims.clear();
  }
  return sparse;
}

}  // namespace lathe::core::onnx
