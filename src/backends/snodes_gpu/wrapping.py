"""Finds the indices that must be hidden from NVRTC, because it assumes that they do not wrap.

NVRTC finds the address for `x + b` by adding `b - a` steps to the address for `x + a`, in 64 bits. That is
wrong if `x + a` has wrapped in 32, as it may for an access that is out of range and so never made. If `x + b`
is in range, `x + a` can wrap only when the two constants are far apart. So only far ones are hidden.
"""

from snodes.ir.nodes import Block, Op, root, walk
from snodes.ir.types import i32, i64

_UNKNOWN_EXTENT = 1 << 30


def far_indices(body: Block) -> set[Op]:
    """The ops that widen an i32 which may have wrapped, and holds a far constant."""
    constants: dict[Op, int] = {}

    def held(op: Op) -> int:
        return abs(int(op.attr)) if op.code == "const" else constants.get(op, 0)

    found = set()
    for op in walk(body):
        if op.code == "offset" or (op.code == "convert" and op.type is i64):
            index = op.args[-1]
            may_wrap = index.type is i32 and (index.low, index.high) == (i32.low, i32.high)
            if may_wrap and held(index) and 2 * held(index) >= 2**31 - _extent(op):
                found.add(op)
        if not (op.pure and op.type.is_integer):
            continue
        if op.code in ("add", "sub", "convert") and op.args[0].type.is_integer:
            constants[op] = sum(map(held, op.args))
        elif op.code == "mul" and any(arg.code == "const" for arg in op.args):
            constants[op] = held(op.args[0]) * held(op.args[1])
        elif op.code == "shl" and op.args[1].code == "const":
            constants[op] = held(op.args[0]) << op.args[1].attr
    return found


def _extent(op: Op) -> int:
    """A bound on the index of an access that is in range."""
    if op.code == "offset" and op.attr and (start := root(op)).code == "param":
        return max(start.parameter.block_bytes // op.attr, _UNKNOWN_EXTENT)
    return _UNKNOWN_EXTENT
