"""Random programs in f64, and the comparison of reverse mode, forward mode and finite differences on them.

Each field has one role in a loop, as in `loops.py`. The programs overwrite, clear, activate and reorder what
they compute with, and their loss depends on much of what is left. What many iterations add up is scaled down,
or a program would be chaotic, and have no finite difference to compare with.
"""

import itertools
import random

import numpy as np
from helpers import import_file

import snodes as sn
from generator.loops import INDICES, indented, plus
from generator.scenes import EXTENTS, Builder
from snodes.ir.optimisations import NAMES

START = """
import numpy as np
import snodes as sn

f64, count = sn.f64, sn.field(sn.i32, ())
loss, gain = sn.field(f64, ()), sn.field(f64, ())
table, bag = sn.ndarray(f64, 32), sn.field(f64)
bags = sn.FieldsBuilder().pointer(sn.i, 5)
bags.dynamic(sn.j, 2**16, 32).place(bag)
Pair = sn.types.struct(a=f64, b=sn.types.vector(2, f64))

@sn.func
def clipped(a, b):
    if a > 0.31:
        return a * sn.cos(b)
    for n in range(3):
        if b < 0.13 * n - 0.21:
            return b * n
    return a + b

@sn.real_func
def squashed(a: f64, b: f64) -> f64:
    return sn.tanh(a) * b

@sn.func
def skewed(a, b):
    return sn.Matrix([[2 + sn.sin(a), 0.3 * sn.sin(b)], [0.2 * sn.cos(a + b), 0.6 + 0.1 * sn.sin(a * b)]])

@sn.kernel
def move(step: int):
    for p in range(count[None]):
        if ids[p] != 0:
            x[p] += ((ids[p] * step) % 31 - 15) / 8 + 0.1 * sn.sin(load[p])
            if sn.static(REMOVES) and (ids[p] + step) % 5 == 0:
                ids[p] = 0

def rebin(step):
    move(step)
    bins.update(count, keep=ids if REMOVES else None)
"""
UNARY = [
    *("sn.sin({})", "sn.cos({})", "sn.tanh({})", "sn.exp(sn.sin({}))", "sn.log(2 + sn.cos({}))", "-({})"),
    *("sn.sqrt(1 + ({}) ** 2)", "sn.rsqrt(2 + sn.sin({}))", "abs({} - 0.137)", "sn.tan(sn.sin({}))"),
    *("sn.asin(sn.sin({}) / 2)", "sn.acos(sn.cos({}) / 2)"),
]
BINARY = [
    *("({} + {})", "({} - 0.7 * {})", "({} * sn.sin({}))", "({} * sn.cos({}))", "({} / (2 + sn.sin({})))"),
    *("sn.atan2({}, 2 + sn.sin({}))", "((2 + sn.sin({})) ** sn.cos({}))", "sn.min({}, {} + 0.017)"),
    *("sn.max({}, {} - 0.013)", "clipped({}, {})", "squashed({}, {})", "sn.Vector([{}, 1.0, {}]).norm()"),
]
MATRIX = [
    *("skewed({}, {}).inverse()[0, 1]", "skewed({}, {}).determinant()", "sn.svd(skewed({}, {}))[1][1, 1]"),
    *("sn.polar_decompose(skewed({}, {}))[0][0, 1]", "Pair({}, sn.Vector([1.0, {}])).b.sum()"),
]


class Layouts(Builder):
    def place(self, node, offset):
        for _ in range(self.rng.choice([1, 2])):
            name = self.declare("f64", self.rng.choice([0, 0, 0, 2]), node, offset)
            self.scene.lines.append(f"{node.name}.place({name}, offset={offset})")

    def build(self):
        for _ in range(2):
            self.tree()
        if self.rng.random() < 0.5:
            self.particles()
            scene = self.scene
            text = "\n".join(scene.lines[-6:]).replace("sn.f32", "f64").replace("places / 8", "START")
            text = text.replace("sn.field(sn.i32), sn.field(sn.i32)", "sn.field(sn.i32), sn.field(f64)")
            scene.lines[-6:] = [*text.splitlines()[:4], "START = places / 8 + 0.0617"]
            scene.removes &= "carry=None" not in scene.bins
        return self.scene


