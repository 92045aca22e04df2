"""What one turn of a serial loop takes from the turn before."""

from __future__ import annotations

from snodes.ad.flow import STORES, target
from snodes.ad.hazards import Hazards
from snodes.ir.nodes import Op, walk


class Turns:
    """`outer` are the variables that the loop uses and does not declare.

    Those that pass from turn to turn are `carried`, unless they are sums that the loop only adds to.
    """

    def __init__(self, loop: Op) -> None:
        self._loop, self._ops = loop, list(walk(loop.blocks[0]))
        firsts = {op.args[0]: op for op in reversed(self._ops) if op.code in ("get", "set")}
        inside, self._set = set(self._ops), {op.args[0] for op in self._ops if op.code == "set"}
        self.outer = [variable for variable in firsts if variable not in inside]
        self._sums = set(filter(self._is_sum, self.outer))
        self.carried = [
            each
            for each in self.outer
            if each in self._set - self._sums
            and not (firsts[each].code == "set" and firsts[each] in loop.blocks[0])
        ]

    def _is_sum(self, variable: Op) -> bool:
        chain = set[Op]()
        for op in self._ops:
            linked = [arg in chain for arg in op.args]
            if op.code == "set" and op.args[0] is variable:
                if not linked[1]:
                    return False
            elif (op.code == "get" and op.args[0] is variable) or (
                (op.code == "add" and sum(linked) == 1) or (op.code == "sub" and linked == [True, False])
            ):
                chain.add(op)
            elif any(linked):
                return False
        return True

    def commute(self, active: set[Op], stores: set[Op], hazards: Hazards) -> bool:
        """Whether the turns' adjoints may run in any order. Then they run forwards, and need no stack."""
        if any(each in active and each not in self._sums for each in self._set.intersection(self.outer)):
            return False
        own = [op for op in self._ops if op in stores]
        accesses = [
            op
            for op in self._ops
            if (op.code == "read" and op in active) or (op.code in STORES and op in stores)
        ]
        return all(op.code != "change" for op in own) and all(
            (store.code == other.code == "update" and store.update.operator == "add")
            or store not in hazards.stores_to(other)
            or (target(store) is target(other) and hazards.turns_differ(store, other, self._loop))
            or not hazards.may_meet(store, other)
            for store in own
            for other in accesses
        )
