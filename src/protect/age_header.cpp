#include "protect/age_header.h"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>

#include "base/failure.h"
#include "base/text.h"

namespace lathe::core::protect {
namespace {

constexpr std::string_view kMagic = "age-encryption.org/";
constexpr std::string_view kVersionLine = "age-encryption.org/v1";
constexpr std::string_view kArmorBegin = "-----BEGIN AGE ENCRYPTED FILE-----";
constexpr std::string_view kArmorEnd = "-----END AGE ENCRYPTED FILE-----";
constexpr std::size_t kColumns = 64;
constexpr std::size_t kFileKeySize = 16;
constexpr std::size_t kSaltSize = 16;  // Of scrypt's salt, and of the payload's nonce.
constexpr std::size_t kMaxHeader = 16 << 20;
constexpr std::size_t kMaxRecipients = 1024;  // Each costs a key exchange to try.
constexpr int kMaxScryptWork = 22;            // 4 GiB, and the most that age itself accepts.

struct Stanza {
  std::vector<std::string_view> arguments;
  std::string body;
};

struct Header {
  std::vector<Stanza> stanzas;
  std::string_view authenticated;  // Up to and with `---`.
  std::string mac;
  std::string_view whole;  // With the payload's nonce.

  bool has_password() const {
    return std::any_of(stanzas.begin(), stanzas.end(), [](const Stanza& s) { return s.arguments[0] == "scrypt"; });
  }
};

class HeaderParser {
 public:
  explicit HeaderParser(const InputFile& file) : file_(file), text_(file.view().substr(0, kMaxHeader)), rest_(text_) {}

  Header parse() {
    if (const std::string_view version = line(); version != kVersionLine) {
      if (version.ends_with('\r')) fail_damaged("it was copied as text, which changed its line ends", file_.name());
      fail("unsupported-version", fmt::format("the file is in the format {}", quote(version)), file_.name(),
           {fmt::format("this release reads {}", kVersionLine)});
    }
    Header header;
    while (rest_.starts_with("-> ")) {
      if (header.stanzas.size() == kMaxRecipients) {
        fail("limit", fmt::format("the file has more than {} recipients", kMaxRecipients), file_.name());
      }
      header.stanzas.push_back(stanza());
    }
    require(!header.stanzas.empty() && rest_.starts_with("--- "));
    require(header.stanzas.size() == 1 || !header.has_password());
    header.authenticated = text_.substr(0, position() + 3);
    header.mac = decoded(line().substr(4));
    require(rest_.size() >= kSaltSize);
    header.whole = text_.substr(0, position() + kSaltSize);
    return header;
  }

 private:
  std::size_t position() const { return text_.size() - rest_.size(); }

  void require(bool condition) const {
    if (!condition)
      fail_damaged(fmt::format("its header breaks off or is malformed near byte {}", position()), file_.name());
  }

  std::string_view line() {
    require(rest_.find('\n') != std::string_view::npos);
    return take_until(rest_, '\n');
  }

  std::string decoded(std::string_view text) const {
    const std::optional<std::string> bytes = from_base64(text);
    require(bytes.has_value());
    return bytes.value_or("");
  }

  Stanza stanza() {
    Stanza result;
    std::string_view arguments = line().substr(3);
    require(!arguments.ends_with(' '));
    require(std::all_of(arguments.begin(), arguments.end(), [](char c) { return c >= ' ' && c <= '~'; }));
    do {
      result.arguments.push_back(take_until(arguments, ' '));
      require(!result.arguments.back().empty());
    } while (!arguments.empty());
    for (bool full = true; full;) {
      const std::string_view text = line();
      require(text.size() <= kColumns);
      result.body += decoded(text);
      full = text.size() == kColumns;
    }
    return result;
  }

