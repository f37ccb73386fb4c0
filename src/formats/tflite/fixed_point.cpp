#include "formats/tflite/fixed_point.h"

#include <algorithm>
#include <cmath>

namespace lathe::core::tflite {
namespace {

/// Numbers have 16 bits, and unless a comment says otherwise all but the sign are fraction bits.
constexpr int kFractionBits = 15;
constexpr int kUnit = 1 << kFractionBits;

int fixed(double number, int fraction_bits = kFractionBits) {
  return static_cast<int>(std::lround(std::ldexp(number, fraction_bits)));
}

int saturated(int x) { return std::clamp(x, -kUnit, kUnit - 1); }
int product(int x, int y) { return saturated((x * y + kUnit / 2) >> kFractionBits); }
/// Ties go away from zero.
int quotient(int x, int divisor) { return (x + (x < 0 ? -divisor : divisor) / 2) / divisor; }

/// exp(-x): a Taylor series about -1/8 for the first quarter, times a constant for each further bit of x.
int decay(int x, int fraction_bits) {
  const int quarter = 1 << (fraction_bits - 2);
  const int quarters = (x - 1) / quarter;
  const int t = kUnit / 8 - ((x - quarters * quarter) << (kFractionBits - fraction_bits));
  const int square = product(t, t);
  const int cubic = product(quotient(product(square, square), 4) + product(square, t), fixed(1.0 / 3));
  const int centre = fixed(std::exp(-1.0 / 8));
  int result = saturated(centre + product(centre, t + quotient(cubic + square, 2)));
  for (int bit = 0; quarters >> bit != 0; ++bit) {
    if ((quarters >> bit & 1) != 0) result = product(result, fixed(std::exp(-std::ldexp(0.25, bit))));
  }
  return result;
}

constexpr int kWideFractionBits = 13;
constexpr int kWideUnit = 1 << kWideFractionBits;

/// 2 / (1 + x) with 13 fraction bits, by three steps of Newton's method.
int two_over_one_plus(int x) {
  const int half = (x + kUnit) / 2;
  int guess = fixed(48.0 / 17, kWideFractionBits) + product(half, fixed(-32.0 / 17, kWideFractionBits));
  for (int step = 0; step < 3; ++step) guess += 4 * product(guess, kWideUnit - product(half, guess));
  return guess;
}

template <typename Function>
std::vector<std::int16_t> tabulate(int at_zero, Function function) {
  std::vector<std::int16_t> table{static_cast<std::int16_t>(at_zero)};
  for (int x = 1; x <= kUnit; ++x) table.push_back(static_cast<std::int16_t>(saturated(function(x))));
  while (table[table.size() - 2] == table.back()) table.pop_back();
  return table;
}

}  // namespace

std::vector<std::int16_t> sigmoid_table(int fraction_bits) {
  return tabulate(kUnit / 2, [&](int x) { return 2 * two_over_one_plus(decay(x, fraction_bits)); });
}

std::vector<std::int16_t> tanh_table(int fraction_bits) {
  return tabulate(0, [&](int x) { return 4 * (two_over_one_plus(decay(x, fraction_bits - 1)) - kWideUnit); });
}

}  // namespace lathe::core::tflite
