// The operators of `ai.onnx.ml`: linear models, trees, and the encoders before them. A row of features is a sample.

#include "ops/operands.h"
#include "ops/registry.h"

namespace lathe::core::ops {
namespace {

using enum ElementType;

/// The number of entries of a list of any type; 0 if it is absent.
std::int64_t list_length(const Inference& in, std::string_view name) {
  if (const auto* ints = in.node.get<Ints>(name)) return std::ssize(*ints);
  if (const auto* reals = in.node.get<std::vector<float>>(name)) return std::ssize(*reals);
  const auto* texts = in.node.get<std::vector<std::string>>(name);
  return texts != nullptr ? std::ssize(*texts) : 0;
}

/// A vector is one sample.
Dim sample_count(const Inference& in) {
  const std::size_t rank = in.type(0).rank().value_or(0);
  return rank == 1 ? 1 : rank == 2 ? in.shape(0)->front() : Dim();
}

/// Runtimes differ on the number of scores where there are two classes or one.
void infer_classifier(Inference& in) {
  const std::int64_t names = list_length(in, "classlabels_strings");
  const std::int64_t classes = names + list_length(in, "classlabels_ints") + list_length(in, "classlabels_int64s");
  in.set_type(0, Type::tensor(names > 0 ? String : Int64, Shape{sample_count(in)}));
  // Without probabilities, a support vector machine gives a score for each pair of classes.
  const bool by_pairs = list_length(in, "vectors_per_class") > 0 && list_length(in, "prob_a") == 0;
  in.set_shape(1, Shape{sample_count(in), classes > 2 && !by_pairs ? classes : Dim()});
}

void infer_regressor(Inference& in, std::string_view targets) {
  in.set_shape(0, Shape{sample_count(in), targets.empty() ? 1 : positive_attribute(in, targets)});
}

void infer_label_encoder(Inference& in) {
  same_shape(in);
  if (const auto* values = in.node.get<Tensor>("values_tensor")) return in.set_element(0, values->type());
  if (list_length(in, "values_strings") > 0) return in.set_element(0, String);
  if (list_length(in, "values_floats") > 0) return in.set_element(0, Float32);
  if (list_length(in, "values_int64s") > 0) return in.set_element(0, Int64);
  if (in.element(0) != Undefined) in.set_element(0, in.element(0) == String ? Int64 : String);
}

void infer_category_mapper(Inference& in) {
  same_shape(in);
  if (in.element(0) != Undefined) in.set_element(0, in.element(0) == String ? Int64 : String);
}

void infer_one_hot_encoder(Inference& in) {
  if (in.shape(0) == nullptr) return;
  Shape shape = *in.shape(0);
  shape.emplace_back(list_length(in, "cats_int64s") + list_length(in, "cats_strings"));
  in.set_shape(0, std::move(shape));
}

/// Of a vector, ONNX Runtime makes a matrix and ONNX a vector.
void infer_feature_extractor(Inference& in) {
  if (in.type(0).rank().value_or(0) < 2) return;
  Shape shape = *in.shape(0);
  shape.back() = in.shape(1) != nullptr ? element_count(*in.shape(1)) : Dim();
  in.set_shape(0, std::move(shape));
}

void infer_feature_vectorizer(Inference& in) {
  Dim width = 0;
  for (const std::int64_t size : in.node.get_ints("inputdimensions")) width = width + size;
  in.set_shape(0, Shape{sample_count(in), width});
}

void infer_dict_vectorizer(Inference& in) {
  const ElementType element = in.type(0).inner ? in.type(0).inner->element : Undefined;
  in.set_type(
      0, Type::tensor(element, Shape{1, list_length(in, "int64_vocabulary") + list_length(in, "string_vocabulary")}));
}

void infer_cast_map(Inference& in) {
  const std::string_view to = in.get_string("cast_to");
  const Dim width = in.get_string("map_form") == "SPARSE" ? in.get_int("max_map") : Dim();
  in.set_type(0, Type::tensor(to == "TO_STRING" ? String : to == "TO_INT64" ? Int64 : Float32, Shape{1, width}));
}

void infer_zip_map(Inference& in) {
  Type map{.kind = Type::Kind::Map, .element = list_length(in, "classlabels_strings") > 0 ? String : Int64};
  map.inner = share(Type::tensor(Float32));
  in.set_type(0, Type::sequence(std::move(map)));
}

constexpr OperatorName ml(std::string_view type) { return {"ai.onnx.ml", type}; }

/// A tree's thresholds are often the very numbers that it was trained on.
constexpr Traits kTree = steps_at({0});

constexpr Operator kTraditionalMlOperators[] = {
    {ml("ArrayFeatureExtractor"), infer_feature_extractor, nullptr, moves()},
    {ml("Binarizer"), same_shape, nullptr, kBounded | steps_at({0})},
    {ml("CastMap"), infer_cast_map},
    {ml("CategoryMapper"), infer_category_mapper},
    {ml("DictVectorizer"), infer_dict_vectorizer},
    {ml("FeatureVectorizer"), infer_feature_vectorizer, nullptr, kModerate},
    {ml("Imputer"), same_shape, nullptr, steps_at({0})},
    {ml("LabelEncoder"), infer_label_encoder, nullptr, steps_at({0})},
    {ml("LinearClassifier"), infer_classifier, nullptr, kLayer},
    {ml("LinearRegressor"), [](Inference& in) { infer_regressor(in, "targets"); }, nullptr, kLayer},
    {ml("Normalizer"), same_shape, nullptr, kBounded},
    {ml("OneHotEncoder"), infer_one_hot_encoder, nullptr, kBounded | rounds()},
    {ml("Scaler"), same_shape},
    {ml("SVMClassifier"), infer_classifier, nullptr, kLayer},
    {ml("SVMRegressor"), [](Inference& in) { infer_regressor(in, {}); }, nullptr, kLayer},
    {ml("TreeEnsemble"), [](Inference& in) { infer_regressor(in, "n_targets"); }, nullptr, kTree},
    {ml("TreeEnsembleClassifier"), infer_classifier, nullptr, kTree},
    {ml("TreeEnsembleRegressor"), [](Inference& in) { infer_regressor(in, "n_targets"); }, nullptr, kTree},
    {ml("ZipMap"), infer_zip_map},
};

}  // namespace

Family traditional_ml_family() { return kTraditionalMlOperators; }

}  // namespace lathe::core::ops
