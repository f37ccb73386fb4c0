#include "graphlathe/check.h"

#include <algorithm>

#include "api/access.h"
#include "check/check.h"
#include "formats/formats.h"
#include "pipeline/loading.h"

namespace lathe {
namespace {

/// A file that holds no model is a finding like any other.
template <typename Read>
CheckResult read_and_check(const CheckOptions& options, const Read& read) {
  const core::check::Target target = core::check::parse_target(options.target);
  try {
    return core::check::check_file(*read(), target);
  } catch (const Error& error) {
    if (error.kind() == Error::Kind::Usage) throw;
    return {.diagnostics = error.diagnostics()};
  }
}

}  // namespace

bool CheckResult::ok() const {
  return std::none_of(diagnostics.begin(), diagnostics.end(),
                      [](const Diagnostic& diagnostic) { return diagnostic.severity == Severity::Error; });
}

CheckResult check(const Model& model, const CheckOptions& options) {
  const auto lock = Access::lock(model);
  return core::check::check_model(Access::unwrap(model), core::check::parse_target(options.target));
}

CheckResult check(const std::filesystem::path& path, const CheckOptions& options) {
  return read_and_check(options, [&] { return core::pipeline::load_model(path.string(), options.load).model; });
}

CheckResult check_bytes(std::string bytes, const CheckOptions& options) {
  return read_and_check(options, [&] {
    return core::formats::read(core::InputFile::from_bytes(std::move(bytes), "<bytes>"), options.load);
  });
}

}  // namespace lathe
