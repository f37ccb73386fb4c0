#pragma once

// Reading the model at a path. A Keras file holds no graph, so Keras first exports it, in the worker.

#include <memory>
#include <string>

#include "base/process.h"
#include "graphlathe/options.h"
#include "ir/model.h"
#include "pipeline/worker.h"

namespace lathe::core::pipeline {

struct Loaded {
  std::unique_ptr<Model> model;
  /// Holds the export of a Keras file; null for any other. The model needs it no longer, but a runtime does.
  std::unique_ptr<ScratchFolder> scratch{};

  /// What a runtime loads for the model that was read from `path`.
  std::string runnable(const std::string& path) const;
};

/// As `formats::read`. Without a `worker`, one is started if Keras is needed.
Loaded load_model(const std::shared_ptr<const InputFile>& file, const LoadOptions& options, Worker* worker = nullptr);
Loaded load_model(const std::string& path, const LoadOptions& options, Worker* worker = nullptr);

}  // namespace lathe::core::pipeline
