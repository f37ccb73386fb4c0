"""The ONNX result, dressed as its original: the same layouts, types and hidden state."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from .onnx_runner import OnnxRunner
from .runner import Port, Runner, Values
from .tolerance import is_inexact


@dataclass(frozen=True)
class Changes:
    """Where the result is meant to differ from the original."""

    inputs_as_nchw: Sequence[str] = ()
    outputs_as_nchw: Sequence[str] = ()
    fixed_feed: Mapping[str, Any] = field(default_factory=dict)
    """Inputs that only the result has, such as the token of an obfuscated model."""


def _among(name: str, names: Sequence[str]) -> bool:
    return name in names or name.removesuffix(":0") in names or f"{name}:0" in names


def _is_dequantised(original: Port, result: Port) -> bool:
    return original.quantization is not None and is_inexact(result.dtype) and not is_inexact(original.dtype)


def _type_name(port: Port) -> str:
    return " of ".join([*port.containers, "string" if port.dtype.kind in "OUS" else port.dtype.name])


class Adapter(Runner):
    def __init__(self, result: OnnxRunner, original: Runner, changes: Changes) -> None:
        self.result, self._original, self._changes = result, original, changes
        self._compute: Callable[[Values], Values] = result.run
        self.runtime = result.runtime
        hidden = {*changes.fixed_feed, *(name for state in original.states for name in (state.input, state.output))}
        self.inputs = [port for port in result.inputs if port.name not in hidden]
        self.outputs = [port for port in result.outputs if port.name not in hidden]
        self._ports = {port.name: port for port in (*result.inputs, *result.outputs)}
        self._state: Values = {}

    def around(self, result: OnnxRunner) -> "Adapter":
        return Adapter(result, self._original, self._changes)

    def computing(self, compute: Callable[[Values], Values]) -> "Adapter":
        """One that runs the result's graph in another way."""
        adapter = self.around(self.result)
        adapter._compute = compute
        return adapter

    def interface_faults(self) -> list[str]:
        faults = []
        for side, wanted, found in (
            ("inputs", self._original.inputs, self.inputs),
            ("outputs", self._original.outputs, self.outputs),
        ):
            before, after = ([port.name for port in ports] for ports in (wanted, found))
            in_order = isinstance(self._original, OnnxRunner)
            if before != after and (in_order or set(before) != set(after)):
                faults.append(f"the original's {side} are {', '.join(before)}; the result's are {', '.join(after)}")
                continue
            for port in wanted:
                twin = self._ports[port.name]
                known = port.dtype.itemsize > 0 and twin.dtype.itemsize > 0
                if known and _type_name(port) != _type_name(twin) and not _is_dequantised(port, twin):
                    faults.append(
                        f'"{port.name}" is {_type_name(port)} in the original, and {_type_name(twin)} in the result'
                    )
        return faults

    def common_inputs(self) -> list[Port]:
        """The original's inputs, with the sizes that the result has fixed."""
        ports = []
        for port in self._original.inputs:
            shape = self._ports[port.name].shape
            if shape and _among(port.name, self._changes.inputs_as_nchw):
                shape = (shape[0], *shape[2:], shape[1])
            if port.shape is not None and shape is not None and len(shape) == len(port.shape):
                pairs = zip(port.shape, shape, strict=True)
                shape = tuple(new if not isinstance(old, int) and isinstance(new, int) else old for old, new in pairs)
            elif port.shape is not None:
                shape = port.shape
            ports.append(replace(port, shape=shape))
        return ports

    def tied_sizes(self) -> dict[tuple[str, int], int]:
        """By input and axis: the size at which the result has fixed another dimension of the same name."""
        dimensions = [
            (old.name, axis, symbol, size)
            for old, new in zip(self._original.inputs, self.common_inputs(), strict=True)
            for axis, (symbol, size) in enumerate(zip(old.shape or (), new.shape or (), strict=False))
            if isinstance(symbol, str)
        ]
        fixed = {symbol: size for _, _, symbol, size in dimensions if isinstance(size, int)}
        return {(name, axis): fixed[symbol] for name, axis, symbol, _ in dimensions if symbol in fixed}

    def reset(self) -> None:
        self.result.reset()
        self._state = {}

    def _first_state(self, feed: Values) -> Values:
        """Where the batch was made dynamic, each sample has a state."""
        if not self._original.states:
            return {}
        fixed = ((port.name, port.shape[0]) for port in self._original.inputs if port.shape)
        copies = max((len(feed[name]) // size for name, size in fixed if isinstance(size, int) and size), default=1)
        state = {each.input: each.first_value for each in self._original.states}
        is_free = {name: not isinstance((self._ports[name].shape or (0,))[0], int) for name in state}
        return {name: np.concatenate([value] * copies) if is_free[name] else value for name, value in state.items()}

    def run(self, feed: Values) -> Values:
        feed = {**feed, **(self._state or self._first_state(feed)), **self._changes.fixed_feed}
        for port in self._original.inputs:
            if port.quantization and _is_dequantised(port, twin := self._ports[port.name]):
                scale, zero_point = port.quantization
                feed[port.name] = np.asarray((feed[port.name].astype(np.float64) - zero_point) * scale, twin.dtype)
            if _among(port.name, self._changes.inputs_as_nchw):
                feed[port.name] = np.ascontiguousarray(np.moveaxis(feed[port.name], -1, 1))
        values = self._compute(feed)
        self._state = {state.input: values[state.output] for state in self._original.states}
        for port in self._original.outputs:
            if _among(port.name, self._changes.outputs_as_nchw):
                values[port.name] = np.moveaxis(values[port.name], 1, -1)
            if port.quantization and _is_dequantised(port, self._ports[port.name]):
                (scale, zero_point), limits = port.quantization, np.iinfo(port.dtype)
                stored = np.clip(np.rint(values[port.name] / scale) + zero_point, limits.min, limits.max)
                values[port.name] = np.asarray(stored, port.dtype)
        return values
