#include "pipeline/model_files.h"

#include "base/parallel.h"
#include "formats/onnx/onnx.h"
#include "pipeline/figures.h"
#include "pipeline/worker.h"

namespace lathe::core::pipeline {
namespace {

constexpr const char* kTransientData = "model.data";

Json data_paths(const Candidate& candidate) {
  Json paths = Json::object();
  for (const auto& [location, path] : candidate.data) paths.set(location, Worker::path(path));
  return paths;
}

}  // namespace

Json request_for(std::string_view type, const Original& original, const Candidate& candidate) {
  const LoadOptions& load = original.load;
  const Json selection = Json::object(
      {{"signature", load.signature}, {"tags", load.tags}, {"inputs", load.inputs}, {"outputs", load.outputs}});
  return Json::object({{"type", type},
                       {"original", Worker::path(original.files.path)},
                       {"original_data", data_paths(original.files)},
                       {"format", format_name(original.format)},
                       {"load", selection},
                       {"result", Worker::path(candidate.path)},
                       {"result_data", data_paths(candidate)},
                       {"fixed_feed", candidate.fixed_feed},
                       {"is_final", candidate.is_final},
                       {"has_gates", candidate.has_gates},
                       {"inputs_as_nchw", original.conversion.inputs_as_nchw},
                       {"outputs_as_nchw", original.conversion.outputs_as_nchw}});
}

TransientModel::TransientModel(const Model& model, const SaveOptions& options) {
  const ThreadLimit limit(options.threads);
  const onnx::Encoding encoding = onnx::encode(model, kTransientData, options.external_data);
  encoding.model.write_to(model_);
  if (encoding.data) encoding.data->write_to(data_.emplace(OutputFile::Transient()));
  size_ = encoding.model.size() + (encoding.data ? encoding.data->size() : 0);
}

Candidate TransientModel::candidate() const {
  Candidate candidate{model_.preview_path()};
  if (data_) candidate.data[kTransientData] = data_->preview_path();
  return candidate;
}

}  // namespace lathe::core::pipeline
