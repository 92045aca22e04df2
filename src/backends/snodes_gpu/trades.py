"""Has threads trade their additions, so that one instruction makes those to neighbouring addresses.

A card's cache takes one request for each line that an instruction touches, and scattered additions are bound
by the rate of those. A thread that adds to three neighbours makes three requests. Once four threads have
transposed their *terms*, each instruction holds one thread's three, and they make one. `prelude.hip` does
that, on NVIDIA's cards alone, where it was measured.

A term waits for the last of its trade, and another thread may add it. So it must be `unordered`.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

from snodes.ir.nodes import Block, Op, alignment, stretches
from snodes.ir.optimisations import applies
from snodes.ir.types import UNSIGNED, DType, f32
from snodes_gpu.atomics import flushes_a_tile

_MOST_BYTES = 64
_MOST_OPEN = 4
"""Terms that wait take registers."""


@dataclass(eq=False)
class Trade:
    ops: list[Op] = field(default_factory=list)

    @property
    def values(self) -> int:
        return sum(op.access.width for op in self.ops)

    @property
    def width(self) -> int:
        """How many values make a term."""
        sizes = [(alignment(op.args[0], op.access.offset), 4 * op.access.width) for op in self.ops]
        widths = (4, 2) if self.ops[0].type is f32 else ()
        return next((n for n in widths if all(a % (4 * n) == b % (4 * n) == 0 for a, b in sizes)), 1)

    @property
    def _dtype(self) -> DType:
        dtype = self.ops[0].type
        return dtype if dtype.is_float else UNSIGNED[dtype.bits]

    def declare(self, name: str) -> str:
        return f"Term<{self._dtype}, {self.width}> {name}[{self.values // self.width}] = {{}};"

    def settle(self, name: str) -> str:
        return f"add_traded({', '.join(f'{name}[{n}]' for n in range(self.values // self.width))});"

    def put(self, name: str, op: Op, at: str, values: list[str]) -> str:
        width, before = self.width, Trade(self.ops[: self.ops.index(op)]).values
        at, values = f"({self._dtype}*){at}", [f"({self._dtype}){x}" for x in values]
        return " ".join(
            f"hold({name}[{(before + n) // width}], {{{at} + {n}, {{{', '.join(values[n : n + width])}}}}});"
            for n in range(0, len(values), width)
        )


def find_trades(body: Block) -> dict[Op, Trade]:
    """Beside a tile, additions to fields are either rare or side by side already."""
    found = [] if flushes_a_tile(body) else [trade for each in stretches(body) for trade in _trades(each)]
    return {op: x for x in found if applies("trades", x.values > x.width) for op in x.ops}


def _trades(stretch: Block) -> Iterator[Trade]:
    waiting: dict[object, Trade] = {}
    for op in stretch:
        if op.code == "atomic" and op.access.unordered and op.access.run and op.type.size >= 4:
            key = op.access.run, op.type
            if key in waiting and (waiting[key].values + op.access.width) * op.type.size > _MOST_BYTES:
                yield waiting.pop(key)
            waiting.setdefault(key, Trade()).ops.append(op)
            if len(waiting) > _MOST_OPEN:
                yield waiting.pop(next(iter(waiting)))
    yield from waiting.values()
