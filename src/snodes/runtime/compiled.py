"""One body, compiled for one set of arguments."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from snodes.errors import ArgumentError, KernelTypeError
from snodes.frontend.assignment import load
from snodes.frontend.compound import Type, assemble, flatten, leaves
from snodes.frontend.context import Compilation
from snodes.frontend.guards import fingerprint
from snodes.frontend.watch import History, Watcher
from snodes.ir.builder import building
from snodes.ir.nodes import Block, Parameter
from snodes.ir.types import DType, Number, in_memory, u1
from snodes.layout.storage import SharedCell
from snodes.passes.finiteness import check_finiteness
from snodes.passes.pipeline import plan_kernel
from snodes.runtime.arguments import Argument, Declared, NdarrayType, Packing, argument
from snodes.runtime.device import Device
from snodes.runtime.ndarray import Ndarray
from snodes.runtime.plans import Planner
from snodes.runtime.program import Program, packer
from snodes.runtime.progress import compiling
from snodes.runtime.session import LOCK, session


def _view_of(named: dict[int, tuple[Ndarray, Declared]], array: Ndarray) -> Any:
    if id(array) not in named:
        named[id(array)] = array, argument(f"ndarray{len(named)}", NdarrayType).declare(array)
    return named[id(array)][1][0]


def link(
    device: Device, name: str, plan_for: partial[Any], inputs: list[Parameter]
) -> tuple[Planner, Program]:
    options = replace(device.options, cache=None, seed=0, profiles=False, optimisations=None)  # type: ignore[arg-type]
    planner = device.machine.linker.keyed(partial(plan_for, device.backend.schedule), inputs, options)
    return planner, device.program(name, planner, inputs)


class Compiled:
    """A user's kernel has a `history`. The library's own routines read no Python values, and have none."""

    differentiates = False

    def __init__(
        self,
        name: str,
        body: Callable[..., Any],
        arguments: Sequence[Argument],
        given: Sequence[Any],
        returns: Type | None,
        history: History | None = None,
        may_be_checked: bool = True,
    ) -> None:
        here = session()
        self._returns, self._is_users = returns, history is not None
        self._results: list[DType] = (
            [] if returns is None else [in_memory(x.computed) for x in leaves(returns)]
        )
        self.cells = packer(self._results)
        """The layout of its results."""

        def build(watcher: Watcher) -> tuple[Compilation, list[Declared]]:
            with Compilation(here.options.debug, watcher) as builder:
                assert isinstance(builder, Compilation)
                builder.differentiates = self.differentiates
                declared = [each.declare(x) for each, x in zip(arguments, given, strict=True)]
                named: dict[int, tuple[Ndarray, Declared]] = {}
                builder.view_of = partial(_view_of, named)
                result = load(body(*(builder.containers.note(seen, -1) for seen, _, _ in declared)))
                if returns is not None:
                    for number, scalar in enumerate(flatten(returns, result)):
                        SharedCell(self._results[number], number).write([], scalar)
            builder.containers.clear()
            self._arrays = [array for array, _ in named.values()]
            return builder, declared + [each for _, each in named.values()]

        with here.trace.span("compile", name, stage="front end"):
            builder, declared = (history or History()).compile(build)
        source = builder.body
        if self._is_users and here.options.non_finite != "ignore" and may_be_checked:
            source = check_finiteness(source, raises=here.options.non_finite == "error")
        self.guards, self._hidden = builder.watcher.finish(), list(builder.watcher.hidden.values())
        self.names = [each.name for each in arguments]
        self.changing = [key[-1] for key in builder.watcher.followed if isinstance(key, tuple)]
        """The globals and attributes whose numbers are passed at each call."""
        self._packers = [(position, pack) for position, (_, _, pack) in enumerate(declared) if pack]
        inputs = [*(slot for _, slots, _ in declared for slot in slots), *builder.watcher.hidden]
        self._device = here
        self._link(name, source, inputs, builder)

    def _link(self, name: str, source: Block, inputs: list[Parameter], builder: Compilation) -> None:
        self.plan_for = partial(plan_kernel, source, results=len(self._results), passive=builder.passive)
        self._planner, self.program = link(self._device, name, self.plan_for, inputs)
        self._for_overlaps: Program | None = None

    def __call__(self, given: Sequence[Any]) -> Any:
        """The caller holds the lock."""
        device, program, packing = self._device, self.program, Packing(self.program.writes)
        if device.recorder and not device.backend.on_host:
            self._refuse_copies(
                n for n, x in zip(self.names, given, strict=True) if isinstance(x, np.ndarray)
            )
        given = (*given, *self._arrays) if self._arrays else given
        for position, pack in self._packers:
            pack(given[position], packing)
        for compute in self._hidden:
            packing.inputs.append(compute())
        if device.memory.loans:
            self._mind_loans(packing)
        try:
            self._run(given, packing)
        finally:
            for step in packing.afterwards:
                step()
        if (kind := self._returns) is None:
            return None
        scalars = device.results(self.cells, program.name)
        if isinstance(kind, DType):
            return bool(scalars[0]) if kind is u1 else scalars[0]
        return assemble(kind, iter(scalars))

    def _run(self, given: Sequence[Any], packing: Packing) -> None:
        device, program = self._device, self.program
        if len(packing.arrays) > 1 and _overlap(packing):
            program = self._program_for_overlaps(packing)
        device.run(program, packing.inputs, self._source(given, packing) if device.recorder else None)

    def _refuse_copies(self, names: Iterable[str]) -> None:
        assert self._device.recorder is not None
        for name in names:
            doing = f"copies the argument `{name}` of" if self._is_users else "moves data in"
            self._device.recorder.refuse(f"{doing} `{self.program.name}` from or to the host")

    def _source(self, given: Sequence[Any], packing: Packing) -> _Source:
        self._refuse_copies(x.name for x in packing.staged.values() if x.is_copy or not self._is_users)
        return _Source(self, list(given), packing)

    def hidden_values(self) -> list[Number]:
        return [compute() for compute in self._hidden]

    def _program_for_overlaps(self, packing: Packing) -> Program:
        if self._for_overlaps is None:
            self._planner()  # Whatever the first program still needs of the passes must not see this change.
            for array, _ in packing.arrays:
                array.may_overlap = True
            planner = partial(self.plan_for, self._device.backend.schedule)
            self._for_overlaps = self._device.program(self.program.name, planner, self.program.inputs)
        return self._for_overlaps

    def _mind_loans(self, packing: Packing) -> None:
        memory = self._device.memory
        for lent in [each for each in list(memory.loans) if each in self.program.buffers]:
            for array, addresses in packing.arrays:
                if memory.holds(lent, addresses.start) and packing.written & {lent, array.data}:
                    raise ArgumentError(
                        f"`{array.data.name}` is a view of a field's memory, and this kernel reaches that "
                        "memory through a field too; use one or the other"
                    )
        memory.wait_for_borrowers()
        packing.afterwards += self._device.queue.settle_if_needed, memory.wait_for_borrowers


class _Source:
    """One call, as a captured step remembers it. It keeps the arguments alive."""

    def __init__(self, compiled: Compiled, given: list[Any], packing: Packing) -> None:
        self._compiled, self._given, self._staged = compiled, given, packing.staged
        self.borrows = bool(packing.staged)
        self._prints = [fingerprint(x, []) for x in given]
        self._hidden = (hidden := compiled.hidden_values()) and fingerprint(hidden, [])
        self._arrays = [x for x in given if isinstance(x, Ndarray)]

    def is_current(self) -> bool:
        compiled = self._compiled
        return (
            compiled.guards.hold()
            and (not self._hidden or fingerprint(compiled.hidden_values(), []) == self._hidden)
            and (not self._arrays or all(x._is_alive for x in self._arrays))
        )

    def what_differs(self, other: _Source) -> str | None:
        for name, ours, theirs in zip(self._compiled.names, self._prints, other._prints, strict=False):
            if ours != theirs:
                return f"the argument `{name}`"
        names = " or ".join(f"`{name}`" for name in other._compiled.changing)
        return names or "a Python value that it reads"


def _overlap(packing: Packing) -> bool:
    """Whether the kernel writes an array that shares memory with another."""
    return any(
        a.start < b.stop and b.start < a.stop and not packing.written.isdisjoint((x.data, y.data))
        for (x, a), (y, b) in itertools.combinations(packing.arrays, 2)
    )


class Routines:
    """The library's own kernels for one object. Their bodies are plain Python that emits IR."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._compiled: dict[Hashable, Compiled] = {}

    def find(
        self, key: Any, body: Callable[..., Any], *arguments: tuple[Any, Any], returns: Type | None = None
    ) -> Compiled:
        """Each argument is an annotation and a value. `key` is a name, or a tuple that starts with one."""
        if building():
            raise KernelTypeError("this works only from Python, not inside a kernel")
        tape, name = Device.current and Device.current.tape, key[0] if isinstance(key, tuple) else key
        compiled = self._compiled.get(key := (key, Compiled) if tape else key)
        if compiled is None or not compiled.program.is_usable():
            kinds = [argument(f"argument{n}", annotation) for n, (annotation, _) in enumerate(arguments)]
            name = f"{self._name}.{name}"
            with compiling(name):
                compiled = self._compiled[key] = (tape.compiled if tape else Compiled)(
                    name, body, kinds, [x for _, x in arguments], returns
                )
        return compiled

    def run(
        self, key: Any, body: Callable[..., Any], *arguments: tuple[Any, Any], returns: Type | None = None
    ) -> Any:
        """Calls what `find` gives."""
        with LOCK:
            return self.find(key, body, *arguments, returns=returns)([x for _, x in arguments])
