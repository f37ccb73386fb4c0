// Seeded sequences of calls on the public API, most of them wrong. Each must either succeed and leave a sound graph,
// or throw a usage error and leave the model as it was.

#include <gtest/gtest.h>

#include <algorithm>
#include <map>
#include <random>
#include <thread>

#include "graphlathe/check.h"
#include "graphlathe/graph.h"

namespace lathe {
namespace {

constexpr const char* kOperators[] = {"Add",   "Relu",     "Neg",  "Identity", "Concat", "Split",
                                      "Shape", "Reshape",  "Cast", "MatMul",   "If",     "Loop",
                                      "Scan",  "Constant", "Conv", "Gather",   "Unheard"};
constexpr const char* kAttributes[] = {"axis", "to", "value", "body", "then_branch", "else_branch", "note", "pads", ""};
constexpr const char* kNames[] = {"", "", "x", "y", "z", "W", "Y"};
constexpr std::size_t kMostNodes = 150;  // Copying a graph into itself doubles it.

class Editor {
 public:
  Editor(unsigned seed, const Model& model, const Model& stranger) : random_(seed), model_(model) {
    for (const Graph& graph : {stranger.graph(), model.graph()}) {
      graphs_.push_back(graph);
      values_.push_back(graph.add_initializer("seed", tensor()));
      nodes_.push_back(graph.add_node("Relu", {values_.back()}));
    }
  }

  void step() {
    const auto& [name, edit] = edits_[below(edits_.size())];
    last_ = name;
    edit();
    ++done_[name];
  }

  const std::string& last() const { return last_; }
  const std::map<std::string, int>& done() const { return done_; }
  std::size_t edit_count() const { return edits_.size(); }

 private:
  std::size_t below(std::size_t limit) { return random_() % limit; }
  template <typename T, std::size_t N>
  T pick(T const (&items)[N]) {
    return items[below(N)];
  }
  /// Mostly one that is alive, and of our model.
  template <typename T>
  T pick(const std::vector<T>& handles) {
    for (int tries = 0; tries < 4; ++tries) {
      if (const T& handle = handles[1 + below(handles.size() - 1)]; handle.valid() && below(40) > 0) return handle;
    }
    return handles[below(handles.size())];
  }
  Graph graph() { return below(2) == 0 ? graphs_[1] : pick(graphs_); }
  Node node() { return pick(nodes_); }
  Value value() { return pick(values_); }
  std::optional<Value> optional_value() { return below(8) == 0 ? std::nullopt : std::optional(value()); }
  Port port() { return below(8) == 0 ? Port(pick(kNames)) : Port(static_cast<int>(below(7)) / 2 - (below(20) == 0)); }

  OptionalValues values() {
    OptionalValues list(below(4));
    for (auto& each : list) each = optional_value();
    return list;
  }

  Tensor tensor() {
    if (below(2) == 0) return Tensor::of<std::int64_t>({2}, {static_cast<std::int64_t>(below(5)) - 1, 2});
    return below(2) == 0 ? Tensor::of<float>({2, 2}, {1, 2, 3, 4}) : Tensor::of<float>({}, {0.5F});
  }

  Descriptor descriptor() {
    const Dimensions shapes[] = {{}, {2}, {"n", 2}, {std::monostate(), 0}, {-7}};
    const ElementType types[] = {ElementType::Float32, ElementType::Int64, ElementType::Bool, ElementType::Undefined};
    return {pick(types), below(6) == 0 ? std::nullopt : std::optional(pick(shapes))};
  }

  AttributeValue attribute() {
    const auto number = static_cast<std::int64_t>(below(10)) - 2;
    const AttributeValue plain[] = {number,
                                    0.5F,
                                    true,
                                    Bytes{"\xff"},
                                    tensor(),
                                    static_cast<ElementType>(number),
                                    std::vector<std::int64_t>{number, 1},
                                    std::vector<std::vector<std::int64_t>>{{1}, {}}};
    if (below(4) > 0 || size_of(graphs_[1]) > kMostNodes) return pick(plain);
    return below(3) > 0 ? AttributeValue(pick(graphs_)) : std::vector<Graph>{pick(graphs_), pick(graphs_)};
  }

