"""One body, compiled for one set of arguments."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

from snodes.errors import ArgumentError, KernelTypeError
from snodes.frontend.assignment import load
from snodes.frontend.compound import Type, assemble, flatten, leaves
from snodes.frontend.context import Compilation
from snodes.frontend.watch import History, Watcher
from snodes.ir.builder import building
from snodes.ir.types import DType, in_memory
from snodes.layout.pool import Buffer
from snodes.layout.storage import SharedCell
from snodes.passes.pipeline import plan_kernel, written_parameters
from snodes.runtime.arguments import Argument, Call, Declared, argument
from snodes.runtime.ordering import keep_ordered
from snodes.runtime.program import Program
from snodes.runtime.session import LOCK, session


class Compiled:
    def __init__(
        self,
        name: str,
        body: Callable[..., Any],
        arguments: Sequence[Argument],
        given: Sequence[Any],
        returns: Type | None,
        history: History | None = None,
    ) -> None:
        here = session()
        self._returns = returns
        self._results: list[DType] = [] if returns is None else list(map(in_memory, leaves(returns)))

        def build(watcher: Watcher) -> tuple[Compilation, list[Declared]]:
            with Compilation(here.debug, watcher) as builder:
                assert isinstance(builder, Compilation)
                declared = [each.declare(x) for each, x in zip(arguments, given, strict=True)]
                result = load(body(*(builder.containers.note(seen, -1) for seen, _, _ in declared)))
                if returns is not None:
                    for number, scalar in enumerate(flatten(returns, result)):
                        SharedCell(self._results[number], number).write([], scalar)
            builder.containers.clear()
            return builder, declared

        builder, declared = (history or History()).compile(build)
        self.plan_for = partial(
            plan_kernel, builder.body, results=len(self._results), passive=builder.passive
        )
        plan = self.plan_for(here.backend.target)
        self.guards, self._hidden = builder.watcher.finish(), list(builder.watcher.hidden.values())
        self._packers = [(position, pack) for position, (_, _, pack) in enumerate(declared) if pack]
        self._written = frozenset(each for task in plan.tasks for each in written_parameters(task))
        inputs = [slot for _, slots, _ in declared for slot in slots]
        self.program = Program(name, plan, [*inputs, *builder.watcher.hidden])
        self._arrays = [each for each in inputs if isinstance(each, Buffer)]
        self._ordered = [pool for pool in here.memory.pools if pool.ordered in self.program.slots]

    def __call__(self, given: Sequence[Any]) -> Any:
        """The caller holds the lock."""
        call = Call(self._written)
        for position, pack in self._packers:
            pack(given[position], call)
        for compute in self._hidden:
            call.inputs.append(compute())
        if self.program.session.memory.loans:
            self._mind_loans(call)
        try:
            for pool in self._ordered:
                keep_ordered(self.program.session, pool)
            self.program.run(call.inputs)
        finally:
            for step in call.afterwards:
                step()
        if self._returns is None:
            return None
        words = self.program.session.collect(len(self._results))
        scalars = (words[n : n + 1].view(dtype.numpy)[0].item() for n, dtype in enumerate(self._results))
        result = assemble(self._returns, scalars)
        return bool(result) if getattr(self._returns, "kind", None) == "bool" else result

    def _mind_loans(self, call: Call) -> None:
        memory = self.program.session.memory
        for lent in [each for each in list(memory.loans) if each in self.program.slots]:
            for array in self._arrays:
                if lent.holds(array.value) and self._written & {lent, array}:
                    raise ArgumentError(
                        f"`{array.name}` is a view of a field's memory, and this kernel reaches that memory "
                        "through a field too; use one or the other"
                    )
        memory.wait_for_borrowers()
        call.afterwards.append(memory.wait_for_borrowers)


class Routines:
    """The library's own kernels for one object. Their bodies are plain Python that emits IR."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._compiled: dict[Hashable, Compiled] = {}

    def run(
        self,
        key: Any,
        body: Callable[..., Any],
        *arguments: tuple[Any, Any],
        returns: Type | None = None,
        most_blocks: int | None = None,
    ) -> Any:
        """Each argument is an annotation and a value. `key` is a name, or a tuple that starts with one.

        `most_blocks` bounds what each pool gives. A routine that is given it once must always be.
        """
        if building():
            raise KernelTypeError("this works only from Python, not inside a kernel")
        given = [x for _, x in arguments]
        with LOCK:
            compiled = self._compiled.get(key)
            if compiled is None or not compiled.program.is_usable():
                kinds = [argument(f"argument{n}", annotation) for n, (annotation, _) in enumerate(arguments)]
                name = f"{self._name}.{key[0] if isinstance(key, tuple) else key}"
                compiled = self._compiled[key] = Compiled(name, body, kinds, given, returns)
            if most_blocks is not None:
                compiled.program.limit_demand(most_blocks)
            return compiled(given)
