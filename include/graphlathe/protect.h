#pragma once

// Two layers that stack. Sealing is encryption, in the age format. Obfuscating leaves a standard ONNX model that gives
// wrong answers without its key: it deters, and is not encryption. docs/protect.md has the threat model.

#include <array>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "graphlathe/model.h"

namespace lathe {
namespace core::protect {
struct Credentials;
}

/// The bytes that an obfuscated model takes as its input `kTokenInput`, of type uint8[32].
using Token = std::array<std::uint8_t, 32>;

/// The name of the input that obfuscating with a key adds.
inline constexpr std::string_view kTokenInput = "graphlathe_token";

/// A secret: age identities, a password, or the token of one obfuscated model. It is wiped when its last copy goes.
class LATHE_API Key {
 public:
  /// A new age identity.
  static Key generate();
  /// Reads a key file.
  static Key load(const std::filesystem::path& path);
  /// From the text of a key file: age identities, one to a line, or a token as 64 hexadecimal digits. Of several
  /// identities the first locks, and any unlocks. A token only undoes the obfuscation that it belongs to.
  static Key parse(std::string_view text);
  /// A password: one line, which is not empty. A byte order mark before it and a line end after it do not count.
  static Key from_password(std::string_view password);

  /// `age1...`, for which anyone can seal a model that this key opens. Only an identity has one.
  std::string public_key() const;
  /// Writes identities to a new file that only its owner can read. Never overwrites.
  void save(const std::filesystem::path& path) const;

 private:
  friend struct KeyAccess;
  explicit Key(std::shared_ptr<const core::protect::Credentials> credentials) : credentials_(std::move(credentials)) {}

