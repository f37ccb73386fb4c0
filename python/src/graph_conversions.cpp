#include "graph_conversions.h"

#include <nanobind/ndarray.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <array>
#include <utility>

namespace lathe::python {
namespace {

constexpr std::array<std::string_view, 5> kLayoutNames = {"ND", "NCHW", "NHWC", "NCDHW", "NDHWC"};

nb::object from_types(const char* name) { return nb::module_::import_("graphlathe._types").attr(name); }
nb::object from_conversions(const char* name) { return nb::module_::import_("graphlathe._conversions").attr(name); }

template <typename T>
T expect(nb::handle object, const char* what) {
  T value{};
  if (nb::try_cast(object, value)) return value;
  throw nb::type_error((std::string(nb::repr(object).c_str()) + " is no " + what).c_str());
}

/// Text where it is UTF-8, and bytes where it is not.
nb::object text_or_bytes(const std::string& text) {
  if (PyObject* decoded = PyUnicode_DecodeUTF8(text.data(), static_cast<Py_ssize_t>(text.size()), nullptr)) {
    return nb::steal(decoded);
  }
  PyErr_Clear();
  return nb::bytes(text.data(), text.size());
}

nb::object view_of(const Tensor& tensor) {
  std::span<const std::byte> bytes;
  {
    const nb::gil_scoped_release release;
    bytes = tensor.bytes();
  }
  const nb::capsule owner(new Tensor(tensor), [](void* kept) noexcept { delete static_cast<Tensor*>(kept); });
  using View = nb::ndarray<nb::numpy, const std::uint8_t>;
  return View(reinterpret_cast<const std::uint8_t*>(bytes.data()), {bytes.size()}, owner)
      .cast(nb::rv_policy::reference);
}

nb::object shape_to_python(const std::optional<Dimensions>& shape) {
  if (!shape) return nb::none();
  nb::list dimensions;
  for (const Dimension& dimension : *shape) {
    if (const auto* size = std::get_if<std::int64_t>(&dimension)) {
      dimensions.append(*size);
    } else if (const auto* name = std::get_if<std::string>(&dimension)) {
      dimensions.append(to_python(*name));
    } else {
      dimensions.append(nb::none());
    }
  }
  return dimensions;
}

std::optional<Dimensions> to_shape(nb::handle shape) {
  if (shape.is_none()) return std::nullopt;
  Dimensions dimensions;
  for (const nb::handle item : shape) {
    Dimension& dimension = dimensions.emplace_back();
    if (nb::isinstance<nb::str>(item)) {
      dimension = expect<std::string>(item, "name of a dimension");
    } else if (!item.is_none()) {
      dimension = expect<std::int64_t>(item, "dimension: expected a size, a name or None");
    }
  }
  return dimensions;
}

Layout to_layout(nb::handle layout) {
  const std::string name = expect<std::string>(layout.attr("name"), "layout");
  return static_cast<Layout>(std::find(kLayoutNames.begin(), kLayoutNames.end(), name) - kLayoutNames.begin());
}

// One item of an attribute, each way.

template <typename T>
nb::object write(const T& item) {
  if constexpr (std::is_same_v<T, std::string>) {
    return to_python(item);
  } else if constexpr (std::is_same_v<T, Bytes>) {
    return nb::bytes(item.data.data(), item.data.size());
  } else if constexpr (std::is_same_v<T, Tensor>) {
    return to_array(item, true);
  } else if constexpr (std::is_same_v<T, ElementType>) {
    return from_types("ElementType")(static_cast<int>(item));
  } else if constexpr (requires { typename T::allocator_type; }) {
    nb::list items;
    for (const typename T::value_type& each : item) items.append(write(each));
    return items;
  } else {
    return nb::cast(item, nb::rv_policy::copy);
  }
}

template <typename T>
T read(nb::handle item) {
  if constexpr (std::is_same_v<T, std::string>) {
    return expect<std::string>(item, "text");
  } else if constexpr (std::is_same_v<T, Bytes>) {
    const auto bytes = nb::cast<nb::bytes>(item);
    return {std::string(bytes.c_str(), bytes.size())};
  } else if constexpr (std::is_same_v<T, Tensor>) {
    return to_tensor(item);
  } else if constexpr (std::is_same_v<T, ElementType>) {
    return static_cast<ElementType>(nb::cast<int>(item));
  } else if constexpr (requires { typename T::allocator_type; }) {
    T items;
    for (const nb::handle each : item) items.push_back(read<typename T::value_type>(each));
    return items;
  } else {
    return nb::cast<T>(item);
  }
}

/// What is done with an attribute, for each of its kinds.
struct Kind {
  AttributeValue (*read)(nb::handle);
  nb::object (*get)(const Node&, std::string_view);
};

template <typename... T>
constexpr std::array<Kind, sizeof...(T)> kinds_of(std::variant<T...>* /*variant*/) {
  return {Kind{[](nb::handle item) { return AttributeValue(std::in_place_type<T>, read<T>(item)); },
               [](const Node& node, std::string_view name) { return write(node.attribute<T>(name)); }}...};
}

constexpr auto kKinds = kinds_of(static_cast<AttributeValue*>(nullptr));

}  // namespace

nb::object to_array(const std::optional<Tensor>& tensor, bool copy) {
  if (!tensor) return nb::none();
  const auto build = [&](nb::handle data) {
    return from_conversions("to_array")(static_cast<int>(tensor->element_type()), tensor->shape(), data, copy);
  };
  if (tensor->element_type() != ElementType::String) return build(view_of(*tensor));
  nb::list items;
  for (const std::string& text : tensor->strings()) items.append(text_or_bytes(text));
  return build(items);
}

Tensor to_tensor(nb::handle array) {
  const nb::object parts = from_conversions("from_array")(array);
  const auto type = static_cast<ElementType>(nb::cast<int>(parts[0]));
  auto shape = nb::cast<std::vector<std::int64_t>>(parts[1]);
  if (type == ElementType::String) {
    std::vector<std::string> strings;
    for (const nb::handle item : parts[2]) strings.push_back(read<Bytes>(item).data);
    return {std::move(shape), std::move(strings)};
  }
  const auto data = nb::cast<nb::ndarray<const std::uint8_t, nb::c_contig, nb::device::cpu>>(parts[2]);
  const nb::gil_scoped_release release;
  return {type, std::move(shape), std::as_bytes(std::span(data.data(), data.size()))};
}

nb::object to_python(const Descriptor& descriptor) {
  const auto layout = [](Layout each) { return to_python(kLayoutNames.at(static_cast<std::size_t>(each))); };
  const auto& given = descriptor.quantization;
  return from_types("Descriptor")(
      static_cast<int>(descriptor.element_type), shape_to_python(descriptor.shape), layout(descriptor.layout),
      static_cast<int>(descriptor.origin_element_type), shape_to_python(descriptor.origin_shape),
      layout(descriptor.origin_layout),
      given ? nb::object(nb::make_tuple(given->scales, given->zero_points, given->axis)) : nb::none());
}

Descriptor to_descriptor(nb::handle descriptor) {
  if (!nb::isinstance(descriptor, from_types("Descriptor"))) throw nb::type_error("expected a graphlathe.Descriptor");
  Descriptor result{.element_type = read<ElementType>(descriptor.attr("element_type")),
                    .shape = to_shape(descriptor.attr("shape")),
                    .layout = to_layout(descriptor.attr("layout")),
                    .origin_element_type = read<ElementType>(descriptor.attr("origin_element_type")),
                    .origin_shape = to_shape(descriptor.attr("origin_shape")),
                    .origin_layout = to_layout(descriptor.attr("origin_layout"))};
  if (const nb::object given = descriptor.attr("quantization"); !given.is_none()) {
    result.quantization = {expect<std::vector<float>>(given[0], "list of scales"),
                           expect<std::vector<std::int64_t>>(given[1], "list of zero points"),
                           expect<std::int64_t>(given[2], "axis")};
  }
  return result;
}

nb::object attribute_to_python(const AttributeValue& value) {
  return std::visit([](const auto& item) { return write(item); }, value);
}

AttributeValue to_attribute(nb::handle value, nb::handle kind) {
  const nb::object parts = from_conversions("from_attribute")(value, kind);
  return kKinds.at(nb::cast<std::size_t>(parts[0])).read(parts[1]);
}

nb::object get_attribute(const Node& node, std::string_view name, nb::handle kind) {
  if (kind.is_none()) return attribute_to_python(node.attribute(name));
  return kKinds.at(nb::cast<std::size_t>(from_conversions("kind_number")(kind))).get(node, name);
}

nb::object to_python(const std::optional<Endpoint>& endpoint) {
  return endpoint ? from_types("Endpoint")(Node(endpoint->node), endpoint->port) : nb::none();
}

nb::list to_python(const std::vector<Endpoint>& endpoints) {
  nb::list items;
  for (const Endpoint& endpoint : endpoints) items.append(to_python(std::optional(endpoint)));
  return items;
}

nb::list to_python(const std::vector<Match>& matches) {
  nb::list items;
  for (const Match& match : matches) {
    const nb::dict values;
    for (const auto& entry : match.values) values[to_python(entry.first)] = write(entry.second);
    items.append(from_types("Match")(write(match.nodes), values));
  }
  return items;
}

nb::list to_python(const std::vector<std::string>& texts) { return nb::borrow<nb::list>(write(texts)); }

}  // namespace lathe::python
