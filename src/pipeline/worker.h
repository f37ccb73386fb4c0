#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "base/json.h"
#include "base/process.h"

namespace lathe::core::pipeline {

/// The Python process that runs models for a whole run. python/graphlathe/_verify/worker.py describes its requests.
class Worker {
 public:
  /// It starts at once, so that it loads its runtimes while the caller does other work.
  /// The arguments are as in `VerifyOptions`.
  Worker(const std::filesystem::path& python, double timeout);

  /// The reply. Where the process dies or time runs out, one that says so, and on which inputs.
  Json ask(const Json& request);

  /// A path as a request holds it.
  static Json path(const std::string& path);

 private:
  Json explain(const ChildProcess::Failure& failure, const Json& running) const;

  std::string python_;
  double timeout_;
  std::optional<ChildProcess> process_;
};

}  // namespace lathe::core::pipeline
