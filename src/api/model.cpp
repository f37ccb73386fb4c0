#include "graphlathe/model.h"

#include <fmt/core.h>

#include "api/session.h"
#include "base/failure.h"
#include "base/text.h"
#include "formats/formats.h"
#include "formats/onnx/onnx.h"
#include "ops/signature.h"
#include "pipeline/loading.h"
#include "protect/keys.h"

namespace lathe {
namespace {

/// From here on an initializer need not be an input.
constexpr int kLeastIrVersion = 4;

Model sound(std::unique_ptr<core::Model> model) {
  core::fail_on_errors(model->diagnostics);
  return Access::wrap(std::move(model));
}

}  // namespace

Model Access::wrap(std::shared_ptr<core::Model> model) {
  return Model(std::make_shared<api::Session>(std::move(model)));
}

std::unique_lock<std::recursive_mutex> Access::lock(const Model& model) {
  return std::unique_lock(model.session_->mutex);
}

core::Model& Access::unwrap(const Model& model) {
  const auto held = lock(model);
  model.session_->settle();
  return model.session_->model();
}

Model Model::create(int opset) {
  if (opset < 1 || opset > core::ops::newest_opset()) {
    core::fail_usage("bad-argument", fmt::format("there is no opset {}", opset),
                     {fmt::format("expected 1 to {}", core::ops::newest_opset())});
  }
  auto model = std::make_unique<core::Model>();
  model->set_opset("", opset);
  model->ir_version = std::max(core::ops::ir_version_for(opset), kLeastIrVersion);
  model->graph().name = "main";
  model->source_name = "<new model>";
  return Access::wrap(std::move(model));
}

Model Model::load(const std::filesystem::path& path, const LoadOptions& options) {
  return sound(core::pipeline::load_model(path.string(), options).model);
}

Model Model::from_bytes(std::string bytes, const LoadOptions& options) {
  return sound(core::formats::read(core::InputFile::from_bytes(std::move(bytes), "<bytes>"), options));
}

void Model::save(const std::filesystem::path& path, const SaveOptions& options) const {
  const auto lock = Access::lock(*this);
  core::protect::require_no_key_file(path.string());
  core::onnx::save(Access::unwrap(*this), path.string(), options);
}

std::string Model::to_bytes() const {
  const auto lock = Access::lock(*this);
  return core::onnx::encode(Access::unwrap(*this), "", false).model.to_string();
}

Model Model::clone() const {
  const auto lock = Access::lock(*this);
  return Access::wrap(Access::unwrap(*this).clone());
}

Format Model::format() const { return session_->model().format; }
std::vector<Diagnostic> Model::warnings() const { return session_->model().diagnostics; }
Graph Model::graph() const { return session_->wrap(session_->model().graph()); }

int Model::opset(std::string_view domain) const {
  const auto lock = Access::lock(*this);
  return session_->model().opset(domain);
}

void Model::import_domain(std::string_view domain, int version) const {
  const auto lock = Access::lock(*this);
  const int present = opset(domain);
  if (version < 1)
    core::fail_usage("bad-argument", fmt::format("there is no opset {}", version), {"expected at least 1"});
  if (present != 0 && present != version) {
    core::fail_usage("bad-argument",
                     fmt::format("the model imports version {} of domain {}", present, core::quote(domain)),
                     {"to raise the standard opset, simplify the model with that opset"});
  }
  session_->model().set_opset(domain, version);
}

std::map<std::string, std::string> Model::metadata() const {
  const auto lock = Access::lock(*this);
  std::map<std::string, std::string> entries;
  for (const core::MetadataEntry& entry : session_->model().metadata) entries.emplace(entry.key, entry.value);
  return entries;
}

void Model::set_metadata(std::string_view key, std::string value) const {
  const auto lock = Access::lock(*this);
  session_->model().set_metadata(key, std::move(value));
}

}  // namespace lathe
