#pragma once

// The stages between reading and writing.

#include <functional>
#include <memory>
#include <string_view>

#include "graphlathe/pipeline.h"
#include "ir/model.h"
#include "pipeline/changes.h"
#include "simplify/simplify.h"

namespace lathe::core::pipeline {

/// A simplified ONNX model, and how it came about.
struct Compiled {
  std::unique_ptr<Model> model;
  Summary summary;
  simplify::Outcome outcome;
  std::vector<Change> changes;  // Only for a report.
};

/// Runs the simplified model before its precision is reduced, and returns the values that leave the range of float16.
using Measure = std::function<std::vector<const Value*>(const Model&)>;

/// Checks a model as it was read, lowers it if need be, simplifies it, reduces its precision and legalises it.
Compiled compile(std::unique_ptr<Model> model, const ShipOptions& options, const Measure& measure = nullptr);

inline void announce(const ShipOptions& options, std::string_view stage) {
  if (options.progress) options.progress(stage);
}

}  // namespace lathe::core::pipeline
