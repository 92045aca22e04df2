"""Which of a task's values depend on which storages, in a way that has a derivative.

A value is *varied* if it depends on an input, and *useful* if an output depends on it. One that is both is
*active*, and only those get derivatives.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping

from snodes.ad.rules import SLOPES, is_singular
from snodes.analysis.effects import storage_of
from snodes.errors import GradientError
from snodes.ir.nodes import Block, Op, walk
from snodes.layout.actions import Deactivate
from snodes.layout.buffers import Buffer
from snodes.layout.kinds.dynamic import Erase
from snodes.layout.packing import Meant
from snodes.layout.status import SHARED_BYTES
from snodes.layout.storage import Place, SharedCell, Storage, places_in

LOCALS = {kind: Buffer(f"{kind} locals", lambda: SHARED_BYTES) for kind in ("own", "grad", "dual", "spare")}
"""The locals that a kernel's tasks share, and their derivatives. A tape cannot restore `SHARED`."""
STORES = ("write", "update")


def target(op: Op) -> Storage:
    storage = storage_of(op)
    return storage.place if isinstance(storage, Meant) else storage


def has_derivative(storage: Storage) -> bool:
    if isinstance(storage, Place) and storage.level.layout.holds_derivatives:
        return False
    return storage.dtype.is_float and (not isinstance(storage, SharedCell) or storage.buffer is LOCALS["own"])


def zeroed_by(op: Op) -> list[Place]:
    if op.code != "change" or not isinstance(op.attr, Deactivate | Erase):
        return []
    return list(filter(has_derivative, places_in(*op.attr.level.below())))


def refusal(op: Op, problem: str) -> GradientError:
    advice = f"{problem}. Use `ad.no_grad` or `ad.grad_replaced`"
    return GradientError(f"{advice}\n{op.span.quote()}" if op.span else advice)


def _floats_behind_bits(op: Op) -> Iterator[Op]:
    seen, pending = set[Op](), list(op.args)
    while pending:
        if (each := pending.pop()) not in seen and each.pure and each.code != "read":
            seen.add(each)
            if each.code == "bitcast" and each.args[0].type.is_float:
                yield each.args[0]
            pending += [arg for arg in each.args if not arg.type.is_float]


def sources(body: Block) -> dict[Op, list[Op]]:
    """For each float and each variable of one, those that its derivative follows."""
    found: dict[Op, list[Op]] = defaultdict(list)
    for op in walk(body):
        if op.code == "set" and op.args[1].type.is_float:
            found[op.args[0]].append(op.args[1])
        elif not op.type.is_float:
            continue
        elif op.code in ("like", "update"):
            found[op].append(op.args[-1])
        elif op.code == "bitcast":
            found[op] += _floats_behind_bits(op)
        elif op.code in SLOPES or op.code in ("var", "get", "nudged"):
            found[op] += [arg for arg in op.args if arg.type.is_float]
    return dict(found)


def reached(starts: Iterable[Op], edges: Mapping[Op, list[Op]]) -> set[Op]:
    found, pending = set[Op](), list(starts)
    while pending:
        if (op := pending.pop()) not in found:
            found.add(op)
            pending += edges.get(op, ())
    return found


def reversed_edges(edges: Mapping[Op, list[Op]]) -> dict[Op, list[Op]]:
    users: dict[Op, list[Op]] = defaultdict(list)
    for op, operands in edges.items():
        for operand in operands:
            users[operand].append(op)
    return users


class Flow:
    """`feeds` has each storage that the task writes, and those that its values depend on.

    Those in `stopped` are read as constants.
    """

    def __init__(self, body: Block, stopped: Collection[object] = ()) -> None:
        self._sources = sources(body)
        self._users = reversed_edges(self._sources)
        self._reads: dict[Storage, list[Op]] = defaultdict(list)
        self._stored: dict[Storage, list[Op]] = defaultdict(list)
        wild = []
        for op in walk(body):
            for place in zeroed_by(op):
                self._stored.setdefault(place, [])
            if op.code in ("read", *STORES) and has_derivative(storage := target(op)):
                if op.code != "read":
                    self._stored[storage].append(op.args[-1])
                if op.code != "write" and storage not in stopped:
                    self._reads[storage].append(op)
                wild += [op] * (isinstance(storage, Place) and not math.isfinite(storage.given_background))
            wild += [op] * (op.type.is_float and is_singular(op))
        self.wild = reached(wild, self._users)
        """The values that may not be finite."""
        varied = {storage: reached(ops, self._users) for storage, ops in self._reads.items()}
        self.feeds = {
            output: frozenset(storage for storage, ops in varied.items() if not ops.isdisjoint(values))
            for output, values in self._stored.items()
        }
        self.inputs = frozenset(storage for each in self.feeds.values() for storage in each)

    def active(self, inputs: Collection[Storage], outputs: Collection[Storage]) -> set[Op]:
        varied = reached((op for storage in inputs for op in self._reads.get(storage, ())), self._users)
        found = varied & reached((x for each in outputs for x in self._stored.get(each, ())), self._sources)
        for op in found:
            if op.code == "bitcast":
                raise refusal(op, "a float that is made from another's bits has no derivative")
            if op.code == "update":
                raise refusal(
                    op, "what this atomic gives depends on the threads' order, and has no derivative"
                )
        return {op for op in found if op.code != "read" or op.attr in inputs}
