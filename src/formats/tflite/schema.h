#pragma once

// The numbers by which a TFLite file names its operators, their options and its element types.

#include <cstdint>
#include <optional>
#include <string>

#include "formats/tflite/flat_table.h"

namespace lathe::core::tflite {

/// `CONV_2D`; or `BUILTIN_300` for one that is newer than our table.
std::string builtin_name(std::int64_t code);

/// The type of a tensor, without its shape. Resources and variants are opaque. Nothing for a number we do not know.
std::optional<Type> tensor_type(int number);

/// The builtin options of the operator `table`, whose name is `type`. Enumerations become strings, such as `SAME`.
Attributes read_options(std::string_view type, const FlatTable& table);
/// The same for the custom operators that we know, from the bytes of their options.
Attributes read_custom_options(std::string_view custom_code, const FlatTable& table);

}  // namespace lathe::core::tflite
