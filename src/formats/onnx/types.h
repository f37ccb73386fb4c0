#pragma once

// ONNX's TypeProto, in both directions.

#include <functional>
#include <string_view>

#include "formats/onnx/encoder.h"
#include "ir/type.h"

namespace lathe::core::onnx {

/// Dimensions that are negative, or have no name or a stand-in for one (`?`, `None`), are unknown.
Type decode_type(std::string_view message);

/// The fields of a TypeProto. `label` gives the text for a dimension that is no number, or none.
void encode_type(Encoder& out, const Type& type, const std::function<std::string_view(const Dim&)>& label);

}  // namespace lathe::core::onnx
