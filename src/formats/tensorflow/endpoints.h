#pragma once

// Which tensors of a graph are the model's inputs and outputs.

#include <optional>
#include <string>
#include <vector>

#include "formats/tensorflow/messages.h"
#include "graphlathe/options.h"
#include "ir/model.h"

namespace lathe::core::tensorflow {

struct Endpoint {
  std::string name;    // In the model.
  std::string tensor;  // In the graph, as `node:port`. An output `^node` is read, and gives nothing.
  std::optional<Shape> shape;
  bool only_if_used = false;  // An input of a signature whose graph the user has cut.
};

/// Placeholders that the outputs need are inputs too. With no outputs, the whole graph is read.
struct Endpoints {
  std::vector<Endpoint> inputs;
  std::vector<Endpoint> outputs;
};

/// `signature`, which may be empty, with what the user named in its place.
Endpoints named_endpoints(const Endpoints& signature, const LoadOptions& options, const NodeList& nodes);

struct Feed {
  Value* tensor;
  const Endpoint* endpoint;
};

/// Makes inputs of the tensors, and erases what only served to compute them.
void feed_tensors(const std::vector<Feed>& feeds);

/// A placeholder that no output needs, such as that of the labels or of the saver's file, stays a node.
void add_placeholder_inputs(Graph& graph);

/// Gives a graph that was read whole the outputs that its author most likely meant.
void find_outputs(Graph& graph);

/// `x:0 float32[?,3], y:0 bool[]`.
std::string describe_inputs(const Graph& graph);
std::string describe_outputs(const Graph& graph);

}  // namespace lathe::core::tensorflow
