"""Element-wise motifs."""

import ast

import numpy as np
from onnx import helper

from .graph import require

UNARY = "Abs Neg Relu Tanh Sigmoid Exp Log Sqrt Reciprocal Floor Ceil Round Sign Erf Sin Softplus Identity".split()  # noqa: SIM905
BINARY = "Add Sub Mul Div Min Max".split()  # noqa: SIM905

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
        require(x.rank > 0)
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
