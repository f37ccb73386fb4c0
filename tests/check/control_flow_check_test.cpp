// The control-flow rules of TensorFlow and TFLite, each broken alone. Those of ONNX are in tests/check/test_check.py.

#include <gtest/gtest.h>

#include <functional>

#include "check/check.h"
#include "check/control_flow.h"

namespace lathe::core::check {
namespace {

const Type kFloat = Type::tensor(ElementType::Float32, Shape{2});
const Type kInt = Type::tensor(ElementType::Int32, Shape{});
const Type kBool = Type::tensor(ElementType::Bool, Shape{});

/// One control-flow node on two floats.
struct Fixture {
  Fixture(Format format, std::string_view type) : domain(format == Format::TFLite ? kTFLiteDomain : kTensorFlowDomain) {
    model.format = format;
    Graph& graph = model.graph();
    const bool is_loop = type == "While" || type == "WHILE", is_case = type == "Case";
    const bool is_branch = is_case || type == "If" || type == "IF";
    Values inputs;
    if (is_branch) inputs.push_back(graph.add_input("selector", is_case ? kInt : kBool));
    const int count = type == "CALL_ONCE" ? 0 : 2;
    for (int i = 0; i < count; ++i) inputs.push_back(graph.add_input("x", kFloat));
    node = graph.add_node(domain, type, inputs, count);
    for (Value* output : node->outputs()) {
      output->type = kFloat;
      graph.add_output(output);
    }
    first = subgraph(count, is_loop ? std::vector{kBool} : std::vector(count, kFloat));
    if (is_loop || is_branch) second = subgraph(count, {kFloat, kFloat});
    if (is_case) {
      node->set("branches", std::vector{first, second});
      return;
    }
    node->set(is_loop ? "cond" : is_branch ? "then_branch" : count == 0 ? "init" : "f", first);
    if (second != nullptr) node->set(is_loop ? "body" : "else_branch", second);
  }

  Graph* subgraph(int inputs, const std::vector<Type>& results) {
    Graph* graph = model.new_graph();
    for (int i = 0; i < inputs; ++i) graph->add_input("argument", kFloat);
    for (const Type& type : results) {
      Value* result =
          graph->add_node(domain, type.element == ElementType::Bool ? "Less" : "Add", graph->inputs(), 1)->output();
      result->type = type;
      graph->add_output(result);
    }
    return graph;
  }

  std::string codes() const {
    std::string found;
    for (const Diagnostic& diagnostic : check_model(model).diagnostics)
      found += (found.empty() ? "" : " ") + diagnostic.code;
    return found;
  }

