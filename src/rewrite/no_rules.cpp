#include "base/failure.h"
#include "rewrite/rules.h"

namespace lathe::core::rewrite {

__attribute__((weak)) std::vector<Rewrite> builtin_rules() { return {}; }

__attribute__((weak)) std::vector<Rewrite> load_rules(const std::filesystem::path& file, std::vector<Diagnostic>&) {
  fail("unsupported", "rule files cannot be read", file.string());
}

}  // namespace lathe::core::rewrite