class Loop:
    def __init__(self, rng, scene, names):
        self.rng, self.scene, self.names = rng, scene, names
        self.indices, self.terms, self.locals = list(INDICES[: scene.rank]), ["gain[None]", "shared"], []
        self.roles = {field: self.pick("read", "read", "sum", "own") for field in scene.fields}
        self.operators = {field: self.pick(*["add"] * 8, "min", "max", "mul") for field in scene.fields}
        self.bag_role, self.is_binned = self.pick("append", "read"), False

    def pick(self, *choices):
        return self.rng.choice(choices)

    def having(self, role):
        return [field for field, given in self.roles.items() if given == role]

    def whole(self):
        return f"({self.pick(*self.indices)} * {self.pick(1, 3, 7)} + {self.pick(*self.indices, 'a', '2')})"

    def inside(self, field, indices):
        parts = zip(indices, field.low, field.shape, strict=True)
        return " and ".join(f"{low} <= {x} < {low + size}" for x, low, size in parts)

    def near(self):
        steps = [plus(x, self.rng.randint(-1, 1)) for x in self.indices]
        return self.pick(steps, steps, steps, self.indices, [f"{self.whole()} % 7" for _ in self.indices])

    def at(self, field, indices):
        return f"{field.name}[{', '.join(indices)}]"

    def leaf(self):
        if (fields := self.having("read")) and self.rng.random() < 0.55:
            field = self.pick(*fields)
            if self.rng.random() < 0.1:
                point = ", ".join(f"{x} + 0.3 + 0.2 * sn.sin({self.pick(*self.terms)})" for x in self.indices)
                return f"sn.sample({field.name}, sn.Vector([{point}])){self.pick(*field.scalars)}"
            return self.at(field, self.near()) + self.pick(*field.scalars)
        return self.pick(*self.terms, *self.locals, *self.locals, f"table[{self.whole()} % 32]")

    def value(self, depth=2):
        if depth == 0 or self.rng.random() < 0.15:
            return self.leaf()
        forms = MATRIX if self.rng.random() < 0.05 else self.pick(UNARY, BINARY, BINARY)
        form = self.pick(*forms)
        return form.format(*(self.value(depth - 1) for _ in range(form.count("{}"))))

    def condition(self):
        return self.pick(f"{self.whole()} % {self.pick(2, 3, 5)} != 0", f"{self.value(1)} > 0.2371")

    def assignment(self):
        name = self.pick(*self.locals)
        return [f"{name} {self.pick('=', '=', '+=', '*=')} sn.sin({self.value()})"]

    def picked(self):
        name, entries = next(self.names), ", ".join(self.value(1) for _ in range(3))
        return [
            f"{name} = sn.Vector([{entries}])",
            f"{name}[{self.whole()} % 3] {self.pick('=', '*=')} {self.value(1)}",
            f"{self.pick(*self.locals)} += sn.sin({name}[{self.whole()} % 3])",
        ]

    def scatter(self):
        field = self.pick(*self.having("sum"))
        indices, operator, lines = self.near(), self.operators[field], []
        is_crowded = self.is_binned or "%" in indices[0]
        for scalar in field.scalars:
            amount = {
                "add": f"{0.01 if is_crowded else 0.3} * sn.sin({self.value()})",
                "mul": f"1 + 0.01 * sn.sin({self.value(1)})",
            }.get(operator, f"sn.sin({self.value(1)}) + 0.013 * sn.sin(1.7 * {self.whole()} + 0.3)")
            lines.append(f"sn.atomic_{operator}({self.at(field, indices)}{scalar}, {amount})")
        return [f"if {self.inside(field, indices)}:", *indented(lines)]

    def own(self):
        field, lines = self.pick(*self.having("own")), []
        for _ in range(self.rng.randint(1, 3)):
            cell, name = self.at(field, self.indices) + self.pick(*field.scalars), self.pick(*self.locals)
            lines += self.pick(
                [f"{cell} {self.pick('=', '=', '+=', '*=')} sn.sin({self.value(1)})"],
                [f"{cell} = sn.sin({cell} * sn.cos({self.value(1)}) + 0.4)"],
                [f"{name} = sn.sin({name} + {cell})"],
                [f"if {cell} > 0.1913: {cell} *= sn.cos({name})"],
            )
        return [f"if {self.inside(field, self.indices)}:", *indented(lines)]

    def bag(self):
        which, step = next(self.names), next(self.names)
        if self.bag_role == "append":
            return [f"if {self.whole()} % 7 == 0: bag[{self.whole()} % 5].append(sn.sin({self.value()}))"]
        return [
            f"{which} = {self.whole()} % 5",
            f"for {step} in range(bag[{which}].length()):",
            f"    {self.pick(*self.locals)} += 0.02 * sn.sin(bag[{which}, {step}] + shared)",
        ]

    def neighbours(self):
        other = next(self.names)
        add = f"{self.pick(*self.locals)} += 0.02 * sn.sin((x[{other}] - x[p]).sum() * shared)"
        return [f"for {other} in bins.near(cell): {add}"]

    def inner_loop(self, depth):
        name, body = next(self.names), self.block(depth - 1, 2)
        jumps = [f"if {self.condition()}: {self.pick('break', 'continue')}"] * (self.rng.random() < 0.5)
        body = self.pick(jumps + body, body + jumps) + self.assignment()
        if self.rng.random() < 0.6:
            return [
                f"for {name} in range({self.pick('3', 'a % 4', f'{self.whole()} % 4')}):",
                *indented(body),
            ]
        return [f"{name} = 0", f"while {name} < {self.whole()} % 4:", *indented([f"{name} += 1", *body])]

    def statement(self, depth):
        choices = [self.assignment, self.assignment, self.picked, self.bag]
        choices += [self.scatter] * 3 * bool(self.having("sum")) + [self.own] * 3 * bool(self.having("own"))
        choices += [lambda: [f"total += 0.01 * sn.sin({self.value()})"]]
        choices += [self.neighbours, lambda: [f"load[p] = sn.sin(load[p] + {self.value()})"]] * self.is_binned
        if depth and self.rng.random() < 0.2:
            return self.inner_loop(depth)
        if depth and self.rng.random() < 0.2:
            other = ["else:", *indented(self.block(depth - 1, 2))] * (self.rng.random() < 0.5)
            return [f"if {self.condition()}:", *indented(self.block(depth - 1, 2)), *other]
        return self.pick(*choices)()

    def block(self, depth, most):
        return [line for _ in range(self.rng.randint(1, most)) for line in self.statement(depth)]

    def heading(self):
        scene, indices = self.scene, ", ".join(self.indices)
        if scene.particles and self.rng.random() < 0.5:
            self.is_binned, self.terms = True, [*self.terms, "x[p][0]", "load[p]"]
            self.roles = {field: self.pick("read", "sum") for field in scene.fields}
            return ["for p, cell in bins:", *(f"    {x} = cell[{n}]" for n, x in enumerate(self.indices))]
        if self.rng.random() < 0.5:
            return [f"for {indices} in sn.ndrange(*{[(-2, EXTENTS[scene.rank] - 3)] * scene.rank}):"]
        subject = self.pick(*scene.fields)
        for field in scene.fields:
            if field.node.top is subject.node.top:
                self.roles[field] = self.pick("read", "own") if field is subject else "read"
        return [f"for {indices} in {subject.name}:"]

    def lines(self):
        heading, body = self.heading(), []
        for _ in range(2):
            body.append(f"{(name := next(self.names))} = {self.value(1)}")
            self.locals.append(name)
        body += [*self.block(2, 4), f"total += 0.01 * sn.sin({' + '.join(self.locals)})"]
        return heading + indented(body)


