#pragma once

// The field numbers of ONNX's messages. Those that are not here are carried through as they are.

#include <array>
#include <cstdint>

#include "ir/element_type.h"

namespace lathe::core::onnx::field {

// clang-format off
namespace model { enum : std::uint32_t { kIrVersion = 1, kProducer = 2, kGraph = 7, kOpset = 8, kMetadata = 14, kTraining = 20, kFunction = 25 }; }
namespace opset { enum : std::uint32_t { kDomain = 1, kVersion = 2 }; }
namespace entry { enum : std::uint32_t { kKey = 1, kValue = 2 }; }
namespace graph {
enum : std::uint32_t { kNode = 1, kName = 2, kInitializer = 5, kInput = 11, kOutput = 12, kValueInfo = 13, kSparse = 15 };
}
namespace function {
enum : std::uint32_t {
  kName = 1, kInput = 4, kOutput = 5, kAttributeName = 6, kNode = 7, kOpset = 9, kDomain = 10, kAttribute = 11,
  kValueInfo = 12, kOverload = 13,
};
}
namespace node {
enum : std::uint32_t { kInput = 1, kOutput = 2, kName = 3, kType = 4, kAttribute = 5, kDomain = 7, kOverload = 8 };
}
namespace attribute {
enum : std::uint32_t {
  kName = 1, kFloat = 2, kInt = 3, kString = 4, kTensor = 5, kGraph = 6, kFloats = 7, kInts = 8, kStrings = 9,
  kTensors = 10, kGraphs = 11, kDoc = 13, kType = 14, kTypes = 15, kKind = 20, kReference = 21, kSparse = 22,
  kSparses = 23,
};
}
namespace tensor {
enum : std::uint32_t {
  kDims = 1, kElement = 2, kSegment = 3, kFloats = 4, kInt32s = 5, kStrings = 6, kInt64s = 7, kName = 8, kRaw = 9,
  kDoubles = 10, kUInt64s = 11, kExternal = 13, kLocation = 14,
};
}
namespace sparse { enum : std::uint32_t { kValues = 1, kIndices = 2, kDims = 3 }; }
namespace value_info { enum : std::uint32_t { kName = 1, kType = 2 }; }
namespace type { enum : std::uint32_t { kTensor = 1, kSequence = 4, kMap = 5, kOpaque = 7, kSparse = 8, kOptional = 9 }; }
namespace tensor_type { enum : std::uint32_t { kElement = 1, kShape = 2 }; }
namespace holder_type { enum : std::uint32_t { kItem = 1 }; }
namespace map_type { enum : std::uint32_t { kKey = 1, kValue = 2 }; }
namespace shape { enum : std::uint32_t { kDim = 1 }; }
namespace dim { enum : std::uint32_t { kNumber = 1, kName = 2 }; }
// clang-format on

/// The field that holds an attribute's value, by the number of its type.
inline constexpr std::array<std::uint32_t, 15> kAttributeFieldOfType{0,
                                                                     attribute::kFloat,
                                                                     attribute::kInt,
                                                                     attribute::kString,
                                                                     attribute::kTensor,
                                                                     attribute::kGraph,
                                                                     attribute::kFloats,
                                                                     attribute::kInts,
                                                                     attribute::kStrings,
                                                                     attribute::kTensors,
                                                                     attribute::kGraphs,
                                                                     attribute::kSparse,
                                                                     attribute::kSparses,
                                                                     attribute::kType,
                                                                     attribute::kTypes};

/// The field that holds a tensor's elements where `raw_data` does not.
inline std::uint32_t typed_field(ElementType element) {
  switch (element) {
    case ElementType::Float32:
    case ElementType::Complex64: return tensor::kFloats;
    case ElementType::Float64:
    case ElementType::Complex128: return tensor::kDoubles;
    case ElementType::Int64: return tensor::kInt64s;
    case ElementType::UInt32:
    case ElementType::UInt64: return tensor::kUInt64s;
    case ElementType::String: return tensor::kStrings;
    default: return tensor::kInt32s;
  }
}

/// The bits that one integer of a typed field holds: an element, or for 2 and 4 bits a packed byte.
inline int bits_per_integer(ElementType element) {
  const int width = bit_width(element);
  return width == 2 || width == 4 ? 8 : width;
}

}  // namespace lathe::core::onnx::field
