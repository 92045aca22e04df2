"""Additions whose order does not matter are put off.

They go to the thread's table of sums. While that pauses, because they are too scattered to meet there, each
waits in a ring for a few calls, so that its cache line has been fetched by the time that it is added.

    ring   | calls so far | for each of the latest lanes, an address and a row of values |
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from snodes.ir.nodes import Block, Op, alignment, walk
from snodes_cpu import memory
from snodes_cpu.atomics import update
from snodes_cpu.sums import Table, adds, item
from snodes_cpu.writer import Writer, integers, scalar_type, vector_type

_CALLS, _ENTRY_BYTES, _ROW = 8, 32, 16
Helper = tuple[Callable[[Writer], str], int]
"""What prints a function's body and gives its heading, and for how many lanes."""


class Adder(NamedTuple):
    """For rows of so many values, which have this alignment."""

    table: Table
    width: int
    aligned: int

    @property
    def _name(self) -> str:
        return f"{self.table.dtype}x{self.width}a{self.aligned}"

    def open(self, out: Writer) -> None:
        size = _ENTRY_BYTES * (1 + _CALLS * out.width)
        out.entry.append(f"%{self._name} = alloca [{size} x i8], align 64")
        memory.zero(out, f"%{self._name}", size)

    def _actuals(self, out: Writer, at: str, values: list[str]) -> str:
        kind = vector_type(self.table.dtype, out.width)
        return ", ".join([f"<{out.width} x ptr> {at}", *(f"{kind} {x}" for x in values)])

    def add(self, out: Writer, op: Op) -> None:
        at = memory.addresses_of(out, op, op.access.offset, memory.running(out, op), "null")
        actuals = self._actuals(out, at, [out.vector(x) for x in op.args[2:]])
        out.do(f"call void @add_{self._name}(ptr %{self.table.name}, ptr %{self._name}, {actuals})")

    def close(self, out: Writer) -> None:
        nothing = self._actuals(out, "zeroinitializer", ["zeroinitializer"] * self.width)
        for _ in range(_CALLS):
            out.do(f"call void @delay_{self._name}(ptr %{self.table.name}, ptr %{self._name}, {nothing})")

    @property
    def _values(self) -> list[str]:
        return [f"%value{n}" for n in range(self.width)]

    def helpers(self, team: int) -> list[Helper]:
        return [(self.print_add, team), (self.print_delay, team), (self.print_add_row, 1)]

    def print_add(self, out: Writer) -> str:
        """Gives the function's heading."""
        formals = self._actuals(out, "%at", self._values)
        with out.when(self.table.is_paused(out)):
            out.do(f"call void @delay_{self._name}(ptr %table, ptr %ring, {formals})")
            out.do("ret void")
            out.do(f"{out.label()}:")
        self.table.add(out, "%at", *memory.rows(out, self.table.dtype, self._values, self.aligned == _ROW))
        out.do("ret void")
        return f"internal void @add_{self._name}(ptr %table, ptr %ring, {formals}) noinline"

    def print_add_row(self, out: Writer) -> str:
        """Under locks, one that lies across two lines goes a value at a time."""
        dtype = self.table.dtype

        def add(first: int, count: int) -> None:
            kind = vector_type(dtype, count)
            target, source = (memory.moved(out, x, first * dtype.size) for x in ("%at", "%row"))
            with self.table.holding(out, target):
                old, more = (out.let(f"load {kind}, ptr {x}, align {dtype.size}") for x in (target, source))
                new = out.let(f"{adds(dtype)} {kind} {old}, {more}")
                out.do(f"store {kind} {new}, ptr {target}, align {dtype.size}")

        end = out.label()
        with out.when(self.table.is_lockless(out)):
            parts = (memory.moved(out, "%row", n * dtype.size) for n in range(self.width))
            values = [out.let(f"load {scalar_type(dtype)}, ptr {x}") for x in parts]
            update(out, dtype, "add", "%at", self.aligned, values)
            out.jump(end)
        if (size := self.width * dtype.size) > self.aligned:
            start = out.let(f"and i64 {out.let('ptrtoint ptr %at to i64')}, {memory.LINE - 1}")
            with out.when(out.let(f"icmp ugt i64 {start}, {memory.LINE - size}")):
                for number in range(self.width):
                    add(number, 1)
                out.jump(end)
        add(0, self.width)
        out.start(end)
        out.do("ret void")
        return f"internal void @add_row_{self._name}(ptr %table, ptr %at, ptr %row)"

    def print_delay(self, out: Writer) -> str:
        dtype, calls = self.table.dtype, out.let("load i64, ptr %ring")
        out.do(f"store i64 {out.let(f'add i64 {calls}, 1')}, ptr %ring")
        first = item(out, "%ring", _ENTRY_BYTES * out.width, out.let(f"and i64 {calls}, {_CALLS - 1}"))
        kind, rows = memory.rows(out, dtype, self._values, padded=True)
        for lane, row in enumerate(rows):
            tag, kept = (memory.moved(out, first, _ENTRY_BYTES * (lane + 1) + at) for at in (0, _ROW))
            address = out.let(f"extractelement <{out.width} x ptr> %at, i32 {lane}")
            self.table.prefetch(out, address)
            with out.when(out.let(f"icmp ne ptr {(old := out.let(f'load ptr, ptr {tag}'))}, null")):
                out.do(f"call void @add_row_{self._name}(ptr %table, ptr {old}, ptr {kept})")
            out.do(f"store ptr {address}, ptr {tag}")
            out.do(f"store {kind} {row}, ptr {kept}")
        out.do("ret void")
        formals = self._actuals(out, "%at", self._values)
        return f"internal void @delay_{self._name}(ptr %table, ptr %ring, {formals}) noinline"


