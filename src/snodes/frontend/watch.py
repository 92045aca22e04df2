"""Notices when a global or an attribute that a kernel compiled in has changed.

A name is first compiled in as a constant, under a `Guard`. Once a guard has failed, the numbers under that
name are `Hidden`: the host works out, at each call, whatever it would have worked out while compiling, and
passes the results as arguments. With `t` hidden,

    x[i] = math.sin(t) * x[i] if sn.static(t > 1) else 0

leaves these checks, which run in order before each launch:

    Step    a = t            is still a float
    Step    b = a > 1        is still a bool
    Guard   b                is still True
    Step    c = math.sin(a)  is still a float, and is passed to the kernel
"""

from __future__ import annotations

import operator
from bisect import bisect
from collections.abc import Callable, Collection, Hashable, Iterator
from functools import partial
from types import MethodType, ModuleType
from typing import Any, TypeVar

import numpy as np

from snodes.errors import CaptureError, SnodesError, Span
from snodes.frontend.checklists import Checklist, attribute_of
from snodes.frontend.guards import MISSING, Check, Guard, all_hold
from snodes.frontend.guards import fingerprint as fingerprint
from snodes.frontend.holding import always, hold, let_go
from snodes.frontend.wholes import is_compound, maker, parts, within
from snodes.ir.nodes import Op, Parameter
from snodes.ir.types import DType, Number
from snodes.ir.values import NUMBERS, Value, value

T = TypeVar("T")
MOST_HIDDEN = 64
"""How many numbers a tuple, a list, an array or a vector may hold and still be hidden."""
_INTEGER_LIMITS = (-(2**63), -(2**31), 2**31, 2**32, 2**63, 2**64)
"""An integer constant's type depends only on where it lies among these."""


def _number_form(thing: Any) -> Any:
    """What decides the types that a number takes, or None if it cannot be hidden, as an enum cannot."""
    kind = type(thing)
    if kind is float or isinstance(thing, np.floating):
        return kind
    if kind is int or isinstance(thing, np.integer):
        return kind, bisect(_INTEGER_LIMITS, int(thing))
    return None


def is_typed_constant(thing: Any) -> bool:
    """Whether it is a constant that has a kernel's type, as `cast(1, f32)` has."""
    return type(thing) is Value and thing.op.code == "const"


def _small_parts(thing: Any) -> Collection[Any] | None:
    if type(thing) is np.ndarray:
        return (
            thing.ravel()
            if thing.ndim and 0 < thing.size <= MOST_HIDDEN and thing.dtype.kind in "iuf"
            else None
        )
    inside = parts(thing)
    return None if inside is None or len(inside) > MOST_HIDDEN else inside


def _form(thing: Any, numbers: list[Any], objects: list[Any]) -> Any:
    """As `fingerprint`, but moves the numbers that can be hidden out to `numbers`."""
    if form := _number_form(thing):
        numbers.append(thing)
        return form
    if is_typed_constant(thing):
        numbers.append(thing.known)
        return thing.dtype
    if (inside := _small_parts(thing)) is None:
        if type(thing) is np.ndarray and thing.dtype != object:
            return thing.dtype, thing.shape, thing.tobytes()
        return fingerprint(thing, objects)
    if type(thing) is dict:
        label = fingerprint(list(thing), objects)
    elif is_compound(thing) and "_members" in vars(thing):
        label = tuple(thing._members), fingerprint(list(thing._methods.values()), objects)
    else:
        label = getattr(thing, "shape", None)
    return type(thing), label, *[_form(each, numbers, objects) for each in inside]


def _truth_form(thing: Any, numbers: list[Any], objects: list[Any]) -> Any:
    numbers.append(thing)
    return type(thing)


