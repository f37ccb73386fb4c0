#include "base/real_number.h"

#include <algorithm>
#include <cerrno>
#include <clocale>
#include <cmath>
#include <cstdlib>
#include <string>

namespace lathe::core {
namespace {

template <typename Real>
std::from_chars_result read_real(const char* first, const char* last, Real& number,
                                 [[maybe_unused]] Real (*convert)(const char*, char**)) {
#ifdef __cpp_lib_to_chars
  return std::from_chars(first, last, number);
#else
  // strtod would also take space, a plus and hexadecimal digits, and wants the locale's decimal point.
  const std::string_view text(first, last);
  std::string word(text.substr(0, text.starts_with('+') ? 0 : text.find_first_not_of("0123456789.+-aefintyAEFINTY")));
  std::replace(word.begin(), word.end(), '.', *std::localeconv()->decimal_point);
  char* end = nullptr;
  errno = 0;
  const Real read = convert(word.c_str(), &end);
  const char* next = first + (end - word.c_str());
  if (next == first) return {first, std::errc::invalid_argument};
  if (errno == ERANGE && (read == 0 || std::isinf(read))) return {next, std::errc::result_out_of_range};
  number = read;
  return {next, std::errc()};
#endif
}

}  // namespace

std::from_chars_result from_chars(const char* first, const char* last, double& number) {
  return read_real(first, last, number, std::strtod);
}

std::from_chars_result from_chars(const char* first, const char* last, float& number) {
  return read_real(first, last, number, std::strtof);
}

}  // namespace lathe::core
