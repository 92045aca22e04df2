"""A kernel that has been called before does what a new one does, whatever has changed in between."""

import random
import warnings

import numpy as np
import pytest
from helpers import import_file

import snodes as sn

WORLD = """
import dataclasses, enum, functools, heapq, math, operator, types
import numpy as np
import snodes as sn

class Mode(enum.IntEnum):
    SLIP = 0
    STICK = 1

@sn.dataclass
class Params:
    dt: sn.f64
    wind: sn.types.vector(2, sn.f64)

    def both(self):
        return self.dt + self.wind.y

    @property
    def twice(self):
        return 2 * self.dt

class Base:
    shared = 2.0

    def scaled(self, by=3):
        return self.t * by

class Solver(Base):
    def __init__(self):
        self.t, self.steps, self.inner = 0.1, 1, Slotted()

    @property
    def half(self):
        return self.t / 2

    @property
    def table(self):
        return np.array([self.t, 1.0])

    @property
    def cell(self):
        return wide[0] * self.t

    def scaled(self, by=3):
        return super().scaled(by) + self.half + self.inner.k

    def push(self, x):
        return x * self.t + self.steps

    @classmethod
    def of_class(cls):
        return cls.shared

    def __getitem__(self, key):
        return key * self.t

    def __call__(self, x):
        return x + self.t

    def __mul__(self, x):
        return x * self.t

    def __iter__(self):
        return iter((self.t, 1.0))

class Slotted:
    __slots__ = ("k",)

    def __init__(self):
        self.k = 0.5

def closing():
    held = 1.0
    def get():
        return held
    def put(new):
        nonlocal held
        held = new
    return get, put

def nested(by=2):
    return (lambda: min(t, 0.5))() * by

def branchy(x):
    return 1.5 if isinstance(x, int) else x if x > 0.3 else -x

def blend(x, y):
    return x * (y / 3) if isinstance(y, float) else x

def weigh(x, y):
    return x * (y / 3) + max(y, 0.25)

def by_name(which):
    return getattr(solver.inner, which) + getattr(space, f"on_{which}", 7)

def defaulted(v=sn.Vector([1.0, 2.0])):
    return v.y

def which():
    return (wide, other)[n % 2]

def typed():
    return sn.math.vec2(t, 1)

@sn.func
def early(x):
    if n > 1:
        return 3
    if x > 100:
        return x
    return t

@sn.func
def unrolled(count):
    total = 0
    for k in sn.static(range(count)):
        total += k
    return total

@sn.func
def looped():
    total = sn.cast(0, sn.f64)
    for k in range(n, 5):
        total += k * t
    for k in range(0, 4, n):
        total -= t
    while total < n < 9:
        total += 1
    if t > 0.15:
        total *= t
    return total

@sn.func
def collected():
    found = []
    found.append(t)
    size = push(found, t / 3)
    heapq.heappush(found, 0.15)
    if n > 1:
        found.append(n)
    return heapq.heappop(found) + sum(found) + size

def push(items, item):
    items.append(item)
    return len(items)

@functools.cache
def cached(x):
    return x / 3

def through_cache(x, y):
    return x * cached(abs(y))

@dataclasses.dataclass
class Record:
    size: float

record = Record(0.1)
t, n, big, flag, mode, name = 0.1, 1, 5, True, Mode.SLIP, "a"
g, m = sn.Vector([0.1, 0.2]), sn.Matrix([[1.0, 0.1], [0.2, 3.0]])
pair, array, params = (0.1, 2), np.array([0.1, 0.2]), Params(0.1, [1, 2])
solver, space, config = Solver(), types.SimpleNamespace(a=0.1), types.ModuleType("snodes_config")
config.DT = 0.1
get, put = closing()
partly = functools.partial(nested, by=5)
TABLE, ROWS, WORDS = {0: 0.1, 1: 0.7, 2: 3}, np.arange(6) / 7, ["a", "bc", "def", "g"]
wide, other, narrow, unsigned = (sn.field(each, shape=2) for each in (sn.f64, sn.f64, sn.f32, sn.u32))
wide[0], other[0], narrow[0], unsigned[0] = 1 / 3, 1 / 7, 1 / 3, 2**31 + 9
"""

