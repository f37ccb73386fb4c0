#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "ir/type.h"

namespace lathe::core::tensorflow {

/// The number of TensorFlow's `DataType` called `name`, as in `DT_FLOAT` or `DT_FLOAT_REF`.
std::optional<std::int64_t> data_type_number(std::string_view name);

/// Nothing for `DT_INVALID`, a reference type or an unknown number. Quantised types give the integers that they are
/// stored as; resources, variants and whatever else ONNX has no word for give `Undefined`.
std::optional<ElementType> element_type_of(std::int64_t data_type);

/// The number without its mark as a reference, which a TF1 signature may carry.
std::int64_t without_reference(std::int64_t data_type);

/// A tensor of unknown shape, or an opaque handle for `Undefined`.
Type value_type(ElementType element);

}  // namespace lathe::core::tensorflow
