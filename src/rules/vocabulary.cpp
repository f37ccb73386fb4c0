#include "rules/vocabulary.h"

#include <span>

#include "base/text.h"
#include "ir/model.h"

namespace lathe::core::rules {
namespace {

using enum Op;

constexpr Op kDiv[] = {Div};
constexpr Op kWhere[] = {Where};
constexpr Op kOther[] = {Other};
constexpr Op kBinaries[] = {Add, Sub, Mul, Div,   Pow,  Mod,         Min,     Max,
                            And, Or,  Xor, Equal, Less, LessOrEqual, Greater, GreaterOrEqual};

struct Alias {
  std::string_view name;
  std::span<const Op> ops;
  std::string_view tensorflow_type;
  ops::Traits trait = 0;  // In place of `ops`: all operators that have it.
};

std::vector<Op> members_of(const Alias& alias) {
  std::vector<Op> members(alias.ops.begin(), alias.ops.end());
  for (std::size_t number = 0; alias.trait != 0 && number < kOpCount; ++number) {
    const auto op = static_cast<Op>(number);
    if (ops::has_trait(op, alias.trait) && op != Identity) members.push_back(op);
  }
  return members;
}

constexpr Alias kAliases[] = {
    {"RealDiv", kDiv},
    {"Select", kWhere},
    {"Complex", kOther, "Complex"},
    {"CReal", kOther, "Real"},
    {"CImag", kOther, "Imag"},
    {"AnyView", {}, {}, ops::kReshapes},
    {"AnyBinary", kBinaries},
    {"AnyComparison", {}, {}, ops::kCompares},
    {"AnyReduce", {}, {}, ops::kReduces},
};

}  // namespace

std::optional<Operation> find_operation(std::string_view name) {
  if (const std::size_t dot = name.rfind('.'); dot != std::string_view::npos) {
    const std::string_view domain = name.substr(0, dot);
    name.remove_prefix(dot + 1);
    if (!is_default_domain(domain)) return Operation{{Other}, std::string(domain), std::string(name)};
  }
  if (const Op op = op_from_name(name); op != Other) return Operation{{op}};
  for (const Alias& alias : kAliases) {
    if (alias.name != name) continue;
    return Operation{members_of(alias), std::string(alias.tensorflow_type.empty() ? "" : kTensorFlowDomain),
                     std::string(alias.tensorflow_type), name == "RealDiv"};
  }
  return std::nullopt;
}

std::vector<std::string> suggest_operation(std::string_view name) {
  std::vector<std::string_view> names(op_names().begin(), op_names().end());
  names.push_back(kRsqrt);
  for (const Alias& alias : kAliases) names.push_back(alias.name);
  const std::vector<std::string> note = suggest(name, names);
  return note.empty() ? std::vector<std::string>{"an operator of another domain is written as in com.microsoft.Gelu(A)"}
                      : note;
}

}  // namespace lathe::core::rules
