"""One task of a kernel that runs under a tape, and the programs that are made from it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable
from functools import cached_property
from typing import NamedTuple

from snodes.ad import footprints, forward, reverse, stable
from snodes.ad.extremes import is_extreme
from snodes.ad.flow import LOCALS, STORES, Flow, refusal, target
from snodes.ad.footprints import Footprint
from snodes.ad.hazards import Hazards, made_plain
from snodes.ad.jumps import without_jumps
from snodes.ad.markers import stripped, without_nudges
from snodes.ad.shadows import Shadows
from snodes.errors import GradientError
from snodes.frontend.warn import warn
from snodes.ir.nodes import Block, Op, Parameter, walk
from snodes.layout.level import Level
from snodes.layout.storage import Place, SharedCell, Storage
from snodes.passes.rehearsal import round_each_product
from snodes.passes.simplify import forward_variables, share_reads
from snodes.runtime.program import Program

Storages = frozenset[Storage]
Linker = Callable[[Block, list[Parameter], Collection[Level], bool], Program]
"""Takes a body, its further inputs, its passive levels, and whether it is an adjoint."""


class Derived(NamedTuple):
    program: Program
    shadows: Shadows
    shrinks: bool = False
    """Whether it may deactivate cells of its shadows."""


def _is_local(op: Op) -> bool:
    return op.code in STORES and isinstance(cell := target(op), SharedCell) and cell.buffer is LOCALS["own"]


class Piece:
    def __init__(
        self, body: Block, passive: Collection[Level], stopped: Collection[object], link: Linker
    ) -> None:
        self._given, self._passive, self._stopped, self._link = body, passive, stopped, link
        self._body = share_reads(without_nudges(made_plain(share_reads(body), passive)))
        self._hazards, self.flow = Hazards(self._body, passive), Flow(self._body, stopped)
        self._programs: dict[Hashable, Program] = {}
        self._derived: dict[Hashable, Derived] = {}
        self._adjoints: dict[Hashable, tuple[Block, Shadows]] = {}
        self.writes = footprints.writes_of(self._body, self._hazards)
        ops = list(walk(self._body))
        stored = [target(op) for op in ops if op.code in STORES]
        self.is_reproducible = not any(map(self._hazards.depends_on_order, ops)) and not any(
            isinstance(each, Place) and each.level.layout.holds_derivatives for each in stored
        )
        self._prints = any(op.code == "report" and op.attr.prints for op in ops)
        self.is_opaque = any(
            op.code in ("store", "atomic") and isinstance(op.access.region, Place) for op in ops
        )

    @cached_property
    def _plan(self) -> stable.Plan:
        return stable.Plan(self._body, self._hazards, self.flow)

    @property
    def logs(self) -> bool:
        return bool(self.flow.feeds and self._plan.logged)

    @cached_property
    def _stable(self) -> Block:
        return without_jumps(forward_variables(stable.stabilised(self._plan)))

    @cached_property
    def _bare(self) -> Block:
        """For `kernel.grad`, which takes each cell as it stands."""
        for op in self._plan.logged:
            if op.code not in ("read", "query", "load"):
                raise refusal(op, "`kernel.grad` cannot know what this gave; only a tape can")
        return without_jumps(self._body)

    def program(self, logs: bool = False, is_replay: bool = False, only_locals: bool = False) -> Program:
        """The task itself. A replay prints nothing."""
        if (key := (logs, is_quiet := is_replay and self._prints, only_locals)) not in self._programs:

            def keeps(op: Op) -> bool:
                return (
                    _is_local(op)
                    if only_locals
                    else not (is_quiet and op.code == "report" and op.attr.prints)
                )

            body = stripped(stable.logging(self._plan) if logs else self._given, keeps)
            self._programs[key] = self._link(body, [], self._passive, False)
        return self._programs[key]

    def _adjoint(self, inputs: Storages, outputs: Storages, is_bare: bool) -> tuple[Block, Shadows]:
        if (key := (inputs, outputs, is_bare)) not in self._adjoints:
            body, shadows = self._bare if is_bare else self._stable, Shadows()
            found = reverse.adjoint(body, Flow(body, self._stopped), inputs, outputs, shadows)
            self._adjoints[key] = found, shadows
        return self._adjoints[key]

    @cached_property
    def reads(self) -> Footprint:
        return footprints.reads_of(self._body)

    @cached_property
    def needs(self) -> Footprint:
        """What any adjoint of it may read. One that cannot be built raises only if it is wanted."""
        try:
            body, shadows = self._adjoint(self.flow.inputs, frozenset(self.flow.feeds), False)
        except GradientError:
            return self.reads
        ours = {column for array in shadows.arrays.values() for column in array.columns}
        return footprints.reads_of(body, self.flow.inputs, lambda storage: storage not in ours)

    def _linked(self, body: Block, shadows: Shadows, passive: Collection[Level], is_adjoint: bool) -> Program:
        shadows.allocate()
        if shadows.has_finals():  # Two launches must get the same operands, to the last bit.
            round_each_product(list(walk(body)))
        return self._link(body, [array.data for array in shadows.arrays.values()], passive, is_adjoint)

    def adjoint(self, inputs: Storages, outputs: Storages, is_bare: bool) -> Derived:
        """A gradient goes only to active cells, except in the trees that are `unsettled`."""
        if (key := (inputs, outputs, is_bare)) not in self._derived:
            body, shadows = self._adjoint(*key)
            if is_bare:
                self._warn_if_overwritten(body)
            settled = (x for x in shadows.twins if x.original.path[0] not in shadows.unsettled)
            program = self._linked(body, shadows, [x.top for x in settled if x.kind == "grad"], True)
            self._derived[key] = Derived(program, shadows, any(op.code == "change" for op in walk(body)))
        return self._derived[key]

    def _warn_if_overwritten(self, adjoint: Block) -> None:
        needed, hazards = {op.attr for op in walk(adjoint) if op.code == "read"}, self._hazards
        for op in walk(self._body):
            stores = hazards.stores_to(op) if op.code == "read" and op.attr in needed else ()
            if any(hazards.is_same(op, x) and hazards.order[op] < hazards.order[x] for x in stores):
                problem = (
                    "this kernel overwrites what it reads here, and `kernel.grad` takes the cell as it is now"
                )
                return warn(f"{problem}; `ad.Tape` puts it back first", op.span)

    def with_duals(self, inputs: Storages, outputs: Storages) -> Derived:
        if (key := (inputs, outputs)) not in self._derived:
            shadows, ahead = Shadows(), None
            if not any(is_extreme(op, outputs) for op in walk(self._body)):
                ahead = Block()
            elif not self._plan.logged:
                ahead = stable.stabilised(self._plan)
            body = forward.with_duals(self._body, ahead, self.flow, inputs, outputs, shadows)
            self._derived[key] = Derived(self._linked(body, shadows, self._passive, False), shadows)
        return self._derived[key]
