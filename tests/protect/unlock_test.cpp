#include "graphlathe/unlock.h"

#include <gtest/gtest.h>

#include <memory>

#include "base/platform.h"
#include "graphlathe/protect.h"

namespace lathe {
namespace {

using Unlocked = std::unique_ptr<lathe_unlocked, decltype(&lathe_unlocked_free)>;

std::string stored(std::string_view name) {
  return std::filesystem::path(__FILE__).parent_path().parent_path() / "protected" / name;
}

std::string content(std::string_view name) { return std::string(core::InputFile::open(stored(name))->view()); }

std::string_view onnx_of(const Unlocked& unlocked) {
  std::size_t size = 0;
  const void* bytes = lathe_unlocked_onnx(unlocked.get(), &size);
  return {static_cast<const char*>(bytes), size};
}

TEST(Unlock, FromCpp) {
  const UnlockOptions options{.key = Key::load(stored("test.key"))};
  for (const char* name : {"sealed.age", "sealed_archive.age", "obfuscated_key.onnx", "original.onnx"}) {
    const UnlockedModel model = UnlockedModel::load(stored(name), options);
    EXPECT_EQ(model.onnx(), content("original.onnx")) << name;
    EXPECT_TRUE(model.data().empty());
  }
}

TEST(Unlock, TellsWhatProtectsAFile) {
  EXPECT_TRUE(protection(stored("sealed.age")).needs_key);
  EXPECT_TRUE(protection(stored("sealed_password.age")).needs_password);
  const Protection both = protection(stored("obfuscated_password_predicate.onnx"));
  EXPECT_TRUE(both.obfuscated && both.needs_password && both.needs_predicate && !both.needs_key && !both.sealed);
  for (const char* name : {"original.onnx", "test.key"}) {
    EXPECT_FALSE(protection(stored(name)).sealed || protection(stored(name)).obfuscated);
  }
}

TEST(Unlock, FromC) {
  const Unlocked from_file(
      lathe_unlock_file(stored("sealed.age").c_str(), content("test.key").c_str(), nullptr, nullptr),
      lathe_unlocked_free);
  EXPECT_EQ(lathe_unlocked_error(from_file.get()), nullptr);
  EXPECT_EQ(lathe_unlocked_data(from_file.get(), nullptr), nullptr);
  EXPECT_EQ(onnx_of(from_file), content("original.onnx"));

  std::string bytes = content("obfuscated_predicate.onnx");
  const Unlocked from_bytes(lathe_unlock_bytes(bytes.data(), bytes.size(), nullptr, nullptr, "(x*x+x)%2==0"),
                            lathe_unlocked_free);
  bytes.assign(bytes.size(), '\0');
  EXPECT_EQ(onnx_of(from_bytes), content("original.onnx"));
}

TEST(Unlock, FailuresInC) {
  const Unlocked locked(lathe_unlock_file(stored("sealed.age").c_str(), nullptr, nullptr, nullptr),
                        lathe_unlocked_free);
  EXPECT_STREQ(lathe_unlocked_error(locked.get()), "key-needed");
  EXPECT_NE(lathe_unlocked_message(locked.get()), nullptr);
  EXPECT_TRUE(onnx_of(locked).empty());
  const Unlocked nothing(lathe_unlock_file(nullptr, nullptr, nullptr, nullptr), lathe_unlocked_free);
  EXPECT_STREQ(lathe_unlocked_error(nothing.get()), "bad-argument");
  EXPECT_STREQ(lathe_unlocked_error(nullptr), "out-of-memory");
}

}  // namespace
}  // namespace lathe
