"""A whole program as text, and the comparison of its two runs.

The run under test is optimised, loops over bins, keeps its kernels from call to call, replays its steps, and
often has pools that must grow. The reference run has every optimisation off, loops over the particles
plainly, and compiles each call afresh.
"""

import random
import types

import numpy as np
from helpers import import_file

import snodes as sn
from generator import loops
from generator.loops import INDICES, indented, plus
from generator.scenes import BITS, TYPES, Builder
from snodes.ir.optimisations import NAMES, Optimisations

START = f"""
quant = sn.types.quant
{"; ".join(f"{name} = sn.{name}" for name in sorted(set(TYPES) - BITS.keys()))}
f16, fb16, fixed20 = sn.f16, sn.bf16, quant.fixed(20, scale=0.25)
float13, float14 = quant.float(5, 8), quant.float(4, 10)
uint1, int5, uint11, int33 = quant.int(1, False), quant.int(5), quant.int(11, False), quant.int(33)
K, T, G = 2, 0.25, sn.Vector([1, 2])
settings = types.SimpleNamespace(gain=3)
table = np.arange(32, dtype=np.int32) ** 2 % 23
totals, kept_table = sn.Vector.field(3, sn.i32, shape=()), sn.ndarray(sn.i32, 32)
kept_table.from_numpy(table)
ledger, atlas = sn.field(sn.i32, shape=(21, 24)), sn.field(sn.i32)
sn.root.hash(sn.i).dense(sn.i, 2).place(atlas)
tally, weights = sn.field(sn.i64, shape=(3, 5), offset=(-1, 2)), sn.Vector.field(3, sn.f32, shape=7)
flags = sn.field(sn.u8, shape=2)
BINNED = PARTICLES = None

def renewed(entry):
    sn.ndarray(sn.i32, 32).fill(9)
    (new := sn.ndarray(sn.i32, 32))[entry] = 5
    return new

def scaled():
    return 2 * K + 1

@sn.func
def cell_of(p):
    return int(sn.floor(x[p] - SHIFT))

@sn.func
def is_kept(p):
    return ids[p] != 0

@sn.func
def is_near(q, cell):
    near = is_kept(q)
    for axis, period in sn.static(enumerate(PERIODS)):
        gap = cell_of(q)[axis] - cell[axis]
        if sn.static(period):
            gap = (gap + 1) % period - 1
        near &= -1 <= gap <= 1
    return near

@sn.real_func
def churn(seed: sn.i32, pair: sn.math.ivec2) -> sn.math.ivec2:
    for _ in range(seed & 3):
        for n in sn.static(range(12)):
            pair = sn.Vector([pair[1] ^ seed >> n, (pair[0] * (K + n) + pair[1]) % 11])
        if pair[1] == 3:
            return -pair % 5
    return pair % 7

def move(step: int):
    for p in range(PARTICLES):
        if is_kept(p):
            x[p] += ((ids[p] * step) % 31 - 15) / 8
            if sn.static(REMOVES) and (ids[p] + step) % 5 == 0:
                ids[p] = 0
"""
CHANGES = [
    "kept_table = renewed({n})",
    *("K = {n}", "K += 1", "T += 0.25", "settings.gain = {n}", "G = sn.Vector([0, {n}])", "G[1] = {n}"),
    *("settings = types.SimpleNamespace(gain={n})", "table[{n}] += 7"),
]
MARGIN = 3
"""How far beyond its usual box a hash field is looked at."""


def _box(field, margin=0):
    indices = ", ".join(INDICES[: len(field.shape)])
    sides = [(low - margin, low + size + margin) for low, size in zip(field.low, field.shape, strict=True)]
    return indices, sides, f"for {indices} in sn.ndrange(*{sides}):"


def _filler(rng, scene):
    lines = []
    for field in scene.fields:
        if not field.inexact and rng.random() < 0.7:
            indices, _, heading = _box(field)
            coarse = " + ".join(f"{x} // {rng.choice([1, 3, 6])} * {rng.randint(1, 5)}" for x in indices[::3])
            fine = " + ".join(f"{x} * {rng.randint(1, 9)}" for x in indices[::3])
            store = f"{field.name}[{indices}] = sn.cast(({fine}) % 9, {field.dtype})"
            lines += [heading, f"    if ({coarse}) % {rng.choice([1, 2, 3, 7])} == 0: {store}"]
    return ["def fill():", *indented(lines or ["pass"])]


def _dumper(scene):
    """One kernel writes out every field's values and activity, which spares compiling several for each."""
    lines, size, parts = [], 0, {}
    for field in scene.fields:
        indices, sides, heading = _box(field, MARGIN * (field.node.top.kind == "hash"))
        row, cells = "0", 1
        for x, (low, high) in zip(indices[::3], sides, strict=True):
            row, cells = f"({row}) * {high - low} + {plus(x, -low)}", cells * (high - low)
        cell = ", ".join(plus(x, -by) for x, by in zip(indices[::3], field.offset, strict=True))
        columns = [f"{field.name}[{indices}]{each}" for each in field.scalars]
        if field.dtype in ("i64", "u64", "int33"):
            columns = [f"{each} % 1000003" for each in columns]
        columns.append(f"sn.is_active({field.node.name}, [{cell}])")
        stores = [f"out[{size} + ({row}) * {len(columns)} + {n}] = {x}" for n, x in enumerate(columns)]
        lines += [heading, *indented(stores)]
        parts[field.name] = size, size + cells * len(columns), field.inexact
        size += cells * len(columns)
    return [f"PARTS, SIZE = {parts}, {size}", "def dump(out: sn.types.ndarray()):", *indented(lines)]


