// The targets that read models, and the rules that rewrite them.

#include <algorithm>
#include <array>

#include "formats/other_files.h"
#include "formats/tensorflow/bundle.h"
#include "formats/tensorflow/crc32c.h"
#include "formats/wire_reader.h"
#include "fuzz.h"
#include "graphlathe/check.h"
#include "graphlathe/pipeline.h"
#include "graphlathe/rules.h"
#include "rules/parser.h"
#include "rules/trial.h"

namespace lathe::fuzz {
namespace {

using core::formats::WireReader;

/// A small file may stand for large weights, as a TensorFlow constant of one repeated number does. Writing those
/// takes its time, and is no fault.
constexpr std::uint64_t kMostWritten = 4 << 20;
/// Nor is it one that functions stand for a million nodes, as those of a longer file may.
constexpr std::size_t kLongestInlined = 1200;
/// Nor that a state of millions of zeros, once dequantised, is listed number by number.
constexpr std::uint64_t kMostListed = 1 << 20;
constexpr const char* kTargets[] = {"openvino", "opencv", "tensorrt"};

/// Choices are drawn from the input, so that replaying it gives the same.
Dice dice_for(std::string_view input) { return Dice(static_cast<unsigned>(std::hash<std::string_view>()(input))); }

SimplifyOptions options_for(std::string_view input) {
  Dice dice = dice_for(input);
  SimplifyOptions options{.math = dice.one_in(2) ? Math::Fast : Math::Safe,
                          .freeze_initializers = dice.one_in(2),
                          .distinct_dims = dice.one_in(2),
                          .inline_functions = dice.one_in(2) && input.size() < kLongestInlined};
  if (dice.one_in(6)) options.dtype = ElementType::Float16;
  if (dice.one_in(4)) {  // The modes that need no runtime.
    constexpr std::array kModes = {QuantizeMode::Int8, QuantizeMode::Int8Weights, QuantizeMode::Int4Weights};
    options.quantize = {.mode = kModes.at(dice.below(kModes.size()))};
  }
  if (dice.one_in(8)) options.fold_limit = dice.below(64);
  // Each of the others may inline the functions.
  const bool may_inline = input.size() < kLongestInlined;
  if (dice.one_in(4)) options.opset = static_cast<int>(may_inline ? 11 + dice.below(13) : 28);
  if (may_inline && dice.one_in(4)) options.target = dice.pick(kTargets);
  options.dynamic_batch = may_inline && dice.one_in(4);
  if (may_inline && dice.one_in(12)) options.input_shapes = {{"", std::vector<std::int64_t>(1 + dice.below(4), 2)}};
  if (dice.one_in(16)) options.rename = {{"y", "x"}, {"x", "y"}};
  return options;
}

template <typename T>
std::string little_endian(T number) {
  return {reinterpret_cast<const char*>(&number), sizeof number};
}

/// A LevelDB table whose checksums are right, whatever its blocks hold.
class Table {
 public:
  static std::string entry(std::string_view key, std::string_view value) {
    return varint(0) + varint(key.size()) + varint(value.size()) + std::string(key) + std::string(value);
  }
  /// Of uncompressed entries, with no restart points.
  static std::string block(const std::string& entries) { return entries + std::string(5, '\0'); }

  /// The last byte of `block` says how it is compressed.
  void add(std::string_view block) { index_ += entry(std::to_string(bytes_.size()), append(block)); }

  std::string finish() {
    std::string footer = append(block({}));
    footer += append(block(index_));
    footer.resize(40);
    return bytes_ + footer + little_endian(0xdb4775248b80fb57);
  }

 private:
  /// Gives the block's handle.
  std::string append(std::string_view block) {
    std::string handle = varint(bytes_.size()) + varint(block.size() - 1);
    bytes_ += std::string(block) + little_endian(core::tensorflow::masked(core::tensorflow::crc32c(block)));
    return handle;
  }

  std::string bytes_;
  std::string index_;
};

/// What the input of `try_variables` describes.
struct Folder {
  enum Field : std::uint32_t {
    kSavedModel = 1,
    kData,
    kEntry,
    kBlock,
    kWholeIndex,
    kSlice,
    kAsset,
    kMetaGraph,
    kOutput
  };

  std::map<std::uint32_t, std::string_view> fields;
  std::vector<std::string> keys;
  std::string index;

