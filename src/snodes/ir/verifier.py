"""Checks the IR's rules. The tests run it after every pass."""

from types import NoneType

from snodes.errors import SnodesError
from snodes.ir.facts import broken_facts
from snodes.ir.intrinsics import INTRINSICS, spelling
from snodes.ir.nodes import (
    FLOATING,
    FORMS,
    SOURCE_OPS,
    Block,
    Function,
    Op,
    Subroutine,
    functions,
    subroutines,
)
from snodes.ir.types import pointer, u1

_MEMORY = ("load", "store", "atomic", "cas")
_WRITES = ("store", "atomic", "cas", "call")


class InvalidIR(SnodesError, AssertionError):
    """A pass broke a rule: a fault in snodes, not in the user's program."""


def verify(body: Block, lowered: bool = False) -> None:
    """`lowered` adds the rules that a back end relies on."""
    _Verifier(lowered, set(), is_task=True).block(body, [])
    called: list[Function | Subroutine] = [*functions(body), *subroutines(body)]
    for function in called:
        _Verifier(lowered, set(function.arguments), is_task=False).block(function.body, [])
    for op, problem in broken_facts(body) if lowered else ():
        raise _invalid(op, problem)


def _invalid(op: Op, problem: str) -> InvalidIR:
    return InvalidIR(f"{op!r} {problem}" + (f"\n{op.span.quote()}" if op.span else ""))


class _Verifier:
    def __init__(self, lowered: bool, visible: set[Op], is_task: bool) -> None:
        self._lowered, self._visible, self._is_task = lowered, visible, is_task

    def block(self, block: Block, around: list[Op]) -> None:
        for op in block:
            problem = self._operands(op) or _types(op) or _attribute(op) or self._position(op, around)
            if problem:
                raise _invalid(op, problem)
            self._visible.add(op)
            for inner in op.blocks:
                self.block(inner, [*around, op])
            if op.blocks:
                self._visible.remove(op)
        self._visible.difference_update(block)

    def _operands(self, op: Op) -> str | None:
        if op.code not in INTRINSICS and op.code not in FORMS:
            return "is not an opcode"
        expected = INTRINSICS[op.code].arity if op.code in INTRINSICS else FORMS[op.code].operands
        if expected is not None and expected != len(op.args):
            return f"takes {expected} operands"
        for position, arg in enumerate(op.args):
            if arg.code not in ("const", "param") and arg not in self._visible:
                return f"uses {arg!r}, which is not visible here"
            if (arg.code == "var") != (op.code in ("get", "set", "modify") and position == 0):
                return "mixes up a variable and a value"
            if (arg.code == "array") != (op.code in ("pick", "put") and position == 0):
                return "mixes up an array and a value"
        return None

    def _position(self, op: Op, around: list[Op]) -> str | None:
        codes = [outer.code for outer in around]
        if op.code == "exit":
            if op.attr not in around:
                return "leaves a block that it is not in"
            if {"each", "lanes", "groups"} & set(codes[around.index(op.attr) :]):
                return "leaves a parallel loop"
        if op.code in ("each", "groups", "lanes") and op.code in codes:
            return "is nested in itself"
        if op.code == "barrier" and "lanes" in codes:
            return "is not reached by the whole team"
        if op.code in ("call", "any") and self._is_task != (op.code == "call"):
            return "is on the wrong side of a call"
        if self._lowered and op.code in SOURCE_OPS:
            return "was not lowered"
        if self._lowered and self._is_task and op.code in _WRITES and "lanes" not in codes:
            return "would be repeated by the whole team"
        return None


def _attribute(op: Op) -> str | None:
    for each in (op, *(arg for arg in op.args if arg.code in FLOATING)):
        expected = FORMS[each.code].attr if each.code in FORMS else NoneType
        if not isinstance(each.attr, expected):
            return f"has {each.attr!r} as an attribute, where {each.code} takes {expected}"
    return None


def _types(op: Op) -> str | None:
    types = [arg.type for arg in op.args]
    if op.code in ("if", "select") and types.pop(0) is not u1:
        return "needs a bool condition"
    if op.code in INTRINSICS:
        row = INTRINSICS[op.code]
        if spelling(row.llvm, types[0]) is None or op.type is not row.result(types[0]):
            return f"does not take {types[0]}"
    if op.code in _MEMORY:
        if types[:2] != [pointer, u1]:
            return "needs a pointer and a condition"
        del types[:2]
    if op.code in ("offset", "advance") and types.pop(0) is not pointer:
        return "needs a pointer"
    if (op.code in INTRINSICS or op.code in (*_MEMORY, "set", "modify", "for")) and len(set(types)) > 1:
        return f"mixes {types}"
    return None
