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

struct Parts {
  std::optional<std::string_view> graph;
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
      case field::model::kGraph:
        if (parts.graph) throw WireError{in.encoded().data(), false, "it has two graphs, as if two files were joined"};
        parts.graph = in.bytes();
        break;
      case field::model::kOpset: model.opsets.push_back(decode_opset(in.bytes())); break;
      case field::model::kMetadata: model.metadata.push_back(decode_entry(in.bytes())); break;
      case field::model::kFunction: parts.functions.push_back(in.bytes()); break;
      case field::model::kTraining: model.has_training = true; [[fallthrough]];
      default: model.extra += in.encoded();
    }
  }
  if (!parts.graph) fail_truncated(file, "it has no graph");
  if (model.ir_version < 3) {
    fail("unsupported-version",
         fmt::format("the model has IR version {}, and the oldest that can be read is 3", model.ir_version),
         file.name(), {"export it again with a newer tool"});
  }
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
  try {
    for (WireReader in(bytes); in.next();) {
      if (in.field() == field::model::kIrVersion) {
        if (in.is_bytes() || in.integer() <= 0 || in.integer() >= 100) return false;
      } else if (in.field() == field::model::kGraph || in.field() == field::model::kOpset) {
        return in.is_bytes();
      } else if (in.field() == 2 && in.bytes().find_first_of("\x01\x02\x0a\x12") != std::string_view::npos) {
        return false;  // No producer's name: a SavedModel also starts with a number, and has its graphs here.
      }
    }
  } catch (const WireError& wire) {
    // What follows a SavedModel's version 1 is its one large field.
    return wire.truncated && bytes[0] == '\x08' && bytes[1] >= 3;
  }
  return bytes[0] == '\x08' && bytes[1] >= 3;
}

std::unique_ptr<Model> read(const std::shared_ptr<const InputFile>& file, const DataResolver& resolve) {
  auto model = std::make_unique<Model>();
  model->source_name = file->name();
  model->sources.push_back(file);
  try {
    const Parts parts = read_header(*file, *model);
    TensorReader tensors(*model, file, resolve ? resolve : data_beside(*file));
    GraphReader graphs(*model, tensors);
    graphs.read_graph(*parts.graph, model->graph());
    for (const std::string_view function : parts.functions)
      graphs.read_function(function, model->functions.emplace_back());
  } catch (const WireError& wire) {
    const std::string_view all = file->view();
    const bool located = wire.at >= all.data() && wire.at <= all.data() + all.size();
    fail("damaged-file", "the file is not a well-formed ONNX model: " + wire.message,
         located ? fmt::format("{} > byte {}", file->name(), wire.at - all.data()) : file->name(),
         {"if it was copied as text or only in part, copy or download it again"});
  }
  file->release_pages();
  file->require_unchanged();
  return model;
}

}  // namespace lathe::core::onnx