def _kernel(rng, scene, name):
    names = (f"t{number}" for number in itertools.count())
    lines = ["total, shared = 0.0, sn.sin(gain[None] * table[a % 32])"]
    for _ in range(rng.choice([1, 1, 2])):
        lines += [*Loop(rng, scene, names).lines(), "shared += 0.1 * sn.sin(total / 8)"]
    lines.append(
        rng.choice(["gain[None] = sn.cos(shared)", "table[a % 32] *= shared", "loss[None] += shared"])
    )
    return ["@sn.kernel", f"def {name}(a: int, table: sn.types.ndarray()):", *indented(lines)]


def _measure(scene, fields):
    indices = ", ".join(INDICES[: scene.rank])
    lines = [
        "loss[None] += gain[None] + table[2]",
        "for i, j in bag: loss[None] += 0.1 * sn.sin(bag[i, j] + i)",
    ]
    for field in fields:
        term = f"sn.sin({field.name}[{indices}] + 0.3 * i){'.sum()' * bool(field.width)}"
        lines.append(f"for {indices} in {field.name}: loss[None] += 0.1 * {term}")
    if scene.particles:
        lines.append("for p, cell in bins: loss[None] += 0.1 * sn.sin(x[p].sum() * load[p] + ids[p])")
    return ["@sn.kernel", "def measure(table: sn.types.ndarray()):", *indented(lines)]


