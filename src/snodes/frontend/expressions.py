"""Evaluates the expressions of one call of a kernel or a `func`."""

from __future__ import annotations

import ast
import functools
import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from snodes import errors
from snodes.errors import CompilationError, KernelSyntaxError, KernelTypeError, SnodesError
from snodes.frontend import calls, lookups, ops, plain, text
from snodes.frontend.assignment import Outcomes, choose, holds_variables, load, unpack
from snodes.frontend.context import compilation
from snodes.frontend.loops import static
from snodes.frontend.matrix import Matrix
from snodes.frontend.operators import OPERATORS, binary, compare, condition, unary
from snodes.frontend.source import Source
from snodes.frontend.watch import Hidden, is_host, on_host
from snodes.ir.statements import otherwise, when
from snodes.ir.types import u1
from snodes.ir.values import Value

MOST_COPIES = 20_000
"""How many times static loops may repeat one statement."""

_TRANSLATED = {NameError: errors.KernelNameError, IndexError: errors.KernelIndexError}


def _pick(test: Any, a: Any, b: Any) -> Any:
    return a if test else b


def _is_harmless(node: ast.expr) -> bool:
    """Whether it costs little and changes nothing to evaluate it when its value is not wanted."""
    return not any(isinstance(each, ast.Call | ast.Subscript | ast.NamedExpr) for each in ast.walk(node))


