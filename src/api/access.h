#pragma once

#include <memory>

#include "graphlathe/model.h"
#include "ir/model.h"

namespace lathe {

/// The way from the public handles to what they stand for, and back.
struct Access {
  static Model wrap(std::shared_ptr<core::Model> model) { return Model(std::move(model)); }
  static core::Model& unwrap(const Model& model) { return *model.model_; }
};

}  // namespace lathe
