"""Gives fields' scalars their places, several to a word if they are packed, and writes those as one."""

from __future__ import annotations

import copy
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from snodes.errors import LayoutError
from snodes.ir.builder import current
from snodes.ir.quantised import Fixed, Float, Integer
from snodes.ir.small import Small
from snodes.ir.types import UNSIGNED, DType, Number, in_memory, u1, u8
from snodes.ir.values import Value, cast, constant
from snodes.layout.codecs import Codec, SharedExponent, Sharer, Single
from snodes.layout.level import Level
from snodes.layout.storage import Place, Storage, places_in, wide_type


class Member(NamedTuple):
    """A scalar that is to be placed."""

    name: str
    kind: DType
    background: Number


class Group(NamedTuple):
    """Scalars that go into one word."""

    members: Sequence[Member]
    shares_exponent: bool = False

    @property
    def bits(self) -> int:
        kinds = [member.kind for member in self.members]
        if not self.shares_exponent:
            return sum(kind.bits for kind in kinds)
        floats = [kind for kind in kinds if isinstance(kind, Float)]
        if not floats or floats != kinds or len({kind.exp for kind in floats}) > 1:
            raise LayoutError(f"a shared exponent needs `quant.float` fields with one `exp`, not {kinds}")
        return floats[0].exp + sum(kind.frac for kind in floats)


def word_type(bits: object) -> DType:
    if not isinstance(bits, int) or bits not in UNSIGNED:
        raise LayoutError(f"`max_num_bits` must be 8, 16, 32 or 64, not {bits!r}")
    return UNSIGNED[bits]


def check_room(groups: Iterable[Group], dtype: DType, cells: int = 1, taken: int = 0) -> None:
    if (bits := taken + sum(group.bits for group in groups)) * cells > dtype.bits:
        what = f"{cells} cells of {bits} bits" if cells > 1 else f"fields of {bits} bits in all"
        raise LayoutError(f"{what} do not fit in a word of {dtype.bits}; see `max_num_bits`")


def place_alone(member: Member, level: Level, shift: Sequence[int]) -> Place:
    place = Place(member.name, in_memory(member.kind), level, shift)
    if isinstance(member.kind, Small) or repr(member.background) not in ("0", "0.0"):
        place.codec = Single(wide_type(place.kind), place.kind, 0, member.background)
        place.given_background = member.background
    return place


def place_in_word(groups: Sequence[Group], dtype: DType, level: Level, shift: Sequence[int]) -> list[Place]:
    """In a new word of this type, or in the one that the level's cells share."""
    if level.shared_word:
        word = level.places[0].word if level.places else Place("word", level.shared_word, level, shift)
        assert isinstance(word, Place)
        check_room(groups, word.kind, level.count, word.bits_used)
    else:
        word = Place("word", dtype, level, shift)
    places = []
    for group in groups:
        for member, codec in zip(group.members, _codecs(group, word), strict=True):
            places.append(place := Place(member.name, in_memory(member.kind), level, shift))
            place.codec, place.packed_into, place.given_background = codec, word, member.background
        word.bits_used += group.bits
    return places


def _codecs(group: Group, word: Place) -> Iterator[Codec]:
    wide, first = wide_type(word.kind), word.bits_used
    if group.shares_exponent:
        kinds = [member.kind for member in group.members if isinstance(member.kind, Float)]
        shared = SharedExponent(wide, kinds, first, [member.background for member in group.members])
        yield from (Sharer(shared, position) for position in range(len(kinds)))
        return
    for _, kind, background in group.members:
        yield Single(wide, Integer(1, False, u8) if kind is u1 else kind, first, background)
        first += kind.bits


def _view(place: Place, key: object, kind: DType, codec: Codec) -> Place:
    """Another way into the place's word. It is made once, since compiled code knows a place by identity."""
    if (key, place.shift) not in place.word.views:
        view = place.word.views[key, place.shift] = copy.copy(place)
        view.kind, view.dtype, view.codec, view.packed_into = kind, kind.computed, codec, place.word
        view.views = {}
    return place.word.views[key, place.shift]


def exact(place: Place) -> Place:
    """A place whose values can be read and written back with no change. A float may have too few digits."""
    if isinstance(place.kind, Fixed) and isinstance(place.codec, Single):
        return _view(place, ("steps", place.codec.mask), place.kind.digits, place.codec.of_steps())
    return place


def carrier(place: Place) -> DType:
    """The narrowest type of array that holds the values of an `exact` place."""
    kind = place.kind
    return kind.narrowest if isinstance(kind, Integer) else kind.computed if isinstance(kind, Float) else kind


def raw_places(level: Level) -> list[Place]:
    """The fewest places through which all the level's values can be copied."""
    found = (exact(x) if level.shared_word or not x.packed_into else x.word for x in places_in(level))
    return list(dict.fromkeys(found))


def joined(stores: Iterable[tuple[Place, Value]]) -> list[tuple[Place, Value]]:
    """Stores to one cell, with those that share a word made into one.

    That spares atomics. It also lets floats choose their shared exponent by the new values alone.
    """
    by_word: dict[object, dict[Place, Value]] = defaultdict(dict)
    for place, x in stores:
        by_word[place.word, place.shift][place] = cast(x, place.dtype)
    return [store for values in by_word.values() for store in _joined_in_word(values)]


def _joined_in_word(values: dict[Place, Value]) -> Iterator[tuple[Place, Value]]:
    first = next(iter(values))
    if len(values) == 1 or first.codec is None:
        yield from values.items()
        return
    mask, bits = 0, constant(first.codec.wide, 0)
    sharers: dict[SharedExponent, dict[int, Place]] = defaultdict(dict)
    for place, x in values.items():
        if isinstance(place.codec, Sharer):
            sharers[place.codec.group][place.codec.position] = place
        elif place.codec:
            mask, bits = mask | place.codec.mask, bits | place.codec.bits_for(x, bits)
    for group, places in sharers.items():
        if len(places) < len(group.kinds):
            yield from ((place, values[place]) for place in places.values())
        else:
            mask, bits = mask | group.mask, bits | group.bits_for([values[places[n]] for n in sorted(places)])
    if mask:
        yield _view(first, mask, bits.dtype, Codec(bits.dtype, mask)), bits


class Meant(Storage):
    """Only derivatives see it. A store to it says which float went into a word or a list's new item."""

    def __init__(self, place: Place) -> None:
        super().__init__(place.name, place.kind)
        self.place = place


def write_all(places: Iterable[Place], indices: Sequence[Value], values: Iterable[Value]) -> None:
    given = list(zip(places, values, strict=True))
    for place, x in (stores := dict(joined(given))).items():
        place.write(indices, x)
    for place, x in given if current().differentiates else ():
        if place.dtype.is_float and place not in stores:
            Meant(place).write(indices, x)


def write_backgrounds(places: Iterable[Place], indices: Sequence[Value]) -> None:
    chosen = list(map(exact, places))
    write_all(chosen, indices, (place.background for place in chosen))