class Evaluator:
    def __init__(self, source: Source, names: dict[str, Any]) -> None:
        self.source, self.scopes, self.builder = source, [names], compilation()
        self._failed: BaseException | None = None
        self._depths = [self.builder.depth]
        """How many blocks were open when each scope began."""
        self._statement: ast.stmt | None = None
        self._is_printing = False

    def visit(self, node: ast.expr | ast.stmt) -> Any:
        """The one place where ops and errors get their position in the source."""
        builder = self.builder
        outer, builder.span = builder.span, self.source.span(node)
        try:
            method = getattr(self, f"_{type(node).__name__}", None)
            if method is None:
                raise KernelSyntaxError(f"a kernel cannot contain Python's `{type(node).__name__}` syntax")
            if isinstance(node, ast.stmt):
                self._statement, self._is_printing = node, isinstance(node, ast.Assert)
                return method(node)
            return builder.containers.note(method(node))
        except Exception as raised:
            if raised is self._failed or (
                isinstance(raised, SnodesError) and not isinstance(raised, CompilationError)
            ):
                raise
            error = self._failed = _translated(raised)
            error.spans.insert(0, self.source.span(node))
            raise error from None
        finally:
            builder.span = outer

    def value(self, node: ast.expr) -> Any:
        """As `visit`, which gives variables, but reads them."""
        found = self.visit(node)
        if isinstance(node, ast.Name | ast.Attribute | ast.Subscript) and holds_variables(found):
            found = self.builder.containers.note(load(found))
        if type(found) is np.ndarray and not found.ndim:  # As `np.load` gives a saved number.
            found = found[()]
        return self._settled(node, found) if self.builder.watcher.followed else found

    def _settled(self, node: ast.expr, found: Any) -> Any:
        """Early returns are merged in one type, which must be the one that constants would give."""
        statement = self._statement
        if isinstance(statement, ast.If) and node is statement.test and isinstance(found, Hidden):
            return bool(found) if any(isinstance(x, ast.Return) for x in ast.walk(statement)) else found
        return found

    @contextmanager
    def scope(self) -> Iterator[None]:
        self.scopes.append({})
        self._depths.append(self.builder.depth)
        try:
            yield
        finally:
            self.scopes.pop()
            self._depths.pop()

    def is_static(self, node: ast.expr) -> bool:
        """Whether the node is a call of `static`."""
        if not isinstance(node, ast.Call):
            return False
        root = node.func
        while isinstance(root, ast.Attribute):
            root = root.value
        if not isinstance(root, ast.Name) or root.id in self.source.function.__code__.co_varnames:
            return False
        try:
            return self.visit(node.func) is static
        except CompilationError:  # It may stand in a branch that `static` leaves out. If not, it fails there.
            self._failed = None
            return False

    def unrolled(self, items: Any) -> Iterator[Any]:
        """The items of a loop that runs in the compiler."""
        plain.notice(items)
        if isinstance(items, Iterator):
            self.builder.containers.refuse_change(items)
        outer = self.builder.copies
        known = operator.length_hint(items)
        try:
            for count, item in enumerate(items, 1):
                self.builder.copies = outer * max(count, known)
                if self.builder.copies > MOST_COPIES:
                    raise KernelSyntaxError(
                        f"static loops would repeat this {self.builder.copies:,} times, and the limit is "
                        f"{MOST_COPIES:,}; make the outer loop a plain one"
                    )
                yield item
        finally:
            self.builder.copies = outer

    def alias(self, target: ast.expr, thing: Any) -> None:
        """Binds names to the thing itself, with no new variable."""
        if isinstance(target, ast.Name):
            self.scopes[-1][target.id] = thing
        elif isinstance(target, ast.Tuple | ast.List):
            for part, each in zip(target.elts, unpack(thing, len(target.elts)), strict=True):
                self.alias(part, each)
        else:
            raise KernelSyntaxError("only a name can stand here")

    def _Constant(self, node: ast.Constant) -> Any:
        return node.value

    def _Name(self, node: ast.Name) -> Any:
        containers = self.builder.containers
        for position, scope in reversed(list(enumerate(self.scopes))):
            if node.id in scope:  # Arguments end with the function's body, so they count as its locals.
                return containers.note(scope[node.id], self._depths[max(position, len(self._depths) > 1)])
        return containers.note(self.source.outer_name(node.id), -1)

    def _Attribute(self, node: ast.Attribute) -> Any:
        return lookups.attribute(self.visit(node.value), self.source.mangled(node.attr))

    def _Subscript(self, node: ast.Subscript) -> Any:
        return lookups.item(self.visit(node.value), self.value(node.slice))

    def _Slice(self, node: ast.Slice) -> slice:
        return slice(
            *(None if x is None else static(self.value(x)) for x in (node.lower, node.upper, node.step))
        )

    def _items(self, nodes: list[ast.expr], evaluate: Callable[[ast.expr], Any]) -> list[Any]:
        return [
            x
            for node in nodes
            for x in (self.value(node.value) if isinstance(node, ast.Starred) else [evaluate(node)])
        ]

    def _List(self, node: ast.List) -> list[Any]:
        return self._items(node.elts, self.value)

    def _Tuple(self, node: ast.Tuple) -> tuple[Any, ...]:
        return tuple(self._items(node.elts, self.value))

    def _Set(self, node: ast.Set) -> set[Any]:
        return set(map(static, self._items(node.elts, self.value)))

    def _Dict(self, node: ast.Dict) -> dict[Any, Any]:
        result: dict[Any, Any] = {}
        for key, each in zip(node.keys, node.values, strict=True):
            result.update(self.value(each) if key is None else {self.value(key): self.value(each)})
        return result

    def _comprehend(self, loops: list[ast.comprehension], make: Callable[[], Any]) -> Iterator[Any]:
        if not loops:
            yield make()
            return
        for item in self.unrolled(self.value(loops[0].iter)):
            with self.scope():
                self.alias(loops[0].target, item)
                if all(static(self.value(test)) for test in loops[0].ifs):
                    yield from self._comprehend(loops[1:], make)

    def _ListComp(self, node: ast.ListComp | ast.GeneratorExp) -> list[Any]:
        return list(self._comprehend(node.generators, lambda: self.value(node.elt)))

    _GeneratorExp = _ListComp

    def _DictComp(self, node: ast.DictComp) -> dict[Any, Any]:
        return dict(self._comprehend(node.generators, lambda: (self.value(node.key), self.value(node.value))))

    def _JoinedStr(self, node: ast.JoinedStr) -> Any:
        return text.joined(piece for part in node.values for piece in text.pieces(self.visit(part)))

    def _FormattedValue(self, node: ast.FormattedValue) -> Any:
        thing = self.value(node.value)
        if node.conversion == ord("r") and isinstance(thing, str):
            thing = repr(thing)
        is_printing, self._is_printing = self._is_printing, False
        spec = self.visit(node.format_spec) if node.format_spec else ""
        self._is_printing = is_printing
        plain.notice(thing, names=calls.SHOWING)
        return text.joined(
            text.pieces(calls.for_printing(thing, spec) if is_printing else plain.pinned(thing), spec)
        )

    def _UnaryOp(self, node: ast.UnaryOp) -> Any:
        return unary(node.op, self.value(node.operand))

    def _BinOp(self, node: ast.BinOp) -> Any:
        a, b = self.value(node.left), self.value(node.right)
        return binary(OPERATORS[type(node.op)], a, self._in_text(b) if isinstance(a, str) else b)

    def _in_text(self, thing: Any) -> Any:
        """Text that is not printed may be a name or a key, so it has to be a `str`."""
        return thing if self._is_printing else plain.pinned(thing)

    def _Compare(self, node: ast.Compare) -> Any:
        operands = [self.value(x) for x in (node.left, *node.comparators)]
        return functools.reduce(ops.logical_and, list(map(compare, node.ops, operands, operands[1:])))

    def _either(self, test: Any, a: Callable[[], Any], b: Callable[[], Any], harmless: bool) -> Any:
        if isinstance(test, Matrix):
            return ops.select(test, a(), b())
        test = condition(test)
        if not isinstance(test, Value):
            return a() if test else b()
        if isinstance(test, Hidden):  # As with a constant, the result has the type of the side that is taken.
            if harmless and is_host(x := a()) and is_host(y := b()):
                return on_host(_pick, test, x, y)
            return a() if test else b()
        if harmless:
            return choose(test, a(), b())
        outcomes = Outcomes()
        with when(test), self.scope():
            outcomes.offer(a())
        with otherwise(), self.scope():
            outcomes.offer(b())
        return outcomes.result()

    def _IfExp(self, node: ast.IfExp) -> Any:
        harmless = _is_harmless(node.body) and _is_harmless(node.orelse)
        return self._either(
            self.value(node.test), lambda: self.value(node.body), lambda: self.value(node.orelse), harmless
        )

    def _BoolOp(self, node: ast.BoolOp, start: int = 0) -> Any:
        first, is_and = self.value(node.values[start]), isinstance(node.op, ast.And)
        if start == len(node.values) - 1:
            return first
        rest = functools.cache(lambda: self._BoolOp(node, start + 1))
        harmless = all(map(_is_harmless, node.values[start + 1 :]))
        both = [first, rest()] if harmless and isinstance(first, Value) and not is_host(first) else []
        if isinstance(first, Matrix) or (both and all(isinstance(x, Value) and x.dtype is u1 for x in both)):
            return (ops.logical_and if is_and else ops.logical_or)(first, rest())
        return self._either(
            first, rest if is_and else lambda: first, (lambda: first) if is_and else rest, harmless
        )

    def _callee(self, node: ast.expr) -> Any:
        if not isinstance(node, ast.Attribute):
            return self.visit(node)
        owner = self.visit(node.value)
        if isinstance(owner, str) and node.attr == "format":
            return lambda *ordered, **named: text.formatted(
                owner, *self._in_text(ordered), **self._in_text(named)
            )
        if isinstance(owner, Hidden) or lookups.is_hidden_array(owner):
            return lambda *ordered, **named: plain.call(
                lookups.call_method, owner, node.attr, *ordered, **named
            )
        return lookups.attribute(
            load(owner) if isinstance(owner, Matrix) and node.attr != "fill" else owner,
            self.source.mangled(node.attr),
        )

    def _Call(self, node: ast.Call) -> Any:
        function = self._callee(node.func)

        def evaluate(each: ast.expr) -> Any:
            if getattr(function, "takes_references", False):
                return self.visit(each)
            return calls.lent(self.visit(each)) if calls.is_helper(function) else self.value(each)

        self._is_printing |= function is print or function is text.static_assert
        ordered = self._items(node.args, evaluate)
        named: dict[str, Any] = {}
        for keyword in node.keywords:
            named.update({keyword.arg: evaluate(keyword.value)} if keyword.arg else self.value(keyword.value))
        if function is static and isinstance(self._statement, ast.Assign) and node is self._statement.value:
            return calls.aliases(ordered)
        return calls.call(function, ordered, named)


def _translated(error: Exception) -> CompilationError:
    if isinstance(error, CompilationError):
        return error
    if isinstance(error, RecursionError):
        return KernelSyntaxError("this is nested too deeply")
    kind = next((ours for theirs, ours in _TRANSLATED.items() if isinstance(error, theirs)), None)
    if kind or isinstance(error, TypeError | AttributeError):
        return (kind or KernelTypeError)(str(error))
    return CompilationError(f"{type(error).__name__}: {error}")
