"""Keeps a long vector in memory, where a loop indexes it at run time. An access then costs one step, not n.

    a = var(0); b = var(0); ...                         m = array(n); put(m, 0, 0); put(m, 1, 0); ...
    loop:                                               loop:
        if i == 0: set(a, x)                    ->          if 0 <= i < n: put(m, i, x)
        if i == 1: set(b, x) ...
        select(j == 1, get(b), select(j == 0, ...           pick(m, j) if 0 <= j < n else 0

Values that the loop does not change are copied to an array before it. Constants need no loop, and no copy.
"""

from __future__ import annotations

from collections import defaultdict
from contextlib import nullcontext
from functools import partial
from itertools import groupby, pairwise
from typing import NamedTuple

from snodes.ir.builder import Builder, current
from snodes.ir.nodes import FEWEST_IN_ARRAY, LOOPS, Block, Op, are_table, walk
from snodes.ir.optimisations import applies, enabled
from snodes.ir.rewrite import Rewriter, prune
from snodes.ir.statements import int32, serial, when
from snodes.ir.types import DType, i32, u1, void
from snodes.ir.values import Value, cast, select, within

_FEWEST_FILLED = 32
"""So many equal entries are set by a loop, since many stores take long to compile."""


class _Choice(NamedTuple):
    """Tests of an index against `first`, `first + 1` and so on, one for each entry."""

    index_op: Op
    first: int
    entries: list[Op]
    """Variables, or else values."""
    other: Op
    """What is written, or what a read gives if every test fails."""
    loop: Op | None = None
    """The outermost serial one that the entries are declared outside of."""


def make_arrays(body: Block) -> Block:
    if not enabled("arrays") or sum(1 for op in walk(body) if _test(op)) < FEWEST_IN_ARRAY:
        return body
    survey = _Survey(body)
    wanted = {survey.family(x.entries[0]) for x in survey.of_variables.values() if x.loop}
    choices = {op: x for op, x in survey.of_variables.items() if survey.family(x.entries[0]) in wanted}
    if not applies("arrays", choices := choices | survey.of_values):
        return body
    with Builder() as builder:
        _Arranger(survey, choices).block(body)
    prune(builder.body)
    return builder.body


def _test(op: Op) -> tuple[Op, int] | None:
    """The index and the position, if the op's condition compares those."""
    if op.code in ("if", "select") and op.args[0].code == "eq":
        index, position = op.args[0].args
        if position.code == "const" and index.type.kind == "int" and position.attr >= 0:
            return index, position.attr
    return None


def _follows(op: Op, earlier: Op) -> bool:
    test = _test(earlier)
    return test is not None and op.code == earlier.code and _test(op) == (test[0], test[1] + 1)


def _only_set(op: Op) -> Op | None:
    """What an `if` on a test does, if that is one `set`."""
    is_short = op.code == "if" and _test(op) and len(op.blocks[0]) == 1 and not op.blocks[1]
    return op.blocks[0][0] if is_short and op.blocks[0][0].code == "set" else None


class _Survey:
    """Variables of one block and type are a *family*. Each has a number there, and one array holds them."""

    def __init__(self, body: Block) -> None:
        self.of_variables: dict[Op, _Choice] = {}
        self.of_values: dict[Op, _Choice] = {}
        """Both go by a choice's last op."""
        self.earlier_ifs: dict[Op, list[Op]] = {}
        self.numbers: dict[Op, int] = {}
        self._families: dict[tuple[int, DType], list[Op]] = defaultdict(list)
        self._keys: dict[Op, tuple[int, DType]] = {}
        self._around: dict[Op, list[Op]] = {}
        self._reads: dict[Op, Op | None] = {}
        """For each variable, a `get` that gave what it still holds."""
        self._links = {op.args[2] for op in walk(body) if op.code == "select" and _follows(op, op.args[2])}
        self._block(body, [])

    def family(self, variable: Op) -> Op:
        """Its first member."""
        return self._families[self._keys[variable]][0]

    def _block(self, block: Block, around: list[Op]) -> None:
        ifs: list[Op] = []
        for op in block:
            self._around[op] = around
            if op.pure:
                if op.code == "select" and op not in self._links:
                    self._read(op)
                continue
            if not (ifs and self._continues(ifs, op)):
                self._write(ifs)
                ifs = []
            ifs += [op] if _only_set(op) else []
            self._note(op, block, around)
        self._write(ifs)

    def _note(self, op: Op, block: Block, around: list[Op]) -> None:
        if op.code == "var":
            self._keys[op] = key = id(block), op.type
            self.numbers[op] = len(self._families[key])
            self._families[key].append(op)
        elif op.code in ("get", "set"):
            self._reads[op.args[0]] = op if op.code == "get" else None
        elif op.blocks:
            unknown = dict.fromkeys(each.args[0] for each in walk([op]) if each.code == "set")
            touched = (each.args[0] for each in walk([op]) if each.code in ("get", "set"))
            before = {variable: self._reads.get(variable) for variable in touched}
            for inner in op.blocks:
                self._reads |= before | unknown if op.code in LOOPS else before
                self._block(inner, [*around, op])
            self._reads |= before | unknown

    def _loop(self, entries: list[Op], around: list[Op]) -> Op | None:
        depth = max(len(self._around.get(each, ())) + (each.code in LOOPS) for each in entries)
        return next((op for op in around[depth:] if op.code in ("for", "loop")), None)

    def _are_evenly_spaced(self, variables: list[Op]) -> bool:
        steps = {self.numbers[b] - self.numbers[a] for a, b in pairwise(variables)}
        return len({self._keys[each] for each in variables}) == 1 and len(steps) <= 1

    def _continues(self, ifs: list[Op], op: Op) -> bool:
        if not _follows(op, ifs[-1]) or not _only_set(op):
            return False
        sets = [each.blocks[0][0] for each in (*ifs[-2:], op)]
        return sets[0].args[1] is sets[-1].args[1] and self._are_evenly_spaced([x.args[0] for x in sets])

    def _write(self, ifs: list[Op]) -> None:
        if len(ifs) >= FEWEST_IN_ARRAY and (test := _test(ifs[0])):
            variables, new = [op.blocks[0][0].args[0] for op in ifs], ifs[0].blocks[0][0].args[1]
            self.of_variables[ifs[-1]] = _Choice(
                *test, variables, new, self._loop(variables, self._around[ifs[-1]])
            )
            self.earlier_ifs[ifs[-1]] = ifs[:-1]

    def _is_fresh(self, op: Op) -> bool:
        return op.code == "get" and self._reads.get(op.args[0]) is op

    def _read(self, last: Op) -> None:
        """Entries whose values were known have left their variables behind, so the tests go in runs."""
        selects = [last]
        while _follows(selects[-1], selects[-1].args[2]):
            selects.append(selects[-1].args[2])
        for are_read, group in groupby(reversed(selects), lambda op: self._is_fresh(op.args[1])):
            if len(run := list(group)) < FEWEST_IN_ARRAY or not (test := _test(run[0])):
                continue
            values, other, around = [op.args[1] for op in run], run[0].args[2], self._around[run[-1]]
            if are_read and self._are_evenly_spaced(variables := [op.args[0] for op in values]):
                self.of_variables[run[-1]] = _Choice(*test, variables, other, self._loop(variables, around))
            elif are_table(values):
                self.of_values[run[-1]] = _Choice(*test, values, other)
            elif loop := self._loop(values, around):
                self.of_values[run[-1]] = _Choice(*test, values, other, loop)


