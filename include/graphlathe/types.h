#pragma once

#include <cstdint>
#include <string_view>

#include "graphlathe/export.h"

namespace lathe {

/// The type of a tensor's elements. The numbers are those of ONNX's `TensorProto.DataType`.
enum class ElementType : std::int32_t {
  Undefined = 0,
  Float32 = 1,
  UInt8 = 2,
  Int8 = 3,
  UInt16 = 4,
  Int16 = 5,
  Int32 = 6,
  Int64 = 7,
  String = 8,
  Bool = 9,
  Float16 = 10,
  Float64 = 11,
  UInt32 = 12,
  UInt64 = 13,
  Complex64 = 14,
  Complex128 = 15,
  BFloat16 = 16,
  Float8E4M3FN = 17,
  Float8E4M3FNUZ = 18,
  Float8E5M2 = 19,
  Float8E5M2FNUZ = 20,
  UInt4 = 21,
  Int4 = 22,
  Float4E2M1 = 23,
  Float8E8M0 = 24,
  UInt2 = 25,
  Int2 = 26,
  Float6E2M3 = 27,
  Float6E3M2 = 28,
};

/// The type's name as numpy spells it: `float32`, `int64`, `bool`.
LATHE_API std::string_view to_string(ElementType type);

/// What the axes of a value mean. `ND` says nothing about them.
enum class Layout : std::uint8_t { ND, NCHW, NHWC, NCDHW, NDHWC };

/// The format that a model was read from.
enum class Format : std::uint8_t { Onnx, TensorFlow, TFLite };

/// How far a rewrite may move a result. Each level includes the ones before it.
enum class Math : std::uint8_t {
  Exact,  ///< The same operations on every input; only the sign of zero may differ.
  Safe,   ///< Differs by rounding only, on inputs of ordinary size.
  Fast,   ///< True over the real numbers, where the original is defined.
};

}  // namespace lathe
