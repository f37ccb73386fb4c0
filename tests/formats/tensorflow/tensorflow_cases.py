"""How a case for a TensorFlow operator is written: `case("Add Sub", x=x(2, 3), y=normal(3))`."""

import functools
import importlib
from dataclasses import dataclass

import numpy as np
from tensorflow_oracle import integers, normal, tf


@dataclass
class Fed:
    """An operand that is an input of the graph. All others are constants."""

    array: np.ndarray
    fixed: int = 0  # How many of its last dimensions are static even in a dynamic graph.

    def dynamic_shape(self):
        return [size if axis >= self.array.ndim - self.fixed else None for axis, size in enumerate(self.array.shape)]


@dataclass
class Case:
    op: str
    arguments: dict
    results: int | None  # How many of the outputs count.
    tolerance: float

    def fed(self):
        return [leaf for leaf in tf.nest.flatten(self.arguments) if isinstance(leaf, Fed)]

    def __call__(self, *inputs):
        remaining = iter(inputs)
        arguments = tf.nest.map_structure(
            lambda leaf: next(remaining) if isinstance(leaf, Fed) else leaf, self.arguments
        )
        return tf.nest.flatten(getattr(tf.raw_ops, self.op)(**arguments))[: self.results]


CASES = []


def case(ops, results=None, tolerance=None, **arguments):
    for op in ops.split():
        made = Case(op, arguments, results, tolerance or 2e-5)
        if any(leaf.array.dtype == np.float16 for leaf in made.fed()):
            made.tolerance = 1e-2
        CASES.append(made)


@functools.cache
def all_cases():
    for family in ("array", "layer"):
        importlib.import_module(f"tensorflow_{family}_cases").add_all()
    return CASES


def x(*shape, dtype="float32"):
    if dtype == "bool":
        return Fed(integers(0, 2, *shape, dtype=dtype))
    if dtype.startswith("float"):
        return Fed(normal(*shape, dtype=dtype))
    return Fed(integers(0 if dtype.startswith("u") else -9, 10, *shape, dtype=dtype))


def fed(values, dtype="float32"):
    return Fed(np.array(values, dtype))


def ints(values, dtype="int32"):
    """Indices or sizes, whose last dimension decides ranks."""
    return Fed(np.array(values, dtype), 1)
