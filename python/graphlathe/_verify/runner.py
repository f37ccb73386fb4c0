"""What verifying needs of a runtime. The module `FORMAT_runner` gives it for a format, through `open_runner`."""

import itertools
import json
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Values: TypeAlias = dict[str, Any]
"""By name: arrays, and for ONNX also lists, dictionaries and None."""
Case: TypeAlias = list[Values]
"""Inputs or outputs of runs in a row: one, or several for a model with state."""


class UnverifiedError(Exception):
    """The comparison cannot be made. The arguments are the cause, then notes on what to do."""


class DataError(Exception):
    """The user's file does not fit the model. The arguments are the cause, then notes."""


class MismatchError(Exception):
    """The result is not its original. The arguments are the cause, then notes."""

    def __init__(self, *arguments: str, values: Sequence[str] = ()) -> None:
        super().__init__(*arguments)
        self.values = values
        """The values of the first bad segment, in both models, from its end backward."""

    def caused(self, cause: str) -> "MismatchError":
        return MismatchError(cause, *self.args[1:], values=self.values)

    def noting(self, *notes: str) -> "MismatchError":
        return MismatchError(*self.args, *notes, values=self.values)


class RefusedError(Exception):
    """The original does not take these inputs. The arguments are why, and whether it takes none of their types."""


@dataclass(frozen=True)
class Port:
    """An input or an output, under the name that it has in the ONNX result."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int | str | None, ...] | None = None
    """A dynamic dimension is its name, or None. None as a whole where the rank is unknown."""
    quantization: tuple[float, int] | None = None
    """Scale and zero point of stored integers. Where the result has floats here, values are converted by it."""
    step: float = 0.0
    """Of a quantised model's output: one step in the output's own values, so 1 for stored integers."""
    containers: tuple[str, ...] = ()
    """What holds the tensors, outermost first: `seq`, `optional` or `map`."""


@dataclass(frozen=True)
class State:
    """What the original keeps between runs, and the result takes as an input and gives as an output."""

    input: str
    output: str
    first_value: Array


@dataclass(frozen=True)
class KeptTensor:
    """An inner value of a quantised model."""

    name: str
    scale: float
    steps: Array
    """The stored integers, less the zero point."""
    is_exact: bool
    """Whether its operator rounds the real result, and does not approximate it."""


@dataclass(frozen=True)
class Selection:
    """Which part of the original counts: what the user chose, and the names that the result has."""

    signature: str = ""
    tags: Sequence[str] = ()
    inputs: Sequence[str] = ()
    outputs: Sequence[str] = ()
    result_is_quantised: bool = False
    result_inputs: Sequence[Port] = ()
    result_outputs: Sequence[Port] = ()
    result_metadata: dict[str, str] = field(default_factory=dict)

    def states(self) -> list[State]:
        """Those that the result's metadata lists."""
        ports, states = {port.name: port for port in self.result_inputs}, []
        for link in json.loads(self.result_metadata.get("graphlathe.state", "[]")):
            if port := ports.get(link["input"]):
                shape = [size if isinstance(size, int) else 1 for size in port.shape or ()]
                states.append(State(port.name, link["output"], np.resize(np.array(link["first"], port.dtype), shape)))
        return states


class Runner(ABC):
    """A model on its own runtime, in its own layout and types."""

    runtime: str
    """For the summary, as in `LiteRT 2.1.0`."""
    inputs: Sequence[Port]
    outputs: Sequence[Port]
    states: Sequence[State] = ()
    """They are not among `inputs` and `outputs`. A model with state is compared over five runs in a row."""
    time_limit: float | None = None
    """In seconds. Where the runtime can stop a run, one that takes longer raises `TimeoutError`."""
    unsorted_top_ks = 0
    """How many TopK operators it has that leave the order open. They run as if they did not."""

    @abstractmethod
    def run(self, feed: Values) -> Values:
        """One run. Any exception means that the model does not take these inputs."""

    def reset(self) -> None:  # noqa: B027
        """Puts the state back to its first values."""

    def play(self, case: Case) -> Case:
        """Runs in a row, from the first state."""
        self.reset()
        return [self.run(feed) for feed in case]

    def spread(self) -> dict[str, float]:
        """By output: how far the runtime's own kernel sets were apart in the last run, in the output's own values.

        The result may be twice that far from `run`, or two of the output's steps.
        """
        return {}

    def kept_tensors(self) -> list[KeptTensor]:
        """The quantised inner values of the last run, in the order in which they were computed."""
        return []


def some(items: Iterable[str]) -> str:
    """The first few, for a note."""
    shown = list(itertools.islice(items, 7))
    return ", ".join(shown[:6]) + (", ..." if len(shown) > 6 else "")
