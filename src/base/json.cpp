#include "base/json.h"

#include <nlohmann/json.hpp>

namespace lathe::core {

namespace {

/// The library's ordered map searches all its keys for each new one. A key beyond the greatest so far is surely new, so
/// a large object, whose keys are sorted, is built in linear time.
template <typename Key, typename Item, typename... Ignored>
class Members : public nlohmann::ordered_map<Key, Item> {
 public:
  using Base = nlohmann::ordered_map<Key, Item>;

  std::pair<typename Base::iterator, bool> emplace(const Key& key, Item&& item) {
    if (key <= greatest_) return Base::emplace(key, std::move(item));
    this->emplace_back(greatest_ = key, std::move(item));
    return {std::prev(this->end()), true};
  }
  Item& operator[](const Key& key) { return emplace(key, Item()).first->second; }

 private:
  Key greatest_;
};

using Document = nlohmann::basic_json<Members>;

}  // namespace

struct Json::Value {
  Document json;
};

Json::Json() : value_(std::make_unique<Value>()) {}
Json::Json(bool value) : Json() { value_->json = value; }
Json::Json(std::int64_t value) : Json() { value_->json = value; }
Json::Json(double value) : Json() { value_->json = value; }
Json::Json(std::string_view value) : Json() { value_->json = std::string(value); }
Json::Json(const Json& other) : Json() { value_->json = other.value_->json; }
Json::Json(Json&& other) : Json() { value_.swap(other.value_); }
Json::~Json() = default;

Json::Json(const Diagnostic& diagnostic)
    : Json(object({{"severity", diagnostic.severity == Severity::Error ? "error" : "warning"},
                   {"code", diagnostic.code},
                   {"message", diagnostic.message},
                   {"place", diagnostic.place},
                   {"notes", diagnostic.notes}})) {}

Json& Json::operator=(const Json& other) {
  if (this != &other) value_->json = other.value_->json;
  return *this;
}

Json Json::array() {
  Json result;
  result.value_->json = Document::array();
  return result;
}

Json Json::object(std::initializer_list<std::pair<std::string_view, Json>> entries) {
  Json result;
  result.value_->json = Document::object();
  for (const auto& [key, value] : entries) result.set(key, value);
  return result;
}

std::optional<Json> Json::parse(std::string_view text) {
  Json result;
  result.value_->json = Document::parse(text, nullptr, false);
  if (result.value_->json.is_discarded()) return std::nullopt;
  return result;
}

void Json::push(Json item) { value_->json.push_back(std::move(item.value_->json)); }
void Json::set(std::string_view key, Json value) { value_->json[std::string(key)] = std::move(value.value_->json); }

Json Json::operator[](std::string_view key) const {
  Json result;
  if (const auto found = value_->json.find(key); found != value_->json.end()) result.value_->json = *found;
  return result;
}

std::vector<Json> Json::items() const {
  std::vector<Json> result(value_->json.is_array() ? value_->json.size() : 0);
  for (std::size_t i = 0; i < result.size(); ++i) result[i].value_->json = value_->json[i];
  return result;
}

std::string Json::text() const { return value_->json.is_string() ? value_->json.get<std::string>() : ""; }
std::vector<std::string> Json::texts() const {
  std::vector<std::string> result;
  for (const Json& item : items()) result.push_back(item.text());
  return result;
}

double Json::number() const { return value_->json.is_number() ? value_->json.get<double>() : 0; }
bool Json::is_null() const { return value_->json.is_null(); }

std::string Json::dump() const { return value_->json.dump(2, ' ', true, Document::error_handler_t::replace); }

}  // namespace lathe::core
