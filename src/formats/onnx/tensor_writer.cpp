#include "formats/onnx/tensor_writer.h"

#include "base/failure.h"
#include "formats/onnx/fields.h"
#include "ir/number_format.h"

namespace lathe::core::onnx {
namespace {

/// Smaller tensors stay in the model, where shape inference can read them.
constexpr std::uint64_t kSmallestExternal = 1025;
/// Runtimes map external tensors, which therefore start on a page if they are large, and on a cache line if not.
constexpr std::uint64_t kPage = 4096;
constexpr std::uint64_t kCacheLine = 64;
/// A tensor that came as a list of integers is written so up to this size; beyond it, raw bytes are much faster.
constexpr std::uint64_t kLargestIntegerList = std::uint64_t{1} << 20;

bool is_fixed_width(std::uint32_t typed) { return typed == field::tensor::kFloats || typed == field::tensor::kDoubles; }

}  // namespace

void encode_entry(Encoder& out, std::uint32_t field, std::string_view key, std::string_view value) {
  out.nested(field, [&] {
    out.bytes(field::entry::kKey, key);
    out.bytes(field::entry::kValue, value);
  });
}

void TensorWriter::write_typed(const Tensor& tensor) {
  const ElementType element = tensor.type();
  const std::uint32_t typed = field::typed_field(element);
  for (const std::string& text : tensor.strings()) out_.bytes(typed, text);
  if (element == ElementType::String || tensor.count() == 0) return;
  if (is_fixed_width(typed)) return out_.data(typed, tensor);
  const Buffer data = tensor.load();
  const int width = field::bits_per_integer(element);
  const bool one_each = width == bit_width(element);
  const std::size_t count = one_each ? static_cast<std::size_t>(tensor.count()) : data.size();
  out_.nested(typed, [&] {
    for (std::size_t i = 0; i < count; ++i) {
      const std::uint64_t bits = load_bits(data.data(), i, width);
      out_.varint(one_each && is_integer(element) ? static_cast<std::uint64_t>(decode_integer(element, bits)) : bits);
    }
  });
}

void TensorWriter::write_external(const Tensor& tensor) {
  const std::uint64_t alignment = tensor.byte_size() >= 16 * kPage ? kPage : kCacheLine;
  data_.append(std::string((alignment - data_.size() % alignment) % alignment, '\0'));
  encode_entry(out_, field::tensor::kExternal, "location", *data_name_);
  encode_entry(out_, field::tensor::kExternal, "offset", std::to_string(data_.size()));
  encode_entry(out_, field::tensor::kExternal, "length", std::to_string(tensor.byte_size()));
  out_.integer(field::tensor::kLocation, 1);
  data_.append(tensor);
}

void TensorWriter::write_fields(const Tensor& tensor, std::string_view name, bool may_go_outside) {
  LATHE_ASSERT(static_cast<bool>(tensor));
  const TensorSpelling* spelling = tensor.spelling();
  if (spelling != nullptr) out_.encoded(spelling->extra);
  for (const std::int64_t dim : tensor.dims()) out_.integer(field::tensor::kDims, dim);
  out_.integer(field::tensor::kElement, static_cast<std::int64_t>(tensor.type()));
  out_.text(field::tensor::kName, name.empty() && spelling != nullptr ? spelling->name : name);
  if (tensor.type() == ElementType::String) return write_typed(tensor);
  if (may_go_outside && data_name_ && tensor.byte_size() >= kSmallestExternal) return write_external(tensor);
  const bool cheap = is_fixed_width(field::typed_field(tensor.type())) || tensor.byte_size() <= kLargestIntegerList;
  if (spelling != nullptr && spelling->typed_field && cheap) return write_typed(tensor);
  out_.data(field::tensor::kRaw, tensor);
}

void TensorWriter::write(std::uint32_t field, const Tensor& tensor, std::string_view name) {
  out_.nested(field, [&] { write_fields(tensor, name, true); });
}

void TensorWriter::write(std::uint32_t field, const SparseTensor& tensor, std::string_view name) {
  out_.nested(field, [&] {
    out_.encoded(tensor.extra);
    out_.nested(field::sparse::kValues, [&] { write_fields(tensor.values, name, false); });
    if (tensor.indices) out_.nested(field::sparse::kIndices, [&] { write_fields(tensor.indices, {}, false); });
    for (const std::int64_t dim : tensor.dims) out_.integer(field::sparse::kDims, dim);
  });
}

}  // namespace lathe::core::onnx