  const InputFile& file_;
  std::string_view text_;
  std::string_view rest_;
};

Secret x25519_wrapping_key(const Secret& shared, const std::string& share, const std::string& recipient) {
  return hkdf(shared.view(), share + recipient, "age-encryption.org/v1/X25519");
}

Secret scrypt_wrapping_key(const Secret& password, const std::string& salt, int work) {
  return scrypt(password.view(), "age-encryption.org/v1/scrypt" + salt, work);
}

Secret header_mac(const Secret& file_key, std::string_view header) {
  return hmac(hkdf(file_key.view(), {}, "header").view(), header);
}

Envelope envelope(std::string header, const Secret& file_key) {
  Secret key = hkdf(file_key.view(), std::string_view(header).substr(header.size() - kSaltSize), "payload");
  return {std::move(header), std::move(key)};
}

std::string x25519_stanza(const Secret& file_key, const std::string& recipient) {
  const Secret ephemeral = Secret::random(kKeySize);
  const std::string share = x25519_public(ephemeral.view());
  const std::optional<Secret> shared = x25519(ephemeral.view(), recipient);
  if (!shared) fail_usage("bad-recipient", "a public key is a point of low order, for which anyone could decrypt");
  const std::string body = encrypt_once(x25519_wrapping_key(*shared, share, recipient), file_key.view());
  return fmt::format("-> X25519 {}\n{}\n", to_base64(share), to_base64(body));
}

std::string scrypt_stanza(const Secret& file_key, const Secret& password) {
  const std::string salt = random_bytes(kSaltSize);
  const std::string body = encrypt_once(scrypt_wrapping_key(password, salt, kScryptWork), file_key.view());
  return fmt::format("-> scrypt {} {}\n{}\n", to_base64(salt), kScryptWork, to_base64(body));
}

/// The second argument of a stanza that must have `count` of them, and a wrapped file key as its body.
std::string stanza_bytes(const Stanza& stanza, std::size_t count, std::size_t size, const std::string& place) {
  std::optional<std::string> bytes = stanza.arguments.size() == count ? from_base64(stanza.arguments[1]) : std::nullopt;
  if (!bytes || bytes->size() != size || stanza.body.size() != kFileKeySize + kTagSize) {
    fail_damaged(fmt::format("its {} stanza is malformed", stanza.arguments[0]), place);
  }
  return std::move(*bytes);
}

std::optional<Secret> unwrap_with_identities(const Header& header, const std::vector<Secret>& identities,
                                             const std::string& place) {
  for (const Secret& identity : identities) {
    const std::string recipient = x25519_public(identity.view());
    for (const Stanza& stanza : header.stanzas) {
      if (stanza.arguments[0] != "X25519") continue;
      const std::string share = stanza_bytes(stanza, 2, kKeySize, place);
      const std::optional<Secret> shared = x25519(identity.view(), share);
      if (!shared) fail_damaged("its X25519 stanza has a point of low order", place);
      if (auto key = decrypt_once(x25519_wrapping_key(*shared, share, recipient), stanza.body)) return key;
    }
  }
  return std::nullopt;
}

std::optional<Secret> unwrap_with_password(const Stanza& stanza, const Secret& password, const std::string& place) {
  const std::string salt = stanza_bytes(stanza, 3, kSaltSize, place);
  const std::string_view text = stanza.arguments[2];
  int work = 0;
  std::from_chars(text.data(), text.data() + text.size(), work);
  if (work < 1 || std::to_string(work) != text) fail_damaged("its scrypt work factor is " + quote(text), place);
  if (work > kMaxScryptWork) {
    fail("limit", fmt::format("the password's scrypt work factor is {}, and the limit is {}", work, kMaxScryptWork),
         place, {"each step doubles time and memory, and the limit takes 4 GiB: seal the model again with less"});
  }
  return decrypt_once(scrypt_wrapping_key(password, salt, work), stanza.body);
}

std::string_view without_leading_space(std::string_view text) {
  return text.substr(std::min(text.find_first_not_of(" \t\r\n"), text.size()));
}

}  // namespace

bool is_sealed(std::string_view bytes) {
  return bytes.starts_with(kMagic) ||
         without_leading_space(without_mark(bytes.substr(0, 1024))).starts_with(kArmorBegin);
}

std::shared_ptr<const InputFile> without_armor(std::shared_ptr<const InputFile> file) {
  if (file->view().starts_with(kMagic)) return file;
  std::string_view rest = without_leading_space(without_mark(file->view()));
  const auto next_line = [&] {
    const std::string_view line = take_until(rest, '\n');
    return line.substr(0, line.size() - (line.ends_with('\r') ? 1 : 0));
  };
  const auto require = [&](bool condition) {
    if (!condition) fail_damaged("its ASCII armor breaks off or is malformed", file->name());
  };
  require(next_line() == kArmorBegin);
  std::string bytes;
  bytes.reserve(rest.size() / 4 * 3);
  for (std::string_view line = next_line(); line != kArmorEnd; line = next_line()) {
    const std::optional<std::string> part = from_base64(line, true);
    require(part && !line.empty() && line.size() <= kColumns && bytes.size() % (kColumns / 4 * 3) == 0);
    bytes += part.value_or("");
  }
  require(without_leading_space(rest).empty());
  return InputFile::from_bytes(std::move(bytes), file->name());
}

Envelope make_envelope(const Credentials* owner, const std::vector<std::string>& recipients) {
  if (owner == nullptr && recipients.empty()) {
    fail_usage("key-needed", "sealing needs a key, a password or a recipient",
               {"`graphlathe keygen -o KEY` makes a key"});
  }
  if (owner != nullptr && owner->token) fail_usage("bad-key", "a token cannot seal a model");
  if (owner != nullptr && owner->password && !recipients.empty()) {
    fail_usage("bad-recipient", "a file that is sealed with a password can have no recipients");
  }
  if (recipients.size() + (owner != nullptr ? 1 : 0) > kMaxRecipients) {
    fail_usage("limit", fmt::format("a sealed file has at most {} recipients", kMaxRecipients));
  }
  const Secret file_key = Secret::random(kFileKeySize);
  std::string header = fmt::format("{}\n", kVersionLine);
  if (owner != nullptr) {
    header += owner->password ? scrypt_stanza(file_key, *owner->password)
                              : x25519_stanza(file_key, x25519_public(owner->identities.front().view()));
  }
  for (const std::string& recipient : recipients) header += x25519_stanza(file_key, parse_recipient(recipient));
  header += "---";
  header += fmt::format(" {}\n{}", to_base64(header_mac(file_key, header).view()), random_bytes(kSaltSize));
  return envelope(std::move(header), file_key);
}

Envelope open_envelope(const InputFile& file, const Credentials* credentials) {
  const Header header = HeaderParser(file).parse();
  const bool by_password = header.has_password();
  if (credentials == nullptr || credentials->token || by_password != credentials->password.has_value()) {
    fail_locked("sealed", by_password, credentials, file.name());
  }
  const std::optional<Secret> file_key =
      credentials->password ? unwrap_with_password(header.stanzas[0], *credentials->password, file.name())
                            : unwrap_with_identities(header, credentials->identities, file.name());
  if (!file_key) {
    fail("wrong-key", fmt::format("this {} does not open the sealed file", by_password ? "password" : "key"),
         file.name(),
         {by_password ? "spaces around it count; if it is the right one, the file's header is damaged"
                      : "if it is the right one, the file's header is damaged"});
  }
  if (!same_bytes(header_mac(*file_key, header.authenticated).view(), header.mac)) {
    fail_damaged("its header is not the one that was sealed", file.name());
  }
  return envelope(std::string(header.whole), *file_key);
}

bool wants_password(const InputFile& file) { return HeaderParser(file).parse().has_password(); }

void fail_damaged(const std::string& what, const std::string& place) {
  fail("damaged-file", "the file is damaged or was changed: " + what, place, {"get a new copy of it"});
}

void fail_locked(std::string_view state, bool by_password, const Credentials* given, const std::string& place) {
  fail(given == nullptr ? "key-needed" : "wrong-key",
       fmt::format("the model is {}, and needs its {}", state, by_password ? "password" : "key file"), place,
       {by_password ? "give --password, or password= in Python" : "give --key-file KEY, or key= in Python"});
}

}  // namespace lathe::core::protect