class Step:
    """A check that works out some hidden numbers. It passes while nothing else about its result changes."""

    __slots__ = ("_compute", "_describe", "_form", "_objects", "held", "key", "numbers")

    def __init__(self, compute: Callable[[], Any], seen: Any, describe: Callable[..., Any]) -> None:
        objects: list[Any] = []
        self.key: Hashable = None
        self.numbers: list[Any] = []
        self._compute, self._describe, self.held = compute, describe, always(True)
        self._form = describe(seen, self.numbers, objects)
        self._objects = [hold(each) for each in objects]

    def read(self) -> bool:
        self.numbers.clear()
        if self._describe(self._compute(), self.numbers, []) != self._form:
            return False
        return not self._objects or all(each() is not None for each in self._objects)

    def accepts(self, now: Any) -> bool:
        return False


def _operator(name: str, reflected: str | None = None) -> Callable[[Hidden, Any], Any]:
    """Python's arithmetic beside a Python number, and the kernel's beside a value."""
    python = getattr(operator, f"__{name}__")

    def method(self: Hidden, other: Any) -> Any:
        if is_host(other):
            return on_host(python, other, self) if reflected else on_host(python, self, other)
        if not isinstance(other, Value):
            return NotImplemented
        return getattr(self.beside(other.dtype), f"__{reflected or name}__")(other)

    return method


def _operators(name: str) -> tuple[Any, Any]:
    return _operator(name), _operator(name, f"r{name}")


def _unary(python: Any) -> Any:
    return lambda self, *more: on_host(python, self, *more)


def invert(number: Any) -> Any:
    return not number if isinstance(number, bool) else ~number


def _pinning(python: Any) -> Any:
    return lambda self, *more: python(self.pin(), *more)


class Hidden(Value):
    """A Python number that keeps changing. The host computes it at each call, just as it would a constant.

    Using it where only a constant will do compiles its present value in.
    """

    __slots__ = ("_parameters", "compute", "watcher")

    def __init__(self, watcher: Watcher, compute: Callable[[], Any]) -> None:
        self.watcher, self.compute = watcher, compute
        self._parameters: dict[DType, Parameter] = {}

    @property
    def dtype(self) -> DType:
        return value(self.compute()).dtype

    @property
    def op(self) -> Op:
        return self.ready_for(self.dtype).op

    def ready_for(self, dtype: DType) -> Value:
        if dtype not in self._parameters:
            compute = self.compute
            self._parameters[dtype] = parameter = Parameter(f"hidden{len(self.watcher.hidden)}", dtype)
            self.watcher.hidden[parameter] = lambda: dtype(compute())
        return Value(self._parameters[dtype].op)

    def beside(self, neighbour: DType | None) -> Value:
        """In the type that a constant takes beside a value of this type."""
        return self.ready_for(value(self.compute(), neighbour).dtype)

    def pin(self) -> Any:
        """The present value. The kernel compiles again when that changes."""
        now = self.compute()
        self.watcher.checks.setdefault(self.compute, Guard(None, self.compute, now))
        return now

    def __bool__(self) -> bool:
        return bool(on_host(bool, self).pin())

    __add__, __radd__ = _operators("add")
    __sub__, __rsub__ = _operators("sub")
    __mul__, __rmul__ = _operators("mul")
    __truediv__, __rtruediv__ = _operators("truediv")
    __floordiv__, __rfloordiv__ = _operators("floordiv")
    __mod__, __rmod__ = _operators("mod")
    __lshift__, __rlshift__ = _operators("lshift")
    __rshift__, __rrshift__ = _operators("rshift")
    __and__, __rand__ = _operators("and")
    __or__, __ror__ = _operators("or")
    __xor__, __rxor__ = _operators("xor")
    __lt__, __le__, __gt__, __ge__, __eq__, __ne__ = map(_operator, ("lt", "le", "gt", "ge", "eq", "ne"))
    __neg__, __pos__, __invert__ = map(_unary, (operator.neg, operator.pos, invert))
    __abs__, __round__ = map(_unary, (abs, round))
    __index__, __int__, __float__, __hash__ = map(_pinning, (operator.index, int, float, hash))
    __str__, __repr__, __format__ = map(_pinning, (str, repr, format))
    __pow__ = _operator("pow")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:  # type: ignore[override]
        is_plain = method == "__call__" and not options and all(parts(x) is None for x in operands)
        return on_host(ufunc, *operands) if is_plain else NotImplemented

    def __rpow__(self, base: Any) -> Any:
        if not isinstance(base, Value) or is_host(base):
            return on_host(operator.pow, base, self) if is_host(base) else NotImplemented
        # A whole exponent that is constant becomes multiplications, which round in another way.
        return base ** (self.pin() if on_host(_is_whole, self) else self.beside(base.dtype))


