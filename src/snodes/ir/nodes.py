"""The IR: one node class, and the table of what each opcode means.

A task runs as many *groups*, each worked on by a *team*: a thread block on a GPU, the vector lanes of
one thread on a CPU. Code outside `lanes` is the same for the whole team and has no effect on memory.
A variable declared outside `lanes` and set inside is private to each member of the team.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from types import NoneType, UnionType
from typing import Any, NamedTuple

from snodes.errors import Span
from snodes.ir.types import DType, Number, u1

FLOATING = ("const", "param", "argument")
"""These stand in no block, and are visible everywhere."""
PADDING = 64
TICKS = 2
"""How far the clock goes on for each launch. A launch has an odd time, and its prelude the one before."""
FEWEST_IN_ARRAY = 12
"""A shorter vector that is indexed at run time is quicker in registers."""
LOOPS = ("for", "loop", "groups", "lanes", "each")


class Op:
    """One statement, and the value that it gives. A value is visible to the end of its block.

    `attr` holds what is not an operand, and `FORMS` gives its type for each opcode. Code that knows the
    opcode reads it under a name that has that type.
    """

    access: Access
    function: Function
    index: Index
    parameter: Parameter
    subroutine: Subroutine
    update: Update

    __slots__ = (
        "args",
        "attr",
        "blocks",
        "code",
        "depth",
        "high",
        "is_narrowed",
        "low",
        "pure",
        "span",
        "type",
    )

    def __init__(
        self, code: str, type: DType, args: tuple[Op, ...] = (), attr: Any = None, span: Span | None = None
    ) -> None:
        self.code, self.type, self.args, self.attr, self.span = code, type, args, attr, span
        self.blocks: tuple[Block, ...] = ()
        self.pure = False
        """Whether the value depends on the operands alone, and can be computed anywhere without harm."""
        self.low, self.high = type.low, type.high
        """Bounds on an integer's value."""
        self.is_narrowed = False
        """Whether those are a promise, which the operands do not show."""
        self.depth = 0

    def __repr__(self) -> str:
        return f"<{self.code} {self.type}>"


for _name in Op.__annotations__:  # Each is the slot `attr` again, which costs less than a property.
    setattr(Op, _name, vars(Op)["attr"])

Block = list[Op]


class Parameter:
    """Names a value that the host passes to each launch: an argument, an address or a capacity."""

    def __init__(self, name: str, type: DType, alignment: int = 16) -> None:
        self.name, self.type, self.alignment = name, type, alignment
        self.is_padded = alignment == 16
        """Whether it is memory of our own, with `PADDING` bytes after it that may be read."""
        self.block_bytes, self.has_many_blocks = 0, False
        """The size of the pieces that such memory is made of, or 0 if that is not known."""
        self.op = Op("param", type, attr=self)

    def __repr__(self) -> str:
        return self.name


class Access(NamedTuple):
    """The details of a memory operation."""

    region: object = None
    """Operations on different regions never overlap. None stands for a layout's own bookkeeping."""
    offset: int = 0
    width: int = 1
    """How many adjacent values move together."""
    coherent: bool = False
    """Whether the value may be changing on another core, so that no stale copy will do."""
    operator: str = ""
    """Of an atomic: add, min, max, and, or, xor, mul or exchange."""
    unordered: bool = False
    """Of an addition: whether the task does nothing else to the region, so that it may wait until the end."""
    run: int = 0
    """Of such an addition: if not 0, others with this number are probably at neighbouring addresses."""
    beside: tuple[object, ...] = ()
    """Of a wide access: the regions of its other values."""
    crowded: bool = False
    """Of an atomic on 32 bits: whether lanes often share the address, so that one had better act for all.

    It is a `max`, an `and`, an `or`, or an `add` or a `cas` of constants.
    """


@dataclass(eq=False)
class Function:
    """A slow path, kept out of line. It calls no other, and calling it twice does what once does."""

    arguments: tuple[Op, ...]
    body: Block
    result: Op | None


@dataclass(eq=False)
class Subroutine:
    """A user's function that only computes, and is compiled once for all its calls."""

    arguments: tuple[Op, ...]
    body: Block
    results: tuple[Op, ...]


