"""Motifs of views, indexing, reductions and layers."""

import math

import numpy as np
from onnx import helper

from .arithmetic import BINARY, apply, broadcast_shape, cast, elementwise, formula, partner
from .graph import require

FAR = 2**63 - 1
REDUCTIONS = "ReduceSum ReduceSum ReduceMin ReduceMax ReduceMean ReduceProd ReduceL2".split()  # noqa: SIM905


def axis_of(g, rank):
    axis = g.pick(range(rank))
    return axis - rank if g.opset >= 11 and g.chance(0.4) else axis


def axes_of(g, rank):
    axes = g.random.sample(range(rank), g.pick(range(1, min(rank, 2) + 1)))
    return [axis - rank if g.opset >= 11 and g.chance(0.3) else axis for axis in axes]


def static(size):
    require(isinstance(size, int) and size > 0)
    return size


def transpose(g, x):
    return g.op("Transpose", x, perm=g.random.sample(range(x.rank), x.rank) if g.chance(0.9) else None)


def sandwich(g, x):
    """Other operators between a Transpose and its inverse."""
    perm = g.random.sample(range(x.rank), x.rank)
    y = g.op("Transpose", x, perm=perm)
    if g.chance(0.3):
        other = g.op("Transpose", partner(g, x), perm=perm)
        y = g.op("Add", y, other) if g.chance(0.5) else g.op("Concat", y, other, axis=axis_of(g, x.rank))
    for _ in range(g.pick([0, 1, 1, 2])):
        y = g.pick(
            [elementwise, elementwise, reduce, concat, split, pad, slices, softmax, unsqueeze, gather, quantize]
        )(g, y)
    return g.op("Transpose", y, perm=np.argsort(perm).tolist()) if y.rank == x.rank else transpose(g, y)


def size_of(g, x, axis):
    """A dimension as a vector of one element, in one of the ways of exporters."""
    if g.opset >= 15 and g.chance(0.4):
        return g.op("Shape", x, start=axis, end=axis + 1)
    if g.chance(0.3):
        return g.op("Slice", g.op("Shape", x), starts=[axis], ends=[axis + 1])
    return g.op("Unsqueeze", g.op("Gather", g.op("Shape", x), g.constant(axis)), axes=[0])


