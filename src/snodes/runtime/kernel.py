"""Kernels: Python functions that are compiled when they are first called."""

from __future__ import annotations

import functools
import importlib
import sys
from collections.abc import Callable, Hashable, Sequence
from types import MethodType
from typing import Any

from snodes.errors import ArgumentError, CompilationError, KernelSyntaxError, KernelTypeError, SnodesError
from snodes.frontend import packs
from snodes.frontend.compound import Type, as_type, convert
from snodes.frontend.holding import hold
from snodes.frontend.keywords import synonyms
from snodes.frontend.reach import is_core
from snodes.frontend.source import Source, template
from snodes.frontend.statements import Interpreter
from snodes.frontend.watch import History
from snodes.ir.builder import building
from snodes.ir.nodes import parameters
from snodes.ir.printer import show
from snodes.runtime.arguments import Argument, argument
from snodes.runtime.compiled import Compiled
from snodes.runtime.device import Device
from snodes.runtime.progress import compiling
from snodes.runtime.session import LOCK, session

_MOST_VERSIONS = 16


class _Versions:
    """What one set of arguments has been compiled to, as the names that the kernel reads have changed."""

    def __init__(self, held: list[Any]) -> None:
        self.held = held
        self.compiled: list[Compiled] = []
        self.history = History()

    def find(self) -> Compiled | None:
        for each in self.compiled:
            if each.guards.hold() and each.program.is_usable():
                return each
        if self.compiled:
            self.history.note_changes(self.compiled[0].guards.checks)
        return None


class _Method:
    """A kernel that knows its instance, so that `grad` can pass that on. It equals the kernel."""

    def __init__(self, kernel: Kernel, instance: Any) -> None:
        self.kernel, self.grad = kernel, functools.partial(kernel.grad, instance)

    def __call__(self, *given: Any, **named: Any) -> Any:
        return self.kernel(*given, **named)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.kernel, name)

    def __eq__(self, other: object) -> bool:
        return getattr(other, "kernel", other) is self.kernel

    def __hash__(self) -> int:
        return hash(self.kernel)