  AttributeList attributes() {
    return below(3) > 0 ? AttributeList() : AttributeList{{pick(kAttributes), attribute()}};
  }
  NodeOptions options() {
    return {pick(kNames), below(10) == 0 ? "example" : "",
            std::vector<std::string>(below(5) == 0 ? below(3) : 1, pick(kNames))};
  }

  static std::size_t size_of(const Graph& graph) {
    std::size_t size = 0;
    for (const Node& node : graph.nodes()) {
      ++size;
      for (const Graph& inner : node.subgraphs()) size += size_of(inner);
    }
    return size;
  }

  void learn(const Node& node) {
    nodes_.push_back(node);
    for (const auto& output : node.outputs()) values_.push_back(output.value());
    for (const Graph& inner : node.subgraphs()) {
      graphs_.push_back(inner);
      for (const Node& each : inner.nodes()) learn(each);
    }
  }

  void add_node() { learn(graph().add_node(pick(kOperators), values(), attributes(), options())); }
  void insert_after(const Value& target) {
    learn(target.graph().insert_after(target, pick(kOperators), values(), attributes(), options()));
  }
  void set_attribute(const Node& target) {
    target.set_attribute(pick(kAttributes), attribute());
    learn(target);
  }
  void remove_control_edge(const Node& target) {
    const std::vector<Node> predecessors = target.control_predecessors();
    target.remove_control_predecessor(predecessors.empty() ? node() : predecessors[0]);
  }

