"""A list of launches, compiled for one device and ready to go."""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import NamedTuple

from snodes.analysis.demand import Values, most_turns
from snodes.errors import LayoutError
from snodes.ir.nodes import TICKS, Parameter
from snodes.ir.types import DType, Number, u1
from snodes.layout.buffers import Buffer
from snodes.layout.level import Pool
from snodes.layout.status import CLOCK, DRAW, FIRST_MESSAGE, LOG, LOG_WORDS
from snodes.passes.launches import LaunchList
from snodes.runtime.backend import Backend, Step
from snodes.runtime.linker import Linker, slots
from snodes.runtime.memory import Memory
from snodes.runtime.plans import Planner
from snodes.runtime.reports import Reports
from snodes.runtime.trace import Trace

Inputs = Sequence[Number]


class Machine(NamedTuple):
    """The parts of a device that a program needs."""

    backend: Backend
    linker: Linker
    memory: Memory
    reports: Reports
    trace: Trace


def packer(dtypes: Iterable[DType]) -> struct.Struct:
    """For scalars that have eight bytes each."""
    return struct.Struct("=" + "".join(f"{'B' if x is u1 else x.code}{8 - x.size}x" for x in dtypes))


class Program:
    """`inputs` get their values at each call. The other parameters are *settled*, in `Memory`."""

    def __init__(
        self, machine: Machine, name: str, planner: LaunchList | Planner, inputs: Sequence[Parameter] = ()
    ) -> None:
        changing = [CLOCK, DRAW, *inputs]
        plan, self._module = machine.linker.build(
            name, planner if callable(planner) else lambda: planner, changing
        )
        launches, used, self._groups = plan.launches, plan.used, plan.groups
        self.name, self.launches, self.inputs = name, launches.launches, tuple(inputs)
        self._machine, self._memory = machine, machine.memory
        self.draws, self.ticks = DRAW in used, TICKS * len(self.launches)
        self.buffers = dict.fromkeys(each for each in used if isinstance(each, Buffer))
        self.writes = frozenset(each for launch in self.launches for each in launch.writes)
        self.asks = any(launch.asks for launch in self.launches)
        self.is_plain = not any(
            launch.takes or launch.asks or launch.blanks or launch.visits for launch in self.launches
        )
        """Whether it is one call of the back end, with nothing to decide or to note."""
        self.preludes: dict[object, Program] = {}
        """The programs that prepare its launches, once they have been needed."""
        self._settled = slots(changing, used)[len(changing) :]
        self._pack_inputs, self._settled_at = packer(x.type for x in changing).pack_into, 8 * len(changing)
        self._pack_settled = packer(x.type for x in self._settled).pack_into
        self._arguments = (ctypes.c_int64 * (len(changing) + len(self._settled)))()
        self._first_message = machine.reports.register(name, launches.messages)
        self._epoch = -1
        self._values: dict[Parameter, Number] | None = None
        limits = {
            x for launch in self.launches for demand in launch.takes.values() for x in demand.parameters
        }
        self._limiting = [position for position, each in enumerate(inputs) if each in limits]
        """The inputs that its demand for blocks depends on."""
        self._demands: dict[int, tuple[list[Number], dict[Pool, float]]] = {}

    def is_usable(self) -> bool:
        """Whether all the memory that it works on is still there."""
        memory = self._memory
        return self._epoch == memory.epoch or (
            memory.is_open
            and all(each in memory.sizes or each is LOG for each in self._settled if isinstance(each, Buffer))
        )

    def refresh(self) -> None:
        """Takes in the settled values as they are now."""
        memory = self._memory
        if not self.is_usable():
            raise LayoutError("this field's tree has been destroyed")
        if LOG in self.buffers and LOG not in memory.sizes:
            memory.allocate(LOG, 8 * LOG_WORDS, zeroed=False)
        values = {x: self._first_message if x is FIRST_MESSAGE else memory.values[x] for x in self._settled}
        if values != self._values or memory.is_cut_off:
            self._pack_settled(self._arguments, self._settled_at, *values.values())
            if self._values is None or not self._machine.backend.on_host:
                steps = [self._step(number, values, self._arguments) for number in range(len(self.launches))]
                launcher = self._machine.backend.bind(steps)
                self._launch = self._machine.trace.timing(self.name, [step.task for step in steps], launcher)
            self._values, self._demands = values, {}
        self._epoch = memory.epoch

    def _step(self, number: int, values: Values, arguments: ctypes.Array[ctypes.c_int64]) -> Step:
        task = self.launches[number].task
        # The host binds a program only once, so its count must hold whatever the values become.
        groups = most_turns(self._groups[number], {} if self._machine.backend.on_host else values)
        return Step(self._module, number, task, int(groups), arguments)

    def values(self, inputs: Inputs) -> dict[Parameter, Number]:
        if self._epoch != self._memory.epoch:
            self.refresh()
        return {**(self._values or {}), **dict(zip(self.inputs, inputs, strict=True))}

    def demand(self, number: int, inputs: Inputs) -> dict[Pool, float]:
        """The most blocks that a launch can take from each pool."""
        if self._epoch != self._memory.epoch:
            self.refresh()
        limiting, found = [inputs[position] for position in self._limiting], self._demands.get(number)
        if found is None or found[0] != limiting:
            values, takes = self.values(inputs), self.launches[number].takes
            found = self._demands[number] = limiting, {pool: x.blocks(values) for pool, x in takes.items()}
        return found[1]

    def launch(self, clock: int, draw: int, inputs: Inputs, first: int, stop: int) -> None:
        """Starts these launches, of which the first runs at the time `clock`."""
        if self._epoch != self._memory.epoch:
            self.refresh()
        self._pack_inputs(self._arguments, 0, clock, draw, *inputs)
        self._launch(first, stop)

    def starter(self) -> tuple[Callable[..., None], Callable[[], object]]:
        """For one serial launch: a function that takes its time, its draw and the inputs, and one that starts
        it. Whenever the memory's epoch has changed, `refresh` must come first.
        """
        self.refresh()
        start = self._machine.backend.bind_serial(self._step(0, {}, self._arguments))
        return partial(self._pack_inputs, self._arguments, 0), start

    def frozen(self, clock: int, draw: int, inputs: Inputs, number: int) -> Step:
        """One launch, with arguments of its own."""
        values = self.values(inputs)
        arguments = type(self._arguments).from_buffer_copy(self._arguments)
        self._pack_inputs(arguments, 0, clock, draw, *inputs)
        return self._step(number, values, arguments)


class Call(NamedTuple):
    """A program with its inputs. `clock` is even, and its launch n runs at `clock + TICKS * n + 1`."""

    program: Program
    inputs: Inputs
    clock: int
    draw: int

    def time_of(self, number: int) -> int:
        return self.clock + TICKS * number + 1
