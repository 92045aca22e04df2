"""Evaluates the expressions of one call of a kernel or a `func`."""

from __future__ import annotations

import ast
import builtins
import functools
import math
import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import BuiltinFunctionType, ModuleType
from typing import Any

import numpy as np

from snodes import errors
from snodes.errors import CompilationError, KernelSyntaxError, KernelTypeError, SnodesError
from snodes.frontend import ops, scalars, text
from snodes.frontend.assignment import Outcomes, choose, load, unpack
from snodes.frontend.compound import Compound, Struct
from snodes.frontend.context import compilation
from snodes.frontend.loops import Iterable, Range, static
from snodes.frontend.matrix import Matrix, elementwise, is_sequence
from snodes.frontend.source import Source
from snodes.frontend.watch import Hidden, is_host, on_host
from snodes.ir.statements import otherwise, when
from snodes.ir.types import DType, u1
from snodes.ir.values import Value

MOST_COPIES = 20_000
"""How many times static loops may repeat one statement."""

OPERATORS = {
    ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "truediv", ast.FloorDiv: "floordiv",
    ast.Mod: "mod", ast.Pow: "pow", ast.LShift: "lshift", ast.RShift: "rshift", ast.MatMult: "matmul",
    ast.BitAnd: "and", ast.BitOr: "or", ast.BitXor: "xor",
    ast.Eq: "eq", ast.NotEq: "ne", ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge",
}  # fmt: skip
_UNARY = {
    ast.USub: scalars.negate,
    ast.UAdd: lambda x: x,
    ast.Invert: scalars.invert,
    ast.Not: scalars.logical_not,
}
_BUILTINS: dict[Any, Callable[..., Any]] = ops.BUILTINS | {
    builtins.print: text.print_when_run,
    builtins.range: Range,
}
_OURS = (Matrix, Struct, Compound, DType, Iterable, str, tuple, list, dict)
_TRANSLATED = {NameError: errors.KernelNameError, IndexError: errors.KernelIndexError}


def _is_numeric(thing: Any) -> bool:
    return isinstance(thing, Value | Matrix) or is_host(thing)


def binary(name: str, a: Any, b: Any) -> Any:
    if name == "mod" and isinstance(a, str):
        return text.percent(a, b)
    if name == "matmul" and isinstance(b, Matrix):
        return Matrix(a) @ b if isinstance(a, list | tuple | np.ndarray) else a @ b
    if name != "matmul" and (
        (_is_numeric(a) and _is_numeric(b))
        or any(isinstance(x, Value | Matrix) and isinstance(y, np.ndarray) for x, y in ((a, b), (b, a)))
    ):
        return elementwise(scalars.BINARY[name])(a, b)
    return getattr(operator, f"__{name}__")(a, b)


def condition(thing: Any) -> Any:
    """A bool, known now or when the kernel runs."""
    return scalars.truth(thing) if isinstance(thing, Value) else bool(thing)


def _is_harmless(node: ast.expr) -> bool:
    """Whether it costs little and changes nothing to evaluate it when its value is not wanted."""
    return not any(isinstance(each, ast.Call | ast.Subscript | ast.NamedExpr) for each in ast.walk(node))