  std::shared_ptr<const core::protect::Credentials> credentials_;
};

/// What protects a model, as far as can be told without a key: a seal hides what lies under it.
struct Protection {
  bool sealed = false;           ///< It is encrypted.
  bool obfuscated = false;       ///< It has gates and decoys.
  bool needs_key = false;        ///< It opens with a key file.
  bool needs_password = false;   ///< It opens with a password.
  bool needs_predicate = false;  ///< It needs its predicate, with or without one of the two.
};

/// Of a file. Nothing is set for one that is neither sealed nor obfuscated, or is no model at all.
LATHE_API Protection protection(const std::filesystem::path& path);
/// Of a model in memory, which is never sealed.
LATHE_API Protection protection(const Model& model);

/// How a model is obfuscated: with a key, a predicate or both.
struct ObfuscateOptions {
  std::optional<Key> key{};  ///< An identity or a password. With it, the model gains the input `kTokenInput`.
  std::string predicate{};   ///< An expression in `x` and `y` whose truth never changes, such as `(x*x+x)%2==0`.
  double ratio = 0.1;        ///< The share of eligible nodes to gate, in (0, 1]. Small models get more.
  int threads = 0;           ///< 0 for one per core.
};

/// The ratio that `small`, `medium`, `large` or a number stands for.
LATHE_API double obfuscation_ratio(std::string_view text);

/// An obfuscated model, and what was done to it.
struct Obfuscation {
  Model model;                          ///< Standard ONNX.
  std::size_t gates = 0;                ///< Branches that have a real side and a decoy.
  std::size_t operator_gates = 0;       ///< Those whose sides differ in an operator, which may give the real one away.
  std::size_t covered_nodes = 0;        ///< The nodes behind the gates.
  std::size_t eligible_nodes = 0;       ///< The nodes that could have been.
  std::uint64_t added_bytes = 0;        ///< By how much the file grows.
  int guess_bits = 0;                   ///< A blind guess sets all gates right once in 2 to this power.
  std::vector<Diagnostic> diagnostics;  ///< Warnings, as of too few gates.
};

/// The figures, as two lines for people.
LATHE_API std::string to_string(const Obfuscation& obfuscation);

/// As the command prints it with `--json`.
LATHE_API std::string to_json(const Obfuscation& obfuscation);

/// Puts parts of an ONNX model behind gates, each with a decoy. `model` stays as it is. No two results are alike.
LATHE_API Obfuscation obfuscate(const Model& model, const ObfuscateOptions& options);

/// What to feed to a model that was obfuscated with `key`. Throws `wrong-key` for any other key.
LATHE_API Token token(const Model& model, const Key& key);

/// Who can open a sealed file: the holder of `key`, and those of the recipients' keys. A password stands alone.
struct SealOptions {
  std::optional<Key> key{};               ///< An identity or a password.
  std::vector<std::string> recipients{};  ///< Public keys, `age1...`.
  SaveOptions save{};                     ///< `external_data` counts only where a Model is sealed.
};

/// Encrypts an ONNX file as it is, with its external data if it has any. Returns the size of `output`.
LATHE_API std::uint64_t seal(const std::filesystem::path& path, const std::filesystem::path& output,
                             const SealOptions& options);
/// As above, for a model in memory. No plain byte reaches the disk.
LATHE_API std::uint64_t seal(const Model& model, const std::filesystem::path& output, const SealOptions& options);

/// What opens a protected model. Failures have the codes `key-needed`, `wrong-key`, `predicate-needed`,
/// `wrong-predicate` and `damaged-file`.
struct UnlockOptions {
  std::optional<Key> key{};  ///< For the seal and the obfuscation alike.
  std::string predicate{};   ///< The one that the model was obfuscated with.
  /// Undo only the seal: an obfuscated model keeps its gates and its token input, and a predicate, if given, is bound.
  bool keep_gates = false;
  int threads = 0;  ///< 0 for one per core.
};

/// The model in an ONNX file that is sealed, obfuscated, both or neither. No plain byte reaches the disk.
LATHE_API Model unlock(const std::filesystem::path& path, const UnlockOptions& options);
/// The original of an obfuscated model; a copy of any other.
LATHE_API Model unlock(const Model& model, const UnlockOptions& options);
/// From file to file; a failure leaves no output. `sealed` and `obfuscated` of the result say what was undone.
/// Throws if there is nothing to undo.
LATHE_API Protection unlock(const std::filesystem::path& path, const std::filesystem::path& output,
                            const UnlockOptions& options);

/// A protected model that replaces one with external data leaves that data behind, in the clear. This finds it.
class LATHE_API PlainDataCheck {
 public:
  /// To be made before the protected model is written to `output`.
  explicit PlainDataCheck(const std::filesystem::path& output);
  /// Afterwards: a warning, `plain-weights`, for each file that is still there.
  std::vector<Diagnostic> warnings() const;

 private:
  struct Files;
  std::shared_ptr<const Files> files_;
};

/// An unlocked model as the bytes that a runtime loads. They are wiped when the last copy of this object goes.
class LATHE_API UnlockedModel {
 public:
  /// As `unlock`.
  static UnlockedModel load(const std::filesystem::path& path, const UnlockOptions& options);
  /// As `load`, from a file's content, which is not needed afterwards.
  static UnlockedModel from_bytes(std::string_view bytes, const UnlockOptions& options);

  /// An ONNX file, for ONNX Runtime's `CreateSessionFromArray`.
  std::string_view onnx() const { return onnx_; }
  /// Empty unless the model passes 2 GB. Then it is the file `kDataName`, for ONNX Runtime's
  /// `AddExternalInitializersFromFilesInMemory`.
  std::string_view data() const { return data_; }
  /// What `onnx()` calls its external data.
  static constexpr std::string_view kDataName = "model.onnx.data";

 private:
  friend struct KeyAccess;
  UnlockedModel() = default;

  std::string_view onnx_;
  std::string_view data_;
  std::shared_ptr<const void> onnx_owner_;
  std::shared_ptr<const void> data_owner_;
};

}  // namespace lathe
