"""The pieces that random graphs are made of: what rules and passes look for, and things that are almost that.

A motif takes the graph and one of its values, and gives a new value.
"""

import ast
import math

import numpy as np
from onnx import helper
from random_graph import UnfitError, Value, require

FAR = 2**63 - 1
UNARY = "Abs Neg Relu Tanh Sigmoid Exp Log Sqrt Reciprocal Floor Ceil Round Sign Erf Sin Softplus Identity".split()
BINARY = "Add Sub Mul Div Min Max".split()
REDUCTIONS = "ReduceSum ReduceSum ReduceMin ReduceMax ReduceMean ReduceProd ReduceL2".split()

# A is the given value, other capitals are values that broadcast with it, and small letters are constants.
FORMULAS = """
    A+0; A-0; A*1; A/1; A**1; A*0; 0-A; A*-1; A-A; A/A; A*C+A*B; (A+k)+m; (A-k)+m; k-(A+m); A+-A; (A+B)+-A; A+-B; A--B
    (A+B)+(-A+C); A-k; A*C-A*B; A*C-B*C; Log(Exp(A)); Exp(Log(A)); Log(A**B); Log(Sqrt(A)); Log(Rsqrt(A)); Exp(A)**B
    A**2; A**-1; A**0.5; A**3; (A**2)**0.5; Sqrt(A*A); Rsqrt(A**-2); Rsqrt(1/A); Rsqrt(Reciprocal(A)); --A; Abs(-A)
    (A*k)*(B*m); (A*k)*m; (A/k)*m; (A*k)/m; (A/k)/m; (A*k+m)*n; Exp(A)*Exp(B); (Exp(A)*C)*Exp(B); Sqrt(A)*Sqrt(A)
    (Exp(A)*C)*(Exp(B)*D); (A*Sqrt(B))*(C*Sqrt(B)); (A*Sqrt(B))*Sqrt(B); Sqrt(A)*Sqrt(B); Rsqrt(A)*Rsqrt(A); A/Sqrt(A)
    (A*Rsqrt(B))*Rsqrt(B); (A*Rsqrt(B))*(C*Rsqrt(B)); Rsqrt(A)*Rsqrt(B); A*Rsqrt(A); Abs(A)*Abs(B); (Abs(A)*C)*Abs(B)
    (Abs(A)*C)*(Abs(B)*D); -A*k; -A/k; -A*-B; Exp(A)/Exp(B); A/Exp(B); A/B**k; A/Sqrt(B); A/Rsqrt(B); A/k; (A/B)/(C/D)
    (A/B)/C; A/(B/C); A*Reciprocal(B); A*(1/B); Max(Max(A,k),m); Min(Max(A,k),m); Max(A,0); Max(A,A); Relu(Relu(A))
    Abs(Relu(A)); Relu(Abs(A)); Floor(A*k*m); Floor(Ceil(A)); Where(A<B,C,C); Where(Not(A<B),A,B); Where(A<k,m,A)
    Where(Abs(A)<0,B,C); Where(IsNaN(A),0,A); Where(Equal(A,A),A,B); Where(And(A<B,k<m),A,B); Where(Or(A<B,k<m),B,k)
    A*Sigmoid(A); 1/(1+Exp(-A)); Log(1+Exp(A)); A*Tanh(Softplus(A)); A*Tanh(Log(Exp(A)+1)); Clip(A+3,0,6)/6
    A*Clip(A+3,0,6)/6; Clip(Clip(A,-1,1),0.5,2); Clip(Relu(A),-1,6); Relu(Clip(A,-2,-1)); Sum(A); Sum(A,B,k)
    A*0.5*(1+Erf(A/1.4142135)); A*(Erf(A*0.70710678)+1)*0.5; 0.5*A*(1+Tanh(0.79788456*(A+0.044715*A**3)))
    (A-Mean(A))/Sqrt(Mean((A-Mean(A))**2)+0.00001)*k+m; A*Rsqrt(Mean(A**2)+0.00001)*k; A/Sqrt(Mean(A*A)+0.001)
    Total(-A); Total(A*k); Total(A/k); Exp(A)/Total(Exp(A)); Log(Softmax(A)); Where(IsNaN(Softmax(A)),0,Softmax(A))
"""
TREES = [ast.parse(text.strip(), mode="eval").body for text in FORMULAS.strip().replace("\n", ";").split(";")]
SYMBOLS = {ast.Add: "Add", ast.Sub: "Sub", ast.Mult: "Mul", ast.Div: "Div", ast.Pow: "Pow", ast.Lt: "Less"}


def axis_of(g, rank):
    axis = g.pick(range(rank))
    return axis - rank if g.opset >= 11 and g.chance(0.4) else axis


def axes_of(g, rank):
    axes = g.random.sample(range(rank), g.pick(range(1, min(rank, 2) + 1)))
    return [axis - rank if g.opset >= 11 and g.chance(0.3) else axis for axis in axes]


def static(size):
    require(isinstance(size, int) and size > 0)
    return size


def broadcast_shape(g, x):
    """Of a constant that broadcasts with `x`, and now and then widens it."""
    if g.chance(0.5):
        return []
    shape = [size if isinstance(size, int) and g.chance(0.6) else 1 for size in x.shape][g.pick(range(x.rank + 1)) :]
    return [g.pick([1, 2]), *[1] * (x.rank - len(shape)), *shape] if g.chance(0.1) else shape


