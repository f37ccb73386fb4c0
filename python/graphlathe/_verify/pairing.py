"""Which values of two graphs correspond, and the steps into which those cut the result."""

import itertools
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache, cached_property

import onnx
from onnx import helper

from .graph import Graph, Node
from .onnx_graph import opset_of
from .program import Program

_HALF_SUFFIX = "_fp16"


@dataclass(eq=False)
class Step:
    """Nodes of the result that are run together. With `cuts`, they end a segment."""

    graph: Graph
    nodes: list[Node]
    cuts: list[str]
    """The outputs of the last node that have a twin."""
    is_unchanged: bool
    """Whether it is one node that the original has too, with the same weights, so that it need not run."""
    inputs: list[str]
    outputs: list[str] = field(default_factory=list)
    ready: int = -1
    """The position of the original's last node that must have run before it."""

    @cached_property
    def program(self) -> Program:
        return Program(self.graph, self.nodes, self.outputs)


@cache
def _version(op: str, domain: str, opset: int) -> int:
    """The opset that last changed an operator."""
    return onnx.defs.get_schema(op, opset, domain).since_version if onnx.defs.has(op, opset, domain) else opset


def _operator(graph: Graph, node: Node) -> tuple[int, Hashable]:
    """Its version, and all else that says what a node does to its inputs."""
    model, proto = graph.file.model, node.proto
    domain = "" if proto.domain == "ai.onnx" else proto.domain
    attributes = sorted((each.name, _attribute(each)) for each in proto.attribute)
    functions = [each.SerializeToString() for each in model.functions] if domain else []
    return _version(node.op, domain, opset_of(model, domain)), (node.op, domain, *attributes, *functions)


def _attribute(attribute: onnx.AttributeProto) -> bytes | str:
    if attribute.type in (attribute.INT, attribute.INTS, attribute.FLOAT, attribute.FLOATS):
        return repr(helper.get_attribute_value(attribute))
    return attribute.SerializeToString()


