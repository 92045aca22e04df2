"""Atomics on memory that threads share. They have no vector form, so lanes take turns.

Arm, unlike x86, may reorder accesses to different addresses. Little here depends on their order: a free block
was zeroed by an earlier task, a header is read only by a later one, and `sharing.py` orders whole tasks. Two
things do, and for them x86's instructions are the same as without:

- A program may build a lock or a ticket from an atomic's result. So one whose result is used, and every
  compare-and-swap, both acquires and releases. A sum that nobody looks at orders nothing, and a minimum or
  maximum that changes nothing only acquires.
- A deactivation zeroes its cell, releases, and clears the bit. Whoever sees the bit clear must store after
  those zeros, so a coherent load acquires.
"""

import math
from collections.abc import Callable, Sequence

from snodes import host
from snodes.ir.nodes import Op, alignment
from snodes.ir.optimisations import applies
from snodes.ir.types import DType
from snodes_cpu.memory import addresses_of, is_private, lanes_of, load_each, moved, prefetch, running, store
from snodes_cpu.writer import Mask, Writer, integers, scalar_type, vector_type

_CHANGES = {"min": "lt", "max": "gt"}
"""How an operand compares with the value that it would replace."""


def atomic(out: Writer, op: Op, is_used: bool) -> str:
    if op.code == "atomic" and is_private(op):
        store(out, op, adding=True)
        return ""

    def on_one_lane(operands: list[str]) -> str:
        address = moved(out, operands[0], op.access.offset)
        if op.code == "cas":
            return _swap(out, scalar_type(op.type), op.type.size, address, *operands[1:])[0]
        aligned = alignment(op.args[0], op.access.offset)
        return update(out, op.type, op.access.operator, address, aligned, operands[1:], orders=is_used)

    operands = (op.args[0], *op.args[2:])

    def in_turn() -> str:
        if applies("glances", op.access.operator in _CHANGES):
            seen, changes = _glance(out, op, is_used)
            old = out.lane_by_lane(changes, operands, op.type if is_used else None, on_one_lane)
            kind = vector_type(op.type, out.width)
            return old and out.let(f"select {out.mask_type} {changes}, {kind} {old}, {kind} {seen}")
        if op.args[0] in out.shapes.varying:  # An atomic waits for its line, so ask for all the lines first.
            for address in lanes_of(out, out.vector(op.args[0])):
                prefetch(out, moved(out, address, op.access.offset), nearest=True, to_write=True)
        return out.lane_by_lane(running(out, op), operands, op.type if is_used else None, on_one_lane)

    if out.width > 1:
        can_combine = op.access.crowded and (op.access.operator == "add" or not is_used)
        return _together(out, op, is_used, in_turn) if can_combine and op.code == "atomic" else in_turn()
    element = scalar_type(op.type)
    old = out.stack(element)
    out.do(f"store {element} zeroinitializer, ptr {old}")
    with out.when(out.scalar(op.args[1])):
        result = on_one_lane([out.scalar(arg) for arg in operands])
        if is_used:
            out.do(f"store {element} {result}, ptr {old}")
    return out.let(f"load {element}, ptr {old}")


def _glance(out: Writer, op: Op, is_used: bool) -> tuple[str, Mask]:
    """What is there, and the lanes that would change it. Few candidates beat the best so far."""
    mask, kind = running(out, op), vector_type(op.type, out.width)
    at = addresses_of(out, op, op.access.offset, mask, "@zeros")
    seen = load_each(out, op.type, lanes_of(out, at), "acquire" if is_used else "monotonic")
    family = "fcmp u" if op.type.is_float else "icmp u" if op.type.kind == "uint" else "icmp s"
    beats = out.let(f"{family}{_CHANGES[op.access.operator]} {kind} {out.vector(op.args[2])}, {seen}")
    return seen, out.both(mask, beats)


