"""Random layouts: odd sizes, offsets, siblings, and interleaved fields of mixed types."""

import math
from dataclasses import dataclass, field

TYPES = ["f32"] * 7 + ["i32"] * 4 + ["f64", "i64", "u32", "i16", "u8", "u64", "i8", "u16", "f16", "fb16"]
BITS = {"uint1": 1, "int5": 5, "uint11": 11, "int33": 33, "fixed20": 20, "float13": 13, "float14": 14}
BITS |= {"f16": 16, "fb16": 16}
"""Of the small types. A name starts with f if it is a real number's."""
ROUGH = ("f16", "fb16", "float13", "float14")
SIDES = {1: [1, 3, 8, 16, 20, 33, 45, 64], 2: [2, 3, 4, 5, 7, 8, 8, 9], 3: [2, 3, 4, 4, 5]}
"""Of a leaf block, by rank."""
EXTENTS = {1: 160, 2: 26, 3: 11}
"""Roughly, of a whole field."""


@dataclass(eq=False)
class Node:
    name: str
    kind: str
    parent: "Node | None"
    sizes: list[int]
    """Along each axis; a hash node counts as this large, half of it below zero."""

    @property
    def path(self):
        return [*(self.parent.path if self.parent else []), self]

    @property
    def top(self):
        return self.path[0]

    @property
    def is_sparse(self):
        return any(node.kind != "dense" for node in self.path)

    @property
    def is_in_list(self):
        return any(node.kind == "dynamic" for node in self.path)

    @property
    def shape(self):
        return [math.prod(sizes) for sizes in zip(*(node.sizes for node in self.path), strict=True)]

    @property
    def low(self):
        halves = zip(self.shape, self.top.sizes, strict=True)
        return [-(size // top) * (top // 2) if self.top.kind == "hash" else 0 for size, top in halves]


@dataclass(eq=False)
class Field:
    """An `inexact` field only ever gains terms of at least 1, and no kernel reads it."""

    name: str
    dtype: str
    width: int
    """0 for scalars."""
    node: Node
    offset: list[int]
    inexact: bool = False

    @property
    def low(self):
        return [a + b for a, b in zip(self.node.low, self.offset, strict=True)]

    @property
    def shape(self):
        return self.node.shape

    @property
    def scalars(self):
        return [f"[{n}]" for n in range(self.width)] or [""]


@dataclass
class Scene:
    rank: int
    lines: list[str] = field(default_factory=list)
    fields: list[Field] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)
    particles: int = 0
    periods: list = field(default_factory=list)
    shift: float = 0.0
    bins: str = ""
    """The call that makes them."""
    removes: bool = False
    listed: bool = False
    """Whether `member` has a list of particles for each block of a field. An item holds its cell's digits."""
    bags: int = 0
    """How many lists `bag` has. They are appended to in any order, so only their sorted items count."""
    has_front: bool = False
    """Whether there is a bitmasked `front`. A loop adds to its odd cells and deactivates even ones, or so."""
    has_wide: bool = False
    """Whether there is a dense field `wide`, of long vectors."""
    has_strips: bool = False
    has_fog: bool = False
    """Whether there is `fog`, a few clumps in a deep tree, for rays to cross."""


class Builder:
    def __init__(self, rng):
        self.rng, self.scene = rng, Scene(rng.choice([1, 2, 2, 3]))
        self.sides = self.block()

    def block(self):
        sides = SIDES[self.scene.rank]
        same = self.rng.choice(sides)
        return [same if self.rng.random() < 0.8 else self.rng.choice(sides) for _ in range(self.scene.rank)]

    def node(self, kind, parent, sizes, axes=None):
        node = Node(f"node{len(self.scene.nodes)}", kind, parent, sizes)
        axes = range(len(sizes)) if axes is None else axes
        given = {"hash": "", "dynamic": f", {sizes[-1]}, {self.rng.choice([None, 8, 16])}"}.get(
            kind, f", {[sizes[axis] for axis in axes]}"
        )
        above = parent.name if parent else "sn.FieldsBuilder()"
        self.scene.lines.append(f"{node.name} = {above}.{kind}(sn.axes(*{list(axes)}){given})")
        self.scene.nodes.append(node)
        return node

    def declare(self, dtype, width, node, offset):
        name = f"f{len(self.scene.fields)}_{dtype}"
        inexact = dtype in ("f32", "f64") and self.rng.random() < 0.2
        background = 0 if inexact else self.rng.choice([0] * 6 + [1, 1 if dtype[0] == "u" else -3])
        made = f"sn.Vector.field({width}, " if width else "sn.field("
        self.scene.lines.append(f"{name} = {made}{dtype}, background={background})")
        self.scene.fields.append(Field(name, dtype, width, node, offset, inexact))
        return name

    def place(self, node, offset):
        if self.rng.random() < 0.2:
            return self.pack(node, offset)
        usual = self.rng.choice(TYPES)
        for _ in range(self.rng.choice([1, 2, 2, 3])):
            dtype = usual if self.rng.random() < 0.7 else self.rng.choice(TYPES)
            name = self.declare(dtype, self.rng.choice([0, 0, 0, 0, 2, 3]), node, offset)
            self.scene.lines.append(f"{node.name}.place({name}, offset={offset})")

    def pack(self, node, offset):
        """Fields in one word, which may be that of a `quant_array` of two cells."""
        rng, lines, taken = self.rng, self.scene.lines, 0
        cells = 2 if rng.random() < 0.3 else 1
        chosen = []
        for _ in range(rng.choice([1, 2, 3, 4])):
            dtype, width = rng.choice(list(BITS)), rng.choice([0, 0, 0, 2, 3])
            if (taken + BITS[dtype] * max(width, 1)) * cells <= 64:
                chosen.append((dtype, width))
                taken += BITS[dtype] * max(width, 1)
        bits = rng.choice([n for n in (8, 16, 32, 64) if n >= max(taken, 1) * cells][:2])
        if cells > 1:
            above, sizes = node, [1] * (self.scene.rank - 1) + [cells]
            self.scene.nodes.append(node := Node(f"node{len(self.scene.nodes)}", "dense", above, sizes))
            lines.append(
                f"{node.name} = {above.name}.quant_array(sn.axes(*range({len(sizes)})), {sizes}, {bits})"
            )
        lines.append(f"word = sn.BitpackedFields({bits})")
        for dtype, width in chosen or [("uint1", 0)]:
            name = self.declare(dtype, width, node, offset)
            lines.append(f"word.place({name}, shared_exponent={dtype == 'float14'})")
        lines.append(f"{node.name}.place(word, offset={offset})")

    def offset(self):
        is_shifted = self.rng.random() < 0.4
        return [self.rng.randint(-9, 5) * is_shifted for _ in range(self.scene.rank)]

    def lists(self):
        rank, extent = self.scene.rank, EXTENTS[self.scene.rank]
        above = None
        if rank > 1:
            kind = self.rng.choice(["dense", "pointer", "bitmasked"])
            above = self.node(kind, None, [extent] * (rank - 1) + [1], range(rank - 1))
        sizes = [1] * (rank - 1) + [extent + self.rng.randrange(20)]
        if self.rng.random() < 0.7:
            return self.place(self.node("dynamic", above, sizes, [rank - 1]), [0] * rank)
        within = [self.rng.choice([1, 2]) for _ in range(rank - 1)] + [self.rng.choice([2, 3, 4])]
        items = self.node("dynamic", above, [*sizes[:-1], -(-sizes[-1] // within[-1])], [rank - 1])
        self.place(self.node("dense", items, within), [0] * rank)

    def tree(self):
        rng, rank = self.rng, self.scene.rank
        if rng.random() < 0.12:
            return self.lists()
        sides = self.sides if rng.random() < 0.75 else self.block()
        counts = [max(EXTENTS[rank] // side + rng.randrange(2), 2) for side in sides]
        if rng.random() < 0.2:
            whole = [count * side for count, side in zip(counts, sides, strict=True)]
            return self.place(self.node("dense", None, whole), self.offset())
        above = None
        kind = rng.choice(["pointer"] * 5 + ["hash", "hash", "bitmasked", "dense"])
        if rng.random() < 0.3:
            above = self.node(kind, None, [2] * rank)
            kind, counts = rng.choice(["pointer", "pointer", "bitmasked"]), [-(-n // 2) for n in counts]
        above, offset = self.node(kind, above, counts), self.offset()
        for _ in range(rng.choice([1, 1, 2])):
            leaf = self.node(rng.choice(["dense"] * 5 + ["bitmasked"] * 2 + ["pointer"]), above, sides)
            self.place(leaf, offset if rng.random() < 0.8 else self.offset())

    def particles(self):
        rng, scene = self.rng, self.scene
        scene.particles, scene.shift = rng.choice([1, 37, 300, 500]), rng.choice([0.0, 0.5])
        is_periodic = rng.random() < 0.25
        scene.periods = [rng.choice([None, 3, 7, 8]) if is_periodic else None for _ in range(scene.rank)]
        scene.removes = rng.random() < 0.3
        is_list = rng.random() < 0.2
        node = f"dynamic(sn.i, {2 * scene.particles}, 16)" if is_list else f"dense(sn.i, {scene.particles})"
        spread = rng.choice([2, EXTENTS[scene.rank]])
        scene.lines += [
            f"x, ids, load = sn.Vector.field({scene.rank}, sn.f32), sn.field(sn.i32), sn.field(sn.i32)",
            f"sn.FieldsBuilder().{node}.place(x)",
            f"sn.FieldsBuilder().{node}.place(ids, load)",
            f"places = np.random.default_rng(SEED).integers(-16, {8 * spread}, (COUNT, {scene.rank}))",
            "x.from_numpy(places / 8)",
            f"ids.from_numpy(np.arange({scene.particles}) + 1)",
        ]
        grid = rng.choice([None, *(each.name for each in scene.fields), scene.fields[0].name])
        carry = rng.choice([None, "(ids, load)", "(ids, load)"])
        scene.bins = (
            f"sn.Bins(x, 1.0, shift={scene.shift}, grid={grid}, carry={carry}, periodic={scene.periods})"
        )

    def members(self):
        rng, scene = self.rng, self.scene
        if not (grids := [x for x in scene.fields if len(x.node.path) > 1 and not x.node.is_in_list]):
            return
        grid, scene.listed, rank = rng.choice(grids), True, scene.rank
        above, axes = grid.node.parent, f"sn.axes(*range({rank}))"
        blocks = f"{rng.choice(['dense', 'pointer'])}({axes}, {above.shape})"
        if above.top.kind == "hash":
            sizes = [a // b for a, b in zip(above.shape, above.top.sizes, strict=True)]
            blocks = f"hash({axes}).dense({axes}, {sizes})"
        chunk = rng.choice([8, 64, 512, 4096])
        count, stray = rng.choice([50, 700, 5000]), rng.choice([0, 1, 1, 6])
        most = [
            min(size, rng.choice([3, 40, 40]), 70 - low)
            for low, size in zip(grid.low, grid.shape, strict=True)
        ]
        scene.lines += [
            "member, rng = sn.field(sn.i32), np.random.default_rng(SEED)",
            f"lists = sn.FieldsBuilder().{blocks}.dynamic(sn.axes({rank}), 2**14, {chunk})",
            "lists.place(member)",
            f"homes = rng.integers(0, {most}, ({count}, {rank})) + {grid.node.low}",
            f"cells = homes + {grid.offset} + rng.integers(-{stray}, {stray + 1}, homes.shape)",
            f"digits = (cells + 20) % 100 @ 100 ** np.arange({rank})",
            f"items = np.column_stack([homes // {grid.node.sizes}, digits])",
            "def enlist(items: sn.types.ndarray()):",
            "    for n in range(items.shape[0]):",
            f"        sn.append(lists, [items[n, d] for d in range({rank})], items[n, {rank}])",
            "sn.kernel(enlist)(items.astype(np.int32))",
        ]

    def strips(self):
        """Two fields with long rows, each alone in its cells."""
        rng, self.scene.has_strips = self.rng, True
        for name in ("strip", "stripes"):
            top = rng.choice(["pointer(sn.ij, 24)", "dense(sn.ij, 24)", "hash(sn.ij)"])
            leaf = f"{rng.choice(['dense'] * 3 + ['bitmasked'])}(sn.ij, (2, {rng.choice([4, 8, 12, 16])}))"
            self.scene.lines += [
                f"{name} = sn.field(sn.{rng.choice(['i32', 'i64', 'f32', 'f64'])})",
                f"sn.FieldsBuilder().{top}.{leaf}.place({name}, offset=(0, {-rng.randint(6, 20)}))",
            ]
        self.scene.lines.append(
            "strip.from_numpy(np.arange(180).reshape(3, 60) % 7 * (np.arange(60) % 40 < 20), lo=(1, -3))"
        )

    def fog(self):
        rng, self.scene.has_fog = self.rng, True
        top = rng.choice(["hash(sn.ij)", "pointer(sn.ij, 16)", "pointer(sn.ij, (17, 19))"])
        kinds = [rng.choice(["pointer", "pointer", "dense"]) for _ in range(rng.randint(1, 2))] + ["dense"]
        below = "".join(f".{x}(sn.ij, {rng.choices([2, 2, 4, 4, 4, 8, 3], k=2)})" for x in kinds)
        self.scene.lines += [
            "fog = sn.field(sn.i32)",
            f"sn.FieldsBuilder().{top}{below}.place(fog, offset=({-rng.randrange(9)}, 0))",
            "fog.from_numpy(np.kron(np.arange(49).reshape(7, 7) % 5 == 0, np.ones((7, 7), int)), lo=(0, 0))",
        ]

    def build(self):
        rng, scene = self.rng, self.scene
        for _ in range(rng.choice([2, 2, 3])):
            self.tree()
        if rng.random() < 0.45:
            self.particles()
        if rng.random() < 0.35:
            self.members()
        if rng.random() < 0.3:
            scene.bags = rng.choice([1, 5, 12])
            above = f"sn.FieldsBuilder().{rng.choice(['dense', 'pointer'])}(sn.i, {scene.bags})"
            chunk = rng.choice([8, 32, None, 2**15])
            scene.lines += ["bag = sn.field(sn.i32)", f"{above}.dynamic(sn.j, 2**22, {chunk}).place(bag)"]
        if rng.random() < 0.2:
            scene.has_front, size = True, rng.choice([8, 40, 64])
            above = f"sn.FieldsBuilder().{rng.choice(['dense', 'pointer'])}(sn.i, {320 // size})"
            scene.lines += ["front = sn.field(sn.i32)", f"{above}.bitmasked(sn.i, {size}).place(front)"]
        if rng.random() < 0.15:
            scene.has_wide, shape = True, [EXTENTS[scene.rank] - rng.randrange(3) for _ in range(scene.rank)]
            scene.lines.append(f"wide = sn.Vector.field({rng.choice([5, 8, 19])}, sn.i32, shape={shape})")
        if rng.random() < 0.1:
            self.strips()
        if rng.random() < 0.1:
            self.fog()
        return scene
