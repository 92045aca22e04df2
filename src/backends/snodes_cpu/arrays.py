"""An iteration's own array. Each position is a vector, so lanes that agree on the index move together.

One position past the last takes what resting lanes put. A table of constants has one copy for all lanes.
"""

import hashlib

from snodes.ir.nodes import Op, are_table
from snodes_cpu.memory import load_each
from snodes_cpu.writer import Mask, Writer, integers, scalar_type, vector_type


def _kind(out: Writer, array: Op) -> str:
    return vector_type(array.type, out.width) if array in out.shapes.varying else scalar_type(array.type)


def _whole(out: Writer, array: Op, x: Op) -> str:
    return out.vector(x) if array in out.shapes.varying else out.scalar(x)


def _position(out: Writer, array: Op, start: str, index: str) -> str:
    return out.let(f"getelementptr {_kind(out, array)}, ptr {start}, i32 {index}")


def declare(out: Writer, op: Op) -> str:
    kind = _kind(out, op)
    if are_table(op.args):
        entries = f"[{op.attr} x {kind}] [{', '.join(f'{kind} {out.scalar(x)}' for x in op.args)}]"
        name = f"@table_{hashlib.sha256(entries.encode()).hexdigest()[:32]}"
        out.declare(f"{name} = internal constant {entries}")
        return name
    start = out.stack(f"[{op.attr + 1} x {kind}]")
    for n, x in enumerate(op.args):
        out.do(f"store {kind} {_whole(out, op, x)}, ptr {_position(out, op, start, str(n))}")
    return start


def _lane_addresses(out: Writer, op: Op, resting: int) -> list[str]:
    """A resting lane's index may be anything, so it gets this one."""
    array, kind, at = op.args[0], f"<{out.width} x i32>", out.vector(op.args[1])
    at = out.let(f"select {out.mask_type} {out.spelt(out.mask)}, {kind} {at}, {kind} splat (i32 {resting})")
    if array in out.shapes.varying:
        at = out.let(f"mul {kind} {at}, splat (i32 {out.width})")
        at = out.let(f"add {kind} {at}, {integers('i32', range(out.width))}")
    lanes = [out.let(f"extractelement {kind} {at}, i32 {lane}") for lane in range(out.width)]
    element = scalar_type(array.type)
    return [out.let(f"getelementptr {element}, ptr {out.names[array]}, i32 {x}") for x in lanes]


def pick(out: Writer, op: Op) -> str:
    array, index = op.args
    if out.shapes.is_uniform(index):
        at = _position(out, array, out.names[array], out.scalar(index))
        return out.let(f"load {_kind(out, array)}, ptr {at}")
    return load_each(out, op.type, _lane_addresses(out, op, 0))


def put(out: Writer, op: Op, declared_under: Mask) -> None:
    array, index, x = op.args
    kind, new = _kind(out, array), _whole(out, array, x)
    if not out.shapes.is_uniform(index):
        for lane, address in enumerate(_lane_addresses(out, op, array.attr)):
            one = out.let(f"extractelement {kind} {new}, i32 {lane}")
            out.do(f"store {scalar_type(array.type)} {one}, ptr {address}")
        return
    at = _position(out, array, out.names[array], out.scalar(index))
    if out.mask != declared_under:
        old = out.let(f"load {kind}, ptr {at}")
        new = out.let(f"select {out.mask_type} {out.mask}, {kind} {new}, {kind} {old}")
    out.do(f"store {kind} {new}, ptr {at}")