def _calls(rng, scene, kernels):
    lines = ["call(fill)"] + [f"bins = {scene.bins} if BINNED else None", "rebin(0)"] * bool(scene.particles)
    for name in [*kernels, *rng.choices(list(kernels), k=rng.randint(1, 3))]:
        a = rng.choice([0, 1, 2, 5, 19, 47, -1])
        if kernels[name]:
            lines.append(f"call({name}, {a}, table)")
        else:
            cleared = rng.choice([None, rng.choice(scene.nodes).name])
            lines.append(f"call({name}, {a}, kept_table, times={rng.choice([1, 4])}, cleared={cleared})")
        if rng.random() < 0.7:
            lines.append(rng.choice(CHANGES).format(n=rng.randrange(9)))
        if rng.random() < 0.2:
            lines.append(f"{rng.choice(scene.nodes).name}.deactivate_all()")
        if scene.bags and rng.random() < 0.2:
            lines.append("bag.parent().deactivate_all(); bag[0, 9000] = 1")
        if scene.particles and rng.random() < 0.6:
            lines.append(f"rebin({rng.randint(1, 9)})")
    return ["def main(call, rebin):", *indented(["global K, T, G, settings, bins, kept_table", *lines])]


def write(seed):
    rng = random.Random(seed)
    scene = Builder(rng).build()
    kernels = {f"kernel{number}": rng.random() < 0.7 for number in range(rng.choice([1, 2, 2]))}
    facts = {"SEED": seed, "SHIFT": scene.shift, "PERIODS": scene.periods, "REMOVES": scene.removes}
    facts |= {"COUNT": scene.particles, "BAGS": scene.bags}
    lines = ["import types", "import numpy as np", "import snodes as sn", START]
    lines += [f"{name} = {x}" for name, x in facts.items()] + scene.lines + _filler(rng, scene)
    lines += [line for name, returns in kernels.items() for line in loops.kernel(rng, scene, name, returns)]
    return "\n".join([*lines, *_dumper(scene), *_calls(rng, scene, kernels), ""])


def _run(path, is_reference):
    program, found, kept = import_file(path), types.SimpleNamespace(results=[], state={}), {}
    program.BINNED, program.PARTICLES = not is_reference, program.COUNT

    def call(function, *arguments, times=0, cleared=None):
        if is_reference or function not in kept:
            kept[function] = sn.kernel(function)
        kernel = kept[function]

        def step():
            cleared and cleared.deactivate_all()
            return kernel(*arguments)

        try:
            for _ in range(times if is_reference else 0):
                step()
            found.results.append(sn.capture(step)(0 if is_reference else times) if times else step())
            sn.sync()
            found.results += [program.kept_table[3], program.kept_table[5], *program.totals[None]]
        except sn.OutOfRangeError:
            found.results.append("out of range")

    def rebin(step):
        if step:
            call(program.move, step)
        if program.BINNED:
            program.bins.update(program.PARTICLES, keep=program.ids if program.REMOVES else None)
            is_compacted = program.REMOVES and "carry=None" not in path.read_text()
            program.PARTICLES = program.bins.count if is_compacted else program.PARTICLES

    program.main(call, rebin)
    found.results.append(program.totals.to_numpy().tolist())
    call(program.dump, out := np.zeros(program.SIZE))
    found.state = {name: (out[start:stop], inexact) for name, (start, stop, inexact) in program.PARTS.items()}
    if program.COUNT:
        arrays = [
            each.to_numpy(lo=[0], hi=[program.PARTICLES]) for each in (program.ids, program.load, program.x)
        ]
        rows = np.column_stack(arrays)[arrays[0] != 0]
        found.state["particles"] = rows[np.argsort(rows[:, 0])], False
    if program.BAGS:
        cells, items = program.bag.to_coo()
        found.state["bag"] = np.sort(cells[:, 0] * 2.0**32 + items), False
    if hasattr(program, "front"):
        cells, values = program.front.to_coo()
        found.state["front"] = np.sort(cells[:, 0] * 2.0**33 + values), False
    if hasattr(program, "stripes"):
        cells, values = program.stripes.to_coo()
        found.state["stripes"] = np.sort(cells @ [2.0**40, 2.0**30] + values), False
    if hasattr(program, "wide"):
        found.state["wide"] = program.wide.to_numpy().astype(float), False
    return found


def compare(seed, folder, init, starve):
    """Raises if the two runs differ. Gives the optimisations that were applied. `starve` makes pools tiny.

    An inexact sum s has at most s terms, as each is at least 1. Two orders of adding them differ by less than
    (s + 8) * 2**-23 * s, of which the 8 is for the terms' own last places.
    """
    (path := folder / f"program{seed}.py").write_text(write(seed))
    init(disable_optimisations="all")
    expected = _run(path, is_reference=True)
    assert not Optimisations.current.applied
    rng = random.Random(seed)
    if rng.random() < 0.6:
        starve()
    init(disable_optimisations=rng.sample(NAMES, rng.choice([0, 0, 0, 1, 3])), fast_math=rng.random() < 0.6)
    found = _run(path, is_reference=False)
    assert found.results == expected.results, f"{path} gave {found.results}, not {expected.results}"
    for name, (right, is_inexact) in expected.state.items():
        bound = (right + 8) * 2.0**-23 * right if is_inexact else 0
        ours = found.state[name][0]
        assert ours.shape == right.shape and (abs(ours - right) <= bound).all(), f"{name} differs in {path}"
    return Optimisations.current.applied
