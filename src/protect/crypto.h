#pragma once

// The primitives and the randomness, all of them libsodium's. Bytes are passed as string views.

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace lathe::core::protect {

inline constexpr std::size_t kKeySize = 32;
/// What encrypting adds to a message.
inline constexpr std::size_t kTagSize = 16;

/// Bytes that are wiped when they go: a key, or a part of a decrypted model.
class Secret {
 public:
  /// Uninitialised.
  explicit Secret(std::size_t size = 0) : data_(new char[size], Wipe{size}) {}
  static Secret random(std::size_t size);
  static Secret joined(std::string_view first, std::string_view second = {});

  char* data() const { return data_.get(); }
  std::size_t size() const { return data_ ? data_.get_deleter().size : 0; }
  std::string_view view() const { return {data(), size()}; }
  std::span<std::byte> bytes() const { return std::as_writable_bytes(std::span(data(), size())); }

 private:
  struct Wipe {
    std::size_t size;
    void operator()(char* data) const;
  };
  std::unique_ptr<char, Wipe> data_;
};

/// Draws from the system's generator.
class Random {
 public:
  /// Uniform but for a bias of `limit` in 2^64.
  std::size_t below(std::size_t limit);

  template <typename T>
  void shuffle(std::vector<T>& items) {
    for (std::size_t left = items.size(); left > 1; --left) std::swap(items[left - 1], items[below(left)]);
  }

 private:
  std::array<std::uint64_t, 256> pool_{};
  std::size_t left_ = 0;
};

std::string random_bytes(std::size_t size);

/// In a time that does not depend on where they differ.
bool same_bytes(std::string_view a, std::string_view b);

/// BLAKE2b, 32 bytes.
std::string digest(std::string_view bytes);
/// HMAC-SHA-256.
Secret hmac(std::string_view key, std::string_view message);
/// HKDF-SHA-256, 32 bytes.
Secret hkdf(std::string_view secret, std::string_view salt, std::string_view info);
/// With N = 2^`work`, r = 8 and p = 1; 32 bytes.
Secret scrypt(std::string_view password, std::string_view salt, int work);

std::string x25519_public(std::string_view secret);
/// Nothing for a point of low order, which would give a result that anyone knows.
std::optional<Secret> x25519(std::string_view secret, std::string_view point);

using Nonce = std::array<unsigned char, 12>;

/// ChaCha20-Poly1305. `out` has room for `plain` and a tag.
void encrypt(const Secret& key, const Nonce& nonce, std::string_view plain, char* out);
/// Whether `sealed` is authentic. `out` has room for all but its tag.
[[nodiscard]] bool decrypt(const Secret& key, const Nonce& nonce, std::string_view sealed, char* out);

/// For a key that encrypts one message only, and so needs no nonce.
std::string encrypt_once(const Secret& key, std::string_view plain);
std::optional<Secret> decrypt_once(const Secret& key, std::string_view sealed);

/// Without padding.
std::string to_base64(std::string_view bytes);
/// Nothing unless `text` is the one way to write its bytes.
std::optional<std::string> from_base64(std::string_view text, bool padded = false);
std::optional<Secret> from_hex(std::string_view text);

}  // namespace lathe::core::protect
