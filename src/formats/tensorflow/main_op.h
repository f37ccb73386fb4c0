#pragma once

#include <memory>

#include "formats/tensorflow/saved_model.h"

namespace lathe::core::tensorflow {

/// Gives the variables and tables of `model` what the main op puts in them, as TensorFlow's loader runs that after
/// restoring. Where that cannot be worked out, the model gets an error among its diagnostics.
void run_main_op(Model& model, GraphDef& graph, const MetaGraph& meta_graph,
                 const std::shared_ptr<const InputFile>& file);

}  // namespace lathe::core::tensorflow
