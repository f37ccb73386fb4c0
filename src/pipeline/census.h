#pragma once

#include "graphlathe/info.h"
#include "ir/model.h"

namespace lathe::core::pipeline {

/// A type as users are shown it.
std::string describe(const Type& type);

/// The figures that one walk gives: all but the FLOPs.
ModelInfo take_census(const Model& model);

/// All figures, for which it infers the model anew.
ModelInfo infer_figures(Model& model);
/// The same of a copy, so `model` stays as it is.
ModelInfo figures_of(const Model& model);

/// Of an inferred ONNX model, with each dynamic dimension 1 and each subgraph run once.
double count_flops(const Model& model);

/// The bytes of an ONNX model's constants, by the operator that computes on them and by element type.
using Weights = std::map<std::pair<std::string, std::string>, std::uint64_t>;
Weights weigh(const Model& model);

}  // namespace lathe::core::pipeline