def _is_whole(number: Any) -> bool:
    return not isinstance(number, float | np.floating) or (abs(float(number)) <= 64 and number == int(number))


def on_host(function: Callable[..., Any], *operands: Any) -> Any:
    """`function` of Python numbers, some of which may be hidden."""
    hidden = next((x for x in operands if isinstance(x, Hidden)), None)
    return function(*operands) if hidden is None else hidden.watcher.derive(function, operands)


def is_host(thing: Any) -> bool:
    return isinstance(thing, (*NUMBERS, Hidden))


def hidden_in(thing: Any) -> list[Hidden]:
    return [each for each in within(thing) if isinstance(each, Hidden)]


def _method_of(held: Callable[[], Any], name: str) -> Any:
    """A bound method is a new object at each look, but its function is not."""
    method = getattr(owner := held(), name)
    return method.__func__ if method.__self__ is owner else None


class Watcher:
    """The checks of one compilation."""

    def __init__(self, changing: Collection[Hashable] = (), emitting: set[Span | None] | None = None) -> None:
        self.checks: dict[Hashable, Check] = {}
        self.hidden: dict[Parameter, Callable[[], Number]] = {}
        self.changing = changing
        self.emitting = set() if emitting is None else emitting
        """The calls of plain Python that have been seen to do more than work out a constant."""
        self.followed: dict[Hashable, Any] = {}
        """What stands for each name whose numbers are hidden."""
        self.needs_constants = self.has_read_device = False
        self._derived: dict[Hashable, tuple[Any, Any]] = {}
        self._owners: dict[Hashable, Callable[[], Any]] = {}

    def follow(self, compute: Callable[[], Any], seen: Any, key: Hashable = None) -> Any:
        """`seen`, with hidden numbers in place of its own. `compute` gives it anew at each call."""
        step = self.checks[("step", object() if key is None else key)] = Step(compute, seen, _form)
        readers = (partial(step.numbers.__getitem__, n) for n in range(len(step.numbers)))
        return self._hide(seen, readers) if step.numbers else seen

    def _hide(self, thing: Any, readers: Iterator[Callable[[], Any]]) -> Any:
        if _number_form(thing):
            return Hidden(self, next(readers))
        if is_typed_constant(thing):
            return Hidden(self, next(readers)).ready_for(thing.dtype)
        inside = _small_parts(thing)
        return thing if inside is None else maker(thing)([self._hide(each, readers) for each in inside])

    def derive(self, function: Callable[..., Any], operands: tuple[Any, ...]) -> Any:
        key = function, fingerprint(operands, [])
        if key not in self._derived:
            readers = [x.compute if isinstance(x, Hidden) else always(x) for x in operands]

            def compute() -> Any:
                return function(*[read() for read in readers])

            if isinstance(seen := compute(), bool | np.bool_):
                step = self.checks[object()] = Step(compute, seen, _truth_form)
                result = Hidden(self, partial(step.numbers.__getitem__, 0))
            else:
                result = self.follow(compute, seen)
            self._derived[key] = result, operands  # The key holds their ids.
        return self._derived[key][0]

    def read(self, key: Hashable, read: Callable[[], Any], may_hide: bool = True) -> Any:
        """What a name holds now, for the compiler to use."""
        if may_hide and key in self.followed:
            return self.followed[key]
        seen, hides = read(), may_hide and key in self.changing
        if key in self.checks and not hides:
            return seen
        if any(isinstance(each, Value) for each in within(seen)):
            return seen  # Only this compilation can have put it there.
        if hides and _has_only_numbers(seen):
            self.followed[key] = self.follow(read, seen, key)
            return self.followed[key]
        self.checks.setdefault(key, Guard(key, read, seen))
        return seen

    def attribute(self, owner: Any, name: str, may_hide: bool = True) -> Any:
        key = id(owner), name
        if key in self._owners and self._owners[key]() is not owner:
            self._forget(key)
        held = self._owners.setdefault(key, hold(owner))
        if (seen := getattr(owner, name, MISSING)) is MISSING:
            if type(owner) is ModuleType and "__getattr__" not in vars(owner):  # Its errors are slow to make.
                return self.read(key, partial(vars(owner).get, name, MISSING), may_hide)
            return self.read(key, partial(attribute_of, held, name, MISSING), may_hide)
        if isinstance(seen, MethodType) and seen.__self__ is owner:
            self.read(key, partial(_method_of, held, name), may_hide)
            return seen
        return self.read(key, partial(attribute_of, held, name), may_hide)

    def may_read_device(self) -> bool:
        """Whether a number that the device keeps can be read when the kernel runs, which spares a wait."""
        self.has_read_device = not self.needs_constants
        return self.has_read_device

    def _forget(self, key: Hashable) -> None:
        del self._owners[key]
        self.checks.pop(key, None)
        self.checks.pop(("step", key), None)
        self.followed.pop(key, None)

    def finish(self) -> Checklist:
        """The checks, less those on objects that lived only while the kernel was compiled."""
        let_go()
        for key in [key for key, held in self._owners.items() if held() is None]:
            self._forget(key)
        return Checklist(list(self.checks.values()))


