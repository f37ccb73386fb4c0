"""Between numpy arrays or attribute values, and the flat forms that the native module works with."""

import math
from collections.abc import Sequence
from typing import Any, get_args, get_origin

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ._native import Graph
from ._types import ElementType

# The bits of the types that ONNX packs. numpy gives each element a byte.
PACKED_WIDTHS = {
    ElementType.UINT2: 2,
    ElementType.INT2: 2,
    ElementType.UINT4: 4,
    ElementType.INT4: 4,
    ElementType.FLOAT4_E2M1FN: 4,
    ElementType.FLOAT6_E2M3FN: 6,
    ElementType.FLOAT6_E3M2FN: 6,
}

# In the order of the alternatives of the C++ `AttributeValue`, where their lists follow, and then lists of lists.
SINGLE_KINDS: tuple[Any, ...] = (int, float, bool, str, bytes, np.ndarray, ElementType, Graph)
KINDS: tuple[Any, ...] = (*SINGLE_KINDS, *(list.__class_getitem__(kind) for kind in (*SINGLE_KINDS, list[int])))


def to_array(number: int, shape: Sequence[int], data: Any, copy: bool) -> NDArray[Any]:
    """`data` is a list of strings, or a read-only array of bytes."""
    element_type = ElementType(number)
    if element_type is ElementType.STRING:
        array = np.array(data, object)
    elif width := PACKED_WIDTHS.get(element_type):
        bits = np.unpackbits(data, count=math.prod(shape) * width, bitorder="little").reshape(-1, width)
        array = np.packbits(bits, axis=1, bitorder="little").view(element_type.dtype)
    else:
        array = (data.copy() if copy else data).view(element_type.dtype)
    array = array.reshape(shape)
    if not copy:
        array.flags.writeable = False
    return array


def from_array(value: ArrayLike) -> tuple[int, tuple[int, ...], Any]:
    """The element type, the shape, and a list of bytes objects or a contiguous array of bytes."""
    array = np.asarray(value)
    element_type = ElementType.of(array.dtype)
    if element_type is ElementType.STRING:
        if not all(isinstance(item, str | bytes) for item in array.flat):
            raise TypeError("a tensor holds numbers of one type, or strings")
        return element_type, array.shape, [item.encode() if isinstance(item, str) else item for item in array.flat]
    if not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder("="))
    data = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    if width := PACKED_WIDTHS.get(element_type):
        data = np.packbits(np.unpackbits(data[:, None], axis=1, count=width, bitorder="little"), bitorder="little")
    return element_type, array.shape, data


def kind_number(kind: Any) -> int:
    if kind not in KINDS:
        raise TypeError(f"an attribute cannot be of kind {kind!r}")
    return KINDS.index(kind)


def _kind_of(value: Any) -> Any:
    if isinstance(value, list | tuple | range):
        kinds = {_kind_of(item) for item in value} or {int}
        if kinds == {int, float}:
            return list[float]
        if len(kinds) > 1:
            raise TypeError(f"the items of an attribute are all of one kind, unlike those of {value!r}")
        return list.__class_getitem__(kinds.pop())
    if isinstance(value, np.dtype | type):
        return ElementType
    if isinstance(value, np.generic):
        value = value.item()
    # A bool and an element type are ints too.
    return next((kind for kind in (bool, ElementType, *SINGLE_KINDS) if isinstance(value, kind)), type(value))


def _normalise(value: Any, kind: Any) -> Any:
    if get_origin(kind) is list:
        if isinstance(value, str | bytes):
            raise TypeError(f"{value!r} is no {kind}")
        return [_normalise(item, get_args(kind)[0]) for item in value]
    if kind is ElementType:
        return int(ElementType.of(value))
    if kind is np.ndarray:
        return value
    if _kind_of(value) is not kind and (kind, _kind_of(value)) != (float, int):
        raise TypeError(f"{value!r} is no {kind.__name__}")
    if kind is int and not -(2**63) <= value < 2**63:
        raise OverflowError(f"{value} does not fit the 64 bits of an attribute")
    return value if kind is Graph else kind(value)


def from_attribute(value: Any, kind: Any) -> tuple[int, Any]:
    """The number of the value's kind, and the value in built-in types. `kind` may be None."""
    kind = kind or _kind_of(value)
    return kind_number(kind), _normalise(value, kind)