  std::mt19937 random_;
  const Model& model_;
  std::vector<Graph> graphs_;  // The first of each is the stranger's.
  std::vector<Node> nodes_;
  std::vector<Value> values_;
  std::string last_;
  std::map<std::string, int> done_;
  const std::vector<std::pair<std::string, std::function<void()>>> edits_{
      {"add_node", [this] { add_node(); }},
      {"add_node again", [this] { add_node(); }},
      {"add_node once more", [this] { add_node(); }},
      {"insert_after", [this] { insert_after(value()); }},
      {"add_input", [this] { values_.push_back(graph().add_input(pick(kNames), descriptor())); }},
      {"add_initializer", [this] { values_.push_back(graph().add_initializer(pick(kNames), tensor())); }},
      {"add_output", [this] { graph().add_output(value(), pick(kNames)); }},
      {"set_output", [this] { graph().set_output(below(2), value()); }},
      {"remove_output", [this] { graph().remove_output(below(5)); }},
      {"remove_input", [this] { graph().remove_input(value()); }},
      {"remove_initializer", [this] { graph().remove_initializer(value()); }},
      {"erase_unused", [this] { below(10) == 0 ? graph().erase_unused() : graph().find_nodes("Add").size(); }},
      {"set_input", [this] { node().set_input(port(), optional_value()); }},
      {"set_inputs", [this] { node().set_inputs(values()); }},
      {"node add_output", [this] { values_.push_back(node().add_output(pick(kNames))); }},
      {"replace_with", [this] { node().replace_with(node()); }},
      {"erase", [this] { node().erase(); }},
      {"add_control", [this] { node().add_control_predecessor(node()); }},
      {"remove_control", [this] { remove_control_edge(node()); }},
      {"set_attribute", [this] { set_attribute(node()); }},
      {"remove_attribute", [this] { node().remove_attribute(pick(kAttributes)); }},
      {"add_subgraph", [this] { graphs_.push_back(node().add_subgraph(pick(kAttributes))); }},
      {"replace_uses", [this] { value().replace_uses_with(value()); }},
      {"set_name", [this] { value().set_name(pick(kNames)); }},
      {"set_data", [this] { value().set_data(tensor()); }},
      {"set_descriptor", [this] { value().set_descriptor(descriptor()); }},
      {"descriptor", [this] { node().input_descriptor(port()); }},
      {"constant", [this] { node().constant(port()); }},
      {"attribute", [this] { node().attribute(pick(kAttributes)); }},
      {"extract", [this] { model_.extract({}, {pick(kNames)}).to_bytes(); }},
  };
};

/// That each use is of a live value that is in scope and computed earlier, and known from both of its ends.
void expect_sound(const Graph& graph, std::vector<Value> visible) {
  const auto is_visible = [&](const Value& value) { return std::count(visible.begin(), visible.end(), value) > 0; };
  for (const auto& sources : {graph.inputs(), graph.initializers()})
    visible.insert(visible.end(), sources.begin(), sources.end());
  std::vector<Node> earlier;
  for (const Node& node : graph.nodes()) {
    for (std::size_t port = 0; port < node.input_count(); ++port) {
      const std::optional<Value> input = node.input(port);
      if (!input) continue;
      ASSERT_TRUE(is_visible(*input));
      const std::vector<Endpoint> consumers = input->consumers();
      ASSERT_EQ(std::count(consumers.begin(), consumers.end(), Endpoint{node, port}), 1);
    }
    for (const Node& other : node.control_predecessors())
      ASSERT_EQ(std::count(earlier.begin(), earlier.end(), other), 1);
    for (const Graph& inner : node.subgraphs()) expect_sound(inner, visible);
    for (const auto& output : node.outputs()) visible.push_back(output.value());
    earlier.push_back(node);
  }
  for (const Value& output : graph.outputs()) ASSERT_TRUE(is_visible(output));
}

TEST(RandomEdits, SucceedOrChangeNothing) {
  constexpr unsigned kSeeds = 24, kSteps = 250;
  std::map<std::string, int> done;
  std::size_t edit_count = 0;
  for (unsigned seed = 0; seed < kSeeds; ++seed) {
    const Model model = Model::create(), stranger = Model::create();
    Editor editor(seed, model, stranger);
    for (unsigned step = 0; step < kSteps; ++step) {
      // Saving brings all types up to date, so most steps go without, and let stale ones pile up.
      const bool compares = seed % 3 == 0 || step % 25 == 0;
      const std::string before = compares ? model.to_bytes() : "";
      try {
        editor.step();
      } catch (const Error& error) {
        ASSERT_EQ(error.kind(), Error::Kind::Usage) << seed << ", " << step << ": " << error.what();
        ASSERT_TRUE(!compares || model.to_bytes() == before) << seed << ", " << step << ": " << editor.last();
      }
      if (step % 25 != 24) continue;
      SCOPED_TRACE("seed " + std::to_string(seed) + ", step " + std::to_string(step));
      ASSERT_NO_FATAL_FAILURE(expect_sound(model.graph(), {}));
      const Model loaded = Model::from_bytes(model.to_bytes());
      ASSERT_NO_FATAL_FAILURE(expect_sound(loaded.graph(), {}));
      ASSERT_EQ(loaded.graph().output_names(), model.graph().output_names());
      check(model);
    }
    for (const auto& [name, count] : editor.done()) done[name] += count;
    edit_count = editor.edit_count();
  }
  EXPECT_EQ(done.size(), edit_count) << "each kind of edit succeeds at times";
}

TEST(RandomEdits, ThreadsTakeTurns) {
  const Model model = Model::create(), stranger = Model::create();
  Editor first(1, model, stranger), second(2, model, stranger);
  const auto work = [&](Editor& editor) {
    for (int step = 0; step < 400; ++step) {
      try {
        editor.step();
        if (step % 20 == 0) model.to_bytes();
      } catch (const Error& error) {
        EXPECT_EQ(error.kind(), Error::Kind::Usage) << error.what();
      }
    }
  };
  std::thread other(work, std::ref(first));
  work(second);
  other.join();
  expect_sound(model.graph(), {});
}

TEST(Handles, OutliveTheirModel) {
  std::optional<Model> model = Model::create();
  const Graph graph = model->graph();
  const Value weight = graph.add_initializer("w", Tensor::of<float>({2}, {1, 2}));
  const Tensor tensor = weight.constant().value();
  model.reset();
  EXPECT_FALSE(graph.valid());
  EXPECT_THROW(weight.name(), Error);
  EXPECT_EQ(tensor.values<float>(), (std::vector<float>{1, 2}));
  EXPECT_THROW(tensor.values<double>(), Error);
  EXPECT_THROW(Tensor::of<float>({3}, {1, 2}), Error);
}

TEST(Handles, NameBothTypesOfAnAttribute) {
  const Model model = Model::create();
  const Node node = model.graph().add_node("Concat", {}, {{"axis", 1}, {"note", "text"}});
  EXPECT_EQ(node.attribute<std::int64_t>("axis"), 1);
  EXPECT_EQ(node.attribute<std::string>("note"), "text");
  try {
    node.attribute<std::vector<float>>("axis");
    FAIL();
  } catch (const Error& error) {
    EXPECT_EQ(error.diagnostics()[0].message, "attribute \"axis\" is of type int, not list of floats");
  }
}

}  // namespace
}  // namespace lathe
