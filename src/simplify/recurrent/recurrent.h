#pragma once

#include "rewrite/rewriter.h"

namespace lathe::core::simplify {

rewrite::Rewrite recurrent_layers();

}  // namespace lathe::core::simplify
