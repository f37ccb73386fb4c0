#pragma once

// Between the plain data of the graph API and its Python forms.

#include <optional>

#include "bindings.h"
#include "graphlathe/graph.h"

namespace lathe::python {

/// A numpy array, or None. Without `copy` it is a read-only view of the tensor's data.
nb::object to_array(const std::optional<Tensor>& tensor, bool copy);
Tensor to_tensor(nb::handle array);

nb::object to_python(const Descriptor& descriptor);
Descriptor to_descriptor(nb::handle descriptor);

/// `kind` is a type such as `list[int]`, or None to tell it from the value.
AttributeValue to_attribute(nb::handle value, nb::handle kind);
/// The attribute, which must be of `kind` unless that is None.
nb::object get_attribute(const Node& node, std::string_view name, nb::handle kind);

nb::object to_python(const std::optional<Endpoint>& endpoint);
nb::list to_python(const std::vector<Endpoint>& endpoints);
nb::list to_python(const std::vector<Match>& matches);
nb::list to_python(const std::vector<std::string>& texts);

}  // namespace lathe::python

/// An index or a name.
template <>
struct nanobind::detail::type_caster<lathe::Port> {
  using Value = lathe::Port;
  static constexpr auto Name = const_name("int | str");
  template <typename T>
  using Cast = const Value&;
  template <typename T>
  static constexpr bool can_cast() {
    return true;
  }

  bool from_python(handle source, std::uint32_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    if (isinstance<str>(source)) {
      const char* name = borrow<str>(source).c_str();
      if (name == nullptr) PyErr_Clear();
      if (name != nullptr) port = name;
      return name != nullptr;
    }
    std::int64_t index = 0;
    const bool is_index = try_cast(source, index);
    port = index;
    return is_index;
  }
  explicit operator const Value&() const { return port; }

  Value port = 0;
};
