"""Grows each countable thing in a model tenfold, and prints how much longer a command takes. Linear is 10."""

import argparse
import tempfile
from collections.abc import Callable
from pathlib import Path

from measuring import GRAPHLATHE, apart, heading, measure, row


def each(count: int, pattern: str, separator: str = " ") -> str:
    """The pattern once for each number: `#` stands for the number, and `@` for the next."""
    return separator.join(pattern.replace("#", str(i)).replace("@", str(i + 1)) for i in range(count))


def listed(count: int, pattern: str) -> str:
    return each(count, pattern, ", ")


def chain(count: int, step: str, constants: str = "", first: str = "") -> str:
    return f"g (float[2] v0) => (float[2] v{count}) <{constants}> {{ {first} {each(count, step)} }}"


def branching(count: int, results: str, then: str, otherwise: str) -> str:
    bodies = (
        f"{side}_branch = b () => ({listed(count, f'float[2] {side}#')}) {{ {each(count, f'{side}# = {body}')} }}"
        for side, body in (("then", then), ("else", otherwise))
    )
    return f"g (bool c, float[2] x) => ({results}) {{ {listed(count, 'y#')} = If<{', '.join(bodies)}>(c) }}"


def looping(count: int, results: str, step: str) -> str:
    ports = f"(int64 i, bool c, {listed(count, 'float[2] a#')}) => (bool d, {listed(count, 'float[2] b#')})"
    loop = f"Loop<body = b {ports} {{ d = Identity(c) {each(count, step)} }}>(n, , {listed(count, 'x')})"
    return f"g (int64 n, float[2] x) => ({results}) {{ {listed(count, 'y#')} = {loop} }}"


def attention(count: int) -> str:
    inputs = listed(count, "float[B,2,4,L#] k#, float[B,2,L#,4] u#, float[B,1,1,L#] m#")
    layers = each(count, "s# = MatMul(v#, k#) a# = Add(s#, m#) p# = Softmax(a#) v@ = MatMul(p#, u#)")
    return f"g ({inputs}, float[B,2,Q,4] v0) => (float[B,2,Q,4] v{count}) {{ {layers} }}"


def wide(count: int, body: str, results: str = "float[?] y", inputs: str = "float[n#] x#") -> str:
    return f"g ({listed(count, inputs)}) => ({results}) {{ {body} }}"


FUNCTION = '<domain: "local", opset_import: ["" : 23]> F# (a) => (b) { b = Tanh(a) }'
APPEND = "s@ = SequenceInsert(s#, v#) a# = SequenceAt(s@, at) v@ = Tanh(a#)"
# Each with its smaller size.
MODELS: dict[str, tuple[int, Callable[[int], str]]] = {
    "functions": (1000, lambda n: chain(n, "v@ = local.F#(v#)") + each(n, FUNCTION)),
    "operators of another domain": (1000, lambda n: chain(n, "v@ = local.F#(v#)")),
    "metadata entries": (2000, lambda n: chain(1, "v@ = Tanh(v#)")),
    "inputs of a Concat": (1000, lambda n: wide(n, f"y = Concat<axis = 0>({listed(n, 'x#')})")),
    "inputs of a Sum": (1000, lambda n: wide(n, f"y = Sum({listed(n, 'x#')})")),
    "inputs and outputs": (1000, lambda n: wide(n, each(n, "y# = Tanh(x#)"), listed(n, "float[n#] y#"))),
    "outputs of one value": (1000, lambda n: wide(1, each(n, "y# = Identity(x0)"), listed(n, "float[n0] y#"))),
    "outputs of a Split": (
        1000,
        lambda n: wide(1, f"{listed(n, 'y#')} = Split<num_outputs = {n}>(x0)", listed(n, "float[?] y#")),
    ),
    "results of an If": (500, lambda n: branching(n, listed(n, "float[2] y#"), "Sin(x)", "Cos(x)")),
    "equal results of an If": (500, lambda n: branching(n, listed(n, "float[2] y#"), "Sin(x)", "Sin(x)")),
    "unused results of an If": (500, lambda n: branching(n, "float[2] y0", "Sin(x)", "Cos(x)")),
    "values that a Loop carries": (500, lambda n: looping(n, listed(n, "float[2] y#"), "b# = Tanh(a#)")),
    "carried values that stay": (500, lambda n: looping(n, listed(n, "float[2] y#"), "b# = Identity(a#)")),
    "carried values that are unused": (500, lambda n: looping(n, "float[2] y0", "b# = Tanh(a#)")),
    "a sequence, read at its end": (500, lambda n: chain(n, APPEND, "int64 at = {-1}", "s0 = SequenceEmpty()")),
    "a sequence, read at its start": (500, lambda n: chain(n, APPEND, "int64 at = {0}", "s0 = SequenceEmpty()")),
    "attention with inputs of its own": (200, attention),
}


def write(name: str, count: int, path: Path) -> None:
    import onnx

    header = '<ir_version: 10, opset_import: ["" : 23, "local" : 1]> '
    model = onnx.parser.parse_model(header + MODELS[name][1](count).replace(" <> ", " "))
    for index in range(count if name == "metadata entries" else 0):
        model.metadata_props.add(key=str(index), value="")
    onnx.save(model, path)


def write_all(names: list[str], folder: Path) -> None:
    for name in names:
        for factor in 1, 10:
            write(name, factor * MODELS[name][0], folder / f"{name} {factor}.onnx")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(MODELS))
    parser.add_argument("--keep", type=Path, help="a folder for the models")
    arguments = parser.parse_args()
    heading("Growth", "what grows", "from", "seconds", "at ten times", "factor")
    with tempfile.TemporaryDirectory() as scratch:
        folder, out = arguments.keep or Path(scratch), Path(scratch, "out", "out.onnx")
        apart(write_all, arguments.names, folder)
        for name in arguments.names:
            commands = ([GRAPHLATHE, "simplify", folder / f"{name} {factor}.onnx", "-o", out] for factor in (1, 10))
            small, large = (measure(command, out.parent) for command in commands)
            row(name, MODELS[name][0], small.seconds, large.seconds, large.failure or large.seconds / small.seconds)


if __name__ == "__main__":
    main()
