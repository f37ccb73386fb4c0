#include "formats/tflite/file.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/checked.h"
#include "base/failure.h"
#include "base/limits.h"
#include "base/text.h"
#include "formats/tflite/schema.h"
#include "formats/tflite/sparsity.h"

namespace lathe::core::tflite {
namespace {

// The numbers of the fields that we read.
namespace model_field {
enum { kVersion, kOperatorCodes, kSubgraphs, kBuffers = 4, kSignatures = 7 };
}
namespace code_field {
enum { kOldBuiltin, kCustom, kBuiltin = 3 };
}
namespace subgraph_field {
enum { kTensors, kInputs, kOutputs, kOperators };
}
namespace tensor_field {
enum { kShape, kType, kBuffer, kName, kQuantization, kIsVariable, kSparsity, kSignature, kHasRank, kExternal = 10 };
}
namespace quantization_field {
enum { kScales = 2, kZeroPoints, kDetailsTag, kDetails, kAxis };
}
namespace blocks_field {
enum { kScales, kZeroPoints, kSize, kShape };
}
namespace operator_field {
enum { kCode, kInputs, kOutputs, kIntermediates = 8 };
}
namespace buffer_field {
enum { kData, kOffset, kSize };
}
namespace signature_field {
enum { kKey = 2, kSubgraph = 4 };
}

constexpr std::uint32_t kSchemaVersion = 3;
constexpr std::size_t kMaxCustomCodeSize = 256;
/// Sparse tensors, variables and tensors that share a buffer stand for more bytes than they take in the file. All
/// tensors together may stand for this many, and so many more for each byte of the file.
constexpr std::int64_t kFreeTensorBytes = 16 << 20;
constexpr std::int64_t kTensorBytesPerByte = 256;

/// What is wrong with one tensor.
struct TensorFault {
  std::string code;
  std::string message;
};

struct OperatorCode {
  std::string type;
  std::string custom_code;
};

/// A count, then the offset of each string and of the end, then the characters.
Tensor read_strings(std::string_view bytes, const Ints& dims, std::int64_t count) {
  const auto word = [&](std::int64_t index) {
    std::uint32_t number = 0;
    std::memcpy(&number, bytes.data() + index * sizeof(number), sizeof(number));
    return number;
  };
  if (count > std::ssize(bytes) / 4 - 2 || word(0) != count) {
    throw TensorFault{"tensor-data-size", fmt::format("its buffer does not hold {}", counted(count, "string"))};
  }
  std::vector<std::string> strings;
  for (std::int64_t i = 1; i <= count; ++i) {
    if (word(i) > word(i + 1) || word(i + 1) > bytes.size()) {
      throw TensorFault{"tensor-data-size", "a string lies outside its buffer"};
    }
    strings.emplace_back(bytes.substr(word(i), word(i + 1) - word(i)));
  }
  return {dims, std::move(strings)};
}

std::optional<Quantization> read_quantization(const FlatTable& table, const Ints& dims) {
  Quantization result{table.numbers<float, float>(quantization_field::kScales),
                      table.numbers<std::int64_t>(quantization_field::kZeroPoints)};
  const std::vector<float>& scales = result.scales;
  // Old converters write a scale of 0 for a plain integer.
  if (std::all_of(scales.begin(), scales.end(), [](float scale) { return scale == 0; })) return std::nullopt;
  if (!std::all_of(scales.begin(), scales.end(), [](float scale) { return std::isfinite(scale) && scale >= 0; })) {
    throw TensorFault{"bad-quantization", "a scale is negative or not finite"};
  }
  if (result.zero_points.size() <= 1) {
    result.zero_points.resize(scales.size(), result.zero_points.empty() ? 0 : result.zero_points[0]);
  }
  if (result.zero_points.size() != scales.size()) {
    throw TensorFault{"bad-quantization", fmt::format("it has {} but {}", counted(scales.size(), "scale"),
                                                      counted(result.zero_points.size(), "zero point"))};
  }
  if (scales.size() == 1) return result;
  // They also give a bias the axis of its weights.
  result.axis = dims.size() == 1 ? 0 : table.scalar<std::int32_t>(quantization_field::kAxis);
  if (result.axis < 0 || result.axis >= std::ssize(dims) || dims[result.axis] != std::ssize(scales)) {
    throw TensorFault{"bad-quantization", fmt::format("it has {} along axis {} of the shape {}",
                                                      counted(scales.size(), "scale"), result.axis, to_string(dims))};
  }
  return result;
}

/// The scales of `weights`, if those are a matrix whose rows are in symmetric blocks of one size.
Tensor read_block_scales(const FlatTable& quantization, const Tensor& weights,
                         const std::vector<TensorEntry>& tensors) {
  constexpr int kBlockwise = 2;
  if (quantization.scalar<std::uint8_t>(quantization_field::kDetailsTag) != kBlockwise) return {};
  const FlatTable blocks = quantization.table(quantization_field::kDetails);
  Ints shape = blocks.numbers<std::int32_t>(blocks_field::kShape);
  if (shape.empty()) shape = {1, blocks.scalar<std::int32_t>(blocks_field::kSize)};
  const auto index = blocks.scalar<std::uint32_t>(blocks_field::kScales);
  if (!weights || weights.rank() != 2 || weights.count() == 0 || is_unsigned(weights.type()) ||
      bit_width(weights.type()) > 8 || shape.size() != 2 || shape[0] != 1 || shape[1] < 1 ||
      weights.dims()[1] % shape[1] != 0 || index >= tensors.size() ||
      blocks.scalar<std::int32_t>(blocks_field::kZeroPoints) != -1) {
    return {};
  }
  const Tensor& scales = tensors[index].data;
  const Ints dims{weights.dims()[0], weights.dims()[1] / shape[1]};
  const bool suits =
      scales && is_float(scales.type()) && (scales.dims() == dims || scales.dims() == Ints{dims[0] * dims[1]});
  return suits ? scales.reshaped(dims) : Tensor();
}

/// LiteRT's arithmetic gives a result the type of its operands, and some files say float32 for a quantised one.
void mend_result_type(const OperatorEntry& entry, const std::vector<FlatTable>& tables, SubgraphEntry& subgraph) {
  if (entry.type != "ADD" && entry.type != "SUB" && entry.type != "MUL" && entry.type != "DIV") return;
  const auto exists = [&](std::int64_t tensor) { return tensor >= 0 && tensor < std::ssize(tables); };
  if (entry.inputs.empty() || entry.outputs.empty() || !exists(entry.inputs[0]) || !exists(entry.outputs[0])) return;
  const TensorEntry& operand = subgraph.tensors[entry.inputs[0]];
  TensorEntry& result = subgraph.tensors[entry.outputs[0]];
  if (!operand.quantization || result.type.element != ElementType::Float32 || result.data) return;
  result.quantization = read_quantization(tables[entry.outputs[0]].table(tensor_field::kQuantization), {});
  if (result.quantization) result.type.element = operand.type.element;
}

/// LiteRT starts a variable at zero, and one of int8 at its zero point.
Tensor first_value(const TensorEntry& entry, const Ints& dims) {
  const ElementType type = entry.type.element;
  const int fill =
      type == ElementType::Int8 && entry.quantization ? static_cast<int>(entry.quantization->zero_points[0]) : 0;
  return Tensor::streamed(type, dims, std::max(bit_width(type) / 8, 1),
                          [fill](std::uint64_t, std::span<std::byte> out) {
                            std::fill(out.begin(), out.end(), static_cast<std::byte>(fill));
                          });
}

class Parser {
 public:
  explicit Parser(const std::shared_ptr<const InputFile>& input)
      : input_(input),
        buffer_(input->view(), input->name()),
        root_(buffer_.root()),
        tensor_budget_(kFreeTensorBytes + kTensorBytesPerByte * static_cast<std::int64_t>(input->size())) {}

