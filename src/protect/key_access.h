#pragma once

#include <memory>
#include <optional>

#include "base/platform.h"
#include "graphlathe/protect.h"
#include "protect/keys.h"

namespace lathe {

/// The way to what the classes of graphlathe/protect.h keep private.
struct KeyAccess {
  using File = std::shared_ptr<const core::InputFile>;

  static const core::protect::Credentials* unwrap(const Key& key) { return key.credentials_.get(); }
  static const core::protect::Credentials* unwrap(const std::optional<Key>& key) {
    return key ? unwrap(*key) : nullptr;
  }
  static Key wrap(core::protect::Credentials credentials) {
    return Key(std::make_shared<const core::protect::Credentials>(std::move(credentials)));
  }
  /// `data` may be null.
  static UnlockedModel wrap(const File& onnx, const File& data) {
    UnlockedModel model;
    model.onnx_ = onnx->view();
    model.onnx_owner_ = onnx;
    model.data_ = data ? data->view() : std::string_view();
    model.data_owner_ = data;
    return model;
  }
};

}  // namespace lathe
