#pragma once

#include "base/json.h"
#include "graphlathe/protect.h"

namespace lathe::core::protect {

/// The figures of an obfuscation, under the names of its fields.
Json to_json(const Obfuscation& obfuscation);

}  // namespace lathe::core::protect
