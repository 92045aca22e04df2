"""Additions whose order does not matter wait in a table of the thread's own.

The table is direct-mapped by address. A sum goes to memory, atomically, when another address takes its
entry or the task ends. Nearby particles then share one atomic, and scattered ones find their cache line
fetched by the time that they need it.
"""

from __future__ import annotations

from typing import NamedTuple

from snodes.ir.nodes import Op, alignment
from snodes.ir.types import DType
from snodes_cpu import memory
from snodes_cpu.atomics import update
from snodes_cpu.writer import Writer, scalar_type, vector_type

_BITS = 10
_ENTRIES = 1 << _BITS
_SUM_BYTES = 16
_SUMS = 8 * _ENTRIES
"""Where the sums start, after the addresses."""


class Table(NamedTuple):
    dtype: DType
    width: int
    aligned: int

    @classmethod
    def for_op(cls, op: Op) -> Table:
        return cls(op.type, op.access.width, alignment(op.args[0], op.access.offset))

    @property
    def name(self) -> str:
        return f"{self.dtype}x{self.width}a{self.aligned}"

    def open(self, out: Writer) -> None:
        out.entry.append(f"%{self.name} = alloca [{_SUMS + _SUM_BYTES * _ENTRIES} x i8], align 64")
        out.intrinsic(
            "memset.p0.i64",
            "void",
            ("ptr", f"%{self.name}"),
            ("i8", "0"),
            ("i64", str(_SUMS)),
            ("i1", "false"),
        )

    def add(self, out: Writer, op: Op) -> None:
        pointers = f"<{out.width} x ptr>"
        at = out.let(f"getelementptr i8, {pointers} {out.vector(op.args[0])}, i64 {op.access.offset}")
        if (mask := memory.running(out, op)) is not None:
            sink = out.splat("ptr", memory.sink(out))
            at = out.let(f"select {out.mask_type} {mask}, {pointers} {at}, {pointers} {sink}")
        values = "".join(f", {vector_type(self.dtype, out.width)} {out.vector(x)}" for x in op.args[2:])
        out.do(f"call void @add_{self.name}(ptr %{self.name}, {pointers} {at}{values})")

    def close(self, out: Writer) -> None:
        out.do(f"call void @close_{self.name}(ptr %{self.name})")

    def _entry(self, out: Writer, number: str) -> tuple[str, str]:
        sums = memory.moved(out, "%table", _SUMS)
        return (
            out.let(f"getelementptr ptr, ptr %table, i64 {number}"),
            out.let(f"getelementptr [{_SUM_BYTES} x i8], ptr {sums}, i64 {number}"),
        )

    def _evict(self, out: Writer, address: str, total: str) -> None:
        with out.when(out.let(f"icmp ne ptr {address}, null")):
            element = scalar_type(self.dtype)
            values = [
                out.let(f"load {element}, ptr {memory.moved(out, total, n * self.dtype.size)}")
                for n in range(self.width)
            ]
            update(out, self.dtype, "add", address, self.aligned, values)

    def print_add(self, out: Writer) -> str:
        """Gives the function's heading."""
        kind, pointers = vector_type(self.dtype, out.width), f"<{out.width} x ptr>"
        values = [f"%value{n}" for n in range(self.width)]
        row_kind, rows = memory.rows(out, self.dtype, values, padded=True)
        for lane, row in enumerate(rows):
            address = out.let(f"extractelement {pointers} %at, i32 {lane}")
            mixed = out.let(f"mul i64 {out.let(f'ptrtoint ptr {address} to i64')}, {0x9E3779B97F4A7C15 >> 2}")
            tag, total = self._entry(out, out.let(f"lshr i64 {mixed}, {64 - _BITS}"))
            held = out.let(f"load ptr, ptr {tag}")
            with out.when(out.let(f"icmp ne ptr {held}, {address}")):
                memory.prefetch(out, address)
                self._evict(out, held, total)
                out.do(f"store ptr {address}, ptr {tag}")
                out.do(f"store {row_kind} zeroinitializer, ptr {total}")
            old = out.let(f"load {row_kind}, ptr {total}")
            out.do(f"store {row_kind} {out.let(f'{self._adds} {row_kind} {old}, {row}')}, ptr {total}")
        out.do("ret void")
        formals = "".join(f", {kind} {x}" for x in values)
        return f"internal void @add_{self.name}(ptr %table, {pointers} %at{formals}) noinline"

    @property
    def _adds(self) -> str:
        return "fadd" if self.dtype.is_float else "add"

    def print_close(self, out: Writer) -> str:
        counter, head = out.stack("i64"), out.label()
        out.do(f"store i64 0, ptr {counter}")
        out.start(head)
        number = out.let(f"load i64, ptr {counter}")
        out.do(f"store i64 {out.let(f'add i64 {number}, 1')}, ptr {counter}")
        tag, total = self._entry(out, number)
        self._evict(out, out.let(f"load ptr, ptr {tag}"), total)
        out.jump_unless(out.let(f"icmp eq i64 {number}, {_ENTRIES - 1}"), head)
        out.do("ret void")
        return f"internal void @close_{self.name}(ptr %table) noinline"
