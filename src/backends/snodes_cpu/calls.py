"""Calls to scalar functions, such as the one that activates a cell. Lanes take turns."""

from collections import Counter
from collections.abc import Sequence

from snodes.ir.nodes import Block, Function, Op, walk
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


def _define_for_lanes(out: Writer, function: Function, symbol: str) -> None:
    body = out.another(Uniformity([], out.width, function.arguments))
    body.names, body.mask = {x: f"%a{n}" for n, x in enumerate(function.arguments)}, "%mask"
    heading = _for_lanes(body, function, symbol, function.arguments)
    found, result = _in_turn(body, function, symbol, function.arguments), function.result
    body.do(f"ret {vector_type(result.type, out.width)} {found}" if result else "ret void")
    out.declare(body.text(f"internal {heading} noinline"))


class Calls:
    """Prints the calls in one body."""

    def __init__(self, out: Writer, body: Block) -> None:
        self._out, self._defined = out, set[Function]()
        self._counts = Counter(op.function for op in walk(body) if op.code == "call")

    def call(self, op: Op, symbol: str) -> str:
        out, function = self._out, op.function
        if op not in out.shapes.varying:
            return _once(out, function, symbol, [out.scalar(arg) for arg in op.args])
        if self._counts[function] <= _MOST_INLINE_LOOPS:
            return _in_turn(out, function, symbol, op.args)
        if function not in self._defined:
            self._defined.add(function)
            _define_for_lanes(out, function, symbol)
        text = f"call {_for_lanes(out, function, symbol, op.args)}"
        if function.result:
            return out.let(text)
        out.do(text)
        return ""
