"""The plain data of the graph API, which the native module builds and takes apart."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, IntEnum
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from ._errors import usage_error

if TYPE_CHECKING:
    import numpy as np

    from ._native import Node, Value

Dimension: TypeAlias = int | str | None


class ElementType(IntEnum):
    """The type of a tensor's elements, with ONNX's number."""

    UNDEFINED = 0
    FLOAT32 = 1
    UINT8 = 2
    INT8 = 3
    UINT16 = 4
    INT16 = 5
    INT32 = 6
    INT64 = 7
    STRING = 8
    BOOL = 9
    FLOAT16 = 10
    FLOAT64 = 11
    UINT32 = 12
    UINT64 = 13
    COMPLEX64 = 14
    COMPLEX128 = 15
    BFLOAT16 = 16
    FLOAT8_E4M3FN = 17
    FLOAT8_E4M3FNUZ = 18
    FLOAT8_E5M2 = 19
    FLOAT8_E5M2FNUZ = 20
    UINT4 = 21
    INT4 = 22
    FLOAT4_E2M1FN = 23
    FLOAT8_E8M0FNU = 24
    UINT2 = 25
    INT2 = 26
    FLOAT6_E2M3FN = 27
    FLOAT6_E3M2FN = 28

    @classmethod
    def of(cls, value: Any) -> "ElementType":
        """From a numpy type, a name such as `"int8"`, or ONNX's number."""
        if isinstance(value, int):
            return cls(value)
        name = value if isinstance(value, str) else ""
        if isinstance(value, type) or hasattr(value, "itemsize"):
            import numpy as np

            dtype = np.dtype(value)
            name = "string" if dtype.kind in "OSUT" else dtype.name
        if name.upper() not in cls.__members__:
            raise usage_error("bad-argument", f"there is no element type {value!r}")
        return cls[name.upper()]

    @property
    def dtype(self) -> "np.dtype[Any]":
        """The numpy type. Those that numpy lacks, from bfloat16 on, need the `ml_dtypes` package."""
        import numpy as np

        if self < ElementType.BFLOAT16:
            return np.dtype(object if self is ElementType.STRING else str(self))
        import ml_dtypes

        dtype: np.dtype[Any] = np.dtype(getattr(ml_dtypes, str(self)))
        return dtype

    def __str__(self) -> str:
        return self.name.lower()

    def __repr__(self) -> str:
        return f"ElementType.{self.name}"


class Layout(str, Enum):
    """What the axes of a value mean. `ND` says nothing about them."""

    ND = "ND"
    NCHW = "NCHW"
    NHWC = "NHWC"
    NCDHW = "NCDHW"
    NDHWC = "NDHWC"

    def __repr__(self) -> str:
        return f"Layout.{self.name}"


class Quantization(NamedTuple):
    """real = scale * (stored - zero_point), with one pair for the tensor or one for each index along `axis`."""

    scales: Sequence[float]
    zero_points: Sequence[int]
    axis: int = 0


def _to_shape(shape: Sequence[Dimension] | None) -> tuple[Dimension, ...] | None:
    return None if shape is None else tuple(shape)


@dataclass(frozen=True, init=False, repr=False)
class Descriptor:
    """What is known of a value. To change a field, use `dataclasses.replace`. ONNX files keep the first two only."""

    element_type: ElementType
    shape: tuple[Dimension, ...] | None
    """A size, a name or None for each dimension; None where the rank is unknown."""
    layout: Layout
    origin_element_type: ElementType
    """This and the next two: as in the source model."""
    origin_shape: tuple[Dimension, ...] | None
    origin_layout: Layout
    quantization: Quantization | None

    def __init__(
        self,
        element_type: Any = ElementType.UNDEFINED,
        shape: Sequence[Dimension] | None = None,
        layout: Layout | str = Layout.ND,
        origin_element_type: Any = ElementType.UNDEFINED,
        origin_shape: Sequence[Dimension] | None = None,
        origin_layout: Layout | str = Layout.ND,
        quantization: Quantization | None = None,
    ) -> None:
        if quantization is not None:
            quantization = Quantization(tuple(quantization[0]), tuple(quantization[1]), quantization[2])
        vars(self).update(
            element_type=ElementType.of(element_type),
            shape=_to_shape(shape),
            layout=Layout(layout),
            origin_element_type=ElementType.of(origin_element_type),
            origin_shape=_to_shape(origin_shape),
            origin_layout=Layout(origin_layout),
            quantization=quantization,
        )

    def __repr__(self) -> str:
        defaults = vars(Descriptor(self.element_type, self.shape))
        others = "".join(f", {key}={value!r}" for key, value in vars(self).items() if value != defaults[key])
        return f"Descriptor({str(self.element_type)!r}, {self.shape!r}{others})"


class Endpoint(NamedTuple):
    """One end of an edge: a node, and the index of its input or output."""

    node: "Node"
    port: int


class Match(NamedTuple):
    """One place where a pattern matches."""

    nodes: "list[Node]"
    """The outermost first."""
    values: "dict[str, Value]"
    """By the names that the pattern gives them."""
