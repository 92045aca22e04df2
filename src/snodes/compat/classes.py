"""Taichi has a class for each sort of element, where snodes has one `Field` and one `Ndarray`."""

from collections.abc import Callable
from typing import Any

from snodes.fields.field import Field
from snodes.frontend.compound import MatrixType, StructType
from snodes.frontend.matrix import Matrix, Vector
from snodes.ir.types import DType
from snodes.runtime.ndarray import Ndarray


class _Sort(type):
    """A class whose instances are those that pass a test."""

    _holds: Callable[[Any], bool]

    def __instancecheck__(cls, thing: Any) -> bool:
        return cls._holds(thing)


def _field(name: str, element: type) -> type:
    def holds(thing: Any) -> bool:
        return isinstance(thing, Field) and isinstance(thing._type, element)

    return _Sort(name, (), {"_holds": holds, "__doc__": "For `isinstance`: a field of such elements."})


def _array(name: str, rank: int, make: Callable[..., Any]) -> type:
    def holds(thing: Any) -> bool:
        return isinstance(thing, Ndarray) and len(thing.element_shape) == rank

    def new(_: type, *ordered: Any, **named: Any) -> Any:
        return make(*ordered, **named)

    return _Sort(name, (), {"_holds": holds, "__new__": new, "__doc__": "An ndarray of such elements."})


ScalarField, MatrixField = _field("ScalarField", DType), _field("MatrixField", MatrixType)
StructField = _field("StructField", StructType)
ScalarNdarray = _array("ScalarNdarray", 0, lambda dtype, arr_shape: Ndarray(dtype, arr_shape))
VectorNdarray, MatrixNdarray = (
    _array("VectorNdarray", 1, Vector.ndarray),
    _array("MatrixNdarray", 2, Matrix.ndarray),
)
