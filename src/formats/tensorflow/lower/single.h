#pragma once

#include <string>
#include <vector>

#include "formats/lowering/conversion.h"

namespace lathe::core::tensorflow {

/// One operand of an operator that stands alone.
struct Operand {
  Value* lowered;
  Type type;  // As TensorFlow has it: complex for a complex tensor, and opaque for a list.
};

/// Lowers the encoded NodeDef of an operator outside any TensorFlow graph, as TFLite's Flex operators are. `is_used`
/// has an entry for each output; one that is not used may be null. A list is a sequence. Throws a `Refusal`.
Values lower_single(lowering::Builder& b, std::string node_def, const std::vector<Operand>& operands,
                    const std::vector<bool>& is_used);

/// The string attribute `name` of such a node; empty if it has none.
std::string text_attribute(std::string node_def, std::string_view name);

}  // namespace lathe::core::tensorflow
