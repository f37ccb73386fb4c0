#include "cli/key_flags.h"

#include <algorithm>
#include <cstdlib>

#include "base/failure.h"
#include "base/platform.h"

namespace lathe::cli {
namespace {

constexpr const char* kPasswordVariable = "GRAPHLATHE_PASSWORD";

/// A password from the terminal, which is wiped when it goes.
struct Typed {
  std::string text;

  explicit Typed(std::string_view prompt) {
    std::optional<std::string> answer = core::prompt_secret(prompt);
    if (!answer) {
      core::fail_usage("key-needed", "there is no terminal to ask for the password on",
                       {std::string("put it in the environment variable ") + kPasswordVariable});
    }
    text = std::move(*answer);
  }
  Typed(const Typed&) = delete;
  Typed& operator=(const Typed&) = delete;
  ~Typed() { std::fill_n(static_cast<volatile char*>(text.data()), text.size(), '\0'); }
};

Key read_password(KeyUse use) {
  if (const char* stored = std::getenv(kPasswordVariable)) return Key::from_password(stored);
  const Typed password("Password: ");
  if (use == KeyUse::Lock && Typed("The same again: ").text != password.text) {
    core::fail_usage("bad-key", "the two passwords differ");
  }
  return Key::from_password(password.text);
}

}  // namespace

Flags key_flags() {
  return {{"--key-file", "KEY", "A key from `graphlathe keygen` or `age-keygen`"},
          {"--password", "", std::string("Use a password: from $") + kPasswordVariable + ", or else asked for"}};
}

Flag predicate_flag() { return {"--predicate", "EXPR", "An expression in x and y of constant truth, as (x*x+x)%2==0"}; }

Flag recipient_flag() {
  return {"--recipient", "PUBLIC_KEY", "Seal for the holder of this age1... key", Count::Repeated};
}

std::optional<Key> read_key(const Arguments& arguments, KeyUse use) {
  // An unset shell variable must not pass for less protection than was asked for.
  for (const std::string flag : {"--key-file", "--predicate", "--recipient"}) {
    for (const std::string& value : arguments.all(flag)) {
      if (value.find_first_not_of(" \t\r\n,") == std::string::npos)
        core::fail_usage("bad-argument", flag + " is empty");
    }
  }
  if (!arguments.has("--key-file"))
    return arguments.has("--password") ? std::optional(read_password(use)) : std::nullopt;
  if (arguments.has("--password")) core::fail_usage("bad-argument", "--key-file and --password exclude each other");
  const std::string path = arguments.text("--key-file");
  const Key key = Key::load(path);
  if (std::error_code ignored; std::filesystem::equivalent(path, arguments.text("--output"), ignored)) {
    core::fail_usage("output-is-key", "the output is the key file, which is never overwritten");
  }
  return key;
}

}  // namespace lathe::cli
