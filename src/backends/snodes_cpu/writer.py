"""LLVM assembly for one function: names, labels, types, and values in scalar or vector form."""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count

from snodes import host
from snodes.ir.nodes import Op
from snodes.ir.types import DType, Number, u1
from snodes_cpu.uniformity import Uniformity

_LONGEST_BLOCK = 1500

Mask = str | None
"""The lanes that are running; None for all of them."""


def scalar_type(dtype: DType) -> str:
    if dtype.is_float:
        return "float" if dtype.bits == 32 else "double"
    return "ptr" if dtype.kind == "pointer" else f"i{dtype.bits}"


def vector_type(dtype: DType, width: int) -> str:
    return f"<{width} x {scalar_type(dtype)}>"


def suffix(dtype: DType, width: int = 0) -> str:
    """How an overloaded intrinsic's name spells a type."""
    return f"{f'v{width}' if width else ''}{'f' if dtype.is_float else 'i'}{dtype.bits}"


def literal(dtype: DType, number: Number) -> str:
    if dtype.is_float:
        return "0x" + struct.pack(">d", number).hex()
    return str(number) if dtype.kind != "bool" else "true" if number else "false"


def integers(kind: str, numbers: Sequence[int]) -> str:
    return "<" + ", ".join(f"{kind} {n}" for n in numbers) + ">"


