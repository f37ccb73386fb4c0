"""Measures `graphlathe simplify` beside `cp` on a model with gigabytes of external data.

Each layer has a Transpose of its weight and a scale to fold, so every weight is rewritten on its way out.
"""

import argparse
import tempfile
from pathlib import Path

from judging import count_nodes
from measuring import GRAPHLATHE, apart, heading, measure, megabytes, ratio, row

WIDTH = 4096


def write_model(path: Path, gigabytes: float) -> None:
    import numpy as np
    import onnx
    from onnx import TensorProto, helper, numpy_helper

    matrix = np.random.default_rng(0).normal(0, WIDTH**-0.5, (WIDTH, WIDTH)).astype(np.float32)
    nodes, weights, x = [], [numpy_helper.from_array(np.array(1.25, np.float32), "scale")], "x"
    with path.with_suffix(".onnx.data").open("wb") as data:
        for layer in range(max(1, round(gigabytes * 1e9 / matrix.nbytes))):
            weight = TensorProto(name=f"w{layer}", dims=matrix.shape, data_type=TensorProto.FLOAT)
            weight.data_location = TensorProto.EXTERNAL
            for key, value in (("location", f"{path.name}.data"), ("offset", data.tell()), ("length", matrix.nbytes)):
                weight.external_data.add(key=key, value=str(value))
            data.write(np.roll(matrix, layer, axis=0))
            weights.append(weight)
            nodes += [
                helper.make_node("Transpose", [weight.name], [f"t{layer}"]),
                helper.make_node("MatMul", [x, f"t{layer}"], [f"p{layer}"]),
                helper.make_node("Mul", [f"p{layer}", "scale"], [f"s{layer}"]),
                helper.make_node("Tanh", [f"s{layer}"], [x := f"y{layer}"]),
            ]
    ports = ([helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", WIDTH])] for name in ("x", x))
    graph = helper.make_graph(nodes, "large", *ports, weights)
    onnx.save(helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)]), path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=5)
    parser.add_argument("--scratch", type=Path, help="a folder with room for twice as much")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=arguments.scratch) as scratch:
        source, result = Path(scratch, "in", "model.onnx"), Path(scratch, "out", "model.onnx")
        source.parent.mkdir()
        apart(write_model, source, arguments.gigabytes)
        heading(
            f"{megabytes(source.parent) / 1e3:.1f} GB of external data",
            "tool",
            "seconds",
            "time / cp",
            "peak MiB",
            "nodes",
        )
        copy = measure(["cp", source, source.with_suffix(".onnx.data"), result.parent], result.parent)
        row("cp", copy.seconds, 1.0, copy.mib, copy.failure or apart(count_nodes, result))
        ours = measure([GRAPHLATHE, "simplify", source, "-o", result], result.parent)
        row(
            "graphlathe",
            ours.seconds,
            ratio(ours.seconds, copy.seconds),
            ours.mib,
            ours.failure or apart(count_nodes, result),
        )


if __name__ == "__main__":
    main()