USES = {
    "t": """t ; t / 3 + 0.1 ; -t * wide[0] ; t * narrow[0] ; 1 / t ; t // 0.07 ; t ** 0.5 ; narrow[0] ** t
        math.atan2(t, -1) ; np.tanh(t) ; np.float32(t) * 3 ; sn.sin(t) ; sn.floor(t) ; int(t) ; abs(t)
        min(t, 0.3) ; max(t, wide[0]) ; sn.Vector([t, 1]).norm() ; sn.Vector([t, wide[0]]).x
        sn.cast(t, sn.f64) ; round(t, 1) ; sn.svd(sn.Matrix([[t, 1], [0, 1]]))[1][0, 0] > 0
        sn.select(t > 0.2, t, 1) ; sn.select(wide[0] > 0, t, wide[0]) ; sn.math.mix(t, 1, 0.3) ; t and 0.7
        t if t > 0.2 else 1 ; wide[0] if t > 0.2 else 1 ; abs(t) if wide[0] > 0 else wide[1] ; t != t
        isinstance(t, float) ; type(t) is int ; t is None ; len(str(t)) ; len(f"{t}") ; t.real ; nested()
        partly() ; branchy(t) ; blend(wide[0], t) ; weigh(wide[0], t) ; (t * ROWS)[1] ; (t * ROWS).sum()
        typed().x ; early(wide[0]) ; sum([t, 0.1]) ; sorted([t, 0.2])[0] ; sn.static(t) ; np.array([t, 1])[0]
        sn.Matrix.rotation2d(t)[0, 1] ; types.SimpleNamespace(a=t).a ; (t > 0) + (t > 0) ; not t
        looped() ; collected() ; through_cache(wide[0], t + 0.5) ; sum([k * t for k in (1, 2)])""",
    "n": """n ; n * narrow[0] ; 7 // n ; 7 % n ; n / 3 ; 1 << n ; 3 ** n ; narrow[0] ** n ; n in (1, 3)
        n not in {0, 2} ; n in range(2) ; sn.static(n in [1, 3]) ; TABLE[n] ; TABLE.get(n, 9) ; ROWS[n] ; g[n]
        (g * wide[0])[n] ; len(WORDS[n]) ; (0.1, wide[0])[n] ; which()[0] ; (wide if n else other)[0] ; ~n
        unrolled(n) ; sum([k for k in range(n)]) ; len([0] * n) ; sn.static(sn.cast(n, sn.i8)) ; n or 0.1
        math.factorial(n) ; n.bit_length() ; Mode(n) is Mode.STICK ; early(wide[0]) ; len("x%d" % n)
        sn.Vector.unit(3, n)[1] ; sn.raw_div(-7, n) ; n == Mode.STICK ; {n: 1}.get(2, 5) ; looped()
        collected()""",
    "big": """big ; big + unsigned[0] ; unsigned[0] > big ; big * 3 ; big >> unsigned[1] ; big * narrow[0]
        sn.Vector([big, unsigned[0]]).sum() ; max(big, unsigned[0]) * 2 ; sn.cast(big, sn.i32)""",
    "flag": "flag ; flag is True ; 0.1 if flag else wide[0] ; flag + flag ; sn.static(not flag)",
    "mode": "mode is Mode.STICK ; mode.value ; len(mode.name) ; TABLE[mode] ; isinstance(mode, Mode)",
    "name": 'name == "a" ; getattr(space, name, 4) ; hasattr(space, name) ; WORDS.index(name)',
    "g": """g.x ; g[1] * wide[0] ; g.norm() ; (m @ g).y ; g.dot(wide[0] * g) ; np.linalg.norm(g) ; len(g)
        sn.static(g)[0] ; g.to_numpy()[0] ; sum([k for k in g])""",
    "m": "m[0, 1] ; m.determinant() ; m.inverse()[1, 0] ; (m * narrow[0]).trace()",
    "pair": "pair[0] ; sn.Vector(pair).y ; pair == (0.1, 2) ; min(pair) ; len(pair) ; 2 in pair",
    "array": """array[0] ; array.sum() ; (array * 3)[1] ; sn.Vector(array).norm() ; array.dtype.itemsize
        np.linalg.norm(array) ; (array * wide[0]).x ; array @ array ; array.T[0] ; (-array)[0]""",
    "params": "params.dt ; params.wind.y ; params.both() ; params.twice",
    "solver": """solver.t ; solver.half ; solver.scaled() ; solver.push(wide[0]) ; solver[3] ; solver(2)
        solver * 3 ; solver.table[0] ; solver.cell ; getattr(solver, "t") ; operator.attrgetter("t")(solver)
        vars(solver).get("steps") ; sum([k for k in solver]) ; solver.shared ; Solver.of_class()
        solver.inner.k ; by_name("k")""",
    "elsewhere": """config.DT ; space.a ; get() ; defaulted() ; by_name("k") ; record == Record(0.1)
        len(str(record)) ; dataclasses.astuple(record)[0]""",
}
USES = {name: [use.strip() for use in text.replace("\n", ";").split(";")] for name, text in USES.items()}

