// Operators on strings and encoded images.

#include <fmt/core.h>

#include <algorithm>

#include "ops/structural/rearrange.h"
#include "ops/structural/structural.h"

namespace lathe::core::ops::structural {
namespace {

void infer_string_concat(Inference& in) {
  if (in.shape(0) == nullptr || in.shape(1) == nullptr) return;
  auto result = broadcast(*in.shape(0), *in.shape(1));
  if (!result)
    in.reject(fmt::format("{} does not broadcast with {}", to_string(*in.shape(0)), to_string(*in.shape(1))));
  in.set_shape(0, std::move(result));
}

std::vector<Tensor> evaluate_string_concat(const Evaluation& e) {
  const Tensor heads = broadcast_to(e.inputs[0], e.output_dims());
  const Tensor tails = broadcast_to(e.inputs[1], e.output_dims());
  if (!heads || !tails) return {};
  std::vector<std::string> strings = heads.strings();
  for (std::size_t i = 0; i < strings.size(); ++i) strings[i] += tails.strings()[i];
  return {Tensor(heads.dims(), std::move(strings))};
}

void infer_string_normalizer(Inference& in) {
  if (const Shape* shape = shape_of_rank(in, 0, 1, 2)) in.set_shape(0, shape->size() == 1 ? Shape(1) : Shape{1, Dim()});
}

void infer_string_split(Inference& in) {
  std::optional<Shape> shape = in.type(0).shape;
  in.set_shape(1, shape);
  if (shape) shape->emplace_back();
  in.set_shape(0, std::move(shape));
}

void infer_tf_idf(Inference& in) {
  const Ints indices = in.node.get_ints("ngram_indexes");
  if (shape_of_rank(in, 0, 1, 2) == nullptr || indices.empty()) return;
  if (*std::min_element(indices.begin(), indices.end()) < 0) in.reject("ngram_indexes has a negative entry");
  Shape result = *in.shape(0);
  result.back() = Dim(*std::max_element(indices.begin(), indices.end())) + 1;
  in.set_shape(0, std::move(result));
}

void infer_image_decoder(Inference& in) {
  in.set_shape(0, Shape{Dim(), Dim(), in.node.get_string("pixel_format") == "Grayscale" ? 1 : 3});
}

constexpr Operator kTextOperators[] = {
    {Op::StringConcat, infer_string_concat, evaluate_string_concat},
    {Op::StringNormalizer, infer_string_normalizer},
    {Op::StringSplit, infer_string_split},
    {Op::RegexFullMatch, infer_same_shape},
    {Op::TfIdfVectorizer, infer_tf_idf},
    {Op::ImageDecoder, infer_image_decoder},
};

}  // namespace

std::span<const Operator> text_operators() { return kTextOperators; }

}  // namespace lathe::core::ops::structural