  explicit Folder(std::string_view input) {
    Table table;
    std::string entries;
    for (WireReader reader(input); reader.next();) {
      fields[reader.field()] = reader.bytes();
      if (reader.field() == kBlock) table.add(reader.bytes());
      if (reader.field() != kEntry) continue;
      std::string_view key;
      std::string_view value;
      for (WireReader pair(reader.bytes()); pair.next();) (pair.field() == 1 ? key : value) = pair.bytes();
      entries += Table::entry(keys.emplace_back(key), value);
    }
    table.add(Table::block(entries));
    index = fields.contains(kWholeIndex) ? std::string(fields[kWholeIndex]) : table.finish();
  }
};

/// A file that starts like one of Keras's would have Python started.
Model load_graph(const std::filesystem::path& path, const LoadOptions& options) {
  core::formats::refuse_other_files(*core::InputFile::open(path.string()));
  return Model::load(path, options);
}

/// A few of the thousand trials that the checker makes.
void try_on_samples(const core::rules::Rule& rule) {
  using enum ElementType;
  core::rules::Random random;
  for (const ElementType type : {Float32, Float64, Int32, Bool, Float32, Float64}) {
    const core::rules::Recipe recipe{type, core::rules::Magnitudes::Small, random.pick({9, 11, 17, 23})};
    const auto trial = core::rules::Trial::run(rule, draw_sample(rule.pattern, recipe, random));
    if (trial && !trial->left.empty() && !trial->right.empty()) trial->describe(0);
  }
}

}  // namespace

void compile(const Model& model, const SimplifyOptions& options) {
  const bool is_onnx = model.format() == Format::Onnx;
  const bool dequantize = !is_onnx && options.freeze_initializers && info(model).parameters <= kMostListed;
  const SimplifyResult result = convert(model, {.dequantize = dequantize}, options);
  to_string(result.summary);
  if (result.summary.after.weight_bytes > kMostWritten) return;
  std::string written = result.model.to_bytes();
  try {
    Model::from_bytes(std::move(written));
  } catch (const Error& error) {
    report("what was written is refused: " + error.code(), error.what());
  }
}

void try_model(std::string_view input) {
  const SimplifyOptions options = options_for(input);
  attempt([&] {
    const bool for_nnapi = options.distinct_dims && input.find("TFL3") == 4;
    const CheckResult result = check_bytes(std::string(input), {.target = for_nnapi ? "nnapi-1.2" : options.target});
    if (!result.ok()) throw Error(result.diagnostics);
  });
  const Model model = Model::from_bytes(std::string(input));
  if (options.dtype) attempt([&] { to_string(info(model)); });
  compile(model, options);
}

void try_variables(std::string_view input) {
  std::optional<Folder> folder;
  try {
    folder.emplace(input);
  } catch (const core::formats::WireError&) {
    return;
  }
  scratch_file("variables/variables.data-00000-of-00001", folder->fields[Folder::kData]);
  std::filesystem::path prefix = scratch_file("variables/variables.index", folder->index).replace_extension();
  core::tensorflow::Bundle bundle(prefix.string());
  for (const std::string& key : folder->keys) {
    attempt([&] {
      if (const core::Tensor tensor = bundle.find(key, folder->fields[Folder::kSlice])) tensor.load();
    });
  }
  attempt([&] { bundle.verify(); });
  scratch_file("assets/words.txt", folder->fields[Folder::kAsset]);
  if (const std::string_view meta_graph = folder->fields[Folder::kMetaGraph]; !meta_graph.empty()) {
    const LoadOptions output{.outputs = {std::string(folder->fields[Folder::kOutput])}};
    compile(load_graph(scratch_file("variables/variables.meta", meta_graph), output), options_for(input));
  }
  if (const std::string_view saved_model = folder->fields[Folder::kSavedModel]; !saved_model.empty()) {
    compile(load_graph(scratch_file("saved_model.pb", saved_model), {}), options_for(input));
  }
}

void try_rules(std::string_view input) {
  const std::string_view text = input.substr(0, input.find('\0'));
  const std::string_view identity = text.substr(text.find(':') + 1);
  attempt([&] { core::rules::parse_pattern(identity.substr(0, identity.find(" = "))); });
  const std::vector<core::rules::Rule> rules = core::rules::parse_rules(text, "user.rules", true);
  for (const auto& rule : rules) {
    const auto is_custom = [](const auto& slot) { return !slot.operation.domain.empty(); };
    const auto& slots = rule.pattern.slots;
    if (!has_custom_operator(rule.result) && std::none_of(slots.begin(), slots.end(), is_custom)) try_on_samples(rule);
  }
  // The checker takes a hundred times as long as all that.
  if (rules.size() != 1 || !dice_for(input).one_in(100)) return;
  SimplifyOptions options{.math = Math::Fast, .rules = {.files = {scratch_file("user.rules", text)}}};
  if (text.size() == input.size()) {
    check_rules(options.rules.files[0]);
    return;
  }
  // Named rules fire whatever they cost, so they are the ones that may never end.
  if (input.size() % 2 == 0) options.rules.enable = {rules[0].name};
  compile(Model::from_bytes(std::string(input.substr(text.size() + 1))), options);
}

}  // namespace lathe::fuzz