class Kernel:
    has_gradients = False
    """Whether the program has asked for any. Until then a kernel that is a method is bound the quick way."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._device: Device | None = None
        self._arguments: list[Argument] = []
        self._versions: dict[Hashable, _Versions] = {}
        self._latest: Compiled | None = None
        functools.update_wrapper(self, source.function)

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        if instance is None:
            return self
        return MethodType(_Method(self, instance) if Kernel.has_gradients else self, instance)

    def grad(self, *given: Any, **named: Any) -> None:
        """Takes the gradients of what the kernel writes to those of what it reads. See `ad.Tape` first."""
        importlib.import_module("snodes.ad.tapes").run_adjoint(self, *given, **named)

    def __deepcopy__(self, memo: dict[int, Any]) -> Kernel:
        """As for any function."""
        return self

    def __call__(self, *given: Any, **named: Any) -> Any:
        try:
            with LOCK:
                if self._device is not Device.current or self._device is None:
                    self._start()
                if named or len(given) != self._arity:
                    given = self._bind(given, named)
                self._latest = compiled = self._find(given)
                return compiled(given)
        except SnodesError as error:
            error.__traceback__, error.__suppress_context__ = None, True
            raise  # With no traceback, a bare `raise` shows the caller's frames alone.

    def _version(self, given: tuple[Any, ...], named: dict[str, Any]) -> Compiled:
        with LOCK:
            if self._device is not Device.current or self._device is None:
                self._start()
            if self._latest and self._arguments and not given and not named:
                return self._latest
            return self._find(self._bind(given, named))

    def explain(self, *given: Any, **named: Any) -> str:
        """How each loop runs and which accesses use a tile, for these arguments or the latest call's."""
        tasks = [launch.task for launch in self._version(given, named).program.launches]
        return "\n".join(
            line for task in tasks for line in [task.name, *(f"  {note}" for note in task.notes)]
        )

    def source(self, language: str = "ir", *given: Any, **named: Any) -> str:
        """The generated "ir", "llvm" or "hip" text, on any back end. Arguments are as for `explain`."""
        packages = {"llvm": "snodes_cpu", "hip": "snodes_gpu"}
        if language != "ir" and language not in packages:
            raise ArgumentError(f'the language must be "ir", "llvm" or "hip", not {language!r}')
        compiled = self._version(given, named)
        if language == "ir":
            return "\n\n".join(show(launch.task) for launch in compiled.program.launches)
        backend = importlib.import_module(packages[language])
        tasks = compiled.plan_for(backend.SCHEDULE).tasks
        return str(backend.print_module(tasks, parameters([op for task in tasks for op in task.body])))

    def _start(self) -> None:
        """Annotations are read here because `init` decides what `int` and `float` mean."""
        source, arguments, annotations = self._source, list[Argument](), {}
        here = session()
        try:
            for position, (name, formal) in enumerate(source.signature.parameters.items()):
                annotation = source.annotation(name) or (template if position == 0 and source.owner else None)
                if formal.kind in (formal.VAR_POSITIONAL, formal.VAR_KEYWORD):
                    raise KernelSyntaxError("a kernel cannot take `*args` or `**kwargs`")
                if annotation is None:
                    raise KernelSyntaxError(
                        f"the argument `{name}` needs a type, such as `int` or `template()`"
                    )
                arguments += (argument(*each) for each in packs.annotations_in(name, annotation))
                annotations[name] = annotation
            returns = source.annotation("return")
            self._returns: Type | None = None if returns is None else as_type(returns)
        except CompilationError as error:
            raise (error if error.spans else source.located(error)) from None
        self._specialising = [(position, each) for position, each in enumerate(arguments) if each.specialises]
        has_packs = any(isinstance(each, packs.ArgPackType) for each in annotations.values())
        self._annotations, self._arity = annotations, None if has_packs else len(arguments)
        """With so many arguments in order, a call needs no binding."""
        self._device, self._arguments, self._versions, self._latest = here, arguments, {}, None

    def _bind(self, ordered: tuple[Any, ...], named: dict[str, Any]) -> tuple[Any, ...]:
        try:
            bound = self._source.bind(ordered, named)
        except KernelTypeError as error:
            raise ArgumentError(error.message)._also(KernelSyntaxError) from None
        return tuple(
            x for name, kind in self._annotations.items() for x in packs.values_in(name, kind, bound[name])
        )

    def _find(self, given: Sequence[Any]) -> Compiled:
        if building():
            raise KernelSyntaxError(
                f"`{self._source.name}` is a kernel, so only Python can call it; make it a `func`"
            )
        objects: list[Any] = []
        key = (
            tuple([each.key(given[at], objects) for at, each in self._specialising])
            if self._specialising
            else ()
        )
        if tape := self._device.tape:  # type: ignore[union-attr]
            key = key, Compiled
        versions = self._versions.get(key)
        if versions is None:
            table = self._versions
            versions = table[key] = _Versions(
                [hold(each, lambda _: table.pop(key, None)) for each in objects]
            )
        compiled = versions.find()
        if compiled is None:
            with compiling(name := self._source.name):
                compiled = (tape.compiled if tape else Compiled)(
                    name,
                    self._body,
                    self._arguments,
                    given,
                    self._returns,
                    versions.history,
                    not is_core(self.__module__),
                )
            versions.compiled = [compiled, *versions.compiled[: _MOST_VERSIONS - 1]]
        return compiled

    def _body(self, *seen: Any) -> Any:
        source, values = self._source, iter(seen)
        names = {name: packs.repacked(kind, values) for name, kind in self._annotations.items()}
        result = Interpreter(source, names).run(False)
        try:
            if (result is None) != (self._returns is None):
                problem = (
                    "returns nothing, though it has" if result is None else "returns a value, so it needs"
                )
                raise KernelSyntaxError(f"this kernel {problem} a return type")
            return result if self._returns is None else convert(self._returns, result)
        except CompilationError as error:
            raise source.located(error) from None


@synonyms(fn="function")
def kernel(function: Callable[..., Any]) -> Any:
    """Makes a function that Python calls and the back end runs. Each of its outermost loops is parallel."""
    return Kernel(Source(function, sys._getframe(2).f_locals))
