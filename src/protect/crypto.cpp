#include "protect/crypto.h"

#include <sodium.h>

#include <algorithm>

#include "base/failure.h"

namespace lathe::core::protect {
namespace {

/// libsodium picks its fastest code for this processor when it starts.
void start_sodium() {
  static const bool started = sodium_init() >= 0;
  if (!started) fail("no-randomness", "libsodium could not start");
}

const unsigned char* raw(std::string_view bytes) {
  // An empty view may hold a null pointer, which libsodium does not take.
  return reinterpret_cast<const unsigned char*>(bytes.empty() ? "" : bytes.data());
}

unsigned char* writable(char* bytes) { return reinterpret_cast<unsigned char*>(bytes); }

void fill_randomly(void* data, std::size_t size) {
  start_sodium();
  randombytes_buf(data, size);
}

}  // namespace

void Secret::Wipe::operator()(char* data) const {
  sodium_memzero(data, size);
  delete[] data;
}

Secret Secret::random(std::size_t size) {
  Secret secret(size);
  fill_randomly(secret.data(), size);
  return secret;
}

Secret Secret::joined(std::string_view first, std::string_view second) {
  Secret secret(first.size() + second.size());
  std::copy(second.begin(), second.end(), std::copy(first.begin(), first.end(), secret.data()));
  return secret;
}

std::size_t Random::below(std::size_t limit) {
  if (left_ == 0) {
    fill_randomly(pool_.data(), sizeof pool_);
    left_ = pool_.size();
  }
  return pool_[--left_] % limit;
}

std::string random_bytes(std::size_t size) { return std::string(Secret::random(size).view()); }

bool same_bytes(std::string_view a, std::string_view b) {
  return a.size() == b.size() && sodium_memcmp(raw(a), raw(b), a.size()) == 0;
}

std::string digest(std::string_view bytes) {
  start_sodium();
  std::string result(crypto_generichash_blake2b_BYTES, '\0');
  crypto_generichash_blake2b(writable(result.data()), result.size(), raw(bytes), bytes.size(), nullptr, 0);
  return result;
}

Secret hmac(std::string_view key, std::string_view message) {
  start_sodium();
  Secret result(crypto_auth_hmacsha256_BYTES);
  crypto_auth_hmacsha256_state state;
  crypto_auth_hmacsha256_init(&state, raw(key), key.size());
  crypto_auth_hmacsha256_update(&state, raw(message), message.size());
  crypto_auth_hmacsha256_final(&state, writable(result.data()));
  sodium_memzero(&state, sizeof state);
  return result;
}

// RFC 5869 for one block of output, since libsodium 1.0.18 has no HKDF.
Secret hkdf(std::string_view secret, std::string_view salt, std::string_view info) {
  return hmac(hmac(salt, secret).view(), std::string(info) + '\x01');
}

Secret scrypt(std::string_view password, std::string_view salt, int work) {
  start_sodium();
  Secret key(kKeySize);
  if (crypto_pwhash_scryptsalsa208sha256_ll(raw(password), password.size(), raw(salt), salt.size(),
                                            std::uint64_t{1} << work, 8, 1, writable(key.data()), key.size()) != 0) {
    fail("out-of-memory", "there is not enough memory to turn the password into a key");
  }
  return key;
}

std::string x25519_public(std::string_view secret) {
  start_sodium();
  LATHE_ASSERT(secret.size() == kKeySize);
  std::string point(kKeySize, '\0');
  crypto_scalarmult_curve25519_base(writable(point.data()), raw(secret));
  return point;
}

std::optional<Secret> x25519(std::string_view secret, std::string_view point) {
  start_sodium();
  LATHE_ASSERT(secret.size() == kKeySize && point.size() == kKeySize);
  Secret shared(kKeySize);
  if (crypto_scalarmult_curve25519(writable(shared.data()), raw(secret), raw(point)) != 0) return std::nullopt;
  return shared;
}

void encrypt(const Secret& key, const Nonce& nonce, std::string_view plain, char* out) {
  crypto_aead_chacha20poly1305_ietf_encrypt(writable(out), nullptr, raw(plain), plain.size(), nullptr, 0, nullptr,
                                            nonce.data(), raw(key.view()));
}

bool decrypt(const Secret& key, const Nonce& nonce, std::string_view sealed, char* out) {
  return crypto_aead_chacha20poly1305_ietf_decrypt(writable(out), nullptr, nullptr, raw(sealed), sealed.size(), nullptr,
                                                   0, nonce.data(), raw(key.view())) == 0;
}

std::string encrypt_once(const Secret& key, std::string_view plain) {
  std::string sealed(plain.size() + kTagSize, '\0');
  encrypt(key, {}, plain, sealed.data());
  return sealed;
}

std::optional<Secret> decrypt_once(const Secret& key, std::string_view sealed) {
  if (sealed.size() < kTagSize) return std::nullopt;
  Secret plain(sealed.size() - kTagSize);
  if (!decrypt(key, {}, sealed, plain.data())) return std::nullopt;
  return plain;
}

std::string to_base64(std::string_view bytes) {
  std::string text(sodium_base64_encoded_len(bytes.size(), sodium_base64_VARIANT_ORIGINAL_NO_PADDING), '\0');
  sodium_bin2base64(text.data(), text.size(), raw(bytes), bytes.size(), sodium_base64_VARIANT_ORIGINAL_NO_PADDING);
  text.pop_back();
  return text;
}

std::optional<std::string> from_base64(std::string_view text, bool padded) {
  // libsodium 1.0.18 takes a byte above 127 for a slash.
  if (std::any_of(text.begin(), text.end(), [](unsigned char c) { return c > 127; })) return std::nullopt;
  std::string bytes(text.size() / 4 * 3 + 2, '\0');
  std::size_t size = 0;
  const int variant = padded ? sodium_base64_VARIANT_ORIGINAL : sodium_base64_VARIANT_ORIGINAL_NO_PADDING;
  if (!text.empty() && sodium_base642bin(writable(bytes.data()), bytes.size(), text.data(), text.size(), nullptr, &size,
                                         nullptr, variant) != 0) {
    return std::nullopt;
  }
  bytes.resize(size);
  return bytes;
}

std::optional<Secret> from_hex(std::string_view text) {
  Secret bytes(text.size() / 2);
  if (sodium_hex2bin(writable(bytes.data()), bytes.size(), text.data(), text.size(), nullptr, nullptr, nullptr) != 0) {
    return std::nullopt;
  }
  return bytes;
}

}  // namespace lathe::core::protect
