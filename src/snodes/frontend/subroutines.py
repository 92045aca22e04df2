"""Compiles a `real_func` once for all its calls in a kernel.

    a = shade(p)        def shared0(v0): ...
    b = shade(q)        v2 = invoke(p, shared0);  a = result(v2, 0)
                        v4 = invoke(q, shared0);  b = result(v4, 0)

That is legal for a body that only computes, since no pass can learn anything from it. Any other is inlined.
"""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Any

from snodes.errors import CompilationError
from snodes.frontend.assignment import each_scalar, holds_variables, load, scalars_of
from snodes.frontend.context import Compilation, compilation
from snodes.frontend.guards import fingerprint
from snodes.frontend.watch import is_host
from snodes.ir.intrinsics import INTRINSICS
from snodes.ir.nodes import Op, Subroutine, parameters, walk
from snodes.ir.optimisations import applies
from snodes.ir.rewrite import prune
from snodes.ir.statements import block
from snodes.ir.types import void
from snodes.ir.values import Value, value

_FEWEST_OPS = 64
"""A shorter body compiles about as quickly as a call does."""
_COMPUTING = {
    *INTRINSICS,
    *("convert", "saturate", "bitcast", "to_half", "from_half", "invoke", "result"),
    *("var", "get", "set", "if", "for", "loop", "scope", "exit"),
}
Names = dict[str, Any]


class _Shared:
    """A subroutine, the form of what it returns, and the kernel's parameters that it takes last."""

    def __init__(self, run: Callable[[Names], Any], names: Names, copied: Collection[str]) -> None:
        outer, arguments = compilation(), []

        def formal(x: Any) -> Value:
            arguments.append(Op("argument", value(x).dtype))
            return Value(arguments[-1])

        given = {name: each_scalar(formal, x) if name in copied else x for name, x in names.items()}
        with (builder := Compilation(outer.debug, outer.watcher)), block("scope"):
            builder.calls, builder.span, builder.subroutines = (
                list(outer.calls),
                outer.span,
                outer.subroutines,
            )
            self.result = load(run(given))
            results = [x.op for x in scalars_of(self.result) if not is_host(x)]
        (scope,) = (op for op in builder.body if op.blocks)
        prune(scope.blocks[0], *results)
        ops = list(walk(body := scope.blocks[0]))
        self.is_worthwhile = (
            len(ops) >= _FEWEST_OPS and all(op.code in _COMPUTING for op in ops) and not builder.passive
        )
        self.parameters = [each.op for each in parameters([*body, Op("scope", void, tuple(results))])]
        formals = {op: Op("argument", op.type) for op in self.parameters}
        for op in ops:
            op.args = tuple(formals.get(arg, arg) for arg in op.args)
        results = [formals.get(op, op) for op in results]
        self.subroutine = Subroutine((*arguments, *formals.values()), body, tuple(results))

    def call(self, operands: list[Any]) -> Any:
        builder, numbers = compilation(), iter(range(len(self.subroutine.results)))
        call = builder.emit(
            "invoke", void, (*(value(x).op for x in operands), *self.parameters), self.subroutine
        )
        return each_scalar(
            lambda x: x if is_host(x) else Value(builder.emit("result", x.dtype, (call,), next(numbers))),
            self.result,
        )


def call_or_inline(
    function: object, run: Callable[[Names], Any], names: Names, copied: Collection[str]
) -> Any:
    """`run` compiles the body. The arguments that are not `copied` are compiled in."""
    builder, others = compilation(), [x for name, x in names.items() if name not in copied]
    if builder.differentiates:
        return run(names)
    if builder.depth == 0 or any(holds_variables(x) and not all(map(is_host, scalars_of(x))) for x in others):
        return run(names)  # Its loops may be parallel, or it may change its caller's variables.
    forms = [each_scalar(lambda x: value(x).dtype.name, names[name]) for name in copied]
    held: list[Any] = []
    if (key := (function, fingerprint([others, forms], held))) not in builder.subroutines:
        try:
            builder.subroutines[key] = _Shared(run, names, copied), held
        except CompilationError:  # It may need an argument to be a constant. If not, it fails again below.
            builder.subroutines[key] = None, held
    shared = builder.subroutines[key][0]
    if not applies("outlining", shared and shared.is_worthwhile):
        return run(names)
    return shared.call(scalars_of([names[name] for name in copied]))