class RunAdder(NamedTuple):
    """For lanes whose values lie side by side. They are added as one or two aligned vectors."""

    table: Table
    lanes: int

    def open(self, out: Writer) -> None:
        """It has no ring."""

    def close(self, out: Writer) -> None:
        """So it has nothing to empty."""

    def add(self, out: Writer, op: Op) -> None:
        """A sum of zero never reaches memory, so a resting lane's address need not be valid."""
        length, kind = memory.run_length(out, op, op.type), vector_type(op.type, self.lanes)
        offsets, mask = out.shapes.patterns[op.args[0]].offsets, out.spelt(memory.running(out, op))
        for first in range(0, self.lanes, length):
            ours = out.both(
                mask, integers("i1", [first <= n < first + length for n in range(self.lanes)]).lower()
            )
            values = out.let(
                f"select {out.mask_type} {ours}, {kind} {out.vector(op.args[2])}, {kind} zeroinitializer"
            )
            at = memory.moved(
                out, out.scalar(op.args[0]), op.access.offset + offsets[first] - first * op.type.size
            )
            out.do(f"call void @add_run_{op.type}(ptr %{self.table.name}, ptr {at}, {kind} {values})")

    def helpers(self, team: int) -> list[Helper]:
        return [(self.print_add, 1)]

    def print_add(self, out: Writer) -> str:
        """A load that overlaps an earlier store in part would wait for it, so the lanes are rotated."""
        dtype, lanes = self.table.dtype, self.lanes
        kind, element, size = vector_type(dtype, lanes), scalar_type(dtype), dtype.size * lanes
        address = out.let("ptrtoint ptr %at to i64")
        shift = out.let(f"trunc i64 {out.let(f'udiv i64 {address}, {dtype.size}')} to i32")
        across = f"<{lanes} x i32>"
        shifts = out.shuffle(
            "<1 x i32>", out.splat("i32", out.let(f"and i32 {shift}, {lanes - 1}")), "poison", [0] * lanes
        )
        steps = out.let(f"sub {across} {integers('i32', range(lanes))}, {shifts}")
        sources, rotated = out.let(f"and {across} {steps}, splat (i32 {lanes - 1})"), "poison"
        for n in range(lanes):
            x = out.let(
                f"extractelement {kind} %values, i32 {out.let(f'extractelement {across} {sources}, i32 {n}')}"
            )
            rotated = out.let(f"insertelement {kind} {rotated}, {element} {x}, i32 {n}")
        start = out.let(f"inttoptr i64 {out.let(f'and i64 {address}, -{size}')} to ptr")
        for number, test in enumerate(("sge", "slt")):
            ours = out.let(f"icmp {test} {across} {steps}, zeroinitializer")
            part = out.let(f"select <{lanes} x i1> {ours}, {kind} {rotated}, {kind} zeroinitializer")
            with out.when(
                out.let(f"icmp ne i{8 * size} {out.let(f'bitcast {kind} {part} to i{8 * size}')}, 0")
            ):
                self.table.add(out, out.splat("ptr", memory.moved(out, start, number * size)), kind, [part])
        out.do("ret void")
        return f"internal void @add_run_{dtype}(ptr %table, ptr %at, {kind} %values) noinline"


def adders_in(out: Writer, body: Block) -> dict[Op, Adder | RunAdder]:
    """Additions that all lanes make at one address stay atomics, unless they could meet one under a lock."""
    additions = [op for op in walk(body) if op.code == "atomic" and op.access.unordered]
    spread = {op.type for op in additions if not out.shapes.is_uniform(op.args[0])}
    return {op: _adder(out, op) for op in additions if op.type in spread}


def _adder(out: Writer, op: Op) -> Adder | RunAdder:
    if op.access.width == 1 and op.type.size >= 4 and memory.run_length(out, op, op.type):
        return RunAdder(Table(op.type), out.width)
    return Adder(Table(op.type), op.access.width, alignment(op.args[0], op.access.offset))
