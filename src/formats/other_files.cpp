#include "formats/other_files.h"

#include <algorithm>
#include <array>
#include <cctype>

#include "base/failure.h"

namespace lathe::core::formats {
namespace {

using namespace std::string_view_literals;

constexpr std::size_t kHeadSize = 4096;
constexpr std::size_t kTarNameEnd = 99;
constexpr std::size_t kTarMagicAt = 257;
constexpr std::string_view kExportTorch = "export the model with torch.onnx.export, and give that file";
constexpr std::string_view kKerasByPath = "only Keras can read it, from a file: give its path";
constexpr std::string_view kUnpack = "unpack it, and give the model that is in it";
constexpr std::string_view kGiveKey = "give its key with --key-file or --password, or open it with `graphlathe unlock`";

struct OtherFile {
  std::string_view start;
  std::string_view within;  // Also somewhere in its head.
  std::string_view code;
  std::string_view what;
  std::string_view advice;
};

constexpr std::array<OtherFile, 20> kOtherFiles{{
    {"version https://git-lfs", "", "lfs-pointer", "a Git LFS pointer, not the model itself",
     "run `git lfs pull` to fetch the model"},
    {"age-encryption.org/", "", "sealed", "a sealed model", kGiveKey},
    {"-----BEGIN AGE ENCRYPTED FILE-----", "", "sealed", "a sealed model", kGiveKey},
    {"PK\3\4", "data.pkl", "not-a-model", "a PyTorch file", kExportTorch},
    {"PK\3\4", "/data/", "not-a-model", "a PyTorch file", kExportTorch},
    {"PK\3\4", "metadata.json", "not-a-model", "a Keras file", kKerasByPath},
    {"PK\3\4", "config.json", "not-a-model", "a Keras file", kKerasByPath},
    {"PK\3\4", "", "not-a-model", "a zip archive", kUnpack},
    {"\x80\x02", "", "not-a-model", "a PyTorch file or another Python pickle", kExportTorch},
    {"\x80\x03", "", "not-a-model", "a PyTorch file or another Python pickle", kExportTorch},
    {"\x80\x04", "", "not-a-model", "a PyTorch file or another Python pickle", kExportTorch},
    {"\x80\x05", "", "not-a-model", "a PyTorch file or another Python pickle", kExportTorch},
    {"\x89HDF", "", "not-a-model", "an HDF5 file, as Keras saves them", kKerasByPath},
    {"GGUF", "", "not-a-model", "a GGUF file, which has weights but no graph", "export the original model to ONNX"},
    {"\x93NUMPY", "", "not-a-model", "a numpy array", "give the model's file"},
    {"\x1f\x8b", "", "not-a-model", "a gzip archive", kUnpack},
    {"\xfd\x37zXZ", "", "not-a-model", "an xz archive", kUnpack},
    {"BZh", "1AY&SY", "not-a-model", "a bzip2 archive", kUnpack},
    {"7z\xbc\xaf", "", "not-a-model", "a 7-Zip archive", kUnpack},
    {"\x28\xb5\x2f\xfd", "", "not-a-model", "a Zstandard archive", kUnpack},
}};

const OtherFile* find_other_file(std::string_view head) {
  for (const OtherFile& other : kOtherFiles) {
    if (head.starts_with(other.start) && head.find(other.within) != std::string_view::npos) return &other;
  }
  return nullptr;
}

[[noreturn]] void refuse(const InputFile& file, std::string_view code, std::string_view what, std::string_view advice) {
  fail(std::string(code), "this is " + std::string(what), file.name(), {std::string(advice)});
}

/// The start of a text, past a byte order mark and white space, in lower case.
std::string text_start(std::string_view head) {
  if (head.starts_with("\xef\xbb\xbf")) head.remove_prefix(3);
  std::string text(head.substr(std::min(head.find_first_not_of(" \t\r\n"), head.size()), 64));
  for (char& c : text) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return text;
}

}  // namespace

bool is_keras_file(const InputFile& file) {
  const OtherFile* other = find_other_file(file.view().substr(0, kHeadSize));
  return other != nullptr && other->advice == kKerasByPath;
}

void refuse_other_files(const InputFile& file) {
  if (file.size() == 0)
    fail("empty-file", "the file is empty", file.name(), {"its export or download may have failed"});
  const std::string_view head = file.view().substr(0, kHeadSize);
  // Eight bytes give the length of a JSON header.
  if (head.size() > 10 && head.substr(4, 5) == "\0\0\0\0{"sv) {
    refuse(file, "not-a-model", "a safetensors file, which has weights but no graph", kExportTorch);
  }
  if (const OtherFile* other = find_other_file(head)) refuse(file, other->code, other->what, other->advice);
  if (head.size() > 8 && head.substr(4, 4) == "ORTM") {
    refuse(file, "not-a-model", "a model in ONNX Runtime's own format", "give the .onnx file that it was made from");
  }
  if (head.size() > kTarMagicAt && head.substr(kTarMagicAt).starts_with("ustar") && head[kTarNameEnd] == '\0' &&
      head[0] >= ' ') {
    refuse(file, "not-a-model", "a tar archive", kUnpack);
  }
  const std::string text = text_start(head);
  for (const std::string_view start : {"<!doctype html", "<html", "<head", "<body", "<?xml", "<!--"}) {
    if (text.starts_with(start)) {
      refuse(file, "not-a-model", "an HTML or XML page, not a model",
             "the download gave a web page: use the link to the raw file");
    }
  }
}

void refuse_unknown_file(const InputFile& file) {
  const std::string_view head = file.view().substr(0, kHeadSize);
  const std::string text = text_start(head);
  if (text.starts_with('{')) refuse(file, "not-a-model", "JSON, not a model", "give the model's file");
  if (text.starts_with('<') || text.starts_with("ir_version")) {
    refuse(file, "not-a-model", "text, perhaps ONNX's",
           "save the model as binary ONNX with onnx.save, and give that file");
  }
  if (head.find("AGE-SECRET-KEY-") != std::string_view::npos) {
    refuse(file, "not-a-model", "a key file, not a model", "a key goes after --key-file");
  }
  const auto is_text = [](unsigned char c) { return std::isprint(c) != 0 || std::isspace(c) != 0; };
  if (head.size() < kHeadSize && std::all_of(head.begin(), head.end(), is_text)) {
    refuse(file, "not-a-model", "a short text, not an ONNX, TensorFlow or TFLite model",
           "read it: a download that fails may leave the server's message in the model's place");
  }
  refuse(file, "not-a-model", "not an ONNX, TensorFlow or TFLite model",
         "the format is told from the content, whatever the file's name");
}

}  // namespace lathe::core::formats