class Evaluator:
    def __init__(self, source: Source, names: dict[str, Any]) -> None:
        self.source, self.scopes, self.builder = source, [names], compilation()
        self._failed: BaseException | None = None

    def visit(self, node: ast.expr | ast.stmt) -> Any:
        """The one place where ops and errors get their position in the source."""
        builder = self.builder
        outer, builder.span = builder.span, self.source.span(node)
        try:
            method = getattr(self, f"_{type(node).__name__}", None)
            if method is None:
                raise KernelSyntaxError(f"a kernel cannot contain Python's `{type(node).__name__}` syntax")
            return method(node)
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
        return (
            load(found)
            if isinstance(node, ast.Name | ast.Attribute | ast.Subscript) and _is_ours(found)
            else found
        )

    @contextmanager
    def scope(self) -> Iterator[None]:
        self.scopes.append({})
        try:
            yield
        finally:
            self.scopes.pop()

    def is_static(self, node: ast.expr) -> bool:
        """Whether the node is a call of `static`."""
        if not isinstance(node, ast.Call):
            return False
        root = node.func
        while isinstance(root, ast.Attribute):
            root = root.value
        if not isinstance(root, ast.Name) or root.id in self.source.function.__code__.co_varnames:
            return False
        return self.visit(node.func) is static

    def unrolled(self, items: Any) -> Iterator[Any]:
        """The items of a loop that runs in the compiler."""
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
        for scope in reversed(self.scopes):
            if node.id in scope:
                return scope[node.id]
        return self.source.outer_name(node.id)

    def _attribute(self, owner: Any, name: str) -> Any:
        name = self.source.mangled(name)
        if isinstance(owner, Value) and not hasattr(owner, "_members"):
            raise KernelTypeError(f"a scalar has no attribute {name!r}")
        fixed = isinstance(owner, _OURS) or (
            isinstance(owner, ModuleType) and owner.__name__.startswith("snodes")
        )
        if fixed or (isinstance(owner, type) and issubclass(owner, _OURS)):
            return getattr(owner, name)
        return self.builder.watcher.attribute(owner, name)

    def _Attribute(self, node: ast.Attribute) -> Any:
        return self._attribute(self.visit(node.value), node.attr)

    def _Subscript(self, node: ast.Subscript) -> Any:
        owner, key = self.visit(node.value), self.value(node.slice)
        if isinstance(owner, Value):
            raise KernelTypeError("a scalar takes no index")
        if isinstance(owner, np.ndarray | dict):
            key = tuple(map(static, key)) if is_sequence(key) else static(key)
        return owner[key]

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
        return text.joined(text.pieces(thing, self.visit(node.format_spec) if node.format_spec else ""))

    def _UnaryOp(self, node: ast.UnaryOp) -> Any:
        operand = self.value(node.operand)
        if isinstance(node.op, ast.Not) and not _is_numeric(operand):
            return not operand
        return elementwise(_UNARY[type(node.op)])(operand)

    def _BinOp(self, node: ast.BinOp) -> Any:
        return binary(OPERATORS[type(node.op)], self.value(node.left), self.value(node.right))

    def _Compare(self, node: ast.Compare) -> Any:
        operands, results = [self.value(x) for x in (node.left, *node.comparators)], []
        for kind, a, b in zip(node.ops, operands, operands[1:], strict=False):
            if isinstance(kind, ast.Is | ast.IsNot):
                results.append((a is b) == isinstance(kind, ast.Is))
            elif isinstance(kind, ast.In | ast.NotIn):
                found = (
                    ops.BUILTINS[any]([binary("eq", a, each) for each in b])
                    if isinstance(a, Value)
                    else a in b
                )
                results.append(found if isinstance(kind, ast.In) else scalars.logical_not(found))
            else:
                results.append(binary(OPERATORS[type(kind)], a, b))
        return functools.reduce(ops.logical_and, results)

    def _either(self, test: Any, a: Callable[[], Any], b: Callable[[], Any], harmless: bool) -> Any:
        if isinstance(test, Matrix):
            return ops.select(test, a(), b())
        test = condition(test)
        if not isinstance(test, Value):
            return a() if test else b()
        if harmless:
            x, y = a(), b()
            return (
                on_host(lambda c, p, q: p if c else q, test, x, y)
                if all(map(is_host, (test, x, y)))
                else choose(test, x, y)
            )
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
        both = [first, rest()] if harmless and isinstance(first, Value) else []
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
            return functools.partial(text.formatted, owner)
        return self._attribute(
            load(owner) if isinstance(owner, Matrix) and node.attr != "fill" else owner, node.attr
        )

    def _Call(self, node: ast.Call) -> Any:
        function = self._callee(node.func)
        evaluate = self.visit if getattr(function, "takes_references", False) else self.value
        ordered = self._items(node.args, evaluate)
        named: dict[str, Any] = {}
        for keyword in node.keywords:
            named.update({keyword.arg: evaluate(keyword.value)} if keyword.arg else self.value(keyword.value))
        if isinstance(function, DType):
            return ops.cast(*ordered, function)  # type: ignore[call-arg]
        if isinstance(function, BuiltinFunctionType | type) and function in _BUILTINS:
            return _BUILTINS[function](*ordered, **named)
        if isinstance(function, BuiltinFunctionType) and function.__self__ is math:
            if any(isinstance(x, Value) and not isinstance(x, Hidden) for x in ordered):
                raise KernelTypeError(
                    "Python's `math` takes only constants; use the function in `snodes.math`"
                )
            return on_host(functools.partial(function, **named), *ordered)
        if not callable(function):
            raise KernelTypeError("this is not a function")
        return function(*ordered, **named)


def _is_ours(thing: Any) -> bool:
    """Whether it may hold variables. A constant list is left alone, so that it keeps its identity."""
    if type(thing) in (list, tuple):
        return any(map(_is_ours, thing))
    if type(thing) is dict:
        return any(map(_is_ours, thing.values()))
    return isinstance(thing, Value | Matrix | Struct)


def _translated(error: Exception) -> CompilationError:
    if isinstance(error, CompilationError):
        return error
    if isinstance(error, RecursionError):
        return KernelSyntaxError("this is nested too deeply")
    kind = next((ours for theirs, ours in _TRANSLATED.items() if isinstance(error, theirs)), None)
    if kind or isinstance(error, TypeError | AttributeError):
        return (kind or KernelTypeError)(str(error))
    return CompilationError(f"{type(error).__name__}: {error}")
