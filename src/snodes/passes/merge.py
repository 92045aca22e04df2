"""Merges accesses to adjacent addresses into wide ones, up to 16 bytes.

Loads move up to the first of their company. Stores and additions move down to the last.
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
    companies: list[list[Op]] = []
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
                companies.append(loads[key][1])
            loads[key][1].append(op)
            continue
        last_write[op.access.region] = position
        if op.code == "store" or (op.access.operator == "add" and op not in needed):
            if key not in writes:
                companies.append(writes.setdefault(key, []))
            writes[key].append(op)
            last_write |= {each.access.region: position for each in writes[key]}
            if len(writes[key]) * op.args[2].type.size == _WINDOW:
                del writes[key]
    replaced: dict[Op, list[Op]] = {}
    for company in companies:
        if applies("merging", len(company) > 1):
            replaced |= _wide_load(company) if company[0].code == "load" else _wide_writes(company)
    block[:] = [new for op in block for new in replaced.get(op, (op,))]


def _wide_load(company: list[Op]) -> dict[Op, list[Op]]:
    first, size = company[0], company[0].type.size
    offsets = [op.access.offset for op in company]
    access = first.access._replace(offset=min(offsets), width=(max(offsets) - min(offsets)) // size + 1)
    access = access._replace(beside=tuple(op.access.region for op in company[1:]))
    wide = Op("load", first.type, first.args, access, first.span)
    for op, offset in zip(company, offsets, strict=True):
        op.code, op.args, op.attr = "part", (wide,), (offset - access.offset) // size
    return {first: [wide, first]}


def _wide_writes(company: list[Op]) -> dict[Op, list[Op]]:
    size = company[0].args[2].type.size
    runs: list[Op] = []
    for op in sorted(company, key=lambda op: op.access.offset):
        if runs and runs[-1].access.offset + runs[-1].access.width * size == op.access.offset:
            runs[-1].args += op.args[2:]
            runs[-1].attr = runs[-1].access._replace(
                width=runs[-1].access.width + 1, beside=(*runs[-1].access.beside, op.access.region)
            )
        else:
            runs.append(op)
    return {op: [] for op in company} | {company[-1]: runs}
