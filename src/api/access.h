#pragma once

#include <memory>
#include <mutex>

#include "graphlathe/model.h"
#include "ir/model.h"

namespace lathe {

namespace core::protect {
struct Obfuscated;
}

struct Obfuscation;
class Handle;
class Node;
class Tensor;

/// The way from the public handles to what they stand for, and back.
struct Access {
  static Model wrap(std::shared_ptr<core::Model> model);
  /// With the types that edits left stale renewed. Hold `lock` while reading a model that a user has.
  static core::Model& unwrap(const Model& model);
  /// Holds off other threads. One thread may take it several times.
  static std::unique_lock<std::recursive_mutex> lock(const Model& model);

  static Obfuscation wrap(core::protect::Obfuscated result);

  static Tensor wrap(core::Tensor tensor);
  static const core::Tensor& unwrap(const Tensor& tensor);

  static api::Session& session(const Model& model) { return *model.session_; }
  /// A `Graph`, `Node` or `Value`.
  template <typename Public>
  static Public handle(std::weak_ptr<api::Session> session, void* target) {
    Public handle;
    handle.session_ = std::move(session);
    handle.target_ = target;
    return handle;
  }
  /// Null if the model is destroyed.
  static std::shared_ptr<api::Session> session(const Handle& handle);
  static void* target(const Handle& handle);
};

}  // namespace lathe
