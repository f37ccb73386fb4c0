#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"
#include "graphlathe/merge.h"

namespace lathe::python {

void bind_merge(nb::module_& module) {
  module.def(
      "merge",
      [](const Model& first, const Model& second, const std::vector<std::pair<std::string, std::string>>& pairs) {
        MergeOptions options;
        for (const auto& [output, input] : pairs) options.connect.push_back({output, input});
        return merge(first, second, options);
      },
      ReleaseGil());
}

}  // namespace lathe::python
