"""What can be known about a pure op as it is built: its bounds, or a simpler op with the same value.

Float rules keep every result bit for bit, NaN and signed zero included.
"""

import math
from collections.abc import Callable

import numpy as np

from snodes.ir.intrinsics import INTRINSICS
from snodes.ir.nodes import Op, const
from snodes.ir.types import DType

Emit = Callable[..., Op]
_COMMUTATIVE = frozenset(("add", "mul", "and", "or", "xor", "eq", "ne", "min", "max"))


def bounds(code: str, type: DType, args: tuple[Op, ...]) -> tuple[int, int] | None:
    """Bounds on an integer or bool op, if its operands give any and it cannot wrap."""
    found = _unwrapped_bounds(code, args)
    return found if found and type.low <= found[0] <= found[1] <= type.high else None


def _unwrapped_bounds(code: str, args: tuple[Op, ...]) -> tuple[int, int] | None:
    if not args or args[-1].type.is_float:
        return None
    if code in ("convert", "hint"):
        return args[0].low, args[0].high
    if len(args) < 2:
        return None
    a, b = args[-2:]
    match code:
        case "add":
            return a.low + b.low, a.high + b.high
        case "sub":
            return a.low - b.high, a.high - b.low
        case "mul":
            corners = [x * y for x in (a.low, a.high) for y in (b.low, b.high)]
            return min(corners), max(corners)
        case "div" if a.low >= 0 and b.low > 0:
            return a.low // b.high, a.high // b.low
        case "shr" if b.code == "const":
            return a.low >> b.low, a.high >> b.low
        case "shl" if b.code == "const":
            return a.low << b.low, a.high << b.low
        case "and" if a.low >= 0 or b.low >= 0:
            return 0, min(x.high for x in (a, b) if x.low >= 0)
        case "min":
            return min(a.low, b.low), min(a.high, b.high)
        case "max":
            return max(a.low, b.low), max(a.high, b.high)
        case "select":
            return min(a.low, b.low), max(a.high, b.high)
        case "lt":
            return int(a.high < b.low), int(a.low < b.high)
        case "le":
            return int(a.high <= b.low), int(a.low <= b.high)
        case "eq" | "ne" if a.high < b.low or b.high < a.low:
            return int(code == "ne"), int(code == "ne")
    return None


def split_constant(op: Op) -> tuple[Op, int]:
    """`op` as `rest + constant`."""
    if op.code == "add" and op.args[1].code == "const" and op.type.is_integer:
        return op.args[0], op.args[1].attr
    return op, 0


def _loose_constant(op: Op) -> tuple[Op, int]:
    """As `split_constant`, but keeps a narrowed op whole, since its parts do not have its bounds."""
    return (op, 0) if op.is_narrowed else split_constant(op)


def simpler(emit: Emit, code: str, type: DType, args: tuple[Op, ...], attr: object) -> Op | None:
    """An op with the same value, built through `emit`, or None if this one is as simple as any."""
    if code in INTRINSICS:
        if all(arg.code == "const" for arg in args):
            return const(type, INTRINSICS[code].evaluate(args[-1].type, *(arg.attr for arg in args)))
        if code == "select":
            condition, a, b = args
            return (a if condition.attr else b) if condition.code == "const" else a if a is b else None
        if len(args) != 2:
            return None
        a, b = args
        if a.code == "const" and code in _COMMUTATIVE:
            return emit(code, type, (b, a))
        return _float_rule(emit, code, a, b) if a.type.is_float else _integer_rule(emit, code, a, b)
    if code in ("convert", "saturate", "bitcast"):
        return _conversion_rule(code, type, args[0])
    if code in ("offset", "advance"):
        assert isinstance(attr, int)
        return _address_rule(emit, code, args, attr)
    return None


def _conversion_rule(code: str, type: DType, a: Op) -> Op | None:
    if a.type is type:
        return a
    if a.code != "const":
        return None
    if code != "bitcast":
        return const(type, a.attr)
    value = np.array(a.attr, a.type.numpy).view(type.numpy).item()
    return None if value != value else const(type, value)  # Python would not keep a NaN's payload


def _float_rule(emit: Emit, code: str, a: Op, b: Op) -> Op | None:
    if b.code != "const":
        return None
    if code in ("mul", "div") and b.attr == 1:
        return a
    if code == "div" and abs(math.frexp(b.attr)[0]) == 0.5 and 1e-30 < abs(b.attr) < 1e30:
        return emit("mul", a.type, (a, const(a.type, 1 / b.attr)))
    return None


def _integer_rule(emit: Emit, code: str, a: Op, b: Op) -> Op | None:
    type = a.type
    if code in ("min", "max") and (a.high <= b.low or b.high <= a.low):
        return a if (a.high <= b.low) == (code == "min") else b
    if b.code != "const":
        if code == "sub" and a is b:
            return const(type, 0)
        if code in ("and", "or") and a is b:
            return a
        if code in ("add", "sub"):  # Constants move outward, where accesses can see them.
            (x, m), (y, n) = _loose_constant(a), _loose_constant(b)
            if m or n:
                total = const(type, m + n if code == "add" else m - n)
                return emit("add", type, (emit(code, type, (x, y)), total))
        return None
    n = b.attr
    if (n == 0 and code in ("add", "or", "xor", "shl", "shr")) or (n == 1 and code in ("mul", "div")):
        return a
    if code == "mul" and n == 0:
        return b
    if code == "sub":
        return emit("add", type, (a, const(type, -n)))
    if code == "and" and (n == -1 or (n & (n + 1) == 0 and 0 <= a.low <= a.high <= n)):
        return a
    if code == "or" and n == type.wrap(-1):
        return b
    rest, m = _loose_constant(a)
    if m and code == "add":
        return emit("add", type, (rest, const(type, m + n)))
    if m and code == "mul":
        return emit("add", type, (emit("mul", type, (rest, b)), const(type, m * n)))
    return None


def _address_rule(emit: Emit, code: str, args: tuple[Op, ...], size: int) -> Op | None:
    """Addresses take the form `shift(offset(...))`, so that neighbours share a base."""
    base = args[0]
    if size == 0:
        return base
    if base.code == "advance":
        if code == "advance":
            return emit("advance", base.type, base.args, base.attr + size)
        return emit("advance", base.type, (emit(code, base.type, (base.args[0], args[1]), size),), base.attr)
    if code == "offset":
        index = args[1]
        if index.code == "const":
            return emit("advance", base.type, (base,), index.attr * size)
        rest, n = _loose_constant(index)
        if n and bounds("add", index.type, index.args):
            return emit("advance", base.type, (emit(code, base.type, (base, rest), size),), n * size)
    return None
