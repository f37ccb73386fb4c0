#include <fmt/core.h>

#include "base/failure.h"
#include "formats/onnx/external_data.h"
#include "formats/onnx/fields.h"
#include "formats/onnx/graph_reader.h"
#include "formats/onnx/onnx.h"
#include "formats/wire_reader.h"

namespace lathe::core::onnx {
namespace {

using formats::WireError;
using formats::WireReader;

[[noreturn]] void fail_truncated(const InputFile& file, std::string detail) {
  fail("truncated-file", fmt::format("the file is truncated: it ends after {} bytes, within the model", file.size()),
       file.name(), {std::move(detail), "copy or download it again"});
}

constexpr std::int64_t kFirstWithOpsets = 3;
constexpr int kBeyondVersions = 100;

/// Opsets are all that version 3 added. Runtimes take them in an older model too, and none means the first.
void raise_to_opsets(Model& model) {
  model.diagnostics.push_back(warning("old-ir-version", fmt::format("the model has IR version {}", model.ir_version),
                                      model.source_name, {"it is read, and written, as version 3"}));
  model.ir_version = kFirstWithOpsets;
  if (model.opsets.empty()) model.opsets.push_back({"", 1});
}

struct Parts {
  formats::Submessage graph;
  std::vector<std::string_view> functions;
};

Parts read_header(const InputFile& file, Model& model) {
  Parts parts;
  model.ir_version = 0;
  WireReader in(file.view());
  const auto next = [&] {
    try {
      return in.next();
    } catch (const WireError& wire) {
      if (wire.truncated) fail_truncated(file, wire.message);
      throw;
    }
  };
  while (next()) {
    switch (in.field()) {
      case field::model::kIrVersion: model.ir_version = in.integer(); break;
      case field::model::kGraph: parts.graph.add(in.bytes()); break;
      case field::model::kOpset: model.opsets.push_back(decode_opset(in.bytes())); break;
      case field::model::kMetadata: model.metadata.push_back(decode_entry(in.bytes())); break;
      case field::model::kFunction: parts.functions.push_back(in.bytes()); break;
      case field::model::kProducer:  // Written before the graph, a number here would make the file pass for a tensor.
        if (in.is_bytes()) model.extra += in.encoded();
        break;
      case field::model::kTraining: model.has_training = true; [[fallthrough]];
      default: model.extra += in.encoded();
    }
  }
  if (!parts.graph) fail_truncated(file, "it has no graph");
  if (model.ir_version <= 0) {
    fail("unsupported-version", "the model states no IR version", file.name(), {"export it again"});
  }
  if (model.ir_version >= kBeyondVersions) {
    fail("unsupported-version", fmt::format("there is no IR version {}", model.ir_version), file.name(),
         {"the file may be damaged"});
  }
  if (model.ir_version < kFirstWithOpsets) raise_to_opsets(model);
  if (model.opsets.empty()) {
    fail("missing-opset", "the model imports no opset", file.name(),
         {"opsets come after the graph, so the file may be truncated"});
  }
  return parts;
}

}  // namespace

bool recognises(std::string_view bytes) {
  // Writers put fields in order of number, so a model starts with its IR version: a tag and a small number.
  if (bytes.size() <= 2) return bytes.starts_with('\x08');
  // A SavedModel starts with a version too, which is 1.
  const auto version = static_cast<unsigned char>(bytes[1]);
  const bool starts_as_onnx = bytes[0] == '\x08' && version > 1 && version < kBeyondVersions;
  try {
    for (WireReader in(bytes); in.next();) {
      if (in.field() == field::model::kIrVersion) {
        if (in.is_bytes() || in.integer() <= 0 || in.integer() >= kBeyondVersions) return false;
      } else if (in.field() == field::model::kGraph || in.field() == field::model::kOpset) {
        return in.is_bytes();
      } else if (in.field() == field::model::kProducer && !in.is_bytes()) {
        return false;  // A lone tensor, as in ONNX's test data, also starts with a small number.
      }
    }
  } catch (const WireError& wire) {
    return wire.truncated && starts_as_onnx;
  }
  return starts_as_onnx;
}

std::unique_ptr<Model> read(const std::shared_ptr<const InputFile>& file, const DataResolver& resolve) {
  auto model = std::make_unique<Model>();
  model->source_name = file->name();
  model->sources.push_back(file);
  try {
    const Parts parts = read_header(*file, *model);
    TensorReader tensors(*model, file, resolve ? resolve : data_beside(*file));
    GraphReader graphs(*model, tensors);
    graphs.read_graph(parts.graph.bytes(), model->graph());
    for (const std::string_view function : parts.functions)
      graphs.read_function(function, model->functions.emplace_back());
  } catch (const WireError& wire) {
    const std::optional<std::uint64_t> offset = offset_in(*file, wire.at);
    fail("damaged-file", "the file is not a well-formed ONNX model: " + wire.message,
         offset ? fmt::format("{} > byte {}", file->name(), *offset) : file->name(),
         {"if it was copied as text or only in part, copy or download it again"});
  }
  file->release_pages();
  file->require_unchanged();
  return model;
}

}  // namespace lathe::core::onnx
