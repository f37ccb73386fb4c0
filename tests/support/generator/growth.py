"""Motifs with subgraphs, and whole graphs."""

import numpy as np
from onnx import helper

from .arithmetic import elementwise, formula, partner
from .graph import UnfitError, Value, require
from .motifs import PLAIN, attention, concat, on_constants, size_of, slices, transpose, twice


def subgraph(g, nodes, inputs, outputs):
    """Call it within the scope of `nodes`. Only the iteration and the condition of a Loop get a shape."""
    own = [g.op("Identity", value) for value in outputs]
    shapes = [[] if value.name[0] == "i" else None for value in inputs]
    return helper.make_graph(nodes, f"g{len(g.values)}", list(map(Value.info, inputs, shapes)), [v.info() for v in own])


def some_steps(g, x, motifs):
    for _ in range(g.pick([0, 1, 1, 2])):
        g.pool.append(x)
        x = g.pick(motifs)(g, x)
    return x


def condition(g, x):
    how = g.pick(["input", "constant", "size", "shared"])
    if how == "size":
        test = g.op(g.pick(["Equal", "Greater"]), size_of(g, x, g.pick(range(x.rank))), g.constant([g.pick([0, 1, 2])]))
        return g.op("Squeeze", test, axes=[0])
    flags = [g.values[name] for name, shape in g.inputs.items() if g.values[name].dtype == bool and not shape]
    flag = (
        g.constant(g.chance(0.5), bool)
        if how == "constant"
        else g.pick(flags)
        if flags and how == "shared"
        else g.input([], bool)
    )
    return g.op("Not", flag) if g.chance(0.2) else flag


def branch(g, x):
    require(g.depth < 3)
    test, graphs, shapes = condition(g, x), {}, []
    for name in ("then_branch", "else_branch"):
        with g.scope() as nodes:
            given = [some_steps(g, x, [formula, elementwise, slices, branch, loop]) for _ in "ab"]
            shapes.append([array.shape for value in given for array in value.data])
            graphs[name] = subgraph(g, nodes, [], given)
    require(g.opset >= 11 or shapes[0] == shapes[1])  # Older versions of If take no other branches.
    results = g.op("If", test, results=2, **graphs)
    return g.op("Max", *results) if g.chance(0.3) else g.pick(results)


def loop(g, x):
    require(g.depth < 2)
    trips = g.constant(g.pick([0, 1, 1, 2, 3])) if g.chance(0.6) else g.op("Gather", g.op("Shape", x), g.constant(0))
    require(all(count <= 5 for count in trips.data))
    start = condition(g, x) if g.chance(0.3) else g.constant(True, bool)
    initial = [x if g.chance(0.8) else g.weight([2], x.dtype), partner(g, x)]
    with g.scope() as nodes:
        counter, going = (g.define("i", [np.array(first)] * len(g.worlds)) for first in (0, True))
        state = [g.define("s", value.data) for value in initial]
        g.pool += [*state, g.op("Cast", counter, to=x.element)]
        # These stay finite and defined in later iterations, which the graph does not see.
        gentle = [lambda g, v: g.op(g.pick(["Add", "Sub", "Max"]), v, partner(g, v)), lambda g, v: g.op("Abs", v)]
        following = [
            some_steps(g, g.pick([v, v, v, x, *state]), [*gentle, *gentle, concat, transpose, sizes_added])
            for v in state
        ]
        ends = g.pick([going, going, g.constant(g.chance(0.7), bool), g.op("Less", counter, g.constant(1))])
        # Without an iteration, the shape of a scan output is whatever the runtime has inferred.
        runs = all(count > 0 and go for count, go in zip(trips.data, start.data, strict=True))
        scanned = [some_steps(g, g.pick([x, *state]), gentle)] if runs else []
        body = subgraph(g, nodes, [counter, going, *state], [ends, *following, *scanned])
    return g.pick(g.op("Loop", trips, start, *initial, body=body, results=2 + len(scanned)))


def sizes_added(g, x):
    return g.op("Add", x, g.op("Cast", g.op("Size", x), to=x.element))


MOTIFS = [*PLAIN, attention, on_constants, on_constants, on_constants, twice, branch, branch, loop, loop]


def is_tame(value):
    computed = value.data if value.name[0] == "v" and value.dtype.kind == "f" else []
    return all((np.abs(array.astype(np.float64)) <= 1e3).all() for array in computed)


def grow(g):
    """Adds motifs to an empty graph. Gives its outputs, each with whether all that leads to it is finite and small."""
    for _ in range(g.pick([1, 2])):
        shape = [g.pick(["N", "M", 1, 2, 3, 4, 6]) for _ in range(g.pick([1, 2, 2, 3, 3, 4]))]
        g.pool.append(g.input(shape, g.pick([g.float] * 6 + [np.int64, np.int32]), g.chance(0.3)))
    outputs, left = {}, g.pick(range(2, 9))
    while left > 0 or not outputs:
        first_node, first_value = len(g.nodes), len(g.values)
        x = g.pool[-1] if g.chance(0.6) else g.pick(g.pool)
        try:
            result = g.pick(MOTIFS)(g, x)
            require(result.name[0] == "v")
        except UnfitError:
            del g.nodes[first_node:]
            continue
        left -= 1
        made = list(g.values.values())[first_value:]
        if not all(map(is_tame, made)) or (result.dtype.kind != "f" and any((abs(a) > 1e3).any() for a in result.data)):
            # An integer made of NaN or of a huge number is undefined.
            if result.dtype.kind == "f" and all(
                node.op_type not in ("Cast", "Loop", "If") for node in g.nodes[first_node:]
            ):
                outputs[result] = False
            continue
        if g.chance(0.8):
            outputs.pop(x, None)
        outputs[result] = True
        if g.chance(0.25):
            inner = g.values[g.pick(g.nodes[first_node:] or g.nodes).output[0]]
            if inner.name[0] == "v" and inner in made:
                outputs[inner] = True
                g.pool.append(inner)
        g.pool.append(result)
    return outputs
