#pragma once

// docs/contributing.md says how the fuzzer is run.

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <random>
#include <string>
#include <string_view>
#include <vector>

#include "graphlathe/model.h"

namespace lathe::fuzz {

// The targets. Each takes any bytes, and may throw what `attempt` lets pass.

void try_model(std::string_view input);
/// The input is a protobuf message that describes a SavedModel's folder.
void try_variables(std::string_view input);
/// The input is a file of rules, and after a zero byte a model to apply them to.
void try_rules(std::string_view input);
void try_predicate(std::string_view input);
/// The input is a sealed file, or else what one holds.
void try_sealed(std::string_view input);

/// Runs `work`, and says whether it got to its end. A refusal is in order; any other exception is a finding.
bool attempt(const std::function<void()>& work);

/// Keeps the current input, under a name that stands for `fault`. Fuzzing goes on, since a restart takes seconds.
void report(const std::string& fault, const std::string& detail = {});

/// Takes a model through check, convert, simplify and write, and reads what was written.
void compile(const Model& model, const SimplifyOptions& options);

/// Writes a file in this process's scratch folder, and gives its path.
std::filesystem::path scratch_file(const std::filesystem::path& name, std::string_view content);

// Mutations that keep an input's structure, and so get past its parser.

class Dice {
 public:
  explicit Dice(unsigned seed) : engine_(seed) {}
  std::size_t below(std::size_t limit) { return engine_() % limit; }
  bool one_in(std::size_t times) { return below(times) == 0; }
  template <typename List>
  auto& pick(List& list) {
    return list[below(std::size(list))];
  }
  /// A number near `old`, near zero, or near the end of an integer type.
  std::int64_t number(std::int64_t old);

 private:
  std::mt19937_64 engine_;
};

/// Parts of earlier inputs, by the kind of place in which they stood.
class Donors {
 public:
  void add(std::uint64_t place, std::string_view part, Dice& dice);
  /// Something must have been added for `place`.
  const std::string& draw(std::uint64_t place, Dice& dice) { return dice.pick(parts_.at(place)); }

 private:
  std::map<std::uint64_t, std::vector<std::string>> parts_;
};

void mutate_protobuf(std::string& input, Dice& dice, Donors& donors);
void mutate_flatbuffer(std::string& input, Dice& dice, Donors& donors);
void mutate_text(std::string& input, Dice& dice, Donors& donors);
/// libFuzzer's own mutation.
void mutate_bytes(std::string& input);

/// Protobuf's encoding of a number.
std::string varint(std::uint64_t number);

}  // namespace lathe::fuzz
