"""A kernel as it is compiled under a tape: task by task, since the tape must act between them."""

from __future__ import annotations

import weakref
from collections.abc import Collection, Sequence
from functools import partial
from typing import Any

from snodes.ad.flow import LOCALS, STORES, target
from snodes.ad.pieces import Piece
from snodes.errors import GradientError
from snodes.frontend.context import Compilation
from snodes.ir.nodes import Block, Parameter, root, walk
from snodes.layout.buffers import Buffer
from snodes.layout.level import Level
from snodes.layout.status import SHARED_BYTES
from snodes.layout.storage import Column, Place
from snodes.passes.launches import Launch
from snodes.passes.pipeline import plan_kernel
from snodes.passes.randomness import seed_streams
from snodes.passes.simplify import forward_variables
from snodes.passes.split import split
from snodes.runtime.arguments import Packing
from snodes.runtime.compiled import Compiled, link
from snodes.runtime.device import Device
from snodes.runtime.program import Program
from snodes.runtime.trees import Tree, tree_of


class Tasks:
    """It stands where an ordinary kernel has its program."""

    def __init__(
        self,
        device: Device,
        name: str,
        body: Block,
        inputs: Sequence[Parameter],
        builder: Compilation,
        results: int,
    ) -> None:
        self.name, self.inputs, self._device, self._results = name, list(inputs), device, results
        self._body, self._passive, self._stopped = forward_variables(body), builder.passive, builder.stopped
        ops = list(walk(self._body))
        self.draws = any(op.code == "random" for op in ops)
        storages = [target(op) for op in ops if op.code in ("read", *STORES)]
        self.writes = frozenset(
            {buffer for op in ops if op.code in STORES for buffer in target(op).buffers()}
            | {root(op.args[0]).attr for op in ops if op.code in ("store", "atomic", "cas")}
        )
        self.buffers = dict.fromkeys(buffer for each in storages for buffer in each.buffers())
        levels = [each.level for each in storages if isinstance(each, Place)]
        levels += [op.attr.level for op in ops if hasattr(op.attr, "level") and op.code != "const"]
        self._layouts = list({level.layout for level in levels})
        self._arrays = {each.array for each in storages if isinstance(each, Column)}
        self.arrays_read = {op.attr.array for op in ops if op.code == "read" and isinstance(op.attr, Column)}
        self._pieces: dict[bool, list[Piece]] = {}
        for buffer in LOCALS.values():
            if buffer not in device.memory.sizes:
                device.allocate(buffer, SHARED_BYTES)

    def is_usable(self) -> bool:
        return self._device.memory.is_open and not any(layout.destroyed for layout in self._layouts)

    @property
    def launches(self) -> list[Launch]:
        return [launch for piece in self.pieces(False) for launch in piece.program().launches]

    def trees(self) -> list[Tree]:
        return list(map(tree_of, self._layouts))

    def pieces(self, overlaps: bool) -> list[Piece]:
        """Once some call's arrays have overlapped, every call takes them to."""
        if (overlaps := overlaps or True in self._pieces) not in self._pieces:
            for array in self._arrays:
                array.may_overlap = overlaps
            linker = partial(_link, weakref.proxy(self._device), self.name, self.inputs, self._results)
            bodies = split(self._body, self._results, LOCALS["own"])
            found = [
                Piece(seed_streams(x, n), self._passive, self._stopped, linker) for n, x in enumerate(bodies)
            ]
            if any(piece.is_opaque for piece in found):
                raise GradientError(f"`{self.name}` moves a field's bytes, so it cannot be differentiated")
            self._pieces[overlaps] = found
        return self._pieces[overlaps]


def _link(
    device: Device,
    name: str,
    inputs: list[Parameter],
    results: int,
    body: Block,
    more: list[Parameter | Buffer],
    passive: Collection[Level],
    is_adjoint: bool,
) -> Program:
    plan = partial(plan_kernel, body, results=results, passive=list(passive), is_adjoint=is_adjoint)
    return link(device, f"{name}.grad" if is_adjoint else name, plan, [*inputs, *more])[1]


class Differentiable(Compiled):
    differentiates = True

    def _link(self, name: str, source: Block, inputs: list[Parameter], builder: Compilation) -> None:
        self.tasks = Tasks(self._device, name, source, inputs, builder, len(self._results))
        self.program = self.tasks  # type: ignore[assignment]

    def __call__(self, given: Sequence[Any]) -> Any:
        assert self._device.tape
        return super().__call__([self._device.tape.argument(each) for each in given])

    def _run(self, given: Sequence[Any], packing: Packing) -> None:
        assert self._device.tape
        self._device.tape.call(self.tasks, given, packing, self._is_users)
