// Builds a small network, edits it, checks it and saves it: edit_graph OUT.onnx

#include <graphlathe/check.h>
#include <graphlathe/graph.h>

#include <cstdio>

namespace {

/// y = Relu(x @ weight + bias)
lathe::Model build() {
  const lathe::Model model = lathe::Model::create(18);
  const lathe::Graph graph = model.graph();
  const lathe::Value x = graph.add_input("x", {lathe::ElementType::Float32, lathe::Dimensions{"batch", 2}});
  const lathe::Value weight = graph.add_initializer("weight", lathe::Tensor::of<float>({2, 3}, {1, 2, 3, 4, 5, 6}));
  const lathe::Value bias = graph.add_initializer("bias", lathe::Tensor::of<float>({3}, {-1, 0, 1}));
  const lathe::Node product = graph.add_node("MatMul", {x, weight});
  const lathe::Node total = graph.add_node("Add", {product.output(), bias});
  graph.add_output(graph.add_node("Relu", {total.output()}).output(), "y");
  return model;
}

void edit(const lathe::Graph& graph) {
  // MatMul and Add become one Gemm.
  for (const lathe::Match& match : graph.find_pattern("Add(MatMul(A,const1),const2)")) {
    const lathe::OptionalValues operands{match.values.at("A"), match.values.at("const1"), match.values.at("const2")};
    match.nodes[0].replace_with(graph.add_node("Gemm", operands, {}, {.name = "dense"}));
  }
  graph.erase_unused();

  // Erasing and adding nodes does not upset the walk.
  graph.for_each_node([&](const lathe::Node& node) {
    if (node.type() == "Relu") node.replace_with(graph.add_node("LeakyRelu", node.inputs(), {{"alpha", 0.5F}}));
  });

  // The input is halved on its way in.
  graph.insert_after(graph.inputs()[0], "Mul", {graph.add_initializer("half", lathe::Tensor::of<float>({}, {0.5F}))});

  // An edit that would break the graph is refused, and changes nothing.
  const lathe::Node dense = graph.find_nodes("Gemm").at(0);
  try {
    dense.set_input("A", graph.outputs()[0]);
  } catch (const lathe::Error& error) {
    std::printf("refused: %s\n", error.code().c_str());
  }
  std::printf("%s gives %s\n", dense.name().c_str(), dense.output().type_text().c_str());
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2) {
    std::fputs("usage: edit_graph OUT.onnx\n", stderr);
    return 2;
  }
  try {
    const lathe::Model model = build();
    edit(model.graph());
    if (const lathe::CheckResult result = lathe::check(model); !result.ok()) throw lathe::Error(result.diagnostics);
    model.save(argv[1]);
  } catch (const lathe::Error& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
  return 0;
}
