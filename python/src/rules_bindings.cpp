// The package makes its dataclasses from these tuples.

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>

#include "bindings.h"
#include "graphlathe/rules.h"

namespace lathe::python {
namespace {

template <typename Items>
nb::tuple to_tuple(const Items& items) {
  nb::list list;
  for (const auto& item : items) list.append(to_python(item));
  return nb::tuple(list);
}

nb::object number_or_none(int number) { return number != 0 ? nb::cast(number) : nb::none(); }

nb::list listed() {
  nb::list rows;
  for (const RuleInfo& rule : list_rules()) {
    rows.append(nb::make_tuple(to_python(rule.name), number_or_none(rule.number), to_python(to_string(rule.level)),
                               rule.on_request, to_python(rule.text)));
  }
  return rows;
}

nb::list checked_rules(const std::optional<std::filesystem::path>& file) {
  const std::vector<RuleCheck> checks = [&] {
    const nb::gil_scoped_release released;
    return file ? check_rules(*file) : check_rules();
  }();
  nb::list rows;
  for (const RuleCheck& check : checks) {
    const nb::object level = check.level ? nb::object(to_python(to_string(*check.level))) : nb::none();
    rows.append(nb::make_tuple(to_python(check.name), number_or_none(check.number), to_python(check.text),
                               to_python(to_string(check.status)), level, to_tuple(check.counterexample),
                               to_tuple(check.remarks), to_tuple(check.diagnostics)));
  }
  return rows;
}

}  // namespace

void bind_rules(nb::module_& module) {
  module.def("list_rules", listed);
  module.def("check_rules", checked_rules, nb::arg("file").none());
}

}  // namespace lathe::python
