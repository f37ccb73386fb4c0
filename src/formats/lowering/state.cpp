#include "formats/lowering/state.h"

#include <fmt/core.h>

#include <cmath>

#include "base/failure.h"
#include "base/json.h"
#include "base/text.h"

namespace lathe::core::lowering {
namespace {

/// The first value of a state goes into the metadata as text, unless all its elements are equal.
constexpr std::int64_t kMaxListedState = 1 << 22;

Json to_json(double number) { return std::isfinite(number) ? Json(number) : Json(fmt::format("{}", number)); }

Json all_elements(const Model& model, const State& state) {
  if (state.first.count() > kMaxListedState) {
    fail("unsupported-model",
         fmt::format("the first value of the state {} is too large to be listed", quote(state.input->name())),
         model.source_name, {"export the model with that variable as an input and an output"});
  }
  Json list = Json::array();
  if (is_integer(state.first.type())) {
    for (const std::int64_t number : state.first.to_ints()) {
      const bool has_wrapped = number < 0 && is_unsigned(state.first.type());
      list.push(has_wrapped ? Json(std::to_string(static_cast<std::uint64_t>(number))) : Json(number));
    }
    return list;
  }
  for (const double number : state.first.to_reals()) list.push(to_json(number));
  return list;
}

}  // namespace

std::string PortNames::take(const std::string& wanted) {
  std::string name = wanted;
  while (!taken_.emplace(name, 0).second) name = fmt::format("{}_{}", wanted, ++taken_[wanted]);
  return name;
}

void describe_states(Model& model, const std::vector<State>& states) {
  if (states.empty()) return;
  Json listed = Json::array();
  for (const State& state : states) {
    const std::optional<double> splat = state.first ? state.first.splat() : 0.0;
    // The list may be long, so it is moved, which `Json::object` cannot do.
    Json entry = Json::object({{"input", state.input->name()}, {"output", state.output}});
    entry.set("first", splat ? to_json(*splat) : all_elements(model, state));
    listed.push(std::move(entry));
    model.remarks.push_back(
        fmt::format("state: feed the input {} ({}) {} in the first run, and then the last output {}",
                    quote(state.input->name()), to_string(state.input->type),
                    splat ? fmt::format("all {}", *splat) : fmt::format("what the metadata {} lists", quote(kStateKey)),
                    quote(state.output)));
  }
  model.set_metadata(kStateKey, listed.dump());
}

}  // namespace lathe::core::lowering
