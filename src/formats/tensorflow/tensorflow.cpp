#include "formats/tensorflow/tensorflow.h"

#include <fmt/core.h>

#include <algorithm>
#include <protozero/varint.hpp>

#include <filesystem>
#include "base/failure.h"
#include "formats/tensorflow/frames.h"
#include "formats/tensorflow/importer.h"
#include "formats/tensorflow/main_op.h"
#include "formats/tensorflow/saved_model.h"
#include "formats/tensorflow/text_format.h"
#include "formats/wire_reader.h"
#include "ir/walk.h"

namespace lathe::core::tensorflow {
namespace {

/// Hands each field that has a length to `accept`, as far as the bytes go, until that takes one. Fields may come in any
/// order, so one with a number past `last_field` is what tells another message.
bool any_field(std::string_view bytes, std::uint64_t last_field,
               const std::function<bool(std::uint64_t, std::string_view)>& accept) {
  constexpr int kMostFields = 256;
  const char* at = bytes.data();
  try {
    for (int i = 0; i < kMostFields && at != bytes.end(); ++i) {
      const std::uint64_t tag = protozero::decode_varint(&at, bytes.end());
      if (tag >> 3 == 0 || tag >> 3 > last_field || (tag % 8 != 0 && tag % 8 != 2)) return false;
      const std::uint64_t number = protozero::decode_varint(&at, bytes.end());
      if (tag % 8 == 0) continue;
      const std::string_view payload = std::string_view(at, bytes.end()).substr(0, number);
      if (accept(tag >> 3, payload)) return true;
      at = payload.end();
    }
  } catch (const protozero::exception&) {
    return false;
  }
  return false;
}

bool looks_like_node(std::string_view bytes) {
  bool has_name = false;
  bool has_op = false;
  return any_field(bytes, 7, [&](std::uint64_t field, std::string_view text) {
    const bool is_word =
        !text.empty() && std::all_of(text.begin(), text.end(), [](char c) { return c < 0 || c >= ' '; });
    has_name |= field == 1 && is_word;
    has_op |= field == 2 && is_word;
    return has_name && has_op;
  });
}

bool looks_like_graph(std::string_view bytes) {
  return any_field(bytes, 5,
                   [](std::uint64_t field, std::string_view node) { return field == 1 && looks_like_node(node); });
}

/// An ONNX model of IR version 1 starts the same, but has the name of its producer where this has a message.
bool looks_like_saved_model(std::string_view bytes) {
  const bool has_version = bytes.starts_with("\x08\x01");
  return any_field(bytes, 2, [&](std::uint64_t outer, std::string_view meta_graph) {
    return outer == 2 && any_field(meta_graph, 7, [&](std::uint64_t field, std::string_view graph) {
             return has_version || (field == 2 && looks_like_graph(graph));
           });
  });
}

Message binary_message(std::string_view bytes) {
  if (looks_like_graph(bytes)) return Message::GraphDef;
  if (looks_like_saved_model(bytes)) return Message::SavedModel;
  const bool holds_graph = any_field(
      bytes, 7, [](std::uint64_t field, std::string_view graph) { return field == 2 && looks_like_graph(graph); });
  return holds_graph ? Message::MetaGraph : Message::None;
}

void remark_on_choices(Model& model, const LoadOptions& options) {
  const Graph& graph = model.graph();
  if (options.inputs.empty()) model.remarks.push_back("chose the inputs " + describe_inputs(graph));
  if (options.outputs.empty()) model.remarks.push_back("chose the outputs " + describe_outputs(graph));
}

void read_message(Model& model, Message message, const std::shared_ptr<const InputFile>& file,
                  const LoadOptions& options) {
  MetaGraph meta_graph{.graph = file->view()};
  Endpoints signature;
  if (message == Message::SavedModel) {
    meta_graph = choose_meta_graph(file->view(), options, model.source_name);
    signature = choose_signature(meta_graph, options, model);
  } else if (!options.signature.empty() || !options.tags.empty()) {
    fail_usage("not-a-saved-model", "a GraphDef or a checkpoint has no signatures or tags",
               {"choose its tensors with --inputs and --outputs"});
  } else if (message == Message::MetaGraph) {
    meta_graph = read_meta_graph(file->view(), std::filesystem::path(model.source_name).replace_extension().string());
    if (options.outputs.empty()) {
      fail_usage("no-outputs", "a checkpoint holds the nodes of training too, so its outputs cannot be told",
                 {"name them with --outputs, as in --outputs logits:0"});
    }
  }
  GraphDef graph(meta_graph.graph);
  // Who loads a graph with tables runs this node by hand.
  constexpr std::string_view kFillTables = "init_all_tables";
  if (message != Message::SavedModel && graph.body.find(kFillTables) != nullptr) meta_graph.main_op = kFillTables;
  import_graph(model, graph, named_endpoints(signature, options, graph.body), file);
  if (!meta_graph.checkpoint.empty()) restore_variables(model, graph, meta_graph, file);
  run_main_op(model, graph, meta_graph, file);
  remark_on_choices(model, options);
}

}  // namespace

bool recognises(std::string_view bytes) {
  return text_message(bytes) != Message::None || binary_message(bytes) != Message::None;
}

std::unique_ptr<Model> read(const std::shared_ptr<const InputFile>& file, const LoadOptions& options) {
  auto model = std::make_unique<Model>();
  model->format = Format::TensorFlow;
  model->source_name = file->name();
  model->sources = {file};
  model->set_opset(kTensorFlowDomain, 1);
  const Message text = text_message(file->view());
  const auto binary = text == Message::None
                          ? file
                          : InputFile::from_bytes(text_to_binary(file->view(), text, file->name()), file->name());
  try {
    read_message(*model, text == Message::None ? binary_message(file->view()) : text, binary, options);
  } catch (const formats::WireError& fault) {
    fail(fault.truncated ? "truncated-file" : "malformed-file", fault.message,
         fmt::format("{} > byte {}", file->name(), fault.at - binary->view().data()),
         {"copy or export the model again"});
  } catch (const BadValue& fault) {
    fail("malformed-file", "a value of the signature or the saver " + fault.message, file->name());
  }
  for_each_graph(model->graph(), [&](Graph& graph) { find_frames(graph, model->diagnostics); });
  file->release_pages();
  return model;
}

}  // namespace lathe::core::tensorflow