def _kept(dtype: DType) -> DType:
    """A bool has no address of its own in a vector."""
    return i32 if dtype is u1 else dtype


def _pick(array: Op, slot: Value, dtype: DType) -> Value:
    return cast(Value(current().emit("pick", array.type, (array, slot.op))), dtype)


def _put(array: Op, slot: Value, new: Op) -> None:
    current().emit("put", void, (array, slot.op, cast(Value(new), array.type).op))


class _Arranger(Rewriter):
    def __init__(self, survey: _Survey, choices: dict[Op, _Choice]) -> None:
        super().__init__()
        self._choices = choices
        self._dropped = {each for op in choices for each in survey.earlier_ifs.get(op, ())}
        families: dict[Op, set[Op]] = defaultdict(set)
        self._needed_by: dict[Op | None, list[list[Op]]] = defaultdict(list)
        for op, choice in choices.items():
            if op in survey.of_variables:
                families[survey.family(choice.entries[0])].update(choice.entries)
            else:
                self._needed_by[choice.loop or op].append(choice.entries)
        self._slots: dict[Op, tuple[Op, int]] = {}
        """For a variable, the first of those in its array, and its position."""
        self._lengths: dict[Op, int] = {}
        self._fills: dict[Op, int] = {}
        """How many variables in a row start with the same value as this one."""
        for members in families.values():
            self._lay_out(sorted(members, key=survey.numbers.__getitem__), survey.numbers)
        self._arrays: dict[object, Op] = {}

    def _lay_out(self, members: list[Op], numbers: dict[Op, int]) -> None:
        first = members[0]
        self._slots |= {x: (first, numbers[x] - numbers[first]) for x in members}
        self._lengths[first] = self._slots[members[-1]][1] + 1
        for _, group in groupby(enumerate(members), lambda x: (x[1].args[0], numbers[x[1]] - x[0])):
            if len(run := [variable for _, variable in group]) >= _FEWEST_FILLED:
                self._fills[run[0]] = len(run)
                self._dropped.update(run[1:])

    def rewrite(self, op: Op) -> Op | None:
        for values in self._needed_by.get(op, ()):
            self._arrays[op, *values] = current().once(("array", *values), partial(self._copied, values))
        if op in self._lengths:
            self._arrays[op] = current().emit("array", _kept(op.type), (), self._lengths[op])
        if op in self._choices:
            return self._choose(op, self._choices[op])
        variable = op.args[0] if op.code in ("get", "set") else op
        if op in self._dropped:
            return None
        if variable not in self._slots:
            return self.copy(op)
        first, slot = self._slots[variable]
        if op.code == "get":
            return _pick(self._arrays[first], int32(slot), op.type).op
        with serial(slot, slot + self._fills[op]) if op in self._fills else nullcontext(int32(slot)) as at:
            _put(self._arrays[first], at, self.operand(op.args[-1]))
        return None

    def _copied(self, values: list[Op]) -> Op:
        dtype = _kept(values[0].type)
        entries = tuple(cast(Value(self.operand(x)), dtype).op for x in values)
        return current().emit("array", dtype, entries, len(entries))

    def _choose(self, op: Op, choice: _Choice) -> Op | None:
        start, step, entries = 0, 1, choice.entries
        if entries[0].code == "var":
            first, start = self._slots[entries[0]]
            array, step = self._arrays[first], self._slots[entries[1]][1] - start
        else:
            array = self._arrays[choice.loop or op, *entries]
        position = Value(self.operand(choice.index_op)) - choice.first
        is_inside, other = within(position, len(entries)), self.operand(choice.other)
        if op.code == "if":
            with when(is_inside):
                _put(array, cast(position, i32) * step + start, other)
            return None
        slot = select(is_inside, cast(position, i32), int32(0)) * step + start
        return select(is_inside, _pick(array, slot, op.type), Value(other)).op
