// Runs the converters and the simplifier on the models of the Python tests, so that the sanitizers see them.
// `make sanitize` has fuzz/seeds.py write those to the folder in LATHE_SAMPLES.

#include <gtest/gtest.h>

#include <cstdlib>
#include <filesystem>

#include "graphlathe/pipeline.h"

namespace lathe {
namespace {

const SimplifyOptions kFlagSets[] = {
    {},
    {.math = Math::Fast, .opset = 23},
    {.math = Math::Exact, .empty_inputs = true},
    {.opset = 23, .dtype = ElementType::Float16},
    {.opset = 11},
    {.target = "tensorrt"},
    {.target = "opencv", .dynamic_batch = true},
};

class Samples : public testing::TestWithParam<const char*> {};

TEST_P(Samples, AreCompiledOrRefusedWithAReason) {
  const char* root = std::getenv("LATHE_SAMPLES");  // NOLINT(concurrency-mt-unsafe): no thread sets one.
  if (root == nullptr) GTEST_SKIP() << "LATHE_SAMPLES names no folder: run `make sanitize`";
  std::size_t compiled = 0;
  std::size_t refused = 0;
  for (const auto& file : std::filesystem::directory_iterator(std::filesystem::path(root) / GetParam())) {
    // Each gets the default flags, and one other set that its size picks.
    for (const std::size_t flags : {std::size_t{0}, 1 + file.file_size() % (std::size(kFlagSets) - 1)}) {
      try {
        Model::from_bytes(convert(Model::load(file.path()), {}, kFlagSets[flags]).model.to_bytes());
        ++compiled;
      } catch (const Error& error) {
        EXPECT_NE(error.code(), "internal") << file.path() << ", flag set " << flags << ": " << error.what();
        ++refused;
      }
    }
  }
  std::cout << GetParam() << ": " << compiled << " compiled, " << refused << " refused\n";
  // Some samples are broken on purpose.
  EXPECT_GT(compiled, 2 * refused);
}

INSTANTIATE_TEST_SUITE_P(Formats, Samples, testing::Values("onnx", "graphdef", "tflite"));

}  // namespace
}  // namespace lathe
