#include "formats/tensorflow/tensorflow.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/failure.h"
#include "formats/tensorflow/frames.h"
#include "formats/tensorflow/importer.h"
#include "formats/tensorflow/saved_model.h"
#include "formats/tensorflow/text_format.h"
#include "formats/wire_reader.h"
#include "ir/walk.h"

namespace lathe::core::tensorflow {
namespace {

/// The tags of fields with a length, and of a SavedModel's schema version.
constexpr char kFirstField = 0x0A;
constexpr char kSecondField = 0x12;
constexpr char kFourthField = 0x22;
constexpr std::string_view kSchemaVersion = "\x08\x01";

/// What follows the tag and the length of a field, however soon the file ends.
std::string_view payload(std::string_view bytes, char tag) {
  if (!bytes.starts_with(tag)) return {};
  const auto* last = std::find_if(bytes.begin() + 1, bytes.end(), [](char c) { return (c & 0x80) == 0; });
  return last != bytes.end() ? std::string_view(last + 1, bytes.end()) : std::string_view();
}

bool starts_like_node(std::string_view bytes) {
  try {
    formats::WireReader reader(bytes);
    if (!bytes.starts_with(kFirstField) || !reader.next() || !reader.next() || reader.field() != 2) return false;
    const std::string_view op = reader.bytes();
    return !op.empty() && std::all_of(op.begin(), op.end(), [](char c) { return c > ' ' && c <= '~'; });
  } catch (const formats::WireError&) {
    return false;
  }
}

Message binary_message(std::string_view bytes) {
  // ONNX's first IR version starts the same, but goes on with the name of its producer.
  const std::string_view meta_graph = bytes.starts_with(kSchemaVersion) ? payload(bytes.substr(2), kSecondField) : "";
  if (meta_graph.starts_with(kFirstField) || meta_graph.starts_with(kSecondField)) return Message::SavedModel;
  // Writers in other languages may put the versions first.
  if (bytes.size() > 2 && bytes[0] == kFourthField && bytes[1] >= 0) {
    bytes.remove_prefix(std::min(bytes.size(), static_cast<std::size_t>(bytes[1]) + 2));
  }
  return starts_like_node(payload(bytes, kFirstField)) ? Message::GraphDef : Message::None;
}

void remark_on_choices(Model& model, const LoadOptions& options) {
  Graph& graph = model.graph();
  // With no signature and no names, a placeholder that nothing reads belongs to something that was cut away.
  for (std::size_t i = graph.inputs().size(); i-- > 0 && !(options.inputs.empty() && options.outputs.empty());) {
    const std::string_view name = graph.inputs()[i]->name();
    const bool is_named = std::any_of(options.inputs.begin(), options.inputs.end(), [&](const std::string& list) {
      return list.find(name.substr(0, name.rfind(':'))) != std::string::npos;
    });
    if (!is_named && !graph.inputs()[i]->is_used()) graph.remove_input(i);
  }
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
    fail_usage("not-a-saved-model", "a GraphDef has no signatures or tags",
               {"choose its tensors with --inputs and --outputs"});
  }
  GraphDef graph(meta_graph.graph);
  import_graph(model, graph, named_endpoints(signature, options, graph.body), file);
  if (message == Message::SavedModel) restore_variables(model, graph, meta_graph.restore_node, file);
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