def partner(g, x):
    """A value that broadcasts with `x`."""
    fitting = [
        value
        for value in g.pool
        if value.dtype == x.dtype
        and all(a == b or 1 in (a, b) for a, b in zip(value.shape[::-1], x.shape[::-1], strict=False))
    ]
    return g.pick(fitting) if fitting and g.chance(0.7) else g.input(broadcast_shape(g, x), x.dtype, g.chance(0.5))


def apply(g, name, *operands):
    x = operands[0]
    if name == "Rsqrt":
        return g.op("Reciprocal", g.op("Sqrt", x))
    if name in ("Mean", "Total"):
        return g.op("ReduceMean" if name == "Mean" else "ReduceSum", x, axes=[x.rank - 1 if g.chance(0.9) else 0])
    if name in ("Div", "Mod") and x.dtype.kind != "f":
        require(all(array.all() for array in operands[1].data))
    return g.op(name, *(operands[::-1] if name in ("Add", "Mul") and g.chance(0.5) else operands))


def formula(g, x):
    tree = g.pick(TREES)
    text = ast.unparse(tree)
    if any(word in text for word in ("qrt", "Log", "**")) and g.chance(0.5):
        x = g.op(g.pick(["Abs", "Exp", "Sigmoid", "Relu"]), x)
    known, slip = {"A": x}, g.pick([0, 0, 0.15])

    def build(node):
        key = ast.unparse(node)
        if key not in known or g.chance(slip):
            known[key] = build_anew(node, key)
        return known[key]

    def build_anew(node, key):
        if key.lstrip("-")[0].isdigit() and isinstance(node, ast.Constant | ast.UnaryOp):
            shape = broadcast_shape(g, x) if "Clip" not in text and g.chance(0.2) else []
            return g.constant(np.full(shape, float(key) + (0.25 if g.chance(slip) else 0)), x.dtype)
        if isinstance(node, ast.Name):
            return partner(g, x) if key.isupper() else g.weight(broadcast_shape(g, x), x.dtype)
        if isinstance(node, ast.UnaryOp):
            return g.op("Neg", build(node.operand))
        if isinstance(node, ast.Call):
            return apply(g, node.func.id, *map(build, node.args))
        if isinstance(node, ast.Compare):
            return g.op("Less", build(node.left), build(node.comparators[0]))
        return apply(
            g, g.pick(BINARY) if g.chance(slip) else SYMBOLS[type(node.op)], build(node.left), build(node.right)
        )

    return build(tree)


def elementwise(g, x):
    if x.dtype.kind == "b":
        return g.op("Not", x) if g.chance(0.4) else g.op(g.pick(["And", "Or", "Xor"]), x, partner(g, x))
    if g.chance(0.4):
        return g.op(g.pick(UNARY), x)
    other = partner(g, x) if g.chance(0.5) else g.weight(broadcast_shape(g, x), x.dtype)
    name = g.pick([*BINARY, *BINARY, "Less", "GreaterOrEqual", "Equal", "Mod"])
    return apply(g, name, *g.random.sample([x, other], 2))


def cast(g, x):
    for _ in range(g.pick([1, 2, 2])):
        to = np.dtype(g.pick([g.float, g.float, x.dtype, "float32", "float16", "float64", "int32", "int64", "bool"]))
        x = g.op("Cast", x, to=helper.np_dtype_to_tensor_dtype(to))
    return x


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
    how = g.pick(["plain", "compare", "fill"])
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
    channels, spatial = x.shape[1], x.rank - 2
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
    scores = g.op("MatMul", query, g.op("Transpose", key, perm=[0, 1, 3, 2]))
    scores = g.op(g.pick(["Mul", "Div"]), scores, g.constant(g.pick([0.5, 2, -1]), g.float))
    if g.chance(0.6):
        scores = g.op("Add", scores, g.input(g.pick([["N", 1, 1, "M"], ["M", "M"], ["N", 1, "M", "M"], ["M", 1]])))
    return g.op("MatMul", g.op("Softmax", scores, axis=g.pick([3, 3, 3, 2])), value)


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
    test, graphs = condition(g, x), {}
    for name in ("then_branch", "else_branch"):
        with g.scope() as nodes:
            graphs[name] = subgraph(
                g, nodes, [], [some_steps(g, x, [formula, elementwise, slices, branch, loop]) for _ in "ab"]
            )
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


PLAIN = [
    *[formula] * 8,
    *[elementwise, views, sandwich, reshape, slices, linear, convolution, sizes] * 2,
    *[cast, transpose, expand, split, concat, pad, gather, reduce, reduce, softmax, quantize],
]
MOTIFS = [*PLAIN, attention, on_constants, on_constants, on_constants, twice, branch, branch, loop, loop]


def is_ordinary(value):
    return all((np.abs(array.astype(np.float64)) <= 1e3).all() for array in value.data if value.name[0] == "v")


def grow(g):
    """Adds motifs to an empty graph. Gives its outputs, each with the laxest `--math` level that must preserve it."""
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
        if not all(map(is_ordinary, made)):
            # An integer made of NaN or of a huge number is undefined.
            if result.dtype.kind == "f" and all(
                node.op_type not in ("Cast", "Loop", "If") for node in g.nodes[first_node:]
            ):
                only_nan = not any((np.abs(a) > 1e3).any() for v in made if v.dtype.kind == "f" for a in v.data)
                outputs[result] = "safe" if only_nan else "exact"
            continue
        if g.chance(0.8):
            outputs.pop(x, None)
        outputs[result] = "fast"
        if g.chance(0.25):
            inner = g.values[g.pick(g.nodes[first_node:] or g.nodes).output[0]]
            if inner.name[0] == "v" and inner in made:
                outputs[inner] = "fast"
                g.pool.append(inner)
        g.pool.append(result)
    return outputs
