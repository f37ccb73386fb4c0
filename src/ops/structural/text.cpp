// Operators on strings and encoded images.

#include <fmt/core.h>

#include <algorithm>

#include "ops/structural/rearrange.h"
#include "ops/structural/structural.h"

namespace lathe::core::ops::structural {
namespace {

void infer_string_concat(Inference& in) { in.set_shape(0, broadcast_inputs(in)); }

std::vector<Tensor> evaluate_string_concat(const Evaluation& e) {
  const Tensor heads = broadcast_to(e.inputs[0], e.output_dims());
  const Tensor tails = broadcast_to(e.inputs[1], e.output_dims());
  if (!heads || !tails) return {};
  std::vector<std::string> strings = heads.strings();
  for (std::size_t i = 0; i < strings.size(); ++i) strings[i] += tails.strings()[i];
  return {Tensor(heads.dims(), std::move(strings))};
}

/// The shape of an input that is one row of tokens, or a batch of rows; null where it is not known.
const Shape* shape_of_rows(const Inference& in) {
  const Shape* shape = shape_of_least_rank(in, 0, 1);
  if (shape != nullptr && shape->size() > 2) {
    in.reject(fmt::format("expected rank 1 or 2 for {}, found {}", input_name(in, 0), to_string(*shape)));
  }
  return shape;
}

void infer_string_normalizer(Inference& in) {
  if (const Shape* shape = shape_of_rows(in)) in.set_shape(0, shape->size() == 1 ? Shape(1) : Shape{1, Dim()});
}

void infer_string_split(Inference& in) {
  std::optional<Shape> shape = in.type(0).shape;
  in.set_shape(1, shape);
  if (shape) shape->emplace_back();
  in.set_shape(0, std::move(shape));
}

void infer_tf_idf(Inference& in) {
  const Ints indices = in.node.get_ints("ngram_indexes");
  if (shape_of_rows(in) == nullptr || indices.empty()) return;
  if (*std::min_element(indices.begin(), indices.end()) < 0) in.reject("ngram_indexes has a negative entry");
  Shape result = *in.shape(0);
  result.back() = Dim(*std::max_element(indices.begin(), indices.end())) + 1;
  in.set_shape(0, std::move(result));
}

void infer_image_decoder(Inference& in) {
  in.set_shape(0, Shape{Dim(), Dim(), in.get_string("pixel_format") == "Grayscale" ? 1 : 3});
}

constexpr Operator kTextOperators[] = {
    {Op::StringConcat, infer_string_concat, evaluate_string_concat},
    {Op::StringNormalizer, infer_string_normalizer},
    {Op::StringSplit, infer_string_split},
    {Op::RegexFullMatch, same_shape},
    {Op::TfIdfVectorizer, infer_tf_idf},
    {Op::ImageDecoder, infer_image_decoder},
};

}  // namespace

std::span<const Operator> text_operators() { return kTextOperators; }

}  // namespace lathe::core::ops::structural
