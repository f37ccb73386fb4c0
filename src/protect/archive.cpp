#include "protect/archive.h"

#include <fmt/core.h>

#include <charconv>
#include <filesystem>
#include <optional>

#include "base/checked.h"
#include "base/failure.h"

namespace lathe::core::protect {
namespace {

constexpr std::size_t kBlock = 512;
constexpr std::uint64_t kMaxOctalSize = (std::uint64_t{1} << 33) - 1;

/// A field of a header block.
struct Field {
  std::size_t offset;
  std::size_t size;

  std::string_view in(std::string_view block) const { return block.substr(offset, size); }
  std::string_view text(std::string_view block) const { return in(block).substr(0, in(block).find('\0')); }
  void set(std::string& block, std::string_view value) const { value.copy(block.data() + offset, size); }
  void set_number(std::string& block, std::uint64_t value) const {
    set(block, fmt::format("{:0{}o}", value, size - 1));
  }
};

constexpr Field kName{0, 100}, kMode{100, 8}, kOwner{108, 8}, kGroup{116, 8}, kSize{124, 12}, kTime{136, 12};
constexpr Field kChecksum{148, 8}, kKind{156, 1}, kUstarMagic{257, 6}, kUstarVersion{263, 2}, kPrefix{345, 155};

std::uint64_t padding(std::uint64_t size) { return (kBlock - size % kBlock) % kBlock; }

std::uint64_t header_checksum(std::string block) {
  kChecksum.set(block, "        ");
  std::uint64_t sum = 0;
  for (const char c : block) sum += static_cast<unsigned char>(c);
  return sum;
}

std::string header_block(std::string_view name, std::uint64_t size, std::string_view kind) {
  std::string block(kBlock, '\0');
  kName.set(block, name);
  kMode.set_number(block, 0644);
  for (const Field& field : {kOwner, kGroup, kTime}) field.set_number(block, 0);
  kSize.set_number(block, size <= kMaxOctalSize ? size : 0);
  kKind.set(block, kind);
  kUstarMagic.set(block, "ustar");
  kUstarVersion.set(block, "00");
  kChecksum.set_number(block, header_checksum(block));
  return block;
}

/// `LENGTH key=value\n`, where the length counts its own digits.
std::string pax_record(std::string_view key, std::string_view value) {
  const std::string rest = fmt::format(" {}={}\n", key, value);
  std::size_t length = rest.size();
  while (std::to_string(length).size() + rest.size() != length) ++length;
  return std::to_string(length) + rest;
}

std::string header(std::string_view name, std::uint64_t size) {
  if (name.size() <= kName.size && size <= kMaxOctalSize) return header_block(name, size, "0");
  const std::string records = pax_record("path", name) + pax_record("size", std::to_string(size));
  return header_block("pax", records.size(), "x") + records + std::string(padding(records.size()), '\0') +
         header_block(name, size, "0");
}

std::optional<std::uint64_t> number(std::string_view text, int base) {
  while (text.starts_with(' ')) text.remove_prefix(1);
  std::uint64_t value = 0;
  const bool valid = std::from_chars(text.data(), text.data() + text.size(), value, base).ec == std::errc();
  return valid ? std::optional(value) : std::nullopt;
}

bool is_header(std::string_view block) {
  return kUstarMagic.in(block).starts_with("ustar") &&
         number(kChecksum.in(block), 8) == header_checksum(std::string(block));
}

std::optional<std::uint64_t> size_in(std::string_view block) {
  if (kSize.in(block)[0] != '\x80') return number(kSize.in(block), 8);
  std::uint64_t size = 0;  // GNU's form for 8 GiB and more: big-endian bytes.
  for (const char c : kSize.in(block).substr(4)) size = size << 8 | static_cast<unsigned char>(c);
  return size;
}

std::string name_in(std::string_view block) {
  const bool has_prefix = kUstarMagic.text(block) == "ustar" && !kPrefix.text(block).empty();
  return has_prefix ? fmt::format("{}/{}", kPrefix.text(block), kName.text(block)) : std::string(kName.text(block));
}

/// What one entry says of the next.
struct Extension {
  std::optional<std::string> name;
  std::optional<std::uint64_t> size;
};

Extension parse_pax(std::string_view records) {
  Extension extension;
  while (!records.empty()) {
    const std::uint64_t length = number(records, 10).value_or(0);
    if (length == 0 || length > records.size()) break;
    std::string_view value = records.substr(0, length - 1);
    records.remove_prefix(length);
    take_until(value, ' ');
    const std::string_view key = take_until(value, '=');
    if (key == "path") extension.name = value;
    if (key == "size") extension.size = number(value, 10);
  }
  return extension;
}

onnx::Image member_image(std::string bytes) {
  onnx::Image image;
  image.append(std::move(bytes));
  return image;
}

}  // namespace

std::vector<onnx::Image> make_archive(Files files) {
  std::vector<onnx::Image> parts;
  std::uint64_t owed = 0;
  for (auto& [name, content] : files) {
    parts.push_back(member_image(std::string(owed, '\0') + header(name, content.size())));
    owed = padding(content.size());
    parts.push_back(std::move(content));
  }
  parts.push_back(member_image(std::string(owed + 2 * kBlock, '\0')));
  return parts;
}

std::vector<Member> list_archive(const Payload& payload) {
  std::vector<Member> members;
  Extension extension;
  for (std::uint64_t offset = 0; fits(offset, kBlock, payload.size());) {
    const Secret bytes = payload.load(offset, kBlock);
    const std::string_view block = bytes.view();
    if (!is_header(block)) break;
    offset += kBlock;
    const std::optional<std::uint64_t> size = extension.size ? extension.size : size_in(block);
    if (!size || !fits(offset, *size, payload.size())) {
      fail_damaged("the archive that was sealed ends too early", payload.file()->name());
    }
    const std::filesystem::path name = std::exchange(extension, {}).name.value_or(name_in(block));
    const char kind = kKind.in(block)[0];
    if (kind == 'x') extension = parse_pax(payload.load(offset, *size).view());
    if (kind == 'L') extension.name = Field{0, *size}.text(payload.load(offset, *size).view());
    if (kind == '0' || kind == '\0') members.push_back({name.lexically_normal().generic_string(), offset, *size});
    offset += *size + padding(*size);
  }
  return members;
}

}  // namespace lathe::core::protect