def _has_only_numbers(thing: Any) -> bool:
    inside = _small_parts(thing)
    if inside is None:
        return bool(_number_form(thing))
    return len(inside) > 0 and all(isinstance(x, bool | str) or _has_only_numbers(x) for x in inside)


class History:
    """What the compilations of one kernel, for one set of arguments, have learnt of the names it reads."""

    def __init__(self) -> None:
        self._changing: set[Hashable] = set()
        self._needed: set[Hashable] = set()
        """The names that change, but that the kernel needs as constants."""
        self._emitting: set[Span | None] = set()
        self._needs_constants = False

    def note_changes(self, checks: list[Check]) -> None:
        self._changing |= {each.key for each in checks if each.key is not None and not all_hold([each])}

    def compile(self, build: Callable[[Watcher], T]) -> T:
        """Numbers on the device become constants too, if the kernel compiles in no other way."""
        tried: list[Watcher] = []

        def attempt(watcher: Watcher) -> T:
            tried.append(watcher)
            watcher.needs_constants = self._needs_constants
            return build(watcher)

        try:
            return self._compile(attempt)
        except SnodesError as error:
            if not any(watcher.has_read_device for watcher in tried):
                raise
            first = error
        self._needs_constants = True
        try:
            return self._compile(attempt)
        except CaptureError:  # It cannot be told whether constants would do, and a mistake is the likelier.
            self._needs_constants = False
            raise first from None

    def _compile(self, build: Callable[[Watcher], T]) -> T:
        """Hides every changing name that can be hidden.

        A constant is still known after it has gone through a local or a cast, and it leaves a branch out. A
        hidden number does neither, so a failure is no verdict on the kernel until constants have been tried.
        """
        watcher = Watcher(self._changing - self._needed, self._emitting)
        try:
            return build(watcher)
        except SnodesError:
            if not watcher.followed:
                raise
        constants, hidden = Watcher((), self._emitting), set[Hashable]()
        result = build(constants)
        for key in [key for key in constants.checks if key in watcher.changing]:
            try:
                result = build(Watcher(hidden | {key}, self._emitting))
                hidden.add(key)
            except SnodesError:
                self._needed.add(key)
        return result