REALS = ["0.1", "0.2", "0.7", "2.0", "-1.5", "0.0", "-0.0", "math.nan", "math.inf", "1e300", "3"]
REALS += ["np.float32(0.3)", "np.float64(0.6)"]
CHANGES = {
    "t": ["t = {real}", "t += 0.1", "t = True"],
    "n": ["n = {whole}", "n = {whole}", "n = {whole}", "n = np.int64({whole})", "n = Mode.STICK", "n = 1.0"],
    "big": ["big = {whole}", "big = 2**31 + 5 + {whole}", "big = 2**40 + {whole}", "big = -2**31 + {whole}"],
    "flag": ["flag = not flag", "flag = 1", "flag = np.bool_(True)"],
    "mode": ["mode = Mode.SLIP", "mode = Mode.STICK", "mode = 1"],
    "name": ["name = 'a'", "name = 'g'", "space.g = {real}"],
    "g": ["g = sn.Vector([{real}, 0.3])", "g.x = {real}", "g[1] = {real}", "g = sn.Vector([{whole}, 2])"],
    "m": ["m[0, 1] = {real}", "m = m * 0.9"],
    "pair": ["pair = ({real}, {whole})", "pair = [{real}, 2]", "pair = (0.1, 2)", "pair = (1, 2, {real})"],
    "array": ["array = np.array([{real}, 0.3])", "array = np.array([0.3, {whole}], np.float32)"],
    "params": ["params.dt = {real}", "params.wind.y = {real}", "params = Params({real}, [3, 4])"],
    "solver": [
        *("solver.t = {real}", "solver.t += 0.1", "solver.steps += 1", "Base.shared = {real}"),
        *("solver.shared = {real}", "solver.inner.k = {real}", "solver = Solver()"),
        "Base.scaled = lambda self, by: {real}",
    ],
    "elsewhere": [
        *("config.DT = {real}", "space.a = {real}", "put({real})", "space.on_k = {real}"),
        *("defaulted.__defaults__[0].y = {real}", "record.size = {real}"),
    ],
}


def outcome(kernel):
    try:
        return repr(kernel())
    except sn.CompilationError as error:
        return type(error)


def compare(path, chance, topics, uses, changes):
    path.write_text(
        f"{WORLD}\ndef body() -> tuple[{', '.join(['sn.f64'] * len(uses))}]:\n"
        f"    return {', '.join(f'({use})' for use in uses)},\n"
    )
    world = import_file(path)
    reused, made, compiled = sn.kernel(world.body), [], 0
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        for _ in range(changes):
            found = outcome(reused)
            assert found == outcome(sn.kernel(world.body)), f"{uses} after {made}"
            compiled += isinstance(found, str)
            change = chance.choice(CHANGES[chance.choice(topics)])
            made.append(change.format(real=chance.choice(REALS), whole=chance.randint(-1, 3)))
            exec(made[-1], vars(world))
    assert compiled


@pytest.mark.large
def test_a_reused_kernel_equals_a_fresh_one(arch, kernel_seed, tmp_path):
    chance = random.Random(kernel_seed)
    topics = [list(USES)[kernel_seed % len(USES)], chance.choice(["t", "n"])]
    uses = [use for topic in topics for use in chance.sample(USES[topic], 3)]
    compare(tmp_path / "world.py", chance, topics, uses, changes=8)
