"""Runs the statements of one call of a kernel or a `func`, and so emits their IR."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from functools import cached_property
from typing import Any, NamedTuple

from snodes.errors import KernelAssertionError, KernelIndexError, KernelSyntaxError, KernelTypeError
from snodes.frontend import text
from snodes.frontend.assignment import Outcomes, assign, declare, load, modify, scalars_of, unpack
from snodes.frontend.compound import Struct, as_type, convert
from snodes.frontend.expressions import Evaluator
from snodes.frontend.liveness import bound
from snodes.frontend.loops import Iterable, Range
from snodes.frontend.matrix import Matrix
from snodes.frontend.operators import OPERATORS, binary, condition
from snodes.frontend.scalars import is_real
from snodes.frontend.serial import SerialRequest
from snodes.frontend.shadows import Shadows
from snodes.frontend.source import Source
from snodes.frontend.warn import warn, warn_if_wrapped
from snodes.ir.statements import block, leave, otherwise, when
from snodes.ir.types import DType
from snodes.ir.values import Value, value

Jump = ast.Break | ast.Continue | ast.Return | None
"""What a statement gives: the jump that it always makes, after which nothing more is compiled."""

_ATOMIC = ("add", "sub", "mul", "and", "or", "xor")


class _Loop(NamedTuple):
    """The blocks that `break` and `continue` leave. A static loop has them only if it needs them."""

    whole: Value | None
    turn: Value | None
    is_parallel: bool = False


class Interpreter(Evaluator):
    def __init__(self, source: Source, names: dict[str, Any]) -> None:
        super().__init__(source, names)
        self._loops: list[_Loop] = []
        self._result: Any = None
        self._early: tuple[Value, Outcomes] | None = None
        self._ended: set[str] = set()
        """The locals whose blocks have ended."""
        self._serial = SerialRequest(self.builder)

    def run(self, may_return_early: bool) -> Any:
        """Compiles the function's body, and gives what it returns."""
        with self._serial.function():
            return self._run(may_return_early)

    def _run(self, may_return_early: bool) -> Any:
        body = self.source.tree.body
        early = next(self._jumps(body, ast.Return), None)
        if early is None:
            self._block(body)
            return self._result
        if not may_return_early:
            error = KernelSyntaxError("a kernel can return only at its end, or under a static `if`")
            error.spans.append(self.source.span(early))
            raise error
        outcomes = Outcomes()
        with block("scope") as whole:
            self._early = whole, outcomes
            self._block(body)
        return outcomes.result()

    def _jumps(self, body: Sequence[ast.stmt], kind: type, unsure: bool = False) -> Iterator[ast.stmt]:
        """The jumps of this kind out of `body` that are taken or not only when the kernel runs."""
        for node in body:
            if isinstance(node, kind) and unsure:
                yield node
            elif isinstance(node, ast.If):
                yield from self._jumps(node.body + node.orelse, kind, unsure or not self.is_static(node.test))
            elif isinstance(node, ast.For | ast.While) and kind is ast.Return:
                unrolls = (
                    isinstance(node, ast.For) and self.is_static(node.iter) and not self._breaks(node.body)
                )
                yield from self._jumps(node.body, kind, unsure or not unrolls)

    def _breaks(self, body: Sequence[ast.stmt]) -> bool:
        return any(self._jumps(body, ast.Break)) or any(self._jumps(body, ast.Continue))

    def _block(self, body: Sequence[ast.stmt]) -> Jump:
        with self.scope():
            for node in body:
                if jump := self.visit(node):
                    return jump  # type: ignore[no-any-return]
            self._ended.update(self.scopes[-1])
        return None

    def _Name(self, node: ast.Name) -> Any:
        found = super()._Name(node)
        if node.id in self._ended and not any(node.id in scope for scope in self.scopes):
            warn(
                f"the local `{node.id}` ended with its block, so this is the `{node.id}` outside the function"
            )
        return found

    def _Pass(self, node: ast.stmt) -> None:
        pass

    _Global = _Nonlocal = _Pass

    def _Expr(self, node: ast.Expr) -> None:
        with self._serial.statement():
            self.value(node.value)

    @cached_property
    def _declarations(self) -> list[ast.Global | ast.Nonlocal]:
        return [node for node in ast.walk(self.source.tree) if isinstance(node, ast.Global | ast.Nonlocal)]

    def _store(self, target: ast.expr, new: Any) -> None:
        if isinstance(target, ast.Tuple | ast.List):
            for part, each in zip(target.elts, unpack(new, len(target.elts)), strict=True):
                self._store(part, each)
        elif not isinstance(target, ast.Name) or any(target.id in scope for scope in self.scopes):
            assign(self.visit(target), new)
        elif any(target.id in node.names for node in self._declarations):
            raise KernelSyntaxError(f"a kernel cannot change Python's `{target.id}`; keep it in a field")
        else:
            self.scopes[-1][target.id] = declare(new)

    def _Assign(self, node: ast.Assign) -> None:
        new = self.value(node.value)
        for target in node.targets:
            if not self.is_static(node.value):
                self._store(target, new)
                continue
            names = [each.id for each in ast.walk(target) if isinstance(each, ast.Name)]
            if taken := [name for name in names if any(name in scope for scope in self.scopes[:-1])]:
                raise KernelSyntaxError(
                    f"`{taken[0]}` is defined outside this block, so it cannot become an alias"
                )
            self.alias(target, new)

    def _AnnAssign(self, node: ast.AnnAssign) -> None:
        new = self.value(node.value) if node.value else 0
        if isinstance(kind := as_type(self.value(node.annotation)), DType):
            warn_if_wrapped(new, kind)
        self._store(node.target, convert(kind, new))

    def _NamedExpr(self, node: ast.NamedExpr) -> Any:
        self._store(node.target, self.value(node.value))
        return self.value(node.target)

    def _AugAssign(self, node: ast.AugAssign) -> None:
        target, operand, name = self.visit(node.target), self.value(node.value), OPERATORS[type(node.op)]
        if not isinstance(target, Value | Matrix | Struct):
            raise KernelTypeError("a kernel cannot change a Python value; keep it in a field or a local")
        scales_integers = (
            name == "mul"
            and any(map(is_real, scalars_of(operand)))
            and not any(map(is_real, scalars_of(target)))
        )
        if name in _ATOMIC and not scales_integers:  # Truncating the factor first would give a wrong answer.
            modify(target, name, operand)
        else:
            assign(target, binary(name, load(target), operand))

    def _If(self, node: ast.If) -> Jump:
        test = condition(self.value(node.test))
        if self.is_static(node.test):
            return self._block(node.body if test else node.orelse)
        ended = set(self._ended)
        with when(test):
            if test is not False:
                self._block(node.body)
        ended, self._ended = self._ended, ended  # The other branch follows none of this one's locals.
        with otherwise():
            if test is not True:
                self._block(node.orelse)
        self._ended |= ended
        return None

    def _turn(self, node: ast.For | ast.While, whole: Value | None, is_parallel: bool = False) -> Jump:
        if node.orelse:
            raise KernelSyntaxError("a loop in a kernel cannot have an `else`")
        with block("scope") if any(self._jumps(node.body, ast.Continue)) else nullcontext() as turn:
            self._loops.append(_Loop(whole, turn, is_parallel))
            jump = self._block(node.body)
            self._loops.pop()
        return None if turn is not None else jump

    def _While(self, node: ast.While) -> None:
        self._serial.pass_ordered_loop()
        with block("loop") as whole, self.scope():
            with when(~value(condition(self.value(node.test)))):
                leave(whole)
            self._turn(node, whole)

    def _For(self, node: ast.For) -> Jump:
        items, shadows = self.value(node.iter), Shadows(self.source, self.scopes, node)
        if self.is_static(node.iter):
            jump = self._unroll(node, items, shadows)
        else:
            self._loop(node, items, shadows)
            jump = None
        self._ended |= bound(node.target)
        return jump

    def _loop(self, node: ast.For, items: Any, shadows: Shadows) -> None:
        items = Range(items.start, items.stop, items.step) if isinstance(items, range) else items
        if not isinstance(items, Iterable):
            raise KernelTypeError(
                f"a loop over {type(items).__name__} must be unrolled: put it in `static(...)`"
            )
        with self._serial.loop() as is_serial:
            parallel = self.builder.depth == 0 and not is_serial
            shadows.start()
            with items._iterate(parallel) as (indices, whole), self.scope():
                self._name_indices(node, indices)
                if whole is not None:
                    shadows.note(self.scopes[-1])
                self._turn(node, whole, whole is None)
        if whole is None and shadows.names:
            if (last := items._last()) is None:
                raise shadows.refusal("this loop has no last turn, because it visits its cells in any order")
            with when(last[0]), self.scope():
                self._name_indices(node, last[1])
                shadows.note(self.scopes[-1])
        shadows.finish()

    def _name_indices(self, node: ast.For, indices: Sequence[Any]) -> None:
        names = node.target.elts if isinstance(node.target, ast.Tuple | ast.List) else [node.target]
        if len(names) != len(indices):
            raise KernelIndexError(f"this loop has {len(indices)} indices, not {len(names)}; see `grouped`")
        for name, index in zip(names, indices, strict=True):
            self.alias(name, index)

    def _unroll(self, node: ast.For, items: Any, shadows: Shadows) -> Jump:
        may_break = self._breaks(node.body) and any(self._jumps(node.body, ast.Break, unsure=True))
        jump: Jump = None
        if may_break:
            shadows.start()
        with block("scope") if may_break else nullcontext() as whole:
            for item in self._serial.each_copy(self.unrolled(items)):
                with self.scope():
                    self.alias(node.target, item)
                    shadows.note(self.scopes[-1])
                    jump = self._turn(node, whole)
                if isinstance(jump, ast.Break | ast.Return):
                    break
        shadows.finish()
        return jump if isinstance(jump, ast.Return) and whole is None else None

    def _Break(self, node: ast.Break) -> Jump:
        loop = self._loops[-1]
        if loop.is_parallel:
            raise KernelSyntaxError("a parallel loop cannot `break`; see `loop_config(serialize=True)`")

        if loop.whole is not None:
            leave(loop.whole)
        return node

    def _Continue(self, node: ast.Continue) -> Jump:
        if (turn := self._loops[-1].turn) is not None:
            leave(turn)
        return node

    def _Return(self, node: ast.Return) -> Jump:
        result = self.value(node.value) if node.value else None
        if self._early is None:
            self._result = result
            return node
        if result is not None:
            self._early[1].offer(result)
        leave(self._early[0])
        return node

    def _Assert(self, node: ast.Assert) -> None:
        if self.builder.debug:
            failed = ~value(condition(self.value(node.test)))
            with when(failed):
                said = self.value(node.msg) if node.msg else f"`{ast.unparse(node.test)}` does not hold"
                text.Text(text.pieces(said)).send(KernelAssertionError)
