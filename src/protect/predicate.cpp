#include "protect/predicate.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <limits>
#include <optional>

#include "base/checked.h"
#include "base/failure.h"
#include "protect/emitter.h"

namespace lathe::core::protect {

/// Its operands and its result are numbers or truths. One that takes a single operand ignores `b`.
struct Predicate::Operation {
  using Number = std::int64_t;
  using Result = std::optional<Number>;
  enum Kind : std::uint8_t { Arithmetic, Comparison, Logic };

  std::string_view symbol;
  std::string_view synonym;
  int arity;
  int precedence;
  Kind kind;
  Op op;
  bool negated;  // Older opsets lack LessOrEqual and its kin.
  Result (*apply)(Number a, Number b);
};

namespace {

using Operation = Predicate::Operation;
using Number = Operation::Number;
using Result = Operation::Result;

constexpr Number kLowest = -128;
constexpr Number kHighest = 127;
constexpr std::size_t kMaxLength = 500;  // It bounds the parser's recursion too.
constexpr std::size_t kMaxSteps = 1000;
constexpr int kPowerPrecedence = 8;

Result subtract(Number a, Number b) {
  Number difference = 0;
  return __builtin_sub_overflow(a, b, &difference) ? Result() : difference;
}

/// With the sign of `b`, as in Python and in ONNX's Mod.
Result modulo(Number a, Number b) {
  if (b == 0 || a == std::numeric_limits<Number>::min()) return std::nullopt;
  const Number rest = a % b;
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

Result floor_divide(Number a, Number b) {
  const Result rest = modulo(a, b);
  const Result whole = rest ? subtract(a, *rest) : Result();
  return whole ? *whole / b : Result();
}

constexpr std::array<Operation, 16> kOperations{{
    {"||", "or", 2, 1, Operation::Logic, Op::Or, false, [](Number a, Number b) -> Result { return a | b; }},
    {"&&", "and", 2, 2, Operation::Logic, Op::And, false, [](Number a, Number b) -> Result { return a & b; }},
    {"!", "not", 1, 3, Operation::Logic, Op::Not, false, [](Number a, Number) -> Result { return a ^ 1; }},
    {"==", "", 2, 4, Operation::Comparison, Op::Equal, false, [](Number a, Number b) -> Result { return a == b; }},
    {"!=", "", 2, 4, Operation::Comparison, Op::Equal, true, [](Number a, Number b) -> Result { return a != b; }},
    {"<=", "", 2, 4, Operation::Comparison, Op::Greater, true, [](Number a, Number b) -> Result { return a <= b; }},
    {">=", "", 2, 4, Operation::Comparison, Op::Less, true, [](Number a, Number b) -> Result { return a >= b; }},
    {"<", "", 2, 4, Operation::Comparison, Op::Less, false, [](Number a, Number b) -> Result { return a < b; }},
    {">", "", 2, 4, Operation::Comparison, Op::Greater, false, [](Number a, Number b) -> Result { return a > b; }},
    {"+", "", 2, 5, Operation::Arithmetic, Op::Add, false, checked_add},
    {"-", "", 2, 5, Operation::Arithmetic, Op::Sub, false, subtract},
    {"*", "", 2, 6, Operation::Arithmetic, Op::Mul, false, checked_mul},
    {"//", "", 2, 6, Operation::Arithmetic, Op::Div, false, floor_divide},
    {"%", "", 2, 6, Operation::Arithmetic, Op::Mod, false, modulo},
    {"-", "", 1, 7, Operation::Arithmetic, Op::Neg, false, [](Number a, Number) { return subtract(0, a); }},
    {"abs", "", 1, 9, Operation::Arithmetic, Op::Abs, false,
     [](Number a, Number) { return a < 0 ? subtract(0, a) : Result(a); }},
}};

const Operation& operation_of(Op op) {
  return *std::find_if(kOperations.begin(), kOperations.end(), [op](const Operation& o) { return o.op == op; });
}

/// Precedence climbing, with Python's precedences. Each part returns whether it gives a truth rather than a number.
class Parser {
 public:
  explicit Parser(std::string_view text) : text_(text), rest_(text) {}

  std::vector<Predicate::Step> parse() {
    require(text_.size() <= kMaxLength, "it is too long");
    const bool is_truth = expression(0);
    require(rest_.empty(), "an operator is expected");
    require(is_truth, "it gives a number, not true or false");
    return std::move(steps_);
  }

 private:
  void require(bool condition, std::string_view fault) const {
    if (condition) return;
    fail_usage("bad-predicate",
               fmt::format("cannot read the predicate at character {}: {}", text_.size() - rest_.size() + 1, fault),
               {"it is made of x, y, integers, + - * // % ** abs, comparisons, and, or, not: (x*x+x)%2==0"});
  }

  bool take(std::string_view token) {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
    if (token.empty() || !rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  const Operation* take_operation(int arity, int lowest) {
    for (const Operation& operation : kOperations) {
      if (operation.arity != arity || operation.precedence < lowest) continue;
      if (take(operation.symbol) || take(operation.synonym)) return &operation;
    }
    return nullptr;
  }

  Number take_number(std::string_view fault) {
    take("");
    Number number = 0;
    const auto parsed = std::from_chars(rest_.data(), rest_.data() + rest_.size(), number);
    require(parsed.ec == std::errc(), fault);
    rest_.remove_prefix(static_cast<std::size_t>(parsed.ptr - rest_.data()));
    return number;
  }

  bool emit(const Operation& operation, bool first_is_truth, bool last_is_truth) {
    const bool on_truths = operation.kind == Operation::Logic;
    require(first_is_truth == on_truths && last_is_truth == on_truths,
            fmt::format("{} takes {}", operation.symbol, on_truths ? "truths" : "numbers"));
    require(steps_.size() < kMaxSteps, "it is too long");
    steps_.push_back({&operation});
    return operation.kind != Operation::Arithmetic;
  }

  bool expression(int lowest) {
    const std::size_t start = steps_.size();
    bool is_truth = operand();
    if (lowest <= kPowerPrecedence && take("**")) power(start, is_truth);
    while (const Operation* operation = take_operation(2, lowest)) {
      is_truth = emit(*operation, is_truth, expression(operation->precedence + 1));
    }
    return is_truth;
  }

  bool operand() {
    if (const Operation* operation = take_operation(1, 0)) {
      const bool is_truth = expression(operation->precedence);
      return emit(*operation, is_truth, is_truth);
    }
    if (take("(")) {
      const bool is_truth = expression(0);
      require(take(")"), "an operator or a closing parenthesis is expected");
      return is_truth;
    }
    const char variable = take("x") ? 'x' : take("y") ? 'y' : '\0';
    steps_.push_back({nullptr, variable, variable != 0 ? 0 : take_number("x, y or an integer is expected")});
    return false;
  }

  /// Raises what stands from `start` on. Runtimes compute Pow in floating point, so it becomes a product.
  void power(std::size_t start, bool is_truth) {
    const Number exponent = take_number("an exponent is a plain integer");
    require(exponent >= 1, "an exponent is at least 1");
    const std::vector<Predicate::Step> base(steps_.begin() + static_cast<std::ptrdiff_t>(start), steps_.end());
    for (Number i = 1; i < exponent; ++i) {
      steps_.insert(steps_.end(), base.begin(), base.end());
      emit(operation_of(Op::Mul), is_truth, is_truth);
    }
  }

  std::string_view text_;
  std::string_view rest_;
  std::vector<Predicate::Step> steps_;
};

/// The first or last element of any tensor as an integer in range. NaN counts as 0, and so does an empty tensor.
Value* sample(const Emitter& emit, Value* activation, bool last) {
  Value* flat = emit.op(Op::Reshape, {activation, emit.ints({-1})});
  const Number end = last ? std::numeric_limits<Number>::max() : 1;
  Value* one =
      emit.cast(emit.op(Op::Slice, {flat, emit.ints({last ? -1 : 0}), emit.ints({end})}), ElementType::Float32);
  Value* padded = emit.op(Op::Concat, {one, emit.constant(Tensor::of<float>({1}, {0}))}, {{"axis", Number{0}}});
  Value* x = emit.op(Op::Gather, {padded, emit.integer(0)});
  x = emit.op(Op::Where, {emit.op(Op::IsNaN, {x}), emit.real(0), x});
  x = emit.op(Op::Min, {emit.op(Op::Max, {x, emit.real(kLowest)}), emit.real(kHighest)});
  return emit.cast(x, ElementType::Int64);
}

Value* emit_operation(const Emitter& emit, const Operation& operation, Values operands) {
  // Div rounds towards zero, so it is only given a multiple of the divisor.
  if (operation.op == Op::Div) operands[0] = emit.op(Op::Sub, {operands[0], emit.op(Op::Mod, operands)});
  // Not every runtime has Neg for int64.
  if (operation.op == Op::Neg) return emit.op(Op::Sub, {emit.integer(0), operands[0]});
  Value* result = emit.op(operation.op, operands);
  return operation.negated ? emit.op(Op::Not, {result}) : result;
}

}  // namespace

Predicate::Predicate(std::string_view text) : steps_(Parser(text).parse()) {
  Ints stack;
  truth_ = evaluate(0, 0, stack);
  for (Number x = kLowest; x <= kHighest; ++x) {
    for (Number y = kLowest; y <= kHighest; ++y) {
      if (evaluate(x, y, stack) == truth_) continue;
      fail_usage("predicate-not-constant",
                 fmt::format("the predicate is {} for x=0, y=0 but {} for x={}, y={}", truth_, !truth_, x, y),
                 {"its truth must be the same for all integers from -128 to 127, as that of (x*x+x)%2==0 is"});
    }
  }
}

bool Predicate::evaluate(Number x, Number y, Ints& stack) const {
  stack.clear();
  for (const Step& step : steps_) {
    if (step.operation == nullptr) {
      stack.push_back(step.variable == 'x' ? x : step.variable == 'y' ? y : step.number);
      continue;
    }
    const Number b = stack.back();
    if (step.operation->arity == 2) stack.pop_back();
    const Result result = step.operation->apply(stack.back(), b);
    if (!result) {
      fail_usage("predicate-not-constant",
                 fmt::format("the predicate divides by zero or overflows for x={}, y={}", x, y),
                 {"all its parts are computed, in 64 bits, for all integers from -128 to 127"});
    }
    stack.back() = *result;
  }
  return stack.back() != 0;
}

std::string Predicate::canonical() const {
  std::string text;
  for (const Step& step : steps_) {
    if (step.operation != nullptr) {
      text += step.operation->op == Op::Neg ? "neg" : step.operation->symbol;
    } else {
      text += step.variable != 0 ? std::string(1, step.variable) : std::to_string(step.number);
    }
    text += ' ';
  }
  return text;
}

void Predicate::bind(Model& model) const {
  const auto is_ours = [](const Function& f) { return f.domain == kPredicateDomain && f.name == kPredicateName; };
  if (std::any_of(model.functions.begin(), model.functions.end(), is_ours)) return;
  Graph& body = *model.new_graph();
  const Emitter emit(body);
  Value* x = sample(emit, body.add_input("first"), false);
  Value* y = sample(emit, body.add_input("second"), true);
  Values stack;
  for (const Step& step : steps_) {
    if (step.operation == nullptr) {
      stack.push_back(step.variable == 'x' ? x : step.variable == 'y' ? y : emit.integer(step.number));
      continue;
    }
    const Values operands(stack.end() - step.operation->arity, stack.end());
    stack.resize(stack.size() - operands.size());
    stack.push_back(emit_operation(emit, *step.operation, operands));
  }
  body.add_output(stack.back(), "truth");
  model.functions.push_back({.domain = std::string(kPredicateDomain),
                             .name = std::string(kPredicateName),
                             .opsets = {{"", model.opset()}},
                             .body = &body});
}

}  // namespace lathe::core::protect
