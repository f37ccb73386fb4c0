"""The branches and loop bodies that two nodes have in common, and which of them have run."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
import onnx

from .graph import Node
from .runner import RefusedError, Values, some

Lookup: TypeAlias = Callable[[str], Any]
_BRANCHES = {True: "then_branch", False: "else_branch"}
_MOST_TRIES = 3


@dataclass
class Body:
    """A subgraph of each model, with values for its own inputs."""

    place: str
    key: str
    parent: Node
    """The original's."""
    original: onnx.GraphProto
    result: onnx.GraphProto
    outputs: list[tuple[str, str]]
    """The original's and the result's, of those that correspond."""
    is_reached: bool
    given: dict[str, str] = field(default_factory=dict)
    original_feed: Values = field(default_factory=dict)
    result_feed: Values = field(default_factory=dict)


def _place(node: Node, attribute: str, within: str) -> str:
    """`within` is the place of the node's own graph, since sibling branches may use the same names."""
    return f'the {attribute} of "{node.proto.name or node.outputs[0]}"' + (within and f" in {within}")


def _truth(value: Any) -> bool:
    return bool(np.all(value))


def _outputs(node: Node, other: Node, twins: Mapping[str, str], names: tuple[str, str]) -> list[tuple[str, str]]:
    original, result = other.bodies[names[0]].output, node.bodies[names[1]].output
    ports = {name: port for port, name in enumerate(other.proto.output)}
    first = int(node.op == "Loop")  # Its body gives the condition first.
    paired = ((ports[twins[name]], port) for port, name in enumerate(node.proto.output) if twins.get(name) in ports)
    pairs = [(original[first + old].name, result[first + new].name) for old, new in paired]
    # What a loop carries only for itself is known by its name.
    named = {each.name for each in original} if first else set()
    return list(dict.fromkeys([*pairs, *((each.name, each.name) for each in result if each.name in named)]))


def first_iteration(node: Node, value: Lookup) -> tuple[Values, bool]:
    """The inputs of a Loop's body, and whether the loop gets that far."""
    count, condition, *carried = (
        value(name) if name else None for name in [*node.inputs, "", ""][: max(2, len(node.inputs))]
    )
    inputs = node.bodies["body"].input
    ranks = [len(each.type.tensor_type.shape.dim) for each in inputs[:2]]
    values = [np.zeros([1] * ranks[0], np.int64), np.ones([1] * ranks[1], bool), *carried]
    is_reached = (count is None or _truth(count > 0)) and (condition is None or _truth(condition))
    return {each.name: first for each, first in zip(inputs, values, strict=True)}, is_reached


def bodies_of(
    node: Node, other: Node, twins: Mapping[str, str], value: Lookup, original_value: Lookup, within: str
) -> Iterator[Body]:
    """For the result's `node` and the original's `other`. A branch that is taken comes first."""
    if node.op == "If":
        taken = _truth(original_value(other.inputs[0])), _truth(value(node.inputs[0]))
        for is_reached in True, False:
            # The result may have negated the condition and swapped the branches.
            names = _BRANCHES[taken[0] == is_reached], _BRANCHES[taken[1] == is_reached]
            graphs = other.bodies[names[0]], node.bodies[names[1]]
            yield Body(
                _place(node, names[1], within),
                "/".join(names),
                other,
                *graphs,
                _outputs(node, other, twins, names),
                is_reached,
            )
    elif node.op == "Loop":
        (feed, is_reached), (own, _) = first_iteration(other, original_value), first_iteration(node, value)
        given = {name: name for name in own.keys() & feed.keys() if np.array_equal(own[name], feed[name])}
        graphs, outputs = (other.bodies["body"], node.bodies["body"]), _outputs(node, other, twins, ("body", "body"))
        # After one iteration, the two hold the same only if they started from the same.
        if len(given) == len(own) or (len(own) == len(feed) and all(map(np.array_equal, own.values(), feed.values()))):
            yield Body(_place(node, "body", within), "body", other, *graphs, outputs, is_reached, given, feed, own)


@dataclass
class Coverage:
    """Subgraphs, by their places in the result."""

    reached: set[str] = field(default_factory=set)
    unchanged: dict[str, None] = field(default_factory=dict)
    changed: dict[str, None] = field(default_factory=dict)
    run_alone: set[str] = field(default_factory=set)
    waiting: dict[str, list[Callable[[], Any]]] = field(default_factory=dict)

    def note_unpaired(self, node: Node, condition: Any, within: str) -> None:
        self.changed |= dict.fromkeys(_place(node, name, within) for name in _BRANCHES.values())
        self.reached.add(_place(node, _BRANCHES[_truth(condition)], within))

    def defer(self, body: Body, compare: Callable[[], Any]) -> None:
        """For a body that these inputs do not reach. Others may yet."""
        self.changed[body.place] = None
        if len(tries := self.waiting.setdefault(body.place, [])) < _MOST_TRIES:
            tries.append(compare)

    def run_unreached(self, announce: Callable[[str], None]) -> None:
        """Compares each body that no input has reached by itself, on the values around it."""
        while self.waiting:
            place, tries = self.waiting.popitem()
            for compare in tries if place not in self.reached else ():
                announce(f"{place}, run by itself")
                try:
                    compare()
                except RefusedError:
                    continue
                self.run_alone.add(place)

    def remarks(self) -> Iterator[str]:
        missed = [place for place in self.changed if place not in self.reached]
        for what, places in (
            (
                "no input reached these, so they were run by themselves",
                [each for each in missed if each in self.run_alone],
            ),
            ("these never ran, and were not compared", [each for each in missed if each not in self.run_alone]),
            ("these never ran, and are unchanged", [each for each in self.unchanged if each not in self.reached]),
        ):
            if places:
                yield f"{what}: {some(places)}"


def note_unchanged(node: Node, condition: Any, within: str, coverage: Coverage) -> None:
    coverage.unchanged |= dict.fromkeys(_place(node, name, within) for name in _BRANCHES.values())
    coverage.reached.add(_place(node, _BRANCHES[_truth(condition)], within))
