"""What a node can be asked to place: fields, and words into which fields are packed."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Protocol

from snodes.errors import LayoutError, Withholding
from snodes.layout.level import Level
from snodes.layout.packing import Group, Member, check_room, place_alone, place_in_word, word_type
from snodes.layout.storage import Place


class Placeable(Protocol):
    """A field, as a node sees it."""

    _components: Sequence[Any]


def placeables(given: Sequence[Any]) -> list[Placeable]:
    """Lists are spread out. None of the fields may have been placed."""
    flat = [each for x in given for each in (x if isinstance(x, list | tuple) else [x])]
    if strange := [each for each in flat if not hasattr(each, "_components")]:
        raise LayoutError(f"only fields can be placed, not {strange[0]!r}")
    components = [component for each in flat for component in each._components]
    if any(each.node for each in components) or len(set(components)) < len(components):
        raise LayoutError("a field can be placed only once")
    return flat


def _members(fields: Sequence[Placeable]) -> list[Member]:
    return [Member(x.name, x.dtype, x.background) for each in fields for x in each._components]


class BitpackedFields(Withholding):
    """One word of `max_num_bits` bits in each cell. `place` fields in it, and then place it in a node."""

    def __init__(self, max_num_bits: int) -> None:
        self._dtype = word_type(max_num_bits)
        self._groups: list[Group] = []
        self._components: list[Any] = []

    def place(self, *fields: Any, shared_exponent: bool = False) -> None:
        """Packs the fields into the word. With `shared_exponent`, they are floats with one between them."""
        flat = placeables([self, *fields])[1:]
        if any(isinstance(each, BitpackedFields) for each in flat):
            raise LayoutError("a word holds fields, and no other word")
        groups = [*self._groups, Group(_members(flat), bool(shared_exponent))]
        check_room(groups, self._dtype)
        self._groups = groups
        self._components += [component for each in flat for component in each._components]


def make_places(things: Sequence[Placeable], level: Level, shift: Sequence[int]) -> list[Place]:
    """One for each component, in order."""
    groups = [x._groups if isinstance(x, BitpackedFields) else [Group(_members([x]))] for x in things]
    if level.shared_word:
        return place_in_word([group for each in groups for group in each], level.shared_word, level, shift)
    places = []
    for thing, own in zip(things, groups, strict=True):
        if isinstance(thing, BitpackedFields):
            places += place_in_word(own, thing._dtype, level, shift)
        else:
            places += [place_alone(member, level, shift) for member in own[0].members]
    return places
