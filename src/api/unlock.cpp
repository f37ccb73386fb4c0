#include "graphlathe/unlock.h"

#include <functional>
#include <new>

#include "base/failure.h"
#include "graphlathe/protect.h"

struct lathe_unlocked {
  std::optional<lathe::UnlockedModel> model;
  std::string code;
  std::string message;
};

namespace lathe {
namespace {

static_assert(UnlockedModel::kDataName == LATHE_DATA_NAME);

UnlockOptions options_from(const char* key, const char* password, const char* predicate) {
  if (key != nullptr && password != nullptr) core::fail_usage("bad-argument", "give a key or a password, not both");
  UnlockOptions options{.predicate = predicate != nullptr ? predicate : ""};
  if (key != nullptr) options.key = Key::parse(key);
  if (password != nullptr) options.key = Key::from_password(password);
  return options;
}

/// No exception may reach C.
template <typename Load>
lathe_unlocked* attempt(const Load& load) noexcept {
  try {
    try {
      return new lathe_unlocked{load()};
    } catch (const Error& error) {
      return new lathe_unlocked{std::nullopt, error.code(), error.what()};
    } catch (const std::bad_alloc&) {
      return nullptr;
    } catch (const std::exception& error) {
      return new lathe_unlocked{std::nullopt, "internal", error.what()};
    }
  } catch (const std::bad_alloc&) {
    return nullptr;
  }
}

const void* expose(const lathe_unlocked* unlocked, std::string_view (UnlockedModel::*part)() const, size_t* size) {
  const std::string_view bytes = unlocked != nullptr && unlocked->model ? std::invoke(part, *unlocked->model) : "";
  if (size != nullptr) *size = bytes.size();
  return bytes.empty() ? nullptr : bytes.data();
}

}  // namespace
}  // namespace lathe

lathe_unlocked* lathe_unlock_file(const char* path, const char* key, const char* password, const char* predicate) {
  return lathe::attempt([&] {
    if (path == nullptr) lathe::core::fail_usage("bad-argument", "the path is NULL");
    return lathe::UnlockedModel::load(path, lathe::options_from(key, password, predicate));
  });
}

lathe_unlocked* lathe_unlock_bytes(const void* bytes, size_t size, const char* key, const char* password,
                                   const char* predicate) {
  return lathe::attempt([&] {
    if (bytes == nullptr) lathe::core::fail_usage("bad-argument", "the bytes are NULL");
    return lathe::UnlockedModel::from_bytes({static_cast<const char*>(bytes), size},
                                            lathe::options_from(key, password, predicate));
  });
}

const char* lathe_unlocked_error(const lathe_unlocked* unlocked) {
  if (unlocked == nullptr) return "out-of-memory";
  return unlocked->model ? nullptr : unlocked->code.c_str();
}

const char* lathe_unlocked_message(const lathe_unlocked* unlocked) {
  if (unlocked == nullptr) return "there is not enough memory to unlock the model";
  return unlocked->model ? nullptr : unlocked->message.c_str();
}

const void* lathe_unlocked_onnx(const lathe_unlocked* unlocked, size_t* size) {
  return lathe::expose(unlocked, &lathe::UnlockedModel::onnx, size);
}

const void* lathe_unlocked_data(const lathe_unlocked* unlocked, size_t* size) {
  return lathe::expose(unlocked, &lathe::UnlockedModel::data, size);
}

void lathe_unlocked_free(lathe_unlocked* unlocked) { delete unlocked; }
