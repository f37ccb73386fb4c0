#pragma once

// Between the public descriptor and what a value holds.

#include "api/session.h"

namespace lathe::api {

/// Refuses a descriptor that no value could have.
void require_possible(const Descriptor& descriptor);

/// The element type and shape; unknown if it gives neither.
core::Type type_of(const Descriptor& descriptor);

Descriptor describe(Session& session, const core::Value& value);
/// The descriptor must be possible.
void apply(Session& session, const Descriptor& descriptor, core::Value& value);

}  // namespace lathe::api
