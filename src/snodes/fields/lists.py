"""One list of a dynamic node, as `x[prefix]` gives it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from snodes.errors import ArgumentError, KernelTypeError
from snodes.fields.scopes import in_either_scope
from snodes.frontend.assignment import scalars_of
from snodes.frontend.compound import TupleType, Type, assemble, leaves
from snodes.frontend.references import fitted
from snodes.ir.builder import current
from snodes.ir.statements import int32, when
from snodes.ir.types import i32
from snodes.ir.values import Value, cast
from snodes.layout.actions import Deactivate
from snodes.layout.kinds.dynamic import Append, Dynamic, Erase, Length, Shorten
from snodes.layout.packing import Meant, joined
from snodes.layout.storage import Place
from snodes.runtime.compiled import Routines


class List:
    """`element` is the type of what the `places` hold together, or None to take it from each value."""

    __slots__ = ("_element", "_first", "_level", "_places", "_prefix", "_routines", "_shift")

    def __init__(
        self,
        level: Dynamic,
        prefix: Sequence[Any],
        shift: tuple[int, ...],
        routines: Routines,
        element: Type | None,
        places: Sequence[Place],
    ) -> None:
        self._level, self._prefix, self._routines = level, prefix, routines
        self._shift, self._first = shift[: len(prefix)], (*shift, 0)[len(prefix)]
        self._element, self._places = element, tuple(places)

    def __getstate__(self) -> Any:
        raise ArgumentError("this stands for one list of a field; copy the field, or read the items")

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        raise ArgumentError("this stands for one list of a field; use the field's `to_numpy(lo=, hi=)`")

    def _run(self, name: str, body: Any, *more: tuple[Type, Any], returns: Type | None = None) -> Any:
        key = (name, self._shift, self._first, len(more))
        return in_either_scope(self._routines, key, body, self._prefix, *more, returns=returns)

    def length(self) -> Any:
        """How many items there are."""
        action = Length(self._level, self._shift)
        return self._run("length", lambda at: action.request("query", i32, at), returns=i32)

    def append(self, val: Any = None) -> Any:
        """Adds an item atomically, and gives its index. A full list is an error, and gives -1."""

        def body(at: list[Value], *item: Any) -> Value:
            given = list(zip(self._places if item else (), scalars_of(item), strict=True))
            stores = joined((place, fitted(place, x)) for place, x in given)
            places, scalars = tuple(place for place, _ in stores), [x for _, x in stores]
            index = Append(self._level, self._shift, places).request("change", i32, [*at, *scalars])
            for place, x in given if current().differentiates else ():
                with when((index >= 0) & place.dtype.is_float):
                    Meant(place).write([*at, index + int32(self._first)], x)
            return index + int32(self._first) * int32(index >= 0)

        if val is None:
            return self._run("append", body, returns=i32)
        if self._element is not None:
            return self._run("append", body, (self._element, val), returns=i32)
        scalars = scalars_of(val.tolist() if hasattr(val, "tolist") else val)
        if len(scalars) != len(self._places):
            raise KernelTypeError(f"an item of this list is {len(self._places)} scalars, not {len(scalars)}")
        return self._run(
            "append", body, (TupleType([place.dtype for place in self._places]), scalars), returns=i32
        )

    def pop(self) -> Any:
        """Removes the last item and gives it. It must not race with `append`."""
        element = self._element
        assert element is not None

        def body(at: list[Value]) -> Any:
            last = Shorten(self._level, self._shift).request("change", i32, at)
            item = [place.read([*at, last + int32(self._first)]) for place in self._places]
            with when(last >= 0):
                Erase(self._level.items, (*self._shift, 0)).perform([*at, last])
            return assemble(element, map(cast, item, leaves(element)))

        return self._run("pop", body, returns=element)

    def deactivate(self) -> None:
        """Empties the list."""
        self._run("deactivate", Deactivate(self._level, self._shift).perform)
