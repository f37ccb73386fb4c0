#pragma once

#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "graphlathe/error.h"

namespace lathe::core {

/// A JSON value. It keeps the JSON library, which is slow to compile, within one file.
class Json {
 public:
  // NOLINTBEGIN(google-explicit-constructor): values are written as they are, in `Json::object({{"nodes", 3}})`.
  Json();
  Json(bool value);
  Json(std::int64_t value);
  Json(double value);
  Json(std::string_view value);
  Json(const std::string& value) : Json(std::string_view(value)) {}
  Json(const char* value) : Json(std::string_view(value)) {}
  Json(const Diagnostic& diagnostic);
  template <std::integral T>
  Json(T value) : Json(static_cast<std::int64_t>(value)) {}
  template <typename T>
  Json(const std::optional<T>& value) : Json(value ? Json(*value) : Json()) {}
  template <typename T>
  Json(const std::vector<T>& items) : Json(array()) {
    for (const T& item : items) push(item);
  }
  template <typename T>
  Json(const std::map<std::string, T>& entries) : Json(object()) {
    for (const auto& entry : entries) set(entry.first, entry.second);
  }
  // NOLINTEND(google-explicit-constructor)
  Json(const Json& other);
  Json(Json&& other);
  Json& operator=(const Json& other);
  ~Json();

  static Json array();
  /// Keys stay in the order in which they are set.
  static Json object(std::initializer_list<std::pair<std::string_view, Json>> entries = {});
  /// Nothing if `text` is no JSON.
  static std::optional<Json> parse(std::string_view text);

  void push(Json item);
  void set(std::string_view key, Json value);

  /// Reading never fails: what is absent or of another kind is null, empty or 0.
  Json operator[](std::string_view key) const;
  std::vector<Json> items() const;
  std::string text() const;
  std::vector<std::string> texts() const;
  double number() const;
  bool is_null() const;

  /// Indented. Broken UTF-8 is replaced, and all else beyond ASCII escaped.
  std::string dump() const;

 private:
  struct Value;
  std::unique_ptr<Value> value_;
};

}  // namespace lathe::core
