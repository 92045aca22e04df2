"""Merges accesses to adjacent addresses into wide ones, up to 16 bytes.

    a = load(cell + 0)                 wide = load(cell + 0, width=2)
    store(other + 0, a)                a = part(wide, 0)
    b = load(cell + 4)          =>     b = part(wide, 1)
    store(other + 4, b)                store(other + 0, a, b, width=2)

Accesses are *neighbours* if they have the same base, condition and type, and lie in one window of 16 bytes.
Loads move up to the first of their neighbours. Stores, and additions whose result is unused, move down to the
last. That is legal while none passes a write that may overlap it, or an op that orders memory. Accesses to
different regions never overlap, and nor do those at different offsets from one base.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable

from snodes.ir.nodes import FORMS, Block, Op, used
from snodes.ir.optimisations import applies

_WINDOW = 16


def merge_accesses(body: Block) -> None:
    _merge(body, used(body))


def _key(op: Op) -> Hashable:
    dtype = op.type if op.code == "load" else op.args[2].type
    window = op.access.offset // _WINDOW, op.access.offset % dtype.size
    return op.code, op.args[:2], dtype, window, op.pure, op.access.unordered


def _conflicts(op: Op, earlier: Op) -> bool:
    """Whether `earlier`, a write, must stay before `op`."""
    if op.access.region != earlier.access.region:
        return False
    return op.args[0] is not earlier.args[0] or op.access.offset == earlier.access.offset


def _merge(block: Block, needed: set[Op]) -> None:
    loads: dict[Hashable, tuple[int, list[Op]]] = {}
    writes: dict[Hashable, list[Op]] = {}
    all_neighbours: list[list[Op]] = []
    last_write: dict[object, int] = defaultdict(lambda: -1)
    last_fence = -1
    for position, op in enumerate(block):
        for inner in op.blocks:
            _merge(inner, needed)
        if op.code not in ("load", "store", "atomic") or op.access.region is None:
            if op.blocks or op.code == "exit" or (op.code in FORMS and FORMS[op.code].effect):
                writes.clear()
                last_fence = position
            continue
        if not op.pure:
            writes = {
                key: ops for key, ops in writes.items() if not any(_conflicts(op, each) for each in ops)
            }
        key = _key(op)
        if op.code == "load":
            if key not in loads or (
                not op.pure and loads[key][0] < max(last_fence, last_write[op.access.region])
            ):
                loads[key] = position, []
                all_neighbours.append(loads[key][1])
            loads[key][1].append(op)
            continue
        last_write[op.access.region] = position
        if op.code == "store" or (op.access.operator == "add" and op not in needed):
            if key not in writes:
                all_neighbours.append(writes.setdefault(key, []))
            writes[key].append(op)
            last_write |= {each.access.region: position for each in writes[key]}
            if len(writes[key]) * op.args[2].type.size == _WINDOW:
                del writes[key]
    replaced: dict[Op, list[Op]] = {}
    for neighbours in all_neighbours:
        if applies("merging", len(neighbours) > 1):
            replaced |= _wide_load(neighbours) if neighbours[0].code == "load" else _wide_writes(neighbours)
    block[:] = [new for op in block for new in replaced.get(op, (op,))]


def _wide_load(neighbours: list[Op]) -> dict[Op, list[Op]]:
    first, size = neighbours[0], neighbours[0].type.size
    offsets = [op.access.offset for op in neighbours]
    access = first.access._replace(offset=min(offsets), width=(max(offsets) - min(offsets)) // size + 1)
    access = access._replace(beside=tuple(op.access.region for op in neighbours[1:]))
    wide = Op("load", first.type, first.args, access, first.span)
    wide.pure = first.pure
    for op, offset in zip(neighbours, offsets, strict=True):
        op.code, op.args, op.attr = "part", (wide,), (offset - access.offset) // size
    return {first: [wide, first]}


def _wide_writes(neighbours: list[Op]) -> dict[Op, list[Op]]:
    size = neighbours[0].args[2].type.size
    runs: list[Op] = []
    for op in sorted(neighbours, key=lambda op: op.access.offset):
        if runs and runs[-1].access.offset + runs[-1].access.width * size == op.access.offset:
            runs[-1].args += op.args[2:]
            runs[-1].attr = runs[-1].access._replace(
                width=runs[-1].access.width + 1, beside=(*runs[-1].access.beside, op.access.region)
            )
        else:
            runs.append(op)
    return {op: [] for op in neighbours} | {neighbours[-1]: runs}