def reshape(g, x):
    """Merges, splits, swaps or adds dimensions; the target is computed, or spelt with 0 and -1."""
    entries = [[axis] for axis in range(x.rank)]
    at, how = g.pick(range(max(x.rank, 1))), g.pick(["merge", "merge", "split", "split", "swap", "one", "same"])
    if how == "merge":
        entries[at : at + 2] = [sum(entries[at : at + 2], [])]
    elif how == "swap":
        entries[at : at + 2] = entries[at : at + 2][::-1]
    elif how == "one" or not entries:
        entries.insert(at, 1)
    elif how == "split":
        part = g.pick(d for d in (2, 3) if static(x.shape[at]) % d == 0)
        entries[at : at + 1] = g.random.sample([part, x.shape[at] // part], 2)
    if g.chance(0.5):
        entries[g.pick(range(len(entries)))] = -1
    parts = []
    for i, entry in enumerate(entries):
        if isinstance(entry, int) or (entry == [i] and g.chance(0.3)):
            parts.append(entry if isinstance(entry, int) else 0)
        elif all(isinstance(x.shape[axis], int) for axis in entry) and g.chance(0.7):
            parts.append(math.prod(x.shape[axis] for axis in entry))
        else:
            sizes = [size_of(g, x, axis) for axis in entry]
            parts.append(sizes[0] if len(sizes) == 1 else g.op("Mul", *sizes))
    if all(isinstance(part, int) for part in parts):
        return g.op("Reshape", x, shape=parts)
    target = g.op("Concat", *(g.constant([part]) if isinstance(part, int) else part for part in parts), axis=0)
    return g.op("Reshape", x, target, allowzero=1 if g.opset >= 14 and 0 not in parts and g.chance(0.3) else None)


def unsqueeze(g, x):
    return g.op("Unsqueeze", x, axes=[axis_of(g, x.rank + 1)])


def squeeze(g, x):
    return g.op(
        "Squeeze", x, axes=[g.pick(i for i, size in enumerate(x.shape) if size == 1)] if g.chance(0.9) else None
    )


def flatten(g, x):
    return g.op("Flatten", x, axis=g.pick(range(x.rank + 1)))


def expand(g, x):
    if g.chance(0.2):
        return g.op("Tile", x, repeats=[g.pick([1, 1, 2]) for _ in range(x.rank)])
    other = partner(g, x)
    y = g.op("Expand", x, shape=g.op("Shape", other) if g.chance(0.6) else broadcast_shape(g, x))
    return g.op(g.pick(["Add", "Mul"]), y, other) if g.chance(0.4) else y


def views(g, x):
    for _ in range(g.pick([2, 3, 4])):
        x = g.pick([reshape, reshape, transpose, transpose, unsqueeze, squeeze, flatten])(g, x)
    return x


def slices(g, x):
    for _ in range(g.pick([1, 1, 2])):
        axes = axes_of(g, x.rank)
        steps = [g.pick([1, 1, 1, 1, 2, -1, -2]) if g.opset >= 10 else 1 for _ in axes]
        starts = [g.pick([0, 0, 0, 1, 2, -1, -2] if step > 0 else [-1, -1, FAR, 1]) for step in steps]
        ends = [g.pick([FAR, FAR, FAR, -1, 2, 3, 100] if step > 0 else [-FAR, -FAR, 0]) for step in steps]
        if len(axes) == 1 and g.opset >= 10 and g.chance(0.3):
            other = g.pick(g.pool)
            ends = size_of(g, x, axes[0] % x.rank) if g.chance(0.5) else size_of(g, other, g.pick(range(other.rank)))
        x = g.op("Slice", x, starts=starts, ends=ends, axes=axes, steps=steps if g.opset >= 10 else None)
    return x


def split(g, x):
    """Parts of one value, by Split, Slices or Gathers, joined again."""
    axis = axis_of(g, x.rank)
    size = static(x.shape[axis])
    cuts = [0, *sorted(g.random.sample(range(1, size), min(size - 1, g.pick([1, 2])))), size]
    how = g.pick(["Split", "Slice", "Gather"])
    if how == "Split" and size > 1:
        parts = g.op("Split", x, axis=axis, split=np.diff(cuts).tolist(), results=len(cuts) - 1)
    elif how == "Gather" and size <= 4:
        parts = [g.op("Gather", x, g.constant([i]), axis=axis) for i in range(size)]
    else:
        ends = [end + g.pick([0] * 9 + [1]) for end in cuts[1:]]
        parts = [g.op("Slice", x, starts=[a], ends=[b], axes=[axis]) for a, b in zip(cuts, ends, strict=False)]
    if g.chance(0.6):
        parts = [g.op(g.pick(["Abs", "Neg"]), part) for part in parts]
    return g.op("Concat", *(parts if g.chance(0.7) else parts[::-1]), axis=axis)


def concat(g, x):
    axis = axis_of(g, x.rank)
    for _ in range(g.pick([1, 2])):
        like = [v for v in [x, *g.pool] if v.dtype == x.dtype and v.shape == x.shape]
        x = g.op("Concat", x, *(g.pick(like) for _ in range(g.pick([0, 1, 1, 2]))), axis=axis)
    return x


def pad(g, x, first_axis=0):
    require(x.rank > 0)
    pads = [g.pick([0, 0, 0, 1, 1, 2, -1]) if i % x.rank >= first_axis else 0 for i in range(2 * x.rank)]
    fill = g.constant(g.pick([0, 1]), x.dtype) if g.opset >= 11 and g.chance(0.3) else None
    mode = g.pick(["constant"] * 4 + ["edge", "reflect"])
    # ONNX Runtime leaves the result undefined where it has nothing to repeat.
    require(mode == "constant" or min(pads) >= 0)
    return g.op("Pad", x, pads=pads, mode=mode, constant_value=fill)


def positions(g, x, axis):
    length = g.op("Gather", g.op("Shape", x), g.constant(axis))
    return g.op("Range", g.constant(0), length, g.constant(g.pick([1, 1, 1, 2])))


def gather(g, x):
    axis = axis_of(g, x.rank)
    size = x.shape[axis] if isinstance(x.shape[axis], int) else 1
    options = [0, -1, [0], [-1, 0], list(range(size)), list(range(size))[::-1], [list(range(size))]]
    return g.op("Gather", x, positions(g, x, axis) if g.chance(0.25) else g.constant(g.pick(options)), axis=axis)


def sizes(g, x):
    """Arithmetic on dimensions, and what is made from them."""
    axis = g.pick(range(x.rank))
    n = positions(g, x, axis) if g.chance(0.3) else g.op("Shape", x) if g.chance(0.4) else size_of(g, x, axis)
    for _ in range(g.pick([0, 1, 2, 3])):
        other = size_of(g, x, g.pick(range(x.rank))) if g.chance(0.3) else g.constant(g.pick([-2, -1, 0, 1, 2, 3]))
        n = apply(g, g.pick([*BINARY, "Mod"]), n, other)
    how = g.pick(["plain", "compare", "fill", "hash"])
    if how == "hash":  # This wraps around.
        dtype = g.pick([np.int32, np.int64])
        n = g.op("Cast", n, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))
        for _ in "ab":
            n = g.op(
                "Mul",
                g.op("Add", n, g.constant(7, dtype)),
                g.constant(31337 if dtype == np.int32 else 2**31 - 1, dtype),
            )
        return g.op("Cast", g.op("Mod", n, g.constant(97, dtype)), to=x.element)
    if how == "compare":
        test = g.op(g.pick(["Equal", "Less", "GreaterOrEqual", "Greater"]), n, g.constant(g.pick([-1, 0, 1, 2])))
        return g.op("Where", test, g.constant(1), n)
    if how == "fill":
        fill = helper.make_tensor("", x.element, [1], [g.pick([0, 1])])
        return g.op(g.pick(["Add", "Mul"]), x, g.op("ConstantOfShape", g.op("Shape", x), value=fill))
    return n


def reduce(g, x):
    name, keepdims = g.pick(REDUCTIONS), g.pick([0, 1])
    for _ in range(g.pick([1, 2])):
        # On an empty input, ONNX Runtime's result has another shape than the standard's for a negative axis.
        axes = [axis % x.rank if 0 in x.data[-1].shape else axis for axis in axes_of(g, x.rank)]
        x = g.op(name, x, axes=axes if g.chance(0.9) else None, keepdims=keepdims)
        if g.chance(0.2):
            name, keepdims = g.pick(REDUCTIONS), g.pick([0, 1])
    return x


def softmax(g, x):
    return g.op(g.pick(["Softmax", "LogSoftmax"]), x, axis=axis_of(g, x.rank))


def affine(g, x):
    """What may fold into the weights before it."""
    for _ in range(g.pick([0, 1, 1, 2, 3])):
        if g.chance(0.25) and x.rank >= 2:
            x = g.op("BatchNormalization", x, *(g.weight([static(x.shape[1])], x.dtype, i == 3) for i in range(4)))
        else:
            shape = [static(x.shape[1]), *[1] * (x.rank - 2)] if x.rank > 2 and g.chance(0.5) else broadcast_shape(g, x)
            operands = [x, g.weight(shape, x.dtype)]
            x = apply(
                g, g.pick(["Add", "Add", "Mul", "Mul", "Sub", "Div"]), *(operands if g.chance(0.85) else operands[::-1])
            )
    return x


def linear(g, x):
    require(x.rank > 0)
    x = affine(g, x) if g.chance(0.2) else x
    inner, outer = static(x.shape[-1]), g.pick([1, 2, 4])
    if x.rank == 2 and g.chance(0.5):
        flip = g.pick([0, 1])
        bias = g.weight(g.pick([[outer], [1, outer], []]), x.dtype) if g.opset < 11 or g.chance(0.7) else None
        weights = g.weight([outer, inner] if flip else [inner, outer], x.dtype)
        return affine(
            g, g.op("Gemm", x, weights, C=bias, transB=flip, alpha=g.pick([1.0, 0.5]), beta=g.pick([1.0, 2.0, 0.0]))
        )
    weights = g.weight(g.pick([[inner, outer]] * 4 + [[inner], [1, inner, outer]]), x.dtype)
    if g.chance(0.2):
        weights = g.op(
            "Transpose", g.input([outer, inner], x.dtype) if g.chance(0.5) else g.weight([outer, inner], x.dtype)
        )
    if x.rank == 3 and g.chance(0.3):
        rows = affine(g, g.op("MatMul", g.op("Reshape", x, shape=[-1, inner]), weights))
        return g.op("Reshape", rows, g.op("Concat", size_of(g, x, 0), size_of(g, x, 1), g.constant([outer]), axis=0))
    y = affine(g, g.op("MatMul", x, weights))
    return g.op("Add", y, g.op("MatMul", g.op("Tanh", x), weights)) if g.chance(0.15) else y


def convolution(g, x):
    if x.rank not in (3, 4) or not isinstance(x.shape[1], int) or x.dtype.kind != "f":
        x = g.input(["N", g.pick([2, 4]), *g.pick([[5], [4, 4], [4, 2]])])
    x = pad(g, x, first_axis=2) if g.chance(0.4) else affine(g, x) if g.chance(0.2) else x
    require(all(0 not in array.shape[1:] for array in x.data))
    channels, spatial = static(x.shape[1]), x.rank - 2
    kernel, group = [g.pick([1, 2, 3]) for _ in range(spatial)], g.pick([1, 1, channels])
    window = {"strides": [g.pick([1, 1, 2])] * spatial}
    window |= g.pick([{}, {"pads": [g.pick([0, size // 2]) for size in kernel * 2]}, {"auto_pad": "SAME_UPPER"}])
    name = g.pick(["Conv", "Conv", "Conv", "ConvTranspose", "MaxPool", "AveragePool"])
    if name.endswith("Pool"):
        require(all(size >= k for array in x.data for size, k in zip(array.shape[2:], kernel, strict=True)))
        return g.op(
            name, x, kernel_shape=kernel, count_include_pad=g.pick([0, 1]) if name[0] == "A" else None, **window
        )
    outputs = group * g.pick([1, 2])
    shape = [outputs, channels // group] if name == "Conv" else [channels, outputs // group]
    bias = g.weight([outputs], x.dtype) if g.chance(0.5) else None
    return affine(g, g.op(name, x, g.weight(shape + kernel, x.dtype), B=bias, group=group, **window))


def attention(g, _):
    query, key, value = (g.input(["N", 2, "M", 4]) for _ in range(3))
    if g.chance(0.4):
        halves = [g.op("Slice", query, starts=[a], ends=[b], axes=[3]) for a, b in ((0, 2), (2, FAR))]
        turned = g.op("Concat", g.op("Neg", halves[1]), halves[0], axis=3)
        angles = g.input(["N", 1, "M", 2])
        angles = g.op("Concat", angles, angles if g.chance(0.8) else g.op("Neg", angles), axis=3)
        query = g.op("Add", g.op("Mul", query, g.op("Cos", angles)), g.op("Mul", turned, g.op("Sin", angles)))
    if g.chance(0.2):  # A row of zeros becomes NaN.
        query = g.op("Div", query, g.op("ReduceL2", query, axes=[3]))
    scores = g.op("MatMul", query, g.op("Transpose", key, perm=[0, 1, 3, 2]))
    scores = g.op(g.pick(["Mul", "Div"]), scores, g.constant(g.pick([0.5, 2, -1]), g.float))
    weights = g.op("Softmax", masked(g, scores) if g.chance(0.7) else scores, axis=g.pick([3, 3, 3, 2]))
    if g.chance(0.4):
        weights = g.op("Where", g.op("IsNaN", weights), g.constant(0, g.float), weights)
    return g.op("MatMul", weights, value)


def masked(g, scores):
    shape = g.pick([["N", 1, 1, "M"], ["M", "M"], ["N", 1, "M", "M"], ["M", 1]])
    if g.chance(0.4):
        return g.op("Add", scores, g.input(shape))
    keep, fill = g.input(shape, bool), g.constant(g.pick([-np.inf, -np.inf, np.finfo(g.float).min]), g.float)
    if g.chance(0.3):
        return g.op("Where", keep, scores, fill)
    return g.op("Add", scores, g.op("Where", keep, g.constant(0, g.float), fill))


def quantize(g, x):
    scale, zero = g.constant(0.0625, np.float32), g.constant(g.pick([0, 3]), np.int8)
    return g.op("DequantizeLinear", g.op("QuantizeLinear", x, scale, zero), scale, zero)


def on_constants(g, x):
    """Any motif on a constant, which is there to be folded."""
    constant = g.weight([g.pick([1, 2, 3, 4, 6]) for _ in range(g.pick([1, 2, 3]))], x.dtype)
    return g.pick(PLAIN)(g, g.pick(PLAIN)(g, constant))


def twice(g, x):
    """One motif with the same choices, or nearly so."""
    motif, state = g.pick(PLAIN), g.random.getstate()
    first = motif(g, x)
    g.random.setstate(state)
    return g.op("Max", first, motif(g, x))


PLAIN = [
    *[formula] * 8,
    *[elementwise, views, sandwich, reshape, slices, linear, convolution, sizes] * 2,
    *[cast, transpose, expand, split, concat, pad, gather, reduce, reduce, softmax, quantize],
]