class Writer:
    def __init__(self, shapes: Uniformity, width: int, declarations: dict[str, None]) -> None:
        self.shapes, self.width = shapes, width
        self.entry: list[str] = []
        self.lines: list[str] = []
        self.names: dict[Op, str] = {}
        """The scalar of a uniform or patterned op, or the vector of a varying one."""
        self.mask: Mask = None
        self.mask_type = f"<{width} x i1>"
        self.shares_gathers = False
        self._declarations = declarations
        self._numbers, self._last_break = count(), 0
        self._recent: dict[str, str] = {}
        self._slots: dict[str, str] = {}

    def another(self, shapes: Uniformity) -> Writer:
        """For a second function of the same module."""
        return Writer(shapes, self.width, self._declarations)

    def text(self, heading: str) -> str:
        lines = [line if line.endswith(":") else f"  {line}" for line in self.entry + self.lines]
        return "\n".join([f"define {heading} {host.function_attributes()} {{", *lines, "}"])

    def label(self) -> str:
        return f"b{next(self._numbers)}"

    def do(self, text: str) -> None:
        self.lines.append(text)

    def let(self, text: str) -> str:
        name = f"%v{next(self._numbers)}"
        self.lines.append(f"{name} = {text}")
        return name

    def pure(self, text: str) -> str:
        """Like `let`, but gives the earlier name if this very text is still in scope."""
        if text not in self._recent:
            self._recent[text] = self.let(text)
        return self._recent[text]

    def is_first(self, key: str) -> bool:
        """Whether this has not been asked before in the scope."""
        is_new, self._recent[key] = key not in self._recent, ""
        return is_new

    @contextmanager
    def scope(self) -> Iterator[None]:
        size, mask = len(self._recent), self.mask
        yield
        self.mask = mask
        while len(self._recent) > size:
            self._recent.popitem()

    def at_entry(self, text: str) -> str:
        name = f"%v{next(self._numbers)}"
        self.entry.append(f"{name} = {text}")
        return name

    def stack(self, kind: str, purpose: str | None = None) -> str:
        """Stack memory. All uses with the same `purpose` get the same."""
        if purpose is None:
            return self.at_entry(f"alloca {kind}")
        if purpose not in self._slots:
            self._slots[purpose] = self.at_entry(f"alloca {kind}, align 64")
        return self._slots[purpose]

    def start(self, label: str) -> None:
        """Falls through into a new basic block."""
        self.lines += [f"br label %{label}", f"{label}:"]

    def keep_blocks_short(self) -> None:
        """LLVM's time is quadratic in a basic block, so a long one gets a branch that must stay."""
        if len(self.lines) - self._last_break > _LONGEST_BLOCK:
            self._last_break, onward = len(self.lines), self.label()
            self.lines += [f'callbr void asm sideeffect "", ""() to label %{onward} []', f"{onward}:"]

    def jump(self, label: str) -> None:
        self.lines += [f"br label %{label}", f"{self.label()}:"]

    def jump_unless(self, condition: str, label: str, rarely_holds: bool = False) -> None:
        onward = self.label()
        weights = ', !prof !{!"branch_weights", i32 1, i32 200}' if rarely_holds else ""
        self.lines += [f"br i1 {condition}, label %{onward}, label %{label}{weights}", f"{onward}:"]

    @contextmanager
    def when(self, condition: str, rarely: bool = False) -> Iterator[None]:
        end = self.label()
        self.jump_unless(condition, end, rarely)
        with self.scope():
            yield
        self.start(end)

    def declare(self, text: str) -> None:
        """Puts this in the module, once."""
        self._declarations[text] = None

    def intrinsic(self, name: str, result: str, *operands: tuple[str, str]) -> str:
        return self.external(f"llvm.{name}", result, *operands)

    def external(self, name: str, result: str, *operands: tuple[str, str]) -> str:
        self.declare(f"declare {result} @{name}({', '.join(kind for kind, _ in operands)})")
        text = f"call {result} @{name}({', '.join(f'{kind} {x}' for kind, x in operands)})"
        if result != "void":
            return self.let(text)
        self.do(text)
        return ""

    def scalar(self, op: Op) -> str:
        return literal(op.type, op.attr) if op.code == "const" else self.names[op]

    def vector(self, op: Op) -> str:
        if op in self.shapes.varying:
            return self.names[op]
        element, kind = scalar_type(op.type), vector_type(op.type, self.width)
        if op.code == "const":
            return f"splat ({element} {self.scalar(op)})"
        pattern = self.shapes.patterns.get(op)
        if pattern and element == "ptr":
            offsets = integers("i64", pattern.offsets)
            return self.pure(f"getelementptr i8, ptr {self.names[op]}, <{self.width} x i64> {offsets}")
        same = self.splat(element, self.names[op])
        if pattern is None:
            return same
        return self.pure(
            f"add {kind} {same}, {integers(element, [int(op.type.wrap(n)) for n in pattern.offsets])}"
        )

    def splat(self, element: str, scalar: str) -> str:
        kind = f"<{self.width} x {element}>"
        one = self.pure(f"insertelement {kind} poison, {element} {scalar}, i32 0")
        return self.pure(f"shufflevector {kind} {one}, {kind} poison, <{self.width} x i32> zeroinitializer")

    def shuffle(self, kind: str, a: str, b: str, picks: Sequence[int]) -> str:
        return self.let(
            f"shufflevector {kind} {a}, {kind} {b}, <{len(picks)} x i32> {integers('i32', picks)}"
        )

    def both(self, a: Mask, b: str) -> str:
        return b if a is None else self.pure(f"and {self.mask_type} {a}, {b}")

    def negated(self, mask: str) -> str:
        return self.pure(f"xor {self.mask_type} {mask}, splat (i1 true)")

    def spelt(self, mask: Mask) -> str:
        return mask or "splat (i1 true)"

    def bits(self, mask: Mask) -> str:
        return self.pure(f"bitcast {self.mask_type} {self.spelt(mask)} to i{self.width}")

    def any(self, mask: Mask) -> str:
        return self.pure(f"icmp ne i{self.width} {self.bits(mask)}, 0")

    def all(self, mask: Mask) -> str:
        return self.pure(f"icmp eq i{self.width} {self.bits(mask)}, -1")

    @contextmanager
    def each_bit(self, bits: str) -> Iterator[str]:
        """A loop over the positions of the ones in an i32."""
        left, head, end = self.stack("i32"), self.label(), self.label()
        self.do(f"store i32 {bits}, ptr {left}")
        self.start(head)
        with self.scope():
            remaining = self.let(f"load i32, ptr {left}")
            self.jump_unless(self.let(f"icmp ne i32 {remaining}, 0"), end)
            below = self.let(f"sub i32 {remaining}, 1")
            self.do(f"store i32 {self.let(f'and i32 {remaining}, {below}')}, ptr {left}")
            yield self.intrinsic("cttz.i32", "i32", ("i32", remaining), ("i1", "true"))
            self.jump(head)
        self.start(end)

    def lane_by_lane(
        self, mask: Mask, operands: Sequence[Op], result: DType | None, body: Callable[[list[str]], str]
    ) -> str:
        """Runs scalar code for each lane of `mask` in order, in a loop, and gathers what it gives."""
        assert result is not u1
        width, spilt = self.width, {}
        for position, op in enumerate(operands):
            if not self.shapes.is_uniform(op):
                spilt[op] = self.stack(f"[{width} x i64]", f"operand{position}")
                kind, vector = vector_type(op.type, width), self.vector(op)
                if op.type is u1:  # In memory a vector of them is packed into bits.
                    kind, vector = f"<{width} x i8>", self.let(f"zext {kind} {vector} to <{width} x i8>")
                self.do(f"store {kind} {vector}, ptr {spilt[op]}")
        results = self.stack(f"[{width} x i64]", "results")
        if result:
            self.do(f"store {vector_type(result, width)} zeroinitializer, ptr {results}")
        with self.each_bit(self.let(f"zext i{width} {self.bits(mask)} to i32")) as lane:

            def element(dtype: DType, memory: str) -> str:
                return self.let(f"getelementptr {scalar_type(dtype)}, ptr {memory}, i32 {lane}")

            one = body(
                [
                    self.let(f"load {scalar_type(op.type)}, ptr {element(op.type, spilt[op])}")
                    if op in spilt
                    else self.scalar(op)
                    for op in operands
                ]
            )
            if result:
                self.do(f"store {scalar_type(result)} {one}, ptr {element(result, results)}")
        return self.let(f"load {vector_type(result, width)}, ptr {results}") if result else ""
