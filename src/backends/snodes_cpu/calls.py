"""Calls to scalar functions, such as the one that activates a cell. Lanes take turns."""

from collections.abc import Sequence

from snodes.ir.nodes import Function, Op
from snodes_cpu.uniformity import Uniformity
from snodes_cpu.writer import Writer, scalar_type, vector_type

_MOST_INLINE_LOOPS = 32
"""With more calls of one function, they share the loop over lanes, since many loops take long to compile."""


def _once(out: Writer, function: Function, symbol: str, operands: Sequence[str]) -> str:
    actuals = "".join(
        f", {scalar_type(x.type)} {y}" for x, y in zip(function.arguments, operands, strict=True)
    )
    if function.result:
        return out.let(f"call {scalar_type(function.result.type)} {symbol}(ptr %arguments{actuals})")
    out.do(f"call void {symbol}(ptr %arguments{actuals})")
    return ""


def _in_turn(out: Writer, function: Function, symbol: str, operands: Sequence[Op]) -> str:
    result = function.result.type if function.result else None
    return out.lane_by_lane(out.mask, operands, result, lambda given: _once(out, function, symbol, given))


def _for_lanes(out: Writer, function: Function, symbol: str, operands: Sequence[Op]) -> str:
    """A call of the function's vector form, without the word `call`."""
    returns = vector_type(function.result.type, out.width) if function.result else "void"
    vectors = "".join(f", {vector_type(x.type, out.width)} {out.vector(x)}" for x in operands)
    return f"{returns} {symbol}_{out.width}(ptr %arguments, {out.mask_type} {out.spelt(out.mask)}{vectors})"


def call(out: Writer, op: Op, symbol: str, count: int) -> str:
    """`count` is how many calls of this function the task has."""
    function = op.function
    if op not in out.shapes.varying:
        return _once(out, function, symbol, [out.scalar(arg) for arg in op.args])
    if count <= _MOST_INLINE_LOOPS:
        return _in_turn(out, function, symbol, op.args)
    body = out.another(Uniformity([], out.width, function.arguments))
    body.names, body.mask = {x: f"%a{n}" for n, x in enumerate(function.arguments)}, "%mask"
    heading = _for_lanes(body, function, symbol, function.arguments)
    found = _in_turn(body, function, symbol, function.arguments)
    body.do(f"ret {vector_type(op.type, out.width)} {found}" if found else "ret void")
    out.declare(body.text(f"internal {heading} noinline"))
    text = f"call {_for_lanes(out, function, symbol, op.args)}"
    if function.result:
        return out.let(text)
    out.do(text)
    return ""
