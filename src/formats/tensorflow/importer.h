#pragma once

#include <memory>

#include "formats/tensorflow/endpoints.h"
#include "formats/tensorflow/messages.h"
#include "ir/model.h"

namespace lathe::core::tensorflow {

/// Fills the model's empty main graph with the nodes of `graph` that lie between the endpoints. Each control-flow node
/// gets its own copy of the functions that it refers to. Faults go to the model's diagnostics.
void import_graph(Model& model, GraphDef& graph, const Endpoints& endpoints,
                  const std::shared_ptr<const InputFile>& file);

}  // namespace lathe::core::tensorflow
