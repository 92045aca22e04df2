"""Random kernels over a scene.

A loop's result is the same in any order because each field has one role in it:

- `read`: read anywhere, and never written.
- `sum`: changed anywhere by one commutative atomic, whose result is not used.
- `own`: read, written and updated at one cell, which no other iteration touches.

Activity is asked about only in a tree that the loop leaves alone, or just after the iteration's own write.
Floats hold small multiples of a quarter, so their sums are exact.
A type with too few digits for that gets no sums.
"""

import itertools
import math
import random
from functools import partial

from generator.scenes import EXTENTS, ROUGH

INDICES = "ijk"
GLOBALS = ["K", "settings.gain", "G[1]", "scaled()", "int(T * 4)"]


def indented(lines):
    return [f"    {line}" for line in lines]


def plus(name, number):
    return f"{name} + {number}" if number > 0 else f"{name} - {-number}" if number else name


class Loop:
    def __init__(self, rng, scene, names):
        self.rng, self.scene, self.names = rng, scene, names
        self.indices, self.terms = list(INDICES[: scene.rank]), []
        self.roles, self.owned, self.cells = {}, {}, {}
        self.subject = self.shrunk = self.bag_role = None
        self.is_binned = self.is_listed = self.is_wide = False

    def pick(self, *choices):
        return self.rng.choice(choices)

    def chance(self, probability):
        return self.rng.random() < probability

    def having(self, role):
        return [field for field, given in self.roles.items() if given == role]

    def is_quiet(self, node):
        """Whether the loop leaves the activity in this node's tree as it is."""
        written = [field.node.top for field, role in self.roles.items() if role != "read"]
        return node.top not in written and node.top is not self.shrunk

    # Indices

    def wrapped(self, field, indices):
        parts = zip(indices, field.low, field.shape, strict=True)
        return [plus(f"({x}) % {size}", low) for x, low, size in parts]

    def inside(self, field, indices, least=0, most=0):
        parts = zip(indices, field.low, field.shape, strict=True)
        return " and ".join(f"{low - least} <= {x} < {low + size - most}" for x, low, size in parts)

    def near(self):
        def moved(x):
            far = self.pick(*[0] * 12, 6, -40, 2**31 - 2)
            return plus(x, self.rng.randint(-1, 1) + far) + self.pick(*[""] * 9, f" + ({self.value(0)} & 1)")

        return [moved(x) for x in self.indices]

    def drifted(self):
        """Locals with indices that come from data, mostly near the loop's own, and the lines to set them."""
        names, lines, reach = [], [], self.pick(2, 3, 3, 5, 23)
        form, hint = self.rng.randrange(5), self.pick(None, None, (0, 1), (-1, 2), (-2, 2), (3, 5))
        for x in self.indices:
            drift = f"({self.value(1)} % {reach} - {reach // 2})"
            index = [
                f"int(sn.floor({x} + {drift} / 2))",
                f"int(sn.floor(((0.5 + {x}) * 0.25 - {drift} / 8) * 4 - 0.5))",
                f"sn.min(sn.max(int({x} + {drift} * 0.75), -4), {EXTENTS[self.scene.rank]})",
                f"int(float({x})) + {drift}",
                f"int({x} * 1.0) + ({drift} == 1) * {self.pick(1, 9, 2**31 - 40)}",
            ][form]
            names.append(next(self.names))
            base = f"{x} - {x} % 4" if self.is_listed else x
            lines.append(
                f"{names[-1]} = " + (f"sn.assume_in_range({index}, {base}, *{hint})" if hint else index)
            )
        return names, lines

    def around(self, statement):
        """The statement at the loop's cell, at a place that comes from data, or along a ray."""
        if self.chance(0.45):
            return statement(self.indices)
        indices, lines = self.drifted()
        if self.chance(0.75):
            return lines + statement(indices)
        known, body = len(self.terms), statement(indices)
        body += [f"total += {term}" for term in self.terms[known:]]
        body += [f"{x} += {self.pick(0, 1, 1, -1, 3)}" for x in indices]
        del self.terms[known:]
        if self.chance(0.6):
            time = next(self.names)
            lines += [f"{time} = {self.value(0)} % 5 / 2", f"while {time} < 4:", f"    {time} += 0.75"]
            return [*lines, *indented([f"total += {self.read([f'int({time})', *indices[1:]])}", *body])]
        return [*lines, f"for {next(self.names)} in range({self.pick(3, 11, 'a % 7')}):", *indented(body)]

    def anywhere(self, field):
        computed = [self.value(1) for _ in self.indices]
        fixed = [
            str(self.rng.randrange(size) + low) for low, size in zip(field.low, field.shape, strict=True)
        ]
        given = self.wrapped(field, [self.pick("a", "a + 1", "K") for _ in self.indices])
        return self.pick(self.wrapped(field, computed), self.wrapped(field, self.near()), fixed, given)

    def at(self, field, indices):
        return f"{field.name}[{', '.join(indices)}]"

    def in_node(self, field, indices):
        return f"[{', '.join(plus(f'({x})', -by) for x, by in zip(indices, field.offset, strict=True))}]"

    # Values, all of them i32

    def whole(self, field, element):
        scalar = element + self.pick(*field.scalars)
        return f"int({scalar} * 4)" if field.dtype[0] == "f" else f"int({scalar})"

    def read(self, indices=None):
        if not (fields := self.having("read")):
            return self.pick(*self.indices)
        field = self.pick(*fields)
        outside = [self.pick("a * 1000003", "-a", x) for x in self.indices]
        chosen = indices or self.pick(self.indices, self.near(), self.near(), outside, None)
        return self.whole(field, self.at(field, chosen or self.anywhere(field)))

    def query(self):
        nodes = [node for node in self.scene.nodes if node.is_sparse and self.is_quiet(node)]
        nodes = [node for node in nodes if not any(each.parent is node for each in self.lists())]
        if not nodes:
            return "1"
        node, indices = self.pick(*nodes), self.near()
        if node.kind == "dynamic" and self.chance(0.5):
            return f"sn.length({node.name}, [{', '.join(indices[:-1])}])"
        return f"int(sn.is_active({node.name}, [{', '.join(indices)}]))"

    def lists(self):
        return [node for node in self.scene.nodes if node.kind == "dynamic"]

    def value(self, depth=2):
        if depth == 0:
            return self.pick(*self.indices, *self.terms, *self.terms, "a", "3", self.pick(*GLOBALS))
        kind = self.rng.randrange(7)
        if kind < 2:
            return self.read() if depth > 1 else self.read(self.near())
        if kind == 2:
            return self.pick(self.query(), f"table[{self.value(0)} % 40 - 4]")
        if kind == 3 and self.chance(0.1):
            return f"churn({self.value(depth - 1)}, sn.Vector([{self.value(0)}, 1]))[{self.pick(0, 1)}]"
        if kind == 3:
            return f"({self.value(depth - 1)} {self.pick('//', '%', '>>')} {self.pick(2, 3, 5, 8)})"
        return f"({self.value(depth - 1)} {self.pick('+', '-', '*', '^')} {self.value(depth - 1)})"

    def amount(self, field, value=None):
        value = value or self.value(1)
        if field.inexact:
            x = f"sn.cast({value} % 7 + 1, {field.dtype})"
            return self.pick(
                f"sn.sqrt({x})",
                f"(5 / {x} + 3 / {x})",
                f"sn.exp({x} / 8)",
                f"(4 + (sn.Vector([1, 2]) / sn.sqrt({x}) ** 3).sum())",
                f"(2 + sn.sin({x}))",
                f"(1 + sn.atan2({x}, 3.0))",
                f"sn.f32(2 + sn.cos(sn.f64({x})))",
            )
        if field.dtype[0] == "f":
            return f"sn.cast({value} % 8 - 3, {field.dtype}) / 4"
        return f"sn.cast({value}, {field.dtype})"

    def condition(self):
        return self.pick(f"{self.value(1)} % {self.pick(2, 3, 7)} != 0", f"{self.value(0)} > {self.value(0)}")

    def local(self, text):
        self.terms.append(name := next(self.names))
        return name, f"{name} = {text}"

    # Statements

    def atomic(self, field, element, operator, value=None):
        target = element + self.pick("", *field.scalars)
        if operator == "add":
            sign = "+=" if field.inexact else self.pick("+=", "+=", "-=")
            return f"{target} {sign} {self.amount(field, value)}"
        return f"sn.atomic_{operator}({target}, {self.amount(field, value)})"

    def operator(self, field):
        others = [] if field.inexact else ["min", "max"] + ["or", "xor", "and"] * (field.dtype[0] != "f")
        return self.pick(*["add"] * 14 * (field.dtype not in ROUGH), *others)

    def stencil(self):
        box = list(itertools.product(self.pick((-1, 0, 1), (0, 1), (0, 1, 2)), repeat=self.scene.rank))
        return self.rng.sample(box, min(len(box), self.rng.randint(1, 9)))

    def gather(self, indices):
        if not (fields := self.having("read")):
            return []
        field = self.pick(*fields)
        reads = [self.at(field, list(map(plus, indices, steps))) for steps in self.stencil()]
        return [self.local(" + ".join(self.whole(field, each) for each in reads))[1]]

    def scatter(self, indices):
        field, steps = self.pick(*self.having("sum")), self.stencil()
        company = [
            each
            for each in self.having("sum")
            if (each.node.top, each.shape, each.offset) == (field.node.top, field.shape, field.offset)
        ]
        name, first = self.local(self.value())
        updates = [
            self.atomic(each, self.at(each, list(map(plus, indices, step))), self.owned[each], name)
            for step in steps
            for each in company
        ]
        if field.node.top.kind == "hash" or self.chance(0.02):
            return [first, *updates]
        guard = self.inside(field, indices, min(map(min, steps)), max(map(max, steps)))
        return [first, f"if {guard}:", *indented(updates)]

    def stray(self):
        field = self.pick(*self.having("sum"))
        indices = self.anywhere(field)
        lines = [self.atomic(field, self.at(field, indices), self.owned[field])]
        return lines + self.asked_again(field, indices)

    def asked_again(self, field, indices):
        if not field.node.is_sparse or field.node.top is self.shrunk or self.chance(0.6):
            return []
        return [self.local(f"int(sn.is_active({field.node.name}, {self.in_node(field, indices)}))")[1]]

    def own(self):
        field = self.pick(*self.having("own"))
        indices, guard = self.cells[field.node]
        company = [each for each in self.roles if (each.node, each.offset) == (field.node, field.offset)]
        name, first = self.local("0")
        lines = []
        for _ in range(self.rng.randint(1, 3)):
            kind = self.rng.randrange(5)
            for each in company:
                element = self.at(each, indices)
                if self.roles[each] == "sum" and kind:
                    lines.append(self.atomic(each, element, self.owned[each]))
                elif self.roles[each] == "own" and kind:
                    lines.append(self.atomic(each, element, self.operator(each), self.value(0)))
                elif self.roles[each] == "own":
                    lines.append(f"{element} = {self.amount(each)}")
            if self.chance(0.7):
                lines.append(f"{name} += {self.whole(field, self.at(field, indices))}")
        lines += [f"{name} += {each.split(' = ')[1]}" for each in self.active_again(field, indices)]
        if field.node.top is self.shrunk:
            gone = f"sn.deactivate({field.node.name}, {self.in_node(field, indices)})"
            lines.insert(self.rng.randint(0, len(lines)), f"if {self.condition()}: {gone}")
        if self.chance(0.2):
            lines.insert(self.rng.randint(0, len(lines)), f"if {self.condition()}: continue")
        if self.chance(0.2):
            lines = [f"for {next(self.names)} in range(a % 4):", *indented(lines)]
        return [first, f"if {guard}:", *indented(lines)]

    def active_again(self, field, indices):
        lines = self.asked_again(field, indices)
        del self.terms[len(self.terms) - len(lines) :]
        return lines

    def total(self):
        name, value = self.pick(*["total"] * 3, "real", "most"), self.value()
        return [
            {
                "total": f"total += {value}",
                "real": f"real += sn.cast({value} % 8 - 3, sn.f32) / 4",
                "most": f"sn.atomic_max(most, {value})",
            }[name]
        ]

    def row(self):
        """An inner loop along the last axis, which may start or end outside the field."""
        (name, first), step = self.local("0"), next(self.names)
        fixed = [self.pick(x, "a", "a * 1000003") for x in self.indices[:-1]]
        start = self.pick("0", "0", "-2", "a % 3")
        stop = self.pick("a % 50", "a % 3 * 70", str(EXTENTS[self.scene.rank] - 2), f"{self.value(0)} % 9")
        self.terms.remove(name)
        body = [f"{name} += {self.read([*fixed, plus(step, self.pick(0, 0, 1))])} * {self.value(0)}"]
        body += [f"if {name} % 11 == 3: break"] * self.chance(0.3)
        self.terms.append(name)
        return [first, f"for {step} in range({start}, {stop}):", *indented(body)]

    def bag(self):
        which = f"{self.value(1)} % {self.scene.bags}"
        if self.bag_role == "append":
            return [f"bag[{which}].append({self.value()})"]
        (name, first), step, one = self.local("0"), next(self.names), next(self.names)
        heading = f"for {step} in range(bag[{one}].length()):"
        return [f"{one} = {which}", first, heading, f"    {name} += bag[{one}, {step}] ^ 5"]

    def neighbours(self):
        (name, first), other = self.local("0"), next(self.names)
        add = f"{name} += ids[{other}] * 3 + int(x[{other}][0] * 8)"
        binned = ["if sn.static(BINNED):", f"    for {other} in bins.near(cell): {add}"]
        plain = [
            "else:",
            f"    for {other} in range(PARTICLES):",
            f"        if is_near({other}, cell): {add}",
        ]
        return [first, *binned, *plain]

    def shrink(self):
        nodes = [node for node in self.scene.nodes if node.top is self.shrunk and node.kind != "dense"]
        node = self.pick(*nodes)
        rank = self.scene.rank - any(each.parent is node or each is node for each in self.lists())
        cell = [
            plus(f"{self.value(1)} % {size}", low) for low, size in zip(node.low, node.shape, strict=True)
        ]
        return [f"if {self.condition()}: sn.deactivate({node.name}, [{', '.join(cell[:rank])}])"]

    def statement(self, depth):
        gather, scatter = (partial(self.around, each) for each in (self.gather, self.scatter))
        choices = [gather, gather, gather, self.total, self.row]
        choices += [scatter, scatter, scatter, self.stray] * bool(self.having("sum"))
        choices += [self.own] * 3 * bool(self.having("own")) + [self.bag] * 2 * bool(self.scene.bags)
        choices += [self.neighbours, lambda: [f"load[p] += {self.value()}"]] * self.is_binned
        choices += [self.shrink] * 2 * (self.shrunk is not None and not self.cells)
        if depth and self.chance(0.2):
            heading = self.pick(f"if {self.condition()}:", f"for {next(self.names)} in range(a % 3):")
            known = len(self.terms)
            body = self.block(depth - 1, 2)
            del self.terms[known:]
            return [heading, *indented(body)]
        return self.pick(*choices)()

    def block(self, depth, most):
        known = len(self.terms)
        lines = [line for _ in range(self.rng.randint(1, most)) for line in self.statement(depth)]
        return [*lines, f"total += {' ^ '.join(self.terms[known:] or ['1'])}"]

    def ending(self):
        own = f"wide[{', '.join(self.indices)}]"
        lines = [f"{own} = {own} * 3 + {self.value()} * sn.Vector(list(range(wide.n)))"] * self.is_wide
        if self.scene.has_front:
            parity, change = self.rng.randrange(2), self.pick("= 5", f"+= {self.value(1)}")
            gone = f"{self.value(1)} % 160 * 2 + {1 - parity}"
            moves = [
                f"if {self.condition()}: front[{self.value(1)} % 160 * 2 + {parity}] {change}",
                f"if {self.condition()}: sn.deactivate(front.snode, {gone})",
            ]
            lines += moves[:: self.pick(1, 1, 1, -1)]
        return lines

    # The loop itself

    def heading(self):
        scene, indices = self.scene, ", ".join(self.indices)
        kind = self.pick(*["range"] * 2, *["cells"] * 4, *["bins"] * 6 * bool(scene.particles), "flat")
        if scene.listed and self.chance(0.5):
            self.is_listed = True
            self.terms.append("member[slot]")
            digits = [f"{x} = member[slot] // {100**axis} % 100 - 20" for axis, x in enumerate(self.indices)]
            return "for slot in sn.grouped(member):", digits
        if scene.has_wide and self.chance(0.5):
            self.is_wide = True
            return f"for {indices} in wide:", []
        if kind == "cells":
            self.subject = self.pick(*scene.fields)
            return f"for {indices} in {self.subject.name}:", []
        if kind == "bins":
            self.is_binned = True
            self.terms.append("ids[p]")
            return None, [f"{x} = cell[{axis}]" for axis, x in enumerate(self.indices)]
        extent = EXTENTS[scene.rank]
        sides = [(self.pick(0, 0, -3, 1), self.pick(extent, extent - 1, "a % 20")) for _ in self.indices]
        if kind == "range":
            return f"for {indices} in sn.ndrange({', '.join(f'({a}, {b})' for a, b in sides)}):", []
        count = extent**scene.rank
        scrambled = f"n * {self.pick(1, 7, 17)} % {count}"
        digits = [f"{x} = {scrambled} // {extent**axis} % {extent}" for axis, x in enumerate(self.indices)]
        return f"for n in range({count}):", digits

    def give_roles(self):
        subject, scene = self.subject, self.scene
        tops = [node for node in scene.nodes if node.parent is None]
        sparse = [top for top in tops if any(each.top is top and each.is_sparse for each in scene.nodes)]
        if sparse and self.chance(0.15):
            self.shrunk = self.pick(*sparse)
        for field in scene.fields:
            is_beside = subject and field.node.top is subject.node.top and subject.node.is_sparse
            roles = ["sum"] * (not is_beside) + ["read"] * (not field.inexact)
            if not (self.is_binned or self.is_listed or field.inexact) and (
                not is_beside or field.shape == subject.shape
            ):
                roles.append("own")
            if field.node.top is self.shrunk:
                has_own_bit = field.node.kind in ("bitmasked", "pointer") and "own" in roles
                roles = ["own"] * has_own_bit
            if roles and self.chance(0.9):
                self.roles[field] = self.pick(*roles)
                self.owned[field] = self.operator(field)
        for field in self.having("own"):
            self.cells.setdefault(field.node, self.own_cell(field))
        if self.shrunk and not any(node.top is self.shrunk for node in self.cells):
            is_looped_over = subject and subject.node.top is self.shrunk
            self.shrunk = None if is_looped_over or self.cells else self.shrunk

    def own_cell(self, field):
        """Indices that no two iterations share, and the condition that they are in range."""
        if self.subject and self.subject.node.top is field.node.top:
            steps = [ours - theirs for ours, theirs in zip(field.offset, self.subject.offset, strict=True)]
        else:
            steps = [self.pick(0, 0, 1, -2) for _ in self.indices]
        indices = list(map(plus, self.indices, steps))
        if self.subject and self.subject.node.top is field.node.top:
            return indices, "True"
        guard = self.inside(field, indices)
        if self.chance(0.3):
            stride = next(n for n in (5, 7, 11, 13, 17) if math.gcd(n, math.prod(field.shape)) == 1)
            indices = self.wrapped(field, [f"({x}) * {stride}" for x in indices])
        return indices, guard

    def lines(self):
        heading, start = self.heading()
        self.give_roles()
        self.bag_role = self.pick("append", "read")
        body = indented(start + self.block(2, 4) + self.ending())
        if heading:
            return ["sn.loop_config(serialize=True)"] * self.chance(0.12) + [heading, *body]
        plain = ["if not is_kept(p): continue", "cell = cell_of(p)"]
        return [
            *("if sn.static(BINNED):", "    for p, cell in bins:", *indented(body)),
            *("else:", "    for p in range(PARTICLES):", *indented(indented(plain) + body)),
        ]


