"""The inputs that a random graph runs on: those of its worlds, and some that are hard on a rewrite."""

from dataclasses import dataclass

import numpy as np

# The standard does not say what these make of a NaN, and ONNX Runtime's answer depends on the order of the elements.
ORDERING = {"ReduceMax", "ReduceMin", "MaxPool"}


@dataclass
class Feed:
    kind: str
    arrays: dict

    @property
    def is_ordinary(self):
        return self.kind != "extreme"

    @property
    def is_empty(self):
        return any(array.size == 0 for array in self.arrays.values())


def with_rows(array, fill, numbers):
    """About half of its rows become `fill`."""
    return np.where(numbers.random((*array.shape[:-1], 1)[: array.ndim]) < 0.5, fill, array).astype(array.dtype)


def zero_rows(array, numbers):
    """In a mask, these are the rows that are masked throughout."""
    return with_rows(array, 0, numbers) if array.dtype.kind == "f" or (array.dtype == bool and array.ndim) else array


def large(array, numbers):
    factor = 4 if array.dtype == np.float16 else numbers.choice([1, 40, 40, 5000])
    return np.array(array * factor, array.dtype) if array.dtype.kind == "f" else array


def extreme(array, numbers):
    if array.dtype.kind != "f" or numbers.random() < 0.3:
        return array
    if numbers.random() < 0.3:
        return with_rows(array, -np.inf, numbers)
    special = numbers.choice([np.inf, -np.inf, np.nan, np.finfo(array.dtype).max / 2], array.shape)
    return np.where(numbers.random(array.shape) < 0.2, special, array).astype(array.dtype)


def feeds_of(g, model, seed):
    plain, numbers = g.feeds(model), np.random.default_rng(seed)
    changes = {"zero rows": zero_rows, "large": large, "extreme": extreme}
    return [Feed("plain", arrays) for arrays in plain] + [
        Feed(kind, {name: change(array, numbers) for name, array in plain[0].items()})
        for kind, change in changes.items()
    ]


def is_defined(model, values):
    """Whether the standard says what each node of the main graph gives, where it meets these values."""
    for node in model.graph.node:
        source, result = values.get(node.input[0] if node.input else ""), values[node.output[0]]
        if source is None or source.dtype.kind != "f":
            continue
        if node.op_type in ORDERING and np.isnan(source).any():
            return False
        if (
            result.dtype.kind in "iu"
            and node.op_type not in ("Shape", "Size")
            and not (abs(source.astype(float)) < 2**31).all()
        ):
            return False
    return True