def _call(rng, scene, kernels):
    field, node = rng.choice(scene.fields), rng.choice(scene.nodes)
    others = [
        *(f"{node.name}.deactivate_all()", f"{field.name}.fill(0.25)", f"{field.name}[*{field.low}] = 0.5"),
        *("bags.deactivate_all()", "table[3] = 0.5", f"thin({rng.randrange(5)})"),
        *[f"rebin({rng.randint(1, 9)})"] * 5 * bool(scene.particles),
    ]
    return [
        f"{rng.choice(kernels)}({rng.choice([0, 1, 2, 7])}, table)",
        *rng.sample(others, rng.randrange(3)),
    ]


def _thinner(rng, scene):
    nodes = [x for x in scene.nodes if x.kind in ("pointer", "bitmasked", "hash") and not x.is_in_list]
    nodes = [x for x in nodes if not any(each.parent is x and each.kind == "dynamic" for each in scene.nodes)]
    if not nodes:
        return ["def thin(a): pass"]
    node = rng.choice(nodes)
    cell = ", ".join(
        plus(f"(n * 3 + a) % {size}", low) for low, size in zip(node.low, node.shape, strict=True)
    )
    return ["@sn.kernel", "def thin(a: int):", f"    for n in range(3): sn.deactivate({node.name}, [{cell}])"]


def write(seed):
    rng = random.Random(seed)
    scene = Layouts(rng).build()
    kernels = [f"kernel{number}" for number in range(rng.choice([1, 2, 2]))]
    lines = [f"SEED, COUNT, REMOVES = {seed}, {scene.particles}, {scene.removes}", START, *scene.lines]
    lines += [f"bins = {scene.bins}"] * bool(scene.particles)
    lines.append(
        f"FIELDS = [{', '.join(f'({x.name}, {x.low}, {x.shape}, {x.width})' for x in scene.fields)}]"
    )
    lines.append(f"TOPS = [bags, {', '.join(x.name for x in scene.nodes if x.parent is None)}]")
    lines += [line for name in kernels for line in _kernel(rng, scene, name)]
    first, step, last = ([x for _ in range(n) for x in _call(rng, scene, kernels)] for n in (1, 2, 1))
    lines += [
        *_thinner(rng, scene),
        *_measure(scene, scene.fields[seed % 2 :: 1 + (seed % 3 == 1)]),
        "def step():",
        *indented(step),
    ]
    middle = rng.choice(["step()", f"sn.ad.repeat(step, {rng.choice([2, 3, 5])})"])
    start = ["rebin(1)"] * bool(scene.particles)
    return "\n".join([*lines, "def run():", *indented([*start, *first, middle, *last, "measure(table)"]), ""])