def along_strips(rng):
    def near():
        return f"{plus('i', rng.randint(0, 1))}, {plus('j', rng.randint(-2, 3))}"

    reads = [f"strip[{near()} + {rng.choice(['0', 'a', '-a', '9', str(2**31 - 30)])}]" for _ in range(2)]
    sums = [f"stripes[{near()}] += int({rng.choice(reads)}) + {n}" for n in range(rng.randint(1, 3))]
    body = [
        f"total += int({' + '.join(reads)}) * j",
        f"if (j + a) % {rng.choice([2, 5, 99])}:",
        *indented(sums),
    ]
    return [
        f"for i, j in sn.ndrange(4, ({rng.choice(['-3', 'a % 9', '0'])}, {rng.randint(20, 70)})):",
        *indented(body),
    ]


def through_fog(rng):
    heading = rng.choice(["while step < 40 + n % 7:", "for _ in range(40):"])
    body = [
        "total += fog[at] * step",
        f"at += sn.Vector([n % 5 - 2, n % {rng.choice([3, 7])} - 1])",
        "step += 1",
    ]
    start = "at, step = sn.Vector([n * 37 % 90 - 20, n * 11 % 80 - a]), 1"
    return ["for n in range(70):", *indented([start, heading, *indented(body)])]


def over_front(rng):
    gone = f"sn.deactivate(front.snode, {rng.choice(['i', 'i', 'i', 'i + 0 * a'])})"
    return ["for i in front:", *indented([f"if (front[i] + i // 2) % 3 == 0: {gone}", "else: front[i] += a"])]