  File run() {
    const auto version = root_.scalar<std::uint32_t>(model_field::kVersion);
    if (version != kSchemaVersion) {
      fail("unsupported-format", fmt::format("the TFLite schema has version {}, not {}", version, kSchemaVersion),
           input_->name(), {"convert the model again with a current TensorFlow"});
    }
    buffers_ = root_.tables(model_field::kBuffers);
    for (const FlatTable& code : root_.tables(model_field::kOperatorCodes)) {
      codes_.push_back({builtin_name(std::max<std::int32_t>(code.scalar<std::int8_t>(code_field::kOldBuiltin),
                                                            code.scalar<std::int32_t>(code_field::kBuiltin))),
                        code.text(code_field::kCustom).substr(0, kMaxCustomCodeSize)});
    }
    for (const FlatTable& subgraph : root_.tables(model_field::kSubgraphs)) read_subgraph(subgraph);
    for (const FlatTable& signature : root_.tables(model_field::kSignatures)) {
      file_.signatures.push_back(
          {signature.text(signature_field::kKey), signature.scalar<std::uint32_t>(signature_field::kSubgraph)});
    }
    return std::move(file_);
  }

 private:
  std::string place_of(std::string_view item) const {
    return fmt::format("{} > subgraph {} > {}", input_->name(), file_.subgraphs.size(), item);
  }

