#include "graphlathe/protect.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>

#include "api/access.h"
#include "base/failure.h"
#include "base/parallel.h"
#include "base/real_number.h"
#include "base/text.h"
#include "formats/formats.h"
#include "ir/walk.h"
#include "protect/obfuscation.h"
#include "protect/record.h"
#include "protect/sealing.h"

namespace lathe {

namespace protect = core::protect;
using File = std::shared_ptr<const core::InputFile>;

/// The way to what the classes of protect.h keep private.
struct KeyAccess {
  static const protect::Credentials* unwrap(const Key& key) { return key.credentials_.get(); }
  static const protect::Credentials* unwrap(const std::optional<Key>& key) { return key ? unwrap(*key) : nullptr; }
  static Key wrap(protect::Credentials credentials) {
    return Key(std::make_shared<const protect::Credentials>(std::move(credentials)));
  }

  /// `data` may be null.
  static UnlockedModel wrap(const File& onnx, const File& data) {
    UnlockedModel model;
    model.onnx_ = onnx->view();
    model.onnx_owner_ = onnx;
    model.data_ = data ? data->view() : std::string_view();
    model.data_owner_ = data;
    return model;
  }
};

namespace {

const std::vector<protect::Secret>& identities_of(const Key& key) {
  const protect::Credentials& credentials = *KeyAccess::unwrap(key);
  if (credentials.identities.empty()) core::fail_usage("bad-key", "a password or a token is no age identity");
  return credentials.identities;
}

void require_ratio(double ratio, const std::string& text) {
  if (ratio > 0 && ratio <= 1) return;
  core::fail_usage("bad-ratio", fmt::format("a ratio is small, medium, large or a number in (0, 1], not {}", text));
}

File open_model(const std::filesystem::path& path) {
  if (std::error_code ignored; std::filesystem::is_directory(path, ignored)) protect::fail_not_onnx(path.string());
  return core::InputFile::open(path.string());
}

std::unique_ptr<core::Model> read_onnx(const File& file) {
  std::unique_ptr<core::Model> model = core::formats::read(file);
  protect::require_onnx(*model);
  core::fail_on_errors(model->diagnostics);
  return model;
}

std::unique_ptr<core::Model> deobfuscate(std::unique_ptr<core::Model> model, const UnlockOptions& options) {
  return protect::deobfuscate(std::move(model), {KeyAccess::unwrap(options.key), options.predicate},
                              options.keep_gates);
}

/// The model in any ONNX file, with the seal that it came from, if any.
struct Opened {
  std::optional<protect::SealedFile> seal;
  File file;

  Opened(File source, const UnlockOptions& options) : file(std::move(source)) {
    if (protect::is_sealed(file->view())) seal.emplace(file, KeyAccess::unwrap(options.key));
  }
  bool is_plain_file() const { return seal && seal->is_plain_file(); }
  std::unique_ptr<core::Model> read() const { return seal ? seal->read() : read_onnx(file); }
  void verify_rest() const {
    if (seal) seal->payload().verify_rest();
    file->require_unchanged();
  }
};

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
  const Opened opened(std::move(file), options);
  std::unique_ptr<core::Model> model = opened.read();
  if (opened.is_plain_file()) return KeyAccess::wrap(model->sources.at(1), nullptr);
  model = deobfuscate(std::move(model), options);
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
  require_ratio(ratio, core::quote(text));
  return ratio;
}

Obfuscation obfuscate(const Model& model, const ObfuscateOptions& options) {
  const auto lock = Access::lock(model);
  require_ratio(options.ratio, fmt::format("{}", options.ratio));
  const core::ThreadLimit limit(options.threads);
  protect::Obfuscated result =
      protect::obfuscate(Access::unwrap(model), {KeyAccess::unwrap(options.key), options.predicate}, options.ratio);
  return {Access::wrap(std::move(result.model)),
          result.gates,
          result.operator_gates,
          result.covered_nodes,
          result.eligible_nodes,
          result.added_bytes,
          result.guess_bits,
          std::move(result.diagnostics)};
}

Token token(const Model& model, const Key& key) {
  const auto lock = Access::lock(model);
  std::optional<protect::Record> record = protect::Record::of(Access::unwrap(model));
  if (!record || (!record->needs_key() && !record->needs_password())) {
    core::fail("no-token", "the model is not obfuscated with a key, and takes no token",
               Access::unwrap(model).source_name);
  }
  record->accept_key(KeyAccess::unwrap(key));
  Token result{};
  std::memcpy(result.data(), record->token().data(), result.size());
  return result;
}

std::uint64_t seal(const std::filesystem::path& path, const std::filesystem::path& output, const SealOptions& options) {
  const core::ThreadLimit limit(options.save.threads);
  const protect::Envelope envelope = protect::make_envelope(KeyAccess::unwrap(options.key), options.recipients);
  const File file = open_model(path);
  if (protect::is_sealed(file->view())) {
    core::fail("already-sealed", "the model is sealed already", file->name(), {"unlock it first"});
  }
  return protect::seal_files(*read_onnx(file), envelope, output.string());
}

std::uint64_t seal(const Model& model, const std::filesystem::path& output, const SealOptions& options) {
  const auto lock = Access::lock(model);
  const core::ThreadLimit limit(options.save.threads);
  protect::require_onnx(Access::unwrap(model));
  const protect::Envelope envelope = protect::make_envelope(KeyAccess::unwrap(options.key), options.recipients);
  return protect::seal_model(Access::unwrap(model), options.save.external_data, envelope, output.string());
}

Model unlock(const std::filesystem::path& path, const UnlockOptions& options) {
  const core::ThreadLimit limit(options.threads);
  const Opened opened(open_model(path), options);
  std::unique_ptr<core::Model> model = deobfuscate(opened.read(), options);
  opened.verify_rest();
  return Access::wrap(std::move(model));
}

Model unlock(const Model& model, const UnlockOptions& options) {
  const auto lock = Access::lock(model);
  const core::ThreadLimit limit(options.threads);
  return Access::wrap(deobfuscate(Access::unwrap(model).clone(), options));
}

Protection unlock(const std::filesystem::path& path, const std::filesystem::path& output,
                  const UnlockOptions& options) {
  const core::ThreadLimit limit(options.threads);
  protect::require_no_key_file(output.string());
  const Opened opened(open_model(path), options);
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
  model = deobfuscate(std::move(model), options);
  core::onnx::save_if(*model, output.string(), {}, [&](const std::string&) {
    opened.verify_rest();
    return true;
  });
  return {.sealed = opened.seal.has_value(), .obfuscated = found.obfuscated && !options.keep_gates};
}

UnlockedModel UnlockedModel::load(const std::filesystem::path& path, const UnlockOptions& options) {
  return unlock_in_memory(open_model(path), options);
}

UnlockedModel UnlockedModel::from_bytes(std::string_view bytes, const UnlockOptions& options) {
  return unlock_in_memory(core::InputFile::from_memory(bytes, nullptr, "<bytes>"), options);
}

}  // namespace lathe
