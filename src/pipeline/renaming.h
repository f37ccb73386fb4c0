#pragma once

#include <map>
#include <string>

#include "ir/model.h"

namespace lathe::core::pipeline {

/// New names of a model's inputs and outputs, by their old ones.
using Renames = std::map<std::string, std::string>;

/// Throws a usage error for a name that the ONNX model lacks, or that two would share.
void require_renamable(const Model& model, const Renames& renames);

/// For those that have been through the function above.
void rename_ports(Model& model, const Renames& renames);

}  // namespace lathe::core::pipeline