  void report(std::string code, std::string message, std::string_view item) {
    file_.diagnostics.push_back(error(std::move(code), std::move(message), place_of(item), {"export the model again"}));
  }

  void read_subgraph(const FlatTable& table) {
    SubgraphEntry subgraph;
    const std::vector<FlatTable> tensors = table.tables(subgraph_field::kTensors);
    // Files from before `has_rank` do not tell a scalar from a tensor of unknown rank.
    marks_ranks_ |= std::any_of(tensors.begin(), tensors.end(),
                                [](const FlatTable& tensor) { return tensor.flag(tensor_field::kHasRank); });
    for (const FlatTable& tensor : tensors) {
      TensorEntry& entry = subgraph.tensors.emplace_back();
      try {
        read_tensor(tensor, entry);
      } catch (TensorFault& fault) {
        entry.is_faulty = true;
        report(std::move(fault.code), std::move(fault.message),
               fmt::format("tensor {} {}", subgraph.tensors.size() - 1, quote(entry.name)));
      }
    }
    for (std::size_t i = 0; i < tensors.size(); ++i) {
      TensorEntry& entry = subgraph.tensors[i];
      if (!entry.has_other_quantization) continue;
      entry.block_scales =
          read_block_scales(tensors[i].table(tensor_field::kQuantization), entry.data, subgraph.tensors);
    }
    for (const FlatTable& entry : table.tables(subgraph_field::kOperators)) {
      const std::size_t index = subgraph.operators.size();
      subgraph.operators.push_back(read_operator(entry, index));
      try {
        mend_result_type(subgraph.operators.back(), tensors, subgraph);
      } catch (TensorFault& fault) {
        report(std::move(fault.code), std::move(fault.message), fmt::format("the result of node {}", index));
      }
    }
    subgraph.inputs = table.numbers<std::int32_t>(subgraph_field::kInputs);
    subgraph.outputs = table.numbers<std::int32_t>(subgraph_field::kOutputs);
    file_.subgraphs.push_back(std::move(subgraph));
  }

  OperatorEntry read_operator(const FlatTable& table, std::size_t index) {
    OperatorEntry entry{"UNKNOWN", table.numbers<std::int32_t>(operator_field::kInputs),
                        table.numbers<std::int32_t>(operator_field::kOutputs),
                        table.numbers<std::int32_t>(operator_field::kIntermediates)};
    const auto number = table.scalar<std::uint32_t>(operator_field::kCode);
    if (number >= codes_.size()) {
      report("index-out-of-range", fmt::format("it has operator code {}, and the file has {}", number, codes_.size()),
             fmt::format("node {}", index));
      return entry;
    }
    const OperatorCode& code = codes_[number];
    entry.type = code.type;
    entry.options = read_options(code.type, table);
    if (code.type == "CUSTOM") {
      entry.options = read_custom_options(code.custom_code, table);
      entry.options.emplace_back("custom_code", code.custom_code);
    }
    return entry;
  }

  void read_tensor(const FlatTable& table, TensorEntry& entry) {
    entry.name = table.text(tensor_field::kName);
    const int type_number = table.scalar<std::uint8_t>(tensor_field::kType);
    const std::optional<Type> type = tensor_type(type_number);
    if (!type) throw TensorFault{"unknown-element-type", fmt::format("its element type {} is not known", type_number)};
    entry.type = *type;
    if (!type->is_tensor()) return;

    const Ints dims = table.numbers<std::int32_t>(tensor_field::kShape);
    if (dims.size() > kMaxRank) throw TensorFault{"bad-shape", fmt::format("it has {} dimensions", dims.size())};
    const Ints signature = table.numbers<std::int32_t>(tensor_field::kSignature);
    if (!dims.empty() || !marks_ranks_ || table.flag(tensor_field::kHasRank)) {
      entry.type.shape.emplace();
      for (const std::int64_t size : signature.size() == dims.size() ? signature : dims) {
        entry.type.shape->push_back(size < 0 ? Dim() : Dim(size));
      }
    }
    if (is_integer(type->element)) {
      const FlatTable quantization = table.table(tensor_field::kQuantization);
      entry.has_other_quantization = quantization.flag(quantization_field::kDetailsTag);
      entry.quantization = read_quantization(quantization, dims);
    }
    entry.is_variable = table.flag(tensor_field::kIsVariable);
    entry.data = read_data(table, entry, dims);
    // An empty tensor may as well be an input or a result, whose sizes are open.
    if (entry.data && entry.data.count() != 0) entry.type = Type::of(entry.data);
  }