  std::string_view domain;
  Model model;
  Node* node = nullptr;
  Graph* first = nullptr;   // The condition, the first branch, or the callee.
  Graph* second = nullptr;  // The body, or the other branch.
};

struct Case {
  std::string_view type;
  std::string_view codes;  // Empty where the dialect allows the change.
  void (*change)(Fixture&);
};

void quantise(Value* value, Quantization quantization) { value->edit_details().quantization = std::move(quantization); }

/// Quantises all of the node's first value, and then changes the result of the second graph.
void requantise(Fixture& f, Quantization other) {
  for (Value* value : {f.node->input(0), f.node->output(0), f.first->inputs()[0], f.second->inputs()[0]}) {
    quantise(value, {{0.5F, 0.25F}, {0, 0}, 0});
  }
  quantise(f.second->outputs()[0], std::move(other));
}

void pass_through(Fixture& f) {
  for (std::size_t i = 0; i < 2; ++i) f.second->set_output(i, f.second->inputs()[i]);
}

const Case kCommonBranch[] = {
    {"", "", [](Fixture&) {}},
    {"", "branch-argument-count", [](Fixture& f) { f.second->add_input("extra", kFloat); }},
    {"", "branch-result-count", [](Fixture& f) { f.first->remove_output(1); }},
    {"", "branch-argument-type", [](Fixture& f) { f.first->inputs()[1]->type = kInt; }},
    {"", "branch-result-type", [](Fixture& f) { f.second->outputs()[0]->type = kInt; }},
    {"", "",
     [](Fixture& f) {
       f.second->outputs()[0]->type.shape = Shape{3, 3};
     }},
    {"", "", [](Fixture& f) { f.second->inputs()[0]->type.shape.reset(); }},
};

const Case kCommonLoop[] = {
    {"", "", [](Fixture&) {}},
    {"", "control-flow-subgraph", [](Fixture& f) { f.node->set("body", Tensor::vector({1})); }},
    {"", "control-flow-subgraph", [](Fixture& f) { f.node->remove_attribute("cond"); }},
    {"", "while-argument-count", [](Fixture& f) { f.first->add_input("extra", kFloat); }},
    {"", "while-argument-count", [](Fixture& f) { f.second->add_input("extra", kFloat); }},
    {"", "while-result-count", [](Fixture& f) { f.second->remove_output(0); }},
    {"", "while-result-count", [](Fixture& f) { f.node->add_output(); }},
    {"", "while-argument-type", [](Fixture& f) { f.first->inputs()[0]->type = kInt; }},
    {"", "while-carried-type", [](Fixture& f) { f.second->outputs()[1]->type = kInt; }},
    {"", "while-result-type", [](Fixture& f) { f.node->output(1)->type = kInt; }},
    {"", "while-condition", [](Fixture& f) { f.first->add_output(f.first->outputs()[0]); }},
    {"", "", [](Fixture& f) { f.second->outputs()[0]->type.shape = Shape{4}; }},
};

const Case kTensorFlow[] = {
    {"If", "", [](Fixture& f) { f.node->input(0)->type = kFloat; }},
    {"If", "branch-result-type",
     [](Fixture& f) {
       f.node->output(0)->type = {};
       f.second->outputs()[0]->type = kInt;
     }},
    {"Case", "branch-condition", [](Fixture& f) { f.node->input(0)->type = kBool; }},
    {"While", "", [](Fixture& f) { f.first->outputs()[0]->type = kFloat; }},
    {"While", "endless-loop", pass_through},
    {"PartitionedCall", "", [](Fixture&) {}},
    {"PartitionedCall", "call-argument-count", [](Fixture& f) { f.first->add_input("extra", kFloat); }},
    {"PartitionedCall", "call-argument-type", [](Fixture& f) { f.first->inputs()[0]->type = kInt; }},
    {"PartitionedCall", "call-result-count", [](Fixture& f) { f.first->remove_output(0); }},
    {"PartitionedCall", "call-result-type", [](Fixture& f) { f.first->outputs()[0]->type = kInt; }},
};

const Case kTFLite[] = {
    {"IF", "branch-condition", [](Fixture& f) { f.node->input(0)->type = kInt; }},
    {"IF", "branch-condition", [](Fixture& f) { f.node->input(0)->type.shape = Shape{2}; }},
    {"IF", "",
     [](Fixture& f) {
       f.node->input(0)->type.shape = Shape{1, 1};
     }},
    {"IF", "boundary-shape", [](Fixture& f) { f.first->inputs()[0]->type.shape = Shape{3}; }},
    {"IF", "boundary-quantization",
     [](Fixture& f) {
       quantise(f.first->inputs()[0], {{0.5F}, {0}});
     }},
    {"WHILE", "while-condition",
     [](Fixture& f) {
       f.first->outputs()[0]->type.shape = Shape{1, 1};
     }},
    {"WHILE", "while-condition", [](Fixture& f) { f.first->outputs()[0]->type = kInt; }},
    {"WHILE", "", [](Fixture& f) { f.first->outputs()[0]->type.shape = Shape{1}; }},
    {"WHILE", "while-same-subgraph",
     [](Fixture& f) {
       for (const char* name : {"cond_subgraph_index", "body_subgraph_index"}) f.node->set(name, std::int64_t{1});
     }},
    {"WHILE", "",
     [](Fixture& f) {
       requantise(f, {{0.5F, 0.25F}, {0, 0}, 0});
     }},
    {"WHILE", "boundary-quantization",
     [](Fixture& f) {
       requantise(f, {{0.5F, 0.5F}, {0, 0}, 0});
     }},
    {"WHILE", "boundary-quantization",
     [](Fixture& f) {
       requantise(f, {{0.5F, 0.25F}, {0, 1}, 0});
     }},
    {"WHILE", "boundary-quantization",
     [](Fixture& f) {
       requantise(f, {{0.5F, 0.25F}, {0, 0}, 1});
     }},
    {"CALL_ONCE", "", [](Fixture&) {}},
    {"CALL_ONCE", "call-once-operands",
     [](Fixture& f) { f.node->set_input(0, f.model.graph().add_input("x", kFloat)); }},
    {"CALL_ONCE", "call-once-operands", [](Fixture& f) { f.first->add_input("x", kFloat); }},
};

void run(Format format, std::string_view type, std::span<const Case> cases) {
  for (const Case& each : cases) {
    Fixture fixture(format, type.empty() ? each.type : type);
    each.change(fixture);
    EXPECT_EQ(fixture.codes(), each.codes) << fixture.node->type() << ", row " << &each - cases.data();
  }
}

TEST(ControlFlowCheck, TensorFlow) {
  for (const char* type : {"If", "Case"}) run(Format::TensorFlow, type, kCommonBranch);
  run(Format::TensorFlow, "While", kCommonLoop);
  run(Format::TensorFlow, "", kTensorFlow);
}

TEST(ControlFlowCheck, TFLite) {
  run(Format::TFLite, "IF", kCommonBranch);
  run(Format::TFLite, "WHILE", kCommonLoop);
  run(Format::TFLite, "", kTFLite);
}

TEST(ControlFlowCheck, CountsALoopsValues) {
  Fixture f(Format::TFLite, "WHILE");
  const auto counts = [&] {
    const ControlFlow flow = control_flow_of(*f.node).value();
    return std::vector{flow.m, flow.k, flow.n};
  };
  EXPECT_EQ(counts(), (std::vector<std::size_t>{2, 0, 0}));
  f.model.graph().remove_output(1);
  EXPECT_EQ(counts(), (std::vector<std::size_t>{1, 1, 0}));
  f.second->set_output(0, f.second->inputs()[0]);
  EXPECT_EQ(counts(), (std::vector<std::size_t>{0, 1, 1}));
  EXPECT_EQ(passed_value(*f.first->inputs()[0]), f.node->input(0));
  EXPECT_EQ(passed_value(*f.second->inputs()[1]), nullptr);
}

}  // namespace
}  // namespace lathe::core::check
