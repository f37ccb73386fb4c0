#include <gtest/gtest.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "base/platform.h"
#include "formats/tensorflow/crc32c.h"
#include "formats/tensorflow/lower/translation.h"
#include "formats/tensorflow/nodes.h"
#include "formats/tensorflow/tensorflow.h"

namespace lathe::core::tensorflow {
namespace {

std::unique_ptr<Model> read_text(const std::string& text) { return read(InputFile::from_bytes(text, "test"), {}); }

/// A float node whose one output has a Graph Engine descriptor.
std::string described(const std::string& fields, const std::string& dims) {
  return "node {" + fields + R"( attr { key: "output_tensor_desc" value { list { func {
    attr { key: "serialize_datatype" value { i: 1 } } attr { key: "serialize_format" value { i: 0 } }
    attr { key: "serialize_shape" value { list { i: [)" +
         dims + "] } } } } } } } }";
}

const std::string kInput =
    described(R"(name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } })", "2, -1, 5");

TEST(TensorFlow, DescriptorsBecomeThoseOfThePorts) {
  const auto model = read_text(
      kInput + R"(node { name: "axis" op: "Const" attr { key: "dtype" value { type: DT_INT32 } }
    attr { key: "value" value { tensor { dtype: DT_INT32 tensor_shape {} int_val: -2 } } } })" +
      described(R"(name: "y" op: "Mean" input: ["x", "axis"] attr { key: "T" value { type: DT_FLOAT } })", "0"));
  ASSERT_TRUE(model->diagnostics.empty());
  const Value& input = *model->graph().inputs().at(0);
  EXPECT_EQ(to_string(input.type), "float32[2,?,5]");
  EXPECT_EQ(to_string(input.details().origin_type.value()), "float32[2,?,5]");
  EXPECT_EQ(input.details().layout, Layout::ND);
  EXPECT_EQ(to_string(model->graph().outputs().at(0)->type), "float32[2,5]") << "a stored 0 is inferred";
}

TEST(TensorFlow, NodesKeepTheirControlEdgesAndCheckNewAttributes) {
  const auto model = read_text(kInput + R"(node { name: "first" op: "NoOp" }
    node { name: "y" op: "LeakyRelu" input: ["x", "^first"] })");
  const Node& node = *model->graph().outputs().at(0)->producer();
  EXPECT_EQ(node.details().control_inputs.at(0)->name(), "first");
  EXPECT_EQ(node.get_float("alpha", 0), 0.2F);
  EXPECT_EQ(input_names(node), std::vector<std::string>{"features"});
  Attribute whole("alpha", std::int64_t{1});
  EXPECT_FALSE(check_attribute(node, whole));
  EXPECT_NE(whole.get<float>(), nullptr);
  Attribute text("alpha", std::string("steep"));
  EXPECT_EQ(check_attribute(node, text).value().code, "attribute-type");
}

TEST(TensorFlow, ChecksumOfTheStandardsExample) {
  EXPECT_EQ(crc32c("123456789"), 0xE3069283U);
  EXPECT_EQ(crc32c("456789", crc32c("123")), 0xE3069283U);
}

TEST(TensorFlow, DocsHaveTheTableOfOperators) {
  constexpr std::string_view kMark = "<!-- generated -->\n";
  const auto path = std::filesystem::path(__FILE__).parent_path() / "../../../docs/tensorflow.md";
  if (!std::filesystem::exists(path)) GTEST_SKIP() << "the sources are not at hand";
  const std::string page(InputFile::open(path.string())->view());
  const std::string current = page.substr(0, page.find(kMark) + kMark.size()) + operator_table();
  if (std::getenv("LATHE_UPDATE_DOCS") != nullptr) {
    std::ofstream(path) << current;
  } else {
    EXPECT_EQ(page, current) << "run this test with LATHE_UPDATE_DOCS=1";
  }
}

}  // namespace
}  // namespace lathe::core::tensorflow
