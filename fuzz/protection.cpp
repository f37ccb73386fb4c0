// The targets that read protected models. No mutation gets past a checksum or a MAC, so they are made right here.

#include <fmt/core.h>

#include <numeric>

#include "base/failure.h"
#include "formats/onnx/onnx.h"
#include "fuzz.h"
#include "graphlathe/protect.h"
#include "protect/age_payload.h"
#include "protect/key_access.h"
#include "protect/obfuscation.h"
#include "protect/record.h"
#include "protect/skeleton.h"

namespace lathe::fuzz {
namespace {

namespace protect = core::protect;

/// That of tests/protected/test.key, so that the files there are seeds.
constexpr std::string_view kIdentity = "AGE-SECRET-KEY-1TG4YFYT5LU3CPK2ZAFX2ZHAWPW0P66PSH8SRDPRMLYAEVAM3QDSQ59TD5Y";

const Key& test_key() {
  static const Key parsed = Key::parse(kIdentity);
  return parsed;
}

const protect::Credentials& credentials() { return *KeyAccess::unwrap(test_key()); }

std::string with_tar_checksums(std::string archive) {
  constexpr std::size_t kBlock = 512;
  constexpr std::size_t kChecksum = 148;
  constexpr std::size_t kMagic = 257;
  for (std::size_t at = 0; at + kBlock <= archive.size(); at += kBlock) {
    if (archive.compare(at + kMagic, 5, "ustar") != 0) continue;
    archive.replace(at + kChecksum, 8, 8, ' ');
    const auto* block = reinterpret_cast<const unsigned char*>(archive.data() + at);
    archive.replace(at + kChecksum, 6, fmt::format("{:06o}", std::accumulate(block, block + kBlock, 0)));
  }
  return archive;
}

std::filesystem::path sealed_file(std::string payload) {
  static const protect::Envelope envelope = protect::make_envelope(&credentials(), {});
  std::filesystem::path path = scratch_file("model.age", {});
  core::onnx::Image image;
  image.append(std::move(payload));
  core::OutputFile output(path.string());
  protect::write_sealed(envelope, {&image, 1}, true, output);
  output.commit();
  return path;
}

void open_file(const std::filesystem::path& path, const Key& key) {
  attempt([&] { protection(path); });
  UnlockedModel::load(path, {.key = key});
}

void deobfuscate(std::unique_ptr<core::Model> model) {
  core::onnx::encode(*protect::deobfuscate(std::move(model), {.key = test_key()}), "data").model.to_string();
}

/// With a record whose fields are the fuzzer's, and with one whose skeleton is. Then there and back.
void try_records(std::string_view input) {
  const auto model = core::onnx::read(core::InputFile::from_bytes(std::string(input), "model"));
  core::fail_on_errors(model->diagnostics);
  if (const std::string* entry = model->find_metadata(protect::kRecordKey)) {
    const std::string fields = entry->substr(0, entry->rfind(':'));
    model->set_metadata(protect::kRecordKey, fields + ':' + protect::to_base64(protect::digest(fields)));
    return deobfuscate(model->clone());
  }
  attempt([&] {
    const std::string* skeleton = model->find_metadata("skeleton");
    protect::WeightIndex weights;
    weights.add(*model);
    const std::string content = protect::fingerprint(*model, weights) + std::string(skeleton ? *skeleton : input);
    auto host = model->clone();
    host->set_metadata(protect::kRecordKey, protect::Record(&credentials(), nullptr).encode(content));
    deobfuscate(std::move(host));
  });
  const auto hidden = protect::obfuscate(*model, {.key = test_key(), .ratio = 1}).model;
  const std::string written = core::onnx::encode(*hidden, "data").model.to_string();
  try {
    deobfuscate(core::onnx::read(core::InputFile::from_bytes(written, "obfuscated")));
  } catch (const Error& error) {
    report("what was obfuscated does not unlock: " + error.code(), error.what());
  }
}

/// Whether a password would be stretched 512 times at most. Real files ask for a second's work.
bool has_cheap_password(std::string_view input) {
  const std::size_t end = input.find('\n', input.find("-> scrypt"));
  return end != std::string_view::npos && input[end - 2] == ' ' && input.find("-> scrypt") == input.rfind("-> ");
}

}  // namespace

void try_predicate(std::string_view input) {
  const protect::Predicate predicate(input);
  predicate.canonical();
  const auto model = core::onnx::read(core::InputFile::from_bytes(Model::create().to_bytes(), "model"));
  predicate.bind(*model);
  compile(Model::from_bytes(core::onnx::encode(*model, "data").model.to_string()), {});
}

void try_sealed(std::string_view input) {
  const Key& key = test_key();
  if (input.empty()) return;
  if (protect::is_sealed(input)) {
    return open_file(scratch_file("model.age", input), has_cheap_password(input) ? Key::from_password("secret") : key);
  }
  attempt([&] { Key::parse(input); });
  attempt([&] { open_file(sealed_file(with_tar_checksums(std::string(input))), key); });
  try_records(input);
}

}  // namespace lathe::fuzz