  Tensor read_data(const FlatTable& table, const TensorEntry& entry, const Ints& dims) {
    if (table.scalar<std::uint32_t>(tensor_field::kExternal) != 0) {
      throw TensorFault{"unsupported-format", "its data lies in another file, which is not supported"};
    }
    const ElementType type = entry.type.element;
    const std::string_view bytes = bytes_of(table.scalar<std::uint32_t>(tensor_field::kBuffer));
    const FlatTable sparsity = table.table(tensor_field::kSparsity);
    const std::optional<std::int64_t> count = checked_count(dims);
    if (bytes.empty() && count != 0 && !entry.is_variable && !sparsity) return {};

    const std::optional<std::int64_t> size = count ? packed_size(type, *count) : std::nullopt;
    if (!count || (!size && type != ElementType::String)) {
      throw TensorFault{"bad-shape", fmt::format("its shape {} is negative or too large", to_string(dims))};
    }
    if (type == ElementType::String || sparsity) buffer_.spend(bytes.size());
    if (type == ElementType::String) return *count == 0 ? Tensor(dims, {}) : read_strings(bytes, dims, *count);
    if (*count == 0) return {type, dims, Buffer::zeros(0)};
    if (!entry.is_variable && !sparsity && *size != std::ssize(bytes)) {
      const std::string message = fmt::format("{}{} takes {} bytes, and its buffer has {}", to_string(type),
                                              to_string(dims), *size, bytes.size());
      if (*size > std::ssize(bytes)) throw TensorFault{"tensor-data-size", message};
      note_padding(entry, message);
    }
    charge(*size);
    if (entry.is_variable) return first_value(entry, dims);
    const FileRange range{input_, bytes.empty() ? 0 : static_cast<std::uint64_t>(bytes.data() - input_->view().data())};
    if (sparsity) {
      Tensor dense = densify(sparsity, Tensor::in_file(type, {std::ssize(bytes) * 8 / bit_width(type)}, range), dims);
      if (!dense) throw TensorFault{"bad-sparsity", "its sparse layout does not suit its shape and data"};
      return dense;
    }
    return Tensor::in_file(type, dims, range);
  }

  void note_padding(const TensorEntry& entry, const std::string& message) {
    if (std::exchange(has_padding_, true)) return;
    file_.diagnostics.push_back(warning("tensor-data-size", message, place_of("tensor " + quote(entry.name)),
                                        {"as in LiteRT, the rest of this buffer and of any like it is ignored"}));
  }

  void charge(std::int64_t bytes) {
    if (bytes > tensor_budget_) {
      fail("tensor-limit", "the tensors are far larger than the file that holds them", input_->name(),
           {fmt::format("sparse tensors, variables and tensors that share data may take {} MiB, and {} times the file",
                        kFreeTensorBytes >> 20, kTensorBytesPerByte)});
    }
    tensor_budget_ -= bytes;
  }

  std::string_view bytes_of(std::uint32_t index) const {
    if (index == 0) return {};
    if (index >= buffers_.size()) {
      throw TensorFault{"index-out-of-range",
                        fmt::format("it has buffer {}, and the file has {}", index, buffers_.size())};
    }
    const auto offset = buffers_[index].scalar<std::uint64_t>(buffer_field::kOffset);
    if (offset <= 1) return buffers_[index].blob(buffer_field::kData);
    const auto size = buffers_[index].scalar<std::uint64_t>(buffer_field::kSize);
    if (!fits(offset, size, input_->size())) {
      throw TensorFault{"damaged-model", fmt::format("its {} bytes at {} lie outside the file", size, offset)};
    }
    return input_->view().substr(offset, size);
  }

  std::shared_ptr<const InputFile> input_;
  FlatBuffer buffer_;
  FlatTable root_;
  std::int64_t tensor_budget_;
  std::vector<FlatTable> buffers_;
  std::vector<OperatorCode> codes_;
  bool marks_ranks_ = false;
  bool has_padding_ = false;
  File file_;
};

}  // namespace

File parse(const std::shared_ptr<const InputFile>& input) {
  File file = Parser(input).run();
  input->release_pages();
  return file;
}

}  // namespace lathe::core::tflite