@dataclass(eq=False)
class Task:
    """One launch. All of a task finishes before the next begins."""

    body: Block
    team: int = 1
    name: str = "task"
    notes: list[str] = field(default_factory=list)
    """What the passes decided, in words."""
    span: Span | None = None
    registers: int = 0
    """If not 0, a thread should make do with so many, so that more teams run at once."""
    has_totals: bool = False
    """Whether each team ends by adding up what its lanes found, so that few teams are better."""
    has_histograms: bool = False
    """Whether each has its own copy of a field, so that fewer still are."""


class Update(NamedTuple):
    """What an atomic on a field or an array does."""

    storage: StorageBase
    operator: str


class Index(NamedTuple):
    """One of a parallel loop's indices, and its least and greatest value."""

    position: int
    low: int
    high: int


# The layers above derive the attributes of the source ops from these.


class StorageBase:
    """What is read and written by index."""


class DomainBase:
    """What a parallel loop runs over."""


class ActionBase:
    """An operation on a node's activity."""


class MessageBase:
    """Text to print or to raise."""


class TileBase:
    """The plan of a tile."""


class Form(NamedTuple):
    """What an opcode takes. `operands` is None where their number varies."""

    operands: int | None
    blocks: int = 0
    effect: bool = False
    """Whether the op matters even when nothing uses its value."""
    attr: type | UnionType = NoneType
    """The type of its attribute."""


MACHINE_OPS = {
    "const": Form(0, attr=int | float),
    "param": Form(0, attr=Parameter),
    "argument": Form(0),  # of a Function or a Subroutine
    "convert": Form(1),  # a float that is out of an integer's range gives an unspecified value
    "saturate": Form(1),  # f32 to i32, as `values.cast` defines it; one instruction on some machines
    "bitcast": Form(1),
    "to_half": Form(1),  # f32 to the bits of the nearest f16
    "from_half": Form(1),
    "var": Form(1),  # initial value
    "get": Form(1),  # var
    "set": Form(2),  # var, value
    "array": Form(None, attr=int),  # first entries, all or none; attr: how many; each iteration has its own
    "pick": Form(2),  # array, an index that is in range
    "put": Form(3, effect=True),  # array, an index that is in range, value
    "scratch": Form(0, attr=int),  # attr: bytes; memory of one team, not initialised
    "offset": Form(2, attr=int),  # pointer, index; attr: bytes an index
    "advance": Form(1, attr=int),  # pointer; attr: bytes
    "load": Form(2, attr=Access),  # pointer, condition; zero where the condition fails
    "part": Form(1, attr=int),  # a load of several values; attr: which one
    "store": Form(None, effect=True, attr=Access),  # pointer, condition, values
    "atomic": Form(None, effect=True, attr=Access),  # as store; gives the old value if there is one
    "cas": Form(4, effect=True, attr=Access),  # pointer, condition, expected, new; gives the old
    "assumed": Form(0),  # true; stands for a check that the `if` around it made, and keeps its users in
    "prefetch": Form(1, effect=True),  # pointer, of the first lane; any address will do
    "if": Form(1, 2),
    "for": Form(2, 1),  # start, stop; the op is the index
    "loop": Form(0, 1, effect=True),
    "scope": Form(0, 1),
    "exit": Form(0, attr=Op),  # attr: the enclosing for, loop or scope to leave
    "groups": Form(1, 1),  # count; shared out among teams; the op is the index
    "lanes": Form(1, 1, attr=TileBase | None),  # as groups, but within a team; attr: a tile that it flushes
    "barrier": Form(0, effect=True),  # the team's members wait for each other
    "fence": Form(0, effect=True),  # other threads see this one's earlier stores before its next atomic
    "any": Form(1),  # in a Function: whether the condition holds on any thread in lockstep with this one
    "call": Form(None, effect=True, attr=Function),
    "invoke": Form(None, attr=Subroutine),  # never moved, since its loops may not end for other operands
    "result": Form(1, attr=int),  # invoke; attr: which one
}
"""With the intrinsics, all that a back end sees."""

