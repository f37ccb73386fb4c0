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
constexpr Op kViews[] = {Reshape, Flatten, Squeeze, Unsqueeze};
constexpr Op kReductions[] = {ReduceSum, ReduceMean, ReduceProd,   ReduceMax,       ReduceMin,
                              ReduceL1,  ReduceL2,   ReduceLogSum, ReduceLogSumExp, ReduceSumSquare};
constexpr Op kComparisons[] = {Equal, Less, LessOrEqual, Greater, GreaterOrEqual};
constexpr Op kBinaries[] = {Add, Sub, Mul, Div,   Pow,  Mod,         Min,     Max,
                            And, Or,  Xor, Equal, Less, LessOrEqual, Greater, GreaterOrEqual};

struct Alias {
  std::string_view name;
  std::span<const Op> ops;
  std::string_view tensorflow_type;
};

constexpr Alias kAliases[] = {
    {"RealDiv", kDiv},          {"Select", kWhere},  {"Complex", kOther, "Complex"}, {"CReal", kOther, "Real"},
    {"CImag", kOther, "Imag"},  {"AnyView", kViews}, {"AnyBinary", kBinaries},       {"AnyComparison", kComparisons},
    {"AnyReduce", kReductions},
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
    return Operation{{alias.ops.begin(), alias.ops.end()},
                     std::string(alias.tensorflow_type.empty() ? "" : kTensorFlowDomain),
                     std::string(alias.tensorflow_type),
                     name == "RealDiv"};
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
