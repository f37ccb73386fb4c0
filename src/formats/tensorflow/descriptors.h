#pragma once

#include "ir/graph.h"

namespace lathe::core::tensorflow {

/// Gives the values at the node's ports the shapes that are stored with it: `_output_shapes`, and the tensor
/// descriptors of graphs made for Huawei's Graph Engine. Its producers must have had their turn.
void apply_stored_descriptors(Node& node);

/// Describes the outputs whose shapes the node's attributes give: those of constants, placeholders and decoders.
/// Without `has_scalar_placeholders`, a placeholder's empty shape is an unknown one.
void describe_source(Node& node, bool has_scalar_placeholders);

}  // namespace lathe::core::tensorflow