def along_rows(rng):
    bounds = rng.choice(["23", "2, 20", "n % 5, table[n]", "a % 3, n"])
    change = f"{rng.choice(['=', '+=', '^='])} ledger[n, j] + table[{rng.choice(['j', 'n + j', 'n * 3'])}]"
    body = [f"for j in range({bounds}):", f"    ledger[n, j + 1] {change}", "total += ledger[n, n]"]
    return ["for n in range(21):", *indented(body)]


def with_long_vector(rng):
    size = rng.choice([12, 16, 20, 36])
    fixed = rng.choice(
        [
            f"int(n * k % 7) for k in range({size})",
            f"k * k for k in range({size})",
            f"n for k in range({size})",
        ]
    )
    is_matrix, kind = rng.random() < 0.4, rng.choice(["i32", "i32", "f32", "i64", "u8", "u1"])

    def entry():
        x = rng.choice(["j", "j + 2", "n + j", "n * j + a", "j % 3", "int(v.sum())", "5"])
        if not is_matrix:
            return f"v[({x}) % {size}]"
        row, column = f"({x}) % {size // 4}", rng.choice(["j % 4", "(n + j) % 4", "1"])
        return f"v[{row}, {column}]"

    def statement():
        change = f"{entry()} {rng.choice(['=', '=', '+='])} sn.cast(int({entry()} + j) % 5, sn.{kind})"
        read = f"total += int({entry()}) * (j + 1)"
        jump = f"if int({entry()}) % 7 == n % 9: {rng.choice(['break', 'continue'])}"
        return rng.choice([change, change, f"if (n + j) % 3: {change}", read, read, jump])

    start = [f"v = sn.Vector([{fixed}])"]
    if is_matrix:
        start = [
            f"w = sn.Vector([{fixed}])",
            f"v = sn.Matrix([w[4 * r : 4 * r + 4] for r in range({size // 4})])",
        ]
    start[-1] = f"v = sn.cast({start[-1][4:]}, sn.{kind})"
    inner = indented([statement() for _ in range(rng.randint(1, 5))])
    loop = [f"for j in range({rng.choice(['9', 'n % 11', 'n % 3, 14'])}):", *inner]
    end = "total += int(sn.cast(v, sn.i32).sum()) * n"
    return ["for n in range(27):", *indented([*start, *loop, end])]