class Pairing:
    """Values are paired by name, then by structure. A pair is a claim, which running the models puts to the test."""

    def __init__(self, original: Graph, result: Graph, given: Mapping[str, str]) -> None:
        """`given` pairs the inputs. The outputs are paired in their order."""
        self.original, self.result = original, result
        self.twins = {**given, **dict(zip(result.outputs, original.outputs, strict=True))}
        """By the result's name: the original's."""
        self.guessed: set[str] = set()
        """Twins that are only read alike. A rewrite may well have put another value there."""
        self._same_constants: dict[tuple[str, str], bool] = {}
        self._pair_by_name(set(given.values()))
        self._pair_forward()
        self._pair_backward()
        self._cut()

    def drop(self, names: set[str]) -> None:
        """For values that turned out to mean something else than their twins."""
        self.twins = {name: twin for name, twin in self.twins.items() if name not in names}
        self._cut()

    def counterpart(self, node: Node) -> Node | None:
        """The original's node of the same type that gives the twin of an output."""
        found = (self.original.producers.get(self.twins.get(name, "")) for name in node.outputs)
        return next((each for each in found if each and each.op == node.op), None)

    def same_input(self, name: str, other: str) -> bool:
        if name not in self.result.constants or other not in self.original.constants:
            return self._source(self.twins[name]) == self._source(other) if name in self.twins else not (name or other)
        if (name, other) not in self._same_constants:
            tensors = self.result.constants[name], self.original.constants[other]
            self._same_constants[name, other] = self.result.file.holds_same(tensors[0], self.original.file, tensors[1])
        return self._same_constants[name, other]

    def _source(self, name: str) -> str:
        """What a value of the original is a copy of."""
        while (node := self.original.producers.get(name)) and node.op == "Identity":
            if node.inputs[0] not in self.original.producers:
                break
            name = node.inputs[0]
        return name

    def same_condition(self, node: Node, other: Node) -> bool:
        """Whether two If nodes decide by one value, negated or not. Otherwise their branches may be unrelated."""

        def chain(graph: Graph, name: str) -> Iterator[str]:
            yield name
            if (maker := graph.producers.get(name)) and maker.op in ("Cast", "Identity", "Not"):
                yield from chain(graph, maker.inputs[0])

        names = itertools.product(chain(self.result, node.inputs[0]), chain(self.original, other.inputs[0]))
        return any(self.same_input(*pair) for pair in names)

    def is_alike(self, node: Node, other: Node, in_any_version: bool = False) -> bool:
        ports = len(node.inputs), [bool(name) for name in node.proto.output]
        other_ports = len(other.inputs), [bool(name) for name in other.proto.output]
        (version, operator), (other_version, wanted) = _operator(self.result, node), _operator(self.original, other)
        return ports == other_ports and operator == wanted and (in_any_version or version == other_version)

    def _is_same(self, node: Node, other: Node) -> bool:
        read = zip(node.inputs + node.captured, other.inputs + other.captured, strict=True)
        return self.is_alike(node, other) and all(self.same_input(*names) for names in read)

    def _pair_by_name(self, inputs: set[str]) -> None:
        for name in self.result.producers.keys() - self.twins.keys():
            for twin in name, name.removesuffix(_HALF_SUFFIX):
                if twin in self.original.producers or twin in inputs:
                    is_copy = self.result.producers[name].op == "Identity"
                    self.twins.setdefault(name, twin if is_copy else self._source(twin))

    def _pair_forward(self) -> None:
        """The same node on the same inputs gives the same values."""

        def key(graph: Graph, node: Node, twins: Mapping[str, str] | None) -> Hashable:
            def part(name: str) -> Hashable:
                if name in graph.constants:
                    return graph.file.content(graph.constants[name])[:32].tobytes()
                return name if twins is None or not name else twins.get(name)

            return node.op, *map(part, node.inputs)

        unpaired = [node for node in self.result.nodes if self.twins.keys().isdisjoint(node.outputs)]
        types, index = {node.op for node in unpaired}, defaultdict(list)
        for node in self.original.nodes:
            if node.op in types:
                index[key(self.original, node, None)].append(node)
        for node in unpaired:
            candidates = index.get(key(self.result, node, self.twins), [])[:8]
            if other := next((each for each in candidates if self._is_same(node, each)), None):
                self.twins.update(zip(node.outputs, other.outputs, strict=True))

    def _pair_backward(self) -> None:
        """Where two nodes that end in twins differ in one input alone, those inputs are likely twins."""
        taken = set(self.twins.values())
        for node in reversed(self.result.nodes):
            other = self.counterpart(node)
            if not other or self.twins.keys() >= set(self.result.inputs_of([node])) or not self.is_alike(node, other):
                continue
            open_ports = [names for names in zip(node.inputs, other.inputs, strict=True) if not self.same_input(*names)]
            if len(open_ports) != 1 or open_ports[0][0] in self.twins or open_ports[0][1] in taken:
                continue
            name, twin = open_ports[0]
            if name in self.result.producers and twin in self.original.producers:
                self.twins[name] = twin
                self.guessed.add(name)
                if node.op != "Identity":  # A second match in a row is no chance.
                    self.guessed.difference_update(node.outputs if len(node.inputs) > 1 else ())

    def _step(self, nodes: list[Node]) -> Step:
        last = nodes[-1]
        cuts = [name for name in last.outputs if name in self.twins]
        other = self.counterpart(last) if len(nodes) == 1 else None
        is_unchanged = other is not None and [self.twins.get(name) for name in last.outputs] == other.outputs
        is_unchanged = is_unchanged and other is not None and self._is_same(last, other)
        return Step(self.result, nodes, cuts, is_unchanged, self.result.inputs_of(nodes))

    def _cut(self) -> None:
        steps: list[Step] = []
        makers: dict[str, Step] = {}

        def is_made(_: Node, name: str) -> bool:
            return name in makers

        for node in self.result.nodes:
            if self.twins.keys().isdisjoint(node.outputs):
                continue
            cone = self.result.cone(node.outputs, is_made)
            # A node with subgraphs stands alone, so that all that they read is at hand.
            for nodes in filter(None, (cone[:-1], cone[-1:]) if node.bodies else (cone,)):
                steps.append(step := self._step(nodes))
                step.outputs += step.cuts
                twins = (self.original.producers.get(self.twins.get(name, "")) for name in step.cuts + step.inputs)
                earlier = [makers[name].ready for name in step.inputs if name in makers]
                step.ready = max([-1, *earlier, *(twin.position for twin in twins if twin)])
                for name in step.inputs:
                    if name in makers and name not in makers[name].outputs:
                        makers[name].outputs.append(name)
                makers |= {name: step for each in nodes for name in each.outputs}
        self.steps = sorted(steps, key=lambda step: step.ready)
        self.last_reads = {name: time for time, step in enumerate(self.steps) for name in step.inputs}
        self._find_lifetimes()

    def _find_lifetimes(self) -> None:
        """For each of the original's values, the last step that needs it: as a twin, or to run a segment again."""
        self.kept_until = dict.fromkeys(self.original.outputs, len(self.steps) + 1)
        self.cut_twins = set(self.twins.values())
        compared: dict[str, int] = {}
        for time, step in enumerate(self.steps):
            compared |= {self.twins[name]: time for name in step.cuts}
            for twin in filter(None, map(self.twins.get, step.cuts + step.inputs)):
                self.kept_until[twin] = max(time, self.kept_until.get(twin, -1))
        for node in reversed(self.original.nodes):
            time = max(compared.get(name, -1) for name in node.outputs)
            for name in node.reads:
                if name in self.cut_twins or node.bodies or name not in self.original.producers:
                    self.kept_until[name] = max(time, self.kept_until.get(name, -1))
                if name not in self.cut_twins:
                    compared[name] = max(time, compared.get(name, -1))

    def original_segment(self, name: str) -> list[Node]:
        """The original's nodes that give the twin of a cut."""
        twin = self.twins[name]
        return (
            self.original.cone([twin], lambda _, read: read in self.cut_twins)
            if twin in self.original.producers
            else []
        )
