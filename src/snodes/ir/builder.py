"""Appends ops to a block, and on the way folds them, shares them and lifts them out of loops."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

from snodes.errors import KernelSyntaxError, Span
from snodes.ir.fold import bounds, simpler
from snodes.ir.nodes import FORMS, LOOPS, Block, Op, const
from snodes.ir.optimisations import applies
from snodes.ir.types import DType, void

T = TypeVar("T")
_current: ContextVar[Builder | None] = ContextVar("builder", default=None)


def building() -> bool:
    """Whether this thread is compiling a kernel."""
    return _current.get() is not None


def current() -> Builder:
    builder = _current.get()
    if builder is None:
        raise KernelSyntaxError("this can be used only inside a kernel")
    return builder


class _Frame:
    """A block that is open."""

    def __init__(self, block: Block, owner: Op | None, may_set: Collection[Op] | None) -> None:
        self.block, self.owner = block, owner
        self.repeats = owner is not None and owner.code in LOOPS
        self.may_set = may_set
        """The variables that a loop sets, or None if that is not known yet."""
        self.keys: list[Hashable] = []
        self.did_set: set[Op] = set()
        self.known_before: dict[Op, tuple[Op, int] | None] = {}


class Builder:
    """Builds one block. Within `with builder:`, operations on values go to it."""

    differentiates = False
    """Whether derivatives will be taken of it, so that it needs their markers."""

    def __init__(self) -> None:
        self.body: Block = []
        self.span: Span | None = None
        self._frames = [_Frame(self.body, None, None)]
        self._shared: dict[Hashable, Any] = {}
        self._known: dict[Op, tuple[Op, int]] = {}
        """The value of a variable, and the depth at which it was learnt."""

    def __enter__(self) -> Builder:
        self._token = _current.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        _current.reset(self._token)

    @property
    def depth(self) -> int:
        return len(self._frames) - 1

    @property
    def block(self) -> Block:
        return self._frames[-1].block

    @property
    def in_parallel(self) -> bool:
        owner = self._frames[1].owner if self.depth else None
        return owner is not None and owner.code == "each"

    @property
    def in_lanes(self) -> bool:
        return any(frame.owner and frame.owner.code == "lanes" for frame in self._frames)

    def precedes_groups(self, op: Op) -> bool:
        """Whether the op runs before the `groups` that is open, and so only once for all its turns."""
        return any(frame.owner and frame.owner.code == "groups" for frame in self._frames[op.depth + 1 :])

    def variable_at(self, depth: int, type: DType) -> Op:
        """A variable that starts as zero, declared before the statement that is open at `depth`."""
        op = Op("var", type, (const(type, 0),), span=self.span)
        op.depth = depth
        self._frames[depth].block.insert(-1, op)
        return op

    def pure(self, code: str, type: DType, args: tuple[Op, ...], attr: Any = None) -> Op:
        """An op whose value depends on its operands alone."""
        key = (code, type, args, attr)
        op: Op | None = self._shared.get(key)
        if op is not None:
            return op
        op = simpler(self.pure, code, type, args, attr)
        if op is not None:
            return op
        op = Op(code, type, args, attr, self.span)
        op.pure = True
        if not type.is_float and applies("bounds", found := bounds(code, type, args)):
            assert found
            if found[0] == found[1]:
                return const(type, found[0])
            op.low, op.high = found
        return self._place(op, key)

    def narrowed(self, op: Op, low: int, high: int) -> Op:
        """The same value as an op of its own, with these bounds. Other users of `op` learn nothing."""
        low, high = max(op.low, low), min(op.high, high)
        if not applies("bounds", op.code != "const" and low <= high and (low, high) != (op.low, op.high)):
            return op
        form = (op.code, op.type, op.args, op.attr) if op.pure else ("convert", op.type, (op,), None)
        if (key := (*form, low, high)) not in self._shared:
            new = Op(form[0], op.type, form[2], form[3], self.span)
            new.pure, new.is_narrowed, new.low, new.high = True, True, low, high
            self._place(new, key)
        found: Op = self._shared[key]
        return found

    def _place(self, op: Op, key: Hashable) -> Op:
        op.depth = self._home(op.args)
        frame = self._frames[op.depth]
        frame.block.insert(len(frame.block) - (op.depth < self.depth), op)
        frame.keys.append(key)
        self._shared[key] = op
        return op

    def _home(self, args: tuple[Op, ...]) -> int:
        """The depth just outside the outermost loop that leaves `args` alone, but inside any task."""
        home = self.depth
        for depth in range(home, max([arg.depth for arg in args], default=0), -1):
            frame = self._frames[depth]
            if frame.repeats:
                if frame.owner is not None and frame.owner.code == "each":
                    break
                home = depth - 1
        return home if applies("hoisting", home < self.depth) else self.depth

    def emit(self, code: str, type: DType = void, args: tuple[Op, ...] = (), attr: Any = None) -> Op:
        """An op that stays where it is put."""
        if code == "get" and (value := self._value_of(args[0])):
            return value
        op = Op(code, type, args, attr, self.span)
        op.depth = self.depth
        op.blocks = tuple([] for _ in range(FORMS[code].blocks))
        self.block.append(op)
        match code:
            case "var":
                self._learn(op, args[0])
            case "get":
                self._learn(args[0], op)
            case "set" | "modify":
                self._learn(args[0], args[1] if code == "set" else None)
                self._frames[-1].did_set.add(args[0])
            case "index":
                _, op.low, op.high = attr
            case "for" | "groups" | "lanes":
                op.low = args[0].low if code == "for" else 0
                op.high = max(args[-1].high - 1, op.low)
                op.depth += 1
        return op

    def _value_of(self, variable: Op) -> Op | None:
        if variable not in self._known:
            return None
        value, depth = self._known[variable]
        for frame in self._frames[depth + 1 :]:
            if frame.repeats and (frame.may_set is None or variable in frame.may_set):
                return None
        return value

    def _learn(self, variable: Op, value: Op | None) -> None:
        self._frames[-1].known_before.setdefault(variable, self._known.pop(variable, None))
        if value is not None:
            self._known[variable] = (value, self.depth)

    @contextmanager
    def inside(self, op: Op, branch: int = 0, may_set: Collection[Op] | None = None) -> Iterator[None]:
        """Builds a block of `op`, which must be the last op emitted."""
        assert self.block[-1] is op
        frame = _Frame(op.blocks[branch], op, may_set)
        self._frames.append(frame)
        try:
            yield
        finally:
            self._frames.pop()
            for key in frame.keys:
                del self._shared[key]
            for variable, before in frame.known_before.items():
                self._known.pop(variable, None)
                if before is not None:
                    self._known[variable] = before
            for variable in frame.did_set:
                self._learn(variable, None)
            self._frames[-1].did_set |= frame.did_set

    def has_done(self, key: Hashable) -> bool:
        """Whether `once` was given this key, in this block or one around it."""
        return key in self._shared

    def once(self, key: Hashable, build: Callable[[], T]) -> T:
        """What `build` gave for this key in this block or one around it, or else a new result."""
        if key not in self._shared:
            self._shared[key] = build()
            self._frames[-1].keys.append(key)
        result: T = self._shared[key]
        return result