def with_many_searches(rng):
    index = rng.choice(["n + 9 * k", "n * k - 50", "(a + k) * 7 + n % 2", "n % 3 * k * 30_000_000"])
    read = rng.choice([f"total += atlas[{index}] * k", f"if (n + k) % 3: total += atlas[{index}] + k"])
    fill = ["for n in range(99):", "    atlas[n * 4 - 60] = n + a"]
    return [*fill, "for n in range(13):", "    for k in sn.static(range(40)):", f"        {read}"]


def into_histograms(rng):
    operator = rng.choice(["add", "add", "min", "max", "or", "and", "xor"])
    picks = ["n", "n // 50", "n * n + a", "table[n % 32]", "1"]
    cell = f"({rng.choice(picks)}) % 3 - 1, ({rng.choice(picks)}) % 5 + 2"
    body = [f"sn.atomic_{operator}(tally[{cell}], n * 37 % 101 - a)"]
    body += [f"weights[({rng.choice(picks)}) % 7]{rng.choice(['', '[1]'])} += n % 5 / 4 - 0.5"]
    body = rng.choice([body, [f"if (n + a) % 3: {line}" for line in body]])
    body += [f"if n % 97 == a: flags[{n}] = {rng.choice([0, 1, 1])}" for n in range(2)]
    body += ["if sn.atomic_max(ledger[20, 23], n % 9) < n % 9 == 8: total += 5"] * rng.randrange(2)
    read = [
        "for n in range(105):",
        "    total += (int(tally[n % 3 - 1, n % 5 + 2]) + int(weights[n % 7].sum() * 4) + flags[n % 2]) * n",
    ]
    return [f"for n in range({rng.choice(['300', '1024', 'a * 20'])}):", *indented(body), *read]


def kernel(rng, scene, name, returns):
    """One that returns nothing can be captured, and adds its totals to a field."""
    names = (f"t{number}" for number in itertools.count())
    loops = [line for _ in range(rng.choice([1, 1, 2])) for line in Loop(rng, scene, names).lines()]
    loops += along_strips(rng) if scene.has_strips else []
    loops += through_fog(rng) if scene.has_fog else []
    loops += over_front(rng) if scene.has_front else []
    apart = random.Random("".join(loops))
    loops += [
        line
        for extra in (along_rows, with_long_vector, with_many_searches, into_histograms)
        if apart.random() < 0.1
        for line in extra(apart)
    ]
    end = "return total, most, real" if returns else "totals[None] += sn.Vector([total, most, int(real * 4)])"
    heading = f"def {name}(a: int, table: sn.types.ndarray()){' -> tuple[int, int, float]' * returns}:"
    return [heading, *indented(["total, most, real = 0, 0, 0.0", *loops, end])]