SOURCE_OPS = {
    "each": Form(None, 1, attr=DomainBase),  # a parallel loop; operands: the extents of a box
    "index": Form(1, attr=Index),  # each
    "modify": Form(2, attr=str),  # var, value; attr: the operator; atomic on a variable that threads share
    "read": Form(None, attr=StorageBase),  # indices
    "write": Form(None, effect=True, attr=StorageBase),  # indices, value
    "update": Form(None, effect=True, attr=Update),  # indices, value; gives the old value
    "query": Form(None, attr=ActionBase),  # coordinates; the action changes nothing
    "change": Form(None, effect=True, attr=ActionBase),  # coordinates, values
    "hint": Form(2, attr=range),  # value, base; gives the value, which probably exceeds the base by this much
    "like": Form(2),  # the first's value, with the second's derivative; see `ad/markers.py`
    "nudged": Form(2),  # the first's value; slopes are found as though it were the second
    "random": Form(0, effect=True),  # 64 random bits
    "report": Form(None, effect=True, attr=MessageBase),  # values; prints or raises
}
"""What the front end adds, and the passes remove."""

FORMS = MACHINE_OPS | SOURCE_OPS


def const(type: DType, value: Number) -> Op:
    wrapped = type.wrap(value)
    return _const(type, wrapped, repr(wrapped))


@lru_cache(maxsize=1 << 16)
def _const(type: DType, value: Number, _spelling: str) -> Op:
    """Constants are interned, by spelling too because 0.0 == -0.0."""
    op = Op("const", type, attr=value)
    if not type.is_float:
        op.low = op.high = int(value)
    return op


def is_true(op: Op) -> bool:
    return op.code == "const" and op.type is u1 and bool(op.attr)


def are_table(entries: Sequence[Op]) -> bool:
    """Whether an array of them can be part of the program's text. One that is given entries never changes."""
    return bool(entries) and all(each.code == "const" and math.isfinite(each.attr) for each in entries)


def walk(block: Block) -> Iterator[Op]:
    """Every op in `block` and below it, in program order."""
    for op in block:
        yield op
        for inner in op.blocks:
            yield from walk(inner)


def stretches(block: Block) -> Iterator[Block]:
    """Runs of ops of which either all run or none does."""
    stretch: Block = []
    for op in block:
        stretch.append(op)
        for inner in op.blocks:
            yield from stretches(inner)
        if op.blocks and any(each.code == "exit" for each in walk([op])):
            yield stretch
            stretch = []
    yield stretch


def used(block: Block) -> set[Op]:
    """The ops whose values something in `block` takes."""
    return {arg for op in walk(block) for arg in op.args}


def functions(block: Block) -> list[Function]:
    return list(dict.fromkeys(op.function for op in walk(block) if op.code == "call"))


def subroutines(block: Block) -> list[Subroutine]:
    """Each one after those that it invokes."""
    own = dict.fromkeys(op.subroutine for op in walk(block) if op.code == "invoke")
    return list(dict.fromkeys(each for one in own for each in (*subroutines(one.body), one)))


def parameters(block: Block) -> list[Parameter]:
    """The parameters that `block` and the functions it calls read, in order of first use."""
    blocks = [block, *(function.body for function in functions(block))]
    found = (arg.parameter for each in blocks for op in walk(each) for arg in op.args if arg.code == "param")
    return list(dict.fromkeys(found))


def root(address: Op) -> Op:
    """The parameter or scratch memory that an address points into."""
    while address.code in ("offset", "advance"):
        address = address.args[0]
    return address


def alignment(address: Op, offset: int = 0) -> int:
    """The largest power of two, up to 16, that is known to divide `address + offset`."""
    bits = offset | 16
    while address.code in ("offset", "advance"):
        bits |= address.attr
        address = address.args[0]
    bits |= address.parameter.alignment if address.code == "param" else 16
    return bits & -bits


def cost(block: Block) -> int:
    """A rough count of the operations in one run of `block`, for sharing out work."""
    total = 0
    for op in block:
        inner = sum(map(cost, [op.subroutine.body] if op.code == "invoke" else op.blocks))
        if op.code in LOOPS:
            known = op.type.is_integer and op.high - op.low < 1 << 16
            inner *= max(op.high - op.low + 1, 1) if known else 256
        total += inner + (8 if op.code in ("atomic", "update", "change") else 1)
    return total
