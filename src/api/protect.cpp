#include "graphlathe/protect.h"

#include <fmt/core.h>

#include <algorithm>

#include "api/access.h"
#include "base/failure.h"
#include "base/parallel.h"
#include "base/real_number.h"
#include "base/text.h"
#include "formats/formats.h"
#include "ir/walk.h"
#include "protect/key_access.h"
#include "protect/obfuscation.h"
#include "protect/opening.h"
#include "protect/plain_data.h"
#include "protect/record.h"
#include "protect/sealing.h"

namespace lathe {

namespace protect = core::protect;
using File = std::shared_ptr<const core::InputFile>;

namespace {

const std::vector<protect::Secret>& identities_of(const Key& key) {
  const protect::Credentials& credentials = *KeyAccess::unwrap(key);
  if (credentials.identities.empty()) core::fail_usage("bad-key", "a password or a token is no age identity");
  return credentials.identities;
}

File in_memory(const core::onnx::Image& image) {
  protect::Secret bytes(image.size());
  char* out = bytes.data();
  image.stream([&](std::span<const std::byte> part) {
    out = std::copy_n(reinterpret_cast<const char*>(part.data()), part.size(), out);
  });
  return protect::as_file(std::move(bytes), "<memory>");
}

/// As one file where that can be. ONNX Runtime takes external data from memory only for the main graph's initializers.
core::onnx::Encoding encode_for_runtime(core::Model& model) {
  const std::string data_name(UnlockedModel::kDataName);
  model.had_external_data = false;
  if (core::onnx::Encoding whole = core::onnx::encode(model, data_name); !whole.data) return whole;
  core::for_each_graph(model.graph(), [&](core::Graph& graph) {
    for (core::Value* initializer : graph.initializers()) {
      if (!initializer->is_input()) model.graph().move_initializer(*initializer);
    }
  });
  return core::onnx::encode(model, data_name, true);
}

UnlockedModel unlock_in_memory(File file, const UnlockOptions& options) {
  const core::ThreadLimit limit(options.threads);
  const protect::Opened opened(std::move(file), options);
  std::unique_ptr<core::Model> model = opened.read();
  if (opened.is_plain_file()) return KeyAccess::wrap(model->sources.at(1), nullptr);
  model = protect::deobfuscate(std::move(model), options);
  const core::onnx::Encoding encoding = encode_for_runtime(*model);
  UnlockedModel unlocked =
      KeyAccess::wrap(in_memory(encoding.model), encoding.data ? in_memory(*encoding.data) : nullptr);
  opened.verify_rest();
  return unlocked;
}

void decrypt_to(const protect::Payload& payload, const std::string& path) {
  core::OutputFile output(path);
  payload.write_to(output);
  if (payload.file()->id() && core::file_id(path) == payload.file()->id()) output.sync();
  output.commit();
}

}  // namespace

Obfuscation Access::wrap(protect::Obfuscated result) {
  return {wrap(std::move(result.model)), result.gates,       result.operator_gates, result.covered_nodes,
          result.eligible_nodes,         result.added_bytes, result.guess_bits,     std::move(result.diagnostics)};
}

Key Key::generate() {
  protect::Credentials credentials;
  credentials.identities.push_back(protect::Secret::random(protect::kKeySize));
  return KeyAccess::wrap(std::move(credentials));
}

Key Key::load(const std::filesystem::path& path) { return KeyAccess::wrap(protect::read_key_file(path.string())); }
Key Key::parse(std::string_view text) { return KeyAccess::wrap(protect::parse_credentials(text, {})); }

Key Key::from_password(std::string_view password) { return KeyAccess::wrap(protect::parse_password(password)); }

std::string Key::public_key() const { return protect::format_recipient(identities_of(*this).front()); }
void Key::save(const std::filesystem::path& path) const {
  protect::write_key_file(identities_of(*this), path.string());
}

Protection protection(const std::filesystem::path& path) {
  // A pipe can be read only once, and that is left to the caller.
  if (std::error_code ignored; !std::filesystem::is_regular_file(path, ignored)) return {};
  const File file = core::InputFile::open(path.string());
  if (protect::is_sealed(file->view())) {
    const bool by_password = protect::wants_password(*protect::without_armor(file));
    return {.sealed = true, .needs_key = !by_password, .needs_password = by_password};
  }
  const auto read = [&](std::uint64_t offset, std::span<std::byte> out) { file->read(offset, out); };
  if (!protect::may_be_obfuscated(file->size(), read)) return {};
  return protect::protection_of(*core::formats::read(file));
}

Protection protection(const Model& model) {
  const auto lock = Access::lock(model);
  return protect::protection_of(Access::unwrap(model));
}

double obfuscation_ratio(std::string_view text) {
  double ratio = text == "small" ? 0.1 : text == "medium" ? 0.3 : text == "large" ? 0.6 : 0;
  if (ratio == 0 && core::from_chars(text.data(), text.data() + text.size(), ratio).ptr != text.data() + text.size()) {
    ratio = 0;
  }
  protect::require_ratio(ratio, core::quote(text));
  return ratio;
}

Obfuscation obfuscate(const Model& model, const ObfuscateOptions& options) {
  const auto lock = Access::lock(model);
  return Access::wrap(protect::obfuscate(Access::unwrap(model), options));
}

Token token(const Model& model, const Key& key) {
  const auto lock = Access::lock(model);
  return protect::token_of(Access::unwrap(model), key);
}

std::uint64_t seal(const std::filesystem::path& path, const std::filesystem::path& output, const SealOptions& options) {
  const core::ThreadLimit limit(options.save.threads);
  const protect::Envelope envelope = protect::make_envelope(KeyAccess::unwrap(options.key), options.recipients);
  const File file = protect::open_model(path);
  if (protect::is_sealed(file->view())) {
    core::fail("already-sealed", "the model is sealed already", file->name(), {"unlock it first"});
  }
  return protect::seal_files(*protect::read_onnx(file), envelope, output.string());
}

std::uint64_t seal(const Model& model, const std::filesystem::path& output, const SealOptions& options) {
  const auto lock = Access::lock(model);
  return protect::seal_model(Access::unwrap(model), options, output.string());
}

Model unlock(const std::filesystem::path& path, const UnlockOptions& options) {
  return Access::wrap(protect::unlock_file(path, options));
}

Model unlock(const Model& model, const UnlockOptions& options) {
  const auto lock = Access::lock(model);
  const core::ThreadLimit limit(options.threads);
  return Access::wrap(protect::deobfuscate(Access::unwrap(model).clone(), options));
}

Protection unlock(const std::filesystem::path& path, const std::filesystem::path& output,
                  const UnlockOptions& options) {
  const core::ThreadLimit limit(options.threads);
  protect::require_no_key_file(output.string());
  const protect::Opened opened(protect::open_model(path), options);
  if (opened.is_plain_file()) {
    decrypt_to(opened.seal->payload(), output.string());
    return {.sealed = true};
  }
  std::unique_ptr<core::Model> model = opened.read();
  const Protection found = protect::protection_of(*model);
  const bool binds = found.needs_predicate && !options.predicate.empty();
  if (!opened.seal && !(options.keep_gates ? binds : found.obfuscated)) {
    core::fail("not-protected",
               found.obfuscated ? "there is no seal to undo, and no predicate to bind"
                                : "the model is neither sealed nor obfuscated",
               opened.file->name());
  }
  model = protect::deobfuscate(std::move(model), options);
  core::onnx::save_if(*model, output.string(), {}, [&](const std::string&) {
    opened.verify_rest();
    return true;
  });
  return {.sealed = opened.seal.has_value(), .obfuscated = found.obfuscated && !options.keep_gates};
}

struct PlainDataCheck::Files {
  std::vector<protect::PlainFile> found;
};

PlainDataCheck::PlainDataCheck(const std::filesystem::path& output)
    : files_(std::make_shared<const Files>(Files{protect::plain_files_at(output.string())})) {}

std::vector<Diagnostic> PlainDataCheck::warnings() const { return protect::warn_of_plain_files(files_->found); }

UnlockedModel UnlockedModel::load(const std::filesystem::path& path, const UnlockOptions& options) {
  return unlock_in_memory(protect::open_model(path), options);
}

UnlockedModel UnlockedModel::from_bytes(std::string_view bytes, const UnlockOptions& options) {
  return unlock_in_memory(core::InputFile::from_memory(bytes, nullptr, "<bytes>"), options);
}

}  // namespace lathe
