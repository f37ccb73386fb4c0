#pragma once

// How an attribute that ONNX has no place for is stored, so that the file stays valid and we get it back.
//
// Bools and element types are stored as ints, and lists of lists as one list in which each is led by its length. The
// attribute's doc string says so: `graphlathe:bool`. One that the operator's signature lacks has `__` before its name,
// which checkers and runtimes pass over, and `+hidden` at the end of that doc string.

#include <optional>
#include <string>

#include "ir/attribute.h"

namespace lathe::core::onnx {

struct Disguise {
  Attribute attribute;
  std::string doc;
};

/// Nothing where the attribute can be stored as it is.
std::optional<Disguise> disguise(const Attribute& attribute, bool hide);

/// Restores what `disguise` made. Returns false, with no change, if `doc` is not ours or does not fit the value.
bool undisguise(Attribute& attribute, std::string_view doc);

}  // namespace lathe::core::onnx
