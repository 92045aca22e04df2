"""Several of a kernel's arguments under one name."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from snodes.errors import ArgumentError
from snodes.frontend.compound import Compound, as_type, convert
from snodes.frontend.matrix import KernelAttributeError
from snodes.ir.types import DType


class ArgPack:
    """Named arguments that a kernel takes as one. `types.argpack` makes their type."""

    _members: dict[str, Any]

    def __init__(self, members: dict[str, Any]) -> None:
        self.__dict__["_members"] = members

    def __getattr__(self, name: str) -> Any:
        members = self.__dict__.get("_members", {})
        others = {"keys": list(members), "items": members.items()}
        if name not in members and name not in others:
            raise KernelAttributeError(f"this argpack has no member {name!r}")
        return (others | members)[name]

    def __setattr__(self, name: str, new: Any) -> None:
        if name not in self._members:
            raise KernelAttributeError(f"this argpack has no member {name!r}")
        self._members[name] = new

    __getitem__, __setitem__ = __getattr__, __setattr__

    def to_dict(self) -> dict[str, Any]:
        """The members by name."""
        return {name: x.to_dict() if isinstance(x, ArgPack) else x for name, x in self._members.items()}


class ArgPackType:
    def __init__(self, members: dict[str, Any]) -> None:
        self.members = members

    def __call__(self, *ordered: Any, **named: Any) -> ArgPack:
        given = dict(zip(self.members, ordered, strict=False)) | named
        if len(ordered) + len(named) != len(self.members) or given.keys() != self.members.keys():
            raise ArgumentError(f"this argpack takes each of {list(self.members)} once")
        for name, kind in self.members.items():
            if isinstance(kind, Compound) or kind is float or (isinstance(kind, DType) and kind.is_float):
                given[name] = convert(as_type(kind), given[name])
        return ArgPack({name: given[name] for name in self.members})


def annotations_in(name: str, annotation: Any) -> Iterator[tuple[str, Any]]:
    """The plain arguments that one stands for."""
    if not isinstance(annotation, ArgPackType):
        yield name, annotation
        return
    for member, kind in annotation.members.items():
        yield from annotations_in(f"{name}.{member}", kind)


def values_in(name: str, annotation: Any, given: Any) -> Iterator[Any]:
    if not isinstance(annotation, ArgPackType):
        yield given
        return
    if not isinstance(given, ArgPack) or given._members.keys() != annotation.members.keys():
        raise ArgumentError(f"argument `{name}` takes an argpack of {list(annotation.members)}")
    for member, kind in annotation.members.items():
        yield from values_in(f"{name}.{member}", kind, given._members[member])


def repacked(annotation: Any, values: Iterator[Any]) -> Any:
    if not isinstance(annotation, ArgPackType):
        return next(values)
    return ArgPack({name: repacked(kind, values) for name, kind in annotation.members.items()})
