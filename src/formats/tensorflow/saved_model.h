#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "formats/tensorflow/endpoints.h"
#include "formats/tensorflow/messages.h"
#include "graphlathe/options.h"
#include "ir/model.h"

namespace lathe::core::tensorflow {

/// The graph of a SavedModel that the tags choose.
struct MetaGraph {
  std::string_view graph;
  std::string_view restore_node;
  std::vector<Entry> signatures;  // By name.
  std::string_view main_op;       // The node that the loader runs after restoring, if any.
  std::vector<Entry> assets;      // The tensors that the loader feeds it, each with the name of a file in `assets`.
  std::string checkpoint;         // What the paths of the variables' files start with.
};

/// From a MetaGraphDef, as a TF1 checkpoint has one.
MetaGraph read_meta_graph(std::string_view message, std::string checkpoint);

MetaGraph choose_meta_graph(std::string_view saved_model, const LoadOptions& options, const std::string& file_name);

/// The inputs and outputs of the signature that `options` choose, under the signature's names.
Endpoints choose_signature(const MetaGraph& meta_graph, const LoadOptions& options, Model& model);

/// Gives each variable of the model's main graph its value from the checkpoint, and checks its checksum.
void restore_variables(Model& model, GraphDef& graph, const MetaGraph& meta_graph,
                       const std::shared_ptr<const InputFile>& file);

}  // namespace lathe::core::tensorflow
