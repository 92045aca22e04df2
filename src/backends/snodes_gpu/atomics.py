"""Atomics as HIP C++. The functions that they call are in `prelude.hip`."""

from collections.abc import Iterator

from snodes.ir.nodes import Block, Op, alignment, root, used, walk
from snodes.ir.optimisations import applies
from snodes.ir.types import UNSIGNED, DType, f32
from snodes_gpu.scalars import spelt

_NATIVE_ATOMICS = {
    "add": "Add",
    "min": "Min",
    "max": "Max",
    "and": "And",
    "or": "Or",
    "xor": "Xor",
    "exchange": "Exch",
}
_NARROWEST_WARP = 32
_MOST_POOLED = 8
"""More are likely to be a scatter, which would only take longer to compile."""


def flushes_a_tile(body: Block) -> bool:
    return any(op.code == "lanes" and op.attr is not None for op in walk(body))


def worth_pooling(body: Block) -> set[Op]:
    """The atomics outside tiles for which threads in lockstep look whether they all have one address."""
    groups, is_tiled = [op for op in walk(body) if op.code == "groups"], flushes_a_tile(body)
    loops = (op for op in walk(groups) if op.code == "lanes" and op.attr is None)
    needed, wide = used(body), [op for op in loops if op.args[0].high >= _NARROWEST_WARP]
    found = {
        op
        for op in walk(wide)
        if op.code == "atomic" and op not in needed and op.access.operator in ("add", "min", "max")
        if op.access.region is not None and not (is_tiled and root(op.args[0]).code == "scratch")
        if op.access.width == 1 and op.type.size >= 4
    }
    return found if applies("crowds", 0 < len(found) <= _MOST_POOLED) else set()


def pooled(op: Op, at: str, operand: str, action: str) -> str:
    """`action` is the statement that updates with `total`."""
    dtype, operator = op.type, op.access.operator
    combine = f"[]({dtype} a, {dtype} b) {{ return ({dtype})({spelt(operator, dtype, 'a', 'b')}); }}"
    return f"{{ {dtype} total = {operand}; if (pool_operands({at}, total, {combine})) {action} }}"


def wide_add(op: Op, args: list[str]) -> Iterator[str]:
    values, offset = args[2:], op.access.offset
    while values:
        at = f"({op.type}*)({args[0]} + {offset})"
        room = min(alignment(op.args[0], offset) // 4, len(values))
        count = 1 << (room.bit_length() - 1) if op.type is f32 and root(op.args[0]).code != "scratch" else 1
        if count > 1:
            yield f"atomic_add_floats({at}, {', '.join(values[:count])});"
        else:
            yield update("add", op.type, at, values[0]) + ";"
        values, offset = values[count:], offset + count * op.type.size


def update(operator: str, dtype: DType, at: str, operand: str) -> str:
    if dtype.is_float and operator == "add":
        return f"atomicAdd({at}, {operand})"
    signless = operator not in ("min", "max")
    if (
        dtype.is_integer
        and operator in _NATIVE_ATOMICS
        and (dtype.bits == 32 or (dtype.bits == 64 and signless))
    ):
        word = UNSIGNED[dtype.bits] if signless else dtype
        return f"({dtype})atomic{_NATIVE_ATOMICS[operator]}(({word}*){at}, ({word}){operand})"
    change = f"[=]({dtype} old) {{ return {spelt(operator, dtype, 'old', operand)}; }}"
    glances = ", true" * applies("glances", not signless)
    return f"retry<{UNSIGNED[max(dtype.bits, 32)]}, {UNSIGNED[dtype.bits]}{glances}>({at}, {change})"
