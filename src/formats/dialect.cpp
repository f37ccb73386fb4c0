#include "formats/dialect.h"

#include <algorithm>

#include "formats/tensorflow/nodes.h"
#include "formats/tensorflow/tensorflow.h"
#include "formats/tflite/tflite.h"

namespace lathe::core::formats {
namespace {

constexpr std::string_view kSavedModelFolders[] = {"variables", "assets"};

constexpr Dialect kDialects[] = {
    {.format = Format::TensorFlow,
     .domain = kTensorFlowDomain,
     .recognises = tensorflow::recognises,
     .read = tensorflow::read,
     .lower = tensorflow::lower,
     .constant_operator = "Const",
     .side_folders = kSavedModelFolders,
     .input_names = tensorflow::input_names,
     .output_names = tensorflow::output_names,
     .check_attribute = tensorflow::check_attribute},
    {.format = Format::TFLite,
     .domain = kTFLiteDomain,
     .recognises = tflite::recognises,
     .read = tflite::read,
     .lower = tflite::lower},
};

const Dialect* or_null(const Dialect* found) { return found != std::end(kDialects) ? found : nullptr; }

}  // namespace

const Dialect* dialect_of(Format format) { return or_null(std::ranges::find(kDialects, format, &Dialect::format)); }

const Dialect* dialect_of(std::string_view domain) {
  return or_null(std::ranges::find(kDialects, domain, &Dialect::domain));
}

bool is_constant_node(const Node& node) {
  if (node.op() != Op::Other) return node.is(Op::Constant);
  const Dialect* dialect = dialect_of(node.domain());
  return dialect != nullptr && !dialect->constant_operator.empty() && node.type() == dialect->constant_operator;
}

}  // namespace lathe::core::formats
