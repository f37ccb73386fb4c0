// libFuzzer's entry points. One program holds all targets: `lathe_fuzz --target=NAME [--findings=FOLDER] ...`.

#include <fmt/core.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <typeinfo>

#include "base/parallel.h"
#include "fuzz.h"

extern "C" void __ubsan_get_current_report_data(const char** kind, const char** message, const char** file,
                                                unsigned* line, unsigned* column, char** address);

namespace lathe::fuzz {
namespace {

namespace fs = std::filesystem;

struct Target {
  std::string_view name;
  void (*run)(std::string_view input);
  void (*mutate)(std::string& input, Dice& dice, Donors& donors);
};

constexpr Target kTargets[] = {
    {"onnx", try_model, mutate_protobuf},       {"graphdef", try_model, mutate_protobuf},
    {"pbtxt", try_model, mutate_text},          {"variables", try_variables, mutate_protobuf},
    {"tflite", try_model, mutate_flatbuffer},   {"rules", try_rules, mutate_text},
    {"predicates", try_predicate, mutate_text}, {"sealed", try_sealed, mutate_protobuf},
};

/// libFuzzer's callbacks take no context, so this is global.
struct Campaign {
  const Target* target = nullptr;
  fs::path findings;  // Empty where inputs are only replayed.
  fs::path scratch = fs::temp_directory_path() / fmt::format("lathe_fuzz_{}", std::random_device()());
  std::string_view input;
  Donors donors;

  ~Campaign() { fs::remove_all(scratch); }
} campaign;

void write_file(const fs::path& path, std::string_view content) {
  fs::create_directories(path.parent_path());
  fs::remove(path);
  std::ofstream(path, std::ios::binary) << content;
}

}  // namespace

bool attempt(const std::function<void()>& work) {
  try {
    work();
    return true;
  } catch (const Error& error) {
    for (const Diagnostic& diagnostic : error.diagnostics()) {
      if (diagnostic.code == "internal") report(diagnostic.message + " at " + diagnostic.place);
    }
  } catch (const std::exception& error) {
    report(typeid(error).name() + std::string(std::string_view(error.what()).substr(0, 24)), error.what());
  } catch (...) {
    report("an exception of our own left the library");
  }
  return false;
}

void report(const std::string& fault, const std::string& detail) {
  if (campaign.findings.empty()) return fmt::print(stderr, "FINDING: {}\n{}\n", fault, detail);
  const fs::path path = campaign.findings / fmt::format("finding-{:016x}", std::hash<std::string>()(fault));
  if (fs::exists(path) && fs::file_size(path) <= campaign.input.size()) return;
  write_file(path, campaign.input);
  write_file(path.string() + ".txt", fmt::format("{}\n{}\n", fault, detail));
}

fs::path scratch_file(const fs::path& name, std::string_view content) {
  write_file(campaign.scratch / name, content);
  return campaign.scratch / name;
}

}  // namespace lathe::fuzz

using lathe::fuzz::campaign;

extern "C" int LLVMFuzzerInitialize(const int* count, char*** arguments) {
  for (const std::string_view argument : std::vector<std::string_view>(*arguments, *arguments + *count)) {
    const std::string_view value = argument.substr(argument.find('=') + 1);
    if (argument.starts_with("--findings=")) campaign.findings = value;
    for (const auto& target : lathe::fuzz::kTargets) {
      if (argument.starts_with("--target=") && value == target.name) campaign.target = &target;
    }
  }
  if (campaign.target != nullptr) return 0;
  for (const auto& target : lathe::fuzz::kTargets) fmt::print(stderr, "--target={}\n", target.name);
  fmt::print(stderr, "give one of these\n");
  std::exit(2);
}

extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  const lathe::core::ThreadLimit limit(1);
  campaign.input = {data, size};
  lathe::fuzz::attempt([] { campaign.target->run(campaign.input); });
  return 0;
}

extern "C" std::size_t LLVMFuzzerCustomMutator(char* data, std::size_t size, std::size_t most, unsigned seed) {
  lathe::fuzz::Dice dice(seed);
  std::string input(data, size);
  if (size == 0 || dice.one_in(8)) {
    lathe::fuzz::mutate_bytes(input);
  } else {
    campaign.target->mutate(input, dice, campaign.donors);
  }
  return input.copy(data, most);
}

/// UndefinedBehaviorSanitizer calls this once for each place in the code.
extern "C" __attribute__((visibility("default"))) void __ubsan_on_report() {
  const char* kind = nullptr;
  const char* message = nullptr;
  const char* file = nullptr;
  unsigned line = 0;
  unsigned column = 0;
  char* address = nullptr;
  __ubsan_get_current_report_data(&kind, &message, &file, &line, &column, &address);
  lathe::fuzz::report(fmt::format("{} at {}:{}", kind, file, line), message);
}
