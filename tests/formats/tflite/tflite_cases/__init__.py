"""Single TFLite operators, across their options and element types."""

from tflite_operands import restart

from . import arithmetic, arrays, layers, quantized
from .case import CASES

__all__ = ["CASES"]

restart()
for family in (
    *(arithmetic.elementwise, arithmetic.binary, arithmetic.reductions, arrays.slices, arrays.rearrangements),
    *(layers.feed_forward, layers.recurrent, layers.suppression),
    *(quantized.mixed_precision, quantized.integer_cells, quantized.wide_activations),
):
    family()
for element in ("int8", "uint8", "int16"):
    quantized.of_type(element)
