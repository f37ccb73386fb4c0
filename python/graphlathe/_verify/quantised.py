"""Running a quantised result in segments, each of which starts from the values that LiteRT has kept.

Two right kernels may round an element to neighbouring steps, and each later layer magnifies that. So wherever the
result quantises a value to within rounding of one of the original's, it goes on from the original's.
"""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from .graph import Graph, Node, label
from .program import chunks_of
from .runner import Array, KeptTensor, MismatchError, Values

_MOST_STEPS = 2
_MOST_BIAS = 0.6  # Of a step. Rounding errs both ways, and a wrong zero point in one.
_LEAST_FOR_BIAS = 32
_MOST_PERMUTED_RANK = 5


def _layouts(values: Array, shape: tuple[int, ...]) -> Iterator[Array]:
    """The ways in which a conversion may have arranged the values."""
    yield values.reshape(shape)
    values = values.squeeze()
    for order in itertools.permutations(range(values.ndim if values.ndim <= _MOST_PERMUTED_RANK else 0)):
        if [values.shape[axis] for axis in order] == [size for size in shape if size != 1]:
            yield values.transpose(order).reshape(shape)


def _is_rounding(expected: Array, actual: Array) -> bool:
    errors = actual - expected
    is_biased = errors.size >= _LEAST_FOR_BIAS and abs(errors.mean()) > _MOST_BIAS
    return bool(np.abs(errors).max(initial=0) <= _MOST_STEPS and not is_biased)


class QuantisedSegments:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self.kept: Sequence[KeptTensor] = ()
        """Of the original, on the inputs that `run` is about to get."""
        self.cuts: set[str] = set()
        self._parts = chunks_of(graph, lambda node: self._is_cut(graph.nodes[node.position - 1]))
        self._lasts = [*(graph.nodes[first.position - 1] for first, _ in self._parts[1:]), graph.nodes[-1]]
        self._last_reads = {name: index for index, (_, part) in enumerate(self._parts) for name in part.inputs}

    def _is_cut(self, node: Node) -> bool:
        parameters = [self._graph.constants.get(name) for name in node.inputs[1:]]
        return node.op == "QuantizeLinear" and all(each is not None and np.prod(each.dims) == 1 for each in parameters)

    def run(self, feed: Values) -> Values:
        values, is_in_step = dict(feed), True
        for index, ((_, program), last) in enumerate(zip(self._parts, self._lasts, strict=True)):
            values = {name: value for name, value in values.items() if self._last_reads.get(name, index) >= index}
            made = program.run(values)
            values |= {name: made[name] for name in made if name in self._last_reads or name in self._graph.outputs}
            if self._is_cut(last) and made[name := last.outputs[0]].size:
                twin = self._twin(last, made[name], is_in_step)
                is_in_step &= twin is not None
                values[name] = made[name] if twin is None else twin
        return {label(name): values[name] for name in self._graph.outputs}

    def _twin(self, node: Node, stored: Array, is_in_step: bool) -> Array | None:
        """The original's value, in the result's layout and type. `is_in_step` says that all before it had one."""
        scale, zero_point = [*(self._graph.file.array(self._graph.constants[n]).item() for n in node.inputs[1:]), 0][:2]
        name, steps = node.outputs[0], stored.astype(np.int32) - zero_point
        alike = [each for each in self.kept if each.scale == scale and each.steps.size == steps.size]
        named = [each for each in alike if each.name and (name + "/~").startswith(each.name + "/~")]
        layouts = (layout for each in named or alike for layout in _layouts(each.steps, steps.shape))
        if close := [layout for layout in layouts if _is_rounding(layout, steps)]:
            self.cuts.add(name)
            nearest, limits = min(close, key=lambda each: np.abs(each - steps).sum()), np.iinfo(stored.dtype)
            return np.clip(nearest + zero_point, limits.min, limits.max).astype(stored.dtype, order="C")
        if is_in_step and len(named) == 1 and named[0].is_exact:
            expected, actual = np.sort(named[0].steps, axis=None), np.sort(steps, axis=None)  # In whatever layout.
            if not _is_rounding(expected, actual):
                errors = actual - expected
                raise MismatchError(
                    f'"{named[0].name}" differs from the original\'s',
                    f"it is off by {np.abs(errors).max()} steps or more, and by {errors.mean():.2g} on average",
                    f'the first value that differs is "{name}", from {node}',
                    values=[name, node.inputs[0]],
                )
        return None
