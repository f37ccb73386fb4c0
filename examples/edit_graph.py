"""Builds a small network, edits it, checks it and saves it: python edit_graph.py OUT.onnx"""

import sys

import numpy as np

import graphlathe as gl


def build() -> gl.Model:
    """y = Relu(x @ weight + bias)"""
    model = gl.Model(opset=18)
    graph = model.graph
    x = graph.add_input("x", np.float32, ["batch", 2])
    weight = graph.add_initializer("weight", np.array([[1, 2, 3], [4, 5, 6]], np.float32))
    bias = graph.add_initializer("bias", np.array([-1, 0, 1], np.float32))
    product = graph.add_node("MatMul", [x, weight])
    total = graph.add_node("Add", [product.output(), bias])
    graph.add_output(graph.add_node("Relu", [total.output()]).output(), "y")
    return model


def edit(graph: gl.Graph) -> None:
    # MatMul and Add become one Gemm.
    for match in graph.find_pattern("Add(MatMul(A,const1),const2)"):
        operands = [match.values[name] for name in ("A", "const1", "const2")]
        match.nodes[0].replace_with(graph.add_node("Gemm", operands, name="dense"))
    graph.erase_unused()

    # Erasing and adding nodes does not upset the loop.
    for node in graph:
        if node.type == "Relu":
            node.replace_with(graph.add_node("LeakyRelu", node.inputs, {"alpha": 0.5}))

    # The input is halved on its way in.
    graph.insert_after(graph.inputs[0], "Mul", [graph.add_initializer("half", np.float32(0.5))])

    # An edit that would break the graph is refused, and changes nothing.
    [dense] = graph.find_nodes("Gemm")
    try:
        dense.set_input("A", graph.outputs[0])
    except gl.UsageError as error:
        print("refused:", error.code)
    print(dense, dense.output_descriptor(), dense.constant("C"))


def main() -> None:
    model = build()
    edit(model.graph)
    result = gl.check(model)
    if not result.ok:
        sys.exit(str(result))
    model.save(sys.argv[1])


if __name__ == "__main__":
    main()
