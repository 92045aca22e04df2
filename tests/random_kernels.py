"""Writes random functions that are valid both as plain Python and in a kernel.

Floats are kept to quarters within +-64, so every sum and product is exact and results must be equal.
"""

import math
import operator
import random

INTEGERS, FLOATS = ["a", "b", "c"], ["s", "t"]


class Writer:
    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.counters = []
        self.loops = 0

    def pick(self, *choices):
        return self.rng.choice(choices)

    def integer(self, depth=2):
        if depth == 0:
            literal = f"I({self.pick(0, 1, -1, 2, 3, 7, 8, -16, 33, 1000, 2**31 - 1, -(2**31))})"
            return self.pick(
                *INTEGERS, "p", "same", literal, literal, f"v[{self.rng.randrange(3)}]", *self.counters
            )
        x, y = self.integer(depth - 1), self.integer(self.rng.randrange(depth))
        return self.pick(
            *[f"({x} {self.pick('+', '-', '*', '//', '%', '&', '|', '^', '<<', '>>')} {y})"] * 6,
            f"{self.pick('min', 'max')}({x}, {y})",
            f"{self.pick('abs', '-', '~')}({x})",
            f"({x} if {self.condition(depth - 1)} else {y})",
            f"I({self.condition(depth - 1)})",
            f"I({self.real()})",
            f"I(table[{x} % I(80) - I(8)])",
            f"v[{x} % I(3)]",
        )

    def real(self):
        def leaf():
            return self.pick(
                *FLOATS, *FLOATS, str(self.rng.randint(-20, 20) / 4), f"float({self.integer(0)} % I(9))"
            )

        product = f"{leaf()} * {leaf()} {self.pick('+', '-')} {leaf()}"
        return self.pick(product, f"{leaf()} / (abs({leaf()}) + 0.25)", f"max({leaf()}, -{leaf()})", leaf())

    def condition(self, depth=1):
        relation = self.pick("<", "<=", "==", "!=", ">")
        simple = self.pick(
            f"{self.integer(depth)} {relation} {self.integer(0)}",
            f"{self.integer(0)} % I({self.pick(2, 3, 5, 16)}) {relation} I(1)",
            f"{self.pick(*FLOATS)} {relation} {self.pick(*FLOATS, '0.5')}",
            f"same {relation} I(5)",
        )
        if depth and self.rng.random() < 0.3:
            return f"({self.pick('', 'not ')}({simple}) {self.pick('and', 'or')} {self.condition(depth - 1)})"
        return simple

    def block(self, depth):
        return [f"    {line}" for _ in range(self.rng.randint(1, 4)) for line in self.statement(depth)]

    def loop(self, depth):
        name, kind = f"n{self.rng.randrange(10**6)}", self.rng.randrange(4)
        limit = self.pick("I(3)", "same", f"{self.integer(1)} % I(6)")
        heading = [
            [f"for {name} in range({limit}):"],
            [f"for {name} in range({self.integer(0)} % I(3), {limit}, {self.pick(1, 2, -1)}):"],
            [f"for {name} in static(range(2)):"],
            [f"{name} = I(0)", f"while {name} < I(5) and {self.condition()}:", f"    {name} += I(1)"],
        ][kind]
        self.counters.append(f"I({name})")
        self.loops += 1
        body = self.block(depth - 1)
        self.loops -= 1
        self.counters.pop()
        return heading + body

    def statement(self, depth):
        kind = self.rng.randrange(13 if depth else 8)
        if kind < 2:
            return [f"{self.pick(*INTEGERS)} {self.pick('=', '=', '+=', '^=', '-=')} {self.integer()}"]
        if kind == 2:
            return [f"{self.pick(*FLOATS)} = max(min(floor(({self.real()}) * 4) / 4, 64.0), -64.0)"]
        if kind == 3:
            whole = f"v = v * {self.integer(0)} + Vector([{self.integer(0)}, v[2], v[0]])"
            return [self.pick(whole, f"v[{self.integer(0)} % I(3)] = {self.integer(1)}")]
        if kind == 4:
            column = self.pick("I(0)", f"{self.integer(0)} % I(4)")
            return [f"out[p, {column}] {self.pick('=', '+=')} {self.integer(1)}"]
        if kind == 5:
            return [f"tally[{self.pick('I(0)', f'{self.integer(1)} % I(16)')}] += {self.integer(0)}"]
        if kind < 8:
            jump = self.pick(f"return {self.integer(1)}", *["break", "continue"] * 3 * bool(self.loops))
            return [f"if {self.condition()} and {self.condition(0)}:", f"    {jump}"]
        if kind < 11:
            return self.loop(depth)
        return [
            f"if {self.condition()}:",
            *self.block(depth - 1),
            *self.pick([], ["else:", *self.block(depth - 1)]),
        ]

    def function(self):
        start = [
            "a, b, c = p * I(7919) - I(300), p % I(5), same",
            "s, t = float(p % I(7)) / 2, 1.25",
            "v = Vector([a, b, p])",
        ]
        body = [line for _ in range(3) for line in self.block(3)]
        end = "    return a ^ b * I(3) ^ c * I(5) ^ v[0] + v[1] - v[2] ^ I(s * 4 + t * 1024)"
        return "\n".join(["def body(p, same):", *(f"    {line}" for line in start), *body, end, ""])


class Int(int):
    """An i32 in plain Python."""

    def __new__(cls, number):
        return super().__new__(cls, (int(number) + 2**31) % 2**32 - 2**31)


for _name, _function in {
    **{
        name: getattr(operator, f"__{name}__")
        for name in ("add", "sub", "mul", "and", "or", "xor", "neg", "abs", "invert")
    },
    "floordiv": lambda a, b: b and a // b,
    "mod": lambda a, b: b and a % b,
    "lshift": lambda a, b: a << b % 32,
    "rshift": lambda a, b: a >> b % 32,
}.items():
    setattr(Int, f"__{_name}__", lambda *operands, f=_function: Int(f(*map(int, operands))))


class Vector(list):
    def __mul__(self, scalar):
        return Vector(x * scalar for x in self)

    def __add__(self, other):
        return Vector(map(operator.add, self, other))


PLAIN = {"I": Int, "Vector": Vector, "floor": math.floor, "static": iter}