class Start:
    """The state that a run starts from, and a direction in which to move it."""

    def __init__(self, program, seed):
        rng, self.program = np.random.default_rng(seed), program
        self.parts = [(program.gain, None, np.array(0.7)), (program.table, None, rng.uniform(-1, 1, 32))]
        for field, low, shape, width in program.FIELDS:
            cells = np.argwhere(np.ones(shape))
            cells = cells[(cells // 3).sum(axis=1) % rng.integers(1, 4) == 0] + low
            self.parts.append((field, cells, rng.uniform(-1, 1, (len(cells), *[width] * bool(width)))))
        if program.COUNT:
            cells = np.arange(program.COUNT)[:, None]
            self.parts += [(program.x, cells, program.START), (program.load, cells, rng.random(len(cells)))]
        self.direction = [rng.standard_normal(values.shape) for *_, values in self.parts]

    def go(self, distance=0.0):
        for field, *_ in self.program.FIELDS:
            field.fill(0.125)
        for node in self.program.TOPS:
            node.deactivate_all()
        for (field, cells, values), along in zip(self.parts, self.direction, strict=True):
            moved = values + distance * along
            field.from_numpy(moved) if cells is None else field.from_coo(cells, moved)
        if self.program.COUNT:
            self.program.ids.from_numpy(np.arange(self.program.COUNT) + 1)
        self.program.loss[None], self.program.count[None] = 0, self.program.COUNT

    def forwards(self):
        self.go()
        pairs = zip(self.parts, self.direction, strict=True)
        seeds = [along if cells is None else (cells, along) for (_, cells, _), along in pairs]
        with sn.ad.FwdMode(self.program.loss, [field for field, *_ in self.parts], seeds):
            self.program.run()
        return self.program.loss[None], self.program.loss.dual[None]

    def backwards(self):
        """Also the gradient's length, which is the scale of its product with the direction."""
        self.go()
        gradients = [field.grad for field, *_ in self.parts]
        with sn.ad.Tape(self.program.loss):
            self.program.run()
        found = []
        for gradient, (_, cells, values) in zip(gradients, self.parts, strict=True):
            if cells is None:
                found.append(gradient.to_numpy())
                continue
            low = cells.min(axis=0)
            box = gradient.to_numpy(lo=low.tolist(), hi=(cells.max(axis=0) + 1).tolist())
            found.append(box[tuple((cells - low).T)].reshape(values.shape))
        slope = sum((a * b).sum() for a, b in zip(found, self.direction, strict=True))
        return self.program.loss[None], slope, np.sqrt(sum((each**2).sum() for each in found))

    def difference(self, distance):
        ends = []
        for sign in (1, -1):
            self.go(sign * distance)
            self.program.run()
            ends.append(self.program.loss[None])
        return (ends[0] - ends[1]) / (2 * distance)


def compare(seed, folder, init):
    """A difference may straddle a branch, so it is taken at up to three distances."""
    (path := folder / f"gradient{seed}.py").write_text(write(seed))
    rng = random.Random(seed)
    init(default_fp=sn.f64, disable_optimisations=rng.sample(NAMES, rng.choice([0, 0, 0, 1, 3])))
    start = Start(import_file(path), seed)
    (loss, forward), (same_loss, reverse, length) = start.forwards(), start.backwards()
    assert abs(loss - same_loss) <= 1e-9 * max(abs(loss), 1), f"the loss differs in {path}"
    scale = max(length, abs(forward))
    assert abs(reverse - forward) <= 1e-9 * scale, f"{path} gave {reverse} backwards and {forward} forwards"
    tried = []
    for distance in (1e-6, 1e-7, 1e-8):
        tried.append(start.difference(distance))
        if abs(tried[-1] - reverse) <= 1e-5 * scale:
            return
    raise AssertionError(f"{path} gave {reverse}, and differences gave {tried}")