def _together(out: Writer, op: Op, is_used: bool, in_turn: Callable[[], str]) -> str:
    """One atomic if all the lanes have the same address."""
    width, kind, operator = out.width, vector_type(op.type, out.width), op.access.operator
    mask, addresses, olds = out.spelt(running(out, op)), out.vector(op.args[0]), out.stack(kind)
    out.do(f"store {kind} zeroinitializer, ptr {olds}")
    with out.when(out.any(mask)):
        bits = out.let(f"zext i{width} {out.bits(mask)} to i32")
        lane = out.intrinsic("cttz.i32", "i32", ("i32", bits), ("i1", "true"))
        address = out.let(f"extractelement <{width} x ptr> {addresses}, i32 {lane}")
        others = out.let(f"icmp ne <{width} x ptr> {addresses}, {out.splat('ptr', address)}")
        differ = out.any(out.both(mask, others))
        with out.when(differ):
            if found := in_turn():
                out.do(f"store {kind} {found}, ptr {olds}")
        with out.when(out.let(f"xor i1 {differ}, true")):
            name, neutral = {"max": ("smax", op.type.low), "and": ("and", -1)}.get(operator, (operator, 0))
            operand = out.vector(op.args[2])
            terms = out.let(f"select {out.mask_type} {mask}, {kind} {operand}, {kind} splat (i32 {neutral})")
            total = out.intrinsic(f"vector.reduce.{name}.v{width}i32", "i32", (kind, terms))
            old = update(out, op.type, operator, moved(out, address, op.access.offset), 4, [total], is_used)
            if is_used:
                below = integers("i32", [(1 << n) - 1 for n in range(width)])
                earlier = out.let(f"and {kind} {out.splat('i32', bits)}, {below}")
                steps = out.let(
                    f"mul {kind} {operand}, {out.intrinsic(f'ctpop.v{width}i32', kind, (kind, earlier))}"
                )
                own = out.let(f"add {kind} {out.splat('i32', old)}, {steps}")
                own = out.let(f"select {out.mask_type} {mask}, {kind} {own}, {kind} zeroinitializer")
                out.do(f"store {kind} {own}, ptr {olds}")
    return out.let(f"load {kind}, ptr {olds}")


def _swap(out: Writer, word: str, size: int, address: str, expected: str, new: str) -> tuple[str, str]:
    pair = out.let(f"cmpxchg ptr {address}, {word} {expected}, {word} {new} acq_rel acquire, align {size}")
    return out.let(f"extractvalue {{{word}, i1}} {pair}, 0"), out.let(
        f"extractvalue {{{word}, i1}} {pair}, 1"
    )


def update(
    out: Writer,
    dtype: DType,
    operator: str,
    address: str,
    aligned: int,
    values: Sequence[str],
    orders: bool = False,
) -> str:
    done, old = 0, ""
    while done < len(values):
        at = moved(out, address, done * dtype.size)
        room = min(math.gcd(aligned, done * dtype.size, host.WIDEST_ATOMIC) // dtype.size, len(values) - done)
        count = 1 << (room.bit_length() - 1) if dtype.is_float and room else 1
        if count > 1 or operator == "mul":
            old = _retrying(out, dtype, operator, at, values[done : done + count])
        else:
            name = {"exchange": "xchg"}.get(operator, operator)
            prefix = "f" if dtype.is_float else "u" if dtype.kind == "uint" and name in ("min", "max") else ""
            order = "acq_rel" if orders else "monotonic"
            old = out.let(f"atomicrmw {prefix}{name} ptr {at}, {scalar_type(dtype)} {values[done]} {order}")
        done += count
    return old


def _retrying(out: Writer, dtype: DType, operator: str, address: str, values: Sequence[str]) -> str:
    """One compare-and-swap for several values, where each float would otherwise need its own."""
    kind, operand = vector_type(dtype, len(values)), "poison"
    for position, x in enumerate(values):
        operand = out.let(f"insertelement {kind} {operand}, {scalar_type(dtype)} {x}, i32 {position}")
    size, name = dtype.size * len(values), "f" * dtype.is_float + operator
    word = f"i{8 * size}"
    guess, again = out.stack(word), out.label()
    out.do(f"store {word} {out.let(f'load volatile {word}, ptr {address}, align {size}')}, ptr {guess}")
    out.start(again)
    expected = out.let(f"load {word}, ptr {guess}")
    old = out.let(f"bitcast {word} {expected} to {kind}")
    new = out.let(f"bitcast {kind} {out.let(f'{name} {kind} {old}, {operand}')} to {word}")
    seen, swapped = _swap(out, word, size, address, expected, new)
    out.do(f"store {word} {seen}, ptr {guess}")
    out.jump_unless(swapped, again)
    return out.let(f"extractelement {kind} {old}, i32 0")
