#pragma once

#include <charconv>
#include <concepts>

namespace lathe::core {

/// `std::from_chars`, which Apple's library has for integers only.
std::from_chars_result from_chars(const char* first, const char* last, double& number);
std::from_chars_result from_chars(const char* first, const char* last, float& number);

template <std::integral Integer>
std::from_chars_result from_chars(const char* first, const char* last, Integer& number) {
  return std::from_chars(first, last, number);
}

}  // namespace lathe::core
