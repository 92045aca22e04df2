"""How `Vector.field(...)` and its like reach fields and arrays, which are built on the front end."""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple


class Makers(NamedTuple):
    field: Callable[..., Any]
    ndarray: Callable[..., Any]
    matrix_type: Callable[[int, int | None, Any], Any]


class Declaring:
    """The layer that has fields hands in its makers as it is imported."""

    makers: ClassVar[Makers]
